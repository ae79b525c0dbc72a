"""How far a fit on landmarks is from the exact fit, beside how far noise moves that.

Noise of variance σ² moves the exact fit by a mean square of about σ² d_eff / n, where d_eff is the
effective dimension. Landmarks whose error is below that lose no accuracy (Bach, 2013; Rudi,
Camoriano and Rosasco, 2015).

The first half of the landmarks is a basis too. The fits on both differ by more than the larger
differs from the exact one, as long as the error falls with the rank.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..._core import (
    Scalar,
    Square,
    add_to_diagonal,
    compiled,
    inverse_cholesky,
    matmul,
    namespace,
    safe_sqrt,
    without_gradient,
)
from ...kernels import kernel_diagonal
from ..products import apply_kernel, map_rows
from ..ridge.normal_equations import NormalEquations
from ..spaces import Basis, Coordinates, Estimates, exact_tolerance, kernel_errors
from ..task import Task

_MANY_SAMPLES = 2**15
_ROUNDING = 2.5e-13  # the least kernel error to reckon with, as a share of K(x, x)


class Pilot(NamedTuple):
    """Ridge on some of the samples, with sums turned into means.

    Attributes:
        covariance: C, the mean of φφᵀ.
        right: The mean of φyᵀ.
        whitening: The inverse Cholesky factor of C + λ. A leading block serves the first landmarks.
        step_size: Of SGD, whose last steps leave noise of their own. Else 0.
        memory: How many equally weighted samples would be as noisy as all of the task's.
    """

    basis: Basis
    covariance: Square
    right: Float[Array, "r m"]
    whitening: Square
    mean_diagonal: Scalar
    regularization: Scalar
    step_size: Scalar
    memory: Scalar

    def effective_dimensions(self) -> Float[Array, " r"]:
        """tr C(C + λ)⁻¹ on the first 1, 2, … landmarks."""
        return (1 - self.regularization * (self.whitening**2).sum(axis=1)).cumsum()

    def mean_kernel_errors(self) -> Float[Array, " r"]:
        """The mean ε of K(x, x) − |φ(x)|² on the first 1, 2, … landmarks."""
        return self.mean_diagonal - self.covariance.diagonal().cumsum()

    def is_fine_enough(self) -> Bool[Array, " r"]:
        """On the first 1, 2, … landmarks, whether ε / λ ≤ d_eff: more is kept than left out."""
        return self.mean_kernel_errors() <= self.regularization * self.effective_dimensions()

    def leading(self, width: int) -> "Pilot":
        """A concrete pilot on its first landmarks."""
        basis = self.basis._replace(rank=self.basis.rank.clip(max=width)).resized(width)
        blocks = self.covariance[:width, :width], self.right[:width], self.whitening[:width, :width]
        return Pilot(basis, *blocks, *self[4:])

    def solve(self, right: Float[Array, "r 2*m"]) -> Float[Array, "r 2*m"]:
        """(C + λ)⁻¹ right, on all landmarks for half the columns, and on half for the others."""
        return matmul(self.whitening.T, self.masks(right.shape[1]) * matmul(self.whitening, right))

    def masks(self, num_columns: int) -> Float[Array, "r 2*m"]:
        """1 where a landmark counts for a column of `solve`, and 0 elsewhere."""
        xp, rank = namespace(self), self.basis.rank
        ranks = xp.repeat(xp.stack([rank, rank // 2]), num_columns // 2)
        counts = xp.arange(self.basis.width, dtype=np.int32)[:, None] < ranks[None]
        return counts.astype(self.right.dtype)

    def fits(self) -> Float[Array, "r 2*m"]:
        """The pilot's own fits on all landmarks and on half of them."""
        return self.solve(jnp.tile(self.right, 2))


def effective_size(task: Task) -> Scalar:
    """Kish's effective number of samples, under weights or forgetting."""
    xp = namespace(task)
    size = xp.asarray(task.num_samples, task.dtype)
    if task.forgetting is not None:
        return xp.minimum(size, xp.asarray(2 / (1 - task.forgetting), task.dtype))
    if task.samples.given_weights is None:
        return size
    shares = task.samples.weights / task.samples.weights.sum()
    return 1 / xp.sum(shares**2)


@compiled
def pilot_of(task: Task, system: NormalEquations, memory: Scalar) -> Pilot:
    """The pilot from the normal equations of the task's samples, with `memory` as its own."""
    samples, weights = task.samples, task.samples.weights
    total = weights.sum()
    mean_diagonal = jnp.sum(weights * kernel_diagonal(task.kernel, jnp.asarray(samples.x))) / total
    found = (task.regularization, 0) if task.as_ridge is None else task.as_ridge(mean_diagonal)
    regularization, step_size = (jnp.asarray(each, task.dtype) for each in found)
    covariance = system.gram / total
    whitening = inverse_cholesky(add_to_diagonal(covariance, regularization))
    sums = covariance, system.right / total, whitening
    return Pilot(system.space, *sums, mean_diagonal, regularization, step_size, memory)


def noise_per_variance(pilot: Pilot) -> Scalar:
    """The squared sampling error for noise of variance 1."""
    dimension = pilot.effective_dimensions()[-1]
    resolved = jnp.trace(pilot.covariance) - pilot.regularization * dimension
    return dimension / pilot.memory + pilot.step_size * resolved / 2


class Residuals(NamedTuple):
    """What each output's residuals tell of its noise.

    Attributes:
        variances: Their mean square, allowing for the fit to the same samples.
        noise_shares: How much of that to trust as noise. Without any, what remains is a bias that
            gathers in a few places, such as the edges, and so has far heavier tails.
        unfitted: The mean square of what the exact fit would still take from each residual, by
            that sample's own kernel error. It shows where a few samples lie apart from the rest.
    """

    variances: Float[Array, " m"]
    noise_shares: Float[Array, " m"]
    unfitted: Float[Array, " m"]


@compiled
def residuals_of(
    task: Task, pilot: Pilot, fits: Float[Array, "r 2*m"], num_fitted: Scalar
) -> Residuals:
    """What the task's samples tell of the noise, by the residuals of the fit on all landmarks.

    `num_fitted` is the number of samples that the fits have seen.
    """
    samples, basis = task.samples, pilot.basis
    coefficients = basis.coefficients(jnp.split(fits, 2, axis=1)[0])
    residuals = samples.y - apply_kernel(
        task.kernel, jnp.asarray(samples.x), basis.centers, coefficients
    )
    shares = samples.weights / samples.weights.sum()
    squares, sizes = matmul(shares, residuals**2), matmul(shares, jnp.abs(residuals))
    # (π/2)(mean |r|)² / mean r² is 1 for Gaussian noise, and less for heavy tails (Geary, 1935).
    geary_ratio = jnp.pi / 2 * sizes**2 / jnp.where(squares > 0, squares, 1)
    freedom = jnp.maximum(1 - pilot.effective_dimensions()[-1] / num_fitted, 0.01)
    unfitted = jnp.zeros_like(squares)
    # Among many samples, one alone has too little weight to repay the r² of its kernel error.
    if len(samples.x) < _MANY_SAMPLES:

        def errors_at(rows: Array) -> Array:
            return kernel_errors(task.kernel, rows, basis.features(task.kernel, rows))[0]

        errors = map_rows(errors_at, jnp.asarray(samples.x), basis.width)
        leverages = errors / (errors + pilot.memory * pilot.regularization)
        unfitted = matmul(shares * leverages**2, residuals**2)
    return Residuals(squares / freedom, jnp.clip(geary_ratio**3, 1 / 32, 1), unfitted)


@compiled
def assessed_basis(
    pilot: Pilot, fits: Float[Array, "r 2*m"], residuals: Residuals, unconverged: Array
) -> Basis:
    """The pilot's basis with its estimates, from the fits to all samples.

    `unconverged` is each output's squared distance from the solution on these landmarks.
    """
    difference = jnp.subtract(*jnp.split(fits, 2, axis=1))
    halving = jnp.sum(difference * matmul(pilot.covariance, difference), axis=0)
    # A kernel error ε moves the fit by at most ε / λ times the residuals.
    basis, worst, errors = pilot.basis, pilot.basis.max_relative_error, pilot.mean_kernel_errors()
    error, variances = jnp.maximum(errors[-1], _ROUNDING * pilot.mean_diagonal), residuals.variances
    truncation = jnp.minimum(halving, variances * (error / pilot.regularization) ** 2)
    truncation += residuals.unfitted
    squared, noise = truncation + unconverged, variances * noise_per_variance(pilot)
    # Where doubling the rank gains little, as much is still to come as the halving shows. So the
    # factor is 4 ε(r) / ε(r / 2), from 1 where the kernel error falls fast to 4 where it stalls.
    safety_factor = jnp.clip(4 * error / errors[jnp.maximum(basis.rank // 2 - 1, 0)], 1, 4)
    is_inside = jnp.all(safety_factor * truncation / residuals.noise_shares + unconverged <= noise)
    tolerance = exact_tolerance(fits.dtype)
    suffices = (pilot.is_fine_enough()[-1] & is_inside) | (worst <= tolerance)
    coverage_limit = jnp.maximum(jnp.minimum(10 * worst, (1 + worst) / 2), 100 * tolerance)
    return basis._replace(
        estimates=Estimates(
            safe_sqrt(squared.sum()), safe_sqrt(noise.sum()), suffices, coverage_limit
        )
    )


@compiled
def assess_pilot(task: Task, pilot: Pilot) -> tuple[Basis, Coordinates]:
    """The basis with its estimates and the ridge fit on it, from a pilot on all the samples."""
    fits = pilot.fits()
    residuals = residuals_of(task, pilot, fits, effective_size(task._replace(forgetting=None)))
    basis = assessed_basis(pilot, fits, residuals, jnp.zeros_like(residuals.variances))
    return basis, jnp.split(fits, 2, axis=1)[0]


@compiled
def with_estimates(basis: Basis, task: Task, system: NormalEquations) -> Basis:
    """The basis with the estimates that follow from the normal equations of all the samples."""
    task, system = without_gradient((task, system))
    assessed, _ = assess_pilot(task, pilot_of(task, system, effective_size(task)))
    return basis._replace(estimates=assessed.estimates)
