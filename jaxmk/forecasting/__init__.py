"""Forecasts of real series, conditional moments, and filtering.

All of it computes in float64 whatever JAX's setting, and returns NumPy or pandas objects.
"""

from .filtering import FilterResult, LinearTransition, kalman_filter
from .moments import ConditionalMoments, fit_moments
from .observables import (
    ConditionalExpectation,
    NextStateProbabilities,
    fit_expectation,
    fit_probabilities,
)
from .series.backtest import Backtest
from .series.fitted import FittedForecaster
from .series.forecast import Forecast
from .series.forecast import checked_level as checked_level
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
