"""Ridge by conjugate gradients, with a Nyström preconditioner."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    Scalar,
    Status,
    add_to_diagonal,
    count,
    flag,
    inverse_cholesky,
    largest,
    matmul,
    require_memory,
    results_are_traced,
    safe_sqrt,
    without_gradient,
)
from ..kernels import Kernel
from .base import Fit, Solver, Task, checked_tolerance
from .exact import DenseFactor, DenseSolution, dense_fit
from .factor import Factor
from .landmarks import pool_size, spread_rows
from .pivoting import pivot
from .products import apply_kernel, map_rows
from .samples import Samples, without_repeats


class ConjugateGradient(Solver):
    """Ridge without the Gram matrix: O(n²) time an iteration, in O(n · max_rank) memory.

    Args:
        max_rank: The number of landmarks in the preconditioner.
        tolerance: The largest residual of the linear system, as a share of the largest target.
            The default is 1e-7 in float64 and 1e-3 in float32.
        max_steps: The most iterations. Past them the status is `NOT_CONVERGED`.
    """

    max_rank: int = eqx.field(static=True)
    tolerance: float | None = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    _is_exact: ClassVar[bool] = True
    _has_closed_forms: ClassVar[bool] = False

    def __init__(
        self, max_rank: int = 1024, tolerance: float | None = None, max_steps: int = 500
    ) -> None:
        self.max_rank = count(max_rank, "max_rank")
        self.tolerance = checked_tolerance(tolerance)
        self.max_steps = count(max_steps, "max_steps")

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        return IterativeFactor(kernel, samples, penalty, self)

    def _working_numbers(self, task: Task) -> int:
        return super()._working_numbers(task) + self.max_rank * (
            8 * self.max_rank + task.num_samples
        )

    def _fit(
        self, kernel: Kernel, samples: Samples, penalty: Float[Data, ""], may_vanish: bool
    ) -> Fit:
        if not results_are_traced(kernel, samples, penalty):
            samples = without_repeats(samples)
        return super()._fit(kernel, samples, penalty, False)


class IterativeSolution(DenseSolution):
    """A dense solution, and how conjugate gradients reached it."""

    num_steps: Int[Array, ""]
    residual: Scalar

    @property
    def iterations(self) -> tuple[Int[Array, ""], Scalar]:
        return self.num_steps, self.residual


class IterativeFactor(DenseFactor):
    """The system (I + S G S) u = S y with S = diag(√(weights / penalty)), which is never formed."""

    solver: ConjugateGradient

    def _solution(self, may_vanish: bool) -> Fit:
        kernel, solver, x, y = self.kernel, self.solver, jnp.asarray(self.samples.x), self.samples.y
        roots = safe_sqrt(self.samples.weights / self.penalty)[:, None]
        tolerance = solver.tolerance or (1e-7 if x.dtype == jnp.float64 else 1e-3)

        def system(kernel: Kernel, x: Array, roots: Array) -> Callable[[Array], Array]:
            return lambda u: u + roots * apply_kernel(kernel, x, x, roots * u)

        def as_operator(function: Callable[[Array], Array]) -> lx.AbstractLinearOperator:
            structure = jax.ShapeDtypeStruct(y.shape, y.dtype)
            return lx.FunctionLinearOperator(function, structure, lx.positive_semidefinite_tag)

        fixed = without_gradient((kernel, x, roots))
        operator = as_operator(system(*fixed))
        options = {"preconditioner": as_operator(_preconditioner(*fixed, solver))}
        # lineax tracks the residual by a recurrence, which drifts a little from the true one.
        method = lx.CG(rtol=0, atol=tolerance / 2, max_steps=solver.max_steps, stabilise_every=None)

        def solve(_: object, right: Array) -> tuple[Array, tuple[Array, Array]]:
            # Each column gets unit scale, so that one tolerance serves targets and gradients alike.
            scale = jnp.abs(right).max(axis=0, keepdims=True)
            scale = jnp.where(scale > 0, scale, 1)
            result = lx.linear_solve(operator, right / scale, method, options=options, throw=False)
            residual = largest(jnp.abs(right / scale - operator.mv(result.value)))
            return result.value * scale, (result.stats["num_steps"].astype(jnp.int32), residual)

        solved, (steps, residual) = jax.lax.custom_linear_solve(
            system(kernel, x, roots), roots * y, solve, symmetric=True, has_aux=True
        )
        dense, status = dense_fit(kernel, self.samples, roots * solved)
        solution = IterativeSolution(**vars(dense), num_steps=steps, residual=residual)
        return solution, flag(status, residual > tolerance, Status.NOT_CONVERGED)


def _preconditioner(
    kernel: Kernel, x: Float[Array, "n d"], roots: Float[Array, "n 1"], solver: ConjugateGradient
) -> Callable[[Array], Array]:
    """v ↦ (I + F Fᵀ)⁻¹ v by Woodbury's identity, for the scaled features F of the samples."""
    width = min(solver.max_rank, len(x))
    require_memory(
        3 * len(x) * width * x.dtype.itemsize,
        f"The preconditioner for {len(x):,} samples",
        "Lower ConjugateGradient's max_rank.",
    )
    pool = x[spread_rows(len(x), min(pool_size(width), len(x)))]
    basis = pivot(kernel, pool, jnp.ones(len(pool), bool), width, solver._tolerance(x.dtype), width)
    features = roots * map_rows(lambda rows: basis.features(kernel, rows), x, width)
    whitening = inverse_cholesky(add_to_diagonal(matmul(features.T, features), 1))

    def apply(vectors: Float[Array, "n m"]) -> Float[Array, "n m"]:
        inner = matmul(whitening, matmul(vectors.T, features).T)
        return vectors - matmul(features, matmul(whitening.T, inner))

    return apply
