"""The values that a series can take: positive ones, none below 0, or mostly 0 itself."""

import numpy as np
from jaxtyping import Bool, Float

from .direct.panel import Panel, Rows, Steps
from .history import History
from .regression import Matrix

_LARGEST_LOGARITHM = 300.0
_ZERO_SHARE = 0.3
_LATEST_CYCLES = 50
_LAUNCH_RUN = 4


def logged(history: History, num_logged: int) -> Matrix:
    """The history's values, with the logarithms of the first columns."""
    values = history.values.copy()
    if (not_positive := values[:, :num_logged] <= 0).any():
        row, column = np.argwhere(not_positive)[0]
        raise ValueError(
            f"{history.layout.describe(column)} is {values[row, column]:g} at "
            f"{history.layout.index(history.ticks)[row]}, but the log transform needs positive "
            "values. Add a constant first, or do without it."
        )
    values[:, :num_logged] = np.log(values[:, :num_logged])
    return values


def exponential(values: np.ndarray) -> np.ndarray:
    """Undoes a logarithm, and stays finite."""
    return np.exp(np.minimum(values, _LARGEST_LOGARITHM))


def floor_of(values: Matrix) -> Float[np.ndarray, " d"]:
    """0 for a column that cannot go below it, and else −∞.

    That is one that never has, and that holds counts, has sat at 0, or comes close again and again.
    """
    is_close = values <= 0.02 * np.nanmax(values, axis=0)
    visits = (is_close[1:] & ~is_close[:-1]).sum(axis=0)
    is_count = ~((values % 1 > 0) | (values > 2**53)).any(axis=0)
    is_floor = is_count | (visits >= 3) | ((values == 0).sum(axis=0) >= 2)
    return np.where((np.nanmin(values, axis=0) >= 0) & is_floor, 0.0, -np.inf)


def floors_at(panel: Panel, origins: Rows) -> Float[np.ndarray, " k"]:
    """The series' floor at each origin, from its path's rows up to the first of them."""
    floors = np.full(len(panel.edges), -np.inf)
    for path, _, past in panel.pasts(origins):
        if panel.is_seen[past].any():
            floors[path] = floor_of(panel.values[past, :1])[0]
    return floors[panel.path[origins]]


def _launches(series: Float[np.ndarray, " n"], starts: Rows) -> Rows:
    """The first row from each start on that is neither 0 nor missing."""
    nonzero = np.flatnonzero(np.nan_to_num(series))
    return np.append(nonzero, len(series))[np.searchsorted(nonzero, starts)]


def before_launch(series: Float[np.ndarray, " n"], starts: Rows) -> Bool[np.ndarray, " n"]:
    """The zeros that open a path, if a run of other values follows: a product not yet on sale.

    As data they would pass for a trend, and for a far smaller scale.
    """
    is_early, launches = np.zeros(len(series), bool), _launches(series, starts)
    for start, launch, stop in zip(starts, launches, [*starts[1:], len(series)], strict=True):
        if start + 1 < launch <= stop - _LAUNCH_RUN:
            is_early[start:launch] = series[launch : launch + _LAUNCH_RUN].all()
    return is_early


def is_often_zero(
    panel: Panel, origins: Rows, steps: Steps, period: int
) -> Bool[np.ndarray, "k h"]:
    """Whether each target's place in the season was often exactly 0, lately and up to its origin.

    No continuous law of errors gives such a value its weight. Zeros with which a path starts do
    not count once it has left them.
    """
    series, origins = panel.values[:, 0], origins[:, None]
    starts = panel.edges[panel.path[origins]]
    launch = _launches(series, starts)
    first = np.where(launch + 2 * period < origins, launch, starts)
    latest = origins + steps + (-steps // period) * period
    zeros, counts = np.zeros((2, *latest.shape))
    for back in range(0, _LATEST_CYCLES * period if (series == 0).any() else 0, period):
        values = np.where(latest - back >= first, series.take(latest - back, mode="clip"), np.nan)
        zeros, counts = zeros + (values == 0), counts + ~np.isnan(values)
    return zeros > _ZERO_SHARE * counts


def holding_zero(ends: Float[np.ndarray, "2 *k"], where: Bool[np.ndarray, "*k"]) -> np.ndarray:
    """The intervals, stretched to 0 in some places."""
    return np.where(where, [np.minimum(ends[0], 0), np.maximum(ends[1], 0)], ends)
