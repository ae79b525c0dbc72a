"""Searches in a box. Each is a generator that yields points and is sent their scores.

The loops run in Python, so the objective is compiled once, and not again inside a line search.
Several searches advance together on one batched evaluation.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import optax
from jaxtyping import Array

from .coordinates import Box, Vector

StopReason: TypeAlias = Literal["converged", "max_steps", "stalled", "flat", "not_finite"]

_MEMORY = 10
_LONGEST_STEP = 2.0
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


class Descent(NamedTuple):
    """The points that a search stepped to, and why it stopped."""

    trials: list[Trial]
    stop_reason: StopReason

    @property
    def best(self) -> Trial:
        """The first trial with the lowest loss."""
        return min(self.trials, key=lambda trial: trial.loss)


Search: TypeAlias = Generator[Vector, Trial, Descent]


def run_together(
    searches: Sequence[Search], evaluate: Callable[[np.ndarray], list[Trial]]
) -> tuple[list[Descent], int]:
    """The result of each search, and how many points they asked for.

    `evaluate` gets a point for each search at once. One that has ended keeps its last point.
    """
    points = np.stack([next(search) for search in searches])
    runs: dict[int, Descent] = {}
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
    """Why no search can begin at this point, if it cannot."""
    if not trial.is_finite:
        return "not_finite"
    return "flat" if np.abs(trial.gradient).max() <= 1e-14 * abs(trial.loss) else None


def lbfgs_search(box: Box, max_steps: int, tolerance: float) -> Search:
    """L-BFGS (Liu and Nocedal, 1989) on the coordinates that are not pressed against a limit.

    It ends when it expects to gain less than `tolerance` times the loss. After a failed line search
    it forgets its curvature, and tries the gradient.
    """
    trials = [(yield box.start)]
    if reason := _reason_not_to_start(trials[0]):
        return Descent(trials, reason)
    oldest = 0
    while len(trials) <= max_steps:
        now = trials[-1]
        direction, has_curvature = _direction(trials[oldest:][-_MEMORY - 1 :], box)
        least_gain = tolerance * abs(now.loss)
        gained = trials[-2].loss - now.loss if len(trials) > 1 else np.inf
        settled = (
            has_curvature and gained <= 10 * least_gain and -now.gradient @ direction <= least_gain
        )
        found = None
        if direction.any() and not settled:
            found = yield from _line_search(now, direction, box, least_gain)
            if found is None and has_curvature:
                oldest = len(trials) - 1
                continue
        if found is None and len(trials) > 1:
            found = yield from _leap_to_limit(trials[-2], now, box)
            oldest = len(trials)
        if found is None:
            return Descent(trials, "converged" if settled or not direction.any() else "stalled")
        trials.append(found)
    return Descent(trials, "max_steps")


def _direction(trials: list[Trial], box: Box) -> tuple[Vector, bool]:
    """The step to try, and whether curvature shaped it. If not, it is a unit step downhill."""
    now = trials[-1]
    pressed = np.where(now.gradient > 0, now.point <= box.lower, now.point >= box.upper)
    gradient = np.where(pressed, 0, now.gradient)
    if not gradient.any():
        return gradient, False
    # Scaling keeps products of the gradients of a tiny or huge loss within float32.
    scale = np.abs(gradient).max()
    steps = np.diff([trial.point for trial in trials], axis=0) * ~pressed
    gradient_changes = np.diff([trial.gradient for trial in trials], axis=0) * ~pressed / scale
    products = steps * gradient_changes
    if (convex := products.sum(axis=1) > 1e-6 * np.abs(products).sum(axis=1)).any():
        step = -_inverse_hessian_times(gradient / scale, steps[convex], gradient_changes[convex])
        if gradient @ step < 0:
            return step / max(1, np.abs(step).max() / _LONGEST_STEP), True
    return -gradient / scale, False


def _inverse_hessian_times(
    gradient: Vector, steps: np.ndarray, gradient_changes: np.ndarray
) -> Vector:
    """The two-loop recursion of L-BFGS (Nocedal and Wright, 2006, Algorithm 7.4).

    It is written out because optax's takes longer to compile than a whole small search takes.
    """
    curvatures, alphas = np.sum(steps * gradient_changes, axis=1), []
    pairs = list(zip(steps, gradient_changes, curvatures, strict=True))
    for step, change, curvature in reversed(pairs):
        alphas.append(step @ gradient / curvature)
        gradient = gradient - alphas[-1] * change
    product = gradient * curvatures[-1] / (gradient_changes[-1] @ gradient_changes[-1])
    for step, change, curvature in pairs:
        product = product + (alphas.pop() - change @ product / curvature) * step
    return product


def _line_search(
    now: Trial, direction: Vector, box: Box, least_gain: float
) -> Generator[Vector, Trial, Trial | None]:
    """A point that meets Armijo's condition, if there is one. A failed fit shortens the step.

    A step that is too long shrinks to the minimum of a parabola, and one along which the loss still
    falls steeply is tripled.
    """
    length, longest, found = 1.0, _LONGEST_STEP / np.abs(direction).max(), None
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
        elif found is not None or (attempt and -slope < 1e-3 * least_gain):
            break
        else:
            minimum = -slope / (2 * (rise - slope)) if trial.is_finite else 0.25
            longest = length = length * np.clip(minimum, 0.1, 0.5)
    return found


def _leap_to_limit(before: Trial, now: Trial, box: Box) -> Generator[Vector, Trial, Trial | None]:
    """A lower point at a limit, if a coordinate was still drifting there as the loss levelled."""
    step = now.point - before.point
    limits = np.where(step > 0, box.upper, box.lower)
    drifting = (np.abs(step) > _LEAST_DRIFT) & (step * now.gradient < 0)
    found = now
    for index in np.flatnonzero(drifting & np.isfinite(limits) & (limits != now.point)):
        trial = yield np.where(np.arange(len(step)) == index, limits, found.point)
        if trial.is_finite and trial.loss < found.loss:
            found = trial
    return None if found is now else found


def optax_search(
    box: Box,
    max_steps: int,
    tolerance: float,
    state: optax.OptState,
    update: Callable[[optax.OptState, Trial], tuple[Array, optax.OptState]],
) -> Search:
    """The steps of an optax optimiser, kept inside the box and halved where a fit fails."""
    trials = [(yield box.start)]
    if reason := _reason_not_to_start(trials[0]):
        return Descent(trials, reason)
    while len(trials) <= max_steps:
        now = trials[-1]
        step, state = update(state, now._replace(loss=np.float64(now.loss)))  # an operand
        for halvings in range(_MOST_TRIALS):
            trial = yield box.clip(now.point + np.asarray(step, float) / 2**halvings)
            if trial.is_finite:
                break
        else:
            return Descent(trials, "not_finite")
        trials.append(trial)
        recent = [each.loss for each in trials[-_PATIENCE:]]
        if len(recent) == _PATIENCE and np.ptp(recent) <= tolerance * abs(trial.loss):
            return Descent(trials, "converged")
    return Descent(trials, "max_steps")


def spread_starts(box: Box, num_starts: int) -> list[Box]:
    """The box with its own start, and with others in a Latin hypercube around that."""
    low = np.maximum(box.lower, box.start - _SPREAD)
    high = np.minimum(box.upper, box.start + _SPREAD)
    fractions = (np.arange(num_starts - 1) + 0.5) / max(num_starts - 1, 1)
    shuffled = np.random.default_rng(0).permuted(np.tile(fractions, (len(low), 1)), axis=1)
    if num_starts == 2:
        shuffled = shuffled / 2  # The one midpoint would be the first start again.
    return [box, *(box._replace(start=low + (high - low) * row) for row in shuffled.T)]
