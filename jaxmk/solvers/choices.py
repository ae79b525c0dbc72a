"""The values of a learner's `solver` argument."""

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike

from .._core.parameters import count, parameter
from .._core.storable import Storable


def _checked_tolerance(tolerance: float | None) -> float | None:
    if tolerance is None:
        return None
    return float(parameter(tolerance, "tolerance", above=0, below=1))


def kernel_tolerance(solver: "Solver", dtype: DTypeLike) -> float:
    """The kernel error that the solver allows, as a share of each sample's K(x, x)."""
    if isinstance(solver, LowRank) and solver.tolerance is not None:
        return solver.tolerance
    return 1e-12 if dtype == np.float64 else 1e-5


class Solver(Storable):
    """The base class of the solvers."""


class Auto(Solver):
    """Low rank where that reproduces the exact predictions, and otherwise exact.

    The choice needs concrete data: under `jit`, `vmap` or `grad` it is `Exact`. Ridge problems
    that are too large for a dense solve go to `ConjugateGradient`. `model.solver` is the choice.

    Examples:
        >>> x = np.linspace(0, 1, 5000)
        >>> model = mk.KernelRidge(mk.kernels.Gaussian(0.5)).fit(x, np.sin(x))
        >>> type(model.solver).__name__
        'LowRank'
    """


class Exact(Solver):
    """Every sample is a centre: O(n²) time for SGD, and O(n³) for ridge and RLS."""


class LowRank(Solver):
    """Landmarks by pivoted Cholesky: O(n · max_rank²) time, in memory that does not grow with n.

    It works under `jit`, `vmap` and `grad`. If `max_rank` landmarks do not reach the tolerance,
    the model is an approximation, and its status is `RANK_EXHAUSTED`.

    Args:
        max_rank: The room for landmarks. Cost follows it, used or not, so keep it snug.
        tolerance: The kernel error to reach at every sample, as a share of its K(x, x).
            The default is 1e-12 in float64 and 1e-5 in float32.
    """

    max_rank: int = eqx.field(static=True)
    tolerance: float | None = eqx.field(static=True)

    def __init__(self, max_rank: int = 256, tolerance: float | None = None) -> None:
        self.max_rank = count(max_rank, "max_rank")
        self.tolerance = _checked_tolerance(tolerance)


class ConjugateGradient(Solver):
    """Ridge without the Gram matrix: O(n²) time an iteration, in O(n · max_rank) memory.

    Args:
        max_rank: The number of landmarks in the preconditioner.
        tolerance: The largest residual of the linear system, as a share of the largest target.
            The default is 1e-7 in float64 and 1e-3 in float32.
        max_steps: The most iterations. Past them the status is `NOT_CONVERGED`.
    """

    max_rank: int = eqx.field(static=True)
    tolerance: float | None = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self, max_rank: int = 1024, tolerance: float | None = None, max_steps: int = 500
    ) -> None:
        self.max_rank = count(max_rank, "max_rank")
        self.tolerance = _checked_tolerance(tolerance)
        self.max_steps = count(max_steps, "max_steps")
