"""The one-step predictor: a linear model, plus kernel ridge regression on what it leaves.

Fitted in that order, the kernel part fades away from the data and leaves plain least squares. One
joint fit would leave a linear part that only works together with the kernel's.
"""

from functools import partial

import equinox as eqx
import numpy as np
import scipy.linalg
from jaxtyping import Float

from .host import (
    Matrix,
    apply_linear,
    evenly,
    gaussian_gram,
    gaussian_tiles,
    in_threads,
    least_squares,
)
from .selection import Recipe

_LANDMARK_POOL = 1536
_MOST_WORK = 6e10  # windows × landmarks², for each kernel


class Scaling(eqx.Module):
    """The shift and scale that standardise each column."""

    center: Float[np.ndarray, " d"]
    scale: Float[np.ndarray, " d"]

    def apply(self, values: Matrix) -> Matrix:
        """Rows in standard units."""
        return (values - self.center) / self.scale

    def undo(self, values: Matrix) -> Matrix:
        """Rows in their own units."""
        return values * self.scale + self.center


def fit_scaling(values: Matrix) -> Scaling:
    """Mean 0 and variance 1, missing values apart. A constant column becomes exactly 0."""
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    span = np.where(high > low, high - low, 1.0)
    unit = (values - low) / span
    scale = np.where(high > low, np.nanstd(unit, axis=0) * span, 1.0)
    return Scaling(low + np.nanmean(unit, axis=0) * span, scale)


class Correction(eqx.Module):
    """A weighted sum of Gaussian kernels around landmarks."""

    lengthscale: Float[np.ndarray, " inputs"]
    centers: Float[np.ndarray, "r inputs"]
    coefficients: Float[np.ndarray, "r d"]

    def __call__(self, x: Float[np.ndarray, "q inputs"]) -> Float[np.ndarray, "q d"]:
        tiles = gaussian_tiles(x, self.centers, self.lengthscale)
        return np.vstack([tile @ self.coefficients for _, tile in tiles])


class Predictor(eqx.Module):
    """The next row from a window of lags, in standard units."""

    linear: Float[np.ndarray, "inputs+1 d"]
    corrections: tuple[Correction, ...]
    low: Float[np.ndarray, " d"]
    high: Float[np.ndarray, " d"]
    margin: float = 0.1  # how far the kernels may lead beyond the targets' range, as a share of it

    def __call__(self, x: Float[np.ndarray, "q inputs"]) -> Float[np.ndarray, "q d"]:
        linear = apply_linear(self.linear, x)
        if not self.corrections or not len(x):
            return linear
        correction = np.sum(in_threads(lambda part: part(x), self.corrections), axis=0)
        # A lightly penalised kernel swings wildly just off the data, and simulated paths go there.
        margin = self.margin * (self.high - self.low)
        floor, ceiling = np.minimum(self.low, linear), np.maximum(self.high, linear)
        return np.clip(linear + correction, floor - margin, ceiling + margin)


def fit_predictor(x: Matrix, y: Matrix, recipe: Recipe) -> Predictor:
    """Fit the recipe's blend on all the windows."""
    linear = least_squares(x, y)
    residuals = y - apply_linear(linear, x)
    fits = in_threads(
        partial(_fit_kernel, x, residuals, recipe.penalties), recipe.lengthscales, recipe.weights
    )
    return Predictor(linear, tuple(fits), y.min(axis=0), y.max(axis=0))


def _fit_kernel(
    x: Matrix,
    y: Matrix,
    penalties: np.ndarray,
    lengthscale: np.ndarray,
    weights: Float[np.ndarray, "penalties d"],
) -> Correction:
    """The weighted sum of the ridge fits for each penalty, on landmarks that they share."""
    pool = x[evenly(len(x), _LANDMARK_POOL)]
    gram = gaussian_gram(pool, pool, lengthscale)
    # What is small against the penalty would be shrunk away, so it needs no landmark.
    tolerance = max(penalties[weights.any(axis=1)].min() * min(1e-2, 10 / len(x)), 1e-11)
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram.T, tolerance, lower=1, overwrite_a=1)
    rank = min(rank, 1024, int(np.sqrt(_MOST_WORK / len(x))))
    centers = pool[pivots[:rank] - 1]
    whitening = np.tril(scipy.linalg.lapack.dtrtri(factor[:rank, :rank], lower=1)[0])
    moments, right = np.zeros((rank, rank)), np.zeros((rank, y.shape[1]))
    for rows, tile in gaussian_tiles(x, centers, lengthscale):
        features = tile @ whitening.T
        moments += features.T @ features
        right += features.T @ y[rows]
    blend = np.zeros_like(right)
    for penalty, weight in zip(penalties, weights, strict=True):
        if weight.any():
            # The floor is the rounding error in the sums over very many windows.
            system = moments + max(penalty, 1e-14 * len(x)) * np.eye(rank)
            blend += weight * scipy.linalg.cho_solve(scipy.linalg.cho_factor(system), right)
    return Correction(lengthscale, centers, whitening.T @ blend)
