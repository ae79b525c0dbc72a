"""How large the next error is likely to be, and the law of errors on that scale.

The logarithm of the mean absolute error is piecewise linear in the prediction and in the latest
value, plus powers of two running means of the recent absolute errors.
"""

from collections.abc import Iterator
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from .regression import Matrix

MOST_ERRORS = 5000  # kept for fitting the spread
MOST_SHOCKS = 1000  # the latest scaled errors, from which quantiles and paths come
_RATES = np.array([0.4, 0.08])
_KNOTS = np.array([0.02, 0.25, 0.5, 0.75, 0.98])
_PENALTIES = (1e5, 64.0, 8.0, 1.0)
_FOLDS = 5
_LARGEST_SHOCK = 20.0  # in mean absolute errors
_LUCK = 1.0  # the gain in summed loss that each step to a lighter penalty must bring
# Real series change in size more than a short record shows, so by default the slow mean counts.
_SLOW_POWER, _SLOW_PENALTY = 0.5, 12.0

Recent = Float[np.ndarray, "n 2 d"]


class Record(eqx.Module):
    """One-step predictions of rows that the model had not seen, oldest first."""

    latest: Matrix
    predictions: Matrix
    errors: Matrix

    def followed_by(self, other: "Record") -> "Record":
        """Both records, cut to the newest rows."""
        return jax.tree.map(lambda old, new: np.vstack([old, new])[-MOST_ERRORS:], self, other)


class Spread(eqx.Module):
    """The scale of each column's next error. `recent` is the running means after the record."""

    knots: Float[np.ndarray, "d 2 knots"]
    limits: Float[np.ndarray, "d 2 2"]
    typical: Float[np.ndarray, " d"]
    coefficients: Float[np.ndarray, "d features"]
    recent: Float[np.ndarray, "2 d"]
    scaled_errors: Matrix
    rates: Float[np.ndarray, " 2"]
    largest_shock: float

    def __call__(self, latest: Matrix, predictions: Matrix, recent: Recent) -> Matrix:
        columns = zip(self.features(latest, predictions, recent), self.coefficients, strict=True)
        return self.typical * np.exp(np.column_stack([x @ slopes for x, slopes in columns]))

    def features(self, latest: Matrix, predictions: Matrix, recent: Recent) -> Iterator[Matrix]:
        """For each column: an intercept, hat functions at the knots, and the recent sizes."""
        for k, typical in enumerate(self.typical):
            hats = [
                np.interp(values[:, k], knots, unit)
                for values, knots in zip((latest, predictions), self.knots[k], strict=True)
                for unit in np.eye(len(knots))
            ]
            sizes = np.log(np.clip(recent[:, :, k], *self.limits[k]) / typical)
            yield np.column_stack([np.ones(len(latest)), *hats, sizes])

    def remember(self, recent: Recent, errors: Matrix) -> Recent:
        """The running means after one more error each."""
        return recent + self.rates[:, None] * (np.abs(errors)[:, None] - recent)


def running_sizes(start: Float[np.ndarray, "2 d"], errors: Matrix, rates: np.ndarray) -> Recent:
    """The running means before each of consecutive errors, and after the last."""
    means = [
        pd.DataFrame(np.vstack([first, np.abs(errors)])).ewm(alpha=rate, adjust=False).mean()
        for first, rate in zip(start, rates, strict=True)
    ]
    return np.stack(means, axis=1)


def fit_spread(record: Record) -> Spread:
    """Fit each column by gamma regression, as flexibly as cross-validation supports."""
    sizes = np.abs(record.errors)
    typical = np.maximum(sizes.mean(axis=0), 1e-100)
    recent = running_sizes(np.stack([typical, typical]), record.errors, _RATES)
    knots = np.quantile([record.latest, record.predictions], _KNOTS, axis=1).transpose(2, 1, 0)
    knots = knots + 1e-9 * np.arange(len(_KNOTS))  # tied knots would make interpolation ambiguous
    lower = np.maximum(recent.min(axis=0), 0.02 * typical)
    limits = np.stack([lower, 2 * recent.max(axis=0)]).transpose(2, 0, 1)
    blank = Spread(knots, limits, typical, sizes[:0], recent[-1], sizes[:0], _RATES, _LARGEST_SHOCK)
    features = blank.features(record.latest, record.predictions, recent[:-1])
    coefficients, unseen = zip(*map(_cross_validate, features, (sizes / typical).T), strict=True)
    scaled = (record.errors / (typical * np.column_stack(unseen)))[-MOST_SHOCKS:]
    return replace(blank, coefficients=np.array(coefficients), scaled_errors=scaled)


def _cross_validate(features: Matrix, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients at the best penalty, and each size's scale from a fit without it."""
    sizes = np.maximum(sizes, 1e-3)
    folds = np.arange(len(sizes)) % _FOLDS
    unseen = np.empty((len(_PENALTIES), len(sizes)))
    for row, penalty in zip(unseen, _PENALTIES, strict=True):
        for fold in np.unique(folds):
            out = folds == fold
            row[out] = features[out] @ _gamma_regression(features[~out], sizes[~out], penalty)
    losses = (unseen + sizes * np.exp(-unseen)).sum(axis=1)
    best = int((losses + _LUCK * np.arange(len(losses))).argmin())
    return _gamma_regression(features, sizes, _PENALTIES[best]), np.exp(unseen[best])


def _gamma_regression(features: Matrix, sizes: np.ndarray, penalty: float) -> np.ndarray:
    """Fisher scoring with a log link. The features run from an intercept to the slow mean."""
    penalties = np.array([0, *[penalty] * (features.shape[1] - 2), _SLOW_PENALTY])
    prior = np.append(np.zeros(features.shape[1] - 1), _SLOW_POWER)
    inverse = np.linalg.inv(features.T @ features + np.diag(penalties))
    coefficients = prior.copy()
    for _ in range(12):
        # The cap keeps one freak error from setting the scale of its whole neighbourhood.
        surprise = np.minimum(sizes * np.exp(-features @ coefficients), 8) - 1
        coefficients += inverse @ (features.T @ surprise - penalties * (coefficients - prior))
    return coefficients


def as_shocks(scaled_errors: Matrix, largest: float) -> Matrix:
    """Each scaled error twice: as it is, and with their common bias reversed.

    The mean is then 0, and a bias widens the intervals rather than moving them.
    """
    errors = np.clip(scaled_errors, -largest, largest)
    return np.vstack([errors, errors - 2 * errors.mean(axis=0)])


def interval(samples: np.ndarray, level: float, num_errors: int, axis: int) -> np.ndarray:
    """The lower and upper ends, stacked, from samples built on `num_errors` past errors.

    They are the quantiles beyond which a new error falls with chance (1 − level)/2 each.
    """
    tail = max(((1 - level) / 2 * (num_errors + 1) - 0.5) / num_errors, 0.0)
    return np.quantile(samples, [tail, 1 - tail], axis=axis, method="hazen")
