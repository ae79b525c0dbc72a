"""Forecasts of real series, conditional moments, and filtering. All of it computes in float64."""

from .series.backtest import Backtest
from .series.fitted import FittedForecaster
from .series.forecast import Forecast
from .series.forecaster import Forecaster

__all__ = ["Backtest", "FittedForecaster", "Forecast", "Forecaster"]
