"""Acting on a chain with inputs: model-predictive control, and the cost of any policy."""

from .evaluation import Evaluation, evaluate
from .planner import Planner

__all__ = ["Evaluation", "Planner", "evaluate"]
