"""What the objectives share: checked arguments, and inf for a failed fit."""

import warnings
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core.arrays import Data
from .._core.status import Status
from .._core.tracing import results_are_traced
from ..learners import KernelRidge, Learner, Model
from ..learners.ridge_coupled import by_entry, scalar_ridge
from ..learners.samples import Shapes, training_samples
from ..solvers import LowRank, rank
from ..solvers.basis import Basis
from ..solvers.batches import Batch
from ..solvers.choices import kernel_tolerance

Score: TypeAlias = Float[Array, ""]


def require_learner(learner: Any) -> Learner:
    """The argument itself, if it is a learner."""
    if not isinstance(learner, Learner):
        hint = " A model's hyperparameters are model.learner." if isinstance(learner, Model) else ""
        raise ValueError(
            "Expected a mk.KernelSGD, mk.KernelRidge or mk.KernelRLS, but got a "
            f"{type(learner).__name__}.{hint}"
        )
    return learner


def checked_samples(learner: Learner, x: ArrayLike, y: ArrayLike) -> tuple[Batch, Shapes]:
    """The samples to score on. Outside a trace, it warns if `LowRank` has too little room."""
    batch, shapes = training_samples(require_learner(learner).kernel, x, y)
    if isinstance(learner.solver, LowRank) and not results_are_traced(learner, batch):
        warn_if_approximate(learner, np.asarray(batch.x))
    return batch, shapes


def as_given(batch: Batch, shapes: Shapes) -> tuple[Data, Data]:
    """The inputs and the targets in the caller's shapes."""
    size = len(batch.x)
    return batch.x.reshape(size, *shapes.input_shape), batch.y.reshape(size, *shapes.target_shape)


def couples_outputs(learner: Learner) -> bool:
    """Whether it is a ridge with a matrix-valued kernel, or with a λ for each output."""
    return isinstance(learner, KernelRidge) and learner._coupled_outputs() > 0


def basis_within(learner: Any, x: Float[np.ndarray, "n d"], max_rank: int) -> Basis | None:
    """A basis that reproduces the learner's kernel at the inputs, if `max_rank` allows one."""
    if couples_outputs(learner):
        num_outputs = learner._coupled_outputs()
        learner, x = scalar_ridge(learner, num_outputs)[0], np.asarray(by_entry(x, num_outputs))
    return rank.exact_basis(learner.kernel, x, max_rank, kernel_tolerance(learner.solver, x.dtype))


def warn_if_approximate(learner: Any, x: Float[np.ndarray, "n d"]) -> None:
    """Warn unless the learner's `LowRank` solver reaches its tolerance at the inputs."""
    if basis_within(learner, x, learner.solver.max_rank) is None:
        warnings.warn(
            f"With max_rank={learner.solver.max_rank} the landmarks do not reproduce this kernel, "
            "so the score is that of an approximate model. Raise max_rank, or use "
            "solver=mk.solvers.Auto().",
            stacklevel=4,
        )


def has_failed(model: Model) -> Bool[Array, ""]:
    """Whether the status is worse than an approximation."""
    return model.status > int(Status.RANK_EXHAUSTED)


def inf_if_failed(score: Array, failed: ArrayLike = False) -> Array:
    """The score, or inf, which unlike NaN loses every comparison."""
    return jnp.where(jnp.isnan(score) | failed, jnp.inf, score)
