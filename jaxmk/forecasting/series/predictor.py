"""The one-step predictor: a linear model, plus kernel ridge regression on what it leaves.

Fitted in that order, the kernel part fades away from the data and leaves plain least squares. One
joint fit would leave a linear part that only works together with the kernel's.
"""

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..._core import each_step
from .host import Matrix, apply_linear, least_squares
from .ridge import Correction, fit_correction
from .selection import Recipe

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
        correction = np.sum([part(x) for part in self.corrections], axis=0)
        # A lightly penalised kernel swings wildly just off the data, and simulated paths go there.
        margin = self.margin * (self.high - self.low)
        floor, ceiling = np.minimum(self.low, linear), np.maximum(self.high, linear)
        return np.clip(linear + correction, floor - margin, ceiling + margin)


def fit_predictor(x: Matrix, y: Matrix, recipe: Recipe) -> Predictor:
    """Fit the recipe's blend on all the windows."""
    linear = least_squares(x, y)
    residuals = y - apply_linear(linear, x)
    max_rank, fits = int(np.sqrt(_MOST_WORK / len(x))), []
    for lengthscale, weights in zip(
        recipe.lengthscales,
        each_step(f"Fitting kernels to {len(x):,} rows", recipe.weights),
        strict=True,
    ):
        used = weights.any(axis=1)
        # What is small against the penalty would be shrunk away, so it needs no landmark.
        tolerance = max(recipe.penalties[used].min() * min(1e-2, 10 / len(x)), 1e-11)
        # The floor is the rounding error in the sums over very many windows.
        penalties = np.maximum(recipe.penalties[used], 1e-14 * len(x))
        shares = list(zip(penalties, weights[used], strict=True))
        fits.append(fit_correction(lengthscale, x, residuals, shares, tolerance, max_rank))
    return Predictor(linear, tuple(fits), y.min(axis=0), y.max(axis=0))
