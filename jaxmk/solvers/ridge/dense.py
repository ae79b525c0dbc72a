"""Ridge on the whole Gram matrix, by Cholesky, and its scores with their derivatives.

With S = diag(√weights), the system is (S G S + penalty · I) u = S y, and the coefficients are S u.
A row of weight 0 drops out, which is how padding works. The scores and their derivative rules
follow Rasmussen and Williams (2006), §5.4.
"""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._core import (
    Data,
    Scalar,
    Square,
    Status,
    add_to_diagonal,
    cholesky,
    compiled,
    flag,
    inverse_cholesky,
    log_determinant_of,
    matmul,
    one_member_at_a_time,
    require_memory,
    safe_sqrt,
    solve_lower,
    solve_positive,
    strips,
)
from ...kernels import Kernel, kernel_diagonal, kernel_table
from ..products import apply_kernel, map_rows
from ..samples import Samples
from ..spaces import Buffer
from .factor import BuiltInFactor, Fit, PenalizedSolution, Posterior

_Operands = tuple[Array, ...]
_Pair = tuple[Array, Array]

_LARGEST_ROUNDING_ERROR = 0.005  # of a prediction, as a share of the largest target
_LEAST_STRIP = 256


class DenseSolution(PenalizedSolution):
    """A coefficient and a weight for each sample. The buffer's unused rows have weight 0."""

    weights: Float[Array, " n"]

    @compiled
    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior:
        """The posterior, from the inverse Cholesky factor of I + S G S / penalty."""
        x, roots = self.space.centers, safe_sqrt(self.weights / penalty)
        require_dense_memory(x, copies=4)
        whitening = inverse_cholesky(ridge_matrix(kernel, x, roots, jnp.ones_like(penalty)))
        return Posterior(kernel, x, whitening * roots[None, :], None, log_determinant_of(whitening))

    @compiled
    def fitted_sums(self, kernel: Kernel, penalty: Scalar) -> tuple[Scalar, Scalar]:
        centers = self.space.centers
        variance_at = self.posterior(kernel, penalty).posterior_variance
        variances = map_rows(variance_at, centers, len(centers))
        squares = jnp.sum(self.values(kernel, centers) ** 2, axis=1)
        return jnp.sum(self.weights * squares), jnp.sum(self.weights * variances) / penalty


class DenseFactor(BuiltInFactor):
    """The ridge system with its whole Gram matrix, which each question forms when it needs it."""

    def coefficients(self, allow_zero_penalty: bool = False) -> Float[Array, "n m"]:
        """The c of f = Σ c_i K(x_i, ·), by Cholesky. At a penalty of 0, that of least norm."""
        require_dense_memory(self.samples.x, copies=5 if allow_zero_penalty else 2)
        roots = safe_sqrt(self.samples.weights)[:, None]
        matrix = ridge_matrix(self.kernel, self.samples.x, roots[:, 0], self.penalty)
        return roots * solve_positive(
            matrix, roots * self.samples.y, allow_zero_penalty and self.penalty == 0
        )

    def kernel_error(self) -> Scalar:
        return jnp.zeros_like(self.penalty)

    def _solution(self, allow_zero_penalty: bool) -> Fit:
        return dense_fit(self.kernel, self.samples, self.coefficients(allow_zero_penalty))

    def _matrix(self) -> Square:
        """G + penalty · I, for samples without weights."""
        require_dense_memory(self.samples.x, copies=8)
        # Recomputing the kernel for the gradient is quicker than storing its n × n intermediates.
        x = jnp.asarray(self.samples.x)
        return add_to_diagonal(
            eqx.filter_checkpoint(kernel_table)(self.kernel, x, x.T), self.penalty
        )

    def _leave_one_out(self) -> Scalar:
        return _leave_one_out(self._matrix(), self.samples.y)

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        precision, _ = _inverse(self._matrix())
        coefficients = matmul(precision, self.samples.y)
        rows = starts[:, None] + jnp.arange(length, dtype=starts.dtype)[None, :]
        corners = precision[rows[:, :, None], rows[:, None, :]]
        return jax.vmap(solve_positive)(corners, coefficients[rows])

    def _likelihood_terms(self) -> tuple[Scalar, Scalar]:
        return _likelihood_terms(self._matrix(), self.samples.y)


class FallbackFactor(DenseFactor):
    """A dense system that may never be solved, so under `vmap` it reserves one Gram matrix only.

    The members take turns. Derivatives come from solving again, with products that need no matrix.
    """

    def coefficients(self, allow_zero_penalty: bool = False) -> Float[Array, "n m"]:
        x, roots = jnp.asarray(self.samples.x), safe_sqrt(self.samples.weights)[:, None]
        is_singular = allow_zero_penalty and self.penalty == 0

        def system(u: Array) -> Array:
            return self.penalty * u + roots * apply_kernel(self.kernel, x, x, roots * u)

        def solve(right: Array) -> Array:
            matrix = ridge_matrix(self.kernel, x, roots[:, 0], self.penalty)
            return solve_positive(matrix, right, is_singular)

        def solve_in_turns(_: object, right: Array) -> Array:
            return one_member_at_a_time(lambda: solve(right))

        right = roots * self.samples.y
        return roots * jax.lax.custom_linear_solve(system, right, solve_in_turns, symmetric=True)


def require_dense_memory(x: Float[Data, "n d"], copies: int) -> None:
    """Refuse a dense problem if so many copies of its Gram matrix do not fit in memory."""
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


@jax.custom_jvp
def _inverse(matrix: Square) -> tuple[Square, Float[Array, ""]]:
    """The inverse and the log-determinant of a symmetric matrix. NaN unless it is definite.

    Strips skip the zeros of the triangles, at a third of the work.
    """
    size, factor = len(matrix), cholesky(matrix)
    rows = []
    for start, stop in strips(size, _LEAST_STRIP):
        identity = jnp.eye(size - start, stop - start, dtype=matrix.dtype)
        rows.append(solve_lower(factor[start:, start:], identity).T)
    blocks = [[row] * len(rows) for row in rows]
    for i, j in itertools.combinations_with_replacement(range(len(rows)), 2):
        block = matmul(rows[i][:, -rows[j].shape[1] :], rows[j].T)
        blocks[j][i], blocks[i][j] = block.T, block
    return jnp.block(blocks), 2 * jnp.log(jnp.diag(factor)).sum()


@_inverse.defjvp
def _inverse_jvp(primals: _Operands, tangents: _Operands) -> tuple[_Pair, _Pair]:
    result, log_determinant = _inverse(*primals)
    changes = -matmul(matmul(result, tangents[0]), result), jnp.sum(result * tangents[0])
    return (result, log_determinant), changes


@jax.custom_jvp
def _leave_one_out(matrix: Square, y: Float[Array, "n m"]) -> Scalar:
    """The mean of ((A y)_i / A_ii)², where A is the inverse of the matrix."""
    precision, _ = _inverse(matrix)
    return jnp.mean((matmul(precision, y) / jnp.diag(precision)[:, None]) ** 2)


@_leave_one_out.defjvp
def _leave_one_out_jvp(primals: _Operands, tangents: _Operands) -> tuple[Scalar, Scalar]:
    # Automatic differentiation would take two whole matrix products. This takes half of one.
    (matrix, y), (matrix_change, y_change) = primals, tangents
    precision, _ = _inverse(matrix)
    coefficients, diagonal = matmul(precision, y), jnp.diag(precision)[:, None]
    errors = coefficients / diagonal
    by_y = matmul(precision, errors / diagonal)
    emphasis = jnp.sum(errors**2 / diagonal, axis=1)[None, :]
    change = jnp.sum(by_y * (y_change - matmul(matrix_change, coefficients)))
    for start, stop in strips(len(y), _LEAST_STRIP):
        slopes = matmul(precision[start:stop] * emphasis, precision[start:].T)
        is_mirrored = jnp.arange(start, len(y))[None, :] >= stop
        slopes = jnp.where(is_mirrored, 2 * slopes, slopes)
        change += jnp.sum(slopes * matrix_change[start:stop, start:])
    return jnp.mean(errors**2), 2 * change / y.size


@jax.custom_jvp
def _likelihood_terms(matrix: Square, y: Float[Array, "n m"]) -> tuple[Scalar, Scalar]:
    """Σ yᵀ matrix⁻¹ y over the outputs, and the log-determinant."""
    factor = cholesky(matrix)
    return jnp.sum(solve_lower(factor, y) ** 2), 2 * jnp.log(jnp.diag(factor)).sum()


@_likelihood_terms.defjvp
def _likelihood_terms_jvp(primals: _Operands, tangents: _Operands) -> tuple[_Pair, _Pair]:
    (matrix, y), (matrix_change, y_change) = primals, tangents
    precision, log_determinant = _inverse(matrix)
    coefficients = solve_positive(matrix, y)
    misfit_change = jnp.sum(coefficients * (2 * y_change - matmul(matrix_change, coefficients)))
    changes = misfit_change, jnp.sum(precision * matrix_change)
    return (jnp.sum(y * coefficients), log_determinant), changes
