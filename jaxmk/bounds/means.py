"""How far the mean of a function along a given chain can be from its stationary mean."""

import functools
from collections import OrderedDict

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import default_float
from ..chains import AbstractChain, FiniteChain
from . import tails
from .constants import ERGODIC, START, WIDTH, Number, formula
from .dependence import (
    ergodicity,
    estimate_caveats,
    geometric_dependence,
    mixing_profile,
)
from .inverses import radius
from .result import Bound, assume, check, settle

_DOEBLIN_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096)


def _radius(dependence: Array, num_samples: Array, failure_probability: Array) -> Array:
    return dependence * jnp.sqrt(jnp.log(2 / failure_probability) / (2 * num_samples))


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
    dependence, start_bias = profile.dependence(num_samples, pairs), profile.start_bias(num_samples)
    bias = width * start_bias / num_samples
    fluctuation = width * _radius(dependence, num_samples, failure_probability)
    terms = {"bias": bias, "fluctuation": fluctuation}
    return Bound(
        "|sample mean − stationary mean|",
        "martingale differences",
        bias + fluctuation,
        terms | {"dependence": dependence, "start_bias": start_bias},
        [
            ergodicity(chain),
            assume(START) if start is None else check(START, True),
            assume(WIDTH),
            *estimate_caveats(chain),
        ],
        trivial=width,
    )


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
            tails.doeblin_tail, width=width, doeblin_mass=masses[best], doeblin_steps=steps[best]
        ),
        "spectral": functools.partial(
            tails.spectral_tail, width=width, spectral_gap=right, start_density=density
        ),
        "bernstein": functools.partial(tails.bernstein_tail, spectral_gap=absolute, **moments),
        "pseudo_spectral": functools.partial(
            tails.pseudo_spectral_tail, pseudo_spectral_gap=pseudo, **moments
        ),
    }
    bounds = OrderedDict(martingale=martingale)
    bounds["geometric"] = _geometric(chain, martingale, num_samples, failure_probability, pairs)
    known = {ERGODIC: martingale.hypotheses[0], START: martingale.hypotheses[1]}
    for name, tail in families.items():
        found = radius(functools.partial(tail, num_samples), failure_probability)
        bounds[name] = settle(found, known, width, estimate_caveats(chain))
    return bounds


def _geometric(
    chain: AbstractChain, martingale: Bound, num_samples: Array, level: Array, pairs: bool
) -> Bound:
    # The least γρ is d(1), and the pair chain's d(1) is the chain's d(0).
    distance = jnp.asarray(chain.tv_distance(0 if pairs else 1), num_samples.dtype)
    dependence = geometric_dependence(
        num_samples, convergence_scale=2 * distance, convergence_rate=0.5
    )
    bias, width = martingale.terms["bias"], martingale.trivial
    fluctuation = width * _radius(dependence, num_samples, level)
    return Bound(
        martingale.quantity,
        "Zou, Li and Xu 2012, Theorem 1",
        bias + fluctuation,
        {"bias": bias, "fluctuation": fluctuation, "dependence": dependence},
        [*martingale.hypotheses, check("2γρ < 1", distance < 0.5)],
        trivial=width,
    )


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
