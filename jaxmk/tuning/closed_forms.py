"""Objectives for ridge and RLS that cost one factorisation, however many fits they stand for."""

import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, Scalar, Tree, compiled, count, first_success, is_traced
from ..kernels import Kernel
from ..learners import KernelRidge, KernelRLS, Shapes
from ..solvers import Factor, Samples, Solver
from .scoring import checked_samples, couples_outputs, inf_if_failed

Penalized: TypeAlias = KernelRidge | KernelRLS


def leave_one_out(learner: Penalized, x: ArrayLike, y: ArrayLike) -> Scalar:
    """The mean squared error at each sample of the learner's fit to the other n − 1.

    Where neighbouring samples share their noise it is too optimistic: use `leave_block_out`.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Gaussian(), regularization=1.0)
        >>> round(float(mk.objectives.leave_one_out(ridge, [0.0, 0.0], [1.0, 1.0])), 6)
        0.25
    """
    samples, _ = penalized_samples("leave_one_out", learner, x, y)
    return from_factor(_leave_one_out, learner, samples, len(samples.x) - 1)


def leave_block_out(
    learner: Penalized, x: ArrayLike, y: ArrayLike, *, block_length: int | None = None, gap: int = 0
) -> Scalar:
    """The mean squared error on each block of samples, of a fit without it and its neighbours.

    Every fit leaves out block_length + 2 · gap consecutive samples. That window is centred on the
    block, and slides inwards at either end of the data.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs in time order, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        block_length: How many samples are scored together. By default a tenth of them.
        gap: How many samples on each side of a block are left out too.
            `mk.chains.decorrelation_lag` suggests one.
    """
    samples, _ = penalized_samples("leave_block_out", learner, x, y)
    size = len(samples.x)
    length = math.ceil(size / 10) if block_length is None else count(block_length, "block_length")
    margin = count(gap, "gap", at_least=0)
    if length + 2 * margin >= size:
        raise ValueError(
            f"block_length={length} with gap={gap} leaves none of the {size} samples to fit. "
            "Lower either."
        )
    return from_factor(
        _leave_block_out, learner, samples, size - length - 2 * margin, length, margin
    )


def negative_log_likelihood(learner: Penalized, x: ArrayLike, y: ArrayLike) -> Scalar:
    """Minus the log marginal likelihood of the matching Gaussian process, for each target value.

    Each output is N(0, s²(G + aI)), where a is the model's penalty. The scale s² takes its most
    likely value, so the best hyperparameters do not depend on the units of y.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m).
    """
    samples, _ = penalized_samples("negative_log_likelihood", learner, x, y)
    return from_factor(_negative_log_likelihood, learner, samples, len(samples.x))


def penalized_samples(
    name: str, learner: Penalized, x: ArrayLike, y: ArrayLike
) -> tuple[Samples, Shapes]:
    """The checked samples, if the learner has a closed form on them."""
    samples, shapes = checked_samples(learner, x, y)
    if not isinstance(learner, Penalized) or getattr(learner, "forgetting", None) is not None:
        raise ValueError(
            f"{name} needs a mk.KernelRidge, or a mk.KernelRLS without forgetting. This learner "
            "depends on the samples' order: use prequential or forward_chaining."
        )
    if couples_outputs(learner):
        raise ValueError(
            f"{name} needs a scalar kernel and one regularization for all outputs. Use "
            "forward_chaining."
        )
    if len(samples.x) < 2:
        raise ValueError(f"{name} needs at least two samples, but got one.")
    regularization = getattr(learner, "regularization", 1)
    if not is_traced(regularization) and regularization == 0:
        raise ValueError(f"{name} needs a positive regularization, but this one is 0.")
    return samples, shapes


def profiled_likelihood(misfit: Array, log_determinant: Array, y: Float[Data, "n m"]) -> Array:
    """`negative_log_likelihood` from Σ yᵀ(G + aI)⁻¹y and ln det(G + aI)."""
    scale = jnp.maximum(misfit / y.size, jnp.finfo(y.dtype).tiny)
    return (jnp.log(2 * math.pi * math.e * scale) + log_determinant / len(y)) / 2


def from_factor(
    question: Callable[..., Tree],
    learner: Penalized,
    samples: Samples,
    num_fitted: int,
    *settings: object,
) -> Tree:
    """`question(factor, *settings)`, for the factor with the penalty of so many samples."""
    penalty = (
        learner.penalty if isinstance(learner, KernelRLS) else num_fitted * learner.regularization
    )

    def attempt(plan: Solver) -> tuple[Tree, ArrayLike]:
        if not plan._has_closed_forms:
            raise ValueError(
                "This score has no closed form with conjugate gradients, the solver for these "
                f"{len(samples.x):,} samples. Use forward_chaining, or "
                "solver=mk.solvers.LowRank(...)."
            )
        return _ask(question, plan, learner.kernel, samples, penalty, settings)

    task = learner._task(samples, len(samples.x))._replace(is_scored=True)
    return first_success(learner.solver._plans(task), attempt)


@compiled
def _ask(
    question: Callable[..., Tree],
    plan: Solver,
    kernel: Kernel,
    samples: Samples,
    penalty: Scalar,
    settings: tuple[object, ...],
) -> tuple[Tree, ArrayLike]:
    factor = plan.factorize(kernel, samples, jnp.asarray(penalty, samples.x.dtype))
    answer, misses = question(factor, *settings), factor._misses()
    if plan._is_chosen_at_run_time:
        # Such a plan skips the samples if its landmarks miss.
        answer = jax.tree.map(lambda score: inf_if_failed(score, misses), answer)
    return answer, misses


def _leave_one_out(factor: Factor) -> Scalar:
    return inf_if_failed(factor._leave_one_out(), factor.penalty <= 0)


def _leave_block_out(factor: Factor, block_length: int, gap: int) -> Scalar:
    y, window = factor.samples.y, block_length + 2 * gap
    blocks = jnp.arange(0, len(y), block_length, dtype=jnp.int32)
    starts = jnp.clip(blocks - gap, 0, len(y) - window)
    places = (starts - blocks)[:, None] + jnp.arange(window, dtype=jnp.int32)[None, :]
    in_block = (places >= 0) & (places < block_length)
    errors = jnp.where(in_block[:, :, None], factor._window_errors(starts, window), 0)
    return inf_if_failed(jnp.sum(errors**2) / y.size, factor.penalty <= 0)


def _negative_log_likelihood(factor: Factor) -> Scalar:
    score = profiled_likelihood(*factor._likelihood_terms(), factor.samples.y)
    return inf_if_failed(score, factor.penalty <= 0)
