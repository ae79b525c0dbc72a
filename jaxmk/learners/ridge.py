"""Kernel ridge regression, and which solver it goes to."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.arrays import Data, as_rows, namespace
from .._core.parameters import Parameter, parameter
from .._core.status import Status
from .._core.storable import with_fields
from .._core.tracing import is_traced, results_are_traced
from ..kernels.base import Kernel
from ..kernels.matrix_valued import MatrixKernel, require_any_kernel
from ..solvers import off_data, rank
from ..solvers.basis import Basis
from ..solvers.choices import Auto, ConjugateGradient, Exact, LowRank, Solver
from ..solvers.dense import dense_is_practical
from . import ridge_fits
from .base import Learner, quoted, require_solver
from .penalized import PenalizedModel, explain_ill_conditioned
from .ridge_coupled import by_entry, fit_coupled, scalar_ridge
from .ridge_fits import IterativeSolution, Problem
from .samples import require_one_for_each_output, training_samples

_MOST_AUTOMATIC_ITERATIVE = 200_000


class KernelRidge(Learner):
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
        self.solver = require_solver(solver, (Auto, Exact, LowRank, ConjugateGradient))
        if jnp.ndim(self.regularization):
            parameter(regularization, "A regularization for each output", above=0, max_ndim=1)
        elif isinstance(solver, ConjugateGradient):
            parameter(regularization, "With conjugate gradients, regularization", above=0)

    def fit(
        self, x: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, throw: bool = True
    ) -> Any:
        """Fit a `RidgeModel`, or a plain `Model` if the kernel or λ ties the outputs together.

        Args:
            x: Inputs, of shape (n,) or (n, d).
            y: Targets, of shape (n,) or (n, m).
            weights: Shape (n,), not negative. A weight of 2 is the same as repeating the row.
                Derivatives in a weight hold only while it is positive.
            throw: Whether a failure is an error. Otherwise read `model.status`.
        """
        batch, shapes = training_samples(self.kernel, x, y, weights)
        if self._coupled_outputs():
            require_one_for_each_output(jnp.shape(self.regularization), batch.y.shape[1])
            return fit_coupled(self, batch, shapes, throw)
        xp = namespace(self.regularization, batch)
        total = batch.size if batch.weights is None else batch.weights.sum()
        penalty = xp.asarray(self.regularization, batch.x.dtype) * xp.asarray(total, batch.x.dtype)
        may_vanish = is_traced(self.regularization) or bool(self.regularization == 0)
        problem = Problem(self.kernel, batch, penalty, may_vanish)
        kept = None
        if results_are_traced(self, batch):
            state, status = ridge_fits.fit_traced(problem, self.solver)
        else:
            state, status, kept = self._fit_concrete(problem)
        num_samples, penalty = jax.device_put((np.asarray(batch.size), penalty))
        model = RidgeModel(
            self, state, status, num_samples, *shapes, batch.x.dtype.name, penalty, kept
        )
        return model._reported(throw, True, None)[0]

    def resolve_solver(self, x: ArrayLike) -> Self:
        if not (num_outputs := self._coupled_outputs()):
            return super().resolve_solver(x)
        learner, _ = scalar_ridge(self, num_outputs)
        solver = learner.resolve_solver(by_entry(as_rows(x, "x"), num_outputs)).solver
        return with_fields(self, solver=solver)

    def _coupled_outputs(self) -> int:
        """The number of outputs that the kernel or the regularization is for, or else 0."""
        if isinstance(self.kernel, MatrixKernel):
            return self.kernel.num_outputs
        return jnp.size(self.regularization) if jnp.ndim(self.regularization) else 0

    def _fit_concrete(self, problem: Problem) -> tuple:
        solver, x = self.solver, np.asarray(problem.batch.x)
        if isinstance(solver, Auto | LowRank):
            is_automatic, tolerance = isinstance(solver, Auto), self._tolerance(x.dtype)
            max_rank = getattr(solver, "max_rank", rank.rank_budget_against_solves(len(x)))
            fitted = ridge_fits.fit_low_rank(problem, max_rank, tolerance, is_automatic)
            if fitted is not None:
                system, status, padded = fitted
                regularization, basis = float(self.regularization), system.basis
                if not is_automatic or self._is_safe_in(basis, len(x)):
                    # The correction divides by λ, so it needs a kernel error well below that.
                    if status != Status.OK or not float(basis.error) < regularization / 10:
                        return system, status, None
                    kept = off_data.keep_samples(padded, basis, regularization, tolerance)
                    return system, status, kept
        problem = problem.without_repeats()
        if isinstance(solver, Auto):
            solver = self._full_rank_solver(np.asarray(problem.batch.x))
        if isinstance(solver, ConjugateGradient):
            return *ridge_fits.fit_traced(problem, solver), None
        return *ridge_fits.fit_dense(problem), None

    def _automatic_basis(self, x: Float[np.ndarray, "n d"]) -> Basis | None:
        budget = rank.rank_budget_against_solves(len(x))
        basis = rank.exact_basis(self.kernel, x, budget, self._tolerance(x.dtype))
        return basis if basis is not None and self._is_safe_in(basis, len(x)) else None

    def _is_safe_in(self, basis: Basis, num_samples: int) -> bool:
        return rank.is_safe_for_ridge(basis, float(np.min(self.regularization)), num_samples)

    def _full_rank_solver(self, x: Float[np.ndarray, "n d"]) -> Solver:
        if dense_is_practical(len(x), x.dtype) or self.regularization == 0:
            return Exact()
        if len(x) > _MOST_AUTOMATIC_ITERATIVE:
            raise ValueError(
                f"{rank.LARGEST_AUTOMATIC_RANK:,} landmarks do not reproduce this kernel on "
                f"{len(x):,} samples, and an exact solve could take hours. Accept an approximation "
                "with solver=mk.solvers.LowRank(max_rank=...), or ask for ConjugateGradient()."
            )
        return ConjugateGradient()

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


class RidgeModel(PenalizedModel):
    """The result of `KernelRidge.fit`."""

    _penalty: Float[Array, ""]
    _kept: off_data.KeptSamples | None

    @property
    def penalty(self) -> Float[Array, ""]:
        """The regularization times the number of samples, or their total weight."""
        return self._penalty

    @property
    def solver(self) -> Solver:
        """The solver in use, which is never `Auto`."""
        if isinstance(self._state, IterativeSolution) and isinstance(self.learner.solver, Auto):
            return ConjugateGradient()
        return super().solver

    @property
    def iterations(self) -> tuple[Array, Array] | None:
        """After conjugate gradients, the number of steps and the relative residual. Else None."""
        if isinstance(self._state, IterativeSolution):
            return self._state.num_steps, self._state.residual
        return None

    def _sample_weights(self) -> Float[Array, " n"]:
        return self._state.sample_weights

    def _predict_checked(self, points: Float[Data, "q d"]) -> Float[Array, "q *m"]:
        values = super()._predict_checked(points)
        if self._kept is None or not len(points):
            return values
        return off_data.corrected(
            self.kernel, self._state, self._kept, self.penalty, points, values
        )
