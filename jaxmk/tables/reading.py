"""One sentence on what was read, so that a misreading shows."""

from collections.abc import Sequence

import pandas as pd

from .table import counted, listed
from .timeline import spacing


def describe_rows(frame: pd.DataFrame, is_reversed: bool, left_out: Sequence[str]) -> str:
    """The columns, the rows, their first and last time and their spacing, and what is not there."""
    index, rows = frame.index, counted(len(frame), "row")
    if isinstance(index, pd.RangeIndex) and index.name == "row":
        times = "in the file's order, without times"
    else:
        first, last = index[[0, -1]].astype(str)
        times = f"by {index.name!r} from {first} to {last}, in steps of {spacing(index)}"
    order = ", newest first in the file" if is_reversed else ""
    num_missing = int(frame.isna().to_numpy().sum())
    missing = f", with {counted(num_missing, 'missing value')}" if num_missing else ""
    return describe(f"{listed(list(frame.columns))}: {rows} {times}{order}{missing}", left_out)


def describe(what: str, left_out: Sequence[str]) -> str:
    """The sentence for anything that was read."""
    return f"Read {what}; left out {', '.join(left_out) or 'nothing'}."
