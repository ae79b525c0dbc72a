"""Kalman filtering of noisy observations, with a linear transition or a learned one."""

import math
from itertools import product
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.arrays import Data, as_float, as_rows, default_float, require_finite
from .._core.linalg import inverse_cholesky, matmul
from .._core.storable import Storable
from .._core.tracing import is_traced, results_are_traced
from .moments import ConditionalMoments, positive_part
from .regression import on_host

_NODES_PER_AXIS = {1: 15, 2: 5, 3: 3}


class Gaussian(NamedTuple):
    """A belief about the state."""

    mean: Any  # (d,)
    covariance: Any  # (d, d)


class FilterResult(NamedTuple):
    """The law of each state. A scalar state has d = 1.

    Attributes:
        mean: Given the observations up to and including its own, of shape (T, d).
        covariance: Likewise, (T, d, d).
        predicted_mean: Given the earlier observations alone, (T, d).
        predicted_covariance: Likewise, (T, d, d).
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


class LinearTransition(Storable):
    """x' = matrix @ x + offset + Gaussian noise.

    Args:
        matrix: Shape (d, d), or a number for a scalar state.
        covariance: The noise's, of shape (d, d), or a number times the identity.
        offset: Shape (d,), or a number.
    """

    matrix: Float[Data, "d d"]
    covariance: Float[Data, "d d"]
    offset: Float[Data, " d"]
    _host_arrays: ClassVar[bool] = True

    def __init__(self, matrix: ArrayLike, covariance: ArrayLike, offset: ArrayLike = 0.0) -> None:
        size = max((1, *as_float(matrix, "matrix", default_float()).shape[:1]))
        self.matrix = _checked(matrix, "matrix", (size, size))
        self.covariance = _covariance(covariance, "covariance", size)
        self.offset = _checked(offset, "offset", (size,))


def _state_size(transition: Any) -> int:
    if isinstance(transition, LinearTransition):
        return len(transition.offset)
    if not isinstance(transition, ConditionalMoments):
        raise ValueError(
            "transition must be a LinearTransition or the result of fit_moments, but is "
            f"{type(transition).__name__}."
        )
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


def _sandwich(outer: Array, inner: Array) -> Array:
    return matmul(matmul(outer, inner), outer.T)


def _advance(transition: LinearTransition | ConditionalMoments, belief: Gaussian) -> Gaussian:
    if isinstance(transition, LinearTransition):
        mean = matmul(transition.matrix, belief.mean) + transition.offset
        spread = _sandwich(jnp.asarray(transition.matrix), belief.covariance)
        return Gaussian(mean, spread + transition.covariance)
    size = len(belief.mean)
    nodes, weights = _quadrature(size)
    values, vectors = jnp.linalg.eigh(belief.covariance)
    points = belief.mean[None] + matmul(nodes * jnp.sqrt(jnp.maximum(values, 0))[None], vectors.T)
    means, powers = (
        part.model.predict(points) + part.center[None]
        for part in (transition._mean, transition._powers)
    )
    noise = positive_part(powers[:, : size**2].reshape(-1, size, size))
    mean = matmul(weights, means)
    deviations = means - mean[None]
    spread = matmul(deviations.T * weights[None], deviations)
    return Gaussian(mean, spread + (weights[:, None, None] * noise).sum(axis=0))


def _observe(belief: Gaussian, value: Array, matrix: Array, noise: Array) -> tuple[Gaussian, Array]:
    # A missing value becomes a measurement of nothing, with unit noise and no surprise.
    seen = ~jnp.isnan(value)
    matrix = jnp.where(seen[:, None], matrix, 0)
    noise = jnp.where(seen[:, None] & seen[None], noise, jnp.eye(len(value), dtype=value.dtype))
    surprise = jnp.where(seen, value, 0) - matmul(matrix, belief.mean)
    whitening = inverse_cholesky(_sandwich(matrix, belief.covariance) + noise)
    gain = matmul(matmul(whitening, matmul(matrix, belief.covariance)).T, whitening)
    # Joseph's form: a sum of two definite terms, where the usual one is a difference.
    kept = jnp.eye(len(belief.mean), dtype=value.dtype) - matmul(gain, matrix)
    covariance = _sandwich(kept, belief.covariance) + _sandwich(gain, noise)
    terms = jnp.log(jnp.diag(whitening)) - matmul(whitening, surprise) ** 2 / 2
    log_density = jnp.where(seen, terms - math.log(2 * math.pi) / 2, 0).sum()
    mean = belief.mean + matmul(gain, surprise)
    return Gaussian(mean, (covariance + covariance.T) / 2), log_density


@eqx.filter_jit
def _run(
    transition: Any, observations: Array, matrix: Array, noise: Array, start: Gaussian
) -> FilterResult:
    def step(predicted: Gaussian, value: Array) -> tuple[Gaussian, tuple[Array, ...]]:
        filtered, log_density = _observe(predicted, value, matrix, noise)
        return _advance(transition, filtered), (*filtered, *predicted, log_density)

    result = FilterResult(*jax.lax.scan(step, start, observations)[1])
    return result._replace(log_likelihood=result.log_likelihood.sum())


def kalman_filter(
    transition: LinearTransition | ConditionalMoments,
    observations: ArrayLike,
    *,
    observation_covariance: ArrayLike,
    initial_mean: ArrayLike,
    initial_covariance: ArrayLike,
    observation_matrix: ArrayLike | None = None,
) -> FilterResult:
    """Estimate the states behind observations z = observation_matrix @ x + Gaussian noise.

    With a `LinearTransition` this is the exact filter, and it also works under `jit`, `vmap` and
    `grad`. With learned moments, each prediction is the Gaussian with the mean and covariance
    that they imply, found by quadrature.

    Args:
        transition: A `LinearTransition`, or the result of `fit_moments` on pairs of states.
        observations: Shape (T,) or (T, k), with NaN for each missing value.
        observation_covariance: Shape (k, k), or a number times the identity.
        initial_mean: Of the first state, before its observation: shape (d,), or a number.
        initial_covariance: Likewise: shape (d, d), or a number times the identity.
        observation_matrix: Shape (k, d). By default the whole state is observed.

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
    if observation_matrix is None and width != size:
        raise ValueError(
            f"The state has {size} coordinates but each observation {width}. Give an "
            f"observation_matrix of shape {(width, size)}."
        )
    matrix = 1.0 if observation_matrix is None else observation_matrix
    problem: tuple[Any, ...] = (
        values,
        _checked(matrix, "observation_matrix", (width, size)),
        _covariance(observation_covariance, "observation_covariance", width),
        Gaussian(
            _checked(initial_mean, "initial_mean", (size,)),
            _covariance(initial_covariance, "initial_covariance", size),
        ),
    )
    if results_are_traced(transition, problem):
        return _run(transition, *jax.tree.map(lambda a: jnp.asarray(a, default_float()), problem))
    with jax.enable_x64(True):
        result = on_host(_run(transition, *problem))
    if (failed := ~np.isfinite(result.mean).all(axis=1)).any():
        raise ValueError(
            f"The filter broke down at row {failed.argmax()}: an observation has no uncertainty "
            "left, or the state exploded. Raise observation_covariance, or check the transition."
        )
    return result
