"""The two examples of Zou, Li and Xu (2012)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from ..._core import as_float, parameter
from ..finite import FiniteChain


class FiveState(FiniteChain):
    """Example 2 of Zou, Li and Xu (2012): a fast, irreversible chain on the states 1 to 5.

    Examples:
        >>> mk.catalog.FiveState().target([1, 5]).tolist()
        [14.0, 78.0]
    """

    default_start: ClassVar[float] = 1.0

    def __init__(self) -> None:
        tenths = [
            [2, 2, 2, 2, 2],
            [1, 3, 2, 2, 2],
            [2, 1, 3, 2, 2],
            [2, 2, 1, 3, 2],
            [2, 2, 2, 1, 3],
        ]
        super().__init__(np.array(tenths) / 10, np.arange(1.0, 6.0))

    @staticmethod
    def target(x: ArrayLike) -> Array:
        """The regression function of the example, x² + 10x + 3."""
        values = jnp.asarray(as_float(x, "x"))
        return values**2 + 10 * values + 3


class Insurance(FiniteChain):
    """Example 1 of Zou, Li and Xu (2012): each year an applicant is healthy (0) or ill (1).

    The paper gives no numbers, so the defaults are only illustrative.

    Args:
        fall_ill: The probability that a healthy applicant is ill next year.
        recover: The probability that an ill applicant is healthy next year.
    """

    default_start: ClassVar[float] = 0.0

    def __init__(self, fall_ill: ArrayLike = 0.2, recover: ArrayLike = 0.7) -> None:
        down = parameter(fall_ill, "fall_ill", at_least=0, at_most=1)
        up = parameter(recover, "recover", at_least=0, at_most=1)
        super().__init__([[1 - down, down], [up, 1 - up]], np.array([0.0, 1.0]))
