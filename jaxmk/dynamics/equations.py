"""Committors, passage times and values: the one equation u(x) = E[b + c · u(y) | x].

Galerkin's method solves it in the span of the features, on the pairs that start in a free set
(Thiede, Giannakis, Dinner and Weare, 2019).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from .._core import (
    Data,
    Parameter,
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


def discounting(values: Float[Data, " n"], discount: Parameter, lag: int) -> Equation:
    """The equation of the value from the next step on, Σ_{t≥1} discount^(t−1) E reward(X_t)."""
    xp = namespace(values, discount)
    carries = xp.full(len(values), xp.asarray(discount, values.dtype))
    return Equation(np.ones(len(values), bool), xp.roll(values, -lag), carries)


def _system(pairs: Pairs) -> tuple[Data, Data, Data]:
    """A tile's share of the Gram matrix, and of the Galerkin matrix and right-hand side."""
    now, (gains, carries) = pairs.now, pairs.values.T
    decrease = (1 - carries[None]) * now - carries[None] * pairs.change
    return gram_of_rows(now), matmul(now, decrease.T), matmul(now, gains)


def solved(
    equation: Equation, features: Features, points: Float[Data, "n z"], frames: Frames, lag: int
) -> Float[Data, "r 1"]:
    """The weights w for which u = ψᵀw leaves a residual that is orthogonal to the features."""
    runs, xp = runs_of(frames, lag), namespace(equation)
    runs = runs._replace(starts=runs.starts & equation.is_free[runs.rows])
    known = xp.stack([xp.asarray(equation.gains), xp.asarray(equation.carries)], axis=1)
    sums = sum_over_pairs(_system, features, points, runs, known)
    xp, count = namespace(sums), sums[0][:, 0, 0].sum()
    gram, matrix, right = (part.sum(axis=0) / xp.maximum(count, 1) for part in sums)
    if xp is np and not count:
        return np.zeros((len(gram), 1), points.dtype)
    whitening = whitening_of(gram, points.dtype)
    # This is I in the directions that the whitening cut, and too small to bias the others.
    cut = xp.eye(len(gram), dtype=gram.dtype) - product(whitening, gram, whitening.T)
    matrix = product(whitening, matrix, whitening.T) + product(cut, cut, cut)
    right = product(whitening, right[:, None])
    weights = jnp.linalg.solve(matrix, right) if xp is jnp else np.linalg.lstsq(matrix, right)[0]
    return product(whitening.T, weights).astype(points.dtype)


def require_reachable(stops: Bool[Data, " n"], frames: Frames, name: str) -> None:
    """Refuse a set that no path enters."""
    if is_traced(stops, frames) or stops.all():
        return
    if not (~stops[:-1] & stops[1:] & (np.asarray(frames.remaining)[:-1] > 0)).any():
        raise ValueError(f"No path enters {name} from outside, so they say nothing about that.")


def warn_of_few_passages(times: Float[Data, " m"], num_frames: int) -> None:
    """Warn unless the passage times at a sample of the frames are well within the paths' length."""
    if is_traced(times):
        return
    if not -0.01 * np.abs(times).max() <= np.quantile(times, 0.02):
        warn("From some region the paths never reach target, so the passage times are wrong.")
    elif (longest := np.quantile(times, 0.98)) > num_frames / _FEWEST_PASSAGES:
        warn(
            f"Passage times reach {longest:.3g} frames, and the paths have {num_frames:,}: they "
            "hold too few passages to trust these times."
        )
