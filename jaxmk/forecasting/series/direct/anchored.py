"""The anchored model: kernel ridge regression of the anchor's error at each horizon.

The kernel is linear(state) × (1 + Gaussian(context)): a linear correction, whose coefficients vary
smoothly with the kind of series. States are scaled, so all the series of a table can share it.
"""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from ...._core import each_step
from ....solvers import suffix_coordinates
from ..host import Matrix, evenly
from ..predictor import fit_scaling
from ..ridge import Correction, leading_components
from ..support import exponential
from .anchor import Anchor, fit_anchor, window_length
from .effects import fit_effects
from .panel import Panel, Rows, present_mean
from .structure import Prediction, Steps, Structure

_MOST_ROWS = 30_000
_MOST_WINDOW_VALUES = 6 * 10**6
_VALUES_AT_ONCE = 2**17
_FEWEST_FOR_CONTEXT = 1000  # rows
_PENALTY, _CONTEXT_PENALTY = 60.0, 120.0  # times the states' mean square
_POOL, _COMPONENTS = 128, 12
_INPUT_LAGS = 6
_LARGEST_STATE = 20.0  # in units of the scale
_PAST_THE_PEAK = 0.4  # in the logarithm
_TRUST = 0.8  # the share of the correction that is applied, given many rows
_ROWS_PER_STEP = 5  # of the reach, at which that share is halved
_YOUNGEST = 4  # rows before an origin


class Context(eqx.Module):
    """The Nyström features of the Gaussian factor."""

    mean: Float[np.ndarray, " c"]
    scale: Float[np.ndarray, " c"]
    components: Correction

    def __call__(self, context: Matrix) -> Matrix:
        return self.components(np.clip((context - self.mean) / self.scale, -3, 3))


class Anchored(eqx.Module):
    """The anchor plus its correction, on the series or on its logarithm."""

    is_logged: bool = eqx.field(static=True)
    context: Context | None
    coordinates: Float[np.ndarray, "features reach"]

    def predict(
        self, structure: Structure, panel: Panel, origins: Rows, steps: Steps
    ) -> Prediction:
        """With logarithms it is NaN from a window that is not positive."""
        panel, effects = _adjusted(structure, panel, origins, self.is_logged)
        anchor = _anchors(structure, panel, origins)
        spread = anchor.spread(structure.steps)
        center, shift = self._corrected(anchor, structure.period, steps), effects.at(origins, steps)
        if not self.is_logged:
            return Prediction(center + shift, spread)
        # Errors in a logarithm explode, so it stays near its past peak and that peak's trend,
        # which past the reach goes on linearly.
        rise = anchor.drift.clip(0)[:, None]
        center = np.minimum(center, anchor.peak[:, None] + 2 * rise * steps + _PAST_THE_PEAK)
        excess = rise * (steps - structure.reach).clip(0)
        center = exponential(center + np.log1p(excess) - excess + shift)
        level = anchor.level[:, None] + effects.values[origins]
        is_positive = _is_positive(structure, panel, origins)[:, None]
        return Prediction(np.where(is_positive, center, np.nan), np.exp(level) * spread)

    def refitted(self, structure: Structure, panel: Panel) -> "Anchored":
        """The same kind of model, from other rows."""
        return fit_anchored(structure, panel, self.is_logged)

    def _corrected(self, anchor: Anchor, period: int, steps: Steps) -> Matrix:
        reach = self.coordinates.shape[1]
        # Past the reach, a step takes the last correction of its season.
        cycle = period if period <= reach else 1
        own = np.where(steps > reach, reach - (reach - steps) % cycle, steps)
        parts = [
            _features(anchor.state[rows], anchor.context[rows], self.context) @ self.coordinates
            for rows in _chunks(len(anchor.level), len(self.coordinates) // 8)
        ]
        return anchor.center(steps) + anchor.scale[:, None] * np.vstack(parts)[:, own - 1]


def training_origins(structure: Structure, panel: Panel) -> Rows:
    """Observed rows with a past and a future. If there are too many, recent ones are favoured."""
    origins = np.flatnonzero(panel.is_seen)
    origins = origins[panel.ages(origins) >= max(_YOUNGEST, structure.period)]
    remaining = panel.remaining(origins)
    origins, remaining = origins[remaining > 0], remaining[remaining > 0]
    most = min(_MOST_ROWS, _MOST_WINDOW_VALUES // window_length(structure.period))
    if len(origins) <= most:
        return origins
    clocks = np.random.default_rng(0).exponential(size=len(origins))
    return np.sort(origins[np.argpartition(clocks * (structure.reach + remaining), most)[:most]])


def fit_anchored(structure: Structure, panel: Panel, is_logged: bool) -> Anchored:
    """Learn from every path of a filled panel."""
    last, reach = panel.last_seen(), structure.reach
    origins, last = training_origins(structure, panel), last[last >= 0]
    panel, _ = _adjusted(structure, panel, last, is_logged)
    both = _anchors(structure, panel, np.concatenate([last, origins]))
    last_scale = both.scale[np.searchsorted(last, origins)]
    # Leading zeros, or a flat start, collapse the scale and blow up the errors in its units.
    is_used = both.scale[len(last) :] > last_scale / 10
    if is_logged:
        is_used &= _is_positive(structure, panel, origins)
    rows = np.flatnonzero(is_used)
    rows = rows[np.argsort(panel.remaining(origins[rows]), kind="stable")]
    anchor, origins = Anchor(*(part[len(last) + rows] for part in both)), origins[rows]
    if not len(rows):
        return Anchored(is_logged, None, np.zeros((anchor.state.shape[1], reach)))
    steps, remaining = np.arange(1, reach + 1), panel.remaining(origins)
    errors = (panel.at(origins, steps) - anchor.center(steps)) / anchor.scale[:, None]
    errors = np.clip(errors, -10 * _LARGEST_STATE, 10 * _LARGEST_STATE)
    context = _fit_context(anchor.context) if len(rows) >= _FEWEST_FOR_CONTEXT else None
    features = _features(anchor.state, anchor.context, context)
    penalty = _PENALTY * np.mean(features[:, : anchor.state.shape[1]] ** 2) + 1e-9
    starts = np.searchsorted(remaining, steps)

    @jax.enable_x64(True)
    def reweighted(residuals: Matrix) -> Matrix:
        # Weights inverse to the residuals turn squared error into absolute error.
        sizes = present_mean(np.abs(residuals))
        weights = 1 / (1 + remaining / reach) / (sizes + 0.3 * np.median(sizes) + 1e-9)
        targets = np.nan_to_num(errors)
        return suffix_coordinates(features, targets, weights / weights.mean(), starts, penalty)

    first = reweighted(errors)
    coordinates = (first + reweighted(errors - features @ first)) / 2
    # The anchor knows nothing of inputs, so with them the near steps need less evidence.
    trust = _TRUST * len(rows) / (len(rows) + _ROWS_PER_STEP * (steps if panel.inputs else reach))
    return Anchored(is_logged, context, trust * coordinates)


def _adjusted(
    structure: Structure, panel: Panel, origins: Rows, is_logged: bool
) -> tuple[Panel, Panel]:
    """The series, or its logarithm, less the effects of known inputs; and those effects."""
    series = panel.values[:, 0]
    if is_logged:
        series = np.log(np.where(series > 0, series, np.nan))
    effects = fit_effects(structure, panel.with_series(series), origins)
    return panel.with_series(series - effects), replace(panel, values=effects[:, None])


def _is_positive(structure: Structure, logged: Panel, origins: Rows) -> np.ndarray:
    """Whether each origin's window holds no observed value that had no logarithm."""
    faults = np.append(0, np.cumsum(logged.is_seen & np.isnan(logged.values[:, 0])))
    lengths = np.minimum(logged.ages(origins), window_length(structure.period))
    return faults[origins + 1] == faults[origins + 1 - lengths]


def _chunks(count: int, width: int) -> list[slice]:
    length = max(_VALUES_AT_ONCE // max(width, 1), 256)
    return [slice(start, start + length) for start in range(0, count, length)]


def _anchors(structure: Structure, panel: Panel, origins: Rows) -> Anchor:
    period, parts = structure.period, []
    longest = window_length(period)
    # Windows of like ages go together, as short ones are quicker.
    order = np.argsort(np.minimum(panel.ages(origins), longest), kind="stable")
    for rows in each_step(f"Describing {len(origins):,} origins", _chunks(len(origins), longest)):
        own = origins[order[rows]]
        length = min(period * max(-(-int(panel.ages(own).max()) // period), 2), longest)
        offsets = np.arange(1 - length, 1)
        windows = panel.at(own, offsets)
        windows[np.isnan(windows[:, -1]), -1] = 0
        anchor = fit_anchor(windows, period, structure.lags)
        moves = [_latest_moves(panel.at(own, offsets, column)) for column in panel.inputs]
        parts.append(anchor._replace(state=np.hstack([anchor.state, *moves])))
    places = np.argsort(order)
    return Anchor(*(np.concatenate(field)[places] for field in zip(*parts, strict=True)))


def _latest_moves(windows: Matrix) -> Matrix:
    """An input's last changes and its distance from its mean, each in standard deviations."""
    parts = []
    for values, number in ((np.diff(windows), _INPUT_LAGS), (windows, 1)):
        values = values - present_mean(values)[:, None]
        values = values / np.sqrt(present_mean(values**2) + 1e-300)[:, None]
        parts.append(np.pad(values, ((0, 0), (number, 0)))[:, -number:])
    # Inputs are given because they matter, so they are penalised less than lags.
    return 3 * np.nan_to_num(np.hstack(parts))


def _fit_context(context: Matrix) -> Context:
    scaling, size = fit_scaling(context), context.shape[1]
    pool = np.clip(scaling.apply(context[evenly(len(context), _POOL)]), -3, 3)
    return Context(
        scaling.center,
        scaling.scale,
        leading_components(np.full(size, 1.5 * size**0.5), pool, _COMPONENTS),
    )


def _features(state: Matrix, description: Matrix, context: Context | None) -> Matrix:
    state = np.clip(state, -_LARGEST_STATE, _LARGEST_STATE)
    if context is None:
        return state
    factors = np.insert(context(description) * (_PENALTY / _CONTEXT_PENALTY) ** 0.5, 0, 1, axis=1)
    return (factors[:, :, None] * state[:, None, :]).reshape(len(state), -1)
