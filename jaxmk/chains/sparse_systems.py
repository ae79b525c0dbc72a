"""Linear systems of a sparse chain that is stopped on leaving some states.

The matrix is A = I − Q, for Q the jumps among those states. A band, such as a queue, is
reduced cyclically, and another thin graph, such as a plane, is factorised. On a wide one the
factors would fill up, and a Krylov method serves instead.
"""

import abc
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, SuperLU, gcrotmk, splu

from .._core import fits_in_memory
from .banded import CyclicReduction
from .graphs import Graph, Rows, Vector, as_graph, sources

Columns = Float[np.ndarray, "n k"]

_NARROW = 8
_WIDEST_QUICK_BAND = 40
_MOST_BAND_WORK = 10**11  # states times the squared bandwidth
_ALWAYS_THIN = 300
_WIDEST_FACTORIZED = 4000
_LEAST_NUMBER = 1e-290
_MOST_REFINEMENTS = 60
_BACKWARD_ERROR = 128 * np.finfo(np.longdouble).eps


class NotConverged(ValueError):
    """An iteration on a sparse chain has stalled."""


class Layout(NamedTuple):
    """An order of the states in which neighbours lie close together.

    Attributes:
        places: Each state's position in it.
        bandwidth: The greatest distance between neighbours.
        cut: The typical distance, which is about the size of a cut across the graph.
        is_thin: Whether a dense block for a cut costs less than ten passes for each step across.
    """

    places: Rows
    bandwidth: int
    cut: float
    is_thin: bool


def layout_of(graph: Graph) -> Layout:
    """The given order if it is narrow, and else that of Cuthill and McKee."""
    size, first, second = graph.shape[0], sources(graph), graph.indices
    places = np.arange(size, dtype=np.int32)
    if (bandwidth := int(np.abs(first - second).max(initial=0))) <= _NARROW:
        return Layout(places, bandwidth, bandwidth, True)
    places[csgraph.reverse_cuthill_mckee(graph)] = places.copy()
    first, second, reach = places[first], places[second], np.zeros(size, np.int32)
    np.maximum.at(reach, np.maximum(first, second), np.abs(first - second))
    cut = float(np.sqrt(np.mean(reach.astype(float) ** 2)))
    is_thin = cut <= _ALWAYS_THIN or cut**4 <= 10 * size * graph.nnz
    return Layout(places, int(reach.max()), cut, is_thin)


def methods_for(layout: Layout) -> list[type["System"]]:
    """The ways to solve a system that would end within minutes, the quickest first."""
    entries = len(layout.places) * layout.bandwidth
    can_band = entries * layout.bandwidth <= _MOST_BAND_WORK and fits_in_memory(120 * entries)
    if can_band and layout.bandwidth <= _WIDEST_QUICK_BAND:
        return [BandSystem]
    can_factorize = layout.cut <= _WIDEST_FACTORIZED and fits_in_memory(400 * layout.cut**2)
    suits: list[tuple[type[System], bool]] = [
        (KrylovSystem, not layout.is_thin),
        (FactorizedSystem, layout.is_thin or can_factorize),
        (BandSystem, can_band),
    ]
    return [method for method, is_suited in suits if is_suited]


def factorized(matrix: sparse.sparray, pivoting: float = 0.0) -> SuperLU:
    """Sparse LU factors. Without pivoting, those of an M-matrix keep its signs."""
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=pivoting, options=options)


class System(abc.ABC):
    """A = I − Q.

    Attributes:
        longest_stay: The mean number of jumps before leaving up to which `solve` is accurate.
    """

    longest_stay: ClassVar[float]

    @abc.abstractmethod
    def __init__(self, jumps: Graph, leaks: Vector, layout: Layout) -> None: ...

    @abc.abstractmethod
    def visits(self, transposed: bool) -> Vector:
        """Roughly A⁻¹1, the jumps from each state, or A⁻ᵀ1, the visits to it. Both saturate."""

    @abc.abstractmethod
    def solve(self, right: Columns, transposed: bool = False) -> Columns:
        """A⁻¹ right or A⁻ᵀ right, where even the smallest entries have their relative accuracy."""


class BandSystem(System):
    """By cyclic reduction, which only the range of floats limits."""

    longest_stay = 1e250
    _shift = 1e-280  # a leak from every state, so that nothing overflows

    def __init__(self, jumps: Graph, leaks: Vector, layout: Layout) -> None:
        self._size = len(leaks)
        self._factors = CyclicReduction(jumps, leaks + self._shift, layout.places, layout.bandwidth)

    def visits(self, transposed: bool) -> Vector:
        return self.solve(np.ones((self._size, 1)), transposed)[:, 0]

    def solve(self, right: Columns, transposed: bool = False) -> Columns:
        return self._factors.solve(right, transposed)


class FactorizedSystem(System):
    """By sparse LU factors and iterative refinement."""

    longest_stay = 1e10
    _shift = 1e-14  # keeps the pivots positive where the chain stays far longer

    def __init__(self, jumps: Graph, leaks: Vector, layout: Layout) -> None:
        # A diagonal that is off by rounding acts as a further leak, so residuals use a longer one.
        precise = jumps.astype(np.longdouble)
        self._jumps = jumps
        self._precise = sparse.diags_array(precise.sum(axis=1) + leaks).tocsr() - precise

    def _shifted(self, jumps: Graph) -> Graph:
        return (1 + self._shift) * sparse.eye_array(jumps.shape[0], format="csr") - jumps

    @cached_property
    def _factors(self) -> SuperLU:
        return factorized(self._shifted(self._jumps))

    def visits(self, transposed: bool) -> Vector:
        return np.abs(self._correction(np.ones(self._jumps.shape[0]), transposed))

    def _correction(self, residual: Vector, transposed: bool) -> Vector:
        return self._factors.solve(residual, "T" if transposed else "N")

    def solve(self, right: Columns, transposed: bool = False) -> Columns:
        return np.column_stack([self._refined(column, transposed) for column in right.T])

    def _refined(self, right: Vector, transposed: bool) -> Vector:
        matrix = self._precise.T if transposed else self._precise
        solution, residual = np.zeros(len(right), np.longdouble), right.copy()
        for _ in range(_MOST_REFINEMENTS):
            # Without the equations that hold already, the next round sees the small entries.
            residual[np.abs(residual) <= _BACKWARD_ERROR * np.abs(solution) + _LEAST_NUMBER] = 0
            if not (size := np.abs(residual).max()):
                return np.maximum(solution, 0).astype(np.float64)
            solution += size * self._correction(residual / size, transposed)
            residual = (right - matrix @ solution).astype(np.float64)
        raise NotConverged


class KrylovSystem(FactorizedSystem):
    """The same, by restarted minimal residuals that keep the slowest directions (GCROT)."""

    longest_stay = 1e8
    _shift = 1e-9

    def __init__(self, jumps: Graph, leaks: Vector, layout: Layout) -> None:
        super().__init__(jumps, leaks, layout)
        self._needs_tree = False

    @cached_property
    def _factors(self) -> SuperLU:
        """Those of the heaviest spanning tree. They have no fill, and solve long corridors."""
        both_ways = as_graph(self._jumps + self._jumps.T)
        both_ways.data = 1 / both_ways.data.clip(_LEAST_NUMBER)
        tree = csgraph.minimum_spanning_tree(both_ways)
        return factorized(self._shifted(as_graph(self._jumps.multiply((tree + tree.T) > 0))))

    def visits(self, transposed: bool) -> Vector:
        size = self._jumps.shape[0]
        return np.abs(self._iterate(np.ones(size), transposed, self._shift, 0.1 / size**0.5))

    def _correction(self, residual: Vector, transposed: bool) -> Vector:
        return self._iterate(residual, transposed, 0, 1e-6)

    def _iterate(self, right: Vector, transposed: bool, shift: float, tolerance: float) -> Vector:
        jumps = self._jumps.T if transposed else self._jumps
        matrix = (1 + shift) * sparse.eye_array(len(right), format="csr") - jumps.tocsr()
        solution = np.zeros(len(right))
        if not self._needs_tree:
            solution, self._needs_tree = gcrotmk(matrix, right, rtol=tolerance, maxiter=40, k=10)
        if self._needs_tree:
            tree = LinearOperator(
                matrix.shape, lambda v: self._factors.solve(v, "T" if transposed else "N")
            )
            solution, stalled = gcrotmk(
                matrix, right, solution, rtol=tolerance, maxiter=100, M=tree
            )
            if stalled:
                raise NotConverged
        return solution
