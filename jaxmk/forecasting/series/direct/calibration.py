"""The law of a direct forecast's errors, from past errors in units of the anchor's spread."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..host import Matrix
from ..spread import as_shocks
from .panel import present_mean
from .structure import Steps

# The normal scores at which quantiles are kept.
_SCORES = np.linspace(-4, 4, 161)
_SHARES = np.array([NormalDist().cdf(score) for score in _SCORES])
# Before any error is seen, tails are heavier than normal: ±1.9 holds 90%.
_PRIOR = 1.08 * _SCORES * (1 + _SCORES**2 / 40)
_PRIOR_SIZE = float(np.abs(_PRIOR) @ np.gradient(_SHARES))
_PRIOR_ERRORS = 30
_LARGEST = 20.0


class ErrorLaw(NamedTuple):
    """An error is the spread × its step's size × a shock. A Gaussian copula joins the steps.

    Attributes:
        quantiles: Of the shocks, at `_SCORES`.
        root: The Cholesky factor of the copula's correlations.
    """

    sizes: Float[np.ndarray, " reach"]
    quantiles: Float[np.ndarray, " scores"]
    root: Float[np.ndarray, "reach reach"]

    def scales(self, spread: Float[np.ndarray, "k reach"], steps: Steps) -> Matrix:
        """Past the reach they grow by the power of the step that they did before it."""
        known, reach = spread * self.sizes, len(self.sizes)
        middle, last = known[:, reach // 2 - 1] + 1e-300, known[:, -1] + 1e-300
        power = np.clip(np.log(last / middle) / np.log(reach / (reach // 2)), 0, 1)
        growth = np.maximum(steps / reach, 1) ** power[:, None]
        return known[:, np.minimum(steps, reach) - 1] * growth

    def ends(self, level: float) -> Float[np.ndarray, "2"]:
        """The shocks that bound an interval."""
        score = NormalDist().inv_cdf((1 - level) / 2)
        return np.interp([score, -score], _SCORES, self.quantiles)

    def variance(self) -> float:
        """That of a shock."""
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


def fit_error_law(errors: Float[np.ndarray, "k reach"]) -> ErrorLaw:
    """From scaled errors with NaN where there is none. Few of them move the prior little."""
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
