"""What a ridge system leaves undetermined: the variance and determinant of confidence bands."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import Module, Scalar, matmul
from ..kernels import Kernel, kernel_table
from .spaces import kernel_errors


class Posterior(Module):
    """K(x, z) − k_xᵀ(G + aI)⁻¹k_z = K(x, z) − ⟨v_x, v_z⟩ + ⟨R v_x, R v_z⟩.

    Here v_x = whitening @ K(centers, x). A dense system has no R, the `remainder`. The methods
    are those of a `Factor`.
    """

    kernel: Kernel
    centers: Float[Array, "n d"]
    whitening: Float[Array, "n n"]
    remainder: Float[Array, "n n"] | None
    log_det: Scalar

    def _parts(self, points: Float[Array, "q d"]) -> tuple[Array, Array]:
        explained = matmul(kernel_table(self.kernel, points, self.centers.T), self.whitening.T)
        if self.remainder is None:
            return explained, explained[:, :0]
        return explained, matmul(explained, self.remainder.T)

    def posterior_variance(self, points: Float[Array, "q d"]) -> Float[Array, " q"]:
        explained, restored = self._parts(points)
        return kernel_errors(self.kernel, points, explained)[0] + jnp.sum(restored**2, axis=1)

    def posterior_covariance(self, points: Float[Array, "q d"]) -> Float[Array, "q q"]:
        explained, restored = self._parts(points)
        prior = kernel_table(self.kernel, points, points.T)
        return prior - matmul(explained, explained.T) + matmul(restored, restored.T)

    def log_determinant(self) -> Scalar:
        return self.log_det
