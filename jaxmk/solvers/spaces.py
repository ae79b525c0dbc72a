"""The two spaces in which a function has coordinates: a buffer of samples, a basis of landmarks.

Their fields have the types that compiled code sees. On the way there they may be NumPy arrays.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core import (
    Data,
    Scalar,
    Square,
    largest,
    matmul,
    namespace,
    safe_sqrt,
    strips,
    whitening_tangent,
)
from ..kernels import Kernel, kernel_diagonal, kernel_table
from .expansion import Expansion
from .samples import Samples, Tile, fold_tiles, pad_rows, take
from .sizes import rows_per_tile

Coordinates: TypeAlias = Float[Array, "width m"]


class Estimates(NamedTuple):
    """What is known of landmarks that approximate the kernel, as of the fit that chose them.

    Attributes:
        solver_error: The root mean square distance from the exact fit.
        sampling_error: The same from noise.
        suffices: Whether the first is well inside the second.
        reach: The kernel error, as a share of K(x, x), past which a sample has left the landmarks.
    """

    solver_error: Scalar
    sampling_error: Scalar
    suffices: Bool[Array, ""]
    reach: Scalar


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
    def landmarks(self) -> None:
        """The basis that the space offers for features, which a buffer lacks."""
        return None

    @property
    def error(self) -> Scalar:
        """The largest kernel error, which is 0."""
        return jax.device_put(np.zeros(np.shape(self.rank), self.centers.dtype))

    def has_room(self, num_samples: int) -> bool:
        """Whether a concrete buffer can take so many more samples."""
        return int(self.rank) + num_samples <= self.width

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
        """The same concrete buffer with more room."""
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
    def landmarks(self) -> "Basis":
        """The basis that the space offers for features: itself."""
        return self

    @property
    def scale(self) -> Scalar:
        """The largest K(x, x)."""
        return self.peaks[..., 2]

    def has_room(self, num_samples: int) -> bool:
        """Whether it can take so many more samples, which it always can."""
        return True

    def misses(self, tolerance: float) -> Bool[Array, ""]:
        """Whether the kernel error is above the tolerance, or an approximation too rough."""
        return (
            self.peaks[..., 1] > tolerance if self.estimates is None else ~self.estimates.suffices
        )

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
        """The same concrete basis in NumPy arrays, with other room, which must hold its rank."""
        centers, whitening, *rest = jax.device_get(self)
        kept = min(width, self.width)
        whitening = np.pad(whitening[:kept, :kept], (0, width - kept))
        return Basis(pad_rows(centers[:kept], width), whitening, *rest)  # type: ignore[arg-type]

    def differentiable(self, kernel: Kernel) -> "Basis":
        """The same basis, with a whitening that follows the kernel's parameters."""
        gram = kernel_table(kernel, self.centers, self.centers.T)
        return self._replace(whitening=_whitening_of(gram, self.whitening))


Space: TypeAlias = Buffer | Basis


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


@jax.custom_jvp
def _whitening_of(gram: Square, known: Square) -> Square:
    # Factorising the nearly singular Gram matrix again, with other rounding, could fail.
    return known


@_whitening_of.defjvp
def _whitening_jvp(
    primals: tuple[Square, ...], tangents: tuple[Square, ...]
) -> tuple[Square, Square]:
    whitening = _whitening_of(*primals)
    return whitening, whitening_tangent(whitening, tangents[0])
