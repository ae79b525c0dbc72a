"""A file's cells under their columns' names, and what a name suggests that a column holds.

A name is only a hint: the values have the last word.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..._core import warn
from .numbers import decimal_mark, is_number, parse_numbers

SAMPLE_ROWS = 200  # that show a file's layout

DATE_NAMES = {"date", "datetime", "timestamp"}
_CLOCK_NAMES = {*DATE_NAMES, "time", "ds", "t", "step", "timestep", "frame", "period"}
_UNITS = {
    "year": "jahr année annee año ano anno jaar år rok yr",
    "quarter": "quartal trimestre kwartaal qtr",
    "month": "monat mois mes mês mese maand",
    "week": "woche semaine semana settimana kw",
    "day": "jour día dia giorno dag",
    "hour": "hr he stunde heure hora uur",
    "minute": "minuto",
}
_UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in (unit, *names.split())}
_INDEX_NAMES = {"rownames", "row", "index", "id", "#", "no", "no.", "unnamed:0"}
_PROGRESS_NAMES = ("progress(", "speed(ns", "elapsedtime", "timeremaining")  # as OpenMM logs them
_TIME_WORDS = {*DATE_NAMES, *_UNIT_OF, "datum", "fecha", "time", "zeit", "unix", "epoch", "frame"}
_COUNTDOWN_WORDS = {"to", "until", "till", "left", "remaining", "before", "ago", "countdown"}
_KEY_WORDS = re.compile(
    "id|series|ticker|symbol|station|site|location|city|country|region|store|shop|product|item|sku|"
    "machine|device|sensor|subject|patient|participant|customer|user|animal|firm|company|"
    "trajectory|replicate|replica|walker|track|particle|residue"
)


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

    def columns(self, names: Sequence[str]) -> list[str]:
        """The labels of the columns that a user means by `names`, which must all differ."""
        labels = [self.column(name) for name in names]
        if len(set(labels)) < len(labels):
            raise ValueError(f"A column is named twice among {listed(labels)}.")
        return labels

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


def describe(what: str, left_out: Sequence[str]) -> str:
    """One sentence on what was read and what was not, so that a misreading shows."""
    return f"Read {what}; left out {', '.join(left_out) or 'nothing'}."


def name_key(name: str) -> str:
    """A column's name without regard to letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def words(label: str) -> list[str]:
    """The words of a column's name, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def calendar_unit(label: str) -> str | None:
    """The unit, from "year" to "minute", that the whole name stands for."""
    return _UNIT_OF.get(name_key(label))


def has_time_name(label: str) -> bool:
    """Whether the whole name is one that people give to times."""
    return name_key(label) in _CLOCK_NAMES or name_key(label) in _UNITS.keys() - {"minute"}


def mentions_time(label: str) -> bool:
    """Whether a word of the name speaks of time, as in "Fiscal Year" or "Time (ps)"."""
    return has_time_name(label) or not _TIME_WORDS.isdisjoint(words(label))


def has_bookkeeping_name(label: str) -> bool:
    """Whether the name is one that people give to times and row numbers."""
    key = name_key(label)
    return has_time_name(label) or key in _INDEX_NAMES or key.startswith(_PROGRESS_NAMES)


def counts_down(label: str) -> bool:
    """Whether the name is that of a number that falls as time goes on, as "days to expiry" is."""
    return not _COUNTDOWN_WORDS.isdisjoint(words(label))


def has_key_name(label: str) -> bool:
    """Whether the name is one that people give to the column that tells series apart."""
    nouns = [word for word in words(label) if word not in ("name", "code", "no", "number")]
    return bool(nouns) and _KEY_WORDS.fullmatch(nouns[-1]) is not None
