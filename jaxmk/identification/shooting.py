"""Fitting an expansion to the errors of its own runs, by Levenberg–Marquardt.

The model is (z′, y) = f(z, a), with a hidden state z. Each segment of the record is run from a
start of its own, which is fitted too (multiple shooting; Ribeiro et al. 2020). With no hidden
state and segments of one row, this is regression. The weights have Gaussian priors whose
precisions maximise the evidence (MacKay 1992; Foresee and Hagan 1997).

All of it is NumPy: a search tries dozens of shapes, and to compile one takes longer than to fit it.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from .._core import Data
from .expansion import Pursuit, stabilizing_factor

Vector = Float[np.ndarray, " p"]

_START_PRECISION = 0.25  # hidden states begin with variance 1
_LINEAR_PRECISION = 0.25
_WEIGHT_PRECISION = 10.0
_LEAST_VARIANCE = 1e-12  # of standardised outputs
_ROWS_AT_ONCE = 2048
_TOLERANCE = 2e-3  # of the loss
_STEPS_PER_PRIOR = 4
_STEPS_BEFORE_PRIOR = 12  # the evidence of a fit that has hardly begun would prune its kernels


class Segments(NamedTuple):
    """Stretches of a record side by side. A target is NaN in a gap and past its segment's end."""

    inputs: Float[Data, "steps segments k"]
    targets: Float[Data, "steps segments m"]


class Model(NamedTuple):
    """z′ = transition(z, a), and y = readout(z′), or with direct feedthrough y = readout(z, a)."""

    transition: Pursuit
    readout: Pursuit

    @property
    def order(self) -> int:
        """The size of the hidden state."""
        return self.transition.linear.shape[1]

    @property
    def has_feedthrough(self) -> bool:
        return len(self.readout.linear) > self.order + 1


class Run(NamedTuple):
    """Each segment's path from its start.

    Attributes:
        points: What the transition takes at each step: the hidden state, the inputs and a 1.
        readings: What the readout takes.
        errors: Targets less outputs, and 0 where there is no target.
    """

    points: Float[np.ndarray, "steps segments d+1"]
    readings: Float[np.ndarray, "steps segments e+1"]
    errors: Float[np.ndarray, "steps segments m"]


class Fit(NamedTuple):
    """A model, and what a further fit goes on from.

    Attributes:
        precisions: Of the prior, for each parameter. None stands for the first guess.
        freedom: The effective number of parameters, without the starts.
    """

    model: Model
    precisions: Vector | None = None
    freedom: float = 0.0


def _flattened(expansions: Iterable[Pursuit]) -> Vector:
    """Of each expansion: for each output its linear part and weights, and then the projections."""
    parts = [np.append(np.vstack([f.linear, f.weights]).T, f.projections) for f in expansions]
    return np.concatenate(parts)


def _moved(model: Model, step: Vector) -> Model:
    """The model with a step added to its flattened parameters."""
    rest, expansions = _flattened(model) + step, []
    for old in model:
        ends = np.cumsum([old.linear.size + old.weights.size, old.projections.size])
        by_output, projections, rest = np.split(rest, ends)
        rows = by_output.reshape(old.linear.shape[1], len(old.linear) + len(old.weights)).T.copy()
        linear, weights = np.split(rows, [len(old.linear)])
        expansions.append(Pursuit(linear, weights, projections.reshape(old.projections.shape)))
    return Model(*expansions)


def _groups(model: Model) -> np.ndarray:
    """Which parameters share a precision: 0 the linear parts, the rest by output or coordinate."""
    labels, first = [], 1
    for expansion in model:
        (size, outputs), count = expansion.linear.shape, len(expansion.weights)
        weights = np.tile(first + np.arange(outputs), (count, 1))
        projections = np.tile(first + outputs + np.arange(size), (count, 1)).T
        labels.append(Pursuit(np.zeros((size, outputs), int), weights, projections))
        first += outputs + size
    return _flattened(labels)


def _first_precisions(expansion: Pursuit) -> Pursuit:
    """The prior before the data have a say: projections about as long as the points' spread."""
    projections = np.full_like(expansion.projections, 2.0 * (len(expansion.linear) - 1))
    projections[-1] = 1.0
    linear = np.full_like(expansion.linear, _LINEAR_PRECISION)
    return Pursuit(linear, np.full_like(expansion.weights, _WEIGHT_PRECISION), projections)


def _precisions(fit: Fit) -> Vector:
    first = _flattened(map(_first_precisions, fit.model))
    return first if fit.precisions is None else fit.precisions


def run(model: Model, segments: Segments, starts: Float[np.ndarray, "segments n"]) -> Run:
    """Simulate all segments. One that explodes has infinite or NaN errors."""
    (steps, count, size), order = segments.inputs.shape, model.order
    points = np.ones((steps + 1, count, order + size + 1))
    points[0, :, :order], points[:-1, :, order:-1] = starts, segments.inputs
    linear, weights, projections = model.transition
    for now, following in itertools.pairwise(points):
        # This is `transition(now)`, whose choice of NumPy or JAX would double the time.
        following[:, :order] = now @ linear + np.exp(-0.5 * (now @ projections) ** 2) @ weights
    readings = points[:-1] if model.has_feedthrough else points[1:, :, [*range(order), -1]]
    outputs = model.readout(readings.reshape(steps * count, -1)).reshape(segments.targets.shape)
    errors = np.where(np.isnan(segments.targets), 0.0, segments.targets - outputs)
    return Run(points[:-1], readings, errors)


class _Derivatives:
    """An expansion's derivatives along a run, in the hidden state and in its own parameters."""

    def __init__(self, expansion: Pursuit, points: np.ndarray, order: int) -> None:
        *shape, size = points.shape
        rows, self._outputs = points.reshape(-1, size), expansion.linear.shape[1]
        bumps, slopes = expansion.bumps(rows)
        by_state = np.asarray(expansion.jacobian(slopes, order))
        self.by_state = by_state.reshape(*shape, self._outputs, order)
        self._features = np.hstack([rows, bumps]).reshape(*shape, 1, -1)
        self._bends = (rows[:, :, None] * slopes[:, None]).reshape(*shape, 1, size * len(slopes.T))
        self._weights = np.tile(expansion.weights.T, size)
        self._split = expansion.linear.size + expansion.weights.size
        self.size = self._split + expansion.projections.size

    def add_to(self, total: Float[np.ndarray, "... o p"], step: int | slice) -> None:
        """Add those in the parameters, at one step, to the first columns of an array."""
        blocks = total[..., : self._split].reshape(*total.shape[:-1], self._outputs, -1)
        # An output depends on its own weights alone, and this is a view of those blocks.
        np.einsum("...iif->...if", blocks)[:] += self._features[step]
        total[..., self._split : self.size] += self._bends[step] * self._weights


def _sensitivities(model: Model, path: Run) -> Float[np.ndarray, "segments steps m p+n"]:
    """The outputs' derivatives in the parameters and the start, by S′ = (∂f/∂z) S + ∂f/∂θ."""
    (steps, count, outputs), order = path.errors.shape, model.order
    transition = _Derivatives(model.transition, path.points, order)
    readout = _Derivatives(model.readout, path.readings, order)
    size = transition.size
    through_state = np.empty((count, steps, outputs, size + order))
    state: np.ndarray = np.zeros((count, order, size + order))
    state[:, :, size:] = np.eye(order)
    for step in range(steps if order else 0):
        before, state = state, transition.by_state[step] @ state
        transition.add_to(state, step)
        seen = before if model.has_feedthrough else state
        np.matmul(readout.by_state[step], seen, out=through_state[:, step])
    direct = np.zeros((steps, count, outputs, readout.size))
    readout.add_to(direct, slice(None))
    parts = through_state[..., :size], direct.swapaxes(0, 1), through_state[..., size:]
    return np.concatenate(parts, axis=3)


def _weighted_jacobians(
    model: Model, segments: Segments, path: Run, scales: Float[np.ndarray, " m"]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Jacobians and errors in units of the noise, for a few segments at a time."""
    steps, count, outputs = path.errors.shape
    at_once = max(_ROWS_AT_ONCE // (steps * outputs), 16 // outputs, 4)
    for first in range(0, count, at_once):
        part = slice(first, first + at_once)
        jacobian = _sensitivities(model, Run(*(each[:, part] for each in path)))
        jacobian /= scales[:, None]
        jacobian[np.isnan(segments.targets[:, part]).swapaxes(0, 1)] = 0.0
        errors = (path.errors[:, part] / scales).swapaxes(0, 1)
        size = len(errors)
        yield jacobian.reshape(size, steps * outputs, -1), errors.reshape(size, -1, 1)


class _NormalEquations(NamedTuple):
    """The Gauss–Newton system: a dense block for the parameters, and a small one for each start."""

    curvature: Float[np.ndarray, "p p"]
    descent: Vector
    coupling: Float[np.ndarray, "segments n p"]
    start_curvature: Float[np.ndarray, "segments n n"]
    start_descent: Float[np.ndarray, "segments n 1"]

    @classmethod
    def at(
        cls, model: Model, segments: Segments, path: Run, scales: Float[np.ndarray, " m"]
    ) -> "_NormalEquations":
        """Of the errors and the starts' prior."""
        size = len(_flattened(model))
        curvature, descent, blocks = np.zeros(()), np.zeros(()), []
        for jacobian, errors in _weighted_jacobians(model, segments, path, scales):
            rows, by_start = jacobian.reshape(-1, jacobian.shape[2]), jacobian[:, :, size:].mT
            curvature, descent = curvature + rows.T @ rows, descent + errors.ravel() @ rows
            blocks.append(np.concatenate([by_start @ jacobian, by_start @ errors], axis=2))
        coupling, own, pull = np.split(np.concatenate(blocks), [size, -1], axis=2)
        order = own.shape[1]
        own = own + _START_PRECISION * np.eye(order)
        pull = pull - _START_PRECISION * path.points[0, :, :order, None]
        return cls(curvature[:size, :size], descent[:size], coupling, own, pull)

    def reduced(self, diagonal: Vector, damping: float) -> tuple[np.ndarray, ...]:
        """The Cholesky factor of the Schur complement of the starts, and the starts' solves."""
        own = self.start_curvature + damping * np.eye(self.start_curvature.shape[1])
        inverse = np.linalg.inv(own)
        response, pull = inverse @ self.coupling, inverse @ self.start_descent
        size = len(diagonal)
        explained = self.coupling.reshape(-1, size).T @ response.reshape(-1, size)
        # The last term covers the rounding of the subtraction.
        diagonal = diagonal + damping + 1e-13 * np.diag(self.curvature)
        matrix = self.curvature - explained + np.diag(diagonal)
        return scipy.linalg.cholesky(matrix, lower=True, check_finite=False), response, pull

    def step(
        self, precisions: Vector, offsets: Vector, damping: float
    ) -> tuple[Vector, np.ndarray]:
        """The damped step in the parameters, `offsets` from the prior's mean, and in the starts."""
        factor, response, pull = self.reduced(precisions, damping)
        descent = self.descent - precisions * offsets - (self.coupling * pull).sum(axis=(0, 1))
        step = scipy.linalg.cho_solve((factor, True), descent, check_finite=False)
        return step, pull[:, :, 0] - response @ step

    def inverse_factor(self, precisions: Vector) -> Float[np.ndarray, "p p"]:
        """W such that the parameters' posterior covariance is WᵀW."""
        return scipy.linalg.lapack.dtrtri(self.reduced(precisions, 0.0)[0], lower=True)[0]


def _noise_scales(segments: Segments, path: Run, freedom: float) -> Float[np.ndarray, " m"]:
    """The errors' size in each output, enlarged where successive ones repeat each other."""
    counts = np.isfinite(segments.targets).sum(axis=(0, 1))
    squares = (path.errors**2).sum(axis=(0, 1)) + _LEAST_VARIANCE * (counts + 1)
    correlation = ((path.errors[1:] * path.errors[:-1]).sum(axis=(0, 1)) / squares).clip(0, 0.999)
    # Only the root of the usual factor: a model's own misfit repeats too, and is no noise.
    repeats = np.sqrt((1 + correlation) / (1 - correlation))
    return np.sqrt(repeats * squares / np.maximum(counts - freedom / len(counts), 1 + counts / 4))


def _reestimated(fit: Fit, equations: _NormalEquations) -> Fit:
    """MacKay's update: a group's precision is its well-determined parameters over their squares."""
    precisions = _precisions(fit)
    determined = (1 - precisions * (equations.inverse_factor(precisions) ** 2).sum(axis=0)).clip(0)
    groups, parameters = _groups(fit.model), _flattened(fit.model)
    counts, squares = (np.bincount(groups, part)[groups] for part in (determined, parameters**2))
    # The old value counts as half a parameter, and moves slowly: early fits are far from done.
    wanted = ((counts + 0.5) / (squares + 0.5 / precisions)).clip(precisions / 4, precisions * 4)
    precisions = np.where(groups == 0, precisions, wanted.clip(1e-3, 1e10))
    return Fit(fit.model, precisions, float(determined.sum()))


def _is_stable(model: Model, steps: int) -> bool:
    """False for a linear model with a growing mode, which fitted starts would hide."""
    linear, weights, _ = model.transition
    return bool(len(weights)) or stabilizing_factor(linear[: model.order]) > 1 - 0.5 / steps


def minimize(fit: Fit, segments: Segments, starts: np.ndarray, max_steps: int) -> tuple[Fit, Run]:
    """Lower the penalised squared error of the runs, in the parameters and the starts.

    It ends early once several steps together gain next to nothing.
    """
    order, is_linear = starts.shape[1], not len(fit.model.readout.weights)
    mean = np.where(_groups(fit.model) == 0, _flattened(fit.model), 0.0)
    path, damping, gains = run(fit.model, segments, starts), 0.0, []

    def loss(model: Model, path: Run) -> float:
        prior = precisions @ (_flattened(model) - mean) ** 2
        prior += _START_PRECISION * (path.points[0, :, :order] ** 2).sum()
        return float(((path.errors / scales) ** 2).sum() + prior)

    for number in range(1, max_steps + 1):
        scales = _noise_scales(segments, path, fit.freedom + starts.size)
        equations = _NormalEquations.at(fit.model, segments, path, scales)
        if not np.isfinite(equations.curvature).all():
            break
        if number % _STEPS_PER_PRIOR == 0 and (number >= _STEPS_BEFORE_PRIOR or fit.freedom):
            with suppress(np.linalg.LinAlgError):
                fit = _reestimated(fit, equations)
        precisions, offsets = _precisions(fit), _flattened(fit.model) - mean
        damping = damping or 0.01 * float(np.median(np.diag(equations.curvature) + precisions))
        before = loss(fit.model, path)
        for attempt in range(1, 9):
            with suppress(np.linalg.LinAlgError):
                step, start_steps = equations.step(precisions, offsets, damping)
                moved = _moved(fit.model, step)
                trial = run(moved, segments, path.points[0, :, :order] + start_steps)
                if (after := loss(moved, trial)) < before and _is_stable(moved, len(path.errors)):
                    break
            damping *= 2 * 2**attempt
        else:
            break
        fit, path = fit._replace(model=moved), trial
        damping /= 3 if attempt == 1 else 1.0
        gains.append(1 - after / before)
        has_prior = (fit.freedom or is_linear) and number > _STEPS_PER_PRIOR
        if has_prior and sum(gains[-_STEPS_PER_PRIOR:]) < _TOLERANCE:
            break
    return fit, path


def fitted_starts(model: Model, segments: Segments, starts: np.ndarray) -> np.ndarray:
    """Better starts for a fixed model, by a few Gauss–Newton steps in each segment."""
    count, order = starts.shape
    path, identity = run(model, segments, starts), np.tile(np.eye(order), (count, 1, 1))
    for damping in (1e-2, 1e-1, 1e-3):
        by_state = _Derivatives(model.transition, path.points, order).by_state
        states = np.array([*itertools.accumulate(by_state, lambda s, a: a @ s, initial=identity)])
        seen = states[:-1] if model.has_feedthrough else states[1:]
        jacobian = (_Derivatives(model.readout, path.readings, order).by_state @ seen).swapaxes(
            0, 1
        )
        jacobian[np.isnan(segments.targets).swapaxes(0, 1) | ~np.isfinite(jacobian).all(axis=3)] = 0
        rows, errors = jacobian.reshape(count, -1, order), path.errors.swapaxes(0, 1)
        gram = rows.mT @ rows
        gram += (damping + 1e-12 * np.linalg.trace(gram))[:, None, None] * np.eye(order)
        moved = starts + np.linalg.solve(gram, rows.mT @ errors.reshape(count, -1, 1))[:, :, 0]
        trial = run(model, segments, moved)
        is_better = (trial.errors**2).sum(axis=(0, 2)) < (path.errors**2).sum(axis=(0, 2))
        starts = np.where(is_better[:, None], moved, starts)
        path = Run(*(np.where(is_better[:, None], *pair) for pair in zip(trial, path, strict=True)))
    return starts


def leave_one_out(fit: Fit, segments: Segments) -> Float[np.ndarray, "segments m"]:
    """The errors of a regression at rows left out one at a time, in the linearised model."""
    path = run(fit.model, segments, np.zeros((segments.inputs.shape[1], 0)))
    scales = _noise_scales(segments, path, fit.freedom)
    precisions = _precisions(fit)
    root = _NormalEquations.at(fit.model, segments, path, scales).inverse_factor(precisions)
    leverages = [
        ((jacobian.reshape(-1, len(root)) @ root.T) ** 2).sum(axis=1)
        for jacobian, _ in _weighted_jacobians(fit.model, segments, path, scales)
    ]
    return path.errors[0] / (1 - np.concatenate(leverages).reshape(-1, len(scales))).clip(0.05)
