"""A plan, and the functions that carry it out.

`settings.plans` turns a solver into plans. Ridge then calls `solve_traced` or `solve_concrete`, a
closed-form score calls `factor`, and an online learner calls `space`.
"""

from dataclasses import replace
from typing import Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import (
    Data,
    Module,
    Scalar,
    Status,
    compiled,
    flag,
    has_failed,
    platform,
    require_memory,
    warn,
    without_gradient,
)
from ..kernels import Kernel
from .landmarks.input_derivatives import guarded_inputs, misses_input_derivatives
from .landmarks.spanning import select_spanning
from .nystrom.errors import with_estimates
from .nystrom.search import nystrom_fit, random_basis
from .ridge.dense import DenseFactor, DenseSolution, FallbackFactor, dense_fit, require_dense_memory
from .ridge.extrapolation import exact_coefficients, keeping_samples
from .ridge.factor import Factor, Fit, Solver
from .ridge.interpolation import interpolated_system
from .ridge.iterative import IterativeFactor, IterativeSolution
from .ridge.normal_equations import BasisFactor, NormalEquations
from .ridge.refinement import solve_by_refinement
from .samples import Samples, dense_size, padded, padded_size, round_up, skipped_if, without_repeats
from .spaces import Basis, Coordinates, Space, empty_basis, empty_buffer
from .task import Task, ridge_task

LEAST_CAPACITY = 256

_USUAL_ITERATIONS = 10
_LONG_SECONDS = 60


class Plan(Module):
    """How one fit is computed, with every size fixed.

    The routes are:

    - `dense`: every sample is a centre, and ridge factorises the whole Gram matrix.
    - `iterative`: every sample is a centre, and conjugate gradients find the coefficients.
    - `basis`: the model lives on Nyström landmarks.
    - `through_basis`: the work is done on landmarks, but the model has a coefficient for each
      sample, like a dense one. So a traced fit can choose between the two at run time.
    - `own`: a user's `Solver.factorize` gives the system.

    Attributes:
        route: One of the five above.
        width: The room for landmarks. On the iterative route they make the preconditioner.
        tolerance: The kernel error, as a share of K(x, x), up to which landmarks count as exact.
            On the iterative route it is the relative residual to reach.
        exact: Whether landmarks are to reproduce the kernel to the tolerance. Otherwise they are
            drawn at random, and judged against the noise in the targets.
        basis: The landmarks, if they were chosen beforehand.
        coordinates: The ridge fit on `basis`, if the search that chose it has solved for that.
        seed: Fixes random landmarks.
        max_steps: The most iterations of conjugate gradients.
        solver: The user's solver, on the route `own`.
        is_conditional: Whether it is one of several plans that are compiled together, of which
            the data choose one at run time. All of those must give states of the same shapes.
    """

    route: Literal["dense", "iterative", "basis", "through_basis", "own"]
    width: int = 0
    tolerance: float = 0.0
    exact: bool = True
    basis: Basis | None = None
    coordinates: Coordinates | None = None
    seed: int = 0
    max_steps: int = 0
    solver: Solver | None = None
    is_conditional: bool = False


def basis_of(plan: Plan, task: Task) -> Basis:
    """The basis of a plan on the route `basis` or `through_basis`, chosen now if it has none.

    A basis for `through_basis` reports a miss unless a fit on it is as good as a dense one: it
    must also serve the task's λ, and any derivative in the inputs that is being taken.
    """
    kernel, samples = task.kernel, task.samples
    if plan.basis is not None:
        return plan.basis
    if not plan.exact:
        return random_basis(kernel, samples, plan.width, plan.seed).differentiable(kernel)
    basis = select_spanning(kernel, empty_basis(samples.x[0], plan.width), samples, plan.tolerance)
    if plan.route == "basis":
        return basis
    is_unsafe = misses_input_derivatives(samples.x, kernel, basis, samples.size) > 0
    if task.regularization is not None:
        is_unsafe |= jnp.asarray(task.regularization, task.dtype) < basis.least_regularization
    return basis.missing_if(is_unsafe)


def factor(plan: Plan, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
    """The ridge system of the samples, as the plan represents it. This is pure JAX."""
    if plan.solver is not None:
        own = plan.solver.factorize(kernel, samples, penalty)
        if not isinstance(own, Factor):
            raise ValueError(
                f"{type(plan.solver).__name__}.factorize must return a mk.solvers.Factor, but "
                f"returned a {type(own).__name__}."
            )
        return own
    if plan.route == "dense":
        return (FallbackFactor if plan.is_conditional else DenseFactor)(kernel, samples, penalty)
    if plan.route == "iterative":
        return IterativeFactor(kernel, samples, penalty, plan.width, plan.tolerance, plan.max_steps)

    task = ridge_task(kernel, samples, penalty)
    basis = basis_of(plan, task)
    if plan.route == "through_basis":
        # After a miss the next plan runs. This one does no work, and leaves no NaN in a gradient.
        has_missed = basis.misses(plan.tolerance)
        samples, penalty = skipped_if(has_missed, samples), jnp.where(has_missed, 1, penalty)
    else:
        samples = samples._replace(x=guarded_inputs(samples.x, kernel, basis, samples.size))
    system = NormalEquations.of(kernel, basis, samples)
    if plan.basis is None and not plan.exact:
        system = replace(system, space=with_estimates(system.space, task, system))
    return BasisFactor(kernel, samples, penalty, system, plan.tolerance)


def solve_traced(plan: Plan, task: Task, penalty: Scalar, allow_zero_penalty: bool) -> Fit:
    """Ridge's solution and its status, by one compiled program that depends on shapes alone.

    `allow_zero_penalty` adds the least-squares solve that a penalty of 0 needs.
    """
    _check_cost(plan, task, copies=5 if allow_zero_penalty else 2)
    return _solve(plan, task.kernel, task.samples, penalty, allow_zero_penalty)


def solve_concrete(
    plan: Plan, task: Task, penalty: Float[Data, ""], allow_zero_penalty: bool
) -> Fit:
    """Ridge's solution and its status, with the shortcuts that need the values of the samples.

    Repeated inputs are merged, and rows are padded to one of a few shapes, so that a new length
    seldom means a new compilation. `allow_zero_penalty` adds the solve for a penalty of 0.
    """
    if plan.basis is not None and plan.coordinates is not None:
        return nystrom_fit(plan.basis, plan.coordinates, task.samples)
    if plan.basis is not None:
        return _solve_concrete_in_basis(plan, plan.basis, task, penalty, allow_zero_penalty)
    samples = task.samples if plan.route == "own" else without_repeats(task.samples)
    _check_cost(plan, task._replace(samples=samples), copies=5 if allow_zero_penalty else 2)
    if plan.route == "dense":
        weighted = samples._replace(given_weights=samples.weights)
        samples = padded(weighted, dense_size(len(samples.x)))
        if (refined := solve_by_refinement(task.kernel, samples, np.asarray(penalty))) is not None:
            return dense_fit(task.kernel, samples, refined)
    return _solve(plan, task.kernel, samples, penalty, allow_zero_penalty)


def _solve_concrete_in_basis(
    plan: Plan, basis: Basis, task: Task, penalty: Float[Data, ""], allow_zero_penalty: bool
) -> Fit:
    """The normal equations, which keep their samples for queries far from the landmarks."""
    samples = jax.device_put(padded(task.samples, padded_size(len(task.x), least=1024)))
    if penalty > 0 and (fast := interpolated_system(task.kernel, basis, task.samples, penalty)):
        system, status = fast, fast.status(plan.tolerance)
    else:
        found, status = _solve(plan, task.kernel, samples, penalty, allow_zero_penalty)
        system = cast(NormalEquations, found)
    if int(status) == Status.OK and task.regularization:
        system = keeping_samples(system, samples, penalty, task.regularization, plan.tolerance)
    return system, status


@compiled
def _solve(
    plan: Plan, kernel: Kernel, samples: Samples, penalty: Scalar, allow_zero_penalty: bool
) -> Fit:
    """The solution of the plan's factor, in the form that the model keeps."""
    found = factor(plan, kernel, samples, penalty)
    if plan.route == "through_basis" and isinstance(found, BasisFactor):
        system = found.system.solved(found.penalty)
        coefficients = exact_coefficients(system, kernel, found.samples, found.penalty)
        solution, status = dense_fit(kernel, samples, coefficients)
        is_inexact = found._misses() | has_failed(status)
        return solution, flag(Status.OK, is_inexact, Status.RANK_EXHAUSTED)
    solution, status = found._solution(allow_zero_penalty)
    if plan.is_conditional and isinstance(solution, IterativeSolution):
        solution = DenseSolution(solution.space, solution.coordinates, solution.weights)
    return solution, status


def space(plan: Plan, task: Task) -> Space:
    """Where an online learner starts if it is to learn the task's samples.

    That is the plan's basis on the route `basis`, and otherwise an empty buffer that holds them.
    """
    if plan.route == "basis":
        basis = basis_of(plan, task)
        if plan.exact or plan.basis is not None:
            return basis
        system = NormalEquations.of(*without_gradient((task.kernel, basis, task.samples)))
        return with_estimates(basis, task, system)
    _check_cost(plan, task, copies=5 if task.method == "RLS" else 0)
    size = task.num_samples
    if task.is_traced:
        capacity = round_up(size, LEAST_CAPACITY)
    else:
        capacity = dense_size(size) if task.method == "RLS" else padded_size(size, LEAST_CAPACITY)
    return empty_buffer(task.samples.x[0], capacity)


def require_room(width: int, dtype: np.dtype) -> int:
    """The room for landmarks, if the matrices of that order fit in memory."""
    require_memory(
        6 * width**2 * dtype.itemsize, f"Room for {width:,} landmarks", "Lower max_rank."
    )
    return width


def _check_cost(plan: Plan, task: Task, copies: int) -> None:
    """Refuse a dense plan whose copies of the Gram matrix do not fit, and warn of a slow plan."""
    if plan.route == "dense":
        require_dense_memory(task.samples.x, copies)
    if not plan.is_conditional:  # a conditional plan may never run
        warn_if_slow(plan, task)


def warn_if_slow(plan: Plan, task: Task) -> None:
    """Warn if a dense or an iterative plan is expected to take over a minute."""
    (size, dimension), rates = task.samples.x.shape, platform()
    passes = {"dense": 1 / 2, "iterative": _USUAL_ITERATIONS}.get(plan.route, 0)
    seconds = passes * size**2 * (1 + (dimension - 1) / 8) / rates.kernel_rate
    if plan.route == "dense":
        seconds += {"ridge": 1 / 3, "RLS": 4 / 3, "SGD": 0}[task.method] * size**3 / rates.flop_rate
    if seconds > _LONG_SECONDS:
        warn(
            f"{task.method} on {size:,} samples runs exactly, which is slow at this size: about "
            f"{seconds / 60:,.0f} min on {rates.reference}. solver=mk.solvers.Nystrom() is a fast "
            "approximation whose error stays below the noise's."
        )
