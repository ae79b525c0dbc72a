"""Finding the separator and the header in the first rows of a file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from .dates import is_period
from .numbers import MISSING, is_number

SAMPLE_ROWS = 200
SPACES = r"\s+"
_NO_SEPARATOR = "\x1f"  # the ASCII unit separator: the reader needs one even for a single column
_DATE_OR_TYPO = re.compile(r"^\d+[-/. ]\w+[-/. ]\d|^\d{4}-\d\d$|^[-+]?inf$|(^| )-?\d+[.,]\d", re.I)


def name_key(name: str) -> str:
    """A column's name without regard to letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def starts_as_number(text: str) -> bool:
    """Whether the text starts as numbers and most dates do."""
    return re.match(r"[-+−]?[.,]?\d", text) is not None


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The fields of each row. A quoted field may span lines."""
    if separator == SPACES:
        lines, separator = (line.replace("\t", " ").strip(" ") for line in lines), " "
    return csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)


def split_line(line: str, separator: str) -> list[str]:
    """The stripped fields of one line."""
    return [field.strip() for field in next(split_lines([line], separator), [])]


def find_separator(
    lines: Sequence[str], wanted: Sequence[str], decimal: str | None, header: str
) -> str:
    """The first of tab, semicolon, comma and spaces that splits most of the lines.

    `header` is the text of a comment that may name the columns.
    """
    if not lines:
        return _NO_SEPARATOR
    for separator in ("\t", ";", ",", SPACES):
        rows = [split_line(line, separator) for line in lines]
        if separator == "," and _are_decimal_commas([header, *lines], decimal):
            continue
        if 2 * sum(len(row) > 1 for row in rows) < len(rows):
            continue
        if separator != SPACES or _are_spaced_columns(lines, rows, wanted):
            return separator
    return _NO_SEPARATOR


def _are_decimal_commas(lines: Sequence[str], decimal: str | None) -> bool:
    """Whether the commas are parts of numbers. It is an error if they may or may not be."""
    rows, spaced = ([split_line(line, mark) for line in lines if line] for mark in (",", SPACES))
    with_commas = [row for row in spaced if "," in "".join(row) and not is_words(row)]
    if not with_commas or _has_names(rows):
        return False
    # A quoted cell with spaces is text, and a comma before a space separates.
    parts = [cell for row in with_commas for cell in row if "," in cell.partition(" ")[0]]
    if not parts or not all(is_number(cell) and not cell.endswith(",") for cell in parts):
        return False
    last = with_commas[-1]
    if len(last) == 1:
        plain = re.compile(r"[-+−]?[\d.]+,\d+")
        if not all(plain.fullmatch(line.strip()) for line in lines if "," in line):
            return False
    elif _has_names(spaced):
        return True
    elif len(parts) == len(with_commas) and not all(map(starts_as_number, last)):  # Jan 2020,5
        return False
    if decimal is None:
        raise ValueError(
            f"{parts[-1]!r} may be one number or two columns. Give --decimal , for one number, or "
            "--separator , for two columns."
        )
    return decimal == ","


def _has_names(rows: Sequence[list[str]]) -> bool:
    """Whether a row of several words is as wide as the data."""
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    return usual > 1 and any(len(row) == usual and is_words(row) for row in rows)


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
            top = _top_of_header(rows, position)
            return top, top + 1
    is_title = (is_words(row) for row in rows[:first_run])
    return None, next((k for k, title in enumerate(is_title) if not title), first_run)


def _top_of_header(rows: Sequence[list[str]], position: int) -> int:
    """Rows of names that repeat, such as tickers or units, are levels of one header."""
    while position:
        above, row = rows[position - 1 : position + 1]
        is_level = _width(above) == _width(row) and is_words(above)
        if not is_level or not (has_repeats(above) or has_repeats(row)):
            break
        position -= 1
    return position


def has_repeats(names: Sequence[str]) -> bool:
    """Whether two columns have the same name."""
    given = [name for name in names if name]
    return len(set(given)) < len(given)


def _width(row: Sequence[str]) -> int:
    return max((k + 1 for k, cell in enumerate(row) if cell), default=0)


def _is_full(row: Sequence[str], rows: Sequence[list[str]]) -> bool:
    usual = Counter(map(_width, rows)).most_common(1)[0][0]
    return _width(row) >= min(usual, 2)


def _is_data(row: Sequence[str]) -> bool:
    """Whether a row without a proper number is data all the same: dated, missing or mistyped."""
    is_dated = any(_DATE_OR_TYPO.search(cell) or is_period(cell) for cell in row)
    return is_dated or all(cell.lower() in MISSING for cell in row)


def is_words(row: Sequence[str]) -> bool:
    """Whether a row holds no data, as a title, a header or a row of units."""
    return not _is_data(row) and not any(map(is_number, row))
