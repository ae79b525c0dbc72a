"""Ridge by conjugate gradients, with a Nyström preconditioner."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core import (
    Count,
    Data,
    Scalar,
    Status,
    add_to_diagonal,
    count,
    flag,
    inverse_cholesky,
    largest,
    matmul,
    only_if,
    require_memory,
    spread_rows,
    without_gradient,
)
from ..kernels import Kernel
from .base import Fit, Solver, checked_tolerance
from .exact import DenseFactor, DenseSolution, dense_fit
from .factor import Factor
from .krylov import Iteration, conjugate_gradients
from .landmarks import pool_size
from .pivoting import pivot
from .products import apply_kernel, map_rows
from .samples import Samples, without_repeats
from .task import Task, warn_if_slow

Report = tuple[Count, Scalar]  # the number of steps, and the relative residual

_USUAL_STEPS = 10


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

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        samples = task.samples if task.is_traced else without_repeats(task.samples)
        warn_if_slow(task.method, samples.x, _USUAL_STEPS * len(samples.x) ** 2)
        return super()._fit(task._replace(samples=samples), penalty, False)


class IterativeSolution(DenseSolution):
    """A dense solution, and how conjugate gradients reached it."""

    num_steps: Int[Array, ""]
    residual: Scalar

    @property
    def iterations(self) -> tuple[Int[Array, ""], Scalar]:
        return self.num_steps, self.residual


class IterativeFactor(DenseFactor):
    """The system (I + D G) c = D y with D = diag(weights / penalty), which is never formed.

    With S = √D and c = S u, it is solved in the symmetric form (I + S G S) u = S y.
    """

    solver: ConjugateGradient

    def _solution(self, may_vanish: bool) -> Fit:
        solver, (x, y, given_weights, _) = self.solver, self.samples
        x, shares = jnp.asarray(x), (self.samples.weights / self.penalty)[:, None]
        tolerance = solver.tolerance or (1e-7 if x.dtype == jnp.float64 else 1e-3)
        kernel, centers, fixed_shares = without_gradient((self.kernel, x, shares))
        # S cannot be inverted in rows of weight 0, but derivatives in those weights need them.
        is_light = fixed_shares <= jnp.finfo(x.dtype).eps ** 1.5 * fixed_shares.max()
        roots = jnp.sqrt(jnp.where(is_light, 0, fixed_shares))
        inverse_roots = jnp.where(is_light, 0, 1 / roots)
        precondition = _preconditioner(kernel, centers, roots, solver)

        def gram_times(columns: Array) -> Array:
            return apply_kernel(kernel, centers, centers, columns)

        def symmetric(u: Array) -> Array:
            return u + roots * gram_times(roots * u)

        def unfinished(now: Iteration[Array]) -> Array:
            # The recurrence drifts a little from the true residual.
            is_far = (jnp.abs(now.residual) > tolerance / 2).any()
            return is_far & (now.num_steps < solver.max_steps)

        def invert(right: Array) -> tuple[Array, Report]:
            # Each column gets unit scale, so that one tolerance serves targets and gradients alike.
            scale = jnp.abs(right).max(axis=0, keepdims=True)
            right = right / jnp.where(scale > 0, scale, 1)
            end = conjugate_gradients(symmetric, precondition, 0 * right, right, unfinished)
            residual = largest(jnp.abs(right - symmetric(end.solution)))
            return end.solution * scale, (end.num_steps, residual)

        def gram_times_if_light(columns: Array) -> Array:
            has_light = given_weights is not None and is_light.any()
            return only_if(has_light, lambda: gram_times(columns), jnp.zeros_like(columns))

        def solve(_: object, right: Array) -> tuple[Array, Report]:
            light = jnp.where(is_light, right, 0)
            u, report = invert(inverse_roots * right - roots * gram_times_if_light(light))
            return light + roots * u, report

        def solve_transposed(_: object, right: Array) -> tuple[Array, Report]:
            u, report = invert(roots * right)
            return jnp.where(
                is_light, right - gram_times_if_light(roots * u), inverse_roots * u
            ), report

        def system(c: Array) -> Array:
            return c + shares * apply_kernel(self.kernel, x, x, c)

        coefficients, (steps, residual) = jax.lax.custom_linear_solve(
            system, shares * y, solve, solve_transposed, has_aux=True
        )
        dense, status = dense_fit(self.kernel, self.samples, coefficients)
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
    basis = pivot(
        kernel, pool, jnp.ones(len(pool), bool), width, solver._tolerance(x.dtype) / 4, width
    )
    features = roots * map_rows(lambda rows: basis.features(kernel, rows), x, width)
    whitening = inverse_cholesky(add_to_diagonal(matmul(features.T, features), 1))

    def apply(vectors: Float[Array, "n m"]) -> Float[Array, "n m"]:
        inner = matmul(whitening, matmul(vectors.T, features).T)
        return vectors - matmul(features, matmul(whitening.T, inner))

    return apply
