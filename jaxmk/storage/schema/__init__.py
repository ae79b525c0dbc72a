"""The kinds of record that a file may hold. docs/format.md gives the same table.

The names of kinds and entries belong to the format, and never change. The classes and attributes
beside them belong to the code, and follow it when it is refactored. Format 3 adds kinds and
optional entries to format 2, so one table reads both.
"""

from . import chains, dynamics, forecasting, identification, kernels, learners
from .records import Entry as Entry
from .records import Kind

_PARTS = kernels, learners, chains, dynamics, identification, forecasting
KINDS: dict[str, Kind] = {name: kind for part in _PARTS for name, kind in part.KINDS.items()}
_BY_CLASS_NAME = {kind.path.rpartition(".")[2]: name for name, kind in KINDS.items()}


def kind_of(value: object) -> str | None:
    """The kind of record that holds one of jaxmk's objects."""
    cls = type(value)
    return _BY_CLASS_NAME.get(cls.__name__) if is_jaxmks(cls) else None


def is_jaxmks(cls: type) -> bool:
    """Whether jaxmk defines the class."""
    return cls.__module__.partition(".")[0] == "jaxmk"
