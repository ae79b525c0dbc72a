"""Checking hyperparameters, counts and users' functions."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import default_float
from .memory import require_memory
from .tracing import is_traced

Parameter: TypeAlias = jax.Array | np.ndarray | np.float64


def parameter(
    value: Any,
    name: str,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
    max_ndim: int = 0,
) -> Parameter:
    """A finite hyperparameter within its limits, to be cast with `jnp.asarray(value, dtype)`.

    Concrete values become float64 NumPy values: `eqx.filter_grad` would ignore a Python float,
    and a JAX array would round it to float32. Of a traced value only the shape is checked.
    """
    traced = is_traced(value)
    try:
        array = jnp.asarray(value) if traced else np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, but is {value!r}.") from None
    if array.ndim > max_ndim or array.size == 0:
        expected = f"have at most {max_ndim} axes and not be empty" if max_ndim else "be one number"
        raise ValueError(f"{name} must {expected}, but has shape {array.shape}.")
    if traced:
        return array
    allowed = (array > above) & (array >= at_least) & (array < below) & (array <= at_most)
    if not allowed.all():
        limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        rules = [f"{word} {limit:g}" for word, limit in limits.items() if math.isfinite(limit)]
        offender = array[~allowed][0]
        raise ValueError(f"{name} must be {' and '.join(['finite', *rules])}, but is {offender:g}.")
    return array[()]


def confidence_level(value: float, name: str = "level") -> float:
    """The probability with which an interval is to cover, strictly between 0 and 1."""
    return float(parameter(value, f"{name} (0.9 for a 90% interval)", above=0, below=1))


def count(value: Any, name: str, *, at_least: int = 1) -> int:
    """A whole number that fixes a shape, so it cannot be traced."""
    if is_traced(value):
        raise ValueError(f"{name} fixes a shape, so it must be static: pass a Python integer.")
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, but is {value!r}.") from None
    if number < at_least:
        raise ValueError(f"{name} must be at least {at_least}, but is {number}.")
    return number


def as_pytree_function(function: Any, name: str) -> Callable[..., Any]:
    """A callable that can cross `jax.jit`. The arrays of a callable pytree stay differentiable."""
    if not callable(function):
        raise ValueError(f"{name} must be a function, but is {function!r}.")
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


MAX_SAMPLES = 10**9


def limited_count(value: object, name: str, limit: int, *, at_least: int = 1) -> int:
    """A whole number that fixes a shape, and is refused past its limit."""
    number = count(value, name, at_least=at_least)
    if number > limit:
        raise ValueError(f"{name} must be at most {limit:,}, but is {number:,}, past that limit.")
    return number


def sample_count(value: object, width: int = 1) -> int:
    """A `num_samples` within its limit, for which `width` numbers each fit in memory."""
    size = limited_count(value, "num_samples", MAX_SAMPLES)
    require_memory(
        default_float().itemsize * size * width, f"Drawing {size:,} samples", "Draw fewer."
    )
    return size
