"""One sheet of an .xlsx workbook, whose numbers and dates keep their types."""

import datetime
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from .._core import warn
from . import limits
from .dates import TypedDate
from .layout import SAMPLE_ROWS, name_key
from .numbers import TypedNumber
from .table import Table, counted

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

Rows = dict[int, dict[int, str]]  # the cells that are not empty, by line and column

_LAST_ROW = 2**20
_STRAY_DISTANCE = 1000  # rows
_MOST_STRAYS = 10


def read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    """The first sheet with the wanted names, visible ones first, or else the longest visible."""
    import openpyxl  # takes a while, and most files are text

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.refuse_past(size, limits.MAX_WORKBOOK_BYTES, "bytes when unpacked")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            sheet, rows = _chosen(book.worksheets, wanted)
            num_others = len(book.worksheets) - 1
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise ValueError(f"{path.name} is not an .xlsx workbook. Save it again.") from None
    left_out = []
    if num_others:
        hidden = "" if sheet.sheet_state == "visible" else " It is hidden."
        warn(f"Of {num_others + 1} sheets, only {sheet.title!r} is read.{hidden}")
        left_out.append(f"{counted(num_others, 'sheet')} beside {sheet.title!r}")
    if strays := _stray_lines(rows):
        warn(f"The cells from row {strays[0]} on lie far below the table, and are left out.")
        left_out.append(f"stray cells from row {strays[0]} on")
        rows = {line: row for line, row in rows.items() if line < strays[0]}
    width = max((max(row) + 1 for row in rows.values()), default=0)
    limits.refuse_past(width, limits.MAX_COLUMNS, "columns")
    limits.refuse_past(width * len(rows), limits.MAX_CELLS, "cells")
    cells = [[row.get(k, "") for k in range(width)] for row in rows.values()]
    empty = [line for above, below in pairwise(rows) for line in range(above + 1, below)]
    frame = pd.DataFrame(cells, list(rows), dtype=object)
    return Table(frame, left_out=tuple(left_out), empty_lines=empty)


def _chosen(
    sheets: Sequence["ReadOnlyWorksheet"], wanted: Sequence[str]
) -> tuple["ReadOnlyWorksheet", Rows]:
    keys = {name_key(name) for name in wanted}
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    for sheet in sorted(sheets, key=lambda sheet: sheet not in visible) if keys else ():
        top = islice(_rows(sheet), SAMPLE_ROWS)
        if keys <= {name_key(cell) for _, row in top for cell in row.values()}:
            return sheet, dict(_rows(sheet))
    read = ((sheet, dict(_rows(sheet))) for sheet in visible or sheets)
    return max(read, key=lambda pair: len(pair[1]))


def _rows(sheet: "ReadOnlyWorksheet") -> Iterator[tuple[int, dict[int, str]]]:
    # One far cell makes the declared size huge, and every row would be padded to it.
    sheet.reset_dimensions()
    num_cells = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if not values and line <= _LAST_ROW:
            continue
        num_cells += len(values)
        limits.refuse_past(num_cells, limits.MAX_CELLS, "cells")
        limits.refuse_past(line, _LAST_ROW, "rows")
        filled = ((k, _cell(value)) for k, value in enumerate(values) if value is not None)
        if row := {k: cell for k, cell in filled if cell}:
            yield line, row


def _cell(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return TypedNumber(value)
    return TypedDate(value) if isinstance(value, datetime.date) else str(value).strip()


def _stray_lines(rows: Rows) -> list[int]:
    """The lines of a few cells that a long empty stretch divides from the table."""
    lines = list(rows)
    for k in range(max(1, len(lines) - _MOST_STRAYS), len(lines)):
        is_few = sum(len(rows[line]) for line in lines[k:]) <= min(_MOST_STRAYS, k)
        if lines[k] - lines[k - 1] > _STRAY_DISTANCE and is_few:
            return lines[k:]
    return []
