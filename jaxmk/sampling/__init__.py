"""Turning a chain, or recorded paths, into samples. Every scheme returns the pair (x, y)."""

from .recorded import blocks_from_path, capped_from_paths, diagonal_from_paths, skeleton_from_path
from .regression import regression
from .simulated import blocks, capped, diagonal, independent, skeleton, trajectory
from .windows import pooled_transitions, transitions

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
