"""Finding landmarks that reproduce the kernel at every sample.

Pivoting on all samples would take too much memory, and on a subsample would miss tails and rare
states. So each round pivots on a small pool, checks all samples, and adds to the pool some
*violators*: samples whose kernel error is above the tolerance.

`select_spanning` does so in compiled code, at a given width. `candidate_bases` does so for concrete
points, and finds the width too.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from ..._core import (
    Count,
    Data,
    compiled,
    is_traced,
    spread_fractions,
    spread_rows,
    while_loop,
    without_gradient,
)
from ...kernels import Kernel
from ..samples import (
    Samples,
    Tile,
    fold_tiles,
    inputs_only,
    padded,
    padded_size,
    reduce_tiles,
    round_up,
    rows_per_tile,
    skipped_if,
    take,
)
from ..spaces import Basis, kernel_errors, relative_errors
from .pivoting import select_landmarks

FIRST_WIDTH = 64
_FIRST_POOL = 384
_MAX_ROUNDS = 16
_NUM_VIOLATORS = 256
_NUM_CELLS = 2**15
_MOST_GRID_DIMENSIONS = 4
_GOLDEN_STEP = np.uint32(2654435769)  # 2³² over the golden ratio, whose multiples spread evenly

# For each of some slots, the best score so far and its row.
_Leaders = tuple[Float[Array, " v"], Int[Array, " v"]]


class _Round(NamedTuple):
    """A basis that has observed the samples, and some of those that it represents worst."""

    basis: Basis
    violators: Float[Data, "v d"]
    number: Count = 0


def pool_size(width: int) -> int:
    """How many points to pivot on, for at most `width` landmarks."""
    return max(3 * _NUM_VIOLATORS, 2 * width)


def padded_rank(rank: int) -> int:
    """The least of a few widths that holds so many landmarks."""
    return padded_size(rank, least=8, steps_per_doubling=2 if rank <= 128 else 8)


def _aim_below(tolerance: float, dtype: np.dtype, margin: int) -> float:
    """The error to limit on a pool. In float32, rounding leaves no room for a wide margin."""
    return tolerance / (margin if dtype == np.float64 else 4)


def _best(scores: Float[Array, "k v"], rows: Int[Array, "k v"]) -> _Leaders:
    """Of k scores for each slot, the best and its row. A tie goes to the later row."""
    top = scores.max(axis=0)
    return top, jnp.where(scores == top[None], rows, 0).max(axis=0)


def _with_leaders(leaders: _Leaders, scores: Array, rows: Array) -> _Leaders:
    """Each slot's best score and its row, after further scores that fill whole rounds of slots."""
    best, found = leaders
    top, row = _best(scores.reshape(-1, len(best)), rows.reshape(-1, len(best)))
    return jnp.maximum(top, best), jnp.where(top >= best, row, found)


@compiled
def measure_kernel_error(
    kernel: Kernel, basis: Basis, samples: Samples, tolerance: float
) -> _Round:
    """The basis with the peaks of its kernel error over all samples, and some of the worst."""
    length, dtype = rows_per_tile(len(samples.x), basis.width), samples.x.dtype
    slots = min(length, _NUM_VIOLATORS)

    def inspect(carry: tuple[Array, _Leaders], tile: Tile) -> tuple[Array, _Leaders]:
        seen, features = basis._replace(peaks=carry[0]).observe(kernel, tile.x)
        errors = relative_errors(*kernel_errors(kernel, tile.x, features))
        # Uneven weights stop one bad region from taking every slot. Any violator beats the rest.
        fractions = (tile.rows.astype(jnp.uint32) * _GOLDEN_STEP).astype(dtype) / 2.0**32
        scores = errors * jnp.where(errors > tolerance, (1 - fractions / 2) ** 16, 1e-6)
        return seen.peaks, _with_leaders(carry[1], jnp.where(tile.valid, scores, -1), tile.rows)

    def merge(parts: tuple[Array, _Leaders]) -> tuple[Array, _Leaders]:
        return parts[0].max(axis=0), _best(*parts[1])

    start = basis.peaks, (jnp.zeros(slots, dtype), jnp.zeros(slots, jnp.int32))
    peaks, (_, rows) = reduce_tiles(inspect, start, samples, length, merge)
    return _Round(basis._replace(peaks=peaks), take(samples, rows).x)


def count_outside(
    kernel: Kernel, basis: Basis, samples: Samples, limit: ArrayLike
) -> Int[Array, ""]:
    """How many of the samples have a kernel error above this share of their K(x, x)."""

    def add(total: Array, tile: Tile) -> Array:
        errors = relative_errors(*kernel_errors(kernel, tile.x, basis.features(kernel, tile.x)))
        return total + jnp.sum(tile.valid & (errors > limit), dtype=jnp.int32)

    return fold_tiles(add, jnp.int32(0), samples, rows_per_tile(len(samples.x), basis.width))


def _search(
    kernel: Kernel,
    samples: Samples,
    max_rank: int,
    tolerance: float,
    start: _Round,
    choose: Callable[[_Round], Basis],
) -> Basis:
    """Choose landmarks and check them, in turns, until they miss no sample or fill the room."""

    def unfinished(last: _Round) -> Array:
        can_improve = last.basis.misses(tolerance) & (last.basis.rank < max_rank)
        return (last.number == 0) | (can_improve & (last.number < _MAX_ROUNDS))

    def improve(last: _Round) -> _Round:
        basis, checked = choose(last), samples
        if is_traced(basis):
            # Landmarks that fill the room and still miss their own pool need no check.
            checked = skipped_if(basis.misses(tolerance) & (basis.rank >= max_rank), samples)
        found = measure_kernel_error(kernel, basis, checked, tolerance)
        found = found._replace(number=last.number + 1)
        return found if is_traced(found) else jax.device_get(found)

    return while_loop(unfinished, improve, start).basis


@compiled
def select_spanning(
    kernel: Kernel, old: Basis, samples: Samples, tolerance: float, aim: float | None = None
) -> Basis:
    """A basis as wide as `old` that spans its landmarks and the samples, chosen afresh.

    It misses the tolerance if the width is too small. Pivoting goes on to `aim`, by default a
    little below the tolerance. Gradients reach the kernel's parameters, but not the choice or the
    place of the landmarks.
    """
    fixed, old, samples = without_gradient((kernel, old, samples))
    width, room = old.width, pool_size(old.width) - old.width
    # The room costs the same, used or not, and a few more landmarks save a pass over many samples.
    aim = aim or _aim_below(tolerance, samples.x.dtype, 32 if len(samples.x) > 2**18 else 4)

    def pivot_on(bases: list[Basis], *points: Float[Data, "p d"]) -> Basis:
        pool = jnp.concatenate([*(basis.centers for basis in bases), *points])
        in_use = [jnp.arange(width, dtype=jnp.int32) < basis.rank for basis in bases]
        eligible = jnp.concatenate([*in_use, jnp.ones(sum(map(len, points)), bool)])
        return select_landmarks(fixed, pool, width, aim, chances=eligible)

    if len(samples.x) <= room:
        rows = jnp.arange(len(samples.x), dtype=jnp.int32)
        return pivot_on([old], take(samples, rows).x).differentiable(kernel)
    fractions = jnp.asarray(spread_fractions(room - _NUM_VIOLATORS), jnp.float32)
    rows = fractions * jnp.float32(samples.size)
    spread = take(samples, rows.astype(jnp.int32)).x

    def choose(last: _Round) -> Basis:
        return pivot_on([old, last.basis], spread, last.violators)

    start = _Round(old, outermost(samples._replace(given_weights=None)).x, np.int32(0))
    return _search(fixed, samples, width, tolerance, start, choose).differentiable(kernel)


@compiled
def outermost(samples: Samples) -> Tile:
    """Likely violators: of interleaved parts of the samples, each one's two ends in a direction.

    On a line they include the least and the greatest sample, which saves a second pass. Samples of
    weight 0 do not count.
    """
    parts, dimension, dtype = _NUM_VIOLATORS // 2, samples.x.shape[1], samples.x.dtype
    directions = np.random.default_rng(0).normal(size=(parts, dimension)).astype(dtype)

    def keep_leaders(leaders: _Leaders, tile: Tile) -> _Leaders:
        projections = (tile.x.reshape(-1, parts, dimension) * directions[None]).sum(axis=2)
        rows, weights = (jnp.tile(a.reshape(-1, parts), (1, 2)) for a in (tile.rows, tile.weights))
        scores = jnp.where(weights > 0, jnp.hstack([projections, -projections]), -jnp.inf)
        return _with_leaders(leaders, scores, rows)

    start = jnp.full(_NUM_VIOLATORS, -jnp.inf, dtype), jnp.zeros(_NUM_VIOLATORS, jnp.int32)
    length = round_up(rows_per_tile(len(samples.x), dimension), _NUM_VIOLATORS)
    _, rows = reduce_tiles(keep_leaders, start, samples, length, lambda parts: _best(*parts))
    return take(samples, rows)


def _cell_representatives(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "c d"]:
    """The outermost point of each occupied cell of a fine grid. The others fare little worse."""
    bins = int((_NUM_CELLS if x.shape[1] > 1 else _NUM_CELLS / 8) ** (1 / x.shape[1]))
    cells, distances = np.zeros(len(x), np.int32), np.zeros(len(x), np.float32)
    for column in x.T:
        low, high = column.min(), column.max()
        places = ((column - low) * (bins / (high - low or 1))).astype(np.float32)
        cells = cells * (bins + 1) + places.astype(np.int32)
        distances += (places - places.mean()) ** 2
    farthest = np.zeros((bins + 1) ** x.shape[1], np.float32)
    np.maximum.at(farthest, cells, distances)
    leaders, rows = np.flatnonzero(distances == farthest[cells]), np.full(len(farthest), -1)
    rows[cells[leaders]] = leaders
    return x[rows[rows >= 0]]


def _outline(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "v d"]:
    """Likely violators: the points of a few thousand that lie farthest from their neighbours."""
    from scipy.spatial import KDTree

    distances = KDTree(x).query(x, [min(16, len(x))])[0][:, 0]
    return x[np.argsort(distances)[-_NUM_VIOLATORS:]]


def _extremes(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "e d"]:
    """On a line, the ends of ever longer stretches, which trace the tails of the data."""
    if x.shape[1] > 1:
        return x[:0]
    edges = np.unique(np.geomspace(1, len(x) + 1, 64).round().astype(int) - 1)
    stretches = [x[start:stop] for start, stop in itertools.pairwise(edges)]
    return np.array([[end] for part in stretches for end in (part.min(), part.max())])


def _pivot_widening(
    kernel: Kernel, x: np.ndarray, max_rank: int, aim: float, favoured: np.ndarray, rank: int
) -> Basis:
    """The narrowest basis for the favoured points and a pool of others, of at least this rank."""
    # All small ranks share one width, and so one compilation.
    width = FIRST_WIDTH
    while True:
        limit = min(width, max_rank)
        if limit > rank or limit == max_rank:
            width = max(limit, FIRST_WIDTH)
            size = pool_size(width) if width > FIRST_WIDTH else _FIRST_POOL
            pool = np.concatenate([favoured, x[spread_rows(len(x), size - len(favoured))]])
            basis = select_landmarks(kernel, pool, width, aim, max_rank=limit, on_host=True)
            if (rank := int(basis.rank)) < limit or limit == max_rank:
                return basis.resized(min(padded_rank(rank), max_rank))
        width *= 4


def candidate_bases(
    kernel: Kernel,
    x: Float[np.ndarray, "n d"],
    max_rank: int,
    tolerance: float,
    aim: float | None = None,
) -> Iterator[Basis]:
    """Narrow bases for concrete points: a guess, where one is likely to hold, then a checked one.

    The pass that learns can check a guess. The last misses some points if `max_rank` is too small.
    """
    if not max_rank:
        return

    def covering(points: np.ndarray, start: _Round, tolerance: float) -> Basis:
        lower = aim or _aim_below(tolerance, x.dtype, 8)

        def choose(last: _Round) -> Basis:
            if not len(last.violators):
                return last.basis
            rank = int(last.basis.rank)
            favoured = np.concatenate([last.basis.centers[:rank], last.violators])
            return _pivot_widening(kernel, points, max_rank, lower, favoured, rank)

        samples = jax.device_put(padded(inputs_only(points), padded_size(len(points), least=1024)))
        return _search(kernel, samples, max_rank, tolerance, start, choose)

    def is_hopeless(basis: Basis) -> bool:
        return bool(basis.rank >= max_rank and basis.misses(tolerance))

    first_aim = aim or _aim_below(tolerance, x.dtype, 4)
    guess = _pivot_widening(kernel, x, max_rank, first_aim, _extremes(x), 0)
    # On a line, a guess of low rank seldom misses a sample.
    is_likely = x.shape[1] == 1 and guess.rank < FIRST_WIDTH
    has_grid = len(x) > 2 * _NUM_CELLS and x.shape[1] <= _MOST_GRID_DIMENSIONS
    if has_grid and not is_likely and not is_hopeless(guess):
        cells = _cell_representatives(x)
        guess, is_likely = covering(cells, _Round(guess, _outline(cells)), tolerance / 2), True
    if is_likely or is_hopeless(guess):
        yield guess
    if not is_hopeless(guess):
        yield covering(x, _Round(guess, x[:0]), tolerance)


def exact_basis(
    kernel: Kernel,
    x: Float[np.ndarray, "n d"],
    max_rank: int,
    tolerance: float,
    aim: float | None = None,
) -> Basis | None:
    """A narrow basis that reproduces the kernel at all the points, if `max_rank` allows one."""
    *_, basis = None, *candidate_bases(kernel, x, max_rank, tolerance, aim)
    return None if basis is None or basis.misses(tolerance) else basis
