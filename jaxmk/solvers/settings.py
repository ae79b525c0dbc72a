"""The solvers that users choose among, and what follows from their settings.

A solver holds settings and nothing else. `plans` turns it into plans for one fit, `freeze` into a
solver that needs no further look at the data, and `grow` finds room for a stream.
"""

import math
from collections.abc import Iterator
from typing import Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .._core import Data, Scalar, count, limited_count, parameter, warn
from ..kernels import Kernel
from . import auto
from .landmarks.spanning import candidate_bases
from .nystrom.search import LEAST_RANK, search_rank
from .plan import LEAST_CAPACITY, Plan, factor, require_room, warn_if_slow
from .ridge.factor import Factor, Solver
from .ridge.iterative import IterativeSolution, default_residual
from .samples import Samples, inputs_only, padded_size, rows_between
from .spaces import Basis, Buffer, Solution, Space, basis_on, exact_tolerance
from .task import Task, ridge_task

_MAX_RANK = 10**5


class PlannedSolver(Solver):
    """One of jaxmk's solvers, whose work `plans` lays out."""

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        """The ridge system of the samples, as this solver represents it under a trace."""
        task = ridge_task(kernel, samples, penalty)
        return factor(next(_built_in_plans(freeze(self, task), task)), kernel, samples, penalty)


class Auto(PlannedSolver):
    """Low rank where that reproduces the exact predictions, and otherwise exact.

    Ridge problems that are too large for a dense solve go to `ConjugateGradient`. Those that are
    too large for any exact solver go to `Nystrom`, with a warning. `model.solver` is the choice.

    Under `jit`, `vmap` or `grad` the choice is made at run time and is always exact. The model
    then has a coefficient for each sample, and its solver is `Exact()` whichever way it was found.

    Examples:
        >>> x = np.linspace(0, 1, 5000)
        >>> model = mk.KernelRidge(mk.kernels.Gaussian(0.5)).fit(x, np.sin(x))
        >>> type(model.solver).__name__
        'LowRank'
    """


class Exact(PlannedSolver):
    """Every sample is a centre: O(n²) time for SGD, and O(n³) for ridge and RLS."""


class LowRank(PlannedSolver):
    """Nyström landmarks by pivoted Cholesky: O(n · max_rank²) time, in memory that is flat in n.

    It works under `jit`, `vmap` and `grad`. If `max_rank` landmarks do not reach the tolerance,
    the model is an approximation, and its status is `RANK_EXHAUSTED`.

    Args:
        max_rank: The room for landmarks. Cost follows it, used or not, so leave little to spare.
        tolerance: The kernel error to reach at every sample, as a share of its K(x, x).
            The default is 1e-12 in float64 and 1e-5 in float32.
    """

    max_rank: int = eqx.field(static=True)
    tolerance: float | None = eqx.field(static=True)

    def __init__(self, max_rank: int = 256, tolerance: float | None = None) -> None:
        self.max_rank = limited_count(max_rank, "max_rank", _MAX_RANK)
        self.tolerance = _checked_tolerance(tolerance)


class Nystrom(PlannedSolver):
    """An approximation whose error is below the noise's: O(n · rank) kernel values for ridge.

    Landmarks come from randomly pivoted Cholesky. Their number doubles until the fits on all and
    on half of them differ by less than noise moves the exact fit. `model.solver_error` and
    `model.sampling_error` give the two. If the rank does not suffice, the status is
    `RANK_EXHAUSTED`.

    Args:
        max_rank: The most landmarks.
        rank: A fixed number of landmarks. It is needed under `jit`, `vmap` and `grad`.
        seed: Fixes the choice of the landmarks.

    Examples:
        >>> x = np.random.default_rng(0).random(5000)
        >>> y = np.sin(3 * x) + np.random.default_rng(1).normal(0, 0.1, 5000)
        >>> rough = mk.kernels.Matern32(0.5)
        >>> model = mk.KernelRidge(rough, 1e-4, solver=mk.solvers.Nystrom()).fit(x, y)
        >>> int(model.rank), bool(model.solver_error < model.sampling_error)
        (32, True)
    """

    max_rank: int = eqx.field(static=True)
    rank: int | None = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    def __init__(self, max_rank: int = 4096, rank: int | None = None, seed: int = 0) -> None:
        self.max_rank = limited_count(max_rank, "max_rank", _MAX_RANK)
        self.rank = None if rank is None else limited_count(rank, "rank", _MAX_RANK)
        self.seed = count(seed, "seed", at_least=0)


class ConjugateGradient(PlannedSolver):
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


class SharedLandmarks(LowRank):
    """`LowRank` on a basis that was chosen once for many data sets, as in a study."""

    basis: Basis

    def __init__(self, basis: Basis) -> None:
        super().__init__(basis.width)
        self.basis = basis


class Sketch(PlannedSolver):
    """Landmarks that stay where they are, so that a score is smooth in the kernel's parameters.

    Attributes:
        landmarks: The points.
        stands_for: The solver that a search on these landmarks reports.
    """

    landmarks: Float[Data, "r d"]
    stands_for: Solver


_FALLBACKS = {"dense": Exact, "iterative": ConjugateGradient, "approximate": Nystrom}


def _checked_tolerance(tolerance: float | None) -> float | None:
    """A solver's `tolerance` argument, which is None or between 0 and 1."""
    return None if tolerance is None else float(parameter(tolerance, "tolerance", above=0, below=1))


def is_exact(solver: Solver) -> bool:
    """Whether the solver promises the exact fit, so that an approximation would be news."""
    return isinstance(solver, Auto | Exact | ConjugateGradient)


def landmark_room(solver: Solver) -> int:
    """The most landmarks that the solver's settings give a model, or 0 if they name none."""
    match solver:
        case LowRank():
            return solver.max_rank
        case Nystrom():
            return solver.rank or solver.max_rank
    return len(solver.landmarks) if isinstance(solver, Sketch) else 0


def kernel_tolerance(solver: Solver, dtype: np.dtype) -> float:
    """The kernel error that the solver allows its landmarks, as a share of each K(x, x)."""
    if isinstance(solver, LowRank) and solver.tolerance:
        return solver.tolerance
    return math.inf if isinstance(solver, Sketch) else exact_tolerance(dtype)


def plans(solver: Solver, task: Task) -> Iterator[Plan]:
    """The solver's plans for a task, cheapest first. Each runs only if those before it miss."""
    if task.method == "ridge" and type(solver).factorize is not PlannedSolver.factorize:
        return iter([Plan("own", solver=solver)])
    return _built_in_plans(solver, task)


def _built_in_plans(solver: Solver, task: Task) -> Iterator[Plan]:
    """The plans of jaxmk's solvers: from the samples if they are concrete, and else from shapes."""
    room, tolerance = landmark_room(solver), kernel_tolerance(solver, task.dtype)
    is_ridge, size = task.method == "ridge", len(task.samples.x)
    match solver:
        case Auto() if task.is_traced:
            yield from auto.traced_plans(task)
        case Auto():
            budget, aim = auto.rank_budget(task), auto.pivoting_aim(task.method)
            for basis in candidate_bases(task.kernel, task.x, budget, tolerance, aim):
                if basis.misses(tolerance) or not auto.is_safe(basis, task):
                    break
                yield _in_basis(basis if is_ridge else auto.with_spare_room(basis), tolerance)
            # A model gives its own warning of an approximation, with its errors. A score has none.
            yield from plans(_fallback(task, warns=task.is_scored), task)
        case Exact():
            yield Plan("dense")
        case ConjugateGradient():
            residual = solver.tolerance or default_residual(task.dtype)
            yield Plan("iterative", solver.max_rank, residual, max_steps=solver.max_steps)
        case SharedLandmarks():
            yield _in_basis(solver.basis, tolerance)
        case Sketch():
            yield _in_basis(basis_on(task.kernel, solver.landmarks), tolerance)
        case LowRank() if task.is_traced:
            width = min(room, size) if is_ridge else room  # a stream keeps all its room
            yield Plan("basis", require_room(width, task.dtype), tolerance)
        case LowRank():
            for basis in candidate_bases(task.kernel, task.x, room, tolerance):
                width = require_room(basis.width if is_ridge else room, task.dtype)
                yield _in_basis(basis.resized(width), tolerance)
        case Nystrom(rank=None) if task.is_traced:
            raise ValueError(
                "Under jit, vmap or grad, Nystrom needs a fixed rank: pass Nystrom(rank=...). An "
                "eager fit's model.rank shows what such data need."
            )
        case Nystrom() if task.is_traced:
            yield Plan("basis", min(room, size), tolerance, exact=False, seed=solver.seed)
        case Nystrom():
            basis, fitted = search_rank(task, solver.rank or 1, room, solver.seed)
            yield Plan(
                "basis", basis.width, tolerance, exact=False, basis=basis, coordinates=fitted
            )


def _in_basis(basis: Basis, tolerance: float) -> Plan:
    """The plan of a fit on landmarks that have been chosen."""
    return Plan("basis", basis.width, tolerance, basis=basis)


def _fallback(task: Task, warns: bool) -> Solver:
    """The solver that `Auto` stands for without exact landmarks. It may warn that it is inexact."""
    solver = _FALLBACKS[auto.fallback(task)]()
    if warns and not is_exact(solver):
        warn(
            f"No exact solver is practical on these {task.num_samples:,} samples, so Auto stands "
            "for mk.solvers.Nystrom(), an approximation."
        )
    return solver


def freeze(
    solver: Solver,
    task: Task,
    *,
    pilot: Literal["samples", "path", "states"] = "samples",
    headroom: int = 1,
) -> Solver:
    """A solver that does under a trace, with one plan, what this one would choose on the data.

    Only `Auto`, and `Nystrom` without a rank, choose anything. Other solvers come back unchanged.

    Args:
        solver: The solver to fix.
        task: The fit to come, with a pilot in place of its samples.
        pilot: What the task's inputs are to those of the fits to come: the same `samples`, a long
            `path` whose stretches they resemble, or all the `states` that they can take.
        headroom: The factor by which to widen `Auto`'s landmarks, for a kernel that will change.
    """
    size = len(task.samples.x)
    if pilot == "path":
        if isinstance(solver, Auto) and (basis := auto.shared_basis(task)) is not None:
            return SharedLandmarks(basis)
        task = task._replace(samples=rows_between(task.samples, 0, task.num_samples))
    match solver:
        case Auto() if pilot == "states":
            return LowRank(size) if auto.sharing_pays(size, task) else solver
        case Auto() if task.is_traced:
            return Exact()
        case Auto() if (basis := auto.safe_basis(task)) is not None:
            return LowRank(headroom * basis.width)
        case Auto():
            if task.method == "SGD":  # its cost shows nowhere else before the traced fit runs
                warn_if_slow(Plan("dense"), task)
            return freeze(_fallback(task, warns=True), task)
        case Nystrom(rank=None) if pilot == "states":
            return Nystrom(solver.max_rank, min(size, solver.max_rank), solver.seed)
        case Nystrom(rank=None) if not task.is_traced:
            # Without targets only the kernel error can be judged, which asks for too little.
            rank = next(plans(solver, task)).width * (1 if task.samples.y.shape[1] else 2)
            return Nystrom(solver.max_rank, min(rank, solver.max_rank), solver.seed)
    return solver


def fixed_ranks(solver: Solver, num_samples: int) -> Iterator[Solver]:
    """Solvers that need no look at the samples, to try in turn: `Nystrom` doubles its rank."""
    if isinstance(solver, Nystrom) and solver.rank is None:
        rank, most = LEAST_RANK, min(solver.max_rank, num_samples)
        while rank < most:
            yield Nystrom(solver.max_rank, rank, solver.seed)
            rank *= 2
        solver = Nystrom(solver.max_rank, most, solver.seed)
    yield solver


def grow(solver: Solver, space: Space, task: Task) -> Space | None:
    """Where a concrete online model goes on when it has no room for the task's samples.

    `Auto` moves to landmarks as soon as those pay, and `Exact` takes a larger buffer. The result is
    None for a model that must stay on the landmarks that it has.
    """
    if not is_exact(solver) or space.estimates is not None:
        return None
    if isinstance(solver, Auto):
        inputs = np.concatenate([np.asarray(space.centers)[: int(space.rank)], task.x])
        size = len(inputs) if isinstance(space, Buffer) else task.num_samples
        everything = task._replace(samples=inputs_only(inputs), num_samples=size)
        if isinstance(space, Basis) and task.method == "RLS":
            # The samples are gone, so there is no exact model to go back to, whatever the cost.
            return auto.streaming_basis(everything, auto.LARGEST_RANK)
        if (basis := auto.safe_basis(everything)) is not None:
            return basis
    needed = max(int(space.rank) + len(task.x), 3 * space.width // 2)
    return Buffer(space.centers, space.rank).resized(padded_size(needed, LEAST_CAPACITY))


def solver_in_use(solver: Solver, solution: Solution) -> Solver:
    """The solver with what it chose for a solution spelled out, as `model.solver` shows it."""
    space = solution.space
    match solver:
        case Nystrom():
            return Nystrom(solver.max_rank, solver.rank or space.width, solver.seed)
        case Auto() if isinstance(space, Basis):
            return LowRank(space.width) if space.estimates is None else Nystrom(rank=space.width)
        case Auto():
            return ConjugateGradient() if isinstance(solution, IterativeSolution) else Exact()
    return solver
