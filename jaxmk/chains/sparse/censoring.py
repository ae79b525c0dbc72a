"""Stationary laws and expected totals of a concrete chain, however slowly it mixes.

A dense matrix takes the elimination of Grassmann, Taksar and Heyman (1985), in blocks. Each pivot
is the sum of its row's other entries. So nothing is ever subtracted, and transitions far below the
rounding error of the diagonal still count.

Sparse LU loses a digit for each tenfold of the time that the chain stays among the unknowns. So a
sparse chain gets anchors, one in each set that it is slow to leave, until every state soon reaches
an anchor or leaves. The chain watched at its anchors alone, their stochastic complement (Meyer
1989), is small, and is eliminated as a dense one.
"""

import contextlib
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.sparse import csgraph

from ..._core import fits_on_host
from . import graphs
from .graphs import Graph, Mask, Rows, Vector
from .systems import NotConverged, System, layout_of, methods_for

_ALWAYS_DENSE = 400
_MOST_ANCHORS = 2000
_MOST_HUBS = 64
_MOST_ROUNDS = 40
_WEAK_JUMP = 1e-3
_Square = Float[np.ndarray, "n n"]
_PANEL = 8
_LEAST_PIVOT = 1e-305
_LEAST_SHARE = 1e-230
_MOST_SCALES = 500


def _is_dense(graph: Graph) -> bool:
    return graph.shape[0] <= _ALWAYS_DENSE or graph.nnz >= graph.shape[0] ** 2 / 20


def class_law(graph: Graph) -> Vector:
    """The stationary law of an irreducible matrix."""
    if _is_dense(graph):
        return _dense_law(graph.toarray())
    if (logarithms := graphs.balancing_logarithms(graph)) is not None:
        law = np.exp(logarithms)
        return law / law.sum()
    jumps, outflows = _jump_chain(graph, np.zeros(graph.shape[0]))
    anchors, crowd = hubs(jumps), np.ones(len(outflows))
    for _ in range(16):
        crowd += crowd @ jumps
    anchors[crowd.argmax()] = True

    def finish(system: System, free: Rows, kept: Rows) -> Vector:
        visits = system.solve(jumps[kept][:, free].toarray().T, transposed=True)
        watched = jumps[kept][:, kept].toarray() + visits.T @ jumps[free][:, kept]
        closed = graphs.closed_classes(graphs.as_graph(watched))
        if len(closed) > 1:
            raise ValueError(
                "Parts of this chain reach each other with probabilities below 1e-290, so their "
                "shares of the stationary law cannot be computed."
            )
        law = np.zeros(len(outflows))
        law[kept[closed[0]]] = _dense_law(watched[np.ix_(closed[0], closed[0])])
        law[free] = visits @ law[kept]
        return law

    law = _anchored(jumps, np.zeros(len(outflows)), anchors, finish) * (outflows.min() / outflows)
    return law / law.sum()


def log_law(graph: Graph) -> Vector:
    """ln π of an irreducible matrix, also where π underflows.

    The states whose shares are too small to hold are solved again, with all others merged into
    one. That leaves their shares in proportion, and the flow into them gives their scale.
    """
    logarithms, rows, scale = np.empty(graph.shape[0]), np.arange(graph.shape[0]), 0.0
    law = class_law(graph)
    for _ in range(_MOST_SCALES):
        logarithms[rows] = scale + np.log(law[: len(rows)].clip(_LEAST_SHARE))
        rare = np.flatnonzero(law[: len(rows)] < _LEAST_SHARE)
        if not len(rare):
            return logarithms
        is_merged = ~np.isin(np.arange(len(law)), rare)
        inflows, leaks = ((law * is_merged) @ graph)[rare], (graph @ is_merged.astype(float))[rare]
        if not (total := inflows.sum()):
            break
        blocks = [[graphs.block(graph, rare), leaks[:, None]], [inflows[None] / total, None]]
        graph, rows = graphs.as_graph(sparse.block_array(blocks)), rows[rare]
        law = class_law(graph)
        scale += np.log(total) - np.log(law[-1])
    raise ValueError(
        "Parts of this chain's stationary law are too small to compute, even as logarithms. "
        "Leave out the states that it hardly ever visits."
    )


def totals(graph: Graph, leaks: Vector, gains: Vector) -> Vector:
    """The u with leaks_i u_i + Σ_j graph_ij (u_i − u_j) = gains_i, if all states lead to a leak."""
    if _is_dense(graph):
        return _dense_totals(graph.toarray(), leaks, gains)
    jumps, outflows = _jump_chain(graph, leaks)
    if not outflows.all():  # the way out has underflowed
        return np.full(len(leaks), np.inf)
    # Each column of a system is of one sign, so that relative accuracy has a meaning.
    sides = np.column_stack([gains.clip(min=0), (-gains).clip(min=0), leaks]) / outflows[:, None]

    def finish(system: System, free: Rows, kept: Rows) -> Vector:
        if not len(kept):
            return system.solve(sides[:, :2]) @ [1, -1]
        columns = np.column_stack([sides, jumps[:, kept].toarray()])
        before = system.solve(columns[free])
        watched = columns[kept] + jumps[kept][:, free] @ before
        result = np.empty(len(outflows))
        result[kept] = _dense_totals(watched[:, 3:], watched[:, 2], watched[:, 0] - watched[:, 1])
        result[free] = before[:, 0] - before[:, 1] + before[:, 3:] @ result[kept]
        return result

    return _anchored(jumps, sides[:, 2], hubs(jumps), finish)


def _jump_chain(graph: Graph, leaks: Vector) -> tuple[Graph, Vector]:
    """The law of the next different state, and the probability of moving at all."""
    moves = graphs.without_loops(graph)
    outflows = moves.sum(axis=1) + leaks
    moves.data /= outflows[graphs.sources(moves)]
    return moves, outflows


def hubs(graph: Graph) -> Mask:
    """The few states with very many neighbours, which would make a thin graph seem wide."""
    size = graph.shape[0]
    degrees = np.diff(graph.indptr) + np.bincount(graph.indices, minlength=size)
    return degrees > max(size**0.5, 10 * degrees.mean(), np.sort(degrees)[-_MOST_HUBS])


def _anchored(
    jumps: Graph, leaks: Vector, anchors: Mask, finish: Callable[[System, Rows, Rows], Vector]
) -> Vector:
    """`finish(system, free, anchors)`, by the first method that converges."""
    rest = graphs.block(jumps, np.flatnonzero(~anchors))
    layout = layout_of(rest)

    def attempt(method: type[System]) -> Vector:
        chosen, inside, order = anchors.copy(), rest, layout
        for _ in range(_MOST_ROUNDS):
            free, kept = np.flatnonzero(~chosen), np.flatnonzero(chosen)
            if len(kept) > _MOST_ANCHORS or not fits_on_host(40 * len(kept) * len(free)):
                break
            system = method(inside, (leaks + jumps @ chosen.astype(float))[free], order)
            is_slow = ~(system.visits(transposed=False) <= system.longest_stay)
            if not is_slow.any():
                return finish(system, free, kept)
            visits = system.visits(transposed=True) * is_slow
            chosen[free[_traps(inside, visits, system.longest_stay)]] = True
            inside = graphs.block(jumps, np.flatnonzero(~chosen))
            order = order._replace(places=np.argsort(np.argsort(order.places[~chosen[free]])))
        raise NotConverged

    for method in methods_for(layout):
        with contextlib.suppress(NotConverged):
            return attempt(method)
    raise ValueError(
        f"This chain of {len(leaks):,} states has too many slow modes to solve, given how widely "
        "its states are connected. Merge states that mix quickly with each other."
    )


def _traps(jumps: Graph, visits: Vector, often: float) -> Rows:
    """The most visited state in each group of much visited ones that likely jumps hold together."""
    rows = np.flatnonzero(visits >= min(often, visits.max()) / 100)
    likely = graphs.block(jumps, rows)
    likely = graphs.with_weights(likely, likely.data > _WEAK_JUMP)
    groups, order = csgraph.connected_components(likely, False)[1], np.argsort(-visits[rows])
    return rows[order[np.unique(groups[order], return_index=True)[1]]]


def _factorize(rows: Float[np.ndarray, "k n"]) -> None:
    """Overwrite minus the rates with LU, where U has a unit diagonal. The diagonal is not read."""
    if len(rows) <= _PANEL:
        for k, row in enumerate(rows):
            row[k] = max(-row[k + 1 :].sum(), _LEAST_PIVOT)
            row[k + 1 :] /= row[k]
            rows[k + 1 :, k + 1 :] -= rows[k + 1 :, k, None] * row[k + 1 :]
        return
    half = len(rows) // 2
    top, bottom = rows[:half], rows[half:]
    _factorize(top)
    bottom[:, :half] = solve_triangular(
        top[:, :half].T, bottom[:, :half].T, lower=True, unit_diagonal=True, check_finite=False
    ).T
    bottom[:, half:] -= bottom[:, :half] @ top[:, half:]
    _factorize(bottom[:, half:])


def _dense_law(matrix: _Square) -> Vector:
    """The stationary law of an irreducible matrix."""
    factors = -np.asarray(matrix, np.float64)
    _factorize(factors)
    entries, law = np.ascontiguousarray(factors.T), np.zeros(len(factors))
    law[-1] = 1
    for k in reversed(range(len(law) - 1)):
        inflow, outflow = abs(entries[k, k + 1 :] @ law[k + 1 :]), entries[k, k]
        # Normalising at each state keeps a long run of large ratios from overflowing.
        law[k + 1 :] *= outflow / (inflow + outflow)
        law[k] = inflow / (inflow + outflow)
    return law / law.sum()


def _dense_totals(rates: _Square, leaks: Vector, gains: Vector) -> Vector:
    """The u with leaks_i u_i + Σ_j rates_ij (u_i − u_j) = gains_i; not finite if it overflows."""
    factors = -np.column_stack([rates, leaks])
    _factorize(factors)
    square = factors[:, :-1]
    if square.diagonal().min() <= _LEAST_PIVOT:
        return np.full(len(leaks), np.inf)
    halfway = solve_triangular(square, gains, lower=True, check_finite=False)
    return solve_triangular(square, halfway, unit_diagonal=True, check_finite=False)
