"""States as users name them: by label or by value, alone, in sets, or with a number for each."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from .._core import Data, as_float, is_traced, namespace, require_finite
from .labels import Labels, as_labels, as_members, listed
from .states import as_states, states_of_labels

Locate: TypeAlias = Callable[[Data], Int[Data, " k"]]


def states_and_labels(
    states: Any, labels: Iterable[Hashable] | None, size: int
) -> tuple[Data, Labels | None]:
    """A chain's values and labels, from either or both. Text given as states is taken as labels."""
    if labels is None and _has_text(states):
        states, labels = None, states
    if labels is None:
        return as_states(np.arange(size) if states is None else states, size), None
    names = as_labels(labels)
    if len(names) != size:
        raise ValueError(f"labels must name each of the {size} states, but has {len(names)}.")
    return states_of_labels(names) if states is None else as_states(states, size), names


def _has_text(items: Any) -> bool:
    if getattr(getattr(items, "dtype", None), "kind", "O") in "biuf":
        return False
    return any(isinstance(item, str) for item in as_members(items))


def value_of(states: Data, labels: Labels | None, state: Any) -> Any:
    """The value of one label. Anything else, and an array in any case, is a value already."""
    return _values_of(states, labels, [state])[0]


def values_of_text(states: Data, labels: Labels | None, x: Any) -> Any:
    """Inputs as values. Numbers alone are values already, as paths hold those."""
    return _stacked(states, labels, as_members(x)) if _has_text(x) else x


def _values_of(states: Data, labels: Labels | None, items: list[Any]) -> list[Any]:
    rows = {label: row for row, label in enumerate(labels or ())}

    def value(item: Any) -> Any:
        if not is_traced(item) and isinstance(item, Hashable) and item in rows:
            return states[rows[item]]
        if not isinstance(item, str):
            return item
        known = f"Its labels are {listed(labels)}." if labels else "Give it labels=, or use values."
        raise ValueError(f"{str(item)!r} is not one of the chain's states. {known}")

    return list(map(value, items))


def _stacked(states: Data, labels: Labels | None, items: list[Any]) -> Data:
    """Labels and values as rows of values."""
    values = as_float(_values_of(states, labels, items), "The states")
    return values.reshape(-1, *states.shape[1:]) if values.shape == states.shape[1:] else values


def as_mask(
    states: Data, labels: Labels | None, locate: Locate, members: Any, name: str
) -> Bool[Data, " N"]:
    """Which states are in a set that is not empty."""
    if callable(members):
        members = members(states)
    kind = getattr(getattr(members, "dtype", None), "kind", "O")
    if kind == "O" or kind in "US" or (labels and isinstance(members, np.ndarray) and kind != "b"):
        members = as_members(members)
        is_mask = bool(members) and all(isinstance(each, bool | np.bool_) for each in members)
        # On a chain of False and True, these are labels.
        if is_mask and not isinstance((labels or [None])[0], bool):
            members, kind = np.array(members), "b"
        elif members:
            members = _stacked(states, labels, members)
    xp = namespace(states, members)
    chosen = xp.asarray(members)
    if kind == "b" and chosen.shape != (len(states),):
        raise ValueError(
            f"As booleans, {name} needs one for each of the {len(states)} states, but has shape "
            f"{chosen.shape}."
        )
    if kind != "b" and chosen.size:
        rows = locate(chosen[None] if chosen.shape == states.shape[1:] else chosen)
        chosen = xp.isin(np.arange(len(states), dtype=np.int32), rows)
    if not chosen.size or not (is_traced(chosen) or chosen.any()):
        raise ValueError(f"{name} must hold at least one state.")
    return chosen


def per_state(
    states: Data, labels: Labels | None, locate: Locate, numbers: Any, name: str
) -> Float[Data, " N"]:
    """One number for each state: in order, or by state with 0 for those left out."""
    # A pandas Series counts as a dictionary only if its index is text.
    if isinstance(numbers, Mapping) or (hasattr(numbers, "keys") and _has_text(numbers.keys())):
        named = dict(numbers)
        rows = locate(_stacked(states, labels, list(named)))
        weights = as_float(list(named.values()), name)
        numbers = namespace(rows, weights).bincount(rows, weights, len(states))
    values = as_float(numbers, name)
    if values.shape != (len(states),):
        raise ValueError(
            f"{name} needs one number for each of the {len(states)} states, but has shape "
            f"{values.shape}."
        )
    require_finite(values, name)
    return values
