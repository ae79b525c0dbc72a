"""Ridge in a basis: an r × r system that samples are added to, tile by tile, and its scores.

With the features Φ of r landmarks, ridge takes O(n r²) time and O(r²) memory.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, Int32

from ..._core import (
    Scalar,
    Square,
    Status,
    add_to_diagonal,
    compiled,
    flag,
    gram_of_rows,
    inverse_cholesky,
    log_determinant_of,
    matmul,
    row_sums,
    safe_sqrt,
    solve_positive,
)
from ...kernels import Kernel, kernel_table
from ..samples import Samples, Tile, reduce_tiles, rows_per_tile, sum_over_samples, take
from ..spaces import Basis
from .factor import BuiltInFactor, Fit, PenalizedSolution, Posterior

Moments = Float[Array, "r r+m"]
# The moments, their rounding and the basis's peaks. A loop carries only these, which change, since
# a gradient stores the carry of every tile.
Sums = tuple[Moments, Moments, Float[Array, " 3"]]


class NormalEquations(PenalizedSolution):
    """(ΦᵀΦ + penalty · I) coordinates = Φᵀy, where Φ holds the samples' features.

    Attributes:
        moments: ΦᵀΦ beside Φᵀy.
        rounding: What rounding has dropped from the moments. Without it, a long float32 stream
            would add each sample to sums that are too large to notice.
    """

    space: Basis
    moments: Moments
    rounding: Moments

    @classmethod
    def empty(cls, basis: Basis, num_outputs: int) -> Self:
        """The system before any sample."""
        moments = jnp.zeros((basis.width, basis.width + num_outputs), basis.centers.dtype)
        return cls(basis, moments[:, basis.width :], moments, moments)

    @classmethod
    def of(cls, kernel: Kernel, basis: Basis, samples: Samples) -> Self:
        """The unsolved system of the samples, from one pass over them."""
        return cls.empty(basis, samples.y.shape[1]).with_samples(kernel, samples)

    @property
    def gram(self) -> Float[Array, "r r"]:
        """ΦᵀΦ."""
        return self.moments[:, : self.space.width]

    @property
    def right(self) -> Float[Array, "r m"]:
        """Φᵀy."""
        return self.moments[:, self.space.width :]

    def changed_by(self, change: Moments) -> Self:
        """The system with `change` added to its moments, by Kahan's compensated summation."""
        change = change + self.rounding
        moments = self.moments + change
        rounding = jax.lax.stop_gradient(change - (moments - self.moments))
        return replace(self, moments=moments, rounding=rounding)

    def with_samples(self, kernel: Kernel, samples: Samples) -> Self:
        """The unsolved system with further samples, whose kernel error the basis has observed."""

        def add(sums: Sums, tile: Tile) -> Sums:
            now = self.with_sums(*sums)
            seen, features = now.space.observe(kernel, tile.x)
            now = now.changed_by(moments_of(features, tile.y, tile.weights))
            return now.moments, now.rounding, seen.peaks

        def merge(sums: Sums) -> Sums:
            return sums[0].sum(axis=0), sums[1].sum(axis=0), sums[2].max(axis=0)

        zeros = jnp.zeros_like(self.moments)
        length = rows_per_tile(len(samples.x), self.space.width)
        added, lost, peaks = reduce_tiles(
            add, (zeros, zeros, self.space.peaks), samples, length, merge
        )
        return self.with_sums(self.moments, self.rounding + lost, peaks).changed_by(added)

    def with_sums(self, moments: Moments, rounding: Moments, peaks: Array) -> Self:
        """The system with the parts that a loop over tiles carries."""
        space = self.space._replace(peaks=peaks)
        return replace(self, space=space, moments=moments, rounding=rounding)

    def solved(self, penalty: Scalar, is_singular: ArrayLike = False) -> Self:
        """The system with its coordinates up to date. Where `is_singular`, they have least norm."""
        matrix = add_to_diagonal(self.gram, penalty)
        return replace(self, coordinates=solve_positive(matrix, self.right, is_singular))

    @compiled
    def status(self, tolerance: float) -> Int32[Array, ""]:
        """Of a solved system: whether its landmarks missed the tolerance, or its solve failed."""
        status = flag(Status.OK, self.space.misses(tolerance), Status.RANK_EXHAUSTED)
        return flag(status, ~jnp.isfinite(self.coordinates).all(), Status.ILL_CONDITIONED)

    def one_step(
        self, penalty: Scalar, features: Float[Array, "b r"], y: Float[Array, "b m"]
    ) -> tuple[Float[Array, "b m"], Float[Array, " b"]]:
        """The `innovations` of further samples, each given the system and the rows before it."""
        whitening = inverse_cholesky(add_to_diagonal(self.gram, penalty))
        whitened = matmul(features, whitening.T)
        residuals = y - matmul(whitened, matmul(whitening, self.right))
        within = inverse_cholesky(add_to_diagonal(matmul(whitened, whitened.T), 1))
        return innovations(within, residuals)

    @compiled
    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior:
        remainder = inverse_cholesky(add_to_diagonal(self.gram / penalty, 1))
        centers, whitening = self.space.centers, self.space.whitening
        return Posterior(kernel, centers, whitening, remainder, log_determinant_of(remainder))

    @compiled
    def fitted_sums(self, kernel: Kernel, penalty: Scalar) -> tuple[Scalar, Scalar]:
        squares = jnp.sum(self.coordinates * matmul(self.gram, self.coordinates))
        return squares, jnp.trace(solve_positive(add_to_diagonal(self.gram, penalty), self.gram))


def innovations(
    whitening: Float[Array, "n n"], y: Float[Array, "n m"]
) -> tuple[Float[Array, "n m"], Float[Array, " n"]]:
    """RLS's one-step errors and leverages, from the inverse Cholesky factor of I + G/penalty.

    It is triangular, so it takes out of each row what the earlier ones tell.
    """
    diagonal = jnp.diag(whitening)
    return matmul(whitening, y) / diagonal[:, None], 1 - diagonal**2


def moments_of(
    features: Float[Array, "b r"], y: Float[Array, "b m"], weights: Float[Array, " b"]
) -> Moments:
    """What weighted samples add to the moments."""
    # Written as a square, the product needs no second copy of the features.
    roots = safe_sqrt(weights)[None]
    scaled = features.T * roots
    return jnp.concatenate([gram_of_rows(scaled), matmul(scaled, (y.T * roots).T)], axis=1)


class BasisFactor(BuiltInFactor):
    """The ridge system in a basis. Its scores take one tile of samples at a time.

    Attributes:
        system: The normal equations of the samples.
        tolerance: The kernel error past which the fit counts as approximate.
    """

    system: NormalEquations
    tolerance: float

    @property
    def whitening(self) -> Square:
        """The inverse Cholesky factor of the system's matrix."""
        return inverse_cholesky(add_to_diagonal(self.system.gram, self.penalty))

    def kernel_error(self) -> Scalar:
        return self.system.space.error

    def _misses(self) -> Array:
        return self.system.space.misses(self.tolerance)

    def _solution(self, allow_zero_penalty: bool) -> Fit:
        system = self.system.solved(self.penalty, allow_zero_penalty and self.penalty == 0)
        return system, system.status(self.tolerance)

    def _smoother(self, whitening: Square) -> Callable[[Array, Array], tuple[Array, Array]]:
        """A map from samples to features u, whose products are the hat matrix, and residuals."""
        basis, weights = self.system.space, matmul(whitening, self.system.right)
        both = matmul(whitening, basis.whitening).T

        def smooth(x: Array, y: Array) -> tuple[Array, Array]:
            features = matmul(kernel_table(self.kernel, x, basis.centers.T), both)
            return features, y - matmul(features, weights)

        return smooth

    def _leave_one_out(self) -> Scalar:
        smooth = self._smoother(self.whitening)

        def squared_errors(x: Array, y: Array) -> Array:
            features, residuals = smooth(x, y)
            return jnp.sum(residuals**2, axis=1) / (1 - row_sums(features**2)) ** 2

        total = sum_over_samples(squared_errors, self.samples, self.system.space.width)
        return total / self.samples.y.size

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        smooth = self._smoother(self.whitening)

        @jax.checkpoint
        def errors(start: Array) -> Array:
            window = take(self.samples, start + jnp.arange(length, dtype=start.dtype))
            features, residuals = smooth(window.x, window.y)
            if length <= features.shape[1]:
                return solve_positive(add_to_diagonal(-matmul(features, features.T), 1), residuals)
            # A window longer than the rank is cheaper by Woodbury's identity.
            others = add_to_diagonal(-matmul(features.T, features), 1)
            shift = solve_positive(others, matmul(features.T, residuals))
            return residuals + matmul(features, shift)

        return jax.lax.map(errors, starts)

    def _likelihood_terms(self) -> tuple[Scalar, Scalar]:
        whitening = self.whitening
        smooth, width = self._smoother(whitening), len(whitening)
        # Summing residuals avoids |y|² − yᵀHy, which cancels when the fit is close.
        squares = sum_over_samples(
            lambda x, y: jnp.sum(smooth(x, y)[1] ** 2, axis=1), self.samples, width
        )
        coordinates = matmul(whitening.T, matmul(whitening, self.system.right))
        outside = (len(self.samples.x) - width) * jnp.log(self.penalty)
        misfit = squares / self.penalty + jnp.sum(coordinates**2)
        return misfit, outside + log_determinant_of(whitening)
