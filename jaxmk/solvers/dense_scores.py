"""Held-out errors and the likelihood from the inverse of the whole matrix G + penalty · I."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core import Data, Scalar, Square, cholesky, matmul, solve_lower, solve_positive, strips

Operands = tuple[Array, ...]
Pair = tuple[Array, Array]

_LEAST_STRIP = 256


@jax.custom_jvp
def inverse(matrix: Square) -> tuple[Square, Float[Array, ""]]:
    """The inverse and the log-determinant of a symmetric matrix. NaN unless it is definite.

    Strips skip the zeros of the triangles, at a third of the work.
    """
    size, factor = len(matrix), cholesky(matrix)
    rows = []
    for start, stop in strips(size, _LEAST_STRIP):
        identity = jnp.eye(size - start, stop - start, dtype=matrix.dtype)
        rows.append(solve_lower(factor[start:, start:], identity).T)
    blocks = [[row] * len(rows) for row in rows]
    for i, j in itertools.combinations_with_replacement(range(len(rows)), 2):
        block = matmul(rows[i][:, -rows[j].shape[1] :], rows[j].T)
        blocks[j][i], blocks[i][j] = block.T, block
    return jnp.block(blocks), 2 * jnp.log(jnp.diag(factor)).sum()


@inverse.defjvp
def _inverse_jvp(primals: Operands, tangents: Operands) -> tuple[Pair, Pair]:
    result, log_determinant = inverse(*primals)
    changes = -matmul(matmul(result, tangents[0]), result), jnp.sum(result * tangents[0])
    return (result, log_determinant), changes


@jax.custom_jvp
def leave_one_out(matrix: Square, y: Float[Array, "n m"]) -> Scalar:
    """The mean of ((A y)_i / A_ii)², where A is the inverse of the matrix."""
    precision, _ = inverse(matrix)
    return jnp.mean((matmul(precision, y) / jnp.diag(precision)[:, None]) ** 2)


@leave_one_out.defjvp
def _leave_one_out_jvp(primals: Operands, tangents: Operands) -> tuple[Scalar, Scalar]:
    # Automatic differentiation would take two whole matrix products. This takes half of one.
    (matrix, y), (matrix_change, y_change) = primals, tangents
    precision, _ = inverse(matrix)
    coefficients, diagonal = matmul(precision, y), jnp.diag(precision)[:, None]
    errors = coefficients / diagonal
    by_y = matmul(precision, errors / diagonal)
    emphasis = jnp.sum(errors**2 / diagonal, axis=1)[None, :]
    change = jnp.sum(by_y * (y_change - matmul(matrix_change, coefficients)))
    for start, stop in strips(len(y), _LEAST_STRIP):
        slopes = matmul(precision[start:stop] * emphasis, precision[start:].T)
        is_mirrored = jnp.arange(start, len(y))[None, :] >= stop
        slopes = jnp.where(is_mirrored, 2 * slopes, slopes)
        change += jnp.sum(slopes * matrix_change[start:stop, start:])
    return jnp.mean(errors**2), 2 * change / y.size


def window_errors(
    matrix: Square, y: Float[Data, "n m"], starts: Int[Array, " k"], length: int
) -> Float[Array, "k length m"]:
    """The errors in each window of rows, of the fit to all other rows."""
    precision, _ = inverse(matrix)
    coefficients = matmul(precision, y)
    rows = starts[:, None] + jnp.arange(length, dtype=starts.dtype)[None, :]
    corners = precision[rows[:, :, None], rows[:, None, :]]
    return jax.vmap(solve_positive)(corners, coefficients[rows])


@jax.custom_jvp
def likelihood_terms(matrix: Square, y: Float[Array, "n m"]) -> tuple[Scalar, Scalar]:
    """Σ yᵀ matrix⁻¹ y over the outputs, and the log-determinant."""
    factor = cholesky(matrix)
    return jnp.sum(solve_lower(factor, y) ** 2), 2 * jnp.log(jnp.diag(factor)).sum()


@likelihood_terms.defjvp
def _likelihood_terms_jvp(primals: Operands, tangents: Operands) -> tuple[Pair, Pair]:
    (matrix, y), (matrix_change, y_change) = primals, tangents
    precision, log_determinant = inverse(matrix)
    coefficients = solve_positive(matrix, y)
    misfit_change = jnp.sum(coefficients * (2 * y_change - matmul(matrix_change, coefficients)))
    changes = misfit_change, jnp.sum(precision * matrix_change)
    return (jnp.sum(y * coefficients), log_determinant), changes
