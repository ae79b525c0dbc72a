"""Weighing kernels, penalties and lags by their errors from rolling origins.

Leave-one-out errors reward interpolation, and so pick kernels that fail as soon as a series
drifts. Here each candidate predicts the stretch after an origin from the windows before it.
"""

from dataclasses import field
from itertools import pairwise, product
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..._core import each_step
from .history import History, windows
from .host import Matrix, apply_linear, evenly, least_squares
from .ridge import fits_to_prefixes

SPARE_WINDOWS = 6  # beyond the number of linear coefficients
PENALTIES = 10.0 ** np.array([-8, -6, -4.5, -3, -2, -1, 0, 1])
# On few errors a light penalty can win by luck, so each tenfold step down must earn its place.
_HANDICAPS = 2 * np.log10(PENALTIES[-1] / PENALTIES)
_WIDTHS = (0.5, 1.0, 2.0, 4.0)
_OLDEST_LAG_WEIGHTS = (1.0, 0.3)
_ORIGINS = np.linspace(0.4, 1, 7)
_MOST_KERNELS = 4
_LEAST_WEIGHT = 0.01
_MOST_LAGS = 40


class Recipe(eqx.Module):
    """Gaussian kernels, and each one's weight for each of the penalties and each column.

    What the weights of a column leave to 1 goes to the linear model alone.
    """

    lengthscales: Float[np.ndarray, "kernels inputs"]
    weights: Float[np.ndarray, "kernels penalties d"]
    penalties: Float[np.ndarray, " penalties"] = field(default_factory=PENALTIES.copy)


class Trial(NamedTuple):
    """The errors of candidates on the windows after the first origin."""

    linear: Float[np.ndarray, "k d"]
    kernels: Float[np.ndarray, "kernels penalties k d"]


def _lengthscales(
    lags: int, columns: int, widths: tuple[float, ...], oldest_weights: tuple[float, ...]
) -> Matrix:
    """One row for each width, in standard deviations, and each rate at which older lags fade."""
    rows = []
    for oldest, width in product(oldest_weights if lags > 1 else (1.0,), widths):
        weights = np.repeat(oldest ** np.linspace(0, 1, lags), columns)
        rows.append(width * np.linalg.norm(weights) / weights)
    return np.array(rows)


def _try(x: Matrix, y: Matrix, lengthscales: Matrix, penalties: np.ndarray) -> Trial:
    count, columns = y.shape
    earliest = x.shape[1] + SPARE_WINDOWS // 2
    origins = np.unique(np.clip(np.round(count * _ORIGINS).astype(int), earliest, count))
    folds = [
        (start, stop, slice(k * columns, (k + 1) * columns))
        for k, (start, stop) in enumerate(pairwise(origins))
    ]
    fits = (least_squares(x[:start], y[:start]) for start in origins[:-1])
    residuals = np.hstack([y - apply_linear(fit, x) for fit in fits])
    linear = np.vstack([residuals[start:stop, own] for start, stop, own in folds])
    sizes, errors = np.repeat(origins[:-1], columns), []
    for lengthscale in each_step(f"Trying kernels on {x.shape[1]} input(s)", lengthscales):
        fitted = fits_to_prefixes(lengthscale, x, residuals, sizes, penalties)
        errors.append(
            linear - np.hstack([fitted[:, start:stop, own] for start, stop, own in folds])
        )
    return Trial(linear, np.array(errors))


def _weigh(errors: Float[np.ndarray, "candidates k"]) -> Float[np.ndarray, " candidates"]:
    """Half a tempered likelihood, and half the share of bootstrap resamples that each one wins."""
    squares, count = errors**2, errors.shape[1]
    scores = np.log(squares.mean(axis=1) + 1e-300)
    likelihood = np.exp((scores.min() - scores) * count / 8)
    winners = (squares @ np.random.default_rng(0).exponential(size=(count, 200))).argmin(axis=0)
    wins = np.bincount(winners, minlength=len(errors))
    return (likelihood / likelihood.sum() + wins / wins.sum()) / 2


def choose_recipe(x: Matrix, y: Matrix) -> tuple[Recipe, Matrix]:
    """A blend of the best candidates for standardised windows, and its errors on the last ones."""
    columns = y.shape[1]
    lags = x.shape[1] // columns
    widths = _WIDTHS if lags > 1 else (_WIDTHS[0] / 2, *_WIDTHS)
    lengthscales = _lengthscales(lags, columns, widths, _OLDEST_LAG_WEIGHTS)
    trial = _try(x, y, lengthscales, PENALTIES)
    weights = np.zeros((len(lengthscales), len(PENALTIES), columns))
    for column, linear in enumerate(trial.linear.T):
        if np.abs(linear).max() < 1e-10:
            continue
        handicapped = trial.kernels[..., column] * np.exp(_HANDICAPS / len(linear))[:, None]
        shares = _weigh(np.vstack([linear, handicapped.reshape(-1, len(linear))]))
        kept = np.where(shares[1:] >= _LEAST_WEIGHT, shares[1:], 0).reshape(weights.shape[:2])
        kept[np.argsort(kept.sum(axis=1))[:-_MOST_KERNELS]] = 0
        weights[..., column] = kept / max(kept.sum() + shares[0], 1e-300)
    errors = trial.linear + np.einsum("kpd,kpnd->nd", weights, trial.kernels - trial.linear)
    used = weights.any(axis=(1, 2))
    return Recipe(lengthscales[used], weights[used]), errors


def choose_lags(history: History, values: Float[np.ndarray, "n d"]) -> int:
    """The number of lags with the least estimated error on the series' standardised columns.

    The estimate is the linear model's, penalised for its size, times the share of it that the
    best of a few kernels leaves.
    """
    columns, num_series = values.shape[1], history.layout.num_series
    runs = history.run_lengths()
    counts = [int((runs > lags).sum()) for lags in range(1, _MOST_LAGS + 1)]
    affordable = [n >= 0.7 * counts[0] and n >= 6 * (k + 1) * columns for k, n in enumerate(counts)]
    most = min(sum(affordable), 120 // columns, int(10 * np.log10(counts[0])) + 1)
    if most <= 1:
        return 1
    rows = history.targets(most)
    rows = rows[evenly(len(rows), 20_000)]
    x, y = windows(values, rows, most), values[rows, :num_series]
    linear = _linear_scores(x, y, columns)
    best = int(linear.argmin()) + 1
    few = evenly(len(rows), 600)
    scores = {}
    for lags in sorted({best} | {lags for lags in (1, 2, 3, 4, 6, 8, 12) if lags <= most}):
        lengthscales = _lengthscales(lags, columns, (0.5, 1.0, 2.0), _OLDEST_LAG_WEIGHTS[1:])
        trial = _try(x[few, : lags * columns], y[few], lengthscales, PENALTIES[[1, 3, 5, 6]])
        left = (trial.kernels**2).mean(axis=2).min(axis=(0, 1)) + 1e-20
        gain = np.log(left / ((trial.linear**2).mean(axis=0) + 1e-20))
        scores[lags] = linear[lags - 1] + np.minimum(gain, 0).mean()
    return min(scores, key=scores.__getitem__)


def _linear_scores(x: Matrix, y: Matrix, columns: int) -> Float[np.ndarray, " lags"]:
    """Akaike's corrected criterion for each number of lags, from one QR factorisation."""
    count, size = x.shape
    joined = np.hstack([x, y])
    triangle = np.asarray(np.linalg.qr(joined - joined.mean(axis=0), mode="r"))[:, size:]
    unexplained = np.cumsum(triangle[::-1] ** 2, axis=0)[::-1]
    sizes = np.arange(columns, size + 1, columns)
    fit = np.log(unexplained[sizes] / count + 1e-20).mean(axis=1)
    return fit + 2 * (sizes + 2) / (count - sizes - 3)
