"""From states to what the features see: angles on a circle, common units, slow directions."""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from .._core import Data, namespace
from .algebra import product, whitening_of
from .frames import Frames

Periods: TypeAlias = tuple[tuple[int, float], ...]

_SAMPLE_SIZE = 2**14
_TAIL = 0.002


class Projection(NamedTuple):
    """The map x ↦ (clip(x, lower, upper) − center) @ matrix, chosen from the data.

    Attributes:
        matrix: Its first columns give the kernel's inputs. The others are features themselves.
    """

    lower: Float[np.ndarray, " e"]
    upper: Float[np.ndarray, " e"]
    center: Float[np.ndarray, " e"]
    matrix: Float[np.ndarray, "e p"]

    def __call__(self, points: Float[Data, "n e"]) -> Float[Data, "n p"]:
        inside = namespace(self, points).clip(points, self.lower[None], self.upper[None])
        return product(inside - self.center[None], self.matrix)


def on_circles(states: Float[Data, "n d"], periods: Periods) -> Float[Data, "n e"]:
    """The states with each angle's cosine in its place, and the sines after the last column."""
    if not periods:
        return states
    xp, columns = namespace(states), list(states.T)
    for column, period in periods:
        angle = columns[column] * (2 * np.pi / period)
        columns[column] = xp.cos(angle)
        columns.append(xp.sin(angle))
    return xp.stack(columns, axis=1)


def columns_by_input(dimension: int, periods: Periods) -> list[list[int]]:
    """For each column of the states, those that `on_circles` makes of it."""
    sines = {column: [dimension + k] for k, (column, _) in enumerate(periods)}
    return [[column, *sines.get(column, [])] for column in range(dimension)]


def standardized(frames: Frames, periods: Periods) -> Projection:
    """Each input at mean 0 and variance 1, or at 0 if it is constant.

    Values are clipped far beyond the bulk, so that one wild frame cannot set the scale.
    """
    points = on_circles(frames.states, periods)
    sample = frames.rows_of(points, min(_SAMPLE_SIZE, len(points))).astype(np.float64)
    low, high = np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0)
    for column in np.flatnonzero(low == high):
        low[column], high[column] = points[:, column].min(), points[:, column].max()
    lower, upper = low - 2 * (high - low), high + 2 * (high - low)
    sample = np.clip(sample, lower, upper)
    variances = sample.var(axis=0) * (high > low)
    variances = np.where(variances > 0, variances, (high - low) ** 2)
    for columns in columns_by_input(frames.states.shape[1], periods):
        variances[columns] = variances[columns].sum()
    scales = np.divide(1, np.sqrt(variances), np.zeros_like(variances), where=variances > 0)
    if not scales.any():
        raise ValueError("The paths never move, so they have no dynamics to learn.")
    parts = lower, upper, sample.mean(axis=0), np.diag(scales)
    return Projection(*(part.astype(points.dtype) for part in parts))


def slow_directions(frames: Frames) -> Float[np.ndarray, "e p"]:
    """The linear combinations of variance 1 that predict the next state, best first.

    This is time-lagged independent component analysis (TICA) by singular vectors, which needs
    neither reversibility nor equilibrium.
    """
    rows = np.flatnonzero(frames.remaining > 0)
    now, later = (np.asarray(frames.states[rows + shift], np.float64) for shift in (0, 1))
    now, later = now - now.mean(axis=0), later - later.mean(axis=0)

    def whitening(centred: np.ndarray) -> np.ndarray:
        gram = np.pad(centred.T @ centred / len(rows), (1, 0))
        gram[0, 0] = 1
        return np.asarray(whitening_of(gram, np.dtype(np.float32)))[1:, 1:]

    left = whitening(now)
    vectors = np.linalg.svd(left @ (now.T @ later / len(rows)) @ whitening(later).T)[0]
    directions = left.T @ vectors
    return directions[:, (now[:: 1 + len(now) // 4096] @ directions).var(axis=0) > 0.01]
