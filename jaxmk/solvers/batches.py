"""Samples in the shapes that compiled code sees, and loops over their tiles."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from .._core.arrays import Data
from .._core.storable import Storable, with_fields
from .._core.tracing import only_if

Carry = TypeVar("Carry")

_PIECE_LENGTHS = (8, 1024, 65536)
_KEPT = "kept_for_gradient"


class Tile(NamedTuple):
    """Consecutive rows of a batch. Rows past its end repeat the last one, with weight 0."""

    x: Float[Array, "b d"]
    y: Float[Array, "b m"]
    weights: Float[Array, " b"]
    valid: Bool[Array, " b"]
    rows: Int[Array, " b"]


class Batch(Storable):
    """Samples, of which only the first `size` count. A Python integer means that all do."""

    x: Float[Data, "n d"]
    y: Float[Data, "n m"]
    weights: Float[Data, " n"] | None
    size: int | Int[Data, ""]

    def take(self, rows: Int[Array, " b"]) -> Tile:
        """The tile of the given rows."""
        valid = (rows >= 0) & (rows < self.size)
        inside = jnp.clip(rows, 0, jnp.maximum(self.size - 1, 0))

        def gather(array: Data) -> Array:
            return jnp.asarray(array).at[inside].get(mode="promise_in_bounds")

        weights = jnp.ones((), self.x.dtype) if self.weights is None else gather(self.weights)
        return Tile(gather(self.x), gather(self.y), jnp.where(valid, weights, 0), valid, rows)

    def part(self, start: int, stop: int) -> "Batch":
        """Rows `start` to `stop` of a batch without padding."""
        x, y, weights = jax.tree.map(lambda a: a[start:stop], (self.x, self.y, self.weights))
        return Batch(x, y, weights, len(x))

    def padded(self, num_rows: int) -> "Batch":
        """A copy of a concrete batch in `num_rows` rows, whose size is no longer static."""
        return jax.device_put(self._padded_part(0, len(self.x), num_rows))

    def pieces(self) -> Iterator["Batch"]:
        """A concrete batch in order, in pieces of a few shapes."""
        for start, stop, num_rows in piece_bounds(len(self.x), _PIECE_LENGTHS):
            yield self._padded_part(start, stop, num_rows)

    def _padded_part(self, start: int, stop: int, num_rows: int) -> "Batch":
        x, y = pad_rows(self.x[start:stop], num_rows), pad_rows(self.y[start:stop], num_rows)
        weights = None if self.weights is None else pad_rows(self.weights[start:stop], num_rows)
        return with_fields(self, x=x, y=y, weights=weights, size=np.int32(stop - start))


def inputs_only(x: Float[Data, "n d"]) -> Batch:
    """A batch without targets."""
    return Batch(x, x[:, :0], None, len(x))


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
    batch: Batch,
    tile_size: int,
) -> tuple[Carry, Float[Array, "n m"]]:
    """`lax.scan` over a batch's tiles, with one output for each target.

    Tiles are gathered on demand and recomputed for gradients, so scratch memory is one tile's.
    """
    num_rows, num_outputs = batch.y.shape
    offsets = jnp.arange(tile_size, dtype=jnp.int32)
    blank = jnp.zeros((tile_size, num_outputs), batch.y.dtype)

    def visit(carry: Carry, start: Int[Array, ""]) -> tuple[Carry, Array]:
        has_samples = isinstance(batch.size, int) or start < batch.size
        return only_if(
            has_samples, lambda: step(carry, batch.take(start + offsets)), (carry, blank)
        )

    if num_rows <= tile_size:
        carry, outputs = step(carry, batch.take(offsets))
        return carry, outputs[:num_rows]
    policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
    starts = jnp.arange(0, num_rows, tile_size, dtype=jnp.int32)
    remembering = jax.checkpoint(visit, policy=policy, prevent_cse=False)
    carry, outputs = jax.lax.scan(remembering, carry, starts)
    return carry, outputs.reshape(len(starts) * tile_size, num_outputs)[:num_rows]


def fold_tiles(
    step: Callable[[Carry, Tile], Carry], carry: Carry, batch: Batch, tile_size: int
) -> Carry:
    """`scan_tiles` without outputs."""
    return scan_tiles(lambda c, tile: (step(c, tile), tile.y), carry, batch, tile_size)[0]
