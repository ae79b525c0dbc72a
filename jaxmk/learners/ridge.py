"""Kernel ridge regression: its hyperparameters, `fit`, and its models.

With a matrix-valued kernel, or a λ for each output, each output of each sample becomes a sample of
its own, at the input (x, index of the output). So every solver applies, at the cost of a problem
that is m times as large (Micchelli and Pontil, 2005).

`fit` checks the samples, and `_solve_by_plans` tries the solver's plans. The numbers come from the
plan's factor in `solvers/ridge/`: `DenseFactor.coefficients` for the whole Gram matrix, or
`NormalEquations.solved` on landmarks.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from .._core import (
    Data,
    Parameter,
    Scalar,
    Status,
    compiled,
    eigh,
    first_success,
    flag,
    has_missed,
    is_traced,
    namespace,
    parameter,
    results_are_traced,
    safe_sqrt,
    spread_rows,
)
from ..kernels import (
    EntryKernel,
    Kernel,
    MatrixKernel,
    Separable,
    kernel_diagonal,
    kernel_table,
    require_any_kernel,
)
from ..solvers import (
    Auto,
    Exact,
    Expansion,
    Fit,
    IterativeSolution,
    LowRank,
    Nystrom,
    PenalizedSolution,
    Plan,
    Samples,
    Solution,
    Solver,
    Task,
    differentiable_at_zero,
    effective_size,
    is_invalid,
    plans,
    solve_concrete,
    solve_traced,
)
from .base import (
    KernelLearner,
    Learner,
    Shapes,
    centered,
    intercept_of,
    quoted,
    require_center,
    require_one_for_each_output,
    require_solver,
    training_samples,
)
from .model import Model, PenalizedModel, explain_ill_conditioned, fit_and_report

_MOST_ROWS = 256


class KernelRidge(KernelLearner):
    """Kernel ridge regression: f minimises the mean squared error plus λ‖f‖²_K.

    So f = Σ c_i K(x_i, ·) with (G + nλI) c = y. Zou, Li and Xu (2012) analyse it on Markov samples.

    Args:
        kernel: K, scalar or matrix-valued.
        regularization: λ, or a positive λ for each output. At 0 the result is the least-squares
            fit of least norm.
        solver: `Auto()` by default, or `Exact()`, `LowRank(...)`, `Nystrom(...)`,
            `ConjugateGradient(...)` or your own `Solver`.
        center: True fits the targets less their mean, which the model adds back. False fits them as
            they are, and so shrinks towards 0. So does the default, but an eager fit that is then
            worse than the targets' mean is an error.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Gaussian(), regularization=1.0)
        >>> ridge.fit([0.0, 0.0], [1.0, 1.0]).predict([0.0]).round(6).tolist()
        [0.5]
    """

    regularization: Parameter

    def __init__(
        self,
        kernel: Kernel | MatrixKernel,
        regularization: ArrayLike = 1e-3,
        *,
        solver: Solver | None = None,
        center: bool | None = None,
    ) -> None:
        self.kernel, self.center = require_any_kernel(kernel), require_center(center)
        self.regularization = parameter(regularization, "regularization", at_least=0, max_ndim=1)
        self.solver = require_solver(solver, "ridge")
        if jnp.ndim(self.regularization):
            parameter(regularization, "A regularization for each output", above=0, max_ndim=1)
        elif not isinstance(self.solver, Auto | Exact | LowRank):
            parameter(regularization, f"With {type(solver).__name__}, regularization", above=0)

    def fit(
        self, x: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, throw: bool = True
    ) -> Model:
        """Fit a `RidgeModel`, or a plain `Model` if the kernel or λ ties the outputs together.

        Args:
            x: Inputs, of shape (n,) or (n, d).
            y: Targets, of shape (n,) or (n, m).
            weights: Shape (n,), not negative. A weight of 2 is the same as repeating the row.
            throw: Whether a failure is an error. Otherwise read `model.status`.
        """
        in_place = isinstance(self.solver, LowRank | Nystrom) and not couples_outputs(self)
        samples, shapes = training_samples(self.kernel, x, y, weights, in_place)
        require_one_for_each_output(jnp.shape(self.regularization), samples.y.shape[1])
        if is_traced(samples.given_weights):
            samples = samples._replace(given_weights=differentiable_at_zero(samples.given_weights))
        return fit_and_report(type(self)._fitted, self, samples, shapes, throw)

    def _fitted(self, samples: Samples, shapes: Shapes) -> Model:
        """The model of checked samples, whose status nobody has read yet."""
        intercept = intercept_of(self, samples)
        samples = centered(samples, intercept)
        task = self._task(samples, len(samples.x))
        solution, status, penalty = _solve_by_plans(self.solver, task)
        size, level = jax.device_put((np.asarray(len(samples.x)), intercept))
        common = self, solution, status, size, *shapes, task.dtype.name
        if couples_outputs(self):
            return CoupledRidgeModel(*common, intercept=level)
        # The model keeps these sums of the samples for its `sampling_error`.
        targets, weights = samples.y, samples.given_weights
        weighted = targets if weights is None else weights[:, None] * targets
        target_squares = namespace(samples).einsum("nm,nm->", weighted, targets)
        sums = map(jax.device_put, (penalty, target_squares, effective_size(task)))
        return RidgeModel(*common, *sums, intercept=level)

    def _task(self, samples: Samples, num_samples: int) -> Task:
        kernel, regularization = self.kernel, self.regularization
        traced = results_are_traced(self, samples)
        if couples_outputs(self):
            outputs = getattr(kernel, "num_outputs", np.size(regularization))
            kernel = _entry_kernel(kernel, outputs)
            samples = _entry_samples(samples, regularization, outputs)
            regularization, num_samples = _pooled(regularization, outputs), outputs * num_samples
        return Task("ridge", kernel, samples, num_samples, traced, regularization)

    def _failure_message(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.ILL_CONDITIONED:
            return explain_ill_conditioned("regularization", self.regularization, dtype)
        if status == Status.NOT_CONVERGED:
            return (
                "Conjugate gradients did not reach their tolerance with the regularization "
                f"{quoted(self.regularization)} in {dtype}. Raise it, or the max_steps or max_rank "
                "of mk.solvers.ConjugateGradient."
            )
        return super()._failure_message(status, dtype)


def couples_outputs(learner: Learner) -> bool:
    """Whether it is a ridge with a matrix-valued kernel, or with a λ for each output."""
    if not isinstance(learner, KernelRidge):
        return False
    return isinstance(learner.kernel, MatrixKernel) or np.ndim(learner.regularization) > 0


def _solve_by_plans(
    solver: Solver, task: Task
) -> tuple[PenalizedSolution, Int[Array, ""], Float[Data, ""]]:
    """The solution by the solver's first plan that does not miss, its status, and the penalty.

    The mean squared error plus λ‖f‖² is, times the total weight, the system that solvers take: the
    sum of squared errors plus a penalty times ‖f‖².
    """
    samples, regularization, xp = task.samples, task.regularization, namespace(task)
    total = samples.size if samples.given_weights is None else samples.given_weights.sum()
    penalty = xp.asarray(regularization, task.dtype) * xp.asarray(total, task.dtype)
    is_zero = not is_traced(regularization) and bool(regularization == 0)
    may_be_zero = is_zero or is_traced(regularization)
    solve = solve_traced if task.is_traced else solve_concrete

    def attempt(plan: Plan) -> tuple[Fit, ArrayLike]:
        solution, status = solve(plan, task, penalty, allow_zero_penalty=may_be_zero)
        return (solution, status), has_missed(status)

    solution, status = first_success(plans(solver, task), attempt)
    if is_zero:
        is_lost = _has_lost_directions(task.kernel, samples, solution)
        status = flag(status, is_lost, Status.ILL_CONDITIONED)
    # Concrete values have been checked, but the kernel may overflow at them.
    if task.is_traced or int(status) != Status.OK:
        status = _with_input_check(status, task.kernel, samples, penalty)
    return solution, status, penalty


@compiled
def _with_input_check(status: Array, kernel: Kernel, samples: Samples, penalty: Scalar) -> Array:
    """The status, raised to `INVALID_INPUT` if a sample, K(x, x) or the penalty is at fault."""
    return flag(status, is_invalid(kernel, samples) | ~(penalty >= 0), Status.INVALID_INPUT)


@compiled
def _has_lost_directions(kernel: Kernel, samples: Samples, solution: Solution) -> Bool[Array, ""]:
    """At λ = 0, whether rounding has hidden directions that the kernel has and the fit needs.

    That is so if the fit leaves residuals, and standardised inputs give the Gram matrix more rank.
    Shifting and scaling the inputs adds no function to a polynomial kernel's space, but far from 0
    its higher terms sink below the rounding error.
    """
    rows = spread_rows(len(samples.x), min(len(samples.x), _MOST_ROWS))
    x, y = jnp.asarray(samples.x)[rows], jnp.asarray(samples.y)[rows]

    def rank(points: Array) -> Array:
        values = eigh(kernel_table(kernel, points, points.T))[0]
        return jnp.sum(values > max(len(points), 8) * jnp.finfo(x.dtype).eps * values[-1])

    largest_residual = jnp.abs(y - solution.values(kernel, x)).max()
    misfits = largest_residual > jnp.finfo(x.dtype).eps ** 0.25 * jnp.abs(y).max()
    centred = x - x.mean(axis=0, keepdims=True)
    spread = jnp.abs(centred).max(axis=0, keepdims=True)
    standardised = centred / jnp.where(spread > 0, spread, 1)
    # A kernel with a lengthscale has the same K(x, x) everywhere, and no polynomial terms.
    is_polynomial = jnp.ptp(kernel_diagonal(kernel, x)) > 0
    return misfits & is_polynomial & (rank(standardised) > rank(x))


class RidgeModel(PenalizedModel):
    """The result of `KernelRidge.fit`."""

    learner: KernelRidge
    _penalty: Scalar
    # Σ w |y|² and Kish's effective number of samples. Files of format 1 have neither.
    _target_squares: Scalar | None
    _effective_size: Scalar | None

    @property
    def penalty(self) -> Scalar:
        """The regularization times the number of samples, or their total weight."""
        return self._penalty

    @property
    def sampling_error(self) -> Scalar:
        """√(σ² · d_eff / n): about how far noise moves the fit, as a root mean square."""
        squares, size = self._target_squares, self._effective_size
        if self._state.space.estimates is not None or squares is None or size is None:
            return super().sampling_error
        self._require_positive_penalty()
        fitted, dimension = self._state.fitted_sums(self.kernel, self.penalty)
        # At the optimum, Σ w f · y is Σ w |f|² plus the penalty times ‖f‖².
        residuals = squares - fitted - 2 * self.penalty * self.rkhs_norm() ** 2
        residuals = jnp.maximum(residuals, 8 * jnp.finfo(self._dtype).eps * self._target_squares)
        total = self.penalty / jnp.asarray(self.learner.regularization, self._dtype)
        return safe_sqrt(residuals / total * dimension / (size - dimension))

    @property
    def iterations(self) -> tuple[Int[Array, ""], Scalar] | None:
        """After conjugate gradients, the number of steps and the relative residual. Else None."""
        state = self._state
        return (state.num_steps, state.residual) if isinstance(state, IterativeSolution) else None


def _by_entry(x: Float[Data, "n d"], num_outputs: int) -> Float[Data, "n*m d+1"]:
    """Each input once for each output, with the output's index appended."""
    xp = namespace(x)
    indices = np.tile(np.arange(num_outputs, dtype=x.dtype), len(x))[:, None]
    return xp.concatenate([xp.repeat(x, num_outputs, axis=0), indices], axis=1)


def _entry_kernel(kernel: Kernel | MatrixKernel, num_outputs: int) -> Kernel:
    """The scalar kernel on inputs that have an output's index appended."""
    if isinstance(kernel, MatrixKernel):
        return EntryKernel(kernel)
    return EntryKernel(Separable(kernel, np.eye(num_outputs)))


def _pooled(regularization: Parameter, outputs: int) -> Parameter:
    """The one λ of the scalar problem that stands for a problem with coupled outputs."""
    return 1 / (1 / regularization).sum() if np.ndim(regularization) else regularization / outputs


def _entry_samples(samples: Samples, regularization: Parameter, num_outputs: int) -> Samples:
    """The samples of the scalar problem, whose weights stand for the outputs' own λ."""
    xp, inputs = namespace(samples, regularization), _by_entry(samples.x, num_outputs)
    weights = xp.repeat(samples.weights, num_outputs)
    if jnp.ndim(regularization):
        shares = _pooled(regularization, num_outputs) / regularization
        weights = weights * xp.tile(xp.asarray(shares, weights.dtype), len(samples.x))
    targets = samples.y.reshape(len(inputs), min(samples.y.shape[1], 1))
    return Samples(inputs, targets, weights, len(inputs))


class CoupledRidgeModel(Model):
    """The result of `KernelRidge.fit` with a matrix-valued kernel or a λ for each output.

    Each of its landmarks or centres serves one output.
    """

    def _in_target_shape(self, inner: Expansion) -> Expansion:
        outputs = inner.centers[:, -1].astype(jnp.int32)
        masks = jax.nn.one_hot(outputs, math.prod(self.target_shape), dtype=self._dtype)
        coefficients = (masks * inner.coefficients).reshape(-1, *self.target_shape)
        return Expansion(self.kernel, inner.centers[:, :-1], coefficients, inner.size)

    @property
    def _system_kernel(self) -> Kernel:
        return _entry_kernel(self.kernel, math.prod(self.target_shape))

    @property
    def _centers(self) -> Float[Array, "n d"]:
        centers = self._state.space.centers
        return namespace(centers).asarray(centers)[:, :-1]

    def _predict(self, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        return self._state.predict(
            self._system_kernel, _by_entry(points, math.prod(self.target_shape))
        )
