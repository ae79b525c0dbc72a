"""Spectral gaps of a finite chain, as an operator on L²(π)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._core import Scalar, eigh, matmul, safe_sqrt
from .structure import Matrix, num_closed_classes

_MOST_POWERS = 1024


def _centred_operator(matrix: Matrix, law: Array) -> Matrix:
    """Π^½ P Π^-½ - √π √πᵀ. Transient states have no weight, so their rows and columns are 0."""
    root = safe_sqrt(law)
    weighted = root[:, None] * matrix / jnp.where(root > 0, root, 1)[None, :]
    return weighted - jnp.outer(root, root)


def _top_eigenvalue(symmetric: Matrix) -> Scalar:
    """As a Rayleigh quotient, whose derivative stays finite when eigenvalues coincide."""
    vector = eigh(jax.lax.stop_gradient(symmetric))[1][:, -1]
    return matmul(vector, matmul(symmetric, vector))


def squared_norm(operator: Matrix) -> Scalar:
    return _top_eigenvalue(matmul(operator.T, operator))


@jax.jit
def spectral_gap(matrix: Matrix, law: Array) -> Scalar:
    operator = _centred_operator(matrix, law)
    gap = jnp.clip(1 - _top_eigenvalue((operator + operator.T) / 2), 0, 1)
    return jnp.where(num_closed_classes(matrix) == 1, gap, 0)


@jax.jit
def absolute_spectral_gap(matrix: Matrix, law: Array, ergodic: Array) -> Scalar:
    gap = 1 - safe_sqrt(squared_norm(_centred_operator(matrix, law)))
    # A norm of exactly 1, as on every chain of pairs, must not pass for a tiny gap.
    return jnp.where(ergodic & (gap > _rounding(matrix)), gap, 0)


@jax.jit
def pseudo_spectral_gap(matrix: Matrix, law: Array, ergodic: Array) -> Scalar:
    operator = _centred_operator(matrix, law)
    fixed = jax.lax.stop_gradient(operator)

    def may_improve(search: tuple[Array, ...]) -> Array:
        n, _, _, best = search
        return ergodic & (n <= _MOST_POWERS) & (best * n.astype(best.dtype) < 1)

    def try_power(search: tuple) -> tuple:
        n, power, best_n, best = search
        gap = (1 - squared_norm(power)) / n.astype(best.dtype)
        return n + 1, matmul(power, fixed), jnp.where(gap > best, n, best_n), jnp.maximum(gap, best)

    start = (jnp.int32(1), fixed, jnp.int32(1), jnp.zeros((), matrix.dtype))
    best_n = jax.lax.while_loop(may_improve, try_power, start)[2]

    # The search has no reverse-mode derivative, so its winner is evaluated again.
    def multiply(product: Matrix, bit: Array) -> tuple[Matrix, None]:
        squared = matmul(product, product)
        return jnp.where((best_n >> bit) & 1 == 1, matmul(squared, operator), squared), None

    bits = jnp.arange(_MOST_POWERS.bit_length(), dtype=jnp.int32)
    power, _ = jax.lax.scan(multiply, jnp.eye(len(matrix), dtype=matrix.dtype), bits, reverse=True)
    shortfall = 1 - squared_norm(power)
    is_real = ergodic & (shortfall > _rounding(matrix))
    return jnp.where(is_real, shortfall / best_n.astype(matrix.dtype), 0)


def _rounding(matrix: Matrix) -> float:
    return 8 * len(matrix) ** 0.5 * float(jnp.finfo(matrix.dtype).eps)
