"""Ridge's factor in a Nyström basis. Its scores take one tile of samples at a time."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core import (
    Scalar,
    Square,
    add_to_diagonal,
    inverse_cholesky,
    log_determinant_of,
    matmul,
    row_sums,
    solve_positive,
)
from ..kernels import Kernel, kernel_table
from . import paths
from .base import Fit
from .factor import OwnFactor, Path
from .normal_equations import NormalEquations
from .posterior import Posterior
from .samples import Samples, sum_over_samples, take
from .slopes import guarded_inputs
from .spaces import Basis


class BasisFactor(OwnFactor):
    """The normal equations in a basis.

    Attributes:
        tolerance: The kernel error past which the fit counts as approximate.
    """

    system: NormalEquations
    tolerance: float

    @classmethod
    def on(
        cls,
        basis: Basis,
        kernel: Kernel,
        samples: Samples,
        penalty: Scalar,
        tolerance: float,
        is_guarded: bool = True,
    ) -> Self:
        """The factor of the samples in a basis. The guard refuses wrong gradients in the inputs."""
        if is_guarded:
            samples = samples._replace(x=guarded_inputs(samples.x, kernel, basis, samples.size))
        system = NormalEquations.empty(basis, samples.y.shape[1]).with_samples(kernel, samples)
        return cls(kernel, samples, penalty, system, tolerance)

    @property
    def whitening(self) -> Square:
        """The inverse Cholesky factor of the system's matrix."""
        return inverse_cholesky(add_to_diagonal(self.system.gram, self.penalty))

    def kernel_error(self) -> Scalar:
        return self.system.space.error

    def _misses(self) -> Array:
        return self.system.space.misses(self.tolerance)

    def _solution(self, may_vanish: bool) -> Fit:
        system = self.system.solved(self.penalty, may_vanish and self.penalty == 0)
        return system, system.status(self.tolerance)

    def _posterior(self) -> Posterior:
        return self.system.posterior(self.kernel, self.penalty)

    def _smoother(self, whitening: Square) -> Callable[[Array, Array], tuple[Array, Array]]:
        """A map from samples to features u, whose products are the hat matrix, and residuals."""
        basis, weights = self.system.space, matmul(whitening, self.system.right)
        both = matmul(whitening, basis.whitening).T

        def smooth(x: Array, y: Array) -> tuple[Array, Array]:
            features = matmul(kernel_table(self.kernel, x, basis.centers.T), both)
            return features, y - matmul(features, weights)

        return smooth

    def _leave_one_out(self) -> Scalar:
        smooth = self._smoother(self.whitening)

        def squared_errors(x: Array, y: Array) -> Array:
            features, residuals = smooth(x, y)
            return jnp.sum(residuals**2, axis=1) / (1 - row_sums(features**2)) ** 2

        return (
            sum_over_samples(squared_errors, self.samples, self.system.space.width)
            / self.samples.y.size
        )

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        smooth = self._smoother(self.whitening)

        @jax.checkpoint
        def errors(start: Array) -> Array:
            window = take(self.samples, start + jnp.arange(length, dtype=start.dtype))
            features, residuals = smooth(window.x, window.y)
            if length <= features.shape[1]:
                return solve_positive(add_to_diagonal(-matmul(features, features.T), 1), residuals)
            others = add_to_diagonal(-matmul(features.T, features), 1)
            return residuals + matmul(
                features, solve_positive(others, matmul(features.T, residuals))
            )

        return jax.lax.map(errors, starts)

    def _likelihood_terms(self) -> tuple[Scalar, Scalar]:
        whitening = self.whitening
        smooth, width = self._smoother(whitening), len(whitening)
        # Summing residuals avoids |y|² − yᵀHy, which cancels when the fit is close.
        squares = sum_over_samples(
            lambda x, y: jnp.sum(smooth(x, y)[1] ** 2, axis=1), self.samples, width
        )
        coordinates = matmul(whitening.T, matmul(whitening, self.system.right))
        outside = (len(self.samples.x) - width) * jnp.log(self.penalty)
        misfit = squares / self.penalty + jnp.sum(coordinates**2)
        return misfit, outside + log_determinant_of(whitening)

    def _path(self, regularizations: Float[Array, " k"]) -> Path:
        return paths.basis_path(self.kernel, self.samples, self.system, regularizations)
