"""The two spaces in which a function has coordinates, and the solution that a model keeps.

A `Buffer` has a centre for each sample. A `Basis` has a few landmarks, whose Nyström features stand
in for the kernel (Williams and Seeger, 2001). Each has a fixed `width`, of which the first `rank`
places are in use, so that compiled code keeps its shapes.

Their fields have the types that compiled code sees. On the way there they may be NumPy arrays.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core import (
    Data,
    Module,
    Scalar,
    Square,
    add_to_diagonal,
    compiled,
    inverse_cholesky,
    largest,
    matmul,
    namespace,
    safe_sqrt,
    strips,
    whitening_tangent,
)
from ..kernels import Kernel, kernel_diagonal, kernel_table
from .expansion import Expansion
from .products import apply_kernel, map_pieces
from .samples import Samples, Tile, fold_tiles, pad_rows, rows_per_tile, take

Coordinates: TypeAlias = Float[Array, "width m"]


class Estimates(NamedTuple):
    """What is known of landmarks that approximate the kernel, as of the fit that chose them.

    Attributes:
        solver_error: The root mean square distance of the fit from the exact one.
        sampling_error: The root mean square distance by which noise moves the exact fit.
        suffices: Whether the solver's error is well inside the sampling error.
        coverage_limit: The kernel error, as a share of K(x, x), past which a new sample counts as
            outside the region that the landmarks cover.
    """

    solver_error: Scalar
    sampling_error: Scalar
    suffices: Bool[Array, ""]
    coverage_limit: Scalar


class Buffer(NamedTuple):
    """The span of K(x_i, ·) over the first `rank` centres, with coefficients as coordinates."""

    centers: Float[Array, "width d"]
    rank: Int[Array, ""]

    @property
    def width(self) -> int:
        """The room for centres."""
        return self.centers.shape[-2]

    @property
    def estimates(self) -> None:
        """A buffer approximates nothing."""
        return None

    @property
    def error(self) -> Scalar:
        """The largest kernel error, which is 0."""
        return jax.device_put(np.zeros(np.shape(self.rank), self.centers.dtype))

    def misses(self, tolerance: float) -> bool:
        """Whether the kernel error is above the tolerance, which it never is."""
        return False

    def coefficients(self, coordinates: Coordinates) -> Coordinates:
        """The function as an expansion on the centres."""
        return coordinates

    def norm(self, kernel: Kernel, coordinates: Coordinates) -> Scalar:
        """The function's RKHS norm."""
        return Expansion(kernel, self.centers, coordinates, self.rank).rkhs_norm()

    def project(self, kernel: Kernel, coordinates: Coordinates, basis: "Basis") -> Coordinates:
        """The function's coordinates in a basis."""

        def add(total: Array, tile: Tile) -> Array:
            return total + matmul(basis.features(kernel, tile.x).T, tile.y * tile.weights[:, None])

        terms = Samples(self.centers, coordinates, None, self.rank)
        zeros = jnp.zeros((basis.width, coordinates.shape[1]), coordinates.dtype)
        return fold_tiles(add, zeros, terms, rows_per_tile(self.width, basis.width))

    def holding(self, samples: Samples) -> "Buffer":
        """The buffer with the inputs in place after its own, but not yet counted in its rank."""
        rows = jnp.arange(self.width, dtype=jnp.int32) - self.rank
        return self._replace(
            centers=jnp.where(rows[:, None] < 0, self.centers, take(samples, rows).x)
        )

    def resized(self, width: int) -> "Buffer":
        """A concrete buffer with these centres and more room."""
        return self._replace(centers=jax.device_put(pad_rows(self.centers, width)))


class Basis(NamedTuple):
    """Nyström features φ(x) = whitening @ K(centers, x), with ⟨φ(x), φ(z)⟩ ≈ K(x, z).

    They are orthonormal in the RKHS, and a function's coordinates are its weights on them.

    Attributes:
        centers: The landmarks. Only the first `rank` are in use.
        whitening: The inverse Cholesky factor of their Gram matrix, and 0 for the others.
        peaks: Over the samples seen, the largest kernel error |K(x, x) − |φ(x)|²|, the largest
            such error as a share of its own K(x, x), and the largest K(x, x).
        estimates: Only landmarks that are meant to approximate have them.
    """

    centers: Float[Array, "width d"]
    whitening: Float[Array, "width width"]
    rank: Int[Array, ""]
    peaks: Float[Array, " 3"]
    estimates: Estimates | None = None

    @property
    def width(self) -> int:
        """The room for landmarks."""
        return self.centers.shape[-2]

    @property
    def error(self) -> Scalar:
        """The largest kernel error."""
        return self.peaks[..., 0]

    @property
    def max_relative_error(self) -> Scalar:
        """The largest kernel error as a share of its own K(x, x)."""
        return self.peaks[..., 1]

    @property
    def max_diagonal(self) -> Scalar:
        """The largest K(x, x)."""
        return self.peaks[..., 2]

    @property
    def least_regularization(self) -> Scalar:
        """The λ below which a fit would show the kernel errors, which it magnifies by 1 / λ."""
        return 0.99 * (1e-8 if self.centers.dtype == jnp.float64 else 1e-6) * self.max_diagonal

    def misses(self, tolerance: float) -> Bool[Array, ""]:
        """Whether the kernel error is above the tolerance, or an approximation too rough."""
        if self.estimates is None:
            return self.max_relative_error > tolerance
        return ~self.estimates.suffices

    def missing_if(self, condition: Bool[Array, ""]) -> "Basis":
        """The basis, with a relative error of 1 on record where the condition holds."""
        return self._replace(peaks=self.peaks.at[1].max(condition.astype(self.peaks.dtype)))

    def coefficients(self, coordinates: Coordinates) -> Coordinates:
        """The function as an expansion on the landmarks."""
        return matmul(self.whitening.T, coordinates)

    def norm(self, kernel: Kernel, coordinates: Coordinates) -> Scalar:
        """The function's RKHS norm."""
        return safe_sqrt(jnp.sum(coordinates**2))

    def project(self, kernel: Kernel, coordinates: Coordinates, basis: "Basis") -> Coordinates:
        """The function's coordinates in another basis."""
        return matmul(matmul(self.whitening, basis.features(kernel, self.centers)).T, coordinates)

    def features(self, kernel: Kernel, points: Float[Array, "n d"]) -> Float[Array, "n width"]:
        """φ at each point."""
        # Stored by columns, their Gram matrix takes a third of the time on a CPU.
        table = kernel_table(kernel, points, self.centers.T)
        parts = [
            matmul(self.whitening[start:stop, :stop], table[:, :stop].T)
            for start, stop in strips(self.width, 80)
        ]
        return jnp.vstack(parts).T

    def observe(self, kernel: Kernel, points: Float[Array, "n d"]) -> tuple["Basis", Array]:
        """The basis with its peaks raised to cover the points, and their features."""
        features = self.features(kernel, points)
        peaks = jnp.maximum(self.peaks, peaks_of(*kernel_errors(kernel, points, features)))
        return self._replace(peaks=jax.lax.stop_gradient(peaks)), features

    def resized(self, width: int) -> "Basis":
        """A concrete basis with these landmarks and another width, which must hold its rank."""
        centers, whitening, *rest = jax.device_get(self)
        kept = min(width, self.width)
        whitening = np.pad(whitening[:kept, :kept], (0, width - kept))
        return Basis(pad_rows(centers[:kept], width), whitening, *rest)  # type: ignore[arg-type]

    def differentiable(self, kernel: Kernel) -> "Basis":
        """The basis with a whitening whose derivative follows the kernel's parameters."""
        gram = kernel_table(kernel, self.centers, self.centers.T)
        return self._replace(whitening=_whitening_of(gram, self.whitening))


Space: TypeAlias = Buffer | Basis


def exact_tolerance(dtype: np.dtype) -> float:
    """The kernel error, as a share of K(x, x), up to which landmarks count as exact."""
    return 1e-12 if dtype == np.float64 else 1e-5


def kernel_errors(
    kernel: Kernel, points: Float[Array, "n d"], features: Float[Array, "n r"]
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """|K(x, x) − |φ(x)|²| at each point, and K(x, x)."""
    diagonal = kernel_diagonal(kernel, points)
    squares = matmul(jnp.ones(features.shape[1], features.dtype), features.T**2)
    return jnp.abs(diagonal - squares), diagonal


def relative_errors(errors: Float[Data, " n"], diagonal: Float[Data, " n"]) -> Float[Array, " n"]:
    """Each error as a share of its own K(x, x), so that one large K(x, x) hides no error."""
    return errors / namespace(diagonal).where(diagonal > 0, diagonal, 1)


def peaks_of(errors: Float[Data, " n"], diagonal: Float[Data, " n"]) -> Float[Array, " 3"]:
    """A basis's `peaks` over some points."""
    return largest(
        namespace(errors).stack([errors, relative_errors(errors, diagonal), diagonal]), 1
    )


def empty_buffer(point: Float[Data, " d"], width: int) -> Buffer:
    """A buffer with none of its centres in use. All stand at a point of the kernel's domain."""
    return Buffer(namespace(point).broadcast_to(point, (width, len(point))), np.int32(0))  # type: ignore[arg-type]


def empty_basis(point: Float[Data, " d"], width: int) -> Basis:
    """A basis with room for `width` landmarks and none in use."""
    centers, rank = empty_buffer(point, width)
    whitening, peaks = np.zeros((width, width), point.dtype), np.zeros(3, point.dtype)
    return Basis(centers, whitening, rank, peaks)  # type: ignore[arg-type]


def basis_on(kernel: Kernel, landmarks: Float[Data, "r d"]) -> Basis:
    """The basis on all the given landmarks, as a smooth function of the kernel's parameters."""
    centers = jnp.asarray(landmarks)
    gram = kernel_table(kernel, centers, centers.T)
    # A long lengthscale makes landmarks redundant. The jitter fades them out smoothly.
    jitter = 4 * jnp.finfo(gram.dtype).eps * jnp.trace(gram) * len(gram) ** 0.5
    whitening = inverse_cholesky(add_to_diagonal(gram, jitter))
    return Basis(centers, whitening, jnp.int32(len(gram)), jnp.zeros(3, gram.dtype))


@jax.custom_jvp
def _whitening_of(gram: Square, known: Square) -> Square:
    """The whitening that pivoting gave, with the derivative of the Gram matrix's inverse factor.

    Factorising the nearly singular Gram matrix again, with other rounding, could fail.
    """
    return known


@_whitening_of.defjvp
def _whitening_jvp(
    primals: tuple[Square, ...], tangents: tuple[Square, ...]
) -> tuple[Square, Square]:
    whitening = _whitening_of(*primals)
    return whitening, whitening_tangent(whitening, tangents[0])


class Solution(Module):
    """A function with a column for each output. The kernel stays with the learner."""

    space: Space
    coordinates: Coordinates

    def kernel_error(self, kernel: Kernel) -> Scalar:
        """The largest error in an entry of the Gram matrix that was used."""
        return self.space.error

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
        """An expansion that equals `predict` away from the samples too. It may have n centres."""
        return self.expansion(kernel)

    def norm(self, kernel: Kernel) -> Scalar:
        """The function's RKHS norm."""
        return self.space.norm(kernel, self.coordinates)


@compiled
def _values(operands: tuple[Solution, Kernel], points: Float[Array, "q d"]) -> Float[Array, "q m"]:
    """`Solution.values` as a compiled function of one piece of points."""
    solution, kernel = operands
    return solution.values(kernel, points)
