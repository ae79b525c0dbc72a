"""An orthonormal basis of the span of a few landmarks, found by pivoted Cholesky."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core.arrays import Data
from .._core.linalg import Square, matmul, whitening_tangent
from .._core.storable import Storable, with_fields
from .._core.tracing import compiled
from ..kernels.base import Kernel, kernel_diagonal, kernel_table
from .batches import pad_rows


class Basis(Storable):
    """Features φ(x) = whitening @ K(landmarks, x), with ⟨φ(x), φ(z)⟩ ≈ K(x, z).

    Attributes:
        landmarks: Only the first `rank` are in use; the whitening is 0 for the others.
        peaks: Over the samples seen, the largest kernel error |K(x, x) − |φ(x)|²|, the largest
            such error as a share of its own K(x, x), and the largest K(x, x).
    """

    landmarks: Float[Array, "r d"]
    whitening: Float[Array, "r r"]
    rank: Int[Array, ""]
    peaks: Float[Array, " 3"]

    @property
    def error(self) -> Float[Array, ""]:
        """The largest kernel error."""
        return self.peaks[..., 0]

    @property
    def scale(self) -> Float[Array, ""]:
        """The largest K(x, x)."""
        return self.peaks[..., 2]

    @property
    def width(self) -> int:
        """The room for landmarks."""
        return self.landmarks.shape[-2]

    def features(self, kernel: Kernel, points: Float[Array, "n d"]) -> Float[Array, "n r"]:
        """φ at each point."""
        return matmul(kernel_table(kernel, points, self.landmarks.T), self.whitening.T)

    def observe(self, kernel: Kernel, points: Float[Array, "n d"]) -> tuple["Basis", Array]:
        """The basis with its peaks raised to cover the points, and their features."""
        features = self.features(kernel, points)
        diagonal = kernel_diagonal(kernel, points)
        peaks = _peaks(jnp.abs(diagonal - jnp.sum(features**2, axis=1)), diagonal)
        return with_fields(
            self, peaks=jax.lax.stop_gradient(jnp.maximum(self.peaks, peaks))
        ), features

    def misses(self, tolerance: float) -> Bool[Array, ""]:
        """Whether the kernel error is above the tolerance."""
        return self.peaks[..., 1] > tolerance

    def coefficients(self, weights: Float[Array, "r m"]) -> Float[Array, "r m"]:
        """The function ⟨weights, φ(·)⟩ as an expansion on the landmarks."""
        return matmul(self.whitening.T, weights)

    def transfer_from(self, kernel: Kernel, old: "Basis") -> Float[Array, "r s"]:
        """The matrix that takes coordinates in another basis to this one."""
        return matmul(old.whitening, self.features(kernel, old.landmarks)).T

    def resized(self, width: int) -> "Basis":
        """The same concrete basis with other room, which must hold its rank."""
        kept = min(width, self.width)
        whitening = np.pad(np.asarray(self.whitening)[:kept, :kept], (0, width - kept))
        landmarks = pad_rows(np.asarray(self.landmarks)[:kept], width)
        return with_fields(self, **jax.device_put({"landmarks": landmarks, "whitening": whitening}))

    def differentiable(self, kernel: Kernel) -> "Basis":
        """The same basis, with a whitening that follows the kernel's parameters."""
        gram = kernel_table(kernel, self.landmarks, self.landmarks.T)
        return with_fields(self, whitening=_whitening_of(gram, self.whitening))


def relative_errors(errors: Float[Array, " n"], diagonal: Float[Array, " n"]) -> Float[Array, " n"]:
    """Each error as a share of its own K(x, x). One far sample must not excuse all the others."""
    return errors / jnp.where(diagonal > 0, diagonal, 1)


def _peaks(errors: Float[Array, " n"], diagonal: Float[Array, " n"]) -> Float[Array, " 3"]:
    return jnp.stack([errors.max(), relative_errors(errors, diagonal).max(), diagonal.max()])


def empty_basis(point: Float[Data, " d"], width: int) -> Basis:
    """A basis with room for `width` landmarks and none in use."""
    peaks = jnp.zeros(3, point.dtype)
    landmarks = jnp.broadcast_to(point, (width, len(point)))
    return Basis(landmarks, jnp.zeros((width, width), point.dtype), jnp.int32(0), peaks)


@jax.custom_jvp
def _whitening_of(gram: Square, known: Square) -> Square:
    # Factorising the nearly singular Gram matrix again, with other rounding, could fail.
    return known


@_whitening_of.defjvp
def _whitening_jvp(primals: tuple[Square, Square], tangents: tuple[Square, Square]) -> tuple:
    whitening = _whitening_of(*primals)
    return whitening, whitening_tangent(whitening, tangents[0])


@compiled
def pivot(
    kernel: Kernel,
    pool: Float[Array, "p d"],
    eligible: Bool[Array, " p"],
    width: int,
    tolerance: float,
    max_rank: Int[Array, ""] | None = None,
) -> Basis:
    """Take the pool's worst-represented point as a landmark until all are within the tolerance.

    Not differentiable. The basis has the peaks of the pool's eligible points.
    """
    columns = pool.T
    diagonal = jnp.where(eligible, kernel_diagonal(kernel, pool), 0)
    # Points between those of the pool fare a little worse, so aim below the tolerance.
    floor = 8 * jnp.finfo(pool.dtype).eps
    enough = max(tolerance / 4, float(floor))

    def unfinished(state: tuple) -> Array:
        rank, *_, residuals = state
        return (rank < (width if max_rank is None else max_rank)) & (
            relative_errors(residuals, diagonal).max() > enough
        )

    def add_landmark(state: tuple) -> tuple:
        rank, landmarks, table, residuals = state
        # Among the worst, large K(x, x) goes first, which keeps its sums apart from small ones.
        shares = relative_errors(residuals, diagonal)
        best = jnp.argmax(jnp.where(shares >= shares.max() / 10, residuals, 0))
        values = kernel_table(kernel, pool[best][None], columns)[0]
        values = jnp.concatenate([values, jax.nn.one_hot(rank, width, dtype=pool.dtype)])
        row = (values - matmul(table[:, best], table)) / jnp.sqrt(residuals[best])
        residuals = (residuals - row[: len(pool)] ** 2).at[best].set(0)
        return rank + 1, landmarks.at[rank].set(pool[best]), table.at[rank].set(row), residuals

    # Each row of the table is a feature on the pool, followed by its row of the whitening.
    table = jnp.zeros((width, len(pool) + width), pool.dtype)
    unused = jnp.broadcast_to(pool[jnp.argmax(eligible)], (width, pool.shape[1]))
    start = jnp.int32(0), unused, table, diagonal
    rank, landmarks, table, residuals = jax.lax.while_loop(unfinished, add_landmark, start)
    peaks = _peaks(jnp.maximum(residuals, 0), diagonal)
    return Basis(landmarks, table[:, len(pool) :], rank, peaks)
