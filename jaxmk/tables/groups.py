"""Tables that hold several series: noticing them, choosing one, and finding their times."""

import calendar
import re
import shlex
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Int

from .._core import warn, warn_of_spellings
from .parsing.dates import REMEDY
from .parsing.files import Options
from .parsing.layout import starts_as_number
from .parsing.numbers import MISSING, is_number
from .parsing.table import (
    DATE_NAMES,
    Table,
    calendar_unit,
    counted,
    counts_down,
    has_key_name,
    has_time_name,
    listed,
    mentions_time,
    name_key,
    words,
)
from .timeline import is_even
from .times import (
    are_years,
    counts,
    falls_as_text,
    find_times,
    is_dated,
    numbers_in,
    with_clock_change,
)

Codes = Int[np.ndarray, " n"]

MOST_CHECKED_LABELS = 10_000  # for one name under two spellings
_FEWEST_FALLING = 6  # rows, for that to be more than chance
_ROUNDS = ("visit", "wave", "round", "cycle")
_CALENDAR_CYCLES = (4, 5, 6, 7, 12)  # of names that may be seasons, weekdays or months
_PART_OF_YEAR = re.compile(
    "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "Q[1-4]"]), re.I
)


def selected(table: Table, where: Mapping[str, object]) -> Table:
    """The rows in which each named column has the given value."""
    for name, value in where.items():
        cells = table.cells[table.column(name)]
        chosen = cells == str(value).strip()
        if not chosen.any():
            raise ValueError(
                f"No row has {str(value)!r} in column {cells.name!r}, as --where asks. It holds "
                f"{listed(cells.unique())}."
            )
        rest = f"{counted(int((~chosen).sum()), 'row')} where {cells.name!r} is not {str(value)!r}"
        table = table.keeping(table.cells[chosen], rest)
    return table


def group_codes(table: Table, keys: Sequence[str]) -> Codes:
    """For each row, the number of its series. `keys` holds the column that --by names, if any."""
    if not keys:
        return np.zeros(len(table.cells), int)
    key, cells = keys[0], table.cells[keys[0]]
    if (cells == "").any():
        raise ValueError(f"Line {(cells == '').idxmax()} has no {key!r}, which --by needs.")
    codes, names = pd.factorize(cells.to_numpy())
    if len(names) == len(codes):
        raise ValueError(f"Every row has its own {key!r}, so --by leaves no two rows in sequence.")
    warn_of_spellings(names[:MOST_CHECKED_LABELS], "series")
    return codes


def _refuse_several_series(
    table: Table, data: Sequence[str], times: pd.Index | None, options: Options
) -> None:
    """Raise an error if a column tells several series apart, and warn if one only might."""
    labels = [] if options.one_series else table.others(data)
    only_warn, doubtful = times is None and options.time is not None, None
    for label in sorted(labels, key=lambda label: not has_key_name(label)):
        is_key = _is_key(table, label, labels, times)
        if is_key and not only_warn:
            raise ValueError(_message(table, label, "holds"))
        if is_key is not False:
            doubtful = doubtful or label
    if doubtful is not None:
        warn(_message(table, doubtful, "is read as one series, but may hold"))


def _message(table: Table, label: str, verb: str) -> str:
    values = table.cells[label].unique()
    return (
        f"The table {verb} {len(values):,} series, told apart by column {label!r}: "
        f"{listed(values[:5])}. Read them all with --by {shlex.quote(label)}, choose one as in "
        f"--where {shlex.quote(f'{label}={values[0]}')}, or give --one-series if the rows follow "
        "on from each other."
    )


def _is_key(table: Table, label: str, labels: Sequence[str], times: pd.Index | None) -> bool | None:
    """Whether a column tells series apart, or None if it may just mark stages of one."""
    codes, values = pd.factorize(table.cells[label].to_numpy())
    if not 2 <= len(values) <= len(codes) / 2 or _is_calendar(table, label):
        return False
    if times is not None and times.has_duplicates:
        return not pd.MultiIndex.from_arrays([codes, times]).has_duplicates
    starts = np.flatnonzero(np.diff(codes)) + 1
    in_blocks = len(starts) == len(values) - 1
    if times is None:
        rest = [other for other in labels if other != label]
        if any(_runs_within(table, other, codes, in_blocks) for other in rest):
            return True
    are_numbers = all(is_number(value.removesuffix("%")) for value in values)
    if times is None and (codes == np.arange(len(codes)) % len(values)).all():  # rows in turn
        may_be_dates = len(values) in _CALENDAR_CYCLES and values[0].isalpha()
        if has_key_name(label) or not (may_be_dates or starts_as_number(values[0])):
            return True
    if has_key_name(label):  # but the numbers under "sensor" may be its readings
        return True if in_blocks or (times is None and not are_numbers) else None
    is_blank = any(value.lower() in MISSING for value in values)
    if not in_blocks or is_blank or are_numbers:
        return False
    # A key is written before the time, and a stage or a quality flag after it.
    columns = list(table.cells.columns)
    is_first = times is not None and times.name in columns[columns.index(label) + 1 :]
    return True if is_first else None


def _is_calendar(table: Table, label: str) -> bool:
    """Whether a column groups the rows by time, as years do their months."""
    if mentions_time(label) or name_key(label) in ("season", "tag") or is_dated(table, label):
        return True
    if _PART_OF_YEAR.fullmatch(table.cells[label].iloc[0]):
        return True
    values = numbers_in(table, label)
    return values is not None and are_years(values) and not has_key_name(label)


def _runs_within(table: Table, label: str, groups: np.ndarray, in_blocks: bool) -> bool:
    """Whether a column counts along each group, and starts again in the others."""
    is_clock = has_time_name(label) and calendar_unit(label) is None
    if not (in_blocks or is_clock) or (values := numbers_in(table, label)) is None:
        return False
    order = np.argsort(groups, kind="stable")
    steps, same = np.diff(values[order]), np.diff(groups[order]) == 0
    direction = np.sign(steps[same][0])
    goes_on = direction * steps > 0
    is_counter = is_clock or mentions_time(label) or (values == np.round(values)).all()
    return bool(is_counter and goes_on[same].all() and goes_on[~same].mean() < 0.5)


def times_in_file(
    table: Table, data: list[str], groups: Codes, options: Options
) -> pd.Index | None:
    """Each row's time, from a column outside `data`. Without groups, there must be one series."""
    times, labels = find_times(table, data, options.time, options.date_format), table.others(data)
    if times is None and options.time is None:
        columns = {label: numbers_in(table, label) for label in labels}
        falling = [k for k in labels if columns[k] is None and falls_as_text(table.cells[k])]
        label = _counter_of_time(columns, groups, f"Name the times with --time, {REMEDY}", falling)
        times = None if label is None else find_times(table, data, label, None)
    times = with_clock_change(times, groups)
    if not groups.any():
        _refuse_several_series(table, data, times, options)
    return times


def times_in_frame(
    frame: pd.DataFrame, time: Hashable | None, free: list[Hashable], groups: Codes
) -> pd.Index | None:
    """Each row's time in a DataFrame of several series.

    That is the column `time`, or else the dates among the `free` columns or in the index, or else
    a free column that counts time.
    """
    if time is not None:
        return _as_times(pd.Index(frame[time]))
    if len(dated := [name for name in free if _holds_dates(pd.Index(frame[name]))]) > 1:
        raise ValueError(f"Several columns hold times. Choose one with time=: {dated}.")
    if dated or _holds_dates(frame.index):
        return _as_times(pd.Index(frame[dated[0]]) if dated else frame.index)
    given = {str(name): pd.Index(frame[name]) for name in free}
    columns = {
        k: v.to_numpy().astype(float) if v.dtype.kind in "iufm" else None for k, v in given.items()
    }
    label = _counter_of_time(columns, groups, "time= names the column of times.")
    return None if label is None else given[label]


def _holds_dates(column: pd.Index) -> bool:
    if column.dtype.kind in "biufm":
        return False
    if column.inferred_type in ("date", "datetime", "datetime64", "period"):
        return True
    name, head = str(column.name), column[:100].astype(str)
    pattern = r"\d{4}" if has_time_name(name) else r"\d{4}-\d\d(-\d\d|$)"
    return name_key(name) in DATE_NAMES or bool(head.str.match(pattern).all())


def _as_times(column: pd.Index) -> pd.Index:
    if isinstance(column, pd.PeriodIndex) or column.dtype.kind in "iufmM":
        return column
    try:
        return pd.to_datetime(column, format="ISO8601")
    except (ValueError, TypeError):
        raise ValueError(
            f"Column {column.name!r} holds neither times, numbers nor dates such as 2024-01-31. "
            "pd.to_datetime turns other text into dates."
        ) from None


def _counter_of_time(
    columns: Mapping[str, np.ndarray | None],
    groups: Codes,
    remedy: str,
    falling: Sequence[str] = (),
) -> str | None:
    """The column of numbers that tells the time, among columns that are None if they hold text.

    If there is none, a column that runs backwards is an error, as are the `falling` ones of text.
    """
    numbers = {label: values for label, values in columns.items() if values is not None}
    for label in sorted(numbers, key=lambda label: not has_time_name(label)):
        if tells_time(label, numbers[label], groups):
            return label
    for label in [*falling, *(k for k, values in numbers.items() if _falls(values, groups))]:
        if not counts_down(label) and len(groups) - groups.max() >= _FEWEST_FALLING:
            raise ValueError(
                f"Column {label!r} falls steadily, as if the newest row came first. {remedy}"
            )
    for label in list(filter(has_time_name, columns))[:1]:
        warn(f"Column {label!r} does not put the rows in order, so they stay as they are. {remedy}")
    return None


def tells_time(label: str, values: np.ndarray, groups: Codes) -> bool:
    """Whether a column of numbers is the time of each series, by its name and by how it moves."""
    steps = steps_within(values, groups) if groups.max() + 1 < len(groups) else np.ones(1)
    steady = max((steps > 0).mean(), 0 if counts_down(label) else (steps < 0).mean())
    is_years = mentions_time(label) and are_years(values) and not has_time_name(label)
    if is_years or calendar_unit(label) == "year":  # unless they group the rows of a finer time
        return bool((steps != 0).mean() > 0.5)
    if any(map(calendar_unit, words(label))):  # months and weeks wrap around
        return bool(steady == 1)
    # A restart sets a clock back, and tracks come in any order. But T may be a temperature.
    is_round = name_key(label) in _ROUNDS and groups.any()
    is_clock = (has_time_name(label) and label != "T") or is_round
    is_sortable = is_clock and (groups.any() or is_even(np.unique(values)))
    return bool(is_sortable or (mentions_time(label) and steady > 0.9))


def _falls(values: np.ndarray, groups: Codes) -> bool:
    """Whether numbers always fall, count backwards, or are years that never rise."""
    steps = steps_within(values, groups)
    is_years = are_years(values) and not (values % 1).any() and steps.any()
    return bool((steps <= 0).all() if is_years else (steps < 0).all() or counts(-steps))


def steps_within(values: np.ndarray, groups: Codes) -> np.ndarray:
    """The changes from each row to the next of its series, in the file's order."""
    order = np.argsort(groups, kind="stable")
    return np.diff(values[order])[np.diff(groups[order]) == 0]


def check_order(times: pd.Index, lines: pd.Index, groups: Codes) -> bool:
    """Whether the newest rows come first. A repeated time is an error, and disorder is reported."""
    ranks = times.factorize(sort=True)[0]
    for row in np.flatnonzero(pd.Index(groups * len(times) + ranks).duplicated()):
        raise ValueError(
            f"Line {lines[row]} repeats the time {times[row]}. Keep one row for each time of a "
            f"series, tell series apart with --by, name another column with --time, {REMEDY}"
        )
    falls = steps_within(ranks, groups) < 0
    if falls.any() and not falls.all():
        warn("The rows are out of order, and have been sorted by time.")
    return bool(falls.any() and falls.all())
