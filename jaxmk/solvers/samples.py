"""Samples in the shapes that compiled code sees, and loops over their tiles.

XLA compiles a program for each shape. So concrete samples are padded to one of a few lengths, or
cut into *pieces* of a few lengths, and carry their true size as an operand. Inside a program they
are visited in *tiles*, which are small enough to stay in a CPU's cache. On a mesh of devices, a sum
over tiles is taken in each device's *part* of the rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from .._core import (
    Count,
    Data,
    in_parts,
    namespace,
    num_parts,
    only_if,
    platform,
)
from ..kernels import PairFunction, kernel_peaks

Carry = TypeVar("Carry")

TILE_MULTIPLE = 256  # of a tile's rows, and the fewest that make a device's part worth its while

_PIECE_LENGTHS = (8, 1024, 65536)
_KEPT = "kept_for_gradient"


class Tile(NamedTuple):
    """Consecutive samples. Rows past the end repeat the last one, with weight 0."""

    x: Float[Array, "b d"]
    y: Float[Array, "b m"]
    weights: Float[Array, " b"]
    valid: Bool[Array, " b"]
    rows: Int[Array, " b"]


class Samples(NamedTuple):
    """Checked samples in one floating dtype, one in each row.

    Attributes:
        x: The inputs, of shape (n, d).
        y: The targets, of shape (n, m).
        given_weights: Shape (n,), or None if each sample counts once.
        size: How many rows count. Only jaxmk's own solvers pad them, so elsewhere it is n.
    """

    x: Float[Data, "n d"]
    y: Float[Data, "n m"]
    given_weights: Float[Data, " n"] | None
    size: Count

    @property
    def weights(self) -> Float[Data, " n"]:
        """The weight of each row."""
        xp = namespace(self)
        counts = (xp.arange(len(self.x), dtype=np.int32) < self.size).astype(self.x.dtype)
        return counts if self.given_weights is None else counts * self.given_weights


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
    return even_tile(num_rows, longest, TILE_MULTIPLE)


def inputs_only(x: Float[Data, "n d"]) -> Samples:
    """Samples without targets."""
    return Samples(x, x[:, :0], None, len(x))


def take(samples: Samples, rows: Int[Array, " b"]) -> Tile:
    """The tile of the given rows. Rows outside the samples repeat an end, with weight 0."""
    x, y, weights, size = samples
    valid = (rows >= 0) & (rows < size)
    inside = jnp.clip(rows, 0, jnp.maximum(size - 1, 0))

    def gather(array: Data) -> Array:
        return jnp.asarray(array).at[inside].get(mode="promise_in_bounds")

    weights = jnp.ones((), x.dtype) if weights is None else gather(weights)
    return Tile(gather(x), gather(y), jnp.where(valid, weights, 0), valid, rows)


def rows_between(samples: Samples, start: int, stop: int) -> Samples:
    """A stretch of samples without padding."""
    x, y, weights, _ = samples
    x, y = x[start:stop], y[start:stop]
    return Samples(x, y, None if weights is None else weights[start:stop], len(x))


def skipped_if(condition: ArrayLike, samples: Samples) -> Samples:
    """The samples, or where the condition holds none of them, so that loops skip every tile."""
    return samples._replace(size=jnp.where(condition, 0, jnp.int32(samples.size)))


def padded(samples: Samples, num_rows: int) -> Samples:
    """A copy of concrete samples in `num_rows` rows, whose size is no longer static."""
    x, y, weights, size = samples
    weights = None if weights is None else pad_rows(weights, num_rows)
    return Samples(pad_rows(x, num_rows), pad_rows(y, num_rows), weights, np.int32(size))


def pieces(samples: Samples) -> Iterator[Samples]:
    """Concrete samples in order, in pieces of a few shapes."""
    if len(samples.x) == 1:
        yield samples
        return
    for start, stop, num_rows in piece_bounds(len(samples.x), _PIECE_LENGTHS):
        yield padded(rows_between(samples, start, stop), num_rows)


def count_distinct(x: Float[np.ndarray, "n d"], at_most: int) -> int:
    """The number of distinct rows, or `at_most` if there are more."""
    # Sorting rows is slow, and one column's first entries often settle it.
    if len(np.unique(x[: 2 * at_most, 0])) >= at_most:
        return at_most
    return min(len(np.unique(x, axis=0)), at_most)


def without_repeats(samples: Samples) -> Samples:
    """Concrete samples as one weighted row for each distinct input.

    Repeats make the Gram matrix singular, and the coefficients huge numbers that cancel.
    """
    x, y, weights = np.asarray(samples.x), np.asarray(samples.y), np.asarray(samples.weights)
    distinct, group = np.unique(x, axis=0, return_inverse=True)
    if len(distinct) == len(x):
        return samples
    totals = np.bincount(group.ravel(), weights)
    sums = np.stack([np.bincount(group.ravel(), weights * column) for column in y.T], 1)
    means = sums / np.where(totals > 0, totals, 1)[:, None]
    return Samples(distinct, means.astype(x.dtype), totals.astype(x.dtype), len(distinct))


def zero_padded(array: Data, num_rows: int) -> np.ndarray:
    """A copy with further rows of 0."""
    rows = np.asarray(array)
    return np.pad(rows, [(0, num_rows - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def piece_bounds(size: int, lengths: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """The start, stop and padded length of each piece of `size` rows.

    The length is the first of `lengths` that needs at most four pieces, or else the last.
    """
    length = next((length for length in lengths if size <= 4 * length), lengths[-1])
    for start in range(0, size, length):
        yield start, min(start + length, size), length


def pad_rows(array: Data, num_rows: int) -> np.ndarray:
    """A copy that repeats the last row, which keeps padding inside the kernel's domain."""
    rows = np.asarray(array)
    padded = np.empty((num_rows, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    padded[len(rows) :] = rows[-1]
    return padded


def keep_for_gradient(values: Array) -> Array:
    """Mark a small, costly result in a tile, which the backward pass then does not recompute."""
    return checkpoint_name(values, _KEPT)


def scan_tiles(
    step: Callable[[Carry, Tile], tuple[Carry, Float[Array, "b m"]]],
    carry: Carry,
    samples: Samples,
    tile_size: int,
) -> tuple[Carry, Float[Array, "n m"]]:
    """`lax.scan` over the tiles of some samples, with one output for each target.

    Tiles are gathered on demand and recomputed for gradients, so scratch memory is one tile's.
    Empty ones are skipped by a `cond`, which unlike a loop of traced length has a reverse mode.
    """
    num_rows, num_outputs = samples.y.shape
    offsets = jnp.arange(tile_size, dtype=jnp.int32)
    blank = jnp.zeros((tile_size, num_outputs), samples.y.dtype)

    def visit(carry: Carry, start: Int[Array, ""]) -> tuple[Carry, Array]:
        has_samples = isinstance(samples.size, int) or start < samples.size
        return only_if(
            has_samples, lambda: step(carry, take(samples, start + offsets)), (carry, blank)
        )

    if num_rows <= tile_size:
        carry, outputs = step(carry, take(samples, offsets))
        return carry, outputs[:num_rows]
    policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
    starts = jnp.arange(0, num_rows, tile_size, dtype=jnp.int32)
    remembering = jax.checkpoint(visit, policy=policy, prevent_cse=False)
    carry, outputs = jax.lax.scan(remembering, carry, starts)
    return carry, outputs.reshape(len(starts) * tile_size, num_outputs)[:num_rows]


def fold_tiles(
    step: Callable[[Carry, Tile], Carry], carry: Carry, samples: Samples, tile_size: int
) -> Carry:
    """The carry after `step(carry, tile)` has visited each tile of the samples, in order."""
    return scan_tiles(lambda c, tile: (step(c, tile), tile.y), carry, samples, tile_size)[0]


def reduce_tiles(
    step: Callable[[Carry, Tile], Carry],
    start: Carry,
    samples: Samples,
    tile_size: int,
    merge: Callable[[Carry], Carry],
) -> Carry:
    """`fold_tiles` where order does not matter, so that sharded rows stay on their devices.

    Each device folds its own part from `start`, and `merge` reduces the leading axis of their
    results: the one collective of the pass. Tiles begin at multiples of 256 rows, as on one device.
    """
    parts = num_parts(samples.x, TILE_MULTIPLE)
    if parts == 1:
        return fold_tiles(step, start, samples, tile_size)
    arrays = jax.tree.map(lambda array: in_parts(array, samples.x), samples[:3])
    length = arrays[0].shape[1]
    reach = length + TILE_MULTIPLE - 1
    tile_size = even_tile(reach, max(tile_size // parts, TILE_MULTIPLE), TILE_MULTIPLE)
    offsets = jnp.arange(0, round_up(reach, tile_size), dtype=jnp.int32).reshape(-1, tile_size)

    def fold_part(first: Array, x: Array, y: Array, weights: Array | None) -> Carry:
        part = Samples(x, y, weights, jnp.clip(jnp.int32(samples.size) - first, 0, length))

        def visit(carry: Carry, offsets: Array) -> tuple[Carry, None]:
            rows = first - first % TILE_MULTIPLE + offsets
            tile = take(part, rows - first)._replace(rows=rows)
            return only_if(samples.size > 0, lambda: step(carry, tile), carry), None

        return jax.lax.scan(jax.checkpoint(visit, prevent_cse=False), start, offsets)[0]

    firsts = length * jnp.arange(parts, dtype=jnp.int32)
    return merge(jax.vmap(fold_part)(firsts, *arrays))


def sum_over_samples(
    term: Callable[[Array, Array], Array], samples: Samples, width: int, shape: tuple[int, ...] = ()
) -> Array:
    """Σ_i term(x, y)[i], where the term takes a tile and gives `shape` for each of its rows."""

    def add(total: Array, tile: Tile) -> Array:
        valid = tile.valid.reshape(-1, *(1 for _ in shape))
        return total + jnp.where(valid, term(tile.x, tile.y), 0).sum(axis=0)

    start = jnp.zeros(shape, samples.x.dtype)
    return fold_tiles(add, start, samples, rows_per_tile(len(samples.x), width))


def is_invalid(kernel: PairFunction, samples: Samples) -> Bool[Array, ""]:
    """Whether a sample, a weight or K(x, x) is not finite, or a weight is negative."""

    def check(valid: Array, tile: Tile) -> Array:
        for values in tile.x, tile.y, tile.weights, kernel_peaks(kernel, tile.x):
            valid &= jnp.isfinite(values).all()
        return valid & (tile.weights >= 0).all()

    length = rows_per_tile(len(samples.x), 1)
    return ~reduce_tiles(check, jnp.bool(True), samples, length, jnp.all)


@jax.custom_jvp
def differentiable_at_zero(weights: Float[Array, " n"]) -> Float[Array, " n"]:
    """The weights. Under differentiation a 0 becomes negligible, so that its root has a slope."""
    return weights


@differentiable_at_zero.defjvp
def _weights_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The identity's rule, but with each 0 among the values raised to eps² of the largest."""
    (weights,) = primals
    tiny = jnp.finfo(weights.dtype).eps ** 2 * jax.lax.stop_gradient(weights).max()
    return weights + jnp.where(weights == 0, tiny, 0), tangents[0]
