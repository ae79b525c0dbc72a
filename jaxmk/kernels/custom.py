"""Kernels made from a user's own function."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from .._core import Scalar, as_pytree_function
from .base import Kernel, Point
from .dot_product import inner_product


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
        return inner_product(left, right)


class FromFunction(Kernel):
    """A kernel given as a function, which the caller promises is positive semi-definite.

    Args:
        function: A JAX function from two points of shape (d,) to one number. A scalar state
            arrives with shape (1,).

    Examples:
        >>> float(mk.kernels.FromFunction(jnp.minimum)(0.25, 0.75))
        0.25
    """

    function: Callable[[Point, Point], Array]

    def __init__(self, function: Callable[[Point, Point], Array]) -> None:
        self.function = as_pytree_function(function, "function")

    def evaluate(self, x: Point, z: Point) -> Scalar:
        value = jnp.asarray(self.function(x, z), x.dtype)
        if value.size != 1:
            raise ValueError(
                f"A kernel function must return one number, but returned shape {value.shape} "
                f"for two points of shape {x.shape}."
            )
        return value.reshape(())
