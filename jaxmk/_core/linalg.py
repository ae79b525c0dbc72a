"""Matrix products and factorisations that stay accurate on GPUs and safe under `vmap(grad(...))`.

Batched LAPACK calls inside one compiled program can wait on each other for ever when there are
few cores. So on CPUs factorisations run one batch member at a time, and their derivatives are
matrix products.
"""

import itertools
from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .arrays import Data
from .platforms import platform
from .sharding import sequential_vmap
from .tracing import only_if

Operands = ParamSpec("Operands")
Result = TypeVar("Result")
Scalar = Float[Array, ""]
Square = Float[Array, "n n"]


def matmul(left: Data, right: Data) -> Array:
    """`left @ right` in full precision. By default, GPUs round float32 factors to 10 bits."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def largest(values: Array, axis: int | None = None) -> Array:
    """The maximum with NaN counted as inf, so that it fails a later comparison with a limit."""
    xp = np if isinstance(values, np.ndarray) else jnp
    return xp.where(xp.isnan(values), np.inf, values).max(axis)


def strips(size: int, least: int, most: int = 4) -> list[tuple[int, int]]:
    """The ends of up to `most` strips of rows. XLA has no product that skips a triangle's zeros."""
    number = min(max(size // least, 1), most)
    return list(itertools.pairwise(size * index // number for index in range(number + 1)))


def gram_of_rows(rows: Float[Array, "n k"]) -> Square:
    """rows @ rowsᵀ, in up to 40% fewer operations."""
    ends = strips(len(rows), 80)
    if len(ends) == 1:
        return matmul(rows, rows.T)
    parts = [matmul(rows[start:stop], rows[:stop].T) for start, stop in ends]
    lower = jnp.tril(
        jnp.vstack([jnp.pad(part, ((0, 0), (0, len(rows) - part.shape[1]))) for part in parts])
    )
    return lower + jnp.tril(lower, -1).T


def row_sums(values: Float[Array, "n k"], weights: Float[Array, " k"] | None = None) -> Array:
    """Σ_j values[:, j] · weights[j]. CPUs do not vectorise the plain sum."""
    weights = jnp.ones(values.shape[1], values.dtype) if weights is None else weights
    return (
        (values * weights[None]).sum(axis=1) if platform().fuses_sums else matmul(values, weights)
    )


def _factorization(function: Callable[Operands, Result]) -> Callable[Operands, Result]:
    one_at_a_time = sequential_vmap(function)

    @wraps(function)
    def call(*arrays: Operands.args, **named: Operands.kwargs) -> Result:
        return (function if platform().batches_factorizations else one_at_a_time)(*arrays, **named)

    return call


def safe_sqrt(value: Float[Data, "*shape"]) -> Float[Array, "*shape"]:
    """The square root of the positive part, with derivative 0 at 0, where `sqrt` gives NaN."""
    vanishes = value <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, value)))


@_factorization
def cholesky(matrix: Square) -> Square:
    """The lower factor of a symmetric matrix, NaN unless it is definite. Not differentiable."""
    # LAPACK is column-major, and for a symmetric matrix the transpose saves a reordering.
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


@_factorization
def solve_lower(factor: Square, right: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """L⁻¹ right for a lower triangular L. Not differentiable."""
    return jax.scipy.linalg.solve_triangular(factor, right, lower=True)


@_factorization
def solve_factored(factor: Square, right: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """(L Lᵀ)⁻¹ right for a lower triangular L. Not differentiable."""
    return jax.scipy.linalg.cho_solve((factor, True), right)


@jax.custom_jvp
def inverse_cholesky(matrix: Square) -> Square:
    """W = L⁻¹ where matrix = L Lᵀ, so that the inverse is WᵀW. NaN unless it is definite."""
    return solve_lower(cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype))


@inverse_cholesky.defjvp
def _inverse_cholesky_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    whitening = inverse_cholesky(*primals)
    return whitening, whitening_tangent(whitening, tangents[0])


def whitening_tangent(whitening: Square, matrix_tangent: Square) -> Square:
    """How W = L⁻¹ changes with the matrix L Lᵀ."""
    change = matmul(matmul(whitening, matrix_tangent), whitening.T)
    lower_half = jnp.tril(change) - jnp.diag(jnp.diag(change)) / 2
    return -matmul(lower_half, whitening)


def solve_positive(
    matrix: Square, right: Float[Array, "n m"], is_singular: ArrayLike = False
) -> Float[Array, "n m"]:
    """matrix⁻¹ right for a symmetric matrix, and NaN unless it is positive definite.

    Where `is_singular`, it is the least-squares solution of least norm instead.
    """
    fixed = jax.lax.stop_gradient(matrix)
    factor = cholesky(fixed)

    def solve(_: object, vectors: Array) -> Array:
        regular = solve_factored(factor, vectors)
        return only_if(is_singular, lambda: _pseudo_solve(fixed, vectors), regular)

    return jax.lax.custom_linear_solve(partial(matmul, matrix), right, solve, symmetric=True)


def _pseudo_solve(matrix: Square, right: Float[Array, "n m"]) -> Float[Array, "n m"]:
    values, vectors = eigh(matrix)
    rank_bound = jnp.count_nonzero(jnp.diag(matrix)).astype(matrix.dtype)
    kept = values > jnp.maximum(rank_bound, 8) * jnp.finfo(matrix.dtype).eps * values[-1]
    inverse = jnp.where(kept, 1 / jnp.where(kept, values, 1), 0)
    return matmul(vectors, inverse[:, None] * matmul(vectors.T, right))


@_factorization
def eigh(matrix: Square) -> tuple[Float[Array, " n"], Square]:
    """Ascending eigenvalues, and eigenvectors, of a symmetric matrix. Not differentiable."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


def log_determinant_of(whitening: Square) -> Float[Array, ""]:
    """ln det(L Lᵀ) from W = L⁻¹."""
    return -2 * jnp.log(jnp.diag(whitening)).sum()


def add_to_diagonal(matrix: Square, shift: ArrayLike) -> Square:
    """matrix + shift · I, in a form that fuses with whatever computes the matrix."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + shift, matrix)
