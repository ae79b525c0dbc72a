"""Small array work on the host that the forecaster's models share."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import ThreadpoolController

Matrix = Float[np.ndarray, "n m"]

_thread_pools = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """A scope without BLAS threads: NumPy and SciPy each have a pool, and the two fight."""
    return _thread_pools().limit(limits=1, user_api="blas")


def evenly(count: int, most: int) -> Int[np.ndarray, " k"]:
    """All of range(count), or `most` of them spread over it, in order."""
    if count <= most:
        return np.arange(count)
    # One at random from each stratum: a fixed stride could lock on to the series' period.
    edges = np.linspace(0, count, most + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def least_squares(x: Matrix, y: Matrix) -> Matrix:
    """The coefficients of a linear model, with the intercepts in the last row."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    slopes = np.linalg.lstsq(x - x_mean, y - y_mean, rcond=1e-10)[0]
    return np.vstack([slopes, y_mean - x_mean @ slopes])


def apply_linear(coefficients: Matrix, x: Matrix) -> Matrix:
    """The predictions of `least_squares`."""
    return x @ coefficients[:-1] + coefficients[-1]
