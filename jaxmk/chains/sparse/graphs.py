"""Sparse transition matrices, and their structure in time linear in the number of transitions.

A `Graph` is a concrete matrix in SciPy's compressed rows, with an edge for each possible
transition. A `SparseMatrix` holds the same arrays as a pytree, so that it can enter compiled code.
"""

from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from ..._core import Data, default_float, require_concrete

Graph: TypeAlias = sparse.csr_array
Rows: TypeAlias = Int[np.ndarray, " k"]
Mask: TypeAlias = Bool[np.ndarray, " n"]
Vector: TypeAlias = Float[np.ndarray, " n"]

_NUM_SCREENED = 64  # states whose balance is tested before that of all
MOST_STATES_MADE_DENSE = 1000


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
    """The period of an irreducible graph: the gcd of how far its edges leave a search tree.

    See Denardo (1977), "Periods of connected networks and powers of nonnegative matrices".
    """
    if graph.diagonal().any():
        return 1
    depths = _along_tree(graph, np.ones(graph.nnz, np.int64))
    return int(np.gcd.reduce(depths[sources(graph)] + 1 - depths[graph.indices]))


def balancing_logarithms(graph: Graph, tolerance: float = 1e-12) -> Vector | None:
    """The ln w with w_i P_ij = w_j P_ji on an irreducible graph, or None if there is no such w.

    A spanning tree fixes w, and the other edges must agree (Kolmogorov's criterion).
    """
    if graph.shape[0] > 10 * _NUM_SCREENED:  # a few states usually show an imbalance already
        few = block(graph, np.arange(_NUM_SCREENED))
        if not is_reversible(few, members(class_numbers(few)[0]), tolerance):
            return None
    backward = graph.T.tocsr()
    if not np.array_equal(graph.indptr, backward.indptr):
        return None
    if not np.array_equal(graph.indices, backward.indices):
        return None
    ratios = np.log(graph.data) - np.log(backward.data)
    # Sums of the coarse parts are exact, so a long path of large ratios loses no digit.
    coarse = np.round(ratios * 2**20) / 2**20
    parts = coarse + 1j * (ratios - coarse)
    sums = _along_tree(graph, parts)
    mismatch = sums[graph.indices] - sums[sources(graph)] - parts
    if np.abs(mismatch.real + mismatch.imag).max(initial=0) > tolerance:
        return None
    logarithms = sums.real - sums.real.max() + sums.imag
    return logarithms - logarithms.max()


def is_reversible(graph: Graph, classes: list[Rows], tolerance: float) -> bool:
    """Whether each of some classes is in detailed balance, to a relative tolerance."""
    blocks = (block(graph, rows) for rows in classes if len(rows) > 2)
    return all(balancing_logarithms(each, tolerance) is not None for each in blocks)


class SparseMatrix(eqx.Module):
    """Compressed sparse rows, in SciPy's terms, without stored zeros.

    Attributes:
        longest_row: The most transitions out of one state.
    """

    data: Float[Data, " k"]
    indices: Int[Data, " k"]
    indptr: Int[Data, " N+1"]
    longest_row: int = eqx.field(static=True)

    @classmethod
    def from_graph(cls, graph: Graph) -> "SparseMatrix":
        """The pytree that holds a graph's arrays, without copying them."""
        return cls(graph.data, graph.indices, graph.indptr, int(np.diff(graph.indptr).max()))

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.indptr) - 1,) * 2

    @property
    def dtype(self) -> np.dtype:
        """The dtype of results. Concrete probabilities are kept in float64 in any case."""
        return default_float()

    def is_well_formed(self) -> bool:
        """Whether every index is in range, which SciPy takes on trust. Eager."""
        starts, lengths = np.asarray(self.indptr), np.diff(self.indptr)
        return bool(
            self.data.shape == self.indices.shape == (starts[-1] - starts[0],) == (starts[-1],)
            and 0 < lengths.min() <= lengths.max() == self.longest_row
            and self.indices.max() < self.shape[0]
        )

    def tocsr(self) -> sparse.csr_array:
        """The matrix as SciPy has it. Eager."""
        require_concrete("Turning a sparse matrix into SciPy's", self)
        parts = tuple(map(np.asarray, (self.data, self.indices, self.indptr)))
        return sparse.csr_array(parts, self.shape)

    def rows(self) -> Int[Array, " k"]:
        """The row of each entry."""
        starts = jnp.zeros(len(self.data), jnp.int32).at[self.indptr[1:-1]].set(1)
        return jnp.cumsum(starts, dtype=jnp.int32)

    def dense(self) -> Float[Array, "N N"]:
        """The whole matrix, if it is small."""
        size = self.shape[0]
        if size > MOST_STATES_MADE_DENSE:
            raise ValueError(
                f"This needs a dense matrix, but the chain is sparse and has {size:,} states, past "
                f"the {MOST_STATES_MADE_DENSE:,} that are made dense unasked. eigenvalues() and "
                f"spectral_gap() say how fast it mixes. Or give FiniteChain matrix.toarray(), of "
                f"{8 * size**2 / 1e9:,.2g} GB."
            )
        return jnp.zeros(self.shape, self.dtype).at[self.rows(), self.indices].set(self.data)


@jax.jit
def row_moments(matrix: SparseMatrix, values: Float[Array, "N d"]) -> tuple[Array, Array, Array]:
    """The mean, the variance and the range of the next state's values, from each state."""
    rows, size, following = matrix.rows(), len(values), values[matrix.indices]
    shares = matrix.data.astype(values.dtype)[:, None]
    means = jax.ops.segment_sum(shares * following, rows, size)
    variances = jax.ops.segment_sum(shares * (following - means[rows]) ** 2, rows, size)
    highest, lowest = (f(following, rows, size) for f in (jax.ops.segment_max, jax.ops.segment_min))
    return means, variances, highest - lowest
