"""What known inputs and long seasons add to each series: regression with smoothed errors.

Exponential smoothing's one-step errors are linear in the series. So for each smoothing weight,
least squares of the series' errors on the inputs' errors gives the coefficients of most likelihood.
"""

import numpy as np
from jaxtyping import Float

from ..host import Matrix
from .panel import Panel, Rows
from .structure import Structure, harmonics

_WEIGHTS = (0.02, 0.1, 0.3, 0.6, 1.0)
_MOST_ROWS = 20_000
_HARMONICS = 4


def fit_effects(structure: Structure, panel: Panel, origins: Rows) -> Float[np.ndarray, " n"]:
    """The effect at each row, estimated in each path from the rows up to its first origin."""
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
        used = used[-_MOST_ROWS:]
        if len(used) > 3 and x.shape[1]:
            x = np.nan_to_num(x - x[used].mean(axis=0))
            period = structure.period if len(used) >= 2 * structure.period else 1
            effects[rows] = x @ _coefficients(x[used], y[used], used % period)
    return effects


def _coefficients(x: Matrix, y: np.ndarray, phases: Rows) -> Float[np.ndarray, " inputs"]:
    """Those of the best weight, shrunk by as much as they are uncertain."""
    joined, counts = np.column_stack([x, y - y[0]]), np.bincount(phases[1:])
    sizes = np.abs(x).max(axis=0)
    joined[:, :-1] /= np.where(sizes > 0, sizes, 1)
    fits = []
    for weight in _WEIGHTS:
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
