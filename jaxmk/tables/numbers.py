"""Numbers as people write them: decimal commas, grouped thousands, marks for a missing value."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "<na>", "?", ".", "-", "--", "–", "—"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_SPACERS = " '’\u00a0\u202f"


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
        if "." in cell or "," in cell:
            marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
    return None


def parse_numbers(cells: pd.Series, decimal: str | None) -> Float[np.ndarray, " n"]:
    """A column of text, indexed by line, as numbers, with NaN where a value is missing.

    Without `decimal`, a cell whose value depends on it is an error.
    """
    text = cells.to_numpy(object)
    if decimal == ".":
        try:
            values = text.astype(np.float64)
            if not np.isinf(values).any():
                return values
        except ValueError:
            pass
    plain = {ord(mark): None for mark in _SPACERS + ".,"} | {ord("−"): "-"}
    plain[ord(decimal or ".")] = "."
    spelling = _SPELLINGS[decimal or "."]
    values = np.full(len(text), np.nan)
    for row, cell in enumerate(text):
        if cell.lower() in MISSING:
            continue
        if spelling.fullmatch(cell) and (decimal or not ("." in cell or "," in cell)):
            values[row] = float(cell.translate(plain))
        if not np.isfinite(values[row]):
            place = f"Line {cells.index[row]}, column {cells.name!r}: {cell[:40]!r}"
            raise ValueError(f"{place} {_fault(cell, decimal)}")
    return values


def _fault(cell: str, decimal: str | None) -> str:
    if not is_number(cell) or not ("." in cell or "," in cell):
        return "is not a finite number. Correct it, or leave it empty if the value is missing."
    if decimal is None:
        return "may have a decimal mark or grouped thousands. Give --decimal . or --decimal ,"
    return f"does not fit the decimal mark {decimal!r}. Correct it, or set --decimal."
