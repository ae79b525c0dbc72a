"""Committors, passage times and values: the one equation u(x) = E[b + c · u(y) | x].

Galerkin's method solves it in the span of the features, on the pairs that start in a free set
(Thiede, Giannakis, Dinner and Weare, 2019).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from .._core import (
    Data,
    Parameter,
    confidence_level,
    gram_of_rows,
    is_traced,
    matmul,
    namespace,
    require_finite,
    warn,
)
from .algebra import product, whitening_of
from .features import Features, Pairs, sum_over_pairs
from .frames import Frames, runs_of, steps_until
from .spectrum import jackknife_error, two_sided_quantile

OfStates: TypeAlias = Callable[[Float[Data, "q d"]], ArrayLike]

_FEWEST_PASSAGES = 10


class Equation(NamedTuple):
    """For each frame: whether u is unknown there, and b and c of the pair that starts there."""

    is_free: Bool[Data, " n"]
    gains: Float[Data, " n"]
    carries: Float[Data, " n"]


def _one_for_each(function: OfStates, states: Float[Data, "q d"], name: str) -> Data:
    if not callable(function):
        raise ValueError(
            f"{name} must be a function of states with shape (q, d), such as "
            f"lambda x: x[:, 0] > 1, but is {function!r:.60}."
        )
    if isinstance(states, np.ndarray):
        states = states.view()
        states.flags.writeable = False
    result = function(states)
    values = namespace(result).asarray(result)
    if values.shape not in ((len(states),), (len(states), 1)):
        raise ValueError(
            f"{name} must give one value for each state, shape ({len(states)},), but gave shape "
            f"{values.shape} for states of shape {states.shape}."
        )
    return values.reshape(len(states))


def members(region: OfStates, states: Float[Data, "q d"], name: str) -> Bool[Data, " q"]:
    """Which of the states lie in a user's set."""
    inside = _one_for_each(region, states, name)
    if inside.dtype != bool:
        raise ValueError(f"{name} is a set, so it must give booleans, but gave {inside.dtype}.")
    return inside


def visited(region: OfStates, frames: Frames, name: str) -> Bool[Data, " n"]:
    """Which of the frames lie in a user's set. Some must."""
    inside = members(region, frames.states, name)
    if not is_traced(inside) and not inside.any():
        raise ValueError(f"No frame of the paths lies in {name}, so they say nothing about it.")
    return inside


def rewards(reward: OfStates, states: Float[Data, "q d"]) -> Float[Data, " q"]:
    """A user's reward at each of the states."""
    values = _one_for_each(reward, states, "reward").astype(states.dtype)
    require_finite(values, "reward")
    return values


def until_hitting(stops: Bool[Data, " n"], lag: int, dtype: np.dtype) -> Equation:
    """The equation of the mean passage time: each pair ends early if it meets the set.

    So a visit between the two frames of a pair counts, and the lag does not bias the result.
    """
    steps = steps_until(stops)
    spent = namespace(steps).minimum(steps, lag)
    return Equation(~stops, spent.astype(dtype), (steps > lag).astype(dtype))


def first_hitting(
    source: Bool[Data, " n"], target: Bool[Data, " n"], lag: int, dtype: np.dtype
) -> Equation:
    """The equation of the committor: a pair gains 1 if it meets `target` before `source`."""
    if not is_traced(source, target) and (shared := int((source & target).sum())):
        raise ValueError(f"source and target must not overlap, but share {shared:,} frames.")
    steps = steps_until(target)
    wins = (steps <= lag) & (steps < steps_until(source))
    return until_hitting(source | target, lag, dtype)._replace(gains=wins.astype(dtype))


def discounting(values: Float[Data, " n"], discount: Parameter, lag: int, stride: int) -> Equation:
    """The equation of the value from the next step on, Σ_{t≥1} discount^(t−1) E reward(X_t).

    A step is `stride` frames, and the lag is that times a power of 2.
    """
    xp = namespace(values, discount)
    gains, carry = xp.roll(values, -stride), xp.asarray(discount, values.dtype)
    while stride < lag:
        gains, carry, stride = gains + carry * xp.roll(gains, -stride), carry**2, 2 * stride
    return Equation(np.ones(len(values), bool), gains, xp.full(len(values), carry))


def _system(pairs: Pairs) -> tuple[Data, Data, Data]:
    """A tile's share of the Gram matrix, and of the Galerkin matrix and right-hand side."""
    now, (gains, carries) = pairs.now, pairs.values.T
    decrease = (1 - carries[None]) * now - carries[None] * pairs.change
    return gram_of_rows(now), matmul(now, decrease.T), matmul(now, gains)


class System(NamedTuple):
    """Galerkin's equations, as each block's share of the Gram matrix and of their two sides."""

    gram: Float[Data, "blocks r r"]
    matrix: Float[Data, "blocks r r"]
    right: Float[Data, "blocks r"]

    def solved(self, dtype: np.dtype) -> Float[Data, "r 1"]:
        """The weights w for which u = ψᵀw leaves a residual that is orthogonal to the features."""
        gram, matrix, right = (part.sum(axis=0) for part in self)
        return _solved(gram, matrix, right, dtype)

    def jackknife(self, dtype: np.dtype) -> Float[Data, "r blocks"]:
        """The weights without each block in turn."""
        others, solve = (
            [part.sum(axis=0)[None] - part for part in self],
            partial(_solved, dtype=dtype),
        )
        if is_traced(self):
            return jax.vmap(solve)(*others)[..., 0].T
        return np.hstack(list(map(solve, *others)))


def system_of(
    equation: Equation, features: Features, points: Float[Data, "n z"], frames: Frames, lag: int
) -> System:
    """One pass over the pairs that start at a free frame."""
    runs, xp = runs_of(frames, lag), namespace(equation)
    runs = runs._replace(starts=runs.starts & equation.is_free[runs.rows])
    known = xp.stack([xp.asarray(equation.gains), xp.asarray(equation.carries)], axis=1)
    return System(*sum_over_pairs(_system, features, points, runs, known))


def _solved(gram: Data, matrix: Data, right: Data, dtype: np.dtype) -> Float[Data, "r 1"]:
    xp, count = namespace(gram), gram[0, 0]
    gram, matrix, right = (part / xp.maximum(count, 1) for part in (gram, matrix, right))
    if xp is np and not count:
        return np.zeros((len(gram), 1), dtype)
    whitening = whitening_of(gram, dtype)
    # This is I in the directions that the whitening cut, and too small to bias the others.
    cut = xp.eye(len(gram), dtype=gram.dtype) - product(whitening, gram, whitening.T)
    matrix = product(whitening, matrix, whitening.T) + product(cut, cut, cut)
    right = product(whitening, right[:, None])
    weights = jnp.linalg.solve(matrix, right) if xp is jnp else np.linalg.lstsq(matrix, right)[0]
    return product(whitening.T, weights).astype(dtype)


class Estimate(NamedTuple):
    """A function's values at some states, with the ends of an interval for each."""

    value: Float[Data, " q"]
    lower: Float[Data, " q"]
    upper: Float[Data, " q"]


@dataclass(frozen=True, eq=False, repr=False)
class StateFunction:
    """A committor, a passage time or a value. Call it on states of shape (q, d).

    At a state that lies outside the frames, and in no set that settles the answer, it gives NaN
    and a warning.
    """

    # From states, weights and a map of the smooth values ψᵀw to the function's own values.
    _at: Callable[[ArrayLike, Data, Callable[[Data], Data]], Data]
    _system: System
    _weights: Float[Data, "r 1"]
    _is_time: bool

    def __call__(self, x: ArrayLike) -> Float[Data, " q"]:
        return self._at(x, self._weights, lambda values: values)[:, 0]

    def interval(self, x: ArrayLike, level: float = 0.95) -> Estimate:
        """The values at the states, each with an interval from a jackknife over blocks of time."""
        quantile = two_sided_quantile(confidence_level(level))
        weights = [self._weights, self._system.jackknife(self._weights.dtype)]

        def ends(values: Data) -> Data:
            xp, value = namespace(values), values[:, :1]
            margin = quantile * jackknife_error(values[:, 1:].T)[:, None]
            if not self._is_time:
                return xp.hstack([value, value - margin, value + margin])
            value = xp.maximum(value, 1)
            factor = xp.exp(xp.minimum(margin / value, 50))
            is_rare = value * _FEWEST_PASSAGES > self._system.gram[:, 0, 0].sum().astype(
                value.dtype
            )
            return xp.hstack([value, value / factor, xp.where(is_rare, np.inf, value * factor)])

        return Estimate(*self._at(x, namespace(weights).hstack(weights), ends).T)


def require_reachable(stops: Bool[Data, " n"], frames: Frames, name: str) -> None:
    """Refuse a set that no path enters."""
    if is_traced(stops, frames) or stops.all():
        return
    if not (~stops[:-1] & stops[1:] & (np.asarray(frames.remaining)[:-1] > 0)).any():
        raise ValueError(f"No path enters {name} from outside, so they say nothing about that.")


def require_passages(times: Float[Data, " m"], num_frames: int) -> None:
    """Check that the passage times at a sample of the frames are well within the paths' length."""
    if is_traced(times):
        return
    if not -0.01 * np.abs(times).max() <= np.quantile(times, 0.02):
        raise ValueError(
            "From some region the paths never reach target, so its passage time is unknown. Add "
            "paths that lead from there to target, or leave out those that stay there."
        )
    if (longest := np.quantile(times, 0.98)) > num_frames / _FEWEST_PASSAGES:
        warn(
            f"Passage times reach {longest:.3g} frames, and the paths have {num_frames:,}: they "
            "hold too few passages to give these times an upper limit."
        )
