"""One ridge problem through each of the solvers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.arrays import Data
from .._core.status import Status, flag
from .._core.storable import Storable
from .._core.tracing import compiled
from ..kernels.base import Kernel
from ..solvers import dense, rank
from ..solvers.basis import Basis, empty_basis
from ..solvers.batches import Batch, pad_rows
from ..solvers.choices import ConjugateGradient, LowRank, Solver, kernel_tolerance
from ..solvers.cover import cover
from ..solvers.iterative import residual_tolerance, solve_iteratively
from ..solvers.normal_equations import NormalEquations, accumulate
from ..solvers.refinement import solve_by_refinement
from ..solvers.sizes import padded_size
from .samples import is_invalid

_LEAST_REFINED = 2048


class Problem(NamedTuple):
    """Minimise Σ w_i (f(x_i) − y_i)² + penalty · ‖f‖²_K, where the penalty may be 0 or not."""

    kernel: Kernel
    batch: Batch
    penalty: Float[Data, ""]
    may_vanish: bool

    def without_repeats(self) -> "Problem":
        """The same concrete problem with one weighted row for each distinct input.

        Repeats make the Gram matrix singular, and the coefficients huge numbers that cancel.
        """
        x, y = np.asarray(self.batch.x), np.asarray(self.batch.y)
        given = self.batch.weights
        weights = np.ones(len(x), x.dtype) if given is None else np.asarray(given)
        distinct, group = np.unique(x, axis=0, return_inverse=True)
        if len(distinct) < len(x):
            totals = np.bincount(group.ravel(), weights)
            sums = np.stack([np.bincount(group.ravel(), weights * column) for column in y.T], 1)
            means = sums / np.where(totals > 0, totals, 1)[:, None]
            x, y, weights = distinct, means.astype(x.dtype), totals.astype(x.dtype)
        return self._replace(batch=Batch(x, y, weights, len(x)))


class DenseSolution(Storable):
    """A coefficient for each sample. Rows from `size` on are padding, with weight 0."""

    centers: Float[Array, "n d"]
    coefficients: Float[Array, "n m"]
    sample_weights: Float[Array, " n"]
    size: Int[Array, ""]


class IterativeSolution(DenseSolution):
    """The same, from conjugate gradients."""

    num_steps: Int[Array, ""]
    residual: Float[Array, ""]


@compiled
def _solve_in_basis(problem: Problem, basis: Basis, tolerance: float) -> tuple:
    kernel, batch, penalty, may_vanish = problem
    system = accumulate(kernel, basis, batch).solved(jnp.asarray(penalty), may_vanish)
    status = flag(Status.OK, system.basis.misses(tolerance), Status.RANK_EXHAUSTED)
    status = flag(status, ~jnp.isfinite(system.weights).all(), Status.ILL_CONDITIONED)
    is_valid = jnp.isfinite(system.basis.scale) & (penalty >= 0)
    return system, flag(status, ~is_valid, Status.INVALID_INPUT)


@compiled
def _dense_status(problem: Problem, coefficients: Array) -> Int[Array, ""]:
    kernel, batch, penalty, _ = problem
    swamped = dense.is_swamped(kernel, batch.x, batch.y, coefficients)
    status = flag(Status.OK, swamped, Status.ILL_CONDITIONED)
    return flag(status, is_invalid(kernel, batch) | (penalty < 0), Status.INVALID_INPUT)


@compiled
def fit_traced(
    problem: Problem, solver: Solver
) -> tuple[NormalEquations | DenseSolution, Int[Array, ""]]:
    """The solution and its status, in shapes that do not depend on the data."""
    kernel, batch, penalty, may_vanish = problem
    x, y, size = jnp.asarray(batch.x), jnp.asarray(batch.y), jnp.int32(batch.size)
    if isinstance(solver, LowRank):
        tolerance = kernel_tolerance(solver, x.dtype)
        basis = cover(kernel, empty_basis(x[0], min(solver.max_rank, len(x))), batch, tolerance)
        system, status = _solve_in_basis(problem, basis, tolerance)
        return system, flag(status, is_invalid(kernel, batch), Status.INVALID_INPUT)
    weights = jnp.ones(len(x), x.dtype) if batch.weights is None else jnp.asarray(batch.weights)
    if isinstance(solver, ConjugateGradient):
        coefficients, steps, residual = solve_iteratively(kernel, x, y, weights, penalty, solver)
        converged = residual <= residual_tolerance(solver, x.dtype)
        status = flag(_dense_status(problem, coefficients), ~converged, Status.NOT_CONVERGED)
        return IterativeSolution(x, coefficients, weights, size, steps, residual), status
    dense.require_dense_memory(len(x), x.dtype, copies=5 if may_vanish else 2)
    coefficients = dense.solve_dense(kernel, x, y, weights, penalty, may_vanish)
    return DenseSolution(x, coefficients, weights, size), _dense_status(problem, coefficients)


def fit_dense(problem: Problem) -> tuple[DenseSolution, Int[Array, ""]]:
    """The solution of a concrete, weighted problem, padded to one of a few sizes."""
    kernel, batch, penalty, may_vanish = problem
    length = dense.dense_size(len(batch.x))
    dense.require_dense_memory(length, batch.x.dtype, copies=5 if may_vanish else 2)
    x, y = pad_rows(batch.x, length), pad_rows(batch.y, length)
    weights = np.pad(np.asarray(batch.weights), (0, length - len(batch.x)))
    found: Data | None = None
    if length >= _LEAST_REFINED and x.dtype == np.float64 and jax.default_backend() == "cpu":
        found = solve_by_refinement(kernel, x, y, weights, np.asarray(penalty))
    if found is None:
        found = dense.solve_dense(kernel, x, y, weights, penalty, may_vanish)
    solution = DenseSolution(*jax.device_put((x, found, weights, np.int32(batch.size))))
    padded = problem._replace(batch=Batch(x, y, weights, length))
    return solution, _dense_status(padded, solution.coefficients)


def fit_low_rank(
    problem: Problem, max_rank: int, tolerance: float, only_if_exact: bool
) -> tuple[NormalEquations, Int[Array, ""], Batch] | None:
    """The solution of a concrete problem in a snug basis, its status, and the padded samples."""
    if not max_rank:
        return None
    kernel, x = problem.kernel, np.asarray(problem.batch.x)
    basis = rank.probe(kernel, x, max_rank, tolerance)
    if only_if_exact and basis.misses(tolerance):
        return None
    problem = problem._replace(batch=problem.batch.padded(padded_size(len(x), least=1024)))
    if x.shape[1] == 1:
        # On a line the probe seldom misses a sample, so check it in the pass that solves.
        system, status = _solve_in_basis(problem, basis, tolerance)
        if not system.basis.misses(tolerance):
            return system, status, problem.batch
    basis = rank.complete(kernel, x, basis, max_rank, tolerance)
    if only_if_exact and basis.misses(tolerance):
        return None
    system, status = _solve_in_basis(problem, basis, tolerance)
    return system, status, problem.batch
