"""A confidence sequence for a binomial probability, from the Jeffreys mixture of likelihoods."""

import math

import jax.scipy.special
import numpy as np
import scipy.special
from jaxtyping import Float

from .._core import Data, namespace, while_loop

Counts = Float[Data, "N N"]

_BISECTIONS = 64
_LEAST_FOR_SERIES = 64


def binomial_limits(
    hits: Counts, trials: Float[Data, "N 1"], failure: Float[Data, ""]
) -> tuple[Counts, Counts]:
    """The ends of the set of p with pᵏ (1 − p)ⁿ⁻ᵏ > δ Beta(k + ½, n − k + ½) / Beta(½, ½)."""
    misses = trials - hits
    if namespace(hits, failure) is not np:
        return _lower_limit(hits, misses, failure), 1 - _lower_limit(misses, hits, failure)
    # Most pairs of counts repeat, and complex numbers sort faster than rows.
    pairs, index = np.unique(hits + 1j * misses, return_inverse=True)
    lower = _lower_limit(pairs.real, pairs.imag, failure)
    upper = 1 - _lower_limit(pairs.imag, pairs.real, failure)
    return lower[index].reshape(hits.shape), upper[index].reshape(hits.shape)


def _stirling_remainder(count: Data, shift: float) -> Data:
    """ln Γ(k + shift) − k ln k + k, for a shift of ½ or 1, without cancellation at large k."""
    xp = namespace(count)
    special = scipy.special if xp is np else jax.scipy.special
    small, large = xp.minimum(count, _LEAST_FOR_SERIES), xp.maximum(count, _LEAST_FOR_SERIES)
    direct = special.gammaln(small + shift) - special.xlogy(small, small) + small
    first, third = (1 / 12, -1 / 360) if shift == 1 else (-1 / 24, 7 / 2880)
    series = math.log(2 * math.pi) / 2 + (shift - 0.5) * xp.log(large)
    return xp.where(count < _LEAST_FOR_SERIES, direct, series + (first + third / large**2) / large)


def _lower_limit(hits: Data, misses: Data, failure: Float[Data, ""]) -> Data:
    """The least p whose log-likelihood is within the mixture's regret and ln(1/δ) of the best."""
    xp = namespace(hits, failure)
    regret = _stirling_remainder(hits + misses, 1) + math.log(math.pi)
    allowed = regret - _stirling_remainder(hits, 0.5) - _stirling_remainder(misses, 0.5)
    allowed -= xp.log(failure)
    some_hits, some_misses = xp.maximum(hits, 1), xp.maximum(misses, 1)

    # The unknown is u = ln(estimate/p), in which no digits cancel.
    def halve(state: tuple[int, Data, Data]) -> tuple[int, Data, Data]:
        steps, inside, outside = state
        middle = (inside + outside) / 2
        loss = hits * middle - misses * xp.log1p(-xp.expm1(-middle) * hits / some_misses)
        is_out = loss >= allowed
        return steps + 1, xp.where(is_out, inside, middle), xp.where(is_out, middle, outside)

    start = (0, xp.zeros_like(allowed), allowed / some_hits + 1)
    outside = while_loop(lambda state: state[0] < _BISECTIONS, halve, start)[2]
    return hits / xp.maximum(hits + misses, 1) * xp.exp(-outside)
