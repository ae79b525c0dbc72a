"""Ridge by factorising the whole Gram matrix.

With S = diag(√weights), the system is (S G S + penalty · I) u = S y, and the coefficients are S u.
A row of weight 0 drops out, which is how padding works.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core import linalg
from .._core.linalg import Square, add_to_diagonal, matmul
from .._core.memory import fits_in_memory, require_memory
from .._core.tracing import compiled, only_if
from ..kernels.base import Kernel, kernel_diagonal, kernel_table
from .posterior import Posterior
from .sizes import padded_size

_LARGEST_ROUNDING_ERROR = 0.005  # of a prediction, as a share of the largest target


def dense_size(num_rows: int) -> int:
    """The padded size of a dense system. Large ones cost more to pad than to compile."""
    return num_rows if num_rows > 4096 else padded_size(num_rows, 256, steps_per_doubling=8)


def dense_is_practical(num_rows: int, dtype: np.dtype) -> bool:
    """Whether a dense solve fits in memory, and is likely to beat conjugate gradients."""
    return num_rows < 20_000 and fits_in_memory(2 * num_rows**2 * dtype.itemsize)


def require_dense_memory(num_rows: int, dtype: np.dtype, copies: int) -> None:
    """Refuse a dense problem that does not fit."""
    require_memory(
        copies * num_rows**2 * dtype.itemsize,
        f"A dense solve with {num_rows:,} samples",
        "Use solver=mk.solvers.LowRank(max_rank=...), or ConjugateGradient() to fit a ridge.",
    )


def ridge_matrix(
    kernel: Kernel, x: Float[Array, "n d"], roots: Float[Array, " n"], penalty: Float[Array, ""]
) -> Square:
    """S G S + penalty · I, where `roots` is the diagonal of S."""
    return add_to_diagonal(roots[:, None] * roots[None, :] * kernel_table(kernel, x, x.T), penalty)


def _pseudo_solve(matrix: Square, right: Float[Array, "n m"]) -> Float[Array, "n m"]:
    values, vectors = linalg.eigh(matrix)
    rank_bound = jnp.count_nonzero(jnp.diag(matrix)).astype(matrix.dtype)
    kept = values > jnp.maximum(rank_bound, 8) * jnp.finfo(matrix.dtype).eps * values[-1]
    inverse = jnp.where(kept, 1 / jnp.where(kept, values, 1), 0)
    return matmul(vectors, inverse[:, None] * matmul(vectors.T, right))


def solve_ridge_system(
    matrix: Square, right: Float[Array, "n m"], penalty: Float[Array, ""], may_vanish: bool
) -> Float[Array, "n m"]:
    """matrix⁻¹ right, or the solution of least norm if the penalty in the matrix is 0."""
    if not may_vanish:
        return linalg.solve_positive(matrix, right)
    fixed, vanishes = jax.lax.stop_gradient(matrix), penalty == 0
    factor = linalg.cholesky(fixed)

    def solve(_: object, vectors: Array) -> Array:
        regular = linalg.solve_factored(factor, vectors)
        return only_if(vanishes, lambda: _pseudo_solve(fixed, vectors), regular)

    return jax.lax.custom_linear_solve(lambda u: matmul(matrix, u), right, solve, symmetric=True)


@compiled
def solve_dense(
    kernel: Kernel,
    x: Float[Array, "n d"],
    y: Float[Array, "n m"],
    weights: Float[Array, " n"],
    penalty: Float[Array, ""],
    may_vanish: bool,
) -> Float[Array, "n m"]:
    """The coefficients, by Cholesky."""
    roots = linalg.safe_sqrt(weights)
    matrix = ridge_matrix(kernel, x, roots, penalty)
    return roots[:, None] * solve_ridge_system(matrix, roots[:, None] * y, penalty, may_vanish)


@compiled
def is_swamped(kernel: Kernel, x: Array, y: Array, coefficients: Array) -> Bool[Array, ""]:
    """Whether coefficients are not finite, or so large that rounding spoils the predictions."""
    diagonal = kernel_diagonal(kernel, x)
    largest = jnp.abs(y).max(axis=0, keepdims=True)
    relative = coefficients / jnp.where(largest > 0, largest, 1)
    size = jnp.sqrt(diagonal.max() * jnp.sum(diagonal[:, None] * relative**2, axis=0))
    return ~jnp.all(jnp.finfo(x.dtype).eps * size <= _LARGEST_ROUNDING_ERROR)


@compiled
def dense_posterior(
    kernel: Kernel, x: Float[Array, "n d"], weights: Float[Array, " n"], penalty: Float[Array, ""]
) -> Posterior:
    """The posterior of weighted samples. It factorises the Gram matrix again."""
    require_dense_memory(len(x), x.dtype, copies=4)
    roots = linalg.safe_sqrt(weights / penalty)
    whitening = linalg.inverse_cholesky(ridge_matrix(kernel, x, roots, jnp.ones_like(penalty)))
    log_determinant = -2 * jnp.log(jnp.diag(whitening)).sum()
    return Posterior(kernel, x, whitening * roots[None, :], None, log_determinant)
