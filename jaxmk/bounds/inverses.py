"""Solving a bound for its deviation or its number of samples."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._core import default_float, is_traced
from .constants import Number, constant
from .result import Bound, check

_SMALLEST, _LARGEST = 1e-30, 1e30
_HALVINGS = 64


def _least(accepts: Callable[[Array], Array], smallest: float) -> Array:
    """The least number that a monotone test accepts, from above; the largest tried if none."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        accepted = accepts(middle)
        return jnp.where(accepted, low, middle), jnp.where(accepted, middle, high)

    low, high = (jnp.asarray(end, default_float()) for end in (smallest, _LARGEST))
    return jax.lax.fori_loop(0, _HALVINGS, halve, (low, high))[1]


def _with_implicit_gradient(gap: Callable[[Array], Array], root: Array, inputs: Any) -> Array:
    """`root`, with the derivative that keeps gap(root) = 0."""
    if not is_traced(inputs):
        return root
    root = jax.lax.stop_gradient(root)
    value, slope = jax.jvp(gap, (root,), (jnp.ones_like(root),))
    slope = jax.lax.stop_gradient(slope)
    regular = jnp.isfinite(value) & jnp.isfinite(slope) & (slope != 0)
    step = jnp.where(regular, value, 0) / jnp.where(regular, slope, 1)
    return root - (step - jax.lax.stop_gradient(step))


def radius(tail: Callable[[Array], Bound], failure_probability: Number = 0.05) -> Bound:
    """The least deviation whose tail bound is at most `failure_probability`.

    Args:
        tail: A function from a deviation to one of the `*_tail` bounds.
        failure_probability: One minus the confidence.

    Examples:
        >>> tail = lambda deviation: mk.bounds.doeblin_tail(1000, deviation, doeblin_mass=0.6)
        >>> round(float(mk.bounds.radius(tail, 0.05).value), 6)
        0.073245
    """
    level = jnp.log(constant(failure_probability, "failure_probability"))

    def gap(deviation: Array) -> Array:
        terms = tail(deviation).terms
        if "log_value" not in terms:
            raise ValueError("radius needs a function that returns one of the *_tail bounds.")
        return terms["log_value"] - level

    root = _least(lambda deviation: jax.lax.stop_gradient(gap(deviation)) <= 0, _SMALLEST)
    at_root = tail(root)
    quantity = at_root.quantity.removeprefix("P(").removesuffix(" ≥ deviation)")
    found = check("some deviation reaches this confidence", root < _LARGEST)
    value = jnp.where(found.holds, _with_implicit_gradient(gap, root, (at_root, level)), jnp.inf)
    terms = {name: term for name, term in at_root.terms.items() if name != "log_value"}
    return Bound(quantity, at_root.source, value, terms, [*at_root.hypotheses, found])


def samples_needed(bound: Callable[[Array], Bound], at_most: Number) -> Bound:
    """The least whole number of samples at which a bound is valid and at most `at_most`.

    The term `unrounded` is the real solution, which has a gradient.

    Args:
        bound: A function from a real number of samples to a scalar bound that falls as it grows.
        at_most: The radius, risk or probability to reach.

    Examples:
        >>> chain = mk.FiniteChain([[0.9, 0.1], [0.2, 0.8]])
        >>> int(mk.bounds.samples_needed(lambda m: mk.bounds.mean_deviation(chain, m), 0.05).value)
        8198
    """
    goal = constant(at_most, "at_most")

    def accepts(num_samples: Array) -> Array:
        return jax.lax.stop_gradient(bound(num_samples).value) <= goal

    root = _least(accepts, 1.0)
    nearest = jnp.round(root)  # the root may lie a rounding error above a whole number
    whole = jnp.where(accepts(nearest), nearest, jnp.ceil(root))
    at_root = bound(whole)
    found = check(f"the bound falls that far within {_LARGEST:g} samples", root < _LARGEST)
    unrounded = _with_implicit_gradient(
        lambda m: bound(m).formula_value - goal, root, (at_root, goal)
    )
    return Bound(
        f"the samples needed for {at_root.quantity}",
        at_root.source,
        jnp.where(found.holds, whole, jnp.inf),
        {"unrounded": unrounded, "reached": at_root.formula_value},
        [*at_root.hypotheses, found],
    )
