"""Ridge's factor in a Nyström basis. Its scores take one tile of samples at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core import (
    Scalar,
    Square,
    Status,
    add_to_diagonal,
    flag,
    inverse_cholesky,
    log_determinant_of,
    matmul,
    solve_positive,
)
from ..kernels import Kernel, kernel_table
from . import paths
from .base import Fit
from .factor import OwnFactor, Path
from .normal_equations import NormalEquations
from .posterior import Posterior
from .samples import Samples, sum_over_samples, take
from .spaces import Basis


class BasisFactor(OwnFactor):
    """The normal equations, and the inverse Cholesky factor of their matrix.

    Attributes:
        tolerance: The kernel error past which the fit counts as approximate.
    """

    system: NormalEquations
    whitening: Square
    tolerance: float

    def __init__(
        self, kernel: Kernel, samples: Samples, penalty: Scalar, basis: Basis, tolerance: float
    ) -> None:
        self.kernel, self.samples, self.penalty, self.tolerance = (
            kernel,
            samples,
            penalty,
            tolerance,
        )
        self.system = NormalEquations.empty(basis, samples.y.shape[1]).with_samples(kernel, samples)
        self.whitening = inverse_cholesky(add_to_diagonal(self.system.gram, penalty))

    def kernel_error(self) -> Scalar:
        return self.system.kernel_error

    def _misses(self) -> Array:
        return self.system.space.misses(self.tolerance)

    def _solution(self, may_vanish: bool) -> Fit:
        system = self.system.solved(self.penalty, may_vanish and self.penalty == 0)
        status = flag(Status.OK, self._misses(), Status.RANK_EXHAUSTED)
        return system, flag(status, ~jnp.isfinite(system.coordinates).all(), Status.ILL_CONDITIONED)

    def _posterior(self) -> Posterior:
        return self.system.posterior(self.kernel, self.penalty)

    def _whitened(self, x: Array, y: Array) -> tuple[Float[Array, "b r"], Float[Array, "b m"]]:
        """Features u for which the hat matrix is u(x_i) · u(x_j), and y minus the fit."""
        basis = self.system.space
        table = kernel_table(self.kernel, x, basis.centers.T)
        features = matmul(table, matmul(self.whitening, basis.whitening).T)
        return features, y - matmul(features, matmul(self.whitening, self.system.right))

    def _leave_one_out(self) -> Scalar:
        def squared_errors(x: Array, y: Array) -> Array:
            features, residuals = self._whitened(x, y)
            return jnp.sum(residuals**2, axis=1) / (1 - jnp.sum(features**2, axis=1)) ** 2

        return (
            sum_over_samples(squared_errors, self.samples, len(self.whitening))
            / self.samples.y.size
        )

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        @jax.checkpoint
        def errors(start: Array) -> Array:
            window = take(self.samples, start + jnp.arange(length, dtype=start.dtype))
            features, residuals = self._whitened(window.x, window.y)
            if length <= len(self.whitening):
                return solve_positive(add_to_diagonal(-matmul(features, features.T), 1), residuals)
            others = add_to_diagonal(-matmul(features.T, features), 1)
            return residuals + matmul(
                features, solve_positive(others, matmul(features.T, residuals))
            )

        return jax.lax.map(errors, starts)

    def _likelihood_terms(self) -> tuple[Scalar, Scalar]:
        def squared_residuals(x: Array, y: Array) -> Array:
            return jnp.sum(self._whitened(x, y)[1] ** 2, axis=1)

        # Summing residuals avoids |y|² − yᵀHy, which cancels when the fit is close.
        width = len(self.whitening)
        misfit = sum_over_samples(squared_residuals, self.samples, width) / self.penalty
        coordinates = matmul(self.whitening.T, matmul(self.whitening, self.system.right))
        outside = (len(self.samples.x) - width) * jnp.log(self.penalty)
        return misfit + jnp.sum(coordinates**2), outside + log_determinant_of(self.whitening)

    def _path(self, regularizations: Float[Array, " k"]) -> Path:
        return paths.basis_path(self.kernel, self.samples, self.system, regularizations)
