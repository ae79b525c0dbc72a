"""Reading paths from NumPy's .npy files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from . import limits
from .numbers import is_number
from .roles import has_bookkeeping_name
from .table import Table, listed


def read_array(
    file: Path, columns: Sequence[str], marks: Sequence[str]
) -> tuple[list[Float[np.ndarray, "t d"]], list[str], list[str]]:
    """The paths in an array, their columns' names, and words for what is left out.

    Columns are named by the array's fields, or else 1, 2, ..., as in a table without a header.
    """
    array = _opened(file)
    fields = array.dtype.names
    kinds = {array.dtype[name].kind for name in fields} if fields else {array.dtype.kind}
    if kinds - set("biuf") or not 1 <= array.ndim <= (1 if fields else 3) or not array.size:
        raise ValueError(
            f"{file.name} must hold real numbers of shape (T,), (T, d) or (paths, T, d), but has "
            f"shape {array.shape} and type {array.dtype}."
        )
    limits.refuse_past(array.size * len(fields or [1]), limits.MAX_ARRAY_VALUES, "values")
    array = array[:, None] if array.ndim == 1 and not fields else array
    if not fields and array.shape[-1] > array.size // array.shape[-1]:
        raise ValueError(
            f"{file.name} has shape {array.shape}, but a frame is a row. Transpose it, or save "
            "several paths with shape (paths, T, d)."
        )
    names = list(fields or map(str, range(1, array.shape[-1] + 1)))
    limits.refuse_past(len(names), limits.MAX_COLUMNS, "columns")
    header = Table(pd.DataFrame(columns=names))
    labels = [header.column(name) for name in columns]
    if len(set(labels)) < len(labels):
        raise ValueError(f"A column is named twice among --columns: {listed(labels)}.")
    parts = {name: array[name] if fields else array[..., k] for k, name in enumerate(names)}
    labels = labels or [name for name in names if not _counts_frames(name, parts[name])] or names
    values = np.stack([parts[label] for label in labels], axis=-1, dtype=np.float64)
    if codes := [float(mark) for mark in marks if is_number(mark)]:
        values[np.isin(values, np.array(codes).astype(parts[labels[0]].dtype))] = np.nan
    unused = [name for name in names if name not in labels]
    left_out = [f"the column(s) {listed(unused)}"] if unused else []
    return list(values) if values.ndim == 3 else [values], labels, left_out


def _counts_frames(name: str, values: np.ndarray) -> bool:
    """Whether a column is the time, which would pose as the slowest mode."""
    if name != "1" or values.shape[-1] < 3:
        return has_bookkeeping_name(name)
    steps = np.diff(values.astype(np.float64))
    return bool(steps.flat[0] > 0 and np.allclose(steps, steps.flat[0], rtol=0.1, atol=0))


def _opened(file: Path) -> np.ndarray:
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {str(file)!r}.")
    try:
        # Mapped, a file is measured before it is read. Pickles, which run code, are refused.
        return np.asarray(np.lib.format.open_memmap(file, "r"))
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{file.name} is not one whole array of numbers, as np.save writes it ({error}). Save "
            "each path to an .npy file of its own."
        ) from None
