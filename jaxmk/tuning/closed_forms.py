"""Objectives for ridge and RLS that cost one factorisation, however many fits they stand for."""

import math
from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.arrays import Data
from .._core.linalg import Square, add_to_diagonal
from .._core.parameters import count
from .._core.tracing import is_traced
from ..kernels.base import kernel_table
from ..learners import KernelRidge, KernelRLS
from ..learners.samples import Shapes
from ..solvers import ConjugateGradient, LowRank
from ..solvers.batches import Batch
from ..solvers.dense import require_dense_memory
from . import dense_scores
from .low_rank_scores import whitened_fit
from .scoring import Score, checked_samples, couples_outputs, inf_if_failed

Penalized: TypeAlias = KernelRidge | KernelRLS


def leave_one_out(learner: Penalized, x: ArrayLike, y: ArrayLike) -> Score:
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
    learner, batch, _ = penalized_problem("leave_one_out", learner, x, y)
    return _leave_one_out(learner, batch)


def leave_block_out(
    learner: Penalized, x: ArrayLike, y: ArrayLike, *, block_length: int | None = None, gap: int = 0
) -> Score:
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
    learner, batch, _ = penalized_problem("leave_block_out", learner, x, y)
    size = len(batch.x)
    length = math.ceil(size / 10) if block_length is None else count(block_length, "block_length")
    margin = count(gap, "gap", at_least=0)
    if length + 2 * margin >= size:
        raise ValueError(
            f"block_length={length} with gap={gap} leaves none of the {size} samples to fit. "
            "Lower either."
        )
    return _leave_block_out(learner, batch, length, margin)


def negative_log_likelihood(learner: Penalized, x: ArrayLike, y: ArrayLike) -> Score:
    """Minus the log marginal likelihood of the matching Gaussian process, for each target value.

    Each output is N(0, s²(G + aI)), where a is the model's penalty. The scale s² takes its most
    likely value, so the best hyperparameters do not depend on the units of y.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m).
    """
    learner, batch, _ = penalized_problem("negative_log_likelihood", learner, x, y)
    return _negative_log_likelihood(learner, batch)


def penalized_problem(
    name: str, learner: Any, x: ArrayLike, y: ArrayLike
) -> tuple[Penalized, Batch, Shapes]:
    """The learner with its solver resolved, and its samples, if they have a closed form."""
    batch, shapes = checked_samples(learner, x, y)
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
    if len(batch.x) < 2:
        raise ValueError(f"{name} needs at least two samples, but got one.")
    regularization = getattr(learner, "regularization", 1)
    if not is_traced(regularization) and regularization == 0:
        raise ValueError(f"{name} needs a positive regularization, but this one is 0.")
    resolved = learner.resolve_solver(batch.x)
    if isinstance(resolved.solver, ConjugateGradient):
        raise ValueError(
            f"{name} has no closed form with conjugate gradients, the solver for these "
            f"{len(batch.x):,} samples. Use forward_chaining, or solver=mk.solvers.LowRank(...)."
        )
    return resolved, batch, shapes


def profiled_likelihood(misfit: Array, log_determinant: Array, y: Float[Data, "n m"]) -> Array:
    """`negative_log_likelihood` from Σ yᵀ(G + aI)⁻¹y and ln det(G + aI)."""
    scale = jnp.maximum(misfit / y.size, jnp.finfo(y.dtype).tiny)
    return (jnp.log(2 * math.pi * math.e * scale) + log_determinant / len(y)) / 2


def _penalty(learner: Penalized, num_fitted: int, dtype: np.dtype) -> Float[Array, ""]:
    if isinstance(learner, KernelRLS):
        return jnp.asarray(learner.penalty, dtype)
    return num_fitted * jnp.asarray(learner.regularization, dtype)


def _matrix(learner: Penalized, batch: Batch, penalty: Array) -> Square:
    require_dense_memory(len(batch.x), batch.x.dtype, copies=8)
    # Recomputing the kernel for the gradient is quicker than storing its n × n intermediates.
    x = jnp.asarray(batch.x)
    gram = eqx.filter_checkpoint(kernel_table)(learner.kernel, x, x.T)
    return add_to_diagonal(gram, penalty)


@eqx.filter_jit
def _leave_one_out(learner: Penalized, batch: Batch) -> Score:
    penalty = _penalty(learner, len(batch.x) - 1, batch.x.dtype)
    if isinstance(learner.solver, LowRank):
        score = whitened_fit(learner.kernel, learner.solver, batch, penalty).leave_one_out()
    else:
        score = dense_scores.leave_one_out(_matrix(learner, batch, penalty), batch.y)
    return inf_if_failed(score, penalty <= 0)


@eqx.filter_jit
def _leave_block_out(learner: Penalized, batch: Batch, block_length: int, gap: int) -> Score:
    size, window = len(batch.x), block_length + 2 * gap
    penalty = _penalty(learner, size - window, batch.x.dtype)
    blocks = jnp.arange(0, size, block_length, dtype=jnp.int32)
    starts = jnp.clip(blocks - gap, 0, size - window)
    if isinstance(learner.solver, LowRank):
        fit = whitened_fit(learner.kernel, learner.solver, batch, penalty)
        errors = fit.window_errors(starts, window)
    else:
        matrix = _matrix(learner, batch, penalty)
        errors = dense_scores.window_errors(matrix, batch.y, starts, window)
    places = (starts - blocks)[:, None] + jnp.arange(window, dtype=jnp.int32)[None, :]
    in_block = (places >= 0) & (places < block_length)
    score = jnp.sum(jnp.where(in_block[:, :, None], errors, 0) ** 2) / batch.y.size
    return inf_if_failed(score, penalty <= 0)


@eqx.filter_jit
def _negative_log_likelihood(learner: Penalized, batch: Batch) -> Score:
    penalty = _penalty(learner, len(batch.x), batch.x.dtype)
    if isinstance(learner.solver, LowRank):
        terms = whitened_fit(learner.kernel, learner.solver, batch, penalty).likelihood_terms()
    else:
        terms = dense_scores.likelihood_terms(_matrix(learner, batch, penalty), batch.y)
    return inf_if_failed(profiled_likelihood(*terms, batch.y), penalty <= 0)
