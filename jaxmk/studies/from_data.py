"""The guarantees that each seed's own samples give, beside the errors that they bound."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from .._core import Data, Scalar, compiled, with_fields
from ..chains import FiniteChain
from ..inference import OutputRange, estimate_error, risk_in_basis
from ..kernels import Kernel, kernel_diagonal
from ..learners import KernelRidge, Learner, OnlineLearner, PenalizedModel, read_samples
from ..solvers import Basis, LowRank, Solver, exact_tolerance
from ..theory import Problem
from .members import fit_to_first, for_each_seed, root_key

# Enough for a median and a coverage, so that a study of many seeds takes no longer.
NUM_SEEDS = 64

_SPARE_WIDTH = 64
_GENEROUS = 10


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


@compiled
def true_means(problem: Problem, x: Float[Array, "seeds n *d"]) -> Float[Array, "seeds n *m"]:
    """E[y | x] at each seed's inputs."""
    return jax.vmap(problem.target or problem.chain.conditional_mean)(x)


@compiled
def observe_chunk(
    mesh: Mesh,
    together: bool,
    learner: KernelRidge | OnlineLearner,
    method: Method,
    sizes: Array,
    failure_probability: Scalar,
    data: tuple[Array, Array, Array],
) -> Observed:
    """Results of shape (seeds, sizes), from the inputs, the targets and their true means."""
    landmarks = learner.solver
    if not landmarks._width:
        # A dense basis would cost far more than the fit, so a rough kernel gets no value.
        landmarks = LowRank(min(_SPARE_WIDTH, data[0].shape[1]))

    def member(arrays: tuple[Array, Array, Array]) -> Observed:
        x, y, means = (array.astype(failure_probability.dtype) for array in arrays)
        if isinstance(learner, KernelRidge):
            ridge = with_fields(learner, solver=landmarks)
            return jax.lax.map(partial(_of_ridge, ridge, failure_probability, x, y, means), sizes)
        return _of_stream(learner, landmarks, method, sizes, failure_probability, x, y, means)

    return for_each_seed(mesh, together, member, data)


def _of_ridge(
    ridge: KernelRidge, failure: Scalar, x: Array, y: Array, means: Array, size: Array
) -> Observed:
    model = fit_to_first(ridge, x, y, size)
    assert isinstance(model, PenalizedModel)
    samples = read_samples(x, y)[0]._replace(size=size)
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
    basis = landmarks._space_for(learner._task(samples, len(x)))
    assert isinstance(basis, Basis)
    is_too_rough = basis.misses(exact_tolerance(x.dtype)) & (not learner.solver._width)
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
