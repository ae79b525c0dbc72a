"""The learners, their schedules and their fitted models."""

from .base import KernelLearner as KernelLearner
from .base import Learner
from .base import Predictor as Predictor
from .base import Shapes as Shapes
from .base import centered as centered
from .base import check_values as check_values
from .base import checked_inputs as checked_inputs
from .base import intercept_of as intercept_of
from .base import read_samples as read_samples
from .base import status_of as status_of
from .base import training_samples as training_samples
from .model import Model, PenalizedModel
from .online import OnlineLearner, OnlineModel
from .ridge import KernelRidge, RidgeModel
from .ridge import couples_outputs as couples_outputs
from .rls import KernelRLS, RLSModel
from .sgd.learner import KernelSGD, SGDModel
from .sgd.schedules import PowerDecay
from .sgd.schedules import evaluate_schedule as evaluate_schedule

# Names outside __all__ serve jaxmk's other packages, and are not public.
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
