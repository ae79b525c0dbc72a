"""How strongly the states of one observed path depend on each other."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, as_float, as_rows, parameter, require_finite

SHORTEST_PATH = 4


def autocorrelation_time(path: ArrayLike) -> Array:
    """An estimate of 1 + 2 Σ_k corr(X_0, X_k): how many steps are worth one independent sample.

    The sum is cut off by Geyer's initial monotone sequence rule. It is too small unless the path
    is some 50 times longer than the result. A constant path gives 1.

    Args:
        path: Shape (T,), or (T, d) for one result for each coordinate.

    Examples:
        >>> path = mk.simulate(jax.random.key(0), mk.catalog.Autoregression(0.5), 0.0, 50_000)
        >>> round(float(mk.chains.autocorrelation_time(path)))
        3
    """
    values = as_float(path, "path")
    return _autocorrelation_time(_checked(values)).reshape(values.shape[1:])


def effective_sample_size(path: ArrayLike) -> Array:
    """The number of independent samples whose mean is as precise as that of the path."""
    values = as_float(path, "path")
    time = autocorrelation_time(values)
    return len(values) / time


def decorrelation_lag(path: ArrayLike, correlation: float = 0.05) -> int:
    """The number of steps after which states are about as weakly correlated as asked. Eager.

    This is the lag at which a geometric decay with the path's autocorrelation time falls to
    `correlation`. The slowest of the coordinates and their squared deviations decides, so that
    dependence in the spread counts too. It is an estimate, and no guarantee of independence.
    """
    level = float(parameter(correlation, "correlation", above=0, below=1))
    rows = np.asarray(_checked(as_float(path, "path")))
    deviations = rows - rows.mean(axis=0)
    scaled = deviations / np.maximum(np.abs(deviations).max(axis=0), np.finfo(rows.dtype).tiny)
    times = np.asarray(_autocorrelation_time(np.hstack([scaled, scaled**2])))
    decay = float(np.abs((times - 1) / (times + 1)).max())
    return 1 if decay <= level else math.ceil(math.log(level) / math.log(decay))


def _checked(values: Data) -> Float[Data, "T d"]:
    rows = as_rows(values, "path")
    require_finite(rows, "path")
    if len(rows) < SHORTEST_PATH:
        raise ValueError(
            f"An autocorrelation needs at least {SHORTEST_PATH} states, but path has {len(rows)}."
        )
    return rows


@jax.jit
def _autocorrelation_time(rows: Float[Array, "T d"]) -> Float[Array, " d"]:
    length = len(rows)
    shifted = rows - rows[:1]  # makes a constant column exactly 0
    size = jnp.abs(shifted).max(axis=0, keepdims=True)
    scaled = shifted / jnp.where(size > 0, size, 1)
    padded_length = 1 << (2 * length - 1).bit_length()
    spectrum = jnp.fft.rfft(scaled - scaled.mean(axis=0, keepdims=True), padded_length, axis=0)
    covariances = jnp.fft.irfft(spectrum.real**2 + spectrum.imag**2, axis=0)[: length // 2 * 2]
    pair_sums = jax.lax.cummin(covariances[0::2] + covariances[1::2], axis=0)
    varies = size[0] > 0
    time = 2 * jnp.maximum(pair_sums, 0).sum(axis=0) / jnp.where(varies, covariances[0], 1) - 1
    # An alternating path can give an estimate of 0 or less.
    return jnp.where(varies, jnp.maximum(time, 1 / max(1, math.log10(length))), 1)
