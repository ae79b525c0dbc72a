"""The step of a time index: where it has gaps, and how it goes on."""

import calendar
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from pandas import offsets

from .._core import warn

_DAY, _HOUR = np.timedelta64(1, "D"), np.timedelta64(1, "h")
_DAYS_IN_MONTH = 365.25 / 12
_SHORTEST_ROTA = 18  # days that show which weekdays are off
_CHECKED_DATES = 240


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


def _usual_step(ticks: np.ndarray) -> np.ndarray:
    steps = np.sort(np.diff(ticks))
    return steps[(len(steps) - 1) // 2] if len(steps) else np.ones((), ticks.dtype)


def absent_before(index: pd.Index) -> Int[np.ndarray, " n"]:
    """How many times are absent just before each of an increasing index's own.

    The step is the median one, counted in months, working days or days where the dates suggest so.
    """
    absent, uneven = gaps_in(index)
    if uneven:
        warn(
            f"The times are unevenly spaced at {uneven} of {len(index)} rows, but each row counts "
            "as one step. Resample the series if that matters."
        )
    return absent


def gaps_in(index: pd.Index) -> tuple[Int[np.ndarray, " n"], int]:
    """`absent_before`, and how many rows lie no whole number of steps after the one before."""
    ticks = _ruler(index).ticks
    steps = np.diff(ticks) / _usual_step(ticks)
    whole = np.maximum(np.round(steps), 1)
    return np.append(0, whole - 1).astype(np.int64), int((np.abs(steps - whole) > 0.25).sum())


def continued(index: pd.Index, steps: int) -> pd.Index:
    """The next `steps` times after an increasing index."""
    ruler = _ruler(index)
    try:
        return ruler.after(_usual_step(ruler.ticks) * np.arange(1, steps + 1)).rename(index.name)
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise ValueError(
            f"The calendar cannot go {steps:,} steps past {index[-1]} ({error}). Ask for fewer."
        ) from None


def ticks_of(index: pd.Index) -> np.ndarray:
    """An increasing index as counts of its unit, such as months or working days."""
    return _ruler(index).ticks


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
        step = unit / _HOUR
        # An hour of few steps cannot be told from a harmonic of the day.
        lengths = [1, 24, 168, 8766] if step < 1 / 12 else [24, 168, 8766]
    periods = [round(float(length / step), 6) for length in lengths if length >= 2 * step]
    whole = tuple(int(period) if period.is_integer() else period for period in periods)
    return Calendar(whole, ruler.unit in ("month", "half-month"))
