"""Metastable sets, as corners of the simplex that the slow eigenfunctions fill."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import compiled, matmul

_NUM_ROUNDS = 20


@compiled
def membership_map(values: Float[Array, "m k"]) -> Float[Array, "k+1 k+1"]:
    """The matrix that takes (1, f) to weights on k + 1 corners, the most populous first.

    PCCA+'s inner simplex takes the outermost samples of f for corners. Those are where a smooth
    basis overshoots, so each then moves to the mean of the samples that belong to it most.
    """
    points = jnp.column_stack([jnp.ones(len(values), values.dtype), values])
    size = points.shape[1]

    def assigned(corners: Array) -> Array:
        weights = matmul(points, jnp.linalg.pinv(corners))
        return jax.nn.one_hot(weights.argmax(axis=1), size, dtype=points.dtype)

    def recentred(_: int, corners: Array) -> Array:
        sums = matmul(assigned(corners).T, points)
        return jnp.where(sums[:, :1] > 0, sums / jnp.maximum(sums[:, :1], 1), corners)

    corners = jax.lax.fori_loop(0, _NUM_ROUNDS, recentred, points[_outermost(values)])
    return jnp.linalg.pinv(corners[jnp.argsort(-assigned(corners).sum(axis=0))])


def _outermost(values: Float[Array, "m k"]) -> Array:
    """The sample farthest from the mean, then each time the farthest from the span so far."""
    rows = [((values - values.mean(axis=0)[None]) ** 2).sum(axis=1).argmax()]
    rest = values - values[rows[0]][None]
    for _ in range(values.shape[1]):
        squares = (rest**2).sum(axis=1)
        rows.append(squares.argmax())
        edge = rest[rows[-1]]
        rest = rest - matmul(rest, edge)[:, None] * edge[None] / jnp.maximum(squares.max(), 1e-30)
    return jnp.stack(rows)
