"""Finding landmarks that cover every sample, in fixed shapes, so also under a trace.

Pivoting on all samples would take too much memory, and on a subsample would miss tails and rare
states. So each round pivots on a small pool, checks all samples, and adds violators to the pool.
"""

from typing import Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.storable import with_fields
from .._core.tracing import compiled, only_if, without_gradient
from ..kernels.base import Kernel, kernel_diagonal
from .basis import Basis, pivot, relative_errors
from .batches import Batch, Tile, fold_tiles
from .sizes import rows_per_tile

MAX_ROUNDS = 16
NUM_VIOLATORS = 256


class HasBasis(Protocol):
    """A state that holds coordinates in a basis."""

    @property
    def basis(self) -> Basis: ...

    def rebased(self, basis: Basis, transfer: Float[Array, "r s"]) -> Self: ...


State = TypeVar("State", bound=HasBasis)


def pool_size(width: int) -> int:
    """How many points to pivot on, for at most `width` landmarks."""
    return max(3 * NUM_VIOLATORS, 2 * width)


def spread_fractions(count: int) -> Float[np.ndarray, " count"]:
    """Evenly spread positions in [0, 1). Unlike a stride, they cannot fall in step with a cycle."""
    return np.arange(count) * (np.sqrt(5) - 1) / 2 % 1


@compiled
def survey(
    kernel: Kernel, basis: Basis, batch: Batch, tolerance: float
) -> tuple[Basis, Float[Array, "v d"]]:
    """The basis having observed the batch, and some of the samples that it represents worst."""
    length = rows_per_tile(len(batch.x), basis.width)
    slots = min(length, NUM_VIOLATORS)
    # Uneven weights stop one bad region from taking every slot, but any violator beats the rest.
    luck = jnp.asarray((1 - spread_fractions(length) / 2) ** 16, batch.x.dtype)

    def inspect(carry: tuple, tile: Tile) -> tuple:
        seen, worst, rows = carry
        seen, features = seen.observe(kernel, tile.x)
        diagonal = kernel_diagonal(kernel, tile.x)
        errors = relative_errors(jnp.abs(diagonal - jnp.sum(features**2, axis=1)), diagonal)
        scores = errors * jnp.where(errors > tolerance, luck, 1e-6)
        scores = scores.reshape(-1, slots)
        top = scores.max(axis=0)
        leaders = jnp.where(scores == top[None], tile.rows.reshape(-1, slots), 0).max(axis=0)
        return seen, jnp.maximum(top, worst), jnp.where(top > worst, leaders, rows)

    start = basis, jnp.zeros(slots, batch.x.dtype), jnp.zeros(slots, jnp.int32)
    seen, _, rows = fold_tiles(inspect, start, batch, length)
    return seen, batch.take(rows).x


def cover(kernel: Kernel, old: Basis, batch: Batch, tolerance: float) -> Basis:
    """A basis as wide as `old` for its landmarks and the batch, chosen afresh.

    Gradients reach the kernel's parameters, but not the choice or the place of the landmarks.
    """
    return _search(*without_gradient((kernel, old, batch)), tolerance).differentiable(kernel)


def _search(kernel: Kernel, old: Basis, batch: Batch, tolerance: float) -> Basis:
    width, room = old.width, pool_size(old.width) - old.width

    def pivot_on(bases: list[Basis], points: Float[Array, "p d"]) -> Basis:
        pool = jnp.concatenate([*(basis.landmarks for basis in bases), points])
        in_use = [jnp.arange(width, dtype=jnp.int32) < basis.rank for basis in bases]
        eligible = jnp.concatenate([*in_use, jnp.ones(len(points), bool)])
        return pivot(kernel, pool, eligible, width, tolerance)

    if len(batch.x) <= room:
        return pivot_on([old], batch.take(jnp.arange(len(batch.x), dtype=jnp.int32)).x)

    fractions = jnp.asarray(spread_fractions(room), jnp.float32)
    spread = batch.take((fractions * jnp.float32(batch.size)).astype(jnp.int32)).x

    def unfinished(state: tuple) -> Array:
        rounds, basis, _ = state
        can_improve = basis.misses(tolerance) & (basis.rank < width) & (rounds < MAX_ROUNDS)
        return (rounds == 0) | can_improve

    def improve(state: tuple) -> tuple:
        rounds, basis, violators = state
        basis = pivot_on([old, basis], jnp.concatenate([spread[NUM_VIOLATORS:], violators]))
        return rounds + 1, *survey(kernel, basis, batch, tolerance)

    return jax.lax.while_loop(unfinished, improve, (0, old, spread[:NUM_VIOLATORS]))[1]


def move_to(kernel: Kernel, state: State, basis: Basis) -> State:
    """The state in another basis, which inherits the peaks seen so far."""
    old = state.basis
    basis = with_fields(basis, peaks=jnp.maximum(old.peaks, basis.peaks))
    return state.rebased(basis, basis.transfer_from(kernel, old))


def follow(kernel: Kernel, state: State, batch: Batch, tolerance: float) -> State:
    """The state with new landmarks, if the batch enters new territory and there is room.

    Appending landmarks would be unstable, so all are chosen again and the state is mapped.
    """
    old = state.basis
    forgetful = with_fields(old, peaks=jnp.zeros_like(old.peaks))
    seen, _ = survey(*without_gradient((kernel, forgetful, batch)), tolerance)
    needed = seen.misses(tolerance) & (old.rank < old.width)
    return only_if(
        needed, lambda: move_to(kernel, state, cover(kernel, old, batch, tolerance)), state
    )
