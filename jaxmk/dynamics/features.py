"""The functions in whose span the operator is learned, and their sums over pairs of frames.

A state's angles go on circles, a projection standardises it and finds its slow directions, and a
kernel gives Nyström features of the result (Williams and Seeger, 2001). The sums are those of
extended dynamic mode decomposition (Williams, Kevrekidis and Rowley, 2015).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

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
    is_traced,
    map_over_cores,
    matmul,
    namespace,
    platform,
    results_are_traced,
)
from ..kernels import Kernel, kernel_table
from ..solvers import (
    Basis,
    Samples,
    Tile,
    fold_tiles,
    map_pieces,
    map_rows,
    padded_size,
    select_landmarks,
    take,
)
from .algebra import product, whitening_of_rows
from .frames import NUM_BLOCKS, Frames, Runs

Periods: TypeAlias = tuple[tuple[int, float], ...]

_SAMPLE_SIZE = 2**14
_TAIL = 0.002

_POOL_PER_LANDMARK = 16
_RIDGE = 5


class Projection(NamedTuple):
    """The map x ↦ (clip(x, lower, upper) − center) @ matrix, chosen from the data.

    Attributes:
        matrix: Its first columns give the kernel's inputs. The others are features themselves.
    """

    lower: Float[np.ndarray, " e"]
    upper: Float[np.ndarray, " e"]
    center: Float[np.ndarray, " e"]
    matrix: Float[np.ndarray, "e p"]

    def __call__(self, points: Float[Data, "n e"]) -> Float[Data, "n p"]:
        inside = namespace(self, points).clip(points, self.lower[None], self.upper[None])
        return product(inside - self.center[None], self.matrix)


def on_circles(states: Float[Data, "n d"], periods: Periods) -> Float[Data, "n e"]:
    """The states with each angle's cosine in its place, and the sines after the last column."""
    if not periods:
        return states
    xp, columns = namespace(states), list(states.T)
    for column, period in periods:
        angle = columns[column] * (2 * np.pi / period)
        columns[column] = xp.cos(angle)
        columns.append(xp.sin(angle))
    return xp.stack(columns, axis=1)


def columns_by_input(dimension: int, periods: Periods) -> list[list[int]]:
    """For each column of the states, those that `on_circles` makes of it."""
    sines = {column: [dimension + k] for k, (column, _) in enumerate(periods)}
    return [[column, *sines.get(column, [])] for column in range(dimension)]


def standardized(frames: Frames, periods: Periods) -> Projection:
    """Each input at mean 0 and variance 1, or at 0 if it is constant.

    Values are clipped far beyond the bulk, so that one wild frame cannot set the scale.
    """
    points = on_circles(frames.states, periods)
    sample = frames.rows_of(points, min(_SAMPLE_SIZE, len(points))).astype(np.float64)
    low, high = np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0)
    for column in np.flatnonzero(low == high):
        low[column], high[column] = points[:, column].min(), points[:, column].max()
    lower, upper = low - 2 * (high - low), high + 2 * (high - low)
    sample = np.clip(sample, lower, upper)
    # Variances are taken in units of the range, in which they cannot overflow.
    units = np.where(high > low, high - low, 1)
    spreads = (sample / units).std(axis=0) * (high > low) * units
    spreads = np.where(spreads > 0, spreads, high - low)
    for columns in columns_by_input(frames.states.shape[1], periods):
        spreads[columns] = np.hypot.reduce(spreads[columns])
    scales = np.divide(1, spreads, np.zeros_like(spreads), where=spreads > 0)
    if not scales.any():
        raise ValueError("The paths never move, so they have no dynamics to learn.")
    parts = lower, upper, sample.mean(axis=0), np.diag(scales)
    return Projection(*(part.astype(points.dtype) for part in parts))


def slow_directions(frames: Frames) -> Float[np.ndarray, "e p"]:
    """The linear combinations of variance 1 that predict the next state, best first.

    This is time-lagged independent component analysis (TICA) by singular vectors, as in VAMP (Wu
    and Noé, 2020), which needs neither reversibility nor equilibrium.
    """
    rows = np.flatnonzero(frames.remaining > 0)
    now, later = (np.asarray(frames.states[rows + shift], np.float64) for shift in (0, 1))
    now, later = now - now.mean(axis=0), later - later.mean(axis=0)
    left = whitening_of_rows(now)
    vectors = np.linalg.svd(left @ (now.T @ later / len(rows)) @ whitening_of_rows(later).T)[0]
    directions = left.T @ vectors
    return np.asarray(directions[:, (now[:: 1 + len(now) // 4096] @ directions).var(axis=0) > 0.01])


class Features(NamedTuple):
    """ψ(z) = (1, z[p:], φ(z[:p])), where φ are the Nyström features of landmarks in p dimensions.

    Every leading part of them is a basis too.
    """

    kernel: Kernel
    basis: Basis

    def columns(self, points: Float[Array, "n z"]) -> Float[Array, "r n"]:
        """ψ at each point."""
        size = self.basis.centers.shape[1]
        curved = self.basis.features(self.kernel, points[:, :size])
        return jnp.vstack([jnp.ones((1, len(points)), points.dtype), points[:, size:].T, curved.T])

    def combined(self, weights: Float[Data, "r k"], points: Float[Data, "n z"]) -> Data:
        """ψᵀ @ weights at each point."""
        return map_pieces(_combined, (self, weights), points, len(weights))


@compiled
def _combined(operands: tuple[Features, Array], points: Array) -> Array:
    features, weights = operands
    kernel, basis = features
    width, size = basis.centers.shape
    coefficients = basis.coefficients(weights[-width:])

    def at(tile: Array) -> Array:
        curved = matmul(kernel_table(kernel, tile[:, :size], basis.centers.T), coefficients)
        return weights[:1] + matmul(tile[:, size:], weights[1:-width]) + curved

    return map_rows(at, points, len(weights))


def ridge_for(frames: Frames) -> Data | int:
    """How many pairs' worth of ridge a Gaussian's features get, in the search for modes.

    A short path can lie wholly in a tail, or end beyond every start. A function that singles out c
    such pairs has a rate ρ with noise √(2ρ/c), and may pose as the slowest mode, or grow. A ridge
    of κ adds κ/c, which outweighs √(2κ) standard errors at any c. Few paths have no such pairs.
    """
    return _RIDGE * ((frames.remaining == 0).sum() >= NUM_BLOCKS)


def ridge_matrix(ridge: Data | int, features: Features, gram: Data) -> Float[Data, "r r"]:
    """What a ridge on the kernel's features alone adds to a Gram matrix."""
    size = gram.shape[-1]
    is_curved = np.diag(np.arange(size) >= size - len(features.basis.centers))
    return namespace(ridge).where(is_curved, ridge, 0).astype(gram.dtype)


def landmark_pool(points: Float[Data, "n p"], frames: Frames, rank: int) -> Float[Data, "m p"]:
    """Evenly spread frames, from which to choose `rank` landmarks."""
    return frames.rows_of(points, max(_POOL_PER_LANDMARK * min(rank, 512), 2048, 4 * rank))


def random_basis(kernel: Kernel, pool: Float[Data, "m p"], rank: int, seed: int) -> Basis:
    """Up to `rank` landmarks, each drawn in proportion to what the earlier ones miss.

    Gradients reach the kernel's parameters, but not the choice or the place of the landmarks.
    """
    aim = 1e-9 if pool.dtype == np.float64 else 1e-4
    basis = select_landmarks(kernel, pool, rank, aim, seed=seed)
    return basis.differentiable(kernel) if is_traced(kernel) else basis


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
    """The sums Σ ψ(x)ψ(x)ᵀ and Σ ψ(x)δᵀ over a tile, which define the operator."""
    return Moments(gram_of_rows(pairs.now), matmul(pairs.now, pairs.change.T))


def moments_for_scores(pairs: Pairs) -> Moments:
    """The operator's sums over a tile and also Σ δδᵀ, which a held-out score needs."""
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
