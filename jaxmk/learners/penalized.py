"""What ridge and RLS models share: both solve (G + penalty · I) c = y."""

import abc

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.parameters import Parameter
from .._core.tracing import is_traced
from ..solvers import posterior
from ..solvers.dense import dense_posterior
from ..solvers.products import map_pieces
from .base import Model, quoted


class PenalizedModel(Model):
    """A model that minimises Σ w_i (f(x_i) − y_i)² + penalty · ‖f‖²_K.

    On an exact model, each of the three methods factorises the Gram matrix again.
    """

    @property
    @abc.abstractmethod
    def penalty(self) -> Float[Array, ""]:
        """The a of (G + aI) c = y. For ridge it is the regularization times the total weight."""

    def posterior_variance(self, x: ArrayLike) -> Float[Array, " q"]:
        """K(x, x) − k_xᵀ(G + aI)⁻¹k_x at each input: small where the samples pin f down."""
        points = self._checked(x)
        return map_pieces(posterior.variance, self._posterior(), points, len(self._centers))

    def posterior_covariance(self, x: ArrayLike) -> Float[Array, "q q"]:
        """K(x, z) − k_xᵀ(G + aI)⁻¹k_z for each pair of the inputs."""
        return posterior.covariance(self._posterior(), self._checked(x))

    def log_determinant(self) -> Float[Array, ""]:
        """ln det(I + G / a)."""
        return self._posterior().log_determinant

    @abc.abstractmethod
    def _sample_weights(self) -> Float[Array, " n"]:
        """The weight of each centre of an exact model."""

    def _posterior(self) -> posterior.Posterior:
        self._require_usable()
        if not is_traced(self.penalty) and self.penalty == 0:
            raise ValueError("The posterior needs a positive regularization, but this one is 0.")
        if self._basis is not None:
            return self._state.posterior(self.kernel, self.penalty)
        return dense_posterior(self.kernel, self._centers, self._sample_weights(), self.penalty)


def explain_ill_conditioned(name: str, value: Parameter, dtype: np.dtype) -> str:
    """The message for a system that cannot be solved."""
    wider = ", or compute in float64" if dtype == np.float32 else ""
    return (
        f"The Gram matrix is too near singular for the {name} {quoted(value)} in {dtype}, or the "
        f"kernel is not positive semi-definite. Raise the {name}{wider}."
    )
