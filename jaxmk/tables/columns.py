"""Reading a series, a sequence of labels or a square matrix from a user's file."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from .cells import File, Table, listed, read_cells, with_header, without_notes
from .layout import name_key
from .numbers import is_number
from .timeline import absent_before
from .times import find_times, has_bookkeeping_name, in_time_order, is_bookkeeping

# Fewer than for numbers: "none" and "-" are likely names of states.
_MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "<NA>"})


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

    Returns:
        `column` and then `inputs`, with NaN for missing values, indexed by time or by row from 1.
    """
    wanted = [name for name in (column, *inputs) if name is not None]
    table = read_cells(file, wanted, encoding, separator, decimal)
    table = without_notes(with_header(table, wanted, header_line))
    others = [table.column(name) for name in inputs]
    labels = [_only_series(table, others) if column is None else table.column(column), *others]
    if len(set(labels)) < len(labels):
        raise ValueError(f"A column is named twice among --column and --inputs: {listed(labels)}.")
    frame = pd.DataFrame({label: table.numbers(label) for label in labels})
    for label in labels:
        if frame[label].isna().all():
            raise ValueError(f"Column {label!r} has no values.")
    return _ordered(frame, table, find_times(table, labels, time, date_format))


def _only_series(table: Table, inputs: Sequence[str]) -> str:
    labels = [table.column(label) for label in table.cells.columns if label not in inputs]
    numeric = [label for label in labels if any(map(is_number, table.cells[label].head(1000)))]
    series = [label for label in numeric if not is_bookkeeping(table, label)]
    series = series or [label for label in numeric if not has_bookkeeping_name(label)]
    if len(series) == 1 or len(labels) == 1:
        return (series or labels)[0]
    if series:
        raise ValueError(f"Several columns hold data. Choose one with --column: {listed(series)}.")
    raise ValueError(
        f"Found no series of numbers among the columns {listed(labels)}. Name one with --column, "
        "or set --separator."
    )


def _ordered(frame: pd.DataFrame, table: Table, times: pd.Index | None) -> pd.DataFrame:
    lines = table.cells.index
    if times is not None:
        return in_time_order(frame.set_axis(times), lines)
    if empty := lines[-1] - lines[0] + 1 - len(lines):
        warnings.warn(
            f"{empty} empty row(s) between the data are skipped. If they stand for missing "
            "values, write NA in them.",
            stacklevel=3,
        )
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def read_labels(
    file: File,
    column: str,
    *,
    time: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header_line: int | None = None,
) -> list[str | None]:
    """One column as text, oldest first, with None for each missing value and each gap in time.

    The arguments are those of `read_series`.
    """
    table = read_cells(file, [column], encoding, separator, ".")
    if header_line is None and column.isdecimal():
        header_line = 0
    table = with_header(table, [column], header_line)
    label = table.column(column)
    frame = table.cells[[label]]
    frame = _ordered(frame, table, find_times(table, [label], time, date_format))
    labels = np.array([None if cell in _MISSING_LABELS else cell for cell in frame[label]], object)
    gaps = np.flatnonzero(absent_before(frame.index))
    return np.insert(labels, gaps, np.array(None)).tolist()


def read_matrix(
    file: File, *, encoding: str = "utf-8", separator: str | None = None, decimal: str | None = None
) -> tuple[Float[np.ndarray, "n n"], list[str] | None]:
    """A square matrix, and the labels in its header or its first column, if it has any.

    If it has both, the columns are put in the order of the rows. The arguments are those of
    `read_series`.
    """
    table = read_cells(file, [], encoding, separator, decimal, single_column=False)
    cells = table.cells
    filled = (cells != "").sum(axis=1)
    is_title = (filled < min(2, filled.max())) & ~cells[0].map(is_number)
    cells = cells.loc[is_title.idxmin() :]
    size = len(cells) - _has_header(cells)
    if size < 1 or cells.shape[1] not in (size, size + 1):
        raise ValueError(
            f"Expected a square matrix, with or without labels, but the file has {len(cells)} rows "
            f"and {cells.shape[1]} columns. For a sequence of labels, name its --column."
        )
    body = cells.iloc[-size:, -size:]
    row_labels = list(cells.iloc[-size:, 0]) if cells.shape[1] > size else None
    header = list(cells.iloc[0]) if len(cells) > size else None
    # R leaves no empty cell in the corner, so its header ends one cell early.
    header = header and (header[-size:] if header[-1] else header[:size])
    labels = row_labels or header
    if labels and len(set(labels)) < size:
        raise ValueError(
            f"The labels of the states must be given and differ, but are {listed(labels)}."
        )
    if header and row_labels and set(header) != set(row_labels):
        spelling = {name_key(label): label for label in row_labels}
        header = [spelling.get(name_key(label), label) for label in header]
    names = header or [str(k + 1) for k in range(size)]
    body = body.set_axis(names, axis=1)
    if header and row_labels:
        if set(header) != set(row_labels):
            raise ValueError(
                f"The rows are labelled {listed(row_labels)} but the columns {listed(header)}. "
                "Use the same labels for both."
            )
        names = row_labels
    matrix = np.column_stack([Table(body, table.decimal).numbers(name) for name in names])
    if np.isnan(matrix).any():
        row, position = np.argwhere(np.isnan(matrix))[0]
        raise ValueError(
            f"Line {body.index[row]}, column {names[position]!r} has no value. Write 0 if the "
            "transition cannot happen."
        )
    return matrix, labels


def _has_header(cells: pd.DataFrame) -> bool:
    rows, columns = cells.shape
    if rows != columns:
        return rows > columns
    corner, *top = cells.iloc[0]
    # Numbers are labels only if the first column repeats them. Otherwise the corner is a bad cell.
    are_labels = not all(map(is_number, top)) or set(top) == set(cells.iloc[1:, 0])
    return rows > 1 and not is_number(corner) and are_labels
