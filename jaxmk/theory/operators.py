"""A kernel's integral operator under a weighted set of points."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    Square,
    as_float,
    as_rows,
    parameter,
    require_finite,
    require_memory,
    safe_sqrt,
    solve_positive,
)
from ..kernels import Kernel, kernel_table
from ..solvers import Expansion
from .arguments import require_scalar_kernel
from .spectral import Columns, apply_power, eigenpairs, negligible, resolved

# A batched function, or its values at the operator's points, of shape (n,) or (n, m).
Function: TypeAlias = Callable[[Any], Any] | ArrayLike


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
        self.kernel = require_scalar_kernel(kernel)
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
        return _effective_dimension(self, self._regularization(regularization))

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
        order = parameter(source_order, "source_order", at_least=0)
        return _source_norm(self, self._values(function), jnp.asarray(order, self.weights.dtype))

    def power(self, function: Function, source_order: ArrayLike) -> Expansion:
        """Tʳg: a target of order r, whose source norm is at most ‖g‖.

        The order 0 gives the function of least RKHS norm that is nearest to g at the points.
        """
        order = parameter(source_order, "source_order", at_least=0)
        values = self._values(function)
        return self._expansion(_power(self, values, jnp.asarray(order, self.weights.dtype)))

    def _values(self, function: Function) -> Array:
        values = function(self.points) if callable(function) else function
        values = as_float(values, "The function", self.weights.dtype)
        if values.ndim not in (1, 2) or len(values) != len(self.points):
            raise ValueError(
                f"The function needs one value or row for each of {len(self.points)} points, but "
                f"its values have shape {values.shape}."
            )
        require_finite(values, "The function")
        return jnp.asarray(values)

    def _regularization(self, value: ArrayLike) -> Array:
        return jnp.asarray(parameter(value, "regularization", above=0), self.weights.dtype)

    def _expansion(self, coefficients: Array) -> Expansion:
        return Expansion(self.kernel, self.points.reshape(len(self.points), -1), coefficients)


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
    matrix, roots = _symmetric_form(operator)
    values, vectors = eigenpairs(matrix)
    kept = resolved(values)
    inverses = jnp.where(kept, 1 / jnp.where(kept, values, 1), 0)
    return jnp.where(kept, values, 0), roots * vectors * inverses[None, :]


@eqx.filter_jit
def _effective_dimension(operator: IntegralOperator, regularization: Array) -> Array:
    values = _mercer(operator)[0]
    return jnp.sum(values / (values + regularization))


@eqx.filter_jit
def _ridge(operator: IntegralOperator, values: Array, regularization: Array) -> tuple[Array, Array]:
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
