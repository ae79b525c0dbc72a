"""Upper quantiles of functions of a Gaussian vector, by simulation."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core import Scalar, matmul

NUM_DRAWS = 4000
_LEAST_TAIL_DRAWS = 10


def normal_draws(key: PRNGKeyArray, width: int, dtype: DTypeLike) -> Float[Array, "width draws"]:
    """Standard normal vectors, one in each column."""
    return jax.random.normal(key, (width, NUM_DRAWS), dtype)


def normal_quantile(tail: Scalar) -> Scalar:
    """The z with P(N(0, 1) > z) = tail."""
    return -jax.scipy.special.ndtri(tail)


def simulated_quantile(values: Float[Array, "*m draws"], tail: Scalar, bound: Array) -> Array:
    """The 1 − tail quantile, or a proved `bound` on it if the draws do not reach that far."""
    is_resolved = tail * NUM_DRAWS >= _LEAST_TAIL_DRAWS
    return jnp.where(is_resolved, jnp.quantile(values, 1 - tail, axis=-1), bound)


def chi_square_quantile(
    draws: Float[Array, "r draws"], weights: Float[Array, "r m"], tail: Scalar
) -> Float[Array, " m"]:
    """The 1 − tail quantile of Σ weights · χ²₁, for each column of weights."""
    level, most = -jnp.log(tail), weights.max(axis=0)
    shares = weights / jnp.where(most > 0, most, 1)[None]
    # Laurent and Massart's inequality.
    bound = shares.sum(axis=0) + 2 * jnp.sqrt(level * jnp.sum(shares**2, axis=0)) + 2 * level
    return most * simulated_quantile(matmul(shares.T, draws**2), tail, bound)
