"""The anchor: a simple forecast from one window of a series, and the state that describes it.

Seasonal indices are subtracted, and what is left goes on as in the Theta method
(Assimakopoulos and Nikolopoulos, 2000), which is exponential smoothing plus half the drift (Hyndman
and Billah, 2003). A window that keeps to a straight line goes on along it instead. Windows are
rows, oldest value first, with NaN before a path starts.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..regression import Matrix
from ..support import exponential
from .panel import carried_forward, present_mean

Column = Float[np.ndarray, " k"]

_WEIGHTS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0])  # of the smoothing
_FADING = 0.8  # of a cycle's weight in the seasonal indices, for each later cycle
_MOST_INDICES = 24  # in a state
_OLDEST_LAG = 0.4  # its size in a state, which penalises its coefficient more than the latest's
_SHRINKAGE = 1.3  # of the seasonal indices, over James–Stein's
_LINE_HANDICAP = 8.0  # in the logarithm of its odds
_TEMPERING = 0.4  # of the likelihood, for each row; 0.5 would be none
_QUIET_DRIFT, _QUIET = 0.25, 0.03


class Anchor(NamedTuple):
    """What each of k windows says of the steps after it.

    Attributes:
        drift: The slope of the forecast.
        peak: The largest value in the window.
        drift_error: The likely error of the slope.
        indices: The seasonal indices of the next cycle's steps.
        weight: The smoothing weight.
        age: The number of values in the window.
        noise: The root mean square of the one-step errors.
        scale: The mean of the mean absolute first and seasonal differences.
        scatter: The root mean square of the adjusted values about their straight line.
        lift: ln E[exp(r)] for those residuals r, which is Duan's (1983) smearing estimate.
        state: The adjusted lags, drift, means and indices, in units of the scale.
        context: What kind of series it is, in numbers that have no unit.
    """

    level: Column
    drift: Column
    peak: Column
    drift_error: Column
    indices: Float[np.ndarray, "k period"]
    weight: Column
    age: Int[np.ndarray, " k"]
    noise: Column
    scale: Column
    scatter: Column
    lift: Column
    state: Matrix
    context: Matrix

    def center(self, steps: Int[np.ndarray, " h"]) -> Float[np.ndarray, "k h"]:
        """The forecast so many steps ahead."""
        seasonal = self.indices[:, (steps - 1) % self.indices.shape[1]]
        return self.level[:, None] + self.drift[:, None] * steps + seasonal

    def spread(self, steps: Int[np.ndarray, " h"]) -> Float[np.ndarray, "k h"]:
        """The likely size of the forecast's error so many steps ahead.

        To exponential smoothing's variance it adds that of estimates from few values, and the
        chance that the drift goes on whole or stops.
        """
        weight, age = self.weight[:, None], self.age[:, None]
        variance = 1 + weight**2 * (steps - 1) + (8 + 2 * (weight * steps) ** 2) / age
        return np.hypot(self.noise[:, None] * np.sqrt(variance), self.drift_error[:, None] * steps)

    def is_exact(self) -> Bool[np.ndarray, " k"]:
        """Whether the window has next to no noise, beside its drift or its swings."""
        return self.noise <= np.maximum(_QUIET_DRIFT * np.abs(self.drift), _QUIET * self.scale)


def window_length(period: int) -> int:
    """The rows that an anchor looks at: a whole number of cycles."""
    return period * max(-(-60 // period), min(12, 720 // period), 4)


def fit_anchor(windows: Matrix, period: int, lags: int) -> Anchor:
    """The anchor of each window, whose length is a multiple of the period."""
    latest, ages = windows[:, -1], (~np.isnan(windows)).sum(axis=1)
    windows = windows - latest[:, None]
    first = present_mean(np.abs(np.diff(windows)))
    seasonal = present_mean(np.abs(windows[:, period:] - windows[:, :-period]), otherwise=first)
    scale = (first + seasonal) / 2
    unit = np.where(scale > 0, scale, 1)
    windows = windows / unit[:, None]
    indices, strength = _seasonal_indices(windows, period)
    adjusted = windows - np.tile(indices, windows.shape[1] // period)
    times = np.where(np.isnan(windows), np.nan, np.arange(1 - windows.shape[1], 1))
    centered = times - present_mean(times)[:, None]
    drift = present_mean(centered * adjusted) / np.maximum(present_mean(centered**2), 0.25)
    level, weight, noise = _smooth(adjusted - drift[:, None] / 2 * times, ages)
    line = present_mean(adjusted - drift[:, None] * times)
    residuals = adjusted - line[:, None] - drift[:, None] * times
    scatter = present_mean(residuals**2)
    share = _share_of_line(scatter, noise, ages)
    level, weight = level + share * (line - level), (1 - share) * weight
    noise = np.sqrt(share * scatter + (1 - share) * noise**2)
    # The indices were fitted to these very rows, so errors ahead are larger.
    fitted = strength * (period - 1)
    noise *= np.sqrt((ages + fitted) / (ages - fitted))
    changes = np.diff(adjusted) - drift[:, None]
    power = present_mean(changes**2) + 1e-9
    recent = carried_forward(adjusted[:, -lags:])
    recent = np.pad(recent, ((0, 0), (lags - recent.shape[1], 0)), "edge")
    shown = indices[:, :_MOST_INDICES] if period > 1 else indices[:, :0]
    recent = (recent - level[:, None]) * _OLDEST_LAG ** np.linspace(1, 0, lags)
    state = [recent, 8 * drift, (present_mean(adjusted) - level) / 4, 1.5 * shown]
    context = [
        weight,
        np.log(ages),
        np.log(unit / (np.abs(latest) + unit)),
        present_mean(changes[:, 1:] * changes[:, :-1]) / power,
        strength,
        (first - seasonal) / unit,
        np.arcsinh(drift / np.sqrt(power)),
        np.log((present_mean(changes[:, -max(min(period, 24), 4) :] ** 2) + power / 10) / power),
    ]
    return Anchor(
        latest + scale * level,
        scale * drift * (1 + share) / 2,
        latest + scale * np.nanmax(windows, axis=1),
        scale * (np.abs(drift) * (1 - share) / 3 + share * noise * np.sqrt(12 / ages**3)),
        scale[:, None] * indices,
        weight,
        ages,
        scale * noise,
        scale,
        scale * np.sqrt(scatter),
        np.log(present_mean(exponential(scale[:, None] * residuals))),
        np.column_stack(state),
        np.column_stack(context),
    )


def _share_of_line(scatter: Column, noise: Column, ages: Int[np.ndarray, " k"]) -> Column:
    """The posterior weight of a line with that mean squared residual, beside the smoothing."""
    # A line flatters itself on its own rows, and real trends bend: it must win by far.
    ratios = np.log(noise**2 / (scatter + 1e-20)) - 6 / ages
    odds = np.clip(_TEMPERING * (ages - 4).clip(0) * ratios - _LINE_HANDICAP, -50, 50)
    return 1 / (1 + np.exp(-odds))


def _residuals_of_moving_average(windows: Matrix, period: int) -> Matrix:
    """Each value less the centred mean over one period, or NaN where that is not whole."""
    half, sums = period // 2, np.cumsum(np.pad(np.nan_to_num(windows), ((0, 0), (1, 0))), axis=1)
    means = (sums[:, period:] - sums[:, :-period]) / period
    means = np.where(np.isnan(windows[:, : means.shape[1]]), np.nan, means)
    if period % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    residuals = np.full_like(windows, np.nan)
    residuals[:, half : half + means.shape[1]] = windows[:, half : half + means.shape[1]] - means
    return residuals


def _seasonal_indices(windows: Matrix, period: int) -> tuple[Matrix, Column]:
    """Faded means of the residuals by season, shrunk by James–Stein, and the share that is kept."""
    count, cycles = len(windows), windows.shape[1] // period
    if period == 1 or cycles < 2:
        return np.zeros((count, period)), np.zeros(count)
    residuals = _residuals_of_moving_average(windows, period).reshape(count, cycles, period)
    weights = np.where(np.isnan(residuals), 0, _FADING ** np.arange(cycles)[::-1, None])
    residuals, totals = np.nan_to_num(residuals), weights.sum(axis=1)
    is_whole, totals = (totals > 0).all(axis=1), np.where(totals > 0, totals, 1)
    indices = (weights * residuals).sum(axis=1) / totals
    shares = (weights**2).sum(axis=1) / totals**2  # of the noise's variance, left in an index
    scatter = (weights * (residuals - indices[:, None]) ** 2).sum(axis=(1, 2))
    indices -= indices.mean(axis=1, keepdims=True)
    signal = (indices**2).mean(axis=1) + 1e-300
    # Two cycles show no scatter. They are taken to be a quarter noise.
    freedom = (totals * (1 - shares)).sum(axis=1)
    guess = np.maximum(2 - freedom, 0)
    variance = (scatter + guess * signal / 4) / (freedom + guess)
    noise = variance * shares.mean(axis=1) * (1 - 1 / period)
    kept = is_whole * np.maximum(1 - _SHRINKAGE * noise / signal, 0)
    return indices * kept[:, None], kept


def _smooth(windows: Matrix, ages: Int[np.ndarray, " k"]) -> tuple[Column, Column, Column]:
    """The last level, the weight and the errors' size, averaged over the weights by likelihood.

    The errors are linear in the first level, so its best value has a closed form.
    """
    values, weights = np.ascontiguousarray(carried_forward(windows).T), _WEIGHTS[:, None]
    level = np.tile(values[0], (len(weights), 1))
    squares, overlap, trace = np.zeros((3, *level.shape))
    for back in range(int(ages.max()), 0, -1):
        trace = trace * (1 - weights) + (ages == back)  # of the first level, in this prediction
        errors = values[-back] - level
        squares += errors**2
        overlap += errors * trace
        level += weights * errors
    left = (1 - weights) ** ages
    shift = overlap * (1 - (1 - weights) ** 2) / (1 - left**2)
    variance = np.maximum(squares - shift * overlap, 1e-12) / np.maximum(ages - 2, 1)
    shares = (variance.min(axis=0) / variance) ** (_TEMPERING * ages)
    shares /= shares.sum(axis=0)
    means = [(shares * part).sum(axis=0) for part in (level + shift * left, weights, variance)]
    return means[0], means[1], np.sqrt(means[2])
