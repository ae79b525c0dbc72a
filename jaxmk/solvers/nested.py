"""Ridge fits to nested sets of samples, which share their factor or their moments."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core import (
    Scalar,
    add_to_diagonal,
    cholesky,
    compiled,
    matmul,
    solve_lower,
    solve_positive,
)
from ..kernels import Kernel, kernel_table
from .normal_equations import Moments, moments_of
from .samples import piece_bounds, zero_padded

_FEW_ROWS = 128


@compiled
def prefix_predictions(
    kernel: Kernel,
    x: Float[Array, "n d"],
    y: Float[Array, "p m"],
    sizes: Int[Array, " m"],
    penalties: Float[Array, " k"],
) -> Float[Array, "k n m"]:
    """For each penalty, the exact fit of column j to its first sizes[j] rows, at every x.

    One Cholesky factor serves all columns, as its leading block is that of the earlier samples.
    """
    gram = kernel_table(kernel, x, x[: len(y)].T)
    counts = jnp.arange(len(y), dtype=sizes.dtype)[:, None] < sizes[None]

    def predictions(penalty: Scalar) -> Array:
        factor = cholesky(add_to_diagonal(gram[: len(y)], penalty))
        white = jnp.where(counts, solve_lower(factor, y), 0)
        return matmul(gram, jax.scipy.linalg.solve_triangular(factor, white, "T", lower=True))

    return jax.lax.map(predictions, penalties)


def suffix_coordinates(
    features: Float[np.ndarray, "n r"],
    y: Float[np.ndarray, "n m"],
    weights: Float[np.ndarray, " n"],
    starts: Int[np.ndarray, " m"],
    penalty: float,
) -> Float[np.ndarray, "r m"]:
    """Ridge on concrete features, with column j fitted to the rows from starts[j] on.

    Each row is added to the moments once, however many columns it serves. Few rows are summed
    again for each column instead, in one call, as there the calls cost more than the sums.
    """
    width, stop = features.shape[1], len(features)
    if stop <= _FEW_ROWS:
        tile = (zero_padded(part, _FEW_ROWS) for part in (features, y, weights))
        return np.asarray(_solved_by_column(tuple(tile), starts, penalty))
    moments, coordinates = np.zeros((width, width + y.shape[1])), np.zeros((width, y.shape[1]))
    for start in np.unique(starts)[::-1]:
        for first, last, length in piece_bounds(stop - start, (64, 512)):
            rows = slice(start + first, start + last)
            tile = (zero_padded(part[rows], length) for part in (features, y, weights))
            moments = _with_rows(moments, *tile)
        own, stop = starts == start, start
        coordinates[:, own] = np.asarray(_solved(moments, penalty))[:, own]
    return coordinates


@jax.jit
def _with_rows(moments: Moments, features: Array, y: Array, weights: Array) -> Moments:
    return moments + moments_of(features, y, weights)


@jax.jit
def _solved(moments: Moments, penalty: Scalar) -> Float[Array, "r m"]:
    gram, right = jnp.split(moments, [len(moments)], axis=1)
    return solve_positive(add_to_diagonal(gram, penalty), right)


@jax.jit
def _solved_by_column(
    tile: tuple[Array, ...], starts: Int[Array, " m"], penalty: Scalar
) -> Float[Array, "r m"]:
    features, y, weights = tile

    def solved(column: tuple[Array, Array]) -> Array:
        targets, start = column
        own = jnp.where(jnp.arange(len(y), dtype=start.dtype) >= start, weights, 0)
        return _solved(moments_of(features, targets[:, None], own), penalty)[:, 0]

    return jax.lax.map(solved, (y.T, starts)).T
