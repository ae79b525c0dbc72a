"""Turning a chain, or recorded paths, into samples. Every scheme returns the pair (x, y)."""

from .paths import Paths as Paths
from .paths import as_numbers as as_numbers
from .paths import checked_path as checked_path
from .paths import read_paths as read_paths
from .paths import split_paths as split_paths
from .recorded import MAX_SPACING as MAX_SPACING
from .recorded import (
    blocks_from_path,
    capped_from_paths,
    diagonal_from_paths,
    pooled_transitions,
    skeleton_from_path,
    transitions,
)
from .recorded import checked_offset as checked_offset
from .simulated import blocks, capped, diagonal, independent, regression, skeleton, trajectory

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
