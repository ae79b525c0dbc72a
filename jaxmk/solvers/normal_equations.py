"""Ridge in a basis: an r × r system that samples are added to, tile by tile."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core import (
    Scalar,
    Status,
    add_to_diagonal,
    compiled,
    flag,
    gram_of_rows,
    inverse_cholesky,
    log_determinant_of,
    matmul,
    safe_sqrt,
    solve_positive,
)
from ..kernels import Kernel
from .factor import PenalizedSolution
from .posterior import Posterior
from .samples import Samples, Tile, fold_tiles
from .sizes import rows_per_tile
from .spaces import Basis

Moments = Float[Array, "r r+m"]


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

    @property
    def gram(self) -> Float[Array, "r r"]:
        """ΦᵀΦ."""
        return self.moments[:, : self.space.width]

    @property
    def right(self) -> Float[Array, "r m"]:
        """Φᵀy."""
        return self.moments[:, self.space.width :]

    def changed_by(self, change: Moments) -> Self:
        """The system with `change` added to its moments, by compensated summation."""
        change = change + self.rounding
        moments = self.moments + change
        rounding = jax.lax.stop_gradient(change - (moments - self.moments))
        return replace(self, moments=moments, rounding=rounding)

    def with_samples(self, kernel: Kernel, samples: Samples) -> Self:
        """The unsolved system with further samples, whose kernel error the basis has observed."""

        def add(system: Self, tile: Tile) -> Self:
            seen, features = system.space.observe(kernel, tile.x)
            return replace(system, space=seen).changed_by(
                moments_of(features, tile.y, tile.weights)
            )

        return fold_tiles(add, self, samples, rows_per_tile(len(samples.x), self.space.width))

    def solved(self, penalty: Scalar, is_singular: ArrayLike = False) -> Self:
        """The system with its coordinates up to date."""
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
