"""The layout of a file, from its first lines: the separator, the comments and the header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from .dates import is_period
from .numbers import MISSING, is_number
from .table import mentions_time, name_key

SPACES = r"\s+"
_NO_SEPARATOR = "\x1f"  # the ASCII unit separator: the reader needs one even for a single column
_DATE_OR_TYPO = re.compile(r"^\d+[-/. ]\w+[-/. ]\d|^\d{4}-\d\d$|^[-+]?inf$|(^| )-?\d+[.,]\d", re.I)

# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
_MARK = re.compile(r"[ \t]*(?!#(N/A|[A-Z/0]+[!?])(\W|$))(#[#!]*|[@%&]+|//)")
_REMARK = re.compile(r"[ \t]*#+(\s|!|$)")
_FIELDS = re.compile(r"#!\s*FIELDS\s")  # PLUMED
_GRACE_LABEL = re.compile(r'@\s*(?:s(\d+)\s+legend|([xy])axis\s+label)\s+"(.*)"')  # .xvg
_UNIT = re.compile(r"[(\[].*[)\]]|[\w°]{1,4}/\w{1,4}|[°%].?|[kcmµnp]?(m|s|g|V|A|W|Wh|Pa|Hz)|deg.?")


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
    """Rows of units, and of names that repeat such as tickers, are levels of one header."""
    while position:
        above, row = rows[position - 1 : position + 1]
        is_level = _width(above) == _width(row) and (has_repeats(above) or has_repeats(row))
        if not is_words(above) or not (is_level or _are_units(row, above, rows[-1])):
            break
        position -= 1
    return position


def _are_units(row: Sequence[str], above: Sequence[str], data: Sequence[str]) -> bool:
    """Whether a row of words holds the units of the row above, and not names under a title."""
    is_timed = any(map(mentions_time, above)) and max(map(len, row)) <= len("yyyy-mm-dd")
    has_units = is_timed or 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row) >= len(row)
    return has_units and _width(above) == _width(data) > 1 and not any(map(mentions_time, row))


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


def is_marked(line: str) -> bool:
    """Whether a line starts as a comment does. So do labels such as #1 and @home."""
    return _MARK.match(line) is not None


def is_remark(line: str) -> bool:
    """Whether a line is a comment in any file."""
    return _REMARK.match(line) is not None


def likely_header(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """The text of the last comment above the data with a wanted name, or else the last on top."""
    keys = {name_key(name) for name in wanted if not is_number(name)}
    top = takewhile(lambda line: is_marked(line) or not re.search(r"\d[.,]\d", line), lines)
    named = [
        line
        for line in filter(is_marked, top)
        if keys & set(map(name_key, re.findall(r"[\w.]+", line)))
    ]
    text = "".join((named or list(takewhile(is_marked, lines)))[-1:])
    # A comma and a space are prose, and say nothing about the commas of the data.
    return "" if ", " in text else _MARK.sub("", text, count=1).strip()


def comment_test(sample: Sequence[str], separator: str) -> Callable[[str], bool]:
    """Tells the comments of a file from its rows, given its first lines.

    A marked line is a row if it has a row's width, and the rows start with text too.
    """
    plain = [line for line in sample if not is_marked(line)]
    widths = Counter(len(split_line(line, separator)) for line in plain or sample)
    usual = widths.most_common(1)[0][0] if widths else 0
    starts = [starts_as_number(line.lstrip(' \t"')) for line in plain]
    is_numeric = any(starts) and 2 * sum(starts) >= len(starts)

    def is_comment(line: str) -> bool:
        if not _MARK.match(line):
            return False
        return is_numeric or is_remark(line) or len(split_line(line, separator)) != usual

    return is_comment


def names_in(comment: str, separator: str, width: int, wanted: Sequence[str]) -> list[str] | None:
    """The names in a comment, if it has one for each of `width` columns."""
    keys = {name_key(name) for name in wanted}
    mark = _FIELDS.match(comment) or _MARK.match(comment)
    whole, rest = split_line(comment, separator), comment[mark.end() if mark else 0 :].strip()
    readings = [row for row in _readings(rest, separator) if len(row) == width and all(row)]
    if len(whole) >= width and not any(whole[width:]):
        # In "# of visits,date", "% change" and "#,value" the mark is part of the first name.
        is_own = re.match(r"# of |%|#$", whole[0]) and separator != SPACES
        is_own = is_own and not (readings and name_key(readings[0][0]) in keys)
        if is_own or name_key(whole[0]) in keys:
            return whole[:width]
    return next((row for row in readings if any(map(str.isalpha, "".join(row)))), None)


def _readings(text: str, separator: str) -> Iterator[list[str]]:
    """The header is free text to `np.savetxt`, so it need not use the data's separator."""
    for each in ("\t", ";", ",", separator):
        if each in text or each == separator:
            yield split_line(text.rstrip(",;"), each)
    yield re.split(r"\s{2,}", text)
    yield re.split(r"\s+(?![\s(\[])", text)  # a unit in brackets stays with its name


def commented_header(
    comments: Mapping[int, str], separator: str, width: int, wanted: Sequence[str]
) -> tuple[int, list[str]] | None:
    """The line and the names of the header among the comments above the data.

    That is the last one with the wanted names, or else the last one with words.
    """
    if labelled := _grace_names(comments, width):
        return labelled
    keys = {name_key(name) for name in wanted}
    worded = [line for line, text in comments.items() if any(map(str.isalpha, text))]
    found = [
        (line, names)
        for line in reversed(worded[-1000:])
        if (names := names_in(comments[line], separator, width, wanted))
        and not all(map(is_number, names))
    ]
    declared = [pair for pair in found if _FIELDS.match(comments[pair[0]])]
    matching = [pair for pair in found if keys & set(map(name_key, pair[1]))]
    last = [pair for pair in found if pair[0] == worded[-1] and not any(map(is_number, pair[1]))]
    return next(iter(declared + matching + last), None)


def _grace_names(comments: Mapping[int, str], width: int) -> tuple[int, list[str]] | None:
    labels = {
        match[2] or int(match[1]) + 1: (line, match[3])
        for line, text in comments.items()
        if (match := _GRACE_LABEL.match(text))
    }
    if not labels:
        return None
    axes = {0: "x", 1: "y"}
    named = (labels.get(k) or labels.get(axes.get(k, "")) for k in range(width))
    names = [label[1] if label else str(k + 1) for k, label in enumerate(named)]
    return max(line for line, _ in labels.values()), names


def refuse_other_header(comments: Mapping[int, str], header: int) -> None:
    """A restarted program writes its header again, and may have changed its columns since."""

    def words(line: int) -> list[str]:
        return re.findall(r"\w[\w.]*", comments[line])

    own = words(header)
    for line in (line for line in comments if line > header):
        both_declare = _FIELDS.match(comments[line]) and _FIELDS.match(comments[header])
        if words(line) != own and (both_declare or sorted(words(line)) == sorted(own)):
            raise ValueError(
                f"Line {line} names other columns than line {header}. Split the file there."
            )
