"""Finding out, on concrete data, how many landmarks are needed and whether they pay."""

import itertools
import math
import warnings

import numpy as np
from jaxtyping import Float

from ..kernels.base import Kernel
from .basis import Basis, pivot
from .batches import inputs_only
from .cover import MAX_ROUNDS, pool_size, spread_fractions, survey
from .dense import dense_is_practical
from .sizes import padded_size

LARGEST_AUTOMATIC_RANK = 1024
_FIRST_WIDTH = 64


def _affordable(rank: float) -> int:
    if rank < _FIRST_WIDTH:
        return 0
    return min(2 ** int(math.log2(rank)), LARGEST_AUTOMATIC_RANK)


def rank_budget_against_sums(num_samples: int) -> int:
    """The most landmarks worth trying against O(n²) work: a failed try costs under a tenth."""
    return _affordable(min(num_samples / 64, 2 * math.sqrt(num_samples)))


def rank_budget_against_solves(num_samples: int) -> int:
    """The most landmarks worth trying against O(n³) work."""
    return _affordable(num_samples / 14)


def snug_width(rank: int) -> int:
    """The least of a few widths that holds so many landmarks."""
    return padded_size(rank, least=8, steps_per_doubling=2 if rank <= 128 else 4)


def _extremes(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "e d"]:
    """On a line, the ends of ever longer stretches, which trace the tails of the data."""
    if x.shape[1] > 1:
        return x[:0]
    edges = np.unique(np.geomspace(1, len(x) + 1, 64).round().astype(int) - 1)
    stretches = [x[start:stop] for start, stop in itertools.pairwise(edges)]
    return np.array([[end] for part in stretches for end in (part.min(), part.max())])


def _pivot_widening(
    kernel: Kernel, x: np.ndarray, favoured: np.ndarray, width: int, max_rank: int, tolerance: float
) -> Basis:
    while True:
        # All small budgets share one width, and so one compilation.
        limit = min(width, max_rank)
        width = max(limit, _FIRST_WIDTH)
        count = pool_size(width) - len(favoured)
        rows = spread_fractions(count) * len(x) if count < len(x) else np.arange(count) % len(x)
        pool = np.concatenate([favoured, x[rows.astype(int)]])
        basis = pivot(kernel, pool, np.ones(len(pool), bool), width, tolerance, np.int32(limit))
        if int(basis.rank) < limit or limit == max_rank:
            return basis.resized(min(snug_width(int(basis.rank)), max_rank))
        width *= 4


def probe(kernel: Kernel, x: Float[np.ndarray, "n d"], max_rank: int, tolerance: float) -> Basis:
    """A snug basis for a pool of the points. It may miss some of the others."""
    return _pivot_widening(kernel, x, _extremes(x), _FIRST_WIDTH, max_rank, tolerance)


def complete(
    kernel: Kernel, x: Float[np.ndarray, "n d"], basis: Basis, max_rank: int, tolerance: float
) -> Basis:
    """A snug basis for all the points, starting from a probe. At `max_rank` it may still miss."""
    if int(basis.rank) >= max_rank and basis.misses(tolerance):
        return basis
    batch = inputs_only(x).padded(padded_size(len(x), least=1024))
    for rounds_left in reversed(range(MAX_ROUNDS)):
        basis, violators = survey(kernel, basis, batch, tolerance)
        rank = int(basis.rank)
        if rank >= max_rank or not basis.misses(tolerance) or not rounds_left:
            break
        favoured = np.concatenate([np.asarray(basis.landmarks)[:rank], violators])
        width = _FIRST_WIDTH
        while width <= rank:
            width *= 4
        basis = _pivot_widening(kernel, x, favoured, width, max_rank, tolerance)
    return basis


def exact_basis(
    kernel: Kernel, x: Float[np.ndarray, "n d"], max_rank: int, tolerance: float
) -> Basis | None:
    """A snug basis that reproduces the kernel at all the points, if `max_rank` allows one."""
    if not max_rank:
        return None
    basis = complete(kernel, x, probe(kernel, x, max_rank, tolerance), max_rank, tolerance)
    return None if basis.misses(tolerance) else basis


def with_headroom(basis: Basis) -> Basis:
    """The basis with room for a stream to add a few landmarks."""
    rank = int(basis.rank)
    return basis.resized(snug_width(max(16, rank + 2, rank + rank // 16)))


def is_safe_for_ridge(basis: Basis, regularization: float, num_samples: int) -> bool:
    """Whether `Auto` should use the basis, given that kernel errors grow by 1 / regularization.

    Where there is no dense alternative it should, and this warns.
    """
    dtype = basis.landmarks.dtype
    least = (1e-8 if dtype == np.float64 else 1e-6) * float(basis.scale)
    if regularization >= 0.99 * least:
        return True
    if dense_is_practical(num_samples, dtype):
        return False
    warnings.warn(
        f"{num_samples:,} samples are too many for a dense solve, and in {dtype} the low-rank "
        f"solver is approximate below a regularization of {least:.1g} per sample (this one is "
        f"{regularization:.1g}). Raise it, or accept that with solver=mk.solvers.LowRank(...).",
        stacklevel=2,
    )
    return True
