"""Checking the matrix, states and laws of a finite chain, and finding a state by its value."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core import Data, as_float, as_rows, is_traced, require_finite

_LARGEST_SUM_ERROR = 1e-4


def as_laws(values: Any, name: str, dtype: Any = None) -> Data:
    """A probability vector, or a matrix of them, scaled to sum to 1 exactly."""
    laws = as_float(values, name, dtype)
    require_finite(laws, name)
    if not is_traced(laws):
        for index, row in enumerate(np.atleast_2d(laws)):
            place = f"Row {index} of {name}" if laws.ndim == 2 else name
            if (row < 0).any():
                raise ValueError(f"{place} has the negative probability {row.min():g}.")
            if abs(row.sum() - 1) > _LARGEST_SUM_ERROR * (1 + 1e-9):
                raise ValueError(
                    f"{place} sums to {row.sum():.6g}, but probabilities must sum to 1. Divide it "
                    "by its sum, or transpose a matrix whose columns sum to 1."
                )
    return laws / laws.sum(axis=-1, keepdims=True)


def as_transition_matrix(values: Any) -> Data:
    matrix = as_float(values, "transition_matrix")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(
            f"transition_matrix must be square and not empty, but has shape {matrix.shape}."
        )
    return as_laws(matrix, "transition_matrix")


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
    if len(np.unique(states, axis=0)) < num_states:
        raise ValueError("states must be distinct, as a path records only their values.")
    given = np.asarray(values)
    if given.dtype.kind in "iub" and np.abs(states).max() < 2**31:
        return given.astype(jax.dtypes.canonicalize_dtype(np.int64))
    return states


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
    distinct, inverse = np.unique(rows, axis=0, return_inverse=True)
    table = np.asarray(table)
    nearest = np.array([np.abs(table - row).max(axis=1).argmin() for row in distinct], np.int32)
    # Values that went through float32 still name their states.
    found = np.isclose(table[nearest], distinct, rtol=2e-7, atol=1e-12).all(axis=1)
    if exact and not found.all():
        shown = np.array2string(np.asarray(states), threshold=8, separator=", ").replace("\n", "")
        raise ValueError(
            f"{distinct[found.argmin()].squeeze()} is not one of the chain's states, {shown}."
        )
    return nearest[inverse.ravel()]


@jax.jit
def _nearest(table: Array, rows: Array) -> Array:
    gaps = jnp.abs(rows[:, None, :] - table.astype(rows.dtype)[None, :, :]).max(axis=2)
    return jnp.argmin(gaps, axis=1).astype(jnp.int32)
