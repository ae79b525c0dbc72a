"""The step of a time index: where it has gaps, and how it goes on."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Int

# The rows' times in some unit, and the map from offsets after the last row back to an index.
_Ruler: TypeAlias = tuple[np.ndarray, Callable[[np.ndarray], pd.Index]]


def _date_ruler(dates: pd.DatetimeIndex) -> _Ruler:
    last, local = dates[-1], dates.tz_localize(None).to_numpy()
    days = local.astype("datetime64[D]")
    shortest = np.diff(days).min().astype(int) if len(days) > 1 else 1
    if shortest >= 28 or (shortest >= 25 and len(set(np.diff(days))) > 2):
        months = local.astype("datetime64[M]").astype(np.int64)
        if np.diff(months).all():
            offset = pd.offsets.MonthEnd if dates.is_month_end.all() else _months
            return months, lambda ahead: pd.DatetimeIndex([last + offset(int(k)) for k in ahead])
    if shortest == 1 and len(days) > 7 and np.is_busday(days).all():
        weekdays = np.busday_count(days[0], days)
        return weekdays, lambda ahead: pd.DatetimeIndex([last + pd.offsets.BDay(k) for k in ahead])
    if shortest >= 1 and np.ptp(local - days) == np.timedelta64(0, "s"):
        return days.astype(np.int64), lambda ahead: pd.DatetimeIndex(
            [last + pd.DateOffset(days=int(k)) for k in ahead]
        )
    return dates.asi8, lambda ahead: last + pd.to_timedelta(ahead, unit=dates.unit)


def _months(count: int) -> pd.DateOffset:
    return pd.DateOffset(months=count)


def _ruler(index: pd.Index) -> _Ruler:
    if isinstance(index, pd.DatetimeIndex):
        return _date_ruler(index)
    if isinstance(index, pd.PeriodIndex):
        return index.asi8, lambda ahead: pd.PeriodIndex.from_ordinals(
            index[-1].ordinal + ahead, freq=index.freq
        )
    return index.to_numpy(), lambda ahead: pd.Index(index.to_numpy()[-1] + ahead)


def _usual_step(ticks: np.ndarray) -> np.ndarray:
    steps = np.sort(np.diff(ticks))
    return steps[(len(steps) - 1) // 2] if len(steps) else np.ones((), ticks.dtype)


def absent_before(index: pd.Index) -> Int[np.ndarray, " n"]:
    """How many times are absent just before each of an increasing index's own.

    The step is the median one, counted in months, weekdays or days where the dates suggest so.
    """
    ticks, _ = _ruler(index)
    steps = np.diff(ticks) / _usual_step(ticks)
    if uneven := int((np.abs(steps - np.maximum(np.round(steps), 1)) > 0.25).sum()):
        warnings.warn(
            f"The times are unevenly spaced at {uneven} of {len(index)} rows, but each row counts "
            "as one step. Resample the series if that matters.",
            stacklevel=3,
        )
    return np.concatenate([[0], np.maximum(np.round(steps) - 1, 0)]).astype(np.int64)


def continued(index: pd.Index, steps: int) -> pd.Index:
    """The next `steps` times after an increasing index."""
    ticks, after = _ruler(index)
    return after(_usual_step(ticks) * np.arange(1, steps + 1)).rename(index.name)
