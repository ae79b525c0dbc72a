"""Kernel ridge regression."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int

from .._core import (
    Parameter,
    Scalar,
    Status,
    compiled,
    first_success,
    flag,
    has_missed,
    is_traced,
    namespace,
    parameter,
    results_are_traced,
    safe_sqrt,
)
from ..kernels import Kernel, MatrixKernel, require_any_kernel
from ..solvers import Fit, Samples, Solver, Task, differentiable_at_zero, effective_size, is_invalid
from .base import KernelLearner, quoted, require_solver
from .checks import require_one_for_each_output, training_samples
from .least_squares import has_lost_directions
from .model import Model
from .penalized import PenalizedModel, explain_ill_conditioned
from .ridge_coupled import CoupledRidgeModel, entry_kernel, entry_samples, pooled


class KernelRidge(KernelLearner):
    """Kernel ridge regression: f minimises the mean squared error plus λ‖f‖²_K.

    So f = Σ c_i K(x_i, ·) with (G + nλI) c = y. Zou, Li and Xu (2012) analyse it on Markov samples.

    Args:
        kernel: K, scalar or matrix-valued.
        regularization: λ, or a positive λ for each output. At 0 the result is the least-squares
            fit of least norm.
        solver: `Auto()` by default, or `Exact()`, `LowRank(...)`, `Nystrom(...)`,
            `ConjugateGradient(...)` or your own `Solver`.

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
    ) -> None:
        self.kernel = require_any_kernel(kernel)
        self.regularization = parameter(regularization, "regularization", at_least=0, max_ndim=1)
        self.solver = require_solver(solver, "ridge")
        if jnp.ndim(self.regularization):
            parameter(regularization, "A regularization for each output", above=0, max_ndim=1)
        elif not self.solver._allows_zero_penalty:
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
        samples, shapes = training_samples(self.kernel, x, y, weights)
        require_one_for_each_output(jnp.shape(self.regularization), samples.y.shape[1])
        if is_traced(samples.given_weights):
            samples = samples._replace(given_weights=differentiable_at_zero(samples.given_weights))
        task, dtype = self._task(samples, len(samples.x)), samples.x.dtype
        xp, (_, targets, given_weights, size) = namespace(task), task.samples
        total = xp.asarray(size if given_weights is None else given_weights.sum(), dtype)
        penalty = xp.asarray(task.regularization, dtype) * total
        may_vanish = is_traced(task.regularization) or bool(task.regularization == 0)

        def attempt(plan: Solver) -> tuple[Fit, ArrayLike]:
            fit = plan._fit(task, penalty, may_vanish)
            return fit, has_missed(fit[1])

        state, status = first_success(self.solver._plans(task), attempt)
        if may_vanish and not is_traced(task.regularization):
            status = flag(
                status,
                has_lost_directions(task.kernel, task.samples, state),
                Status.ILL_CONDITIONED,
            )
        # Concrete values have been checked, but the kernel may overflow at them.
        if results_are_traced(status) or int(status) != Status.OK:
            status = _with_input_check(status, task.kernel, task.samples, penalty)
        fields = (
            self,
            state,
            status,
            jax.device_put(np.asarray(len(samples.x))),
            *shapes,
            dtype.name,
        )
        if self._coupled_outputs():
            return CoupledRidgeModel(*fields)._reported(throw)[0]
        weighted = targets if given_weights is None else given_weights[:, None] * targets
        sums = penalty, xp.einsum("nm,nm->", weighted, targets), effective_size(task)
        return RidgeModel(*fields, *map(jax.device_put, sums))._reported(throw)[0]

    def _coupled_outputs(self) -> int:
        """The number of outputs that the kernel or the regularization is for, or else 0."""
        if isinstance(self.kernel, MatrixKernel):
            return self.kernel.num_outputs
        return jnp.size(self.regularization) if jnp.ndim(self.regularization) else 0

    def _task(self, samples: Samples, num_samples: int) -> Task:
        if not (outputs := self._coupled_outputs()):
            return Task("ridge", self.kernel, samples, num_samples, self.regularization)
        kernel = entry_kernel(self.kernel, outputs)
        entries = entry_samples(samples, self.regularization, outputs)
        return Task(
            "ridge", kernel, entries, outputs * num_samples, pooled(self.regularization, outputs)
        )

    def _explain(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.ILL_CONDITIONED:
            return explain_ill_conditioned("regularization", self.regularization, dtype)
        if status == Status.NOT_CONVERGED:
            return (
                "Conjugate gradients did not reach their tolerance with the regularization "
                f"{quoted(self.regularization)} in {dtype}. Raise it, or the max_steps or max_rank "
                "of mk.solvers.ConjugateGradient."
            )
        return super()._explain(status, dtype)


@compiled
def _with_input_check(status: Array, kernel: Kernel, samples: Samples, penalty: Scalar) -> Array:
    return flag(status, is_invalid(kernel, samples) | ~(penalty >= 0), Status.INVALID_INPUT)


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
        return self._state.iterations
