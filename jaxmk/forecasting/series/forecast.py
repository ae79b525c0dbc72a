"""Forecasts many steps ahead, with their intervals and paths."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..._core import each_step, limited_count, parameter, warn
from .direct.model import DirectModel
from .history import History, windows
from .host import Matrix
from .layout import Layout, as_table
from .model import SeriesModel
from .spread import as_shocks, running_sizes, tail_share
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


def checked_level(level: float) -> float:
    """An interval's level."""
    return float(parameter(level, "level (0.9 for a 90% interval)", above=0, below=1))


def checked_steps(steps: int, name: str = "steps") -> int:
    """A number of steps ahead."""
    return limited_count(steps, name, MAX_STEPS)


def interval(samples: np.ndarray, level: float, num_errors: int, axis: int) -> np.ndarray:
    """The lower and upper ends, stacked, from samples built on `num_errors` past errors."""
    tail = tail_share(level, num_errors)
    return np.quantile(samples, [tail, 1 - tail], axis=axis, method="hazen")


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
    start = history.last_path_start()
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


def require_room(steps: int, num_paths: int, lags: int, columns: int) -> None:
    """Refuse a forecast whose paths are past the limit."""
    if max(steps, lags) * num_paths * columns > MAX_PATH_VALUES:
        raise ValueError(
            f"{steps:,} steps of {num_paths:,} paths with {lags} lag(s) are past the "
            f"limit of {MAX_PATH_VALUES:,} simulated values. Ask for fewer."
        )


def direct_forecast(
    model: DirectModel, history: History, steps: int, level: float, num_paths: int, seed: int
) -> Forecast:
    """Go on from one path. With known inputs, its last `steps` rows are the future."""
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
        parts.append(np.vstack([outlook.mean(), *outlook.ends(level), outlook.value(shocks)]))
    results = np.stack(parts, axis=-1)
    return _dressed(history.layout, results[0], results[1:3], level, index, results[3:])


def simulated_forecast(
    model: SeriesModel,
    history: History,
    is_own: bool,
    steps: int,
    level: float,
    num_paths: int,
    seed: int,
) -> Forecast:
    """Simulate on from the history. `is_own` says that the model has seen its errors already."""
    layout, values = history.layout, model.encode(history)
    origin, rest = _origin(history, values, model.lags)
    recent = model.spread.recent
    if not is_own:
        errors = model.track(values, history.targets(model.lags)[-200:]).errors
        recent = running_sizes(np.tile(model.spread.typical, (2, 1)), errors, model.spread.rates)[
            -1
        ]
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
    for column in range(layout.num_series):
        place = np.array(0), np.array(len(last) - 1), np.arange(1, steps + 1)
        ends[..., column] = holding_zero(
            ends[..., column], is_often_zero(last[:, column], *place, 1)
        )
    return _dressed(layout, means, ends, level, history.future(steps), paths)


def _dressed(
    layout: Layout, mean: Matrix, ends: np.ndarray, level: float, index: pd.Index, paths: np.ndarray
) -> Forecast:
    center, lower, upper = (layout.dress(part, index) for part in (mean, *ends))
    return Forecast(center, lower, upper, level, index, paths[..., 0] if layout.is_flat else paths)
