"""Held-out errors and the likelihood in a basis of landmarks, one tile of samples at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core.linalg import add_to_diagonal, inverse_cholesky, matmul, solve_positive
from ..kernels.base import Kernel, kernel_table
from ..solvers import LowRank
from ..solvers.basis import empty_basis
from ..solvers.batches import Batch, Tile, fold_tiles
from ..solvers.choices import kernel_tolerance
from ..solvers.cover import cover
from ..solvers.normal_equations import NormalEquations, accumulate
from ..solvers.sizes import rows_per_tile
from .scoring import Score


def normal_equations(kernel: Kernel, solver: LowRank, batch: Batch) -> NormalEquations:
    """The samples' unsolved system, on landmarks chosen afresh for this kernel."""
    blank = empty_basis(batch.x[0], min(solver.max_rank, len(batch.x)))
    basis = cover(kernel, blank, batch, kernel_tolerance(solver, batch.x.dtype))
    return accumulate(kernel, basis, batch)


def sum_over_samples(
    term: Callable[[Array, Array], Array], batch: Batch, width: int, shape: tuple[int, ...] = ()
) -> Array:
    """Σ_i term(x, y)[i], where the term takes a tile and gives `shape` for each of its rows."""

    def add(total: Array, tile: Tile) -> Array:
        valid = tile.valid.reshape(-1, *(1 for _ in shape))
        return total + jnp.where(valid, term(tile.x, tile.y), 0).sum(axis=0)

    start = jnp.zeros(shape, batch.x.dtype)
    return fold_tiles(add, start, batch, rows_per_tile(len(batch.x), width))


class WhitenedFit(NamedTuple):
    """A ridge fit in features u for which the hat matrix is u(x_i) · u(x_j)."""

    kernel: Kernel
    batch: Batch
    penalty: Float[Array, ""]
    system: NormalEquations
    whitening: Float[Array, "r r"]
    weights: Float[Array, "r m"]

    def features_and_residuals(self, x: Array, y: Array) -> tuple[Array, Array]:
        """u(x), and y minus the fit."""
        basis = self.system.basis
        table = kernel_table(self.kernel, x, basis.landmarks.T)
        features = matmul(table, matmul(self.whitening, basis.whitening).T)
        return features, y - matmul(features, self.weights)

    def leave_one_out(self) -> Score:
        """The mean of (residual_i / (1 − leverage_i))²."""

        def squared_errors(x: Array, y: Array) -> Array:
            features, residuals = self.features_and_residuals(x, y)
            return jnp.sum(residuals**2, axis=1) / (1 - jnp.sum(features**2, axis=1)) ** 2

        return sum_over_samples(squared_errors, self.batch, len(self.weights)) / self.batch.y.size

    def window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        """The errors in each window of rows, of the fit to all other rows."""

        @jax.checkpoint
        def errors(start: Array) -> Array:
            window = self.batch.take(start + jnp.arange(length, dtype=start.dtype))
            features, residuals = self.features_and_residuals(window.x, window.y)
            if length <= len(self.weights):
                return solve_positive(add_to_diagonal(-matmul(features, features.T), 1), residuals)
            others = add_to_diagonal(-matmul(features.T, features), 1)
            shift = solve_positive(others, matmul(features.T, residuals))
            return residuals + matmul(features, shift)

        return jax.lax.map(errors, starts)

    def likelihood_terms(self) -> tuple[Score, Score]:
        """Σ yᵀ(G + penalty · I)⁻¹y over the outputs, and ln det(G + penalty · I)."""

        def squared_residuals(x: Array, y: Array) -> Array:
            return jnp.sum(self.features_and_residuals(x, y)[1] ** 2, axis=1)

        # Summing residuals avoids |y|² − |weights|², which cancels when the fit is close.
        width = len(self.weights)
        misfit = sum_over_samples(squared_residuals, self.batch, width) / self.penalty
        squared_norm = jnp.sum(matmul(self.whitening.T, self.weights) ** 2)
        outside = (len(self.batch.x) - width) * jnp.log(self.penalty)
        return misfit + squared_norm, outside - 2 * jnp.log(jnp.diag(self.whitening)).sum()


def whitened_fit(kernel: Kernel, solver: LowRank, batch: Batch, penalty: Array) -> WhitenedFit:
    """The ridge fit to all of the samples."""
    system = normal_equations(kernel, solver, batch)
    whitening = inverse_cholesky(add_to_diagonal(system.gram, penalty))
    return WhitenedFit(kernel, batch, penalty, system, whitening, matmul(whitening, system.right))
