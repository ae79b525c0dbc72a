"""What the user is told: warnings, progress, and their own text shown safely. It needs no JAX."""

import re
import sys
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import TypeVar

_WRAPPING_PACKAGES = ("jaxmk.", "equinox.", "jax.", "contextlib")
# Controls, line breaks, overrides of the writing direction, and what XML cannot hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def warn(message: str) -> None:
    """Issue a `UserWarning` at the user's own line: the first outside jaxmk, Equinox and JAX."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_WRAPPING_PACKAGES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def printable(value: object) -> str:
    """A value as text, with each control character written as its escape sequence."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def _spelling_key(label: object) -> str | Decimal:
    text = unicodedata.normalize("NFKC", str(label))
    text = " ".join("".join(c for c in text if unicodedata.category(c) != "Cf").split()).casefold()
    return Decimal(text) if re.fullmatch(r"[-+]?\d+(\.\d*)?", text) else text


def warn_of_spellings(labels: Iterable[object], things: str = "states") -> None:
    """Report distinct labels that differ only in case, spaces, Unicode form or padding zeros."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[_spelling_key(label)].append(repr(label))
    if twins := sorted(" and ".join(sorted(each)) for each in spellings.values() if len(each) > 1):
        warn(
            f"The labels {'; '.join(twins[:5])} count as different {things}. If they are one, "
            "spell it in one way."
        )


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
