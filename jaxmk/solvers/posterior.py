"""What a ridge system leaves undetermined: the variance and determinant of confidence bands."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.linalg import matmul
from .._core.tracing import compiled
from ..kernels.base import Kernel, kernel_diagonal, kernel_table
from .products import map_rows


class Posterior(eqx.Module):
    """K(x, z) − k_xᵀ(G + aI)⁻¹k_z = K(x, z) − ⟨v_x, v_z⟩ + ⟨R v_x, R v_z⟩.

    Here v_x = whitening @ K(centers, x). A dense system has no R, the `remainder`.
    """

    kernel: Kernel
    centers: Float[Array, "n d"]
    whitening: Float[Array, "n n"]
    remainder: Float[Array, "n n"] | None
    log_determinant: Float[Array, ""]

    def _parts(self, points: Float[Array, "q d"]) -> tuple[Array, Array]:
        explained = matmul(kernel_table(self.kernel, points, self.centers.T), self.whitening.T)
        if self.remainder is None:
            return explained, explained[:, :0]
        return explained, matmul(explained, self.remainder.T)


@compiled
def variance(posterior: Posterior, points: Float[Array, "q d"]) -> Float[Array, " q"]:
    """The posterior's diagonal, never negative."""

    def on_tile(rows: Array) -> Array:
        explained, restored = posterior._parts(rows)
        unexplained = kernel_diagonal(posterior.kernel, rows) - jnp.sum(explained**2, axis=1)
        return jnp.maximum(unexplained, 0) + jnp.sum(restored**2, axis=1)

    return map_rows(on_tile, points, len(posterior.centers))


@compiled
def covariance(posterior: Posterior, points: Float[Array, "q d"]) -> Float[Array, "q q"]:
    """The posterior between all pairs of the points."""
    explained, restored = posterior._parts(points)
    prior = kernel_table(posterior.kernel, points, points.T)
    return prior - matmul(explained, explained.T) + matmul(restored, restored.T)
