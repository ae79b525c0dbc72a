"""Maxima and minima that keep a NaN, which some releases of jaxlib drop from a long reduction."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def max_or_nan(values: Array, axis: int | None = None, initial: float | None = None) -> Array:
    """`jnp.max`, and NaN wherever one of the values is."""
    return jnp.where(jnp.isnan(values).any(axis), jnp.nan, jnp.max(values, axis, initial=initial))


def min_or_nan(values: Array, axis: int | None = None) -> Array:
    """`jnp.min`, and NaN wherever one of the values is."""
    return jnp.where(jnp.isnan(values).any(axis), jnp.nan, jnp.min(values, axis))


def largest(values: Array, axis: int | None = None) -> Array:
    """The maximum with NaN counted as inf, which later comparisons and maxima cannot lose."""
    xp = np if isinstance(values, np.ndarray) else jnp
    return xp.where(xp.isnan(values), np.inf, values).max(axis)
