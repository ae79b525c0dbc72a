"""Kalman filtering of noisy observations, with a linear transition or a learned one.

Covariances are carried as L D Lᵀ, which keeps small variances beside huge ones (Bierman, 1977).
"""

import math
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    Data,
    as_float,
    as_rows,
    default_float,
    is_traced,
    limited_count,
    matmul,
    namespace,
    on_host,
    require_finite,
    require_memory,
    results_are_traced,
    with_fields,
)
from ..chains import AbstractChain, AbstractControlledChain
from .conditional import ConditionalMoments

_MOST_UNROLLED = 4

_NODES_PER_AXIS = {1: 15, 2: 5, 3: 3}
_WIDEST_PRIOR = 1e24
_MOST_COORDINATES = 2000


class Factors(NamedTuple):
    """The covariance L diag(D) Lᵀ, with L unit lower triangular and D ≥ 0."""

    lower: Float[Array, "n n"]
    diagonal: Float[Array, " n"]

    def covariance(self) -> Float[Array, "n n"]:
        """L diag(D) Lᵀ, exactly symmetric."""
        product = matmul(self.lower * self.diagonal[None], self.lower.T)
        return (product + product.T) / 2


def _factorize(
    rows: Float[Array, "n m"], variances: Float[Array, " k"], covariance: Float[Array, "m-k m-k"]
) -> Factors:
    """The factors of A W Aᵀ for A = `rows` and W = diag(`variances`) ⊕ `covariance`.

    This is Thornton's weighted Gram–Schmidt process. It never forms the product, in which a
    variance of 1 would be lost beside one of 10¹⁶, and takes no square root.
    """
    weights = block_diag(jnp.diag(variances), (covariance + covariance.T) / 2)
    index = jnp.arange(len(rows), dtype=jnp.int32)

    def eliminate(rest: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        pivot = rest[k]
        weighted = matmul(weights, pivot)
        variance = jnp.sum(pivot * weighted)
        size = jnp.sum(jnp.abs(pivot) * matmul(jnp.abs(weights), jnp.abs(pivot)))
        vanishes = variance <= 4 * jnp.finfo(rows.dtype).eps * size
        dual = jnp.where(vanishes, 0, weighted / jnp.where(vanishes, 1, variance))
        column = (index == k).astype(rows.dtype)
        for _ in range(2):  # the second pass removes what rounding left of a huge variance
            shares = jnp.where(index > k, matmul(rest, dual), 0)
            rest, column = rest - jnp.outer(shares, pivot), column + shares
        rounding = jnp.where(vanishes, jax.lax.stop_gradient(variance), 0)
        return rest, (column, variance - rounding)

    columns, diagonal = jax.lax.scan(eliminate, rows, index, unroll=len(rows) <= _MOST_UNROLLED)[1]
    return Factors(columns.T, diagonal)


def _off_the_boundary(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The covariance with each variance of 0 made tiny: at 0 its factors have no derivative."""
    negligible = float(jnp.finfo(covariance.dtype).tiny) ** 0.4  # its square is still a float
    return covariance + negligible * jnp.diag(jnp.diag(covariance) == 0).astype(covariance.dtype)


def _innovations(lower: Float[Array, "n n"], error: Float[Array, " n"]) -> Float[Array, " n"]:
    """L⁻¹ error: what the earlier coordinates leave unexplained of each.

    A loop, as batched LAPACK calls can wait on each other for ever under `vmap`.
    """
    below = jnp.tril(lower, -1)

    def substitute(k: Array, rest: Array) -> Array:
        return rest - below[:, k] * rest[k]

    return jax.lax.fori_loop(0, len(error), substitute, error, unroll=len(error) <= _MOST_UNROLLED)


class Gaussian(NamedTuple):
    """A belief about the state."""

    mean: Float[Array, " d"]
    factors: Factors


class FilterResult(NamedTuple):
    """The law of each state. A scalar state has d = 1.

    Attributes:
        mean: Given the observations up to and including its own, of shape (T, d).
        covariance: Given those observations too, (T, d, d).
        predicted_mean: Given the earlier observations alone, (T, d).
        predicted_covariance: Given the earlier observations alone, (T, d, d).
        log_likelihood: Of all the values observed.
    """

    mean: Float[Data, "T d"]
    covariance: Float[Data, "T d d"]
    predicted_mean: Float[Data, "T d"]
    predicted_covariance: Float[Data, "T d d"]
    log_likelihood: Float[Data, ""]


def _checked(value: Any, name: str, shape: tuple[int, ...]) -> Data:
    """An array of the shape. One number fills a vector, or the diagonal of a square matrix."""
    array = as_float(value, name, default_float() if is_traced(value) else np.float64)
    require_finite(array, name)
    if array.ndim == 0 and len(set(shape)) == 1:
        return array * (np.eye if len(shape) == 2 else np.ones)(shape[0], dtype=array.dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}.")
    return array


def _covariance(value: Any, name: str, size: int) -> Data:
    matrix = _checked(value, name, (size, size))
    if not is_traced(matrix):
        slack = 1e-6 * np.abs(matrix).max()
        if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
            raise ValueError(f"{name} must be symmetric, with no negative eigenvalue.")
    return matrix


class LinearTransition(eqx.Module):
    """x' = matrix @ x + offset + Gaussian noise.

    Args:
        matrix: Shape (d, d), or a number for a scalar state.
        covariance: The noise's, of shape (d, d), or a number times the identity.
        offset: Shape (d,), or a number.
    """

    matrix: Float[Data, "d d"]
    covariance: Float[Data, "d d"]
    offset: Float[Data, " d"]

    def __init__(self, matrix: ArrayLike, covariance: ArrayLike, offset: ArrayLike = 0.0) -> None:
        size = max((1, *as_float(matrix, "matrix", default_float()).shape[:1]))
        self.matrix = _checked(matrix, "matrix", (size, size))
        self.covariance = _covariance(covariance, "covariance", size)
        self.offset = _checked(offset, "offset", (size,))


Transition: TypeAlias = (
    LinearTransition | ConditionalMoments | AbstractChain | AbstractControlledChain
)


def _state_size(transition: Any) -> int:
    if isinstance(transition, LinearTransition):
        return len(transition.offset)
    if not hasattr(transition, "_moments"):
        raise ValueError(
            "transition must be a LinearTransition or the result of fit_moments, identify or "
            f"from_model, but is {type(transition).__name__}."
        )
    if not isinstance(transition, ConditionalMoments):
        return np.size(transition.default_start)
    inputs, outputs = math.prod(transition._mean.model.input_shape), len(transition._mean.center)
    if inputs != outputs:
        raise ValueError(
            f"A transition maps a state to the next, but these moments have {inputs} inputs and "
            f"{outputs} outputs. Fit them with one lag, or stack the lags in y too."
        )
    return outputs


def _quadrature(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights for a standard normal. Positive weights keep covariances definite."""
    if size not in _NODES_PER_AXIS:
        axes = math.sqrt(size) * np.eye(size)
        return np.vstack([axes, -axes]), np.full(2 * size, 0.5 / size)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES_PER_AXIS[size])
    products = np.prod(list(product(weights / weights.sum(), repeat=size)), axis=1)
    return np.array(list(product(nodes, repeat=size))), products


def _advance(transition: Any, belief: Gaussian, *action: Array) -> Gaussian:
    """The prediction step. Learned moments are integrated by quadrature (Ito and Xiong, 2000)."""
    size = len(belief.mean)
    identity = jnp.eye(size, dtype=belief.mean.dtype)
    if isinstance(transition, LinearTransition):
        mean = matmul(transition.matrix, belief.mean) + transition.offset
        rows = jnp.hstack([matmul(transition.matrix, belief.factors.lower), identity])
        noise = jnp.asarray(transition.covariance, rows.dtype)
        return Gaussian(mean, _factorize(rows, belief.factors.diagonal, noise))
    nodes, weights = _quadrature(size)
    values, vectors = jnp.linalg.eigh(belief.factors.covariance())
    points = belief.mean[None] + matmul(nodes * jnp.sqrt(jnp.maximum(values, 0))[None], vectors.T)
    means, noises = transition._moments(points, *(jnp.tile(a, (len(points), 1)) for a in action))
    mean, noise = matmul(weights, means), (weights[:, None, None] * noises).sum(axis=0)
    noise = jnp.pad(noise, (0, size - len(noise)))  # the older rows of a window get none
    rows = jnp.hstack([(means - mean[None]).T, identity])
    return Gaussian(mean, _factorize(rows, jnp.asarray(weights), noise))


def _observe(belief: Gaussian, value: Array, matrix: Array, noise: Array) -> tuple[Gaussian, Array]:
    """The update step: the belief given one observation, and that observation's log density."""
    # A missing value becomes a measurement of nothing, with unit noise and no surprise.
    seen, width = ~jnp.isnan(value), len(value)
    matrix = jnp.where(seen[:, None], matrix, 0)
    noise = jnp.where(seen[:, None] & seen[None], noise, jnp.eye(width, dtype=value.dtype))
    # In the factors of (observation, state), the last block is the state given the observation.
    loadings = jnp.vstack([matmul(matrix, belief.factors.lower), belief.factors.lower])
    rows = jnp.hstack([loadings, jnp.eye(len(loadings), width, dtype=value.dtype)])
    lower, diagonal = _factorize(rows, belief.factors.diagonal, noise)
    error = jnp.where(seen, value, 0) - matmul(matrix, belief.mean)
    surprise = _innovations(lower[:width, :width], error)
    variances = diagonal[:width]
    terms = jnp.log(2 * math.pi * variances) + surprise**2 / variances
    mean = belief.mean + matmul(lower[width:, :width], surprise)
    mean = jnp.where((variances > 0).all(), mean, jnp.nan)
    filtered = Gaussian(mean, Factors(lower[width:, width:], diagonal[width:]))
    return filtered, -jnp.where(seen, terms, 0).sum() / 2


@eqx.filter_jit
def _run(
    transition: Transition,
    observations: Array,
    matrix: Array,
    noise: Array,
    mean: Array,
    covariance: Array,
    *actions: Array,
) -> FilterResult:
    def step(predicted: Gaussian, row: tuple[Array, ...]) -> tuple[Gaussian, FilterResult]:
        filtered, log_density = _observe(predicted, row[0], matrix, noise)
        after, before = ((law.mean, law.factors.covariance()) for law in (filtered, predicted))
        return _advance(transition, filtered, *row[1:]), FilterResult(*after, *before, log_density)

    start = Gaussian(mean, _factorize(jnp.eye(len(mean), dtype=mean.dtype), mean[:0], covariance))
    result = jax.lax.scan(step, start, (observations, *actions))[1]
    return result._replace(log_likelihood=result.log_likelihood.sum())


def _refuse_too_wide(prior: Data, matrix: Data, noise: Data) -> None:
    """Refuse a prior past what the factors resolve: about the square of float64's range."""
    if is_traced(prior, matrix, noise):
        return
    seen, variances = np.abs(matrix) ** 2 @ np.diag(prior), np.diag(noise)
    if ((variances > 0) & (seen > _WIDEST_PRIOR * variances)).any():
        raise ValueError(
            f"initial_covariance is more than {_WIDEST_PRIOR:g} times observation_covariance, too "
            "wide for float64. Make it smaller: 1e12 times already says that nothing is known."
        )


def _checked_actions(transition: Transition, actions: ArrayLike | None, size: int) -> list[Data]:
    """A row of actions for each observation, in a list that is empty if the transition has none."""
    if isinstance(transition, AbstractControlledChain) == (actions is None):
        raise ValueError("Give actions= for a chain with inputs, and for no other transition.")
    if actions is None or not isinstance(transition, AbstractControlledChain):
        return []
    rows = as_rows(actions, "actions", None if is_traced(actions) else np.float64)
    if len(rows) == size - 1:  # the last has no effect on the result
        rows = namespace(rows).pad(rows, ((0, 1), (0, 0)))
    return [_checked(rows, "actions", (size, math.prod(transition.action_shape)))]


def kalman_filter(
    transition: Transition,
    observations: ArrayLike,
    *,
    observation_covariance: ArrayLike,
    initial_mean: ArrayLike,
    initial_covariance: ArrayLike,
    observation_matrix: ArrayLike | None = None,
    actions: ArrayLike | None = None,
) -> FilterResult:
    """Estimate the states behind observations z = observation_matrix @ x + Gaussian noise.

    With a `LinearTransition` this is the exact filter, and it also works under `jit`, `vmap` and
    `grad`. With learned moments, each prediction is the Gaussian with the mean and covariance
    that they imply, found by quadrature. Covariances are carried as L D Lᵀ, so a very wide prior
    costs no accuracy.

    Args:
        transition: A `LinearTransition`, the result of `fit_moments` on pairs of states, or a
            chain from `mk.identify` or `from_model`.
        observations: Shape (T,) or (T, k), with NaN for each missing value.
        observation_covariance: Shape (k, k), or a number times the identity.
        initial_mean: Of the first state, before its observation: shape (d,), or a number.
        initial_covariance: Of that state: shape (d, d), or a number times the identity.
        observation_matrix: Shape (k, d). By default the whole state is observed, or of a learned
            chain's, the latest outputs.
        actions: For a chain with inputs: `actions[t]` takes state t to state t + 1.

    Examples:
        >>> still = mk.forecasting.LinearTransition(1.0, 0.0)
        >>> result = mk.forecasting.kalman_filter(
        ...     still, [3.0, np.nan, 6.0], observation_covariance=1.0, initial_mean=0.0,
        ...     initial_covariance=1.0)
        >>> result.mean[:, 0].round(6).tolist()
        [1.5, 1.5, 3.0]
    """
    size = _state_size(transition)
    values = as_rows(observations, "observations", None if is_traced(observations) else np.float64)
    if not len(values) or (not is_traced(values) and np.isinf(values).any()):
        raise ValueError("observations must not be empty or infinite. NaN marks a missing value.")
    width = values.shape[1]
    if observation_matrix is None and width == getattr(transition, "_num_outputs", None):
        observation_matrix = np.eye(width, size)
    if observation_matrix is None and width != size:
        raise ValueError(
            f"The state has {size} coordinates but each observation {width}. Give an "
            f"observation_matrix of shape {(width, size)}."
        )
    limited_count(max(size, width), "The size of a state or an observation", _MOST_COORDINATES)
    task = f"Filtering {len(values):,} states of {size:,} coordinates"
    require_memory(16 * len(values) * size * (size + 1), task, "Filter the rows in pieces.")
    matrix = 1.0 if observation_matrix is None else observation_matrix
    problem: tuple[Any, ...] = (
        values,
        _checked(matrix, "observation_matrix", (width, size)),
        _covariance(observation_covariance, "observation_covariance", width),
        _checked(initial_mean, "initial_mean", (size,)),
        _covariance(initial_covariance, "initial_covariance", size),
        *_checked_actions(transition, actions, len(values)),
    )
    _refuse_too_wide(problem[4], problem[1], problem[2])
    if results_are_traced(transition, problem):
        arrays = [jnp.asarray(array, default_float()) for array in problem]
        arrays[4] = _off_the_boundary(arrays[4])
        if isinstance(transition, LinearTransition):
            noise = _off_the_boundary(jnp.asarray(transition.covariance, default_float()))
            transition = with_fields(transition, covariance=noise)
        return _run(transition, *arrays)
    with jax.enable_x64(True):
        result = on_host(_run(transition, *problem))
    if (failed := ~np.isfinite(result.mean).all(axis=1)).any():
        raise ValueError(
            f"The filter broke down at row {failed.argmax()}: an observation has no uncertainty "
            "left, or the state exploded. Raise observation_covariance, or check the transition."
        )
    return result
