"""Turning what users pass into floating arrays of a known shape, or into a clear error."""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, Int

from .tracing import Tree, is_traced

# Concrete data stay in NumPy until they are padded: JAX would compile each step for each length.
Data: TypeAlias = jax.Array | np.ndarray
# A Python integer is static in compiled code. As a NumPy or JAX integer, it is an operand.
Count: TypeAlias = int | np.integer | Int[Data, ""]

_LEAST_LARGE_NUMBER = 2**16
_LARGEST_CAST_ERROR = 1e-3  # as a share of the data's spread


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any array is traced, and otherwise `numpy`."""
    return jnp if is_traced(*arrays) else np


def default_float() -> np.dtype:
    """float64 if JAX's x64 mode is on, and otherwise float32."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def common_float(*arrays: ArrayLike) -> np.dtype:
    """float32 if that is all the floating arrays have and the integers fit it. Else the default."""
    dtypes = [getattr(array, "dtype", np.dtype(float)) for array in arrays]
    floats = [d for d in dtypes if isinstance(d, np.dtype) and jnp.issubdtype(d, jnp.floating)]
    is_short = floats and all(dtype.itemsize <= 4 for dtype in floats)
    integers = [
        np.asarray(array)
        for array, dtype in zip(arrays, dtypes, strict=True)
        if getattr(dtype, "kind", "f") in "iu" and is_short and not is_traced(array)
    ]
    fits = all(np.abs(array).max(initial=0) <= 2**24 for array in integers)
    return np.dtype(np.float32) if is_short and fits else default_float()


def require_precision(dtype: np.dtype) -> None:
    """Refuse to compute with a float64 model where JAX would round it to float32."""
    if dtype.itemsize > default_float().itemsize:
        raise ValueError(
            "This model is float64, but JAX's x64 mode is off. Call "
            "jax.config.update('jax_enable_x64', True) first."
        )


def as_float(values: Any, name: str, dtype: DTypeLike | None = None) -> Data:
    """`values` as a floating array: a tracer if it is traced, and otherwise a NumPy array.

    Without `dtype`, floats keep theirs (at least float32) and integers get JAX's default one.
    """
    if type(values) is np.ndarray and dtype is not None and values.dtype == dtype:
        return values
    array = jnp.asarray(values) if is_traced(values) else _as_numbers(values, name)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise ValueError(f"{name} must hold real numbers, but has dtype {array.dtype}.")
    if dtype is None:
        is_short = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4
        dtype = np.float32 if is_short else default_float()
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    if isinstance(array, np.ndarray) and cast.dtype == np.float32 and array.size:
        _refuse_lossy_cast(array, np.asarray(cast), name)
    return cast


def as_float_beside(values: Any, name: str, known: Float[Data, "n d"], size: Any = None) -> Data:
    """Further rows in the dtype of the first `size` rows of `known`.

    A few rows may well lie close together, so rounding is judged by the spread of all, and only
    where the numbers are as large as timestamps.
    """
    if known.dtype == np.float64 or is_traced(values):
        return as_float(values, name, known.dtype)
    exact = np.asarray(as_float(values, name, np.float64))
    with np.errstate(over="ignore"):
        cast = exact.astype(known.dtype, copy=False)
    if cast is not exact and np.abs(np.nan_to_num(exact)).max(initial=0) > _LEAST_LARGE_NUMBER:
        rows = exact.reshape(len(exact) if exact.ndim else 1, -1)
        if not is_traced(known, size) and rows.shape[1] == known.shape[1]:
            rows = np.concatenate([rows, np.asarray(known)[: None if size is None else int(size)]])
        as_float(rows, name, known.dtype)
    return cast


def _as_numbers(values: Any, name: str) -> np.ndarray:
    if isinstance(values, jax.Array) and not (
        values.is_fully_addressable or values.is_fully_replicated
    ):
        raise ValueError(
            f"{name} is sharded over several hosts, and this call needs all of it on one. Rows "
            "stay sharded in a fit of KernelRidge or KernelRLS with solver=mk.solvers.LowRank(...) "
            "or Nystrom(...), and in predict under jax.jit."
        )
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
        array = np.asarray(array)
        if array.dtype.kind in "USmM":
            raise TypeError(f"it has dtype {array.dtype}")
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def _refuse_lossy_cast(exact: np.ndarray, cast: np.ndarray, name: str) -> None:
    columns = exact.reshape(len(exact) if exact.ndim else 1, -1).astype(np.float64)
    columns = np.where(np.isfinite(columns), columns, np.nan)
    error = np.fmax.reduce(np.abs(cast.reshape(columns.shape) - columns))
    spread = np.fmax.reduce(columns) - np.fmin.reduce(columns)
    varies = spread > 1e-14 * np.fmax.reduce(np.abs(columns))
    lossy = np.isinf(error) | (varies & (error > _LARGEST_CAST_ERROR * spread))
    if lossy.any():
        column = int(lossy.argmax())
        raise ValueError(
            f"{name} does not fit float32: rounding moves values by {error[column]:.3g} while they "
            f"span {spread[column]:.3g}. Centre and scale the data, or compute in float64 with "
            "jax.config.update('jax_enable_x64', True)."
        )


def as_rows(values: Any, name: str, dtype: DTypeLike | None = None) -> Float[Data, "n d"]:
    """An array of shape (n,) or (n, d) as a floating matrix with one sample in each row."""
    array = as_float(values, name, dtype)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} must have shape (n,) or (n, d), one sample in each row, but has shape "
            f"{array.shape}. A single sample needs a leading axis too."
        )
    return array[:, None] if array.ndim == 1 else array


def require_finite(array: Data, name: str) -> None:
    """Raise an error naming the first row with a NaN or an infinity. Tracers pass."""
    if not is_traced(array) and not (finite := np.isfinite(np.asarray(array))).all():
        finite = np.atleast_1d(finite)
        rows = np.flatnonzero(~finite.reshape(len(finite), -1).all(axis=1))
        raise ValueError(
            f"{name} has a NaN or infinite value in row {rows[0]} ({len(rows)} of {len(finite)} "
            "rows have one). Remove or fill those rows."
        )


def on_host(tree: Tree) -> Tree:
    """With NumPy leaves: outside the x64 scope, a float64 JAX array turns into float32."""
    return jax.tree.map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, tree
    )


def spread_fractions(count: int) -> Float[np.ndarray, " count"]:
    """Evenly spread positions in [0, 1): the multiples of the golden ratio, modulo 1.

    Unlike a stride they cannot fall in step with a cycle, and every leading part is even too.
    """
    return np.arange(count) * (np.sqrt(5) - 1) / 2 % 1


def spread_rows(size: int, count: int) -> Int[np.ndarray, " count"]:
    """`count` evenly spread rows out of `size`. If that is all of them, they repeat in order."""
    return (spread_fractions(count) * size).astype(int) if count < size else np.arange(count) % size
