"""What every kernel can do, and kernels made from a function or from other kernels."""

import abc
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    Parameter,
    Scalar,
    as_float,
    as_pytree_function,
    as_rows,
    compiled,
    is_traced,
    parameter,
    platform,
    require_finite,
)

Point: TypeAlias = Float[Array, " d"]

_LONGEST_UNROLLED_SUM = 32
_LARGEST_ROUNDING = 5e-3  # of an input, as a share of the lengthscale
_COARSEST_GRID = 0.1  # likewise, between neighbouring float32 numbers


class PairFunction(eqx.Module):
    """What scalar and matrix-valued kernels share: checks and batching."""

    @abc.abstractmethod
    def evaluate(self, x: Point, z: Point) -> Scalar:
        """K(x, z) for two vectors of the same length and dtype, without checks."""

    def check_domain(self, points: Float[Data, "n d"]) -> None:
        """Raise `ValueError` if the kernel is not defined at some of the points."""

    def _resolution(self, num_inputs: int) -> Parameter:
        """The shortest distance over which the kernel varies, in each input. inf if unknown."""
        parts = [
            part._resolution(num_inputs)
            for part in vars(self).values()
            if isinstance(part, PairFunction)
        ]
        unknown: Parameter = np.float64(np.inf)
        return reduce(np.minimum, parts, unknown)

    def __call__(self, point: ArrayLike, other_point: ArrayLike) -> Scalar:
        """K(point, other_point), for two numbers or two vectors of shape (d,)."""
        x, z = as_float(point, "point"), as_float(other_point, "other_point")
        if x.ndim > 1 or z.ndim > 1:
            raise ValueError(
                f"A kernel takes two points of shape () or (d,), but got {x.shape} and {z.shape}. "
                "For many points use kernel.gram."
            )
        return self.gram(x.reshape(1, -1), z.reshape(1, -1))[0, 0]

    def gram(self, points: ArrayLike, other_points: ArrayLike | None = None) -> Float[Array, "n m"]:
        """The matrix of K(points[i], other_points[j]), for points of shape (n,) or (n, d)."""
        x = self._checked(points, "points")
        z = x if other_points is None else self._checked(other_points, "other_points")
        if x.shape[1] != z.shape[1]:
            raise ValueError(
                f"Both sets of points need the same dimension, but have shapes {x.shape} and "
                f"{z.shape}."
            )
        dtype = max(x.dtype, z.dtype)
        return _compiled_gram(self, x.astype(dtype, copy=False), z.astype(dtype, copy=False).T)

    def diagonal(self, points: ArrayLike) -> Float[Array, " n"]:
        """K(x, x) at each of the points, of shape (n,) or (n, d)."""
        return _compiled_diagonal(self, self._checked(points, "points"))

    def _checked(self, points: ArrayLike, name: str) -> Float[Data, "n d"]:
        rows = as_rows(points, name)
        require_finite(rows, name)
        self.check_domain(rows)
        return rows


class Kernel(PairFunction):
    """A positive semi-definite function of two points. Subclasses define `evaluate`.

    Examples:
        >>> kernel = 2.0 * mk.kernels.Gaussian(0.5) + mk.kernels.Linear()
        >>> float(kernel(1.0, 1.0))
        3.0
        >>> kernel.gram([0.0, 1.0, 2.0], [0.0, 1.0]).shape
        (3, 2)
    """

    # Makes `numpy_scalar * kernel` defer to `__rmul__`.
    __array_ufunc__: ClassVar[None] = None

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(self, other)

    def __mul__(self, other: "Kernel | ArrayLike") -> "Product | Scaled":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(self, other)

    def __rmul__(self, scale: ArrayLike) -> "Scaled":
        return Scaled(self, scale)

    def on(self, columns: int | Sequence[int]) -> "OnColumns":
        """K(x[columns], z[columns]): this kernel on some columns of the points, counted from 0.

        Examples:
            >>> angle, distance = mk.kernels.Periodic(360.0).on(0), mk.kernels.Gaussian().on([1, 2])
            >>> round(float((angle * distance)([10.0, 0.0, 2.0], [370.0, 0.5, 2.0])), 6)
            0.882497
        """
        return OnColumns(self, columns)


def kernel_table(
    kernel: PairFunction, rows: Float[Array, "n d"], columns: Float[Array, "d m"]
) -> Float[Array, "n m"]:
    """The unchecked Gram matrix. `columns` is transposed so that the inner loop is contiguous."""
    return jax.vmap(jax.vmap(kernel.evaluate, (None, 1)), (0, None))(rows, columns)


def kernel_diagonal(kernel: PairFunction, rows: Float[Array, "n d"]) -> Float[Array, " n"]:
    """The unchecked K(x, x) of each row."""
    return jax.vmap(kernel.evaluate)(rows, rows)


_compiled_gram = compiled(kernel_table)
_compiled_diagonal = compiled(kernel_diagonal)


def sum_over_inputs(term: Callable[..., Array], *vectors: Point) -> Scalar:
    """Σ_k term(a[k], b[k], ...) over the entries of some vectors.

    Unrolled, the sum fuses with its neighbours. A CPU does not fuse a plain reduction, with which a
    Gram matrix takes 25 times as long, so there a long sum is a scan of unrolled blocks.
    """
    if len(vectors[0]) > _LONGEST_UNROLLED_SUM:
        if platform().fuses_sums:
            return jnp.sum(term(*vectors))
        zero = jnp.zeros_like(term(*(vector[0] for vector in vectors)))
        sums = jax.lax.scan(lambda total, at: (total + term(*at), None), zero, vectors, unroll=16)
        return sums[0]
    first, *others = (term(*entries) for entries in zip(*vectors, strict=True))
    return sum(others, first)


def require_domain(kernel: PairFunction, points: Float[Data, "n d"]) -> None:
    """`kernel.check_domain(points)`, without the bound method that Equinox is slow to build."""
    type(kernel).check_domain(kernel, points)


def require_resolved(kernel: PairFunction, given: ArrayLike, cast: Float[Data, "n d"]) -> None:
    """Refuse inputs whose cast to float32 moved them by a distance that the kernel can see."""
    if cast.dtype != np.float32 or getattr(given, "dtype", None) == np.float32 or not cast.size:
        return
    if is_traced(kernel, given):
        return
    if not np.isfinite(resolution := kernel._resolution(cast.shape[1])).any():
        return
    moves = np.abs(np.asarray(given, np.float64).reshape(cast.shape) - cast).max(axis=0)
    if np.size(resolution) in (1, len(moves)) and (moves > _LARGEST_ROUNDING * resolution).any():
        raise ValueError(
            f"x does not fit float32: rounding moves values by {moves.max():.3g}, and the kernel "
            f"varies over {np.min(resolution):.3g}. Centre the inputs, or compute in float64 with "
            "jax.config.update('jax_enable_x64', True)."
        )


def require_distinguished(kernel: PairFunction, points: Float[Data, "n d"]) -> None:
    """Refuse training inputs that came as float32, if its grid there is too coarse for the kernel.

    `jnp.asarray` and `jax.device_put` round without a word, so the exact values are never seen.
    """
    if points.dtype != np.float32 or is_traced(kernel, points):
        return
    sizes = np.abs(np.asarray(points)[:: 1 + len(points) // 1024])
    gaps = np.spacing(np.median(sizes, axis=0))
    gaps[(gaps <= 1) & (sizes % 1 == 0).all(axis=0)] = 0  # numbered states are exact
    resolution = kernel._resolution(len(gaps))
    if np.size(resolution) in (1, len(gaps)) and (gaps > _COARSEST_GRID * resolution).any():
        raise ValueError(
            f"x does not fit float32: its values there lie {gaps.max():.3g} apart, and the kernel "
            f"varies over {np.min(resolution):.3g}. Centre the inputs before they are rounded, or "
            "compute in float64 with jax.config.update('jax_enable_x64', True)."
        )


def require_kernel(kernel: Any) -> Kernel:
    """The argument itself, if it is a kernel."""
    if isinstance(kernel, PairFunction) and not isinstance(kernel, Kernel):
        raise ValueError(
            "This needs a scalar kernel. A matrix-valued one serves KernelSGD and KernelRidge only."
        )
    if not isinstance(kernel, Kernel):
        raise ValueError(
            f"Expected a kernel such as mk.kernels.Gaussian(1.0), but got {kernel!r}. Wrap a "
            "function of two points in mk.kernels.FromFunction."
        )
    return kernel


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


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left, self.right = require_kernel(left), require_kernel(right)

    def check_domain(self, points: Float[Data, "n d"]) -> None:
        self.left.check_domain(points)
        self.right.check_domain(points)


class Sum(_Pair):
    """The kernel `left + right`."""

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return self.left.evaluate(x, z) + self.right.evaluate(x, z)


class Product(_Pair):
    """The kernel `left * right`: the product of their values."""

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return self.left.evaluate(x, z) * self.right.evaluate(x, z)


class Scaled(Kernel):
    """`scale * kernel`, for a positive number `scale`."""

    kernel: Kernel
    scale: Parameter

    def __init__(self, kernel: Kernel, scale: ArrayLike) -> None:
        self.kernel = require_kernel(kernel)
        self.scale = parameter(scale, "A kernel's scale", above=0)

    def evaluate(self, x: Point, z: Point) -> Scalar:
        return jnp.asarray(self.scale, x.dtype) * self.kernel.evaluate(x, z)

    def check_domain(self, points: Float[Data, "n d"]) -> None:
        self.kernel.check_domain(points)


class OnColumns(Kernel):
    """`kernel.on(columns)`. A lengthscale for each input follows the order of `columns`."""

    kernel: Kernel
    columns: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, kernel: Kernel, columns: int | Sequence[int]) -> None:
        self.kernel = require_kernel(kernel)
        if is_traced(columns):
            raise ValueError("columns fixes a shape, so it must be static: pass Python integers.")
        chosen = np.atleast_1d(columns)
        if chosen.ndim > 1 or not chosen.size or chosen.dtype.kind not in "iu" or chosen.min() < 0:
            raise ValueError(
                f"columns must be one or more positions counted from 0, such as [0, 2], but is "
                f"{columns!r}."
            )
        self.columns = tuple(chosen.tolist())
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"columns must not repeat, but is {list(self.columns)}.")

    def _positions(self, num_inputs: int) -> Int[np.ndarray, " k"]:
        # JAX would clip an index that is out of range.
        if max(self.columns) >= num_inputs:
            raise ValueError(
                f"The kernel is on column {max(self.columns)}, but the points' last column is "
                f"{num_inputs - 1}. Columns are counted from 0."
            )
        return np.array(self.columns)

    def _resolution(self, num_inputs: int) -> Parameter:
        inner, whole = self.kernel._resolution(len(self.columns)), np.full(num_inputs, np.inf)
        if np.size(inner) in (1, len(self.columns)):
            whole[self._positions(num_inputs)] = inner
        return whole

    def evaluate(self, x: Point, z: Point) -> Scalar:
        positions = self._positions(len(x))
        return self.kernel.evaluate(x[positions], z[positions])

    def check_domain(self, points: Float[Data, "n d"]) -> None:
        self.kernel.check_domain(points[:, self._positions(points.shape[1])])
