"""Numbers as people write them: decimal commas, grouped thousands, marks for a missing value.

Such a mark may be a number itself, as -99.99 is to many publishers.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "<na>", "?", ".", "-", "--", "–", "—"}
    | {":", "..", "...", "…", "---", *("*" * length for length in range(1, 13))}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SPACERS = " '’\u00a0\u202f"

# Runs of nines, the ends of 16-bit integers, and the fill values of climate data.
_CODE = re.compile(r"-?9{2,}(\.9+)?|-9\.99+|-(7{3,}|8{3,})|-3276[78]|32767|-?(1|9\.9\d*)e\+[23]\d")
_MOST_CODES = 3  # at each end


class TypedNumber(str):
    """A workbook's number, spelt as Python does whatever the decimal mark of the text around it."""

    __slots__ = ()


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    """The pattern of a number with the given decimal mark and separator of thousands."""
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{_SPACERS}]\d{{3}})+|\d+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def is_number(cell: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in one way only, such as 12,5 or 1,234.5."""
    for cell in cells:
        if ("." in cell or "," in cell) and not isinstance(cell, TypedNumber):
            marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
    return None


def parse_numbers(
    cells: pd.Series, decimal: str | None, missing: Sequence[str] = ()
) -> Float[np.ndarray, " n"]:
    """A column of text, indexed by line, as numbers, with NaN where a value is missing.

    Without `decimal`, a cell whose value depends on it is an error. `missing` are further marks;
    one that is a number stands for all its spellings. A column of true and false, or of yes and
    no, is 1 and 0.
    """
    values = _parsed(cells, decimal, MISSING | {mark.strip().lower() for mark in missing})
    codes = [mark.replace(",", ".").replace("−", "-") for mark in missing if is_number(mark)]
    values[np.isin(values, pd.to_numeric(pd.Index(codes), errors="coerce"))] = np.nan
    return values


def _parsed(cells: pd.Series, decimal: str | None, marks: frozenset[str]) -> np.ndarray:
    text = cells.to_numpy(object)
    # Python reads 1_2 as 12.
    if decimal == "." and "_" not in "".join(text):
        try:
            values = text.astype(np.float64)
            if not np.isinf(values).any():
                return values
        except ValueError:
            pass
    words = {cell.lower() for cell in set(text)} - marks
    if words <= _TRUTHS.keys():
        return np.array([_TRUTHS[w] if (w := cell.lower()) in words else np.nan for cell in text])
    plain = {ord(mark): None for mark in _SPACERS + ".,"} | {ord("−"): "-"}
    plain[ord(decimal or ".")] = "."
    spelling = _SPELLINGS[decimal or "."]
    values = np.full(len(text), np.nan)
    for row, cell in enumerate(text):
        if cell.lower() in marks:
            continue
        if isinstance(cell, TypedNumber):
            values[row] = float(cell)
        elif spelling.fullmatch(cell) and (decimal or not ("." in cell or "," in cell)):
            values[row] = float(cell.translate(plain))
        if not np.isfinite(values[row]):
            place = f"Line {cells.index[row]}, column {cells.name!r}: {cell[:40]!r}"
            raise ValueError(f"{place} {_fault(cell, decimal)}")
    return values


def _fault(cell: str, decimal: str | None) -> str:
    if not is_number(cell) or not ("." in cell or "," in cell):
        return "is not a finite number. Correct it, or give it to --missing if it marks no value."
    if decimal is None:
        return "may have a decimal mark or grouped thousands. Give --decimal . or --decimal ,"
    return f"does not fit the decimal mark {decimal!r}. Correct it, or set --decimal."


def refuse_sentinels(values: pd.Series) -> None:
    """Raise an error if a usual code for no value lies apart from a column's other values.

    `values` are indexed by line.
    """
    distinct, counts = np.unique(values.dropna(), return_counts=True)
    for end in (slice(None), slice(None, None, -1)):
        ordered, times = distinct[end], counts[end]
        for k, code in enumerate(ordered[: min(_MOST_CODES, len(ordered) - 2)]):
            if not _is_code(code):
                break
            rest = ordered[k + 1 :]
            others = rest[:-1] if _is_code(rest[-1]) and len(rest) > 2 else rest
            if _stands_apart(code, times[k], others):
                raise ValueError(
                    f"Column {values.name!r} is {code:.12g} at line {(values == code).idxmax()} "
                    f"({times[k]} of {len(values)} rows), far from its other values. Give "
                    f"--missing={code:.12g} if it marks no value, or --missing none if it is data."
                )


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.12g}") is not None


def _stands_apart(code: float, times: int, others: np.ndarray) -> bool:
    """Whether a code that occurs so many times is too far from the other values to be data."""
    gap, spread = np.abs(others - code).min(), np.ptp(others)
    if code < 0:
        return bool(gap > spread or (others.min() >= 0 and (code <= -99 or times > 1)))
    # A large positive value may well be a spike, so it takes more to doubt it.
    if code < 100:
        return bool(times > 1 and gap > spread)
    return bool(gap > (1 if times > 1 else 5) * spread)
