"""Guarantees from the data alone. None needs a mixing constant or a stationary start."""

from .adaptive import AdaptiveIntervals, adaptive_intervals
from .arguments import OutputRange as OutputRange
from .bands import Band, ErrorEstimate, band, error_estimate
from .bands import estimate_error as estimate_error
from .certificates import certificate
from .comparison import Comparison, compare
from .finite_chains import ChainLimits, Interval, chain_limits
from .finite_chains import summarize_limits as summarize_limits
from .regret import online_risk
from .regret import risk_in_basis as risk_in_basis

# Names outside __all__ serve jaxmk's other packages, and are not public.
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
