"""Products with a Gram matrix that is never held whole."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core import Data, Tree, only_if, platform, results_are_traced
from ..kernels import PairFunction
from .samples import pad_rows, piece_bounds
from .sizes import even_tile, round_up, rows_per_tile
from .tile_product import tile_product


def _stack_tiles(array: Array, length: int, padding: str) -> Array:
    missing = round_up(len(array), length) - len(array)
    padded = jnp.pad(array, ((0, missing), (0, 0)), mode=padding)
    return padded.reshape(len(padded) // length, length, array.shape[1])


def map_rows(function: Callable[[Array], Tree], points: Float[Array, "q d"], width: int) -> Tree:
    """A function of many points, applied in tiles small enough to meet `width` columns."""
    length = rows_per_tile(len(points), width)
    if len(points) <= length:
        return function(points)
    remembering = jax.checkpoint(function, prevent_cse=False)
    values = jax.lax.map(remembering, _stack_tiles(points, length, "edge"))
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[: len(points)], values)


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
    """K(points, centers) @ coefficients. Coefficients from row `size` on must be 0."""
    length = even_tile(len(centers), platform().tile_columns, 8)
    tiles = (
        jnp.arange(0, len(centers), length, dtype=jnp.int32),
        _stack_tiles(centers, length, "edge").mT,
        _stack_tiles(coefficients, length, "constant").mT,
    )

    def apply_to_rows(rows: Float[Array, "b d"]) -> Float[Array, "b m"]:
        zero = jnp.zeros((len(rows), coefficients.shape[1]), coefficients.dtype)
        if len(centers) <= length:
            return tile_product(kernel, rows, tiles[1][0], tiles[2][0])

        @partial(jax.checkpoint, prevent_cse=False)
        def product(start: Array, columns: Array, weights: Array) -> Array:
            in_use = size is None or start < size
            return only_if(in_use, lambda: tile_product(kernel, rows, columns, weights), zero)

        return jax.lax.scan(lambda total, tile: (total + product(*tile), None), zero, tiles)[0]

    return map_rows(apply_to_rows, points, length)
