"""Restoring a low-rank ridge's exact predictions away from its samples.

The landmarks reproduce the kernel among the samples only. Elsewhere the error is multiplied by the
dual coefficients α = residuals / penalty, which are large when the regularization is small.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..._core import (
    Data,
    Parameter,
    Scalar,
    add_to_diagonal,
    compiled,
    is_traced,
    matmul,
    only_if,
    solve_positive,
)
from ...kernels import Kernel
from ..expansion import Expansion
from ..products import apply_kernel, map_pieces, map_rows
from ..samples import Samples, Tile, rows_per_tile, scan_tiles
from ..spaces import kernel_errors
from .normal_equations import NormalEquations


class SystemWithSamples(NormalEquations):
    """Solved normal equations that have kept their samples.

    Attributes:
        threshold: The kernel error of a query above which the samples are needed.
    """

    samples: Samples
    penalty: Scalar
    threshold: Scalar

    def predict(self, kernel: Kernel, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        """The exact predictions, at O(n) for each point that is far from the samples."""
        values, is_far = map_pieces(_nearby_values, (self, kernel), points, self.space.width)

        def correction(rows: Data) -> Data:
            operands = self, kernel, *_dual_coefficients(self, kernel, self.samples, self.penalty)
            return map_pieces(_correction, operands, rows, len(self.samples.x))

        if is_traced(is_far):
            return only_if(
                is_far.any(),
                lambda: values + jnp.where(is_far[:, None], correction(points), 0),
                values,
            )
        if np.any(is_far):
            values[is_far] += correction(points[is_far])
        return values

    def whole_expansion(self, kernel: Kernel) -> Expansion:
        projection, dual = _dual_coefficients(self, kernel, self.samples, self.penalty)
        if not is_traced(dual):
            # What the landmarks leave out is a sum of terms of random sign.
            omitted = 3 * np.sqrt(float(self.space.error) * np.square(dual).sum())
            if omitted <= _allowed_error(dual.dtype) * np.abs(self.samples.y).max():
                return self.expansion(kernel)
        centers = jnp.concatenate([self.space.centers, self.samples.x])
        inside = self.space.coefficients(self.coordinates - projection)
        size = self.space.width + jnp.asarray(self.samples.size)
        return Expansion(kernel, centers, jnp.concatenate([inside, dual]), size)


def _allowed_error(dtype: np.dtype) -> float:
    """The error of a prediction that counts as exact, as a share of the targets' scale."""
    return 5e-7 if dtype == np.float64 else 1e-3


def keeping_samples(
    system: NormalEquations,
    samples: Samples,
    penalty: Float[Data, ""],
    regularization: Parameter,
    tolerance: float,
) -> NormalEquations:
    """A concrete system that reached the tolerance, with its samples if they can correct it."""
    error, _, scale = np.asarray(system.space.peaks).tolist()
    # The correction divides by λ, so it needs a kernel error well below that.
    if not error < regularization / 10:
        return system
    # A query with kernel error e is off by at most √(e · error) · Σ|α|, and Σ|α| is at most the
    # targets' scale over the regularization.
    precision = np.finfo(samples.x.dtype)
    allowed = _allowed_error(precision.dtype) * float(regularization)
    threshold = max(
        allowed**2 / max(error, float(precision.eps) * scale, 1e-300), tolerance * scale
    )
    threshold = np.asarray(min(threshold, float(precision.max)), samples.x.dtype)
    kept = jax.device_put({"samples": samples, "penalty": penalty, "threshold": threshold})
    return SystemWithSamples(**vars(system), **kept)


@compiled
def _dual_coefficients(
    system: NormalEquations, kernel: Kernel, samples: Samples, penalty: Scalar
) -> tuple[Float[Array, "r m"], Float[Array, "n m"]]:
    """The coordinates of Σ α_i K(x_i, ·) in the basis, and α = weights · residuals / penalty."""

    def on_tile(projection: Array, tile: Tile) -> tuple[Array, Array]:
        features = system.space.features(kernel, tile.x)
        dual = (tile.y - matmul(features, system.coordinates)) * (tile.weights / penalty)[:, None]
        return projection + matmul(dual.T, features).T, dual

    length = rows_per_tile(len(samples.x), system.space.width)
    return scan_tiles(on_tile, jnp.zeros_like(system.coordinates), samples, length)


def exact_coefficients(
    system: NormalEquations, kernel: Kernel, samples: Samples, penalty: Scalar
) -> Float[Array, "n m"]:
    """The coefficient α_i of each sample, from solved normal equations on exact landmarks."""
    projection, dual = _dual_coefficients(system, kernel, samples, penalty)
    if dual.dtype == jnp.float64:
        return dual
    # Rounding in the coordinates comes back in α times 1 / λ, which one refinement takes out.
    shift = solve_positive(add_to_diagonal(system.gram, penalty), projection - system.coordinates)
    unfitted = samples._replace(y=jnp.zeros_like(dual))
    shifted = replace(system, coordinates=shift * penalty)
    return dual + _dual_coefficients(shifted, kernel, unfitted, penalty)[1]


@compiled
def _nearby_values(
    operands: tuple[SystemWithSamples, Kernel], points: Float[Array, "q d"]
) -> tuple[Float[Array, "q m"], Bool[Array, " q"]]:
    """The fit on the landmarks alone, and whether each point is too far for that to be exact."""
    system, kernel = operands

    def on_tile(rows: Array) -> tuple[Array, Array]:
        features = system.space.features(kernel, rows)
        is_far = kernel_errors(kernel, rows, features)[0] > system.threshold
        return matmul(features, system.coordinates), is_far

    return map_rows(on_tile, points, system.space.width)


@compiled
def _correction(
    operands: tuple[SystemWithSamples, Kernel, Array, Array], points: Float[Array, "q d"]
) -> Float[Array, "q m"]:
    """The part of Σ α_i K(x_i, ·) that lies outside the landmarks' span, at each point."""
    system, kernel, projection, dual = operands
    basis, (x, _, _, size) = system.space, system.samples
    whole = apply_kernel(kernel, points, jnp.asarray(x), dual, jnp.asarray(size))
    return whole - apply_kernel(kernel, points, basis.centers, basis.coefficients(projection))
