"""A fitted forecaster: which model a history gets, and its forecasts with intervals and paths.

There are two models because the direct one wins on short seasonal series, and the autoregression on
long nonlinear ones. Their errors in time order choose between them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Float

from ..._core import (
    confidence_level,
    count,
    each_step,
    limited_count,
    one_blas_thread,
    warn,
)
from .autoregression import (
    AutoregressiveModel,
    can_fit,
    fit_autoregression,
    fit_predictor,
    may_have_unit_root,
    require_size,
)
from .direct.model import DirectModel, TestedBlend, model_panel, try_blend
from .direct.panel import Rows, as_panel, plan_structure, present_mean
from .history import (
    History,
    Layout,
    Table,
    as_history,
    as_table,
    index_ticks,
    matching_columns,
    split_known,
    windows,
    with_future,
    with_known,
)
from .regression import Matrix, thinned
from .repair import repaired
from .seasons import Periods, Season, find_month_days, find_seasons
from .spread import as_shocks, interval
from .support import holding_zero, is_often_zero

Model: TypeAlias = AutoregressiveModel | DirectModel

RESULTS = ("mean", "lower", "upper", "median")
FEWEST_TO_LEARN = 12  # values
_FEWEST_FOR_AUTOREGRESSION = 36
_LONG = 100  # rows from which the autoregression is favoured, if there is no season
_MARGIN = 0.15  # in the logarithm of the error, by which the favourite must lose
_WALK_MARGIN = 0.3  # by which the autoregression must win, if the series may be a random walk
_MOST_WINDOWS = 5000

MAX_STEPS = 10_000
MAX_PATH_VALUES = 10**8  # paths × columns × the greater of steps and lags
_RANGE_MARGIN = 0.05


@dataclass(frozen=True, eq=False)
class Forecast:
    """The steps after the last row, in the original units.

    `mean`, `lower`, `upper` and `median` have the form of the fitted series: an array of shape
    (steps,) or (steps, d), a Series or a DataFrame.

    Attributes:
        mean: The expected value, which adds up to the expected total.
        lower: The lower end of the interval at each step.
        upper: Its upper end.
        level: The chance that an interval should hold its step's value.
        index: The series' index, continued.
        paths: Shape (num_paths, steps), or (num_paths, steps, d).
        median: The forecast that aims at the least absolute error. On skewed data it is lower.
    """

    mean: Any
    lower: Any
    upper: Any
    level: float
    index: pd.Index
    paths: Float[np.ndarray, "num_paths steps *d"]
    median: Any

    def to_frame(self) -> pd.DataFrame:
        """The mean, the interval and the median as one table."""
        return as_table({name: getattr(self, name) for name in RESULTS}, self.index)

    def __repr__(self) -> str:
        return f"Forecast with {100 * self.level:g}% intervals\n{self.to_frame()}"


class FittedForecaster(eqx.Module):
    """What `Forecaster.fit` returns. It holds the rows it has seen, and `mk.save` can write it."""

    _model: Model
    _history: History

    @property
    def lags(self) -> int:
        """How many past rows each prediction uses."""
        return self._model.lags

    @property
    def method(self) -> str:
        """The model that was chosen: "direct" or "autoregression"."""
        return "direct" if isinstance(self._model, DirectModel) else "autoregression"

    @property
    def seasons(self) -> Periods:
        """The periods that the model uses, in steps."""
        return self._model.structure.seasons if isinstance(self._model, DirectModel) else ()

    @property
    def kernel_weight(self) -> float:
        """The Gaussian kernels' share in the blend for the series: 0 means linear models alone."""
        if isinstance(self._model, DirectModel):
            return float(np.mean([blend.kernel_weight() for blend in self._model.blends]))
        weights = self._model.recipe.weights[..., : self._history.layout.num_series]
        return float(weights.sum(axis=(0, 1)).mean())

    @one_blas_thread()
    def forecast(
        self,
        steps: int = 1,
        *,
        level: float = 0.9,
        series: Any = None,
        inputs: Any = None,
        num_paths: int = 2000,
        seed: int = 0,
        known: Table | None = None,
    ) -> Forecast:
        """The next steps, from paths driven by the model's past errors at their local scale.

        Args:
            steps: How many steps to go.
            level: The chance that each step's interval should hold its value.
            series: Rows to go on from, in place of the last path that was fitted.
            inputs: The further columns of `series`.
            num_paths: How many paths to simulate.
            seed: Fixes the paths.
            known: The known inputs at those steps, if the fit had any; with `series`, at its rows
                and then at those steps. With an index of times it may cover more.
        """
        steps, level = checked_steps(steps), confidence_level(level)
        num_paths, seed = count(num_paths, "num_paths"), count(seed, "seed", at_least=0)
        model, history = self._model, self._history
        size = num_paths * history.values.shape[1] * max(steps, model.lags)
        limited_count(size, "num_paths × columns × the greater of steps and lags", MAX_PATH_VALUES)
        num_known = self._require_known(known)
        if series is not None:
            given, _ = as_history(series, inputs, None)
            if known is not None:
                past, known = split_known(given, known, steps)
                given = with_known(given.last_path(), past)
            values, layout = matching_columns(given, history.layout), given.layout
            if set(layout.names) == set(history.layout.names):
                layout = replace(layout, names=history.layout.names)
            history = replace(given, values=values, layout=layout)
        elif inputs is not None:
            raise ValueError(
                "inputs are the past values that go with series=. For inputs whose future is "
                "known, give known= to fit and to forecast."
            )
        history = repaired(history, self.seasons)
        if isinstance(model, DirectModel):
            history = history.last_path()
            if known is not None:
                history = with_future(history, num_known, known, steps)
            return _direct_forecast(model, history, steps, level, num_paths, seed)
        if series is not None:
            warn_outside_range(self._history, history.values[-self.lags :], "latest rows")
            model = model.following(history)
        result = _simulated_forecast(model, history, steps, level, num_paths, seed)
        warn_outside_range(self._history, np.array(result.mean).reshape(steps, -1), "steps ahead")
        return result

    @one_blas_thread()
    def update(
        self, series: Any, inputs: Any = None, *, refit: bool = True, known: Table | None = None
    ) -> "FittedForecaster":
        """A forecaster that has also seen the rows that follow, with the same lags and tuning.

        Args:
            series: The new rows alone, with a leading axis. An array continues the index.
            inputs: Their further columns, if the fit had any.
            refit: Whether to fit the coefficients again on all rows. Without it, which is far
                quicker, only the forecast's origin and the intervals move on.
            known: Their known inputs, if the fit had any.
        """
        start = len(self._history)
        self._require_known(known)
        history = self._history.extended(as_history(series, inputs, known)[0])
        history.warn_of_faults(start)
        model = self._model.updated(repaired(history, self.seasons), start, refit)
        return FittedForecaster(model, history)

    def _require_known(self, known: Table | None) -> int:
        """The number of known inputs. They must be given if the fit had any, and only then."""
        number = self._model.structure.num_known if isinstance(self._model, DirectModel) else 0
        if number and known is None:
            raise ValueError(f"This forecaster has {number} known input(s), so known= is needed.")
        if known is not None and not number:
            raise ValueError("known= was not given to fit, so this forecaster cannot use it.")
        return number

    def __repr__(self) -> str:
        seasons = f"seasons={self.seasons}, " if self.seasons else ""
        return (
            f"FittedForecaster(rows={len(self._history)}, lags={self.lags}, {seasons}"
            f"kernel_weight={self.kernel_weight:.2f})"
        )


class Settings(NamedTuple):
    """What the user asked for. `is_table` says that the paths are different series."""

    lags: int | None
    log: bool
    season: Season
    num_known: int
    is_table: bool


def prepared(history: History, settings: Settings) -> tuple[History, Periods]:
    """The history without its one-off events, which a warning names, and its seasons."""
    require_size(history, settings.lags or 1)
    for column in np.flatnonzero(np.isnan(history.values).all(axis=0)).tolist():
        raise ValueError(
            f"{history.layout.describe(column)} has no values in the {len(history)} training rows."
        )
    seasons = find_seasons(history, settings.season, settings.num_known)
    result = repaired(history, seasons)
    if len(rows := np.flatnonzero((np.abs(result.values - history.values) > 0).any(axis=1))):
        warn(
            f"{len(rows):,} value(s), the last at {history.layout.index(history.ticks)[rows[-1]]}, "
            "are outliers or come before a shift of the level. The model sees them moved to the "
            "series' present level, and its intervals allow for no further such event."
        )
        if settings.season == "auto":  # an outlier drowns the peaks of a periodogram
            seasons = find_seasons(result, settings.season, settings.num_known)
    return result, seasons


def choose_model(history: History, seasons: Periods, settings: Settings) -> Model:
    """Fit the models that suit a prepared history, and keep the better."""
    lags, log, season, num_known, is_table = settings
    month_days = find_month_days(history) if season == "auto" else None
    layout, is_free = history.layout, not (num_known or is_table or month_days)
    if lags and season is None and is_free:
        return fit_autoregression(history, lags, log)
    cycles = 12 if len(layout.names) == layout.num_series else 4  # it makes more of inputs
    fewest = int(np.clip(cycles * min(seasons, default=0), _FEWEST_FOR_AUTOREGRESSION, 1000))
    has_rival = is_free and len(history) >= fewest and can_fit(history, lags or 1, 2)
    rival = fit_autoregression(history, lags, log) if has_rival else None
    may_wander = rival is not None and may_have_unit_root(rival, history)
    if rival and not seasons and layout.num_series > 1 and not may_wander:
        return rival
    if month_days:  # a whole number of days that is close to some months is no season
        seasons = tuple(period for period in seasons if not 27 < period < 360)
    longest = int(np.diff(as_panel(history, 0)[0].edges).max())
    structure = replace(plan_structure(seasons, lags, num_known, longest), month_days=month_days)
    panel, rows = model_panel(history, log, structure)
    panels = map(panel.led_by, range(layout.num_series))
    trials = [try_blend(structure, each, not log, has_rival) for each in panels]
    if rival and not (may_wander and layout.num_series > 1):
        is_favoured = not seasons and len(history) >= _LONG
        margin = _MARGIN if is_favoured else -_MARGIN * min(2 * _LONG / len(history), 1) ** 0.5
        margin = -_WALK_MARGIN if may_wander else margin
        if _log_error_ratio(rival, history, rows, trials[0]) < margin:
            return rival
    if not is_table and (most := panel.counts().max()) < FEWEST_TO_LEARN:
        warn(
            f"With only {most} value(s) there is little to learn from. The forecast is mostly "
            "exponential smoothing with half the drift, and its intervals are a rough guess."
        )
    return DirectModel(structure, log, tuple(trial.finished() for trial in trials))


def _log_error_ratio(
    model: AutoregressiveModel, history: History, rows: Rows, trial: TestedBlend
) -> float:
    """The autoregression's RMSE on the late rows over the blend's, averaged by step."""
    values, early = model.encode(history), history.targets(model.lags)
    early = thinned(early[~trial.is_late[rows[early]]], _MOST_WINDOWS)
    latest = np.searchsorted(rows, trial.origins)
    is_whole = history.run_lengths()[latest] >= model.lags
    if not is_whole.any() or len(early) <= model.lags * values.shape[1]:
        return np.inf
    predictor = fit_predictor(windows(values, early, model.lags), values[early], model.recipe)
    x, steps = windows(values, latest[is_whole] + 1, model.lags), []
    for _ in trial.structure.steps:
        x = np.hstack([np.clip(predictor(x), -1e6, 1e6), x[:, : -values.shape[1]]])
        steps.append(model.scaling.undo(x[:, : values.shape[1]])[:, 0])
    errors = trial.panel.at(trial.origins[is_whole], trial.structure.steps) - np.column_stack(steps)
    unit = model.scaling.scale[0]
    ratios = np.log(_sizes(errors, unit) / _sizes(trial.errors[is_whole], unit))
    return float(np.average(ratios, weights=1 / trial.structure.steps))


def _sizes(errors: Matrix, unit: float) -> np.ndarray:
    return np.sqrt(present_mean((errors / unit) ** 2, axis=0)) + 1e-9


def checked_steps(steps: int, name: str = "steps") -> int:
    """A number of steps ahead."""
    return limited_count(steps, name, MAX_STEPS)


def warn_of_few_errors(level: float, num_errors: int) -> None:
    """Report a level that lies beyond the most extreme error seen."""
    if level > (num_errors - 1) / (num_errors + 1):
        warn(
            f"Only {num_errors} past errors shape the intervals, too few for the level {level:g}: "
            "they are likely to be too narrow."
        )


def warn_outside_range(seen: History, values: Matrix, what: str) -> None:
    """Report the columns of `values` that lie well beyond those of `seen`."""
    for column, new in enumerate(values.T):
        low, high = np.nanmin(seen.values[:, column]), np.nanmax(seen.values[:, column])
        margin = _RANGE_MARGIN * (high - low) + 1e-9 * max(abs(low), abs(high))
        if ((new < low - margin) | (new > high + margin)).any():
            warn(
                f"{seen.layout.describe(column)} leaves the training range, {low:.6g} to "
                f"{high:.6g}, in {((new < low) | (new > high)).sum()} of {len(new)} {what}. There "
                "the model extrapolates linearly, and its intervals are less sure."
            )


def _origin(history: History, values: Matrix, lags: int) -> tuple[int, Matrix]:
    """The row after the last full window, and every time from there on, with NaN where unknown."""
    start = int(history.path_starts()[-1])
    full = np.flatnonzero(history.run_lengths()[start:] >= lags)
    if not len(full):
        raise ValueError(
            f"A forecast starts from {lags} complete rows in a row, but the last path has no such "
            "run. Give more rows, or fit with fewer lags."
        )
    origin = start + int(full[-1]) + 1
    times = np.cumsum(history.absent[origin:] + 1)
    length = int(times[-1]) if len(times) else 0
    if length > MAX_STEPS:
        raise ValueError(
            f"The last {lags} complete rows in a row lie {length:,} steps before the end, past the "
            f"limit of {MAX_STEPS:,}. Leave out the rows after them."
        )
    rest = np.full((length, values.shape[1]), np.nan)
    rest[times - 1] = values[origin:]
    if unknown := int(np.isnan(rest).sum()):
        warn(
            f"The forecast starts {length} step(s) before the end, at the last unbroken window, "
            f"and simulates the {unknown} unknown value(s) since."
        )
    return origin, rest


def _direct_forecast(
    model: DirectModel, history: History, steps: int, level: float, num_paths: int, seed: int
) -> Forecast:
    """The forecast from one path. With known inputs, its last `steps` rows are the future."""
    ahead = 0 if model.structure.num_known else steps
    index = history.future(steps) if ahead else history.layout.index(history.ticks[-steps:])
    panel, _ = model.panel(history, index_ticks(index)[0][None, :ahead])
    random, parts = np.random.default_rng(seed), []
    for column in range(history.layout.num_series):
        own = panel.led_by(column)
        origin = np.flatnonzero(own.is_seen)[-1:]
        if not len(origin) or (delay := len(own.path) - steps - 1 - origin[0]) > MAX_STEPS:
            raise ValueError(
                f"{history.layout.describe(column)} has no value in the last {MAX_STEPS:,} steps "
                "of the path that the forecast goes on from."
            )
        outlook = model.outlook(column, own, origin, delay + np.arange(1, steps + 1))
        shocks = outlook.law.draw(random, num_paths, delay + steps)[:, delay:]
        parts.append(np.vstack([*outlook.summary(level), outlook.value(shocks)]))
    results = np.stack(parts, axis=-1)
    return _dressed(history.layout, results[:4], level, index, results[4:])


def _simulated_forecast(
    model: AutoregressiveModel,
    history: History,
    steps: int,
    level: float,
    num_paths: int,
    seed: int,
) -> Forecast:
    """The forecast by simulated paths."""
    layout, values = history.layout, model.encode(history)
    origin, rest = _origin(history, values, model.lags)
    shocks = as_shocks(model.spread.scaled_errors, model.spread.largest_shock)
    num_errors = len(model.spread.scaled_errors)
    warn_of_few_errors(level, num_errors)
    x = windows(values, np.full(num_paths, origin), model.lags)
    random = np.random.default_rng(seed)
    walk = model.simulate(x, np.tile(model.spread.recent, (num_paths, 1, 1)), shocks, random)
    for known, step in zip(rest, walk, strict=False):
        np.copyto(step.value, known, where=~np.isnan(known))
    means, paths = np.empty((steps, values.shape[1])), np.empty((num_paths, steps, values.shape[1]))
    for k, step in zip(each_step("Simulating steps", range(steps)), walk, strict=False):
        means[k] = model.expected(step.mean, step.scale, shocks).mean(axis=0)
        paths[:, k] = model.decode(step.value)
    paths = paths[..., : layout.num_series]
    ends, (panel, rows) = interval(paths, level, num_errors, axis=0), as_panel(history, 0)
    for k in range(layout.num_series):
        zeros = is_often_zero(panel.led_by(k), rows[-1:], np.arange(1, steps + 1), 1)
        ends[..., k] = holding_zero(ends[..., k], zeros[0])
    results = means, *ends, np.median(paths, axis=0)
    return _dressed(layout, results, level, history.future(steps), paths)


def _dressed(
    layout: Layout, results: Iterable[Matrix], level: float, index: pd.Index, paths: np.ndarray
) -> Forecast:
    mean, lower, upper, median = (layout.dress(part, index) for part in results)
    paths = paths[..., 0] if layout.is_flat else paths
    return Forecast(mean, lower, upper, level, index, paths, median)
