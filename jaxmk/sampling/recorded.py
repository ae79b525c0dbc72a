"""Samples from paths that were recorded already: every transition, or spaced-out ones.

Pairs with a missing value are dropped, with a warning.
"""

from typing import Any, TypeAlias

import numpy as np

from .._core import Data, count, is_traced, limited_count, namespace, require_memory, warn
from ..chains import decorrelation_lag
from .paths import checked_path, checked_paths, listed_paths

Samples: TypeAlias = tuple[Data, Data]

MAX_SPACING = 10**9  # steps are counted in 32 bits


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
    if getattr(path, "ndim", 0) == 3:
        raise ValueError("transitions takes one path, and pooled_transitions several.")
    values = checked_path(path, "path")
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
    return _pooled(checked_paths(listed_paths(paths), "paths"), lags, horizon)


def _pooled(paths: list[Data], lags: int, horizon: int) -> Samples:
    lags, horizon = count(lags, "lags"), count(horizon, "horizon")
    long_enough = [path for path in paths if len(path) >= lags + horizon]
    if not long_enough:
        raise ValueError(
            f"No pairs remain: lags={lags} and horizon={horizon} need {lags + horizon} states in a "
            f"row, but the longest path has {max(map(len, paths))}."
        )
    num_bytes = sum(path[lags + horizon - 1 :].nbytes for path in long_enough) * lags
    xp, remedy = namespace(paths), "Use fewer lags or shorter paths."
    require_memory(2 * num_bytes, f"Joining {lags:,} lags", remedy, on_host=xp is np)
    x = xp.concatenate([_lagged(path[:-horizon], lags) for path in long_enough])
    y = xp.concatenate([path[lags + horizon - 1 :] for path in long_enough])
    return _without_missing(x, y)


def _lagged(path: Data, lags: int) -> Data:
    """For each time with a whole past, the last `lags` states side by side, newest first."""
    if lags == 1:
        return path
    rows = path.reshape(len(path), -1)
    shifted = [rows[lags - 1 - lag : len(rows) - lag] for lag in range(lags)]
    return namespace(path).concatenate(shifted, axis=1)


def _without_missing(x: Data, y: Data) -> Samples:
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


def diagonal_from_paths(paths: Any) -> Samples:
    """Sample t is (X_t, X_t+1) of path t, which so needs t + 2 states. One sample for each path.

    Examples:
        >>> x, y = mk.sampling.diagonal_from_paths([[1, 2], [10, 20, 30]])
        >>> x.tolist(), y.tolist()
        ([1.0, 20.0], [2.0, 30.0])
    """
    arrays = checked_paths(listed_paths(paths), "paths")
    for index, path in enumerate(arrays):
        if len(path) < index + 2:
            raise ValueError(
                f"The diagonal scheme needs {index + 2} states of path {index}, which has "
                f"{len(path)}. Pass the shortest paths first, or fewer of them."
            )
    return _in_rotation(arrays, len(arrays))


def capped_from_paths(paths: Any) -> Samples:
    """Sample t is (X_t, X_t+1) of path t mod n, for n paths, until one of them is too short."""
    arrays = checked_paths(listed_paths(paths), "paths")
    size = len(arrays)
    first_unavailable = [
        index + size * len(range(index, len(path) - 1, size)) for index, path in enumerate(arrays)
    ]
    return _in_rotation(arrays, min(first_unavailable))


def _in_rotation(paths: list[Data], num_samples: int) -> Samples:
    """Sample t is (X_t, X_t+1) of path t modulo the number of paths."""
    if num_samples == 0:
        raise ValueError("No pairs remain: the first path has fewer than 2 states.")
    xp, size = namespace(paths), len(paths)
    times = [np.arange(index, num_samples, size) for index in range(min(size, num_samples))]
    order = np.argsort(np.concatenate(times))
    x, y = (
        xp.concatenate([path[at + shift] for path, at in zip(paths, times, strict=False)])[order]
        for shift in (0, 1)
    )
    return _without_missing(x, y)


def skeleton_from_path(path: Any, stride: int | None = None, offset: int = 0) -> Samples:
    """The pairs (X_t, X_t+1) at t = offset, offset + stride, ...

    Args:
        path: Shape (T,) or (T, d).
        stride: By default `chains.decorrelation_lag(path) + 1`, as a pair takes two times.
        offset: The time of the first pair, below `stride`.
    """
    values = checked_path(path, "path")
    stride = (
        _automatic_lag(values) + 1
        if stride is None
        else limited_count(stride, "stride", MAX_SPACING)
    )
    return _pairs_at(values, np.arange(checked_offset(offset, stride), len(values) - 1, stride))


def blocks_from_path(path: Any, block_length: int | None = None, gap: int | None = None) -> Samples:
    """Runs of `block_length` consecutive pairs, with `gap` pairs left out between them.

    Both default to `chains.decorrelation_lag(path)`. The last run may be shorter.
    """
    values = checked_path(path, "path")
    lag = _automatic_lag(values) if None in (block_length, gap) else None
    length = limited_count(
        lag if block_length is None else block_length, "block_length", MAX_SPACING
    )
    skipped = limited_count(lag if gap is None else gap, "gap", MAX_SPACING, at_least=0)
    times = np.arange(len(values) - 1)
    return _pairs_at(values, times[times % (length + skipped) < length])


def checked_offset(offset: int, stride: int) -> int:
    """The time of a skeleton's first pair, which must be below its stride."""
    if count(offset, "offset", at_least=0) >= stride:
        raise ValueError(f"offset must be below the stride, {stride}, but is {offset}.")
    return int(offset)


def _automatic_lag(path: Data) -> int:
    if is_traced(path):
        raise ValueError("An automatic spacing needs a concrete path: under a trace, give one.")
    # Closing up the gaps shortens lags a little, and filling them would invent data.
    return decorrelation_lag(path[~np.isnan(path).any(axis=tuple(range(1, path.ndim)))])


def _pairs_at(path: Data, times: np.ndarray) -> Samples:
    if not len(times):
        raise ValueError(f"No pairs remain: the path has only {len(path)} states.")
    return _without_missing(path[times], path[times + 1])
