"""Restoring a low-rank ridge's exact predictions away from its samples.

The landmarks reproduce the kernel among the samples only. Elsewhere the error is multiplied by the
dual coefficients α = residuals / penalty, which are large when the regularization is small.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import Data
from .._core.linalg import matmul
from .._core.storable import Storable
from .._core.tracing import compiled, only_if, results_are_traced
from ..kernels.base import Kernel, kernel_diagonal
from .basis import Basis
from .batches import Batch, Tile, scan_tiles
from .normal_equations import NormalEquations
from .products import apply_kernel, map_pieces, map_rows
from .sizes import rows_per_tile


class KeptSamples(Storable):
    """A fit's samples, and the kernel error of a query above which they are needed."""

    batch: Batch
    threshold: Float[Array, ""]


def keep_samples(
    batch: Batch, basis: Basis, regularization: float, tolerance: float
) -> KeptSamples:
    """The samples of a concrete fit that reached the tolerance."""
    # A query with kernel error e is off by at most √(e · basis.error) · Σ|α|, and Σ|α| is at most
    # the targets' scale over the regularization.
    dtype = basis.landmarks.dtype
    allowed = (5e-7 if dtype == np.float64 else 1e-3) * regularization
    floor = tolerance * float(basis.scale)
    error = max(float(basis.error), float(np.finfo(dtype).eps * basis.scale), 1e-300)
    threshold = min(max(allowed**2 / error, floor), float(np.finfo(dtype).max))
    return KeptSamples(batch, jax.device_put(np.asarray(threshold, dtype)))


@compiled
def _kernel_errors(operands: tuple[Kernel, Basis], points: Float[Array, "q d"]) -> Array:
    kernel, basis = operands

    def on_tile(rows: Array) -> Array:
        return kernel_diagonal(kernel, rows) - jnp.sum(basis.features(kernel, rows) ** 2, axis=1)

    return map_rows(on_tile, points, basis.width)


@compiled
def _dual(kernel: Kernel, system: NormalEquations, batch: Batch, penalty: Array) -> tuple:
    """α, and the coordinates of its expansion in the basis."""

    def on_tile(projection: Array, tile: Tile) -> tuple[Array, Array]:
        features = system.basis.features(kernel, tile.x)
        dual = (tile.y - matmul(features, system.weights)) * (tile.weights / penalty)[:, None]
        return projection + matmul(features.T, dual), dual

    length = rows_per_tile(len(batch.x), system.basis.width)
    return scan_tiles(on_tile, jnp.zeros_like(system.weights), batch, length)


@compiled
def _missed(operands: tuple, points: Float[Array, "q d"]) -> Float[Array, "q m"]:
    kernel, basis, batch, (projection, dual) = operands
    whole = apply_kernel(kernel, points, batch.x, dual, batch.size)
    return whole - apply_kernel(kernel, points, basis.landmarks, basis.coefficients(projection))


def corrected(
    kernel: Kernel,
    system: NormalEquations,
    kept: KeptSamples,
    penalty: Float[Array, ""],
    points: Float[Data, "q d"],
    values: Float[Array, "q *m"],
) -> Float[Array, "q *m"]:
    """The low-rank predictions `values`, made exact where needed at O(n) a point."""
    basis = system.basis
    errors = map_pieces(_kernel_errors, (kernel, basis), points, basis.width)

    def missed_at(rows: Data) -> Array:
        operands = kernel, basis, kept.batch, _dual(kernel, system, kept.batch, penalty)
        return map_pieces(_missed, operands, rows, len(kept.batch.x))

    if results_are_traced(errors, values):
        far = errors > kept.threshold
        return only_if(
            far.any(),
            lambda: values + jnp.where(far[:, None], missed_at(points), 0).reshape(values.shape),
            values,
        )
    rows = np.flatnonzero(np.asarray(errors) > np.asarray(kept.threshold))
    if not rows.size:
        return values
    mended = np.array(values)
    mended[rows] += np.asarray(missed_at(points[rows])).reshape(mended[rows].shape)
    return jax.device_put(mended)
