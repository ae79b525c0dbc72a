"""How far a long loop has got, for whoever has asked to be told."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Within the block, `each_step` calls `listener(stage, done, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def each_step(stage: str, items: Collection[Item]) -> Iterator[Item]:
    """The items, each reported as it starts."""
    listener = _listener.get()
    for done, item in enumerate(items):
        if listener is not None:
            listener(stage, done, len(items))
        yield item
