"""A forecaster that has been fitted to a series."""

from typing import Any

import equinox as eqx
import numpy as np

from ..._core import count
from .choice import Model
from .direct.model import DirectModel
from .forecast import (
    Forecast,
    checked_level,
    checked_steps,
    direct_forecast,
    require_room,
    simulated_forecast,
    warn_outside_range,
)
from .history import History, Table, as_history, matching_columns
from .host import one_blas_thread
from .known import require_known, split_known, with_future, with_known
from .seasons import Periods


class FittedForecaster(eqx.Module):
    """What `Forecaster.fit` returns. It holds the rows it has seen, and `mk.save` can write it."""

    _model: Model
    _history: History

    @property
    def lags(self) -> int:
        """How many past rows each prediction uses."""
        return self._model.lags

    @property
    def method(self) -> str:
        """The model that was chosen: "direct" or "autoregression"."""
        return "direct" if isinstance(self._model, DirectModel) else "autoregression"

    @property
    def seasons(self) -> Periods:
        """The periods that the model uses, in steps."""
        return self._model.structure.seasons if isinstance(self._model, DirectModel) else ()

    @property
    def _num_known(self) -> int:
        return self._model.structure.num_known if isinstance(self._model, DirectModel) else 0

    @property
    def kernel_weight(self) -> float:
        """The Gaussian kernels' share in the blend for the series: 0 means linear models alone."""
        if isinstance(self._model, DirectModel):
            return float(np.mean([blend.kernel_weight() for blend in self._model.blends]))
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
        known: Table | None = None,
    ) -> Forecast:
        """The next steps, from paths driven by the model's past errors at their local scale.

        Args:
            steps: How many steps to go.
            level: The chance that each step's interval should hold its value.
            series: Rows to go on from, in place of the last path that was fitted.
            inputs: The further columns of `series`.
            num_paths: How many paths to simulate.
            seed: Fixes the paths.
            known: The known inputs at those steps, if the fit had any; with `series`, at its rows
                and then at those steps. With an index of times it may cover more.
        """
        steps, level = checked_steps(steps), checked_level(level)
        num_paths, seed = count(num_paths, "num_paths"), count(seed, "seed", at_least=0)
        model, history = self._model, self._history
        require_room(steps, num_paths, model.lags, history.values.shape[1])
        require_known(self._num_known, known)
        if series is not None:
            given = as_history(series, inputs)
            if known is not None:
                past, known = split_known(given, known, steps)
                given = with_known(given.last_path(), None, past)[0]
            values = matching_columns(given, history.layout)
            layout = given.layout.reordered(history.layout)
            history = History(values, given.absent, given.ticks, layout)
        elif inputs is not None:
            raise ValueError(
                "inputs are the past values that go with series=. For inputs whose future is "
                "known, give known= to fit and to forecast."
            )
        if isinstance(model, DirectModel):
            history = history.last_path()
            if known is not None:
                history = with_future(history, self._num_known, known, steps)
            with one_blas_thread():
                return direct_forecast(model, history, steps, level, num_paths, seed)
        if series is not None:
            warn_outside_range(self._history, history.values[-self.lags :], "latest rows")
        with one_blas_thread():
            result = simulated_forecast(
                model, history, series is None, steps, level, num_paths, seed
            )
        warn_outside_range(
            self._history, np.reshape(np.asarray(result.mean), (steps, -1)), "steps ahead"
        )
        return result

    def update(
        self, series: Any, inputs: Any = None, *, refit: bool = True, known: Table | None = None
    ) -> "FittedForecaster":
        """A forecaster that has also seen the rows that follow, with the same lags and tuning.

        Args:
            series: The new rows alone, with a leading axis. An array continues the index.
            inputs: Their further columns, if the fit had any.
            refit: Whether to fit the coefficients again on all rows. Without it, which is far
                quicker, only the forecast's origin and the intervals move on.
            known: Their known inputs, if the fit had any.
        """
        start = len(self._history)
        require_known(self._num_known, known)
        history = self._history.extended(with_known(as_history(series, inputs), series, known)[0])
        history.warn_of_faults(start)
        with one_blas_thread():
            return FittedForecaster(self._model.updated(history, start, refit), history)

    def __repr__(self) -> str:
        seasons = f"seasons={self.seasons}, " if self.seasons else ""
        return (
            f"FittedForecaster(rows={len(self._history)}, lags={self.lags}, {seasons}"
            f"kernel_weight={self.kernel_weight:.2f})"
        )
