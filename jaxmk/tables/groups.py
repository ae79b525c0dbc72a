"""Tables that hold several series: noticing them, and choosing one."""

import calendar
import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .._core import warn, warn_of_spellings
from .layout import name_key
from .limits import MOST_CHECKED_LABELS
from .numbers import MISSING, is_number
from .roles import calendar_unit, has_key_name, has_time_name, mentions_time
from .table import Table, counted, listed
from .times import are_years, is_dated, numbers_in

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


def group_codes(table: Table, key: str) -> np.ndarray:
    """For each row, the number of its series among the values of the column that --by names."""
    cells = table.cells[key]
    if (cells == "").any():
        raise ValueError(f"Line {(cells == '').idxmax()} has no {key!r}, which --by needs.")
    codes, names = pd.factorize(cells.to_numpy())
    warn_of_spellings(names[:MOST_CHECKED_LABELS], "series")
    return codes


def refuse_several_series(
    table: Table, data: Sequence[str], times: pd.Index | None, only_warn: bool
) -> None:
    """Raise an error if a column tells several series apart, and warn if one only might."""
    labels = table.others(data)
    doubtful = None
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
    are_numbers = all(map(is_number, values))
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
