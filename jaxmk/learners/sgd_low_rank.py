"""SGD in a Nyström basis: O(rank) a step, once the features of a tile are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import Scalar, largest
from ..kernels import Kernel
from ..solvers import Basis, rows_per_tile
from .sgd_steps import Stack, Steps, move


class InBasis(NamedTuple):
    """Descent in a basis. A loop carries the peaks of its kernel error alone."""

    space: Basis

    def tile_size(self, num_rows: int) -> int:
        return rows_per_tile(num_rows, self.space.width)

    def carried(self) -> Float[Array, " 3"]:
        return self.space.peaks

    def space_at(self, peaks: Float[Array, " 3"]) -> Basis:
        return self.space._replace(peaks=peaks)

    def descend(
        self, kernel: Kernel, peaks: Array, stack: Stack, steps: Steps
    ) -> tuple[Array, Stack, Array]:
        """The peaks and the coordinates after a tile of samples, and their errors."""
        basis, features = self.space_at(peaks).observe(kernel, steps.x)

        def step(weights: Float[Array, "k r"], row: tuple[Array, ...]) -> tuple[Array, Array]:
            feature, y, step_size, shrink, blend = row
            errors = y[None] - (weights * feature[None]).sum(axis=1).reshape(-1, len(y))
            push = step_size * errors[0][:, None] * feature[None]
            return move(weights, push, shrink, blend), errors

        rows = features, steps.y, steps.size, steps.shrink, steps.blend
        weights, errors = jax.lax.scan(step, stack.T, rows)
        return basis.peaks, weights.T, errors

    def largest_term(self, kernel: Kernel, stack: Stack) -> Scalar:
        """The most that one basis function adds to the value at its own landmark."""
        sizes = jnp.diag(self.space.whitening)[:, None]
        return largest(jnp.abs(stack / jnp.where(sizes > 0, sizes, 1)))
