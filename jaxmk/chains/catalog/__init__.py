"""Chains that know their own conditional mean and variance, so that true errors can be measured.

Each has a `default_start`, and its arguments are differentiable parameters.
"""

from .closed_form import (
    Autoregression,
    Bilinear,
    FiveState,
    Halving,
    Insurance,
    VectorAutoregression,
)
from .nonlinear import DoubleWell, Lorenz, NoisyLogistic, TripleWell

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
