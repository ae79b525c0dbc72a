"""Kernels that depend on the difference of their points alone."""

import math

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._core import Parameter, Scalar, parameter, safe_sqrt
from .base import Kernel, Point, sum_over_inputs


def _reciprocal_per_input(value: Parameter, name: str, point: Point) -> Point:
    if jnp.shape(value) not in ((), (1,), point.shape):
        raise ValueError(
            f"{name} has shape {jnp.shape(value)}, but the points have {len(point)} inputs. "
            "Give one number, or one for each input."
        )
    return jnp.broadcast_to(1 / jnp.asarray(value, point.dtype), point.shape)


class _Radial(Kernel):
    lengthscale: Parameter

    def __init__(self, lengthscale: ArrayLike = 1.0) -> None:
        self.lengthscale = parameter(lengthscale, "lengthscale", above=0, max_ndim=1)

    def _resolution(self, num_inputs: int) -> Parameter:
        return np.asarray(self.lengthscale)

    def _inverse_lengthscales(self, like: Point) -> Point:
        return _reciprocal_per_input(self.lengthscale, "lengthscale", like)

    def _squared_distance(self, x: Point, z: Point) -> Scalar:
        # Subtract first. Expanding the square is twice as fast, but like scaling first it loses the
        # digits of points that lie far from 0.
        scale = self._inverse_lengthscales(x)
        if not jnp.ndim(self.lengthscale):
            return sum_over_inputs(lambda a, b: (a - b) ** 2, x, z) * scale[0] ** 2
        return sum_over_inputs(lambda a, b, s: ((a - b) * s) ** 2, x, z, scale)

    def _distance(self, x: Point, z: Point) -> Scalar:
        if len(x) == 1:
            return jnp.abs(x[0] - z[0]) * self._inverse_lengthscales(x)[0]
        return safe_sqrt(self._squared_distance(x, z))


class Gaussian(_Radial):
    """exp(−h²/2), where h is the Euclidean length of (x − z) / lengthscale.

    Args:
        lengthscale: One positive number, or one for each input.

    Examples:
        >>> round(float(mk.kernels.Gaussian(lengthscale=1.0)(0.0, 0.5)), 6)
        0.882497
    """

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return jnp.exp(-0.5 * self._squared_distance(x, z))


class Laplacian(_Radial):
    """exp(−h), where h is the Euclidean length of (x − z) / lengthscale.

    Args:
        lengthscale: One positive number, or one for each input.
    """

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return jnp.exp(-self._distance(x, z))


class Matern32(_Radial):
    """(1 + √3 h) exp(−√3 h), where h is the Euclidean length of (x − z) / lengthscale.

    Args:
        lengthscale: One positive number, or one for each input.
    """

    def evaluate(self, x: Point, z: Point) -> Scalar:
        scaled = math.sqrt(3) * self._distance(x, z)
        return (1 + scaled) * jnp.exp(-scaled)


class Matern52(_Radial):
    """(1 + √5 h + 5h²/3) exp(−√5 h), where h is the Euclidean length of (x − z) / lengthscale.

    Args:
        lengthscale: One positive number, or one for each input.
    """

    def evaluate(self, x: Point, z: Point) -> Scalar:
        scaled = math.sqrt(5) * self._distance(x, z)
        return (1 + scaled + scaled**2 / 3) * jnp.exp(-scaled)


class Periodic(Kernel):
    """exp(−2 Σ_k sin²(π (x_k − z_k) / period_k) / lengthscale_k²).

    Args:
        period: One positive number, or one for each input.
        lengthscale: One positive number, or one for each input.
    """

    period: Parameter
    lengthscale: Parameter

    def __init__(self, period: ArrayLike = 1.0, lengthscale: ArrayLike = 1.0) -> None:
        self.period = parameter(period, "period", above=0, max_ndim=1)
        self.lengthscale = parameter(lengthscale, "lengthscale", above=0, max_ndim=1)

    def _resolution(self, num_inputs: int) -> Parameter:
        return np.asarray(self.period) * np.minimum(self.lengthscale, 1) / (2 * np.pi)

    def evaluate(self, x: Point, z: Point) -> Scalar:
        frequency = jnp.pi * _reciprocal_per_input(self.period, "period", x)
        scale = _reciprocal_per_input(self.lengthscale, "lengthscale", x)
        total = sum_over_inputs(
            lambda a, b, f, s: (jnp.sin((a - b) * f) * s) ** 2, x, z, frequency, scale
        )
        return jnp.exp(-2 * total)


class Delta(Kernel):
    """1 where the points are equal and 0 elsewhere: a separate value for each state."""

    def _resolution(self, num_inputs: int) -> Parameter:
        return np.float64(1)  # states are mostly numbered

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return jnp.all(x == z).astype(x.dtype)
