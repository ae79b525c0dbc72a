"""What a plant's steps cost, and the expected total under a policy."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import stdtrit

from .._core import (
    MAX_SAMPLES,
    Scalar,
    as_pytree_function,
    compiled,
    confidence_level,
    limited_count,
    namespace,
    parameter,
    platform,
    safe_sqrt,
)
from ..chains import (
    AbstractControlledChain,
    ClosedLoop,
    Policy,
    Start,
    Walker,
    in_dtype,
    raise_where,
    resolve_start,
)
from ..identification import IdentifiedPlant

Cost: TypeAlias = Callable[[Array, Array], ArrayLike]


def require_plant(chain: object) -> AbstractControlledChain:
    """The argument itself, if what its actions do is known."""
    if not isinstance(chain, AbstractControlledChain):
        raise ValueError(
            f"Control needs a chain with inputs, but got a {type(chain).__name__}. Give one to "
            "mk.identify, or wrap a step(x, a, u) in mk.ControlledChain."
        )
    if isinstance(chain, IdentifiedPlant) and chain.function.labels.delay == 0:
        raise ValueError(
            "This chain was learned with delay=0, so its input may be a reaction to the output "
            "that it seems to cause. Identify it with delay=1."
        )
    if isinstance(chain, IdentifiedPlant) and chain.function.labels.delay > 1:
        raise ValueError(
            "This chain was learned with a delay above 1, so its action is an input that has "
            "already been applied. Identify it with delay=1, which finds dead times by itself."
        )
    if isinstance(chain, IdentifiedPlant) and not chain.function.labels.inputs_vary_freely:
        raise ValueError(
            "The logged inputs were a function of the state and never varied on their own, so "
            "their effect cannot be known. Record again with random changes added to them."
        )
    return chain


def stage_cost(plant: AbstractControlledChain, cost: Cost, x: Array, a: Array) -> Scalar:
    """The user's cost of one state and action. For a learned chain it sees the latest outputs."""
    seen = jnp.asarray(plant.output(x), x.dtype) if isinstance(plant, IdentifiedPlant) else x
    value = jnp.asarray(cost(seen, a.reshape(plant.action_shape)), x.dtype)
    if value.size != 1:
        raise ValueError(f"cost must give one finite number, but gives shape {value.shape}.")
    return value.reshape(())


def excess(plant: AbstractControlledChain, x: Array, a: Array) -> Scalar:
    """How far a state and an action lie outside a learned chain's data, in standard deviations."""
    if not isinstance(plant, IdentifiedPlant):
        return jnp.zeros((), x.dtype)
    region, units = in_dtype((plant.function.region, plant.function.dynamics.units), x.dtype)
    outputs = x[None, : len(units.output_scale)]
    return region.excess(jnp.asarray(region.points(units, outputs, a.reshape(1, -1))))[0]


def is_noisy(plant: AbstractControlledChain, x: Array) -> bool:
    """Whether the step uses its noise, which `vmap` finds out without running it."""
    action, noise = (jnp.zeros(s, x.dtype) for s in (plant.action_shape, (2, *plant.noise_shape)))
    try:
        jax.eval_shape(jax.vmap(lambda u: plant.step(x, action, u), out_axes=None), noise)
    except ValueError:
        return True
    return False


class Evaluation(NamedTuple):
    """The expected total cost of a policy, from simulated paths.

    Attributes:
        value: The mean over the paths of Σ discountᵗ cost(x_t, a_t).
        lower: With `upper`, an interval for the simulation's noise, and not for a model's error.
        outside: The share of steps at which a learned chain had left its data. On any other, 0.
    """

    value: Scalar
    lower: Scalar
    upper: Scalar
    outside: Scalar


def evaluate(
    key: PRNGKeyArray,
    chain: AbstractControlledChain,
    policy: Policy,
    cost: Cost,
    start: ArrayLike | Start,
    num_steps: int = 200,
    num_paths: int = 1000,
    discount: ArrayLike = 1.0,
    *,
    level: float = 0.95,
) -> Evaluation:
    """The expected total cost of a policy. It is differentiable in the policy's parameters.

    Args:
        key: A JAX random key. The same key gives two policies the same noise.
        chain: A `ControlledChain`, given or learned.
        policy: Maps one state to an action: any function that JAX can trace, or a `Planner`.
        cost: Of one state and one action. For a learned chain it gets the latest outputs.
        start: The first state, or a function from a key to one.
        num_steps: How many costs are summed, from that of the first state on.
        num_paths: How many paths are averaged. Without noise, one stands for all.
        discount: The weight of each step beside the one before, in (0, 1].
        level: Of the interval.

    Examples:
        >>> plant = mk.ControlledChain(lambda x, a, u: x + a)
        >>> halve, square = lambda x: -x / 2, lambda x, a: x**2
        >>> float(mk.control.evaluate(jax.random.key(0), plant, halve, square, 4.0, 3).value)
        21.0
    """
    closed = ClosedLoop(require_plant(chain), policy)
    first = resolve_start(closed, *((None, start) if callable(start) else (start, None)))
    steps = limited_count(num_steps, "num_steps", MAX_SAMPLES)
    paths = limited_count(num_paths, "num_paths", 10**7)
    limited_count(steps * paths, "num_steps × num_paths", 100 * MAX_SAMPLES)
    weight = parameter(discount, "discount", above=0, at_most=1)
    arguments = as_pytree_function(cost, "cost"), first, weight, steps, paths, callable(start)
    mean, error, outside = _totals(key, closed, *arguments)
    message = "The total is not finite: the cost is NaN or infinite, or the closed loop explodes."
    mean = raise_where(mean, ~namespace(mean).isfinite(mean), message)
    radius = float(stdtrit(max(paths - 1, 1), (1 + confidence_level(level)) / 2)) * error
    return Evaluation(mean, mean - radius, mean + radius, outside)


@compiled
def _totals(
    key: PRNGKeyArray,
    closed: ClosedLoop,
    cost: Cost,
    start: Start,
    discount: Scalar,
    num_steps: int,
    num_paths: int,
    is_start_random: bool,
) -> tuple[Scalar, Scalar, Scalar]:
    """The mean total cost, its standard error, and the share of steps outside the data."""
    plant = closed.plant

    def total(key: PRNGKeyArray) -> Float[Array, " 2"]:
        start_key, path_key = jax.random.split(key)
        first = start(start_key)

        def advance(carry: tuple[Array, ...], u: Array) -> tuple[tuple[Array, ...], None]:
            x, weight, sums = carry
            a = closed.action(x)
            terms = (
                weight * stage_cost(plant, cost, x, a),
                (excess(plant, x, a) > 0).astype(x.dtype),
            )
            following = Walker(plant.under(lambda _: a)).advance(x, u)
            return (following, weight * discount.astype(x.dtype), sums + jnp.stack(terms)), None

        carry: tuple[Array, ...] = first, jnp.ones((), first.dtype), jnp.zeros(2, first.dtype)
        return jax.lax.scan(advance, carry, Walker(closed).noise(path_key, num_steps, first))[0][2]

    is_random = is_start_random or is_noisy(plant, start(key))
    keys = jax.random.split(key, num_paths if is_random else 1)
    # A planner fills a CPU by itself, and a thousand at once would fill its memory.
    is_heavy = hasattr(closed.function, "horizon") and not platform().batches_factorizations
    sums = jax.lax.map(total, keys) if is_heavy else jax.vmap(total)(keys)
    mean, outside = sums.mean(axis=0)
    error = safe_sqrt(sums[:, 0].var() / max(len(keys) - 1, 1))
    return mean, error + (math.inf if is_random and num_paths == 1 else 0), outside / num_steps
