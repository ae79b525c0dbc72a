"""What a search over hyperparameters returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from jaxtyping import Float

from ..solvers import Solver

StopReason: TypeAlias = Literal["converged", "max_steps", "stalled", "flat", "not_finite"]


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The outcome of `mk.tune`. With several starts, the search described is the best one.

    Attributes:
        learner: The tuned learner, with the solver it was given. If the search found nothing
            better, it is the learner that was passed in.
        loss: Its score, never above `initial_loss`.
        initial_loss: The score of the learner that was passed in.
        history: The loss where the search began, and after each step. Steps that were taken on
            landmarks in place of the exact solver count as one.
        path: The value of each tuned hyperparameter at those points, by name.
        stop_reason: `"converged"`; `"max_steps"`; `"stalled"` if no step along the gradient
            lowers the loss, as at a kink or at rounding level; `"flat"` if the gradient is 0 at
            the start; or `"not_finite"` if every further step makes the fit fail.
        at_limit: The hyperparameters that ended at a limit of their range.
        solver: The solver that the scores were computed with, if the learner has one.
        num_evaluations: How often the objective and its gradient were computed, over all starts.
    """

    learner: Any
    loss: float
    initial_loss: float
    history: Float[np.ndarray, " steps"] = field(repr=False)
    path: dict[str, Float[np.ndarray, "steps ..."]] = field(repr=False)
    stop_reason: StopReason
    at_limit: tuple[str, ...]
    solver: Solver | None
    num_evaluations: int
