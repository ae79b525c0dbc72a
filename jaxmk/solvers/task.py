"""What a learner tells a solver, so that it can plan."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from .._core import Data, Parameter, Scalar, platform, results_are_traced, warn
from ..kernels import Kernel
from .samples import Samples

Method: TypeAlias = Literal["ridge", "RLS", "SGD"]

_LONG = 60  # seconds


class Task(NamedTuple):
    """A fit that is about to be made.

    Attributes:
        samples: The samples, or inputs without targets that are like theirs.
        num_samples: How many there will be.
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
    regularization: Parameter | None = None
    forgetting: Parameter | None = None
    as_ridge: Callable[[Scalar], tuple[Scalar, Scalar]] | None = None
    is_scored: bool = False

    @property
    def x(self) -> Float[np.ndarray, "n d"]:
        """The concrete inputs."""
        return np.asarray(self.samples.x)

    @property
    def dtype(self) -> np.dtype:
        """The floating type of the fit."""
        return self.samples.x.dtype

    @property
    def is_traced(self) -> bool:
        """Whether a plan can use shapes alone."""
        return results_are_traced(self)


def warn_if_slow(work: str, x: Data, kernel_values: float, flops: float = 0) -> None:
    """Say so if exact work on the inputs is expected to take over a minute."""
    rates = platform()
    seconds = (
        kernel_values * (1 + (x.shape[1] - 1) / 8) / rates.kernel_rate + flops / rates.flop_rate
    )
    if seconds > _LONG:
        warn(
            f"{work} on {len(x):,} samples runs exactly, which is slow at this size: about "
            f"{seconds / 60:,.0f} min on {rates.reference}. solver=mk.solvers.Nystrom() is a fast "
            "approximation whose error stays below the noise's."
        )
