"""SGD in a basis: O(rank) a step, once the features of a tile are known."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.linalg import matmul
from .._core.storable import Storable, with_fields
from ..kernels.base import Kernel
from ..solvers.basis import Basis
from ..solvers.batches import Batch
from ..solvers.sizes import rows_per_tile
from .sgd_steps import Steps, move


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
        return self.weights, self.basis.peaks

    def after(self, carry: tuple) -> "LowRankIterate":
        """The state at the end of a loop."""
        weights, peaks = carry
        return LowRankIterate(with_fields(self.basis, peaks=peaks), weights)

    def descend(self, kernel: Kernel, carry: tuple, steps: Steps) -> tuple[tuple, Array]:
        """The carry after a tile of samples, and their prequential errors."""
        now = self.after(carry)
        basis, features = now.basis.observe(kernel, steps.x)
        num_outputs = steps.y.shape[1]

        def step(weights: Float[Array, "k r"], row: tuple) -> tuple[Array, Array]:
            feature, y, step_size, shrink, blend = row
            errors = y[None] - (weights * feature[None]).sum(axis=1).reshape(-1, num_outputs)
            push = step_size * errors[0][:, None] * feature[None]
            return move(weights, push, shrink, blend), errors[-1]

        rows = features, steps.y, steps.size, steps.shrink, steps.blend
        weights, errors = jax.lax.scan(step, now.weights.T, rows)
        return (weights.T, basis.peaks), errors

    def largest_term(self, kernel: Kernel) -> Float[Array, ""]:
        """The most that one basis function adds to the value at its own landmark."""
        sizes = jnp.diag(self.basis.whitening)[:, None]
        return jnp.abs(self.weights / jnp.where(sizes > 0, sizes, 1)).max()

    def rebased(self, basis: Basis, transfer: Float[Array, "r s"]) -> "LowRankIterate":
        """The same function in another basis."""
        return LowRankIterate(basis, matmul(transfer, self.weights))
