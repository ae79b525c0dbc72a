"""Systems that take an action, on which to try identification and control."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from jaxtyping import Array

from ..._core import Parameter, parameter, safe_sqrt
from ..controlled import AbstractControlledChain


class Pendulum(AbstractControlledChain):
    """Gymnasium's pendulum, whose state is the angle θ from upright, in [−π, π), and its speed ω.

    ω′ = clip(ω + 0.05 (15 sin θ + 3a) + noise · ξ, −8, 8) and θ′ = θ + 0.05 ω′, with ξ standard
    normal. The torque a is clipped to [−2, 2], too little to lift it without swinging.

    Args:
        noise: The standard deviation of a step's change in speed, at least 0.
    """

    noise: Parameter
    default_start: ClassVar[tuple[float, float]] = (-math.pi, 0.0)

    def __init__(self, noise: ArrayLike = 0.0) -> None:
        self.noise = parameter(noise, "noise", at_least=0)

    def step(self, x: Array, a: Array, u: Array) -> Array:
        angle, speed = x
        push = 0.05 * (15 * jnp.sin(angle) + 3 * jnp.clip(a, -2, 2))
        speed = jnp.clip(speed + push + jnp.asarray(self.noise, x.dtype) * ndtri(u), -8, 8)
        return jnp.stack([(angle + 0.05 * speed + math.pi) % (2 * math.pi) - math.pi, speed])


class Tank(AbstractControlledChain):
    """The level of a tank that a pump fills and an open outlet drains, by Torricelli's law.

    x′ = clip(x + a − outflow · √x + noise · ξ, 0, 10), with ξ standard normal. So it may run dry or
    overflow. By default an inflow a of 0.5 holds the level at 4.

    Args:
        outflow: What drains in one step from a level of 1, positive.
        noise: The standard deviation of one step, at least 0.
    """

    outflow: Parameter
    noise: Parameter
    default_start: ClassVar[float] = 4.0

    def __init__(self, outflow: ArrayLike = 0.25, noise: ArrayLike = 0.05) -> None:
        self.outflow = parameter(outflow, "outflow", above=0)
        self.noise = parameter(noise, "noise", at_least=0)

    def step(self, x: Array, a: Array, u: Array) -> Array:
        outflow, noise = (jnp.asarray(p, jnp.result_type(x)) for p in (self.outflow, self.noise))
        return jnp.clip(x + a - outflow * safe_sqrt(x) + noise * ndtri(u), 0, 10)
