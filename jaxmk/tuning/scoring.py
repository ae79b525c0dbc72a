"""What the objectives share: checked arguments, and inf for a failed fit."""

import abc
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, Module, Scalar, parameter, results_are_traced, warn
from ..kernels import Kernel
from ..learners import (
    KernelLearner,
    Learner,
    Model,
    Shapes,
    training_samples,
)
from ..solvers import LowRank, Samples, exact_basis, inputs_only, kernel_tolerance


class FitsPaths(Module):
    """Settings that are fitted to paths without targets, and bring their own objective."""

    @abc.abstractmethod
    def _tuning_problem(
        self, paths: ArrayLike | Sequence[ArrayLike]
    ) -> tuple[Callable[..., Scalar], Data]:
        """The default `objective(self, path)`, and the paths as one, with NaN between them."""


def require_learner(learner: object) -> Learner:
    """The argument itself, if it is a learner."""
    if not isinstance(learner, Learner):
        hint = " A model's hyperparameters are model.learner." if isinstance(learner, Model) else ""
        raise ValueError(
            "Expected a mk.KernelSGD, mk.KernelRidge, mk.KernelRLS or another mk.learners.Learner, "
            f"but got a {type(learner).__name__}.{hint}"
        )
    return learner


def kernel_of(learner: Learner) -> Kernel | None:
    """The kernel of one of jaxmk's learners."""
    learner = require_learner(learner)
    return learner.kernel if isinstance(learner, KernelLearner) else None


def checked_samples(learner: Learner, x: ArrayLike, y: ArrayLike) -> tuple[Samples, Shapes]:
    """The samples to score on. Outside a trace, it warns if `LowRank` has too little room."""
    samples, shapes = training_samples(kernel_of(learner), x, y)
    if not results_are_traced(learner, samples):
        warn_if_approximate(learner, np.asarray(samples.x))
    return samples, shapes


def in_scales(values: Float[Data, "n *m"], scales: ArrayLike | None) -> Float[Data, "n *m"]:
    """Targets or errors with each output divided by its scale, if scales are given."""
    if scales is None:
        return values
    units = parameter(scales, "scales", above=0, max_ndim=1).astype(values.dtype)
    if units.size != values[0].size:
        raise ValueError(f"scales needs one number for each of the {values[0].size} outputs.")
    return values / units.reshape(1, *values.shape[1:])


def as_given(samples: Samples, shapes: Shapes) -> tuple[Data, Data]:
    """The inputs and the targets in the caller's shapes."""
    return samples.x.reshape(-1, *shapes.input_shape), samples.y.reshape(-1, *shapes.target_shape)


def warn_if_approximate(learner: Learner, x: Float[np.ndarray, "n d"]) -> None:
    """Warn if the learner's `LowRank` has too few landmarks for its tolerance at the inputs."""
    if not (isinstance(learner, KernelLearner) and isinstance(solver := learner.solver, LowRank)):
        return
    task = learner._task(inputs_only(x), len(x))
    if not exact_basis(task.kernel, task.x, solver.max_rank, kernel_tolerance(solver, task.dtype)):
        warn(
            f"With max_rank={solver.max_rank} the landmarks do not reproduce this kernel, so the "
            "score is that of an approximate model. Raise max_rank, or use "
            "solver=mk.solvers.Auto()."
        )


def inf_if_failed(score: Array, failed: ArrayLike = False) -> Array:
    """The score, or inf, which unlike NaN loses every comparison."""
    return jnp.where(jnp.isnan(score) | failed, jnp.inf, score)
