"""Covariances as L D Lᵀ, which keeps small variances beside huge ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from .._core import matmul

_MOST_UNROLLED = 4


class Factors(NamedTuple):
    """The covariance L diag(D) Lᵀ, with L unit lower triangular and D ≥ 0."""

    lower: Float[Array, "n n"]
    diagonal: Float[Array, " n"]

    def covariance(self) -> Float[Array, "n n"]:
        """The product, exactly symmetric."""
        product = matmul(self.lower * self.diagonal[None], self.lower.T)
        return (product + product.T) / 2


def factorize(
    rows: Float[Array, "n m"], variances: Float[Array, " k"], covariance: Float[Array, "m-k m-k"]
) -> Factors:
    """The factors of A W Aᵀ for A = `rows` and W = diag(`variances`) ⊕ `covariance`.

    This is Thornton's weighted Gram–Schmidt process. It never forms the product, in which a
    variance of 1 would be lost beside one of 10¹⁶, and takes no square root.
    """
    weights = block_diag(jnp.diag(variances), (covariance + covariance.T) / 2)
    index = jnp.arange(len(rows), dtype=jnp.int32)

    def eliminate(rest: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        pivot = rest[k]
        weighted = matmul(weights, pivot)
        variance = jnp.sum(pivot * weighted)
        size = jnp.sum(jnp.abs(pivot) * matmul(jnp.abs(weights), jnp.abs(pivot)))
        vanishes = variance <= 4 * jnp.finfo(rows.dtype).eps * size
        dual = jnp.where(vanishes, 0, weighted / jnp.where(vanishes, 1, variance))
        column = (index == k).astype(rows.dtype)
        for _ in range(2):  # the second pass removes what rounding left of a huge variance
            shares = jnp.where(index > k, matmul(rest, dual), 0)
            rest, column = rest - jnp.outer(shares, pivot), column + shares
        rounding = jnp.where(vanishes, jax.lax.stop_gradient(variance), 0)
        return rest, (column, variance - rounding)

    columns, diagonal = jax.lax.scan(eliminate, rows, index, unroll=len(rows) <= _MOST_UNROLLED)[1]
    return Factors(columns.T, diagonal)


def off_the_boundary(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """With a negligible variance for each of 0, where the factors would have no derivative."""
    negligible = float(jnp.finfo(covariance.dtype).tiny) ** 0.4  # its square is still a float
    return covariance + negligible * jnp.diag(jnp.diag(covariance) == 0).astype(covariance.dtype)


def innovations(lower: Float[Array, "n n"], error: Float[Array, " n"]) -> Float[Array, " n"]:
    """L⁻¹ error: what the earlier coordinates leave unexplained of each.

    A loop, as batched LAPACK calls can wait on each other for ever under `vmap`.
    """
    below = jnp.tril(lower, -1)

    def substitute(k: Array, rest: Array) -> Array:
        return rest - below[:, k] * rest[k]

    return jax.lax.fori_loop(0, len(error), substitute, error, unroll=len(error) <= _MOST_UNROLLED)
