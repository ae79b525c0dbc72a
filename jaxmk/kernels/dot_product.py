"""Kernels that depend on an inner product alone: that of the points, or of their features."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, Parameter, Scalar, as_pytree_function, count, is_traced, parameter
from .base import Kernel, Point, sum_over_inputs


def _inner_product(x: Point, z: Point) -> Scalar:
    """⟨x, z⟩."""
    return sum_over_inputs(jnp.multiply, x, z)


class Linear(Kernel):
    """offset + ⟨x, z⟩. A positive offset gives the model an intercept."""

    offset: Parameter

    def __init__(self, offset: ArrayLike = 0.0) -> None:
        self.offset = parameter(offset, "offset", at_least=0)

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return jnp.asarray(self.offset, x.dtype) + _inner_product(x, z)


class Polynomial(Kernel):
    """(offset + ⟨x, z⟩)^degree, for a whole degree of at least 1."""

    degree: int = eqx.field(static=True)
    offset: Parameter

    def __init__(self, degree: int = 2, offset: ArrayLike = 1.0) -> None:
        self.degree = count(degree, "degree")
        self.offset = parameter(offset, "offset", at_least=0)

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return (jnp.asarray(self.offset, x.dtype) + _inner_product(x, z)) ** self.degree


class GeometricSeries(Kernel):
    """1 / (1 − scale² ⟨x, z⟩), the sum of all powers of scale² ⟨x, z⟩.

    It is defined for points shorter than 1 / scale. Other points are an error, or give NaN under
    a trace, which a fit reports in its status.
    """

    scale: Parameter

    def __init__(self, scale: ArrayLike = 0.5) -> None:
        self.scale = parameter(scale, "scale", above=0)

    def evaluate(self, x: Point, z: Point) -> Scalar:
        ratio = jnp.asarray(self.scale, x.dtype) ** 2 * _inner_product(x, z)
        return jnp.where(jnp.abs(ratio) < 1, 1 / (1 - ratio), jnp.nan)

    def check_domain(self, points: Float[Data, "n d"]) -> None:
        if is_traced(self, points):
            return
        lengths = np.linalg.norm(points, axis=1)
        outside = np.flatnonzero(lengths * float(self.scale) >= 1)
        if outside.size:
            raise ValueError(
                f"GeometricSeries needs points shorter than 1 / scale = {1 / float(self.scale):g}, "
                f"but row {outside[0]} has length {lengths[outside[0]]:g}. Lower the scale."
            )


class FromFeatures(Kernel):
    """⟨φ(x), φ(z)⟩ for a feature map φ.

    Args:
        feature_map: A JAX function from a point of shape (d,) to its features. A scalar state
            arrives with shape (1,).

    Examples:
        >>> kernel = mk.kernels.FromFeatures(lambda x: jnp.concatenate([x, x**2]))
        >>> float(kernel(2.0, 3.0))
        42.0
    """

    feature_map: Callable[[Point], Array]

    def __init__(self, feature_map: Callable[[Point], Array]) -> None:
        self.feature_map = as_pytree_function(feature_map, "feature_map")

    def evaluate(self, x: Point, z: Point) -> Scalar:
        left, right = (jnp.asarray(self.feature_map(point), x.dtype).ravel() for point in (x, z))
        return _inner_product(left, right)
