"""Checking the matrix, states and laws of a finite chain, and finding a state by its value."""

import contextlib
import numbers
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from .._core import Data, as_float, as_rows, is_traced, require_finite
from . import graphs
from .sparse_matrix import SparseMatrix

_LARGEST_SUM_ERROR = 1e-4
_MOST_COMPARISONS = 10**6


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


def as_states(values: Any, num_states: int) -> Data:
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


def states_of_labels(labels: tuple[Hashable, ...]) -> Data:
    """The labels themselves if they are numbers that stay apart as floats, and otherwise 0..N-1."""
    if all(isinstance(label, numbers.Real) for label in labels):
        with contextlib.suppress(ValueError, OverflowError):
            return as_states(labels, len(labels))
    return as_states(np.arange(len(labels)), len(labels))


def locate(states: Data, values: Any, *, exact: bool) -> Data:
    """The index of the state nearest to each row of `values`."""
    rows, table = as_rows(values, "x"), states.reshape(len(states), -1)
    if rows.shape[1] != table.shape[1]:
        raise ValueError(
            f"The chain's states have {table.shape[1]} coordinates, but x has {rows.shape[1]}."
        )
    if is_traced(rows, table):
        return _nearest(table, rows)
    require_finite(rows, "x")
    table = np.asarray(table)
    nearest = _nearest_on_host(table, np.asarray(rows)).astype(np.int32)
    # Values that went through float32 still name their states.
    found = np.isclose(table[nearest], rows, rtol=2e-7, atol=1e-12).all(axis=1)
    if exact and not found.all():
        shown = np.array2string(np.asarray(states), threshold=8, separator=", ").replace("\n", "")
        raise ValueError(
            f"{rows[found.argmin()].squeeze()} is not one of the chain's states, {shown}."
        )
    return nearest


def _nearest_on_host(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if len(rows) * table.size <= _MOST_COMPARISONS:
        return np.abs(rows[:, None] - table[None]).max(axis=2).argmin(axis=1)
    from scipy.spatial import KDTree  # slow to import

    return KDTree(table).query(rows, p=np.inf)[1]


@jax.jit
def _nearest(table: Array, rows: Array) -> Array:
    gaps = jnp.abs(rows[:, None, :] - table.astype(rows.dtype)[None, :, :]).max(axis=2)
    return jnp.argmin(gaps, axis=1).astype(jnp.int32)
