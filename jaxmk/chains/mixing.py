"""Distances from stationarity after n steps of a finite chain.

Each coefficient is a function of the deviation Pⁿ - 1π. Its powers are the later deviations, so
small ones keep their relative accuracy.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, Scalar, compiled, is_traced, matmul, namespace
from .base import GeometricRate, as_steps
from .graphs import Graph
from .structure import Matrix

Law = Float[Array, " n"]
Measure = Callable[..., Array]

MOST_STATES_FOR_SUBSETS = 20
_LEAST_RATE = 1e-6
_MOST_SPARSE_WORK = 10**11  # steps times transitions


def worst_distance(deviation: Matrix, law: Law) -> Scalar:
    return jnp.minimum(jnp.max(jnp.abs(deviation).sum(axis=1)) / 2, 1)


def distance_from(deviation: Matrix, law: Law, start: Law) -> Scalar:
    return jnp.minimum(jnp.abs(matmul(start, deviation)).sum() / 2, 1)


def law_from(deviation: Matrix, law: Law, start: Law) -> Law:
    return jnp.maximum(matmul(start, deviation + law[None, :]), 0)


def dobrushin(deviation: Matrix, law: Law) -> Scalar:
    return jnp.minimum(_row_diameter(deviation), 1)


def _row_diameter(rows: Matrix) -> Scalar:
    fixed = jax.lax.stop_gradient(rows)
    distances = jax.lax.map(lambda row: jnp.abs(fixed - row[None, :]).sum(axis=1), fixed)
    # Differentiating only the farthest pair takes O(n²) memory in place of O(n³).
    first, second = jnp.divmod(jnp.argmax(distances), len(rows))
    return jnp.abs(rows[first] - rows[second]).sum() / 2


def doeblin_mass(deviation: Matrix, law: Law) -> Scalar:
    return jnp.maximum(jnp.min(deviation, axis=0) + law, 0).sum()


def beta_mixing(deviation: Matrix, law: Law) -> Scalar:
    return jnp.sum(law * jnp.abs(deviation).sum(axis=1)) / 2


def alpha_mixing(deviation: Matrix, law: Law) -> Scalar:
    size = len(law)
    if size > MOST_STATES_FOR_SUBSETS:
        raise ValueError(
            f"The alpha-mixing coefficient takes all subsets of the states, which is too slow for "
            f"{size} states (the limit is {MOST_STATES_FOR_SUBSETS}). Use beta_mixing instead."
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
    """Without the normalisation, rounding errors in the row sums double at each squaring."""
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
