"""The one-step predictor: a linear model, plus kernel ridge regression on what it leaves.

Fitted in that order, the kernel part fades away from the data and leaves plain least squares. One
joint fit would leave a linear part that only works together with the kernel's.
"""

from functools import partial

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Float

from ..._core.storable import Storable
from ...kernels import Gaussian
from ...solvers import Expansion
from ...solvers.batches import pad_rows
from ...solvers.sizes import padded_size
from .host import Matrix, apply_linear, evenly, gaussian_gram, in_threads, least_squares
from .selection import PENALTIES, Recipe

_LANDMARK_POOL = 1536
_MOST_WORK = 6e10  # windows × landmarks², for each kernel
_TILE = 2048
_MARGIN = 0.1  # how far the kernel part may lead beyond the targets' range, as a share of it


class Scaling(Storable):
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


class Predictor(Storable):
    """The next row from a window of lags, in standard units."""

    linear: Float[np.ndarray, "inputs+1 d"]
    corrections: tuple[Expansion, ...]
    low: Float[np.ndarray, " d"]
    high: Float[np.ndarray, " d"]

    def __call__(self, x: Float[np.ndarray, "q inputs"]) -> Float[np.ndarray, "q d"]:
        linear = apply_linear(self.linear, x)
        if not self.corrections or not len(x):
            return linear
        # Few queries would get a compilation of their own, which costs more than the padding.
        points = pad_rows(x, 64) if len(x) < 64 else x
        with jax.enable_x64(True):
            correction = sum(np.asarray(part(points))[: len(x)] for part in self.corrections)
        # A lightly penalised kernel swings wildly just off the data, and simulated paths go there.
        margin = _MARGIN * (self.high - self.low)
        floor, ceiling = np.minimum(self.low, linear), np.maximum(self.high, linear)
        return np.clip(linear + correction, floor - margin, ceiling + margin)


def fit_predictor(x: Matrix, y: Matrix, recipe: Recipe) -> Predictor:
    """Fit the recipe's blend on all the windows."""
    linear = least_squares(x, y)
    residuals = y - apply_linear(linear, x)
    fits = in_threads(partial(_fit_kernel, x, residuals), recipe.lengthscales, recipe.weights)
    # One size for all, so that they share a compilation.
    capacity = padded_size(max((len(centers) for centers, _ in fits), default=0), 64)
    corrections = []
    for lengthscale, (centers, coefficients) in zip(recipe.lengthscales, fits, strict=True):
        padded = np.pad(coefficients, ((0, capacity - len(centers)), (0, 0)))
        with jax.enable_x64(True):
            function = Expansion(Gaussian(lengthscale), pad_rows(centers, capacity), padded)
        corrections.append(jax.tree.map(np.asarray, function))
    return Predictor(linear, tuple(corrections), y.min(axis=0), y.max(axis=0))


def _fit_kernel(
    x: Matrix, y: Matrix, lengthscale: np.ndarray, weights: Float[np.ndarray, "penalties d"]
) -> tuple[Matrix, Matrix]:
    """Landmarks, and the weighted sum of the ridge coefficients for each penalty."""
    pool = x[evenly(len(x), _LANDMARK_POOL)]
    gram = gaussian_gram(pool, pool, lengthscale)
    # What is small against the penalty would be shrunk away, so it needs no landmark.
    tolerance = max(PENALTIES[weights.any(axis=1)].min() * min(1e-2, 10 / len(x)), 1e-11)
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram.T, tolerance, lower=1, overwrite_a=1)
    rank = min(rank, 1024, int(np.sqrt(_MOST_WORK / len(x))))
    centers = pool[pivots[:rank] - 1]
    whitening = np.tril(scipy.linalg.lapack.dtrtri(factor[:rank, :rank], lower=1)[0])
    moments, right = np.zeros((rank, rank)), np.zeros((rank, y.shape[1]))
    for start in range(0, len(x), _TILE):
        features = gaussian_gram(x[start : start + _TILE], centers, lengthscale) @ whitening.T
        moments += features.T @ features
        right += features.T @ y[start : start + _TILE]
    blend = np.zeros_like(right)
    for penalty, weight in zip(PENALTIES, weights, strict=True):
        if weight.any():
            # The floor is the rounding error in the sums over very many windows.
            system = moments + max(penalty, 1e-14 * len(x)) * np.eye(rank)
            blend += weight * scipy.linalg.cho_solve(scipy.linalg.cho_factor(system), right)
    return centers, whitening.T @ blend
