"""Reading a panel: a column of labels, with one sequence for each value of another column."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from .._core import warn
from .cells import File
from .columns import Options, labels_in, labels_table
from .dates import REMEDY
from .groups import group_codes
from .layout import name_key
from .reading import describe
from .roles import calendar_unit, has_time_name, mentions_time
from .table import Table, counted
from .timeline import absent_before, spacing, ticks_of
from .times import are_years, find_times, numbers_in

Codes = Int[np.ndarray, " n"]

_ROUNDS = ("visit", "wave", "round", "cycle")


def load_panel(
    file: File, column: str, by: str, options: Options
) -> tuple[list[list[str | None]], str]:
    """Each sequence, oldest first and with None for what is missing, and a sentence on them."""
    table = labels_table(file, [column, by], options)
    label, key = table.column(column), table.column(by)
    if label == key:
        raise ValueError(f"--column and --by both name {key!r}.")
    labels, groups = labels_in(table, label, options), group_codes(table, key)
    if groups.max() + 1 == len(groups):
        raise ValueError(f"Every row has its own {key!r}, so --by leaves no two rows in sequence.")
    missing = int(pd.isna(labels).sum())
    times = times_within(table, [label, key], groups, options)
    if times is None:
        order, is_gap = np.argsort(groups, kind="stable"), np.zeros(len(groups), bool)
        words = "in the file's order, without times"
    else:
        order, is_gap, words = _by_time(times, groups, table, key)
    labels = np.insert(labels[order], np.flatnonzero(is_gap), np.array(None)).tolist()
    ends = np.cumsum(np.bincount(groups) + np.bincount(groups[order], is_gap).astype(int))
    sequences = [labels[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    what = (
        f"{label!r}: {counted(len(groups), 'row')} in {counted(len(ends), 'sequence')}, one for "
        f"each {key!r}, {words}"
    )
    what += f", with {counted(missing, 'missing value')}" if missing else ""
    return sequences, describe(what, table.left_out)


def _steps_within(values: np.ndarray, groups: Codes) -> np.ndarray:
    """The changes from each row to the next of its sequence, in the file's order."""
    order = np.argsort(groups, kind="stable")
    return np.diff(values[order])[np.diff(groups[order]) == 0]


def times_within(table: Table, data: list[str], groups: Codes, options: Options) -> pd.Index | None:
    """Each row's time. Unlike that of one series, it starts again in every sequence."""
    found = find_times(table, data, options.time, options.date_format)
    if found is not None or options.time is not None:
        return found
    doubtful = []
    for label in sorted(table.others(data), key=lambda label: not has_time_name(label)):
        if (values := numbers_in(table, label)) is None:
            doubtful += [label] * has_time_name(label)
            continue
        steps = _steps_within(values, groups)
        rises, falls = bool((steps > 0).all()), bool((steps < 0).all())
        is_years = mentions_time(label) and are_years(values)
        is_clock = has_time_name(label) or name_key(label) in _ROUNDS or is_years
        # Months and days wrap around, and a time to failure counts down.
        may_sort = is_years or calendar_unit(label) is None or falls
        if (is_clock and may_sort) or (rises and mentions_time(label)):
            return find_times(table, data, label, None)
        doubtful += [label] * (is_clock or (falls and len(steps) > 3))
    if doubtful:
        warn(
            f"Column {doubtful[0]!r} may put the rows in another order, but they are taken as they "
            "stand. --time and --date-format say how to read the times."
        )
    return None


def _by_time(
    times: pd.Index, groups: Codes, table: Table, key: str
) -> tuple[Codes, Bool[np.ndarray, " n"], str]:
    """The rows by sequence and time, which of them then follow a gap, and words for the times."""
    ranks, distinct = times.factorize(sort=True)
    order = np.lexsort((ranks, groups))
    goes_on = np.diff(groups[order]) == 0
    if (repeats := goes_on & (np.diff(ranks[order]) == 0)).any():
        row = order[repeats.argmax() + 1]
        raise ValueError(
            f"Line {table.cells.index[row]} repeats the time {times[row]} of "
            f"{table.cells[key].iloc[row]!r}. Keep one row for each time and {key!r}, name another "
            f"column with --time, {REMEDY}"
        )
    moves = _steps_within(ranks, groups)
    if moves.min() < 0 < moves.max():
        warn("The rows are out of order, and have been sorted by time.")
    # All the sequences share one step, as a short one with a gap would not show its own.
    steps = np.diff(ticks_of(distinct)[ranks[order]])
    usual = np.quantile(steps[goes_on], 0.5, method="lower")
    end_to_end = np.cumsum(np.append(0, np.where(goes_on, steps / usual, 1)))
    first, last = distinct[[0, -1]].astype(str)
    words = f"by {times.name!r} from {first} to {last}, in steps of {spacing(distinct, usual)}"
    words += ", newest first in the file" if moves.max() < 0 else ""
    return order, absent_before(pd.Index(end_to_end)) > 0, words
