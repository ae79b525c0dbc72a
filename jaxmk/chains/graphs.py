"""The structure of a concrete chain from its sparse graph, in time linear in its transitions."""

import math
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

Graph: TypeAlias = sparse.csr_array
Rows: TypeAlias = Int[np.ndarray, " k"]
Mask: TypeAlias = Bool[np.ndarray, " n"]
Vector: TypeAlias = Float[np.ndarray, " n"]

_GLANCE = 64


def as_graph(matrix: np.ndarray | sparse.sparray) -> Graph:
    """A float64 copy with sorted columns and no stored zeros, which SciPy would take for edges."""
    graph = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    graph.sum_duplicates()
    graph.eliminate_zeros()
    # SciPy before 1.15 takes 32-bit indices only.
    graph.indices = graph.indices.astype(np.int32, copy=False)
    graph.indptr = graph.indptr.astype(np.int32, copy=False)
    return graph


def sources(graph: Graph) -> Rows:
    """The row of each edge, as `graph.indices` is its column."""
    return np.repeat(np.arange(graph.shape[0], dtype=np.int32), np.diff(graph.indptr))


def with_weights(graph: Graph, weights: np.ndarray) -> Graph:
    """The same edges with other weights, less those of weight 0."""
    return as_graph(sparse.csr_array((weights, graph.indices, graph.indptr), graph.shape))


def without_loops(graph: Graph) -> Graph:
    """The moves between distinct states."""
    return with_weights(graph, graph.data * (sources(graph) != graph.indices))


def block(graph: Graph, rows: Rows) -> Graph:
    """The edges within some states, whose rows are in increasing order."""
    return graph if len(rows) == graph.shape[0] else as_graph(graph[rows][:, rows])


def class_numbers(graph: Graph) -> tuple[Rows, Mask]:
    """The number of each state's class, counting by first states, and which classes are closed."""
    num_classes, found = csgraph.connected_components(graph, connection="strong")
    firsts = np.full(num_classes, len(found))
    np.minimum.at(firsts, found, np.arange(len(found)))
    numbers, is_closed = np.argsort(np.argsort(firsts))[found], np.ones(num_classes, bool)
    if num_classes > 1:
        origins = numbers[sources(graph)]
        is_closed[origins[origins != numbers[graph.indices]]] = False
    return numbers, is_closed


def members(numbers: Rows, chosen: Mask | None = None) -> list[Rows]:
    """The states in each class, or in each of the chosen ones."""
    order, ends = np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))
    bounds = np.column_stack([np.r_[0, ends[:-1]], ends])
    return [order[start:end] for start, end in (bounds if chosen is None else bounds[chosen])]


def closed_classes(graph: Graph) -> list[Rows]:
    """The states in each class that no transition leaves."""
    return members(*class_numbers(graph))


def leads_to(graph: Graph, goal: Mask, through: Mask) -> Mask:
    """The states from which a path can reach the goal, being in `through` until then."""
    size, backward = len(goal), with_weights(graph, through[sources(graph)]).T.tocsr()
    # One further state, joined to all of the goal, starts the search.
    indices = np.r_[backward.indices, np.flatnonzero(goal)].astype(np.int32)
    starts = np.r_[backward.indptr, len(indices)].astype(np.int32)
    joined = sparse.csr_array((np.ones(len(indices)), indices, starts), (size + 1, size + 1))
    found = np.zeros(size + 1, bool)
    found[csgraph.breadth_first_order(joined, size, return_predecessors=False)] = True
    return found[:size]


def _along_tree(graph: Graph, increments: np.ndarray) -> np.ndarray:
    """For each state, the sum of the edges' increments on a shortest path from state 0."""
    parents = csgraph.breadth_first_order(graph, 0)[1]
    in_tree = parents[graph.indices] == sources(graph)
    sums = np.zeros(len(parents), increments.dtype)
    sums[graph.indices[in_tree]], parents[0] = increments[in_tree], 0
    while parents.any():  # each round doubles the length of the paths
        sums, parents = sums + sums[parents], parents[parents]
    return sums


def class_period(graph: Graph) -> int:
    """The period of an irreducible graph: the gcd of how far its edges leave a search tree."""
    if graph.diagonal().any():
        return 1
    depths = _along_tree(graph, np.ones(graph.nnz, np.int64))
    return int(np.gcd.reduce(depths[sources(graph)] + 1 - depths[graph.indices]))


def period(graph: Graph, classes: list[Rows]) -> int:
    """The least common multiple of the periods of some classes."""
    return math.lcm(*(class_period(block(graph, rows)) for rows in classes if len(rows) > 1))


def balancing_logarithms(graph: Graph, tolerance: float = 1e-12) -> Vector | None:
    """The ln w with w_i P_ij = w_j P_ji on an irreducible graph, or None if there is no such w.

    A spanning tree fixes w, and the other edges must agree (Kolmogorov's criterion).
    """
    if graph.shape[0] > 10 * _GLANCE:  # a few states usually show an imbalance already
        few = block(graph, np.arange(_GLANCE))
        if not is_reversible(few, members(class_numbers(few)[0]), tolerance):
            return None
    backward = graph.T.tocsr()
    if not np.array_equal(graph.indptr, backward.indptr):
        return None
    if not np.array_equal(graph.indices, backward.indices):
        return None
    ratios = (np.log(graph.data) - np.log(backward.data)).astype(np.longdouble)
    logarithms = _along_tree(graph, ratios)
    mismatch = logarithms[graph.indices] - logarithms[sources(graph)] - ratios
    if np.abs(mismatch).max(initial=0) > tolerance:
        return None
    return (logarithms - logarithms.max()).astype(np.float64)


def is_reversible(graph: Graph, classes: list[Rows], tolerance: float) -> bool:
    """Whether each of some classes is in detailed balance, to a relative tolerance."""
    blocks = (block(graph, rows) for rows in classes if len(rows) > 2)
    return all(balancing_logarithms(each, tolerance) is not None for each in blocks)
