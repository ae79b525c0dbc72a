"""The anchored model: kernel ridge regression of the anchor's error at each horizon.

The kernel is linear(state) × (1 + Gaussian(context)): a linear correction, whose coefficients vary
smoothly with the kind of series. States are scaled, so all the series of a table can share it.
"""

from dataclasses import replace

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ...._core import each_step
from ..regression import (
    Correction,
    Matrix,
    fit_scaling,
    leading_components,
    ridge_on_features,
    thinned,
)
from ..support import exponential
from .anchor import Anchor, fit_anchor, window_length
from .panel import Panel, Prediction, Rows, Steps, Structure, harmonics, present_mean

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

_SMOOTHING_WEIGHTS = (0.02, 0.1, 0.3, 0.6, 1.0)
_MOST_EFFECT_ROWS = 20_000
_HARMONICS = 4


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
        """The forecasts from some origins. With logarithms, a window not above 0 gives NaN."""
        panel, effects = without_effects(structure, panel, origins, self.is_logged)
        anchor = _anchors(structure, panel, origins)
        spread = anchor.spread(structure.steps)
        is_exact, shift = _is_exact(anchor, panel)[:, None], effects.at(origins, steps)
        center = anchor.center(steps) + ~is_exact * self._correction(
            anchor, structure.period, steps
        )
        if not self.is_logged:
            walk = (anchor.weight * anchor.noise)[:, None] ** 2 * (steps - 1) / 2
            return Prediction(center + shift, spread, anchor.lift[:, None] + walk, is_exact)
        # Errors in a logarithm explode, so it stays near its past peak and that peak's trend,
        # which past the reach goes on linearly.
        rise = anchor.drift.clip(0)[:, None]
        center = np.minimum(center, anchor.peak[:, None] + 2 * rise * steps + _PAST_THE_PEAK)
        excess = rise * (steps - structure.reach).clip(0) * ~is_exact
        center = exponential(center + np.log1p(excess) - excess + shift)
        level = anchor.level[:, None] + effects.values[origins]
        center[~_is_positive(structure, panel, origins)] = np.nan
        # The mean lies above the geometric mean, as far as the window's scatter is unforeseen.
        unknown = np.minimum(anchor.spread(steps) / (anchor.scatter[:, None] + 1e-100), 1) ** 2
        return Prediction(center, np.exp(level) * spread, anchor.lift[:, None] * unknown, is_exact)

    def _correction(self, anchor: Anchor, period: int, steps: Steps) -> Matrix:
        reach = self.coordinates.shape[1]
        # Past the reach, a step takes the last correction of its season.
        cycle = period if period <= reach else 1
        own = np.where(steps > reach, reach - (reach - steps) % cycle, steps)
        parts = [
            _features(anchor.state[rows], anchor.context[rows], self.context) @ self.coordinates
            for rows in _chunks(len(anchor.level), len(self.coordinates) // 8)
        ]
        return anchor.scale[:, None] * np.vstack(parts)[:, own - 1]


def _is_exact(anchor: Anchor, panel: Panel) -> np.ndarray:
    """Where a series without noise has nothing to learn from the others, or to teach them."""
    return anchor.is_exact() & (len(panel.edges) > 2)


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
    """The anchored model of every path of a filled panel.

    Two rounds of iteratively reweighted ridge regression aim it at the absolute error.
    """
    last, reach = panel.last_seen(), structure.reach
    origins, last = training_origins(structure, panel), last[last >= 0]
    panel, _ = without_effects(structure, panel, last, is_logged)
    both = _anchors(structure, panel, np.concatenate([last, origins]))
    last_scale = both.scale[np.searchsorted(last, origins)]
    # Leading zeros, or a flat start, collapse the scale and blow up the errors in its units.
    is_used = (both.scale[len(last) :] > last_scale / 10) & ~_is_exact(both, panel)[len(last) :]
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

    def reweighted(residuals: Matrix) -> Matrix:
        # Weights inverse to the residuals turn squared error into absolute error.
        sizes = present_mean(np.abs(residuals))
        weights = 1 / (1 + remaining / reach) / (sizes + 0.3 * np.median(sizes) + 1e-9)
        targets = np.nan_to_num(errors)
        return ridge_on_features(features, targets, weights / weights.mean(), penalty, starts)

    first = reweighted(errors)
    coordinates = (first + reweighted(errors - features @ first)) / 2
    # The anchor knows nothing of inputs, so with them the near steps need less evidence.
    trust = _TRUST * len(rows) / (len(rows) + _ROWS_PER_STEP * (steps if panel.inputs else reach))
    return Anchored(is_logged, context, trust * coordinates)


def without_effects(
    structure: Structure, panel: Panel, origins: Rows, is_logged: bool
) -> tuple[Panel, Panel]:
    """The series, or its logarithm, less the effects of known inputs; and those effects."""
    series = panel.values[:, 0]
    if is_logged:
        series = np.log(np.where(series > 0, series, np.nan))
    effects = _fit_effects(structure, panel.with_series(series), origins)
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
    pool = np.clip(scaling.apply(thinned(context, _POOL)), -3, 3)
    components = leading_components(np.full(size, 1.5 * size**0.5), pool, _COMPONENTS)
    return Context(scaling.center, scaling.scale, components)


def _features(state: Matrix, description: Matrix, context: Context | None) -> Matrix:
    state = np.clip(state, -_LARGEST_STATE, _LARGEST_STATE)
    if context is None:
        return state
    factors = np.insert(context(description) * (_PENALTY / _CONTEXT_PENALTY) ** 0.5, 0, 1, axis=1)
    return (factors[:, :, None] * state[:, None, :]).reshape(len(state), -1)


def _fit_effects(structure: Structure, panel: Panel, origins: Rows) -> Float[np.ndarray, " n"]:
    """What known inputs and long seasons add at each row: regression with smoothed errors.

    Each path's effects are estimated from its rows up to its first origin.
    """
    effects = np.zeros(len(panel.values))
    if not panel.num_known and not structure.smooth_seasons:
        return effects
    for _, rows, past in panel.pasts(origins):
        age = past.stop - past.start
        waves = [
            harmonics(np.arange(rows.stop - rows.start), season, _HARMONICS)
            for season in structure.smooth_seasons
            if age >= 1.5 * season
        ]
        x, y = np.hstack([panel.values[rows, panel.known.start :], *waves]), panel.values[rows, 0]
        used = np.flatnonzero(panel.is_seen[rows][:age] & np.isfinite(y + x.sum(axis=1))[:age])
        used = used[-_MOST_EFFECT_ROWS:]
        if len(used) > 3 and x.shape[1]:
            x = np.nan_to_num(x - x[used].mean(axis=0))
            period = structure.period if len(used) >= 2 * structure.period else 1
            effects[rows] = x @ _effect_coefficients(x[used], y[used], used % period)
    return effects


def _effect_coefficients(x: Matrix, y: np.ndarray, phases: Rows) -> Float[np.ndarray, " inputs"]:
    """The inputs' coefficients at the best smoothing weight, shrunk as far as they are uncertain.

    Exponential smoothing's one-step errors are linear in the series. So for each weight, least
    squares of the series' errors on the inputs' errors gives the coefficients of most likelihood.
    """
    joined, counts = np.column_stack([x, y - y[0]]), np.bincount(phases[1:])
    sizes = np.abs(x).max(axis=0)
    joined[:, :-1] /= np.where(sizes > 0, sizes, 1)
    fits = []
    for weight in _SMOOTHING_WEIGHTS:
        errors = _smoothing_errors(joined, weight)
        means = np.stack([np.bincount(phases[1:], column) for column in errors.T], axis=1)
        errors -= (means / np.maximum(counts, 1)[:, None])[phases[1:]]  # the season and the drift
        inputs, target = errors[:, :-1], errors[:, -1]
        inverse = np.linalg.inv(inputs.T @ inputs + 1e-6 * np.eye(x.shape[1]))
        slopes = inverse @ (inputs.T @ target)
        fits.append((np.sum((target - inputs @ slopes) ** 2), slopes, inputs, target))
    squares, slopes, inputs, target = min(fits, key=lambda fit: fit[0])
    freedom = len(target) - np.count_nonzero(counts) - x.shape[1]
    if freedom < 1:
        return np.zeros(x.shape[1])
    # Ridge whose prior gives each coefficient the size that least squares found.
    penalties = squares / freedom / (slopes**2 + 1e-300) + 1e-9
    slopes = np.linalg.solve(
        inputs.T @ inputs + np.diag(np.minimum(penalties, 1e12)), inputs.T @ target
    )
    return slopes / np.where(sizes > 0, sizes, 1)


def _smoothing_errors(values: Matrix, weight: float) -> Matrix:
    """e_t = v_t − v_{t−1} + (1 − weight) e_{t−1} for each column, by recursive doubling."""
    errors, lag = np.diff(values, axis=0), 1
    errors[0] += (1 - weight) * (values[0] - values[: round(1 / weight)].mean(axis=0))
    while lag < len(errors) and (1 - weight) ** lag > 1e-12:
        errors[lag:] += (1 - weight) ** lag * errors[:-lag]
        lag *= 2
    return errors
