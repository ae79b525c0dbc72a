"""A fitted forecaster, and its forecasts many steps ahead with their intervals and paths."""

from dataclasses import dataclass, replace
from typing import Any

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
from .autoregression import AutoregressiveModel
from .choice import Model
from .direct.model import DirectModel
from .history import (
    History,
    Layout,
    Table,
    as_history,
    as_table,
    matching_columns,
    split_known,
    windows,
    with_future,
    with_known,
)
from .regression import Matrix
from .seasons import Periods
from .spread import as_shocks, interval, running_sizes
from .support import holding_zero, is_often_zero

MAX_STEPS = 10_000
MAX_PATH_VALUES = 10**8  # paths × columns × the greater of steps and lags
_RANGE_MARGIN = 0.05


@dataclass(frozen=True, eq=False)
class Forecast:
    """The steps after the last row, in the original units.

    `mean`, `lower` and `upper` have the form of the fitted series: an array of shape (steps,) or
    (steps, d), a Series or a DataFrame.

    Attributes:
        mean: The forecast, around which the paths are drawn.
        lower: The lower end of the interval at each step.
        upper: Its upper end.
        level: The chance that an interval should hold its step's value.
        index: The series' index, continued.
        paths: Shape (num_paths, steps), or (num_paths, steps, d).
    """

    mean: Any
    lower: Any
    upper: Any
    level: float
    index: pd.Index
    paths: Float[np.ndarray, "num_paths steps *d"]

    def to_frame(self) -> pd.DataFrame:
        """The mean and the interval as one table."""
        return as_table({"mean": self.mean, "lower": self.lower, "upper": self.upper}, self.index)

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
        if max(steps, model.lags) * num_paths * history.values.shape[1] > MAX_PATH_VALUES:
            raise ValueError(
                f"{steps:,} steps of {num_paths:,} paths with {model.lags} lag(s) are past the "
                f"limit of {MAX_PATH_VALUES:,} simulated values. Ask for fewer."
            )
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
        if isinstance(model, DirectModel):
            history = history.last_path()
            if known is not None:
                history = with_future(history, num_known, known, steps)
            return _direct_forecast(model, history, steps, level, num_paths, seed)
        if series is not None:
            warn_outside_range(self._history, history.values[-self.lags :], "latest rows")
        result = _simulated_forecast(model, history, series is None, steps, level, num_paths, seed)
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
        return FittedForecaster(self._model.updated(history, start, refit), history)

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
    (panel, _), random, parts = model.panel(history, ahead), np.random.default_rng(seed), []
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
    return _dressed(history.layout, results[0], results[1:3], level, index, results[3:])


def _simulated_forecast(
    model: AutoregressiveModel,
    history: History,
    is_own: bool,
    steps: int,
    level: float,
    num_paths: int,
    seed: int,
) -> Forecast:
    """The forecast by simulated paths. `is_own` says that the model has seen the history."""
    layout, values = history.layout, model.encode(history)
    origin, rest = _origin(history, values, model.lags)
    recent = model.spread.recent
    if not is_own:
        errors = model.track(values, history.targets(model.lags)[-200:]).errors
        typical = np.tile(model.spread.typical, (2, 1))
        recent = running_sizes(typical, errors, model.spread.rates)[-1]
    shocks = as_shocks(model.spread.scaled_errors, model.spread.largest_shock)
    num_errors = len(model.spread.scaled_errors)
    warn_of_few_errors(level, num_errors)
    x = windows(values, np.full(num_paths, origin), model.lags)
    random = np.random.default_rng(seed)
    walk = model.simulate(x, np.tile(recent, (num_paths, 1, 1)), shocks, random)
    for known, step in zip(rest, walk, strict=False):
        np.copyto(step.value, known, where=~np.isnan(known))
    means, paths = np.empty((steps, values.shape[1])), np.empty((num_paths, steps, values.shape[1]))
    for k, step in zip(each_step("Simulating steps", range(steps)), walk, strict=False):
        means[k] = model.expected(step.mean, step.scale, shocks).mean(axis=0)
        paths[:, k] = model.decode(step.value)
    paths = paths[..., : layout.num_series]
    ends, last = interval(paths, level, num_errors, axis=0), history.last_path().values
    place = np.array(0), np.array(len(last) - 1), np.arange(1, steps + 1)
    for k in range(layout.num_series):
        ends[..., k] = holding_zero(ends[..., k], is_often_zero(last[:, k], *place, 1))
    return _dressed(layout, means, ends, level, history.future(steps), paths)


def _dressed(
    layout: Layout, mean: Matrix, ends: np.ndarray, level: float, index: pd.Index, paths: np.ndarray
) -> Forecast:
    center, lower, upper = (layout.dress(part, index) for part in (mean, *ends))
    return Forecast(center, lower, upper, level, index, paths[..., 0] if layout.is_flat else paths)
