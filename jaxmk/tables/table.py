"""A file's cells, with their line numbers and a record of what was left out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float

from .._core import warn
from .layout import SAMPLE_ROWS, name_key
from .numbers import decimal_mark, is_number, parse_numbers


@dataclass(frozen=True)
class Table:
    """Stripped text indexed by line, without comments and empty rows.

    Attributes:
        cells: The text. A workbook's numbers and dates are marked as typed.
        separator: What separated the cells; nothing in a workbook.
        decimal: The decimal mark, if the user gave one.
        comments: The comment lines, by line number.
        left_out: Words for the parts of the file that are not in `cells`.
        empty_lines: The numbers of the lines that hold nothing.
    """

    cells: pd.DataFrame
    separator: str = ""
    decimal: str | None = None
    comments: Mapping[int, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    empty_lines: Sequence[int] = ()

    def column(self, name: str) -> str:
        """The label of the column that a user means by `name`."""
        labels = list(self.cells.columns)
        matches = [label for label in labels if label == name.strip()]
        matches = matches or [label for label in labels if name_key(label) == name_key(name)]
        matches = matches or [label for label in labels if name_key(label) == f"#{name_key(name)}"]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
        raise ValueError(f"There is no column {name!r}. The columns are {listed(labels)}.")

    def others(self, labels: Sequence[str]) -> list[str]:
        """The columns outside `labels` that have a name of their own."""
        names = self.cells.columns
        return [name for name in names[~names.duplicated(keep=False)] if name not in labels]

    def numbers(self, label: str, missing: Sequence[str] = ()) -> Float[np.ndarray, " n"]:
        """One column as numbers, with NaN where a value is missing."""
        cells = self.cells[label]
        return parse_numbers(cells, self.decimal or self._decimal_of(cells), missing)

    def _decimal_of(self, cells: pd.Series) -> str | None:
        """The mark that the column shows, or else the other columns, or else the separator."""
        if not re.search("[.,]", "".join(cells.to_numpy())):
            return "."
        if own := decimal_mark(cells.to_numpy()):
            return own
        if self._marks:
            # Between commas, a decimal comma elsewhere is more likely to be a list or a note.
            is_clear = len(self._marks) == 1 and self._marks != {self.separator}
            return next(iter(self._marks)) if is_clear else None
        has_comma = any("," in cell and is_number(cell) for cell in cells.to_numpy())
        return None if has_comma or self.separator == ";" else "."

    @cached_property
    def _marks(self) -> set[str]:
        columns = self.cells.head(5 * SAMPLE_ROWS).to_numpy().T
        return {mark for column in columns if (mark := decimal_mark(column))}

    def keeping(self, cells: pd.DataFrame, left_out: str) -> "Table":
        """The table with fewer cells, and words for the rest."""
        return replace(self, cells=cells, left_out=(*self.left_out, left_out))

    def without(self, lines: Sequence[int], kind: str) -> "Table":
        """The table without rows that are not data, each kind with a warning."""
        if not len(lines):
            return self
        shown = ", ".join(map(str, lines[:5])) + (", ..." if len(lines) > 5 else "")
        place = f"Lines {shown} are" if len(lines) > 1 else f"Line {shown} is"
        warn(f"{place} left out as {kind}.")
        return self.keeping(self.cells.drop(index=lines), f"{kind} (line {shown})")


def listed(names: Sequence[str]) -> str:
    """Names for a message, cut short if there are many."""
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


def counted(number: int, noun: str) -> str:
    """A number of things, in words."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
