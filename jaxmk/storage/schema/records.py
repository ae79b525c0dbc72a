"""How a kind of record and its entries are described."""

import importlib
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

Rule: TypeAlias = Literal["finite", "positive", "not negative", "any"]


class Entry(NamedTuple):
    """Where an entry's value lives, and what an array there must be like.

    Attributes:
        axes: Names of its last axes. Within one model, a name stands for one length.
        is_optional: Whether a file may lack it, which stands for None.
    """

    attribute: str
    axes: str = ""
    rule: Rule = "finite"
    is_optional: bool = False


class Kind(NamedTuple):
    """A kind of record.

    Attributes:
        path: The class, within jaxmk. A file can make `load` import no others.
        on_host: Whether its arrays stay in NumPy, in float64, whatever JAX's precision is.
        is_intact: Whether an object's entries fit together, where their axes cannot say so.
    """

    path: str
    entries: dict[str, Entry]
    on_host: bool = False
    is_intact: Callable[[Any], bool] | None = None

    def cls(self) -> type:
        module, _, name = self.path.rpartition(".")
        return getattr(importlib.import_module(f"jaxmk.{module}"), name)


def kind(path: str, *plain: str, **entries: Entry | str) -> Kind:
    given = {name: name for name in plain} | entries
    return Kind(path, {k: Entry(e) if isinstance(e, str) else e for k, e in given.items()})


def positive(*names: str) -> dict[str, Entry]:
    return {name: Entry(name, rule="positive") for name in names}


def not_negative(*names: str) -> dict[str, Entry]:
    return {name: Entry(name, rule="not negative") for name in names}


def unbounded(*names: str) -> dict[str, Entry]:
    return {name: Entry(name, rule="any") for name in names}


def optional(*names: str) -> dict[str, Entry]:
    return {name: Entry(name, is_optional=True) for name in names}
