"""What the catalog's systems with a continuous state share."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from ..._core import (
    Data,
    Parameter,
    Scalar,
    as_rows,
    compiled,
    default_float,
    is_traced,
    limited_count,
    require_finite,
    sample_count,
)
from ..base import AbstractChain, GeometricRate, as_steps, is_stationary

_MOST_POINTS = 10**6
_MOST_LEGENDRE_POINTS = 10_000  # they come from a dense eigenproblem


class System(AbstractChain):
    """A chain that defines its moments at one state, and has them batched and checked here."""

    @property
    @abc.abstractmethod
    def default_start(self) -> Any:
        """A state to start from."""

    @abc.abstractmethod
    def _mean(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _variance(self, x: Array) -> Array: ...

    def conditional_mean(self, x: ArrayLike) -> Array:
        return _at_each(self._mean, self._as_states(x)).reshape(np.shape(x))

    def conditional_variance(self, x: ArrayLike) -> Array:
        return _at_each(self._variance, self._as_states(x)).reshape(np.shape(x))

    def _as_states(self, x: ArrayLike) -> Data:
        rows, shape = as_rows(x, "x"), np.shape(self.default_start)
        if rows.shape[1] != np.prod(shape):
            raise ValueError(
                f"A state of {type(self).__name__} has shape {shape}, but x has shape "
                f"{np.shape(x)}."
            )
        require_finite(rows, "x")
        return rows.reshape(len(rows), *shape)

    def _as_state(self, value: Any) -> Data:
        state, shape = super()._as_state(value), np.shape(self.default_start)
        name = type(self).__name__
        if state.shape != shape:
            raise ValueError(
                f"A state of {name} has shape {shape}, but x0 has shape {state.shape}."
            )
        if (ends := self.support) and not is_traced(state) and not ends[0] <= state <= ends[1]:
            raise ValueError(f"The states of {name} lie in {list(ends)}, but x0 is {state}.")
        return state

    def tv_distance(
        self, n: ArrayLike, start: ArrayLike | None = None, *, start_distribution: Any = None
    ) -> Array:
        if start is not None and start_distribution is not None:
            raise ValueError("Give either start or start_distribution, and not both.")
        steps = real_steps(n)
        if is_stationary(start_distribution):
            return jnp.zeros_like(steps)
        if start_distribution is not None:
            raise self._unknown("distance from that start_distribution")
        state = None if start is None else jnp.asarray(self._as_state(start), steps.dtype)
        return self._distance(steps, state)

    def _distance(self, steps: Array, start: Array | None) -> Array:
        """The total variation from π after some steps from a state, or from the worst if None."""
        raise self._unknown("distance from stationarity")


class GaussianSystem(System):
    """A step to the conditional mean, plus Gaussian noise of one size in each coordinate."""

    noise: eqx.AbstractVar[Parameter]

    def step(self, x: Array, u: Array) -> Array:
        return self._mean(x) + jnp.asarray(self.noise, jnp.result_type(x)) * ndtri(u)

    def _variance(self, x: Array) -> Array:
        return jnp.full_like(x, jnp.asarray(self.noise, x.dtype) ** 2)

    def noise_scale(self) -> Scalar:
        return real(self.noise)


class UniformLawSystem(System):
    """A system whose stationary law is uniform on its support."""

    support: ClassVar[tuple[float, float]]

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return uniform_quadrature(*self.support, num_points)

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        return jax.random.uniform(key, (sample_count(num_samples),), float, *self.support)


class ReversibleSystem(System):
    """A reversible system whose eigenvalues are powers of one number, or else 0.

    That number's modulus is its Wasserstein contraction, and gives its gaps.
    """

    def absolute_spectral_gap(self) -> Scalar:
        return 1 - self.wasserstein_contraction()

    def pseudo_spectral_gap(self) -> Scalar:
        return 1 - self.wasserstein_contraction() ** 2


class NotUniformlyErgodic(System):
    """A system in which some pairs of starts can be told apart after any number of steps."""

    def dobrushin(self, n: ArrayLike = 1) -> Array:
        return jnp.ones_like(real_steps(n))

    def doeblin_mass(self, n: ArrayLike = 1) -> Array:
        return jnp.zeros_like(real_steps(n))

    def tv_rate(self) -> GeometricRate:
        return GeometricRate(real(1), real(1))

    def holder_rate(self, start: ArrayLike | None = None, exponent: float = 1.0) -> GeometricRate:
        state = None if start is None else real(self._as_state(start))
        distance = self._wasserstein_distance(state)
        return GeometricRate.from_contraction(self.wasserstein_contraction(), distance, exponent)

    @abc.abstractmethod
    def _wasserstein_distance(self, start: Array | None) -> Scalar:
        """A bound on W₁ from a state, or from the worst one, to the stationary law."""


@compiled
def _at_each(moment: Any, states: Array) -> Array:
    return jax.vmap(moment)(states)


def real(value: Any) -> Array:
    """A value in JAX's default floating dtype."""
    return jnp.asarray(value, default_float())


def real_steps(n: Any) -> Array:
    """Checked numbers of steps, in JAX's default floating dtype."""
    return real(as_steps(n).astype(default_float()))


def point_count(num_points: int) -> int:
    """The size of a quadrature rule, within its limit."""
    return limited_count(num_points, "num_points", _MOST_POINTS)


def uniform_quadrature(low: float, high: float, num_points: int) -> tuple[Array, Array]:
    """Gauss-Legendre points and weights for the uniform law on an interval."""
    size = limited_count(num_points, "num_points", _MOST_LEGENDRE_POINTS)
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return real(low + (high - low) * (nodes + 1) / 2), real(weights / 2)
