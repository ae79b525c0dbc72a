"""The largest eigenvalues and the spectral gaps of a concrete chain, dense or sparse, in float64.

A matrix's eigenvalues are those of its communicating classes. For a large class, ARPACK extends an
invariant subspace until a fresh start finds nothing larger, so repeated eigenvalues are not missed.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import scipy.linalg
from jaxtyping import Inexact
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs

from . import graphs
from .censoring import hubs, log_law, totals
from .graphs import Graph, Vector
from .systems import factorized, layout_of

Values: TypeAlias = Inexact[np.ndarray, " k"]
Map: TypeAlias = Callable[[np.ndarray], np.ndarray]

_ALWAYS_DENSE = 1000
_MOST_ROUNDS = 30
_LARGEST_RESIDUAL = 1e-9
_POWER = 17  # a prime, so that it keeps apart the eigenvalues of a periodic chain
_JUST_OUTSIDE = 1 + 1e-11
_SAME_ANGLE = 0.2
_TINY_GAP = 1e-9
MOST_POWERS = 1024


def _by_modulus(values: Values) -> Values:
    """Largest first; among equals the larger real part, and then the upper of a conjugate pair."""
    return values[np.lexsort((-values.imag, -values.real.round(12), -np.abs(values).round(12)))]


def slowest(graph: Graph, count: int) -> Values:
    """The `count` eigenvalues of largest modulus, of which the first is 1."""
    numbers, is_closed = graphs.class_numbers(graph)
    is_single = np.bincount(numbers) == 1
    found = [graph.diagonal()[is_single[numbers]]]
    for rows in graphs.members(numbers, ~is_single):
        found.append(_of_class(graphs.block(graph, rows), is_closed[numbers[rows[0]]], count))
    values = _by_modulus(np.concatenate(found))[:count]
    return values if np.abs(values.imag).max() > 1e-12 else values.real


def spectral_gap(graph: Graph) -> float:
    """1 − the second eigenvalue of (P + P*)/2 under the stationary law, and at most 1."""
    first, *others = graphs.closed_classes(graph)
    if others or len(first) == 1:
        return float(not others)
    matrix, logarithms, _ = _balanced(graphs.block(graph, first))
    return _gap_of(graphs.as_graph((matrix + matrix.T) / 2), logarithms)


def norm_gap(graph: Graph, most_powers: int) -> float:
    """The largest (1 − ‖Pⁿ‖²)/n for n up to `most_powers`, on functions of mean 0 (Paulin 2015).

    ‖Pⁿ‖² is the second eigenvalue of the reversible chain P*ⁿPⁿ.
    """
    first, *others = graphs.closed_classes(graph)
    if others or len(first) == 1 or graphs.class_period(graphs.block(graph, first)) > 1:
        return float(not others and len(first) == 1)
    balanced, logarithms, is_symmetric = _balanced(graphs.block(graph, first))
    matrix = power = best_power = balanced.toarray()
    best, best_n = 1e-14, 1  # less than that is rounding
    for n in range(1, 1 if is_symmetric or most_powers == 1 else most_powers + 1):
        if best * n >= 1:
            break
        if (gap := (1 - np.linalg.eigvalsh(power.T @ power)[-2]) / n) > best:
            best, best_n, best_power = gap, n, power
        power = power @ matrix
    return _gap_of(graphs.as_graph(best_power.T @ best_power), logarithms) / best_n


def _gap_of(symmetric: Graph, logarithms: Vector) -> float:
    """The gap of the reversible chain whose law has these logarithms, from its Π^½ P Π^-½."""
    if len(graphs.closed_classes(symmetric)) > 1:
        return 0.0
    # Half of the time staying put, the chain has no negative eigenvalues to come first.
    lazy = graphs.as_graph((symmetric + sparse.eye_array(len(logarithms))) / 2)
    law = np.exp(logarithms) / np.exp(logarithms).sum()
    gap = 2 - 2 * float(np.sort(_largest(lazy, law, 2, is_symmetric=True).real)[-2])
    if gap > _TINY_GAP:
        return min(gap, 1.0)
    # Inverse iteration with a solver that never subtracts keeps the digits of a tiny gap.
    chain, is_free = _rescaled(symmetric, -logarithms), np.arange(len(law)) != law.argmax()
    rates, leaks = graphs.block(chain, np.flatnonzero(is_free)), (chain @ ~is_free)[is_free]
    mode, image = np.random.default_rng(0).normal(size=len(law)), np.zeros(len(law))
    for _ in range(_MOST_ROUNDS):
        mode -= law @ mode
        image[is_free] = totals(rates, leaks, mode[is_free])
        if not np.isfinite(image).all():
            return 0.0
        gap, mode = float(law @ mode**2 / (law @ (mode * image))), image / np.abs(image).max()
    return gap


def _balanced(graph: Graph) -> tuple[Graph, Vector, bool]:
    """Π^½ P Π^-½, ln π, and whether that matrix is symmetric.

    It has P's eigenvalues, which a steady drift makes ill-conditioned in P itself.
    """
    if (logarithms := graphs.balancing_logarithms(graph)) is not None:
        return graphs.as_graph(graph.sqrt() * graph.T.sqrt()), logarithms, True
    logarithms = log_law(graph)
    return _rescaled(graph, logarithms), logarithms, False


def _rescaled(graph: Graph, logarithms: Vector) -> Graph:
    """W^½ P W^-½ for weights W with these logarithms."""
    steps = logarithms[graphs.sources(graph)] - logarithms[graph.indices]
    return graphs.with_weights(graph, graph.data * np.exp(steps / 2))


def _of_class(graph: Graph, is_closed: bool, count: int) -> Values:
    """At least the `count` largest eigenvalues of one communicating class."""
    if is_closed and (period := graphs.class_period(graph)) >= count:
        return np.exp(2j * np.pi * np.arange(period) / period)
    matrix, logarithms, is_symmetric = _balanced(graph)
    return _largest(matrix, np.exp(logarithms) if is_closed else None, count, is_symmetric)


def _largest(matrix: Graph, law: Vector | None, count: int, is_symmetric: bool) -> Values:
    """At least the `count` largest eigenvalues. The root of a `law` is an eigenvector."""
    size = matrix.shape[0]
    if size <= max(_ALWAYS_DENSE, 4 * count) or matrix.nnz > size**2 / 4:
        return (scipy.linalg.eigvalsh if is_symmetric else scipy.linalg.eigvals)(matrix.toarray())
    space = _Subspace(matrix, count)
    if law is not None:
        space.lock(np.sqrt(law / law.sum())[:, None])
    rest = graphs.block(matrix, np.flatnonzero(~hubs(matrix)))
    if not layout_of(rest).is_thin or space.radius() < 0.5:
        space.search_by_powers()
        return space.values()
    space.search_near(_JUST_OUTSIDE)
    if not is_symmetric:
        for direction in space.other_directions():
            space.search_near(_JUST_OUTSIDE * direction)
    elif (matrix.sum(axis=1) - 2 * matrix.diagonal()).max() > space.least_wanted():  # Gershgorin
        space.search_near(-_JUST_OUTSIDE)
    return space.values()


class _Subspace:
    """An invariant subspace that grows. The matrix on its complement has the other eigenvalues."""

    def __init__(self, matrix: Graph, count: int) -> None:
        self.matrix, self.count, self.random = matrix, count, np.random.default_rng(0)
        self.basis = np.empty((matrix.shape[0], 0))

    def values(self) -> Values:
        return _by_modulus(np.linalg.eigvals(self.basis.T @ (self.matrix @ self.basis)))

    def least_wanted(self) -> float:
        """The modulus that a further eigenvalue must exceed to matter."""
        values = self.values()
        return abs(values[self.count - 1]) + 1e-12 if len(values) >= self.count else 0.0

    def outside(self, vectors: np.ndarray) -> np.ndarray:
        """The parts of the vectors that are orthogonal to the subspace."""
        return vectors - self.basis.dot(self.basis.T.dot(vectors))

    def lock(self, vectors: np.ndarray) -> Values:
        """Add those of the unit vectors that are eigenvectors, and return their eigenvalues."""
        images = self.outside(self.matrix @ vectors)
        values = np.sum(vectors.conj() * images, axis=0)
        holds = np.linalg.norm(images - vectors * values, axis=0) <= _LARGEST_RESIDUAL
        if holds.any():
            parts = self.outside(np.hstack([vectors[:, holds].real, vectors[:, holds].imag]))
            self.basis = np.asfortranarray(np.hstack([self.basis, scipy.linalg.orth(parts, 1e-6)]))
        return values[holds]

    def power(self, vector: Vector, steps: int, scale: float = 1.0) -> Vector:
        for _ in range(steps):
            vector = self.outside(self.matrix @ vector) / scale
        return vector

    def start(self) -> Vector:
        return self.outside(self.random.normal(size=len(self.basis)))

    def radius(self) -> float:
        """Roughly the largest modulus that is left."""
        vector, growth = self.start(), 1.0
        for _ in range(30):
            vector = self.power(vector / (np.linalg.norm(vector) or 1), 1)
            growth = float(np.linalg.norm(vector))
        return growth

    def arnoldi(
        self, apply: Map, number: int, restarts: int, tolerance: float, dtype: type = float
    ) -> tuple[Values, np.ndarray]:
        """Those of the map's largest eigenpairs on the complement that converge."""
        operator = LinearOperator(self.matrix.shape, apply, dtype=dtype)
        options = {"ncv": 2 * number + 18, "maxiter": restarts, "tol": tolerance}
        try:
            return eigs(operator, number, v0=self.start().astype(dtype), **options)
        except ArpackNoConvergence as stall:
            return stall.eigenvalues, stall.eigenvectors

    def number_to_seek(self) -> int:
        return max(self.count - self.basis.shape[1], 0) + 1

    def search_by_powers(self) -> None:
        """Lock the largest eigenvalues by Arnoldi's method on a power, which spreads them out."""
        for _ in range(_MOST_ROUNDS):
            if (radius := self.radius()) < 1e-12:  # any vector outside is an eigenvector
                for _ in range(self.number_to_seek()):
                    vector = self.start()
                    self.lock(vector[:, None] / np.linalg.norm(vector))
                return
            apply, wanted = partial(self.power, steps=_POWER, scale=radius), self.least_wanted()
            found = self.lock(self.arnoldi(apply, self.number_to_seek(), 100, 1e-11)[1])
            if not len(found):
                break
            if np.abs(found).max() <= wanted:
                return
        raise _too_crowded(self.count)

    def search_near(self, shift: complex) -> None:
        """Lock eigenvalues by shift-and-invert, moving in from the unit circle where they crowd."""
        apply, dtype = self.inverse(shift), type(shift)
        for _ in range(_MOST_ROUNDS):
            wanted = self.least_wanted()
            vectors = self.arnoldi(apply, self.number_to_seek(), 4, 1e-11, dtype)[1]
            if len(found := self.lock(vectors)):
                if np.abs(found).max() <= wanted:
                    return
                continue
            if not len(nearest := self.arnoldi(apply, 1, 20, 1e-2, dtype)[0]):
                break
            distance = abs(1 / nearest[0])
            shift *= 1 - 0.95 * distance / abs(shift)
            if abs(shift) <= wanted:
                return
            apply = self.inverse(shift)
        raise _too_crowded(self.count)

    def inverse(self, shift: complex) -> Map:
        """The map (shift · I − matrix)⁻¹ on the complement."""
        factors = factorized(shift * sparse.eye_array(len(self.basis)) - self.matrix, 0.01)
        return lambda vector: self.outside(factors.solve(self.outside(vector)))

    def other_directions(self) -> list[complex]:
        """Where on the unit circle, away from 1, the modes lie that outlast many steps."""
        wanted, vector = self.least_wanted(), self.start()
        for _ in range(20):
            vector = self.power(vector / (np.linalg.norm(vector) or 1), 25)
        krylov = [vector]
        for _ in range(40):
            krylov.append(self.power(krylov[-1], 1))
        span = scipy.linalg.orth(np.column_stack(krylov), 1e-6)
        angles = [0.0]
        for value in _by_modulus(np.linalg.eigvals(span.T @ (self.matrix @ span))):
            angle = float(abs(np.angle(value)))
            is_new = all(abs(angle - known) > _SAME_ANGLE for known in angles)
            if is_new and abs(value) > wanted - 0.02:
                angles.append(angle)
        return [-1.0 if angle == np.pi else complex(np.exp(1j * angle)) for angle in angles[1:]]


def _too_crowded(count: int) -> ValueError:
    return ValueError(
        f"This chain's {count - 1} slowest eigenvalues lie too close to the next ones to be told "
        "apart. Ask for fewer."
    )
