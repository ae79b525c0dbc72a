"""Preconditioned conjugate gradients, for several columns at once, in NumPy or under a trace."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from .._core import Data, namespace, while_loop

Columns: TypeAlias = Float[Data, "n m"]
Operator: TypeAlias = Callable[[Columns], Columns]


class Iteration(NamedTuple):
    """Where the method stands. `energy` is each column's rᵀM⁻¹r, for the preconditioner M."""

    solution: Columns
    residual: Columns
    direction: Columns
    energy: Float[Data, "1 m"]
    num_steps: Int[Data, ""]


def conjugate_gradients(
    apply: Operator,
    precondition: Operator,
    start: Columns,
    residual: Columns,
    unfinished: Callable[[Iteration], ArrayLike],
) -> Iteration:
    """Improve a solution of a positive definite system, given its residual."""
    xp = namespace(start, residual)

    def inner(left: Columns, right: Columns) -> Float[Data, "1 m"]:
        return (left * right).sum(axis=0, keepdims=True)

    def ratio(top: Data, bottom: Data) -> Data:
        # A column that has converged, or was 0, stays as it is.
        return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)

    def step(now: Iteration) -> Iteration:
        product = apply(now.direction)
        length = ratio(now.energy, inner(now.direction, product))
        residual = now.residual - length * product
        preconditioned = precondition(residual)
        energy = inner(residual, preconditioned)
        direction = preconditioned + ratio(energy, now.energy) * now.direction
        return Iteration(
            now.solution + length * now.direction, residual, direction, energy, now.num_steps + 1
        )

    direction = precondition(residual)
    first = Iteration(start, residual, direction, inner(residual, direction), np.int32(0))
    return while_loop(unfinished, step, first)
