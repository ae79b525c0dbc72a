"""Sums of the features over pairs of frames, a tile at a time, for each block of time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import (
    Data,
    FitError,
    Tree,
    compiled,
    gram_of_rows,
    map_over_cores,
    matmul,
    platform,
    results_are_traced,
)
from ..solvers import Samples, Tile, fold_tiles, padded_size, take
from .features import Features
from .frames import Runs


class Pairs(NamedTuple):
    """A tile of pairs (x, y), one in each column. Columns that are no pair are 0.

    Attributes:
        now: ψ(x).
        change: δ = ψ(y) − ψ(x). A slow eigenvalue's distance from 1 lies in it, where rounding
            cannot swamp it.
        values: What else is known at x.
    """

    now: Float[Array, "r b"]
    change: Float[Array, "r b"]
    values: Float[Array, "b m"]


class Moments(NamedTuple):
    """Sums over the pairs of each block.

    Attributes:
        gram: Σ ψ(x)ψ(x)ᵀ.
        drift: Σ ψ(x)δᵀ.
        spread: Σ δδᵀ, which only scores need.
    """

    gram: Float[Data, "blocks r r"]
    drift: Float[Data, "blocks r r"]
    spread: Float[Data, "blocks r r"] | None = None


def moments(pairs: Pairs) -> Moments:
    """What the operator needs of a tile."""
    return Moments(gram_of_rows(pairs.now), matmul(pairs.now, pairs.change.T))


def moments_for_scores(pairs: Pairs) -> Moments:
    """What a score needs of a tile."""
    return moments(pairs)._replace(spread=gram_of_rows(pairs.change))


def sum_over_pairs(
    term: Callable[[Pairs], Tree],
    features: Features,
    points: Float[Data, "n z"],
    runs: Runs,
    values: Float[Data, "n m"] | None = None,
) -> Tree:
    """For each block of time, the sum of `term` over its tiles. Concrete sums come in float64."""
    values = points[:, :0] if values is None else values
    rows, starts, size = runs.rows, runs.starts, runs.rows.shape[1]
    if results_are_traced(features, points, starts, values):
        points, values = jnp.asarray(points), jnp.asarray(values)
        blocks = points[rows], values[rows], jnp.asarray(starts, points.dtype)

        def traced_sum(block: tuple[Array, Array, Array]) -> Tree:
            return _sum(term, features, Samples(*block, size))

        return jax.lax.map(traced_sum, blocks)
    points, values, starts = jax.device_get((points, values, starts))
    features, padding = jax.device_put(features), (0, padded_size(size, least=8192) - size)

    def block_sum(block: int) -> Tree:
        chosen, weights = np.pad(rows[block], padding), np.pad(starts[block], padding)
        parts = np.take(points, chosen, 0), np.take(values, chosen, 0), weights.astype(points.dtype)
        return jax.device_get(_sum(term, features, Samples(*parts, np.int32(size))))

    # The first block compiles the sum, which each thread would otherwise do.
    sums = [block_sum(0), *map_over_cores(block_sum, range(1, len(rows)))]
    if not all(np.isfinite(part).all() for part in jax.tree.leaves(sums)):
        raise FitError(
            "The kernel is NaN or infinite on these paths. Check its domain, or scale the paths."
        )
    return jax.tree.map(lambda *parts: np.array(parts, np.float64), *sums)


@compiled
def _sum(term: Callable[[Pairs], Tree], features: Features, block: Samples) -> Tree:
    length = min(len(block.x), platform().tile_columns // 8)

    def summed(rows: Array) -> Tree:
        tile = take(block, jnp.append(rows, rows[-1] + 1))
        columns, weights = features.columns(tile.x), tile.weights[None, :-1]
        now, change = columns[:, :-1], columns[:, 1:] - columns[:, :-1]
        return term(Pairs(now * weights, change * weights, tile.y[:-1]))

    def add(total: Tree, tile: Tile) -> Tree:
        return jax.tree.map(jnp.add, total, summed(tile.rows))

    shapes = jax.eval_shape(summed, jnp.zeros(length, jnp.int32))
    return fold_tiles(add, jax.tree.map(jnp.zeros_like, shapes), block, length)
