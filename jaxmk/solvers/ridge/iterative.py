"""Ridge by conjugate gradients (Hestenes and Stiefel, 1952), without the Gram matrix.

The preconditioner is a Nyström approximation of the system, as in Cutajar, Osborne, Cunningham and
Filippone (2016). The iteration is written out because lineax's test for a breakdown stops float32
above about 42,000 unknowns.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from ..._core import (
    Count,
    Scalar,
    Status,
    add_to_diagonal,
    compiled,
    flag,
    inverse_cholesky,
    largest,
    matmul,
    namespace,
    one_member_at_a_time,
    only_if,
    require_memory,
    while_loop,
    without_gradient,
)
from ...kernels import Kernel
from ..landmarks.pivoting import select_landmarks
from ..landmarks.spanning import pool_size
from ..products import apply_kernel, map_rows
from ..spaces import exact_tolerance
from .dense import DenseFactor, DenseSolution, dense_fit
from .factor import Fit

Columns = TypeVar("Columns", Array, np.ndarray)
Report = tuple[Count, Scalar]  # the number of steps, and the relative residual


class Iteration(NamedTuple, Generic[Columns]):
    """An iterate, of shape (n, m). `energy` is a row of rᵀM⁻¹r, for the preconditioner M."""

    solution: Columns
    residual: Columns
    direction: Columns
    energy: Columns
    num_steps: Count


def conjugate_gradients(
    apply: Callable[[Columns], Columns],
    precondition: Callable[[Columns], Columns],
    start: Columns,
    residual: Columns,
    unfinished: Callable[[Iteration[Columns]], ArrayLike],
) -> Iteration[Columns]:
    """Improve a solution of a positive definite system, given its residual, while `unfinished`.

    Each column is a system of its own. It runs in NumPy or under a trace, as its arrays are.
    """
    xp = namespace(start, residual)

    def inner(left: Columns, right: Columns) -> Columns:
        return (left * right).sum(axis=0, keepdims=True)

    def ratio(top: Columns, bottom: Columns) -> Columns:
        # A column that has converged, or was 0, stays as it is.
        return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)

    def step(now: Iteration[Columns]) -> Iteration[Columns]:
        product = apply(now.direction)
        length = ratio(now.energy, inner(now.direction, product))
        residual = now.residual - length * product
        preconditioned = precondition(residual)
        energy = inner(residual, preconditioned)
        direction = preconditioned + ratio(energy, now.energy) * now.direction
        return Iteration(
            now.solution + length * now.direction, residual, direction, energy, now.num_steps + 1
        )

    direction = precondition(residual)
    first = Iteration(start, residual, direction, inner(residual, direction), np.int32(0))
    return while_loop(unfinished, step, first)


def default_residual(dtype: np.dtype) -> float:
    """The relative residual at which conjugate gradients stop, unless the user sets one."""
    return 1e-7 if dtype == np.float64 else 1e-3


class IterativeSolution(DenseSolution):
    """A dense solution, with the number of iterations and the relative residual that they left."""

    num_steps: Int[Array, ""]
    residual: Scalar


class IterativeFactor(DenseFactor):
    """The system (I + D G) c = D y with D = diag(weights / penalty), which is never formed.

    With S = √D and c = S u, it is solved in the symmetric form (I + S G S) u = S y. Derivatives
    come from solving the system again, and not from the iterations.

    Attributes:
        width: The number of landmarks in the preconditioner.
        tolerance: The largest residual, as a share of the largest target.
        max_steps: The most iterations.
    """

    width: int
    tolerance: float
    max_steps: int

    def _solution(self, allow_zero_penalty: bool) -> Fit:
        x, y, given_weights, _ = self.samples
        x, shares = jnp.asarray(x), (self.samples.weights / self.penalty)[:, None]
        kernel, centers, fixed_shares = without_gradient((self.kernel, x, shares))
        # S cannot be inverted in rows of weight 0, but derivatives in those weights need them.
        is_light = fixed_shares <= jnp.finfo(x.dtype).eps ** 1.5 * fixed_shares.max()
        roots = jnp.sqrt(jnp.where(is_light, 0, fixed_shares))
        inverse_roots = jnp.where(is_light, 0, 1 / roots)

        def gram_times(columns: Array) -> Array:
            return apply_kernel(kernel, centers, centers, columns)

        def invert(right: Array) -> tuple[Array, Report]:
            settings = min(self.width, len(x)), self.tolerance, self.max_steps
            return _invert(kernel, centers, roots, right, *settings)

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
        return solution, flag(status, residual > self.tolerance, Status.NOT_CONVERGED)


@compiled
def _invert(
    kernel: Kernel,
    x: Float[Array, "n d"],
    roots: Float[Array, "n 1"],
    right: Float[Array, "n m"],
    width: int,
    tolerance: float,
    max_steps: int,
) -> tuple[Float[Array, "n m"], Report]:
    """(I + S G S)⁻¹ right. Under `vmap` the members take turns, as a preconditioner is large."""

    def symmetric(u: Array) -> Array:
        return u + roots * apply_kernel(kernel, x, x, roots * u)

    def unfinished(now: Iteration[Array]) -> Array:
        # The recurrence drifts a little from the true residual.
        return (jnp.abs(now.residual) > tolerance / 2).any() & (now.num_steps < max_steps)

    def iterate() -> tuple[Array, Report]:
        # Each column gets unit scale, so that one tolerance serves targets and gradients alike.
        scale = jnp.abs(right).max(axis=0, keepdims=True)
        unit = right / jnp.where(scale > 0, scale, 1)
        precondition = _preconditioner(kernel, x, roots, width)
        end = conjugate_gradients(symmetric, precondition, 0 * unit, unit, unfinished)
        residual = largest(jnp.abs(unit - symmetric(end.solution)))
        return end.solution * scale, (end.num_steps, residual)

    return one_member_at_a_time(iterate)


def _preconditioner(
    kernel: Kernel, x: Float[Array, "n d"], roots: Float[Array, "n 1"], width: int
) -> Callable[[Array], Array]:
    """v ↦ (I + F Fᵀ)⁻¹ v by Woodbury's identity, for the scaled features F of the samples."""
    require_memory(
        3 * len(x) * width * x.dtype.itemsize,
        f"The preconditioner for {len(x):,} samples",
        "Lower ConjugateGradient's max_rank.",
    )
    aim, size = exact_tolerance(x.dtype) / 4, min(pool_size(width), len(x))
    basis = select_landmarks(kernel, x, width, aim, pool_size=size)
    features = roots * map_rows(lambda rows: basis.features(kernel, rows), x, width)
    whitening = inverse_cholesky(add_to_diagonal(matmul(features.T, features), 1))

    def apply(vectors: Float[Array, "n m"]) -> Float[Array, "n m"]:
        inner = matmul(whitening, matmul(vectors.T, features).T)
        return vectors - matmul(features, matmul(whitening.T, inner))

    return apply
