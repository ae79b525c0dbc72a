"""`tune`: from a learner and an objective to a better learner."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import equinox as eqx
import jax
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import (
    FitError,
    Scalar,
    as_rows,
    count,
    default_float,
    limited_count,
    parameter,
    require_finite,
    results_are_traced,
    warn,
    with_fields,
)
from ..learners import KernelLearner, KernelRidge, Learner, OnlineLearner, training_samples
from ..solvers import Samples, Solver, inputs_only
from . import objectives
from .coordinates import Box, kernel_peak, parametrize, peak_inputs
from .evaluation import Landscape, search_from
from .result import TuningResult
from .scoring import (
    FitsPaths,
    as_given,
    couples_outputs,
    kernel_of,
    warn_if_approximate,
)
from .search import Run, Search, lbfgs_search, optax_search, spread_starts
from .selection import hyperparameters, select, with_values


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
            `forward_chaining` for a learner of your own. For a `TransferOperator` it is called
            as `objective(operator, paths)`, and is `mk.dynamics.held_out_loss` by default.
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
    template, names = select(learner, trainable, float(kernel_peak(kernel, inputs)))
    kernel_moves = any(name.startswith("kernel.") for name in names)
    solver, num_evaluations = _next_solver(learner, samples, None, kernel_moves), 0
    size, region = 1 if rows is None else len(rows), bool(theorem_region)
    while True:
        scored = _with_solver(template, solver)
        coordinates, box = parametrize(scored, names, inputs, size, region)
        landscape = Landscape(objective or _default_objective(scored), data, coordinates)
        sketch = None if objective else _sketch(scored, samples, landscape)
        starts = spread_starts(box, num_starts)
        runs, spent = search_from(starts, landscape, start_search, sketch, 10 * tolerance)
        num_evaluations += spent
        run = min(runs, key=lambda each: each.best.loss)
        tuned = with_values(template, {name: value[()] for name, value in run.best.values.items()})
        if (following := _next_solver(tuned, samples, solver, kernel_moves)) is solver:
            break
        solver = following

    initial_loss = _initial_loss(_with_solver(learner, solver), landscape, runs[0])
    _require_usable(run, initial_loss)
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
        solver=getattr(solver, "stands_for", solver),
        num_evaluations=num_evaluations,
    )
    _warn_of_doubts(result, rows)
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
    rows = np.asarray(as_rows(x, "x"))
    require_finite(rows, "x")
    if (kernel := kernel_of(learner)) is not None:
        kernel.check_domain(rows)
    return (inputs_only(rows) if len(rows) else None), ()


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
    try:
        inspect.signature(objective).bind(*arguments)
    except TypeError as error:
        raise ValueError(
            f"tune calls objective({', '.join(arguments)}), which fails: {error}. It passes x and "
            "y on if y is given; bind other arguments with functools.partial."
        ) from None


def _next_solver(
    learner: Learner, samples: Samples | None, used: Solver | None, kernel_moves: bool
) -> Solver | None:
    """The solver to search with. It is the one that was used, if that serves the learner too."""
    if not isinstance(learner, KernelLearner):
        return None
    if samples is None:
        return used or learner.solver
    return learner.solver._for_search(learner._task(samples, len(samples.x)), used, kernel_moves)


def _sketch(learner: Learner, samples: Samples | None, landscape: Landscape) -> Landscape | None:
    """The same landscape on a much cheaper solver, if there is one."""
    is_leave_one_out = landscape.objective is objectives.leave_one_out
    if samples is None or not is_leave_one_out or not isinstance(learner, KernelLearner):
        return None
    solver = learner.solver._sketch(learner._task(samples, len(samples.x)))
    if solver is None:
        return None
    return eqx.tree_at(lambda old: old.coordinates.learner.solver, landscape, solver)


def _with_solver(learner: Learner, solver: Solver | None) -> Learner:
    return learner if solver is None else with_fields(learner, solver=solver)


def _default_objective(learner: Learner) -> Callable[..., Scalar]:
    if isinstance(learner, OnlineLearner):
        return objectives.prequential
    if (
        isinstance(learner, KernelRidge)
        and not couples_outputs(learner)
        and learner.solver._has_closed_forms
    ):
        return objectives.leave_one_out
    return objectives.forward_chaining


def _searcher(
    optimizer: optax.GradientTransformation | None, max_steps: int, tolerance: float
) -> Callable[..., Search]:
    limits = count(max_steps, "max_steps"), float(parameter(tolerance, "tolerance", at_least=0))
    if optimizer is None:
        return lambda _, box: lbfgs_search(box, *limits)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"optimizer must be like optax.adam(0.1), but is {optimizer!r}.")

    def search(landscape: Landscape, box: Box) -> Search:
        state = optimizer.init(jax.device_put(box.start))
        return optax_search(box, *limits, state, partial(landscape.optax_update, optimizer, box))

    return search


def _initial_loss(learner: Learner, landscape: Landscape, first_run: Run) -> float:
    """The learner's score. Where the search began at the learner, that spares a compilation."""
    given, first = hyperparameters(learner), first_run.trials[0]
    rounding = 64 * np.finfo(default_float()).eps
    began_there = all(
        name in given and np.allclose(value, given[name], rtol=rounding, atol=0)
        for name, value in first.values.items()
    )
    return first.loss if began_there else float(landscape.score(learner))


def _require_usable(run: Run, initial_loss: float) -> None:
    if not np.isfinite(min(run.best.loss, initial_loss)):
        raise FitError(
            "The objective is not finite at the start, so there is no gradient to follow. See why "
            "with learner.fit(x, y), or for a bound with mk.bounds.applicable, and start elsewhere."
        )


def _warn_of_doubts(result: TuningResult, x: np.ndarray | None) -> None:
    doubts = []
    if result.at_limit:
        doubts.append(
            f"Tuning ran to a limit in {', '.join(result.at_limit)}: the objective would keep "
            "falling beyond the allowed range. The result is the best within it."
        )
    if result.stop_reason == "flat":
        doubts.append(
            "The objective is flat at the start, so nothing was tuned. Start with a lengthscale "
            "near the spacing of the inputs, or raise num_starts."
        )
    if result.stop_reason == "not_finite":
        doubts.append(
            "Tuning stopped early, where the objective or its gradient is not finite. Start "
            "elsewhere, or freeze the hyperparameter at fault with trainable."
        )
    if isinstance(result.learner, KernelLearner) and result.learner.solver._width:
        if x is None:
            doubts.append(
                "Without inputs, tune cannot check that max_rank is enough for the tuned kernel. "
                "Pass typical ones as x."
            )
        else:
            warn_if_approximate(result.learner, x)
    for doubt in doubts:
        warn(doubt)
