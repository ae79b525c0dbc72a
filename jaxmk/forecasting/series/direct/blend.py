"""The direct models of one column, weighed by their errors in time order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ..host import Matrix, evenly
from .anchored import Anchored, fit_anchored, training_origins
from .lagged import FEWEST_ORIGINS, Lagged, fit_lagged, usable_origins
from .panel import Panel, Rows, present_mean
from .structure import Prediction, Steps, Structure

_MOST_ERRORS = 60_000  # origins × steps
_ENOUGH_ORIGINS = 1000
_LATE_SHARE = 0.25
_FIRST_SPREAD = 0.2  # as a share of the value
_SHORTEST_FOR_LAGGED = 200  # rows of a typical path


class Blend(eqx.Module):
    """A weighted mean of models, of which the first is anchored on the series itself.

    Attributes:
        errors: From past origins to each step of the reach, over the anchors' spread.
    """

    models: tuple[Anchored | Lagged, ...]
    weights: Float[np.ndarray, " models"]
    errors: Float[np.ndarray, "origins reach"]

    def predict(
        self, structure: Structure, panel: Panel, origins: Rows, steps: Steps
    ) -> Prediction:
        """From observed rows of a filled panel."""
        results = [model.predict(structure, panel, origins, steps) for model in self.models]
        spread = _spread(self.models, results, structure, panel.ages(origins))
        return Prediction(_mean(results, self.weights), spread)

    def kernel_weight(self) -> float:
        """The share of the models that have a Gaussian kernel."""
        kernels = [m.context if isinstance(m, Anchored) else m.correction for m in self.models]
        return float(self.weights @ [kernel is not None for kernel in kernels])

    def updated(self, structure: Structure, panel: Panel, start: int, refit: bool) -> "Blend":
        """After the rows from `start` on, with the same weights."""
        filled, origins = panel.filled(structure.period), training_origins(structure, panel)
        origins = origins[origins >= start - structure.reach][-_MOST_ERRORS // structure.reach :]
        errors = self.errors
        if len(origins):
            actual = panel.at(origins, structure.steps)
            actual[origins[:, None] + structure.steps < start] = np.nan
            new = _scaled(actual, self.predict(structure, filled, origins, structure.steps))
            errors = np.vstack([errors, new])[-_MOST_ERRORS // structure.reach :]
        return replace(self.refitted(structure, filled) if refit else self, errors=errors)

    def refitted(self, structure: Structure, panel: Panel) -> "Blend":
        """With the models that have a share in the mean fitted to a filled panel."""
        models = (
            model.refitted(structure, panel) if weight else model
            for model, weight in zip(self.models, self.weights, strict=True)
        )
        return replace(self, models=tuple(models))


class Trial(NamedTuple):
    """A blend before its last fit, and its errors from some origins.

    Attributes:
        is_late: The rows that it has not seen.
    """

    blend: Blend
    is_late: Bool[np.ndarray, " n"]
    origins: Rows
    errors: Float[np.ndarray, "origins reach"]

    def finished(self, structure: Structure, panel: Panel) -> Blend:
        """The blend, fitted to all rows."""
        if not self.is_late.any():
            return self.blend
        return self.blend.refitted(structure, panel.filled(structure.period))


def try_blend(structure: Structure, panel: Panel, may_log: bool, hold_out: bool) -> Trial:
    """Fit the models that suit the panel, and weigh them.

    The anchored ones are too stiff to flatter themselves, so their own rows can judge them. Beside
    a lagged model, or with `hold_out`, all are judged on the late rows of each path instead.
    """
    is_late = panel.late_rows(_LATE_SHARE)
    early, counts = panel.hiding(is_late), panel.counts()
    is_long = (
        bool(structure.seasons or structure.num_known)
        and counts @ counts >= _SHORTEST_FOR_LAGGED * counts.sum()
        and len(usable_origins(structure, early)) >= FEWEST_ORIGINS
    )
    origins = training_origins(structure, panel)
    if is_long or hold_out:
        origins = origins[is_late[origins + 1]]
    else:
        early, is_late = panel, np.zeros_like(is_late)
    early = early.filled(structure.period)
    models: list[Anchored | Lagged] = [fit_anchored(structure, early, False)]
    if may_log and np.mean(panel.values[panel.is_seen, 0] > 0) > 0.8:
        models.append(fit_anchored(structure, early, True))
    if is_long:
        models.append(fit_lagged(structure, early))
    if (has_indices := panel.ages(origins) >= 2 * structure.period).any():
        origins = origins[has_indices]
    if len(origins) > _ENOUGH_ORIGINS:
        # Errors from the first rows of a path are larger than a forecast from its end will make.
        origins = origins[2 * panel.ages(origins) >= panel.remaining(origins)]
    origins = origins[evenly(len(origins), _MOST_ERRORS // structure.reach)]
    weights, actual = np.full(len(models), 1 / len(models)), panel.at(origins, structure.steps)
    if not len(origins):
        return Trial(Blend(tuple(models), weights, actual), is_late, origins, actual)
    filled = replace(panel.filled(structure.period), has_hindsight=not is_late.any())
    results = [model.predict(structure, filled, origins, structure.steps) for model in models]
    # A model that has no forecast from any of these origins cannot be judged.
    judged = [k for k, each in enumerate(results) if k == 0 or np.isfinite(each.center).any()]
    models, results = [models[k] for k in judged], [results[k] for k in judged]
    spread = _spread(models, results, structure, panel.ages(origins))
    weights = _weigh([_scaled(actual, Prediction(r.center, spread)) for r in results], len(origins))
    mixed = Prediction(_mean(results, weights), spread)
    # The anchored models give the spread, even without a share in the mean.
    kept = [k for k, model in enumerate(models) if weights[k] > 0 or isinstance(model, Anchored)]
    blend = Blend(tuple(models[k] for k in kept), weights[kept], _scaled(actual, mixed))
    return Trial(blend, is_late, origins, actual - mixed.center)


def _mean(results: list[Prediction], weights: Float[np.ndarray, " models"]) -> Matrix:
    """Where a model has no forecast, the first one's stands in."""
    centers = np.stack([result.center for result in results])
    changes = np.where(np.isfinite(centers), centers - centers[0], 0)
    return centers[0] + np.tensordot(weights, changes, 1)


def _spread(
    models: Sequence[Anchored | Lagged], results: list[Prediction], structure: Structure, ages: Rows
) -> Matrix:
    """The geometric mean of the anchored models' spreads, which follows a level that has grown."""
    spread = results[0].spread
    for model, result in zip(models[1:], results[1:], strict=True):
        if isinstance(model, Anchored):
            is_usable = np.isfinite(result.center[:, :1] + result.spread)
            spread = np.where(is_usable, np.sqrt(spread) * np.sqrt(result.spread), spread)
    # One value shows no spread, and an interval of no width would pass for certainty.
    guess = np.abs(results[0].center[:, :1]) * _FIRST_SPREAD * np.sqrt(structure.steps)
    return np.where(ages[:, None] == 1, guess, spread)


def _scaled(actual: Matrix, prediction: Prediction) -> Matrix:
    """After a flat window there is no spread to measure an error by."""
    return (actual - prediction.center) / np.where(prediction.spread > 0, prediction.spread, np.nan)


def _weigh(errors: list[Matrix], num_origins: int) -> Float[np.ndarray, " models"]:
    """A tempered likelihood of the absolute errors. Models that are close get equal shares."""
    own = np.minimum(np.abs(errors), 10).reshape(len(errors), -1)
    first = np.where(np.isnan(own), np.nan, own[0])  # wherever each model has a forecast
    sizes = (present_mean(own) + 1e-12) / (present_mean(first) + 1e-12)
    weights = (sizes.min() / sizes) ** np.clip(num_origins / 20, 2, 10)
    weights[weights < 0.03] = 0
    return weights / weights.sum()
