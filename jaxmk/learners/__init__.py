"""The learners, their schedules and their fitted models."""

from .base import KernelLearner as KernelLearner
from .base import Learner
from .base import Predictor as Predictor
from .base import status_of as status_of
from .checks import Shapes as Shapes
from .checks import check_values as check_values
from .checks import read_samples as read_samples
from .checks import training_samples as training_samples
from .model import Model
from .online import OnlineLearner, OnlineModel
from .penalized import PenalizedModel
from .ridge import KernelRidge, RidgeModel
from .rls import KernelRLS, RLSModel
from .schedules import PowerDecay
from .schedules import evaluate_schedule as evaluate_schedule
from .sgd import KernelSGD, SGDModel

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
