"""Files as tables of cells: reading text and .xlsx workbooks within limits, and writing CSV."""

import csv
import datetime
import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from ..._core import atomic_write, warn
from .dates import TypedDate
from .layout import (
    SPACES,
    comment_test,
    find_separator,
    is_marked,
    is_remark,
    likely_header,
    split_line,
    split_lines,
    starts_as_number,
)
from .numbers import TypedNumber, is_number
from .table import SAMPLE_ROWS, Table, counted, name_key

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

File: TypeAlias = str | os.PathLike[str]


Marks: TypeAlias = Sequence[str | float] | str | float

MAX_TEXT_BYTES = 200 * 10**6
_MAX_WORKBOOK_BYTES = 100 * 10**6  # unpacked
_MAX_LINE_LENGTH = 10**6
MAX_CELLS = 20 * 10**6
MAX_COLUMNS = 5000

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, " ": SPACES}
_NOT_CONTENT = re.compile(r"```|sep=.$")  # a Markdown fence, or a hint for spreadsheets
_SPACED_VECTOR = re.compile(r"\( +[-+]?\d[^()]* , [^()]* \)")  # as Colvars writes one
_UNCOMPUTED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(/>|>[^<]*</f>)(<v ?/>|<v></v>)?</c>'
)

Rows = dict[int, dict[int, str]]  # the cells that are not empty, by line and column

_LAST_ROW = 2**20
_STRAY_DISTANCE = 1000  # rows
_MOST_STRAYS = 10


@dataclass(frozen=True)
class Options:
    """How to read a file: the keyword arguments of `read_series`."""

    time: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    missing: Marks = ()
    where: Mapping[str, object] | None = None
    one_series: bool = False

    @property
    def marks(self) -> list[str]:
        """The further marks for a missing value, as text."""
        return [str(mark).strip() for mark in np.atleast_1d(np.array(self.missing, object))]


def refuse_past(size: int, limit: int, what: str) -> None:
    """Raise `ValueError` if the file has more of something than its limit."""
    if size > limit:
        raise ValueError(
            f"The file has at least {size:,} {what}, past the limit of {limit:,}. Keep only the "
            "rows and columns that you need."
        )


def existing(file: File) -> Path:
    """The path of a file or a pipe."""
    if not Path(file).exists() or Path(file).is_dir():
        raise FileNotFoundError(f"There is no file {str(file)!r}.")
    return Path(file)


def read_cells(
    file: File, wanted: Sequence[str], options: Options, is_matrix: bool = False
) -> Table:
    """Every row of a file that is neither empty nor a comment, the header included.

    `wanted` are names to look for, and a matrix is never a single column with decimal commas.
    """
    path, decimal = existing(file), options.decimal
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip"):
        raise ValueError(f"Cannot read {path.suffix} files. Save the table as .csv or .xlsx.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        table = _read_workbook(path, wanted)
    else:
        table = _read_text(path, wanted, replace(options, decimal=".") if is_matrix else options)
    if table.cells.empty:
        raise ValueError(f"{path.name} is empty{', but for comments' if table.comments else ''}.")
    width = np.flatnonzero((table.cells.to_numpy() != "").any(axis=0))[-1] + 1
    return replace(table, cells=table.cells.iloc[:, :width], decimal=decimal)


def _read_text(path: Path, wanted: Sequence[str], options: Options) -> Table:
    """The file's rows and comments. Without a `separator`, its first lines tell it."""
    encoding = options.encoding
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if separator is not None and separator != SPACES and len(separator) != 1:
        raise ValueError(f"--separator must be one character, tab or space, but is {separator!r}.")
    refuse_past(path.stat().st_size, MAX_TEXT_BYTES, "bytes")
    with path.open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)  # a pipe does not know its size
    refuse_past(len(content), MAX_TEXT_BYTES, "bytes")
    num_lines = max(content.count(b"\n"), content.count(b"\r"))
    refuse_past(num_lines, MAX_CELLS, "lines")
    try:
        filled = (line for line in _lines(content, encoding) if line.strip())
        sample = list(islice((line for line in filled if not is_remark(line)), SAMPLE_ROWS))
        if separator is None:
            plain = [line for line in sample if not is_marked(line)] or sample
            header = likely_header(list(islice(_lines(content, encoding), 5 * SAMPLE_ROWS)), wanted)
            separator = find_separator(plain, wanted, options.decimal, header)
        is_comment = comment_test(sample, separator)
        widths = [len(split_line(line, separator)) for line in sample if not is_comment(line)]
        refuse_past(max(widths, default=1), MAX_COLUMNS, "columns")
        refuse_past(max(widths, default=1) * num_lines, MAX_CELLS, "cells")
        return _split(_lines(content, encoding), separator, widths or [1], is_comment)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding} text. Name its encoding with --encoding, such as "
            "cp1252 or utf-16."
        ) from None
    except csv.Error as error:
        raise ValueError(
            f"Cannot split the file into columns ({error}). Set --separator."
        ) from None


def _lines(content: bytes, encoding: str) -> Iterator[str]:
    try:
        stream = io.TextIOWrapper(io.BytesIO(content), encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is unknown. Try cp1252 or utf-16.") from None
    for line in stream:
        if "\0" in line:
            raise UnicodeError
        refuse_past(len(line), _MAX_LINE_LENGTH, "characters on one line")
        line = line.removeprefix("\ufeff").removesuffix("\n")
        if " , " in line:  # a vector is one cell, whatever the separator
            line = _SPACED_VECTOR.sub(lambda m: m[0].replace(" ", "").replace(",", "|"), line)
        yield "" if _NOT_CONTENT.match(line) else line


def _split(
    lines: Iterable[str], separator: str, widths: Sequence[int], is_comment: Callable[[str], bool]
) -> Table:
    """The lines as a table, given the widths of the first rows. A quoted cell may span lines."""
    width, usual = max(widths), Counter(widths).most_common(1)[0][0]
    comments: dict[int, str] = {}
    record: list[str] = []  # the lines of the row being read, which a quoted cell may span
    start = 0

    def uncommented() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(lines, start=1):
            if not record:
                if is_comment(line):
                    comments[number] = line.strip()
                    continue
                start = number
            record.append(line)
            yield line

    cells: list[str] = []
    numbers: list[int] = []
    empty: list[int] = []
    try:
        for fields in split_lines(uncommented(), separator):
            if len(record) > 1 and _swallows_rows(record, separator, usual):
                raise csv.Error
            row = list(map(str.strip, fields))
            # Among the data, this is how pandas writes the missing value of a single column.
            if record[0] == '""' and cells and (len(numbers) > 1 or starts_as_number(cells[0])):
                row = ["NA"]
            record.clear()
            if not any(row):
                empty.append(start)
                continue
            if len(row) != width:
                row = _fitted(row, width, start)
            cells += row
            numbers.append(start)
    except csv.Error:
        raise ValueError(
            f'Line {start} opens a quote (") that runs over the rows below it. Close it, or '
            'write a cell that holds just a quote as """".'
        ) from None
    frame = pd.DataFrame(np.array(cells, object).reshape(-1, width), numbers, dtype=object)
    return Table(frame, separator, comments=comments, empty_lines=empty)


def _fitted(row: list[str], width: int, line: int) -> list[str]:
    if any(row[width:]):
        raise ValueError(
            f"Line {line} has more values than the lines above it. Quote values that hold the "
            "separator, or set --separator."
        )
    return row[:width] + [""] * (width - len(row))


def _swallows_rows(record: Sequence[str], separator: str, width: int) -> bool:
    """Whether a cell of several lines comes from stray quotes: its lines are rows themselves."""
    if sum(line.count('"') for line in record) % 2:
        return True
    first, *rest = (split_line(line.replace('"', "'"), separator) for line in record)
    return len(first) >= width and any(
        len(row) >= width and starts_as_number(row[0]) == starts_as_number(first[0]) for row in rest
    )


def _read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    """The first sheet with the wanted names, visible ones first, or else the longest visible."""
    import openpyxl  # takes a while, and most files are text

    try:
        _check_workbook(path)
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
    refuse_past(width, MAX_COLUMNS, "columns")
    refuse_past(width * len(rows), MAX_CELLS, "cells")
    cells = [[row.get(k, "") for k in range(width)] for row in rows.values()]
    empty = [line for above, below in pairwise(rows) for line in range(above + 1, below)]
    frame = pd.DataFrame(cells, list(rows), dtype=object)
    return Table(frame, left_out=tuple(left_out), empty_lines=empty)


def _check_workbook(path: Path) -> None:
    """Refuse what openpyxl would read as empty: the strict dialect, and formulas never computed."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        refuse_past(size, _MAX_WORKBOOK_BYTES, "bytes when unpacked")
        for name in archive.namelist():
            if name.endswith("workbook.xml") and b"purl.oclc.org/ooxml" in archive.read(name):
                raise ValueError(
                    f"{path.name} is Strict Open XML. Save it as an ordinary .xlsx workbook."
                )
            if "worksheets/" in name and (formula := _UNCOMPUTED.search(archive.read(name))):
                raise ValueError(
                    f"Cell {formula[1].decode()} of {path.name} holds a formula without its value. "
                    "Open the workbook in a spreadsheet and save it, which computes them."
                )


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
        refuse_past(num_cells, MAX_CELLS, "cells")
        refuse_past(line, _LAST_ROW, "rows")
        filled = ((k, _cell(value)) for k, value in enumerate(values) if value is not None)
        if row := {k: cell for k, cell in filled if cell}:
            yield line, row


def _cell(value: object) -> str:
    """A workbook's value as text, marked as typed if it is a number or a date."""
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


def _as_text(cell: Any) -> Any:
    """The cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(cell, str) or is_number(cell):
        return cell
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_csv(file: File, table: pd.DataFrame) -> None:
    """Write a table's columns, without its index, as UTF-8.

    Text that a spreadsheet would take for a formula gets an apostrophe in front.
    """
    text = table.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")
    with atomic_write(file) as target:
        target.write(text.encode())
