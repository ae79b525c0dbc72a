"""Ridge on Nyström landmarks by conjugate gradients, preconditioned by a pilot.

A pass over the samples costs n · r kernel values, and not the n · r² products of the normal
equations. Plain Newton steps would stall, as the pilot's subsample misses the tails.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from .._core import Data, Scalar, compiled, matmul
from ..kernels import Kernel, kernel_table
from .krylov import Iteration, conjugate_gradients
from .nystrom_errors import Pilot, assessed, noise_per_variance, residuals_of
from .samples import Samples, Tile, fold_tiles, pieces, rows_between
from .sizes import rows_per_tile
from .spaces import Basis
from .task import Task

_MAX_PASSES = 40
# As multiples of the squared sampling error: the error that the passes may leave, and the squared
# distance between the fits on all and on half of the landmarks at which the rank is given up.
_UNCONVERGED, _HOPELESS = 0.05, 3
_SINGLE_PRECISION_ERROR = 2e-3  # of a step, in squared norms


def solve_in_passes(
    task: Task, part: Task, pilot: Pilot, tolerance: float, must_finish: bool
) -> tuple[Basis, Float[Data, "r m"]]:
    """The assessed basis and its fit. The same passes solve for the basis's first half.

    Unless `must_finish`, they stop as soon as the rank is clearly too small.
    """
    fits, noise = jax.device_get(_start(part, pilot))
    masks = pilot.masks(fits.shape[1])

    def residual(samples: Samples, dtype: DTypeLike, share: float, coordinates: Data) -> np.ndarray:
        """The residual of the normal equations, with the targets multiplied by `share`."""
        basis = pilot.basis
        operands = (
            np.asarray(each, dtype)
            for each in (basis.centers, basis.whitening.T @ coordinates, share)
        )
        on_piece = partial(_residual_moments, task.kernel, *operands)
        moments = np.sum(jax.device_get(list(map(on_piece, pieces(samples)))), axis=0, dtype=float)
        total = (
            samples.size
            if samples.given_weights is None
            else samples.given_weights.sum(dtype=float)
        )
        gradient = basis.whitening @ moments / total - pilot.regularization * coordinates
        return np.asarray(masks * gradient)

    def precondition(columns: Data) -> np.ndarray:
        return np.asarray(pilot.whitening.T @ (masks * (pilot.whitening @ columns)))

    def energy(columns: Data) -> np.ndarray:
        return np.sum(columns * precondition(columns), axis=0)

    def unfinished(now: Iteration[np.ndarray]) -> bool:
        difference = np.subtract(*np.split(now.solution + precondition(now.residual), 2, axis=1))
        halving = np.sum(difference * (pilot.covariance @ difference), axis=0)
        doubt = np.add(*np.split(now.energy[0], 2))
        if not must_finish and now.num_steps and np.any(halving > _HOPELESS * (noise + doubt)):
            return False
        is_far = np.any(now.energy > _UNCONVERGED * np.tile(noise, 2))
        return bool(is_far and now.num_steps < _MAX_PASSES)

    first = residual(task.samples, task.dtype, 1, fits)
    # The steps are small corrections. float32 takes them in half the time, if a trial agrees.
    trial = rows_between(part.samples, 0, int(part.samples.size))
    precise, single = (
        residual(trial, dtype, 0, precondition(first)) for dtype in (task.dtype, np.float32)
    )
    agrees = np.all(energy(single - precise) <= _SINGLE_PRECISION_ERROR * energy(first))
    product = partial(residual, task.samples, np.float32 if agrees else task.dtype, 0)
    end = conjugate_gradients(lambda step: -product(step), precondition, fits, first, unfinished)

    fits, unconverged = (
        each.astype(task.dtype) for each in (end.solution, end.energy[0, : len(noise)])
    )
    residuals = residuals_of(part, pilot, fits, task.dtype.type(len(task.x)))
    return assessed(pilot, fits, residuals, unconverged, tolerance), np.split(fits, 2, axis=1)[0]


@compiled
def _start(part: Task, pilot: Pilot) -> tuple[Float[Array, "r 2*m"], Float[Array, " m"]]:
    """The pilot's fits, and each output's squared sampling error as far as those tell."""
    fits, size = pilot.fits(), jnp.asarray(part.samples.size, part.dtype)
    return fits, residuals_of(part, pilot, fits, size).variances * noise_per_variance(pilot)


@compiled
def _residual_moments(
    kernel: Kernel, landmarks: Array, coefficients: Array, share: Scalar, samples: Samples
) -> Float[Array, "r 2*m"]:
    """Σ w K(landmarks, x) (share · y − f(x)) for each column of f, in the landmarks' precision."""

    def add(total: Array, tile: Tile) -> Array:
        x, y, weights = (each.astype(landmarks.dtype) for each in tile[:3])
        # A user's kernel may hold float64 arrays.
        with jax.numpy_dtype_promotion("standard"):
            table = kernel_table(kernel, x, landmarks.T).astype(x.dtype)
        residuals = share * jnp.tile(y, 2) - matmul(table, coefficients)
        return total + matmul((weights[:, None] * residuals).T, table).astype(total.dtype)

    start = jnp.zeros(coefficients.T.shape, samples.x.dtype)
    return fold_tiles(add, start, samples, rows_per_tile(len(samples.x), len(landmarks))).T
