"""The exact solver: every sample is a centre, and ridge factorises the whole Gram matrix.

With S = diag(√weights), the system is (S G S + penalty · I) u = S y, and the coefficients are S u.
A row of weight 0 drops out, which is how padding works.
"""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core import (
    Data,
    Scalar,
    Square,
    Status,
    add_to_diagonal,
    compiled,
    flag,
    inverse_cholesky,
    log_determinant_of,
    require_memory,
    safe_sqrt,
    solve_positive,
    spread_rows,
)
from ..kernels import Kernel, kernel_diagonal, kernel_table
from . import dense_scores, paths
from .base import Fit, Solver
from .factor import OwnFactor, Path, PenalizedSolution
from .posterior import Posterior
from .products import map_rows
from .refinement import solve_by_refinement
from .samples import Samples, padded, without_repeats
from .sizes import dense_size, round_up
from .sketch import Sketch
from .spaces import Buffer, Space
from .task import Method, Task, warn_if_slow

_LEAST_SKETCHED = 1500
_LARGEST_ROUNDING_ERROR = 0.005  # of a prediction, as a share of the largest target


class Exact(Solver):
    """Every sample is a centre: O(n²) time for SGD, and O(n³) for ridge and RLS."""

    _methods: ClassVar[tuple[Method, ...]] = ("ridge", "RLS", "SGD")
    _is_exact: ClassVar[bool] = True
    _allows_zero_penalty: ClassVar[bool] = True

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> "DenseFactor":
        return DenseFactor(kernel, samples, penalty)

    def _working_numbers(self, task: Task) -> int:
        return super()._working_numbers(task) if task.method == "SGD" else 3 * task.num_samples**2

    def _sketch(self, task: Task) -> Solver | None:
        if task.method != "ridge" or task.num_samples < _LEAST_SKETCHED:
            return None
        return Sketch(
            task.x[spread_rows(len(task.x), min(round_up(len(task.x) // 8, 128), 1024))], self
        )

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        samples = task.samples if task.is_traced else without_repeats(task.samples)
        require_dense_memory(samples.x, copies=5 if may_vanish else 2)
        self._warn_if_slow(task._replace(samples=samples))
        if not task.is_traced:
            samples = padded(
                samples._replace(given_weights=samples.weights), dense_size(len(samples.x))
            )
            refined = solve_by_refinement(task.kernel, samples, np.asarray(penalty))
            if refined is not None:
                return dense_fit(task.kernel, samples, refined)
        return super()._fit(task._replace(samples=samples), penalty, may_vanish)

    def _space_for(self, task: Task) -> Space:
        if task.method == "RLS":
            require_dense_memory(task.samples.x, copies=5)
        self._warn_if_slow(task)
        return super()._space_for(task)

    def _warn_if_slow(self, task: Task) -> None:
        size = len(task.samples.x)
        flops = {"ridge": 1 / 3, "RLS": 4 / 3, "SGD": 0}[task.method] * size**3
        warn_if_slow(task.method, task.samples.x, size**2 / 2, flops)


class DenseSolution(PenalizedSolution):
    """A coefficient and a weight for each sample. The buffer's unused rows have weight 0."""

    weights: Float[Array, " n"]

    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior:
        return _posterior(kernel, self.space.centers, self.weights, penalty)

    @compiled
    def fitted_sums(self, kernel: Kernel, penalty: Scalar) -> tuple[Scalar, Scalar]:
        centers = self.space.centers
        variances = map_rows(
            self.posterior(kernel, penalty).posterior_variance, centers, len(centers)
        )
        squares = jnp.sum(self.values(kernel, centers) ** 2, axis=1)
        return jnp.sum(self.weights * squares), jnp.sum(self.weights * variances) / penalty


class DenseFactor(OwnFactor):
    """The whole Gram matrix."""

    def coefficients(self, may_vanish: bool = False) -> Float[Array, "n m"]:
        """By Cholesky, or at a penalty of 0 those of least norm."""
        require_dense_memory(self.samples.x, copies=5 if may_vanish else 2)
        roots = safe_sqrt(self.samples.weights)[:, None]
        matrix = ridge_matrix(self.kernel, self.samples.x, roots[:, 0], self.penalty)
        return roots * solve_positive(
            matrix, roots * self.samples.y, may_vanish and self.penalty == 0
        )

    def kernel_error(self) -> Scalar:
        return jnp.zeros_like(self.penalty)

    def _solution(self, may_vanish: bool) -> Fit:
        return dense_fit(self.kernel, self.samples, self.coefficients(may_vanish))

    def _posterior(self) -> Posterior:
        return _posterior(self.kernel, self.samples.x, self.samples.weights, self.penalty)

    def _matrix(self) -> Square:
        require_dense_memory(self.samples.x, copies=8)
        # Recomputing the kernel for the gradient is quicker than storing its n × n intermediates.
        x = jnp.asarray(self.samples.x)
        return add_to_diagonal(
            eqx.filter_checkpoint(kernel_table)(self.kernel, x, x.T), self.penalty
        )

    def _leave_one_out(self) -> Scalar:
        return dense_scores.leave_one_out(self._matrix(), self.samples.y)

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        return dense_scores.window_errors(self._matrix(), self.samples.y, starts, length)

    def _likelihood_terms(self) -> tuple[Scalar, Scalar]:
        return dense_scores.likelihood_terms(self._matrix(), self.samples.y)

    def _path(self, regularizations: Float[Array, " k"]) -> Path:
        require_dense_memory(self.samples.x, copies=5)
        return paths.dense_path(self.kernel, self.samples, regularizations)


def require_dense_memory(x: Float[Data, "n d"], copies: int) -> None:
    """Refuse a dense problem that does not fit."""
    require_memory(
        copies * len(x) ** 2 * x.dtype.itemsize,
        f"A dense solve with {len(x):,} samples",
        "Use solver=mk.solvers.Nystrom() or LowRank(max_rank=...), or ConjugateGradient() to fit "
        "a ridge.",
    )


def ridge_matrix(
    kernel: Kernel, x: Float[Data, "n d"], roots: Float[Array, " n"], penalty: Scalar
) -> Square:
    """S G S + penalty · I, where `roots` is the diagonal of S."""
    gram = kernel_table(kernel, jnp.asarray(x), jnp.asarray(x).T)
    return add_to_diagonal(roots[:, None] * roots[None, :] * gram, penalty)


def is_ill_conditioned(kernel: Kernel, x: Array, y: Array, coefficients: Array) -> Bool[Array, ""]:
    """Whether coefficients are not finite, or so large that rounding spoils the predictions."""
    diagonal = kernel_diagonal(kernel, x)
    largest = jnp.abs(y).max(axis=0, keepdims=True)
    relative = coefficients / jnp.where(largest > 0, largest, 1)
    size = jnp.sqrt(diagonal.max() * jnp.sum(diagonal[:, None] * relative**2, axis=0))
    return ~jnp.all(jnp.finfo(x.dtype).eps * size <= _LARGEST_ROUNDING_ERROR)


@compiled
def dense_fit(kernel: Kernel, samples: Samples, coefficients: Float[Array, "n m"]) -> Fit:
    """The solution that has these coefficients, and its status."""
    x, y = jnp.asarray(samples.x), jnp.asarray(samples.y)
    space = Buffer(x, jnp.int32(samples.size))
    failed = is_ill_conditioned(kernel, x, y, coefficients)
    solution = DenseSolution(space, coefficients, jnp.asarray(samples.weights))
    return solution, flag(Status.OK, failed, Status.ILL_CONDITIONED)


@compiled
def _posterior(
    kernel: Kernel, x: Float[Array, "n d"], weights: Float[Array, " n"], penalty: Scalar
) -> Posterior:
    require_dense_memory(x, copies=4)
    roots = safe_sqrt(weights / penalty)
    whitening = inverse_cholesky(ridge_matrix(kernel, x, roots, jnp.ones_like(penalty)))
    return Posterior(kernel, x, whitening * roots[None, :], None, log_determinant_of(whitening))
