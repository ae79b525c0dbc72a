"""Taking one-off events out of a series: a wild value, a shift of its level, or its end.

Least squares would spread each over every estimate of the level, the season and the spread. An
event counts only if it stands far above all else in its series, so heavy tails and peaks that recur
are left as they are.
"""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np
import pandas as pd
from jaxtyping import Float

from .direct.panel import Panel, as_panel, present_mean
from .history import History
from .seasons import calendar_of

Column = Float[np.ndarray, " n"]

_SHORTEST_CYCLE = 6  # rows, between the values that are compared
_MOST_OUTLIERS, _MOST_SHIFTS = 3, 2
_OUTLIER, _SHIFT = 4.0, 3.0  # times the largest of all the other changes
_FEWEST_AFTER = 3  # rows, that tell a shift from an outlier
_NEIGHBOURS = 40  # rows on each side, that show how skewed a series is
_FEWEST_OTHERS = 8  # changes, with which an event is compared
_ABSURD = 5.0  # times the values before it. A lesser jump in the last rows is mostly real.
_LEFT_BY_SHIFT = 0.1  # the share of the nearby squared changes that a shift may leave unexplained
_CHANCE_OF_ZEROS = 1e-4


def repaired(history: History, seasons: tuple[float, ...]) -> History:
    """The history with outliers replaced, and earlier rows moved to each path's last level."""
    (panel, rows), calendar = as_panel(history, 0), None if seasons else calendar_of(history)
    if calendar:  # the event itself may have hidden the season
        seasons = tuple(period for period in calendar.periods if period <= 24)
    periods, values = [round(season) for season in seasons] or [1], history.values.copy()
    cycle, own = periods[0] * -(-_SHORTEST_CYCLE // periods[0]), history.layout.num_series
    for column in range(own):
        series = replace(panel.led_by(column), values=panel.values[:, [column]])
        inputs = replace(panel, values=panel.values[:, own:])
        for row, jump in _peaks(series, _jumps(series, periods), 0, 2 * _MOST_OUTLIERS, _OUTLIER):
            if not _is_explained(inputs, row):
                _tame(series, row, jump, cycle)
        changes = _changes(series, cycle)
        drifts = pd.Series(changes).groupby(panel.path).transform("median").to_numpy()
        sums = _moving_sums(series, changes - drifts, cycle)
        for row, _ in _peaks(series, sums, cycle, _MOST_SHIFTS, _SHIFT):
            start, stop = panel.edges[panel.path[row] :][:2]
            path = series.values[start:stop, 0]
            places = range(max(row - start - 2, cycle), min(row - start + 3, len(path) - 1))
            options = (_spliced(path, place, cycle, drifts[row]) for place in places)
            left, moved = min(options, key=itemgetter(0))
            if left < _LEFT_BY_SHIFT and not _is_explained(inputs, row):
                path[:] = moved
        for start, row in _discontinued(series):
            series.values[start:row] *= _is_explained(inputs, row)
        new, paths = series.values[rows, 0], panel.path[rows]
        has_fractions = np.bincount(paths, values[:, column] % 1 > 0)[paths] > 0
        values[:, column] = np.where(has_fractions, new, new.round())  # counts stay whole
    return replace(history, values=values)


def _changes(panel: Panel, lag: int) -> Column:
    """Each value less the one `lag` rows before it."""
    return panel.values[:, 0] - panel.at(np.arange(len(panel.path)), np.array([-lag]))[:, 0]


def _jumps(panel: Panel, periods: list[int]) -> Column:
    """The size of each step, or of its difference from that of a nearby season if that is less."""
    steps = panel.with_series(_changes(panel, 1))
    lags = [cycles * period for period in periods if period > 1 for cycles in (2, 1, -1)]
    return np.fmin.reduce(np.abs([steps.values[:, 0], *(_changes(steps, lag) for lag in lags)]))


def _moving_sums(panel: Panel, changes: Column, cycle: int) -> Column:
    """The MOSUM statistic for a shift at each row (Eichinger and Kirch, 2018), up to its scale."""
    rows = np.arange(len(changes))
    # Each path in its own unit, as the sums run on through all of them.
    units = np.bincount(panel.path, np.nan_to_num(np.abs(changes)))[panel.path] + 1e-300
    sums = np.append(0, np.nancumsum(changes / units))
    lengths = np.clip(panel.remaining(rows) + 1, 1, cycle)
    is_usable = (lengths >= _FEWEST_AFTER) & np.isfinite(changes)
    return np.where(is_usable, np.abs(sums[rows + lengths] - sums[rows]) / lengths**0.5, np.nan)


def _peaks(
    panel: Panel, sizes: Column, width: int, most: int, ratio: float
) -> list[tuple[int, float]]:
    """The row and size of up to `most` peaks of each path, that are `ratio` times all the rest."""
    sizes, rows, starts = np.nan_to_num(sizes), np.arange(len(sizes)), panel.edges[:-1]
    heights, places, found, counts = [], [], np.zeros(len(starts), int), panel.counts()
    for k in range(most + 1):
        heights.append(np.maximum.reduceat(sizes, starts))
        places.append(np.maximum.reduceat(rows * (sizes == heights[k][panel.path]), starts))
        # The rest must be many, and must move: in a series that mostly rests, events are its law.
        moves = np.bincount(panel.path, sizes > 1e-12 * heights[0][panel.path])
        stands_out = heights[k - 1] > ratio * heights[k]
        found[stands_out & (moves > _FEWEST_OTHERS + counts / 12)] = k
        sizes = np.where(np.abs(rows - places[k][panel.path]) <= width, 0, sizes)
    paths = np.flatnonzero(found)
    return sorted((places[k][path], heights[k][path]) for path in paths for k in range(found[path]))


def _tame(panel: Panel, row: int, jump: float, cycle: int) -> None:
    """Replace, in place, the rows around a jump that lie far off, unless they are a new level."""
    near = np.arange(1 - _SHORTEST_CYCLE, _SHORTEST_CYCLE)
    own, before, after = (panel.at(np.array([row]), near + k * cycle)[0] for k in (0, -1, 1))
    changes = pd.Series(own - np.where(np.isnan(before), after, before))
    excess = (changes - changes.median()).to_numpy()
    is_wild = np.abs(excess) > jump / 2
    rest, is_last = own[~is_wild], is_wild[~np.isnan(own)][-1]
    is_brief = (np.abs(excess) > jump / 4).sum() < _FEWEST_AFTER
    if not is_brief or jump <= is_last * _ABSURD * np.nanmax(np.abs(rest)):
        return
    # The peaks of a skewed series belong to its mean, unless its logarithm shows them apart too.
    around = panel.at(np.array([row]), np.arange(-_NEIGHBOURS, _NEIGHBOURS))[0]
    if np.nanmin(around) >= 0 and len(sizes := np.sort(around[around > 0])) > _MOST_OUTLIERS:
        high = sizes[-_MOST_OUTLIERS - 1]
        is_wild &= (excess < 0) | (own / high > (high / np.median(sizes)) ** 2)
    least = np.nanmin(around[~np.isin(around, own[is_wild])])
    panel.values[row + near[is_wild], 0] = np.maximum(own - excess, least)[is_wild]


def _is_explained(inputs: Panel, row: int) -> bool:
    """Whether an input makes a move at this row, or just before, such as it seldom does."""
    start, stop = inputs.edges[inputs.path[row] :][:2]
    moves = np.nan_to_num(np.abs(np.diff(inputs.values[start:stop], axis=0)))
    near = moves[max(row - start - _SHORTEST_CYCLE, 0) : row - start + 1].max(axis=0, initial=0)
    return bool(((moves >= near / 2).sum(axis=0) <= 4 * _MOST_OUTLIERS).any())


def _spliced(path: Column, place: int, cycle: int, drift: float) -> tuple[float, Column]:
    """The path with the rows before a shift moved to the level after it.

    Their swings are scaled as the data suggest, by a factor between 1 and the levels' ratio.

    Returns:
        The share that this leaves of the squared changes near the shift, and the path.
    """
    after = path[place : place + min(4, place // cycle) * cycle]
    before = path[place - cycle * -(-len(after) // cycle) :][: len(after)]
    new, old = present_mean(after[:cycle]), present_mean(path[place - cycle : place][: len(after)])
    ratio = new / old if old > 0 and np.nanmin(path) >= 0 else 1.0
    swings = [present_mean(np.abs(np.diff(part))) + 1e-300 for part in (after, before)]
    slope, moved = np.clip(swings[0] / swings[1], min(ratio, 1), max(ratio, 1)), path.copy()
    moved[:place] = new + slope * (path[:place] - old - drift)
    if slope < 1 and not (path % 1 > 0).any():
        # Fewer counts are relatively noisier. This is the variance that binomial thinning adds.
        noise = present_mean((path[cycle:place] - path[: place - cycle]) ** 2) / 2
        variance = slope * (1 - slope) * np.minimum(path[:place], noise)
        moved[:place] += np.sqrt(variance) * np.random.default_rng(0).normal(size=place)
    if ratio != 1:  # what is positive stays so
        moved[:place] = np.maximum(moved[:place], min(ratio, 1) * path[:place] / 2)
    near = slice(max(place - cycle - cycle // 2, 0), place + cycle // 2)
    left, whole = ((y[cycle:] - y[:-cycle] - drift) for y in (moved, path))
    # A spike moves a mean too, but not a median.
    is_lasting = abs(pd.Series(whole[place - cycle : place]).median()) > abs(new - old - drift) / 2
    share = present_mean(left[near] ** 2) / (present_mean(whole[near] ** 2) + 1e-300)
    return float(share) if is_lasting else 1.0, moved


def _discontinued(panel: Panel) -> Iterator[tuple[int, int]]:
    """The first row and the first closing zero of each path that has ceased for good, it seems."""
    last = panel.last_seen()
    for path in np.flatnonzero((last >= 0) & (panel.values[last, 0] == 0)):
        start = panel.edges[path]
        active = np.flatnonzero(np.nan_to_num(panel.values[start : last[path], 0]))
        if len(active) > 1:
            run, share = last[path] - start - active[-1], 1 - len(active) / (np.ptp(active) + 2)
            if run >= 2 * np.diff(active).max() + 2 and share**run < _CHANCE_OF_ZEROS:
                yield start, start + active[-1] + 1
