"""Predicting held-out rows from their true past, and scoring that beside simple rivals."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from jaxtyping import Bool, Float

from ..._core import each_step, float64_on_cpu, limited_count, parameter
from ...inference import adaptive_intervals, compare
from .autoregression import AutoregressiveModel
from .direct.model import DirectModel
from .direct.panel import Panel, Rows, as_panel
from .forecast import (
    RESULTS,
    FittedForecaster,
    Model,
    Settings,
    choose_model,
    prepared,
    warn_of_few_errors,
    warn_outside_range,
)
from .history import History, as_table, windows
from .regression import Matrix, apply_linear, fit_scaling, least_squares, thinned
from .seasons import Periods
from .spread import MOST_SHOCKS, as_shocks, interval, running_sizes
from .support import floors_at, holding_zero, is_often_zero

Mask = Bool[np.ndarray, " n"]

_PATHS_PER_ORIGIN = 200
_ORIGINS_AT_ONCE = 80
_MOST_STEPS = 10**7  # held-out rows × horizon
_MOST_REFRESHES = 200  # of the rolling quantiles

_MOST_WINDOWS = 200_000


@dataclass(frozen=True, eq=False)
class Backtest:
    """Predictions of the held-out rows by a model fitted and tuned on the earlier ones.

    `actual`, `mean`, `lower`, `upper` and `median` have the form of the series, with one row for
    each held-out row that has an unbroken past. Scores pool the series' columns.

    Attributes:
        rmse: The root mean squared error of the "model", of the "linear" one (least squares on the
            same lags and inputs, with an intercept), and of "persistence" (the latest value); with
            a season, also of "seasonal_naive" (the value a season before).
        coverage: The share of values inside their intervals.
        level: The share that the intervals aim at.
        n_train: The number of rows before the split.
        n_test: The number of rows held out.
        actual: The true values.
        mean: The expected values, which `rmse` and `verdict` score.
        lower: The lower ends of the intervals.
        upper: Their upper ends.
        index: The times of these rows.
        fitted: The forecaster, which has seen only the training rows.
        mase: The mean absolute error of all four, over that of the seasonal naive forecast one
            step ahead on the training rows. It is NaN if that makes no error there.
        verdict: For each rival, whether `inference.compare` finds the model "better", "worse" or
            "undecided". It is empty for a table or a longer horizon, and takes 100 rows to decide.
        seasons: The periods found or given. The shortest is that of the seasonal naive forecast.
        median: The predictions that `mase` scores.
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
    mase: dict[str, float]
    verdict: dict[str, str]
    seasons: Periods
    median: Any

    def to_frame(self) -> pd.DataFrame:
        """The true values, the predictions and the intervals as one table."""
        return as_table({name: getattr(self, name) for name in ("actual", *RESULTS)}, self.index)

    def __repr__(self) -> str:
        rmse = ", ".join(f"{name} {value:.4g}" for name, value in self.rmse.items())
        return f"Backtest(rows={len(self.index)}, rmse=({rmse}), coverage={self.coverage:.3f})"


def held_out_rows(holdout: float, num_rows: int) -> int:
    """ceil(holdout × num_rows), with the decimal that the user wrote: 0.07 × 100 is 7, not 8."""
    share = float(parameter(holdout, "holdout (a share of the rows)", above=0, below=1))
    return math.ceil(Fraction(share).limit_denominator(10**9) * num_rows)


class HeldOut(NamedTuple):
    """The predictions of some rows of a history.

    Attributes:
        guesses: Those of the model and of its rivals.
        scales: Of MASE, at each row.
    """

    rows: Rows
    paths: Rows
    actual: Matrix
    guesses: dict[str, Matrix]
    ends: np.ndarray
    median: Matrix
    scales: Matrix
    is_late: Mask
    seasons: Periods
    fitted: FittedForecaster


def late_rows(history: History, holdout: float, settings: Settings) -> Mask:
    """The rows to hold out: the last ones, those after one date, or the last of each series."""
    rows, starts = np.arange(len(history)), history.path_starts()
    split = len(history) - held_out_rows(holdout, len(history))
    first_times = history.layout.index(history.ticks[starts])
    is_dated = isinstance(first_times, pd.DatetimeIndex | pd.PeriodIndex)
    if settings.is_table:
        # Times that all start at 0 or 1 count rows, and are no common clock.
        shares_clock = is_dated or not np.isin(history.ticks[starts], (0, 1)).all()
    else:
        shares_clock = is_dated and bool((np.diff(history.ticks) <= 0).any())
    if shares_clock:
        return history.ticks >= np.sort(history.ticks)[split]
    if not settings.is_table:
        return rows >= split
    lengths = np.diff(starts, append=len(history))
    kept = [length - held_out_rows(holdout, length) for length in lengths.tolist()]
    return rows >= np.repeat(starts + kept, lengths)


def held_out(
    history: History, settings: Settings, is_late: Mask, horizon: int, level: float
) -> HeldOut:
    """Fit on the early rows, and predict each late one from `horizon` steps before."""
    n_test, training, own = int(is_late.sum()), history.early(is_late), history.layout.num_series
    if horizon > 1:
        limited_count(horizon * n_test, f"horizon × the {n_test:,} held-out rows", _MOST_STEPS)
    if not len(training):
        raise ValueError(f"All {n_test} rows are held out, which leaves no training rows.")
    early, seasons = prepared(training, settings)
    model = choose_model(early, seasons, settings)
    # To repair a held-out row would take the rows after it.
    seen = replace(history, values=history.values.copy())
    seen.values[~is_late] = early.values
    panel, places = as_panel(history, settings.num_known)
    rows = _scored_rows(model, history, is_late, horizon)
    origins, actual = places[rows] - horizon, history.values[rows, :own]
    paths, period = panel.path[origins], round(min(seasons, default=1))
    if not len(rows):
        results = np.zeros((len(RESULTS), 0, own))
    elif isinstance(model, DirectModel):
        results = _predict_directly(model, seen, rows, horizon, level)
    else:
        warn_outside_range(training, history.values[is_late], "held-out rows")
        warn_of_few_errors(level, len(model.spread.scaled_errors))
        results = _simulate(model, seen, is_late, horizon, level)[..., :own]
    mean, ends = results[0], results[1:3]
    if horizon == 1 and len(rows) and settings.log:
        ends = np.exp(_adapted(np.log(ends + 1e-300), np.log(actual), paths, level))
    elif horizon == 1 and len(rows):
        floors = np.column_stack([floors_at(panel.led_by(k), origins) for k in range(own)])
        ends = np.maximum(_adapted(ends, actual, paths, level), np.minimum(floors, ends[0]))
    for column in range(own):
        zeros = is_often_zero(panel.led_by(column), origins, np.array([horizon]), period)
        ends[..., column] = holding_zero(ends[..., column], zeros[:, 0])
    is_hidden = np.zeros(len(panel.path), bool)
    is_hidden[places[is_late]] = True
    past_only = replace(history, values=history.values[:, : panel.known.start])
    latest = np.searchsorted(places, origins)
    guesses = {
        "model": mean,
        "linear": _linear_rival(past_only, is_late, latest, model.lags, horizon)[:, :own],
        "persistence": panel.values[origins, :own],
        "seasonal_naive": _seasonal_naive(panel, origins, horizon, period, own),
    }
    scales = _naive_scales(panel.hiding(is_hidden), period, own)[paths]
    fitted = FittedForecaster(model, training)
    return HeldOut(rows, paths, actual, guesses, ends, results[3], scales, is_late, seasons, fitted)


def scored(parts: list[HeldOut], index: pd.Index, horizon: int, level: float) -> Backtest:
    """The scores of the parts together. The first part gives the seasons and the forecaster."""
    first, is_late = parts[0], np.concatenate([part.is_late for part in parts])
    if not len(index):
        past = f"an unbroken past of {first.fitted.lags} lag(s)"
        raise ValueError(
            f"None of the {is_late.sum()} held-out rows has "
            f"{'a value' if first.fitted.method == 'direct' else past} {horizon} step(s) before it "
            "and no earlier than the split. Hold out more rows, or use fewer lags or steps."
        )
    actual, scales = np.vstack([p.actual for p in parts]), np.vstack([p.scales for p in parts])
    lower, upper = np.hstack([part.ends for part in parts])
    numbered = [part.paths * len(parts) + k for k, part in enumerate(parts)]
    paths = np.unique(np.concatenate(numbered), return_inverse=True)[1]
    guesses = {name: np.vstack([part.guesses[name] for part in parts]) for name in first.guesses}
    medians = guesses | {"model": np.vstack([part.median for part in parts])}
    mase = {name: _scaled_error(guess - actual, scales, paths) for name, guess in medians.items()}
    if not first.seasons:
        del guesses["seasonal_naive"]
    rmse = {name: _root_mean_square(guess - actual) for name, guess in guesses.items()}
    mean, verdicts = guesses.pop("model"), {}
    if horizon == 1 and not isinstance(index, pd.MultiIndex):
        verdicts = {name: _verdict(actual, mean, guess) for name, guess in guesses.items()}
    rounding = 1e-12 * np.abs(actual)
    coverage = float(((lower - rounding <= actual) & (actual <= upper + rounding)).mean())
    layout = first.fitted._history.layout
    columns = zip(("actual", *RESULTS), (actual, mean, lower, upper, medians["model"]), strict=True)
    return Backtest(
        rmse,
        coverage,
        level,
        n_train=int((~is_late).sum()),
        n_test=int(is_late.sum()),
        **{name: layout.dress(values, index) for name, values in columns},
        index=index,
        fitted=first.fitted,
        mase=mase,
        verdict=verdicts,
        seasons=first.seasons,
    )


def _scored_rows(model: Model, history: History, is_late: Mask, horizon: int) -> Rows:
    """The held-out rows whose origin is observed, and no earlier than the last training row."""
    if isinstance(model, AutoregressiveModel):
        rows = history.targets(model.lags + horizon - 1)
        return rows[is_late[rows - horizon + 1]]
    panel, places = as_panel(history, 0)
    is_whole = ~np.isnan(panel.values[:, : history.layout.num_series]).any(axis=1)
    rows = np.flatnonzero(is_late & is_whole[places] & (panel.ages(places) > horizon))
    rows = rows[is_whole[places[rows] - horizon]]
    return rows[is_late[np.searchsorted(places, places[rows] - horizon) + 1]]


def _predict_directly(
    model: DirectModel, history: History, rows: Rows, horizon: int, level: float
) -> np.ndarray:
    """The direct model's mean, ends and median for some rows, from `horizon` steps before."""
    panel, places = model.panel(history)
    place = places[rows] - horizon, np.array([horizon])
    outlooks = (model.outlook(k, panel.led_by(k), *place) for k in range(len(model.blends)))
    return np.concatenate([outlook.summary(level) for outlook in outlooks], axis=2)


def _simulate(
    model: AutoregressiveModel, history: History, is_late: Mask, horizon: int, level: float
) -> np.ndarray:
    """The mean, both ends and the median of the scored rows, from paths of `horizon` steps."""
    values, tracked = model.encode(history), history.targets(model.lags)
    tracked = tracked[is_late[tracked]]
    firsts = _scored_rows(model, history, is_late, horizon) - horizon + 1
    record = model.track(values, tracked)
    recent = running_sizes(model.spread.recent, record.errors, model.spread.rates)[:-1]
    scales = model.spread(record.latest, record.predictions, recent)
    scaled_errors = np.vstack([model.spread.scaled_errors, record.errors / scales])
    random, results = np.random.default_rng(0), []
    length = math.ceil(len(firsts) / _MOST_REFRESHES) if horizon == 1 else _ORIGINS_AT_ONCE
    for start in each_step("Predicting the held-out rows", range(0, len(firsts), length)):
        block = np.searchsorted(tracked, firsts[start : start + length])
        past = scaled_errors[: len(model.spread.scaled_errors) + block[0]]
        shocks = as_shocks(past[-MOST_SHOCKS:], model.spread.largest_shock)
        num_errors = min(len(past), MOST_SHOCKS)
        if horizon == 1:
            center, scale = record.predictions[block], scales[block]
            mean = model.expected(center, scale, shocks)
            ends = center + scale * interval(shocks, level, num_errors, axis=0)[:, None]
            median = center + scale * np.median(shocks, axis=0)
        else:
            copies = np.repeat(block, _PATHS_PER_ORIGIN)
            x = windows(values, tracked[copies], model.lags)
            walk = model.simulate(x, recent[copies], shocks, random)
            step = next(islice(walk, horizon - 1, None))
            shape = (len(block), _PATHS_PER_ORIGIN, -1)
            mean = model.expected(step.mean, step.scale, shocks).reshape(shape).mean(axis=1)
            samples = min(num_errors, _PATHS_PER_ORIGIN)
            ends = interval(step.value.reshape(shape), level, samples, axis=1)
            median = np.median(step.value.reshape(shape), axis=1)
        results.append(np.stack([mean, *model.decode(ends), model.decode(median)]))
    return np.concatenate(results, axis=1)


def _root_mean_square(errors: Matrix) -> float:
    """The root mean square of the errors, by a norm that cannot underflow."""
    return float(scipy.linalg.norm(errors.ravel())) / math.sqrt(errors.size)


def _scaled_error(errors: Matrix, scales: Matrix, paths: Rows) -> float:
    """MASE (Hyndman and Koehler, 2006): each path's mean absolute error over its scale.

    It is averaged over paths and columns. A path that did not change in its training rows has no
    scale, and is left out.
    """
    weights = (scales > 0) / np.bincount(paths)[paths, None]
    if not weights.any():
        return math.nan
    return float(np.average(np.abs(errors) / np.where(scales > 0, scales, 1), weights=weights))


def _naive_scales(training: Panel, period: int, num_series: int) -> Float[np.ndarray, "paths d"]:
    """Each path's mean absolute change over a season, or over a step if it is shorter."""
    rows, scales = np.arange(len(training.path)), np.zeros((len(training.edges) - 1, num_series))
    for column in range(num_series):
        for lag in 1, period:
            changes = np.abs(np.diff(training.at(rows, np.array([-lag, 0]), column))[:, 0])
            counts = np.bincount(training.path, ~np.isnan(changes))
            means = np.bincount(training.path, np.nan_to_num(changes)) / np.maximum(counts, 1)
            scales[:, column] = np.where(counts > 0, means, scales[:, column])
    return scales


def _seasonal_naive(
    panel: Panel, origins: Rows, horizon: int, period: int, num_series: int
) -> Matrix:
    """The latest value seen at the target's place in the season, or else the origin's."""
    offsets = horizon + (-horizon // period - np.arange(3)) * period
    values = panel.values[origins, :num_series]
    for offset in offsets[::-1]:
        like = np.hstack([panel.at(origins, offset[None], k) for k in range(num_series)])
        values = np.where(np.isnan(like), values, like)
    return values


def _linear_rival(
    history: History, is_late: Bool[np.ndarray, " n"], latest: Rows, lags: int, horizon: int
) -> Matrix:
    """Least squares on the lags of all columns, iterated. Without a whole window, persistence."""
    training = history.early(is_late)
    columns, scaling = history.values.shape[1], fit_scaling(training.values)
    while lags > 1 and len(training.targets(lags)) <= lags * columns + 1:
        lags //= 2
    rows, predictions = training.targets(lags), history.values[latest]
    if len(rows):
        rows, values = thinned(rows, _MOST_WINDOWS), scaling.apply(training.values)
        coefficients = least_squares(windows(values, rows, lags), values[rows])
        is_whole = history.run_lengths()[latest] >= lags
        x = windows(scaling.apply(history.values), latest[is_whole] + 1, lags)
        for _ in range(horizon):
            x = np.hstack([np.clip(apply_linear(coefficients, x), -1e100, 1e100), x[:, :-columns]])
        predictions[is_whole] = scaling.undo(x[:, :columns])
    return predictions


@float64_on_cpu()
def _adapted(ends: Float[np.ndarray, "2 n d"], actual: Matrix, paths: Rows, level: float) -> Matrix:
    """One-step intervals that widen after a miss and narrow after a hit, along each path."""
    middle, half = ends.mean(axis=0), (ends[1] - ends[0]) / 2
    errors, widths = actual - middle, np.maximum(half, 1e-12 * np.abs(actual) + 1e-300)
    for rows in np.split(np.arange(len(paths)), np.flatnonzero(np.diff(paths)) + 1):
        result = adaptive_intervals(errors[rows], widths[rows], level=level)
        half[rows] *= np.asarray(result.half_widths) / widths[rows]
    return np.stack([middle - half, middle + half])


@float64_on_cpu()
def _verdict(actual: Matrix, predictions: Matrix, rival: Matrix) -> str:
    """Whether `inference.compare` finds the predictions "better" or "worse" in every column."""
    center, unit = actual[0], np.ptp(np.vstack([actual, predictions, rival]), axis=0) + 1e-300
    result = compare(*((values - center) / unit for values in (actual, predictions, rival)))
    is_better: Bool[np.ndarray, " d"] = np.asarray(result.lower)[-1] > 1e-20
    is_worse = np.asarray(result.upper)[-1] < -1e-20
    return "better" if is_better.all() else "worse" if is_worse.all() else "undecided"
