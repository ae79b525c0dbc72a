"""Pivoted Cholesky: the Nyström landmarks of a small pool of points."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from .._core import Data, compiled, matmul, namespace, while_loop
from ..kernels import Kernel, kernel_diagonal, kernel_table
from .spaces import Basis, peaks_of, relative_errors

_BLOCK = 64
_WIDEST_UNBLOCKED = 256
_WIDEST_ON_HOST = 1024


class _Partial(NamedTuple):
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
    step: Callable[[_Partial], _Partial],
    diagonal: Data,
    width: int,
    enough: float,
    max_rank: Array | int,
) -> _Partial:
    def unfinished(state: _Partial) -> Array:
        return (state.rank < max_rank) & (relative_errors(state.residuals, diagonal) > enough).any()

    xp = namespace(diagonal)
    table = xp.zeros((width, len(diagonal) + width), diagonal.dtype)
    start = _Partial(xp.int32(0), xp.zeros(width, np.int32), table, xp.asarray(diagonal))
    return while_loop(unfinished, step, start)


def _with_entry(array: Array, index: Array, value: ArrayLike) -> Array:
    if isinstance(array, np.ndarray):
        array[index] = value
        return array
    return array.at[index].set(value)


def _greedy(
    gram_row: Callable[[Array], Data],
    diagonal: Data,
    width: int,
    enough: float,
    max_rank: Array | int,
) -> _Partial:
    """One pivot at a time: the point that is represented worst. It runs in NumPy or in JAX."""
    xp = namespace(diagonal)

    def add_landmark(state: _Partial) -> _Partial:
        rank, rows, table, residuals = state
        # Among points of nearly the worst relative error, the largest pivot is the most stable.
        shares = relative_errors(residuals, diagonal)
        best = xp.where(shares >= shares.max() / 10, residuals, 0).argmax().astype(np.int32)
        values = xp.concatenate(
            [gram_row(best), (xp.arange(width, dtype=np.int32) == rank).astype(table.dtype)]
        )
        known = table[:rank, best] @ table[:rank] if xp is np else matmul(table[:, best], table)
        row = (values - known) / xp.sqrt(residuals[best])
        residuals = _with_entry(residuals - row[: len(diagonal)] ** 2, best, 0)
        return _Partial(
            rank + 1, _with_entry(rows, rank, best), _with_entry(table, rank, row), residuals
        )

    return _factorize(add_landmark, diagonal, width, enough, max_rank)


def _random(
    gram_rows: Callable[[Array], Array],
    diagonal: Array,
    width: int,
    enough: float,
    max_rank: Array | int,
    clocks: Float[Array, " p"],
    least_share: float,
) -> _Partial:
    """A block at a time: candidates drawn in proportion to their residuals, less redundant ones.

    The least of exponential `clocks` over the residuals is such a draw. Pivots below `least_share`
    of the largest residual would magnify rounding errors.
    """
    size = min(_BLOCK, width, len(diagonal))
    places = jnp.arange(size, dtype=jnp.int32)

    def add_block(state: _Partial) -> _Partial:
        rank, rows, table, residuals = state
        shares = relative_errors(residuals, diagonal)
        is_open = (shares > enough) & (shares >= least_share * shares.max())
        priorities = jnp.where(is_open, residuals / jnp.roll(clocks, 613 * rank), 0)
        # The worst point is always a candidate, or one far sample could wait for ever.
        priorities = priorities.at[shares.argmax()].set(jnp.inf)
        priorities, drawn = jax.lax.top_k(priorities, size)
        values = jnp.pad(gram_rows(drawn), ((0, 0), (0, width))) - matmul(table[:, drawn].T, table)
        block = values[:, drawn]
        own = jnp.where(priorities > 0, residuals[drawn], 0)
        kept = _greedy(lambda row: block[row], own, size, 0.25, jnp.minimum(size, max_rank - rank))
        identity = jax.nn.one_hot(len(diagonal) + rank + places, table.shape[1], dtype=table.dtype)
        added = matmul(kept.table[:, size:], values[kept.rows] + identity)
        slots, chosen = jnp.where(places < kept.rank, rank + places, width), drawn[kept.rows]
        residuals = residuals - jnp.sum(added[:, : len(diagonal)] ** 2, axis=0)
        return _Partial(
            rank + kept.rank,
            rows.at[slots].set(chosen, mode="drop"),
            table.at[slots].set(added, mode="drop"),
            residuals.at[jnp.where(places < kept.rank, chosen, len(diagonal))].set(0, mode="drop"),
        )

    return _factorize(add_block, diagonal, width, enough, max_rank)


def exponential_clocks(size: int, seed: int, dtype: np.dtype) -> Float[np.ndarray, " size"]:
    """The randomness of `pivot` on a pool of this size."""
    return (1e-9 + np.random.default_rng(seed).exponential(size=size)).astype(dtype)


@compiled
def pivot(
    kernel: Kernel,
    pool: Float[Array, "p d"],
    eligible: Bool[Array, " p"],
    width: int,
    aim: float,
    max_rank: Int[Array, ""] | int,
    clocks: Float[Array, " p"] | None = None,
) -> Basis:
    """Landmarks from the pool's eligible points, until all of those are within the aim.

    Greedy pivots lower the largest error. With `clocks` they are random, which lowers the mean
    error and spends less on outliers. The basis has the pool's peaks, and is not differentiable.
    """
    columns = pool.T
    diagonal = jnp.where(eligible, kernel_diagonal(kernel, pool), 0)
    limits = diagonal, width, _enough(aim, pool.dtype), max_rank

    def gram_rows(rows: Array) -> Array:
        return kernel_table(kernel, pool[rows], columns)

    if clocks is not None:
        found = _random(gram_rows, *limits, clocks, least_share=1e-3)
    elif width > _WIDEST_UNBLOCKED:
        # Single pivots would each read the whole table from memory. These are nearly as greedy.
        clocks = jnp.asarray(exponential_clocks(len(pool), 0, pool.dtype))
        found = _random(gram_rows, *limits, clocks, least_share=0.1)
    else:
        found = _greedy(lambda row: gram_rows(row[None])[0], *limits)
    return _as_basis(found, pool, diagonal, eligible.argmax().astype(jnp.int32))


def pivot_concrete(
    kernel: Kernel, pool: Float[np.ndarray, "p d"], width: int, aim: float, max_rank: int
) -> Basis:
    """`pivot` on a whole concrete pool, on the host if that spares a compilation."""
    if width > _WIDEST_ON_HOST:
        return pivot(kernel, pool, np.ones(len(pool), bool), width, aim, np.int32(max_rank))
    gram = np.asarray(_gram(kernel, pool, pool.T))
    limits = width, _enough(aim, pool.dtype), max_rank
    with np.errstate(all="ignore"):
        if width > _WIDEST_UNBLOCKED:
            found = _by_lapack(gram, *limits)
        else:
            found = _greedy(gram.__getitem__, gram.diagonal(), *limits)
        return _as_basis(found, pool, gram.diagonal(), 0)


def _by_lapack(
    gram: Float[np.ndarray, "p p"], width: int, enough: float, max_rank: int
) -> _Partial:
    """Greedy pivots in blocks. On the matrix scaled to a unit diagonal, errors are relative."""
    from scipy.linalg import get_lapack_funcs

    factorize, invert = get_lapack_funcs(("pstrf", "trtri"), (gram,))
    roots = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    upper, order, rank, _ = factorize((gram / roots / roots[:, None]).T, enough, overwrite_a=True)
    order, rank = order - 1, min(rank, max_rank)
    upper = np.triu(upper[:rank]) * roots[order]
    rows, table = np.zeros(width, np.int32), np.zeros((width, len(gram) + width), gram.dtype)
    rows[:rank], table[:rank, order] = order[:rank], upper
    if rank:
        table[:rank, len(gram) : len(gram) + rank] = invert(upper[:, :rank])[0].T
    residuals = gram.diagonal() - np.sum(table[:rank, : len(gram)] ** 2, axis=0)
    return _Partial(np.int32(rank), rows, table, residuals)  # type: ignore[arg-type]


_gram = compiled(kernel_table)


def _enough(aim: float, dtype: np.dtype) -> float:
    return max(aim, 8 * float(np.finfo(dtype).eps))


def _as_basis(found: _Partial, pool: Data, diagonal: Data, spare_row: ArrayLike) -> Basis:
    xp = namespace(found)
    rows = xp.where(xp.arange(len(found.rows), dtype=np.int32) < found.rank, found.rows, spare_row)
    peaks = peaks_of(xp.maximum(found.residuals, 0), diagonal)
    return Basis(xp.asarray(pool)[rows], found.table[:, len(pool) :], found.rank, peaks)
