"""Which columns tell the time, and what time each row has."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .cells import Table
from .layout import name_key
from .numbers import is_number

_CLOCK_NAMES = {"date", "datetime", "timestamp", "time", "ds", "t", "step", "period"}
_CALENDAR_NAMES = {"year", "quarter", "month", "week", "day", "hour"}
_INDEX_NAMES = {"rownames", "row", "index", "id", "#", "no", "no.", "unnamed:0"}
_DATE = re.compile(
    r"\d{4}[-/.]\d{1,2}([-/.]\d{1,2}|$)|\d{1,2}([-/.])\d{1,2}\2\d{2,4}"
    r"|\d{1,2}/\d{4}$|\d{4}[- ]?Q[1-4]$"
    r"|(\d{1,2}\.?[- ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ,]*\d{1,4}",
    re.IGNORECASE,
)
_SHORT_YEAR_FORMATS = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y")
_MONTH_FORMATS = ("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%m/%Y", "%d %b %Y", "%d %B %Y")
_REMEDY = "or give --time none to take the rows as they stand."


def has_bookkeeping_name(label: str) -> bool:
    """Whether the name is one that people give to times and row numbers."""
    return name_key(label) in _CLOCK_NAMES | _CALENDAR_NAMES | _INDEX_NAMES


def is_bookkeeping(table: Table, label: str) -> bool:
    """Whether a column numbers or dates the rows, so that it is not the series itself."""
    if has_bookkeeping_name(label):
        return True
    head = list(table.cells[label].head(50))
    if len(head) < 3 or not all(cell.isdecimal() for cell in head):
        return False
    return set(np.diff([int(cell) for cell in head])) in ({1}, {-1})


def find_times(
    table: Table, data: Sequence[str], time: str | None, date_format: str | None
) -> pd.Index | None:
    """The time of each row, from the column `time` or from any column outside `data`."""
    if time is not None:
        if time.lower() == "none":
            return None
        return _parse_times(table, table.column(time), date_format)
    labels = table.cells.columns
    labels = [label for label in labels[~labels.duplicated(keep=False)] if label not in data]
    named = {name_key(label): label for label in labels}
    for label in labels:
        head = table.cells[label].head(5)
        if 2 * sum(bool(_DATE.match(cell)) and not is_number(cell) for cell in head) > len(head):
            return _parse_times(table, label, date_format, named.get("time"))
    if (calendar := _from_calendar_columns(table, named)) is not None:
        return calendar
    for key, label in named.items():
        if key in _CLOCK_NAMES | _CALENDAR_NAMES:
            if date_format is not None or key in ("date", "datetime", "timestamp"):
                return _parse_times(table, label, date_format)
            if table.cells[label].head(50).map(is_number).all():
                times = _parse_times(table, label, None)
                if times.is_unique and (np.diff(np.sign(np.diff(times))) == 0).all():
                    return times
    if unused := [label for key, label in named.items() if key in _CLOCK_NAMES | _CALENDAR_NAMES]:
        warnings.warn(
            f"Column {unused[0]!r} does not put the rows in order, so they are taken as they "
            "stand. --time and --date-format say how to read the times.",
            stacklevel=3,
        )
    return None


def _from_calendar_columns(table: Table, named: dict[str, str]) -> pd.Index | None:
    units = [unit for unit in ("year", "quarter", "month", "day", "hour") if unit in named]
    if "month" in units and "quarter" in units:
        units.remove("quarter")
    if units[:2] not in (["year", "quarter"], ["year", "month"]):
        return None
    if not all(table.cells[named[unit]].head(50).map(is_number).all() for unit in units):
        return None
    fields = pd.DataFrame({unit: table.numbers(named[unit]) for unit in units})
    if "quarter" in fields:
        fields["month"] = 3 * fields.pop("quarter") - 2
    dates = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame({"day": 1, **fields}), errors="coerce"))
    _refuse_unread(table.cells[named["year"]], dates, "and the cells beside it are not a date")
    period = {"quarter": "Q", "month": "M"}.get(units[-1])
    return (dates.to_period(period) if period else dates).rename("time")


def _parse_times(
    table: Table, label: str, date_format: str | None, clock: str | None = None
) -> pd.Index:
    cells = table.cells[label]
    if date_format is None and cells.head(50).str.fullmatch(r"[12]\d{3}[01]\d[0-3]\d").all():
        date_format = "%Y%m%d"
    if date_format is None and is_number(cells.iloc[0]):
        return _numeric_times(table, label)
    if date_format is None and cells.head(50).str.fullmatch(r"\d{4}[- ]?[Qq][1-4]").all():
        fields = cells.str.extract(r"^(\d{4})[- ]?[Qq]([1-4])$").astype(float)
        _refuse_unread(cells, pd.Index(fields[0]), "is not a quarter")
        year, quarter = fields.to_numpy(int).T
        return pd.PeriodIndex.from_fields(year=year, quarter=quarter, freq="Q").rename(label)
    dates = _parse_dates(cells, date_format)
    if clock not in (None, label) and re.fullmatch(
        r"\d?\d:\d\d(:\d\d)?", table.cells[clock].iloc[0]
    ):
        clocks = table.cells[clock].str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
        dates += pd.TimedeltaIndex(pd.to_timedelta(clocks, errors="coerce"))
        _refuse_unread(table.cells[clock], dates, "is not a time of day")
    return dates.rename(label)


def _numeric_times(table: Table, label: str) -> pd.Index:
    values = table.numbers(label)
    _refuse_unread(table.cells[label], pd.Index(values), "is not a time")
    if name_key(label) == "date" and values.min() > 10_000 and values.max() < 80_000:
        days = pd.to_datetime(values, unit="D", origin="1899-12-30")  # as spreadsheets count
        return days.round("s").as_unit("us").rename(label)
    if (values != np.round(values)).any() or np.abs(values).max() > 2**62:
        return pd.Index(values, name=label)
    year, month = np.divmod(values.astype(np.int64), 100)
    if ((year >= 1000) & (year < 3000) & (month >= 1) & (month <= 12)).all() and np.ptp(month):
        return pd.PeriodIndex.from_fields(year=year, month=month, freq="M").rename(label)
    return pd.Index(values.astype(np.int64), name=label)


def _parse_dates(cells: pd.Series, date_format: str | None) -> pd.DatetimeIndex:
    first = cells.iloc[0]
    has_offset = bool(re.search(r":\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$", first))

    def read(text: pd.Series, spelling: str) -> pd.DatetimeIndex:
        dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=has_offset)
        return pd.DatetimeIndex(dates)

    spellings = [date_format] if date_format else _spellings(first)
    readings = {name: read(cells, name) for name in spellings if read(cells[:1], name).notna()[0]}
    if not readings:
        _refuse_unread(cells, pd.Index([np.nan]), "is not a date in a known --date-format")
    best = min(readings.values(), key=lambda dates: dates.isna().sum())
    _refuse_unread(cells, best, "is not a date like the others")
    complete = {name: dates for name, dates in readings.items() if not dates.hasnans}
    if any(not dates.equals(best) for dates in complete.values()):
        choices = " or ".join(f"--date-format '{name}'" for name in complete)
        raise ValueError(
            f"Dates such as {cells.iloc[-1]!r} in column {cells.name!r} may have the day or the "
            f"month first. Give {choices}."
        )
    return best


def _spellings(example: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        month_first, day_first = (guess_datetime_format(example, first) for first in (False, True))
    if re.match(r"\d{4}\D", example):
        return ["ISO8601", *filter(None, [month_first])]
    # Nobody writes the month first with dots.
    guesses = [day_first] if re.match(r"\d+\.\d+\.", example) else [month_first, day_first]
    known = [*filter(None, guesses), *_SHORT_YEAR_FORMATS, *_MONTH_FORMATS]
    return list(dict.fromkeys(known))


def _refuse_unread(cells: pd.Series, times: pd.Index, fault: str) -> None:
    if times.hasnans:
        row = int(times.isna().argmax())
        raise ValueError(
            f"Line {cells.index[row]}, column {cells.name!r}: {cells.iloc[row][:40]!r} {fault}. "
            f"Correct it, {_REMEDY}"
        )


def in_time_order(frame: pd.DataFrame, lines: pd.Index) -> pd.DataFrame:
    """The rows, oldest first. `lines` tells where each stands in the file."""
    times = frame.index
    if times.has_duplicates:
        row = int(times.duplicated().argmax())
        raise ValueError(
            f"Line {lines[row]} repeats the time {times[row]}. Keep one row for each time, name "
            f"another column with --time, {_REMEDY}"
        )
    if not (times.is_monotonic_increasing or times.is_monotonic_decreasing):
        warnings.warn("The rows are out of order, and have been sorted by time.", stacklevel=3)
    return frame.sort_index()
