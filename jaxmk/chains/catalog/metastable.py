"""A chain in the plane that lingers in wells, with slow modes on two timescales."""

from typing import ClassVar

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from ..._core import parameter
from .nonlinear import MapWithGaussianNoise

_CENTER = (0.0, 1 / 3)
# The height and the place of each Gaussian: a hill, the shallow well and the two deep ones.
_BUMPS = ((3.0, _CENTER), (-3.0, (0.0, 5 / 3)), (-5.0, (1.0, 0.0)), (-5.0, (-1.0, 0.0)))


class TripleWell(MapWithGaussianNoise):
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
