"""SGD's state, and the descent of a run of steps, one tile at a time.

In a basis, a step costs O(rank) once the tile's features are known. In a buffer, the function so
far is evaluated at all of a tile's points at once, which is most of the work. The recursion then
runs on those values alone, and the coefficients change once a tile. One sample a step would be
slower than a NumPy loop.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._core import Scalar, Status, flag, largest, matmul, platform, with_fields
from ...kernels import Kernel, MatrixKernel, kernel_peaks, kernel_table
from ...solvers import (
    Basis,
    Buffer,
    Samples,
    Solution,
    Space,
    Tile,
    apply_kernel,
    keep_for_gradient,
    rows_per_tile,
    scan_tiles,
    zero_padded,
)
from .steps import Stack, Steps, advanced_stack, errors_by_substitution, move

# A step's index in the block, its row of the Gram matrix, and its y, size, shrink and blend.
_Row = tuple[Array, Array, Array, Array, Array, Array | None]
_Weights = Float[Array, "k r"]

_LARGEST_ERROR = 1e4  # as a multiple of the largest target


class Progress(NamedTuple):
    """What a run remembers besides its function.

    Attributes:
        kernel_peak: The largest K(x, x) so far, which the default step size divides by.
        target_peak: The largest |y| or |f_0(x)| so far, by which divergence is judged.
        start_shares: The multiple of f_0 in the iterate and, if there is one, in the average.
        has_expanded: Whether a step was too large to contract. Until then nothing can diverge.
    """

    kernel_peak: Scalar
    target_peak: Scalar
    start_shares: Float[Array, " k"]
    has_expanded: Bool[Array, ""]

    def has_diverged(self, sizes: Array) -> Bool[Array, ""]:
        """Whether errors or terms of these sizes are far beyond the targets' scale."""
        limit = jnp.where(self.has_expanded, _LARGEST_ERROR * self.target_peak, jnp.inf)
        return ~((sizes <= limit) & jnp.isfinite(sizes)).all()


# The stack; the space's bookkeeping, which is a buffer's rank or a basis's peaks; the stack as it
# is projected on the basis `through`; the progress; and a status.
_Carry = tuple[Stack, Array, Stack, Progress, Int[Array, ""]]


class Iterate(Solution):
    """SGD's function, without its share of f_0.

    Attributes:
        latest: With Polyak averaging the coordinates are the average's, and these the iterate's.
    """

    latest: Float[Array, "n m"] | None
    progress: Progress

    @classmethod
    def empty(cls, space: Space, num_outputs: int, average: bool) -> Self:
        """The state before any sample."""
        zeros = jnp.zeros((space.width, num_outputs), space.centers.dtype)
        shares = jnp.ones(1 + average, zeros.dtype)
        progress = Progress(zeros[0, 0], zeros[0, 0], shares, jnp.bool(False))
        return cls(space, zeros, zeros if average else None, progress)

    @property
    def stack(self) -> Stack:
        """The iterate's coordinates, and beside them the average's if there is one."""
        if self.latest is None:
            return self.coordinates
        return jnp.hstack([self.latest, self.coordinates])

    def moved_to(self, kernel: Kernel, space: Space) -> Self:
        """The function in a basis that spans its centres, or concretely in a larger buffer."""

        def moved(coordinates: Array) -> Array:
            if isinstance(space, Basis):
                return self.space.project(kernel, coordinates, space)
            return jax.device_put(zero_padded(self.space.coefficients(coordinates), space.width))

        coordinates, latest = jax.tree.map(moved, (self.coordinates, self.latest))
        return type(self)(space, coordinates, latest, self.progress)


def descend(
    kernel: Kernel,
    iterate: Iterate,
    samples: Samples,
    steps_of: Callable[[Progress, Tile], tuple[Progress, Steps, Array]],
    through: Basis | None,
) -> tuple[Iterate, Int[Array, ""], Float[Array, "n m"]]:
    """The iterate after a step for each sample, a status, and the prequential errors.

    Args:
        kernel: K.
        iterate: Where the descent starts. If it is in a buffer, that has room for the samples.
        samples: The samples, in order.
        steps_of: Gives a tile's steps, and what the initial function adds to its predictions.
        through: A basis that spans all samples, old and new. The errors then come from the same
            descent in that basis, and the buffer only collects the terms.
    """
    old, stack = iterate.space, iterate.stack
    space = old.holding(samples) if isinstance(old, Buffer) else old
    # A gradient stores each tile's carry, so of the space that holds only the field that changes.
    field = "rank" if isinstance(space, Buffer) else "peaks"

    def learn(carry: _Carry, tile: Tile) -> tuple[_Carry, Array]:
        stack, bookkeeping, projected, progress, status = carry
        now = with_fields(space, **{field: bookkeeping})
        progress, steps, offsets = steps_of(progress, tile)
        if isinstance(now, Basis):
            stack, bookkeeping, errors = _descend_in_basis(kernel, now, stack, steps)
        else:
            if through is not None:
                projected, _, errors = _descend_in_basis(kernel, through, projected, steps)
            elif isinstance(kernel, MatrixKernel):
                errors = _coupled_errors(kernel, now, stack, steps)
            else:
                errors = _block_errors(kernel, now, stack, steps)
            stack, bookkeeping = _with_terms(stack, now.rank, steps, errors[:, 0])
        errors = errors[:, -1]  # those of the average, if there is one
        sizes = jnp.where(tile.valid[:, None], jnp.abs(errors), 0)
        status = flag(status, progress.has_diverged(sizes), Status.DIVERGED)
        is_allowed = (steps.size >= 0).all() & (steps.shrink >= 0).all()
        status = flag(status, ~is_allowed, Status.INVALID_INPUT)
        return (stack, bookkeeping, projected, progress, status), errors - offsets

    projected = stack[:0] if through is None else old.project(kernel, stack, through)
    start = stack, getattr(space, field), projected, iterate.progress, jnp.int32(Status.OK)
    end, errors = scan_tiles(learn, start, samples, _tile_length(len(samples.x), space, through))
    stack, bookkeeping, _, progress, status = end
    space = with_fields(space, **{field: bookkeeping})
    # Old terms can blow up where no later sample looks.
    has_diverged = progress.has_diverged(_largest_term(kernel, space, stack))
    latest, coordinates = (None, stack) if iterate.latest is None else jnp.split(stack, 2, axis=1)
    status = flag(status, has_diverged, Status.DIVERGED)
    return Iterate(space, coordinates, latest, progress), status, errors


def _tile_length(num_rows: int, space: Space, through: Basis | None) -> int:
    """How many steps to take at once."""
    if platform().block_length or (isinstance(space, Buffer) and through is None):
        return min(num_rows, platform().block_length or platform().tile_rows)
    if through is None:
        return rows_per_tile(num_rows, space.width)
    # Each tile rewrites the whole buffer, so there are few of them.
    return max(rows_per_tile(num_rows, through.width), num_rows // 128)


def _largest_term(kernel: Kernel, space: Space, stack: Stack) -> Scalar:
    """The most that one centre or one basis function adds to the value at its own point."""
    if isinstance(space, Buffer):
        return largest(jnp.abs(stack * kernel_peaks(kernel, space.centers)[:, None]))
    sizes = jnp.diag(space.whitening)[:, None]
    return largest(jnp.abs(stack / jnp.where(sizes > 0, sizes, 1)))


def _with_terms(
    stack: Stack, rank: Array, steps: Steps, errors: Float[Array, "b m"]
) -> tuple[Stack, Array]:
    """A buffer's coefficients and rank after steps whose errors are known."""
    kept, added = advanced_stack(stack, steps, errors)
    stack = kept.at[rank + jnp.arange(len(added), dtype=jnp.int32)].set(added, mode="drop")
    return stack, rank + steps.valid.sum(dtype=jnp.int32)


def _block_errors(
    kernel: Kernel, past: Buffer, stack: Stack, steps: Steps
) -> Float[Array, "b k m"]:
    """In a buffer, the errors of the iterate and the average, from their values at the tile."""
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
    """In a buffer, the errors of the iterate and the average for a matrix-valued kernel.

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


def _descend_in_basis(
    kernel: Kernel, basis: Basis, stack: Stack, steps: Steps
) -> tuple[Stack, Array, Float[Array, "b k m"]]:
    """A basis's coordinates and peaks after a tile of steps, and the errors on the way."""
    basis, features = basis.observe(kernel, steps.x)
    if platform().block_length:
        gram, values = matmul(features, features.T), matmul(features, stack)
        errors = errors_by_substitution(gram, values, steps)
        kept, added = advanced_stack(stack, steps, errors[:, 0])
        return kept + matmul(features.T, added), basis.peaks, errors
    weights, errors = _recursion(stack.T, features, steps.y, steps.size, steps.shrink, steps.blend)
    return weights.T, basis.peaks, errors


def _step(weights: _Weights, row: tuple[Array, ...]) -> tuple[_Weights, Float[Array, "k m"]]:
    """One step on the weights of a basis, and the errors y − ⟨weights, φ(x)⟩ before it."""
    feature, y, step_size, shrink, blend = row
    errors = y[None] - (weights * feature[None]).sum(axis=1).reshape(-1, len(y))
    return move(weights, step_size * errors[0][:, None] * feature[None], shrink, blend), errors


@jax.custom_jvp
def _recursion(weights: _Weights, *rows: Array) -> tuple[_Weights, Float[Array, "b k m"]]:
    """`_step` for each row. It is a tiny loop, which XLA compiles as one kernel."""
    return jax.lax.scan(_step, weights, rows)


@_recursion.defjvp
def _recursion_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # A step is affine in the weights, so their tangent follows the same recursion, driven by terms
    # that are known for all steps at once. The loop then stays tiny in the backward pass too.
    (start, *rows), (start_change, *row_changes) = primals, tangents

    def recording(weights: _Weights, row: tuple[Array, ...]) -> tuple[_Weights, _Weights]:
        return _step(weights, row)[0], weights

    end, history = jax.lax.scan(recording, start, tuple(rows))
    (_, errors), (drive, error_changes) = jax.jvp(
        lambda rows: jax.vmap(_step)(history, rows), (tuple(rows),), (tuple(row_changes),)
    )
    features, y, sizes, shrinks, blends = rows

    def linear_step(change: _Weights, row: tuple[Array, ...]) -> tuple[_Weights, Array]:
        feature, step_size, shrink, blend, push = row
        errors = -(change * feature[None]).sum(axis=1).reshape(-1, y.shape[1])
        moved = move(change, step_size * errors[0][:, None] * feature[None], shrink, blend)
        return moved + push, errors

    end_change, passed_on = jax.lax.scan(
        linear_step, start_change, (features, sizes, shrinks, blends, drive)
    )
    return (end, errors), (end_change, error_changes + passed_on)
