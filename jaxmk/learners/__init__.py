"""The learners, their schedules and their fitted models."""

from .base import Learner, Model
from .online import OnlineLearner, OnlineModel
from .penalized import PenalizedModel
from .ridge import KernelRidge, RidgeModel
from .rls import KernelRLS, RLSModel
from .schedules import PowerDecay
from .sgd import KernelSGD, SGDModel

__all__ = [
    "KernelRLS",
    "KernelRidge",
    "KernelSGD",
    "Learner",
    "Model",
    "OnlineLearner",
    "OnlineModel",
    "PenalizedModel",
    "PowerDecay",
    "RLSModel",
    "RidgeModel",
    "SGDModel",
]
