"""The classes, laws and linear systems of a finite chain: on the host if concrete, else in JAX."""

from functools import cached_property
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core import Data, is_traced, matmul
from . import censoring, graphs, structure
from .graphs import Graph, Rows, Vector
from .sparse_matrix import MOST_STATES_MADE_DENSE, SparseMatrix

Mask: TypeAlias = Bool[Data, " N"]
Values: TypeAlias = Float[Data, " N"]


class OnHost:
    """By sparse graphs and eliminations in float64."""

    def __init__(self, matrix: Float[Data, "N N"] | SparseMatrix) -> None:
        given = matrix.tocsr() if isinstance(matrix, SparseMatrix) else np.asarray(matrix)
        self.graph: Graph = graphs.as_graph(given)
        if given.dtype != np.float64:
            self.graph.data /= self.graph.sum(axis=1)[graphs.sources(self.graph)]
        self._tolerance = structure.balance_tolerance(given.dtype)

    @cached_property
    def classes(self) -> tuple[Rows, graphs.Mask]:
        """The number of each state's class, and which classes are closed."""
        return graphs.class_numbers(self.graph)

    def num_closed_classes(self) -> int:
        return int(self.classes[1].sum())

    def law_on(self, rows: Rows) -> Vector:
        """The stationary law of a closed class."""
        law = np.zeros(self.graph.shape[0])
        law[rows] = censoring.class_law(graphs.block(self.graph, rows)) if len(rows) > 1 else 1
        return law

    def first_law(self) -> Vector:
        numbers, is_closed = self.classes
        return self.law_on(np.flatnonzero(numbers == is_closed.argmax()))

    def is_irreducible(self) -> bool:
        return len(self.classes[1]) == 1

    def period(self) -> int:
        return graphs.period(self.graph, graphs.members(*self.classes))

    def is_reversible(self) -> bool:
        return graphs.is_reversible(self.graph, graphs.members(*self.classes), 2 * self._tolerance)

    def leads_to(self, goal: Mask, through: Mask) -> Mask:
        """The states from which a path can reach the goal, being in `through` until then."""
        return graphs.leads_to(self.graph, np.asarray(goal), np.asarray(through))

    def step_into(self, states: Mask) -> Values:
        """The probability that the next state is one of these."""
        return self.graph @ states.astype(np.float64)

    def totals(self, free: Mask, gains: Values, discount: ArrayLike) -> Values:
        """The u = gains + discount · Pu on the free states, with u = 0 on the others."""
        rows, result = np.flatnonzero(free), np.zeros(len(free))
        if not len(rows):
            return result
        factor, rates = float(np.asarray(discount)), graphs.block(self.graph, rows)
        rates = rates if factor == 1 else graphs.with_weights(rates, factor * rates.data)
        leaks = 1 - factor + factor * np.asarray(self.step_into(~free))
        with np.errstate(over="ignore", invalid="ignore"):
            result[rows] = censoring.totals(rates, leaks[rows], np.asarray(gains, float)[rows])
        return result


class InJax:
    """The same from a dense matrix, with fixed shapes and with derivatives."""

    def __init__(self, matrix: Float[Data, "N N"] | SparseMatrix) -> None:
        self.matrix = matrix.dense() if isinstance(matrix, SparseMatrix) else jnp.asarray(matrix)

    def num_closed_classes(self) -> Array:
        return structure.num_closed_classes(self.matrix)

    def first_law(self) -> Array:
        return structure.first_law(self.matrix)

    def is_irreducible(self) -> Array:
        return structure.reachable(self.matrix).all()

    def period(self) -> Array:
        return structure.period(self.matrix)

    def is_reversible(self) -> Array:
        return structure.is_reversible(self.matrix)

    def leads_to(self, goal: Mask, through: Mask) -> Mask:
        leads = structure.reachable(jnp.where(through[:, None], self.matrix, 0))
        return jnp.any(leads & goal[None, :], axis=1)

    def step_into(self, states: Mask) -> Values:
        return matmul(self.matrix, jnp.asarray(states, self.matrix.dtype))

    def totals(self, free: Mask, gains: Values, discount: ArrayLike) -> Values:
        factor, gains = (jnp.asarray(each, self.matrix.dtype) for each in (discount, gains))
        rates = jnp.where(free[:, None] & free[None, :], factor * self.matrix, 0)
        leaks = jnp.where(free, 1 - factor + factor * self.step_into(~free), 1)
        return structure.totals(rates, leaks, jnp.where(free, gains, 0))


Analysis: TypeAlias = OnHost | InJax


def analyse(matrix: Float[Data, "N N"] | SparseMatrix, *arguments: object) -> Analysis:
    """The analysis that suits the matrix, and the arguments that it is to be given."""
    if not is_traced(matrix, arguments):
        return OnHost(matrix)
    if isinstance(matrix, SparseMatrix) and matrix.shape[0] > MOST_STATES_MADE_DENSE:
        raise ValueError(
            f"A sparse chain of more than {MOST_STATES_MADE_DENSE:,} states is solved with SciPy, "
            "which needs concrete values. Do this outside jit, vmap and grad, or make it dense."
        )
    return InJax(matrix)
