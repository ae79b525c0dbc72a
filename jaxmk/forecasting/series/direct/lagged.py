"""The lagged model, for long series: regression on recent and seasonal lags and on inputs.

Each step ahead has its own linear model, and one Gaussian kernel ridge learns what they all leave.
"""

from dataclasses import replace

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ...._core import each_step
from ..regression import (
    Correction,
    Matrix,
    Scaling,
    fit_correction,
    fit_scaling,
    ridge_on_features,
    thinned,
)
from .panel import Panel, Prediction, Rows, Steps, Structure, harmonics

FEWEST_ORIGINS = 150
_MOST_ORIGINS = 8000
_MOST_KERNEL_ROWS = 24_000
_LONGEST_LAG = 340  # of a season
_CYCLES = 3  # seasonal lags of each season
_KNOTS = np.array([-1.0, 0.0, 1.0, 2.0])  # of the known inputs, in standard deviations
_VALUES_AT_ONCE = 2**22
_LINEAR_PENALTIES = (0.5, 3.0, 20.0, 150.0)
_KERNEL_PENALTY = 1.0
_LANDMARKS = 512


class Lagged(eqx.Module):
    """A linear model for each step ahead, and one kernel correction, in standard units.

    Without a `scaling`, each path is scaled by its own past.
    """

    scaling: Scaling | None
    linear: Float[np.ndarray, "reach features"]
    correction: Correction | None

    def predict(
        self, structure: Structure, panel: Panel, origins: Rows, steps: Steps
    ) -> Prediction:
        """The forecasts from some origins, and NaN from one with too short a past."""
        scaled, center, scale = _standardised(panel, origins, self.scaling)
        times = _seasonal_times(structure, scaled, origins)
        ahead = self._direct if steps.max() <= structure.reach else self._in_leaps
        values = ahead(structure, scaled, times, origins, steps)
        return Prediction(center[:, None] + scale[:, None] * values, scale[:, None])

    def _direct(
        self, structure: Structure, panel: Panel, times: Matrix, origins: Rows, steps: Steps
    ) -> Matrix:
        own, step = np.repeat(origins, len(steps)), np.tile(steps, len(origins))
        values = np.full(len(own), np.nan)
        length = _VALUES_AT_ONCE // self.linear.shape[1]
        for start in range(0, len(own), length):
            rows = slice(start, start + length)
            features, state = _describe(structure, panel, times, own[rows], step[rows])
            values[rows] = (features * self.linear[step[rows] - 1]).sum(axis=1)
            if self.correction is not None:
                values[rows] += self.correction(np.nan_to_num(state))[:, 0]
        return values.reshape(len(origins), len(steps))

    def _in_leaps(
        self, structure: Structure, panel: Panel, times: Matrix, origins: Rows, steps: Steps
    ) -> Matrix:
        """Past the reach, the forecasts so far stand in for the series."""
        offsets = np.arange(-_depth(structure), steps.max() + structure.reach)
        results = []
        for own in np.array_split(origins, 1 + len(origins) * len(offsets) // 10**6):
            copies, rows = panel.copies(own, offsets)
            latest = copies.edges[:-1] + _depth(structure)
            # An explosive linear part may go no further than this.
            limit = np.nan_to_num(np.abs(copies.at(latest, offsets[offsets <= 0]))).max(axis=1) + 3
            for done in range(0, steps.max(), structure.reach):
                values = self._direct(
                    structure, copies, times[rows], latest + done, structure.steps
                )
                bound = limit[:, None] * (2 + done / structure.reach)
                targets = latest[:, None] + done + structure.steps
                copies.values[targets, 0] = np.clip(values, -bound, bound)
                for column in panel.inputs:
                    copies.values[targets, column] = copies.values[latest, column, None]
            results.append(copies.at(latest, steps))
        return np.vstack(results)


def _periods(structure: Structure) -> list[int]:
    return [round(season) for season in structure.seasons if season <= _LONGEST_LAG]


def _depth(structure: Structure) -> int:
    """How far back from an origin the features go."""
    return max([structure.lags, 8, *(_CYCLES * period for period in _periods(structure))])


def usable_origins(structure: Structure, panel: Panel) -> Rows:
    """The observed rows with a whole past and a future."""
    origins = np.flatnonzero(panel.is_seen)
    return origins[(panel.ages(origins) > _depth(structure)) & (panel.remaining(origins) > 0)]


def fit_lagged(structure: Structure, panel: Panel) -> Lagged:
    """The lagged model of every path of a filled panel."""
    is_one = len(panel.edges) == 2
    last = panel.last_seen()
    scaling = fit_scaling(panel.values[: last[0] + 1]) if is_one else None
    scaled, _, _ = _standardised(panel, last[last >= 0], scaling)
    times = _seasonal_times(structure, scaled, last[last >= 0])
    origins = thinned(usable_origins(structure, panel), _MOST_ORIGINS)

    def rows_for(step: int) -> tuple[Matrix, Matrix, Matrix]:
        features, state = _describe(structure, scaled, times, origins, np.full(len(origins), step))
        y = scaled.at(origins, np.array([step]))
        is_whole = np.isfinite(features.sum(axis=1) + y[:, 0])
        order = np.argsort(-panel.remaining(origins[is_whole]), kind="stable")
        return features[is_whole][order], state[is_whole][order], y[is_whole][order]

    features, _, y = rows_for(structure.reach // 2)
    penalty, linear, states, residuals = _best_penalty(features, y), [], [], []
    for step in each_step(f"Fitting {structure.reach} steps ahead", structure.steps):
        features, state, y = rows_for(step)
        fit = _ridge(features, y, penalty)
        linear.append(fit[:, 0])
        # Each step gives other origins, so that together they cover all.
        share = np.random.default_rng(step).permutation(len(y))
        share = share[: min(_MOST_KERNEL_ROWS, 4 * len(y)) // structure.reach]
        states.append(state[share])
        residuals.append(y[share] - features[share] @ fit)
    x, y = np.vstack(states), np.vstack(residuals)
    if len(x) < FEWEST_ORIGINS:
        return Lagged(scaling, np.array(linear), None)
    lengthscale = np.full(x.shape[1], np.sqrt(x.var(axis=0).sum()))
    correction = fit_correction(lengthscale, x, y, [(_KERNEL_PENALTY, 1)], 1e-4, _LANDMARKS)
    return Lagged(scaling, np.array(linear), correction)


def _ridge(features: Matrix, y: Matrix, penalty: float) -> Matrix:
    return ridge_on_features(features, y, np.ones(len(y)), penalty, np.zeros(y.shape[1], int))


def _best_penalty(features: Matrix, y: Matrix) -> float:
    """The penalty whose fit to the early rows is best on the last quarter."""
    split = 3 * len(y) // 4

    def error(penalty: float) -> float:
        fit = _ridge(features[:split], y[:split], penalty)
        return float(np.abs(y[split:] - features[split:] @ fit).sum())

    return min(_LINEAR_PENALTIES, key=error)


def _standardised(
    panel: Panel, origins: Rows, scaling: Scaling | None
) -> tuple[Panel, Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
    """The panel in standard units, and the series' centre and scale at each origin."""
    centers, scales = np.zeros_like(panel.values), np.ones_like(panel.values)
    for _, rows, past in panel.pasts(origins):
        is_whole = np.isfinite(panel.values[past]).any(axis=0).all()
        if own := scaling or (fit_scaling(panel.values[past]) if is_whole else None):
            centers[rows], scales[rows] = own.center, own.scale
    scaled = replace(panel, values=(panel.values - centers) / scales)
    return scaled, centers[origins, 0], scales[origins, 0]


def _seasonal_times(structure: Structure, panel: Panel, origins: Rows) -> Matrix:
    """For each row and season, the steps since the peak of the series' first harmonic.

    Unlike dates, these line up paths that start anywhere in their seasons.
    """
    times = np.zeros((len(panel.values), len(structure.seasons)))
    for _, rows, past in panel.pasts(origins):
        for column, season in enumerate(structure.seasons):
            count = past.stop - past.start
            steps = np.arange(count - round(count // season * season), count)
            values, peak = np.nan_to_num(panel.values[past, 0][steps]), 0.0
            if len(steps) > 2:
                values = values - np.polyval(np.polyfit(steps, values, 1), steps)
                peak = np.angle(values @ np.exp(2j * np.pi * steps / season)) / (2 * np.pi) * season
            times[rows, column] = np.arange(rows.stop - rows.start) - peak
    return times


def _describe(
    structure: Structure, panel: Panel, times: Matrix, origins: Rows, steps: Rows
) -> tuple[Matrix, Matrix]:
    """The linear model's features, and the kernel's fewer ones, for pairs of origin and step."""
    ahead, here = steps[:, None], np.zeros((len(steps), 1), int)
    # The latest times that are known, and that have the target's place in each season.
    like = [ahead - (-(-ahead // p) + np.arange(_CYCLES)) * p for p in _periods(structure)]
    nearest = np.hstack([ahead, here, *(offsets[:, :1] for offsets in like)])
    recent = panel.at(origins, -np.arange(structure.lags))
    features = [np.ones((len(steps), 1)), recent, *(panel.at(origins, each) for each in like)]
    features.append(panel.at(origins, -np.array(_periods(structure), int)))
    state = [ahead / structure.reach, panel.at(origins, nearest[:, 1:])]
    state.append(recent.mean(axis=1, keepdims=True))
    varying = state[1:]  # those whose coefficients change along the shortest season
    targets = times.take(origins + steps, axis=0, mode="clip")
    for season, column in zip(structure.seasons, targets.T, strict=True):
        features.append(harmonics(column, season, 8 if season <= _LONGEST_LAG else 2))
        state.append(
            harmonics(column, season, 1) * (1.5 if season == structure.seasons[0] else 0.5)
        )
    for column in panel.inputs:
        features.append(panel.at(origins, -np.arange(min(structure.lags, 6)), column))
        state.append(features[-1][:, :1])
    for column in panel.known:
        # An input acts with a delay, on the target and on its latest seasonal lag alike.
        ends = [ahead, *(offsets[:, :1] for offsets in like[:1])]
        before = [panel.at(origins, end - np.arange(1, 7), column) for end in ends]
        values = np.column_stack([panel.at(origins, nearest, column), *np.mean(before, axis=2)])
        bends = np.maximum(values[:, :, None] - _KNOTS, 0).reshape(len(steps), -1)
        features += [before[0][:, :2], values, bends]
        state.append(values)
        varying += [values, np.maximum(values - 0.5, 0)]
    if structure.seasons:
        # Heat, or a holiday, matters more at noon than at night.
        season = structure.seasons[0]
        waves = harmonics(targets[:, 0], season, 3 if season <= _LONGEST_LAG else 1) / 2
        features.append((np.hstack(varying)[:, :, None] * waves[:, None]).reshape(len(steps), -1))
    return np.hstack(features), np.hstack(state)
