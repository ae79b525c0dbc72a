"""The solver that a search scores with. A shorter lengthscale needs more landmarks."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ..learners import Learner
from ..solvers import Auto, LowRank, Solver
from .scoring import basis_within


def solver_for_search(learner: Learner, x: np.ndarray | None, kernel_moves: bool) -> Solver:
    """What `Auto` chooses for the inputs, with room for the kernel to change."""
    if x is None or not isinstance(learner.solver, Auto):
        return learner.solver
    solver = learner.resolve_solver(x).solver
    return LowRank(2 * solver.max_rank) if isinstance(solver, LowRank) and kernel_moves else solver


def solver_for_retry(tuned: Any, x: Float[np.ndarray, "n d"], used: Solver) -> Solver | None:
    """A solver with more room, if `Auto` led to one that was not exact for the tuned learner."""
    if not isinstance(tuned.solver, Auto) or not isinstance(used, LowRank):
        return None
    # Under a trace the landmarks come from another pool, which may take one or two more.
    basis = basis_within(tuned, x, used.max_rank)
    has_room = basis is not None and int(basis.rank) + 2 <= used.max_rank
    if basis is not None and has_room and tuned._is_safe_in(basis, len(x)):
        return None
    solver = tuned.resolve_solver(x).solver
    if isinstance(solver, LowRank):
        return LowRank(2 * max(solver.max_rank, used.max_rank))
    return solver
