"""Model-predictive control: try many random plans, polish the best, and take the first action."""

import math
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    Module,
    Parameter,
    Scalar,
    as_pytree_function,
    compiled,
    is_traced,
    limited_count,
    namespace,
    parameter,
)
from ..chains import AbstractControlledChain, Walker, raise_where
from ..identification import IdentifiedPlant
from .evaluation import Cost, excess, is_noisy, require_plant, stage_cost
from .ilqr import Paths, Problem, polish

_NUM_PLANS = 256
_NUM_POLISHED = 6
_NUM_ITERATIONS = 12
_NUM_SCENARIOS = 32
_CAUTION = 10  # the price of a standard deviation outside the data, in spreads of the cost
_MOST_HORIZON = 1000
_MOST_ACTIONS = 16
_MOST_COORDINATES = 256


class Planner(Module):
    """The policy that plans `horizon` steps ahead from each state, and takes the first action.

    It is a pure function of the state, so it works under `jit` and `vmap`, and
    `chain.under(planner)` is a Markov chain. On a learned chain it keeps to the actions and the
    outputs that the record has seen, so that a plan cannot profit from the model's errors.

    Args:
        chain: A `ControlledChain`, given or from `mk.identify`.
        cost: Of one state and one action, a function that JAX can trace. For a learned chain it
            gets the latest row of outputs in place of the state.
        action_range: The least and the greatest action: numbers, or one for each input.
        horizon: How many steps ahead the costs count, at most 1,000.

    Examples:
        >>> plant = mk.ControlledChain(lambda x, a, u: x + a)
        >>> planner = mk.control.Planner(plant, lambda x, a: (x - 3) ** 2, (-2, 2), horizon=5)
        >>> [round(float(planner(x)), 3) for x in (0.0, 2.5)]
        [2.0, 0.5]
    """

    chain: AbstractControlledChain
    cost: Cost
    lower: Parameter
    upper: Parameter
    horizon: int = eqx.field(static=True)
    _may_be_noisy: bool = eqx.field(static=True)

    def __init__(
        self,
        chain: AbstractControlledChain,
        cost: Cost,
        action_range: tuple[ArrayLike, ArrayLike],
        horizon: int = 40,
    ) -> None:
        self.chain, self.cost = require_plant(chain), as_pytree_function(cost, "cost")
        self.horizon = limited_count(horizon, "horizon", _MOST_HORIZON)
        self.lower, self.upper = _checked_range(chain, action_range)
        self._may_be_noisy = not _is_nearly_certain(chain, self.lower, self.upper)
        if (state := getattr(chain, "default_start", None)) is not None:
            jax.eval_shape(partial(stage_cost, chain, self.cost), np.asarray(state), self.lower)

    def __call__(self, state: ArrayLike) -> Array:
        """The action at a state. For a learned chain, that is `chain.state(past, inputs)`."""
        x = self.chain._as_state(state)
        limited_count(x.size, "The size of the state", _MOST_COORDINATES)
        action, cost = _plan(self, x)
        message = "No plan has a finite cost: the cost is NaN or infinite, or the chain explodes."
        return raise_where(action, ~namespace(cost).isfinite(cost), message)


def _is_nearly_certain(chain: AbstractControlledChain, lower: Parameter, upper: Parameter) -> bool:
    """Whether a step's noise is too small to be worth planning for.

    It must be small beside the outputs' spread, and beside what the actions do in one step: a
    stock can wander over a range that dwarfs its daily demand.
    """
    if not isinstance(chain, IdentifiedPlant) or is_traced(chain, lower, upper):
        return False
    noise, spread = chain.report.model[0], chain.report.mean
    states, ends = np.tile(chain.default_start, (2, 1)), np.array([lower, upper])
    effect = np.ptp(np.asarray(chain.function.dynamics.advance(states, ends)), axis=0)
    return bool((noise < np.clip(0.1 * effect[: len(noise)], 1e-4 * spread, 0.02 * spread)).all())


def _checked_range(
    chain: AbstractControlledChain, action_range: tuple[ArrayLike, ArrayLike]
) -> tuple[Parameter, Parameter]:
    """The ends for each action, flat, and for a learned chain within those of its record."""
    size = limited_count(math.prod(chain.action_shape), "The number of actions", _MOST_ACTIONS)
    given = action_range if np.iterable(action_range) else ()
    ends = [parameter(end, "action_range", max_ndim=2) for end in given]
    if len(ends) != 2 or {end.size for end in ends} - {1, size}:
        raise ValueError(
            f"action_range must be (lower, upper): numbers, or one for each of {size} input(s)."
        )
    xp = namespace(ends, chain)
    lower, upper = (end.reshape(-1) * np.ones(size) for end in ends)
    if not is_traced(ends) and (lower >= upper).any():
        raise ValueError(f"action_range is empty: {lower} is not below {upper}.")
    if isinstance(chain, IdentifiedPlant):
        region, units = chain.function.region, chain.function.dynamics.units
        low, high = (units.input_center + units.input_scale * end[-size:] for end in region[:2])
        lower, upper = xp.maximum(lower, low), xp.minimum(upper, high)
        if not is_traced(lower, upper) and (lower >= upper).any():
            raise ValueError(f"action_range lies outside the record's inputs, {low} to {high}.")
    return lower, upper


def _random_plans(steps: int, lower: Array, upper: Array) -> Float[Array, "steps plans k"]:
    """Lines through random knots, of all speeds and amplitudes, each beside its mirror image.

    Half of them vary about no action, if that is allowed, and half about the middle of the range.
    """
    rng, shape = np.random.default_rng(0), (_NUM_PLANS // 2, len(lower))
    places = np.arange(steps)[:, None, None] / steps * rng.uniform(2, 10, shape) + rng.random(shape)
    knots = rng.normal(size=(12, *shape)) * np.exp(rng.uniform(-2.5, 1.5, (shape[0], 1)))
    knots[:, :2] = 0
    left, right = (np.take_along_axis(knots, places.astype(int) + k, axis=0) for k in (0, 1))
    lines = left + places % 1 * (right - left)
    shares = jnp.asarray(np.concatenate([lines, -lines], axis=1), lower.dtype)
    centers = jnp.stack([jnp.clip(0, lower, upper), (lower + upper) / 2])[np.arange(_NUM_PLANS) % 2]
    low, high = lower[None, None], upper[None, None]
    return jnp.clip(centers[None] + shares * (high - low) / 2, low, high)


def _scenarios(steps: int, shape: tuple[int, ...]) -> Float[np.ndarray, "steps scenarios ..."]:
    """The median noise, and then a Latin hypercube: at each step, evenly spread quantiles."""
    ranks = np.random.default_rng(0).random((steps, _NUM_SCENARIOS // 2, *shape)).argsort(axis=1)
    signs = np.random.default_rng(1).choice([-1, 1], ranks.shape)
    half = signs * (ranks + 0.5) / _NUM_SCENARIOS
    return 0.5 + np.concatenate([0 * half[:, :1], half, -half], axis=1)


def _problem(planner: Planner, state: Array) -> tuple[Problem, Paths]:
    """The problem without noise, and the paths of the random plans, which give it its scales."""
    plant, dtype, steps = planner.chain, state.dtype, planner.horizon + 1
    lower, upper = (jnp.asarray(end, dtype) for end in (planner.lower, planner.upper))
    start, median = state.reshape(-1), jnp.full((steps, 1, *plant.noise_shape), 0.5, dtype)

    def step(x: Array, a: Array, u: Array) -> Array:
        if isinstance(plant, IdentifiedPlant):
            return plant.conditional_mean(x[None], a[None])[0]
        return _flat_step(plant, state.shape, x, a, u)

    def advance(states: Array, actions: Array) -> tuple[Array, Array]:
        return jax.vmap(step, (0, 0, None))(states, actions, median[0, 0]), states

    def own_cost(x: Array, a: Array) -> Scalar:
        return stage_cost(plant, planner.cost, x.reshape(state.shape), a)

    def cost(x: Array, a: Array) -> Scalar:
        return own_cost(x, a) + price * excess(plant, x, a) ** 2

    actions = _random_plans(steps, lower, upper)
    states = jax.lax.scan(advance, jnp.tile(start, (_NUM_PLANS, 1)), actions)[1]
    costs, price = jax.vmap(jax.vmap(own_cost))(states, actions), jnp.zeros((), dtype)
    if isinstance(plant, IdentifiedPlant):
        price = _CAUTION * jnp.nanstd(jnp.where(jnp.isfinite(costs), costs, jnp.nan))
        costs = jax.vmap(jax.vmap(cost))(states, actions)
    moves = jnp.nanmax(states, axis=(0, 1)) - jnp.nanmin(states, axis=(0, 1))
    spans = jnp.append(jnp.nan_to_num(moves) + 1e-4 * jnp.abs(start) + 1e-12, upper - lower)
    states, actions = (part.swapaxes(0, 1)[:, :, None] for part in (states, actions))
    paths = Paths(states, actions, jnp.where(jnp.isnan(costs), jnp.inf, costs).T)
    return Problem(step, cost, start, lower, upper, median, spans), paths


def _flat_step(
    plant: AbstractControlledChain, shape: tuple[int, ...], x: Array, a: Array, u: Array
) -> Array:
    return Walker(plant.under(lambda _: a)).advance(x.reshape(shape), u).reshape(-1)


@compiled
def _plan(planner: Planner, state: Array) -> tuple[Array, Scalar]:
    """The first action of the best plan, and that plan's cost."""
    plant, dtype, steps = planner.chain, state.dtype, planner.horizon + 1
    problem, plans = _problem(planner, state)
    # Few random plans stay good to the end. So each is judged, and first polished, part of the way.
    reach = np.linspace(steps / 4, steps - 1, _NUM_POLISHED).astype(int)
    openings = plans.actions[:, : steps // 8 + 1, 0].mean(axis=1)
    chosen = _promising(plans.costs.cumsum(axis=1).T[reach], openings)
    horizons = np.linspace(reach, steps + (steps - reach) / 4, _NUM_ITERATIONS, axis=1, dtype=dtype)
    polished = jax.vmap(partial(polish, problem))(Paths(*(p[chosen] for p in plans)), horizons)
    best = Paths(*(part[polished.costs.sum(axis=1).argmin()] for part in polished))
    if planner._may_be_noisy and is_noisy(plant, state):
        noise = jnp.asarray(_scenarios(steps, plant.noise_shape), dtype)
        problem = problem._replace(step=partial(_flat_step, plant, state.shape), noise=noise)
        states, actions = (jnp.repeat(part, noise.shape[1], axis=1) for part in best[:2])
        best = Paths(states, actions, jnp.full(steps, jnp.inf, dtype))
    best = polish(problem, best, jnp.full(_NUM_ITERATIONS, steps, dtype))
    return best.actions[0, 0].reshape(plant.action_shape), best.costs.sum()


def _promising(totals: Float[Array, "times plans"], openings: Float[Array, "plans k"]) -> Array:
    """For each time a plan of least total, from the latest back, each opening unlike the last."""
    chosen = [totals[-1].argmin()]
    centered = openings - openings.mean(axis=0, keepdims=True)
    for row in totals[-2::-1]:
        is_alike = (centered * centered[chosen[0]][None]).sum(axis=1) > 0
        chosen.insert(
            0, jnp.where(is_alike & (len(chosen) < len(totals) - 1), jnp.inf, row).argmin()
        )
    return jnp.stack(chosen)
