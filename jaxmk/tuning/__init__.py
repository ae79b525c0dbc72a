"""Differentiable objectives, and searches over a learner's hyperparameters."""

from . import objectives
from .closed_forms import RidgePath, ridge_path
from .coordinates import unconstrain
from .scoring import FitsPaths as FitsPaths
from .search import TuningResult, tune

__all__ = ["RidgePath", "TuningResult", "objectives", "ridge_path", "tune", "unconstrain"]
