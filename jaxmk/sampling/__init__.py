"""Turning a chain, or recorded paths, into samples. Every scheme returns the pair (x, y)."""

from .recorded import MAX_SPACING as MAX_SPACING
from .recorded import blocks_from_path, capped_from_paths, diagonal_from_paths, skeleton_from_path
from .recorded import checked_offset as checked_offset
from .regression import regression
from .simulated import blocks, capped, diagonal, independent, skeleton, trajectory
from .windows import pooled_transitions, transitions

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "blocks",
    "blocks_from_path",
    "capped",
    "capped_from_paths",
    "diagonal",
    "diagonal_from_paths",
    "independent",
    "pooled_transitions",
    "regression",
    "skeleton",
    "skeleton_from_path",
    "trajectory",
    "transitions",
]
