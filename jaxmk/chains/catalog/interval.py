"""Two chains with a uniform stationary law, and every constant in closed form."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from ..._core import Parameter, Scalar, parameter, sample_count
from ..base import GeometricRate
from ..finite import FiniteChain
from .system import NonUniformSystem, System, real, real_steps, uniform_quadrature


class Bilinear(System):
    """The chain on [-1, 1] with transition density (1 + coupling · x x')/2.

    It is reversible and uniformly ergodic, its stationary law is uniform, and its conditional mean
    is coupling · x/3.

    Args:
        coupling: In [-1, 1].

    Examples:
        >>> [round(float(constant), 6) for constant in mk.catalog.Bilinear().tv_rate()]
        [0.75, 0.3]
    """

    coupling: Parameter
    default_start: ClassVar[float] = 1.0
    support: ClassVar[tuple[float, float]] = (-1.0, 1.0)

    def __init__(self, coupling: ArrayLike = 0.9) -> None:
        self.coupling = parameter(coupling, "coupling", at_least=-1, at_most=1)

    def step(self, x: Array, u: Array) -> Array:
        # The root of the quadratic distribution function, in a form that allows a tilt of 0.
        tilt = 3 * self._mean(x)
        root = (4 * u + tilt - 2) / (1 + jnp.sqrt((1 - tilt) ** 2 + 4 * tilt * u))
        return jnp.clip(root, -1, 1)

    def _mean(self, x: Array) -> Array:
        return jnp.asarray(self.coupling, jnp.result_type(x)) * x / 3

    def _variance(self, x: Array) -> Array:
        return 1 / 3 - self._mean(x) ** 2

    def noise_scale(self) -> Scalar:
        return real(1)

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return uniform_quadrature(-1, 1, num_points)

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        return jax.random.uniform(key, (sample_count(num_samples),), minval=-1, maxval=1)

    def quadrature_chain(self) -> FiniteChain:
        """A chain on the four Gauss-Lobatto nodes that has the same moments up to degree four.

        With the kernel 1 + x x', the online learner has the same mean squared error on both.
        """
        nodes = np.array([-1, -(5**-0.5), 5**-0.5, 1])
        weights = np.array([[1, 5, 5, 1]]) / 12
        return FiniteChain(weights * (1 + self.coupling * np.outer(nodes, nodes)), nodes)

    def _distance(self, steps: Array, start: Array | None) -> Array:
        # After n steps the density has the same form, with coupling 3 (coupling/3)ⁿ.
        reach = 1 if start is None else jnp.abs(start)
        return jnp.where(steps == 0, 1, 0.75 * reach * self.wasserstein_contraction() ** steps)

    def dobrushin(self, n: ArrayLike = 1) -> Array:
        return jnp.minimum(2 * self.tv_distance(n), 1)

    def doeblin_mass(self, n: ArrayLike = 1) -> Array:
        return 1 - self.dobrushin(n)

    def beta_mixing(self, n: ArrayLike) -> Array:
        return self.tv_distance(n, 0.5)  # the mean of |x| under the stationary law

    def tv_rate(self) -> GeometricRate:
        return GeometricRate(real(0.75), self.wasserstein_contraction())

    def wasserstein_contraction(self) -> Scalar:
        return jnp.abs(real(self.coupling)) / 3

    def spectral_gap(self) -> Scalar:
        return 1 - jnp.maximum(real(self.coupling), 0) / 3

    def absolute_spectral_gap(self) -> Scalar:
        return 1 - self.wasserstein_contraction()

    def pseudo_spectral_gap(self) -> Scalar:
        return 1 - self.wasserstein_contraction() ** 2


class Halving(NonUniformSystem):
    """The chain x' = (x + coin)/2 on [0, 1], with a fair coin of 0 or 1.

    From any state its law stays on finitely many points, so it never nears the uniform law in
    total variation. It does in the Wasserstein distance, which halves at each step, and that is
    enough for the results of De Scalzi (2025).

    Examples:
        >>> chain = mk.catalog.Halving()
        >>> float(chain.tv_distance(50)), float(chain.holder_rate().rate)
        (1.0, 0.5)
    """

    default_start: ClassVar[float] = 0.0
    support: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def step(self, x: Array, u: Array) -> Array:
        return jnp.where(u < 0.5, x, x + 1) / 2

    def _mean(self, x: Array) -> Array:
        return x / 2 + 0.25

    def _variance(self, x: Array) -> Array:
        return jnp.full_like(x, 1 / 16)

    def noise_scale(self) -> Scalar:
        return real(0.25)

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return uniform_quadrature(0, 1, num_points)

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        return jax.random.uniform(key, (sample_count(num_samples),))

    def _distance(self, steps: Array, start: Array | None) -> Array:
        return jnp.ones_like(steps)

    def beta_mixing(self, n: ArrayLike) -> Array:
        return jnp.ones_like(real_steps(n))

    def wasserstein_contraction(self) -> Scalar:
        return real(0.5)

    def _wasserstein_distance(self, start: Array | None) -> Scalar:
        return real(0.5) if start is None else (start**2 + (1 - start) ** 2) / 2

    def spectral_gap(self) -> Scalar:
        return real(0)  # each state determines the one before, so the adjoint is an isometry

    def absolute_spectral_gap(self) -> Scalar:
        return real(0)

    def pseudo_spectral_gap(self) -> Scalar:
        return real(0)
