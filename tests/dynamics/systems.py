"""Paths in plain NumPy, from chains whose answers are known exactly."""

import numpy as np
from scipy import signal, special


def autoregression(factor, length, seed=0):
    """Stationary, of variance 1. Its eigenvalues are the powers of `factor`."""
    noise = np.random.default_rng(seed).normal(size=length)
    noise[1:] *= np.sqrt(1 - factor**2)
    return signal.lfilter([1], [1, -factor], noise)


def linear_paths(matrix, starts, length, seed=0):
    """x' = matrix @ x + ξ from each start, with shape (paths, length, d)."""
    random, frames = np.random.default_rng(seed), [np.asarray(starts, float)]
    for _ in range(length - 1):
        frames.append(frames[-1] @ np.transpose(matrix) + random.normal(size=frames[0].shape))
    return np.stack(frames, axis=1)


def finite_path(matrix, length, seed=0, start=0):
    """The numbers of the states, as floats."""
    sums, path = np.cumsum(matrix, axis=1), [start]
    for draw in np.random.default_rng(seed).random(length - 1):
        path.append(int(sums[path[-1]].searchsorted(draw)))
    return np.array(path, float)


def counted_matrix(paths, size, lag=1):
    """The transition matrix that counting gives."""
    counts = np.zeros((size, size))
    for path in paths:
        np.add.at(counts, (path[:-lag].astype(int), path[lag:].astype(int)), 1)
    return counts / counts.sum(axis=1, keepdims=True)


def slow_eigenvalues(matrix, number):
    values = np.linalg.eigvals(matrix)
    return values[np.lexsort((-values.imag, -np.abs(values).round(12)))][1 : 1 + number]


def timescale(eigenvalue):
    return -1 / np.log(np.abs(eigenvalue))


def ladder(size=6, barrier=0.02):
    """Steps up and down, with a barrier in the middle."""
    rates = np.where(np.arange(size - 1) == size // 2 - 1, barrier, 0.25)
    matrix = np.diag(rates, 1) + np.diag(rates, -1)
    return matrix + np.diag(1 - matrix.sum(axis=1))


def blurred(path, seed=0):
    """Continuous states that still tell the finite ones apart, and so keep their eigenvalues."""
    return path + np.random.default_rng([seed, 1]).uniform(-0.2, 0.2, np.shape(path))


def passage_times(factor, level, starts):
    """The mean steps until `autoregression(factor)` exceeds a level, on a fine grid."""
    edges = np.linspace(-6, level, 401)
    centres = (edges[1:] + edges[:-1]) / 2
    below = special.ndtr((edges[None] - factor * centres[:, None]) / np.sqrt(1 - factor**2))
    times = np.linalg.solve(np.eye(400) - np.diff(below, axis=1), np.ones(400))
    return np.interp(starts, centres, times)
