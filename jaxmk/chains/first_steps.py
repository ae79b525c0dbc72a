"""Committors, passage times and values, each the solution of u = b + γ·Pu on some states."""

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import is_traced, namespace
from .analysis import Analysis, Mask, Values


def committor(chain: Analysis, source: Mask, target: Mask, dtype: np.dtype) -> Float[Array, " N"]:
    """P(the target is reached before the source), from each state."""
    if not is_traced(source, target) and (shared := np.count_nonzero(source & target)):
        raise ValueError(f"source and target must not overlap, but share {shared} state(s).")
    between = ~(source | target)
    free = chain.leads_to(target, between) & between
    chances = _in_range(chain.totals(free, chain.step_into(target), 1.0), dtype)
    return jnp.where(target, 1, jnp.where(chances > 1, 1, chances))


def passage_time(chain: Analysis, target: Mask, dtype: np.dtype) -> Float[Array, " N"]:
    """The mean steps until the target, which are infinite where it may never be reached."""
    may_miss = chain.leads_to(~chain.leads_to(target, ~target), ~target)
    times = chain.totals(~(may_miss | target), np.ones(len(target)), 1.0)
    return jnp.where(may_miss, jnp.inf, _in_range(times, dtype))


def value(
    chain: Analysis, rewards: Values, discount: ArrayLike, dtype: np.dtype
) -> Float[Array, " N"]:
    """(I − discount · P)⁻¹ rewards."""
    return _in_range(chain.totals(np.ones(len(rewards), bool), rewards, discount), dtype)


def _in_range(totals: Values, dtype: np.dtype) -> Array:
    """An overflow must not pass for a target that is never reached."""
    largest = float(np.finfo(dtype).max)
    if namespace(totals) is np and not (np.abs(totals) <= largest).all():
        raise ValueError(
            f"From some states this takes a number of steps, or a total, beyond {largest:.0e}, the "
            f"range of {dtype}. Choose sets that the chain reaches sooner."
        )
    return jnp.asarray(totals, dtype)
