"""Checking the matrix, laws and states of a finite chain, and finding states as users name them.

A state is named by its label or by its value: alone, in a set, or with a number for each.
"""

import contextlib
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, MappingView, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from ..._core import (
    Data,
    as_float,
    as_rows,
    is_traced,
    namespace,
    require_finite,
)
from ..sparse import graphs
from ..sparse.graphs import SparseMatrix

_LARGEST_SUM_ERROR = 1e-4
_MOST_COMPARISONS = 10**6
Labels: TypeAlias = tuple[Hashable, ...]


def as_laws(values: Any, name: str, dtype: Any = None) -> Data:
    """A probability vector, or a matrix of them, scaled to sum to 1 exactly."""
    laws = as_float(values, name, dtype)
    require_finite(laws, name)
    sums = laws.sum(axis=-1, keepdims=True)
    if not is_traced(laws):
        _require_laws(laws.min(axis=-1), sums[..., 0], name)
    return laws / sums


def _require_laws(least: Data, sums: Data, name: str) -> None:
    is_faulty = (least < 0) | (np.abs(sums - 1) > _LARGEST_SUM_ERROR * (1 + 1e-9))
    if not is_faulty.any():
        return
    row = is_faulty.argmax()
    place = f"Row {row} of {name}" if sums.ndim else name
    if (negative := np.ravel(least)[row]) < 0:
        raise ValueError(f"{place} has the negative probability {negative:g}.")
    raise ValueError(
        f"{place} sums to {np.ravel(sums)[row]:.6g}, but probabilities must sum to 1. Divide it by "
        "its sum, or transpose a matrix whose columns sum to 1."
    )


def as_transition_matrix(values: Any) -> Data | SparseMatrix:
    """A square matrix whose rows are laws. One of SciPy's, in any format, stays sparse."""
    name = "transition_matrix"
    values = values.tocsr() if isinstance(values, SparseMatrix) else values
    matrix = values if sparse.issparse(values) else as_float(values, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{name} must be square and not empty, but has shape {matrix.shape}.")
    if not sparse.issparse(matrix):
        return as_laws(matrix, name)
    as_float(np.empty(0, matrix.dtype), name)  # refuses complex numbers
    graph = graphs.as_graph(matrix)
    rows, sums, least = graphs.sources(graph), graph.sum(axis=1), np.zeros(graph.shape[0])
    require_finite(sums, name)
    np.minimum.at(least, rows, graph.data)
    _require_laws(least, sums, name)
    graph.data /= sums[rows]
    return SparseMatrix.from_graph(graph)


def aligned_by_label(
    table: Any, states: Any, labels: Iterable[Hashable] | None
) -> tuple[np.ndarray, Labels | None]:
    """A DataFrame's matrix with rows and columns in one order, and the chain's labels.

    That is the order of the given labels if they are the rows' names, and else that of the rows.
    Names are compared as text, as pandas reads a file's header so. If rows and columns share no
    name, or only one of them has names, they go by position.
    """
    rows, columns = ([str(name) for name in axis] for axis in (table.index, table.columns))
    labels = None if labels is None else as_labels(labels)
    if labels is None and _has_text(table.index) and not _has_text(states):
        labels = as_labels(table.index, "The names of the rows")
    is_numbered = [str(place) for place in range(len(rows))] in (rows, columns)
    are_unrelated = set(rows) != set(columns) if is_numbered else set(rows).isdisjoint(columns)
    if are_unrelated and len(rows) == len(columns):
        columns = rows
    if unmatched := [*(Counter(rows) - Counter(columns)), *(Counter(columns) - Counter(rows))]:
        raise ValueError(
            f"The table's index and columns must name the same states, but only one of them has "
            f"{listed(unmatched)}. An absorbing state needs a row too, with 1 in its own column."
        )
    given = [str(name) for name in labels or as_members(states)]
    order = given if sorted(given) == sorted(rows) else rows
    places = ({name: place for place, name in enumerate(axis)} for axis in (rows, columns))
    return table.to_numpy()[np.ix_(*([each[name] for name in order] for each in places))], labels


def _as_states(values: Any, num_states: int) -> Data:
    """Distinct values, one for each state. Integers stay integers, so that paths can index."""
    states = as_float(values, "states")
    if states.ndim not in (1, 2) or len(states) != num_states:
        raise ValueError(
            f"states must have shape ({num_states},) or ({num_states}, d), to match the transition "
            f"matrix, but has shape {states.shape}."
        )
    if is_traced(states):
        return values if isinstance(values, jax.Array) else states
    require_finite(states, "states")
    if len(np.unique(states, axis=0 if states.ndim > 1 else None)) < num_states:
        raise ValueError("states must be distinct, as a path records only their values.")
    given = np.asarray(values)
    if given.dtype.kind in "iub" and np.abs(states).max() < 2**31:
        return given.astype(jax.dtypes.canonicalize_dtype(np.int64))
    return states


def _states_of_labels(labels: tuple[Hashable, ...]) -> Data:
    """The labels themselves if they are numbers that stay apart as floats, and otherwise 0..N-1."""
    if all(isinstance(label, numbers.Real) for label in labels):
        with contextlib.suppress(ValueError, OverflowError):
            return _as_states(labels, len(labels))
    return _as_states(np.arange(len(labels)), len(labels))


def as_labels(labels: Iterable[Hashable], name: str = "labels") -> Labels:
    """Distinct labels in their given order, with NumPy's scalars as Python's."""
    if isinstance(labels, str | bytes):
        raise ValueError(f"{name} must be a list, but is the text {labels!r}.")
    given = tuple(each.item() if isinstance(each, np.generic) else each for each in as_list(labels))
    if not all(isinstance(label, Hashable) and not is_missing(label) for label in given):
        raise ValueError(f"{name} must be numbers or text, and none may be missing.")
    if repeated := [label for label, times in Counter(given).items() if times > 1]:
        raise ValueError(f"{name} must be distinct, but {repeated[0]!r} is there twice.")
    return given


def as_members(states: Any) -> list[Any]:
    """A set of states as a list, in which one state may stand alone."""
    return list(states) if isinstance(states, AbstractSet) or is_sequence(states) else [states]


def listed(labels: Sequence[object]) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")


def as_list(items: Any) -> list[Any]:
    """A sequence of labels, in any ordered container, as a list."""
    if not isinstance(items, Iterable):
        raise ValueError(f"Expected a sequence of labels, or a list of them, but got {items!r}.")
    # Iterating over these gives names, or the labels in no order.
    if hasattr(items, "columns"):
        raise ValueError("A table's rows or columns could be meant: pass a column, or a list.")
    if isinstance(items, Mapping | AbstractSet) and not isinstance(items, MappingView):
        raise ValueError(f"A sequence of labels must be a list, but is a {type(items).__name__}.")
    return items.tolist() if hasattr(items, "tolist") else list(items)


def is_sequence(item: object) -> bool:
    """Whether an item holds several labels, and is not one itself."""
    if isinstance(item, str | bytes | int | float | frozenset):
        return False
    return isinstance(item, Iterable) and getattr(item, "ndim", 1) > 0


def is_missing(label: Any) -> bool:
    """Whether a label is None, NaN or pandas' NA."""
    # NaN differs from itself, and pandas' NA does not even compare to a truth value.
    same = label == label
    return label is None or not isinstance(same, bool | np.bool_) or not same


def states_and_labels(
    states: Any, labels: Iterable[Hashable] | None, size: int
) -> tuple[Data, Labels | None]:
    """A chain's values and labels, from either or both. Text given as states is taken as labels."""
    if labels is None and _has_text(states):
        states, labels = None, states
    if labels is None:
        return _as_states(np.arange(size) if states is None else states, size), None
    names = as_labels(labels)
    if len(names) != size:
        raise ValueError(f"labels must name each of the {size} states, but has {len(names)}.")
    return _states_of_labels(names) if states is None else _as_states(states, size), names


def _has_text(items: Any) -> bool:
    if getattr(getattr(items, "dtype", None), "kind", "O") in "biuf":
        return False
    return any(isinstance(item, str) for item in as_members(items))


class StateSpace(NamedTuple):
    """The states of a finite chain, to be looked up by label or by value.

    Attributes:
        is_exact: Whether a concrete value must be that of a state. If not, it means the nearest.
    """

    states: Data
    labels: Labels | None
    is_exact: bool

    def values(self, items: list[Any]) -> list[Any]:
        """The items with each label replaced by its value. An array is a value in any case."""
        rows = {label: row for row, label in enumerate(self.labels or ())}

        def value(item: Any) -> Any:
            if not is_traced(item) and isinstance(item, Hashable) and item in rows:
                return self.states[rows[item]]
            if not isinstance(item, str):
                return item
            known = f"Its labels are {listed([*rows])}." if rows else "Give it labels=."
            raise ValueError(f"{str(item)!r} is not one of the chain's states. {known}")

        return list(map(value, items))

    def _stacked(self, items: list[Any]) -> Data:
        """Labels and values as rows of values."""
        values, shape = as_float(self.values(items), "The states"), self.states.shape[1:]
        return values.reshape(-1, *shape) if values.shape == shape else values

    def locate(self, values: Any) -> Int[Data, " k"]:
        """The index of the state nearest to each row of `values`."""
        rows, table = as_rows(values, "x"), self.states.reshape(len(self.states), -1)
        if rows.shape[1] != table.shape[1]:
            raise ValueError(
                f"The chain's states have {table.shape[1]} coordinates, but x has {rows.shape[1]}."
            )
        if is_traced(rows, table):
            return _compiled_nearest(table, rows)
        require_finite(rows, "x")
        table = np.asarray(table)
        if len(rows) * table.size <= _MOST_COMPARISONS:
            nearest = _nearest(table, rows.astype(float))
        else:
            from scipy.spatial import KDTree  # slow to import

            nearest = KDTree(table).query(rows, p=np.inf)[1].astype(np.int32)
        # Values that went through float32 still name their states.
        found = np.isclose(table[nearest], rows, rtol=2e-7, atol=1e-12).all(axis=1)
        if self.is_exact and not found.all():
            stranger, known = rows[found.argmin()].squeeze(), listed(self.states[:9].tolist())
            raise ValueError(f"{stranger} is not one of the chain's states, {known}.")
        return nearest

    def look_up(self, table: Array, x: Any) -> Array:
        """The rows of a table at some states. Numbers alone are values, as paths hold those."""
        values = self._stacked(as_members(x)) if _has_text(x) else x
        return table[self.locate(values)].reshape(np.shape(values))

    def mask(self, members: Any, name: str) -> Bool[Data, " N"]:
        """Which states are in a set that is not empty."""
        states, labels = self.states, self.labels
        if callable(members):
            members = members(states)
        kind = getattr(getattr(members, "dtype", None), "kind", "O")
        if kind in "OUS" or (labels and isinstance(members, np.ndarray) and kind != "b"):
            members = as_members(members)
            is_mask = bool(members) and all(isinstance(each, bool | np.bool_) for each in members)
            # On a chain of False and True, these are labels.
            if is_mask and not isinstance((labels or [None])[0], bool):
                members, kind = np.array(members), "b"
            elif members:
                members = self._stacked(members)
        xp = namespace(states, members)
        chosen = xp.asarray(members)
        if kind == "b":
            self._require_one_each(chosen, f"As booleans, {name} needs one")
        elif chosen.size:
            rows = self.locate(chosen[None] if chosen.shape == states.shape[1:] else chosen)
            chosen = xp.isin(np.arange(len(states), dtype=np.int32), rows)
        if not chosen.size or not (is_traced(chosen) or chosen.any()):
            raise ValueError(f"{name} must hold at least one state.")
        return chosen

    def per_state(self, given: Any, name: str) -> Float[Data, " N"]:
        """One number for each state: in order, or by state with 0 for those left out."""
        # A pandas Series counts as a dictionary only if its index is text.
        if isinstance(given, Mapping) or (hasattr(given, "keys") and _has_text(given.keys())):
            named = dict(given)
            rows = self.locate(self._stacked(list(named)))
            weights = as_float(list(named.values()), name)
            given = namespace(rows, weights).bincount(rows, weights, len(self.states))
        values = as_float(given, name)
        self._require_one_each(values, f"{name} needs one number")
        require_finite(values, name)
        return values

    def _require_one_each(self, values: Data, need: str) -> None:
        if values.shape != (size := len(self.states),):
            raise ValueError(f"{need} for each of the {size} states, but has shape {values.shape}.")


def _nearest(table: Data, rows: Data) -> Data:
    """The index of the row of `table` nearest to each of `rows`, in the maximum norm."""
    gaps = namespace(table, rows).abs(rows[:, None, :] - table.astype(rows.dtype)[None]).max(axis=2)
    return gaps.argmin(axis=1).astype(np.int32)


_compiled_nearest = jax.jit(_nearest)
