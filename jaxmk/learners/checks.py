"""Checking what users pass, and turning it into one `Samples` value."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._core import Data, as_float, as_rows, default_float, is_traced, require_finite
from ..kernels import PairFunction, require_domain, require_outputs, require_resolved
from ..solvers import Samples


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


def read_samples(
    x: ArrayLike, y: ArrayLike, dtype: np.dtype | None = None
) -> tuple[Samples, Shapes]:
    """The samples as rows of one dtype, with their values unchecked."""
    dtype = dtype or _common_float(x, y)
    inputs, targets = as_float(x, "x", dtype), as_float(y, "y", dtype)
    rows = as_rows(inputs, "x", dtype), as_rows(targets, "y", dtype)
    if len(inputs) != len(targets):
        raise ValueError(
            f"x and y need one row for each sample, but have shapes {inputs.shape} and "
            f"{targets.shape}."
        )
    return Samples(*rows, None, len(inputs)), Shapes(inputs.shape[1:], targets.shape[1:])


def check_values(kernel: PairFunction | None, samples: Samples, given_x: ArrayLike) -> None:
    """Refuse concrete samples that are not finite, or are outside the kernel's domain."""
    require_finite(samples.x, "x")
    require_finite(samples.y, "y")
    if kernel is not None:
        require_resolved(kernel, given_x, samples.x)
        require_domain(kernel, samples.x)
        require_outputs(kernel, samples.y.shape[1])


def training_samples(
    kernel: PairFunction | None, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Samples, Shapes]:
    """At least one sample, checked as far as it is concrete."""
    samples, shapes = read_samples(x, y)
    if not samples.size:
        raise ValueError("x and y are empty: fitting needs at least one sample.")
    check_values(kernel, samples, x)
    if weights is not None:
        samples = samples._replace(given_weights=_checked_weights(weights, samples))
    return samples, shapes


def _checked_weights(values: ArrayLike, samples: Samples) -> Data:
    weights = as_float(values, "weights", samples.x.dtype)
    if weights.shape != (samples.size,):
        raise ValueError(
            f"weights needs shape ({samples.size},), one for each sample, but has {weights.shape}."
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
