"""The classes, period, stationary laws and linear systems of a traced transition matrix."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from .._core import matmul

Matrix = Float[Array, "n n"]
Relation = Bool[Array, "n n"]
_Equations = tuple[Array, Array, Array]  # rates, leaks and gains


@jax.jit
def reachable(matrix: Matrix) -> Relation:
    """Whether each state leads to each other one in 0 or more steps."""

    def double(_: int, relation: Relation) -> Relation:
        paths = relation.astype(jnp.float32)
        return matmul(paths, paths) > 0

    one_step = (matrix > 0) | jnp.eye(len(matrix), dtype=bool)
    return jax.lax.fori_loop(0, (len(matrix) - 1).bit_length(), double, one_step)


def _class_roots(matrix: Matrix) -> tuple[Relation, Bool[Array, " n"]]:
    """Reachability, and which states are the first of a closed class."""
    leads = reachable(matrix)
    recurrent = jnp.all(~leads | leads.T, axis=1)
    first = jnp.argmax(leads, axis=1)
    return leads, recurrent & (first == jnp.arange(len(matrix), dtype=first.dtype))


@jax.jit
def period(matrix: Matrix) -> Int[Array, ""]:
    """The least common multiple of the periods of the closed classes."""
    leads, roots = _class_roots(matrix)
    edges = matrix > 0

    def spread(search: tuple[Array, Array]) -> tuple[Array, Array]:
        depths, depth = search
        found = jnp.any(edges & (depths == depth)[:, None], axis=0) & (depths < 0)
        return jnp.where(found, depth + 1, depths), depth + 1

    search = (roots.astype(jnp.int32) - 1, jnp.int32(0))
    depths, _ = jax.lax.while_loop(lambda search: jnp.any(search[0] == search[1]), spread, search)
    # A class's period is the gcd, over its edges, of how far each departs from the search tree.
    slack = jnp.where(edges, jnp.abs(depths[:, None] + 1 - depths[None, :]), 0)
    by_class = _row_gcd(jnp.where(leads, _row_gcd(slack)[None, :], 0))
    periods = jnp.where(roots, by_class, 1)
    return jax.lax.scan(lambda total, p: (jnp.lcm(total, p), None), jnp.int32(1), periods)[0]


def _row_gcd(numbers: Int[Array, "n n"]) -> Int[Array, " n"]:
    return jax.lax.scan(lambda gcd, more: (jnp.gcd(gcd, more), None), numbers[:, 0], numbers.T)[0]


@jax.jit
def num_closed_classes(matrix: Matrix) -> Int[Array, ""]:
    return jnp.count_nonzero(_class_roots(matrix)[1])


@jax.jit
def class_law(matrix: Matrix, root: Int[Array, ""]) -> Float[Array, " n"]:
    """The stationary law of the closed class of the state `root`.

    This is the elimination of Grassmann, Taksar and Heyman. It never subtracts, so transitions
    far below the rounding error of the diagonal still count.
    """
    index = jnp.arange(len(matrix), dtype=jnp.int32)
    root = root.astype(jnp.int32)

    def censor(reduced: Matrix, state: Array) -> tuple[Matrix, tuple]:
        exits = jnp.where(index < state, reduced[state], 0)
        entries = jnp.where(index < state, reduced[:, state], 0)
        # Only a state outside the root's class can have no exit, and its probability is 0 anyway.
        outflow = jnp.where(exits.sum() > 0, exits.sum(), 1)
        return reduced + jnp.outer(entries, exits / outflow), (entries, outflow)

    def restore(law: Array, censored: tuple) -> tuple[Array, None]:
        state, entries, outflow = censored
        # Normalising at each state keeps a long run of large ratios from overflowing.
        weights = jnp.where(index == state, jnp.sum(law * entries), law * outflow)
        return weights / weights.sum(), None

    rooted = jnp.roll(matrix, -root, axis=(0, 1))
    _, censored = jax.lax.scan(censor, rooted, index[1:], reverse=True)
    law, _ = jax.lax.scan(restore, (index == 0).astype(matrix.dtype), (index[1:], *censored))
    return jnp.roll(law, root)


@jax.jit
def first_law(matrix: Matrix) -> Float[Array, " n"]:
    """The stationary law of the first closed class."""
    return class_law(matrix, jnp.argmax(_class_roots(matrix)[1]))


@jax.jit
def totals(rates: Matrix, leaks: Float[Array, " n"], gains: Float[Array, " n"]) -> Array:
    """The u with leaks_i u_i + Σ_j rates_ij (u_i − u_j) = gains_i, by the same elimination."""
    index = jnp.arange(len(rates), dtype=jnp.int32)

    def censor(reduced: _Equations, state: Array) -> tuple[_Equations, tuple[Array, Array]]:
        rates, leaks, gains = reduced
        exits = jnp.where(index < state, rates[state], 0)
        entries = jnp.where(index < state, rates[:, state], 0)
        outflow = exits.sum() + leaks[state]
        jumps, leak, gain = exits / outflow, leaks[state] / outflow, gains[state] / outflow
        reduced = rates + jnp.outer(entries, jumps), leaks + entries * leak, gains + entries * gain
        return reduced, (jumps, gain)

    def restore(known: Array, censored: tuple) -> tuple[Array, None]:
        state, jumps, gain = censored
        return jnp.where(index == state, gain + jnp.sum(jumps * known), known), None

    _, censored = jax.lax.scan(censor, (rates, leaks, gains), index, reverse=True)
    return jax.lax.scan(restore, jnp.zeros_like(gains), (index, *censored))[0]


def balance_tolerance(dtype: DTypeLike) -> float:
    """The relative difference between two opposite flows that rounding explains."""
    return float(jnp.finfo(dtype).eps) ** 0.6


@jax.jit
def is_reversible(matrix: Matrix) -> Bool[Array, ""]:
    """Whether every closed class is in detailed balance, up to rounding."""
    leads, roots = _class_roots(matrix)
    # Joining all closed classes to one hub, both ways, keeps each one's balance or imbalance.
    hub = jnp.argmax(roots)
    links = jnp.zeros_like(matrix).at[hub].set(roots.astype(matrix.dtype))
    recurrent = jnp.any(leads & roots[:, None], axis=0)
    law = jnp.where(recurrent, class_law(matrix + links + links.T, hub), 0)
    flow = law[:, None] * matrix
    return jnp.all(jnp.abs(flow - flow.T) <= balance_tolerance(matrix.dtype) * (flow + flow.T))
