"""Guarantees from the data alone. None needs a mixing constant or a stationary start."""

from .adaptive import AdaptiveIntervals, adaptive_intervals
from .comparison import Comparison, compare
from .finite_chains import ChainLimits, Interval, chain_limits

__all__ = [
    "AdaptiveIntervals",
    "ChainLimits",
    "Comparison",
    "Interval",
    "adaptive_intervals",
    "chain_limits",
    "compare",
]
