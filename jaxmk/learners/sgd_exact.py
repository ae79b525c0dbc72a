"""Exact SGD, a block of samples at a time.

The function so far is evaluated at all of a block's points at once, which is most of the work.
The recursion then runs on those values alone, and the coefficients change once a block.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core import Scalar, largest, matmul, platform
from ..kernels import Kernel, MatrixKernel, kernel_peaks, kernel_table
from ..solvers import Buffer, apply_kernel, keep_for_gradient
from .sgd_low_rank import InBasis
from .sgd_steps import Stack, Steps, advanced_stack, errors_by_substitution, move

# A step's index in the block, its row of the Gram matrix, and its y, size, shrink and blend.
_Row = tuple[Array, Array, Array, Array, Array, Array | None]


def _block_errors(
    kernel: Kernel, past: Buffer, stack: Stack, steps: Steps
) -> Float[Array, "b k m"]:
    """The errors of the iterate and the average, from their values at the block's own points."""
    values = apply_kernel(kernel, steps.x, past.centers, stack, past.rank)

    def step(values: Float[Array, "k b"], row: _Row) -> tuple[Array, Array]:
        index, similarities, y, step_size, shrink, blend = row
        errors = y[None] - values[:, index].reshape(-1, len(y))
        push = step_size * errors[0][:, None] * similarities[None]
        return move(values, push, shrink, blend), errors

    gram = kernel_table(kernel, steps.x, steps.x.T)
    if platform().block_length:
        return errors_by_substitution(gram, keep_for_gradient(values), steps)
    rows = jnp.arange(len(gram)), gram, steps.y, steps.size, steps.shrink, steps.blend
    return jax.lax.scan(step, keep_for_gradient(values).T, rows)[1]


def _coupled_errors(
    kernel: Kernel, past: Buffer, stack: Stack, steps: Steps
) -> Float[Array, "b k m"]:
    """The same for a matrix-valued kernel.

    Every coefficient reaches every output, so those that shrink at different rates are kept apart.
    """
    (num_rows, num_outputs), num_rates = steps.y.shape, steps.shrink.shape[1]
    groups = jnp.ones((1, num_outputs)) if num_rates == 1 else jnp.eye(num_outputs)
    groups = groups.astype(steps.y.dtype)
    copies = stack.reshape(len(past.centers), -1, 1, num_outputs)
    parts = (copies * groups[None, None]).reshape(len(past.centers), -1, num_outputs)
    values = jax.vmap(lambda c: apply_kernel(kernel, steps.x, past.centers, c, past.rank), 1)(parts)

    def step(values: Float[Array, "k b*m"], row: _Row) -> tuple[Array, Array]:
        index, blocks, y, step_size, shrink, blend = row
        here = values.reshape(-1, num_rates, num_rows, num_outputs)[:, :, index]
        errors = y[None] - here.sum(axis=1)
        push = matmul(step_size * groups * errors[:1], blocks.swapaxes(0, 1).reshape(len(y), -1))
        return move(values, push, shrink, blend), errors

    gram = kernel_table(kernel, steps.x, steps.x.T)
    rows = jnp.arange(num_rows), gram, steps.y, steps.size, steps.shrink, steps.blend
    return jax.lax.scan(step, keep_for_gradient(values).reshape(len(values), -1), rows)[1]


class InBuffer(NamedTuple):
    """Descent in a buffer that holds the new inputs already. A loop carries the rank alone."""

    space: Buffer

    def tile_size(self, num_rows: int) -> int:
        return min(num_rows, platform().block_length or platform().tile_rows)

    def carried(self) -> Int[Array, ""]:
        return self.space.rank

    def space_at(self, rank: Int[Array, ""]) -> Buffer:
        return self.space._replace(rank=rank)

    def descend(
        self, kernel: Kernel, rank: Array, stack: Stack, steps: Steps
    ) -> tuple[Array, Stack, Array]:
        """The rank and the coefficients after a block of samples, and their errors."""
        block_errors = _coupled_errors if isinstance(kernel, MatrixKernel) else _block_errors
        errors = block_errors(kernel, self.space_at(rank), stack, steps)
        return *self.with_terms(rank, stack, steps, errors), errors

    def with_terms(
        self, rank: Array, stack: Stack, steps: Steps, errors: Array
    ) -> tuple[Array, Stack]:
        """The rank and the coefficients after steps whose errors are known."""
        kept, added = advanced_stack(stack, steps, errors[:, 0])
        stack = kept.at[rank + jnp.arange(len(added), dtype=jnp.int32)].set(added, mode="drop")
        return rank + steps.valid.sum(dtype=jnp.int32), stack

    def largest_term(self, kernel: Kernel, stack: Stack) -> Scalar:
        """The most that one term adds to the value at its own centre."""
        return largest(jnp.abs(stack * kernel_peaks(kernel, self.space.centers)[:, None]))


class ThroughBasis(NamedTuple):
    """Descent in a buffer, with the errors from the same descent in a basis that covers it."""

    exact: InBuffer
    low_rank: InBasis
    start: Stack

    def tile_size(self, num_rows: int) -> int:
        # Each tile rewrites the whole buffer, so there are few of them.
        return max(
            self.low_rank.tile_size(num_rows), 0 if platform().block_length else num_rows // 128
        )

    def carried(self) -> tuple[Array, Stack]:
        return self.exact.carried(), self.start

    def space_at(self, carried: tuple[Array, Stack]) -> Buffer:
        return self.exact.space_at(carried[0])

    def descend(
        self, kernel: Kernel, carried: tuple[Array, Stack], stack: Stack, steps: Steps
    ) -> tuple[tuple[Array, Stack], Stack, Array]:
        _, weights, errors = self.low_rank.descend(
            kernel, self.low_rank.carried(), carried[1], steps
        )
        rank, stack = self.exact.with_terms(carried[0], stack, steps, errors)
        return (rank, weights), stack, errors

    def largest_term(self, kernel: Kernel, stack: Stack) -> Scalar:
        return self.exact.largest_term(kernel, stack)
