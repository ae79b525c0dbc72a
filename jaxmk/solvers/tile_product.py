"""One tile of a Gram matrix times coefficients: the innermost loop of every exact solver."""

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_all
from jaxtyping import Array, Float

from .._core import matmul, platform, row_sums
from ..kernels import Gaussian, MatrixKernel, PairFunction, Separable, kernel_table

_LEAST_DIMENSION_FOR_PRODUCTS = 4
_LARGEST_SQUARED_REACH = 100  # in lengthscales; an exponent is then off by about 1e-14 at most


def _weighted_sum(table: Float[Array, "b t"], weights: Float[Array, "m t"]) -> Float[Array, "b m"]:
    return row_sums(table, weights[0])[:, None] if len(weights) == 1 else matmul(table, weights.T)


def _gaussian_product(kernel: Gaussian, rows: Array, columns: Array, weights: Array) -> Array:
    """Distances from a matrix product, twice as fast, if the points are close enough for that."""
    scale, center = kernel._inverse_lengthscales(rows[0]), jax.lax.stop_gradient(rows.mean(axis=0))
    left, right = (rows - center[None]) * scale[None], (columns - center[:, None]) * scale[:, None]
    left_squares, right_squares = (left**2).sum(axis=1), (right**2).sum(axis=0)

    def by_products() -> Array:
        exponents = matmul(left, right) - left_squares[:, None] / 2 - right_squares[None] / 2
        return _weighted_sum(jnp.exp(exponents), weights)

    def by_differences() -> Array:
        return _weighted_sum(kernel_table(kernel, rows, columns), weights)

    is_close = jnp.maximum(left_squares.max(), right_squares.max()) <= _LARGEST_SQUARED_REACH
    branches = (
        jax.checkpoint(branch, prevent_cse=False) for branch in (by_products, by_differences)
    )
    return jax.lax.cond(unvmap_all(is_close), *branches)


def tile_product(
    kernel: PairFunction,
    rows: Float[Array, "b d"],
    columns: Float[Array, "d t"],
    weights: Float[Array, "m t"],
) -> Float[Array, "b m"]:
    """K(rows, columns) @ weightsᵀ."""
    if isinstance(kernel, Separable):
        plain = tile_product(kernel.kernel, rows, columns, weights)
        return matmul(plain, kernel._coupling_as(rows.dtype))
    if isinstance(kernel, MatrixKernel):
        return (kernel_table(kernel, rows, columns) * weights.T[None, :, None, :]).sum(axis=(1, 3))
    is_wide = len(columns) >= _LEAST_DIMENSION_FOR_PRODUCTS and len(rows) >= 64
    products_pay = is_wide and rows.dtype == jnp.float64 and not platform().fuses_sums
    if type(kernel) is Gaussian and products_pay:
        return _gaussian_product(kernel, rows, columns, weights)
    return _weighted_sum(kernel_table(kernel, rows, columns), weights)
