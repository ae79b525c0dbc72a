"""The structure of a concrete chain from its sparse graph, in time linear in its transitions."""

import math

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import csgraph

Rows = Int[np.ndarray, " k"]

_LEAST_RECIPROCAL_CONDITION = 1e-10


def communicating_classes(matrix: sparse.csr_array) -> list[Rows]:
    """The indices in each class, in the order of their first states."""
    _, classes = csgraph.connected_components(matrix > 0, connection="strong")
    members = np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])
    return sorted(members, key=lambda rows: rows[0])


def is_closed(matrix: sparse.csr_array, rows: Rows) -> bool:
    """Whether no transition leaves a set of states."""
    return bool(np.isin(matrix[rows].indices, rows).all())


def class_period(block: sparse.csr_array) -> int:
    """The period of an irreducible matrix: the gcd of how far its edges leave a search tree."""
    # SciPy before 1.15 takes 32-bit indices only.
    graph = sparse.csr_array(
        (block.data, block.indices.astype(np.int32), block.indptr.astype(np.int32)), block.shape
    )
    depths = csgraph.shortest_path(graph, unweighted=True, indices=0).astype(np.int64)
    sources, targets = block.nonzero()
    return math.gcd(*np.unique(depths[sources] + 1 - depths[targets]).tolist())


def solved_law(block: sparse.csr_array) -> Float[np.ndarray, " k"] | None:
    """The stationary law of an irreducible matrix, or None if it is too close to reducible.

    One LU factorisation takes seconds where the elimination of `FiniteChain` takes minutes, but
    it subtracts, and so is only as accurate as the system's condition allows.
    """
    system = block.toarray().T
    np.fill_diagonal(system, 0)
    np.fill_diagonal(system, -system.sum(axis=0))
    system[0] = 1
    lange, getrf, gecon, getrs = scipy.linalg.get_lapack_funcs(("lange", "getrf", "gecon", "getrs"))
    norm = lange("1", system)
    factors, pivots, _ = getrf(system, overwrite_a=True)
    if not gecon(factors, norm)[0] > _LEAST_RECIPROCAL_CONDITION:
        return None
    law = np.maximum(getrs(factors, pivots, np.eye(1, len(system))[0])[0], 0)
    return law / law.sum()
