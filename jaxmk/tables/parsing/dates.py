"""Text as dates, times of day and calendar periods."""

import datetime
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..._core import warn
from .numbers import is_number

REMEDY = "or give --time none to take the rows as they stand."

_DATE = re.compile(
    r"\d{4}[-/.]\d{1,2}([-/.]\d{1,2}|$)|\d{1,2}([-/.])\d{1,2}\2\d{2,4}|\d{1,2}[-/]\d{4}$"
    r"|((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d{1,2}\.?[- ]?|\d{4}[- ])?"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ,]*\d{1,4}"
    r"|\d{4}[- ](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*$",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(?:T|,? +|^)(?P<hour>\d?\d):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[AP])\.?M\.?)?(?: ?(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?(?= |$)",
    re.IGNORECASE,
)
_SHORT_YEAR_FORMATS = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y")
_YEAR_FIRST_FORMATS = ("%y-%m-%d", "%y/%m/%d")
_MONTH_FORMATS = ("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%m/%Y", "%m-%Y")
_WORD_FORMATS = ("%d %b %Y", "%d %B %Y", "%Y %b", "%Y-%b", "%Y %B")
_MOST_YEARS_AHEAD = 10

# Quarters, half-years, months and weeks, with the letters that Europe's languages give them.
_YEAR, _GAP = r"(?:FY ?)?(?P<year>[12]\d{3})", r"[-_/ ]?"
_UNIT = r"(?P<unit>[QTKHSMW]|KW|CW)"
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"^{_YEAR}{_GAP}{_UNIT} ?(?P<part>\d\d?)$",
        rf"^{_UNIT} ?(?P<part>\d\d?){_GAP}{_YEAR}$",
        rf"^(?P<part>\d)(?P<unit>[QTH]){_GAP}{_YEAR}$",
    )
]
_MONTHS_IN = {"Q": 3, "T": 3, "K": 3, "H": 6, "S": 6, "M": 1}
_YEAR_SPAN = re.compile(r"^(?:FY ?|(?=\d{4}[-–/]))(\d{4})(?:[-–/](?:\d\d)?(\d\d))?$", re.IGNORECASE)


class TypedDate(str):
    """A workbook's date, spelt as in ISO 8601 whatever the format of the text around it."""

    __slots__ = ()


def is_date(cell: str) -> bool:
    """Whether the text starts as a date does."""
    return _DATE.match(cell) is not None and not is_number(cell)


def is_period(cell: str) -> bool:
    """Whether the text is a calendar period, such as Q4 2024."""
    for match in filter(None, (pattern.match(cell) for pattern in _PERIODS)):
        months = _MONTHS_IN.get(match["unit"].upper())
        return 1 <= int(match["part"]) <= (12 // months if months else 53)
    return _is_year_span(cell)


def is_clock(cell: str) -> bool:
    """Whether the text is a time of day."""
    return _CLOCK.fullmatch(cell) is not None


def refuse_unread(cells: pd.Series, times: pd.Index, fault: str) -> None:
    """Raise an error that names the first cell without a time."""
    if times.hasnans:
        row = int(times.isna().argmax())
        raise ValueError(
            f"Line {cells.index[row]}, column {cells.name!r}: {cells.iloc[row][:40]!r} {fault}. "
            f"Correct it, {REMEDY}"
        )


def parse_periods(cells: pd.Series) -> pd.Index | None:
    """Text such as Q4 2024, 2020M01, 2024-W40 or 2023/24, or None for any other.

    A week is its Monday, a half-year its first day, and a span of two years the first of them.
    """
    head = cells.head(50)
    if all(map(_is_year_span, head)):
        years = pd.Index(cells.str.extract(_YEAR_SPAN)[0].astype(float))
        refuse_unread(cells, years, "is not a year like the others")
        return years.astype(np.int64)
    pattern = next((each for each in _PERIODS if each.match(head.iloc[0])), None)
    if pattern is None:
        return None
    fields = cells.str.extract(pattern)
    units = fields["unit"].str.upper()
    fields, unit = fields.where(units == units.iloc[0]), units.iloc[0]
    if unit in _MONTHS_IN:
        month = (fields["part"].astype(float) - 1) * _MONTHS_IN[unit] + 1
        parts = pd.DataFrame({"year": fields["year"].astype(float), "month": month, "day": 1})
        dates = pd.DatetimeIndex(pd.to_datetime(parts, errors="coerce"))
    else:
        dates = week_starts(*fields[["year", "part"]].to_numpy(float).T)
    refuse_unread(cells, dates, "is not a period like the others")
    frequency = {1: "M", 3: "Q"}.get(_MONTHS_IN.get(unit, 0))
    return dates.to_period(frequency) if frequency else dates


def week_starts(years: np.ndarray, weeks: np.ndarray) -> pd.DatetimeIndex:
    """The first days of numbered weeks, and NaT for a week that its year does not have.

    Week 1 holds 4 January. Weeks start on Monday as in ISO 8601, or on Sunday as in health
    statistics if that fits the years that have 53.
    """
    fourth = pd.DatetimeIndex(pd.to_datetime({"year": years, "month": 1, "day": 4}, "coerce"))
    readings = []
    for sunday in 0, 1:
        starts = fourth + pd.to_timedelta(7 * (weeks - 1) - (fourth.day_of_week + sunday) % 7, "D")
        readings.append(starts.where((starts + pd.Timedelta(days=3)).year == years))
    return min(readings, key=lambda days: (days.isna().sum(), days.max() - days.min()))


def _is_year_span(cell: str) -> bool:
    match = _YEAR_SPAN.match(cell)
    return match is not None and (match[2] is None or int(match[2]) == (int(match[1]) + 1) % 100)


def parse_dates(cells: pd.Series, date_format: str | None) -> pd.DatetimeIndex:
    """Dates in one format, each with or without a time of day and a UTC offset."""
    is_typed = np.array([isinstance(cell, TypedDate) for cell in cells.to_numpy()])
    if not is_typed.any():
        return _parse_text(cells, date_format)
    dates = _read(cells.where(is_typed).map(str.__str__, na_action="ignore"), "ISO8601")
    if is_typed.all():
        return dates
    values = dates.as_unit("us").to_numpy(copy=True)
    values[~is_typed] = _parse_text(cells[~is_typed], date_format).tz_localize(None)
    dates = pd.DatetimeIndex(values)
    if not _is_monotonic(dates):
        raise ValueError(
            f"Column {cells.name!r} mixes dates with text, as at line {cells.index[~is_typed][0]}, "
            "and is out of order: the spreadsheet may have swapped days and months. Correct it, "
            + REMEDY
        )
    return dates


def _read(text: pd.Series | pd.Index, spelling: str) -> pd.DatetimeIndex:
    utc = "%z" in spelling
    return pd.DatetimeIndex(pd.to_datetime(text, format=spelling, errors="coerce", utc=utc))


def _is_monotonic(values: pd.Index) -> bool:
    return values.is_monotonic_increasing or values.is_monotonic_decreasing


def _parse_text(cells: pd.Series, date_format: str | None) -> pd.DatetimeIndex:
    if date_format is not None and re.search("%[HIMSTX]|^ISO8601$|^mixed$", date_format):
        dates = _read(cells, date_format)
        if dates.hasnans and dates.tz is None:  # spreadsheets leave out the time at midnight
            dates = dates.where(dates.notna(), _read(cells, re.sub(".?%[HI].*", "", date_format)))
        refuse_unread(cells, dates, "does not fit the --date-format")
        return _in_century(dates, cells) if "%y" in date_format else dates
    plain_iso = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")
    if date_format is None and all(map(plain_iso.fullmatch, cells.to_numpy())):
        dates = _read(cells, "ISO8601")  # the common case, several times quicker
        if not dates.hasnans:
            return dates
    days = _parse_days(cells, cells.str.replace(_CLOCK, "", regex=True), date_format)
    return with_clocks(days, cells)


def with_clocks(days: pd.DatetimeIndex, cells: pd.Series) -> pd.DatetimeIndex:
    """The days at the times of day that the cells hold, and at midnight where they hold none."""
    fields = cells.str.extract(_CLOCK)
    if fields["hour"].isna().all():
        return days
    fields["second"] = fields["second"].fillna("0").str.replace(",", ".")
    hour, minute, second = fields[["hour", "minute", "second"]].astype(float).fillna(0).to_numpy().T
    hour = np.where(fields["half"].isna(), hour, hour % 12 + 12 * fields["half"].isin(["P", "p"]))
    micros = np.round(1e6 * (3600 * hour + 60 * minute + second)).astype("m8[us]")
    local = (days + micros).where((hour <= 24) & (minute < 60) & (second < 61))
    refuse_unread(cells, local, "is not a time of day")
    if fields["offset"].isna().all():
        return local
    minutes = fields["offset"].map(_offset_minutes, na_action="ignore")
    refuse_unread(cells, pd.Index(minutes), "has no UTC offset, though other rows do")
    return _with_offsets(local, minutes.to_numpy(np.int64))


def _offset_minutes(offset: str) -> int:
    if offset.isalpha():
        return 0
    return (-1 if offset[0] == "-" else 1) * (
        60 * int(offset[1:3]) + int(offset[3:].strip(":") or 0)
    )


def _with_offsets(local: pd.DatetimeIndex, minutes: np.ndarray) -> pd.DatetimeIndex:
    """Where the offset changes, the wall clock if the rows keep to that, and otherwise UTC."""
    if np.ptp(minutes) == 0:
        return local.tz_localize(datetime.timezone(datetime.timedelta(minutes=int(minutes[0]))))
    utc = local - minutes.astype("m8[m]")
    steps = np.diff(np.unique(utc.to_numpy()))
    by_wall, by_utc = ((times - times.normalize()).nunique() for times in (local, utc))
    if by_wall < by_utc and steps.min() > np.timedelta64(1, "h"):
        return local
    return utc.tz_localize("UTC")


def _parse_days(cells: pd.Series, days: pd.Series, date_format: str | None) -> pd.DatetimeIndex:
    codes, distinct = pd.factorize(days)
    spellings = [date_format] if date_format else _spellings(distinct)
    fitting = (name for name in spellings if not _read(distinct[:1], name).hasnans)
    readings = {name: _read(distinct, name) for name in fitting}
    if not readings:
        refuse_unread(cells, pd.Index([np.nan]), "is not a date in a known --date-format")
    best = min(readings.values(), key=lambda dates: dates.isna().sum())
    refuse_unread(cells, best[codes], "is not a date like the others")
    complete = {name: dates for name, dates in readings.items() if not dates.hasnans}
    # Few write the year first in two digits, so that is a rival only if it packs the rows closer.
    is_yearly = (best.is_year_start | best.is_year_end).all()
    for name in () if date_format or is_yearly else _YEAR_FIRST_FORMATS:
        rival = _read(distinct, name)
        if not rival.hasnans and 2 * (rival.max() - rival.min()) < best.max() - best.min():
            complete[name] = rival
    if any(not dates.equals(best) for dates in complete.values()):
        choices = " or ".join(f"--date-format '{name}'" for name in complete)
        raise ValueError(
            f"Dates such as {cells.iloc[-1]!r} in column {cells.name!r} do not show which number "
            f"is the day. Give {choices}."
        )
    return _in_century(best[codes], cells) if "%y" in next(iter(complete)) else best[codes]


def _spellings(days: Sequence[str]) -> list[str]:
    """The formats to try. One row cannot tell them: May is both a short and a full name."""
    examples = [days[k] for k in np.unique(np.linspace(0, len(days) - 1, 8).astype(int))]
    with warnings.catch_warnings(action="ignore"):
        month_first, day_first = (
            [guess for day in examples if (guess := guess_datetime_format(day, first))]
            for first in (False, True)
        )
    if re.match(r"\d{4}\D", days[0]):
        guesses = ["ISO8601", *(guess for guess in month_first if not guess.startswith("%Y-%d"))]
        return list(dict.fromkeys([*guesses, *_WORD_FORMATS]))
    guesses = month_first + day_first
    if re.match(r"\d+\.\d+\.", days[0]):  # nobody writes the month first with dots
        guesses = day_first
    return list(dict.fromkeys([*guesses, *_SHORT_YEAR_FORMATS, *_MONTH_FORMATS, *_WORD_FORMATS]))


def _in_century(dates: pd.DatetimeIndex, cells: pd.Series) -> pd.DatetimeIndex:
    """Two-digit years as one run that ends by about now, and not split at 1969."""
    latest, given = datetime.date.today().year + _MOST_YEARS_AHEAD, dates.year.to_numpy()
    years = np.unwrap(given, period=100)
    if _is_monotonic(pd.Index(years)):
        years = years + (latest - years.max()) // 100 * 100
    else:
        years = given + (latest - given) // 100 * 100
    if (years != given).any():
        warn(
            f"Column {cells.name!r} does not give the century. Its years are taken as "
            f"{years.min()} to {years.max()}; write four digits if they are not."
        )
    moved = dates
    for shift in set((years - given).tolist()) - {0}:
        moved = moved.where(years - given != shift, dates + pd.DateOffset(years=shift))
    return moved
