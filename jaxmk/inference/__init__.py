"""Guarantees from the data alone. None needs a mixing constant or a stationary start."""

from .adaptive import AdaptiveIntervals, adaptive_intervals
from .bands import Band, band
from .certificates import certificate
from .chain_summary import summarize_limits as summarize_limits
from .comparison import Comparison, compare
from .finite_chains import ChainLimits, Interval, chain_limits
from .path_error import ErrorEstimate, error_estimate
from .regret import online_risk

__all__ = [
    "AdaptiveIntervals",
    "Band",
    "ChainLimits",
    "Comparison",
    "ErrorEstimate",
    "Interval",
    "adaptive_intervals",
    "band",
    "certificate",
    "chain_limits",
    "compare",
    "error_estimate",
    "online_risk",
]
