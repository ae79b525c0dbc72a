"""Scores of a learner, for `mk.tune` or for your own optimiser.

Each takes the learner first, returns one number for which lower is better, and works under `jit`,
`vmap` and `grad`. A learner whose fit fails, by diverging for example, scores inf.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .. import bounds, theory
from .. import sampling as schemes
from .._core import (
    Data,
    Scalar,
    compiled,
    count,
    has_failed,
    has_missed,
    is_traced,
    limited_count,
    map_in_batches,
    namespace,
    platform,
    require_memory,
    warn,
    with_fields,
)
from ..chains import AbstractChain, FiniteChain
from ..learners import (
    KernelLearner,
    KernelRidge,
    KernelRLS,
    KernelSGD,
    Learner,
    OnlineLearner,
    Predictor,
    status_of,
)
from ..solvers import freeze, inputs_only, landmark_room
from ..theory import Problem, problem_of, require_scheme, unless_expanding
from .closed_forms import leave_block_out, leave_one_out, negative_log_likelihood
from .scoring import as_given, checked_samples, in_scales, inf_if_failed, require_learner

__all__ = [
    "bound",
    "expected_risk",
    "forward_chaining",
    "leave_block_out",
    "leave_one_out",
    "negative_log_likelihood",
    "prequential",
    "simulated_risk",
]
_MOST_SEEDS = 10**6


def prequential(
    learner: OnlineLearner,
    x: ArrayLike,
    y: ArrayLike,
    *,
    burn_in: int = 0,
    scales: ArrayLike | None = None,
) -> Scalar:
    """The mean squared predict-then-update error of a whole online run (Dawid, 1984).

    Args:
        learner: A `mk.KernelSGD` or a `mk.KernelRLS`.
        x: Inputs in time order, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        burn_in: How many of the first samples are learnt from but not scored.
        scales: A unit for each output, by which its errors are divided.

    Examples:
        >>> sgd = mk.KernelSGD(mk.kernels.Gaussian(), step_size=0.5, regularization=0.0)
        >>> float(mk.objectives.prequential(sgd, [0.0, 0.0], [1.0, 1.0]))
        0.625
    """
    samples, shapes = checked_samples(learner, x, y)
    if not isinstance(learner, OnlineLearner):
        raise ValueError(
            f"prequential needs an online learner, but got a {type(learner).__name__}. Use "
            "forward_chaining, or a mk.KernelRLS."
        )
    if count(burn_in, "burn_in", at_least=0) >= len(samples.x):
        raise ValueError(f"burn_in={burn_in} leaves none of the {len(samples.x)} samples to score.")
    errors = learner.prequential_errors(*as_given(samples, shapes), throw=False)
    scored = in_scales(namespace(errors).asarray(errors)[burn_in:], scales)
    return inf_if_failed((scored**2).mean())


def forward_chaining(
    learner: Learner,
    x: ArrayLike,
    y: ArrayLike,
    *,
    num_folds: int = 5,
    gap: int = 0,
    scales: ArrayLike | None = None,
) -> Scalar:
    """The mean squared error on later stretches of the data, each predicted from its past.

    The last `num_folds` stretches of n // (num_folds + 1) samples are scored, as in scikit-learn's
    `TimeSeriesSplit`. It suits every learner and every solver.

    Args:
        learner: Any learner.
        x: Inputs in time order, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        num_folds: How many stretches are scored.
        gap: How many samples just before a stretch are kept out of its fit.
        scales: A unit for each output, by which its errors are divided.
    """
    samples, shapes = checked_samples(learner, x, y)
    size = len(samples.x)
    length = size // (count(num_folds, "num_folds") + 1)
    if not length or size - num_folds * length <= count(gap, "gap", at_least=0):
        raise ValueError(
            f"{size} samples are too few for num_folds={num_folds} and gap={gap}. Lower either."
        )
    starts = tuple(range(size - num_folds * length, size, length))
    if isinstance(learner, KernelLearner) and not (task := learner._task(samples, size)).is_traced:
        learner = with_fields(learner, solver=freeze(learner.solver, task))
    return _forward_chaining(learner, *as_given(samples, shapes), starts, gap, scales)


@compiled
def _forward_chaining(
    learner: Learner, x: Data, y: Data, starts: tuple[int, ...], gap: int, scales: ArrayLike | None
) -> Scalar:
    """The mean score of the folds that begin at `starts`, each fitted up to `gap` before it."""
    length = len(x) - starts[-1]

    def score(model: Predictor, start: ArrayLike) -> Scalar:
        inputs, targets = (jax.lax.dynamic_slice_in_dim(each, start, length) for each in (x, y))
        predictions = jnp.asarray(model.predict(inputs))
        if predictions.size != targets.size:
            raise ValueError(
                f"The model must predict shape {targets.shape}, like the targets, but gave "
                f"{predictions.shape}."
            )
        errors = in_scales(predictions.reshape(targets.shape) - targets, scales)
        return inf_if_failed(jnp.mean(errors**2), has_failed(status_of(model)))

    if not isinstance(learner, KernelRidge):
        stops = [start - gap for start in starts]
        if isinstance(learner, OnlineLearner):
            models: Sequence[Predictor] = learner.snapshots(x, y, stops, throw=False)
        else:
            models = [learner.fit(x[:stop], y[:stop], throw=False) for stop in stops]
        return jnp.stack([score(*fold) for fold in zip(models, starts, strict=True)]).mean()

    # Weights of 0 give all folds one shape, and so one compilation.
    @jax.checkpoint
    def score_ridge(start: Array) -> Scalar:
        weights = (jnp.arange(len(x), dtype=jnp.int32) < start - gap).astype(x.dtype)
        return score(learner.fit(x, y, weights=weights, throw=False), start)

    return jax.lax.map(score_ridge, np.array(starts, np.int32)).mean()


def simulated_risk(
    learner: Learner,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    key: PRNGKeyArray,
    num_seeds: int = 16,
    sampling: Literal["trajectory", "diagonal", "skeleton", "capped"] = "trajectory",
    spacing: int = 1,
    start: ArrayLike | None = None,
) -> Scalar:
    """The true excess risk ‖f − f_ρ‖²_π of the fitted model, averaged over simulated data sets.

    The same key gives every learner the same data, so the score is smooth in the learner. The
    fits are traced. On a finite chain, `Auto` and `Nystrom` take the states as landmarks.

    A gradient in the chain's own parameters follows the paths. It is an error if nearby paths
    move apart, as in a chaotic chain.

    Args:
        learner: Any learner.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted. Where the chain
            does not know π or its conditional mean, they are simulated, as in a study.
        num_samples: The size of each data set.
        key: The data sets' source of randomness.
        num_seeds: How many data sets to draw. A CPU fits them one at a time, and a GPU side by
            side.
        sampling: The scheme of `mk.sampling` that draws them.
        spacing: The stride of `skeleton`, or the number of paths of `capped`.
        start: The first state. None stands for the stationary law. Your own `Chain` needs one.
    """
    size = count(num_samples, "num_samples")
    spacing = require_scheme(sampling, spacing, ("trajectory", "diagonal", "skeleton", "capped"))
    learner = require_learner(learner)
    if not isinstance(problem, Problem):
        problem = problem_of(problem, start)
    if isinstance(learner, KernelLearner):
        states = problem.points.reshape(len(problem.points), -1)
        learner.kernel.check_domain(states)
        if learner.center is None and not is_traced(problem):
            _warn_if_far_from_zero(problem)
        if isinstance(problem.chain, FiniteChain):
            task = learner._task(inputs_only(states), size)
            learner = with_fields(learner, solver=freeze(learner.solver, task, pilot="states"))
    options = {"skeleton": {"stride": spacing}, "capped": {"num_paths": spacing}}.get(sampling, {})
    law = "stationary" if start is None else None
    draw = partial(getattr(schemes, sampling), start_distribution=law, **options)

    def data_set(index: Array) -> tuple[Array, Array]:
        path_key, noise_key = jax.random.split(jax.random.fold_in(key, index))
        x, y = draw(path_key, problem.chain, start, size)
        return x, y if problem.target is None else problem.observe(noise_key, x)

    num_seeds = limited_count(num_seeds, "num_seeds", _MOST_SEEDS)
    require_memory(16 * num_seeds * size, f"Drawing {num_seeds:,} data sets", "Draw fewer.")
    x, y = jax.vmap(data_set)(jnp.arange(num_seeds))
    risk, is_approximate = _mean_risk(learner, problem, unless_expanding(x, problem, key), y)
    if not is_traced(is_approximate) and is_approximate:
        warn(
            "The landmarks do not reproduce this kernel, so the risk is that of approximate "
            "models. Raise the solver's max_rank."
        )
    return risk


def _warn_if_far_from_zero(problem: Problem) -> None:
    """Say so if the targets' level, which a learner shrinks towards 0, dwarfs their spread."""
    weights, mean, noise = map(np.asarray, (problem.weights, problem.mean, problem.variance))
    level = weights @ mean
    if np.any(level**2 > 100 * (weights @ ((mean - level) ** 2 + noise))):
        warn(
            "The targets lie far from 0 and the learner shrinks towards 0, which adds to its risk. "
            "Give it center=True to fit an intercept, or center=False to keep it as it is."
        )


@compiled
def _mean_risk(learner: Learner, problem: Problem, x: Array, y: Array) -> tuple[Scalar, Array]:
    """The mean excess risk of the fits to a batch of data sets, and whether any is approximate."""

    @jax.checkpoint
    def risk(samples: tuple[Array, Array]) -> tuple[Scalar, Array]:
        model = learner.fit(*samples, throw=False)
        status = status_of(model)
        return inf_if_failed(theory.excess_risk(model, problem), has_failed(status)), status

    # A gradient holds about four tables of kernel values at the samples, and one at the points.
    centers = landmark_room(learner.solver) if isinstance(learner, KernelLearner) else 0
    num_bytes = x.itemsize * (4 * x.shape[1] + len(problem.points)) * (centers or x.shape[1])
    risks, statuses = map_in_batches(risk, (x, y), platform().batch_bytes // num_bytes)
    return risks.mean(), jnp.any(has_missed(statuses))


def expected_risk(
    learner: KernelSGD, problem: Problem | AbstractChain, num_samples: int, **options: Any
) -> Scalar:
    """What `simulated_risk` tends to with many seeds, exactly, for SGD on a finite chain.

    It is the last excess risk of `mk.theory.expected_error`, whose arguments it takes, with the
    options `sampling`, `spacing` and `start`.

    Examples:
        >>> sgd = mk.bounds.rate_optimal_sgd(mk.kernels.Gaussian(1.0))
        >>> round(float(mk.objectives.expected_risk(sgd, mk.catalog.FiveState(), 3, start=1)), 6)
        5.345121
    """
    return theory.expected_error(learner, problem, num_samples, **options).excess_risk[-1]


def bound(
    learner: KernelRidge | KernelRLS | KernelSGD,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    name: str,
    **options: Any,
) -> Scalar:
    """The value of a guarantee, which is inf where one of its hypotheses is violated.

    Args:
        learner: A `mk.KernelRidge`, a `mk.KernelRLS` or a `mk.KernelSGD`.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted.
        num_samples: The size of the data set.
        name: An entry of `mk.bounds.applicable`, such as `"covering"` for ridge or
            `"finite_sum_risk"` for SGD.
        **options: The keyword arguments of `mk.bounds.applicable`.
    """
    found = bounds.applicable(learner, problem, num_samples, **options)
    if name not in found:
        raise ValueError(
            f"There is no bound {name!r} for this learner. Choose from {', '.join(found)}."
        )
    return found[name].value
