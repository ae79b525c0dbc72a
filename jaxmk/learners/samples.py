"""Checking the samples that users pass to a learner."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from .._core.arrays import Data, as_float, as_rows, default_float, require_finite
from .._core.tracing import is_traced
from ..kernels.base import Kernel
from ..kernels.matrix_valued import kernel_peaks, require_outputs
from ..solvers.batches import Batch, Tile, fold_tiles
from ..solvers.sizes import rows_per_tile


class Shapes(NamedTuple):
    """The shapes of one input and one target, each () or (length,)."""

    input_shape: tuple[int, ...]
    target_shape: tuple[int, ...]


def _common_float(*arrays: ArrayLike) -> np.dtype:
    """float32 if that is all the floating arrays have, and the integers fit it."""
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


def read_samples(x: ArrayLike, y: ArrayLike, dtype: np.dtype | None = None) -> tuple[Batch, Shapes]:
    """The samples as rows of one dtype, with their values unchecked."""
    dtype = dtype or _common_float(x, y)
    inputs, targets = as_float(x, "x", dtype), as_float(y, "y", dtype)
    rows = as_rows(inputs, "x", dtype), as_rows(targets, "y", dtype)
    if len(inputs) != len(targets):
        raise ValueError(
            f"x and y need one row for each sample, but have shapes {inputs.shape} and "
            f"{targets.shape}."
        )
    return Batch(*rows, None, len(inputs)), Shapes(inputs.shape[1:], targets.shape[1:])


def check_values(kernel: Kernel, batch: Batch) -> None:
    """Refuse concrete samples that are not finite, or are outside the kernel's domain."""
    require_finite(batch.x, "x")
    require_finite(batch.y, "y")
    kernel.check_domain(batch.x)
    require_outputs(kernel, batch.y.shape[1])


def training_samples(
    kernel: Kernel, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Batch, Shapes]:
    """At least one sample, checked as far as it is concrete."""
    batch, shapes = read_samples(x, y)
    if not batch.size:
        raise ValueError("x and y are empty: fitting needs at least one sample.")
    check_values(kernel, batch)
    if weights is not None:
        batch = Batch(batch.x, batch.y, _checked_weights(weights, batch), batch.size)
    return batch, shapes


def _checked_weights(values: ArrayLike, batch: Batch) -> Data:
    weights = as_float(values, "weights", batch.x.dtype)
    if weights.shape != (batch.size,):
        raise ValueError(
            f"weights needs shape ({batch.size},), one for each sample, but has {weights.shape}."
        )
    require_finite(weights, "weights")
    if not is_traced(weights):
        if weights.min() < 0:
            row = weights.argmin()
            raise ValueError(f"weights cannot be negative, but row {row} has {weights[row]:g}.")
        if not weights.any():
            raise ValueError("The weights are all zero: at least one must be positive.")
    return weights


def require_one_for_each_output(shape: tuple[int, ...], num_outputs: int) -> None:
    """Refuse a shape of λ that does not match the targets."""
    if shape not in ((), (num_outputs,)):
        raise ValueError(
            f"regularization has shape {shape}, but y has {num_outputs} "
            "outputs. Give one number, or one for each output."
        )


def is_invalid(kernel: Kernel, batch: Batch) -> Bool[Array, ""]:
    """`check_values` for traced samples. It also notices a kernel that overflows."""

    def check(valid: Array, tile: Tile) -> Array:
        for values in tile.x, tile.y, tile.weights, kernel_peaks(kernel, tile.x):
            valid &= jnp.isfinite(values).all()
        return valid & (tile.weights >= 0).all()

    return ~fold_tiles(check, jnp.bool(True), batch, rows_per_tile(len(batch.x), 1))
