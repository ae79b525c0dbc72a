"""What a fit's residuals show: a few that dominate, skew, a lack of fit, and memory or drift.

Noise that the past cannot predict is uncorrelated. So over any cell of times and inputs, the square
of its sum has the mean of its sum of squares. A target that the fit cannot follow raises the first
in cells of inputs (Zheng, 1996), and a slow component or a drift raises it in cells of time.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core import Data, matmul, namespace
from ..solvers import Samples

_SIDES = (1, 4, 8, 16, 64)  # the numbers of cells into which time, and an input, are cut
_CELLS = _SIDES[-1]
# Each row of the first sums the finest cells of one cell, and of the second the cells of one cut.
_POOLING = np.vstack([np.repeat(np.eye(side), _CELLS // side, axis=1) for side in _SIDES])
_CUTS = np.repeat(np.eye(len(_SIDES)), _SIDES, axis=1)
_FEW = 10
_LAGS = (1, 2, 3)
_CERTAIN_SCORE = 3.5  # for one input. More inputs mean more tests, and raise it.
_HARMFUL_INFLATION, _HARMFUL_CORRELATION = 1.15, 0.05
_CERTAIN_SKEW = 2
_MOST_SKIPPED = 50


def kurtosis(errors: Float[Data, "n m"], weights: Float[Data, " n"]) -> Float[Data, " m"]:
    """n Σe⁴ / (Σe²)² of the centred errors of weight 1, or inf if they are all alike.

    The sum of their squares rests, in effect, on n over this many of them.
    """
    xp, counts, size = namespace(errors, weights), weights[:, None], weights.sum()
    shifted = counts * (errors - errors[:1])
    squares = (shifted - counts * shifted.sum(axis=0, keepdims=True) / size) ** 2
    total = squares.sum(axis=0)
    shares = squares / xp.where(total > 0, total, 1)[None]
    return xp.where(total > 0, size * (shares**2).sum(axis=0), np.inf)


def one_step_kurtosis(
    y: Float[Data, "n m"], errors: Float[Data, "n m"], weights: Float[Data, " n"]
) -> Float[Data, " m"]:
    """The `kurtosis` of one-step errors, or inf if the targets show no noise as they never vary.

    The first errors are left out, as they show how little a learner knew and not the noise.
    """
    xp, start = namespace(y, errors, weights), min(len(y) // 10, _MOST_SKIPPED)
    found = kurtosis(errors[start:], weights[start:])
    return xp.where((y != y[:1]).any(axis=0), found, np.inf)


def skew(errors: Float[Array, "n m"]) -> Float[Array, " m"]:
    """Σe³ / Σe², or 0 if chance explains it.

    For rare events that is the size of one, and for counts it is 1.
    """
    squares, cubes, variation = (jnp.sum(errors**power, axis=0) for power in (2, 3, 6))
    return jnp.where(cubes**2 > _CERTAIN_SKEW**2 * variation, cubes / squares, 0)


class Patterns(NamedTuple):
    """What each output's residuals depend on.

    Attributes:
        in_inputs: A normal score for their dependence on the inputs, less the one that is certain.
        in_time: Whether they certainly depend on each other or on time, and enough to matter.
    """

    in_inputs: Float[Array, " m"]
    in_time: Bool[Array, " m"]


def patterns(
    samples: Samples, errors: Float[Array, "n m"], freedom: Float[Array, " m"]
) -> Patterns:
    """The patterns beyond chance in the residuals of a fit with so many degrees of freedom."""
    weights = jnp.asarray(samples.weights)[None]
    size = weights.sum()

    def standardized(rows: Float[Array, "k n"]) -> Float[Array, "k n"]:
        rows -= jnp.sum(weights * rows, axis=1, keepdims=True) / size
        spread = jnp.sqrt(jnp.sum(weights * rows**2, axis=1, keepdims=True) / size)
        return rows / jnp.where(spread > 0, spread, 1)

    # Sums and differences of neighbouring inputs show how two act together.
    inputs = standardized(jnp.asarray(samples.x).T)
    if len(inputs) > 1:
        others = jnp.roll(inputs, 1, axis=0)[: 1 if len(inputs) == 2 else None]
        pairs = jnp.vstack([inputs[: len(others)] + others, inputs[: len(others)] - others])
        inputs = jnp.vstack([inputs, standardized(pairs)])
    times = jnp.arange(len(errors), dtype=errors.dtype) / size  # padding comes from 1 on
    ratios, scores = jax.lax.map(lambda row: _inflation(times, row, errors), inputs)
    scores -= math.sqrt(_CERTAIN_SCORE**2 + 2 * math.log(len(inputs) * errors.shape[1]))
    in_time = ((scores > 0) & (ratios > _HARMFUL_INFLATION))[:, :, 1:].any(axis=(0, 2, 3))

    # Fitting alone makes the residuals of neighbouring inputs disagree a little.
    least = (_HARMFUL_CORRELATION + 2 * freedom / size) * jnp.sum(errors**2, axis=0)
    for lag in _LAGS:
        products = errors[lag:] * errors[:-lag]
        chance = _CERTAIN_SCORE * jnp.sqrt(jnp.sum(products**2, axis=0))
        in_time |= jnp.abs(products.sum(axis=0)) > jnp.maximum(chance, least)
    return Patterns(jnp.nan_to_num(scores[:, :, 0], nan=-np.inf).max(axis=(0, 2)), in_time)


def _inflation(
    times: Float[Array, " n"], values: Float[Array, " n"], errors: Float[Array, "n m"]
) -> tuple[Float[Array, "m cuts cuts"], Float[Array, "m cuts cuts"]]:
    """Σ (a cell's sum)² / Σe², for each cut of time and of a standardised input, and its score.

    Without a pattern the ratio is about χ²_ν/ν, with ν by Satterthwaite's rule. The score is
    Wilson and Hilferty's normal one.
    """
    places = times, (1 + values / jnp.sqrt(1 + values**2)) / 2
    row, column = (jnp.clip(_CELLS * each, 0, _CELLS - 1).astype(jnp.int32) for each in places)
    terms = jnp.hstack([errors, errors**2, (times < 1).astype(errors.dtype)[:, None]])
    table = jax.ops.segment_sum(terms, row * _CELLS + column, _CELLS**2)

    def summed(groups: np.ndarray, cells: Array) -> Array:
        left = groups.astype(cells.dtype)[None]
        return matmul(matmul(left, cells), left.mT)

    pooled = summed(_POOLING, table.T.reshape(-1, _CELLS, _CELLS))
    (sums, squares), counts = jnp.split(pooled[:-1], 2), pooled[-1:]
    # A stretch of time is compared with all times at the same inputs. The first row is all times.
    shares = (counts / jnp.maximum(counts[:, :1], 1)).at[:, 0].set(0)
    # Every cell counts alike, unless it is nearly empty.
    weights = 1 / (counts * (1 - shares) + _FEW)
    sums = jnp.sqrt(weights) * (sums - shares * sums[:, :1])
    squares = weights * ((1 - 2 * shares) * squares + shares**2 * squares[:, :1])
    total = summed(_CUTS, squares)
    ratios = summed(_CUTS, sums**2) / total
    variance = 2 / 9 * summed(_CUTS, squares**2) / total**2
    return ratios, (jnp.cbrt(ratios) - 1 + variance) / jnp.sqrt(variance)
