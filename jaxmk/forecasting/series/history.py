"""A user's series as a history: its rows, where they are broken, and the form they came in.

The columns are the series, then the inputs, and last the inputs whose future is known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Bool, Float, Int

from ..._core import as_rows, warn
from ...sampling import as_numbers, split_paths
from ...tables import absent_before, continued
from .regression import Matrix

Table: TypeAlias = pd.Series | pd.DataFrame | ArrayLike | Sequence | Mapping

NEW_PATH = -1
_FREAK_DISTANCE = 10  # times the range of the middle 96% of a column
_FEWEST_DISTINCT = 26  # for 2% of them to round to one
LARGEST_VALUE = 1e150  # its square still fits float64


class Layout(eqx.Module):
    """The names and kinds of a series' columns and index, as plain values that a file can hold."""

    names: tuple[Any, ...] = eqx.field(static=True)  # the series' columns, then the inputs'
    num_series: int = eqx.field(static=True)
    is_flat: bool = eqx.field(static=True)
    is_pandas: bool = eqx.field(static=True)
    index_type: str = eqx.field(static=True)
    index_name: Any = eqx.field(static=True)

    def index(self, ticks: np.ndarray) -> pd.Index:
        """The pandas index that some 64-bit ticks stand for."""
        dtype = pd.api.types.pandas_dtype(self.index_type)
        if isinstance(dtype, pd.PeriodDtype):
            index = pd.PeriodIndex.from_ordinals(ticks, freq=dtype.freq)
        elif isinstance(dtype, pd.DatetimeTZDtype):
            index = pd.DatetimeIndex(ticks.view(f"M8[{dtype.unit}]"), tz="UTC").tz_convert(dtype.tz)
        else:
            index = pd.Index(ticks.view(dtype))
        return index.rename(self.index_name)

    def dress(self, values: Float[np.ndarray, "n d"], index: pd.Index) -> Any:
        """The series' columns of `values`, as an array, Series or DataFrame like the user's."""
        values = values[:, : self.num_series]
        if not self.is_pandas:
            return values[:, 0] if self.is_flat else values
        if self.is_flat:
            return pd.Series(values[:, 0], index, name=self.names[0])
        return pd.DataFrame(values, index, list(self.names[: self.num_series]))

    def describe(self, column: int) -> str:
        """A column, for a message."""
        name = self.names[column]
        if name is not None:
            return f"Column {name!r}"
        return "The series" if len(self.names) == 1 else f"Column {column % len(self.names)}"


def index_ticks(index: pd.Index) -> tuple[np.ndarray, str]:
    """An index of times or numbers as 64-bit numbers, and the name of its type."""
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index.asi8, str(index.dtype)
    ticks = index.to_numpy(np.float64 if index.dtype.kind == "f" else np.int64)
    return ticks, str(ticks.dtype)


def plain_name(name: Any) -> Any:
    """A column's label as a string, an integer or None."""
    if isinstance(name, int | np.integer):
        return int(name)
    return None if name is None else str(name)


def as_table(parts: dict[str, Any], index: pd.Index) -> pd.DataFrame:
    """Results of one form side by side. Several columns are named `column_part`."""
    columns = {}
    for part, values in parts.items():
        if np.ndim(values) == 1:
            columns[part] = np.asarray(values)
        else:
            named = pd.DataFrame(values).items()
            columns |= {f"{name}_{part}": column.to_numpy() for name, column in named}
    return pd.DataFrame(columns, index)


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
        """The history without the rows that a mask marks as late."""
        kept = ~is_late
        return History(self.values[kept], self.absent[kept], self.ticks[kept], self.layout)

    def path_starts(self) -> Int[np.ndarray, " paths"]:
        """The first row of each path."""
        return np.flatnonzero(self.absent == NEW_PATH)

    def last_path(self) -> "History":
        """The rows that a forecast goes on from."""
        return self.early(np.arange(len(self)) < self.path_starts()[-1])

    def run_lengths(self) -> Int[np.ndarray, " n"]:
        """How many complete rows, with no gap between them, end at each row."""
        rows = np.arange(len(self))
        is_missing = np.isnan(self.values).any(axis=1)
        starts = np.where(is_missing, rows + 1, np.where(self.absent != 0, rows, 0))
        return rows + 1 - np.maximum.accumulate(starts)

    def targets(self, lags: int, start: int = 0) -> Int[np.ndarray, " k"]:
        """The complete rows from `start` on that follow `lags` complete rows."""
        return start + np.flatnonzero(self.run_lengths()[start:] > lags)

    def future(self, steps: int) -> pd.Index:
        """The times after the last row."""
        start = self.path_starts()[-1]
        return continued(
            self.layout.index(self.ticks[start:]), steps, self.absent[start + 1 :].sum()
        )

    def extended(self, new: "History") -> "History":
        """These rows and then `new`, whose first path goes on from the last one here."""
        values = matching_columns(new, self.layout)
        stop = [*new.path_starts(), len(new)][1]
        absent = new.absent.copy()
        if new.layout.is_pandas and self.layout.is_pandas:
            ticks = self._as_own_ticks(new.layout.index(new.ticks))
            index = self.layout.index(np.append(self.last_path().ticks, ticks[:stop]))
            if ticks[0] <= self.ticks[-1]:
                raise ValueError(
                    f"New rows must come after {index[-stop - 1]}, but start at {index[-stop]}. "
                    "Give only the new rows, or an array to have the index continued."
                )
            absent[:stop] = absent_before(index)[-stop:]
        else:
            ticks = index_ticks(self.future(len(new)))[0]
            absent[0] = 0
        return joined([self, History(values, absent, ticks, self.layout)])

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
    lagged = values[rows[:, None] - np.arange(1, lags + 1)]
    return lagged.reshape(len(rows), lags * values.shape[1])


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


def joined(parts: Sequence[History]) -> History:
    """The rows of several histories one after another, in the layout of the last."""
    layout = parts[-1].layout
    if any(part.layout.index_type != layout.index_type for part in parts):
        raise ValueError("All paths must have the same kind of index. Pass arrays to ignore it.")
    columns = ((matching_columns(part, layout), part.absent, part.ticks) for part in parts)
    values, absent, ticks = map(np.concatenate, zip(*columns, strict=True))
    return History(values, absent, ticks, layout)


def as_history(series: Table, inputs: Table | None, known: Table | None) -> tuple[History, int]:
    """One path or several, beside their inputs, and the number of inputs that are known."""
    parts = split_paths(series, inputs=inputs, known=known)
    paths = [_one_path(path, further) for path, further, _ in parts]
    history = joined([with_known(path, part[2]) for path, part in zip(paths, parts, strict=True)])
    return history, len(history.layout.names) - len(paths[-1].layout.names)


def as_columns(data: Any, name: str) -> tuple[Float[np.ndarray, "n d"], list[Any]]:
    """An array or a pandas object as rows of numbers, and the names of its columns."""
    values = np.asarray(as_rows(as_numbers(data, name, np.float64), name, np.float64))
    labels = getattr(data, "columns", [getattr(data, "name", None)] * values.shape[1])
    return values, [plain_name(label) for label in labels]


def _one_path(series: Any, inputs: Any) -> History:
    """A path beside its inputs, oldest row first."""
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
    index = _time_index(series.index) if is_pandas else pd.RangeIndex(len(values))
    if not index.is_monotonic_increasing:
        index, values = index[::-1], values[::-1]
    ticks, index_type = index_ticks(index)
    is_flat, index_name = np.ndim(series) == 1, plain_name(index.name)
    layout = Layout(tuple(names), num_series, is_flat, is_pandas, index_type, index_name)
    return History(values, np.append(NEW_PATH, absent_before(index)[1:]), ticks, layout)


def _time_index(index: pd.Index) -> pd.Index:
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


def with_known(path: History, known: Table | None) -> History:
    """One path with the inputs whose future is known as its last columns."""
    if known is None:
        return path
    values, names = _rows_at(
        known, path.layout, path.layout.index(path.ticks), "rows of the series"
    )
    if taken := [name for name in names if name is not None and name in path.layout.names]:
        raise ValueError(f"Column {taken[0]!r} is in known, and also in the series or its inputs.")
    layout = replace(path.layout, names=(*path.layout.names, *names))
    return replace(path, values=np.hstack([path.values, values]), layout=layout)


def with_future(path: History, num_known: int, known: Table, steps: int) -> History:
    """One path and `steps` more rows, which hold the known inputs alone."""
    layout, index, wanted = path.layout, path.future(steps), list(path.layout.names[-num_known:])
    values, names = _rows_at(known, layout, index, "steps to forecast")
    if len(names) != num_known or (names != wanted and None not in names + wanted):
        if not set(wanted) <= set(names) or None in wanted:
            raise ValueError(f"Expected the known inputs {wanted}, but got {names}.")
        values = values[:, [names.index(name) for name in wanted]]
    for row, column in np.argwhere(np.isnan(values)):
        raise ValueError(
            f"{layout.describe(column - num_known)} of known has no value at {index[row]}. Every "
            "step to forecast needs one."
        )
    values = np.hstack([np.full((steps, len(layout.names) - num_known), np.nan), values])
    return joined([path, History(values, np.zeros(steps, np.int64), index_ticks(index)[0], layout)])


def split_known(history: History, known: Table, steps: int) -> tuple[Table, Table]:
    """Known inputs for the rows of the last path and for the steps after it, apart."""
    count = len(history.last_path())
    if history.layout.is_pandas and isinstance(known, pd.Series | pd.DataFrame):
        return known, known
    values, _ = as_columns(known, "known")
    if len(values) != count + steps:
        raise ValueError(
            f"With series=, known needs its {count:,} rows and the {steps:,} steps, but has "
            f"{len(values):,} rows."
        )
    return values[:count], values[count:]


def _rows_at(known: Table, layout: Layout, index: pd.Index, what: str) -> tuple[Matrix, list[Any]]:
    """Known inputs at some times, and their names: by time if both have times, else by position."""
    values, names = as_columns(known, "known")
    if layout.is_pandas and isinstance(known, pd.Series | pd.DataFrame):
        own = known.index
        own = pd.DatetimeIndex(own) if own.inferred_type in ("date", "datetime") else own
        if own.has_duplicates:
            raise ValueError(f"known has two rows for {own[own.duplicated()][0]}.")
        rows = own.get_indexer(index)
        if (rows >= 0).all():
            return values[rows], names
        is_numbered = own.dtype.kind in "iuO" and not isinstance(own, pd.PeriodIndex)
        if not is_numbered or len(own) != len(index):
            raise ValueError(
                f"known has no row for {index[rows < 0][0]}, one of the {len(index):,} {what}."
            )
    if len(values) != len(index):
        raise ValueError(f"known has {len(values):,} rows, but there are {len(index):,} {what}.")
    return values, names
