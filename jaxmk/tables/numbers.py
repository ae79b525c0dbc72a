"""Numbers as people write them: decimal commas, grouped thousands, marks for a missing value."""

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


class TypedNumber(str):
    """A workbook's number, spelt as Python does whatever the decimal mark of the text around it."""

    __slots__ = ()


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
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
