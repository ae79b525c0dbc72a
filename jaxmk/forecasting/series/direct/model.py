"""The direct model: for each column a blend of forecasts, and the law of its errors.

The anchored, lagged and iterated models are weighed by their errors in time order. Those errors,
in units of the anchor's spread, also give the intervals and the paths.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from ..history import History
from ..regression import Matrix, thinned
from ..spread import as_shocks
from ..support import before_launch, exponential, floors_at, holding_zero, is_often_zero, logged
from .anchored import Anchored, fit_anchored, training_origins
from .iterated import Iterated, plan_iterated
from .lagged import FEWEST_ORIGINS, Lagged, fit_lagged, usable_origins
from .panel import Panel, Prediction, Rows, Steps, Structure, as_panel, marks_of, present_mean

Member: TypeAlias = Anchored | Lagged | Iterated
Ticks = Int[np.ndarray, "paths steps"]

_MOST_ERRORS = 60_000  # origins × steps
_ENOUGH_ORIGINS = 1000
_LATE_SHARE = 0.25
_FIRST_SPREAD = 0.2  # as a share of the value
_SHORTEST_FOR_LAGGED, _SHORTEST_FOR_ITERATED = 200, 300  # rows of a typical path
# The iterated model is judged by fits to fewer and older rows than it will have, against several
# models that are alike. Without this allowance the blend lost to it on hourly series.
_STALE = 0.85
_SKEWED = 0.25  # the gap between the logarithms of the arithmetic and the geometric mean

# The normal scores at which quantiles are kept.
_SCORES = np.linspace(-4, 4, 161)
_SHARES = np.array([NormalDist().cdf(score) for score in _SCORES])
# Before any error is seen, tails are heavier than normal: ±1.9 holds 90%.
_PRIOR = 1.08 * _SCORES * (1 + _SCORES**2 / 40)
_PRIOR_SIZE = float(np.abs(_PRIOR) @ np.gradient(_SHARES))
_PRIOR_ERRORS = 30
_LARGEST = 20.0


class Blend(eqx.Module):
    """A weighted mean of models, of which the first is anchored on the series itself.

    Attributes:
        errors: From past origins to each step of the reach, over the anchors' spread.
        shortfall: The share by which expectations of noisy series fell short, as the corrections
            aim at the absolute error. It is None in a file of format 2, whose errors are taken
            from the centre and not from the expectation, and grow past the reach by a power law.
    """

    models: tuple[Member, ...]
    weights: Float[np.ndarray, " models"]
    errors: Float[np.ndarray, "origins reach"]
    shortfall: float | None = 0.0

    def predict(
        self, structure: Structure, panel: Panel, origins: Rows, steps: Steps
    ) -> Prediction:
        """The weighted mean of the models' forecasts from observed rows of a filled panel."""
        results = [model.predict(structure, panel, origins, steps) for model in self.models]
        mixed = _mixed(self.models, results, self.weights, panel.ages(origins))
        return (
            mixed._replace(skew=0.0) if self.shortfall is None else _raised(mixed, self.shortfall)
        )

    def kernel_weight(self) -> float:
        """The share of the models that have a Gaussian kernel."""
        kernels = [
            getattr(m, "context", None) or getattr(m, "correction", None) for m in self.models
        ]
        return float(self.weights @ [kernel is not None for kernel in kernels])

    def updated(self, structure: Structure, panel: Panel, start: int, refit: bool) -> "Blend":
        """The blend after the rows from `start` on, with the same weights."""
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
        """The blend with each model that has a share in the mean fitted to a filled panel."""
        models = list(self.models)
        for k in np.flatnonzero(self.weights):
            if isinstance(model := models[k], Anchored):
                models[k] = fit_anchored(structure, panel, model.is_logged)
            elif isinstance(model, Lagged):
                models[k] = fit_lagged(structure, panel)
        return replace(self, models=tuple(models))


class TestedBlend(NamedTuple):
    """A blend before its last fit, and its errors from some origins.

    Attributes:
        is_late: The rows that it has not seen.
    """

    blend: Blend
    structure: Structure
    panel: Panel
    is_late: Bool[np.ndarray, " n"]
    origins: Rows
    errors: Float[np.ndarray, "origins reach"]

    def finished(self) -> Blend:
        """The blend, fitted to all rows."""
        if not self.is_late.any():
            return self.blend
        return self.blend.refitted(self.structure, self.panel.filled(self.structure.period))


def try_blend(structure: Structure, panel: Panel, may_log: bool, hold_out: bool) -> TestedBlend:
    """Fit the models that suit the panel, and weigh them.

    The anchored ones are too stiff to flatter themselves, so their own rows can judge them. Beside
    other models, or with `hold_out`, all are judged on the late rows of each path instead.
    """
    is_late = panel.late_rows(_LATE_SHARE)
    early, counts = panel.hiding(is_late), panel.counts()
    length = counts @ counts / max(counts.sum(), 1)
    has_lagged = (
        bool(structure.seasons or panel.num_known)
        and length >= _SHORTEST_FOR_LAGGED
        and len(usable_origins(structure, early)) >= FEWEST_ORIGINS
    )
    has_iterated = structure.period > 1 and length >= _SHORTEST_FOR_ITERATED
    origins = training_origins(structure, panel)
    if has_lagged or has_iterated or hold_out:
        origins = origins[is_late[origins + 1]]
    else:
        early, is_late = panel, np.zeros_like(is_late)
    early = early.filled(structure.period)
    models: list[Member] = [fit_anchored(structure, early, False)]
    if may_log and np.mean(panel.values[panel.is_seen, 0] > 0) > 0.8:
        models.append(fit_anchored(structure, early, True))
    if has_lagged:
        models.append(fit_lagged(structure, early))
    if has_iterated:
        models.append(plan_iterated(structure, length))
    if (has_indices := panel.ages(origins) >= 2 * structure.period).any():
        origins = origins[has_indices]
    if len(origins) > _ENOUGH_ORIGINS:
        # Errors from the first rows of a path are larger than a forecast from its end will make.
        origins = origins[2 * panel.ages(origins) >= panel.remaining(origins)]
    origins = thinned(origins, _MOST_ERRORS // structure.reach)
    weights, actual = np.full(len(models), 1 / len(models)), panel.at(origins, structure.steps)
    if not len(origins):
        blend = Blend(tuple(models), weights, actual)
        return TestedBlend(blend, structure, panel, is_late, origins, actual)
    filled = replace(panel.filled(structure.period), has_hindsight=not is_late.any())
    results = [model.predict(structure, filled, origins, structure.steps) for model in models]
    # A model that has no forecast from any of these origins cannot be judged.
    judged = [k for k, each in enumerate(results) if k == 0 or np.isfinite(each.center).any()]
    models, results = [models[k] for k in judged], [results[k] for k in judged]
    even = _mixed(models, results, np.zeros(len(models)), panel.ages(origins))
    errors = [_scaled(actual, even._replace(center=each.center)) for each in results]
    if isinstance(models[-1], Iterated):
        errors[-1] *= _STALE
    weights = _weigh(errors, len(origins))
    mixed = _mixed(models, results, weights, panel.ages(origins))
    shortfall = _shortfall(actual, mixed, panel.path[origins])
    # The anchored models give the spread, even without a share in the mean.
    kept = [k for k, model in enumerate(models) if weights[k] > 0 or isinstance(model, Anchored)]
    scaled = _scaled(actual, _raised(mixed, shortfall))
    blend = Blend(tuple(models[k] for k in kept), weights[kept], scaled, shortfall)
    return TestedBlend(blend, structure, panel, is_late, origins, actual - mixed.center)


def _mixed(
    models: Sequence[Member], results: list[Prediction], weights: np.ndarray, ages: Rows
) -> Prediction:
    """The weighted mean of forecasts. Where a model has none, the first one's stands in.

    The spread is the geometric mean of the anchored models', which follows a level that has grown.
    A series without noise gets the one anchor that it keeps to best.

    A model of the logarithm forecasts a geometric mean. For the expectation a small gap is added
    back. A large one is ill estimated, so there the first model, which needs none, takes over.
    """
    first, centers = results[0], np.stack([result.center for result in results])
    changes = np.where(np.isfinite(centers), centers - first.center, 0)
    center = first.center + np.where(first.is_exact, 0, np.tensordot(weights, changes, 1))
    spread, is_exact, skew = first.spread, first.is_exact, np.zeros_like(center)
    for model, result, weight in zip(models[1:], results[1:], weights[1:], strict=True):
        if isinstance(model, Anchored):
            is_usable = np.isfinite(result.center[:, :1] + result.spread[:, :1])
            is_best = is_usable & result.is_exact & (result.spread < spread)[:, :1]
            center, is_exact = np.where(is_best, result.center, center), is_exact | is_best
            between = np.where(is_exact, spread, np.sqrt(spread) * np.sqrt(result.spread))
            spread = np.select([is_best, is_usable], [result.spread, between], spread)
            gap, share = result.center * np.expm1(result.lift), np.minimum(result.lift / _SKEWED, 1)
            gap += share * (first.center - result.center - gap)
            skew += weight * np.where(is_usable & ~is_exact, gap, 0)
    # One value shows no spread, and an interval of no width would pass for certainty.
    guess = np.abs(first.center[:, :1]) * _FIRST_SPREAD * np.arange(1, spread.shape[1] + 1) ** 0.5
    spread = np.where(ages[:, None] == 1, guess, spread)
    return Prediction(center, spread, first.lift, is_exact, skew)


def _raised(prediction: Prediction, shortfall: float) -> Prediction:
    """The prediction with a higher expectation, as far as its noise is as large as its level."""
    mean = np.maximum(prediction.center + prediction.skew, 0)
    share = np.minimum(prediction.spread[:, :1] / (mean + 1e-100), 1) ** 2
    return prediction._replace(skew=prediction.skew + shortfall * share * mean)


def _shortfall(actual: Matrix, prediction: Prediction, paths: Rows) -> float:
    """What makes the errors of the noisy series sum to 0, each series in its own unit."""
    room = np.where(np.isnan(actual), 0, _raised(prediction, 1).skew - prediction.skew)
    parts = room, np.abs(actual), actual - prediction.center - prediction.skew
    rooms, sizes, errors = (np.bincount(paths, np.nansum(part, axis=1)) for part in parts)
    units = sizes + rooms + 1e-100
    weights = rooms / units / units
    share = weights @ errors / (weights @ rooms + 1e-100)
    return float(np.clip(share, 0, _SKEWED)) if len(actual) >= _ENOUGH_ORIGINS else 0.0


def _scaled(actual: Matrix, prediction: Prediction) -> Matrix:
    """The errors in units of the spread, or NaN after a window without noise, which has none."""
    spread = np.where((prediction.spread > 0) & ~prediction.is_exact, prediction.spread, np.nan)
    return (actual - prediction.center - prediction.skew) / spread


def _weigh(errors: list[Matrix], num_origins: int) -> Float[np.ndarray, " models"]:
    """A tempered likelihood of the absolute errors. Models that are close get equal shares."""
    own = np.minimum(np.abs(errors), 10).reshape(len(errors), -1)
    first = np.where(np.isnan(own), np.nan, own[0])  # wherever each model has a forecast
    sizes = (present_mean(own) + 1e-12) / (present_mean(first) + 1e-12)
    weights = (sizes.min() / sizes) ** np.clip(num_origins / 20, 2, 10)
    weights[weights < 0.03] = 0
    return weights / weights.sum()


class ErrorLaw(NamedTuple):
    """An error is the spread × its step's size × a shock. A Gaussian copula joins the steps.

    Attributes:
        quantiles: Of the shocks, at `_SCORES`.
        root: The Cholesky factor of the copula's correlations.
    """

    sizes: Float[np.ndarray, " reach"]
    quantiles: Float[np.ndarray, " scores"]
    root: Float[np.ndarray, "reach reach"]

    def scales(self, spread: Float[np.ndarray, "k reach"], steps: Steps, drifts: bool) -> Matrix:
        """The size of an error at some steps. Past the reach it grows by the same power law.

        If that outruns a random walk and `drifts` is set, the excess is an error in the drift.
        """
        known, reach = spread * self.sizes, len(self.sizes)
        middle, last = known[:, reach // 2 - 1] + 1e-300, known[:, -1] + 1e-300
        power = np.clip(np.log(last / middle) / np.log(reach / (reach // 2)), 0, 1)
        ahead, excess = np.maximum(steps / reach, 1), drifts * (2 - 4 ** (1 - power[:, None]))
        growth = ahead ** power[:, None]
        growth = np.where(excess > 0, np.sqrt(ahead + excess.clip(0) * (ahead**2 - ahead)), growth)
        return known[:, np.minimum(steps, reach) - 1] * growth

    def ends(self, level: float) -> Float[np.ndarray, "2"]:
        """The shocks that bound an interval."""
        score = NormalDist().inv_cdf((1 - level) / 2)
        return np.interp([score, -score], _SCORES, self.quantiles)

    def variance(self) -> float:
        """The variance of a shock."""
        return float(self.quantiles**2 @ np.gradient(_SHARES))

    def draw(self, random: np.random.Generator, num_paths: int, steps: int) -> Matrix:
        """Paths of shocks. Each has its mirror image, which keeps their mean near 0."""
        reach, half = len(self.root), -(-num_paths // 2)
        scores = random.normal(size=(max(steps, reach), half))
        scores[:reach] = self.root @ scores[:reach]
        memory = self.root[-1] @ self.root[-2]
        for step in range(reach, steps):
            scores[step] = memory * scores[step - 1] + np.sqrt(1 - memory**2) * scores[step]
        both = np.hstack([scores[:steps], -scores[:steps]])[:, :num_paths]
        return np.interp(both.T, _SCORES, self.quantiles)


def _fit_error_law(errors: Float[np.ndarray, "k reach"]) -> ErrorLaw:
    """The law of scaled errors, NaN where there is none, shrunk to a prior if they are few."""
    errors, is_present = np.clip(errors, -_LARGEST, _LARGEST), ~np.isnan(errors)
    counts, steps = is_present.sum(axis=0), np.arange(1, errors.shape[1] + 1)
    # Errors from neighbouring origins overlap, so far steps have fewer that are independent.
    trust = counts / (counts + _PRIOR_ERRORS * np.sqrt(steps))
    sizes = trust * present_mean(np.abs(errors), axis=0) / _PRIOR_SIZE + 1 - trust
    shocks, quantiles = errors / sizes, _PRIOR
    if is_present.any():
        relative = errors / (present_mean(np.abs(errors), axis=0) / _PRIOR_SIZE + 1e-300)
        seen = np.quantile(as_shocks(relative[is_present][:, None], _LARGEST), _SHARES)
        quantiles = trust[0] * seen + (1 - trust[0]) * _PRIOR
    bounded = np.nan_to_num(np.clip(shocks, -3, 3))
    walk = np.minimum.outer(steps, steps) / np.sqrt(np.outer(steps, steps))
    moments = bounded.T @ bounded + _PRIOR_ERRORS * (walk + np.eye(len(steps))) / 2
    lengths = np.sqrt(moments.diagonal())
    return ErrorLaw(sizes, quantiles, np.linalg.cholesky(moments / np.outer(lengths, lengths)))


class Outlook(NamedTuple):
    """The law of one column, h steps after each of k origins."""

    prediction: Prediction
    scale: Float[np.ndarray, "k h"]
    law: ErrorLaw
    is_logged: bool
    floor: Float[np.ndarray, "k 1"]
    is_often_zero: Bool[np.ndarray, "k h"]

    def value(self, shocks: np.ndarray) -> np.ndarray:
        """The values that some shocks lead to, in the original units."""
        return self._decoded(self.prediction.skew + self.scale * shocks)

    def summary(self, level: float) -> Float[np.ndarray, "4 k h"]:
        """The mean, the lower and upper ends of the intervals, and the median.

        After a logarithm the mean is that of a lognormal law, as far as the window bears it out:
        the doubt in a short series' level would raise it too far.
        """
        offset = self.prediction.skew
        if self.is_logged:
            offset = np.minimum(self.scale**2 * self.law.variance() / 2, self.prediction.lift)
        ends = holding_zero(self.value(self.law.ends(level)[:, None, None]), self.is_often_zero)
        return np.stack([self._decoded(offset), *ends, self._decoded(0.0)])

    def _decoded(self, offsets: np.ndarray | float) -> np.ndarray:
        values = self.prediction.center + offsets
        return exponential(values) if self.is_logged else np.maximum(values, self.floor)


def model_panel(
    history: History, is_logged: bool, structure: Structure, future: Ticks | None = None
) -> tuple[Panel, Rows]:
    """`as_panel` in the model's units, without the zeros before a series was launched.

    Each path is followed by empty rows for its `future` times. The days of the month that have an
    effect are further known inputs.
    """
    values, days = logged(history, history.layout.num_series * is_logged), structure.month_days
    for column in range(0 if is_logged else history.layout.num_series):
        values[before_launch(values[:, column], history.path_starts()), column] = np.nan
    if days:
        values = np.hstack([values, marks_of(history.layout.index(history.ticks), days)])
    num_known, ahead = (
        structure.num_known + len(days or ()),
        0 if future is None else future.shape[1],
    )
    panel, rows = as_panel(replace(history, values=values), num_known, ahead)
    if days and future is not None:
        ends = rows[np.append(history.path_starts()[1:], 0) - 1, None] + np.arange(1, ahead + 1)
        marks = marks_of(history.layout.index(future.ravel()), days)
        panel.values[ends.ravel(), -len(days) :] = marks
    return panel, rows


class DirectModel(eqx.Module):
    """Forecasts each step from the origin at once, and draws paths from the law of the errors."""

    structure: Structure
    is_logged: bool = eqx.field(static=True)
    blends: tuple[Blend, ...]

    @property
    def lags(self) -> int:
        """The latest values in a state."""
        return self.structure.lags

    def panel(self, history: History, future: Ticks | None = None) -> tuple[Panel, Rows]:
        """A history's panel in this model's units, and its rows' places there."""
        return model_panel(history, self.is_logged, self.structure, future)

    def outlook(self, column: int, panel: Panel, origins: Rows, steps: Steps) -> Outlook:
        """The law of a column after observed rows of a panel that this column leads."""
        blend, filled = self.blends[column], panel.filled(self.structure.period)
        prediction = blend.predict(self.structure, filled, origins, steps)
        law, floors = _fit_error_law(blend.errors), floors_at(panel, origins)[:, None]
        zeros = is_often_zero(panel, origins, steps, self.structure.period) & (not self.is_logged)
        scale = law.scales(prediction.spread, steps, blend.shortfall is not None)
        return Outlook(prediction, scale, law, self.is_logged, floors, zeros)

    def updated(self, history: History, start: int, refit: bool) -> "DirectModel":
        """The model after the rows from `start` on, with the same structure and weights."""
        panel, rows = self.panel(history)
        blends = (
            blend.updated(self.structure, panel.led_by(column), rows[start], refit)
            for column, blend in enumerate(self.blends)
        )
        return replace(self, blends=tuple(blends))
