"""The SGD recursion on one tile of samples, exactly and in a basis.

With averaging, a state has twice the columns: the iterate's, and then the average's.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core.linalg import matmul
from .._core.storable import Storable, with_fields
from ..kernels.base import Kernel, kernel_table
from ..solvers.basis import Basis
from ..solvers.batches import Batch, Tile, fold_tiles, keep_for_gradient, pad_rows
from ..solvers.products import apply_kernel
from ..solvers.sizes import padded_size, rows_per_tile, tile_sizes


class Steps(NamedTuple):
    """f ← (1 − shrink) f + size · error · K(x, ·), then average ← average + blend (f − average)."""

    x: Float[Array, "b d"]
    y: Float[Array, "b m"]
    size: Float[Array, " b"]
    shrink: Float[Array, " b"]
    blend: Float[Array, " b"] | None
    valid: Bool[Array, " b"]


def _move(
    stack: Float[Array, "k n"], push: Any, shrink: Array, blend: Array | None
) -> Float[Array, "k n"]:
    """One step on the rows of the iterate and of the average.

    It adds a change rather than multiplying by 1 − shrink, which float32 rounds to 1.
    """
    if blend is None:
        return stack + (push - shrink * stack)
    iterate, average = jnp.split(stack, 2)
    iterate = iterate + (push - shrink * iterate)
    return jnp.concatenate([iterate, average + blend * (iterate - average)])


def start_shares(shares: Float[Array, " k"], steps: Steps) -> tuple[Array, Float[Array, "b k"]]:
    """The multiples of f_0 in the iterate and the average after the tile, and before each step."""

    def step(change: Array, row: tuple) -> tuple[Array, Array]:
        # Summing the small changes apart from the shares keeps them in float32.
        now = shares + change
        shrink, blend = row
        fall = -shrink * now[:1]
        if blend is not None:
            fall = jnp.concatenate([fall, blend * (now[:1] + fall - now[1:])])
        return change + fall, now

    change, before = jax.lax.scan(step, jnp.zeros_like(shares), (steps.shrink, steps.blend))
    return shares + change, before


def _fates(steps: Steps) -> tuple[tuple, tuple]:
    """What becomes of the function before the tile, and of each step's new term, by its end.

    For each: the share lost from the iterate, and the share gained by the average. The first also
    has the share of itself that the average loses. Nothing is divided, so any shrink is safe.
    """

    def step_back(later: tuple, row: tuple) -> tuple[tuple, tuple]:
        lost, gained, faded = later
        shrink, blend = row
        gained = gained + blend * (1 - faded)
        earlier = lost + shrink * (1 - lost), gained * (1 - shrink), faded + blend * (1 - faded)
        return earlier, (lost, gained)

    zero = jnp.zeros((), steps.size.dtype)
    blend = jnp.zeros_like(steps.size) if steps.blend is None else steps.blend
    return jax.lax.scan(step_back, (zero, zero, zero), (steps.shrink, blend), reverse=True)


class ExactIterate(Storable):
    """A coefficient for each of the first `size` centres of a buffer."""

    centers: Float[Array, "n d"]
    coefficients: Float[Array, "n k"]
    size: Int[Array, ""]

    def tile_size(self, batch: Batch) -> int:
        """The samples in one block."""
        return min(len(batch.x), tile_sizes().rows)

    def ready_for(self, batch: Batch) -> "ExactIterate":
        """The state with the batch's inputs already in place, so that no loop has to carry them."""
        rows = jnp.arange(len(self.centers), dtype=jnp.int32) - self.size
        centers = jnp.where(rows[:, None] < 0, self.centers, batch.take(rows).x)
        return with_fields(self, centers=centers)

    def carry(self) -> tuple:
        """What `descend` changes."""
        return self.coefficients, self.size

    def after(self, carry: tuple) -> "ExactIterate":
        """The state at the end of a loop."""
        return ExactIterate(self.centers, *carry)

    def descend(self, kernel: Kernel, carry: tuple, steps: Steps) -> tuple[tuple, Array]:
        """The carry after a block of samples, and their prequential errors."""
        coefficients, size = carry
        num_rows, num_outputs = steps.y.shape
        values = keep_for_gradient(apply_kernel(kernel, steps.x, self.centers, coefficients, size))

        def step(values: Float[Array, "k b"], row: tuple) -> tuple[Array, Array]:
            index, similarities, y, step_size, shrink, blend = row
            errors = y[None] - values[:, index].reshape(-1, num_outputs)
            push = step_size * errors[0][:, None] * similarities[None]
            return _move(values, push, shrink, blend), errors

        indices = jnp.arange(num_rows, dtype=jnp.int32)
        gram = kernel_table(kernel, steps.x, steps.x.T)
        rows = indices, gram, steps.y, steps.size, steps.shrink, steps.blend
        _, errors = jax.lax.scan(step, values.T, rows)

        (lost, gained, faded), (new_lost, new_gained) = _fates(steps)
        pushes, old = steps.size[:, None] * errors[:, 0], coefficients[:, :num_outputs]
        kept, added = old - lost * old, pushes - new_lost[:, None] * pushes
        if steps.blend is not None:
            average = coefficients[:, num_outputs:]
            kept = jnp.concatenate([kept, average + (gained * old - faded * average)], axis=1)
            added = jnp.concatenate([added, new_gained[:, None] * pushes], axis=1)
        coefficients = kept.at[size + indices].set(added, mode="drop")
        return (coefficients, size + steps.valid.sum(dtype=jnp.int32)), errors[:, -1]

    def grown(self, capacity: int) -> "ExactIterate":
        """The same concrete state in a larger buffer."""
        missing = capacity - len(self.centers)
        coefficients = np.pad(np.asarray(self.coefficients), ((0, missing), (0, 0)))
        return ExactIterate(
            *jax.device_put((pad_rows(self.centers, capacity), coefficients)), self.size
        )

    @eqx.filter_jit
    def in_basis(self, learner: Any, basis: Basis) -> "LowRankIterate":
        """The same function in a basis that covers the centres."""

        def add(weights: Array, tile: Tile) -> Array:
            features = basis.features(learner.kernel, tile.x)
            return weights + matmul(features.T, tile.y * tile.weights[:, None])

        terms = Batch(self.centers, self.coefficients, None, self.size)
        zeros = jnp.zeros((basis.width, terms.y.shape[1]), terms.y.dtype)
        length = rows_per_tile(len(terms.x), basis.width)
        return LowRankIterate(basis, fold_tiles(add, zeros, terms, length))


class LowRankIterate(Storable):
    """The function ⟨weights, φ(·)⟩."""

    basis: Basis
    weights: Float[Array, "r k"]

    def tile_size(self, batch: Batch) -> int:
        """The samples whose features are computed at once."""
        return rows_per_tile(len(batch.x), self.basis.width)

    def ready_for(self, batch: Batch) -> "LowRankIterate":
        """The state itself: it has room for any batch."""
        return self

    def carry(self) -> tuple:
        """What `descend` changes."""
        return self.weights, self.basis.error, self.basis.scale

    def after(self, carry: tuple) -> "LowRankIterate":
        """The state at the end of a loop."""
        weights, error, scale = carry
        return LowRankIterate(with_fields(self.basis, error=error, scale=scale), weights)

    def descend(self, kernel: Kernel, carry: tuple, steps: Steps) -> tuple[tuple, Array]:
        """The carry after a tile of samples, and their prequential errors."""
        now = self.after(carry)
        basis, features = now.basis.observe(kernel, steps.x)
        num_outputs = steps.y.shape[1]

        def step(weights: Float[Array, "k r"], row: tuple) -> tuple[Array, Array]:
            feature, y, step_size, shrink, blend = row
            errors = y[None] - (weights * feature[None]).sum(axis=1).reshape(-1, num_outputs)
            push = step_size * errors[0][:, None] * feature[None]
            return _move(weights, push, shrink, blend), errors[-1]

        rows = features, steps.y, steps.size, steps.shrink, steps.blend
        weights, errors = jax.lax.scan(step, now.weights.T, rows)
        return (weights.T, basis.error, basis.scale), errors

    def rebased(self, basis: Basis, transfer: Float[Array, "r s"]) -> "LowRankIterate":
        """The same function in another basis."""
        return LowRankIterate(basis, matmul(transfer, self.weights))

    def on_landmarks(self, room: int) -> ExactIterate:
        """The same concrete function as an exact state, with room for further samples."""
        basis = self.basis
        exact = ExactIterate(basis.landmarks, basis.coefficients(self.weights), basis.rank)
        return exact.grown(padded_size(basis.width + room, least=256))
