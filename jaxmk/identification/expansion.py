"""The function that every identified model is made of: a linear map plus Gaussian bumps."""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import Data, matmul


def library_of(array: Data) -> ModuleType:
    """NumPy for its own arrays, as in a fit, and `jax.numpy` for any other, as in a chain."""
    return np if isinstance(array, np.ndarray) else jnp


def product(left: Data, right: Data) -> Data:
    """`left @ right` at full precision: in NumPy for concrete arrays, and else in JAX."""
    is_numpy = isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    return left @ right if is_numpy else matmul(left, right)


class Pursuit(NamedTuple):
    """f(v) = [v, 1] @ linear + exp(−½ ([v, 1] @ projections)²) @ weights.

    Each term is a Gaussian kernel between one landmark and a projection of v of its own, as in
    projection pursuit (Friedman and Stuetzle 1981). A column of `projections` holds the direction
    over the lengthscale, and then minus the landmark. One projection for all landmarks would have
    to find every nonlinearity of a plant within its three or four dimensions.
    """

    linear: Float[Data, "d+1 o"]
    weights: Float[Data, "k o"]
    projections: Float[Data, "d+1 k"]

    @classmethod
    def affine(cls, linear: Float[Data, "d+1 o"]) -> "Pursuit":
        """The expansion with no landmarks."""
        return cls(linear, np.zeros((0, linear.shape[1])), np.zeros((len(linear), 0)))

    def with_landmarks(self, count: int, rng: np.random.Generator) -> "Pursuit":
        """The linear part, plus bumps of weight 0 in random directions of standardised points."""
        size = len(self.linear) - 1
        directions = rng.normal(size=(size, count)) * rng.exponential(size=(size, count))
        directions *= rng.uniform(0.4, 1.6, count) / np.linalg.norm(directions, axis=0)
        projections = np.vstack([directions, rng.uniform(-1.5, 1.5, count)])
        return Pursuit(self.linear, np.zeros((count, self.linear.shape[1])), projections)

    def bumps(self, points: Float[Data, "n d+1"]) -> tuple[Float[Data, "n k"], Float[Data, "n k"]]:
        """Each Gaussian, and its derivative along its projection, at points that end in a 1."""
        distances = product(points, self.projections)
        values = library_of(distances).exp(-0.5 * distances**2)
        return values, -distances * values

    def __call__(self, points: Float[Data, "n d+1"]) -> Float[Data, "n o"]:
        return product(points, self.linear) + product(self.bumps(points)[0], self.weights)

    def jacobian(self, slopes: Float[Data, "n k"], size: int) -> Float[Data, "n o size"]:
        """The derivatives in the first `size` coordinates, where the bumps have these slopes."""
        outputs = self.linear.shape[1]
        terms = self.weights[:, :, None] * self.projections[:size].T[:, None, :]
        bent = product(slopes, terms.reshape(len(terms), outputs * size))
        return self.linear[:size].T[None] + bent.reshape(len(slopes), outputs, size)


def with_ones(points: Float[Data, "n d"]) -> Float[Data, "n d+1"]:
    """The points with a last coordinate of 1, for the intercept."""
    xp = library_of(points)
    return xp.concatenate([points, xp.ones((len(points), 1), points.dtype)], axis=1)


def least_squares(x: Float[Data, "n d"], y: Float[Data, "n m"], penalty: float = 0) -> np.ndarray:
    """The coefficients of y on x, with at least enough ridge for columns that repeat each other."""
    gram = x.T @ x
    return np.linalg.solve(
        gram + (penalty + 1e-13 * (np.trace(gram) + 1)) * np.eye(len(gram)), x.T @ y
    )


def stabilizing_factor(transition: Float[Data, "n n"]) -> float:
    """The factor that reflects a matrix's spectral radius into the unit disc, or else 1."""
    return float(np.abs(np.linalg.eigvals(transition)).max(initial=1.0) ** -2)


class Extended(NamedTuple):
    """An expansion within a box around the data, continued outside it by a stable linear map.

    So f(v) − v @ slope is bounded, and a run with bounded inputs cannot explode, whatever wide
    Gaussians with large weights would do far from the data.
    """

    expansion: Pursuit
    lower: Float[Data, " d"]
    upper: Float[Data, " d"]
    slope: Float[Data, "d o"]

    @classmethod
    def around(cls, expansion: Pursuit, points: Float[Data, "n d"], margin: float) -> "Extended":
        """With the points' box, widened by a share of its sides, and the best slope on them."""
        lower, upper, rows = points.min(axis=0), points.max(axis=0), with_ones(points)
        bent = least_squares(rows, expansion.bumps(rows)[0] @ expansion.weights)
        room = margin * (upper - lower)
        return cls(expansion, lower - room, upper + room, (expansion.linear + bent)[:-1])

    def _inside(self, points: Float[Data, "n d"]) -> Float[Data, "n d"]:
        xp = library_of(points)
        return xp.minimum(xp.maximum(points, self.lower[None]), self.upper[None])

    def __call__(self, points: Float[Data, "n d"]) -> Float[Data, "n o"]:
        inside = self._inside(points)
        return self.expansion(with_ones(inside)) + product(points - inside, self.slope)

    def jacobian(self, points: Float[Data, "n d"], size: int) -> Float[Data, "n o size"]:
        """The derivatives in the first `size` coordinates."""
        inside = self._inside(points)
        within = self.expansion.jacobian(self.expansion.bumps(with_ones(inside))[1], size)
        is_inside = (inside == points)[:, None, :size]
        return library_of(within).where(is_inside, within, self.slope[:size].T[None])
