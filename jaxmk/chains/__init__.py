"""Markov chains: their paths, how fast they mix, and a catalog of systems with known truth."""

from . import catalog
from .base import AbstractChain, Chain, GeometricRate, UnknownQuantity
from .diagnostics import autocorrelation_time, decorrelation_lag, effective_sample_size
from .discretization import discretize
from .estimation import ChainEstimate, estimate_chain
from .finite import FiniteChain
from .simulation import simulate

__all__ = [
    "AbstractChain",
    "Chain",
    "ChainEstimate",
    "FiniteChain",
    "GeometricRate",
    "UnknownQuantity",
    "autocorrelation_time",
    "catalog",
    "decorrelation_lag",
    "discretize",
    "effective_sample_size",
    "estimate_chain",
    "simulate",
]
