"""Reading series of numbers or sequences of labels from a file: one, or a long table of many."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core import warn, warn_of_spellings
from .groups import (
    MOST_CHECKED_LABELS,
    Codes,
    check_order,
    group_codes,
    selected,
    times_in_file,
)
from .parsing.files import File, Options, read_cells
from .parsing.header import (
    sets_side_by_side,
    with_header,
    with_vectors_split,
    without_footer,
    without_subheaders,
)
from .parsing.numbers import is_number, refuse_sentinels
from .parsing.table import (
    Table,
    counted,
    describe,
    has_bookkeeping_name,
    listed,
)
from .timeline import Timetable
from .times import is_bookkeeping

# Fewer than for numbers: "none" and "-" are likely names of states.
_MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "<NA>"})

SUNSPOTS = Path(__file__).with_name("sunspots.csv")


def read_series(
    file: File, column: str | None = None, inputs: Sequence[str] = (), **options: Any
) -> pd.DataFrame:
    """Columns of numbers from a text file or an .xlsx workbook, oldest first.

    Whatever is not given is read off the file, and an ambiguous file is an error.

    Args:
        file: The file's path.
        column: The series. It can be left out if only one column holds data. Letter case and
            spaces do not matter, and columns without a header are named "1", "2", ...
        inputs: Further columns.
        **options: How the file is written, as below.

    Other Parameters:
        time (str): The column of dates or times, or "none" to take the rows as they stand.
        date_format (str): How dates are written, such as "%d/%m/%Y".
        encoding (str): The encoding of a text file, if it is not UTF-8.
        separator (str): One character, "tab" or "space".
        decimal (str): "." or ",".
        header_line (int): The line of the column names, from 1, or 0 if there is none.
        missing (list): Further marks for a missing value, such as -99.99. Without "none" among
            them, a usual code that lies far from the other values is an error.
        where (dict): Values by column name. Only the rows that have them are read.
        one_series (bool): Whether the rows are one series, even if a column seems to tell several
            apart.

    Returns:
        `column` and then `inputs`, with NaN for missing values, indexed by time or by row from 1.
    """
    return load_series(file, column, inputs, None, Options(**options))[0]


def read_long_table(
    file: File, by: str, column: str | None = None, inputs: Sequence[str] = (), **options: Any
) -> pd.DataFrame:
    """Several series, told apart by the column `by`, as `Forecaster.forecast_many` takes them.

    The other arguments are those of `read_series`.

    Returns:
        The times if the file has any, `by`, `column` and `inputs`, with the oldest rows first.
    """
    frame = load_series(file, column, inputs, by, Options(**options))[0]
    return frame.sort_index(kind="stable").reset_index(drop=frame.index.name == "row")


def read_wide_table(file: File, **options: Any) -> pd.DataFrame:
    """Every column of data, each a series, in the form and with the options of `read_series`."""
    return load_series(file, None, (), None, Options(**options), wide=True)[0]


def load_series(
    file: File,
    column: str | None,
    inputs: Sequence[str],
    by: str | None,
    options: Options,
    wide: bool = False,
) -> tuple[pd.DataFrame, str]:
    """The columns `column` and `inputs` as numbers, indexed by time, and a sentence on them.

    One series comes oldest first. Several, told apart by the column `by`, keep the file's order,
    and that column comes first. Without times, the index counts each series' rows from 1. If the
    table is `wide`, all its columns of data stand for `column`.
    """
    table = numbers_table(file, [k for k in (by, column, *inputs) if k is not None], options)
    keys = [] if by is None else [table.column(by)]
    series = (
        [column] if column else _series_in(table, table.columns([*keys, *inputs]), options, wide)
    )
    labels = table.columns([*keys, *series, *inputs])[len(keys) :]
    frame, _, description = _timed(values_of(table, labels, options), table, keys, options)
    if by is None:
        return frame.sort_index(), description
    frame.insert(0, keys[0], table.cells[keys[0]].to_numpy())
    return frame, description


def numbers_table(file: File, wanted: Sequence[str], options: Options) -> Table:
    """The chosen rows of data, under their header. `wanted` are names to look for."""
    table = sets_side_by_side(read_cells(file, wanted, options))
    table = without_subheaders(with_header(table, wanted, options.header_line), wanted)
    return selected(with_vectors_split(without_footer(table)), options.where or {})


def values_of(table: Table, labels: Sequence[str], options: Options) -> pd.DataFrame:
    """Some columns as numbers, indexed by line, with NaN for missing values."""
    columns = {label: table.numbers(label, options.marks) for label in labels}
    frame = pd.DataFrame(columns, table.cells.index)
    for label in labels:
        if frame[label].isna().all():
            raise ValueError(f"Column {label!r} has no values.")
        if "none" not in map(str.lower, options.marks):
            refuse_sentinels(frame[label])
    return frame


def _free_columns(table: Table, taken: Sequence[str], options: Options) -> list[str]:
    is_column = options.time is not None and options.time.lower() != "none"
    named = [*(options.where or {}), *([str(options.time)] if is_column else [])]
    used = [*taken, *map(table.column, named)]
    return [table.column(label) for label in table.cells.columns if label not in used]


def data_columns(table: Table, taken: Sequence[str], options: Options) -> list[str]:
    """The columns of numbers that are neither taken, nor times, nor row numbers."""
    labels = _free_columns(table, taken, options)
    numeric = [label for label in labels if _has_numbers(table.cells[label])]
    series = [label for label in numeric if not is_bookkeeping(table, label)]
    return series or [label for label in numeric if not has_bookkeeping_name(label)]


def _has_numbers(cells: pd.Series) -> bool:
    """Whether there is a number among the first values. In a wide table a series may start late."""
    return any(map(is_number, pd.unique(cells.to_numpy())[:1000]))


def _series_in(table: Table, taken: Sequence[str], options: Options, wide: bool) -> list[str]:
    """The only column of data, or in a wide table all."""
    labels, series = _free_columns(table, taken, options), data_columns(table, taken, options)
    if len(series) == 1 or len(labels) == 1 or (wide and series):
        return series or labels
    if series:
        raise ValueError(
            f"Several columns hold data. Choose one with --column: {listed(series)}. If each is a "
            "series, --wide reads them all."
        )
    raise ValueError(
        f"Found no series of numbers among the columns {listed(labels)}. Name one with --column, "
        "or set --separator."
    )


def _timed(
    frame: pd.DataFrame, table: Table, keys: list[str], options: Options, are_labels: bool = False
) -> tuple[pd.DataFrame, Codes, str]:
    """The rows in the file's order but indexed by time, their series, and a sentence on them."""
    lines, left_out, groups = table.cells.index, list(table.left_out), group_codes(table, keys)
    times = times_in_file(table, [*frame.columns, *keys], groups, options)
    words = f"{listed(list(frame.columns))}: {counted(len(frame), 'row')}"
    if keys:
        parts = (
            counted(groups.max() + 1, "sequence") if are_labels else f"{groups.max() + 1:,} series"
        )
        words += f" in {parts}, one for each {keys[0]!r},"
    elif empty := int(np.diff(np.searchsorted(table.empty_lines, lines[[0, -1]]))[0]):
        left_out.append(counted(empty, "empty row"))
        if times is None:
            warn(
                f"{empty} empty row(s) between the data are skipped. If they stand for missing "
                "values, write NA in them."
            )
    if times is None:
        words += " in the file's order, without times"
        times = pd.Index(frame.groupby(groups).cumcount() + 1, name="row")
    else:
        first, last = times[[times.argmin(), times.argmax()]].astype(str)
        words += f" by {times.name!r} from {first} to {last}"
        # Series of numbers may each have their own step, and a fault in one stops no other.
        if are_labels or not keys:
            is_reversed = check_order(times, lines, groups)
            words += f", in steps of {Timetable(times, groups, not are_labels).step}"
            words += ", newest first in the file" * is_reversed
    if missing := int(frame.isna().to_numpy().sum()):
        words += f", with {counted(missing, 'missing value')}"
    return frame.set_axis(times), groups, describe(words, left_out)


def read_labels(file: File, column: str, **options: Any) -> list[str | None]:
    """One column as text, oldest first, with None for each missing value and each gap in time.

    The arguments are those of `read_series`.
    """
    return load_labels(file, column, None, Options(**options))[0][0]


def read_panel(file: File, column: str, by: str, **options: Any) -> list[list[str | None]]:
    """A sequence as from `read_labels` for each value of the column `by`, in the file's order.

    `mk.chains.estimate_chain` takes the result.
    """
    return load_labels(file, column, by, Options(**options))[0]


def as_it_looks(label: str) -> str:
    """One spelling for the labels that nobody can tell apart on the screen."""
    return unicodedata.normalize("NFC", label.replace("\u00a0", " "))


def load_labels(
    file: File, column: str, by: str | None, options: Options
) -> tuple[list[list[str | None]], str]:
    """One sequence of labels, or one for each value of the column `by`, and a sentence on them.

    Each runs oldest first, with None for each missing value and each gap in time.
    """
    wanted = [column] if by is None else [column, by]
    table = read_cells(file, wanted, replace(options, decimal="."))
    is_numbered = options.header_line is None and all(map(str.isdecimal, wanted))
    table = with_header(table, wanted, 0 if is_numbered else options.header_line)
    table = selected(without_footer(table, table.column(column)), options.where or {})
    label, *keys = table.columns(wanted)
    frame = pd.DataFrame({label: _labels_in(table.cells[label], options.marks)}, dtype=object)
    frame, groups, description = _timed(frame, table, keys, options, are_labels=True)
    timetable, ends = Timetable(frame.index, groups), np.cumsum(np.bincount(groups))[:-1]
    labels, absent = frame[label].to_numpy()[timetable.order], timetable.absent_before()
    return list(map(_with_gaps, np.split(labels, ends), np.split(absent, ends))), description


def _labels_in(cells: pd.Series, marks: Sequence[str]) -> np.ndarray:
    """One column as an array of text, with None for missing values."""
    codes, spellings = pd.factorize(cells.to_numpy())
    states = [None if s in _MISSING_LABELS or s in marks else as_it_looks(s) for s in spellings]
    warn_of_spellings(set(states[:MOST_CHECKED_LABELS]) - {None})
    return np.array(states, object)[codes]


def _with_gaps(labels: np.ndarray, absent: Codes) -> list[str | None]:
    """The labels, with None before each that follows absent times."""
    if absent.any():
        labels = np.insert(labels, np.flatnonzero(absent), np.array(None))
    return labels.tolist()


def sunspots() -> pd.Series:
    """The yearly sunspot numbers of 1700 to 2008, indexed by year.

    They come from NOAA's National Geophysical Data Center by way of statsmodels, and are in the
    public domain.

    Examples:
        >>> float(mk.tables.sunspots()[1957])
        190.2
    """
    return pd.read_csv(SUNSPOTS, index_col="YEAR", comment="#")["SUNACTIVITY"]
