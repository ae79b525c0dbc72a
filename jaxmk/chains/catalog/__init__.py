"""Chains that know their own conditional mean and variance, so that true errors can be measured.

Each has a `default_start`, and its arguments are differentiable parameters.
"""

from .autoregressive import Autoregression, VectorAutoregression
from .finite import FiveState, Insurance
from .interval import Bilinear, Halving
from .metastable import TripleWell
from .nonlinear import DoubleWell, Lorenz, NoisyLogistic

__all__ = [
    "Autoregression",
    "Bilinear",
    "DoubleWell",
    "FiveState",
    "Halving",
    "Insurance",
    "Lorenz",
    "NoisyLogistic",
    "TripleWell",
    "VectorAutoregression",
]
