"""Linear systems of a sparse chain that is stopped on leaving some states.

The matrix is A = I − Q, for Q the jumps among those states. A band, such as a queue, is
reduced cyclically, and another thin graph, such as a plane, is factorised. On a wide one the
factors would fill up, and a Krylov method serves instead.
"""

import abc
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, SuperLU, gcrotmk, splu

from ..._core import fits_on_host
from .graphs import Graph, Rows, Vector, as_graph, sources

Columns = Float[np.ndarray, "n k"]

_NARROW = 8
_WIDEST_QUICK_BAND = 40
_MOST_BAND_WORK = 10**11  # states times the squared bandwidth
_ALWAYS_THIN = 300
_WIDEST_FACTORIZED = 4000
_LEAST_NUMBER = 1e-290
_MOST_REFINEMENTS = 60
_BACKWARD_ERROR = 32 * np.finfo(np.float64).eps
Blocks: TypeAlias = Float[np.ndarray, "m b k"]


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
    first, second, spans = places[first], places[second], np.zeros(size, np.int32)
    np.maximum.at(spans, np.maximum(first, second), np.abs(first - second))
    cut = float(np.sqrt(np.mean(spans.astype(float) ** 2)))
    is_thin = cut <= _ALWAYS_THIN or cut**4 <= 10 * size * graph.nnz
    return Layout(places, int(spans.max()), cut, is_thin)


def methods_for(layout: Layout) -> list[type["System"]]:
    """The ways to solve a system that would end within minutes, the quickest first."""
    entries = len(layout.places) * layout.bandwidth
    can_band = entries * layout.bandwidth <= _MOST_BAND_WORK and fits_on_host(120 * entries)
    if can_band and layout.bandwidth <= _WIDEST_QUICK_BAND:
        return [BandSystem]
    can_factorize = layout.cut <= _WIDEST_FACTORIZED and fits_on_host(400 * layout.cut**2)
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
    """The matrix A = I − Q, for jumps Q whose rows fall short of 1 by `leaks`.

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


class _Level(NamedTuple):
    """The odd blocks of one level: the visits within each, and its moves to and from the even."""

    visits: Blocks
    to_previous: Blocks
    to_next: Blocks
    from_previous: Blocks
    from_next: Blocks

    def transposed(self) -> "_Level":
        parts = self.visits, self.from_previous, self.from_next, self.to_previous, self.to_next
        return _Level(*(part.swapaxes(1, 2) for part in parts))


class BandSystem(System):
    """Solves by block cyclic reduction. It never subtracts, so only the range of floats limits it.

    The states are cut into blocks as long as the band is wide. Censoring every second block leaves
    a chain of the same form and half the length, so each level is a few batched matrix products.
    See Bini, Latouche and Meini (2005), "Numerical Methods for Structured Markov Chains".
    """

    longest_stay = 1e250
    _shift = 1e-280  # a leak from every state, so that nothing overflows

    def __init__(self, jumps: Graph, leaks: Vector, layout: Layout) -> None:
        places, size = layout.places, max(layout.bandwidth, 1)
        self._places, self._shape = places, (-(-len(places) // size), size)
        rows = places[sources(jumps)].astype(np.int64)
        band = np.zeros((*self._shape, 3 * size))
        columns = places[jumps.indices] - (rows // size - 1) * size
        band.reshape(-1)[3 * size * rows + columns] = jumps.data
        down, within, up = np.split(band, 3, axis=2)
        exits = self._as_blocks(leaks[:, None] + self._shift, padding=1)
        self._levels: list[_Level] = []
        while len(within) > 1:
            down, within, up, exits = _even(down), _even(within), _even(up), _even(exits, 1)
            outflows = exits[1::2] + (down[1::2] + up[1::2]) @ np.ones((size, 1))
            visits = _fundamental(within[1::2], outflows)
            level = _Level(visits, down[1::2], up[1::2], up[::2], _next(down[::2]))
            self._levels.append(level)
            rising, falling = level.from_previous @ visits, level.from_next @ visits
            within = within[::2] + rising @ level.to_previous + _previous(falling @ level.to_next)
            down, up = _previous(falling @ level.to_previous), rising @ level.to_next
            exits = exits[::2] + rising @ exits[1::2] + _previous(falling @ exits[1::2])
        self._last = _fundamental(within, exits)

    def _as_blocks(self, columns: Columns, padding: float = 0) -> Blocks:
        blocks = np.full((*self._shape, columns.shape[1]), padding, np.float64)
        blocks.reshape(-1, columns.shape[1])[self._places] = columns
        return blocks

    def visits(self, transposed: bool) -> Vector:
        return self.solve(np.ones((len(self._places), 1)), transposed)[:, 0]

    def solve(self, right: Columns, transposed: bool = False) -> Columns:
        levels = [level.transposed() if transposed else level for level in self._levels]
        sides, skipped = self._as_blocks(right), []
        for level in levels:
            sides = _even(sides)
            skipped.append(own := level.visits @ sides[1::2])
            sides = sides[::2] + level.from_previous @ own + _previous(level.from_next @ own)
        known = (self._last.swapaxes(1, 2) if transposed else self._last) @ sides
        for level, own in zip(reversed(levels), reversed(skipped), strict=True):
            even = known[: len(own)]
            odd = own + level.visits @ (level.to_previous @ even + level.to_next @ _next(even))
            known = np.stack([even, odd], axis=1).reshape(-1, *odd.shape[1:])
        return known.reshape(-1, right.shape[1])[self._places]


def _fundamental(jumps: Blocks, exits: Blocks) -> Blocks:
    """The mean visits to each state of a block before it is left. The diagonal is not read."""
    if (half := jumps.shape[1] // 2) == 0:
        return 1 / exits
    across, back = jumps[:, :half, half:], jumps[:, half:, :half]
    first = _fundamental(jumps[:, :half, :half], exits[:, :half] + across.sum(2, keepdims=True))
    onward, returning = first @ across, back @ first
    second = _fundamental(
        jumps[:, half:, half:] + back @ onward, exits[:, half:] + returning @ exits[:, :half]
    )
    below = second @ returning
    visits = np.empty(jumps.shape)
    visits[:, :half, :half], visits[:, :half, half:] = first + onward @ below, onward @ second
    visits[:, half:, :half], visits[:, half:, half:] = below, second
    return visits


def _even(blocks: Blocks, padding: float = 0) -> Blocks:
    """The blocks, with one of padding added if their number is odd."""
    return np.r_[blocks, np.full_like(blocks[:1], padding)] if len(blocks) % 2 else blocks


def _previous(blocks: Blocks) -> Blocks:
    """At each position the block before it, and zeros at the first."""
    return np.r_[np.zeros_like(blocks[:1]), blocks[:-1]]


def _next(blocks: Blocks) -> Blocks:
    """At each position the block after it, and zeros at the last."""
    return np.r_[blocks[1:], np.zeros_like(blocks[:1])]


class FactorizedSystem(System):
    """Solves by sparse LU factors and iterative refinement."""

    longest_stay = 1e8  # rounding acts as a further leak, so each tenfold of it costs a digit
    _shift = 1e-14  # keeps the pivots positive where the chain stays far longer

    def __init__(self, jumps: Graph, leaks: Vector, layout: Layout) -> None:
        self._jumps, self._outflows = jumps, jumps.sum(axis=1) + leaks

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
        jumps = self._jumps.T if transposed else self._jumps
        solution, residual = np.zeros(len(right)), right.copy()
        for _ in range(_MOST_REFINEMENTS):
            # Without the equations that hold already, the next round sees the small entries.
            residual[np.abs(residual) <= _BACKWARD_ERROR * np.abs(solution) + _LEAST_NUMBER] = 0
            if not (size := np.abs(residual).max()):
                return np.maximum(solution, 0)
            solution += size * self._correction(residual / size, transposed)
            residual = right + jumps @ solution - self._outflows * solution
        raise NotConverged


class KrylovSystem(FactorizedSystem):
    """Solves by iterative refinement, with each correction from a Krylov method.

    That is GCROT(m, k) of Hicken and Zingg (2010): restarted minimal residuals that keep the
    slowest directions.
    """

    _shift = 1e-9
    _needs_tree = False  # until an iteration stalls without the preconditioner

    @cached_property
    def _factors(self) -> SuperLU:
        """The LU factors of the heaviest spanning tree: no fill, and exact on long corridors."""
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
