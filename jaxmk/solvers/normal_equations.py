"""Ridge in a basis: an r × r system that samples are added to, tile by tile."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.linalg import add_to_diagonal, inverse_cholesky, matmul, safe_sqrt
from .._core.storable import Storable, with_fields
from ..kernels.base import Kernel
from .basis import Basis
from .batches import Batch, Tile, fold_tiles
from .dense import solve_ridge_system
from .posterior import Posterior
from .sizes import rows_per_tile


class NormalEquations(Storable):
    """(ΦᵀΦ + penalty · I) weights = Φᵀy, where Φ holds the samples' features.

    Attributes:
        moments: ΦᵀΦ beside Φᵀy.
        rounding: What rounding has dropped from the moments. Without it, a long float32 stream
            would add each sample to sums that are too large to notice.
    """

    basis: Basis
    moments: Float[Array, "r r+m"]
    rounding: Float[Array, "r r+m"]
    weights: Float[Array, "r m"]

    @property
    def gram(self) -> Float[Array, "r r"]:
        """ΦᵀΦ."""
        return self.moments[:, : self.basis.width]

    @property
    def right(self) -> Float[Array, "r m"]:
        """Φᵀy."""
        return self.moments[:, self.basis.width :]

    def changed_by(self, change: Float[Array, "r r+m"]) -> "NormalEquations":
        """The system with `change` added to its moments, by compensated summation."""
        change = change + self.rounding
        moments = self.moments + change
        rounding = jax.lax.stop_gradient(change - (moments - self.moments))
        return with_fields(self, moments=moments, rounding=rounding)

    def solved(self, penalty: Float[Array, ""], may_vanish: bool = False) -> "NormalEquations":
        """The system with its weights up to date."""
        matrix = add_to_diagonal(self.gram, penalty)
        return with_fields(
            self, weights=solve_ridge_system(matrix, self.right, penalty, may_vanish)
        )

    def rebased(self, basis: Basis, transfer: Float[Array, "r s"]) -> "NormalEquations":
        """The same system in another basis."""
        gram = matmul(matmul(transfer, self.gram), transfer.T)
        moments = jnp.concatenate([(gram + gram.T) / 2, matmul(transfer, self.right)], axis=1)
        weights = matmul(transfer, self.weights)
        return NormalEquations(basis, moments, jnp.zeros_like(moments), weights)

    @eqx.filter_jit
    def posterior(self, kernel: Kernel, penalty: Float[Array, ""]) -> Posterior:
        """The posterior of the samples added so far."""
        remainder = inverse_cholesky(add_to_diagonal(self.gram / penalty, 1))
        log_determinant = -2 * jnp.log(jnp.diag(remainder)).sum()
        basis = self.basis
        return Posterior(kernel, basis.landmarks, basis.whitening, remainder, log_determinant)


def empty_equations(basis: Basis, num_outputs: int) -> NormalEquations:
    """The system before any sample."""
    moments = jnp.zeros((basis.width, basis.width + num_outputs), basis.landmarks.dtype)
    weights = jnp.zeros((basis.width, num_outputs), basis.landmarks.dtype)
    return NormalEquations(basis, moments, moments, weights)


def moments_of(
    features: Float[Array, "b r"], y: Float[Array, "b m"], weights: Float[Array, " b"]
) -> Float[Array, "r r+m"]:
    """What weighted samples add to the moments."""
    # Written as a square, the product needs no transposed copy of the features.
    roots = safe_sqrt(weights)[:, None]
    scaled = features * roots
    return jnp.concatenate([matmul(scaled.T, scaled), matmul((y * roots).T, scaled).T], axis=1)


def accumulate(kernel: Kernel, basis: Basis, batch: Batch) -> NormalEquations:
    """The unsolved system of a batch, with the kernel error of all its samples."""

    def add(system: NormalEquations, tile: Tile) -> NormalEquations:
        seen, features = system.basis.observe(kernel, tile.x)
        return with_fields(system, basis=seen).changed_by(
            moments_of(features, tile.y, tile.weights)
        )

    start = empty_equations(basis, batch.y.shape[1])
    return fold_tiles(add, start, batch, rows_per_tile(len(batch.x), basis.width))
