"""A forecaster that has been fitted to a series."""

from typing import Any

import equinox as eqx
import numpy as np

from ..._core import count
from .forecast import Forecast, checked_level, checked_steps, make_forecast, warn_outside_range
from .history import History, as_history, matching_columns
from .host import one_blas_thread
from .model import SeriesModel


class FittedForecaster(eqx.Module):
    """What `Forecaster.fit` returns. It holds the rows it has seen, and `mk.save` can write it."""

    _model: SeriesModel
    _history: History

    @property
    def lags(self) -> int:
        """How many past rows each prediction uses."""
        return self._model.lags

    @property
    def kernel_weight(self) -> float:
        """The kernels' share in the blend for the series: 0 means the linear model alone."""
        weights = self._model.recipe.weights[..., : self._history.layout.num_series]
        return float(weights.sum(axis=(0, 1)).mean())

    def forecast(
        self,
        steps: int = 1,
        *,
        level: float = 0.9,
        series: Any = None,
        inputs: Any = None,
        num_paths: int = 2000,
        seed: int = 0,
    ) -> Forecast:
        """The next steps, from paths driven by the model's past errors at their local scale.

        Args:
            steps: How many steps to go.
            level: The chance that each step's interval should hold its value.
            series: Rows to go on from, in place of the last path that was fitted.
            inputs: The further columns of `series`.
            num_paths: How many paths to simulate.
            seed: Fixes the paths.
        """
        steps, level = checked_steps(steps), checked_level(level)
        num_paths, seed = count(num_paths, "num_paths"), count(seed, "seed", at_least=0)
        history = self._history
        if series is not None:
            given = as_history(series, inputs)
            values = matching_columns(given, history.layout)
            layout = given.layout.reordered(history.layout)
            history = History(values, given.absent, given.ticks, layout)
            warn_outside_range(self._history, values[-self.lags :], "latest rows")
        elif inputs is not None:
            raise ValueError(
                "inputs are the past values that go with series=. Their future is forecast too, "
                "and cannot be given."
            )
        with one_blas_thread():
            result = make_forecast(
                self._model, history, series is None, steps, level, num_paths, seed
            )
        warn_outside_range(
            self._history, np.reshape(np.asarray(result.mean), (steps, -1)), "steps ahead"
        )
        return result

    def update(self, series: Any, inputs: Any = None, *, refit: bool = True) -> "FittedForecaster":
        """A forecaster that has also seen the rows that follow, with the same lags and tuning.

        Args:
            series: The new rows alone, with a leading axis. An array continues the index.
            inputs: Their further columns, if the fit had any.
            refit: Whether to fit the coefficients again on all rows. Without it, which is far
                quicker, only the forecast's origin and the intervals move on.
        """
        start = len(self._history)
        history = self._history.extended(as_history(series, inputs))
        history.warn_of_faults(start)
        with one_blas_thread():
            return FittedForecaster(self._model.updated(history, start, refit), history)

    def __repr__(self) -> str:
        return (
            f"FittedForecaster(rows={len(self._history)}, lags={self.lags}, "
            f"kernel_weight={self.kernel_weight:.2f})"
        )
