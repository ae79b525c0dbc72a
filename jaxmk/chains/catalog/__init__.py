"""Chains that know their own conditional mean and variance, so that true errors can be measured.

Two more take actions, for identification and control.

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
from .plants import Pendulum, Tank

__all__ = [
    "Autoregression",
    "Bilinear",
    "DoubleWell",
    "FiveState",
    "Halving",
    "Insurance",
    "Lorenz",
    "NoisyLogistic",
    "Pendulum",
    "Tank",
    "TripleWell",
    "VectorAutoregression",
]
