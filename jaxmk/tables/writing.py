"""Writing CSV that a spreadsheet opens without running any of it."""

from typing import Any

import pandas as pd

from .._core import atomic_write
from .cells import File
from .numbers import is_number


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str) or is_number(cell):
        return cell
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_csv(file: File, table: pd.DataFrame) -> None:
    """Write a table's columns, without its index, as UTF-8.

    Text that a spreadsheet would take for a formula gets an apostrophe in front.
    """
    text = table.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")
    with atomic_write(file) as target:
        target.write(text.encode())
