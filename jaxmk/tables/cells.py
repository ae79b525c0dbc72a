"""A text file or a workbook as a rectangle of text, with line numbers for the error messages."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float

from .layout import SPACES, find_header, find_separator, name_key, split_line
from .numbers import decimal_mark, is_number, parse_numbers

File: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 200 * 10**6
MAX_WORKBOOK_BYTES = 100 * 10**6  # unpacked
MAX_CELLS = 20 * 10**6
MAX_COLUMNS = 5000
_SAMPLE_LINES = 200
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, " ": SPACES}


@dataclass(frozen=True)
class Table:
    """Stripped text indexed by line, without empty rows. No `decimal` means that it is unclear."""

    cells: pd.DataFrame
    decimal: str | None

    def column(self, name: str) -> str:
        """The label of the column that a user means by `name`."""
        labels = list(self.cells.columns)
        matches = [label for label in labels if label == name.strip()]
        matches = matches or [label for label in labels if name_key(label) == name_key(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
        raise ValueError(f"There is no column {name!r}. The columns are {listed(labels)}.")

    def numbers(self, label: str) -> Float[np.ndarray, " n"]:
        """One column as numbers, with NaN where a value is missing."""
        return parse_numbers(self.cells[label], self.decimal)


def listed(names: Sequence[str]) -> str:
    """Names for a message, cut short if there are many."""
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


def read_cells(
    file: File,
    wanted: Sequence[str],
    encoding: str,
    separator: str | None,
    decimal: str | None,
    single_column: bool = True,
) -> Table:
    """Every row of a file that is not empty, the header included.

    `wanted` are names to look for, and `single_column` says whether the file may have just one.
    """
    path = Path(file)
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"There is no file {str(file)!r}.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip"):
        raise ValueError(f"Cannot read {path.suffix} files. Save the table as .csv or .xlsx.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        cells, separator = _read_workbook(path, wanted), ""
    else:
        content = _read_text(path, encoding)
        cells, separator = _split_text(
            content, wanted, separator, decimal if single_column else "."
        )
    text = np.frompyfunc(str.strip, 1, 1)(cells.to_numpy(object, na_value=""))
    filled = text != ""
    rows = filled.any(axis=1)
    if not rows.any():
        raise ValueError(f"{path.name} is empty.")
    text = text[rows, : np.flatnonzero(filled.any(axis=0))[-1] + 1]
    if decimal is None:
        decimal = decimal_mark(text[_SAMPLE_LINES // 10 :].flat) or decimal_mark(text.flat)
    if decimal is None and separator != ";":
        decimal = None if any("," in cell and is_number(cell) for cell in text.flat) else "."
    return Table(pd.DataFrame(text, index=np.flatnonzero(rows) + 1, dtype=object), decimal)


def with_header(table: Table, wanted: Sequence[str], header_line: int | None) -> Table:
    """The data rows alone, under their names. Columns without a header are named 1, 2, ..."""
    cells = table.cells
    if header_line is None:
        header, start = find_header(cells.head(_SAMPLE_LINES).to_numpy().tolist(), wanted)
    elif header_line == 0:
        header, start = None, 0
    elif header_line in cells.index:
        header = int(cells.index.get_loc(header_line))
        start = header + 1
    else:
        raise ValueError(f"Line {header_line} is empty, so it cannot be the --header-line.")
    body = cells.iloc[start:]
    if body.empty:
        raise ValueError("The file has a header but no rows of data.")
    names = [str(k + 1) for k in range(cells.shape[1])]
    if header is not None:
        names = list(cells.iloc[header])
        if len(names) == 1 and not wanted and re.search(r"(^| )\W?\d\S*$", names[0]):
            warnings.warn(f"{names[0]!r} is taken for the column's name.", stacklevel=3)
        _refuse_unnamed_cells(body, names)
        names = [name or f"Unnamed: {k}" for k, name in enumerate(names)]
    return Table(body.set_axis(names, axis=1), table.decimal)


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


def without_notes(table: Table) -> Table:
    """A table of numbers without a row of units at its top or of totals at its foot."""
    cells = table.cells
    first, last = list(cells.iloc[0]), list(cells.iloc[-1])
    notes = {}
    if len(first) > 1 and not any(re.match(r"[-+−]?[.,]?\d", cell) for cell in first):
        notes[cells.index[0]] = "units"
    if any(re.fullmatch(r"(grand )?(totals?|sum|average|mean):?", c, re.I) for c in last):
        notes[cells.index[-1]] = "totals"
    for line, kind in notes.items():
        warnings.warn(f"Line {line} is left out as a row of {kind}.", stacklevel=3)
    if len(notes) >= len(cells):
        raise ValueError("The file has a header but no rows of numbers.")
    return Table(cells.drop(index=list(notes)), table.decimal) if notes else table


def _refuse_past(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise ValueError(
            f"The file has {size:,} {what}, past the limit of {limit:,}. Keep only the rows and "
            "columns that you need."
        )


def _read_text(path: Path, encoding: str) -> str:
    _refuse_past(path.stat().st_size, MAX_TEXT_BYTES, "bytes")
    remedy = "Name its encoding with --encoding, such as cp1252 or utf-16."
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise ValueError(f"{path.name} is not {encoding} text. {remedy}") from None
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is unknown. Try cp1252 or utf-16.") from None
    if "\0" in text:
        raise ValueError(f"{path.name} is not {encoding} text. {remedy}")
    return text.removeprefix("\ufeff")


def _split_text(
    text: str, wanted: Sequence[str], separator: str | None, decimal: str | None
) -> tuple[pd.DataFrame, str]:
    # Blanked rather than removed, so that line numbers stay true.
    text = re.sub(r"(?m)^```.*$|\Asep=.$", "", text)
    # Among the data, this is how pandas writes the missing value of a single column.
    first_number = re.search(r"(?m)^[-\d]", text)
    start = first_number.start() if first_number else 0
    text = text[:start] + re.sub(r'(?m)^""$', "NA", text[start:])
    lines = text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    separator = _SEPARATOR_NAMES.get(separator or "", separator)
    if separator is not None and separator != SPACES and len(separator) != 1:
        raise ValueError(f"--separator must be one character, tab or space, but is {separator!r}.")
    try:
        separator = separator or find_separator(lines, wanted, decimal)
        width = max(1, *(len(split_line(line, separator)) for line in lines))
        _refuse_past(width, MAX_COLUMNS, "columns")
        _refuse_past(width * text.count("\n"), MAX_CELLS, "cells")
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(width),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise ValueError(
            f"Cannot split the file into columns ({cause}). Correct that line, or set --separator."
        ) from None
    return cells, separator


def _read_workbook(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """The first sheet that has the wanted names, or else the one with the most rows."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        _refuse_past(size, MAX_WORKBOOK_BYTES, "bytes when unpacked")
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise ValueError(f"{path.name} is not an .xlsx workbook. Save it again.") from None
    keys = {name_key(name) for name in wanted}

    def has_names(sheet: str) -> bool:
        top = sheets[sheet].head(_SAMPLE_LINES).to_numpy().flat
        return bool(keys) and keys <= {name_key(str(cell)) for cell in top}

    chosen = next(filter(has_names, sheets), max(sheets, key=lambda sheet: len(sheets[sheet])))
    if len(sheets) > 1:
        warnings.warn(f"Of {len(sheets)} sheets, only {chosen!r} is read.", stacklevel=3)
    return sheets[chosen].map(str)
