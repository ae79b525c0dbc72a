"""How unlikely it is that the mean of a function along a chain is far from its stationary mean."""

from collections.abc import Iterable, Mapping

import jax.numpy as jnp
from jaxtyping import Array

from .constants import ERGODIC, START, WIDTH, Number, formula
from .result import Bound, Hypothesis, assume, check

MEAN_TAIL = "P(|sample mean − stationary mean| ≥ deviation)"


def tail_bound(
    source: str,
    log_half: Array,
    terms: Mapping[str, Array],
    hypotheses: Iterable[Hypothesis],
    quantity: str = MEAN_TAIL,
) -> Bound:
    """The two-sided tail 2 exp(log_half). Its logarithm is kept, since the tail may underflow."""
    log_value = jnp.log(2.0) + log_half
    terms = {"log_value": log_value, **terms}
    return Bound(quantity, source, jnp.exp(log_value), terms, hypotheses, trivial=1.0)


@formula
def hoeffding_tail(
    num_samples: Number,
    deviation: Number,
    *,
    width: Number = 1.0,
    dependence: Number,
    start_bias: Number = 0.0,
) -> Bound:
    """2 exp(−2m (ε − c b/m)₊² / (c A)²): Theorem 1 of Zou, Li and Xu (2012), from any start.

    Args:
        num_samples: m.
        deviation: ε.
        width: c, the length of an interval that holds the averaged values; 2B if |ξ| ≤ B.
        dependence: A, from `dependence_factor` or `geometric_dependence`; 1 if independent.
        start_bias: b = Σ_j tv(μ_j, π) over the samples. It is 0 from a stationary start, which
            the paper's proof needs, and at most `dependence` from any other.

    Examples:
        >>> round(float(mk.bounds.hoeffding_tail(1000, 0.2, width=2, dependence=2).value), 5)
        0.01348
    """
    bias = width * start_bias / num_samples
    excess = jnp.maximum(deviation - bias, 0)
    return tail_bound(
        "Zou, Li and Xu 2012, Theorem 1",
        -2 * num_samples * (excess / (width * dependence)) ** 2,
        {"bias": bias, "effective_samples": num_samples / dependence**2},
        [assume(ERGODIC, unless=jnp.isinf(dependence)), assume(START), assume(WIDTH)],
    )


@formula
def doeblin_tail(
    num_samples: Number,
    deviation: Number,
    *,
    width: Number = 1.0,
    doeblin_mass: Number,
    doeblin_steps: Number = 1,
) -> Bound:
    """2 exp(−2τ² (mε − cn/τ)² / (m c² n²)), from any start (Glynn and Ormoneit 2002).

    Args:
        num_samples: m.
        deviation: ε.
        width: c, the length of an interval that holds the averaged values.
        doeblin_mass: τ, where Pⁿ(x, ·) ≥ τ ψ for every x and one law ψ.
        doeblin_steps: n.
    """
    memory = doeblin_steps / doeblin_mass
    tail = hoeffding_tail(num_samples, deviation, width=width, dependence=memory, start_bias=memory)
    return tail_bound(
        "Glynn and Ormoneit 2002",
        tail.terms["log_value"] - jnp.log(2.0),
        {"bias": tail.terms["bias"]},
        [
            assume(ERGODIC, unless=doeblin_mass <= 0),
            check("the deviation exceeds the bias", deviation > tail.terms["bias"]),
            assume(WIDTH),
        ],
    )


def _gap_hypotheses(gap: Array, start_density: Array, values: str) -> list[Hypothesis]:
    return [
        check("the spectral gap is positive", gap > 0),
        assume(START, unless=jnp.isinf(start_density)),
        assume(values),
    ]


@formula
def spectral_tail(
    num_samples: Number,
    deviation: Number,
    *,
    width: Number = 1.0,
    spectral_gap: Number,
    start_density: Number = 1.0,
) -> Bound:
    """2 exp(−2mε² (1 − λ) / ((1 + λ) c²)) (León and Perron 2004; Fan, Jiang and Sun 2021).

    It needs no uniform ergodicity, so it covers an autoregression.

    Args:
        num_samples: m.
        deviation: ε.
        width: c, the length of an interval that holds the averaged values.
        spectral_gap: 1 − λ, where λ is the second eigenvalue of (P + P*)/2, or 0 if that is
            negative.
        start_density: max μ/π for the start μ, which multiplies the tail; 1 if stationary.
    """
    effective = num_samples * spectral_gap / (2 - spectral_gap)
    return tail_bound(
        "Fan, Jiang and Sun 2021",
        jnp.log(start_density) - 2 * effective * (deviation / width) ** 2,
        {"effective_samples": effective},
        _gap_hypotheses(spectral_gap, start_density, WIDTH),
    )


MOMENTS = "the averaged values have at most this variance and reach"


@formula
def bernstein_tail(
    num_samples: Number,
    deviation: Number,
    *,
    variance: Number,
    reach: Number,
    spectral_gap: Number,
    start_density: Number = 1.0,
) -> Bound:
    """2 exp(−mε² (1 − λ) / (2 ((1 + λ) V + 5Bε))) (Jiang, Sun and Fan 2018).

    Args:
        num_samples: m.
        deviation: ε.
        variance: V, the stationary variance of the averaged values.
        reach: B, their largest distance from their stationary mean.
        spectral_gap: 1 − λ, where λ is the second singular value of P in L²(π).
        start_density: max μ/π for the start μ, which multiplies the tail; 1 if stationary.
    """
    spread = (2 - spectral_gap) * variance + 5 * reach * deviation
    exponent = num_samples * deviation**2 * spectral_gap / (2 * jnp.where(spread > 0, spread, 1))
    return tail_bound(
        "Jiang, Sun and Fan 2018",
        jnp.log(start_density) - exponent,
        {},
        _gap_hypotheses(spectral_gap, start_density, MOMENTS),
    )


@formula
def pseudo_spectral_tail(
    num_samples: Number,
    deviation: Number,
    *,
    variance: Number,
    reach: Number,
    pseudo_spectral_gap: Number,
    start_density: Number = 1.0,
) -> Bound:
    """2 exp(−m²ε²γ / (8 (m + 1/γ) V + 20 mεB)), for the pseudo-spectral gap γ (Paulin 2015).

    The other arguments are those of `bernstein_tail`. Unlike that bound, this one covers
    next-state pairs, whose second singular value is 1.
    """
    gap = pseudo_spectral_gap
    spread = 8 * (gap + 1 / num_samples) * variance + 20 * gap * deviation * reach
    exponent = num_samples * (deviation * gap) ** 2 / jnp.where(spread > 0, spread, 1)
    return tail_bound(
        "Paulin 2015",
        jnp.log(start_density) - exponent,
        {},
        _gap_hypotheses(gap, start_density, MOMENTS),
    )
