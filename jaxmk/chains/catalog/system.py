"""What the catalog's systems with a continuous state share."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from ..._core import (
    Data,
    Scalar,
    as_rows,
    compiled,
    default_float,
    is_traced,
    limited_count,
    require_finite,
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
        if (
            self.support
            and not is_traced(state)
            and not self.support[0] <= state <= self.support[1]
        ):
            raise ValueError(
                f"The states of {name} lie in {list(self.support)}, but x0 is {state}."
            )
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
        raise self._unknown("distance from stationarity")


class NonUniformSystem(System):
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
    return real(as_steps(n).astype(default_float()))


def point_count(num_points: int) -> int:
    """The size of a quadrature rule, within its limit."""
    return limited_count(num_points, "num_points", _MOST_POINTS)


def uniform_quadrature(low: float, high: float, num_points: int) -> tuple[Array, Array]:
    """Gauss-Legendre points and weights for the uniform law on an interval."""
    size = limited_count(num_points, "num_points", _MOST_LEGENDRE_POINTS)
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return real(low + (high - low) * (nodes + 1) / 2), real(weights / 2)
