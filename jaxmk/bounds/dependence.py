"""What dependence between samples costs: sums of a chain's mixing coefficients.

The coefficients never rise with the lag, so their values on a grid give upper values of their sums
over any number of samples, which may then be real and traced. A `Scheme` says at which lags a
sampling scheme reads them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import default_float
from ..chains import AbstractChain, FiniteChain, UnknownQuantity
from ..theory import require_scheme
from .constants import ERGODIC, Number, formula
from .result import Hypothesis, assume, check

# Every lag below 256, and then 32 in each octave up to 2³⁰.
_LAGS = np.concatenate([np.arange(256), *(np.arange(32, 64) << shift for shift in range(3, 25))])
_PER_OCTAVE = 32
_ENDS = np.append(_LAGS[1:], np.inf)


class MixingProfile(NamedTuple):
    """δ(Pⁿ) and tv(μ_n, π) on the grid of lags."""

    dobrushin: Float[Array, " lags"]
    distance: Float[Array, " lags"]

    def dependence(self, num_samples: Array, pairs: bool, stride: Number = 1) -> Array:
        """Δ = 1 + Σ_{0<j<m} δ(P^(j·stride)), with each lag one shorter for next-state pairs."""
        return 1 + _sum(self.dobrushin, num_samples - 1, stride - int(pairs), stride)

    def start_bias(self, num_samples: Array, stride: Number = 1) -> Array:
        """b = Σ_{j<m} tv(μ_(j·stride), π)."""
        return _sum(self.distance, num_samples, 0, stride)


def at_lags(values: Float[Array, " lags"], lags: Array) -> Array:
    """Upper values of a profile's coefficient at any lags."""
    return values[jnp.searchsorted(_ENDS.astype(lags.dtype), lags, side="right")]


def _sum(values: Array, num_terms: Array, first: Number, stride: Number) -> Array:
    """The sum of the values at the lags first, first + stride, and so on."""
    edges = jnp.asarray(np.append(_LAGS, np.inf), values.dtype)
    terms_before = jnp.maximum(jnp.ceil((edges - first) / stride), 0)
    return jnp.sum(values * jnp.diff(jnp.minimum(terms_before, num_terms)))


def mixing_profile(chain: AbstractChain, start: ArrayLike | None) -> MixingProfile:
    """The profile of a chain from a state, or from the stationary law if `start` is None."""
    dtype = default_float()

    def distances(lags: Array) -> Array:
        try:
            return jnp.zeros(lags.shape) if start is None else chain.tv_distance(lags, start)
        except UnknownQuantity:
            return jnp.ones(lags.shape)

    def measure(lags: Array) -> Array:
        return jnp.stack([chain.dobrushin(lags).astype(dtype), distances(lags).astype(dtype)], 1)

    def step(previous: Array, lags: Array) -> tuple[Array, Array]:
        # Once δ is far below rounding level, all later lags add only that share to either sum.
        mixed = previous[-1, 0] < jnp.finfo(dtype).eps ** 2
        current = jax.lax.cond(mixed, lambda _: jnp.zeros_like(previous), measure, lags)
        return current, current

    chunks = jnp.asarray(_LAGS, jnp.int32).reshape(-1, _PER_OCTAVE)
    values = jax.lax.scan(step, jnp.ones((_PER_OCTAVE, 2), dtype), chunks)[1]
    return MixingProfile(*values.reshape(-1, 2).T)


def ergodicity(chain: AbstractChain) -> Hypothesis:
    """Uniform ergodicity, as the chain reports it: d(n) ≤ γρⁿ for some ρ < 1."""
    mixes = chain.is_ergodic() if isinstance(chain, FiniteChain) else chain.tv_rate().rate < 1
    return check(ERGODIC, mixes)


def estimate_caveats(chain: AbstractChain) -> list[Hypothesis]:
    """What must be assumed of a chain that was estimated or discretised."""
    return [assume("the estimated chain is the true one")] if chain.is_estimate else []


@formula
def dependence_factor(
    chain: AbstractChain, num_samples: Number, *, pairs: bool = False
) -> Float[Array, ""]:
    """Δ = Σ_{j<m} δ(Pʲ), the `dependence` of the bounds; inf without uniform ergodicity.

    m dependent samples are worth m/Δ² independent ones. Δ is never above `geometric_dependence`,
    and stays bounded as m grows. Lags beyond 255 are summed on a grid, from above.

    Args:
        chain: A finite chain or a catalog system.
        num_samples: m.
        pairs: Whether the samples are next-state pairs, which gives 1 + Δ_{m−1}.

    Examples:
        >>> round(float(mk.bounds.dependence_factor(mk.catalog.FiveState(), 1000, pairs=True)), 6)
        2.249809
    """
    factor = mixing_profile(chain, None).dependence(num_samples, pairs)
    return jnp.where(ergodicity(chain).holds, factor, jnp.inf)


@formula
def geometric_dependence(
    num_samples: Number, *, convergence_scale: Number, convergence_rate: Number
) -> Float[Array, ""]:
    """A_m = 1 + q + … + q^(m−1), q = 2γρ: the `dependence` of Zou, Li and Xu (2012).

    γ and ρ are from d(n) ≤ γρⁿ, as in a chain's `tv_rate`. It is inf if ρ = 1, and of no use unless
    q < 1, which next-state pairs never achieve.
    """
    ratio = 2 * convergence_scale * convergence_rate
    regular = jnp.where((ratio == 0) | (ratio == 1), 0.5, ratio)
    series = jnp.expm1(num_samples * jnp.log(regular)) / jnp.expm1(jnp.log(regular))
    special = [convergence_rate >= 1, ratio == 0, ratio == 1]
    return jnp.select(special, [jnp.inf, 1 + ratio, num_samples], series)


class Scheme(NamedTuple):
    """A sampling scheme as numbers, so that all schemes share one compilation.

    Blocks skip steps of a trajectory, which only weakens dependence, so they count as one.

    Attributes:
        independent: Whether each sample has a path of its own.
        spacing: The steps between two samples of one path.
        stride: Sample j has the law of the chain after at least j · stride steps.
        num_paths: How many paths the samples come from, unless they are independent.
        pairs: Whether a sample holds the next state too.
    """

    independent: Any
    spacing: Any
    stride: Any
    num_paths: Any
    pairs: bool

    @classmethod
    def named(cls, sampling: str, spacing: int, pairs: bool) -> "Scheme":
        """The scheme of `mk.sampling` that has this name, and this stride or number of paths."""
        choices = ("trajectory", "diagonal", "skeleton", "capped", "blocks")
        spacing = require_scheme(sampling, spacing, choices)
        stride, num_paths = (1, spacing) if sampling == "capped" else (spacing, 1)
        numbers = np.array([spacing, stride, num_paths], default_float())
        return cls(np.bool_(sampling == "diagonal"), numbers[0], numbers[1], numbers[2], pairs)

    def dependence(self, profile: MixingProfile, num_samples: Array) -> Array:
        """Δ. Under a cap only the samples of one path depend on each other, as in a skeleton."""
        along_a_path = profile.dependence(num_samples, self.pairs, self.spacing)
        return jnp.where(self.independent, 1, along_a_path)

    def mixing(self, chain: AbstractChain) -> Hypothesis:
        """Uniform ergodicity, which independent samples do without."""
        mixes = self.independent | ergodicity(chain).holds
        return check(f"{ERGODIC}, or the samples are independent", mixes)

    def distance_to_independence(self, profile: MixingProfile, num_samples: Array) -> Array:
        """An upper value of the tv distance to independent samples with the same laws."""
        links = jnp.where(self.independent, 0, jnp.maximum(num_samples - self.num_paths, 0))
        return links * at_lags(profile.dobrushin, self.spacing - int(self.pairs))
