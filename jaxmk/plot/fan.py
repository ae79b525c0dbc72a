"""The fan charts of a forecast and of a free run."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from .._core import printable

_FORECAST, _HELD_OUT = "#1f5fa8", "#c8641b"
_OBSERVED: dict[str, Any] = {"color": "#222222", "lw": 1, "ms": 3, "label": "observed"}
_INNER_LEVELS = (0.8, 0.5)
_MOST_PANELS = 12
_MOST_RUN_ROWS = 2000


def fan_chart(forecast: Any, series: Any = None, backtest: Any = None) -> Figure:
    """A forecast's mean, its intervals and a few of its paths, one panel for each column.

    Args:
        forecast: From `FittedForecaster.forecast`; or from `Forecaster.forecast_many`, for one
            panel for each of the first 12 series.
        series: The path, or the table, that the forecast continues. Its last rows are drawn.
        backtest: From `Forecaster.backtest` on that series. Its predictions are drawn over them.
    """
    if isinstance(forecast, pd.DataFrame):
        return _table_chart(forecast, series)
    steps, times = len(forecast.index), _times(forecast.index)
    mean, lower, upper = (np.c_[v] for v in (forecast.mean, forecast.lower, forecast.upper))
    paths = forecast.paths.reshape(len(forecast.paths), *mean.shape)
    past = None if series is None else _last_rows(series, steps)
    figure = Figure(figsize=(9, 1.4 + 3 * mean.shape[1]), layout="constrained")
    panels = figure.subplots(mean.shape[1], sharex=True, squeeze=False)[:, 0]
    for k, (axes, name) in enumerate(zip(panels, _names(forecast.mean), strict=True)):
        if past is not None:
            values = past.iloc[:, k].to_numpy(float, na_value=np.nan)
            axes.plot(_times(past.index), values, ".-", **_OBSERVED)
            if backtest is not None:
                _draw_backtest(axes, backtest, k, past.index)
        _band(axes, times, lower[:, k], upper[:, k], 0.16, f"{100 * forecast.level:g}% interval")
        inner = [level for level in _INNER_LEVELS if level < forecast.level]
        for shade, level in enumerate(inner, start=1):
            ends = np.quantile(paths[:, :, k], [(1 - level) / 2, (1 + level) / 2], axis=0)
            _band(axes, times, ends[0], ends[1], 0.14 + 0.07 * shade, f"{100 * level:g}%")
        axes.plot(times, paths[:3, :, k].T, color=_FORECAST, lw=0.5, alpha=0.5)
        axes.plot(times, mean[:, k], ".-", color=_FORECAST, lw=2, label="forecast")
        axes.set_ylabel(printable(name), parse_math=False)
        _style(axes, times, most_ticks=11)
    panels[-1].set_xlabel(printable(forecast.index.name or "time"), parse_math=False)
    return _with_legend(figure)


def run_chart(runs: pd.DataFrame) -> Figure:
    """Free runs beside the measured outputs, with their band and the linear model's runs.

    Each output has a panel for its values and one for the errors, over at most 2,000 rows.

    Args:
        runs: The table that `jaxmk identify --csv` writes, with the columns record, row, output,
            actual, run, lower, upper and linear. Lines break where rows do not follow each other.
    """
    groups = runs.groupby("output", sort=False)
    figure = Figure(figsize=(10, 1 + 3.6 * len(groups)), layout="constrained")
    panels = figure.subplots(2 * len(groups), sharex=True, height_ratios=[2, 1] * len(groups))
    for (name, rows), pair in zip(groups, panels.reshape(-1, 2), strict=True):
        own = rows.head(_MOST_RUN_ROWS)
        # A blank row breaks the lines wherever one run ends and another begins.
        begins = own["record"].diff().ne(0) | own["row"].diff().ne(1)
        places = np.arange(len(own)) + begins.cumsum()
        size, times = len(own), np.arange(1, places.max() + 1)
        own = own.set_axis(places).reindex(times)
        for axes, base, label in zip(
            pair, (0, own["actual"]), (printable(name), "error"), strict=True
        ):
            _band(axes, times, own["lower"] - base, own["upper"] - base, 0.2, "90% of the runs")
            axes.plot(times, own["actual"] - base, **_OBSERVED)
            axes.plot(times, own["linear"] - base, color=_HELD_OUT, lw=0.8, label="linear model")
            axes.plot(times, own["run"] - base, color=_FORECAST, lw=1.2, label="free run")
            axes.set_ylabel(label, parse_math=False)
            _style(axes, times, most_ticks=11)
    panels[-1].set_xlabel("held-out row" + f" (of {len(rows):,})" * (len(rows) > size))
    return _with_legend(figure)


def _table_chart(forecasts: pd.DataFrame, table: pd.DataFrame | None) -> Figure:
    (by, _, time), column = forecasts.columns[:3], forecasts.attrs["column"]
    forecasts, level = forecasts.set_index(time), forecasts.attrs["level"]
    names = forecasts[by].unique()
    shown = names[:_MOST_PANELS]
    columns = 1 + (len(shown) > 3) + (len(shown) > 8)
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(7 + 2 * columns, 1 + 2.3 * rows), layout="constrained")
    for number, name in enumerate(shown, start=1):
        axes, own = figure.add_subplot(rows, columns, number), forecasts[forecasts[by] == name]
        if table is not None:
            is_wide = name in table and column not in table
            whole = table if is_wide else table[table[by] == name]
            whole = _indexed_like(own.index, whole, is_wide)
            past = _last_rows(whole[name if is_wide else column], len(own))
            axes.plot(_times(past.index), past.to_numpy(float, na_value=np.nan), ".-", **_OBSERVED)
        times = _times(own.index)
        _band(axes, times, own["lower"], own["upper"], 0.2, f"{100 * level:g}% interval")
        axes.plot(times, own["mean"].to_numpy(), ".-", color=_FORECAST, lw=1.5, label="forecast")
        axes.set_title(printable(name)[:40], parse_math=False, loc="left", size="medium")
        _style(axes, times, most_ticks=7)
    figure.supylabel(printable(column), parse_math=False, size="medium")
    if len(names) > len(shown):
        figure.supxlabel(f"The first {len(shown)} of {len(names):,} series", size="medium")
    return _with_legend(figure)


def _indexed_like(future: pd.Index, rows: pd.DataFrame, is_wide: bool) -> pd.DataFrame:
    """One series' rows by their times, which are a column, the index or the rows' own numbers."""
    times = pd.Index(rows[future.name]) if future.name in rows else rows.index
    if isinstance(future, pd.DatetimeIndex):
        return rows.set_axis(pd.DatetimeIndex(times))
    is_counted = future.name not in rows and future.dtype.kind == "i" and not is_wide
    return rows.set_axis(pd.RangeIndex(1, len(rows) + 1) if is_counted else times)


def _style(axes: Axes, times: np.ndarray, most_ticks: int) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    if times.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=most_ticks)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=6, frameon=False)
    return figure


def _band(
    axes: Any, times: np.ndarray, lower: np.ndarray, upper: np.ndarray, alpha: float, label: str
) -> None:
    if len(times) == 1:  # an area over one time has no width
        axes.vlines(times, lower, upper, color=_FORECAST, alpha=alpha, lw=8, label=label)
    else:
        axes.fill_between(times, lower, upper, color=_FORECAST, alpha=alpha, lw=0, label=label)


def _draw_backtest(axes: Any, backtest: Any, column: int, shown: pd.Index) -> None:
    mean, lower, upper = (
        pd.Series(np.c_[values][:, column], backtest.index).reindex(shown).to_numpy()
        for values in (backtest.mean, backtest.lower, backtest.upper)
    )
    axes.fill_between(_times(shown), lower, upper, color=_HELD_OUT, alpha=0.16, lw=0)
    axes.plot(_times(shown), mean, color=_HELD_OUT, lw=1, label="predicted when held out")


def _last_rows(series: Any, steps: int) -> pd.DataFrame:
    is_pandas = isinstance(series, pd.Series | pd.DataFrame)
    frame = pd.DataFrame(series if is_pandas else np.asarray(series))
    return frame.sort_index().tail(max(60, 4 * steps))


def _names(values: Any) -> list[str]:
    if np.ndim(values) == 1:
        return [str(getattr(values, "name", None) or "value")]
    return [str(name) for name in pd.DataFrame(values).columns]


def _times(index: pd.Index) -> np.ndarray:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    return (index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index).to_numpy()
