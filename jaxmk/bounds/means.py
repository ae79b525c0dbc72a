"""How far the mean of a function along a chain can be from its stationary mean.

The `*_tail` functions are concentration inequalities in terms of stated constants.
`mean_deviation` and `compare_mean_deviations` take those constants from a given chain.
"""

import functools
from collections import OrderedDict
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import default_float
from ..chains import AbstractChain, FiniteChain
from .constants import ERGODIC, START, WIDTH, Number, assume_finite, formula
from .dependence import (
    ergodicity,
    estimate_caveats,
    geometric_dependence,
    mixing_profile,
)
from .inverses import radius
from .result import Bound, Hypothesis, assume, check, settle

_MEAN_TAIL = "P(|sample mean − stationary mean| ≥ deviation)"
_MOMENTS = "the averaged values have at most this variance and reach"
_DOEBLIN_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096)


def tail_bound(
    source: str,
    log_half: Array,
    terms: Mapping[str, Array],
    hypotheses: Iterable[Hypothesis],
    quantity: str = _MEAN_TAIL,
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
        [*assume_finite(dependence=dependence), assume(START), assume(WIDTH)],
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
    """What each spectral tail needs. `values` is the statement about the averaged values."""
    return [
        check("the spectral gap is positive", gap > 0),
        *assume_finite(start_density=start_density),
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
        _gap_hypotheses(spectral_gap, start_density, _MOMENTS),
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
        _gap_hypotheses(gap, start_density, _MOMENTS),
    )


@formula
def mean_deviation(
    chain: AbstractChain,
    num_samples: Number,
    width: Number = 1.0,
    failure_probability: Number = 0.05,
    start: ArrayLike | None = None,
    pairs: bool = False,
) -> Bound:
    """A radius that |sample mean − stationary mean| stays within, for any bounded function.

    It is c (b/m + Δ √(ln(2/δ)/(2m))), with Δ from `dependence_factor` and b = Σ_{j<m} tv(μ_j, π).

    Args:
        chain: A finite chain or a catalog system.
        num_samples: m, the number of consecutive samples.
        width: c, the length of an interval that holds the function's values.
        failure_probability: δ.
        start: The first sample's state. None stands for the stationary law.
        pairs: Whether the function is of a state and the next one.

    Examples:
        >>> bound = mk.bounds.mean_deviation(mk.catalog.FiveState(), 1000, start=1)
        >>> round(float(bound.value), 6)
        0.054521
    """
    profile = mixing_profile(chain, start)
    terms = {
        "dependence": profile.dependence(num_samples, pairs),
        "start_bias": profile.start_bias(num_samples),
    }
    paid_for = assume(START) if start is None else check(START, True)
    hypotheses = [ergodicity(chain), paid_for, assume(WIDTH), *estimate_caveats(chain)]
    source = "martingale differences"
    return _hoeffding_radius(source, num_samples, width, failure_probability, terms, hypotheses)


@formula
def compare_mean_deviations(
    chain: AbstractChain,
    num_samples: Number,
    width: Number = 1.0,
    failure_probability: Number = 0.05,
    start: ArrayLike | None = None,
    pairs: bool = False,
    *,
    variance: Number = None,
    reach: Number = None,
) -> dict[str, Bound]:
    """Every radius for the setting of `mean_deviation`, with the constants taken from the chain.

    The keys are `martingale` (`mean_deviation` itself), `geometric` (Theorem 1 of Zou, Li and Xu),
    `doeblin`, `spectral`, `bernstein` and `pseudo_spectral`. The last two gain from the function's
    stationary `variance` and its `reach`, the largest distance from its mean; the defaults are the
    largest that the width allows. No radius depends on the data, so the smallest may be used.
    """
    dtype = default_float()
    martingale = mean_deviation(chain, num_samples, width, failure_probability, start, pairs)
    steps = jnp.asarray(_DOEBLIN_STEPS)
    masses = jax.lax.map(chain.doeblin_mass, steps).astype(dtype)
    steps = steps.astype(dtype) + int(pairs)
    best = jnp.argmax(masses / steps)
    absolute, right, pseudo = _gaps(chain, pairs)
    density = _start_density(chain, start)
    moments = {
        "variance": width**2 / 4 if variance is None else variance,
        "reach": width if reach is None else reach,
        "start_density": density,
    }
    families = {
        "doeblin": functools.partial(
            doeblin_tail, width=width, doeblin_mass=masses[best], doeblin_steps=steps[best]
        ),
        "spectral": functools.partial(
            spectral_tail, width=width, spectral_gap=right, start_density=density
        ),
        "bernstein": functools.partial(bernstein_tail, spectral_gap=absolute, **moments),
        "pseudo_spectral": functools.partial(
            pseudo_spectral_tail, pseudo_spectral_gap=pseudo, **moments
        ),
    }
    bounds = OrderedDict(martingale=martingale)
    # The least γρ is d(1), and the pair chain's d(1) is the chain's d(0).
    distance = jnp.asarray(chain.tv_distance(0 if pairs else 1), dtype)
    factor = geometric_dependence(num_samples, convergence_scale=2 * distance, convergence_rate=0.5)
    bounds["geometric"] = _hoeffding_radius(
        "Zou, Li and Xu 2012, Theorem 1",
        num_samples,
        width,
        failure_probability,
        {"dependence": factor, "start_bias": martingale.terms["start_bias"]},
        [*martingale.hypotheses, check("2γρ < 1", distance < 0.5)],
    )
    for name, tail in families.items():
        found = radius(functools.partial(tail, num_samples), failure_probability)
        bounds[name] = settle(found, martingale.hypotheses, width, estimate_caveats(chain))
    return bounds


def _hoeffding_radius(
    source: str,
    num_samples: Array,
    width: Array,
    failure_probability: Array,
    terms: Mapping[str, Array],
    hypotheses: Iterable[Hypothesis],
) -> Bound:
    """`hoeffding_tail` solved for the deviation, given the terms `dependence` and `start_bias`."""
    bias = width * terms["start_bias"] / num_samples
    spread = terms["dependence"] * jnp.sqrt(jnp.log(2 / failure_probability) / (2 * num_samples))
    terms = {"bias": bias, "fluctuation": width * spread, **terms}
    quantity = "|sample mean − stationary mean|"
    return Bound(quantity, source, bias + width * spread, terms, hypotheses, trivial=width)


def _gaps(chain: AbstractChain, pairs: bool) -> list[Array]:
    """Lower values of the absolute, right and pseudo-spectral gaps of the samples' chain."""
    absolute, pseudo = chain.absolute_spectral_gap(), chain.pseudo_spectral_gap()
    # A pair's two states span subspaces of L² whose angle has the cosine 1 − absolute, and n + 1
    # steps of the pairs contract as n steps of the states do.
    gaps = (0.0, absolute / 2, pseudo / 2) if pairs else (absolute, chain.spectral_gap(), pseudo)
    return [jnp.clip(jnp.asarray(gap, default_float()), 0, 1) for gap in gaps]


def _start_density(chain: AbstractChain, start: ArrayLike | None) -> ArrayLike:
    """max μ/π, which is infinite for one point of a continuous chain."""
    if start is None:
        return 1.0
    if not isinstance(chain, FiniteChain):
        return jnp.inf
    return 1 / jnp.asarray(chain.stationary_distribution(throw=False))[chain.index_of(start)]
