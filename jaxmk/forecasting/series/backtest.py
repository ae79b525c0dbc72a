"""Predicting held-out rows from their true past, beside two simple rivals."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from ..._core import parameter
from .fitted import FittedForecaster
from .forecast import interval, warn_of_few_errors, warn_outside_range
from .history import History, windows
from .host import Matrix, apply_linear, least_squares
from .layout import as_table
from .model import SeriesModel, fit_model
from .predictor import fit_scaling
from .spread import MOST_SHOCKS, as_shocks, running_sizes

_PATHS_PER_ORIGIN = 200
_ORIGINS_AT_ONCE = 80
_MOST_STEPS = 10**7  # held-out rows × horizon
_MOST_REFRESHES = 200  # of the rolling quantiles


@dataclass(frozen=True, eq=False)
class Backtest:
    """Predictions of the held-out rows by a model fitted and tuned on the earlier ones.

    `actual`, `mean`, `lower` and `upper` have the form of the series, with one row for each
    held-out row that has an unbroken past. Scores pool the series' columns.

    Attributes:
        rmse: The root mean squared error of the "model", of the "linear" one (least squares on the
            same lags and inputs, with an intercept), and of "persistence" (the latest value).
        coverage: The share of values inside their intervals.
        level: The share that the intervals aim at.
        n_train: The number of rows before the split.
        n_test: The number of rows held out.
        actual: The true values.
        mean: The predictions.
        lower: The lower ends of the intervals.
        upper: Their upper ends.
        index: The times of these rows.
        fitted: The forecaster, which has seen only the training rows.
    """

    rmse: dict[str, float]
    coverage: float
    level: float
    n_train: int
    n_test: int
    actual: Any
    mean: Any
    lower: Any
    upper: Any
    index: pd.Index
    fitted: FittedForecaster

    def to_frame(self) -> pd.DataFrame:
        """The true values, the predictions and the intervals as one table."""
        parts = {name: getattr(self, name) for name in ("actual", "mean", "lower", "upper")}
        return as_table(parts, self.index)

    def __repr__(self) -> str:
        rmse = ", ".join(f"{name} {value:.4g}" for name, value in self.rmse.items())
        return f"Backtest(rows={len(self.index)}, rmse=({rmse}), coverage={self.coverage:.3f})"


def held_out_rows(holdout: float, num_rows: int) -> int:
    """ceil(holdout × num_rows), with the decimal that the user wrote: 0.07 × 100 is 7, not 8."""
    share = float(parameter(holdout, "holdout (a share of the rows)", above=0, below=1))
    return math.ceil(Fraction(share).limit_denominator(10**9) * num_rows)


def run_backtest(
    history: History, lags: int | None, log: bool, holdout: float, horizon: int, level: float
) -> Backtest:
    """Fit on the early rows, and predict each later one from `horizon` steps before."""
    n_test = held_out_rows(holdout, len(history))
    split, layout = len(history) - n_test, history.layout
    if horizon > 1 and horizon * n_test > _MOST_STEPS:
        raise ValueError(
            f"{n_test:,} held-out rows, each {horizon:,} steps ahead, are past the limit of "
            f"{_MOST_STEPS:,} rows × steps. Hold out fewer rows, or shorten the horizon."
        )
    training = history.head(split)
    model = fit_model(training, lags, log)
    rows = history.targets(model.lags + horizon - 1, min(split + horizon - 1, len(history)))
    if not len(rows):
        raise ValueError(
            f"None of the {n_test} held-out rows has an unbroken past of {model.lags} lag(s), "
            f"{horizon} step(s) before it. Hold out more rows, or use fewer lags."
        )
    warn_outside_range(training, history.values[split:], "held-out rows")
    warn_of_few_errors(level, len(model.spread.scaled_errors))
    firsts = rows - horizon + 1
    mean, lower, upper = _predict(model, history, split, firsts, horizon, level)
    rivals = {
        "model": mean,
        "linear": _linear_rival(history, split, firsts, model.lags, horizon),
        "persistence": history.values[firsts - 1],
    }
    actual, own = history.values[rows], slice(layout.num_series)
    rmse = {name: _root_mean_square((values - actual)[:, own]) for name, values in rivals.items()}
    rounding = 1e-12 * np.abs(actual)
    coverage = float(((lower - rounding <= actual) & (actual <= upper + rounding))[:, own].mean())
    index = layout.index(history.ticks[rows])
    actual, mean, lower, upper = (layout.dress(v, index) for v in (actual, mean, lower, upper))
    fitted = FittedForecaster(model, training)
    return Backtest(rmse, coverage, level, split, n_test, actual, mean, lower, upper, index, fitted)


def _root_mean_square(errors: Matrix) -> float:
    return float(scipy.linalg.norm(errors.ravel())) / math.sqrt(errors.size)  # cannot underflow


def _predict(
    model: SeriesModel, history: History, split: int, firsts: np.ndarray, horizon: int, level: float
) -> np.ndarray:
    """The mean and both ends, stacked, of paths whose first steps are the rows `firsts`."""
    values = model.encode(history)
    tracked = history.targets(model.lags, split)
    record = model.track(values, tracked)
    recent = running_sizes(model.spread.recent, record.errors, model.spread.rates)[:-1]
    scales = model.spread(record.latest, record.predictions, recent)
    scaled_errors = np.vstack([model.spread.scaled_errors, record.errors / scales])
    random, results = np.random.default_rng(0), []
    length = math.ceil(len(firsts) / _MOST_REFRESHES) if horizon == 1 else _ORIGINS_AT_ONCE
    for start in range(0, len(firsts), length):
        block = np.searchsorted(tracked, firsts[start : start + length])
        past = scaled_errors[: len(model.spread.scaled_errors) + block[0]]
        shocks = as_shocks(past[-MOST_SHOCKS:], model.spread.largest_shock)
        num_errors = min(len(past), MOST_SHOCKS)
        if horizon == 1:
            center, scale = record.predictions[block], scales[block]
            mean = model.expected(center, scale, shocks)
            ends = center + scale * interval(shocks, level, num_errors, axis=0)[:, None]
        else:
            copies = np.repeat(block, _PATHS_PER_ORIGIN)
            x = windows(values, tracked[copies], model.lags)
            walk = model.simulate(x, recent[copies], shocks, random)
            step = next(islice(walk, horizon - 1, None))
            shape = (len(block), _PATHS_PER_ORIGIN, -1)
            mean = model.expected(step.mean, step.scale, shocks).reshape(shape).mean(axis=1)
            samples = min(num_errors, _PATHS_PER_ORIGIN)
            ends = interval(step.value.reshape(shape), level, samples, axis=1)
        results.append(np.stack([mean, *model.decode(ends)]))
    return np.concatenate(results, axis=1)


def _linear_rival(
    history: History, split: int, firsts: np.ndarray, lags: int, horizon: int
) -> Matrix:
    scaling = fit_scaling(history.values[:split])
    values, rows = scaling.apply(history.values), history.head(split).targets(lags)
    coefficients = least_squares(windows(values, rows, lags), values[rows])
    x, columns = windows(values, firsts, lags), values.shape[1]
    for _ in range(horizon):
        x = np.hstack([apply_linear(coefficients, x), x[:, :-columns]])
    return scaling.undo(x[:, :columns])
