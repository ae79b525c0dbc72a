"""Which lines are comments, and the column names that programs write in them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

from .layout import SPACES, name_key, split_line, starts_as_number
from .numbers import is_number

# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
_MARK = re.compile(r"[ \t]*(?!#(N/A|[A-Z/0]+[!?])(\W|$))(#[#!]*|[@%&]+|//)")
_REMARK = re.compile(r"[ \t]*#+(\s|!|$)")
_FIELDS = re.compile(r"#!\s*FIELDS\s")  # PLUMED
_GRACE_LABEL = re.compile(r'@\s*(?:s(\d+)\s+legend|([xy])axis\s+label)\s+"(.*)"')  # .xvg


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
    axes = {0: "x", 1: "y"} if width == 2 else {0: "x"}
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
