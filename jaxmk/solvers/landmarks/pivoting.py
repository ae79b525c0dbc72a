"""Pivoted Cholesky: the Nyström landmarks of a small pool of points.

Each pivot is a landmark, and the diagonal that the factorisation leaves is the kernel error at each
point. Greedy pivots lower the largest error (Fine and Scheinberg, 2001). Random ones lower the mean
error, and spend less on outliers (Chen, Epperly, Tropp and Webber, "Randomly pivoted Cholesky",
2022). The inverse factor is built alongside, as the basis's whitening.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from ..._core import Data, compiled, matmul, namespace, spread_rows, while_loop, without_gradient
from ...kernels import Kernel, kernel_diagonal, kernel_table
from ..spaces import Basis, peaks_of, relative_errors

_BLOCK = 64
_WIDEST_UNBLOCKED = 256
_WIDEST_ON_HOST = 1024

_gram, _diagonal = compiled(kernel_table), compiled(kernel_diagonal)


def select_landmarks(
    kernel: Kernel,
    x: Float[Data, "n d"],
    width: int,
    aim: float,
    *,
    pool_size: int | None = None,
    chances: Float[Data, " p"] | None = None,
    max_rank: int | None = None,
    seed: int | None = None,
    on_host: bool = False,
) -> Basis:
    """A basis from pivots on a pool of the points, until the whole pool is within the aim.

    The basis has the pool's peaks. No gradient passes through it: see `Basis.differentiable`.

    Args:
        kernel: K.
        x: The points.
        width: The room for landmarks in the basis.
        aim: The kernel error to reach, as a share of each K(x, x). Rounding may stop short of it.
        pool_size: How many evenly spread points make the pool. By default it is all of them.
        chances: Each pooled point's relative chance to be drawn. One with 0 is left out.
        max_rank: The most landmarks, if fewer than the width. It causes no new compilation.
        seed: With one the pivots are random, and otherwise greedy.
        on_host: Whether to pivot on a concrete pool in NumPy, if it can. Greedy pivots then take no
            account of `chances`.
    """
    kernel, x = without_gradient((kernel, x))
    pool = x if pool_size is None else x[spread_rows(len(x), pool_size)]
    aim, max_rank = max(aim, 8 * float(np.finfo(x.dtype).eps)), max_rank or width
    if on_host and seed is None and width <= _WIDEST_ON_HOST:
        return _pivot_on_host(kernel, np.asarray(pool), width, aim, max_rank)
    chances = np.ones(len(pool), x.dtype) if chances is None else chances.astype(x.dtype)
    clocks = None if seed is None else _clocks(pool, seed)
    pivot: Callable[..., Basis] = _pivot if on_host and seed is not None else _compiled_pivot
    with np.errstate(all="ignore"):
        return pivot(kernel, pool, chances, width, aim, np.int32(max_rank), clocks)


def _pivot(
    kernel: Kernel,
    pool: Float[Array, "p d"],
    chances: Float[Array, " p"],
    width: int,
    aim: float,
    max_rank: Int[Array, ""],
    clocks: Float[Array, " p"] | None,
) -> Basis:
    """Random pivots with `clocks`, in NumPy or in JAX. Without, greedy ones in JAX."""
    xp, columns, is_eligible = namespace(pool), pool.T, chances > 0
    diagonal = xp.where(is_eligible, xp.asarray(_diagonal(kernel, pool)), 0)
    limits = diagonal, width, aim, max_rank

    def gram_rows(rows: Array) -> Array:
        return xp.asarray(_gram(kernel, pool[rows], columns))

    if clocks is not None:
        clocks = clocks / xp.where(is_eligible, chances, 1)
        found = _random(gram_rows, *limits, clocks, least_share=1e-3)
    elif width > _WIDEST_UNBLOCKED:
        # Single pivots would each read the whole table from memory. These are nearly as greedy.
        found = _random(gram_rows, *limits, jnp.asarray(_clocks(pool, 0)), least_share=0.1)
    else:
        found = _greedy(lambda row: gram_rows(row[None])[0], *limits)
    return _as_basis(found, pool, diagonal, is_eligible.argmax().astype(jnp.int32))


_compiled_pivot = compiled(_pivot)


def _clocks(pool: Float[Data, "p d"], seed: int) -> Float[np.ndarray, " p"]:
    """An exponential random number for each point of the pool."""
    return (1e-9 + np.random.default_rng(seed).exponential(size=len(pool))).astype(pool.dtype)


def _pivot_on_host(
    kernel: Kernel, pool: Float[np.ndarray, "p d"], width: int, aim: float, max_rank: int
) -> Basis:
    """Greedy pivots in NumPy. Compiling the loop would take a third of a first fit."""
    gram = np.asarray(_gram(kernel, pool, pool.T))
    with np.errstate(all="ignore"):
        if width > _WIDEST_UNBLOCKED:
            found = _by_lapack(gram, width, aim, max_rank)
        else:
            found = _greedy(gram.__getitem__, gram.diagonal(), width, aim, max_rank)
        return _as_basis(found, pool, gram.diagonal(), 0)


class _PartialFactor(NamedTuple):
    """A partial factorisation.

    Attributes:
        rows: The landmarks' places in the pool.
        table: Each row is a feature on the pool, followed by its row of the whitening.
        residuals: What the features leave of each K(x, x).
    """

    rank: Int[Array, ""]
    rows: Int[Array, " r"]
    table: Float[Array, "r p+r"]
    residuals: Float[Array, " p"]


def _factorize(
    step: Callable[[_PartialFactor], _PartialFactor],
    diagonal: Data,
    width: int,
    aim: float,
    max_rank: Array | int,
) -> _PartialFactor:
    """Take steps from an empty factor, until every residual is within the aim or the rank is up."""

    def unfinished(state: _PartialFactor) -> Array:
        return (state.rank < max_rank) & (relative_errors(state.residuals, diagonal) > aim).any()

    xp = namespace(diagonal)
    table = xp.zeros((width, len(diagonal) + width), diagonal.dtype)
    start = _PartialFactor(xp.int32(0), xp.zeros(width, np.int32), table, xp.asarray(diagonal))
    return while_loop(unfinished, step, start)


def _with_entry(array: Array, index: Array, value: ArrayLike) -> Array:
    """The array with entries or rows replaced: in place for NumPy, and as a copy for JAX.

    Indices past the end are dropped.
    """
    if not isinstance(array, np.ndarray):
        return array.at[index].set(value, mode="drop")
    if np.ndim(index):
        index, value = index[index < len(array)], np.asarray(value)[index < len(array)]
    array[index] = value
    return array


def _known_part(state: _PartialFactor, rows: Array) -> Array:
    """The products of the features at these rows of the pool with the whole table."""
    if isinstance(table := state.table, np.ndarray):  # NumPy can skip the rows that are still 0
        return table[: state.rank, rows].T @ table[: state.rank]
    return matmul(table[:, rows].T, table)


def _greedy(
    gram_row: Callable[[Array], Data],
    diagonal: Data,
    width: int,
    aim: float,
    max_rank: Array | int,
) -> _PartialFactor:
    """One pivot at a time: the point that is represented worst. It runs in NumPy or in JAX."""
    xp = namespace(diagonal)

    def add_landmark(state: _PartialFactor) -> _PartialFactor:
        rank, rows, table, residuals = state
        # Among points of nearly the worst relative error, the largest pivot is the most stable.
        shares = relative_errors(residuals, diagonal)
        best = xp.where(shares >= shares.max() / 10, residuals, 0).argmax().astype(np.int32)
        values = xp.concatenate(
            [gram_row(best), (xp.arange(width, dtype=np.int32) == rank).astype(table.dtype)]
        )
        row = (values - _known_part(state, best)) / xp.sqrt(residuals[best])
        residuals = _with_entry(residuals - row[: len(diagonal)] ** 2, best, 0)
        return _PartialFactor(
            rank + 1, _with_entry(rows, rank, best), _with_entry(table, rank, row), residuals
        )

    return _factorize(add_landmark, diagonal, width, aim, max_rank)


def _random(
    gram_rows: Callable[[Array], Array],
    diagonal: Array,
    width: int,
    aim: float,
    max_rank: Array | int,
    clocks: Float[Array, " p"],
    least_share: float,
) -> _PartialFactor:
    """A block at a time: candidates drawn in proportion to their residuals, less redundant ones.

    The least of exponential `clocks` over the residuals is such a draw. Pivots below `least_share`
    of the largest residual would magnify rounding errors.
    """
    xp, size = namespace(diagonal), min(_BLOCK, width, len(diagonal))
    places, product = xp.arange(size, dtype=np.int32), np.matmul if xp is np else matmul

    def add_block(state: _PartialFactor) -> _PartialFactor:
        rank, rows, table, residuals = state
        shares = relative_errors(residuals, diagonal)
        is_open = (shares > aim) & (shares >= least_share * shares.max())
        priorities = xp.where(is_open, residuals / xp.roll(clocks, 613 * rank), 0)
        # The worst point is always a candidate, or one far sample could wait for ever.
        priorities = _with_entry(priorities, shares.argmax(), np.inf)
        priorities, drawn = map(xp.asarray, jax.lax.top_k(priorities, size))
        values = xp.pad(gram_rows(drawn), ((0, 0), (0, width))) - _known_part(state, drawn)
        block = values[:, drawn]
        own = xp.where(priorities > 0, residuals[drawn], 0)
        kept = _greedy(lambda row: block[row], own, size, 0.25, xp.minimum(size, max_rank - rank))
        columns = xp.arange(table.shape[1], dtype=np.int32) - len(diagonal) - rank
        identity = (places[:, None] == columns[None]).astype(table.dtype)
        added = product(kept.table[:, size:], values[kept.rows] + identity)
        slots, chosen = xp.where(places < kept.rank, rank + places, width), drawn[kept.rows]
        residuals = residuals - xp.sum(added[:, : len(diagonal)] ** 2, axis=0)
        used = xp.where(places < kept.rank, chosen, len(diagonal))
        return _PartialFactor(
            rank + kept.rank,
            _with_entry(rows, slots, chosen),
            _with_entry(table, slots, added),
            _with_entry(residuals, used, xp.zeros_like(own)),
        )

    return _factorize(add_block, diagonal, width, aim, max_rank)


def _by_lapack(
    gram: Float[np.ndarray, "p p"], width: int, aim: float, max_rank: int
) -> _PartialFactor:
    """Greedy pivots by LAPACK's blocked `pstrf`. On a unit diagonal, its errors are relative."""
    from scipy.linalg import get_lapack_funcs

    factorize, invert = get_lapack_funcs(("pstrf", "trtri"), (gram,))
    roots = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    upper, order, rank, _ = factorize((gram / roots / roots[:, None]).T, aim, overwrite_a=True)
    order, rank = order - 1, min(rank, max_rank)
    upper = np.triu(upper[:rank]) * roots[order]
    rows, table = np.zeros(width, np.int32), np.zeros((width, len(gram) + width), gram.dtype)
    rows[:rank], table[:rank, order] = order[:rank], upper
    if rank:
        table[:rank, len(gram) : len(gram) + rank] = invert(upper[:, :rank])[0].T
    residuals = gram.diagonal() - np.sum(table[:rank, : len(gram)] ** 2, axis=0)
    return _PartialFactor(np.int32(rank), rows, table, residuals)  # type: ignore[arg-type]


def _as_basis(found: _PartialFactor, pool: Data, diagonal: Data, spare_row: ArrayLike) -> Basis:
    """The basis of a partial factor. Its unused places hold the pool's `spare_row`."""
    xp = namespace(found)
    rows = xp.where(xp.arange(len(found.rows), dtype=np.int32) < found.rank, found.rows, spare_row)
    peaks = peaks_of(xp.maximum(found.residuals, 0), diagonal)
    return Basis(xp.asarray(pool)[rows], found.table[:, len(pool) :].copy(), found.rank, peaks)
