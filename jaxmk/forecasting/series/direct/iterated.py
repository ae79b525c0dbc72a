"""The iterated model, for long seasonal series: linear autoregressions of each path by itself.

Hourly and daily series differ too much in their dynamics for one pooled regression, and are long
enough for their own. A single fit can explode when it is iterated, so the forecast is the median
of several: on three sets of lags, each for the series and for its logarithm.
"""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ..regression import Matrix
from ..support import exponential
from .anchored import without_effects
from .panel import Panel, Prediction, Rows, Steps, Structure

_MOST_ROWS = 5000  # the latest of a path
_MOST_RECENT = 26  # lags
_VALUES_AT_ONCE = 2**20


class Iterated(eqx.Module):
    """Sets of lags. Their coefficients come from each path's rows up to its first origin."""

    lags: Rows
    is_used: Bool[np.ndarray, "sets lags"]

    def predict(
        self, structure: Structure, panel: Panel, origins: Rows, steps: Steps
    ) -> Prediction:
        """The forecasts from some origins, and NaN from one with too short a past."""
        panel, effects = without_effects(structure, panel, origins, False)
        fits = np.full((len(panel.edges), 2, len(self.is_used), len(self.lags) + 1), np.nan)
        for path, _, past in panel.pasts(origins):
            fits[path] = list(map(self._fits, _with_logarithm(panel.values[past, 0][-_MOST_ROWS:])))
        depth, centers = self.lags[-1], []
        size = len(origins) * (depth + steps.max())
        for own in np.array_split(origins, min(1 + size // _VALUES_AT_ONCE, len(origins))):
            windows = _with_logarithm(panel.at(own, np.arange(1 - depth, 1))).swapaxes(0, 1)
            plain, logged = self._run(windows, fits[panel.path[own]], steps).swapaxes(0, 1)
            logged = np.where(np.isnan(logged), plain, exponential(logged))
            centers.append(np.median(np.hstack([plain, logged]), axis=1))
        return Prediction(np.vstack(centers) + effects.at(origins, steps), np.zeros(0))

    def _fits(self, series: Float[np.ndarray, " n"]) -> Float[np.ndarray, "sets lags+1"]:
        """Least squares for each set of lags, from one Gram matrix, with the intercept last."""
        rows = series[np.arange(self.lags[-1], len(series))[:, None] - np.append(self.lags, 0)]
        rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows) < 2 * len(self.lags):
            return np.full((len(self.is_used), len(self.lags) + 1), np.nan)
        means = rows.mean(axis=0)
        rows = (rows - means) / (np.ptp(rows) + 1e-300)
        gram, used = rows.T @ rows, self.is_used[:, :, None]
        ridge = np.eye(len(self.lags)) * (1e-9 * gram[-1, -1] + 1e-100)
        slopes = np.linalg.solve(gram[:-1, :-1] * used * used.mT + ridge, gram[:-1, -1:] * used)
        return np.column_stack([slopes[..., 0], means[-1] - slopes[..., 0] @ means[:-1]])

    def _run(
        self, windows: Float[np.ndarray, "k 2 depth"], fits: np.ndarray, steps: Steps
    ) -> Float[np.ndarray, "k 2 sets h"]:
        """Each fit, fed its own forecasts. It leaves the window's range at most linearly."""
        depth, fits = windows.shape[-1], np.moveaxis(fits, -1, 0)
        values = np.empty((depth + steps.max(), *fits.shape[1:]))
        values[:depth] = np.moveaxis(windows, -1, 0)[..., None]
        low, high = values[:depth].min(axis=0), values[:depth].max(axis=0)
        for row in range(depth, len(values)):
            mean = (values[row - self.lags] * fits[:-1]).sum(axis=0) + fits[-1]
            margin = (high - low) * row / depth
            values[row] = np.clip(mean, low - margin, high + margin)
        return np.moveaxis(values[depth - 1 + steps], 0, -1)


def _with_logarithm(values: Matrix) -> np.ndarray:
    return np.stack([values, np.log(np.where(values > 0, values, np.nan))])


def plan_iterated(structure: Structure, length: float) -> Iterated:
    """The recent lags; those of one and of seven cycles; and those of each cycle up to seven."""
    week = structure.period % 7 == 0 and structure.period // 7 in structure.seasons
    day = structure.period // 7 if week else structure.period
    around, cycles = np.arange(-1, 3), day * np.arange(1, 8)
    sets = [
        [*range(1, min(day + 2, _MOST_RECENT) + 1), *(day + around)],
        [1, 2, day, day + 1, 7 * day, 7 * day + 1],
        [1, 2, 3, *(day + around), *(7 * day + around), *cycles, *(cycles + 1)],
    ]
    lags = np.unique(np.concatenate(sets))
    lags = lags[lags <= length / 3]
    return Iterated(lags, np.array([np.isin(lags, each) for each in sets]))
