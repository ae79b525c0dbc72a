"""Systems whose stationary laws and mixing constants are known exactly.

They are two finite chains, two with a uniform law on an interval, and two linear ones with Gaussian
noise, which are unbounded and not uniformly ergodic.
"""

import itertools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, ndtr
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import roots_hermitenorm

from ..._core import (
    Parameter,
    Scalar,
    as_float,
    inverse_cholesky,
    is_traced,
    matmul,
    parameter,
    safe_sqrt,
    sample_count,
)
from ..base import GeometricRate
from ..finite.chain import FiniteChain
from ..finite.mixing import squared_norm
from .system import (
    GaussianSystem,
    NotUniformlyErgodic,
    ReversibleSystem,
    UniformLawSystem,
    point_count,
    real,
    real_steps,
    uniform_quadrature,
)

_DOUBLINGS = 48


class FiveState(FiniteChain):
    """Example 2 of Zou, Li and Xu (2012): a fast, irreversible chain on the states 1 to 5.

    Examples:
        >>> mk.catalog.FiveState().target([1, 5]).tolist()
        [14.0, 78.0]
    """

    default_start: ClassVar[float] = 1.0

    def __init__(self) -> None:
        tenths = [
            [2, 2, 2, 2, 2],
            [1, 3, 2, 2, 2],
            [2, 1, 3, 2, 2],
            [2, 2, 1, 3, 2],
            [2, 2, 2, 1, 3],
        ]
        super().__init__(np.array(tenths) / 10, np.arange(1.0, 6.0))

    @staticmethod
    def target(x: ArrayLike) -> Array:
        """The regression function of the example, x² + 10x + 3."""
        values = jnp.asarray(as_float(x, "x"))
        return values**2 + 10 * values + 3


class Insurance(FiniteChain):
    """Example 1 of Zou, Li and Xu (2012): each year an applicant is healthy (0) or ill (1).

    The paper gives no numbers, so the defaults are only illustrative.

    Args:
        fall_ill: The probability that a healthy applicant is ill next year.
        recover: The probability that an ill applicant is healthy next year.
    """

    default_start: ClassVar[float] = 0.0

    def __init__(self, fall_ill: ArrayLike = 0.2, recover: ArrayLike = 0.7) -> None:
        down = parameter(fall_ill, "fall_ill", at_least=0, at_most=1)
        up = parameter(recover, "recover", at_least=0, at_most=1)
        super().__init__([[1 - down, down], [up, 1 - up]], np.array([0.0, 1.0]))


class Bilinear(UniformLawSystem, ReversibleSystem):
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

    def quadrature_chain(self) -> FiniteChain:
        """A chain on the four Gauss-Lobatto nodes that has the same moments up to degree four.

        With the kernel 1 + x x', the online learner has the same mean squared error on both.
        """
        nodes = np.array([-1, -(5**-0.5), 5**-0.5, 1])
        weights = np.array([[1, 5, 5, 1]]) / 12
        return FiniteChain(weights * (1 + self.coupling * np.outer(nodes, nodes)), nodes)

    def _distance(self, steps: Array, start: Array | None) -> Array:
        # After n steps the density has the same form, with coupling 3 (coupling/3)ⁿ.
        size = 1 if start is None else jnp.abs(start)
        return jnp.where(steps == 0, 1, 0.75 * size * self.wasserstein_contraction() ** steps)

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


class Halving(UniformLawSystem, NotUniformlyErgodic):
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


class Autoregression(GaussianSystem, ReversibleSystem, NotUniformlyErgodic):
    """The chain x' = coefficient · x + noise · ξ, with ξ standard normal.

    The defaults are the example of De Scalzi (2025), whose stationary law is standard normal. It
    has a spectral gap, yet from far enough away it is still far from stationary after any number
    of steps. (With a coefficient of 0 the worst-case distances are reported as 1 all the same.)

    Args:
        coefficient: Strictly between -1 and 1.
        noise: The standard deviation of one step, positive.
    """

    coefficient: Parameter
    noise: Parameter
    default_start: ClassVar[float] = 0.0
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def __init__(self, coefficient: ArrayLike = 0.5, noise: ArrayLike = 0.75**0.5) -> None:
        self.coefficient = parameter(coefficient, "coefficient", above=-1, below=1)
        self.noise = parameter(noise, "noise", above=0)

    def _mean(self, x: Array) -> Array:
        return jnp.asarray(self.coefficient, jnp.result_type(x)) * x

    @property
    def _spread(self) -> Scalar:
        return real(self.noise) / jnp.sqrt(1 - real(self.coefficient) ** 2)

    def _typical_interval(self) -> tuple[Any, Any]:
        return -5 * self._spread, 5 * self._spread

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        nodes, weights = _normal_quadrature(point_count(num_points))
        return self._spread * real(nodes), real(weights)

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        return self._spread * jax.random.normal(key, (sample_count(num_samples),))

    def _distance(self, steps: Array, start: Array | None) -> Array:
        if start is None:
            return jnp.ones_like(steps)
        return _normal_distance(self.wasserstein_contraction(), steps, start / self._spread)

    def beta_mixing(self, n: ArrayLike) -> Array:
        # The mean distance over a stationary start, whose two signs are alike.
        starts, weights = uniform_quadrature(0, 8, 128)
        weights = weights * jnp.exp(-(starts**2) / 2)
        distances = jax.vmap(_normal_distance, (None, None, 0), -1)(
            self.wasserstein_contraction(), real_steps(n), starts
        )
        return matmul(distances, weights / weights.sum())

    def wasserstein_contraction(self) -> Scalar:
        return jnp.abs(real(self.coefficient))

    def _wasserstein_distance(self, start: Array | None) -> Scalar:
        if start is None:
            return real(jnp.inf)
        z = start / self._spread
        return self._spread * (z * erf(z / 2**0.5) + (2 / math.pi) ** 0.5 * jnp.exp(-(z**2) / 2))

    def spectral_gap(self) -> Scalar:
        # The eigenvalues are the powers of the coefficient.
        return 1 - jnp.maximum(real(self.coefficient), real(self.coefficient) ** 2)


@jax.jit
def _normal_distance(decay: Scalar, steps: Array, start: Scalar) -> Array:
    """tv(N(r · start, 1 - r²), N(0, 1)) for r = decayⁿ, from where the two densities cross."""
    least = float(jnp.finfo(steps.dtype).eps)
    r = jnp.where(steps == 0, 0.5, jnp.maximum(decay**steps, least))
    z, variance, log_variance = jnp.abs(start), 1 - r**2, jnp.log1p(-(r**2))
    spread = jnp.sqrt(variance)
    upper = (z + spread * jnp.sqrt(z**2 - log_variance)) / r
    lower = (z**2 + variance * log_variance / r**2) / upper
    narrow = ndtr((upper - r * z) / spread) - ndtr((lower - r * z) / spread)
    return jnp.where(steps == 0, 1, jnp.abs(narrow - (ndtr(upper) - ndtr(lower))))


def _normal_quadrature(num_points: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = roots_hermitenorm(num_points)
    return nodes, weights / weights.sum()


class VectorAutoregression(GaussianSystem, NotUniformlyErgodic):
    """The chain x' = matrix @ x + noise · ξ, with ξ a standard normal vector.

    Args:
        matrix: Shape (d, d), with all eigenvalues inside the unit circle. The default is a damped
            rotation of the plane.
        noise: The standard deviation of each coordinate of one step, positive.
    """

    matrix: Parameter
    noise: Parameter

    def __init__(self, matrix: Any = ((0.6, -0.4), (0.4, 0.6)), noise: ArrayLike = 0.5) -> None:
        self.matrix = parameter(matrix, "matrix", max_ndim=2)
        self.noise = parameter(noise, "noise", above=0)
        shape = self.matrix.shape
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"matrix must be square, but has shape {shape}.")
        if not is_traced(self.matrix) and (top := abs(np.linalg.eigvals(self.matrix)).max()) >= 1:
            raise ValueError(
                f"matrix has an eigenvalue of modulus {top:.4g}, so the chain has no stationary "
                "law. All must be below 1."
            )

    @property
    def default_start(self) -> np.ndarray:
        return np.zeros(self.noise_shape)

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return self.matrix.shape[:1]

    def _mean(self, x: Array) -> Array:
        return jnp.sum(jnp.asarray(self.matrix, x.dtype) * x[None, :], axis=1)

    def stationary_covariance(self) -> Float[Array, "d d"]:
        """The covariance of the stationary law, which is normal with mean 0."""
        return real(self.noise) ** 2 * _sum_of_squared_powers(real(self.matrix))

    def _from_standard(self, points: Array) -> Array:
        covariance = self.stationary_covariance()
        return matmul(points, matmul(inverse_cholesky(covariance), covariance))

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        (size,) = self.noise_shape
        per_axis = max(2, round(point_count(num_points) ** (1 / size)))
        if per_axis**size > 16 * max(num_points, 256):
            raise self._unknown(f"integral over {size} dimensions, on so few points,")
        nodes, weights = _normal_quadrature(per_axis)
        grid = np.array(list(itertools.product(range(per_axis), repeat=size)))
        return self._from_standard(real(nodes[grid])), real(weights[grid].prod(axis=1))

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        shape = (sample_count(num_samples, self.noise_shape[0]), *self.noise_shape)
        return self._from_standard(jax.random.normal(key, shape))

    def _distance(self, steps: Array, start: Array | None) -> Array:
        return jnp.ones_like(steps) if start is None else super()._distance(steps, start)

    def wasserstein_contraction(self) -> Scalar:
        return safe_sqrt(squared_norm(real(self.matrix)))

    def _wasserstein_distance(self, start: Array | None) -> Scalar:
        if start is None:
            return real(jnp.inf)
        return jnp.sqrt(jnp.sum(start**2) + jnp.trace(self.stationary_covariance()))


@jax.jit
def _sum_of_squared_powers(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Σ Aᵏ Aᵏᵀ over all k ≥ 0, doubling the number of terms at each round."""

    def double(_: int, partial: tuple[Array, Array]) -> tuple[Array, Array]:
        total, power = partial
        return total + matmul(matmul(power, total), power.T), matmul(power, power)

    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.lax.fori_loop(0, _DOUBLINGS, double, (identity, matrix))[0]
