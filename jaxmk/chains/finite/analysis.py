"""The classes, period, stationary laws and linear systems of a finite chain.

Two analyses answer the same questions: `OnHost` for a concrete matrix, and `InJax` for a traced
one. Both solve by the elimination of Grassmann, Taksar and Heyman (1985). It never subtracts, so
transitions far below the rounding error of the diagonal still count.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float, Int

from ..._core import Data, compiled, matmul
from ..sparse import censoring, graphs
from ..sparse.graphs import Graph, Rows, SparseMatrix, Vector

Mask: TypeAlias = Bool[Data, " N"]
Values: TypeAlias = Float[Data, " N"]
Matrix: TypeAlias = Float[Array, "N N"]
Relation: TypeAlias = Bool[Array, "N N"]


class OnHost:
    """The analysis of a concrete matrix, by sparse graphs and eliminations in float64."""

    def __init__(self, matrix: Float[Data, "N N"] | SparseMatrix) -> None:
        given = matrix.tocsr() if isinstance(matrix, SparseMatrix) else np.asarray(matrix)
        self.graph: Graph = graphs.as_graph(given)
        if given.dtype != np.float64:
            self.graph.data /= self.graph.sum(axis=1)[graphs.sources(self.graph)]
        self._tolerance = _balance_tolerance(given.dtype)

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
        """The stationary law of the first closed class."""
        numbers, is_closed = self.classes
        return self.law_on(np.flatnonzero(numbers == is_closed.argmax()))

    def is_irreducible(self) -> bool:
        return len(self.classes[1]) == 1

    def period(self) -> int:
        """The least common multiple of the periods of the closed classes."""
        closed = (rows for rows in graphs.members(*self.classes) if len(rows) > 1)
        return math.lcm(*(graphs.class_period(graphs.block(self.graph, rows)) for rows in closed))

    def is_reversible(self) -> bool:
        """Whether every closed class is in detailed balance, up to rounding."""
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


class InJax(eqx.Module):
    """The analysis of a dense matrix with fixed shapes and with derivatives.

    Its methods mean what those of `OnHost` do.
    """

    matrix: Matrix

    @compiled
    def num_closed_classes(self) -> Array:
        return jnp.count_nonzero(_class_roots(self.matrix)[1])

    @compiled
    def first_law(self) -> Array:
        return _class_law(self.matrix, jnp.argmax(_class_roots(self.matrix)[1]))

    def is_irreducible(self) -> Array:
        return _reachable(self.matrix).all()

    @compiled
    def period(self) -> Array:
        leads, roots = _class_roots(self.matrix)
        edges = self.matrix > 0

        def spread(search: tuple[Array, Array]) -> tuple[Array, Array]:
            depths, depth = search
            found = jnp.any(edges & (depths == depth)[:, None], axis=0) & (depths < 0)
            return jnp.where(found, depth + 1, depths), depth + 1

        search = (roots.astype(jnp.int32) - 1, jnp.int32(0))
        depths, _ = jax.lax.while_loop(lambda at: jnp.any(at[0] == at[1]), spread, search)
        # A class's period is the gcd, over its edges, of how far each departs from the search tree.
        slack = jnp.where(edges, jnp.abs(depths[:, None] + 1 - depths[None, :]), 0)
        by_class = _fold(jnp.gcd, jnp.where(leads.T, _fold(jnp.gcd, slack.T)[:, None], 0))
        return _fold(jnp.lcm, jnp.where(roots, by_class, 1))

    @compiled
    def is_reversible(self) -> Array:
        matrix, (leads, roots) = self.matrix, _class_roots(self.matrix)
        # Joining all closed classes to one hub, both ways, keeps each one's balance or imbalance.
        hub = jnp.argmax(roots)
        links = jnp.zeros_like(matrix).at[hub].set(roots.astype(matrix.dtype))
        recurrent = jnp.any(leads & roots[:, None], axis=0)
        flow = jnp.where(recurrent, _class_law(matrix + links + links.T, hub), 0)[:, None] * matrix
        return jnp.all(jnp.abs(flow - flow.T) <= _balance_tolerance(flow.dtype) * (flow + flow.T))

    def leads_to(self, goal: Mask, through: Mask) -> Mask:
        leads = _reachable(jnp.where(through[:, None], self.matrix, 0))
        return jnp.any(leads & goal[None, :], axis=1)

    def step_into(self, states: Mask) -> Values:
        return matmul(self.matrix, jnp.asarray(states, self.matrix.dtype))

    @compiled
    def totals(self, free: Mask, gains: Values, discount: ArrayLike) -> Values:
        factor, gains = (jnp.asarray(each, self.matrix.dtype) for each in (discount, gains))
        rates = jnp.where(free[:, None] & free[None, :], factor * self.matrix, 0)
        leaks = jnp.where(free, 1 - factor + factor * self.step_into(~free), 1)
        index = jnp.arange(len(rates), dtype=jnp.int32)

        def censor(reduced: tuple[Array, ...], state: Array) -> tuple[tuple, tuple]:
            rates, leaks, gains = reduced
            exits, entries = _to_and_from_earlier(rates, state)
            outflow = exits.sum() + leaks[state]
            jumps, leak, gain = exits / outflow, leaks[state] / outflow, gains[state] / outflow
            rates += jnp.outer(entries, jumps)
            return (rates, leaks + entries * leak, gains + entries * gain), (state, jumps, gain)

        def restore(known: Array, censored: tuple) -> tuple[Array, None]:
            state, jumps, gain = censored
            return jnp.where(index == state, gain + jnp.sum(jumps * known), known), None

        equations = rates, leaks, jnp.where(free, gains, 0)
        _, censored = jax.lax.scan(censor, equations, index, reverse=True)
        return jax.lax.scan(restore, jnp.zeros_like(leaks), censored)[0]


@jax.jit
def _reachable(matrix: Matrix) -> Relation:
    """Whether each state leads to each other one in 0 or more steps."""

    def double(_: int, relation: Relation) -> Relation:
        paths = relation.astype(jnp.float32)
        return matmul(paths, paths) > 0

    one_step = (matrix > 0) | jnp.eye(len(matrix), dtype=bool)
    return jax.lax.fori_loop(0, (len(matrix) - 1).bit_length(), double, one_step)


def _class_roots(matrix: Matrix) -> tuple[Relation, Bool[Array, " n"]]:
    """Reachability, and which states are the first of a closed class."""
    leads = _reachable(matrix)
    recurrent = jnp.all(~leads | leads.T, axis=1)
    first = jnp.argmax(leads, axis=1)
    return leads, recurrent & (first == jnp.arange(len(matrix), dtype=first.dtype))


def _fold(operation: Callable[[Array, Array], Array], values: Array) -> Array:
    """The reduction of the first axis by a gcd or an lcm, of which XLA has none."""
    return jax.lax.scan(lambda total, more: (operation(total, more), None), values[0], values)[0]


def _to_and_from_earlier(rates: Matrix, state: Array) -> tuple[Array, Array]:
    """The rates from a state to those before it, which are not yet censored, and back."""
    is_earlier = jnp.arange(len(rates), dtype=jnp.int32) < state
    return jnp.where(is_earlier, rates[state], 0), jnp.where(is_earlier, rates[:, state], 0)


def _class_law(matrix: Matrix, root: Int[Array, ""]) -> Float[Array, " N"]:
    """The stationary law of the closed class of the state `root`."""
    index, root = jnp.arange(len(matrix), dtype=jnp.int32), root.astype(jnp.int32)

    def censor(reduced: Matrix, state: Array) -> tuple[Matrix, tuple]:
        exits, entries = _to_and_from_earlier(reduced, state)
        # Only a state outside the root's class can have no exit, and its probability is 0 anyway.
        outflow = jnp.where(exits.sum() > 0, exits.sum(), 1)
        return reduced + jnp.outer(entries, exits / outflow), (state, entries, outflow)

    def restore(law: Array, censored: tuple) -> tuple[Array, None]:
        state, entries, outflow = censored
        # Normalising at each state keeps a long run of large ratios from overflowing.
        weights = jnp.where(index == state, jnp.sum(law * entries), law * outflow)
        return weights / weights.sum(), None

    rooted = jnp.roll(matrix, -root, axis=(0, 1))
    _, censored = jax.lax.scan(censor, rooted, index[1:], reverse=True)
    law, _ = jax.lax.scan(restore, (index == 0).astype(matrix.dtype), censored)
    return jnp.roll(law, root)


def _balance_tolerance(dtype: DTypeLike) -> float:
    """The relative difference between two opposite flows that rounding explains."""
    return float(jnp.finfo(dtype).eps) ** 0.6
