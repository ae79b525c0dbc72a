"""The step of a time index or of a long table: where it has gaps, and how it goes on."""

import calendar
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from pandas import offsets

from .._core import warn

_DAY, _HOUR = np.timedelta64(1, "D"), np.timedelta64(1, "h")
_DAYS_IN_MONTH = 365.25 / 12
_SHORTEST_ROTA = 18  # days that show which weekdays are off
_CHECKED_DATES = 240
_SHOWN_TIMES = 2000  # of a table, from which its calendar is continued

# In steps, how far the distance between two rows may be from a whole number. Times that are
# rounded to 0.01 s put frames of 1/60 s 0.6 or 1.2 steps apart.
_TOLERANCE = 0.45
MOST_UNEVEN = 0.1  # the share of rows beyond it, in times that have a step
FEWEST_FOR_MEAN = 100  # steps that tell rounding from gaps
_SPAN = 32  # steps
_LONGEST_PAUSE = 5  # median distances, between rows that have no step


class _Ruler(NamedTuple):
    """The rows' times as counts of a unit, and the times so many units after the last row.

    Attributes:
        cycles: The day, the week and the year in ticks, where the unit does not tell them.
    """

    ticks: np.ndarray
    after: Callable[[np.ndarray], pd.Index]
    unit: str = ""
    remark: str = ""
    cycles: tuple[float, ...] = ()


class Calendar(NamedTuple):
    """The seasons that times suggest, in steps. `is_yearly` marks months and longer steps."""

    periods: tuple[float, ...]
    is_yearly: bool


def _by_offset(
    dates: pd.DatetimeIndex, ticks: np.ndarray, offset: Callable[[int], pd.DateOffset], unit: str
) -> _Ruler:
    def after(ahead: np.ndarray) -> pd.Index:
        return pd.DatetimeIndex([dates[-1] + offset(int(k)) for k in ahead])

    return _Ruler(ticks, after, unit)


def _date_ruler(dates: pd.DatetimeIndex, skips_closed: bool) -> _Ruler:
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
    elif skips_closed and (ruler := _clock_ruler(dates)):
        return ruler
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
    return _by_offset(dates, ticks, step.__mul__, "working day")._replace(
        remark=f" ({', '.join(names)})", cycles=(len(names), len(names) * 365.25 / 7)
    )


def _clock_ruler(dates: pd.DatetimeIndex) -> _Ruler | None:
    """For times that keep to the same places on the wall clock each day or week, as a shop's do."""
    local, day = dates.tz_localize(None).asi8, int(_DAY // np.timedelta64(1, dates.unit))
    daily, weekly = (np.unique(local % each, return_counts=True) for each in (day, 7 * day))
    recur = [2 * counts.min() >= max(counts.max(), 4) for _, counts in (daily, weekly)]
    is_weekly = recur[1] and len(weekly[0]) < 7 * len(daily[0])
    slots, cycle = (weekly[0], 7 * day) if is_weekly else (daily[0], day)
    ticks = local // cycle * len(slots) + np.searchsorted(slots, local % cycle)
    if not (is_weekly or recur[0]) or np.diff(ticks).min() < 1 or np.median(np.diff(ticks)) > 1:
        return None
    # Times right round the clock are elapsed time, unless they move with a change of the clocks.
    has_summer_time = dates.tz is not None and dates.tz.utcoffset(None) is None
    is_local = has_summer_time and len(slots) < 24 and (not slots[0] or np.ptp(local - dates.asi8))
    if not np.ptp(np.diff(slots, append=slots[0] + cycle)) and not is_local:
        return None

    def after(ahead: np.ndarray) -> pd.Index:
        cycles, places = np.divmod(ticks[-1] + ahead, len(slots))
        times = pd.DatetimeIndex((cycles * cycle + slots[places]).view(f"M8[{dates.unit}]"))
        return times.tz_localize(dates.tz, np.ones(len(ahead), bool), "shift_forward")

    week = len(slots) * (1 if is_weekly else 7)
    cycles = (week / len(np.unique(slots // day)) if is_weekly else len(slots), week, 52.18 * week)
    return _Ruler(ticks, after, "row", f" (at {len(daily[0])} times of day)", cycles)


def _ruler(index: pd.Index, skips_closed: bool = True) -> _Ruler:
    """The first unit that fits. With `skips_closed`, hours that never have a row are not time."""
    if isinstance(index, pd.DatetimeIndex):
        return _date_ruler(index, skips_closed)
    if isinstance(index, pd.PeriodIndex):

        def after(ahead: np.ndarray) -> pd.Index:
            return pd.PeriodIndex.from_ordinals(index[-1].ordinal + ahead, freq=index.freq)

        return _Ruler(index.asi8, after, {"M": "month", "Q": "quarter"}.get(index.freqstr[0], ""))
    return _Ruler(index.to_numpy(), lambda ahead: pd.Index(index.to_numpy()[-1] + ahead))


def usual_step(distances: np.ndarray, is_long: bool = True) -> float:
    """The step that the distances between neighbouring rows show.

    It is their median, or their lower quartile if they are all its multiples, as with gaps. Times
    that are rounded or jitter keep to a grid over long spans, and there it is their mean.
    Short series that are joined, for which `is_long` is false, show no such spans.
    """
    if not len(distances):
        return 1
    short, middle = np.quantile(distances, [0.25, 0.5], method="lower")
    has_gaps = middle >= 1.75 * short and _misfits(distances / short).max() <= 0.25
    is_exact = np.mean(np.abs(distances / middle - 1) < 1e-6) > 0.9
    if is_long and len(distances) >= FEWEST_FOR_MEAN and not is_exact:
        spans = np.convolve(distances / middle, np.ones(_SPAN), "valid")
        rate = np.median(spans) / _SPAN
        is_single = distances / middle < 1.5 * rate
        if np.mean(np.abs(spans / rate - _SPAN) < 0.75) > 0.8 and is_single.mean() > 0.95:
            mean = distances[is_single].mean()
            return float(f"{mean:.4g}") if mean.dtype.kind == "f" else mean
    return short if has_gaps else middle


def _misfits(steps: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """How far each distance, in steps, is from a whole number of them."""
    return np.abs(steps - np.maximum(np.round(steps), 1))


def is_even(times: Float[np.ndarray, " n"]) -> bool:
    """Whether most of some increasing numbers follow the last after one step."""
    steps = np.diff(times) / usual_step(np.diff(times))
    return bool((np.abs(steps - 1) < _TOLERANCE).sum() > 0.7 * len(steps))


def absent_before(index: pd.Index) -> Int[np.ndarray, " n"]:
    """How many times are absent just before each of an increasing index's own.

    The step is counted in months, working days, days or opening hours where the times suggest so.
    """
    return _warned(*_gaps_in(_ruler(index).ticks))


def _gaps_in(ticks: np.ndarray) -> tuple[Int[np.ndarray, " n"], int]:
    return _gaps(np.diff(ticks) / usual_step(np.diff(ticks)))


def _gaps(steps: Float[np.ndarray, " n-1"]) -> tuple[Int[np.ndarray, " n"], int]:
    """The times absent before each row, and how many rows follow after no whole number of steps."""
    whole, misfits = np.maximum(np.round(steps), 1), _misfits(steps)
    uneven = int((misfits > _TOLERANCE).sum())
    # Rows at any times, such as a patient's visits, have no grid from which one could be absent.
    if uneven > MOST_UNEVEN * len(steps) and np.median(misfits) > 0.1:
        whole[whole <= _LONGEST_PAUSE] = 1
    return np.append(0, whole - 1).astype(np.int64), uneven


def _warned(absent: Int[np.ndarray, " n"], uneven: int) -> Int[np.ndarray, " n"]:
    if uneven:
        taken = "count as whole steps, with gaps" if absent.any() else "each row counts as one step"
        warn(
            f"The times are unevenly spaced at {uneven} of {len(absent)} rows, but {taken}. "
            "Resample the series if that matters."
        )
    return absent


def continued(index: pd.Index, steps: int, num_absent: int = 0) -> pd.Index:
    """The next `steps` times after an increasing index.

    If `num_absent` times were counted within it, closed hours among them, they go on to count.
    """
    ruler = _ruler(index)
    if num_absent and num_absent > 2 * _gaps_in(ruler.ticks)[0].sum():
        ruler = _ruler(index, skips_closed=False)
    ahead = usual_step(np.diff(ruler.ticks)) * np.arange(1, steps + 1)
    if ruler.ticks.dtype.kind == "i":
        ahead = np.round(ahead).astype(np.int64)
    try:
        return ruler.after(ahead).rename(index.name)
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise ValueError(
            f"The calendar cannot go {steps:,} steps past {index[-1]} ({error}). Ask for fewer."
        ) from None


def _in_words(step: float, ruler: _Ruler, index: pd.Index) -> str:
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
    step = usual_step(np.diff(ruler.ticks))
    if index.dtype.kind in "if":
        # Years, perhaps with fractions. Row numbers pass through the same range, but start lower.
        is_years = index[0] >= 1500 and index[-1] <= 2200 and (step <= 1 or index.dtype.kind == "i")
        per_year = round(1 / step)
        return Calendar((per_year,) * (per_year > 1), per_year <= 24) if is_years else None
    if ruler.unit in ("month", "half-month"):
        lengths: list[float] = [12 if ruler.unit == "month" else 24]
    elif ruler.cycles:
        lengths = list(ruler.cycles)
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
    Otherwise, as when each series has its own day of the week, it is the usual distance between
    neighbouring rows of a series. With `skips_closed`, hours that never have a row are not time.

    Attributes:
        order: The rows, by series and then by time.
        step: The step, in words.
        distances: In steps, from each row in `order` to the next of its series, or else NaN.
        num_uneven: How many of the series that `calendar_of` was asked for are unevenly spaced.
    """

    def __init__(
        self, times: pd.Index, groups: Int[np.ndarray, " n"], skips_closed: bool = False
    ) -> None:
        self._ranks, self._times = times.factorize(sort=True)
        self.order = np.lexsort((self._ranks, groups))
        ranks, ruler = self._ranks[self.order], _ruler(self._times, skips_closed)
        goes_on = (np.diff(groups[self.order]) == 0) & (np.diff(ranks) > 0)
        absent, uneven = _gaps_in(ruler.ticks)
        self._places = np.cumsum(absent + 1)
        moves, counts = np.unique(np.diff(self._places[ranks])[goes_on], return_counts=True)
        self._is_grid = not uneven and 1 in moves and 2 * counts[0] >= counts.max()
        distances = np.diff(ruler.ticks[ranks])
        step = usual_step(np.diff(ruler.ticks))
        if goes_on.any() and not self._is_grid:
            step = usual_step(distances[goes_on], np.bincount(groups).max() > _SPAN)
        self.step, self.num_uneven = _in_words(step, ruler, self._times), 0
        self.distances = np.where(goes_on, distances / step, np.nan)
        self._futures: dict[tuple[bytes, int], pd.Index] = {}

    def absent_before(self) -> Int[np.ndarray, " n"]:
        """For the rows in `order`, how many of the table's steps are absent just before each."""
        goes_on, absent = np.append(False, self.distances > 0), np.zeros(len(self.order), np.int64)
        own, uneven = _gaps(self.distances[goes_on[1:]])
        absent[goes_on] = own[1:]
        return _warned(absent, uneven)

    def breaks(self) -> tuple[Bool[np.ndarray, " n-1"], float]:
        """Which `distances` are not one step, and the share that are no whole number of steps."""
        uneven = (_misfits(self.distances) > _TOLERANCE).sum() / max((self.distances > 0).sum(), 1)
        return ~(np.abs(self.distances - 1) <= _TOLERANCE), float(uneven)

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
        ruler = _ruler(index)
        absent, uneven = _gaps_in(ruler.ticks)
        self.num_uneven += bool(uneven)
        step = _in_words(usual_step(np.diff(ruler.ticks)), ruler, index)
        return step, absent, self._after(ranks, steps)

    def _keeps_to_grid(self, ranks: np.ndarray, moves: np.ndarray) -> bool:
        # Among days, months move by 30 and 31 places, which have no common divisor either.
        is_monthly = moves.min() > 12 and "month" in _ruler(self._times[ranks]).unit
        return np.gcd.reduce(moves) == 1 and not (is_monthly and "month" not in self.step)

    def _after(self, ranks: np.ndarray, steps: int) -> pd.Index:
        if (key := (ranks.tobytes(), steps)) not in self._futures:
            self._futures[key] = continued(self._times[ranks], steps) if steps else self._times[:0]
        return self._futures[key]
