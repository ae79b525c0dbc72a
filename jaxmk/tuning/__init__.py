"""Differentiable objectives, and searches over a learner's hyperparameters."""

from . import objectives
from .driver import tune
from .path import RidgePath, ridge_path
from .result import TuningResult
from .scoring import FitsPaths as FitsPaths

__all__ = ["RidgePath", "TuningResult", "objectives", "ridge_path", "tune"]
