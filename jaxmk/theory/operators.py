"""A kernel's integral operator under a weighted set of points.

Its spectral functions rest on eigenvalues and powers of a positive semi-definite matrix, whose
derivatives here stay finite where eigenvalues coincide.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core import (
    Square,
    as_float,
    as_rows,
    eigh,
    matmul,
    parameter,
    require_finite,
    require_memory,
    safe_sqrt,
    solve_positive,
)
from ..kernels import Kernel, kernel_table, require_kernel
from ..solvers import Expansion

# A batched function, or its values at the operator's points, of shape (n,) or (n, m).
Function: TypeAlias = Callable[[Any], Any] | ArrayLike
Values = Float[Array, " n"]
Columns = Float[Array, "n m"]


class IntegralOperator(eqx.Module):
    """T f = Σ_i weights[i] f(points[i]) K(points[i], ·).

    Its methods take a function f as a batched callable, or as its values at the points, of shape
    (n,) or (n, m). Eigenvalues within rounding error of 0 count as 0.

    Args:
        kernel: K.
        points: Shape (n,) or (n, d): a finite chain's states, quadrature nodes or samples.
        weights: Shape (n,), none negative. The default is 1/n each.

    Examples:
        >>> operator = mk.theory.IntegralOperator(mk.kernels.Linear(1.0), [-0.5, 0.5])
        >>> operator.eigenpairs()[0].round(6).tolist()
        [1.0, 0.25]
        >>> round(float(operator.source_norm(lambda x: x, source_order=1.0)), 6)
        2.0
    """

    kernel: Kernel
    points: Float[Array, "n ..."]
    weights: Float[Array, " n"]

    def __init__(self, kernel: Kernel, points: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.kernel = require_kernel(kernel)
        nodes = as_float(points, "points")
        rows = as_rows(nodes, "points")
        require_finite(rows, "points")
        kernel.check_domain(rows)
        if len(rows) == 0:
            raise ValueError("points is empty. An operator needs at least one point.")
        masses = np.full(len(rows), 1 / len(rows)) if weights is None else weights
        masses = parameter(masses, "weights", at_least=0, max_ndim=1)
        if masses.shape != (len(rows),):
            raise ValueError(f"weights must have shape ({len(rows)},), but has {masses.shape}.")
        self.points, self.weights = jnp.asarray(nodes), jnp.asarray(masses, rows.dtype)

    def __call__(self, function: Function) -> Expansion:
        """T f."""
        values = self._values(function)
        weights = self.weights if values.ndim == 1 else self.weights[:, None]
        return self._expansion(weights * values)

    def eigenpairs(self) -> tuple[Float[Array, " n"], Expansion]:
        """Mercer's eigenvalues, descending, and eigenfunctions, as one function of n outputs.

        The eigenfunctions are orthonormal under the weights, and 0 where the eigenvalue is.
        """
        values, coefficients = _mercer(self)
        return values, self._expansion(coefficients)

    def effective_dimension(self, regularization: ArrayLike) -> Float[Array, ""]:
        """𝒩(λ) = Σ σ / (σ + λ) over the eigenvalues σ."""
        values = _mercer(self)[0]
        return jnp.sum(values / (values + self._regularization(regularization)))

    def regularized_target(self, function: Function, regularization: ArrayLike) -> Expansion:
        """f_λ = (T + λ)⁻¹ T f: ridge regression with unlimited data."""
        values = self._values(function)
        return self._expansion(_ridge(self, values, self._regularization(regularization))[0])

    def regularization_error(
        self, function: Function, regularization: ArrayLike
    ) -> Float[Array, ""]:
        """D(λ) = min_h ‖h − f‖² + λ ‖h‖²_K, with the first norm under the weights."""
        return _ridge(self, self._values(function), self._regularization(regularization))[1]

    def source_norm(self, function: Function, source_order: ArrayLike) -> Float[Array, ""]:
        """The least ‖g‖ with f = Tʳg at the points, or inf if there is no such g.

        The order r = ½ gives the RKHS norm.
        """
        return _source_norm(self, self._values(function), self._order(source_order))

    def power(self, function: Function, source_order: ArrayLike) -> Expansion:
        """Tʳg: a target of order r, whose source norm is at most ‖g‖.

        The order 0 gives the function of least RKHS norm that is nearest to g at the points.
        """
        return self._expansion(_power(self, self._values(function), self._order(source_order)))

    def _values(self, function: Function) -> Array:
        return function_values(function, self.points, "The function")

    def _regularization(self, value: ArrayLike) -> Array:
        return jnp.asarray(parameter(value, "regularization", above=0), self.weights.dtype)

    def _order(self, value: ArrayLike) -> Array:
        return jnp.asarray(parameter(value, "source_order", at_least=0), self.weights.dtype)

    def _expansion(self, coefficients: Array) -> Expansion:
        return Expansion(self.kernel, self.points.reshape(len(self.points), -1), coefficients)


def function_values(function: Function, points: Array, name: str) -> Float[Array, "n ..."]:
    """The checked values of a function at n points, of shape (n,) or (n, m)."""
    values = as_float(function(points) if callable(function) else function, name, points.dtype)
    if values.ndim not in (1, 2) or len(values) != len(points):
        raise ValueError(
            f"{name} needs one value or row for each of {len(points)} points, but its values have "
            f"shape {values.shape}. A function of one point can be batched with jax.vmap."
        )
    require_finite(values, name)
    return jnp.asarray(values)


def gram_matrix(kernel: Kernel, points: Array) -> Square:
    """The unchecked Gram matrix of points of shape (n,) or (n, d)."""
    rows = points.reshape(len(points), -1)
    what = f"The dense Gram matrix of {len(rows):,} points"
    require_memory(3 * rows.dtype.itemsize * len(rows) ** 2, what, "Use fewer states or points.")
    return kernel_table(kernel, rows, rows.T)


def _symmetric_form(operator: IntegralOperator) -> tuple[Square, Columns]:
    """W^½ G W^½, which has the operator's eigenvalues, and the column of √weights."""
    roots = safe_sqrt(operator.weights)[:, None]
    return roots * gram_matrix(operator.kernel, operator.points) * roots.T, roots


@eqx.filter_jit
def _mercer(operator: IntegralOperator) -> tuple[Array, Square]:
    """The eigenvalues, and in each column the coefficients of an eigenfunction."""
    matrix, roots = _symmetric_form(operator)
    values, vectors = eigenpairs(matrix)
    kept = _resolved(values)
    inverses = jnp.where(kept, 1 / jnp.where(kept, values, 1), 0)
    return jnp.where(kept, values, 0), roots * vectors * inverses[None, :]


@eqx.filter_jit
def _ridge(operator: IntegralOperator, values: Array, regularization: Array) -> tuple[Array, Array]:
    """The coefficients of (T + λ)⁻¹ T f, and the regularization error D(λ)."""
    matrix, roots = _symmetric_form(operator)
    scaled = roots * values.reshape(len(values), -1)
    shifted = matrix + regularization * jnp.eye(len(matrix), dtype=matrix.dtype)
    solution = solve_positive(shifted, scaled)
    solution = eqx.error_if(
        solution,
        jnp.isnan(solution).any(),
        "regularization is below the rounding error of the Gram matrix. Raise it, or use float64.",
    )
    return (roots * solution).reshape(values.shape), regularization * jnp.sum(scaled * solution)


@eqx.filter_jit
def _power(operator: IntegralOperator, values: Array, order: Array) -> Array:
    matrix, roots = _symmetric_form(operator)
    scaled = roots * values.reshape(len(values), -1)
    return (roots * apply_power(matrix, order - 1, scaled)).reshape(values.shape)


@eqx.filter_jit
def _source_norm(operator: IntegralOperator, values: Array, order: Array) -> Array:
    matrix, roots = _symmetric_form(operator)
    scaled = roots * values.reshape(len(values), -1)
    in_range = negligible(apply_power(matrix, jnp.zeros_like(order), scaled) - scaled, scaled)
    return jnp.where(
        in_range, safe_sqrt(jnp.sum(apply_power(matrix, -order, scaled) ** 2)), jnp.inf
    )


def _resolved(values: Values) -> Bool[Array, " n"]:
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
    kept = _resolved(values)
    safe = jnp.where(kept, values, 1)
    return safe, jnp.where(kept, safe**exponent, 0)


@jax.custom_jvp
def apply_power(matrix: Square, exponent: Array, columns: Columns) -> Columns:
    """matrix^exponent @ columns on the matrix's range. Exponent 0 projects on that range."""
    values, vectors = eigenpairs(matrix)
    return matmul(vectors, _powers(values, exponent)[1][:, None] * matmul(vectors.T, columns))


@apply_power.defjvp
def _apply_power_jvp(primals: tuple, tangents: tuple) -> tuple[Columns, Columns]:
    # Divided differences (the Daleckii-Krein formula) stay right at tied eigenvalues, where
    # eigenvectors have no derivative.
    (matrix, exponent, columns), (matrix_dot, exponent_dot, columns_dot) = primals, tangents
    values, vectors = eigenpairs(matrix)
    safe, powers = _powers(values, exponent)
    gaps, tied = _differences(jnp.where(_resolved(values), values, 0))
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
