"""Kernel ridge regression."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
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
)
from ..kernels import Kernel, MatrixKernel, require_any_kernel
from ..solvers import Fit, Samples, Solver, Task, is_invalid
from .base import KernelLearner, quoted, require_solver
from .checks import require_one_for_each_output, training_samples
from .model import Model
from .penalized import PenalizedModel, explain_ill_conditioned
from .ridge_coupled import CoupledRidgeModel, by_entry, entry_kernel, entry_samples, pooled


class KernelRidge(KernelLearner):
    """Kernel ridge regression: f minimises the mean squared error plus λ‖f‖²_K.

    So f = Σ c_i K(x_i, ·) with (G + nλI) c = y. Zou, Li and Xu (2012) analyse it on Markov samples.

    Args:
        kernel: K, scalar or matrix-valued.
        regularization: λ, or a positive λ for each output. At 0 the result is the least-squares
            fit of least norm.
        solver: `Auto()` by default, or `Exact()`, `LowRank(...)` or `ConjugateGradient(...)`.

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
                Derivatives in a weight hold only while it is positive.
            throw: Whether a failure is an error. Otherwise read `model.status`.
        """
        samples, shapes = training_samples(self.kernel, x, y, weights)
        require_one_for_each_output(jnp.shape(self.regularization), samples.y.shape[1])
        size, dtype, num_outputs = len(samples.x), samples.x.dtype, self._coupled_outputs()
        kernel, inputs, task = self._problem(samples.x, size)
        if num_outputs:
            samples = entry_samples(samples, self.regularization)
        xp = namespace(task, samples)
        total = samples.size if samples.given_weights is None else samples.given_weights.sum()
        penalty = xp.asarray(task.regularization, dtype) * xp.asarray(total, dtype)
        may_vanish = is_traced(task) or bool(task.regularization == 0)

        def attempt(plan: Solver) -> tuple[Fit, ArrayLike]:
            fit = plan._fit(kernel, samples, penalty, may_vanish)
            return fit, has_missed(fit[1])

        state, status = first_success(self.solver._plans(kernel, inputs, task), attempt)
        # Concrete values have been checked, but the kernel may overflow at them.
        if results_are_traced(status) or int(status) != Status.OK:
            status = _with_input_check(status, kernel, samples, penalty)
        num_samples, penalty = jax.device_put((np.asarray(size), penalty))
        fields = self, state, status, num_samples, *shapes, dtype.name
        model = CoupledRidgeModel(*fields) if num_outputs else RidgeModel(*fields, penalty)
        return model._reported(throw)[0]

    def _coupled_outputs(self) -> int:
        """The number of outputs that the kernel or the regularization is for, or else 0."""
        if isinstance(self.kernel, MatrixKernel):
            return self.kernel.num_outputs
        return jnp.size(self.regularization) if jnp.ndim(self.regularization) else 0

    def _task(self, num_samples: int) -> Task:
        outputs = max(self._coupled_outputs(), 1)
        return Task("ridge", outputs * num_samples, pooled(self.regularization, outputs))

    def _problem(self, x: Float[Data, "n d"], num_samples: int) -> tuple[Kernel, Data, Task]:
        if outputs := self._coupled_outputs():
            return entry_kernel(self.kernel, outputs), by_entry(x, outputs), self._task(num_samples)
        return super()._problem(x, num_samples)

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

    _penalty: Scalar

    @property
    def penalty(self) -> Scalar:
        """The regularization times the number of samples, or their total weight."""
        return self._penalty

    @property
    def iterations(self) -> tuple[Int[Array, ""], Scalar] | None:
        """After conjugate gradients, the number of steps and the relative residual. Else None."""
        return self._state.iterations
