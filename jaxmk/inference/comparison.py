"""Confidence sequences for the advantage of one predictor over another."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, count, namespace, results_are_traced, while_loop
from ..bounds import Guarantee, all_hold, assume, check
from ..solvers import Samples, Tile, scan_tiles
from .arguments import (
    LEAST_EFFECTIVE,
    ONE_STEP,
    OutputRange,
    Range,
    as_columns,
    dominance,
    finiteness,
    output_range,
    probability,
    range_hypotheses,
)
from .residuals import one_step_kurtosis

Series = Float[Data, "n m"]
Penalties = Float[Data, "rates 2 m n"]

# In units of 1/W². The axes are those of `Penalties`: the rate, its sign, the output and time.
_RATES = 2.0 ** np.arange(-10, 14).reshape(-1, 1, 1, 1)
_BETS = _RATES * np.reshape([1, -1], (1, 2, 1, 1))
_LARGEST_STAKE = 0.9
_NEWTON_STEPS = 10
_TILE_VALUES = 1024


class Comparison(Guarantee):
    """The advantage of some predictions over a rival's after every sample, shaped like `y`.

    Attributes:
        estimate: The rival's mean squared error so far, less that of the predictions.
        lower: Above 0, the predictions are the better ones. It is −inf if the result is not valid.
        upper: Below 0, the rival's are. It is inf if the result is not valid.
    """

    estimate: Float[Array, "n *m"]
    lower: Float[Array, "n *m"]
    upper: Float[Array, "n *m"]

    def _title(self) -> str:
        return "Advantage over the rival in mean squared error, after the last sample"

    def _figures(self) -> Iterable[tuple[str, ArrayLike]]:
        for name in "estimate", "lower", "upper":
            yield name, np.take(np.asarray(getattr(self, name)), -1, axis=self.valid.ndim)


def compare(
    y: ArrayLike,
    predictions: ArrayLike,
    rival: ArrayLike,
    *,
    y_range: Range | None = None,
    failure_probability: ArrayLike = 0.05,
    warmup: int = 100,
) -> Comparison:
    """Limits for how much better one-step predictions are than a rival's, valid at all times.

    With m_t = E[y_t | past], the advantage after n samples is the mean of
    (rival_t − m_t)² − (prediction_t − m_t)². With probability 1 − δ it lies within the limits at
    every n at once, so you may stop as soon as they exclude 0. Several outputs share δ.

    Args:
        y: The targets in time order, of shape (n,) or (n, m).
        predictions: Shaped like `y`, or one number. Each was made before its target was seen.
        rival: The rival's predictions, under the same conditions.
        y_range: (low, high), known beforehand to hold every target. With it the limits are
            finite-sample. Without it they are asymptotic, and infinite for as many samples as 20
            times the errors' kurtosis. For rare events that is until about 20 have come.
        failure_probability: δ.
        warmup: Asymptotic limits are infinite before this many samples.

    Examples:
        >>> result = mk.inference.compare([1, 0, 1, 1] * 50, 0.75, 0.25, y_range=(0, 1))
        >>> [round(float(each[-1]), 4) for each in (result.lower, result.estimate, result.upper)]
        [0.1246, 0.25, 0.3555]
    """
    traced = results_are_traced(y, predictions, rival, y_range, failure_probability)
    columns = as_columns(traced, y=y, predictions=predictions, rival=rival)
    targets, ours, theirs = columns.arrays
    xp, (size, num_outputs) = jnp if traced else np, targets.shape
    ends, warmup = output_range(y_range, targets), count(warmup, "warmup")
    failure = probability(failure_probability, "failure_probability", targets.dtype) / num_outputs

    # A gain is its expectation plus the weight times the noise.
    weights, midpoint = 2 * (ours - theirs), ours / 2 + theirs / 2
    gains = xp.cumsum(weights * (targets - midpoint), axis=0)
    lead = xp.concatenate([xp.zeros_like(gains[:1]), gains[:-1]])
    leader = xp.where(lead > 0, ours, xp.where(lead < 0, theirs, midpoint))

    hypotheses = [assume(ONE_STEP), finiteness(gains)]
    times = xp.arange(1, size + 1, dtype=gains.dtype)[:, None]
    if ends is None:
        kurtosis = one_step_kurtosis(targets, targets - leader, xp.ones(size, gains.dtype))
        hypotheses.append(check(f"there are at least {warmup} samples (warmup)", size >= warmup))
        hypotheses.append(dominance(kurtosis, size))
        radius = _normal_mixture(weights * (targets - leader), warmup, failure)
        # Until a few rare events have come, the sum of squares knows nothing of them.
        is_early = times < xp.minimum(LEAST_EFFECTIVE * kurtosis, size)[None]
        below = above = xp.where(is_early, np.inf, radius)
    else:
        hypotheses += range_hypotheses(targets, ends)
        below, above = _betting_mixture(targets, weights, leader, ends, failure)
    valid = all_hold(hypotheses)
    return Comparison(
        columns.result(gains / times),
        columns.result(xp.where(valid, (gains - below) / times, -np.inf)),
        columns.result(xp.where(valid, (gains + above) / times, np.inf)),
        hypotheses=tuple(hypotheses),
        asymptotic=ends is None,
    )


def _normal_mixture(terms: Series, warmup: int, failure: Float[Data, ""]) -> Series:
    """√((V + ρ) ln((V + ρ)/(ρδ²))), for the running sum of squares V and ρ = V at `warmup`."""
    xp = namespace(terms, failure)
    # In units of the early terms, fourth powers of the data stay within the floating range.
    unit = xp.abs(terms[:warmup]).max(axis=0, keepdims=True)
    variation = xp.cumsum((terms / xp.where(unit > 0, unit, 1)) ** 2, axis=0)
    prior = xp.maximum(variation[:warmup][-1:], 1)
    total = variation + prior
    radius = unit * xp.sqrt(total * (xp.log(total / prior) - 2 * xp.log(failure)))
    is_warm = np.arange(1, len(terms) + 1)[:, None] >= warmup
    return xp.where(is_warm & (unit > 0), radius, np.inf)


def _betting_mixture(
    y: Series, weights: Series, leader: Series, ends: OutputRange, failure: Float[Data, ""]
) -> tuple[Series, Series]:
    """How far the running sum of the weighted noise can lie above 0, and how far below."""
    xp, (size, num_outputs) = namespace(y, ends, failure), y.shape
    center, weights = xp.clip(leader, ends.low, ends.high), weights / ends.width
    errors = (xp.clip(y, ends.low, ends.high) - center) / ends.width
    reach = xp.abs(weights) * xp.maximum(ends.high - center, center - ends.low) / ends.width
    rows = xp.hstack([weights, weights * errors, reach])
    level = xp.log(2 * len(_RATES) / failure)

    def advance(before: Penalties, rows: Float[Data, "b 3m"]) -> tuple[Penalties, Data]:
        totals = before + xp.cumsum(_penalties(*rows.T.reshape(3, 1, 1, num_outputs, -1)), axis=-1)
        return totals[..., -1:], _crossing(totals, level).reshape(2 * num_outputs, -1).T

    totals = xp.zeros((len(_RATES), 2, num_outputs, 1), y.dtype)
    length = min(size, max(_TILE_VALUES // num_outputs, 16))
    if xp is np:
        parts = []
        for start in range(0, size, length):
            totals, part = advance(totals, rows[start : start + length])
            parts.append(part)
        sums: Data = np.concatenate(parts)
    else:

        def step(before: Penalties, tile: Tile) -> tuple[Penalties, Array]:
            after, part = advance(before, tile.x)
            return after, jnp.asarray(part)

        samples = Samples(rows, rows[:, : 2 * num_outputs], None, size)
        sums = scan_tiles(step, totals, samples, length)[1]
    return sums[:, :num_outputs] * ends.width**2, sums[:, num_outputs:] * ends.width**2


def _penalties(weights: Data, terms: Data, reach: Data) -> Penalties:
    """What each bet b must pay for exp(b · weight · noise − penalty) to have mean at most 1."""
    xp = namespace(weights)
    rates, bets = _RATES.astype(weights.dtype), _BETS.astype(weights.dtype)
    can_bet = rates * reach <= _LARGEST_STAKE
    stakes = xp.where(can_bet, terms, 0) * bets
    # Hoeffding's lemma takes over where a bet could lose nearly everything.
    return stakes - xp.log1p(stakes) + xp.where(can_bet, 0, (rates * weights) ** 2 / 8)


def _crossing(penalties: Penalties, level: Float[Data, ""]) -> Float[Data, "1 2 m n"]:
    """The s with ln Σ exp(rate · s − penalty) = level, by Newton's method.

    That function is convex and the start lies above the root, so every iterate is a valid limit.
    """
    xp = namespace(penalties, level)
    rates, thresholds = _RATES.astype(penalties.dtype), penalties + level
    tolerance = float(np.finfo(penalties.dtype).eps) ** 0.5

    def improve(state: tuple[int, Data, Data]) -> tuple[int, Data, Data]:
        steps, root, _ = state
        # The floor avoids slow underflow, and can only widen the limits.
        shares = xp.exp(xp.clip(rates * root - thresholds, -60, 0))
        total = shares.sum(axis=0, keepdims=True)
        change = xp.log(total) * total / (rates * shares).sum(axis=0, keepdims=True)
        return steps + 1, root - change, (change > tolerance * root).any()

    start = (thresholds / rates).min(axis=0, keepdims=True)
    state = (0, start, xp.asarray(True))
    return while_loop(lambda state: state[2] & (state[0] < _NEWTON_STEPS), improve, state)[1]
