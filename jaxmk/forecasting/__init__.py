"""Forecasts of real series, conditional moments, and filtering.

All of it computes in float64 whatever JAX's setting, and returns NumPy or pandas objects.
"""

from .conditional import (
    ConditionalExpectation,
    ConditionalMoments,
    NextStateProbabilities,
    fit_expectation,
    fit_moments,
    fit_probabilities,
)
from .filtering import FilterResult, LinearTransition, kalman_filter
from .series.backtest import Backtest
from .series.forecast import FittedForecaster, Forecast
from .series.forecast import checked_steps as checked_steps
from .series.forecaster import Forecaster

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "Backtest",
    "ConditionalExpectation",
    "ConditionalMoments",
    "FilterResult",
    "FittedForecaster",
    "Forecast",
    "Forecaster",
    "LinearTransition",
    "NextStateProbabilities",
    "fit_expectation",
    "fit_moments",
    "fit_probabilities",
    "kalman_filter",
]
