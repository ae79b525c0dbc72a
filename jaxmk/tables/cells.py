"""Opening a text file or a workbook as a table of cells."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .table import Table
from .text import read_text
from .workbook import read_workbook

File: TypeAlias = str | os.PathLike[str]


def read_cells(
    file: File,
    wanted: Sequence[str],
    encoding: str,
    separator: str | None,
    decimal: str | None,
    single_column: bool = True,
) -> Table:
    """Every row of a file that is neither empty nor a comment, the header included.

    `wanted` are names to look for, and `single_column` says whether the file may have just one.
    """
    path = Path(file)
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"There is no file {str(file)!r}.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip"):
        raise ValueError(f"Cannot read {path.suffix} files. Save the table as .csv or .xlsx.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        table = read_workbook(path, wanted)
    else:
        table = read_text(path, wanted, encoding, separator, decimal if single_column else ".")
    if table.cells.empty:
        raise ValueError(f"{path.name} is empty{', but for comments' if table.comments else ''}.")
    width = np.flatnonzero((table.cells.to_numpy() != "").any(axis=0))[-1] + 1
    return replace(table, cells=table.cells.iloc[:, :width], decimal=decimal)
