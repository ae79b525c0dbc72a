"""SGD in a Nyström basis: O(rank) a step, once the features of a tile are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import Scalar, largest, matmul, platform
from ..kernels import Kernel
from ..solvers import Basis, rows_per_tile
from .sgd_steps import Stack, Steps, advanced_stack, errors_by_substitution, move


class InBasis(NamedTuple):
    """Descent in a basis. A loop carries the peaks of its kernel error alone."""

    space: Basis

    def tile_size(self, num_rows: int) -> int:
        return min(num_rows, platform().block_length) or rows_per_tile(num_rows, self.space.width)

    def carried(self) -> Float[Array, " 3"]:
        return self.space.peaks

    def space_at(self, peaks: Float[Array, " 3"]) -> Basis:
        return self.space._replace(peaks=peaks)

    def descend(
        self, kernel: Kernel, peaks: Array, stack: Stack, steps: Steps
    ) -> tuple[Array, Stack, Array]:
        """The peaks and the coordinates after a tile of samples, and their errors."""
        basis, features = self.space_at(peaks).observe(kernel, steps.x)
        if platform().block_length:
            errors = errors_by_substitution(
                matmul(features, features.T), matmul(features, stack), steps
            )
            kept, added = advanced_stack(stack, steps, errors[:, 0])
            return basis.peaks, kept + matmul(features.T, added), errors
        weights, errors = _recursion(
            stack.T, features, steps.y, steps.size, steps.shrink, steps.blend
        )
        return basis.peaks, weights.T, errors

    def largest_term(self, kernel: Kernel, stack: Stack) -> Scalar:
        """The most that one basis function adds to the value at its own landmark."""
        sizes = jnp.diag(self.space.whitening)[:, None]
        return largest(jnp.abs(stack / jnp.where(sizes > 0, sizes, 1)))


Weights = Float[Array, "k r"]


def _step(weights: Weights, row: tuple[Array, ...]) -> tuple[Weights, Float[Array, "k m"]]:
    feature, y, step_size, shrink, blend = row
    errors = y[None] - (weights * feature[None]).sum(axis=1).reshape(-1, len(y))
    return move(weights, step_size * errors[0][:, None] * feature[None], shrink, blend), errors


@jax.custom_jvp
def _recursion(weights: Weights, *rows: Array) -> tuple[Weights, Float[Array, "b k m"]]:
    return jax.lax.scan(_step, weights, rows)


@_recursion.defjvp
def _recursion_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # A step is affine in the weights, so their tangent follows the same recursion, driven by terms
    # that are known for all steps at once. The loop then stays tiny in the backward pass too.
    (start, *rows), (start_change, *row_changes) = primals, tangents

    def recording(weights: Weights, row: tuple[Array, ...]) -> tuple[Weights, Weights]:
        return _step(weights, row)[0], weights

    end, history = jax.lax.scan(recording, start, tuple(rows))
    (_, errors), (drive, error_changes) = jax.jvp(
        lambda rows: jax.vmap(_step)(history, rows), (tuple(rows),), (tuple(row_changes),)
    )
    features, y, sizes, shrinks, blends = rows

    def linear_step(change: Weights, row: tuple[Array, ...]) -> tuple[Weights, Array]:
        feature, step_size, shrink, blend, push = row
        errors = -(change * feature[None]).sum(axis=1).reshape(-1, y.shape[1])
        moved = move(change, step_size * errors[0][:, None] * feature[None], shrink, blend)
        return moved + push, errors

    end_change, passed_on = jax.lax.scan(
        linear_step, start_change, (features, sizes, shrinks, blends, drive)
    )
    return (end, errors), (end_change, error_changes + passed_on)
