"""Giving the columns their names, and leaving out the rows that are not data."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..._core import warn
from .dates import is_date
from .layout import (
    commented_header,
    find_header,
    has_repeats,
    is_words,
    names_in,
    refuse_other_header,
    starts_as_number,
)
from .numbers import MISSING, is_number
from .table import SAMPLE_ROWS, Table, counted, name_key

_TOTAL = re.compile(r"((grand|row|column) )?(total[se]?|sum(me)?|(ins)?gesamt):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|mean):?", re.IGNORECASE)
_MOST_NOTES = 5  # rows at the top or the foot
_VECTOR = re.compile(r"[(\[] *[-+.\deE]+([,| ]+[-+.\deE]+)+ *[)\]]")


def sets_side_by_side(table: Table) -> Table:
    """The data sets of an .xvg file, each of which ends in &, as columns beside their times."""
    ends = [line for line, text in table.comments.items() if text == "&"]
    numbers = np.searchsorted(ends, table.cells.index)
    if numbers[0] == numbers[-1]:
        return table
    first, *rest = (part for _, part in table.cells.groupby(numbers))
    if first.shape[1] < 2 or not all(np.array_equal(part[0], first[0]) for part in rest):
        raise ValueError(
            f"The file has {len(rest) + 1} data sets, each ended by '&', that do not share their "
            "times. Save each to a file of its own."
        )
    cells = np.hstack([first, *(part.iloc[:, 1:] for part in rest)])
    return replace(table, cells=pd.DataFrame(cells, first.index, dtype=object))


def with_vectors_split(table: Table) -> Table:
    """The table with a column v of vectors, such as (1.5, 2.5), as the columns v.1, v.2, ..."""
    cells = table.cells
    for label, first in cells.iloc[0][table.others([])].items():
        if _VECTOR.fullmatch(first):
            parts = cells[label].str.strip("([ ])").str.split(r"[,| ]+", expand=True).fillna("")
            parts.columns = [f"{label}.{k + 1}" for k in parts.columns]
            cells = cells.drop(columns=label).join(parts.astype(object))
    return replace(table, cells=cells)


def with_header(table: Table, wanted: Sequence[str], header_line: int | None) -> Table:
    """The data rows alone, under their names. Columns without a header are named 1, 2, ..."""
    cells = table.cells
    line, names, start = _header(table, wanted, header_line)
    body = cells.loc[start:]
    if body.empty:
        raise ValueError("The file has a header but no rows of data.")
    left_out = list(table.left_out)
    if num_comments := len(table.comments) - (line in table.comments):
        left_out.append(counted(num_comments, "comment line"))
    if num_titles := len(cells) - len(body) - (line in cells.index):
        left_out.append(f"{counted(num_titles, 'line')} above the table")
    table = replace(table, left_out=tuple(left_out))
    if line is None:
        return replace(table, cells=body.set_axis(names, axis=1))
    if line in table.comments:
        refuse_other_header(table.comments, line)
    elif len(names) == 1 and not wanted and re.search(r"(^| )\W?\d\S*$", names[0]):
        warn(f"{names[0]!r} is taken for the column's name.")
    # In a single column of labels, one may well be spelt as the column's name.
    candidates = body[body[0] == names[0]] if len(names) > 1 else body[:0]
    again = candidates.index[(candidates == names).all(axis=1)]
    _refuse_unnamed_cells(body.drop(index=again), names)
    names = [name or f"Unnamed: {k}" for k, name in enumerate(names)]
    return replace(table, cells=body.set_axis(names, axis=1)).without(again, "the header again")


def _header(
    table: Table, wanted: Sequence[str], line: int | None
) -> tuple[int | None, list[str], int]:
    """The header's line if there is one, the names, and the line at which the data start."""
    cells, width = table.cells, table.cells.shape[1]
    numbered = [str(k + 1) for k in range(width)]
    if line == 0:
        return None, numbered, 1
    if line is not None:
        if line in cells.index:
            return line, list(cells.loc[line]), line + 1
        if line not in table.comments:
            raise ValueError(f"Line {line} is empty, so it cannot be the --header-line.")
        if names := names_in(table.comments[line], table.separator, width, wanted):
            return line, names, line + 1
        raise ValueError(f"Line {line} does not have one name for each of the {width} columns.")
    rows = cells.head(SAMPLE_ROWS).to_numpy().tolist()
    position, first = find_header(rows, wanted)
    keys = {name_key(name) for name in wanted}
    if position is None or not keys & set(map(name_key, rows[position])):
        data = (k for k, row in enumerate(rows) if not is_words(row))
        start = cells.index[first if position is None else next(data, 0)]
        above = {number: text for number, text in table.comments.items() if number < start}
        usual = int((cells.head(SAMPLE_ROWS) != "").sum(axis=1).mode().max())
        for size in (width, usual):
            if found := commented_header(above, table.separator, size, wanted):
                is_wanted = bool(keys & set(map(name_key, found[1])))
                if is_wanted or (position is None and not keys & set(numbered)):
                    return found[0], found[1] + [""] * (width - size), found[0] + 1
    if position is None:
        return None, numbered, cells.index[first]
    return cells.index[position], rows[position], cells.index[position] + 1


def _refuse_unnamed_cells(body: pd.DataFrame, names: list[str]) -> None:
    """More fields than names shift the values: an unquoted comma, or R's row names."""
    width = max(k + 1 for k, name in enumerate(names) if name)
    beyond = (body.iloc[:, width:] != "").any(axis=1)
    if beyond.all() and len(names) == width + 1 and _counts_rows(body.iloc[:, 0]):
        names.insert(0, names.pop())
    elif beyond.any() and any(map(is_number, body[beyond].iloc[0, width:])):
        raise ValueError(
            f"Line {beyond.idxmax()} has more values than the header has names. Quote values that "
            "hold the separator, name every column, or set --separator or --header-line."
        )


def _counts_rows(cells: pd.Series) -> bool:
    return any(all(cell == str(k) for k, cell in enumerate(cells, first)) for first in (0, 1))


def without_subheaders(table: Table, wanted: Sequence[str]) -> Table:
    """A table of numbers without the rows of words under its header, such as units or tickers.

    Their words tell apart columns of the same name. A last row with only its first cell names the
    first column, as pandas writes it.
    """
    cells, names = table.cells, list(table.cells.columns)
    lines: list[int] = []
    for line, row in zip(cells.index, cells.head(_MOST_NOTES).to_numpy().tolist(), strict=False):
        has_no_units = set(row) <= {"", "-"}
        if len(row) == 1 or any(map(is_date, row)) or not (is_words(row) or has_no_units):
            break
        if lines and not any(row[1:]):
            names[0] = names[0] if name_key(names[0]) in map(name_key, wanted) else row[0]
            lines.append(line)
            break
        if all(cell.lower() in MISSING for cell in row[1:]) and (lines or set(row[1:]) - {"", "-"}):
            break
        if has_repeats(names):
            pairs = zip(names, row, strict=True)
            names = [f"{a} {b}".strip() if names.count(a) > 1 else a for a, b in pairs]
        lines.append(line)
    if len(lines) == len(cells):
        raise ValueError("The file has a header but no rows of numbers.")
    table = replace(table, cells=cells.set_axis(names, axis=1))
    return table.without(lines, "units or further names")


def is_total(cell: str) -> bool:
    """Whether the text is what people write beside a sum."""
    return _TOTAL.fullmatch(cell) is not None


def without_footer(table: Table, labels: str | None = None) -> Table:
    """A table without the totals and notes at its foot. `labels` is a column of states."""
    cells = table.cells
    totals: list[int] = []
    notes: list[int] = []

    def announces_total(position: int, cell: str) -> bool:
        # "average" is a likely state, and a word that recurs is a category.
        is_word = is_total(cell) or (_AVERAGE.fullmatch(cell) and cells.columns[position] != labels)
        return bool(is_word) and (cells.iloc[:, position] == cell).sum() == 1

    for line in cells.index[:0:-1][:_MOST_NOTES]:
        first, *rest = row = list(cells.loc[line])
        is_note = bool(rest) and not any(rest) and is_words(row) and " " in first
        if any(announces_total(position, cell) for position, cell in enumerate(row)):
            totals.insert(0, line)
        elif is_note and starts_as_number(cells.iloc[0, 0]) and not starts_as_number(first):
            notes.insert(0, line)
        else:
            break
    return table.without(totals, "a row of totals").without(notes, "a note")
