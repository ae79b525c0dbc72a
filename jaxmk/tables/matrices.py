"""Reading a transition matrix as it is published: labelled, rounded, perhaps in per cent."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from .._core import warn
from .parsing.files import File, Options, read_cells
from .parsing.header import is_total
from .parsing.layout import commented_header
from .parsing.numbers import MISSING, TypedNumber, is_number
from .parsing.table import Table, counted, describe, listed, name_key

Matrix = Float[np.ndarray, "n n"]

_FRACTION = re.compile(r"(\d+) ?/ ?([1-9]\d*)")
_CLOSE_ENOUGH = 1e-4  # as for FiniteChain


def read_matrix(
    file: File, *, encoding: str = "utf-8", separator: str | None = None, decimal: str | None = None
) -> tuple[Matrix, list[str] | None]:
    """A square matrix, and the labels in its header or its first column, if it has any.

    If it has both, the columns are put in the order of the rows. Cells may be written as 70% or
    7/10. Rows that sum to 100, or to 1 but for rounding, are scaled to sum to 1, with a warning.
    A state that has a column but no row is absorbing. The arguments are those of `read_series`.
    """
    return load_matrix(file, Options(encoding=encoding, separator=separator, decimal=decimal))[:2]


def load_matrix(file: File, options: Options) -> tuple[Matrix, list[str] | None, str]:
    """A square matrix, its states' names if it has any, and a sentence on what was read."""
    table = _trimmed(read_cells(file, [], options, is_matrix=True))
    body, labels = _labelled(table)
    values, units = _values(replace(table, cells=body))
    matrix, scaling = _scaled(values, units, body.index)
    if labels and (final := labels[len(matrix) :]):
        warn(f"There is no row for {listed(final)}. Each is taken as absorbing: it is never left.")
        matrix = np.vstack([matrix, np.eye(len(labels))[len(matrix) :]])
    what = f"a matrix of {counted(len(matrix), 'state')}, {'with' if labels else 'without'} names"
    return matrix, labels, describe(what + scaling, table.left_out)


def _is_value(cell: str) -> bool:
    return is_number(cell.removesuffix("%").rstrip()) or _FRACTION.fullmatch(cell) is not None


def _trimmed(table: Table) -> Table:
    """The table without titles, totals and notes."""
    if table.comments:
        table = table.keeping(table.cells, counted(len(table.comments), "comment line"))
    cells = table.cells
    filled = (cells != "").sum(axis=1)
    is_text = (filled < min(2, filled.max())) & ~cells[0].map(_is_value)
    if titles := int(is_text.cumprod().sum()) % len(cells):
        table = table.keeping(cells[titles:], f"{counted(titles, 'line')} above the table")
    if notes := int(is_text[::-1].cumprod().sum()) % len(cells):
        table = table.without(cells.index[-notes:], "a note")
    cells = table.cells.loc[:, (table.cells != "").any()]
    table = replace(table, cells=cells.set_axis(range(cells.shape[1]), axis=1))
    if len(cells) > 2 and is_total(cells.iloc[-1, 0]):
        table = table.without(cells.index[-1:], "a row of totals")
    if cells.shape[1] > 2 and is_total(cells.iloc[0, -1]):
        warn("The last column is left out as a column of totals.")
        table = table.keeping(table.cells.iloc[:, :-1], "a column of totals")
    return table


def _labelled(table: Table) -> tuple[pd.DataFrame, list[str] | None]:
    """The matrix's own cells, with the columns in the order of the rows, and their labels."""
    cells = table.cells
    starts, spelling = list(cells.iloc[1:, 0]), {name_key(k): k for k in cells.iloc[1:, 0]}
    ends = [spelling.get(name_key(label), label) for label in cells.iloc[0, 1:]]
    if len(set(ends)) == len(ends) > len(starts) == len(set(starts) & set(ends)) > 0:
        body = cells.iloc[1:, 1:].set_axis(ends, axis=1)  # agencies leave out the absorbing rows
        if not _is_value(cells.iloc[0, 0]) and any(map(_is_value, body[ends[-1]])):
            order = list(map(str, starts + [label for label in ends if label not in starts]))
            return body[order], order
    size = len(cells) - _has_header(cells)
    if size < 1 or cells.shape[1] not in (size, size + 1):
        raise ValueError(
            f"Expected a square matrix, with or without labels, but the file has {len(cells)} rows "
            f"and {cells.shape[1]} columns. For a sequence of labels, name its --column."
        )
    body = cells.iloc[-size:, -size:]
    row_labels = list(map(str, cells.iloc[-size:, 0])) if cells.shape[1] > size else None
    header = list(map(str, cells.iloc[0])) if len(cells) > size else None
    # R leaves no empty cell in the corner, so its header ends one cell early.
    header = header and (header[-size:] if header[-1] else header[:size])
    if not header and table.comments:
        header = _commented_labels(table, size, row_labels)
    labels = row_labels or header
    if labels and len(set(labels)) < size:
        raise ValueError(
            f"The labels of the states must be given and differ, but are {listed(labels)}."
        )
    if header and row_labels and set(header) != set(row_labels):
        spelling = {name_key(label): label for label in row_labels}
        header = [spelling.get(name_key(label), label) for label in header]
        if set(header) != set(row_labels):
            raise ValueError(
                f"The rows are labelled {listed(row_labels)} but the columns {listed(header)}. "
                "Use the same labels for both."
            )
    body = body.set_axis(header or [str(k + 1) for k in range(size)], axis=1)
    return (body[row_labels] if header and row_labels else body), labels


def _commented_labels(table: Table, size: int, row_labels: list[str] | None) -> list[str] | None:
    above = {line: text for line, text in table.comments.items() if line < table.cells.index[0]}
    for width in (size, table.cells.shape[1]):
        if found := commented_header(above, table.separator, width, row_labels or []):
            names = found[1][-size:]
            if len(set(names)) == size and set(names) == set(row_labels or names):
                return names
    return None


def _has_header(cells: pd.DataFrame) -> bool:
    rows, columns = cells.shape
    if rows != columns:
        first, *later = (any(map(_is_value, row)) for row in cells.head(2).to_numpy())
        return rows > columns or (not first and any(later))
    corner, *top = cells.iloc[0]
    # Numbers are labels only if the first column repeats them. Otherwise the corner is a bad cell.
    are_labels = not all(map(_is_value, top)) or set(top) == set(cells.iloc[1:, 0])
    # Without any number, the first row is not known to be a header rather than bad cells.
    has_values = any(map(_is_value, cells.iloc[1:, 1:].head(5).to_numpy().flat))
    return rows > 1 and not _is_value(corner) and are_labels and has_values


def _values(table: Table) -> tuple[Matrix, Matrix]:
    """The numbers, and the divisor of each: 100 for 70%, 10 for 7/10."""
    cells = table.cells
    text, divisors = cells.to_numpy(copy=True), np.ones(cells.shape)
    for row, column in np.argwhere(np.frompyfunc(lambda c: "%" in c or "/" in c, 1, 1)(text)):
        cell = text[row, column]
        if fraction := _FRACTION.fullmatch(cell):
            text[row, column] = TypedNumber(int(fraction[1]) / int(fraction[2]))
        elif _is_value(cell):
            text[row, column], divisors[row, column] = cell.removesuffix("%").rstrip(), 100
    plain = replace(table, cells=pd.DataFrame(text, cells.index, cells.columns, dtype=object))
    for row, column in np.argwhere(np.frompyfunc(lambda c: c.lower() in MISSING, 1, 1)(text)):
        raise ValueError(
            f"Line {cells.index[row]}, column {cells.columns[column]!r} has no value. Write 0 if "
            "the transition cannot happen."
        )
    try:
        return np.column_stack([plain.numbers(name) for name in cells.columns]), divisors
    except ValueError as error:  # a matrix has no marks for missing values
        raise ValueError(re.sub(r", or give it to --missing.*", ".", str(error))) from None


def _scaled(values: Matrix, divisors: Matrix, lines: pd.Index) -> tuple[Matrix, str]:
    """The rows scaled to sum to 1 if rounding or per cent explains their sums, and words for it."""
    matrix = values / divisors
    sums = matrix.sum(axis=1)
    if (matrix < 0).any() or (np.abs(sums - 1) <= _CLOSE_ENOUGH).all():
        return matrix, ""
    total = 100 if abs(np.median(sums) - 100) < 10 else 1
    digits = next((k for k in range(12) if np.allclose(values.round(k), values, 1e-13, 0)), 12)
    # Each cell is within half a unit of its last digit. Zeros may have been rounded down too,
    # but in a sparse matrix they would excuse any sum.
    halves = 0.5 * 10.0**-digits / divisors
    slack = np.where(values > 0, halves, 0).sum(axis=1) * (1 - 1e-9)
    is_explained = np.abs(sums - total) <= np.maximum(slack, _CLOSE_ENOUGH * total)
    if not is_explained.all():
        if total == 1:
            return matrix, ""
        row = int(is_explained.argmin())
        raise ValueError(
            f"Line {lines[row]} sums to {sums[row]:.6g}, further from 100 per cent than rounding "
            "explains. Correct it."
        )
    unit = "in per cent" if total == 100 else "rounded"
    worst = sums[np.abs(sums - total).argmax()]
    warn(f"The matrix is {unit}: a row sums to {worst:.6g}. Each is scaled to sum to 1.")
    return matrix / sums[:, None], f", {unit} and scaled to sum to 1"
