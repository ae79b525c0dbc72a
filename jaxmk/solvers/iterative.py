"""Ridge by conjugate gradients, preconditioned with landmarks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.linalg import add_to_diagonal, inverse_cholesky, matmul, safe_sqrt
from .._core.memory import require_memory
from .._core.tracing import compiled, without_gradient
from ..kernels.base import Kernel
from .basis import pivot
from .choices import ConjugateGradient, kernel_tolerance
from .cover import pool_size, spread_fractions
from .products import apply_kernel, map_rows


def residual_tolerance(solver: ConjugateGradient, dtype: np.dtype) -> float:
    """The largest residual that the solver allows, as a share of the largest target."""
    return solver.tolerance or (1e-7 if dtype == np.float64 else 1e-3)


def _preconditioner(
    kernel: Kernel, x: Float[Array, "n d"], roots: Float[Array, "n 1"], solver: ConjugateGradient
) -> Callable[[Array], Array]:
    """v ↦ (I + F Fᵀ)⁻¹ v by Woodbury's identity, for the scaled features F of the samples."""
    width = min(solver.max_rank, len(x))
    count = pool_size(width)
    pool = x if len(x) <= count else x[(spread_fractions(count) * len(x)).astype(int)]
    basis = pivot(kernel, pool, jnp.ones(len(pool), bool), width, kernel_tolerance(solver, x.dtype))
    features = roots * map_rows(lambda rows: basis.features(kernel, rows), x, width)
    whitening = inverse_cholesky(add_to_diagonal(matmul(features.T, features), 1))

    def apply(vectors: Float[Array, "n m"]) -> Float[Array, "n m"]:
        inner = matmul(whitening, matmul(vectors.T, features).T)
        return vectors - matmul(features, matmul(whitening.T, inner))

    return apply


@compiled
def solve_iteratively(
    kernel: Kernel,
    x: Float[Array, "n d"],
    y: Float[Array, "n m"],
    weights: Float[Array, " n"],
    penalty: Float[Array, ""],
    solver: ConjugateGradient,
) -> tuple[Float[Array, "n m"], Int[Array, ""], Float[Array, ""]]:
    """The coefficients, the number of iterations and the largest relative residual."""
    require_memory(
        3 * len(x) * min(solver.max_rank, len(x)) * x.dtype.itemsize,
        f"The preconditioner for {len(x):,} samples",
        "Lower ConjugateGradient's max_rank.",
    )
    roots = safe_sqrt(weights / penalty)[:, None]

    def system(kernel: Kernel, x: Array, roots: Array) -> Callable[[Array], Array]:
        return lambda u: u + roots * apply_kernel(kernel, x, x, roots * u)

    def as_operator(function: Callable[[Array], Array]) -> lx.AbstractLinearOperator:
        structure = jax.ShapeDtypeStruct(y.shape, y.dtype)
        return lx.FunctionLinearOperator(function, structure, lx.positive_semidefinite_tag)

    fixed = without_gradient((kernel, x, roots))
    operator = as_operator(system(*fixed))
    options = {"preconditioner": as_operator(_preconditioner(*fixed, solver))}
    # lineax tracks the residual by a recurrence, which drifts a little from the true one.
    tolerance = residual_tolerance(solver, x.dtype) / 2
    method = lx.CG(rtol=0, atol=tolerance, max_steps=solver.max_steps, stabilise_every=None)

    def solve(_: object, right: Array) -> tuple[Array, tuple[Array, Array]]:
        # Each column gets unit scale, so that one tolerance serves targets and gradients alike.
        largest = jnp.abs(right).max(axis=0, keepdims=True)
        scale = jnp.where(largest > 0, largest, 1)
        result = lx.linear_solve(operator, right / scale, method, options=options, throw=False)
        residual = jnp.abs(right / scale - operator.mv(result.value)).max()
        return result.value * scale, (result.stats["num_steps"], residual)

    solution, (steps, residual) = jax.lax.custom_linear_solve(
        system(kernel, x, roots), roots * y, solve, symmetric=True, has_aux=True
    )
    return roots * solution, steps.astype(jnp.int32), residual
