"""The forecaster's dense algebra, on the host.

Its sizes change with every series and every kernel, so compiling would take longer than running.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

Matrix = Float[np.ndarray, "n m"]
Result = TypeVar("Result")

_MOST_THREADS = 8
_TILE_VALUES = 2**17


def one_blas_thread() -> Any:
    """A scope without BLAS threads: NumPy and SciPy each have a pool, and the two fight."""
    return threadpool_limits(1, "blas")


def in_threads(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """`map` over the cores, for use within `one_blas_thread`."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, *arguments))


def evenly(count: int, most: int) -> Int[np.ndarray, " k"]:
    """All of range(count), or `most` of them spread over it, in order."""
    if count <= most:
        return np.arange(count)
    # One at random from each stratum: a fixed stride could lock on to the series' period.
    edges = np.linspace(0, count, most + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def gaussian_tiles(x: Matrix, z: Matrix, lengthscale: np.ndarray) -> Iterator[tuple[slice, Matrix]]:
    """Blocks of rows of `kernels.Gaussian(lengthscale).gram(x, z)`, for standardised points."""
    z = z / lengthscale
    right = np.vstack([z.T, np.ones(len(z)), -0.5 * (z**2).sum(axis=1)])
    length = max(_TILE_VALUES // len(z), 256)
    for start in range(0, len(x), length):
        rows = slice(start, start + length)
        tile = x[rows] / lengthscale
        exponent = np.column_stack([tile, -0.5 * (tile**2).sum(axis=1), np.ones(len(tile))]) @ right
        # The floor keeps subnormal numbers, which are far slower, out of later products.
        yield rows, np.exp(np.clip(exponent, -60, 0, out=exponent), out=exponent)


def gaussian_gram(x: Matrix, z: Matrix, lengthscale: np.ndarray) -> Matrix:
    """All of `gaussian_tiles` at once."""
    return np.vstack([tile for _, tile in gaussian_tiles(x, z, lengthscale)])


def least_squares(x: Matrix, y: Matrix) -> Matrix:
    """The coefficients of a linear model, with the intercepts in the last row."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    slopes = np.linalg.lstsq(x - x_mean, y - y_mean, rcond=1e-10)[0]
    return np.vstack([slopes, y_mean - x_mean @ slopes])


def apply_linear(coefficients: Matrix, x: Matrix) -> Matrix:
    """The predictions of `least_squares`."""
    return x @ coefficients[:-1] + coefficients[-1]
