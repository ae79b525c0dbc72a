"""Eigenvalues and powers of a positive semi-definite matrix, with safe derivatives."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core import Square, eigh, matmul

Values = Float[Array, " n"]
Columns = Float[Array, "n m"]


def resolved(values: Values) -> Bool[Array, " n"]:
    """Which eigenvalues stand clear of rounding error."""
    return values > 4 * len(values) * jnp.finfo(values.dtype).eps * jnp.max(values)


def _differences(values: Values) -> tuple[Square, Bool[Array, "n n"]]:
    """σ_j − σ_i with 1 in place of a tie, and where the ties are."""
    gaps = values[None, :] - values[:, None]
    size = jnp.abs(values[None, :]) + jnp.abs(values[:, None])
    tied = jnp.abs(gaps) <= jnp.finfo(values.dtype).eps ** 0.5 * size
    return jnp.where(tied, 1, gaps), tied


@jax.custom_jvp
def eigenpairs(matrix: Square) -> tuple[Values, Square]:
    """Descending eigenvalues and their vectors. Vectors do not turn within a tied eigenspace."""
    values, vectors = eigh(matrix)
    return values[::-1], vectors[:, ::-1]


@eigenpairs.defjvp
def _eigenpairs_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[tuple, tuple]:
    values, vectors = eigenpairs(*primals)
    change = matmul(vectors.T, matmul(tangents[0], vectors))
    gaps, tied = _differences(values)
    turn = matmul(vectors, jnp.where(tied, 0, change / gaps))
    return (values, vectors), (jnp.diag(change), turn)


def _powers(values: Values, exponent: Array) -> tuple[Values, Values]:
    """The eigenvalues with 1 in place of the unresolved ones, and their powers with 0 there."""
    kept = resolved(values)
    safe = jnp.where(kept, values, 1)
    return safe, jnp.where(kept, safe**exponent, 0)


@jax.custom_jvp
def apply_power(matrix: Square, exponent: Array, columns: Columns) -> Columns:
    """matrix^exponent @ columns on the matrix's range. Exponent 0 projects on that range."""
    values, vectors = eigenpairs(matrix)
    return matmul(vectors, _powers(values, exponent)[1][:, None] * matmul(vectors.T, columns))


@apply_power.defjvp
def _apply_power_jvp(primals: tuple, tangents: tuple) -> tuple[Columns, Columns]:
    # Divided differences stay right at tied eigenvalues, where eigenvectors have no derivative.
    (matrix, exponent, columns), (matrix_dot, exponent_dot, columns_dot) = primals, tangents
    values, vectors = eigenpairs(matrix)
    safe, powers = _powers(values, exponent)
    gaps, tied = _differences(jnp.where(resolved(values), values, 0))
    slopes = (powers[None, :] - powers[:, None]) / gaps
    slopes = jnp.where(tied, (exponent * powers / safe)[:, None], slopes)
    rotated = matmul(vectors.T, columns)
    change = (
        matmul(slopes * matmul(vectors.T, matmul(matrix_dot, vectors)), rotated)
        + exponent_dot * (powers * jnp.log(safe))[:, None] * rotated
        + powers[:, None] * matmul(vectors.T, columns_dot)
    )
    return matmul(vectors, powers[:, None] * rotated), matmul(vectors, change)


def negligible(residual: Array, reference: Array) -> Bool[Array, ""]:
    """Whether a residual is within what rounding leaves after a solve with a singular matrix."""
    tolerance = 10 * jnp.finfo(reference.dtype).eps ** 0.5
    return jnp.all(jnp.abs(residual) <= tolerance * jnp.max(jnp.abs(reference)))
