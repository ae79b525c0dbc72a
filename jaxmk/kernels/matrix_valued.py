"""Kernels whose values are matrices, so that the outputs of a vector target inform each other."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import Data, Parameter, Scalar, as_pytree_function, count, is_traced, parameter
from .base import Kernel, PairFunction, Point, require_kernel


class MatrixKernel(PairFunction):
    """A kernel whose value is an m × m matrix, for `KernelSGD` and `KernelRidge`.

    A function in its space is Σ K(·, x_i) c_i with vectors c_i. `gram` has shape (n, k, m, m).
    Subclasses define `evaluate` and set `num_outputs`.
    """

    num_outputs: int = eqx.field(static=True)

    @abc.abstractmethod
    def evaluate(self, x: Point, z: Point) -> Float[Array, "m m"]:
        """K(x, z) for two vectors of the same length and dtype, without checks."""

    def _entry(self, x: Point, z: Point, row: Int[Array, ""], column: Int[Array, ""]) -> Scalar:
        return self.evaluate(x, z)[row, column]


class Separable(MatrixKernel):
    """kernel(x, z) · coupling.

    Args:
        kernel: A scalar kernel.
        coupling: A symmetric positive semi-definite m × m matrix: how alike the outputs are.

    Examples:
        >>> kernel = mk.kernels.Separable(mk.kernels.Linear(), [[2.0, 1.0], [1.0, 2.0]])
        >>> kernel(1.0, 3.0).tolist()
        [[6.0, 3.0], [3.0, 6.0]]
    """

    kernel: Kernel
    coupling: Parameter

    def __init__(self, kernel: Kernel, coupling: ArrayLike) -> None:
        self.kernel = require_kernel(kernel)
        self.coupling = matrix = parameter(coupling, "coupling", max_ndim=2)
        if matrix.ndim != 2 or matrix.shape != matrix.T.shape:
            raise ValueError(f"coupling must be a square matrix, but has shape {matrix.shape}.")
        self.num_outputs = matrix.shape[0]
        if not is_traced(matrix):
            slack = 1e-6 * np.abs(matrix).max()
            if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
                raise ValueError("coupling must be symmetric and positive semi-definite.")

    def _coupling_as(self, dtype: np.dtype) -> Float[Array, "m m"]:
        """The coupling's symmetric part, so that its gradient is symmetric too."""
        matrix = jnp.asarray(self.coupling, dtype)
        return (matrix + matrix.T) / 2

    def evaluate(self, x: Point, z: Point) -> Float[Array, "m m"]:
        return self.kernel.evaluate(x, z) * self._coupling_as(x.dtype)

    def _entry(self, x: Point, z: Point, row: Int[Array, ""], column: Int[Array, ""]) -> Scalar:
        return self.kernel.evaluate(x, z) * self._coupling_as(x.dtype)[row, column]

    def check_domain(self, points: Float[Data, "n d"]) -> None:
        self.kernel.check_domain(points)


class FromMatrixFunction(MatrixKernel):
    """A matrix-valued kernel given as a function, which the caller promises is one.

    Args:
        function: A JAX function from two points of shape (d,) to an m × m matrix, with
            function(x, z) the transpose of function(z, x).
        num_outputs: m.
    """

    function: Callable[[Point, Point], Array]

    def __init__(self, function: Callable[[Point, Point], Array], num_outputs: int) -> None:
        self.function = as_pytree_function(function, "function")
        self.num_outputs = count(num_outputs, "num_outputs")

    def evaluate(self, x: Point, z: Point) -> Float[Array, "m m"]:
        value = jnp.asarray(self.function(x, z), x.dtype)
        if value.shape != (self.num_outputs,) * 2:
            raise ValueError(
                f"The kernel function must return shape {(self.num_outputs,) * 2}, but returned "
                f"{value.shape}."
            )
        return value


class EntryKernel(Kernel):
    """A matrix-valued kernel as a scalar one, on points that end with an output's index."""

    kernel: MatrixKernel

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return self.kernel._entry(x[:-1], z[:-1], x[-1].astype(jnp.int32), z[-1].astype(jnp.int32))


def require_any_kernel(kernel: Any) -> Any:
    """The argument itself, if it is a scalar or a matrix-valued kernel."""
    return kernel if isinstance(kernel, MatrixKernel) else require_kernel(kernel)


def require_outputs(kernel: PairFunction, num_outputs: int) -> None:
    """Refuse targets or coefficients with other columns than a matrix-valued kernel has."""
    if isinstance(kernel, MatrixKernel) and kernel.num_outputs != num_outputs:
        raise ValueError(
            f"The kernel is for {kernel.num_outputs} outputs, but there are {num_outputs} columns."
        )


def kernel_peaks(kernel: PairFunction, rows: Float[Array, "n d"]) -> Float[Array, " n"]:
    """K(x, x) at each row, or for a matrix-valued kernel a bound on its largest eigenvalue."""
    values = jax.vmap(kernel.evaluate)(rows, rows)
    return jnp.abs(values).sum(axis=2).max(axis=1) if isinstance(kernel, MatrixKernel) else values
