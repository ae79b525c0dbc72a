"""Kernel stochastic gradient descent: its hyperparameters, its schedule and its model.

`fit` and `update` are those of `learners/online.py`, and come to `SGDModel._absorb`. There `_steps`
turns the schedules into a tile of `Steps`, `descent.descend` finds each step's error, and
`steps.move` is the update f ← (1 − p λ) f + p · error · K(x, ·) itself.
"""

import math
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from ..._core import (
    Data,
    Scalar,
    Status,
    as_float,
    as_pytree_function,
    compiled,
    flag,
    is_traced,
    results_are_traced,
)
from ...kernels import Kernel, MatrixKernel, kernel_peaks, require_any_kernel, require_outputs
from ...solvers import (
    Basis,
    Expansion,
    Samples,
    Solution,
    Solver,
    Space,
    Task,
    Tile,
    is_exact,
    map_pieces,
)
from ..base import require_center, require_one_for_each_output, require_solver
from ..model import Model
from ..online import Errors, OnlineLearner, OnlineModel
from .descent import Iterate, Progress, descend
from .schedules import PowerDecay, Schedule, as_schedule, evaluate_schedule, per_output_shape
from .steps import Steps, start_shares

Function: TypeAlias = Callable[[Array], ArrayLike]

_DEFAULT_REGULARIZATION = PowerDecay(0.01, 0.5)
_RELATIVE_STEP = PowerDecay(0.9, 0.5)
_LARGEST_VALUE = 5  # at the last input, as a multiple of the largest target


class SGDModel(OnlineModel):
    """The result of `KernelSGD.fit`. It has an expansion only if its initial function has one."""

    learner: "KernelSGD"
    _state: Iterate

    def _in_target_shape(self, columns: Expansion) -> Expansion:
        learnt, start = super()._in_target_shape(columns), self.learner.initial_function
        if start is None:
            return learnt
        if not isinstance(start, Expansion) or not _may_be_equal(start.kernel, self.kernel):
            raise ValueError(
                "This model has no expansion or RKHS norm: its initial_function is not a model or "
                "an Expansion with the same kernel."
            )
        dtype, share = learnt.centers.dtype, self._state.progress.start_shares[-1]
        kept = share * start.coefficients.astype(dtype).reshape(-1, *self.target_shape)
        centers = jnp.concatenate([start.centers.astype(dtype), learnt.centers])
        return Expansion(self.kernel, centers, jnp.concatenate([kept, learnt.coefficients]))

    def rkhs_norm(self) -> Scalar:
        """‖f‖_K, with the squares summed over the outputs."""
        if self.learner.initial_function is None:
            return super().rkhs_norm()
        return self.expansion.rkhs_norm()

    def _predict(self, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        if self.learner.initial_function is None:
            return super()._predict(points)
        return map_pieces(_values_with_start, self, points, self._state.space.width)

    def _absorb(
        self, samples: Samples, with_errors: bool, through: Basis | None
    ) -> tuple[Solution, Int[Array, ""], Errors]:
        return descend(self.kernel, self._state, samples, self._steps, through)

    def _steps(self, progress: Progress, tile: Tile) -> tuple[Progress, Steps, Array]:
        """The steps for a tile of further samples, and what f_0 adds to their predictions.

        The state leaves out f_0, which only shrinks. So its share comes off the targets instead.
        """
        learner, times = self.learner, self.num_samples + tile.rows.astype(self.num_samples.dtype)
        peaks, diagonal = progress.kernel_peak, kernel_peaks(self.kernel, tile.x)
        if learner.step_size is None:
            peaks = jnp.maximum(peaks, jax.lax.cummax(diagonal))
        step_size, regularization = learner.schedule(times, peaks)  # p_t and λ_t
        step_size = jnp.where(tile.valid, step_size, 0)
        shrink = step_size[:, None] * regularization.reshape(len(times), -1)
        shrink = jnp.where(tile.valid[:, None], shrink, 0)
        blend = tile.weights / (times + 1).astype(step_size.dtype) if learner.average else None
        steps = Steps(tile.x, tile.y, step_size, shrink, blend, tile.valid)

        shares, target_peak = progress.start_shares, jnp.abs(tile.y).max()
        offsets = jnp.zeros_like(tile.y)
        if learner.initial_function is not None:
            start = self._start_values(tile.x)
            shares, before = start_shares(shares, steps)
            steps = steps._replace(y=tile.y - before[:, :1] * start)
            offsets = (before[:, -1:] - before[:, :1]) * start
            target_peak = jnp.maximum(target_peak, jnp.abs(start).max())
        target_peak = jnp.maximum(progress.target_peak, jax.lax.stop_gradient(target_peak))
        # A step multiplies the error at its own input by 1 − p_t (λ_t + K(x, x)).
        has_expanded = progress.has_expanded | (shrink + (step_size * diagonal)[:, None] > 2).any()
        return Progress(peaks.max(), target_peak, shares, has_expanded), steps, offsets

    def _moved_to(self, space: Space) -> Solution:
        return self._state.moved_to(self.kernel, space)

    def _final_status(self, last_input: Float[Array, "1 d"]) -> ArrayLike:
        if self.learner.step_size is None:  # the default step always contracts
            return Status.OK
        sizes, progress = jnp.abs(self._state.values(self.kernel, last_input)), self._state.progress
        is_far = (sizes > _LARGEST_VALUE * progress.target_peak).any()
        return flag(Status.OK, progress.has_expanded & is_far, Status.DIVERGED)

    def _start_values(self, points: Float[Array, "q d"]) -> Float[Array, "q m"]:
        """f_0 at some points."""
        assert self.learner.initial_function is not None
        values = self.learner.initial_function(points.reshape(len(points), *self.input_shape))
        expected = (len(points), *self.target_shape)
        if jnp.shape(values) != expected:
            raise ValueError(
                f"initial_function must give shape {expected} for {len(points)} inputs, like the "
                f"targets, but gave {jnp.shape(values)}."
            )
        return jnp.asarray(values).astype(points.dtype).reshape(-1, math.prod(self.target_shape))


@compiled
def _values_with_start(model: SGDModel, points: Float[Array, "q d"]) -> Float[Array, "q m"]:
    """The model at one piece of points, with what is left of f_0."""
    share = model._state.progress.start_shares[-1]
    return model._state.values(model.kernel, points) + share * model._start_values(points)


class KernelSGD(OnlineLearner):
    """The online algorithm of De Scalzi (2025), eq. (4.1), with its sign corrected:

        f_{t+1} = (1 − p_t λ_t) f_t + p_t (y_t − f_t(x_t)) K(x_t, ·)

    It is NORMA (Kivinen, Smola and Williamson, 2004) for the squared loss, with a falling λ.

    Args:
        kernel: K, scalar or matrix-valued. A matrix-valued one takes the exact solver.
        step_size: p_t, as a `PowerDecay`, an optax schedule or a number. A step contracts while
            p_t (λ_t + K(x, x)) ≤ 1. The default always does: it is `PowerDecay(0.9, 0.5)` divided
            by λ_t plus the largest K(x, x) so far.
        regularization: λ_t, likewise, or one for each output.
        initial_function: f_0, which is 0 by default. A model, an `Expansion`, or a JAX function
            from inputs to targets with a leading axis.
        average: Whether the model is the mean of f_1, …, f_t, which is less noisy than f_t.
        solver: `Auto()` by default, or `Exact()`, `LowRank(...)` or `Nystrom(...)`.
        center: As for `KernelRidge`. The mean is that of the samples of `fit`, and updates keep it.

    Examples:
        >>> sgd = mk.KernelSGD(mk.kernels.Gaussian(), step_size=0.5, regularization=0.0)
        >>> model = sgd.fit([0.0, 0.0], [1.0, 1.0])
        >>> model.predict([0.0]).tolist(), model.update([0.0], [1.0]).predict([0.0]).tolist()
        ([0.75], [0.875])
    """

    step_size: Schedule | None
    regularization: Schedule
    initial_function: Function | None
    average: bool = eqx.field(static=True)

    _default_capacity: ClassVar[int] = 4096
    _model_type: ClassVar[type[OnlineModel]] = SGDModel

    def __init__(
        self,
        kernel: Kernel | MatrixKernel,
        step_size: Schedule | ArrayLike | None = None,
        regularization: Schedule | ArrayLike = _DEFAULT_REGULARIZATION,
        *,
        initial_function: Function | Model | None = None,
        average: bool = False,
        solver: Solver | None = None,
        center: bool | None = None,
    ) -> None:
        self.kernel, self.center = require_any_kernel(kernel), require_center(center)
        self.step_size = None if step_size is None else as_schedule(step_size, "step_size")
        self.regularization = as_schedule(regularization, "regularization")
        self.initial_function = None if initial_function is None else _as_function(initial_function)
        self.average = bool(average)
        self.solver = require_solver(solver, "SGD")
        if isinstance(kernel, MatrixKernel) and not is_exact(self.solver):
            raise ValueError("With a matrix-valued kernel, solver must be Auto() or Exact().")
        if center and initial_function is not None:
            raise ValueError("An initial_function sets the level itself, so leave center unset.")
        if per_output_shape(self.step_size):
            raise ValueError("step_size must be the same for all outputs.")
        if per_output_shape(self.regularization) and initial_function is not None:
            raise ValueError(
                "With an initial_function, regularization must be one for all outputs."
            )

    def schedule(self, t: ArrayLike, kernel_peak: ArrayLike = 1.0) -> tuple[Array, Array]:
        """p_t and λ_t at the whole times t, where `kernel_peak` is the largest K(x, x) so far."""
        times, peak = jnp.asarray(t), jnp.asarray(as_float(kernel_peak, "kernel_peak"))
        regularization = evaluate_schedule(self.regularization, times, peak.dtype)
        if self.step_size is not None:
            return evaluate_schedule(self.step_size, times, peak.dtype), regularization
        curvature = regularization.reshape(*times.shape, -1).max(axis=-1) + peak
        relative = evaluate_schedule(_RELATIVE_STEP, times, peak.dtype)
        return relative / jnp.where(curvature > 0, curvature, 1), regularization

    def _task(self, samples: Samples, num_samples: int) -> Task:
        as_ridge = jax.tree_util.Partial(_as_ridge, self, np.float32(num_samples))
        traced = results_are_traced(self, samples)
        return Task("SGD", self.kernel, samples, num_samples, traced, as_ridge=as_ridge)

    def _empty_state(self, space: Space, num_outputs: int, is_conditional: bool) -> Iterate:
        require_outputs(self.kernel, num_outputs)
        require_one_for_each_output(per_output_shape(self.regularization), num_outputs)
        return Iterate.empty(space, num_outputs, self.average)

    def _failure_message(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.DIVERGED:
            return (
                "SGD diverged: the step size is too large. Keep step_size · (regularization + the "
                "largest K(x, x)) at most 1, or leave step_size at its default, which does that."
            )
        return super()._failure_message(status, dtype)


def _as_ridge(sgd: KernelSGD, num_samples: Scalar, kernel_scale: Scalar) -> tuple[Scalar, Scalar]:
    """The λ at which ridge smooths like so many steps of SGD, and the step size of their noise.

    Stopping after a total step length of T smooths like a further regularization of 1 / T (Yao,
    Rosasco and Caponnetto, 2007). Averaging leaves no noise of the last steps.
    """
    times = jnp.floor(num_samples ** np.linspace(0, 1, 64, dtype=np.float32)).astype(jnp.int32) - 1
    steps, regularization = sgd.schedule(times, kernel_scale)
    total = steps[0] + jnp.trapezoid(steps, times.astype(steps.dtype))
    return regularization[-1].min() + 1 / total, 0 * total if sgd.average else steps[-1]


def _as_function(start: Function | Model) -> Function:
    """A model as its expansion, which keeps the RKHS norm known, or else as its predictions."""
    if not isinstance(start, Model):
        return as_pytree_function(start, "initial_function")
    try:
        return start._landmark_expansion
    except ValueError:
        return jax.tree_util.Partial(Model.predict, start)


def _may_be_equal(kernel: Kernel, other: Kernel) -> bool:
    """Whether two kernels are the same, as far as their parameters are concrete."""
    structure: object = jax.tree.structure(kernel)
    if structure != jax.tree.structure(other):
        return False
    leaves = zip(jax.tree.leaves(kernel), jax.tree.leaves(other), strict=True)
    return is_traced(kernel, other) or all(np.array_equal(left, right) for left, right in leaves)
