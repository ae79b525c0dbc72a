"""Splitting a text file into comments and rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from . import limits
from .comments import comment_test, is_marked, is_remark, likely_header
from .layout import SAMPLE_ROWS, SPACES, find_separator, split_line, split_lines, starts_as_number
from .table import Table

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, " ": SPACES}
_NOT_CONTENT = re.compile(r"```|sep=.$")  # a Markdown fence, or a hint for spreadsheets


def read_text(
    path: Path, wanted: Sequence[str], encoding: str, separator: str | None, decimal: str | None
) -> Table:
    """The file's rows and comments. Without a `separator`, its first lines tell it."""
    separator = _SEPARATOR_NAMES.get(separator or "", separator)
    if separator is not None and separator != SPACES and len(separator) != 1:
        raise ValueError(f"--separator must be one character, tab or space, but is {separator!r}.")
    limits.refuse_past(path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes")
    with path.open("rb") as stream:
        content = stream.read(limits.MAX_TEXT_BYTES + 1)  # a pipe does not know its size
    limits.refuse_past(len(content), limits.MAX_TEXT_BYTES, "bytes")
    num_lines = max(content.count(b"\n"), content.count(b"\r"))
    limits.refuse_past(num_lines, limits.MAX_CELLS, "lines")
    try:
        filled = (line for line in _lines(content, encoding) if line.strip())
        sample = list(islice((line for line in filled if not is_remark(line)), SAMPLE_ROWS))
        if separator is None:
            plain = [line for line in sample if not is_marked(line)] or sample
            header = likely_header(list(islice(_lines(content, encoding), 5 * SAMPLE_ROWS)), wanted)
            separator = find_separator(plain, wanted, decimal, header)
        is_comment = comment_test(sample, separator)
        widths = [len(split_line(line, separator)) for line in sample if not is_comment(line)]
        limits.refuse_past(max(widths, default=1), limits.MAX_COLUMNS, "columns")
        limits.refuse_past(max(widths, default=1) * num_lines, limits.MAX_CELLS, "cells")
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
        if len(line) > limits.MAX_LINE_LENGTH:
            limits.refuse_past(len(line), limits.MAX_LINE_LENGTH, "characters on one line")
        line = line.removeprefix("\ufeff").removesuffix("\n")
        yield "" if _NOT_CONTENT.match(line) else line


def _split(
    lines: Iterable[str], separator: str, widths: Sequence[int], is_comment: Callable[[str], bool]
) -> Table:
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
