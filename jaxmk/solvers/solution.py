"""What a model keeps of a fit: a function's coordinates in a space."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core import Data, Module, Scalar, compiled
from ..kernels import Kernel
from .expansion import Expansion
from .products import apply_kernel, map_pieces
from .spaces import Coordinates, Space


class Solution(Module):
    """A function with a column for each output. The kernel stays with the learner."""

    space: Space
    coordinates: Coordinates

    def kernel_error(self, kernel: Kernel) -> Scalar:
        """The largest error in an entry of the Gram matrix that was used."""
        return self.space.error

    @property
    def iterations(self) -> tuple[Int[Array, ""], Scalar] | None:
        """The number of steps of an iterative solver, and its relative residual."""
        return None

    def values(self, kernel: Kernel, points: Float[Array, "q d"]) -> Float[Array, "q m"]:
        """The function at some points, inside compiled code."""
        space, coefficients = self.space, self.space.coefficients(self.coordinates)
        return apply_kernel(kernel, points, jnp.asarray(space.centers), coefficients, space.rank)

    def predict(self, kernel: Kernel, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        """The function at any number of concrete or traced points."""
        return map_pieces(_values, (self, kernel), points, self.space.width)

    def expansion(self, kernel: Kernel) -> Expansion:
        """The function as Σ c_i K(x_i, ·)."""
        space = self.space
        return Expansion(kernel, space.centers, space.coefficients(self.coordinates), space.rank)

    def whole_expansion(self, kernel: Kernel) -> Expansion:
        """The same, but equal to `predict` away from the samples too. It may have n centres."""
        return self.expansion(kernel)

    def norm(self, kernel: Kernel) -> Scalar:
        """The function's RKHS norm."""
        return self.space.norm(kernel, self.coordinates)


@compiled
def _values(operands: tuple[Solution, Kernel], points: Float[Array, "q d"]) -> Float[Array, "q m"]:
    solution, kernel = operands
    return solution.values(kernel, points)
