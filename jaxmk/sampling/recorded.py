"""The schemes that weaken dependence, applied to paths that were recorded already.

Pairs with a missing value are dropped, with a warning, as in `transitions`.
"""

from typing import Any

import numpy as np

from .._core import Data, count, is_traced, limited_count, namespace
from ..chains import decorrelation_lag
from .windows import Samples, as_path, as_paths, without_missing

MAX_SPACING = 10**9  # steps are counted in 32 bits


def diagonal_from_paths(paths: Any) -> Samples:
    """Sample t is (X_t, X_t+1) of path t, which so needs t + 2 states. One sample for each path.

    Examples:
        >>> x, y = mk.sampling.diagonal_from_paths([[1, 2], [10, 20, 30]])
        >>> x.tolist(), y.tolist()
        ([1.0, 20.0], [2.0, 30.0])
    """
    arrays = as_paths(paths)
    for index, path in enumerate(arrays):
        if len(path) < index + 2:
            raise ValueError(
                f"The diagonal scheme needs {index + 2} states of path {index}, which has "
                f"{len(path)}. Pass the shortest paths first, or fewer of them."
            )
    return _in_rotation(arrays, len(arrays))


def capped_from_paths(paths: Any) -> Samples:
    """Sample t is (X_t, X_t+1) of path t mod n, for n paths, until one of them is too short."""
    arrays = as_paths(paths)
    size = len(arrays)
    first_unavailable = [
        index + size * len(range(index, len(path) - 1, size)) for index, path in enumerate(arrays)
    ]
    return _in_rotation(arrays, min(first_unavailable))


def _in_rotation(paths: list[Data], num_samples: int) -> Samples:
    if num_samples == 0:
        raise ValueError("No pairs remain: the first path has fewer than 2 states.")
    xp, size = namespace(paths), len(paths)
    times = [np.arange(index, num_samples, size) for index in range(min(size, num_samples))]
    order = np.argsort(np.concatenate(times))
    x, y = (
        xp.concatenate([path[at + shift] for path, at in zip(paths, times, strict=False)])[order]
        for shift in (0, 1)
    )
    return without_missing(x, y)


def skeleton_from_path(path: Any, stride: int | None = None, offset: int = 0) -> Samples:
    """The pairs (X_t, X_t+1) at t = offset, offset + stride, ...

    Args:
        path: Shape (T,) or (T, d).
        stride: By default `chains.decorrelation_lag(path) + 1`, as a pair takes two times.
        offset: The time of the first pair, below `stride`.
    """
    values = as_path(path, "path")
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
    values = as_path(path, "path")
    lag = _automatic_lag(values) if None in (block_length, gap) else None
    length = limited_count(
        lag if block_length is None else block_length, "block_length", MAX_SPACING
    )
    skipped = limited_count(lag if gap is None else gap, "gap", MAX_SPACING, at_least=0)
    times = np.arange(len(values) - 1)
    return _pairs_at(values, times[times % (length + skipped) < length])


def checked_offset(offset: int, stride: int) -> int:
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
    return without_missing(path[times], path[times + 1])
