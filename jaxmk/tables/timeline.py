"""The step of a time index or of a long table: where it has gaps, and how it goes on."""

import calendar
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from pandas import offsets

from .._core import warn

_DAY, _HOUR = np.timedelta64(1, "D"), np.timedelta64(1, "h")
_DAYS_IN_MONTH = 365.25 / 12
_SHORTEST_ROTA = 18  # days that show which weekdays are off
_CHECKED_DATES = 240
_SHOWN_TIMES = 2000  # of a table, from which its calendar is continued


class _Ruler(NamedTuple):
    """The rows' times as counts of a unit, and the times so many units after the last row."""

    ticks: np.ndarray
    after: Callable[[np.ndarray], pd.Index]
    unit: str = ""
    remark: str = ""


class Calendar(NamedTuple):
    """The seasons that times suggest, in steps. `is_yearly` marks months and longer steps."""

    periods: tuple[float, ...]
    is_yearly: bool


def _by_offset(
    dates: pd.DatetimeIndex, ticks: np.ndarray, offset: Callable[[int], pd.DateOffset], *words: str
) -> _Ruler:
    def after(ahead: np.ndarray) -> pd.Index:
        return pd.DatetimeIndex([dates[-1] + offset(int(k)) for k in ahead])

    return _Ruler(ticks, after, *words)


def _date_ruler(dates: pd.DatetimeIndex) -> _Ruler:
    local = dates.tz_localize(None).to_numpy()
    days = local.astype("datetime64[D]")
    # Local midnight written in UTC moves by an hour with the seasons, perhaps into another date.
    back = np.round((local - local[-1]) / _DAY).astype(np.int64) * _DAY
    drift = np.abs(local - local[-1] - back)
    keeps_hour = bool(((drift == 0 * _HOUR) | (drift == _HOUR)).all())
    if keeps_hour:
        days = days[-1] + back
    if (np.diff(days) >= _DAY).all():
        if len(days) > 1 and (ruler := _month_ruler(dates, days) or _week_ruler(dates, days)):
            return ruler
        if keeps_hour:
            return _by_offset(dates, days.astype(np.int64), lambda k: pd.DateOffset(days=k), "day")
    return _Ruler(dates.asi8, lambda ahead: dates[-1] + pd.to_timedelta(ahead, unit=dates.unit))


def _month_ruler(dates: pd.DatetimeIndex, days: np.ndarray) -> _Ruler | None:
    """For dates that keep their place in the month, once or twice in each."""
    steps = np.diff(days) // _DAY
    if steps.min() < 13:
        return None
    months, plain = days.astype("datetime64[M]").astype(np.int64), pd.DatetimeIndex(days)
    is_monthly, day = np.diff(months).all(), int(plain.day.max())
    if is_monthly and plain.is_month_end.all():
        return _by_offset(dates, months, offsets.MonthEnd, "month")
    if is_monthly and (plain.day == np.minimum(day, plain.days_in_month)).all():
        return _by_offset(dates, months, lambda k: pd.DateOffset(months=k, day=day), "month")
    if not (steps % steps.min()).any():
        return None

    def keeps_to(anchor: pd.DateOffset) -> bool:
        return all(map(anchor.is_on_offset, plain[-_CHECKED_DATES:]))

    if not is_monthly:
        halves = [(offsets.SemiMonthEnd(), 16)]
        halves += [(offsets.SemiMonthBegin(day_of_month=middle), middle) for middle in (15, 16)]
        for anchor, second in halves:
            if keeps_to(anchor):
                ticks = 2 * months + (plain.day >= second)
                return _by_offset(dates, ticks, anchor.__mul__, "half-month")
        return None
    last = plain[-1]
    anchors = [offsets.BMonthEnd(), offsets.BMonthBegin()]
    anchors.append(offsets.WeekOfMonth(week=min((last.day - 1) // 7, 3), weekday=last.day_of_week))
    anchors.append(offsets.LastWeekOfMonth(weekday=last.day_of_week))
    for anchor in filter(keeps_to, anchors):
        return _by_offset(dates, months, anchor.__mul__, "month")
    # Dates that holidays move about are monthly too, unless their spacing is another.
    spans = np.diff(months)
    usual = spans == np.sort(spans)[(len(spans) - 1) // 2]
    if steps.min() >= 25 and abs((steps - _DAYS_IN_MONTH * spans)[usual].mean()) < 2.5:
        return _by_offset(dates, months, lambda k: pd.DateOffset(months=k), "month")
    return None


def _week_ruler(dates: pd.DatetimeIndex, days: np.ndarray) -> _Ruler | None:
    """For dates that fall on the same few days of each week."""
    counts = np.bincount(pd.DatetimeIndex(days).day_of_week, minlength=7)
    mask = 2 * counts > counts.max()
    is_rota = 1 < mask.sum() < 7 and counts[~mask].sum() <= 0.02 * len(days)
    if not is_rota or days[-1] - days[0] < _SHORTEST_ROTA * _DAY:
        mask = np.arange(7) < 5
        if len(days) <= 7 or counts[~mask].any() or np.diff(days).min() > _DAY:
            return None
    names = [calendar.day_abbr[weekday] for weekday in np.flatnonzero(mask).tolist()]
    step = offsets.CustomBusinessDay(weekmask=mask.tolist())
    ticks = np.busday_count(days[0], days, weekmask=mask.tolist())
    return _by_offset(dates, ticks, step.__mul__, "working day", f" ({', '.join(names)})")


def _ruler(index: pd.Index) -> _Ruler:
    if isinstance(index, pd.DatetimeIndex):
        return _date_ruler(index)
    if isinstance(index, pd.PeriodIndex):

        def after(ahead: np.ndarray) -> pd.Index:
            return pd.PeriodIndex.from_ordinals(index[-1].ordinal + ahead, freq=index.freq)

        return _Ruler(index.asi8, after, {"M": "month", "Q": "quarter"}.get(index.freqstr[0], ""))
    return _Ruler(index.to_numpy(), lambda ahead: pd.Index(index.to_numpy()[-1] + ahead))


def _usual_step(ticks: np.ndarray) -> float:
    """The median step, or the lower quartile if the steps are all its multiples, as with gaps."""
    steps = np.sort(np.diff(ticks)) if len(ticks) > 1 else np.ones(1, ticks.dtype)
    short, middle = steps[(len(steps) - 1) // 4], steps[(len(steps) - 1) // 2]
    return middle if _gaps(steps / short)[1] or middle < 1.75 * short else short


def absent_before(index: pd.Index) -> Int[np.ndarray, " n"]:
    """How many times are absent just before each of an increasing index's own.

    The step is the median one, counted in months, working days or days where the dates suggest so.
    """
    return _warned(*_gaps_in(index))


def _gaps_in(index: pd.Index) -> tuple[Int[np.ndarray, " n"], int]:
    ticks = _ruler(index).ticks
    return _gaps(np.diff(ticks) / _usual_step(ticks))


def _gaps(steps: Float[np.ndarray, " n-1"]) -> tuple[Int[np.ndarray, " n"], int]:
    """The times absent before each row, and how many rows follow after no whole number of steps."""
    whole = np.maximum(np.round(steps), 1)
    return np.append(0, whole - 1).astype(np.int64), int((np.abs(steps - whole) > 0.25).sum())


def _warned(absent: Int[np.ndarray, " n"], uneven: int) -> Int[np.ndarray, " n"]:
    if uneven:
        warn(
            f"The times are unevenly spaced at {uneven} of {len(absent)} rows, but each row counts "
            "as one step. Resample the series if that matters."
        )
    return absent


def continued(index: pd.Index, steps: int) -> pd.Index:
    """The next `steps` times after an increasing index."""
    ruler = _ruler(index)
    try:
        return ruler.after(_usual_step(ruler.ticks) * np.arange(1, steps + 1)).rename(index.name)
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise ValueError(
            f"The calendar cannot go {steps:,} steps past {index[-1]} ({error}). Ask for fewer."
        ) from None


def spacing(index: pd.Index, ticks: float | None = None) -> str:
    """The step of an increasing index, or so many of its ticks, in words."""
    ruler = _ruler(index)
    step = _usual_step(ruler.ticks) if ticks is None else ticks
    if ruler.unit:
        return f"{step} {ruler.unit}{'' if step == 1 else 's'}{ruler.remark}"
    if isinstance(index, pd.DatetimeIndex):
        return str(pd.Timedelta(int(step), index.unit)).removeprefix("0 days ")
    return f"{step:.10g}"


def calendar_periods(index: pd.Index) -> Calendar | None:
    """The hour, day, week and year in steps of an increasing index, if it holds times."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if len(index) < 2:
        return None
    ruler = _ruler(index)
    step = _usual_step(ruler.ticks)
    if index.dtype.kind in "if":
        # Years, perhaps with fractions. Row numbers pass through the same range, but start lower.
        is_years = index[0] >= 1500 and index[-1] <= 2200 and (step <= 1 or index.dtype.kind == "i")
        per_year = round(1 / step)
        return Calendar((per_year,) * (per_year > 1), per_year <= 24) if is_years else None
    if ruler.unit in ("month", "half-month"):
        lengths: list[float] = [12 if ruler.unit == "month" else 24]
    elif ruler.unit == "working day":
        week = ruler.remark.count(",") + 1
        lengths = [week, week * 365.25 / 7]
    elif ruler.unit == "day":
        lengths = [7, 364 if step % 7 == 0 else 365.25]
    else:
        unit = pd.Timedelta(int(step), index.unit) if isinstance(index, pd.DatetimeIndex) else step
        step = pd.Timedelta(unit) / _HOUR
        # An hour of few steps cannot be told from a harmonic of the day.
        lengths = [1, 24, 168, 8766] if step < 1 / 12 else [24, 168, 8766]
    periods = [round(float(length / step), 6) for length in lengths if length >= 2 * step]
    whole = tuple(int(period) if period.is_integer() else period for period in periods)
    return Calendar(whole, ruler.unit in ("month", "half-month"))


class Timetable:
    """The step of a long table: many series, whose rows each have a time and a series' number.

    A short or sparse series would misjudge its own step, so the table has one. If all its times
    lie on a grid, and its series commonly move by one place on it, the step is the grid's.
    Otherwise, as when each series has its own day of the week, it is the median distance between
    neighbouring rows of a series.

    Attributes:
        order: The rows, by series and then by time.
        step: The step, in words.
        num_uneven: How many of the series that `calendar_of` was asked for are unevenly spaced.
    """

    def __init__(self, times: pd.Index, groups: Int[np.ndarray, " n"]) -> None:
        self._ranks, self._times = times.factorize(sort=True)
        self.order = np.lexsort((self._ranks, groups))
        ranks, ticks = self._ranks[self.order], _ruler(self._times).ticks
        goes_on = (np.diff(groups[self.order]) == 0) & (np.diff(ranks) > 0)
        absent, uneven = _gaps_in(self._times)
        self._places = np.cumsum(absent + 1)
        moves, counts = np.unique(np.diff(self._places[ranks])[goes_on], return_counts=True)
        self._is_grid = not uneven and 1 in moves and 2 * counts[0] >= counts.max()
        distances, step = np.diff(ticks[ranks]), _usual_step(ticks)
        if goes_on.any() and not self._is_grid:
            step = np.quantile(distances[goes_on], 0.5, method="lower")
        self.step, self.num_uneven = spacing(self._times, step), 0
        self._steps = np.where(goes_on, distances / step, 1)
        self._futures: dict[tuple[bytes, int], pd.Index] = {}

    def absent_before(self) -> Int[np.ndarray, " n"]:
        """For the rows in `order`, how many of the table's steps are absent just before each."""
        return _warned(*_gaps(self._steps))

    def calendar_of(self, rows: np.ndarray, steps: int) -> tuple[str, np.ndarray, pd.Index] | None:
        """One series' step in words, the times absent before each of its rows, and its next times.

        A series that does not keep to the table's grid has a step of its own. None stands for a
        single date off any grid, which shows no step.
        """
        ranks = self._ranks[rows]
        moves, last = np.diff(self._places[ranks]), ranks[-1]
        if self._is_grid and (len(moves) < 3 or self._keeps_to_grid(ranks, moves)):
            # The times before and after this series show the calendar too.
            is_run = self._places[last + steps :][:1].tolist() == [self._places[last] + steps]
            earlier = np.arange(max(last - _SHOWN_TIMES, 0), last + 1)
            future = self._times[last + 1 :][:steps] if is_run else self._after(earlier, steps)
            return self.step, np.append(0, moves - 1), future
        index = self._times[ranks]
        if len(index) == 1 and isinstance(index, pd.DatetimeIndex):
            return None
        absent, uneven = _gaps_in(index)
        self.num_uneven += bool(uneven)
        return spacing(index), absent, self._after(ranks, steps)

    def _keeps_to_grid(self, ranks: np.ndarray, moves: np.ndarray) -> bool:
        # Among days, months move by 30 and 31 places, which have no common divisor either.
        is_monthly = moves.min() > 12 and "month" in _ruler(self._times[ranks]).unit
        return np.gcd.reduce(moves) == 1 and not (is_monthly and "month" not in self.step)

    def _after(self, ranks: np.ndarray, steps: int) -> pd.Index:
        if (key := (ranks.tobytes(), steps)) not in self._futures:
            self._futures[key] = continued(self._times[ranks], steps) if steps else self._times[:0]
        return self._futures[key]
