"""`tune`: from a learner and an objective to a better learner."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np
import optax
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    FitError,
    Scalar,
    count,
    default_float,
    limited_count,
    parameter,
    results_are_traced,
    spread_rows,
    warn,
    with_fields,
)
from ..learners import (
    KernelLearner,
    KernelRidge,
    Learner,
    OnlineLearner,
    checked_inputs,
    couples_outputs,
    training_samples,
)
from ..solvers import (
    Auto,
    ConjugateGradient,
    Exact,
    Nystrom,
    Samples,
    Sketch,
    Solver,
    basis_of,
    freeze,
    is_exact,
    landmark_room,
    plans,
)
from . import objectives
from .coordinates import (
    Box,
    hyperparameters,
    kernel_peak,
    parametrize,
    peak_inputs,
    select_hyperparameters,
    with_hyperparameters,
)
from .landscape import Landscape, optax_step, search_from
from .optimizers import Descent, Search, StopReason, lbfgs_search, optax_search, spread_starts
from .scoring import (
    FitsPaths,
    as_given,
    kernel_of,
    warn_if_approximate,
)

_LEAST_SKETCHED = 1500


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The outcome of `mk.tune`. With several starts, the search described is the best one.

    Attributes:
        learner: The tuned learner, with the solver it was given. If the search found nothing
            better, it is the learner that was passed in.
        loss: Its score, never above `initial_loss`.
        initial_loss: The score of the learner that was passed in.
        history: The loss where the search began, and after each step. Steps that were taken on
            landmarks in place of the exact solver count as one.
        path: The value of each tuned hyperparameter at those points, by name.
        stop_reason: `"converged"`; `"max_steps"`; `"stalled"` if no step along the gradient
            lowers the loss, as at a kink or at rounding level; `"flat"` if the gradient is 0 at
            the start; or `"not_finite"` if every further step makes the fit fail.
        at_limit: The hyperparameters that ended at a limit of their range.
        objective: The function that gave the scores, with its options.
        solver: The solver that the scores were computed with, if the learner has one.
        num_evaluations: How often the objective and its gradient were computed, over all starts.
    """

    learner: Any
    loss: float
    initial_loss: float
    history: Float[np.ndarray, " steps"] = field(repr=False)
    path: dict[str, Float[np.ndarray, "steps ..."]] = field(repr=False)
    stop_reason: StopReason
    at_limit: tuple[str, ...]
    objective: Callable[..., Scalar] = field(repr=False)
    solver: Solver | None
    num_evaluations: int


def tune(
    learner: Learner | FitsPaths,
    x: ArrayLike | Sequence[ArrayLike] | None = None,
    y: ArrayLike | None = None,
    *,
    objective: Callable[..., Scalar] | None = None,
    trainable: str | Sequence[str] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 100,
    tolerance: float | None = None,
    num_starts: int = 1,
    theorem_region: bool = False,
) -> TuningResult:
    """Lower an objective by gradient steps on a learner's hyperparameters.

    Positive values stay positive, and a tuned step size stays small enough to contract. The result
    never scores worse than the start. The search is eager: it cannot run under `jit`.

    Args:
        learner: Where to start: a learner, or a `TransferOperator` with a kernel.
        x: Inputs, of shape (n,) or (n, d). Without y they only show where the kernel will be
            used, which decides the solver and the largest stable step. For a
            `TransferOperator`, the paths.
        y: Targets, of shape (n,) or (n, m).
        objective: Called as `objective(learner, x, y)`, or without y as `objective(learner)`. By
            default `prequential` for SGD and RLS, `leave_one_out` for ridge, and
            `forward_chaining` for a learner of your own, with each output in its own scale. If
            successive errors are correlated, the search runs again on `leave_block_out`, or for an
            online learner on `forward_chaining`. For a `TransferOperator` it is called as
            `objective(operator, paths)`, and is `mk.dynamics.held_out_loss` by default.
        trainable: Names such as `"kernel.lengthscale"` or `"step_size.power"`. Part of a name,
            such as `"kernel"`, stands for all that have it. By default all are tuned, except
            schedules' offsets and what is switched off, such as a forgetting of 1.
        optimizer: Any optax optimiser. By default L-BFGS.
        max_steps: The most steps from each start.
        tolerance: The search ends when it expects to gain less than this share of the loss.
            By default 0.2 / n, well below what n samples can tell apart, and at most 1e-4.
        num_starts: How many searches run side by side. The first starts at the learner, and the
            others within a factor of about 10 in a lengthscale and 1,000 in a regularization.
        theorem_region: Keep the powers θ of the step size and β of the regularization where
            Theorem 4.2.4 of De Scalzi (2025) applies: 0 < θ < 1 and 0 ≤ β ≤ 1 − θ.

    Warns:
        UserWarning: If a value ends at a limit, if the objective is flat at the start, or if a
            `LowRank` solver has too little room for the tuned kernel.

    Examples:
        >>> x = np.linspace(0, 1, 50)
        >>> y = np.sin(6 * x) + 0.1 * np.random.default_rng(0).normal(size=50)
        >>> result = mk.tune(mk.KernelRidge(mk.kernels.Gaussian(1.0), 0.1), x, y)
        >>> result.stop_reason, result.loss < result.initial_loss / 10
        ('converged', True)
    """
    if results_are_traced(learner, x, y):
        raise ValueError("tune is eager. Under jit, vmap or grad, use mk.objectives with optax.")
    if isinstance(learner, FitsPaths):
        objective, data = _checked_paths(learner, x, y, objective)
        # The search needs no more of a learner than a pytree's hyperparameters.
        learner, samples, kernel = cast(Learner, learner), None, None
    else:
        kernel = kernel_of(learner)
        samples, data = _checked_data(learner, cast(ArrayLike, x), y, objective)
    rows = None if samples is None else np.asarray(samples.x)
    if tolerance is None:
        tolerance = min(1e-4, 0.2 / len(data[0])) if data else 1e-4
    start_search = _searcher(optimizer, max_steps, tolerance)
    num_starts = limited_count(num_starts, "num_starts", 10_000)
    inputs = peak_inputs(kernel, rows)
    template, names = select_hyperparameters(learner, trainable, float(kernel_peak(kernel, inputs)))
    if objective is None and rows is not None and "kernel.lengthscale" in names:
        template = _in_units_of(rows, template)
    kernel_moves = any(name.startswith("kernel.") for name in names)
    solver, num_evaluations = _search_solver(learner, samples, None, kernel_moves), 0
    size, region = 1 if rows is None else len(rows), bool(theorem_region)
    gap = 0  # the rows over which errors are correlated
    while True:  # until the search's solver and objective suit the learner that it found
        scored = _with_solver(template, solver)
        coordinates, box = parametrize(scored, names, inputs, size, region)
        landscape = Landscape(objective or _default_objective(scored, data, gap), data, coordinates)
        sketch = None if objective else _sketched(landscape, samples)
        starts = spread_starts(box, num_starts)
        runs, spent = search_from(starts, landscape, start_search, sketch, 10 * tolerance)
        num_evaluations += spent
        run = min(runs, key=lambda each: each.best.loss)
        tuned = with_hyperparameters(template, run.best.values)
        if (following := _search_solver(tuned, samples, solver, kernel_moves)) is not solver:
            solver = following
        elif objective or gap or not (gap := _error_memory(_with_solver(tuned, solver), *data)):
            break

    initial_loss = _initial_loss(_with_solver(learner, solver), landscape, runs[0])
    if not np.isfinite(min(run.best.loss, initial_loss)):
        raise FitError(
            "The objective is not finite at the start, so there is no gradient to follow. See why "
            "with learner.fit(x, y), or for a bound with mk.bounds.applicable, and start elsewhere."
        )
    improved = run.best.loss < initial_loss
    at_limit = (run.best.point <= box.lower) | (run.best.point >= box.upper)
    result = TuningResult(
        learner=tuned if improved else learner,
        loss=min(run.best.loss, initial_loss),
        initial_loss=initial_loss,
        history=np.array([trial.loss for trial in run.trials]),
        path={name: np.array([trial.values[name] for trial in run.trials]) for name in names},
        stop_reason=run.stop_reason,
        at_limit=tuple(np.array(coordinates.names())[at_limit & improved].tolist()),
        objective=landscape.objective,
        solver=getattr(solver, "stands_for", solver),
        num_evaluations=num_evaluations,
    )
    _warn_of_weak_result(result, rows)
    return result


def _checked_data(
    learner: Learner,
    x: ArrayLike | None,
    y: ArrayLike | None,
    objective: Callable[..., Scalar] | None,
) -> tuple[Samples | None, tuple[Array, ...]]:
    """The samples, which may lack targets, and the objective's arguments after the learner."""
    if y is not None and x is None:
        raise ValueError("y was given without x: pass both.")
    if y is None and objective is None:
        raise ValueError("tune needs x and y, or an objective that takes the learner alone.")
    if objective is not None:
        _require_callable_with(objective, ["learner"] if y is None else ["learner", "x", "y"])
    if x is None:
        return None, ()
    if y is not None:
        samples, shapes = training_samples(kernel_of(learner), x, y)
        return samples, jax.device_put(as_given(samples, shapes))
    inputs = checked_inputs(kernel_of(learner), x)
    return (inputs if inputs.size else None), ()


def _checked_paths(
    learner: FitsPaths,
    paths: ArrayLike | Sequence[ArrayLike] | None,
    y: ArrayLike | None,
    objective: Callable[..., Scalar] | None,
) -> tuple[Callable[..., Scalar], tuple[Array, ...]]:
    """The objective, and its arguments after the learner."""
    if paths is None or y is not None:
        raise ValueError(f"A {type(learner).__name__} is tuned on paths alone: pass x, and no y.")
    default, path = learner._tuning_problem(paths)
    _require_callable_with(objective or default, ["operator", "paths"])
    return objective or default, (jax.device_put(path),)


def _require_callable_with(objective: Callable[..., Scalar], arguments: list[str]) -> None:
    """Refuse an objective whose signature does not take these positional arguments."""
    try:
        inspect.signature(objective).bind(*arguments)
    except TypeError as error:
        raise ValueError(
            f"tune calls objective({', '.join(arguments)}), which fails: {error}. It passes x and "
            "y on if y is given; bind other arguments with functools.partial."
        ) from None


def _in_units_of(x: Float[np.ndarray, "n d"], learner: Learner) -> Learner:
    """The learner, with the inputs' spread in place of a lengthscale at which scores are flat."""
    given, spread = hyperparameters(learner)["kernel.lengthscale"], x.std(axis=0, dtype=float)
    spread = spread if given.shape == spread.shape else np.full_like(given, spread.max())
    is_flat = (3 * given * len(x) ** (1 / x.shape[1]) < spread) | (given > 100 * spread)
    start = np.where(is_flat & (spread > 0), spread, given)
    return with_hyperparameters(learner, {"kernel.lengthscale": start})


def _search_solver(
    learner: Learner, samples: Samples | None, previous: Solver | None, kernel_moves: bool
) -> Solver | None:
    """The learner's solver with its rank fixed for a search that starts at this learner.

    It is `previous`, with which the last search ran, if that has room for the kernel it reached.
    """
    if not isinstance(learner, KernelLearner):
        return None
    solver = learner.solver
    adapts = isinstance(solver, Auto) or (isinstance(solver, Nystrom) and solver.rank is None)
    if samples is None or (previous is not None and (is_exact(previous) or not adapts)):
        return previous or solver
    # A shorter lengthscale needs more landmarks.
    task, headroom = learner._task(samples, len(samples.x)), 2 if kernel_moves else 1
    needed = freeze(solver, task, headroom=headroom) if isinstance(solver, Auto) else solver
    if isinstance(needed, Nystrom):
        # Random landmarks that were drawn afresh would make the score jump at each step.
        basis, headroom = basis_of(next(plans(needed, task)), task), 1
        rank = max(int(basis.rank), 1)
        needed = Sketch(basis.centers[:rank], Nystrom(needed.max_rank, rank, needed.seed))
    if previous is None or type(previous) is not type(needed):
        return needed
    return previous if landmark_room(needed) <= headroom * landmark_room(previous) else needed


def _sketched(landscape: Landscape, samples: Samples | None) -> Landscape | None:
    """A large exact ridge's landscape on a few landmarks, where a search gets close cheaply."""
    solver = getattr(landscape.coordinates.learner, "solver", None)
    is_dense = isinstance(solver, Exact) and _has_closed_form(landscape.coordinates.learner)
    if samples is None or not is_dense or (size := len(samples.x)) < _LEAST_SKETCHED:
        return None
    rows = spread_rows(size, min(128 * math.ceil(size // 8 / 128), 1024))
    sketch = Sketch(np.asarray(samples.x)[rows], Exact())
    return eqx.tree_at(lambda old: old.coordinates.learner.solver, landscape, sketch)


def _with_solver(learner: Learner, solver: Solver | None) -> Learner:
    """The learner with this solver, if it has one."""
    return learner if solver is None else with_fields(learner, solver=solver)


def _has_closed_form(learner: Learner) -> bool:
    """Whether it is a ridge whose held-out errors come from one factorisation."""
    is_plain = isinstance(learner, KernelRidge) and not couples_outputs(learner)
    return is_plain and not isinstance(getattr(learner, "solver", None), ConjugateGradient)


def _default_objective(learner: Learner, data: tuple[Array, ...], gap: int) -> Partial:
    """The cheapest honest score, where errors are correlated over `gap` rows.

    Every output counts alike whatever its units, and the score keeps the size of their mean.
    """
    spreads = np.std(np.asarray(data[1], float).reshape(len(data[1]), -1), axis=0)
    scales = None
    if np.count_nonzero(spreads) > 1:
        scales = np.where(spreads > 0, spreads / np.sqrt(np.mean(spreads**2)), 1)
    if _has_closed_form(learner) and gap:
        return Partial(objectives.leave_block_out, gap=gap, scales=scales)
    if _has_closed_form(learner):
        return Partial(objectives.leave_one_out, scales=scales)
    if isinstance(learner, OnlineLearner) and not gap:
        return Partial(objectives.prequential, scales=scales)
    return Partial(objectives.forward_chaining, gap=gap, scales=scales)


def _error_memory(learner: Learner, x: Array, y: Array) -> int:
    """The lag at which a learner's errors on new samples stop being correlated, or 0 if none are.

    Leave-one-out errors would hide that, as an overfit learner interpolates its neighbours' noise.
    So a ridge predicts the second half of the samples from the first.
    """
    inputs, targets, half = np.asarray(x), np.asarray(y), len(x) // 2
    ranks = inputs.reshape(len(x), -1).argsort(axis=0, kind="stable").argsort(axis=0)
    times = np.arange(len(x))[:, None]
    distances = np.minimum(*(np.abs(ranks - order).mean(axis=0) for order in (times, times[::-1])))
    # Sorted inputs never recur, so their errors would be those of an extrapolation.
    is_sorted = (distances < len(x) / 30) & (np.ptp(inputs.reshape(ranks.shape), axis=0) > 0)
    is_tracking = getattr(learner, "forgetting", None) is not None  # it expects a drift
    if is_sorted.any() or is_tracking or half < 20:
        return 0
    if isinstance(learner, OnlineLearner):
        errors = np.asarray(learner.prequential_errors(x, y, throw=False))[half:]
    elif _has_closed_form(learner):
        model = learner.fit(inputs[:half], targets[:half], throw=False)
        errors = targets[half:] - np.asarray(model.predict(inputs[half:]))
    else:
        return 0
    # Signs are not swayed by a few large errors in a region that the first half missed.
    signs, least = np.sign(errors - np.median(errors, axis=0)), max(0.1, 3 / math.sqrt(half))
    lag = 1
    while lag < len(x) // 20 and np.mean(signs[lag:] * signs[:-lag], axis=0).max() > least:
        lag *= 2
    return lag if lag > 1 else 0


def _searcher(
    optimizer: optax.GradientTransformation | None, max_steps: int, tolerance: float
) -> Callable[..., Search]:
    """The function that starts a search on a landscape and in a box, with these settings."""
    limits = count(max_steps, "max_steps"), float(parameter(tolerance, "tolerance", at_least=0))
    if optimizer is None:
        return lambda _, box: lbfgs_search(box, *limits)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"optimizer must be like optax.adam(0.1), but is {optimizer!r}.")

    def search(landscape: Landscape, box: Box) -> Search:
        state = optimizer.init(jax.device_put(box.start))
        return optax_search(box, *limits, state, partial(optax_step, landscape, optimizer, box))

    return search


def _initial_loss(learner: Learner, landscape: Landscape, first_run: Descent) -> float:
    """The learner's score. Where the search began at the learner, that spares a compilation."""
    given, first = hyperparameters(learner), first_run.trials[0]
    rounding = 64 * np.finfo(default_float()).eps
    began_there = all(
        name in given and np.allclose(value, given[name], rtol=rounding, atol=0)
        for name, value in first.values.items()
    )
    return first.loss if began_there else float(landscape.score(learner))


def _warn_of_weak_result(result: TuningResult, x: np.ndarray | None) -> None:
    """Warn if the search ended at a limit, could not go on, or outgrew the solver's landmarks."""
    if result.at_limit:
        warn(
            f"Tuning ran to a limit in {', '.join(result.at_limit)}: the objective would keep "
            "falling beyond the allowed range. The result is the best within it."
        )
    if result.stop_reason == "flat":
        warn(
            "The objective is flat at the start, so nothing was tuned. Start with a lengthscale "
            "near the spacing of the inputs, or raise num_starts."
        )
    if result.stop_reason == "not_finite":
        warn(
            "Tuning stopped early, where the objective or its gradient is not finite. Start "
            "elsewhere, or freeze the hyperparameter at fault with trainable."
        )
    if x is not None:
        warn_if_approximate(result.learner, x)
    elif isinstance(result.learner, KernelLearner) and landmark_room(result.learner.solver):
        warn(
            "Without inputs, tune cannot check that max_rank is enough for the tuned kernel. "
            "Pass typical ones as x."
        )
