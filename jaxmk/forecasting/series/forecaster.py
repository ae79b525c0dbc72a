"""The forecaster's settings."""

from typing import Any

import equinox as eqx

from ..._core import count
from .backtest import Backtest, run_backtest
from .fitted import FittedForecaster
from .forecast import checked_level, checked_steps
from .history import as_history
from .host import one_blas_thread
from .model import fit_model


class Forecaster(eqx.Module):
    """Forecasts a series from its own past, and scales and tunes itself.

    The model is least squares on the lags, plus a blend of Gaussian kernel ridge regressions on its
    residuals, weighed by their errors from rolling origins. It computes in float64 whatever JAX's
    setting, and is not for use under `jit`.

    Args:
        lags: How many past rows each prediction uses. By default it is chosen on the training rows.
        log: Whether to model the logarithm of a positive series. Results stay in original units.

    Examples:
        >>> fitted = mk.Forecaster(lags=9).fit(mk.tables.sunspots())
        >>> forecast = fitted.forecast(3)
        >>> forecast.mean.index.tolist(), forecast.paths.shape
        ([2009, 2010, 2011], (2000, 3))
    """

    lags: int | None = eqx.field(static=True)
    log: bool = eqx.field(static=True)

    def __init__(self, lags: int | None = None, *, log: bool = False) -> None:
        self.lags = None if lags is None else count(lags, "lags")
        self.log = bool(log)

    def fit(self, series: Any, inputs: Any = None) -> FittedForecaster:
        """Learn from all the rows.

        NaN, and times absent from a pandas index, break a path, with a warning that counts them.

        Args:
            series: An array of shape (T,) or (T, d), a Series or a DataFrame; or a list of such
                paths, of which forecasts continue the last.
            inputs: Further columns, with the same rows, whose past values help to predict. Several
                steps ahead they are forecast too.
        """
        history = as_history(series, inputs)
        history.warn_of_faults()
        with one_blas_thread():
            return FittedForecaster(fit_model(history, self.lags, self.log), history)

    def backtest(
        self,
        series: Any,
        inputs: Any = None,
        *,
        holdout: float = 0.25,
        horizon: int = 1,
        level: float = 0.9,
    ) -> Backtest:
        """Fit and tune on the early rows, and predict each later one from its true past.

        Args:
            series: As for `fit`. Several paths count as their rows in the order given.
            inputs: As for `fit`.
            holdout: Of N rows, the last ceil(holdout × N) are held out.
            horizon: How many steps ahead each row is predicted.
            level: The chance that an interval should hold its value.
        """
        horizon, level = checked_steps(horizon, "horizon"), checked_level(level)
        history = as_history(series, inputs)
        history.warn_of_faults()
        with one_blas_thread():
            return run_backtest(history, self.lags, self.log, holdout, horizon, level)
