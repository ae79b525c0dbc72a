"""Sequences of labels, in any container, as integer codes."""

import numbers
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, MappingView
from collections.abc import Set as AbstractSet
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Int

from .._core import warn, warn_of_spellings

Labels: TypeAlias = tuple[Hashable, ...]

_MOST_LABELS = 5000


def as_labels(labels: Iterable[Hashable], name: str = "labels") -> Labels:
    """Distinct labels in their given order, with NumPy's scalars as Python's."""
    if isinstance(labels, str | bytes):
        raise ValueError(f"{name} must be a list, but is the text {labels!r}.")
    given = tuple(
        each.item() if isinstance(each, np.generic) else each for each in _as_list(labels)
    )
    if not all(isinstance(label, Hashable) and not _is_missing(label) for label in given):
        raise ValueError(f"{name} must be numbers or text, and none may be missing.")
    if repeated := [label for label, times in Counter(given).items() if times > 1]:
        raise ValueError(f"{name} must be distinct, but {repeated[0]!r} is there twice.")
    return given


def as_members(states: Any) -> list[Any]:
    """A set of states as a list, in which one state may stand alone."""
    return list(states) if isinstance(states, AbstractSet) or _is_sequence(states) else [states]


def listed(labels: Labels) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")


def encode_labels(
    sequences: Iterable[Any], known: Iterable[Hashable] | None = None
) -> tuple[Labels, Int[np.ndarray, " n"]]:
    """The labels, sorted unless `known`, and each item's index among them, with -1 at breaks."""
    runs = _runs(sequences)
    try:
        distinct = set().union(*runs)
    except TypeError:
        raise ValueError("A label must be a number or text, but some are sequences.") from None
    present = [label for label in distinct if not _is_missing(label)]
    labels = () if known is None else as_labels(known)
    if (size := max(len(present), len(labels))) > _MOST_LABELS:
        raise ValueError(
            f"There are {size} distinct labels, more than the limit of {_MOST_LABELS}. If they are "
            "measurements, group them into classes first."
        )
    others = tuple(sorted(set(present).difference(labels), key=_sort_key))
    if others and known is not None:
        raise ValueError(
            f"The sequences hold {listed(others)}, which labels does not list. Add each one there, "
            "or replace it with None to leave it out."
        )
    labels += others
    warn_of_spellings(labels)
    index = {label: row for row, label in enumerate(labels)}
    codes = np.array([index.get(item, -1) for run in runs for item in (*run, None)], np.int64)
    if num_missing := np.count_nonzero(codes < 0) - len(runs):
        warn(f"{num_missing} labels are missing; transitions to and from them are not counted.")
    return labels, codes


def _runs(sequences: Iterable[Any]) -> list[list[Any]]:
    if isinstance(sequences, Mapping):
        if not all(map(_is_sequence, sequences.values())):
            raise ValueError(
                "A dictionary must hold one sequence of labels under each name. If its values are "
                "the labels of one sequence, pass list(labels.values())."
            )
        return [_as_list(run) for run in sequences.values()]
    items = _as_list(sequences)
    several = bool(items) and all(map(_is_sequence, items))
    return [_as_list(item) for item in items] if several else [items]


def _as_list(items: Any) -> list[Any]:
    if not isinstance(items, Iterable):
        raise ValueError(f"Expected a sequence of labels, or a list of them, but got {items!r}.")
    # Iterating over these gives names, or the labels in no order.
    if hasattr(items, "columns"):
        raise ValueError("A table's rows or columns could be meant: pass a column, or a list.")
    if isinstance(items, Mapping | AbstractSet) and not isinstance(items, MappingView):
        raise ValueError(f"A sequence of labels must be a list, but is a {type(items).__name__}.")
    return items.tolist() if hasattr(items, "tolist") else list(items)


def _is_sequence(item: object) -> bool:
    if isinstance(item, str | bytes | int | float | frozenset):
        return False
    return isinstance(item, Iterable) and getattr(item, "ndim", 1) > 0


def _is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA does not even compare to a truth value.
    same = label == label
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _sort_key(label: Any) -> tuple[Any, ...]:
    if isinstance(label, numbers.Real):
        return (0, label)
    parts = re.split(r"(\d+)", str(label))
    return (1, [int(part) if place % 2 else part for place, part in enumerate(parts)], str(label))
