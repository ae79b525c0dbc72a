"""Paths as one array of frames, and the pairs of frames that are a lag apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from .._core import Data, as_float, default_float, is_traced, namespace, spread_rows, warn
from ..sampling import Paths, read_paths

NUM_BLOCKS = 20
_SAMPLED_RUN = 8


class Frames(NamedTuple):
    """The states of all paths, end to end. A stretch is a part of a path between gaps.

    Attributes:
        remaining: How many frames follow each one in its stretch, or −1 for a frame to ignore.
    """

    states: Float[Data, "n d"]
    remaining: Int[Data, " n"]

    def rows_of(self, values: Float[Data, "n p"], size: int) -> Float[Data, "size p"]:
        """The values at `size` evenly spread frames that count."""
        rows: Data = spread_rows(len(self.remaining), size).astype(np.int32)
        if is_traced(self.remaining) or self.remaining.min() < 0:
            rows = (rows + steps_until(self.remaining >= 0)[rows]).clip(max=len(values) - 1)
        return namespace(values, rows).asarray(values)[rows]

    def num_pairs(self, lag: int) -> Int[Data, ""]:
        """How many pairs of frames are `lag` apart within a stretch."""
        return (self.remaining >= lag).sum()

    def stretches(self) -> Int[np.ndarray, " s"]:
        """The first row of each stretch of concrete frames."""
        return np.append(0, np.flatnonzero(np.asarray(self.remaining)[:-1] == 0) + 1)

    def keeping(self, kept: Bool[np.ndarray, " n"], lag: int) -> "Frames":
        """Concrete frames with a gap for each that is not kept, less stretches without a pair."""
        remaining = _remaining(kept, np.asarray(self.remaining) == 0)
        is_first = np.append(True, remaining[:-1] <= 0)
        firsts = np.maximum.accumulate(np.where(is_first, np.arange(len(kept)), 0))
        is_used = remaining[firsts] >= lag
        return Frames(np.asarray(self.states)[is_used], remaining[is_used])


class Runs(NamedTuple):
    """For each block of time, frames in an order in which the two of a pair are neighbours.

    A frame's features then serve two pairs, whatever the lag.

    Attributes:
        starts: Whether the frame and the next are a pair.
    """

    rows: Int[np.ndarray, "blocks m"]
    starts: Bool[Data, "blocks m"]


def block_edges(size: int) -> Int[np.ndarray, " blocks+1"]:
    """The first row of each block of time, and then the number of rows."""
    return np.arange(NUM_BLOCKS + 1) * size // NUM_BLOCKS


def runs_of(frames: Frames, lag: int, most: int | None = None) -> Runs:
    """The pairs that are `lag` apart: all, or about `most` of them, spread evenly."""
    size = len(frames.remaining)
    edges = block_edges(size)
    longest = int(np.diff(edges).max())
    firsts, length = np.arange(min(lag, longest)), -(-longest // lag)
    if most is not None and size > most:
        # Where few frames start a pair, more are needed to find as many pairs.
        most = most if is_traced(frames) else most * size // int(frames.num_pairs(lag))
    if most is not None and size > most:
        length = min(length, _SAMPLED_RUN)
        firsts = spread_rows(longest - (length - 1) * lag, most // (NUM_BLOCKS * length))
    steps = np.tile(np.arange(length + 1, dtype=np.int32), len(firsts))
    rows = edges[:-1, None].astype(np.int32) + (np.repeat(firsts, length + 1) + lag * steps)
    is_inside = (rows < edges[1:, None]) & (steps < length)
    kept = np.minimum(rows, size - 1).astype(np.int32)
    return Runs(kept, (frames.remaining[kept] >= lag) & is_inside)


def thinned(frames: Frames, lag: int, most: int) -> Frames:
    """Concrete frames whose pairs at lag 1 are about `most` of these frames' pairs at `lag`."""
    runs = runs_of(frames, lag, most)
    return Frames(frames.states[runs.rows.ravel()], runs.starts.ravel().astype(np.int32))


def _remaining(is_present: Bool[Data, " n"], is_last: Bool[Data, " n"]) -> Int[Data, " n"]:
    """`Frames.remaining`, from which frames are present and which end a path."""
    xp = namespace(is_present)
    return xp.where(is_present, steps_until(is_last | ~xp.roll(is_present, -1)), np.int32(-1))


def steps_until(holds: Bool[Data, " n"]) -> Int[Data, " n"]:
    """From each row to the first at which the condition holds, or else to just past the end."""
    rows = np.arange(len(holds), dtype=np.int32)
    marks = namespace(holds).where(holds, rows, np.int32(len(rows)))
    if is_traced(marks):
        return jax.lax.cummin(marks, reverse=True) - rows
    return np.minimum.accumulate(marks[::-1])[::-1] - rows


def checked_frames(paths: Paths, lag: int) -> Frames:
    """Users' paths as frames. A frame with a NaN is a gap."""
    shape: tuple[int, ...] = getattr(paths, "shape", ())
    if len(shape) == 3 and all(shape):
        # Taken one by one, many paths would be slow, and would each add to a traced program.
        parts = read_paths(paths.reshape(-1, shape[2]), "paths, end to end,")  # type: ignore[union-attr]
        lengths = np.full(shape[0], shape[1])
    else:
        # Rounding to float32 is judged on all paths together, as a short one may hardly move.
        is_rounded = default_float() == np.float32 and not is_traced(paths)
        parts = read_paths(paths, "paths", np.float64 if is_rounded else None)
        lengths = np.array([len(part) for part in parts])
    xp = namespace(parts)
    states = as_float(xp.concatenate(parts), "paths")
    if hasattr(paths, "shape") and states.shape[1] > len(states):
        raise ValueError(
            f"The path has {lengths[0]:,} frames of {states.shape[1]:,} coordinates. A frame is a "
            "row: transpose the array, or pass several paths as a list."
        )
    require_pairs(int(np.maximum(lengths - lag, 0).sum()), lag)
    is_last = np.zeros(len(states), bool)
    is_last[np.cumsum(lengths)[lengths > 0] - 1] = True
    if xp is jnp:
        is_present = ~jnp.isnan(states).any(axis=1)
        states = jnp.where(is_present[:, None], states, states[is_present.argmax()][None])
        return Frames(states, _remaining(is_present, is_last))
    frames = Frames(states, _remaining(np.ones(len(states), bool), is_last))
    if np.isfinite(states).all() and lengths.min() > lag:
        return frames
    is_whole = np.asarray(~np.isnan(states).any(axis=1))
    frames = frames.keeping(is_whole, lag)
    require_pairs(int(frames.num_pairs(lag)), lag)
    if missing := int((~is_whole).sum()):
        warn(f"{missing:,} frame(s) have a missing value, and no pair spans such a gap.")
    if stranded := int(is_whole.sum()) - len(frames.states):
        warn(f"{stranded:,} frame(s) are left out, in stretches too short for a lag of {lag:,}.")
    return frames


def require_pairs(number: Data | int, lag: int) -> None:
    """Refuse a concrete number of pairs that is less than one for each block."""
    if not is_traced(number) and number < NUM_BLOCKS:
        raise ValueError(
            f"The paths have {number} pairs of frames that are {lag:,} apart, but at least "
            f"{NUM_BLOCKS} are needed. Use longer paths, fewer gaps or a shorter lag."
        )
