"""Tile sizes for each platform, and the few shapes that concrete data are padded to."""

from typing import NamedTuple

import jax


class TileSizes(NamedTuple):
    """A tile of kernel values stays in a CPU's cache, or fills a GPU."""

    rows: int
    columns: int


def tile_sizes() -> TileSizes:
    """The tile for the default platform."""
    return TileSizes(256, 1024) if jax.default_backend() == "cpu" else TileSizes(1024, 16384)


def round_up(size: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


def padded_size(size: int, least: int, steps_per_doubling: int = 1) -> int:
    """The next size on a geometric ladder, so that nearby sizes share one compilation."""
    if size <= least:
        return least
    power_below = 1 << ((size - 1).bit_length() - 1)
    return round_up(size, max(power_below // steps_per_doubling, 1))


def even_tile(size: int, longest: int, multiple: int) -> int:
    """The length of equal tiles, of about `longest` at most, that cover `size` rows."""
    if size <= multiple:
        return size
    num_tiles = -(-size // longest)
    return round_up(-(-size // num_tiles), multiple)


def rows_per_tile(num_rows: int, width: int) -> int:
    """How many rows to take at once against `width` columns: a multiple of 256, or all."""
    tile = tile_sizes()
    longest = min(max(tile.rows * tile.columns // width, tile.rows), 64 * tile.rows)
    return even_tile(num_rows, longest, 256)
