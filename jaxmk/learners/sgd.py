"""Kernel stochastic gradient descent: its hyperparameters, its schedule and its model."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core.arrays import as_float
from .._core.parameters import as_pytree_function
from .._core.status import Status, flag
from .._core.storable import Storable, with_fields
from .._core.tracing import is_traced
from ..kernels.base import Kernel
from ..kernels.matrix_valued import MatrixKernel, kernel_peaks, require_any_kernel, require_outputs
from ..solvers import rank
from ..solvers.basis import Basis
from ..solvers.batches import Batch, Tile, scan_tiles
from ..solvers.choices import Auto, Exact, LowRank, Solver
from ..solvers.expansion import Expansion
from .base import Model, require_solver
from .online import OnlineLearner, OnlineModel
from .samples import require_one_for_each_output
from .schedules import PowerDecay, Schedule, as_schedule, evaluate_schedule, per_output_shape
from .sgd_exact import ExactIterate, on_landmarks
from .sgd_low_rank import LowRankIterate
from .sgd_steps import Steps, start_shares

_DEFAULT_REGULARIZATION = PowerDecay(0.01, 0.5)
_RELATIVE_STEP = PowerDecay(0.9, 0.5)
_MOST_QUICK_EXACT = 300_000
_LARGEST_ERROR = 1e4  # as a multiple of the largest target


class KernelSGD(OnlineLearner):
    """The online algorithm of De Scalzi (2025), eq. (4.1), with its sign corrected:

        f_{t+1} = (1 − p_t λ_t) f_t + p_t (y_t − f_t(x_t)) K(x_t, ·)

    Args:
        kernel: K, scalar or matrix-valued. A matrix-valued one takes the exact solver.
        step_size: p_t, as a `PowerDecay`, an optax schedule or a number. A step contracts while
            p_t (λ_t + K(x, x)) ≤ 1. The default always does: it is `PowerDecay(0.9, 0.5)` divided
            by λ_t plus the largest K(x, x) so far.
        regularization: λ_t, likewise, or one for each output.
        initial_function: f_0, which is 0 by default. A model, an `Expansion`, or a JAX function
            from inputs to targets with a leading axis.
        average: Whether the model is the mean of f_1, …, f_t, which is less noisy than f_t.
        solver: `Auto()` by default, or `Exact()` or `LowRank(...)`.

    Examples:
        >>> sgd = mk.KernelSGD(mk.kernels.Gaussian(), step_size=0.5, regularization=0.0)
        >>> model = sgd.fit([0.0, 0.0], [1.0, 1.0])
        >>> model.predict([0.0]).tolist(), model.update([0.0], [1.0]).predict([0.0]).tolist()
        ([0.75], [0.875])
    """

    step_size: Schedule | None
    regularization: Schedule
    initial_function: Callable[[Array], ArrayLike] | None
    average: bool = eqx.field(static=True)

    _default_capacity: ClassVar[int] = 4096

    def __init__(
        self,
        kernel: Kernel | MatrixKernel,
        step_size: Schedule | ArrayLike | None = None,
        regularization: Schedule | ArrayLike = _DEFAULT_REGULARIZATION,
        *,
        initial_function: Callable[[Array], ArrayLike] | Model | None = None,
        average: bool = False,
        solver: Solver | None = None,
    ) -> None:
        self.kernel = require_any_kernel(kernel)
        self.step_size = None if step_size is None else as_schedule(step_size, "step_size")
        self.regularization = as_schedule(regularization, "regularization")
        start = _as_function(initial_function)
        self.initial_function = (
            None if start is None else as_pytree_function(start, "initial_function")
        )
        self.average = bool(average)
        low_rank = () if isinstance(kernel, MatrixKernel) else (LowRank,)
        self.solver = require_solver(solver, (Auto, Exact, *low_rank))
        if per_output_shape(self.step_size):
            raise ValueError("step_size must be the same for all outputs.")
        if per_output_shape(self.regularization) and start is not None:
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

    def _automatic_basis(self, x: Float[np.ndarray, "n d"]) -> Basis | None:
        if isinstance(self.kernel, MatrixKernel):
            return None
        budget = rank.rank_budget_against_sums(len(x))
        basis = rank.exact_basis(self.kernel, x, budget, self._tolerance(x.dtype))
        if basis is None and len(x) > _MOST_QUICK_EXACT:
            warnings.warn(
                f"Landmarks do not reproduce this kernel on {len(x):,} samples, so SGD runs "
                "exactly, which is slow at this size. solver=mk.solvers.LowRank(max_rank=...) is a "
                "fast approximation.",
                stacklevel=2,
            )
        return basis

    def _blank_model(self, room: Any, num_outputs: int, **common: Any) -> "SGDModel":
        require_outputs(self.kernel, num_outputs)
        require_one_for_each_output(per_output_shape(self.regularization), num_outputs)
        copies = 2 if self.average else 1
        centers = room.landmarks if isinstance(room, Basis) else room
        shapes = (len(centers), copies * num_outputs), (), copies
        zeros, zero, shares = jax.device_put([np.zeros(shape, centers.dtype) for shape in shapes])
        progress = Progress(zero, zero, shares + 1, jnp.bool(False))
        in_basis = isinstance(room, Basis)
        state = LowRankIterate(room, zeros) if in_basis else ExactIterate(room, zeros, jnp.int32(0))
        return SGDModel(self, state, _progress=progress, **common)

    def _explain(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.DIVERGED:
            return (
                "SGD diverged: the step size is too large. Keep step_size · (regularization + the "
                "largest K(x, x)) at most 1, or leave step_size at its default, which does that."
            )
        return super()._explain(status, dtype)


class Progress(Storable):
    """What a run remembers besides its function.

    Attributes:
        start_shares: The multiple of f_0 in the iterate and, if there is one, in the average.
        has_expanded: Whether a step was too large to contract. Until then nothing can diverge.
    """

    kernel_peak: Float[Array, ""]
    target_peak: Float[Array, ""]
    start_shares: Float[Array, " k"]
    has_expanded: Bool[Array, ""]


class SGDModel(OnlineModel):
    """The result of `KernelSGD.fit`."""

    _progress: Progress

    @property
    def expansion(self) -> Expansion:
        """The function as Σ c_i K(x_i, ·). An initial function must be such a sum itself."""
        learnt, start = super().expansion, self.learner.initial_function
        if start is None:
            return learnt
        if not isinstance(start, Expansion) or not _may_be_equal(start.kernel, self.kernel):
            raise ValueError(
                "This model has no expansion or RKHS norm: its initial_function is not a model or "
                "an Expansion with the same kernel."
            )
        dtype, share = learnt.centers.dtype, self._progress.start_shares[-1]
        kept = share * start.coefficients.astype(dtype).reshape(-1, *self.target_shape)
        centers = jnp.concatenate([start.centers.astype(dtype), learnt.centers])
        return Expansion(self.kernel, centers, jnp.concatenate([kept, learnt.coefficients]))

    def rkhs_norm(self) -> Float[Array, ""]:
        """‖f‖_K, with the squares summed over the outputs."""
        if self.learner.initial_function is None:
            return super().rkhs_norm()
        return self.expansion.rkhs_norm()

    def _output_columns(self, columns: Float[Array, "n k"]) -> Float[Array, "n m"]:
        return columns[:, columns.shape[1] // 2 :] if self.learner.average else columns

    def _start_values(self, points: Float[Array, "q d"]) -> Float[Array, "q *m"]:
        values = self.learner.initial_function(points.reshape(len(points), *self.input_shape))
        expected = (len(points), *self.target_shape)
        if jnp.shape(values) != expected:
            raise ValueError(
                f"initial_function must give shape {expected} for {len(points)} inputs, like the "
                f"targets, but gave {jnp.shape(values)}."
            )
        return jnp.asarray(values).astype(points.dtype)

    def _values(self, points: Float[Array, "q d"]) -> Float[Array, "q *m"]:
        values = super()._values(points)
        if self.learner.initial_function is None:
            return values
        return values + self._progress.start_shares[-1] * self._start_values(points)

    def _outgrown(self, x: Float[np.ndarray, "n d"]) -> Self:
        widened = self._widened(x, rank.rank_budget_against_sums(int(self.num_samples) + len(x)))
        return widened or with_fields(self, _state=on_landmarks(self._state, len(x)))

    def _steps(self, progress: Progress, tile: Tile) -> tuple[Progress, Steps, Array]:
        """The tile's steps, and what the initial function adds to its predictions."""
        times = self.num_samples + tile.rows.astype(self.num_samples.dtype)
        peaks, diagonal = progress.kernel_peak, kernel_peaks(self.kernel, tile.x)
        if self.learner.step_size is None:
            peaks = jnp.maximum(peaks, jax.lax.cummax(diagonal))
        size, regularization = self.learner.schedule(times, peaks)
        size = jnp.where(tile.valid, size, 0)
        shrink = jnp.where(
            tile.valid[:, None], size[:, None] * regularization.reshape(len(size), -1), 0
        )
        blend = tile.weights / (times + 1).astype(size.dtype) if self.learner.average else None
        steps = Steps(tile.x, tile.y, size, shrink, blend, tile.valid)

        shares, target_peak = progress.start_shares, jnp.abs(tile.y).max()
        offsets = jnp.zeros_like(tile.y)
        if self.learner.initial_function is not None:
            start = self._start_values(tile.x).reshape(tile.y.shape)
            shares, before = start_shares(shares, steps)
            steps = steps._replace(y=tile.y - before[:, :1] * start)
            offsets = (before[:, -1:] - before[:, :1]) * start
            target_peak = jnp.maximum(target_peak, jnp.abs(start).max())
        target_peak = jnp.maximum(progress.target_peak, jax.lax.stop_gradient(target_peak))
        has_expanded = progress.has_expanded | (shrink + (size * diagonal)[:, None] > 2).any()
        return Progress(peaks.max(), target_peak, shares, has_expanded), steps, offsets

    def _absorb(self, batch: Batch, with_errors: bool, is_first: bool) -> tuple[Self, Any]:
        def learn(carry: tuple, tile: Tile) -> tuple[tuple, Array]:
            learnt, progress, status = carry
            progress, steps, offsets = self._steps(progress, tile)
            learnt, errors = ready.descend(self.kernel, learnt, steps)
            largest = jnp.where(tile.valid[:, None], jnp.abs(errors), 0)
            status = flag(status, _is_wild(largest, progress), Status.DIVERGED)
            is_allowed = (steps.size >= 0).all() & (steps.shrink >= 0).all()
            status = flag(status, ~is_allowed, Status.INVALID_INPUT)
            return (learnt, progress, status), errors - offsets

        ready = self._state.ready_for(batch)
        start = ready.carry(), self._progress, self.status
        (learnt, progress, status), errors = scan_tiles(learn, start, batch, ready.tile_size(batch))
        state = ready.after(learnt)
        # Old terms can blow up where no later sample looks.
        status = flag(status, _is_wild(state.largest_term(self.kernel), progress), Status.DIVERGED)
        return with_fields(self, _state=state, _progress=progress, status=status), errors


def _is_wild(sizes: Array, progress: Progress) -> Bool[Array, ""]:
    limit = jnp.where(progress.has_expanded, _LARGEST_ERROR * progress.target_peak, jnp.inf)
    return ~((sizes <= limit) & jnp.isfinite(sizes)).all()


def _as_function(start: Any) -> Any:
    """A model as its expansion, which keeps the RKHS norm known, or else as its predictions."""
    if not isinstance(start, Model):
        return start
    try:
        return start.expansion
    except ValueError:
        return jax.tree_util.Partial(Model.predict, start)


def _may_be_equal(kernel: Kernel, other: Kernel) -> bool:
    """Whether two kernels are the same, as far as their parameters are concrete."""
    structure: Any = jax.tree.structure(kernel)
    if structure != jax.tree.structure(other):
        return False
    leaves = zip(jax.tree.leaves(kernel), jax.tree.leaves(other), strict=True)
    return is_traced(kernel, other) or all(np.array_equal(left, right) for left, right in leaves)
