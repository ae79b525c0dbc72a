"""Finding landmarks that reproduce the kernel at every sample.

Pivoting on all samples would take too much memory, and on a subsample would miss tails and rare
states. So each round pivots on a small pool, checks all samples, and adds violators to the pool.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core import Data, compiled, is_traced, while_loop, without_gradient
from ..kernels import Kernel
from .pivoting import pivot
from .samples import Samples, Tile, fold_tiles, inputs_only, padded, take
from .sizes import padded_size, rows_per_tile
from .spaces import Basis, kernel_errors, relative_errors

FIRST_WIDTH = 64
_MAX_ROUNDS = 16
_NUM_VIOLATORS = 256


class Round(NamedTuple):
    """A basis that has observed the samples, and some of those that it represents worst."""

    basis: Basis
    violators: Float[Array, "v d"]
    number: Int[Data, ""] | int = 0


def pool_size(width: int) -> int:
    """How many points to pivot on, for at most `width` landmarks."""
    return max(3 * _NUM_VIOLATORS, 2 * width)


def spread_fractions(count: int) -> Float[np.ndarray, " count"]:
    """Evenly spread positions in [0, 1). Unlike a stride, they cannot fall in step with a cycle."""
    return np.arange(count) * (np.sqrt(5) - 1) / 2 % 1


def spread_rows(size: int, count: int) -> Int[np.ndarray, " count"]:
    """`count` evenly spread rows out of `size`. If that is all of them, they repeat in order."""
    return (spread_fractions(count) * size).astype(int) if count < size else np.arange(count) % size


def padded_rank(rank: int) -> int:
    """The least of a few widths that holds so many landmarks."""
    return padded_size(rank, least=8, steps_per_doubling=2 if rank <= 128 else 4)


@compiled
def survey(kernel: Kernel, basis: Basis, samples: Samples, tolerance: float) -> Round:
    """Check the basis at every sample."""
    length = rows_per_tile(len(samples.x), basis.width)
    slots = min(length, _NUM_VIOLATORS)
    # Uneven weights stop one bad region from taking every slot, but any violator beats the rest.
    random_priority = jnp.asarray((1 - spread_fractions(length) / 2) ** 16, samples.x.dtype)

    def inspect(carry: tuple[Basis, Array, Array], tile: Tile) -> tuple[Basis, Array, Array]:
        seen, worst, rows = carry
        seen, features = seen.observe(kernel, tile.x)
        errors = relative_errors(*kernel_errors(kernel, tile.x, features))
        scores = (errors * jnp.where(errors > tolerance, random_priority, 1e-6)).reshape(-1, slots)
        top = scores.max(axis=0)
        leaders = jnp.where(scores == top[None], tile.rows.reshape(-1, slots), 0).max(axis=0)
        return seen, jnp.maximum(top, worst), jnp.where(top > worst, leaders, rows)

    start = basis, jnp.zeros(slots, samples.x.dtype), jnp.zeros(slots, jnp.int32)
    seen, _, rows = fold_tiles(inspect, start, samples, length)
    return Round(seen, take(samples, rows).x)


def _search(
    kernel: Kernel,
    samples: Samples,
    max_rank: int,
    tolerance: float,
    start: Round,
    choose: Callable[[Round], Basis],
) -> Basis:
    """Choose landmarks and survey them, in turns, until they miss no sample or fill the room."""

    def unfinished(last: Round) -> Array:
        can_improve = last.basis.misses(tolerance) & (last.basis.rank < max_rank)
        return (last.number == 0) | (can_improve & (last.number < _MAX_ROUNDS))

    def improve(last: Round) -> Round:
        found = survey(kernel, choose(last), samples, tolerance)._replace(number=last.number + 1)
        return found if is_traced(found) else jax.device_get(found)

    return while_loop(unfinished, improve, start).basis


@compiled
def cover(kernel: Kernel, old: Basis, samples: Samples, tolerance: float) -> Basis:
    """A basis as wide as `old` for its landmarks and the samples, chosen afresh.

    Gradients reach the kernel's parameters, but not the choice or the place of the landmarks.
    """
    fixed, old, samples = without_gradient((kernel, old, samples))
    width, room = old.width, pool_size(old.width) - old.width

    def pivot_on(bases: list[Basis], *points: Float[Array, "p d"]) -> Basis:
        pool = jnp.concatenate([*(basis.centers for basis in bases), *points])
        in_use = [jnp.arange(width, dtype=jnp.int32) < basis.rank for basis in bases]
        eligible = jnp.concatenate([*in_use, jnp.ones(sum(map(len, points)), bool)])
        return pivot(fixed, pool, eligible, width, tolerance, width)

    if len(samples.x) <= room:
        rows = jnp.arange(len(samples.x), dtype=jnp.int32)
        return pivot_on([old], take(samples, rows).x).differentiable(kernel)
    rows = jnp.asarray(spread_fractions(room), jnp.float32) * jnp.float32(samples.size)
    first, spread = jnp.split(take(samples, rows.astype(jnp.int32)).x, [_NUM_VIOLATORS])

    def choose(last: Round) -> Basis:
        return pivot_on([old, last.basis], spread, last.violators)

    start = Round(old, first, np.int32(0))
    return _search(fixed, samples, width, tolerance, start, choose).differentiable(kernel)


def _extremes(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "e d"]:
    """On a line, the ends of ever longer stretches, which trace the tails of the data."""
    if x.shape[1] > 1:
        return x[:0]
    edges = np.unique(np.geomspace(1, len(x) + 1, 64).round().astype(int) - 1)
    stretches = [x[start:stop] for start, stop in itertools.pairwise(edges)]
    return np.array([[end] for part in stretches for end in (part.min(), part.max())])


def _pivot_widening(
    kernel: Kernel, x: np.ndarray, max_rank: int, tolerance: float, favoured: np.ndarray, rank: int
) -> Basis:
    """The narrowest basis for the favoured points and a pool of others, of at least this rank."""
    # All small ranks share one width, and so one compilation.
    width = FIRST_WIDTH
    while True:
        limit = min(width, max_rank)
        if limit > rank or limit == max_rank:
            width = max(limit, FIRST_WIDTH)
            pool = np.concatenate(
                [favoured, x[spread_rows(len(x), pool_size(width) - len(favoured))]]
            )
            basis = pivot(kernel, pool, np.ones(len(pool), bool), width, tolerance, np.int32(limit))
            if (rank := int(basis.rank)) < limit or limit == max_rank:
                return basis.resized(min(padded_rank(rank), max_rank))
        width *= 4


def candidate_bases(
    kernel: Kernel, x: Float[np.ndarray, "n d"], max_rank: int, tolerance: float
) -> Iterator[Basis]:
    """Narrow bases for concrete points: a guess, where one is likely to hold, then a checked one.

    The last misses some of the points if `max_rank` is too small.
    """
    widening = partial(_pivot_widening, kernel, x, max_rank, tolerance)
    guess = widening(_extremes(x), 0)
    is_hopeless = guess.rank >= max_rank and guess.misses(tolerance)
    # On a line the guess seldom misses a sample, so the pass that learns can check it.
    if is_hopeless or x.shape[1] == 1:
        yield guess
    if is_hopeless:
        return

    def choose(last: Round) -> Basis:
        rank = int(last.basis.rank)
        favoured = np.concatenate([last.basis.centers[:rank], last.violators])
        return widening(favoured, rank) if last.number else guess

    samples = jax.device_put(padded(inputs_only(x), padded_size(len(x), least=1024)))
    yield _search(kernel, samples, max_rank, tolerance, Round(guess, x[:0]), choose)  # type: ignore[arg-type]


def exact_basis(
    kernel: Kernel, x: Float[np.ndarray, "n d"], max_rank: int, tolerance: float
) -> Basis | None:
    """A narrow basis that reproduces the kernel at all the points, if `max_rank` allows one."""
    if not max_rank:
        return None
    *_, basis = candidate_bases(kernel, x, max_rank, tolerance)
    return None if basis.misses(tolerance) else basis
