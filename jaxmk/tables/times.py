"""Which columns tell the time, and what time each row has."""

import calendar
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from .._core import warn
from .parsing.dates import (
    is_clock,
    is_date,
    is_period,
    parse_dates,
    parse_periods,
    refuse_unread,
    week_starts,
    with_clocks,
)
from .parsing.numbers import is_number
from .parsing.table import (
    DATE_NAMES,
    Table,
    calendar_unit,
    counts_down,
    has_bookkeeping_name,
    has_time_name,
    mentions_time,
    name_key,
    words,
)
from .timeline import is_even

_HEAD = 50  # rows that show a column's kind
_YEARS = (1500, 2200)
_UNIX_SECONDS = (3e8, 4e9)  # 1979 to 2096
_FEWEST_STEPS = 4  # for a pattern to be more than chance
# One for each way in which the clocks commonly go back.
_ZONES = ("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "Australia/Sydney")
_MONTH_NUMBERS = {
    name.lower(): str(number)
    for names in (calendar.month_abbr, calendar.month_name)
    for number, name in enumerate(names)
    if name
}


def numbers_in(table: Table, label: str) -> Float[np.ndarray, " n"] | None:
    """A column's values, if they are numbers. A few blanks are interpolated."""
    if not any(map(is_number, table.cells[label].head(_HEAD))):
        return None
    try:
        values = pd.Series(table.numbers(label))
    except ValueError:
        return None
    return None if values.isna().mean() > 0.1 else values.interpolate().bfill().to_numpy()


def is_dated(table: Table, label: str) -> bool:
    """Whether a column holds dates or calendar periods as text."""
    head = list(table.cells[label].head(_HEAD))
    # Codes such as S1-2020 look like periods, so there the first few cells are not enough.
    is_periodic = sum(map(is_period, head)) >= 0.9 * len(head)
    return (
        is_periodic or _are_dotted_months(head) or 2 * sum(map(is_date, head[:5])) > len(head[:5])
    )


def _are_dotted_months(cells: Sequence[str]) -> bool:
    """Whether text such as 01.2020 is months, which only the leading 0 tells from numbers."""
    is_month = all(re.fullmatch(r"(0[1-9]|1[0-2])\.(19|20)\d\d", cell) for cell in cells)
    return is_month and any(cell.startswith("0") for cell in cells)


def are_years(values: np.ndarray) -> bool:
    """Whether all the numbers could be years of a record."""
    return bool(_YEARS[0] <= values.min() and values.max() <= _YEARS[1])


def is_bookkeeping(table: Table, label: str) -> bool:
    """Whether a column numbers or dates the rows, so that it is not the series itself."""
    head = list(table.cells[label].head(_HEAD))
    if has_bookkeeping_name(label) or _are_dotted_months(head):
        return True
    steps = np.diff([int(cell) for cell in head]) if all(map(str.isdecimal, head)) else np.zeros(0)
    if len(steps) > 1 and max((steps == 1).mean(), (steps == -1).mean()) > 0.9:  # hours wrap around
        return True
    return label in _calendar_columns(table, []).values() or _counts_time(table, label)


def with_clock_change(times: pd.Index | None, groups: Int[np.ndarray, " n"]) -> pd.Index | None:
    """Local times that repeat an autumn night's hour, in a zone whose clocks go back just then."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None or times.is_normalized:
        return times
    keep = "first" if times[0] < times[-1] else "last"
    is_repeat = pd.MultiIndex.from_arrays([groups, times]).duplicated(keep)
    for zone in _ZONES if 0 < is_repeat.mean() < 0.1 else ():
        local = times.tz_localize(zone, ambiguous=~is_repeat, nonexistent="NaT")
        if not local.hasnans and pd.MultiIndex.from_arrays([groups, local]).is_unique:
            warn(
                f"{times[is_repeat][0]} occurs twice, as when the clocks go back. The times are "
                f"read as those of {zone}, whose clocks change alike."
            )
            return local
    return times


def find_times(
    table: Table, data: Sequence[str], time: str | None, date_format: str | None
) -> pd.Index | None:
    """The time of each row, from the column `time` or from any column outside `data`."""
    if time is not None:
        if time.lower() == "none":
            return None
        label = table.column(time)
        return _parse_times(table, label, date_format, table.others([*data, label]))
    labels = table.others(data)
    dated = [label for label in labels if is_dated(table, label)]
    # A period that recurs, such as a fiscal year, only groups the rows of a finer time.
    finest = [k for k in dated if not is_period(table.cells[k].iloc[0]) or table.cells[k].is_unique]
    if finest:
        return _parse_times(table, finest[0], date_format, labels)
    if columns := _calendar_columns(table, data):
        return _from_calendar_columns(table, columns)
    for label in filter(has_time_name, labels):
        if date_format is not None or name_key(label) in DATE_NAMES:
            return _parse_times(table, label, date_format, labels)
        if (values := numbers_in(table, label)) is not None and _is_steady(pd.Index(values)):
            return _parse_times(table, label, None)
    for label in labels:
        if _counts_time(table, label):
            return _parse_times(table, label, date_format, labels)
    return _parse_times(table, dated[0], date_format) if dated else None


def falls_as_text(cells: pd.Series) -> bool:
    """Whether text such as "Week 40" or "Spring 2024" goes back in its years or its numbers."""
    spread = cells.iloc[:: -(-len(cells) // 1000)]
    years = spread.str.extract(r"(?<!\d)([12]\d{3})(?!\d)")[0].astype(float).to_numpy()
    if are_years(years) and years[0] > years[-1]:
        return bool((np.diff(years) <= 0).all())
    keys = [[float(number) for number in found] for found in spread.str.findall(r"\d+")]
    return all(keys) and all(a > b for a, b in pairwise(keys))


def counts(steps: Float[np.ndarray, " n"]) -> bool:
    """Whether a column's changes are those of a counter, which may start again now and then."""
    usual = np.median(steps) if len(steps) >= _FEWEST_STEPS else 0
    return bool(usual > 0 and np.isclose(steps, usual, rtol=0.01, atol=0).mean() > 0.8)


def _is_steady(times: pd.Index) -> bool:
    return times.is_unique and (times.is_monotonic_increasing or times.is_monotonic_decreasing)


def _counts_time(table: Table, label: str) -> bool:
    """Whether a column's numbers move in regular steps, and are years, dates or called a time."""
    values = numbers_in(table, label)
    if values is None or len(values) <= _FEWEST_STEPS or not _is_steady(pd.Index(values)):
        return False
    if _as_compact_dates(values, label) is not None:
        return True
    if mentions_time(label):
        return is_even(np.sort(values)) and (values[0] < values[-1] or not counts_down(label))
    steps = np.abs(np.diff(values))
    if _unix_unit(values):  # months differ in length, but a population's growth is no round number
        tolerance = 0.15 if not (steps % 60).any() else 0
    elif are_years(values) and steps.min() <= 1 and not has_bookkeeping_name(label):
        tolerance = 0.02 if steps.min() < 1 else 0
    else:
        return False
    return bool(np.isclose(steps, np.median(steps), rtol=tolerance, atol=0).mean() >= 0.7)


def _unix_unit(values: np.ndarray) -> str | None:
    low, high = _UNIX_SECONDS
    scales = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
    fitting = (u for u, k in scales.items() if low * k <= values.min() and values.max() <= high * k)
    return next(fitting, None)


def _as_compact_dates(values: np.ndarray, label: str) -> pd.Index | None:
    """Numbers such as 20240131 as days, 202401 or 2024.01 as months, and 202453 as weeks."""
    years, weeks = np.divmod(values, 100)
    is_weekly = "week" in name_key(label) or calendar_unit(label) == "week"
    is_weekly = is_weekly or (weeks.max() > 12 and {1, 52} <= set(weeks))
    if is_weekly and are_years(years) and np.isin(weeks, range(1, 54)).all():
        return week_starts(years, weeks)
    if are_years(values) and np.ptp(np.floor(values)):
        values = np.round(100 * values, 6)
    if (values != np.round(values)).any():
        return None
    for scale, spelling in ((10_000, "%Y%m%d"), (100, "%Y%m")):
        if values.min() >= 1000 * scale and values.max() < 3000 * scale:
            text = values.astype(np.int64).astype(str)
            dates = pd.to_datetime(text, format=spelling, errors="coerce")
            if not dates.hasnans and spelling == "%Y%m%d":
                return dates
            if not dates.hasnans and np.ptp(dates.month):
                return dates.to_period("M")
    return None


def _calendar_columns(table: Table, data: Sequence[str]) -> dict[str, str]:
    """The columns that give a date between them, by unit; or none."""
    named = {calendar_unit(label): label for label in table.others(data)}
    units = ["year", next((unit for unit in ("month", "quarter") if unit in named), "week")]
    if not all(unit in named for unit in units) or ("week" in units and "day" in named):
        return {}
    for unit in ("day", "hour", "minute"):
        if unit in named and "week" not in units and (unit != "minute" or "hour" in units):
            units.append(unit)
    heads = (table.cells[named[unit]].head(_HEAD) for unit in units)
    if not all(is_number(cell) or cell.lower() in _MONTH_NUMBERS for h in heads for cell in h):
        return {}
    return {unit: named[unit] for unit in units}


def _from_calendar_columns(table: Table, columns: dict[str, str]) -> pd.Index:
    cells = table.cells[list(columns.values())].copy()
    if "month" in columns:
        months = cells[columns["month"]]
        cells[months.name] = months.str.lower().map(_MONTH_NUMBERS).fillna(months).astype(object)
    numbered = Table(cells, table.separator, table.decimal)
    fields = pd.DataFrame({unit: numbered.numbers(label) for unit, label in columns.items()})
    if "quarter" in fields:
        fields["month"] = 3 * fields.pop("quarter") - 2
    if "week" in fields:
        dates = week_starts(*fields.to_numpy().T)
    else:
        dates = pd.DatetimeIndex(pd.to_datetime({"day": 1, **fields}, errors="coerce"))
    refuse_unread(table.cells[columns["year"]], dates, "and the cells beside it are not a date")
    period = {"quarter": "Q", "month": "M"}.get(list(columns)[-1])
    return (dates.to_period(period) if period else dates).rename("time")


def _parse_times(
    table: Table, label: str, date_format: str | None, others: Sequence[str] = ()
) -> pd.Index:
    """One column's times. Where its dates are whole days, one of `others` may give the hour."""
    cells = table.cells[label]
    if date_format is None and cells.head(_HEAD).str.fullmatch(r"[12]\d{3}[01]\d[0-3]\d").all():
        date_format = "%Y%m%d"
    if date_format is None and _are_dotted_months(list(cells.head(_HEAD))):
        date_format = "%m.%Y"
    if date_format is None and any(map(is_number, cells.head(2))):
        return _numeric_times(table, label).rename(label)
    if date_format is None and (periods := parse_periods(cells)) is not None:
        return periods.rename(label)
    dates = parse_dates(cells, date_format)
    for other in others if dates.is_normalized else ():
        clocks = table.cells[other]
        if is_clock(clocks.iloc[0]) and (name_key(other) == "time" or dates.has_duplicates):
            read = pd.Index(np.where([is_clock(cell) for cell in clocks], 0, np.nan))
            refuse_unread(clocks, read, "is not a time of day")
            return with_clocks(dates, clocks).rename(label)
    for unit in ("hour", "minute") if dates.is_normalized else ():
        for other in (other for other in others if unit in map(calendar_unit, words(other))):
            if dates.has_duplicates and (values := numbers_in(table, other)) is not None:
                is_count = np.isin(values, range(25 if unit == "hour" else 60)).all()
                dates = dates + pd.to_timedelta(values * is_count, unit)
    return dates.rename(label)


def _numeric_times(table: Table, label: str) -> pd.Index:
    values = table.numbers(label)
    refuse_unread(table.cells[label], pd.Index(values), "is not a time")
    if name_key(label) == "date" and values.min() > 10_000 and values.max() < 80_000:
        days = pd.to_datetime(values, unit="D", origin="1899-12-30")  # as spreadsheets count
        return days.round("s").as_unit("us")
    if (dates := _as_compact_dates(values, label)) is not None:
        refuse_unread(table.cells[label], dates, "is not a week of that year")
        return dates
    if not has_time_name(label) and (unit := _unix_unit(values)):
        return pd.to_datetime(values, unit=unit).round("us").as_unit("us")
    if (values != np.round(values)).any() or np.abs(values).max() > 2**62:
        return pd.Index(values)
    return pd.Index(values.astype(np.int64))
