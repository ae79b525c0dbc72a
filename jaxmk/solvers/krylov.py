"""Preconditioned conjugate gradients, for several columns at once, in NumPy or under a trace."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import Count, namespace, while_loop

Columns = TypeVar("Columns", Array, np.ndarray)


class Iteration(NamedTuple, Generic[Columns]):
    """An iterate, of shape (n, m). `energy` is a row of rᵀM⁻¹r, for the preconditioner M."""

    solution: Columns
    residual: Columns
    direction: Columns
    energy: Columns
    num_steps: Count


def conjugate_gradients(
    apply: Callable[[Columns], Columns],
    precondition: Callable[[Columns], Columns],
    start: Columns,
    residual: Columns,
    unfinished: Callable[[Iteration[Columns]], ArrayLike],
) -> Iteration[Columns]:
    """Improve a solution of a positive definite system, given its residual."""
    xp = namespace(start, residual)

    def inner(left: Columns, right: Columns) -> Columns:
        return (left * right).sum(axis=0, keepdims=True)

    def ratio(top: Columns, bottom: Columns) -> Columns:
        # A column that has converged, or was 0, stays as it is.
        return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)

    def step(now: Iteration[Columns]) -> Iteration[Columns]:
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
