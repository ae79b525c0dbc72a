"""A study's guarantees: those of theory for each setting, and those from each seed's samples."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import Data, Scalar, compiled, default_float, with_fields
from ..bounds import Bound, applicable, has_power_laws, rate_exponent
from ..chains import FiniteChain
from ..inference import OutputRange, estimate_error, risk_in_basis
from ..kernels import Kernel, kernel_diagonal
from ..learners import (
    KernelRidge,
    KernelRLS,
    KernelSGD,
    Learner,
    OnlineLearner,
    PenalizedModel,
    PowerDecay,
    centered,
    read_samples,
)
from ..solvers import Basis, LowRank, Solver, exact_tolerance, landmark_room, plans, space
from ..theory import Problem
from .design import Study
from .members import Dataset, Devices, fit_to_first, root_key

BOUND_COLUMNS = ["bound", "num_samples", "value", "trivial", "holds", "violated", "assumed"]
_SMOOTHEST_ORDER = 1.5
# Enough for a median and a coverage, so that a study of many seeds takes no longer.
NUM_SEEDS = 64
_SPARE_WIDTH = 64
_GENEROUS = 10


def bound_rows(study: Study, learner: Learner, dataset: Dataset) -> Iterator[tuple[Any, ...]]:
    """Each bound on the excess risk that needs no fitted model, at each size."""
    sizes, failure_probability = study.sample_sizes, study.failure_probability
    for (name, function), size in itertools.product(study.own_bounds.items(), sizes):
        bound = function(learner, dataset.problem, size, failure_probability)
        if not isinstance(bound, Bound | None):
            raise ValueError(f"own_bounds[{name!r}] must return a mk.bounds.Bound, or None.")
        if bound is not None:
            yield _row(name, size, bound.value, bound, with_probability(failure_probability))
    if not study.bounds or not isinstance(learner, KernelRidge | KernelRLS | KernelSGD):
        return
    scheme, options = dataset.scheme.name, dict(dataset.scheme.options)
    setting: dict[str, Any] = {
        "sampling": "diagonal" if scheme == "independent" else scheme,
        "spacing": options.get("stride", options.get("num_paths", 1)),
        "start": None if scheme == "independent" else dataset.start,
        "failure_probability": failure_probability,
    }
    if isinstance(learner, KernelSGD):
        bound = applicable(learner, dataset.problem, sizes[-1], **setting)["finite_sum_risk"]
        history = np.asarray(bound.terms["history"])
        for size in sizes:
            value = history[size - sizes[-1] - 1] if bound.valid else np.inf
            yield _row("finite_sum_risk", size, value, bound, "in the mean")
        return
    for size in sizes:
        for name, bound in applicable(learner, dataset.problem, size, **setting).items():
            yield _row(name, size, bound.value, bound, with_probability(failure_probability))


def with_probability(failure_probability: float) -> str:
    return f"with probability {1 - failure_probability:g}"


def _row(name: str, size: int, value: Any, bound: Bound, holds: str) -> tuple[Any, ...]:
    violated, assumed = (
        "; ".join(each.statement for each in bound.hypotheses if each.status == status)
        for status in ("violated", "assumed")
    )
    return name, size, float(value), float(bound.trivial), holds, violated, assumed


def theoretical_rate(learner: Learner) -> tuple[float, str]:
    """The slope of the excess risk against the sample size on log-log axes, and what it means."""
    if isinstance(learner, KernelRidge):
        return -1.0, "the variance term; the error levels off at the bias of the regularization"
    if isinstance(learner, KernelRLS):
        if learner.forgetting is not None:
            return 0.0, "forgetting keeps the error from vanishing"
        return -1.0, "up to logarithms, for a smooth kernel whose RKHS holds the target"
    if not isinstance(learner, KernelSGD):
        return np.nan, "no result covers this learner"
    default_steps = learner.step_size is None and isinstance(learner.regularization, PowerDecay)
    if learner.average or not (default_steps or has_power_laws(learner)):
        return np.nan, "no result covers averaging, or schedules other than power laws"
    try:
        slope = -2 * float(rate_exponent(learner, _SMOOTHEST_ORDER))
    except ValueError as error:
        return np.nan, str(error)
    if slope == 0:
        return 0.0, "De Scalzi (2025) promises no rate for these schedules"
    return slope, "the bound of De Scalzi (2025), for diagonal sampling and the smoothest targets"


class Observed(NamedTuple):
    """A bound from the samples (inf if not valid) and its truth, each summed over the outputs."""

    data_bound: Float[Data, "*shape"]
    path_error: Float[Data, "*shape"]


class Method(NamedTuple):
    """The function of `mk.inference` that covers a learner, with what it must be told."""

    name: str
    ends: OutputRange | None = None
    norm: Float[np.ndarray, ""] | None = None

    @property
    def kind(self) -> str:
        return "asymptotic" if self.ends is None else "finite-sample"


def method_for(learner: Learner, problem: Problem) -> Method | None:
    """None if no result covers the learner, or the truth is only an estimate."""
    if not isinstance(learner, KernelRidge | OnlineLearner) or problem.chain.is_estimate:
        return None
    if not isinstance(learner.kernel, Kernel):
        return None
    if isinstance(learner, KernelRidge):
        is_plain = not np.ndim(learner.regularization) and learner.regularization > 0
        return Method("error_estimate") if is_plain else None
    points = np.asarray(problem.points).reshape(len(problem.points), -1)
    scale = np.max(np.square(problem.mean) + np.asarray(problem.variance))
    peak = np.max(kernel_diagonal(learner.kernel, jnp.asarray(points)))
    norm = _GENEROUS * np.sqrt((scale or 1) / (peak or 1))
    return Method("online_risk", _target_range(problem, points), np.asarray(norm, points.dtype))


def _target_range(problem: Problem, points: Float[np.ndarray, "n d"]) -> OutputRange | None:
    """Where the next state lies, if that is the target and is bounded."""
    if not isinstance(problem.chain, FiniteChain):
        points = np.array(problem.chain.support or [np.nan] * 2, points.dtype).reshape(2, -1)
    low, high = points.min(axis=0, keepdims=True), points.max(axis=0, keepdims=True)
    is_known = problem.target is None and np.isfinite(points).all() and (low < high).all()
    return OutputRange(low, high) if is_known else None


def observe_chunk(
    devices: Devices,
    study: Study,
    problem: Problem,
    learner: Learner,
    samples: tuple[Array, Array],
    seeds: np.ndarray,
) -> Observed:
    """The guarantees from each seed's samples, or NaN where they are not worked out."""
    wanted, sizes = np.flatnonzero(seeds < NUM_SEEDS), np.array(study.sample_sizes, np.int32)
    found = np.full((2, len(seeds), len(sizes)), np.nan, default_float())
    if study.bounds and len(wanted) and (method := method_for(learner, problem)):
        failure = np.asarray(study.failure_probability, default_float())
        size = min(len(samples[0]), NUM_SEEDS)
        x, y = (devices.shard(np.asarray(array)[wanted], size) for array in samples)
        data = x, y, devices._replace(together=size).run(_true_means, problem, x)
        observed = devices.run(_observe, learner, method, sizes, failure, data)
        found[:, wanted] = np.asarray(observed)[:, : len(wanted)]
    return Observed(*found)


@compiled
def _true_means(
    devices: Devices, problem: Problem, x: Float[Array, "seeds n *d"]
) -> Float[Array, "seeds n *m"]:
    """E[y | x] at each seed's inputs."""
    return devices.for_each_seed(problem.target or problem.chain.conditional_mean, x)


@compiled
def _observe(
    devices: Devices,
    learner: KernelRidge | OnlineLearner,
    method: Method,
    sizes: Array,
    failure_probability: Scalar,
    data: tuple[Array, Array, Array],
) -> Observed:
    """Results of shape (seeds, sizes), from the inputs, the targets and their true means."""
    landmarks = learner.solver
    if not landmark_room(landmarks):
        # A dense basis would cost far more than the fit, so a rough kernel gets no value.
        landmarks = LowRank(min(_SPARE_WIDTH, data[0].shape[1]))

    def member(arrays: tuple[Array, Array, Array]) -> Observed:
        x, y, means = (array.astype(failure_probability.dtype) for array in arrays)
        if isinstance(learner, KernelRidge):
            ridge = with_fields(learner, solver=landmarks)
            return jax.lax.map(partial(_of_ridge, ridge, failure_probability, x, y, means), sizes)
        return _of_stream(learner, landmarks, method, sizes, failure_probability, x, y, means)

    return devices.for_each_seed(member, data)


def _of_ridge(
    ridge: KernelRidge, failure: Scalar, x: Array, y: Array, means: Array, size: Array
) -> Observed:
    model = fit_to_first(ridge, x, y, size)
    assert isinstance(model, PenalizedModel)
    samples = centered(read_samples(x, y)[0], model.intercept)._replace(size=size)
    limit = estimate_error(model, samples, root_key(2), failure).upper
    return Observed(limit.sum(), _mean_square(model.predict(x) - means, size))


def _of_stream(
    learner: OnlineLearner,
    landmarks: Solver,
    method: Method,
    sizes: Array,
    failure: Scalar,
    x: Array,
    y: Array,
    means: Array,
) -> Observed:
    made = y - learner.prequential_errors(x, y, throw=False)
    samples, shapes = read_samples(x, y)
    task = learner._task(samples, len(x))
    basis = space(next(plans(landmarks, task)), task)
    assert isinstance(basis, Basis)
    is_too_rough = basis.misses(exact_tolerance(x.dtype)) & (not landmark_room(learner.solver))
    both = samples._replace(y=jnp.hstack([samples.y, made.reshape(samples.y.shape)]))
    setting = learner.kernel, method.norm, method.ends, failure, shapes.target_shape

    def on_first(size: Array) -> Observed:
        limit = risk_in_basis(*setting, basis, both._replace(size=size)).value.sum()
        return Observed(jnp.where(is_too_rough, jnp.inf, limit), _mean_square(made - means, size))

    return jax.lax.map(on_first, sizes)


def _mean_square(errors: Float[Array, "n *m"], size: Array) -> Scalar:
    is_used = jnp.arange(len(errors), dtype=size.dtype)[:, None] < size
    squares = jnp.where(is_used, errors.reshape(len(errors), -1) ** 2, 0)
    return squares.sum() / size.astype(errors.dtype)
