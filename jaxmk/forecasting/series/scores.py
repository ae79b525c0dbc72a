"""How predictions of held-out rows did, and the simple rivals that they are set against."""

import math

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from ...inference import adaptive_intervals, compare
from .direct.panel import Panel, Rows
from .history import History, windows
from .host import Matrix, apply_linear, evenly, least_squares
from .predictor import fit_scaling

_MOST_WINDOWS = 200_000


def root_mean_square(errors: Matrix) -> float:
    """It cannot underflow."""
    return float(scipy.linalg.norm(errors.ravel())) / math.sqrt(errors.size)


def scaled_error(errors: Matrix, scales: Matrix, paths: Rows) -> float:
    """MASE: each path's mean absolute error over its scale, averaged over paths and columns.

    A path that did not change in its training rows has no scale, and is left out.
    """
    weights = (scales > 0) / np.bincount(paths)[paths, None]
    if not weights.any():
        return math.nan
    return float(np.average(np.abs(errors) / np.where(scales > 0, scales, 1), weights=weights))


def naive_scales(training: Panel, period: int, num_series: int) -> Float[np.ndarray, "paths d"]:
    """Each path's mean absolute change over a season, or over a step if it is shorter."""
    rows, scales = np.arange(len(training.path)), np.zeros((len(training.edges) - 1, num_series))
    for column in range(num_series):
        for lag in 1, period:
            changes = np.abs(np.diff(training.at(rows, np.array([-lag, 0]), column))[:, 0])
            counts = np.bincount(training.path, ~np.isnan(changes))
            means = np.bincount(training.path, np.nan_to_num(changes)) / np.maximum(counts, 1)
            scales[:, column] = np.where(counts > 0, means, scales[:, column])
    return scales


def seasonal_naive(
    panel: Panel, origins: Rows, horizon: int, period: int, num_series: int
) -> Matrix:
    """The latest value seen at the target's place in the season, or else the origin's."""
    offsets = horizon + (-horizon // period - np.arange(3)) * period
    values = panel.values[origins, :num_series]
    for offset in offsets[::-1]:
        like = np.hstack([panel.at(origins, offset[None], k) for k in range(num_series)])
        values = np.where(np.isnan(like), values, like)
    return values


def linear_rival(
    history: History, is_late: Bool[np.ndarray, " n"], latest: Rows, lags: int, horizon: int
) -> Matrix:
    """Least squares on the lags of all columns, iterated. Without a whole window, persistence."""
    training = history.early(is_late)
    columns, scaling = history.values.shape[1], fit_scaling(training.values)
    while lags > 1 and len(training.targets(lags)) <= lags * columns + 1:
        lags //= 2
    rows, predictions = training.targets(lags), history.values[latest]
    if len(rows):
        rows, values = rows[evenly(len(rows), _MOST_WINDOWS)], scaling.apply(training.values)
        coefficients = least_squares(windows(values, rows, lags), values[rows])
        is_whole = history.run_lengths()[latest] >= lags
        x = windows(scaling.apply(history.values), latest[is_whole] + 1, lags)
        for _ in range(horizon):
            x = np.hstack([np.clip(apply_linear(coefficients, x), -1e100, 1e100), x[:, :-columns]])
        predictions[is_whole] = scaling.undo(x[:, :columns])
    return predictions


def adapted(
    ends: Float[np.ndarray, "2 n d"], actual: Matrix, paths: Rows, level: float
) -> Float[np.ndarray, "2 n d"]:
    """One-step intervals that widen after a miss and narrow after a hit, along each path."""
    middle, half = ends.mean(axis=0), (ends[1] - ends[0]) / 2
    errors, widths = actual - middle, np.maximum(half, 1e-12 * np.abs(actual) + 1e-300)
    for rows in np.split(np.arange(len(paths)), np.flatnonzero(np.diff(paths)) + 1):
        result = adaptive_intervals(errors[rows], widths[rows], level=level)
        half[rows] *= np.asarray(result.half_widths) / widths[rows]
    return np.stack([middle - half, middle + half])


def verdict(actual: Matrix, predictions: Matrix, rival: Matrix) -> str:
    """Whether `inference.compare` finds the predictions "better" or "worse" in every column."""
    center, unit = actual[0], np.ptp(np.vstack([actual, predictions, rival]), axis=0) + 1e-300
    result = compare(*((values - center) / unit for values in (actual, predictions, rival)))
    is_better: Bool[np.ndarray, " d"] = np.asarray(result.lower)[-1] > 1e-20
    is_worse = np.asarray(result.upper)[-1] < -1e-20
    return "better" if is_better.all() else "worse" if is_worse.all() else "undecided"
