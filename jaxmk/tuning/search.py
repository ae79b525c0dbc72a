"""Searches in a box. Each is a generator that yields points and is sent their scores.

The loops run in Python, so the objective is compiled once, and not again inside a line search.
Several searches advance together on one batched evaluation.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .coordinates import Box, Vector
from .result import StopReason

_MEMORY = 10
_LONGEST_MOVE = 2.0
_MOST_TRIALS = 12
_PATIENCE = 10
_LEAST_DRIFT = 0.2
_SPREAD = 3.5


class Trial(NamedTuple):
    """A point with its loss, its gradient and its hyperparameters."""

    point: Vector
    loss: float
    gradient: Vector
    values: dict[str, np.ndarray]

    @property
    def is_finite(self) -> bool:
        """Whether a search can go on from here."""
        return bool(np.isfinite(self.loss) and np.isfinite(self.gradient).all())


class Run(NamedTuple):
    """The points that a search stepped to, and why it stopped."""

    trials: list[Trial]
    stop_reason: StopReason

    @property
    def best(self) -> Trial:
        """The first trial with the lowest loss."""
        return min(self.trials, key=lambda trial: trial.loss)


Search: TypeAlias = Generator[Vector, Trial, Run]


def run_together(
    searches: Sequence[Search], evaluate: Callable[[np.ndarray], list[Trial]]
) -> tuple[list[Run], int]:
    """The result of each search, and how many points they asked for."""
    points = np.stack([next(search) for search in searches])
    runs: dict[int, Run] = {}
    num_evaluations = 0
    while len(runs) < len(searches):
        for index, trial in enumerate(evaluate(points.copy())):
            if index in runs:
                continue
            num_evaluations += 1
            try:
                points[index] = searches[index].send(trial)
            except StopIteration as stop:
                runs[index] = stop.value
    return [runs[index] for index in range(len(searches))], num_evaluations


def _reason_not_to_start(trial: Trial) -> StopReason | None:
    if not trial.is_finite:
        return "not_finite"
    return "flat" if np.abs(trial.gradient).max() <= 1e-14 * abs(trial.loss) else None


def lbfgs_search(box: Box, max_steps: int, tolerance: float) -> Search:
    """L-BFGS on the coordinates that are not pressed against a limit."""
    trials = [(yield box.start)]
    if reason := _reason_not_to_start(trials[0]):
        return Run(trials, reason)
    oldest = 0
    while len(trials) <= max_steps:
        now = trials[-1]
        direction, has_curvature = _direction(trials[oldest:][-_MEMORY - 1 :], box)
        enough = tolerance * abs(now.loss)
        gained = trials[-2].loss - now.loss if len(trials) > 1 else np.inf
        settled = has_curvature and gained <= 10 * enough and -now.gradient @ direction <= enough
        found = None
        if direction.any() and not settled:
            found = yield from _line_search(now, direction, box, enough)
            if found is None and has_curvature:
                oldest = len(trials) - 1
                continue
        if found is None and len(trials) > 1:
            found = yield from _leap_to_limit(trials[-2], now, box)
            oldest = len(trials)
        if found is None:
            return Run(trials, "converged" if settled or not direction.any() else "stalled")
        trials.append(found)
    return Run(trials, "max_steps")


def _direction(trials: list[Trial], box: Box) -> tuple[Vector, bool]:
    """The step to try, and whether curvature shaped it. If not, it is a unit step downhill."""
    now = trials[-1]
    pressed = np.where(now.gradient > 0, now.point <= box.lower, now.point >= box.upper)
    gradient = np.where(pressed, 0, now.gradient)
    if not gradient.any():
        return gradient, False
    # Scaling keeps products of the gradients of a tiny or huge loss within float32.
    scale = np.abs(gradient).max()
    moves = np.diff([trial.point for trial in trials], axis=0) * ~pressed
    turns = np.diff([trial.gradient for trial in trials], axis=0) * ~pressed / scale
    convex = np.sum(moves * turns, axis=1) > 1e-6 * np.sum(np.abs(moves * turns), axis=1)
    if not convex.any():
        return -gradient / scale, False
    direction = -_inverse_hessian_times(gradient / scale, moves[convex], turns[convex])
    if not gradient @ direction < 0:
        return -gradient / scale, False
    return direction / max(1, np.abs(direction).max() / _LONGEST_MOVE), True


def _inverse_hessian_times(gradient: Vector, moves: np.ndarray, turns: np.ndarray) -> Vector:
    """The L-BFGS recursion. optax's would compile, which takes longer than a whole small search."""
    curvatures, shares = np.sum(moves * turns, axis=1), []
    for move, turn, curvature in zip(moves[::-1], turns[::-1], curvatures[::-1], strict=True):
        shares.append(move @ gradient / curvature)
        gradient = gradient - shares[-1] * turn
    product = gradient * curvatures[-1] / (turns[-1] @ turns[-1])
    for move, turn, curvature in zip(moves, turns, curvatures, strict=True):
        product = product + (shares.pop() - turn @ product / curvature) * move
    return product


def _line_search(
    now: Trial, direction: Vector, box: Box, enough: float
) -> Generator[Vector, Trial, Trial | None]:
    """A point that is clearly lower, if there is one. A failed fit just shortens the step."""
    length, longest, found = 1.0, _LONGEST_MOVE / np.abs(direction).max(), None
    for attempt in range(_MOST_TRIALS):
        point = box.clip(now.point + length * direction)
        slope = now.gradient @ (point - now.point)
        if slope >= 0:
            length /= 2
            continue
        if found is not None and np.array_equal(point, found.point):
            break
        trial = yield point
        rise = trial.loss - now.loss
        if trial.is_finite and rise <= 1e-4 * slope and (found is None or trial.loss < found.loss):
            found = trial
            if length >= longest or trial.gradient @ (point - now.point) > 0.9 * slope:
                break
            length = min(3 * length, longest)
        elif found is not None or (attempt and -slope < 1e-3 * enough):
            break
        else:
            vertex = -slope / (2 * (rise - slope)) if trial.is_finite else 0.25
            longest = length = length * np.clip(vertex, 0.1, 0.5)
    return found


def _leap_to_limit(before: Trial, now: Trial, box: Box) -> Generator[Vector, Trial, Trial | None]:
    """A lower point at a limit, if a coordinate was still drifting there as the loss levelled."""
    move = now.point - before.point
    limits = np.where(move > 0, box.upper, box.lower)
    drifting = (np.abs(move) > _LEAST_DRIFT) & (move * now.gradient < 0)
    found = now
    for index in np.flatnonzero(drifting & np.isfinite(limits) & (limits != now.point)):
        trial = yield np.where(np.arange(len(move)) == index, limits, found.point)
        if trial.is_finite and trial.loss < found.loss:
            found = trial
    return None if found is now else found


def optax_search(
    box: Box,
    max_steps: int,
    tolerance: float,
    state: Any,
    update: Callable[[Any, Trial], tuple[Vector, Any]],
) -> Search:
    """The steps of an optax optimiser, kept inside the box and halved where a fit fails."""
    trials = [(yield box.start)]
    if reason := _reason_not_to_start(trials[0]):
        return Run(trials, reason)
    while len(trials) <= max_steps:
        now = trials[-1]
        move, state = update(state, now)
        for halvings in range(_MOST_TRIALS):
            trial = yield box.clip(now.point + move / 2**halvings)
            if trial.is_finite:
                break
        else:
            return Run(trials, "not_finite")
        trials.append(trial)
        recent = [each.loss for each in trials[-_PATIENCE:]]
        if len(recent) == _PATIENCE and np.ptp(recent) <= tolerance * abs(trial.loss):
            return Run(trials, "converged")
    return Run(trials, "max_steps")


def spread_starts(box: Box, num_starts: int) -> list[Box]:
    """The box with its own start, and with others in a Latin hypercube around that."""
    low = np.maximum(box.lower, box.start - _SPREAD)
    high = np.minimum(box.upper, box.start + _SPREAD)
    fractions = (np.arange(num_starts - 1) + 0.5) / max(num_starts - 1, 1)
    shuffled = np.random.default_rng(0).permuted(np.tile(fractions, (len(low), 1)), axis=1)
    if num_starts == 2:
        shuffled = shuffled / 2  # The one midpoint would be the first start again.
    return [box, *(box._replace(start=low + (high - low) * row) for row in shuffled.T)]
