"""Consecutive transitions of recorded paths, with lags and a horizon."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._core import Data, as_float, count, is_traced, namespace, require_memory, warn

Samples: TypeAlias = tuple[Data, Data]


def transitions(path: Any, lags: int = 1, horizon: int = 1) -> Samples:
    """Every window of one path as an input, with a later state as its target.

    Pairs that hold a missing value (NaN) are dropped, with a warning. Under a trace the shapes are
    fixed, so they are kept.

    Args:
        path: Shape (T,) or (T, d).
        lags: The number of states in each input.
        horizon: The number of steps from the newest of them to the target.

    Returns:
        x, which joins X_t, X_t-1, ... newest first, of shape (n, lags * d), or (n,) for a scalar
        path with one lag; and y = X_t+horizon, of shape (n,) or (n, d).

    Examples:
        >>> x, y = mk.sampling.transitions([1, 2, 3, 4], lags=2)
        >>> x.tolist(), y.tolist()
        ([[2.0, 1.0], [3.0, 2.0]], [3.0, 4.0])
    """
    values = as_path(path, "path")
    if values.ndim == 2 and values.shape[1] > len(values) > 1:
        warn(
            f"This path has more coordinates ({values.shape[1]:,}) than steps ({len(values):,}), "
            "so its rows may be several paths. If so, use pooled_transitions; if each column is a "
            "time, transpose it."
        )
    return _pooled([values], lags, horizon)


def pooled_transitions(paths: Any, lags: int = 1, horizon: int = 1) -> Samples:
    """The `transitions` of several paths, one path after another. No pair spans two paths.

    Args:
        paths: A list or dictionary of paths of any lengths, or an array with one path in each row.
        lags: The number of states in each input.
        horizon: The number of steps from the newest of them to the target.
    """
    return _pooled(as_paths(paths), lags, horizon)


def _pooled(paths: list[Data], lags: int, horizon: int) -> Samples:
    lags, horizon = count(lags, "lags"), count(horizon, "horizon")
    long_enough = [path for path in paths if len(path) >= lags + horizon]
    if not long_enough:
        raise ValueError(
            f"No pairs remain: lags={lags} and horizon={horizon} need {lags + horizon} states in a "
            f"row, but the longest path has {max(map(len, paths))}."
        )
    num_bytes = sum(path[lags + horizon - 1 :].nbytes for path in long_enough) * lags
    require_memory(2 * num_bytes, f"Joining {lags:,} lags", "Use fewer lags or shorter paths.")
    xp = namespace(paths)
    x = xp.concatenate([_lagged(path[:-horizon], lags) for path in long_enough])
    y = xp.concatenate([path[lags + horizon - 1 :] for path in long_enough])
    return without_missing(x, y)


def _lagged(path: Data, lags: int) -> Data:
    if lags == 1:
        return path
    rows = path.reshape(len(path), -1)
    shifted = [rows[lags - 1 - lag : len(rows) - lag] for lag in range(lags)]
    return namespace(path).concatenate(shifted, axis=1)


def as_path(path: Any, name: str) -> Data:
    values = as_float(path, name)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"{name} must be one path, of shape (T,) or (T, d), but has shape {values.shape}. "
            "transitions takes one path, and pooled_transitions several."
        )
    if not is_traced(values) and np.isinf(values).any():
        row = np.argwhere(np.isinf(values))[0, 0]
        raise ValueError(f"{name} is infinite in row {row}. Mark a missing value with NaN.")
    return values


def as_paths(paths: Any) -> list[Data]:
    """Paths with states of one shape and dtype."""
    if hasattr(paths, "columns"):
        raise ValueError("paths is a table, whose rows or columns could be meant: pass a list.")
    if isinstance(paths, Mapping):
        paths = paths.values()
    if hasattr(paths, "ndim") and paths.ndim > 1:
        paths = as_float(paths, "paths")
    if not isinstance(paths, Iterable) or not (items := list(paths)):
        raise ValueError("paths must be a list of at least one path.")
    arrays = [as_path(path, f"paths[{index}]") for index, path in enumerate(items)]
    shapes = {array.shape[1:] for array in arrays if len(array)}
    if len(shapes) > 1:
        raise ValueError(f"All paths need states of one shape, but have {sorted(shapes)}.")
    dtype = max(array.dtype for array in arrays)
    return [array.astype(dtype, copy=False) for array in arrays]


def without_missing(x: Data, y: Data) -> Samples:
    if is_traced(x, y):
        return x, y
    missing = np.isnan(x.reshape(len(x), -1)).any(axis=1)
    missing |= np.isnan(y.reshape(len(y), -1)).any(axis=1)
    if not missing.any():
        return x, y
    if missing.all():
        raise ValueError(f"No pairs remain: each of the {len(x)} has a missing value.")
    warn(f"Dropped {missing.sum()} of {len(x)} pairs, which have missing values.")
    return x[~missing], y[~missing]
