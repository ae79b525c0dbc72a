"""Finding the seasons of a series, from its calendar and its periodogram.

A season puts sharp peaks at the multiples of its frequency. Each is judged against the ordinates
beside it, so that a broad peak, such as that of the sunspot cycle, does not pass for one.
"""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..._core import parameter, warn
from ...tables import Calendar, calendar_periods
from .direct.panel import WORKING_DAY, as_panel, carried_forward, marks_of
from .history import History
from .regression import Matrix, apply_linear, least_squares, thinned

Periods: TypeAlias = tuple[float, ...]
Season: TypeAlias = Periods | Literal["auto"] | None
Path: TypeAlias = Float[np.ndarray, " n"]

MAX_PERIOD = 10**6
_MOST_SEASONS = 4
_MOST_PATHS, _MOST_ROWS = 50, 30_000
_NEIGHBOURS = 8  # ordinates on each side of a peak
_USUAL = (4, 7, 12, 24, 52)
# The evidence needed, as −ln p. A period that was picked from the data needs more.
_FOR_CALENDAR, _FOR_USUAL, _FOR_ANY = 4.0, 7.0, 12.0
_MONTH_DAYS = np.array([*range(1, 31), *range(-5, 0), WORKING_DAY, -WORKING_DAY])
_MOST_MONTH_DAYS = 6


def checked_season(season: str | float | Sequence[float] | None) -> Season:
    """The word auto, None, or periods in rising order. A period of 1 is no season."""
    if isinstance(season, str):
        if season == "auto":
            return "auto"
        raise ValueError(f"season must be 'auto', None, or periods such as 12, but is {season!r}.")
    given = [] if season is None else np.ravel(season).tolist()
    periods = {float(parameter(period, "season (in steps)", above=0)) for period in given} - {1}
    if len(periods) > _MOST_SEASONS or not all(2 <= period <= MAX_PERIOD for period in periods):
        raise ValueError(
            f"season takes up to {_MOST_SEASONS} periods of 2 to {MAX_PERIOD:,} steps, but is "
            f"{season}."
        )
    return tuple(int(p) if p.is_integer() else p for p in sorted(periods)) or None


def find_seasons(history: History, season: Season, num_known: int = 0) -> Periods:
    """The periods to model: those given, or else those found, of which two cycles are there."""
    if season is None:
        return ()
    paths = _paths(history, num_known)
    longest = max(map(len, paths), default=0)
    if season != "auto":
        if unseen := [period for period in season if longest < 2 * period]:
            warn(
                f"A season of {unseen[0]:g} steps is left out: it takes two whole cycles, and the "
                f"longest series has {longest} step(s)."
            )
        return tuple(period for period in season if period not in unseen)
    calendar = calendar_of(history)
    if calendar is not None and calendar.is_yearly:
        # Months and quarters are seasonal too often, and too short, for a test to pay.
        return tuple(period for period in calendar.periods if longest >= 2 * period)
    suggested = calendar.periods if calendar else ()
    found = _confirmed([np.diff(path[:, 0]) for path in paths], suggested)
    if found or not num_known:
        return found
    # The effects of inputs can drown a season.
    changes = (np.diff(path, axis=0) for path in paths if len(path) > 2 * num_known + 2)
    return _confirmed([_unexplained(each[:, 0], each[:, 1:]) for each in changes], suggested)


def calendar_of(history: History) -> Calendar | None:
    """The seasons that the times of the longest path suggest."""
    ticks = max(np.split(history.ticks, history.path_starts()[1:]), key=len)
    return calendar_periods(history.layout.index(ticks[-2000:]))


def find_month_days(history: History) -> tuple[int, ...] | None:
    """The days of the month on which daily series stand out from the same weekdays nearby.

    They are taken one at a time, by their squared t statistic averaged over the series.
    """
    calendar = calendar_of(history)
    if calendar is None or len(calendar.periods) != 2 or calendar.periods[0] not in (5, 6, 7):
        return None
    (panel, rows), week = as_panel(history, 0), int(calendar.periods[0])
    excess = history.values[:, 0] - np.median(panel.at(rows, week * np.array([-2, -1, 1, 2])), 1)
    used = np.flatnonzero(np.isfinite(excess))[-2 * _MOST_ROWS :]
    marks, found = marks_of(history.layout.index(history.ticks[used]), _MONTH_DAYS) > 0, list[int]()
    values, paths = pd.Series(excess[used]), panel.path[rows[used]]
    while len(found) < _MOST_MONTH_DAYS and len(used):
        scores = (values / values.groupby(paths).transform("std")).to_numpy()
        days = pd.DataFrame(np.where(marks, scores[:, None], np.nan)).groupby(paths)
        # A day's own variance keeps one freak from passing for an effect.
        squares = (days.count() * days.mean() ** 2 / days.var().clip(lower=1))[days.count() >= 3]
        # One series needs t > 4.7. Several need less, but may all share the same chance events.
        margins = (squares.mean() - 8 - 14 / squares.count()).fillna(0).to_numpy()
        if margins.max() <= 0:
            break
        found.append(int(_MONTH_DAYS[margins.argmax()]))
        values = values.mask(marks[:, margins.argmax()])
    return tuple(found) or None


def _unexplained(y: Path, x: Matrix) -> Path:
    return y - apply_linear(least_squares(x, y[:, None]), x)[:, 0]


def _confirmed(changes: list[Path], suggested: Periods) -> Periods:
    """Those of the calendar's periods that the changes show, or else any that they do."""
    found: list[float] = []
    for period in suggested:
        if _evidence(changes, period, found) > _FOR_CALENDAR:
            found.append(period)
    return tuple(found) or _search(changes)


def _paths(history: History, num_known: int) -> list[Matrix]:
    """The latest stretch of some series, the longest among them, beside their known inputs.

    Gaps are interpolated.
    """
    panel, _ = as_panel(history, num_known)
    counts, paths = panel.counts(), []
    for number in {*thinned(np.arange(len(counts)), _MOST_PATHS).tolist(), int(counts.argmax())}:
        values = panel.values[panel.edges[number] : panel.edges[number + 1]]
        known = np.nan_to_num(carried_forward(values[:, panel.known].T).T)
        for column in values[:, : history.layout.num_series].T:
            if len(seen := np.flatnonzero(~np.isnan(column))):
                times = np.arange(max(seen[0], seen[-1] - max(_MOST_ROWS, len(seen))), seen[-1] + 1)
                paths.append(np.column_stack([np.interp(times, seen, column[seen]), known[times]]))
    return paths


def _search(changes: list[Path]) -> Periods:
    """The period with most evidence, and any multiple or divisor that is a season of its own."""
    changes = [path[-_MOST_ROWS:] for path in changes]
    needed = dict.fromkeys(_candidates(changes), _FOR_ANY) | dict.fromkeys(_USUAL, _FOR_USUAL)
    margins = {period: _evidence(changes, period, []) - least for period, least in needed.items()}
    best = max(margins, key=margins.__getitem__)
    if margins[best] <= 0:
        return ()
    family = {p for p in needed if margins[p] > 0 and not (best % p and p % best)} | {7 * best}
    found: list[float] = []
    for period in sorted(family):
        if _evidence(changes, period, found) > needed.get(period, _FOR_USUAL):
            found.append(period)
    # A divisor is a mere harmonic, unless the longer season holds many of it.
    kept = [p for p in found if all(q <= p or (q >= 5 * p and p >= 7) for q in found)]
    return tuple(kept[-2:])


def _candidates(changes: list[Path]) -> list[int]:
    """The lags at which the changes are most correlated, and the periods of the highest peaks."""
    longest = max(map(len, changes), default=0)
    if longest < 12:
        return []
    size, power = 8 * longest, np.zeros(4 * longest + 1)
    for path in changes:
        if len(path) > 1 and np.ptp(path):
            unit = (path - path.mean()) / np.ptp(path)
            power += np.abs(np.fft.rfft(unit / unit.std(), size)) ** 2
    correlations = np.fft.irfft(power)[2 : longest // 3 + 1]
    levels = power[24:] / np.arange(24, len(power)) ** 2  # the series' own, from three cycles on
    peaks = [round(size / (24 + part.argmax())) for part in (power[24:], levels)]
    return [*peaks, *(2 + np.argsort(correlations)[-4:]).tolist()]


def _evidence(changes: list[Path], period: float, shorter: Sequence[float]) -> float:
    """−ln p for peaks at the period's harmonics, apart from those of the shorter seasons."""
    harmonics = np.arange(1, min(int(period / 2), 24) + 1)
    for other in shorter:
        ratios = harmonics * other / period
        harmonics = harmonics[np.abs(ratios - np.round(ratios)) > 1e-6]
    surprises = [_surprises(path, period, harmonics) for path in changes if len(path) >= 2 * period]
    if not surprises or not len(harmonics):
        return 0.0
    # A smooth season shows in its first harmonics alone, and a jagged one in all.
    tests = [np.array(surprises)[:, :number] for number in (1, 3, 24)]
    return max(_combined(test.sum(), test.size) for test in tests) - math.log(len(tests))


def _surprises(path: Path, period: float, harmonics: np.ndarray) -> Float[np.ndarray, " k"]:
    """−ln p for each harmonic, by the F test of its ordinate against those nearby."""
    cycles = int(len(path) / period)
    path = path[-round(cycles * period) :]
    if np.ptp(path) <= 1e-9 * np.abs(path).max():
        return np.zeros(len(harmonics))
    power = np.abs(np.fft.fft((path - path.mean()) / np.ptp(path))) ** 2
    bins = harmonics[:, None] * cycles + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    is_used = (bins % cycles != 0) & (bins > 0) & (2 * bins <= len(path))
    counts = is_used.sum(axis=1)
    background = (power.take(bins, mode="wrap") * is_used).sum(axis=1) + 1e-12 * power.sum()
    # The ordinate of the shortest period is real, and so has half the degrees of freedom.
    peaks = power[harmonics * cycles] / np.where(2 * harmonics == period, 2, 1)
    return counts * np.log1p(peaks / background)


def _combined(total: float, count: int) -> float:
    """Chernoff's bound on Fisher's combination of tests. Slight excesses count for nothing."""
    if total <= 1.5 * count:
        return 0.0
    return total if count == 1 else total - count - count * math.log(total / count) + 1
