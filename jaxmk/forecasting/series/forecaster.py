"""`Forecaster`: the settings, and the calls that fit, backtest and forecast many series."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from types import EllipsisType
from typing import Any

import equinox as eqx
import pandas as pd

from ..._core import confidence_level, count, one_blas_thread, reporting_to
from .backtest import Backtest, held_out, late_rows, scored
from .forecast import FittedForecaster, Settings, checked_steps, choose_model, prepared
from .history import History, Table, as_history
from .long_table import Columns, backtest_groups, forecast_groups, read_long_table
from .seasons import Season, checked_season


class Forecaster(eqx.Module):
    """Forecasts a series from its own past, and scales and tunes itself.

    It has two models. The direct one corrects a seasonal exponential smoothing by kernel ridge
    regression, and the autoregression is least squares on the lags plus Gaussian kernels. Their
    errors in time order choose between them. It computes in float64 whatever JAX's setting, and is
    not for use under `jit`.

    Args:
        lags: How many past rows each prediction uses. By default it is chosen on the training rows.
            With `lags` and no season, the model is the autoregression.
        log: Whether to model the logarithm of a positive series. Results stay in original units.
        season: "auto" to find seasons from the calendar and the data; a period in steps, or several
            such as (24, 168); or None. The default is "auto", or None if `lags` is given.

    Examples:
        >>> fitted = mk.Forecaster(lags=9).fit(mk.tables.sunspots())
        >>> forecast = fitted.forecast(3)
        >>> forecast.mean.index.tolist(), forecast.paths.shape
        ([2009, 2010, 2011], (2000, 3))
        >>> mk.Forecaster().fit([10, 20, 40, 30] * 8).forecast(4).mean.round().tolist()
        [10.0, 20.0, 40.0, 30.0]
    """

    lags: int | None = eqx.field(static=True)
    log: bool = eqx.field(static=True)
    season: Season = eqx.field(static=True)

    def __init__(
        self,
        lags: int | None = None,
        *,
        log: bool = False,
        season: str | float | Sequence[float] | EllipsisType | None = ...,
    ) -> None:
        self.lags = None if lags is None else count(lags, "lags")
        self.log = bool(log)
        if isinstance(season, EllipsisType):
            season = "auto" if lags is None else None
        self.season = checked_season(season)

    @one_blas_thread()
    def fit(
        self, series: Any, inputs: Any = None, *, known: Table | None = None
    ) -> FittedForecaster:
        """Learn from all the rows.

        NaN, and times absent from a pandas index, break a path, with a warning that counts them.

        Args:
            series: An array of shape (T,) or (T, d), a Series or a DataFrame; or a list or a
                dictionary of such paths, of which forecasts continue the last.
            inputs: Further columns, with the same rows, whose past values help to predict.
            known: Columns whose future is known too, such as holidays or a weather forecast. With
                an index of times they may cover more rows than the series.
        """
        history, settings = self._read(series, inputs, known)
        return FittedForecaster(choose_model(*prepared(history, settings), settings), history)

    @one_blas_thread()
    def backtest(
        self,
        series: Any,
        inputs: Any = None,
        *,
        holdout: float = 0.25,
        horizon: int = 1,
        level: float = 0.9,
        known: Table | None = None,
    ) -> Backtest:
        """Fit and tune on the early rows, and predict each later one from its true past.

        Args:
            series: As for `fit`. Several paths count as their rows in the order given, unless
                their dates overlap: then all are cut at one date.
            inputs: As for `fit`.
            holdout: Of N rows, the last ceil(holdout × N) are held out.
            horizon: How many steps ahead each row is predicted.
            level: The chance that an interval should hold its value.
            known: As for `fit`. Each prediction is given their true values.
        """
        horizon, level = checked_steps(horizon, "horizon"), confidence_level(level)
        history, settings = self._read(series, inputs, known)
        is_late = late_rows(history, holdout, settings)
        result = held_out(history, settings, is_late, horizon, level)
        return scored([result], history.layout.index(history.ticks[result.rows]), horizon, level)

    @one_blas_thread()
    def forecast_many(
        self,
        table: pd.DataFrame,
        steps: int = 1,
        *,
        by: Hashable | None = None,
        time: Hashable | None = None,
        column: Hashable | None = None,
        inputs: Sequence[Hashable] = (),
        known: Sequence[Hashable] = (),
        level: float = 0.9,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> pd.DataFrame:
        """Forecast every series of a long or wide table, with one model that learns from all.

        A series that cannot be forecast is left out. A warning names it, and the result's
        `attrs["skipped"]` gives the cause for each.

        Args:
            table: One row for each series and time, in any order. Without `by`, one row for each
                time and one column for each series, beside any `inputs` and `known` that all share.
            steps: How many steps to go from each series' last row.
            by: The column that tells the series apart.
            time: The column of times. By default it is the only column of dates, an index of dates,
                or numbers with a name such as "year" or "ds". Without one, rows are in order.
            column: The values. It can be left out if only one other column holds numbers.
            inputs: Further columns whose past values help to predict.
            known: Columns whose future is known. Each series then ends in `steps` or more rows
                that hold them, and no value.
            level: The chance that an interval should hold its value.
            progress: Called with the name of a stage, its parts that are done and all its parts.

        Returns:
            The columns `by` (or "series"), "step", `time` (or "time"), "mean", "lower", "upper"
            and "median".
        """
        steps, level = checked_steps(steps), confidence_level(level)
        with nullcontext() if progress is None else reporting_to(progress):
            long = read_long_table(table, Columns(by, time, column, inputs, known), self.log, steps)
            return forecast_groups(long, self._settings(long.num_known, True), steps, level)

    @one_blas_thread()
    def backtest_many(
        self,
        table: pd.DataFrame,
        *,
        by: Hashable | None = None,
        time: Hashable | None = None,
        column: Hashable | None = None,
        inputs: Sequence[Hashable] = (),
        known: Sequence[Hashable] = (),
        holdout: float = 0.25,
        horizon: int = 1,
        level: float = 0.9,
    ) -> Backtest:
        """`backtest` for the model of `forecast_many`, with results indexed by series and time.

        With dates, all series are cut at one date, so that none shows the future of another.
        Without them, each holds out the same share of its rows.
        """
        horizon, level = checked_steps(horizon, "horizon"), confidence_level(level)
        long = read_long_table(table, Columns(by, time, column, inputs, known), self.log, 0)
        settings = self._settings(long.num_known, True)
        return backtest_groups(long, settings, holdout, horizon, level)

    def _read(self, series: Table, inputs: Table, known: Table | None) -> tuple[History, Settings]:
        history, num_known = as_history(series, inputs, known)
        history.warn_of_faults()
        return history, self._settings(num_known, False)

    def _settings(self, num_known: int, is_table: bool) -> Settings:
        return Settings(self.lags, self.log, self.season, num_known, is_table)
