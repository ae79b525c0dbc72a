"""Pivoted Cholesky: the Nyström landmarks of a small pool of points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._core import compiled, matmul
from ..kernels import Kernel, kernel_diagonal, kernel_table
from .spaces import Basis, peaks_of, relative_errors


class _Partial(NamedTuple):
    """A partial factorisation. Each row of the table is a feature on the pool, followed by its
    row of the whitening."""

    rank: Int[Array, ""]
    landmarks: Float[Array, "r d"]
    table: Float[Array, "r p+r"]
    residuals: Float[Array, " p"]


@compiled
def pivot(
    kernel: Kernel,
    pool: Float[Array, "p d"],
    eligible: Bool[Array, " p"],
    width: int,
    tolerance: float,
    max_rank: Int[Array, ""] | int,
) -> Basis:
    """Take the pool's worst-represented point as a landmark until all are within the tolerance.

    Not differentiable. The basis has the peaks of the pool's eligible points.
    """
    columns = pool.T
    diagonal = jnp.where(eligible, kernel_diagonal(kernel, pool), 0)
    # Points between those of the pool fare a little worse, so aim below the tolerance.
    enough = max(tolerance / 4, 8 * float(jnp.finfo(pool.dtype).eps))

    def unfinished(state: _Partial) -> Array:
        return (state.rank < max_rank) & (relative_errors(state.residuals, diagonal) > enough).any()

    def add_landmark(state: _Partial) -> _Partial:
        rank, landmarks, table, residuals = state
        # Among the worst, large K(x, x) goes first, which keeps its sums apart from small ones.
        shares = relative_errors(residuals, diagonal)
        best = jnp.argmax(jnp.where(shares >= shares.max() / 10, residuals, 0))
        values = kernel_table(kernel, pool[best][None], columns)[0]
        values = jnp.concatenate([values, jax.nn.one_hot(rank, width, dtype=pool.dtype)])
        row = (values - matmul(table[:, best], table)) / jnp.sqrt(residuals[best])
        residuals = (residuals - row[: len(pool)] ** 2).at[best].set(0)
        landmarks, table = landmarks.at[rank].set(pool[best]), table.at[rank].set(row)
        return _Partial(rank + 1, landmarks, table, residuals)

    table = jnp.zeros((width, len(pool) + width), pool.dtype)
    unused = jnp.broadcast_to(pool[jnp.argmax(eligible)], (width, pool.shape[1]))
    start = _Partial(jnp.int32(0), unused, table, diagonal)
    rank, landmarks, table, residuals = jax.lax.while_loop(unfinished, add_landmark, start)
    return Basis(
        landmarks, table[:, len(pool) :], rank, peaks_of(jnp.maximum(residuals, 0), diagonal)
    )
