"""Tile lengths, and the few shapes that concrete data are padded to."""

from .._core import platform


def round_up(size: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


def padded_size(size: int, least: int, steps_per_doubling: int = 1) -> int:
    """The next size on a geometric ladder, so that nearby sizes share one compilation."""
    if size <= least:
        return least
    power_below = 1 << ((size - 1).bit_length() - 1)
    return round_up(size, max(power_below // steps_per_doubling, 1))


def dense_size(num_rows: int) -> int:
    """The padded size of a dense system. Large ones cost more to pad than to compile."""
    return num_rows if num_rows > 4096 else padded_size(num_rows, 256, steps_per_doubling=8)


def even_tile(size: int, longest: int, multiple: int) -> int:
    """The length of equal tiles, of about `longest` at most, that cover `size` rows."""
    if size <= multiple:
        return size
    num_tiles = -(-size // longest)
    return round_up(-(-size // num_tiles), multiple)


def rows_per_tile(num_rows: int, width: int) -> int:
    """How many rows to take at once against `width` columns: a multiple of 256, or all."""
    rows, columns = platform().tile_rows, platform().tile_columns
    longest = min(max(rows * columns // width, rows), 64 * rows)
    return even_tile(num_rows, longest, 256)
