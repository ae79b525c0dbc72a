"""A long table of many series: checked, sorted into histories, forecast and backtested."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from ..._core import each_step, warn
from ...tables import continued, gaps_in, spacing
from .backtest import Backtest, HeldOut, held_out, late_rows, scored
from .choice import FEWEST_TO_LEARN, Settings, choose_model
from .direct.model import DirectModel
from .forecast import MAX_PATH_VALUES
from .history import LARGEST_VALUE, NEW_PATH, History, Layout, as_columns, index_ticks, plain_name
from .regression import Matrix

Numbers = Int[np.ndarray, " k"]

_RESULTS = ("step", "mean", "lower", "upper")
_CLOCKS = ("date", "ds", "t", "time", "timestamp", "year")
_MOST_NAMED = 10

_MOST_ROWS = MAX_PATH_VALUES // 10  # series × steps


class Columns(NamedTuple):
    """The arguments of `Forecaster.forecast_many` that name columns."""

    by: Hashable
    time: Hashable | None
    column: Hashable | None
    inputs: Sequence[Hashable]
    known: Sequence[Hashable]


class Series(NamedTuple):
    """The rows of one series up to its last value, and the times and known inputs after it."""

    number: int
    values: Matrix
    absent: Numbers
    ticks: np.ndarray
    future_ticks: np.ndarray
    future_values: Matrix


class LongTable(NamedTuple):
    """Series that have the same step in time form a group, and share a model.

    Attributes:
        labels: Each series' value in the column `by`, in the order of first appearance.
        skipped: Why some series are in no group, by number.
    """

    labels: pd.Index
    layout: Layout
    num_known: int
    groups: list[list[Series]]
    skipped: dict[int, str]

    def history(self, group: list[Series]) -> History:
        """A group's rows, one path for each series."""
        parts = zip(*((each.values, each.absent, each.ticks) for each in group), strict=True)
        values, absent, ticks = map(np.concatenate, parts)
        return History(values, absent, ticks, self.layout)

    def named(self, numbers: Sequence[int]) -> str:
        """Some series, for a message."""
        names = ", ".join(map(repr, self.labels[list(numbers[:_MOST_NAMED])].tolist()))
        return names + (f" and {len(numbers) - _MOST_NAMED:,} more" * (len(numbers) > _MOST_NAMED))


def read_long_table(table: pd.DataFrame, columns: Columns, log: bool, steps: int) -> LongTable:
    """The series that can be forecast `steps` ahead. A warning names the others."""
    by, times, names, num_known = _resolved(table, columns)
    codes, labels = pd.factorize(table[by])
    if (codes < 0).any():
        raise ValueError(f"Row {table.index[codes < 0][0]} has no value in the column {by!r}.")
    if times is None:
        times = pd.Index(table.groupby(codes).cumcount() + 1, name="time")
    if by in (*_RESULTS, times.name):
        raise ValueError(f"The result has a column {by!r} of its own. Rename the column by=.")
    is_timeless = np.asarray(times.isna())
    ticks, index_type = index_ticks(times[~is_timeless])
    values, plain = as_columns(table[names], "table")
    layout = Layout(tuple(plain), 1, True, True, index_type, plain_name(times.name))
    skipped = dict.fromkeys(codes[is_timeless].tolist(), "a row without a time")
    codes, values = codes[~is_timeless], values[~is_timeless]
    order = np.lexsort([ticks, codes])
    calendars, groups = _Calendars(layout, ticks, codes, steps), dict[str, list[Series]]()
    parts = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    for number, rows in enumerate(each_step("Checking the series", parts)):
        own = values[rows]
        if fault := skipped.get(number) or _fault(own, ticks[rows], num_known, log):
            skipped[number] = fault
            continue
        stop = int(np.flatnonzero(~np.isnan(own[:, 0]))[-1]) + 1 if num_known else len(own)
        step, absent, future = calendars.of(ticks[rows[:stop]])
        ahead, known = own[stop:][:steps], slice(own.shape[1] - num_known, None)
        is_ready = np.array_equal(ticks[rows[stop:]][:steps], future)
        if step is None:
            skipped[number] = "one date, and so no step in time"
        elif num_known and not (is_ready and np.isfinite(ahead[:, known]).all()):
            skipped[number] = f"no known inputs for some of the next {steps} step(s)"
        else:
            series = Series(number, own[:stop], absent, ticks[rows[:stop]], future, ahead)
            groups.setdefault(step, []).append(series)
    result = LongTable(labels.rename(by), layout, num_known, list(groups.values()), skipped)
    _report(result, calendars.uneven)
    return result


def _resolved(
    table: pd.DataFrame, columns: Columns
) -> tuple[Hashable, pd.Index | None, list[Hashable], int]:
    """The key, the times, the columns of numbers in order, and how many of those are known."""
    if not isinstance(table, pd.DataFrame) or not len(table):
        raise ValueError("table must be a DataFrame with one row for each series and time.")
    by, time, column = columns[:3]
    if any(isinstance(names, pd.DataFrame | pd.Series) for names in columns[3:]):
        raise ValueError("inputs and known name columns of the table. Join their values to it.")
    inputs, known = ([names] if isinstance(names, str) else list(names) for names in columns[3:])
    given = [name for name in (by, time, column, *inputs, *known) if name is not None]
    for name in given:
        if list(table.columns).count(name) != 1 or given.count(name) > 1:
            raise ValueError(
                f"{name!r} must be given once, and name one of the columns {list(table.columns)}."
            )
    rest = [name for name in table.columns if name not in given]
    dated = [name for name in rest if _is_dated(pd.Index(table[name]))]
    dated = dated or [name for name in rest if str(name).lower() in _CLOCKS]
    if time is None and len(dated) > 1:
        raise ValueError(f"Several columns hold times. Choose one with time=: {dated}.")
    if column is None:
        numeric = [name for name in rest if table[name].dtype.kind in "biuf"]
        numeric = [name for name in numeric if time is not None or name not in dated]
        if len(numeric) != 1:
            raise ValueError(f"Name the column of values with column=. The others are {rest}.")
        column = numeric[0]
    time = dated[0] if time is None and dated else time
    times = table.index if time is None else pd.Index(table[time])
    times = None if time is None and not _is_dated(times) else _as_times(times)
    return by, times, [column, *inputs, *known], len(known)


def _is_dated(index: pd.Index) -> bool:
    if index.inferred_type == "string":
        return bool(index[:100].str.match(r"\d{4}-\d\d(-\d\d|$)").all())
    return index.inferred_type in ("date", "datetime", "datetime64", "period")


def _as_times(index: pd.Index) -> pd.Index:
    name = "time" if index.name is None or index.name in _RESULTS else index.name
    if isinstance(index, pd.PeriodIndex) or index.dtype.kind in "iufmM":
        return index.rename(name)
    try:
        return pd.to_datetime(index, format="ISO8601").rename(name)
    except (ValueError, TypeError):
        raise ValueError(
            f"Column {index.name!r} holds neither times, numbers nor dates such as 2024-01-31. "
            "pd.to_datetime turns other text into dates."
        ) from None


def _fault(values: Matrix, ticks: np.ndarray, num_known: int, log: bool) -> str | None:
    if np.isnan(values[:, 0]).all():
        return "no values"
    if not np.diff(ticks).all():
        return "two rows for one time"
    if (np.abs(values) > LARGEST_VALUE).any():
        return "an infinite value"
    if log and (values[:, 0] <= 0).any():
        return "a value that has no logarithm"
    if num_known and np.isnan(values[:, -num_known:]).all(axis=0).any():
        return "a known input without values"
    return None


class _Calendars:
    """The step, the gaps and the next times of each series.

    A short or sparse series would misjudge its own step, so where it can it takes the table's.
    """

    def __init__(self, layout: Layout, ticks: np.ndarray, codes: Numbers, steps: int) -> None:
        self._layout, self._steps, self._all = layout, steps, np.unique(ticks)
        absent, uneven = gaps_in(layout.index(self._all))
        self._places = np.cumsum(absent + 1)
        order = np.lexsort([ticks, codes])
        moves = np.diff(self._places[np.searchsorted(self._all, ticks[order])])
        self._is_shared = not uneven and bool((moves[np.diff(codes[order]) == 0] == 1).any())
        self._step = spacing(layout.index(self._all))
        self._futures: dict[bytes, np.ndarray] = {}
        self.uneven = 0

    def of(self, ticks: np.ndarray) -> tuple[str | None, Numbers, np.ndarray]:
        """For one series' increasing times."""
        rows = np.searchsorted(self._all, ticks)
        moves = np.diff(self._places[rows])
        if self._is_shared and (len(moves) < 3 or np.gcd.reduce(moves) == 1):
            # The times before and after this series show the calendar too.
            is_run = np.diff(self._places[rows[-1] :][: self._steps + 1]) == 1
            if len(is_run) == self._steps and is_run.all():
                future = self._all[rows[-1] + 1 :][: self._steps]
            else:
                future = self._after(self._all[: rows[-1] + 1][-2000:])
            return self._step, np.append(NEW_PATH, moves - 1), future
        index = self._layout.index(ticks)
        if len(ticks) == 1 and isinstance(index, pd.DatetimeIndex):
            return None, np.array([NEW_PATH]), ticks[:0]
        absent, uneven = gaps_in(index)
        self.uneven += bool(uneven)
        return spacing(index), np.append(NEW_PATH, absent[1:]), self._after(ticks)

    def _after(self, ticks: np.ndarray) -> np.ndarray:
        if not self._steps:
            return ticks[:0]
        if (key := ticks.tobytes()) not in self._futures:
            self._futures[key] = index_ticks(continued(self._layout.index(ticks), self._steps))[0]
        return self._futures[key]


def _report(table: LongTable, uneven: int) -> None:
    by_cause: dict[str, list[int]] = {}
    for number, cause in sorted(table.skipped.items()):
        by_cause.setdefault(cause, []).append(number)
    causes = "; ".join(f"{table.named(numbers)}: {cause}" for cause, numbers in by_cause.items())
    if not table.groups:
        raise ValueError(f"No series can be forecast. {causes}.")
    if causes:
        warn(f"{len(table.skipped):,} series cannot be forecast, and are left out. {causes}.")
    if uneven:
        warn(f"The times of {uneven:,} series are unevenly spaced, but each row counts as a step.")
    every = [series for group in table.groups for series in group]
    if broken := [s.number for s in every if (s.absent > 0).any() or np.isnan(s.values).any()]:
        warn(
            f"{len(broken):,} series have missing values or absent times, which are interpolated "
            f"and not taken for 0: {table.named(broken)}."
        )


def forecast_groups(table: LongTable, settings: Settings, steps: int, level: float) -> pd.DataFrame:
    """The long table of forecasts, with the series in their first order."""
    every = [series for group in table.groups for series in group]
    if len(every) * steps > _MOST_ROWS:
        raise ValueError(
            f"{steps:,} steps of {len(every):,} series are past the limit of {_MOST_ROWS:,} "
            "forecasts. Ask for fewer."
        )
    if short := [s.number for s in every if np.isfinite(s.values[:, 0]).sum() < FEWEST_TO_LEARN]:
        warn(
            f"{len(short):,} series have fewer than {FEWEST_TO_LEARN} values, so their intervals "
            f"are a rough guess: {table.named(short)}."
        )
    parts = np.hstack([_forecast(table, group, settings, steps, level) for group in table.groups])
    order = np.argsort([series.number for series in every])
    times = table.layout.index(np.concatenate([every[k].future_ticks for k in order]))
    labels = table.labels[[every[k].number for k in order]].repeat(steps)
    columns = {labels.name: labels, "step": np.tile(np.arange(1, steps + 1), len(every))}
    results = zip(("mean", "lower", "upper"), parts[:, order].reshape(3, -1), strict=True)
    frame = pd.DataFrame(columns | {times.name: times} | dict(results))
    names = table.labels.tolist()
    frame.attrs["skipped"] = {names[k]: cause for k, cause in sorted(table.skipped.items())}
    frame.attrs |= {"column": table.layout.names[0], "level": level}
    return frame


def _forecast(
    table: LongTable, group: list[Series], settings: Settings, steps: int, level: float
) -> np.ndarray:
    """The mean and both ends, of shape (3, series, steps)."""
    history = table.history(group)
    model = choose_model(history, settings)
    assert isinstance(model, DirectModel)
    panel, rows = model.panel(history, steps)
    ends = rows[np.cumsum([len(series.ticks) for series in group]) - 1]
    if table.num_known:
        future = np.stack([series.future_values[:, panel.known] for series in group])
        panel.values[ends[:, None] + np.arange(1, steps + 1), panel.known.start :] = future
    seen = np.flatnonzero(panel.is_seen)
    origins = seen[np.searchsorted(seen, ends, "right") - 1]
    results = np.empty((3, len(group), steps))
    # A series whose last values are missing goes on from further back.
    for delay in np.unique(ends - origins):
        own = ends - origins == delay
        outlook = model.outlook(0, panel, origins[own], delay + np.arange(1, steps + 1))
        results[:, own] = outlook.summary(level)
    return results


def backtest_groups(
    table: LongTable, settings: Settings, holdout: float, horizon: int, level: float
) -> Backtest:
    """Each group is cut on its own, as no other learns from it, and the scores are pooled."""
    results: list[HeldOut] = []
    numbers, ticks = [], []
    for group in sorted(table.groups, key=len, reverse=True):
        history = table.history(group)
        is_late = late_rows(history, holdout, settings)
        if results and is_late.all():
            continue
        result = held_out(history, settings, is_late, horizon, level, may_be_empty=bool(results))
        owners = np.repeat([s.number for s in group], [len(s.ticks) for s in group])
        results.append(result)
        numbers.append(owners[result.rows])
        ticks.append(history.ticks[result.rows])
    levels = [table.labels[np.concatenate(numbers)], table.layout.index(np.concatenate(ticks))]
    return scored(results, pd.MultiIndex.from_arrays(levels), horizon, level)
