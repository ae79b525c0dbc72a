"""Prediction intervals that widen after a miss, so that they keep their level on any sequence."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core import Data, is_traced, parameter, results_are_traced
from ..bounds import Guarantee, all_hold, assume, check
from .arguments import as_columns, finiteness, probability


class AdaptiveIntervals(Guarantee):
    """Half-widths that follow the errors. With several outputs, each has its own.

    Attributes:
        half_widths: w_t exp(θ_t) for each sample. It is inf if the result is not valid.
        missed: Whether each error was larger than its half-width.
        miss_rate: The share that were.
        miss_rate_bound: 1 − level + (ln S + η)/(ηn), which the miss rate cannot exceed.
        log_scale: θ after the last sample: multiply the next width by exp(log_scale).
    """

    half_widths: Float[Array, "n *m"]
    missed: Bool[Array, "n *m"]
    miss_rate: Float[Array, "*m"]
    miss_rate_bound: Float[Array, "*m"]
    log_scale: Float[Array, "*m"]
    _printed = "half_widths", "miss_rate", "miss_rate_bound", "log_scale"

    def _title(self) -> str:
        return "Adaptive prediction intervals"


def adaptive_intervals(
    errors: ArrayLike, widths: ArrayLike, *, level: ArrayLike = 0.9, rate: ArrayLike = 0.05
) -> AdaptiveIntervals:
    """Rescale half-widths as errors arrive, so that a share `level` is covered in the long run.

    Sample t gets the half-width w_t exp(θ_t), where θ_1 = 0 and θ_{t+1} = θ_t + η (miss_t − α),
    with α = 1 − level. For every sequence, random or not,

        miss rate − α = θ_{n+1}/(ηn) ≤ (ln S + η)/(ηn),    S = max(1, max |error_t|/w_t).

    That is coverage over time, and not coverage given the input.

    Args:
        errors: The one-step errors in time order, of shape (n,) or (n, m).
        widths: Positive half-widths w_t: shaped like `errors`, or one number.
        level: The share to cover.
        rate: η. A larger one adapts sooner, and makes the widths vary more.

    Examples:
        >>> result = mk.inference.adaptive_intervals([2, 0.5, 1.5, 3], 1.0, rate=0.5)
        >>> result.half_widths.round(4).tolist(), round(float(result.log_scale), 4)
        ([1.0, 1.5683, 1.4918, 2.3396], 1.3)
    """
    traced = results_are_traced(errors, widths, level, rate)
    columns = as_columns(traced, errors=errors, widths=widths)
    xp, (signed, given) = jnp if traced else np, columns.arrays
    sizes, dtype, size = xp.abs(signed), signed.dtype, len(signed)
    allowed = 1 - probability(level, "level", dtype)
    step = parameter(rate, "rate", above=0).astype(dtype)
    if not is_traced(given) and given.min() <= 0:
        row = int(given.min(axis=1).argmin())
        raise ValueError(f"widths must be positive, but row {row} has {given.min():g}.")

    with np.errstate(divide="ignore"):
        needed = xp.log(sizes) - xp.log(given)
    # θ is η (misses − αt). Counting the misses, rounding errors do not add up.
    budget = allowed * xp.arange(size + 1, dtype=dtype)[:, None]
    misses = _count_misses(needed / step + budget[:-1]).astype(dtype)
    log_scales = step * (misses - budget)
    hypotheses = (
        assume("each width was known before its error"),
        check("the widths are positive", given > 0),
        finiteness(sizes, given),
    )
    valid, shape = all_hold(hypotheses), columns.shape[1:]
    bound = allowed + (xp.maximum(needed.max(axis=0), 0) + step) / (step * size)
    return AdaptiveIntervals(
        columns.result(xp.where(valid, given * xp.exp(log_scales[:-1]), np.inf)),
        columns.result(misses[1:] > misses[:-1]),
        columns.result(misses[-1] / size, shape),
        columns.result(xp.where(valid, xp.minimum(bound, 1), 1), shape),
        columns.result(log_scales[-1], shape),
        hypotheses=hypotheses,
        asymptotic=False,
    )


def _count_misses(thresholds: Float[Data, "n m"]) -> Data:
    """The misses before each sample and after the last. One is missed if fewer came before it."""
    if isinstance(thresholds, np.ndarray):
        counts = (
            list(itertools.accumulate(column, lambda seen, at: seen + (seen < at), initial=0))
            for column in thresholds.T.tolist()
        )
        return np.transpose(list(counts))

    def step(seen: Array, at: Array) -> tuple[Array, Array]:
        return seen + (seen.astype(at.dtype) < at).astype(seen.dtype), seen

    last, before = jax.lax.scan(step, jnp.zeros(thresholds.shape[1], jnp.int32), thresholds)
    return jnp.vstack([before, last])
