"""Markov chains: their paths, how fast they mix, and a catalog of systems with known truth."""

from . import catalog
from .base import AbstractChain, Chain, GeometricRate, UnknownQuantity
from .base import raise_where as raise_where
from .base import require_chain as require_chain
from .controlled import AbstractControlledChain, ControlledChain
from .controlled import ClosedLoop as ClosedLoop
from .controlled import Policy as Policy
from .diagnostics import autocorrelation_time, decorrelation_lag, effective_sample_size
from .diagnostics import summarize_chain as summarize_chain
from .diagnostics import summarize_labels as summarize_labels
from .draws import open_uniform as open_uniform
from .draws import thresholds as thresholds
from .estimation import ChainEstimate, discretize, estimate_chain
from .estimation import even_points as even_points
from .finite.chain import FiniteChain
from .finite.mixing import power as power
from .learned import LearnedChain as LearnedChain
from .learned import from_model
from .learned import held_out_predictions as held_out_predictions
from .noise import Residuals as Residuals
from .noise import Support as Support
from .noise import fit_noise as fit_noise
from .noise import in_dtype as in_dtype
from .simulation import Start as Start
from .simulation import Walker as Walker
from .simulation import resolve_start as resolve_start
from .simulation import simulate

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "AbstractChain",
    "AbstractControlledChain",
    "Chain",
    "ChainEstimate",
    "ControlledChain",
    "FiniteChain",
    "GeometricRate",
    "UnknownQuantity",
    "autocorrelation_time",
    "catalog",
    "decorrelation_lag",
    "discretize",
    "effective_sample_size",
    "estimate_chain",
    "from_model",
    "simulate",
]
