"""A long table of many series: checked, sorted into histories, forecast and backtested."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._core import each_step, limited_count, warn
from ...tables import Timetable, has_time_name, times_in_frame
from .backtest import Backtest, HeldOut, held_out, late_rows, scored
from .direct.model import DirectModel
from .forecast import FEWEST_TO_LEARN, MAX_PATH_VALUES, RESULTS, Settings, choose_model, prepared
from .history import (
    LARGEST_VALUE,
    NEW_PATH,
    History,
    Layout,
    as_columns,
    index_ticks,
    joined,
    plain_name,
)
from .regression import Matrix

_RESULTS = ("step", *RESULTS)
_MOST_NAMED = 10

_MOST_ROWS = MAX_PATH_VALUES // 10  # series × steps


class Columns(NamedTuple):
    """The arguments of `Forecaster.forecast_many` that name columns."""

    by: Hashable | None
    time: Hashable | None
    column: Hashable | None
    inputs: Sequence[Hashable]
    known: Sequence[Hashable]


class Series(NamedTuple):
    """The rows of one series up to its last value, and the times and known inputs after it."""

    number: int
    past: History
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

    def named(self, numbers: Sequence[int]) -> str:
        """Some series, for a message."""
        names = ", ".join(map(repr, self.labels[list(numbers[:_MOST_NAMED])].tolist()))
        return names + (f" and {len(numbers) - _MOST_NAMED:,} more" * (len(numbers) > _MOST_NAMED))


def read_long_table(table: pd.DataFrame, columns: Columns, log: bool, steps: int) -> LongTable:
    """The series that can be forecast `steps` ahead. A warning names the others."""
    if not isinstance(table, pd.DataFrame) or not len(table):
        raise ValueError("table must be a DataFrame with one row for each series and time.")
    if any(isinstance(names, pd.DataFrame | pd.Series) for names in columns[3:]):
        raise ValueError("inputs and known name columns of the table. Join their values to it.")
    further = ([names] if isinstance(names, str) else list(names) for names in columns[3:])
    columns = Columns(*columns[:3], *further)
    if columns.by is None:
        table, columns = _stacked(table, columns)
    by, (names, free, num_known) = columns.by, _resolved(table, columns)
    codes, labels = pd.factorize(table[by])
    if (codes < 0).any():
        raise ValueError(f"Row {table.index[codes < 0][0]} has no value in the column {by!r}.")
    if (times := times_in_frame(table, columns.time, free, codes)) is None:
        times = pd.Index(table.groupby(codes).cumcount() + 1)
    time = "time" if times.name in (None, *_RESULTS) else plain_name(times.name)
    if by in (*_RESULTS, time):
        raise ValueError(f"The result has a column {by!r} of its own. Rename the column by=.")
    is_timeless = np.asarray(times.isna())
    ticks, index_type = index_ticks(times[~is_timeless])
    values, plain = as_columns(table[names][~is_timeless], "table")
    layout = Layout(tuple(plain), 1, True, True, index_type, time)
    skipped = dict.fromkeys(codes[is_timeless].tolist(), "a row without a time")
    codes, groups = codes[~is_timeless], dict[str, list[Series]]()
    timetable = Timetable(layout.index(ticks), codes, skips_closed=True)
    parts = np.split(timetable.order, np.cumsum(np.bincount(codes))[:-1])
    for number, rows in enumerate(each_step("Checking the series", parts)):
        own, own_ticks = values[rows], ticks[rows]
        if fault := skipped.get(number) or _fault(own, own_ticks, num_known, log):
            skipped[number] = fault
            continue
        stop = int(np.flatnonzero(~np.isnan(own[:, 0]))[-1]) + 1 if num_known else len(own)
        if (calendar := timetable.calendar_of(rows[:stop], steps)) is None:
            skipped[number] = "one date, and so no step in time"
            continue
        step, absent, future = calendar[0], calendar[1], index_ticks(calendar[2])[0]
        ahead, is_ready = own[stop:][:steps], np.array_equal(own_ticks[stop:][:steps], future)
        if num_known and not (is_ready and np.isfinite(ahead[:, -num_known:]).all()):
            skipped[number] = f"no known inputs for some of the next {steps} step(s)"
            continue
        past = History(own[:stop], np.append(NEW_PATH, absent[1:]), own_ticks[:stop], layout)
        groups.setdefault(step, []).append(Series(number, past, future, ahead))
    result = LongTable(labels.rename(by), layout, num_known, list(groups.values()), skipped)
    _report(result, timetable.num_uneven)
    return result


def _stacked(table: pd.DataFrame, columns: Columns) -> tuple[pd.DataFrame, Columns]:
    """A wide table as a long one. Each series starts at its first value."""
    shared = [*columns.inputs, *columns.known]
    table = table.set_axis(table.columns.to_flat_index(), axis=1)
    if columns.column is not None or not {*shared, columns.time} <= {*table.columns, None}:
        raise ValueError(
            "Without by=, each column is a series: give no column=, and for time, inputs and known "
            f"name some of {list(table.columns)}."
        )
    free = [k for k in table if table[k].dtype.kind not in "biuf" or has_time_name(str(k))]
    times = times_in_frame(table, columns.time, free, np.zeros(len(table), int))
    time = (table.index if times is None else times).name or "time"
    table = table.set_axis(table.index if times is None else times).sort_index().rename_axis(time)
    series = table.drop(columns=[time, *shared], errors="ignore")
    as_columns(series, "a table without by=")
    parts = [table[shared].assign(value=v).iloc[v.notna().argmax() :] for _, v in series.items()]
    long = pd.concat(parts).reset_index()
    long["series"] = series.columns.repeat(list(map(len, parts)))
    return long, columns._replace(by="series", time=time, column="value")


def _resolved(table: pd.DataFrame, columns: Columns) -> tuple[list[Hashable], list[Hashable], int]:
    """The columns of numbers in order, those that nothing names, and how many are known."""
    by, time, column, inputs, known = columns
    given = [name for name in (by, time, column, *inputs, *known) if name is not None]
    for name in given:
        if list(table.columns).count(name) != 1 or given.count(name) > 1:
            raise ValueError(
                f"{name!r} must be given once, and name one of the columns {list(table.columns)}."
            )
    rest = [name for name in table.columns if name not in given]
    if column is None:
        numeric = [name for name in rest if table[name].dtype.kind in "biuf"]
        numeric = [name for name in numeric if not has_time_name(str(name))] or numeric
        if len(numeric) != 1:
            raise ValueError(f"Name the column of values with column=. The others are {rest}.")
        rest.remove(column := numeric[0])
    return [column, *inputs, *known], rest, len(known)


def _fault(values: Matrix, ticks: np.ndarray, num_known: int, log: bool) -> str | None:
    """Why one series cannot be forecast, if it cannot."""
    if np.isnan(values[:, 0]).all():
        return "no values"
    if not np.diff(ticks).all():
        return "two rows for one time"
    if (np.abs(values) > LARGEST_VALUE).any():
        return f"a value that is infinite or beyond {LARGEST_VALUE:g}"
    if log and (values[:, 0] <= 0).any():
        return "a value that has no logarithm"
    if num_known and np.isnan(values[:, -num_known:]).all(axis=0).any():
        return "a known input without values"
    return None


def _report(table: LongTable, uneven: int) -> None:
    """Warn of the series that are left out, unevenly spaced or broken."""
    by_cause: dict[str, list[int]] = {}
    for number, cause in sorted(table.skipped.items()):
        by_cause.setdefault(cause, []).append(number)
    causes = "; ".join(f"{table.named(numbers)}: {cause}" for cause, numbers in by_cause.items())
    if not table.groups:
        raise ValueError(f"No series can be forecast. {causes}.")
    if causes:
        warn(f"{len(table.skipped):,} series cannot be forecast, and are left out. {causes}.")
    if uneven:
        warn(f"The times of {uneven:,} series are unevenly spaced, but count as whole steps.")
    every = [(series.number, series.past) for group in table.groups for series in group]
    if broken := [k for k, past in every if (past.absent > 0).any() or np.isnan(past.values).any()]:
        warn(
            f"{len(broken):,} series have missing values or absent times, which are interpolated "
            f"and not taken for 0: {table.named(broken)}."
        )


def forecast_groups(table: LongTable, settings: Settings, steps: int, level: float) -> pd.DataFrame:
    """The long table of forecasts, with the series in their first order."""
    every = [series for group in table.groups for series in group]
    limited_count(len(every) * steps, f"steps × the {len(every):,} series", _MOST_ROWS)
    counts = {series.number: np.isfinite(series.past.values[:, 0]).sum() for series in every}
    if short := [number for number, count in counts.items() if count < FEWEST_TO_LEARN]:
        warn(
            f"{len(short):,} series have fewer than {FEWEST_TO_LEARN} values, so their intervals "
            f"are a rough guess: {table.named(short)}."
        )
    parts = np.hstack([_forecast(table, group, settings, steps, level) for group in table.groups])
    order = np.argsort([series.number for series in every])
    times = table.layout.index(np.concatenate([every[k].future_ticks for k in order]))
    labels = table.labels[[every[k].number for k in order]].repeat(steps)
    columns = {labels.name: labels, "step": np.tile(np.arange(1, steps + 1), len(every))}
    results = zip(RESULTS, parts[:, order].reshape(len(RESULTS), -1), strict=True)
    frame = pd.DataFrame(columns | {times.name: times} | dict(results))
    names = table.labels.tolist()
    frame.attrs["skipped"] = {names[k]: cause for k, cause in sorted(table.skipped.items())}
    frame.attrs |= {"column": table.layout.names[0], "level": level}
    return frame


def _forecast(
    table: LongTable, group: list[Series], settings: Settings, steps: int, level: float
) -> np.ndarray:
    """The mean, both ends and the median, of shape (4, series, steps)."""
    history, seasons = prepared(joined([series.past for series in group]), settings)
    model = choose_model(history, seasons, settings)
    assert isinstance(model, DirectModel)
    panel, rows = model.panel(history, np.stack([series.future_ticks for series in group]))
    ends = rows[np.cumsum([len(series.past) for series in group]) - 1]
    if table.num_known:
        known = slice(panel.known.start, panel.known.start + table.num_known)
        future = np.stack([series.future_values[:, known] for series in group])
        panel.values[ends[:, None] + np.arange(1, steps + 1), known] = future
    seen = np.flatnonzero(panel.is_seen)
    origins = seen[np.searchsorted(seen, ends, "right") - 1]
    results = np.empty((len(RESULTS), len(group), steps))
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
        history = joined([series.past for series in group])
        is_late = late_rows(history, holdout, settings)
        if results and is_late.all():
            continue
        result = held_out(history, settings, is_late, horizon, level)
        owners = np.repeat([s.number for s in group], [len(s.past) for s in group])
        results.append(result)
        numbers.append(owners[result.rows])
        ticks.append(history.ticks[result.rows])
    levels = [table.labels[np.concatenate(numbers)], table.layout.index(np.concatenate(ticks))]
    return scored(results, pd.MultiIndex.from_arrays(levels), horizon, level)
