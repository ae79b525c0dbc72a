"""Uniform noise, and drawing from finite laws by inverting their distribution functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core import Data, platform
from .sparse.graphs import SparseMatrix

_LONGEST_FLAT_SEARCH = 32
_ROWS_AT_ONCE = 16
_LEAST_PADDED = 1024
_ROUND_LENGTH = 64


def open_uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Uniform draws strictly inside (0, 1), so that quantile functions stay finite.

    `jax.random.uniform` gives multiples of the machine epsilon, 0 among them. These are the
    midpoints between them.
    """
    half_spacing = float(jnp.finfo(dtype).eps) / 2
    if not shape or shape[0] < _LEAST_PADDED or shape[0] % _ROUND_LENGTH == 0:
        return jax.random.uniform(key, shape, dtype) + half_spacing
    # XLA vectorises the generator only if its threads get equal shares, and is else 8 times slower.
    padded = (shape[0] + -shape[0] % _ROUND_LENGTH, *shape[1:])
    draws = jax.lax.optimization_barrier(jax.random.uniform(key, padded, dtype))
    return draws[: shape[0]] + half_spacing


@jax.custom_jvp
def _not_differentiable(probabilities: Array) -> Array:
    """The identity, refusing a derivative: that of a drawn state would silently read 0."""
    return probabilities


@_not_differentiable.defjvp
def _refuse_derivative(primals: tuple[Array], tangents: tuple[Array]) -> NoReturn:
    raise ValueError(
        "States drawn from a finite chain have no derivative in its probabilities. Differentiate "
        "an exact expectation instead: distribution(n), stationary_distribution(), committor, "
        "passage_time, value or mk.theory.expected_error. To hold the probabilities fixed, wrap "
        "them in jax.lax.stop_gradient."
    )


def thresholds(laws: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
    """Cumulative sums such that counting those up to u never gives a state of probability 0."""
    # Without the barrier XLA sums a constant matrix while compiling, which takes seconds.
    laws = jax.lax.optimization_barrier(_not_differentiable(laws))
    # A parallel cumulative sum need not be exactly flat across a zero.
    totals = jax.lax.cummax(jnp.where(laws > 0, jnp.cumsum(laws, -1), 0), axis=laws.ndim - 1)
    return _as_shares(totals, totals[..., -1:])


def _as_shares(totals: Array, whole: Array) -> Array:
    """Cumulative sums over their total, and inf at the last, which no u reaches by rounding."""
    return jnp.where(totals < whole, totals / whole, jnp.inf)


def draw(law: Float[Array, " n"], u: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The index that each uniform number selects from one law."""
    return jnp.searchsorted(thresholds(law), u, side="right").astype(jnp.int32)


def search_levels(matrix: Float[Array, "n n"]) -> tuple[Array, ...]:
    """Each row's thresholds as a shallow tree, coarsest level first.

    Comparing u with a short run of thresholds at once is several times faster than a binary
    search, whose comparisons wait on each other.
    """
    size = len(matrix)
    depth = max(1, math.ceil(math.log(size, _LONGEST_FLAT_SEARCH) - 1e-9))
    width = math.ceil(size ** (1 / depth))

    def padded_thresholds(law: Float[Array, " n"]) -> Array:
        # Adding one after another is exactly flat across zeros, and far faster than `cumsum`.
        whole, totals = jax.lax.scan(lambda sums, more: (sums + more,) * 2, 0 * law[0], law)
        return jnp.pad(_as_shares(totals, whole), (0, width**depth - size), constant_values=2)

    laws = _not_differentiable(matrix)
    if size > platform().tile_columns:  # all rows at once would take several large copies
        padded = jax.lax.map(padded_thresholds, laws, batch_size=_ROWS_AT_ONCE)
    else:
        padded = jax.vmap(padded_thresholds)(laws)
    return tuple(padded.reshape(size * width**level, width, -1)[:, :, -1] for level in range(depth))


def next_index(levels: tuple[Array, ...], index: Array, u: Array) -> Int[Array, ""]:
    """The state that u selects from row `index`."""
    node = index
    for level in levels:
        run = _entry(level, node)
        node = node * len(run) + jnp.sum(run <= u, dtype=jnp.int32)
    return node - index * levels[0].shape[1] ** len(levels)


def row_search(matrix: Float[Data, "n n"] | SparseMatrix) -> Callable[[Array, Array], Array]:
    """The function from a row and a uniform number to the state that these select."""
    if not isinstance(matrix, SparseMatrix):
        return partial(next_index, search_levels(jnp.asarray(matrix)))
    starts, targets = jnp.asarray(matrix.indptr), jnp.asarray(matrix.indices)
    totals = jax.lax.optimization_barrier(
        _not_differentiable(jnp.asarray(matrix.data, matrix.dtype))
    )
    places = jnp.arange(len(totals), dtype=jnp.int32) - starts[matrix.rows()]
    leaps = [2**power for power in range((matrix.longest_row - 1).bit_length())]
    for leap in leaps:  # sums within each row: one running sum would lose the later rows' digits
        totals += jnp.where(places >= leap, jnp.roll(totals, leap), 0)

    def search(row: Array, u: Array) -> Array:
        entry, last = _entry(starts, row), _entry(starts, row + 1) - 1
        for leap in reversed(leaps):
            further = jnp.minimum(entry + leap, last)
            entry = jnp.where(_entry(totals, jnp.maximum(further - 1, entry)) <= u, further, entry)
        return _entry(targets, entry)

    return search


def _entry(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
