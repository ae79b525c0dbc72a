"""Products with a Gram matrix that is never held whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.arrays import Data
from .._core.tracing import only_if, results_are_traced
from ..kernels.base import PairFunction
from .batches import pad_rows, piece_bounds
from .sizes import even_tile, round_up, rows_per_tile, tile_sizes
from .tile_product import tile_product


def _stack_tiles(array: Array, length: int, padding: str) -> Array:
    missing = round_up(len(array), length) - len(array)
    padded = jnp.pad(array, ((0, missing), (0, 0)), mode=padding)
    return padded.reshape(len(padded) // length, length, array.shape[1])


def map_rows(
    function: Callable[[Array], Array], points: Float[Array, "q d"], width: int
) -> Float[Array, "q ..."]:
    """A function of many points, applied in tiles small enough to meet `width` columns."""
    length = rows_per_tile(len(points), width)
    if len(points) <= length:
        return function(points)
    remembering = jax.checkpoint(function, prevent_cse=False)
    values = jax.lax.map(remembering, _stack_tiles(points, length, "edge"))
    return values.reshape(-1, *values.shape[2:])[: len(points)]


def map_pieces(
    function: Callable[..., Array], operands: Any, points: Float[Data, "q d"], width: int
) -> Array:
    """A compiled `function(operands, points)`, on concrete points in pieces of a few shapes."""
    if results_are_traced(operands, points) or not len(points):
        return function(operands, points)
    # Padding costs as much as points do, so long pieces pay only against few columns.
    lengths = (8, 1024, 16384) if width <= 1024 else (8, 256)
    values = []
    for start, stop, length in piece_bounds(len(points), lengths):
        piece = function(operands, pad_rows(points[start:stop], length))
        values.append(np.asarray(piece)[: stop - start])
    return jax.device_put(np.concatenate(values))


def apply_kernel(
    kernel: PairFunction,
    points: Float[Array, "q d"],
    centers: Float[Array, "n d"],
    coefficients: Float[Array, "n m"],
    size: Int[Array, ""] | None = None,
) -> Float[Array, "q m"]:
    """K(points, centers) @ coefficients. Coefficients from row `size` on must be 0."""
    length = even_tile(len(centers), tile_sizes().columns, 8)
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
