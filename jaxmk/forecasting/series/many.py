"""Forecasts and backtests of all the series of a long table."""

import numpy as np
import pandas as pd

from ..._core import warn
from .backtest import Backtest, HeldOut, held_out, late_rows, scored
from .choice import FEWEST_TO_LEARN, Settings, choose_model
from .direct.model import DirectModel
from .forecast import MAX_PATH_VALUES
from .long_table import LongTable, Series

_MOST_ROWS = MAX_PATH_VALUES // 10  # series × steps


def forecast_groups(table: LongTable, settings: Settings, steps: int, level: float) -> pd.DataFrame:
    """The long table of forecasts, with the series in their first order."""
    every = [series for group in table.groups for series in group]
    if len(every) * steps > _MOST_ROWS:
        raise ValueError(
            f"{steps:,} steps of {len(every):,} series are past the limit of {_MOST_ROWS:,} "
            "forecasts. Ask for fewer."
        )
    if short := [s.number for s in every if np.isfinite(s.values[:, 0]).sum() < FEWEST_TO_LEARN]:
        warn(
            f"{len(short):,} series have fewer than {FEWEST_TO_LEARN} values, so their intervals "
            f"are a rough guess: {table.named(short)}."
        )
    parts = np.hstack([_forecast(table, group, settings, steps, level) for group in table.groups])
    order = np.argsort([series.number for series in every])
    times = table.layout.index(np.concatenate([every[k].future_ticks for k in order]))
    labels = table.labels[[every[k].number for k in order]].repeat(steps)
    columns = {labels.name: labels, "step": np.tile(np.arange(1, steps + 1), len(every))}
    results = zip(("mean", "lower", "upper"), parts[:, order].reshape(3, -1), strict=True)
    frame = pd.DataFrame(columns | {times.name: times} | dict(results))
    names = table.labels.tolist()
    frame.attrs["skipped"] = {names[k]: cause for k, cause in sorted(table.skipped.items())}
    frame.attrs |= {"column": table.layout.names[0], "level": level}
    return frame


def _forecast(
    table: LongTable, group: list[Series], settings: Settings, steps: int, level: float
) -> np.ndarray:
    """The mean and both ends, of shape (3, series, steps)."""
    history = table.history(group)
    model = choose_model(history, settings)
    assert isinstance(model, DirectModel)
    panel, rows = model.panel(history, steps)
    ends = rows[np.cumsum([len(series.ticks) for series in group]) - 1]
    if table.num_known:
        future = np.stack([series.future_values[:, panel.known] for series in group])
        panel.values[ends[:, None] + np.arange(1, steps + 1), panel.known.start :] = future
    seen = np.flatnonzero(panel.is_seen)
    origins = seen[np.searchsorted(seen, ends, "right") - 1]
    results = np.empty((3, len(group), steps))
    # A series whose last values are missing goes on from further back.
    for delay in np.unique(ends - origins):
        own = ends - origins == delay
        outlook = model.outlook(0, panel, origins[own], delay + np.arange(1, steps + 1))
        results[:, own] = [outlook.mean(), *outlook.ends(level)]
    return results


def backtest_groups(
    table: LongTable, settings: Settings, holdout: float, horizon: int, level: float
) -> Backtest:
    """Each group is cut on its own, as no other learns from it, and the scores are pooled."""
    results: list[HeldOut] = []
    numbers, ticks = [], []
    for group in sorted(table.groups, key=len, reverse=True):
        history = table.history(group)
        is_late = late_rows(history, holdout, settings)
        if results and is_late.all():
            continue
        result = held_out(history, settings, is_late, horizon, level, may_be_empty=bool(results))
        owners = np.repeat([s.number for s in group], [len(s.ticks) for s in group])
        results.append(result)
        numbers.append(owners[result.rows])
        ticks.append(history.ticks[result.rows])
    levels = [table.labels[np.concatenate(numbers)], table.layout.index(np.concatenate(ticks))]
    return scored(results, pd.MultiIndex.from_arrays(levels), horizon, level)
