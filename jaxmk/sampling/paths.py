"""Reading one path or several, in any of the forms in which users hold them.

A path is an array of shape (T,) or (T, d), a Series or a DataFrame, with NaN for a missing value.
Several are a list, a dictionary or an iterator of paths, or an array of shape (paths, T, d).
"""

from collections.abc import Iterable, Iterator, Mapping, ValuesView
from typing import Any, TypeAlias

import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from .._core import Data, as_float, is_traced, warn

Paths: TypeAlias = ArrayLike | Iterable[ArrayLike] | Mapping[Any, ArrayLike]


def read_paths(paths: Paths, name: str, dtype: DTypeLike | None = None) -> list[Float[Data, "t d"]]:
    """One path or several as matrices of one width and dtype, with a row for each time."""
    arrays = checked_paths([path for (path,) in split_paths(paths)], name, dtype)
    return [array[:, None] if array.ndim == 1 else array for array in arrays]


def split_paths(paths: Paths, **companions: Any) -> list[tuple[Any, ...]]:
    """Each path, unconverted, and then its part of each companion, such as its inputs.

    Dictionaries are matched by key, and all else by position. A companion that is None gives None.
    """
    if not _are_several(paths):
        return [(paths, *companions.values())]
    columns = [listed_paths(paths)]
    # Many plain lists of one short length are more often the rows of one path.
    sizes = {
        len(p) if isinstance(p, list | tuple) and np.ndim(p[:1]) == 1 else 0 for p in columns[0]
    }
    if len(sizes) == 1 and 0 < 10 * min(sizes) < len(columns[0]):
        warn(
            f"The list is read as {len(columns[0]):,} paths of {min(sizes)} frame(s). If it is one "
            "path with a frame in each row, pass np.array of it."
        )
    for name, parts in companions.items():
        if isinstance(parts, Mapping) and isinstance(paths, Mapping):
            parts = [parts[key] for key in paths if key in parts]
        elif parts is None or (len(columns[0]) == 1 and not _are_several(parts)):
            parts = [parts] * len(columns[0])
        columns.append([parts] if hasattr(parts, "iloc") else listed_paths(parts))
        if len(columns[-1]) != len(columns[0]):
            raise ValueError(f"Got {len(columns[0])} paths, so {name} must have a part for each.")
    return list(zip(*columns, strict=True))


def _are_several(paths: Any) -> bool:
    if isinstance(paths, list | tuple):
        return not paths or np.ndim(paths[0]) > 0
    return isinstance(paths, Mapping | Iterator | ValuesView) or getattr(paths, "ndim", 0) == 3


def listed_paths(paths: Any) -> list[Any]:
    """The paths in a collection. Each row of an array is one."""
    if hasattr(paths, "columns"):
        raise ValueError("paths is a table, whose rows or columns could be meant: pass a list.")
    if getattr(paths, "ndim", 0) > 1 and not is_traced(paths):
        paths = np.asanyarray(paths)  # a JAX array would give up its rows one call at a time
    items = paths.values() if isinstance(paths, Mapping) else paths
    if not isinstance(items, Iterable) or not (listed := list(items)):
        raise ValueError("The input is empty: give at least one path.")
    return listed


def checked_paths(paths: list[Any], name: str, dtype: DTypeLike | None = None) -> list[Data]:
    """Floating arrays with states of one shape and dtype, and no infinite value."""
    labels = [name] if len(paths) == 1 else [f"{name}[{k}]" for k in range(len(paths))]
    arrays = [checked_path(path, label, dtype) for path, label in zip(paths, labels, strict=True)]
    shapes = {array.shape[1:] for array in arrays if len(array)} or {()}
    if len(shapes) > 1 and shapes != {(), (1,)}:
        raise ValueError(f"{name} must have states of one shape, but has {sorted(shapes)}.")
    shape, dtype = max(shapes), max(array.dtype for array in arrays)
    return [array.astype(dtype, copy=False).reshape(len(array), *shape) for array in arrays]


def checked_path(path: Any, name: str, dtype: DTypeLike | None = None) -> Data:
    """One path as a floating array of shape (T,) or (T, d), with no infinite value."""
    values = as_numbers(path, name, dtype)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"{name} must be one path, of shape (T,) or (T, d), but has shape {values.shape}."
        )
    if not is_traced(values) and np.isinf(values).any():
        row = np.argwhere(np.isinf(values))[0, 0]
        raise ValueError(f"{name} is infinite in row {row}. Mark a missing value with NaN.")
    return values


def as_numbers(data: Any, name: str, dtype: DTypeLike | None = None) -> Data:
    """An array, a Series or a DataFrame as a floating array. pandas' missing values become NaN."""
    if hasattr(data, "iloc") and np.asarray(data).dtype.kind not in "biuf":
        frame = (data.to_frame() if data.ndim == 1 else data).infer_objects()
        for label, kind in frame.dtypes.items():
            if getattr(getattr(kind, "categories", None), "dtype", kind).kind not in "biuf":
                raise ValueError(
                    f"Column {label!r} of {name} holds {kind}, not numbers. Leave it out, or make "
                    "it the index if it is the time."
                )
        data = frame.astype(np.float64).to_numpy().reshape(data.shape)
    return as_float(data, name, dtype)
