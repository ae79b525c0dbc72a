"""Exact SGD, a block of samples at a time.

The function so far is evaluated at all of a block's points at once, which is most of the work.
The recursion then runs on those values alone, and the coefficients change once a block.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.linalg import matmul
from .._core.storable import Storable, with_fields
from ..kernels.base import Kernel, kernel_table
from ..kernels.matrix_valued import MatrixKernel, kernel_peaks
from ..solvers.basis import Basis
from ..solvers.batches import Batch, Tile, fold_tiles, keep_for_gradient, pad_rows
from ..solvers.products import apply_kernel
from ..solvers.sizes import padded_size, rows_per_tile, tile_sizes
from .sgd_low_rank import LowRankIterate
from .sgd_steps import Steps, move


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

    zero = jnp.zeros_like(steps.shrink[0])
    blend = jnp.zeros_like(steps.size) if steps.blend is None else steps.blend
    return jax.lax.scan(step_back, (zero, zero, zero), (steps.shrink, blend), reverse=True)


def _block_errors(kernel: Kernel, past: "ExactIterate", steps: Steps) -> Float[Array, "b k m"]:
    """The errors of the iterate and the average, from their values at the block's own points."""
    values = apply_kernel(kernel, steps.x, past.centers, past.coefficients, past.size)

    def step(values: Float[Array, "k b"], row: tuple) -> tuple[Array, Array]:
        index, similarities, y, step_size, shrink, blend = row
        errors = y[None] - values[:, index].reshape(-1, len(y))
        push = step_size * errors[0][:, None] * similarities[None]
        return move(values, push, shrink, blend), errors

    gram = kernel_table(kernel, steps.x, steps.x.T)
    rows = jnp.arange(len(gram)), gram, steps.y, steps.size, steps.shrink, steps.blend
    return jax.lax.scan(step, keep_for_gradient(values).T, rows)[1]


def _coupled_errors(kernel: Any, past: "ExactIterate", steps: Steps) -> Float[Array, "b k m"]:
    """The same for a matrix-valued kernel.

    Every coefficient reaches every output, so those that shrink at different rates are kept apart.
    """
    (num_rows, num_outputs), num_rates = steps.y.shape, steps.shrink.shape[1]
    groups = jnp.ones((1, num_outputs)) if num_rates == 1 else jnp.eye(num_outputs)
    groups = groups.astype(steps.y.dtype)
    copies = past.coefficients.reshape(len(past.centers), -1, 1, num_outputs)
    parts = (copies * groups[None, None]).reshape(len(past.centers), -1, num_outputs)
    values = jax.vmap(lambda c: apply_kernel(kernel, steps.x, past.centers, c, past.size), 1)(parts)

    def step(values: Float[Array, "k b*m"], row: tuple) -> tuple[Array, Array]:
        index, blocks, y, step_size, shrink, blend = row
        here = values.reshape(-1, num_rates, num_rows, num_outputs)[:, :, index]
        errors = y[None] - here.sum(axis=1)
        push = matmul(step_size * groups * errors[:1], blocks.swapaxes(0, 1).reshape(len(y), -1))
        return move(values, push, shrink, blend), errors

    gram = kernel_table(kernel, steps.x, steps.x.T)
    rows = jnp.arange(num_rows), gram, steps.y, steps.size, steps.shrink, steps.blend
    return jax.lax.scan(step, keep_for_gradient(values).reshape(len(values), -1), rows)[1]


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
        block_errors = _coupled_errors if isinstance(kernel, MatrixKernel) else _block_errors
        errors = block_errors(kernel, ExactIterate(self.centers, *carry), steps)

        (lost, gained, faded), (new_lost, new_gained) = _fates(steps)
        pushes, old = steps.size[:, None] * errors[:, 0], coefficients[:, :num_outputs]
        kept, added = old - lost[None] * old, pushes - new_lost * pushes
        if steps.blend is not None:
            average = coefficients[:, num_outputs:]
            kept = jnp.concatenate(
                [kept, average + (gained[None] * old - faded[None] * average)], axis=1
            )
            added = jnp.concatenate([added, new_gained * pushes], axis=1)
        coefficients = kept.at[size + jnp.arange(num_rows, dtype=jnp.int32)].set(added, mode="drop")
        return (coefficients, size + steps.valid.sum(dtype=jnp.int32)), errors[:, -1]

    def largest_term(self, kernel: Kernel) -> Float[Array, ""]:
        """The most that one term adds to the value at its own centre."""
        return jnp.abs(self.coefficients * kernel_peaks(kernel, self.centers)[:, None]).max()

    def grown(self, capacity: int) -> "ExactIterate":
        """The same concrete state in a larger buffer."""
        missing = capacity - len(self.centers)
        coefficients = np.pad(np.asarray(self.coefficients), ((0, missing), (0, 0)))
        centers = pad_rows(self.centers, capacity)
        return ExactIterate(jax.device_put(centers), jax.device_put(coefficients), self.size)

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


def on_landmarks(state: LowRankIterate, room: int) -> ExactIterate:
    """The same concrete function as an exact state, with room for further samples."""
    basis = state.basis
    exact = ExactIterate(basis.landmarks, basis.coefficients(state.weights), basis.rank)
    return exact.grown(padded_size(basis.width + room, least=256))
