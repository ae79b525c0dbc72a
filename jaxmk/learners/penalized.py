"""What ridge and RLS models share: both solve (G + penalty · I) c = y."""

import abc

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Parameter, Scalar, compiled, is_traced
from ..solvers import Factor, PenalizedSolution, Posterior, map_pieces, map_rows
from .base import quoted
from .model import Model


class PenalizedModel(Model):
    """A model that minimises Σ w_i (f(x_i) − y_i)² + penalty · ‖f‖²_K.

    On an exact model, each of the three methods factorises the Gram matrix again.
    """

    _state: PenalizedSolution

    @property
    @abc.abstractmethod
    def penalty(self) -> Scalar:
        """The a of (G + aI) c = y. For ridge it is the regularization times the total weight."""

    def posterior_variance(self, x: ArrayLike) -> Float[Array, " q"]:
        """K(x, x) − k_xᵀ(G + aI)⁻¹k_x at each input: small where the samples pin f down."""
        points, width = self._checked(x), self._state.space.width
        return jax.device_put(map_pieces(_variance, (self._posterior(), width), points, width))

    def posterior_covariance(self, x: ArrayLike) -> Float[Array, "q q"]:
        """K(x, z) − k_xᵀ(G + aI)⁻¹k_z for each pair of the inputs."""
        return _covariance(self._posterior(), self._checked(x))

    def log_determinant(self) -> Scalar:
        """ln det(I + G / a)."""
        return self._posterior().log_determinant()

    def _require_positive_penalty(self) -> None:
        self._require_usable()
        if not is_traced(self.penalty) and self.penalty == 0:
            raise ValueError("The posterior needs a positive regularization, but this one is 0.")

    def _posterior(self) -> Posterior | Factor:
        self._require_positive_penalty()
        return self._state.posterior(self.kernel, self.penalty)


@compiled
def _variance(operands: tuple[Posterior | Factor, int], points: Array) -> Float[Array, " q"]:
    posterior, width = operands
    return map_rows(posterior.posterior_variance, points, width)


@compiled
def _covariance(posterior: Posterior | Factor, points: Array) -> Float[Array, "q q"]:
    return posterior.posterior_covariance(points)


def explain_ill_conditioned(name: str, value: Parameter, dtype: np.dtype) -> str:
    """The message for a system that cannot be solved."""
    wider = ", or compute in float64" if dtype == np.float32 else ""
    return (
        f"The Gram matrix is too near singular for the {name} {quoted(value)} in {dtype}, or the "
        f"kernel is not positive semi-definite. Raise the {name}, centre and scale the "
        f"inputs{wider}."
    )
