"""Cyclic reduction of a chain whose jumps stay within a narrow band. It never subtracts.

The states are cut into blocks as long as the band is wide. Censoring every second block leaves a
chain of the same form and half the length, so each level is a few batched matrix products.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from .graphs import Graph, Rows, Vector, sources

Blocks: TypeAlias = Float[np.ndarray, "m b k"]


class Level(NamedTuple):
    """The odd blocks of one level: the visits within each, and its moves to and from the even."""

    visits: Blocks
    to_previous: Blocks
    to_next: Blocks
    from_previous: Blocks
    from_next: Blocks

    def transposed(self) -> "Level":
        parts = self.visits, self.from_previous, self.from_next, self.to_previous, self.to_next
        return Level(*(part.swapaxes(1, 2) for part in parts))


class CyclicReduction:
    """The factors of I − Q, for jumps Q whose rows lack `leaks`, with the states at `places`."""

    def __init__(self, jumps: Graph, leaks: Vector, places: Rows, bandwidth: int) -> None:
        size = max(bandwidth, 1)
        self._places, self._shape = places, (-(-len(places) // size), size)
        rows = places[sources(jumps)].astype(np.int64)
        band = np.zeros((*self._shape, 3 * size))
        columns = places[jumps.indices] - (rows // size - 1) * size
        band.reshape(-1)[3 * size * rows + columns] = jumps.data
        down, within, up = np.split(band, 3, axis=2)
        exits = self._as_blocks(leaks[:, None], padding=1)
        self._levels: list[Level] = []
        while len(within) > 1:
            down, within, up, exits = _even(down), _even(within), _even(up), _even(exits, 1)
            outflows = exits[1::2] + (down[1::2] + up[1::2]) @ np.ones((size, 1))
            visits = _fundamental(within[1::2], outflows)
            level = Level(visits, down[1::2], up[1::2], up[::2], _next(down[::2]))
            self._levels.append(level)
            rising, falling = level.from_previous @ visits, level.from_next @ visits
            within = within[::2] + rising @ level.to_previous + _previous(falling @ level.to_next)
            down, up = _previous(falling @ level.to_previous), rising @ level.to_next
            exits = exits[::2] + rising @ exits[1::2] + _previous(falling @ exits[1::2])
        self._last = _fundamental(within, exits)

    def _as_blocks(self, columns: Float[np.ndarray, "n k"], padding: float = 0) -> Blocks:
        blocks = np.full((*self._shape, columns.shape[1]), padding, np.float64)
        blocks.reshape(-1, columns.shape[1])[self._places] = columns
        return blocks

    def solve(self, right: Float[np.ndarray, "n k"], transposed: bool) -> Float[np.ndarray, "n k"]:
        """(I − Q)⁻¹ right, or the same with Qᵀ."""
        levels = [level.transposed() if transposed else level for level in self._levels]
        sides, skipped = self._as_blocks(right), []
        for level in levels:
            sides = _even(sides)
            skipped.append(own := level.visits @ sides[1::2])
            sides = sides[::2] + level.from_previous @ own + _previous(level.from_next @ own)
        known = (self._last.swapaxes(1, 2) if transposed else self._last) @ sides
        for level, own in zip(reversed(levels), reversed(skipped), strict=True):
            even = known[: len(own)]
            odd = own + level.visits @ (level.to_previous @ even + level.to_next @ _next(even))
            known = np.stack([even, odd], axis=1).reshape(-1, *odd.shape[1:])
        return known.reshape(-1, right.shape[1])[self._places]


def _fundamental(jumps: Blocks, exits: Blocks) -> Blocks:
    """The mean visits to each state of a block before it is left. The diagonal is not read."""
    if (half := jumps.shape[1] // 2) == 0:
        return 1 / exits
    across, back = jumps[:, :half, half:], jumps[:, half:, :half]
    first = _fundamental(jumps[:, :half, :half], exits[:, :half] + across.sum(2, keepdims=True))
    onward, returning = first @ across, back @ first
    second = _fundamental(
        jumps[:, half:, half:] + back @ onward, exits[:, half:] + returning @ exits[:, :half]
    )
    below = second @ returning
    visits = np.empty(jumps.shape)
    visits[:, :half, :half], visits[:, :half, half:] = first + onward @ below, onward @ second
    visits[:, half:, :half], visits[:, half:, half:] = below, second
    return visits


def _even(blocks: Blocks, padding: float = 0) -> Blocks:
    """An even number of blocks."""
    return np.r_[blocks, np.full_like(blocks[:1], padding)] if len(blocks) % 2 else blocks


def _previous(blocks: Blocks) -> Blocks:
    return np.r_[np.zeros_like(blocks[:1]), blocks[:-1]]


def _next(blocks: Blocks) -> Blocks:
    return np.r_[blocks[1:], np.zeros_like(blocks[:1])]
