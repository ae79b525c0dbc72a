"""How fast a finite chain mixes: its distances from stationarity, rates and spectral gaps.

Each mixing coefficient is a function of the deviation Pⁿ - 1π. Its powers are the later deviations,
so small ones keep their relative accuracy. The gaps are those of P as an operator on L²(π), for a
traced matrix. For the definitions see Levin and Peres (2017), "Markov Chains and Mixing Times".
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ..._core import Data, Scalar, compiled, eigh, is_traced, matmul, namespace, safe_sqrt
from ..base import GeometricRate, as_steps
from ..sparse.eigenvalues import MOST_POWERS
from ..sparse.graphs import Graph
from .analysis import InJax, Matrix

Law = Float[Array, " n"]
Measure = Callable[..., Array]

_MOST_STATES_FOR_SUBSETS = 20
_LEAST_RATE = 1e-6
_MOST_SPARSE_WORK = 10**11  # steps times transitions


def worst_distance(deviation: Matrix, law: Law) -> Scalar:
    """The largest total variation from π over all starts."""
    return jnp.minimum(jnp.max(jnp.abs(deviation).sum(axis=1)) / 2, 1)


def distance_from(deviation: Matrix, law: Law, start: Law) -> Scalar:
    """The total variation from π of the chain whose first law is `start`."""
    return jnp.minimum(jnp.abs(matmul(start, deviation)).sum() / 2, 1)


def law_from(deviation: Matrix, law: Law, start: Law) -> Law:
    """The law of the chain whose first law is `start`."""
    return jnp.maximum(matmul(start, deviation + law[None, :]), 0)


def dobrushin(deviation: Matrix, law: Law) -> Scalar:
    """The largest total variation between the laws from two starts."""
    return jnp.minimum(_row_diameter(deviation), 1)


def _row_diameter(rows: Matrix) -> Scalar:
    """Half the largest L¹ distance between two rows."""
    fixed = jax.lax.stop_gradient(rows)
    distances = jax.lax.map(lambda row: jnp.abs(fixed - row[None, :]).sum(axis=1), fixed)
    # Differentiating only the farthest pair takes O(n²) memory in place of O(n³).
    first, second = jnp.divmod(jnp.argmax(distances), len(rows))
    return jnp.abs(rows[first] - rows[second]).sum() / 2


def doeblin_mass(deviation: Matrix, law: Law) -> Scalar:
    """Σ_j min_i Pⁿ_ij, the mass that the laws from all starts share."""
    return jnp.maximum(jnp.min(deviation, axis=0) + law, 0).sum()


def beta_mixing(deviation: Matrix, law: Law) -> Scalar:
    """The mean total variation from π over a stationary start."""
    return jnp.sum(law * jnp.abs(deviation).sum(axis=1)) / 2


def alpha_mixing(deviation: Matrix, law: Law) -> Scalar:
    """The largest |P(X_0 ∈ A, X_n ∈ B) - π(A) π(B)| over all sets A and B."""
    size = len(law)
    if size > _MOST_STATES_FOR_SUBSETS:
        raise ValueError(
            f"The alpha-mixing coefficient takes all subsets of the states, which is too slow for "
            f"{size} states (the limit is {_MOST_STATES_FOR_SUBSETS}). Use beta_mixing instead."
        )
    # A set and its complement give the same value, so the last state is always left out.
    codes = jnp.arange(2 ** (size - 1), dtype=jnp.int32)
    subsets = (codes[:, None] >> jnp.arange(size, dtype=jnp.int32)[None, :]) & 1
    excess = matmul(subsets.astype(law.dtype), law[:, None] * deviation)
    return jnp.max(jnp.maximum(excess, 0).sum(axis=1))


MIXING_COEFFICIENTS: dict[str, Measure] = {
    "tv": worst_distance,
    "dobrushin": dobrushin,
    "beta": beta_mixing,
    "alpha": alpha_mixing,
}


def _stochastic_product(left: Matrix, right: Matrix) -> Matrix:
    """A product with rows scaled to sum to 1, as their errors would double at each squaring."""
    product = matmul(left, right)
    return product / product.sum(axis=1, keepdims=True)


def power(matrix: Matrix, exponent: int) -> Matrix:
    """A static, positive power of a stochastic matrix, with exact zeros."""
    result = matrix
    for bit in bin(exponent)[3:]:
        result = _stochastic_product(result, result)
        if bit == "1":
            result = _stochastic_product(result, matrix)
    return result


def after_steps(measure: Measure, matrix: Matrix, law: Law, n: Any, *arguments: Any) -> Array:
    """`measure(Pⁿ - 1π, π, *arguments)` for each n, at a cost of O(log n) products."""
    # Two compiled pieces, so that all measures share the first.
    bits = _binary_digits(as_steps(n))
    return _measured(measure, _squares(matrix, law, bits.shape[-1]), law, bits, arguments)


def sparse_laws(graph: Graph, start: np.ndarray, n: ArrayLike) -> Float[np.ndarray, "... n"]:
    """The law after each n steps of a concrete chain, at one product with a vector a step."""
    steps = np.asarray(as_steps(n))
    most = _MOST_SPARSE_WORK // graph.nnz
    if steps.max(initial=0) > most:
        raise ValueError(
            f"A sparse chain takes its steps one by one, and with {graph.nnz:,} transitions the "
            f"limit is {most:,}, but n is {steps.max():,}. Use stationary_distribution()."
        )
    times, places = np.unique(steps.astype(np.int64), return_inverse=True)
    backward, law, laws = graph.T.tocsr(), start, np.empty((len(times), len(start)))
    for row, more in enumerate(np.diff(times, prepend=0)):
        for _ in range(more):
            law = backward @ law
        laws[row] = law
    return laws[places].reshape(*steps.shape, len(start))


def _binary_digits(steps: Data) -> Data:
    """The bits of each number along a new last axis, the lowest first."""
    if is_traced(steps):
        num_bits = 31 if steps.dtype == np.int32 else 63
    else:  # whole bytes, so that few shapes are compiled
        num_bits = 8 * max(1, -(-int(steps.max(initial=0)).bit_length() // 8))
    places = np.arange(num_bits).reshape((1,) * steps.ndim + (-1,))
    if steps.dtype.kind == "f":
        return namespace(steps).floor(steps[..., None] * (0.5**places).astype(steps.dtype)) % 2 == 1
    return (steps[..., None] >> places.astype(steps.dtype)) & 1 == 1


@compiled
def _squares(matrix: Matrix, law: Law, num_bits: int) -> Float[Array, "bits n n"]:
    """The deviations after 1, 2, 4, ... steps."""
    limit = jnp.broadcast_to(law, matrix.shape)

    def square(current: tuple[Matrix, Matrix], _: None) -> tuple[tuple[Matrix, Matrix], Matrix]:
        transition, deviation = current
        transition = _stochastic_product(transition, transition)
        # Far from the limit, squaring P keeps rare transitions; near it, squaring the deviation
        # keeps its digits.
        is_near = worst_distance(deviation, law) < 0.25
        following = jnp.where(is_near, matmul(deviation, deviation), transition - limit)
        return (transition, following), deviation

    return jax.lax.scan(square, (matrix, matrix - limit), length=num_bits)[1]


@compiled
def _measured(measure: Measure, squares: Array, law: Law, bits: Array, arguments: tuple) -> Array:
    """The measure of each deviation, multiplied together from the squares that `bits` select."""
    at_start = jnp.eye(len(law), dtype=law.dtype) - law[None, :]

    def evaluate(digits: Array) -> Array:
        def multiply(product: Matrix, factor: tuple[Array, Matrix]) -> tuple[Matrix, None]:
            used, deviation = factor
            return jax.lax.cond(used, matmul, lambda kept, _: kept, product, deviation), None

        return measure(jax.lax.scan(multiply, at_start, (digits, squares))[0], law, *arguments)

    values = jax.lax.map(evaluate, bits.reshape(-1, bits.shape[-1]))
    return values.reshape(bits.shape[:-1] + values.shape[1:])


@compiled
def mixing_time(
    matrix: Matrix, law: Law, ergodic: Array, measure: Measure, tolerance: Scalar
) -> Scalar:
    """The least n at which a decreasing measure is within the tolerance, by bisection."""
    matrix, law, tolerance = jax.lax.stop_gradient((matrix, law, tolerance.astype(matrix.dtype)))
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    # Past this many squarings the number of steps overflows, and an ergodic chain has long mixed.
    most_squarings = jnp.where(ergodic, jnp.finfo(matrix.dtype).maxexp - 1, 64)

    def too_far(transition: Matrix) -> Array:
        # A NaN is not within the tolerance.
        return ~(measure(transition - law[None, :], law) <= tolerance)

    def squared(transition: Matrix) -> Matrix:
        return _stochastic_product(transition, transition)

    num_bits, last = jax.lax.while_loop(
        lambda search: too_far(search[1]) & (search[0] < most_squarings),
        lambda search: (search[0] + 1, squared(search[1])),
        (0, matrix),
    )
    never = too_far(last)

    def try_bit(rank: Array, known: tuple[Matrix, Scalar]) -> tuple[Matrix, Scalar]:
        bit = num_bits - 1 - rank
        # Squaring afresh needs no stack of matrices, whose height is unknown when compiling.
        leap = jax.lax.fori_loop(0, bit, lambda _, transition: squared(transition), matrix)
        further = _stochastic_product(known[0], leap)
        keep = too_far(further)
        steps = known[1] + jnp.ldexp(jnp.ones_like(known[1]), bit)
        return jnp.where(keep, further, known[0]), jnp.where(keep, steps, known[1])

    num_tried = jnp.where(never, 0, jnp.minimum(num_bits, 53))
    _, steps = jax.lax.fori_loop(0, num_tried, try_bit, (identity, jnp.zeros((), matrix.dtype)))
    return jnp.where(never, jnp.inf, jnp.where(too_far(identity), steps + 1, 0))


@compiled
def tv_rate(matrix: Matrix, law: Law, ergodic: Array, horizon: int) -> GeometricRate:
    """The least rate with d(n) ≤ d(1) rateⁿ⁻¹ up to the horizon H, and δ(P^H) ≤ rate^H.

    As d(n + H) ≤ d(n) δ(P^H), the second condition carries the first to every n.
    """
    first = matrix - law[None, :]
    tiny = float(jnp.finfo(matrix.dtype).tiny) ** 0.5

    def normalised(deviation: Matrix) -> tuple[Matrix, Scalar]:
        distance = jnp.maximum(worst_distance(deviation, law), tiny)
        return deviation / distance, jnp.log(distance)

    def advance(direction: Matrix, _: None) -> tuple[Matrix, Scalar]:
        return normalised(matmul(direction, first))

    direction, log_first = normalised(first)
    direction, log_ratios = jax.lax.scan(advance, direction, length=horizon - 1)
    log_decay = jnp.cumsum(log_ratios)
    log_last = log_first + log_decay[-1] + jnp.log(jnp.maximum(_row_diameter(direction), tiny))
    steps = jnp.arange(horizon, dtype=law.dtype)
    log_tail = jnp.clip(log_last / horizon, math.log(_LEAST_RATE), 0)
    log_rate = jnp.clip(jnp.max(log_decay / steps[1:]), log_tail, 0)

    # If d(2) = d(1), the least product has rate 1. Then the least Σ scale · rateⁿ is of more use.
    candidates = log_tail * jnp.geomspace(1e-3, 1, 64, dtype=law.dtype)
    log_excess = jnp.max(log_decay[None] - candidates[:, None] * steps[None, 1:], 1, initial=0)
    best = jnp.argmin(log_excess - jnp.log(jnp.maximum(-jnp.expm1(candidates), tiny)))
    rounding = 100 * float(jnp.finfo(law.dtype).eps)
    stalls = (log_rate > -rounding) & (log_tail < -rounding) & ergodic
    rate = jnp.where(ergodic, jnp.exp(jnp.where(stalls, candidates[best], log_rate)), 1)
    excess = jnp.exp(jnp.where(stalls, log_excess[best], 0))
    return GeometricRate(worst_distance(first, law) * excess / rate, rate)


def _centred_operator(matrix: Matrix, law: Array) -> Matrix:
    """Π^½ P Π^-½ - √π √πᵀ. Transient states have no weight, so their rows and columns are 0."""
    root = safe_sqrt(law)
    weighted = root[:, None] * matrix / jnp.where(root > 0, root, 1)[None, :]
    return weighted - jnp.outer(root, root)


def _top_eigenvalue(symmetric: Matrix) -> Scalar:
    """The top eigenvalue as a Rayleigh quotient, whose derivative stays finite at a tie."""
    vector = eigh(jax.lax.stop_gradient(symmetric))[1][:, -1]
    return matmul(vector, matmul(symmetric, vector))


def squared_norm(operator: Matrix) -> Scalar:
    """The square of the largest singular value."""
    return _top_eigenvalue(matmul(operator.T, operator))


@jax.jit
def spectral_gap(matrix: Matrix, law: Array) -> Scalar:
    """1 - the top eigenvalue of (P + P*)/2 on functions of mean 0, within [0, 1]."""
    operator = _centred_operator(matrix, law)
    gap = jnp.clip(1 - _top_eigenvalue((operator + operator.T) / 2), 0, 1)
    return jnp.where(InJax(matrix).num_closed_classes() == 1, gap, 0)


@jax.jit
def absolute_spectral_gap(matrix: Matrix, law: Array, ergodic: Array) -> Scalar:
    """1 - the norm of P on functions of mean 0."""
    gap = 1 - safe_sqrt(squared_norm(_centred_operator(matrix, law)))
    # A norm of exactly 1, as on every chain of pairs, must not pass for a tiny gap.
    return jnp.where(ergodic & (gap > _rounding(matrix)), gap, 0)


@jax.jit
def pseudo_spectral_gap(matrix: Matrix, law: Array, ergodic: Array) -> Scalar:
    """The largest (1 - ‖Pⁿ‖²)/n on functions of mean 0 (Paulin 2015)."""
    operator = _centred_operator(matrix, law)
    fixed = jax.lax.stop_gradient(operator)

    def may_improve(search: tuple[Array, ...]) -> Array:
        n, _, _, best = search
        return ergodic & (n <= MOST_POWERS) & (best * n.astype(best.dtype) < 1)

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

    bits = jnp.arange(MOST_POWERS.bit_length(), dtype=jnp.int32)
    power, _ = jax.lax.scan(multiply, jnp.eye(len(matrix), dtype=matrix.dtype), bits, reverse=True)
    shortfall = 1 - squared_norm(power)
    is_real = ergodic & (shortfall > _rounding(matrix))
    return jnp.where(is_real, shortfall / best_n.astype(matrix.dtype), 0)


def _rounding(matrix: Matrix) -> float:
    """The gap that rounding errors alone can give."""
    return 8 * len(matrix) ** 0.5 * float(jnp.finfo(matrix.dtype).eps)
