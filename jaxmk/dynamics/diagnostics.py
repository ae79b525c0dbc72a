"""What concrete paths show to be wrong with a fit: glitches, missing links and too few frames."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from .._core import Data, warn
from .frames import NUM_BLOCKS, Frames, block_edges
from .spectrum import Modes, rates_of

# Each mode's eigenfunction at every frame, computed only if a check needs it.
OnFrames = Callable[[], Data]

_FEWEST_VISITS = 3
_LARGEST_SHARE = 0.35  # of a mode in two blocks, where an even spread gives 0.1


def rarely_visited(
    modes: Modes, frames: Frames, lag: int, values: OnFrames
) -> Bool[np.ndarray, " n"]:
    """The frames of regions that pose as slow modes on fewer than three visits.

    Dropping their landmarks is not enough: the constant less the other features marks them too.
    """
    rare = np.zeros(len(frames.states), bool)
    shares = np.sort(modes.masses[..., 0], axis=0)[1 - _FEWEST_VISITS :].sum(axis=0)
    # A region that a path ends in absorbs the chain, and that mode's mass lies everywhere else.
    barely_decays = rates_of(modes.gaps) * len(rare) < _FEWEST_VISITS * lag
    is_suspect = ((shares > _LARGEST_SHARE) & (np.abs(1 - modes.gaps) > 0.5)) | barely_decays
    suspects = np.flatnonzero(is_suspect)
    if not suspects.size:
        return rare
    cuts = np.union1d(block_edges(len(rare))[:-1], frames.stretches())
    for mode in values().T[suspects]:
        heights = np.abs(mode - np.median(mode.real))
        region = heights > heights.max() / 5
        is_entered = ((region[:-1] != region[1:]) & (np.asarray(frames.remaining)[:-1] > 0)).any()
        if is_entered and np.logical_or.reduceat(region, cuts).sum() < _FEWEST_VISITS:
            rare |= region
    return rare


def warn_of_dropped(states: Float[np.ndarray, "m d"]) -> None:
    """Say which frames were left out as glitches."""
    typical = np.array2string(states[len(states) // 2], precision=4, separator=", ", threshold=8)
    warn(
        f"{len(states):,} frames, such as {' '.join(typical.split())}, are left out: they lie in a "
        "region that the paths visit only once or twice, which would pose as a slow mode. If it is "
        "a real state and no glitch, it needs more visits."
    )


def warn_of_sampling(
    modes: Modes, frames: Frames, lag: int, values: OnFrames, has_rare_regions: bool
) -> None:
    """Warn if regions are not connected, if the paths are too short, or if modes are missing."""
    size, rates = len(frames.states), rates_of(np.asarray(modes.gaps)) / lag
    stretches, doubts = frames.stretches(), []
    is_slow = np.asarray(modes.gaps).real < max(0.05, 1000 * lag / size)
    if len(stretches) > 1 and is_slow.any() and _fall_apart(values().real[:, is_slow], stretches):
        doubts.append(
            "The paths never connect two regions: each stays in one of them. The slowest "
            "timescale is therefore unknown, and may be far longer than the one reported. Add "
            "paths that cross between them, or fit each region alone."
        )
    elif rates[0] * size < NUM_BLOCKS:
        slowest = f"{1 / rates[0]:.3g}" if rates[0] > 0 else "an infinite number of"
        doubts.append(
            f"The paths are too short for the slowest timescale, of {slowest} frames: they have "
            f"{size:,} frames, and its value and interval need {NUM_BLOCKS} times its length."
        )
    elif has_rare_regions:
        doubts.append(
            "A slow mode rests on a region that the paths visit only once or twice, and there are "
            "too many such regions to leave out. The paths are too short, or have many glitches."
        )
    if (found := int(modes.masses.any(axis=(0, 2)).sum())) < len(rates):
        doubts.append(
            f"The features tell apart only {found} mode(s) on these paths, so the other "
            "eigenvalues and eigenfunctions are 0. Lower num_modes, or use a richer kernel."
        )
    for doubt in doubts:
        warn(doubt)


def _fall_apart(values: Float[Data, "n k"], stretches: np.ndarray) -> bool:
    """Whether some mode has a level near its middle that no stretch crosses."""
    for mode in values.T:
        lows, highs = np.minimum.reduceat(mode, stretches), np.maximum.reduceat(mode, stretches)
        order = np.argsort(lows)
        voids = lows[order][1:] - np.maximum.accumulate(highs[order])[:-1]
        if voids.max() > 0.1 * mode.std():
            return True
    return False
