"""The learned chain of a series: its mean, its spread and its simulated steps."""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .history import History, windows
from .host import Matrix, evenly
from .predictor import Predictor, Scaling, fit_predictor, fit_scaling
from .selection import SPARE_WINDOWS, Recipe, choose_lags, choose_recipe
from .spread import MOST_ERRORS, Recent, Record, Spread, fit_spread
from .support import exponential, floor_of, logged

MAX_INPUTS = 500  # lags × columns
MAX_COLUMNS = 30
MAX_WINDOW_VALUES = 10**8  # windows × lags × columns


class Step(NamedTuple):
    """One step of many paths, in standard units."""

    mean: Matrix
    scale: Matrix
    value: Matrix


class SeriesModel(eqx.Module):
    """Works in standard units, after logarithms of the first `num_logged` columns."""

    lags: int = eqx.field(static=True)
    num_logged: int = eqx.field(static=True)
    scaling: Scaling
    recipe: Recipe
    floor: Float[np.ndarray, " d"]
    predictor: Predictor
    record: Record
    spread: Spread

    def encode(self, history: History) -> Matrix:
        """The history's rows in standard units."""
        return self.scaling.apply(logged(history, self.num_logged))

    def decode(self, values: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch d"]:
        """Rows in the original units."""
        values = self.scaling.undo(values)
        values[..., : self.num_logged] = exponential(values[..., : self.num_logged])
        return np.maximum(values, self.floor)

    def expected(self, mean: Matrix, scale: Matrix, shocks: Matrix) -> Matrix:
        """The mean in the original units, which after a logarithm depends on the spread."""
        if not self.num_logged:
            return self.decode(mean)
        strata = np.array_split(np.sort(shocks, axis=0), min(len(shocks), 32))
        parts = (len(part) * self.decode(mean + scale * part.mean(axis=0)) for part in strata)
        return sum(parts, np.zeros_like(mean)) / len(shocks)

    def track(self, values: Matrix, rows: np.ndarray) -> Record:
        """The one-step predictions of `rows`, from their true past."""
        return _track(self.predictor, windows(values, rows, self.lags), values[rows])

    def simulate(
        self, x: Matrix, recent: Recent, shocks: Matrix, random: np.random.Generator
    ) -> Iterator[Step]:
        """Endless paths from the windows `x`. Values written into a step are carried on."""
        columns = shocks.shape[1]
        low, high = self.predictor.low, self.predictor.high
        low, high = np.minimum(low, x[:, :columns]), np.maximum(high, x[:, :columns])
        reach = high - low
        floor = self.scaling.apply(self.floor)
        # Large errors raise the scale of the next, which must not feed on itself for ever.
        largest = 3 * np.maximum(np.abs(self.record.errors).max(axis=0), recent.max(axis=1))
        while True:
            # An explosive linear part may add the whole range of the data at each step, no more.
            low, high = low - reach, high + reach
            mean = np.clip(self.predictor(x), np.maximum(low, floor), high)
            scale = self.spread(x[:, :columns], mean, recent)
            # Every shock is used equally often, which takes most of the noise out of quantiles.
            draws = np.resize(random.permutation(len(shocks)), len(x))
            errors = np.clip(scale * shocks[random.permutation(draws)], -largest, largest)
            step = Step(mean, scale, np.maximum(mean + errors, floor))
            yield step
            recent = self.spread.remember(recent, step.value - mean)
            x = np.hstack([step.value, x[:, :-columns]])

    def updated(self, history: History, start: int, refit: bool) -> "SeriesModel":
        """The model after the rows from `start` on, with the same lags and recipe."""
        values = self.encode(history)
        new = self.track(values, history.targets(self.lags, start)[-MOST_ERRORS:])
        record, predictor = self.record.followed_by(new), self.predictor
        if refit:
            rows = _training_rows(history, self.lags)
            predictor = fit_predictor(windows(values, rows, self.lags), values[rows], self.recipe)
        settled = (
            self.lags,
            self.num_logged,
            self.scaling,
            self.recipe,
            _floor(history, self.num_logged),
        )
        return SeriesModel(*settled, predictor, record, fit_spread(record))


def fit_model(history: History, lags: int | None, log: bool) -> SeriesModel:
    """Scale, choose the lags if need be, tune, fit and calibrate."""
    _training_rows(history, lags or 1)
    num_logged = history.layout.num_series if log else 0
    values = logged(history, num_logged)
    scaling = fit_scaling(values)
    values = scaling.apply(values)
    lags = lags or choose_lags(history, values)
    rows = _training_rows(history, lags)
    x, y = windows(values, rows, lags), values[rows]
    tried = evenly(len(x), int(np.clip(len(x) // 8, 1200, 2500)))
    recipe, errors = choose_recipe(x[tried], y[tried])
    if len(tried) == len(x):
        unseen = slice(-len(errors), None)
        record = Record(x[unseen, : y.shape[1]], y[unseen] - errors, errors)
    else:
        # The spread needs consecutive errors, and tuning saw only a sample of the windows.
        split = max(len(x) - MOST_ERRORS, int(0.6 * len(x)))
        earlier = evenly(split, 10 * MOST_ERRORS)
        record = _track(fit_predictor(x[earlier], y[earlier], recipe), x[split:], y[split:])
    settled = (lags, num_logged, scaling, recipe, _floor(history, num_logged))
    return SeriesModel(*settled, fit_predictor(x, y, recipe), record, fit_spread(record))


def _floor(history: History, num_logged: int) -> Float[np.ndarray, " d"]:
    return np.where(
        np.arange(history.values.shape[1]) < num_logged, -np.inf, floor_of(history.values)
    )


def _track(predictor: Predictor, x: Matrix, y: Matrix) -> Record:
    predictions = predictor(x)
    return Record(x[:, : y.shape[1]].copy(), predictions, y - predictions)


def require_size(history: History, lags: int) -> None:
    """Refuse a history that is past the limits."""
    columns = history.values.shape[1]
    inputs = lags * columns
    too_wide = columns > MAX_COLUMNS or inputs > MAX_INPUTS
    if too_wide or len(history.targets(lags)) * inputs > MAX_WINDOW_VALUES:
        raise ValueError(
            f"{len(history):,} rows of {columns} column(s) with {lags} lag(s) are past the limits: "
            f"{MAX_COLUMNS} columns, {MAX_INPUTS} lags × columns and {MAX_WINDOW_VALUES:,} rows × "
            "lags × columns. Use fewer."
        )


def can_fit(history: History, lags: int, times_over: int = 1) -> bool:
    """Whether there are enough unbroken windows, so many times over."""
    return len(history.targets(lags)) >= times_over * (
        lags * history.values.shape[1] + SPARE_WINDOWS
    )


def _training_rows(history: History, lags: int) -> np.ndarray:
    require_size(history, lags)
    columns, rows = history.values.shape[1], history.targets(lags)
    if not can_fit(history, lags):
        raise ValueError(
            f"{lags} lag(s) of {columns} column(s) need at least {lags * columns + SPARE_WINDOWS} "
            f"unbroken windows to train on, but the {len(history)} training rows give {len(rows)}. "
            "Use more rows or fewer lags."
        )
    return rows
