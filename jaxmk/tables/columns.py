"""Reading series of numbers, or a sequence of labels, from a user's file."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core import warn, warn_of_spellings
from .cells import File, read_cells
from .groups import refuse_several_series, selected
from .header import with_header, without_footer, without_subheaders
from .limits import MOST_CHECKED_LABELS
from .numbers import is_number
from .reading import describe_rows
from .roles import has_bookkeeping_name
from .sentinels import refuse_sentinels
from .table import Table, counted, listed
from .timeline import absent_before
from .times import find_times, in_time_order, is_bookkeeping, warn_of_order

Marks = Sequence[str | float] | str | float

# Fewer than for numbers: "none" and "-" are likely names of states.
_MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "<NA>"})


@dataclass(frozen=True)
class Options:
    """How to read a file: the keyword arguments of `read_series`."""

    time: str | None
    date_format: str | None
    encoding: str
    separator: str | None
    decimal: str | None
    header_line: int | None
    missing: Marks
    where: Mapping[str, object] | None
    one_series: bool

    @property
    def marks(self) -> list[str]:
        """The further marks for a missing value, as text."""
        return [str(mark).strip() for mark in np.atleast_1d(np.array(self.missing, object))]


def read_series(
    file: File,
    column: str | None = None,
    inputs: Sequence[str] = (),
    *,
    time: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    missing: Marks = (),
    where: Mapping[str, object] | None = None,
    one_series: bool = False,
) -> pd.DataFrame:
    """Columns of numbers from a text file or an .xlsx workbook, oldest first.

    Whatever is not given is read off the file, and an ambiguous file is an error.

    Args:
        file: The file's path.
        column: The series. It can be left out if only one column holds data. Letter case and
            spaces do not matter, and columns without a header are named "1", "2", ...
        inputs: Further columns.
        time: The column of dates or times, or "none" to take the rows as they stand.
        date_format: How dates are written, such as "%d/%m/%Y".
        encoding: The encoding of a text file.
        separator: One character, "tab" or "space".
        decimal: "." or ",".
        header_line: The line of the column names, from 1, or 0 if there is none.
        missing: Further marks for a missing value, such as -99.99. Without "none" among them, a
            usual code that lies far from the other values is an error.
        where: Values by column name. Only the rows that have them are read.
        one_series: Whether the rows are one series, even if a column seems to tell several apart.

    Returns:
        `column` and then `inputs`, with NaN for missing values, indexed by time or by row from 1.
    """
    options = Options(
        time, date_format, encoding, separator, decimal, header_line, missing, where, one_series
    )
    return load_series(file, column, inputs, options)[0]


def load_series(
    file: File, column: str | None, inputs: Sequence[str], options: Options
) -> tuple[pd.DataFrame, str]:
    """What `read_series` gives, and a sentence on what was read."""
    table = numbers_table(file, [name for name in (column, *inputs) if name is not None], options)
    labels = series_labels(table, column, inputs, options)
    return _ordered(values_of(table, labels, options), table, options)


def series_labels(
    table: Table,
    column: str | None,
    inputs: Sequence[str],
    options: Options,
    keys: Sequence[str] = (),
) -> list[str]:
    """The labels of the series, by default the only column of data, and of its inputs."""
    others = [table.column(name) for name in inputs]
    if column is None:
        column = _only_series(table, [*keys, *others], options)
    labels = [table.column(column), *others]
    if len({*keys, *labels}) < len(keys) + len(labels):
        raise ValueError(f"A column is named twice among {listed([*keys, *labels])}.")
    return labels


def numbers_table(file: File, wanted: Sequence[str], options: Options) -> Table:
    """The chosen rows of data, under their header. `wanted` are names to look for."""
    table = read_cells(file, wanted, options.encoding, options.separator, options.decimal)
    table = with_header(table, wanted, options.header_line)
    return selected(without_footer(without_subheaders(table, wanted)), options.where or {})


def values_of(table: Table, labels: Sequence[str], options: Options) -> pd.DataFrame:
    """Those columns as numbers, indexed by line, with NaN for missing values."""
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
    numeric = [label for label in labels if any(map(is_number, table.cells[label].head(1000)))]
    series = [label for label in numeric if not is_bookkeeping(table, label)]
    return series or [label for label in numeric if not has_bookkeeping_name(label)]


def _only_series(table: Table, taken: Sequence[str], options: Options) -> str:
    labels, series = _free_columns(table, taken, options), data_columns(table, taken, options)
    if len(series) == 1 or len(labels) == 1:
        return (series or labels)[0]
    if series:
        raise ValueError(f"Several columns hold data. Choose one with --column: {listed(series)}.")
    raise ValueError(
        f"Found no series of numbers among the columns {listed(labels)}. Name one with --column, "
        "or set --separator."
    )


def _ordered(frame: pd.DataFrame, table: Table, options: Options) -> tuple[pd.DataFrame, str]:
    """The rows, oldest first, and a sentence on them."""
    lines, data, left_out = table.cells.index, list(frame.columns), list(table.left_out)
    times = find_times(table, data, options.time, options.date_format)
    as_they_stand = times is None and options.time is not None
    if not options.one_series:
        refuse_several_series(table, data, times, only_warn=as_they_stand)
    if options.time is None:
        warn_of_order(table, data, times)
    if empty := int(np.diff(np.searchsorted(table.empty_lines, lines[[0, -1]]))[0]):
        left_out.append(counted(empty, "empty row"))
    if times is not None:
        frame = in_time_order(frame.set_axis(times), lines)
        return frame, describe_rows(frame, times[0] > times[-1], left_out)
    if empty:
        warn(
            f"{empty} empty row(s) between the data are skipped. If they stand for missing "
            "values, write NA in them."
        )
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    return frame, describe_rows(frame, False, left_out)


def read_labels(
    file: File,
    column: str,
    *,
    time: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header_line: int | None = None,
    missing: Marks = (),
    where: Mapping[str, object] | None = None,
    one_series: bool = False,
) -> list[str | None]:
    """One column as text, oldest first, with None for each missing value and each gap in time.

    The arguments are those of `read_series`.
    """
    options = Options(
        time, date_format, encoding, separator, None, header_line, missing, where, one_series
    )
    return load_labels(file, column, options)[0]


def as_it_looks(label: str) -> str:
    """One spelling for the labels that nobody can tell apart on the screen."""
    return unicodedata.normalize("NFC", label.replace("\u00a0", " "))


def labels_table(file: File, wanted: Sequence[str], options: Options) -> Table:
    """The chosen rows under their header. The first of `wanted` is a column of labels."""
    table = read_cells(file, wanted, options.encoding, options.separator, ".")
    is_numbered = options.header_line is None and all(map(str.isdecimal, wanted))
    table = with_header(table, wanted, 0 if is_numbered else options.header_line)
    return selected(without_footer(table, table.column(wanted[0])), options.where or {})


def labels_in(table: Table, label: str, options: Options) -> np.ndarray:
    """One column as an array of text, with None for missing values."""
    codes, spellings = pd.factorize(table.cells[label].to_numpy())
    marks = _MISSING_LABELS | set(options.marks)
    states = [None if s in marks else as_it_looks(s) for s in spellings]
    warn_of_spellings(set(states[:MOST_CHECKED_LABELS]) - {None})
    return np.array(states, object)[codes]


def load_labels(file: File, column: str, options: Options) -> tuple[list[str | None], str]:
    """What `read_labels` gives, and a sentence on what was read."""
    table = labels_table(file, [column], options)
    label = table.column(column)
    frame = pd.DataFrame({label: labels_in(table, label, options)}, dtype=object)
    frame, description = _ordered(frame, table, options)
    gaps = np.flatnonzero(absent_before(frame.index))
    return np.insert(frame[label].to_numpy(), gaps, np.array(None)).tolist(), description
