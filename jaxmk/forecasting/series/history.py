"""The rows of one or several paths, and the places where they are broken."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Bool, Float, Int

from ..._core import as_rows, warn
from ...tables import absent_before, continued
from .layout import Layout, index_ticks, plain_name

Table: TypeAlias = pd.Series | pd.DataFrame | ArrayLike | Sequence

NEW_PATH = -1
_FREAK_DISTANCE = 10  # times the range of the middle 96% of a column
_FEWEST_DISTINCT = 26  # for 2% of them to round to one
LARGEST_VALUE = 1e150  # its square still fits float64


class History(eqx.Module):
    """Rows of the series and its inputs, oldest first.

    `absent` counts the times that are absent just before each row, or is `NEW_PATH`.
    """

    values: Float[np.ndarray, "n d"]
    absent: Int[np.ndarray, " n"]
    ticks: np.ndarray
    layout: Layout

    def __len__(self) -> int:
        return len(self.values)

    def early(self, is_late: Bool[np.ndarray, " n"]) -> "History":
        """Without some rows at the ends of paths."""
        kept = ~is_late
        return History(self.values[kept], self.absent[kept], self.ticks[kept], self.layout)

    def path_starts(self) -> Int[np.ndarray, " paths"]:
        """The first row of each path."""
        return np.flatnonzero(self.absent == NEW_PATH)

    def last_path(self) -> "History":
        """The rows that a forecast goes on from."""
        return self.early(np.arange(len(self)) < self.last_path_start())

    def run_lengths(self) -> Int[np.ndarray, " n"]:
        """How many complete rows, with no gap between them, end at each row."""
        rows = np.arange(len(self))
        is_missing = np.isnan(self.values).any(axis=1)
        starts = np.where(is_missing, rows + 1, np.where(self.absent != 0, rows, 0))
        return rows + 1 - np.maximum.accumulate(starts)

    def targets(self, lags: int, start: int = 0) -> Int[np.ndarray, " k"]:
        """The complete rows from `start` on that follow `lags` complete rows."""
        return start + np.flatnonzero(self.run_lengths()[start:] > lags)

    def last_path_start(self) -> int:
        """The first row of the last path."""
        return int(self.path_starts()[-1])

    def future(self, steps: int) -> pd.Index:
        """The times after the last row."""
        return continued(self.layout.index(self.ticks[self.last_path_start() :]), steps)

    def extended(self, new: "History") -> "History":
        """These rows and then `new`, whose first path goes on from the last one here."""
        values = matching_columns(new, self.layout)
        stop = [*new.path_starts(), len(new)][1]
        absent = new.absent.copy()
        if new.layout.is_pandas and self.layout.is_pandas:
            ticks = self._as_own_ticks(new.layout.index(new.ticks))
            joined = np.concatenate([self.ticks[self.last_path_start() :], ticks[:stop]])
            index = self.layout.index(joined)
            if ticks[0] <= self.ticks[-1]:
                raise ValueError(
                    f"New rows must come after {index[-stop - 1]}, but start at {index[-stop]}. "
                    "Give only the new rows, or an array to have the index continued."
                )
            absent[:stop] = absent_before(index)[-stop:]
        else:
            ticks = index_ticks(self.future(len(new)))[0]
            absent[0] = 0
        pairs = zip((self.values, self.absent, self.ticks), (values, absent, ticks), strict=True)
        values, absent, ticks = (np.concatenate(pair) for pair in pairs)
        return History(values, absent, ticks, self.layout)

    def _as_own_ticks(self, index: pd.Index) -> np.ndarray:
        own = self.layout.index(self.ticks[:1])
        if isinstance(own, pd.DatetimeIndex) and isinstance(index, pd.DatetimeIndex):
            index = index.as_unit(own.unit)
        if str(index.dtype) != self.layout.index_type:
            raise ValueError(
                f"The new rows are indexed by {index.dtype}, but the earlier ones by {own.dtype}. "
                "Use the same kind of index."
            )
        return index_ticks(index)[0]

    def warn_of_faults(self, start: int = 0) -> None:
        """Report the missing values, absent times and freak values from row `start` on."""
        complete = self.values[~np.isnan(self.values).any(axis=1)]
        if len(complete):
            low, high = np.transpose([_usual_range(column) for column in complete.T])
            reach = np.where(high > low, _FREAK_DISTANCE * (high - low), np.inf)
            freaks = (self.values[start:] < low - reach) | (self.values[start:] > high + reach)
            for column in np.flatnonzero(freaks.any(axis=0)).tolist():
                row = start + int(freaks[:, column].argmax())
                warn(
                    f"{self.layout.describe(column)} is {self.values[row, column]:g} at "
                    f"{self.layout.index(self.ticks[row : row + 1])[0]}, far from nearly all its "
                    "values. If that is a mistake or a code for no value, mark it as missing."
                )
        missing = int(np.isnan(self.values[start:]).sum())
        absent = int(np.maximum(self.absent[start:], 0).sum())
        if missing or absent:
            warn(
                f"The series is broken at {missing} missing value(s) and {absent} absent time(s). "
                "The autoregression learns from unbroken windows; the direct model interpolates."
            )


def _usual_range(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, "2"]:
    """The ends of the middle 96%. A code for no value counts once, however often it occurs."""
    distinct = np.unique(values)
    sample = distinct if len(distinct) > _FEWEST_DISTINCT else values
    return np.quantile(sample, [0.02, 0.98], method="nearest")


def windows(
    values: Float[np.ndarray, "n d"], rows: Int[np.ndarray, " k"], lags: int
) -> Float[np.ndarray, "k lags*d"]:
    """The `lags` rows before each of `rows`, newest first, as `sampling.transitions` joins them."""
    joined = values[rows[:, None] - np.arange(1, lags + 1)]
    return joined.reshape(len(rows), lags * values.shape[1])


def matching_columns(history: History, layout: Layout) -> Float[np.ndarray, "n d"]:
    """The history's values in the layout's order of columns."""
    own, names = history.layout, layout.names
    if (own.num_series, len(own.names)) != (layout.num_series, len(names)):
        raise ValueError(
            f"Expected {layout.num_series} series and {len(names) - layout.num_series} input "
            f"column(s), but got {own.num_series} and {len(own.names) - own.num_series}."
        )
    if own.names == names or None in own.names + names or len(names) == 1:
        return history.values
    if set(own.names) != set(names) or len(set(names)) < len(names):
        raise ValueError(f"Expected the columns {list(names)}, but got {list(own.names)}.")
    return history.values[:, [own.names.index(name) for name in names]]


def is_many_paths(series: Any) -> bool:
    """Whether it is a list of paths, or an array of shape (paths, T, d)."""
    is_list = isinstance(series, list | tuple) and len(series) > 0 and np.ndim(series[0]) > 0
    return is_list or getattr(series, "ndim", 0) == 3


def as_history(series: Any, inputs: Any) -> History:
    """One path, or a list of paths, of arrays or pandas objects."""
    if not is_many_paths(series):
        return _one_path(series, inputs)
    inputs = [None] * len(series) if inputs is None else inputs
    if len(inputs) != len(series) or not len(series):
        raise ValueError(f"Got {len(series)} paths, so inputs must be a list of as many.")
    paths = [_one_path(*pair) for pair in zip(series, inputs, strict=True)]
    layout = paths[-1].layout
    if any(path.layout.index_type != layout.index_type for path in paths):
        raise ValueError("All paths must have the same kind of index. Pass arrays to ignore it.")
    return History(
        np.concatenate([matching_columns(path, layout) for path in paths]),
        np.concatenate([path.absent for path in paths]),
        np.concatenate([path.ticks for path in paths]),
        layout,
    )


def as_columns(data: Any, name: str) -> tuple[Float[np.ndarray, "n d"], list[Any]]:
    """An array or a pandas object as rows of numbers, and the names of its columns."""
    if not isinstance(data, pd.Series | pd.DataFrame):
        values = np.asarray(as_rows(data, name, np.float64))
        return values, [None] * values.shape[1]
    frame = pd.DataFrame(data).infer_objects()
    for label, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(
                f"Column {label!r} of {name} holds {dtype}, not numbers. Leave it out, or make it "
                "the index if it is the time."
            )
    labels = [data.name] if isinstance(data, pd.Series) else data.columns
    values = np.asarray(as_rows(frame.to_numpy(np.float64, na_value=np.nan), name, np.float64))
    return values, [plain_name(label) for label in labels]


def _one_path(series: Any, inputs: Any) -> History:
    values, names = as_columns(series, "series")
    num_series, is_pandas = len(names), isinstance(series, pd.Series | pd.DataFrame)
    if not len(values):
        raise ValueError("series is empty.")
    if inputs is not None:
        further, input_names = as_columns(inputs, "inputs")
        both_indexed = is_pandas and isinstance(inputs, pd.Series | pd.DataFrame)
        if len(further) != len(values) or (both_indexed and not series.index.equals(inputs.index)):
            raise ValueError(
                f"inputs must have the same rows and index as series, but has {len(further)} rows "
                f"against {len(values)}, or other times."
            )
        values, names = np.hstack([values, further]), names + input_names
    if (too_large := np.abs(values) > LARGEST_VALUE).any():
        raise ValueError(
            f"Row {too_large.any(axis=1).argmax()} is infinite or beyond {LARGEST_VALUE:g}. Use "
            "NaN for a missing value."
        )
    index = time_index(series.index) if is_pandas else pd.RangeIndex(len(values))
    if not index.is_monotonic_increasing:
        index, values = index[::-1], values[::-1]
    ticks, index_type = index_ticks(index)
    absent = absent_before(index)
    absent[0] = NEW_PATH
    is_flat = np.ndim(series) == 1
    layout = Layout(
        tuple(names), num_series, is_flat, is_pandas, index_type, plain_name(index.name)
    )
    return History(np.array(values), absent, ticks, layout)


def time_index(index: pd.Index) -> pd.Index:
    """An index that is in order, as times or numbers."""
    if index.inferred_type in ("date", "datetime"):
        index = pd.DatetimeIndex(index)
    is_dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
    if not is_dated and index.dtype.kind not in "iufm":
        warn(
            "The index holds neither times nor numbers, so the rows are taken as they stand and "
            "numbered from 0. pd.to_datetime turns text into dates."
        )
        return pd.RangeIndex(len(index))
    is_ordered = index.is_monotonic_increasing or (is_dated and index.is_monotonic_decreasing)
    if not is_ordered or index.has_duplicates or index.hasnans:
        raise ValueError(
            "The index must increase, with no time repeated or missing. Call sort_index(), or "
            "reset_index(drop=True) to take the rows as they stand."
        )
    return index
