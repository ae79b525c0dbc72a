"""Nonlinear maps with noise. Their moments are exact; their stationary laws have no closed form."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from ..._core import Parameter, Scalar, parameter
from .system import GaussianSystem, System, real

_LORENZ_SUBSTEPS = 5
_CENTER = (0.0, 1 / 3)
# The height and the place of each Gaussian: a hill, the shallow well and the two deep ones.
_BUMPS = ((3.0, _CENTER), (-3.0, (0.0, 5 / 3)), (-5.0, (1.0, 0.0)), (-5.0, (-1.0, 0.0)))


class NoisyLogistic(System):
    """The chain x' = (1 - noise) · growth · x(1 - x) + noise · u on [0, 1], with u uniform.

    Args:
        growth: In [0, 4].
        noise: The share of the next state that is random, in (0, 1].
    """

    growth: Parameter
    noise: Parameter
    default_start: ClassVar[float] = 0.3
    support: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def __init__(self, growth: ArrayLike = 3.8, noise: ArrayLike = 0.1) -> None:
        self.growth = parameter(growth, "growth", at_least=0, at_most=4)
        self.noise = parameter(noise, "noise", above=0, at_most=1)

    def step(self, x: Array, u: Array) -> Array:
        growth, noise = (jnp.asarray(p, jnp.result_type(x)) for p in (self.growth, self.noise))
        return (1 - noise) * growth * x * (1 - x) + noise * u

    def _mean(self, x: Array) -> Array:
        return self.step(x, jnp.full_like(x, 0.5))

    def _variance(self, x: Array) -> Array:
        return jnp.asarray(self.noise, x.dtype) ** 2 / 12

    def noise_scale(self) -> Scalar:
        return real(self.noise) / 12**0.5  # a uniform law is sub-Gaussian with its own variance

    def wasserstein_contraction(self) -> Scalar:
        return (1 - real(self.noise)) * real(self.growth)


class _NoisyFlow(GaussianSystem):
    """A differential equation followed for one time step, plus Gaussian noise."""

    step_size: Parameter
    noise: Parameter


class DoubleWell(_NoisyFlow):
    """The metastable chain x' = (1 + h) x/(1 + h x²) + noise · ξ, with ξ standard normal.

    This is a semi-implicit step of size h down the potential (x² - 1)²/4, which unlike Euler's
    step cannot diverge. The chain lingers near -1 or 1: the less noise, the longer.

    Args:
        step_size: h, positive.
        noise: The standard deviation of one step, positive.
    """

    default_start: ClassVar[float] = 1.0
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def __init__(self, step_size: ArrayLike = 0.25, noise: ArrayLike = 0.25) -> None:
        self.step_size = parameter(step_size, "step_size", above=0)
        self.noise = parameter(noise, "noise", above=0)

    def _mean(self, x: Array) -> Array:
        h = jnp.asarray(self.step_size, jnp.result_type(x))
        return (1 + h) * x / (1 + h * x**2)

    def _typical_interval(self) -> tuple[Any, Any]:
        largest_mean = (1 + self.step_size) / (2 * self.step_size**0.5)
        return -largest_mean - 4 * self.noise, largest_mean + 4 * self.noise

    def wasserstein_contraction(self) -> Scalar:
        return 1 + real(self.step_size)


class Lorenz(_NoisyFlow):
    """The Lorenz-63 flow (10, 28, 8/3) over one time step, plus noise · ξ with ξ standard normal.

    Args:
        step_size: The time between states, in (0, 0.25]. Five Runge-Kutta steps cover it.
        noise: The standard deviation added to each of the three coordinates, at least 0.
    """

    default_start: ClassVar[tuple[float, ...]] = (-5.0, -7.0, 20.0)
    noise_shape: ClassVar[tuple[int, ...]] = (3,)

    def __init__(self, step_size: ArrayLike = 0.05, noise: ArrayLike = 0.5) -> None:
        self.step_size = parameter(step_size, "step_size", above=0, at_most=0.25)
        self.noise = parameter(noise, "noise", at_least=0)

    def _mean(self, x: Array) -> Array:
        h = jnp.asarray(self.step_size, x.dtype) / _LORENZ_SUBSTEPS

        def runge_kutta(_: int, point: Array) -> Array:
            first = _lorenz_velocity(point)
            second = _lorenz_velocity(point + h / 2 * first)
            third = _lorenz_velocity(point + h / 2 * second)
            fourth = _lorenz_velocity(point + h * third)
            return point + h / 6 * (first + 2 * second + 2 * third + fourth)

        return jax.lax.fori_loop(0, _LORENZ_SUBSTEPS, runge_kutta, x)


def _lorenz_velocity(point: Array) -> Array:
    x, y, z = point
    return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


class TripleWell(_NoisyFlow):
    """A noisy step down a potential with deep wells near (±1, 0) and a shallow one near (0, 1.5).

    The potential is that of Metzner, Schütte and Vanden-Eijnden (2006): a term a · exp(−‖x − c‖²)
    for each well and for a hill between them, inside walls of (x₁⁴ + (x₂ − 1/3)⁴)/5. The step is
    semi-implicit in the walls, so it cannot diverge. The noise is Gaussian.

    Args:
        step_size: The time between states, in (0, 0.2].
        noise: The standard deviation of one step in each coordinate, positive.
    """

    default_start: ClassVar[tuple[float, ...]] = (-1.0, 0.0)
    noise_shape: ClassVar[tuple[int, ...]] = (2,)

    def __init__(self, step_size: ArrayLike = 0.05, noise: ArrayLike = 0.25) -> None:
        self.step_size = parameter(step_size, "step_size", above=0, at_most=0.2)
        self.noise = parameter(noise, "noise", above=0)

    def _mean(self, x: Array) -> Array:
        h, center = jnp.asarray(self.step_size, x.dtype), jnp.asarray(_CENTER, x.dtype)
        moved = x - center
        for height, place in _BUMPS:
            offset = x - jnp.asarray(place, x.dtype)
            moved += 2 * h * height * offset * jnp.exp(-(offset**2).sum())
        return center + moved / (1 + 0.8 * h * (x - center) ** 2)
