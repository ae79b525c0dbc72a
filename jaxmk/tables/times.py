"""Which columns tell the time, and what time each row has."""

import calendar
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float

from .._core import warn
from .parsing.dates import (
    is_clock,
    is_date,
    is_period,
    parse_dates,
    parse_periods,
    refuse_unread,
    with_clocks,
)
from .parsing.numbers import is_number
from .parsing.table import (
    DATE_NAMES,
    Table,
    calendar_unit,
    has_bookkeeping_name,
    has_time_name,
    mentions_time,
    name_key,
)

_HEAD = 50  # rows that show a column's kind
_YEARS = (1500, 2200)
_UNIX_SECONDS = (3e8, 4e9)  # 1979 to 2096
_FEWEST_STEPS = 4  # for a pattern to be more than chance
_MONTH_NUMBERS = {
    name.lower(): str(number)
    for names in (calendar.month_abbr, calendar.month_name)
    for number, name in enumerate(names)
    if name
}


def numbers_in(table: Table, label: str) -> Float[np.ndarray, " n"] | None:
    """A column's values, if every cell is a number."""
    if not all(map(is_number, table.cells[label].head(_HEAD))):
        return None
    try:
        values = table.numbers(label)
    except ValueError:
        return None
    return None if np.isnan(values).any() else values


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
    is_whole = len(head) >= 3 and all(cell.isdecimal() for cell in head)
    if is_whole and set(np.diff([int(cell) for cell in head])) in ({1}, {-1}):
        return True
    return label in _calendar_columns(table, []).values() or _counts_time(table, label)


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
        if all(map(is_number, table.cells[label].head(_HEAD))):
            times = _parse_times(table, label, None)
            if _is_steady(times):
                return times
    for label in labels:
        if _counts_time(table, label):
            return _parse_times(table, label, date_format, labels)
    return _parse_times(table, dated[0], date_format) if dated else None


def warn_of_order(table: Table, data: Sequence[str], times: pd.Index | None) -> None:
    """Report a column that is not used as the time, yet suggests another order of the rows."""
    labels = table.others(data)
    if times is not None and (times.dtype.kind not in "if" or times[0] > times[-1]):
        return
    remedy = "--time and --date-format say how to read the times."
    if falling := [label for label in labels if _falls(table, label, times is None)]:
        warn(
            f"Column {falling[0]!r} falls steadily, so the newest row may be first, but the rows "
            f"are taken as they stand. {remedy}"
        )
    elif times is None and (unused := list(filter(has_time_name, labels))):
        warn(
            f"Column {unused[0]!r} does not put the rows in order, so they are taken as they "
            f"stand. {remedy}"
        )


def _falls(table: Table, label: str, any_number: bool) -> bool:
    """Whether a column's years never rise, or with `any_number` its numbers always fall."""
    cells = table.cells[label]
    if len(cells) <= _FEWEST_STEPS:
        return False
    if (values := numbers_in(table, label)) is not None:
        if are_years(values) and (values == np.round(values)).all():
            return bool((np.diff(values) <= 0).all() and values[0] > values[-1])
        return any_number and bool((np.diff(values) < 0).all())
    spread = cells.iloc[:: -(-len(cells) // 1000)]
    years = spread.str.extract(r"(?<!\d)([12]\d{3})(?!\d)")[0].astype(float).to_numpy()
    if are_years(years) and years[0] > years[-1]:
        return bool((np.diff(years) <= 0).all())
    # Text such as "Week 40" or "2024年3月5日" falls if its numbers do, read from the left.
    keys = [[float(number) for number in found] for found in spread.str.findall(r"\d+")]
    return any_number and all(keys) and all(a > b for a, b in pairwise(keys))


def _is_steady(times: pd.Index) -> bool:
    return times.is_unique and (times.is_monotonic_increasing or times.is_monotonic_decreasing)


def _counts_time(table: Table, label: str) -> bool:
    """Whether a column's numbers move in regular steps, and are years, dates or called a time."""
    values = numbers_in(table, label)
    if values is None or len(values) <= _FEWEST_STEPS or not _is_steady(pd.Index(values)):
        return False
    if _as_compact_dates(values) is not None:
        return True
    steps = np.abs(np.diff(values))
    is_unix = _unix_unit(values) is not None
    if mentions_time(label):
        if values[0] > values[-1] and not (is_unix or are_years(values)):
            return False  # it may count down, as the time to a failure does
        tolerance = 0.15
    elif is_unix:  # months differ in length, but a population's growth is no round number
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


def _as_compact_dates(values: np.ndarray) -> pd.Index | None:
    """Numbers such as 20240131 as days, and such as 202401 or 2024.01 as months."""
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
    units = ["year", "month" if "month" in named else "quarter"]
    if not all(unit in named for unit in units):
        return {}
    for unit in ("day", "hour", "minute"):
        if unit in named and (unit != "minute" or "hour" in units):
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
    dates = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame({"day": 1, **fields}), errors="coerce"))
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
    if date_format is None and is_number(cells.iloc[0]):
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
    return dates.rename(label)


def _numeric_times(table: Table, label: str) -> pd.Index:
    values = table.numbers(label)
    refuse_unread(table.cells[label], pd.Index(values), "is not a time")
    if name_key(label) == "date" and values.min() > 10_000 and values.max() < 80_000:
        days = pd.to_datetime(values, unit="D", origin="1899-12-30")  # as spreadsheets count
        return days.round("s").as_unit("us")
    if (dates := _as_compact_dates(values)) is not None:
        return dates
    if not has_time_name(label) and (unit := _unix_unit(values)):
        return pd.to_datetime(values, unit=unit).round("us").as_unit("us")
    if (values != np.round(values)).any() or np.abs(values).max() > 2**62:
        return pd.Index(values)
    return pd.Index(values.astype(np.int64))
