"""Products with a Gram matrix that is never held whole."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_all
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    Tree,
    from_parts,
    in_parts,
    matmul,
    num_parts,
    only_if,
    platform,
    results_are_traced,
    row_sums,
)
from ..kernels import Gaussian, MatrixKernel, PairFunction, Separable, kernel_table
from .samples import TILE_MULTIPLE, even_tile, pad_rows, piece_bounds, round_up, rows_per_tile

_LEAST_DIMENSION_FOR_PRODUCTS = 4
_LARGEST_SQUARED_RADIUS = 100  # in lengthscales; an exponent is then off by about 1e-14 at most


def _stack_tiles(array: Array, length: int, padding: str) -> Array:
    """The rows as a stack of tiles of one length, padded by this mode of `jnp.pad`."""
    missing = round_up(len(array), length) - len(array)
    padded = jnp.pad(array, ((0, missing), (0, 0)), mode=padding)
    return padded.reshape(len(padded) // length, length, array.shape[1])


def map_rows(function: Callable[[Array], Tree], points: Float[Array, "q d"], width: int) -> Tree:
    """A function of many points, applied in tiles small enough to meet `width` columns.

    Sharded points stay on their devices, and so do the results.
    """

    def in_tiles(points: Array, width: int) -> Tree:
        length = rows_per_tile(len(points), width)
        if len(points) <= length:
            return function(points)
        remembering = jax.checkpoint(function, prevent_cse=False)
        tiles = jax.lax.map(remembering, _stack_tiles(points, length, "edge"))
        return from_parts(tiles, len(points))

    if (parts := num_parts(points, TILE_MULTIPLE)) == 1:
        return in_tiles(points, width)
    values = jax.vmap(partial(in_tiles, width=parts * width))(in_parts(points, points))
    return from_parts(values, len(points))


def map_pieces(
    function: Callable[..., Tree], operands: object, points: Float[Data, "q d"], width: int
) -> Tree:
    """A compiled `function(operands, points)`, whose results have a row for each point.

    Concrete points go in pieces of a few shapes, and give NumPy arrays.
    """
    if results_are_traced(operands, points) or not len(points):
        return function(operands, points)
    # Padding costs as much as points do, so long pieces pay only against few columns.
    tile = platform()
    lengths = (8, 1024, 64 * tile.tile_rows) if width <= tile.tile_columns else (8, tile.tile_rows)
    results = [
        function(operands, pad_rows(points[start:stop], length))
        for start, stop, length in piece_bounds(len(points), lengths)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(points)], *results)


def apply_kernel(
    kernel: PairFunction,
    points: Float[Array, "q d"],
    centers: Float[Array, "n d"],
    coefficients: Float[Array, "n m"],
    size: Int[Array, ""] | None = None,
) -> Float[Array, "q m"]:
    """K(points, centers) @ coefficients, one tile of kernel values at a time.

    Coefficients from row `size` on must be 0, and tiles that hold only those are skipped.
    """
    length = even_tile(len(centers), platform().tile_columns, 8)
    tiles = (
        jnp.arange(0, len(centers), length, dtype=jnp.int32),
        _stack_tiles(centers, length, "edge").mT,
        _stack_tiles(coefficients, length, "constant").mT,
    )

    def apply_to_rows(rows: Float[Array, "b d"]) -> Float[Array, "b m"]:
        zero = jnp.zeros((len(rows), coefficients.shape[1]), coefficients.dtype)
        if len(centers) <= length:
            return _tile_product(kernel, rows, tiles[1][0], tiles[2][0])

        @partial(jax.checkpoint, prevent_cse=False)
        def product(start: Array, columns: Array, weights: Array) -> Array:
            in_use = size is None or start < size
            return only_if(in_use, lambda: _tile_product(kernel, rows, columns, weights), zero)

        return jax.lax.scan(lambda total, tile: (total + product(*tile), None), zero, tiles)[0]

    return map_rows(apply_to_rows, points, length)


def _weighted_sum(table: Float[Array, "b t"], weights: Float[Array, "m t"]) -> Float[Array, "b m"]:
    """table @ weightsᵀ."""
    return row_sums(table, weights[0])[:, None] if len(weights) == 1 else matmul(table, weights.T)


def _gaussian_product(kernel: Gaussian, rows: Array, columns: Array, weights: Array) -> Array:
    """A Gaussian tile times weights, with |x − z|² = |x|² − 2x·z + |z|² where that is accurate.

    Expanding the square is twice as fast, but loses the digits of far-apart points. So it serves
    only tiles whose points lie within ten lengthscales of their centre.
    """
    scale, center = kernel._inverse_lengthscales(rows[0]), jax.lax.stop_gradient(rows.mean(axis=0))
    left, right = (rows - center[None]) * scale[None], (columns - center[:, None]) * scale[:, None]
    left_squares, right_squares = (left**2).sum(axis=1), (right**2).sum(axis=0)

    def by_products() -> Array:
        exponents = matmul(left, right) - left_squares[:, None] / 2 - right_squares[None] / 2
        return _weighted_sum(jnp.exp(exponents), weights)

    def by_differences() -> Array:
        return _weighted_sum(kernel_table(kernel, rows, columns), weights)

    is_close = jnp.maximum(left_squares.max(), right_squares.max()) <= _LARGEST_SQUARED_RADIUS
    branches = (
        jax.checkpoint(branch, prevent_cse=False) for branch in (by_products, by_differences)
    )
    return jax.lax.cond(unvmap_all(is_close), *branches)


def _tile_product(
    kernel: PairFunction,
    rows: Float[Array, "b d"],
    columns: Float[Array, "d t"],
    weights: Float[Array, "m t"],
) -> Float[Array, "b m"]:
    """K(rows, columns) @ weightsᵀ for one tile: the innermost loop of every exact solver."""
    if isinstance(kernel, Separable):
        plain = _tile_product(kernel.kernel, rows, columns, weights)
        return matmul(plain, kernel._coupling_as(rows.dtype))
    if isinstance(kernel, MatrixKernel):
        return (kernel_table(kernel, rows, columns) * weights.T[None, :, None, :]).sum(axis=(1, 3))
    is_wide = len(columns) >= _LEAST_DIMENSION_FOR_PRODUCTS and len(rows) >= 64
    products_pay = is_wide and rows.dtype == jnp.float64 and not platform().fuses_sums
    if type(kernel) is Gaussian and products_pay:
        return _gaussian_product(kernel, rows, columns, weights)
    return _weighted_sum(kernel_table(kernel, rows, columns), weights)
