"""What the direct models share: paths on a regular grid of times, and their seasons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ..history import NEW_PATH, History
from ..regression import Matrix

Rows = Int[np.ndarray, " k"]

_LONGEST_GAP = 1000  # absent times; after more, a new path starts

Steps = Int[np.ndarray, " h"]

_LONGEST_INDEXED = 340  # steps: a week of half hours, but not a year of days
WORKING_DAY = 100


@dataclass(frozen=True)
class Panel:
    """One row for each time of each path, with NaN where a value is not known.

    The columns are the series, the inputs whose past alone is known, and the known inputs.

    Attributes:
        is_seen: Whether the first column was observed, and not filled in.
        path: The number of each row's path.
        edges: The first row of each path, and then the number of rows.
        has_hindsight: Whether what is estimated once for each path may use all its rows.
    """

    values: Float[np.ndarray, "n columns"]
    num_known: int
    is_seen: Bool[np.ndarray, " n"]
    path: Int[np.ndarray, " n"]
    edges: Int[np.ndarray, " paths+1"]
    has_hindsight: bool = False

    @property
    def known(self) -> range:
        """The columns of the known inputs."""
        return range(self.values.shape[1] - self.num_known, self.values.shape[1])

    @property
    def inputs(self) -> range:
        """The columns between the first and the known inputs."""
        return range(1, self.known.start)

    def at(self, origins: Rows, offsets: Int[np.ndarray, "*k w"], column: int = 0) -> Matrix:
        """A column so many steps after each origin, of shape (k, w). Outside its path it is NaN."""
        path, rows = self.path[origins, None], origins[:, None] + offsets
        is_inside = (self.edges[path] <= rows) & (rows < self.edges[path + 1])
        return np.where(is_inside, self.values[:, column].take(rows, mode="clip"), np.nan)

    def ages(self, origins: Rows) -> Rows:
        """How many rows of its path end at each origin."""
        return origins + 1 - self.edges[self.path[origins]]

    def last_seen(self) -> Int[np.ndarray, " paths"]:
        """The last observed row of each path, or −1."""
        rows, last = np.flatnonzero(self.is_seen), np.full(len(self.edges) - 1, -1)
        np.maximum.at(last, self.path[rows], rows)
        return last

    def remaining(self, origins: Rows) -> Rows:
        """The steps from each origin to the last observed row of its path."""
        return self.last_seen()[self.path[origins]] - origins

    def counts(self) -> Int[np.ndarray, " paths"]:
        """The number of observed rows in each path."""
        return np.bincount(self.path[self.is_seen], minlength=len(self.edges) - 1)

    def with_series(self, series: Float[np.ndarray, " n"]) -> "Panel":
        """The panel with another first column."""
        return replace(self, values=np.column_stack([series, self.values[:, 1:]]))

    def hiding(self, is_hidden: Bool[np.ndarray, " n"]) -> "Panel":
        """The panel with some rows reduced to their known inputs."""
        values = self.values.copy()
        values[is_hidden, : self.known.start] = np.nan
        return replace(self, values=values, is_seen=self.is_seen & ~is_hidden)

    def led_by(self, column: int) -> "Panel":
        """The panel for forecasting another column, to which the rest are inputs."""
        values = self.values[:, [column, *np.delete(np.arange(self.values.shape[1]), column)]]
        return replace(self, values=values, is_seen=~np.isnan(values[:, 0]))

    def filled(self, period: int) -> "Panel":
        """The panel with the series' gaps interpolated, and each input's last value carried on.

        No value depends on a row after the next observed one, so an observed origin sees no future.
        """
        values = self.values.copy()
        is_inner = self.remaining(np.arange(len(values))) > 0
        is_gap = (is_inner & ~self.is_seen) | np.isnan(values[:, 1:]).any(axis=1)
        for path in np.unique(self.path[is_gap]):
            rows = values[self.edges[path] : self.edges[path + 1]]
            rows[:, 1:] = carried_forward(rows[:, 1:].T).T
            _interpolate(rows[:, 0], period)
        return replace(self, values=values)

    def late_rows(self, share: float) -> Bool[np.ndarray, " n"]:
        """The last `share` of each path."""
        rows = np.arange(len(self.path))
        return self.remaining(rows) < np.floor(share * self.counts())[self.path]

    def pasts(self, origins: Rows) -> Iterator[tuple[int, slice, slice]]:
        """For each path with an origin: its number, its rows, and those up to its first origin."""
        ordered = np.sort(origins + self.has_hindsight * self.remaining(origins))
        for path, first in zip(*np.unique(self.path[ordered], return_index=True), strict=True):
            start = self.edges[path]
            yield path, slice(start, self.edges[path + 1]), slice(start, ordered[first] + 1)

    def copies(self, origins: Rows, offsets: Rows) -> tuple["Panel", Rows]:
        """A path of its own for the rows around each origin, and where those rows are here."""
        columns = [self.at(origins, offsets, k).ravel() for k in range(self.values.shape[1])]
        edges = np.arange(len(origins) + 1) * len(offsets)
        rows = np.clip(origins[:, None] + offsets, 0, len(self.path) - 1).ravel()
        return _panel(np.column_stack(columns), self.num_known, edges), rows


def as_panel(history: History, num_known: int, ahead: int = 0) -> tuple[Panel, Rows]:
    """The history's grid, with `ahead` empty rows after each path, and its rows' places there."""
    is_first, gaps = history.absent == NEW_PATH, np.maximum(history.absent, 0)
    is_first = is_first | (gaps > _LONGEST_GAP)
    rows = np.cumsum(np.where(is_first, 1 + ahead, gaps + 1)) - 1 - ahead
    values = np.full((rows[-1] + 1 + ahead, history.values.shape[1]), np.nan)
    values[rows] = history.values
    return _panel(values, num_known, np.append(rows[is_first], len(values))), rows


def _panel(values: Matrix, num_known: int, edges: Rows) -> Panel:
    path = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    return Panel(values, num_known, ~np.isnan(values[:, 0]), path, edges)


def _interpolate(series: Float[np.ndarray, " n"], period: int) -> None:
    """Fill each inner gap in place, along the shape of the cycle before it if there is one."""
    seen = np.flatnonzero(~np.isnan(series))
    for gap in np.flatnonzero(np.diff(seen) > 1):
        start, stop = seen[gap], seen[gap + 1]
        shape = np.zeros(stop + 1 - start)
        if start - period >= seen[0]:
            shape = np.resize(series[start - period : start], len(shape))
        line = np.linspace(series[start] - shape[0], series[stop] - shape[-1], len(shape))
        low, high = min(series[start], series[stop]), max(series[start], series[stop])
        limits = (min(low, shape.min()), max(high, shape.max())) if shape.any() else (low, high)
        series[start + 1 : stop] = np.clip(shape + line, *limits)[1:-1]


def present_mean(values: np.ndarray, axis: int = -1, otherwise: np.ndarray | float = 0) -> Matrix:
    """The mean of the values that are not NaN, or `otherwise` where there are none."""
    is_present = ~np.isnan(values)
    counts = is_present.sum(axis)
    totals = np.where(is_present, values, 0).sum(axis)
    return np.where(counts > 0, totals / np.maximum(counts, 1), otherwise)


def carried_forward(windows: Float[np.ndarray, "k w"]) -> Float[np.ndarray, "k w"]:
    """Each NaN replaced by the value before it, or at the start by the first one."""
    is_present = ~np.isnan(windows)
    sources = np.where(is_present, np.arange(windows.shape[1]), is_present.argmax(axis=1)[:, None])
    return np.take_along_axis(windows, np.maximum.accumulate(sources, axis=1), axis=1)


class Prediction(NamedTuple):
    """Forecasts from k origins, and the likely size of an error at each step of the reach.

    Attributes:
        lift: For y the logarithm that is modelled, ln E[exp(y)] − E[y]. For a series that is
            modelled as it comes, but may be a logarithm already, an upper limit of that.
        is_exact: Where a series of a table keeps to its own rule, with next to no noise.
        skew: How far the expectation lies above the centre.
    """

    center: Float[np.ndarray, "k h"]
    spread: Float[np.ndarray, "k reach"]
    lift: Float[np.ndarray, "k h"] | float = 0.0
    is_exact: Bool[np.ndarray, "k 1"] | bool = False
    skew: Float[np.ndarray, "k h"] | float = 0.0


class Structure(eqx.Module):
    """The seasons, and the sizes that follow from them.

    Attributes:
        period: The season that has an index for each of its steps, or 1.
        reach: How many steps ahead have a model of their own.
        num_known: How many of the last columns are known inputs.
        month_days: The days of the month that have an effect of their own, as `marks_of` has them.
    """

    seasons: tuple[float, ...] = eqx.field(static=True)
    period: int = eqx.field(static=True)
    lags: int = eqx.field(static=True)
    reach: int = eqx.field(static=True)
    num_known: int = eqx.field(static=True)
    month_days: tuple[int, ...] | None = eqx.field(static=True, default=None)

    @property
    def smooth_seasons(self) -> list[float]:
        """The seasons that the indices do not cover, and that sines and cosines stand for."""
        return [season for season in self.seasons if self.period % season]

    @property
    def steps(self) -> Steps:
        """The steps ahead that have a model of their own: 1 to the reach."""
        return np.arange(1, self.reach + 1)


def plan_structure(
    seasons: tuple[float, ...], lags: int | None, num_known: int, longest: int
) -> Structure:
    """The structure for series of up to `longest` steps."""
    whole = [int(season) for season in seasons if season % 1 == 0 and season <= _LONGEST_INDEXED]
    period = max((p for p in whole if p == whole[0] or longest >= 3 * p), default=1)
    shortest = round(min(seasons, default=1))
    reach = int(np.clip(2 * shortest, 8, 48 if shortest <= 48 or shortest > 96 else shortest))
    usual_lags = int(np.clip(2 * shortest + 2, 12, 26)) if seasons else 8
    return Structure(seasons, period, lags or usual_lags, reach, num_known)


def marks_of(dates: pd.Index, month_days: Sequence[int] | Rows) -> Matrix:
    """For some dates, 1 where each is that day of the month, and else 0.

    Negative days count from the month's end, and ±`WORKING_DAY` is its first or last weekday.
    """
    assert isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex)
    first, last = np.asarray(dates.day), np.asarray(dates.day - dates.days_in_month - 1)
    weekday = np.asarray(dates.day_of_week)
    opens = (weekday < 5) & (first <= np.where(weekday == 0, 3, 1))
    closes = (weekday < 5) & (last >= np.where(weekday == 4, -3, -1))
    codes = np.stack([first, last, WORKING_DAY * opens, -WORKING_DAY * closes])
    return (codes[:, :, None] == np.array(month_days)).any(axis=0).astype(float)


def harmonics(times: Float[np.ndarray, " n"], season: float, number: int) -> Matrix:
    """The sines and cosines of a season's first harmonics."""
    multiples = np.arange(1, max(min(number, int((season - 1) / 2)), 1) + 1)
    angles = 2 * np.pi / season * times[:, None] * multiples
    return np.hstack([np.sin(angles), np.cos(angles)])
