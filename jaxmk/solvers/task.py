"""What a learner tells a solver, so that it can plan."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from .._core import Parameter, Scalar
from ..kernels import Kernel
from .samples import Samples

Method: TypeAlias = Literal["ridge", "RLS", "SGD"]


class Task(NamedTuple):
    """A fit that is about to be made.

    Attributes:
        method: The learner's algorithm.
        kernel: The kernel of the system that is solved.
        samples: The samples, or inputs without targets that are like theirs.
        num_samples: How many samples the model will have learnt from.
        is_traced: Whether the fit is under `jit`, `vmap` or `grad`, where only shapes are known.
            The public call finds that out once, and the planner reads it here.
        regularization: The λ of the ridge fit that the learner amounts to. SGD has None.
        forgetting: RLS's factor, if it is below 1.
        as_ridge: For SGD, a map from the mean K(x, x) to the λ at which ridge smooths as much, and
            to the step size whose noise stays in the result.
        is_scored: Whether closed-form scores are wanted, and not a model.
    """

    method: Method
    kernel: Kernel
    samples: Samples
    num_samples: int
    is_traced: bool
    regularization: Parameter | None = None
    forgetting: Parameter | None = None
    as_ridge: Callable[[Scalar], tuple[Scalar, Scalar]] | None = None
    is_scored: bool = False

    @property
    def x(self) -> Float[np.ndarray, "n d"]:
        """The inputs of a task that is not traced."""
        return np.asarray(self.samples.x)

    @property
    def dtype(self) -> np.dtype:
        """The floating type of the fit."""
        return self.samples.x.dtype


def ridge_task(kernel: Kernel, samples: Samples, penalty: Scalar) -> Task:
    """The traced task of a ridge system that is given by its penalty, the total weight times λ."""
    return Task("ridge", kernel, samples, len(samples.x), True, penalty / samples.weights.sum())
