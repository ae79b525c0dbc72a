"""Iterative LQR with bounded actions (Li and Todorov 2004; Tassa, Mansard and Todorov 2014).

A plan is a path with its actions, and gains that steer a nearby path back to it. With noise, the
gradient is the mean over scenarios that follow the plan under those gains. Open-loop scenarios
would spread without limit, and make the plan guard against what feedback removes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core import Data, Scalar

_STEP_LENGTHS = (1.0, 0.5, 0.2, 0.04)

Vector = Float[Array, " n"]


class Problem(NamedTuple):
    """A plant and its cost, on flat states and actions.

    Attributes:
        noise: For each step of each scenario. The first scenario is the plan's own path, and
            counts only if it is the only one.
        spans: How far each coordinate of a state, and then of an action, can be made to move.
    """

    step: Callable[[Array, Array, Array], Array]
    cost: Callable[[Array, Array], Scalar]
    start: Vector
    lower: Float[Array, " k"]
    upper: Float[Array, " k"]
    noise: Float[Array, "t scenarios ..."]
    spans: Float[Array, " n+k"]

    def gradient(self, point: Float[Array, " n+k"]) -> Float[Array, " n+k"]:
        """Of the cost, at a state followed by an action."""
        return jax.grad(lambda z: self.cost(*jnp.split(z, [len(self.start)])))(point)


class Paths(NamedTuple):
    """The states and actions of all scenarios, and their mean cost at each step."""

    states: Float[Array, "t scenarios n"]
    actions: Float[Array, "t scenarios k"]
    costs: Float[Array, " t"]


class _Update(NamedTuple):
    """At each step, a change of the action, its gain on the state's deviation, and the slopes."""

    change: Float[Array, "t k"]
    gain: Float[Array, "t k n"]
    slopes: Float[Array, "t n n+k"]


def _times(left: Array, right: Array) -> Array:
    """A product of tiny matrices, written as a sum so that XLA fuses it."""
    return (left[..., :, :, None] * right[..., None, :, :]).sum(axis=-2)


def _mean(values: Float[Array, "scenarios ..."]) -> Array:
    return values[len(values) > 1 :].mean(axis=0)


def _solve(matrix: Float[Array, "k k"], right: Float[Array, "k c"]) -> Float[Array, "k c"]:
    """By Gauss–Jordan elimination, which for a few actions is quicker than a call of LAPACK."""
    rows = jnp.hstack([matrix, right])
    for j in range(len(matrix)):
        pivot = rows[j] / jnp.maximum(rows[j, j], 1e-6 * matrix[j, j])
        rows = (rows - rows[:, j, None] * pivot[None]).at[j].set(pivot)
    return rows[:, len(matrix) :]


def _curvature(problem: Problem, point: Vector, widths: Vector) -> Float[Array, "n+k n+k"]:
    """The cost's Hessian by differences of gradients, which also see a kink nearby, made convex."""
    shifts = jnp.vstack([jnp.diag(widths), -jnp.diag(widths)])
    ahead, behind = jnp.split(jax.vmap(problem.gradient)(point[None] + shifts), 2)
    secants = jnp.nan_to_num((ahead - behind) / (2 * widths[:, None]), posinf=0, neginf=0)
    roots = jnp.sqrt(jnp.diag(secants).clip(0))
    limits = roots[:, None] * roots[None]
    return jnp.clip((secants + secants.T) / 2, -limits, limits)


def _backward(
    problem: Problem, paths: Paths, counts: Bool[Array, " t"], damping: Scalar, blur: Scalar
) -> _Update:
    """The Riccati recursion about the plan, with a costate for each scenario."""
    size, ranges = len(problem.start), problem.upper - problem.lower
    points = jnp.concatenate([paths.states, paths.actions], axis=2)
    by_point = jax.jacfwd(lambda z, u: problem.step(z[:size], z[size:], u))
    slopes = jax.vmap(jax.vmap(by_point))(points, problem.noise)
    gradients = jax.vmap(jax.vmap(problem.gradient))(points)
    slopes, gradients = (jnp.nan_to_num(part, posinf=0, neginf=0) for part in (slopes, gradients))
    widths = jnp.abs(points - points[:, :1]).max(axis=1) + blur * problem.spans[None]
    curvatures = jax.vmap(partial(_curvature, problem))(points[:, 0], widths)

    def recede(
        later: tuple[Array, Array], row: tuple[Array, ...]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (costates, value), (slope, gradient, curvature, actions) = later, row
        first = gradient + (slope * costates[:, :, None]).sum(axis=1)
        second = curvature + _times(slope[0].T, _times(value, slope[0]))
        pull, cross = _mean(first)[size:], second[size:, :size]
        # Damping keeps a step within the range where the cost is flat, and fades with the pull.
        own, brake = second[size:, size:], jnp.diag(jnp.abs(pull) / ranges + 1e-30)
        wanted = actions[0] - _solve(own + damping * brake, pull[:, None])[:, 0]
        is_free = (problem.lower < wanted) & (wanted < problem.upper)
        held = jnp.where(is_free, 0, jnp.clip(wanted, problem.lower, problem.upper) - actions[0])
        free = jnp.where(is_free[:, None] & is_free[None], own, 0)
        pull = jnp.where(is_free, pull + (own * held[None]).sum(axis=1), 0)
        change = held - _solve(free + damping * brake, pull[:, None])[:, 0]
        # Damped gains would cost the scenarios more than any short step could save.
        gain = -_solve(free + 0.01 * brake, jnp.where(is_free[:, None], cross, 0))
        response = cross + _times(own, gain)
        costates = first[:, :size] + _times(first[:, size:], gain) + _times(change[None], response)
        value = second[:size, :size] + _times(gain.T, response) + _times(cross.T, gain)
        return (costates, (value + value.T) / 2), (change, gain)

    last = jnp.zeros_like(paths.states[0]), jnp.zeros((size, size), points.dtype)
    gradients, curvatures = (
        jnp.where(counts[:, None, None], part, 0) for part in (gradients, curvatures)
    )
    rows = slopes, gradients, curvatures, paths.actions
    return _Update(*jax.lax.scan(recede, last, rows, reverse=True)[1], slopes[:, 0])


def _forward(problem: Problem, paths: Paths, update: _Update, length: Scalar) -> Paths:
    """The scenarios under a share of the update."""
    size = len(problem.start)

    def advance(
        carry: tuple[Array, Array], row: tuple[Array, ...]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (states, expected), (planned, action, change, gain, slope, noise) = carry, row
        # An angle that wraps round on one path alone is not far from the other's.
        deviations = states - planned[None]
        has_jumped = jnp.abs(deviations - expected) > 0.6 * problem.spans[None, :size]
        deviations = jnp.where(has_jumped, expected, deviations)
        actions = (action + length * change)[None] + _times(deviations, gain.T)
        actions = jnp.clip(actions, problem.lower[None], problem.upper[None])
        expected = _times(jnp.hstack([deviations, actions - action[None]]), slope.T)
        return (jax.vmap(problem.step)(states, actions, noise), expected), (states, actions)

    first = jnp.tile(problem.start, (problem.noise.shape[1], 1))
    rows = paths.states[:, 0], paths.actions[:, 0], *update, problem.noise
    states, actions = jax.lax.scan(advance, (first, jnp.zeros_like(first)), rows)[1]
    costs = _mean(jax.vmap(jax.vmap(problem.cost))(states, actions).T)
    return Paths(states, actions, jnp.where(jnp.isnan(costs), jnp.inf, costs))


def polish(problem: Problem, paths: Paths, horizons: Float[Data, " iterations"]) -> Paths:
    """Paths of lower cost, by an iteration for each horizon up to which the costs are to count.

    Horizons that grow let a plan that has reached an unstable state learn to stay there.
    """
    dtype, times = problem.start.dtype, jnp.arange(len(paths.costs), dtype=horizons.dtype)

    def iterate(
        carry: tuple[Paths, Scalar], row: tuple[Scalar, Scalar]
    ) -> tuple[tuple[Paths, Scalar], None]:
        (paths, damping), (horizon, blur) = carry, row
        counts, lengths = times <= horizon, jnp.array(_STEP_LENGTHS, dtype)
        update = _backward(problem, paths, counts, damping, blur)
        trials = jax.vmap(partial(_forward, problem, paths, update))(lengths)
        totals = trials.costs.sum(axis=1, where=counts[None])
        best = jnp.argmin(totals)
        helps = totals[best] < paths.costs.sum(where=counts)
        paths = jax.tree.map(lambda new, old: jnp.where(helps, new[best], old), trials, paths)
        return (paths, jnp.minimum(damping * jnp.where(helps, 0.4 / lengths[best], 10), 30)), None

    blurs = jnp.geomspace(0.1, 0.002, len(horizons), dtype=dtype)
    return jax.lax.scan(iterate, (paths, jnp.asarray(0.3, dtype)), (jnp.asarray(horizons), blurs))[
        0
    ][0]
