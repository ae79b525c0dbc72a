"""Finding the separator and the header in the first rows of a file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from .numbers import MISSING, is_number

SPACES = r"\s+"
_NO_SEPARATOR = "\x1f"  # the ASCII unit separator: pandas needs one even for a single column
_DATE_OR_TYPO = re.compile(r"^\d+[-/. ]\w+[-/. ]\d|^\d{4}-\d\d$|^[-+]?inf$|(^| )-?\d+[.,]\d", re.I)


def name_key(name: str) -> str:
    """A column's name without regard to letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def split_line(line: str, separator: str) -> list[str]:
    """The stripped fields of one line."""
    if separator == SPACES:
        line, separator = " ".join(line.split()), " "
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in fields]


def find_separator(lines: Sequence[str], wanted: Sequence[str], decimal: str | None) -> str:
    """The first of tab, semicolon, comma and spaces that splits most of the lines."""
    lines = [line for line in lines if line.strip()]
    for separator in ("\t", ";", ",", SPACES):
        rows = [split_line(line, separator) for line in lines]
        if separator == "," and _may_be_decimal_commas(rows):
            if decimal is None:
                example = next(",".join(row) for row in reversed(rows) if len(row) == 2)
                raise ValueError(
                    f"{example!r} may be one number or two columns. Give --decimal , for one "
                    "number, or --separator , for two columns."
                )
            if decimal == ",":
                continue
        if 2 * sum(len(row) > 1 for row in rows) < len(rows):
            continue
        if separator != SPACES or _are_spaced_columns(lines, rows, wanted):
            return separator
    return _NO_SEPARATOR


def _may_be_decimal_commas(rows: Sequence[list[str]]) -> bool:
    split = [",".join(row) for row in rows if len(row) > 1]
    return bool(split) and all(re.fullmatch(r"[-+−]?[\d.]+,\d+", line) for line in split)


def _are_spaced_columns(
    lines: Sequence[str], rows: Sequence[list[str]], wanted: Sequence[str]
) -> bool:
    """Whether spaces separate columns, rather than the words of a label or groups of digits."""
    if {name_key(name) for name in wanted} & {name_key(line.strip('"')) for line in lines}:
        return False
    if any("\u00a0" in line or "\u202f" in line for line in lines[-3:]):
        return False
    return len(rows[0]) > 1 or any(is_number(cell) for cell in rows[-1])


def find_header(rows: Sequence[list[str]], wanted: Sequence[str]) -> tuple[int | None, int]:
    """The position of the header among rows that are not empty, if any, and of the first data.

    A row that holds a wanted name is the header. Otherwise it is the last full row without a
    number above the data.
    """
    names = {name_key(name) for name in wanted if not is_number(name)}
    for position, row in enumerate(rows):
        if names & {name_key(cell) for cell in row} and _is_full(row, rows):
            return position, position + 1
    if rows[0][0] == "" and rows[0][1:] == [str(k) for k in range(len(rows[0]) - 1)]:
        return 0, 1  # what pandas writes for unnamed columns
    has_number = [any(map(is_number, row)) for row in rows]
    runs = (k for k in range(len(rows)) if all(has_number[k : k + 3]))
    first_run = next(runs, None)
    if first_run is None:
        return 0, 1
    for position in reversed(range(first_run)):
        row = rows[position]
        if not has_number[position] and _is_full(row, rows) and not _is_data(row):
            return position, position + 1
    is_title = (_is_title(row) for row in rows[:first_run])
    return None, next((k for k, title in enumerate(is_title) if not title), first_run)


def _width(row: Sequence[str]) -> int:
    return max((k + 1 for k, cell in enumerate(row) if cell), default=0)


def _is_full(row: Sequence[str], rows: Sequence[list[str]]) -> bool:
    usual = Counter(map(_width, rows)).most_common(1)[0][0]
    return _width(row) >= min(usual, 2)


def _is_data(row: Sequence[str]) -> bool:
    """Whether a row without a proper number is data all the same: dated, missing or mistyped."""
    return any(map(_DATE_OR_TYPO.search, row)) or all(cell.lower() in MISSING for cell in row)


def _is_title(row: Sequence[str]) -> bool:
    return not _is_data(row) and not any(map(is_number, row))
