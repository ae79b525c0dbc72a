"""The form in which a series came, so that results go back in that form."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Float


class Layout(eqx.Module):
    """The names and kinds of a series' columns and index, as plain values that a file can hold."""

    names: tuple[Any, ...] = eqx.field(static=True)  # the series' columns, then the inputs'
    num_series: int = eqx.field(static=True)
    is_flat: bool = eqx.field(static=True)
    is_pandas: bool = eqx.field(static=True)
    index_type: str = eqx.field(static=True)
    index_name: Any = eqx.field(static=True)

    def index(self, ticks: np.ndarray) -> pd.Index:
        """The inverse of `index_ticks`."""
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

    def reordered(self, other: "Layout") -> "Layout":
        """This layout, with its names in the other's order if both have the same ones."""
        return replace(self, names=other.names) if set(self.names) == set(other.names) else self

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
