"""The data that several benchmarks share, and the loops that users would otherwise write."""

from functools import partial
from types import SimpleNamespace

import numba
import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

LENGTHSCALE = 0.5
GAMMA = 0.5 / LENGTHSCALE**2
REGULARIZATION = 1e-3


def noisy_map_path(num_steps, dimension, seed=0):
    """A path of a noisy sine map that fills the unit cube."""
    return _noisy_map(np.random.default_rng(seed).random((num_steps + 1, dimension)))


def transitions(num_samples, dimension, seed=0):
    """The path's states, and the first coordinate of their successors."""
    path = noisy_map_path(num_samples, dimension, seed)
    return path[:-1], path[1:, 0].copy()


@numba.njit
def _noisy_map(noise):
    path = noise.copy()
    for t in range(1, len(path)):
        for k in range(path.shape[1]):
            pull = np.sin(np.pi * path[t - 1, k - 1]) ** 2
            path[t, k] = 0.5 * pull + 0.5 * noise[t, k]
    return path


def sine_mean(x):
    """E[X' | X = x] of the chain x' = 0.6 sin(2.5 roll(x)) + 0.15 z."""
    return 0.6 * np.sin(2.5 * np.roll(x, 1, axis=-1))


def sine_transitions(num_samples, dimension, seed=0, noise=0.15):
    """That chain's states, and the first coordinate of their successors with so much noise."""
    path = _sine_path(np.random.default_rng(seed).normal(size=(num_samples + 1, dimension)))
    x, mean = path[:-1], 0.6 * np.sin(2.5 * path[:-1, -1])
    return x, mean + noise / 0.15 * (path[1:, 0] - mean)


@numba.njit
def _sine_path(path):
    for t in range(1, len(path)):
        for k in range(path.shape[1]):
            path[t, k] = 0.6 * np.sin(2.5 * path[t - 1, k - 1]) + 0.15 * path[t, k]
    return path


@numba.njit(fastmath=True)
def sgd_loop(x, y, lengthscale):
    """The coefficients after one pass, with p = 0.9 / √(t + 1) and λ = 0.01 / √(t + 1)."""
    coefficients = np.zeros(len(x))
    factor = -0.5 / lengthscale**2
    for t in range(len(x)):
        step = 0.9 / np.sqrt(t + 1)
        keep = 1 - step * 0.01 / np.sqrt(t + 1)
        value = 0.0
        for i in range(t):
            squared = 0.0
            for k in range(x.shape[1]):
                squared += (x[t, k] - x[i, k]) ** 2
            value += coefficients[i] * np.exp(factor * squared)
            coefficients[i] *= keep
        coefficients[t] = step * (y[t] - value)
    return coefficients


@numba.njit
def series_features(point):
    """On [0, 1], so many terms of the Gaussian kernel's power series give it to rounding error."""
    scaled = (point - 0.5) / LENGTHSCALE
    terms = scaled / np.sqrt(np.maximum(np.arange(24), 1))
    terms[0] = np.exp(-(scaled**2) / 2)
    return np.cumprod(terms)


@numba.njit
def series_sgd(x, y, queries):
    """The predictions of `sgd_loop` on [0, 1], at any length."""
    weights = np.zeros_like(series_features(0.0))
    for t in range(len(x)):
        features, step = series_features(x[t, 0]), 0.9 / np.sqrt(t + 1)
        error = y[t] - (weights * features).sum()
        weights += step * (error * features - 0.01 / np.sqrt(t + 1) * weights)
    return np.array([(weights * series_features(query)).sum() for query in queries])


def series_ridge(x, y, queries):
    """The predictions of `dense_ridge` on [0, 1], at any length."""
    design, at_queries = (np.array([series_features(p) for p in z[:, 0]]) for z in (x, queries))
    matrix = design.T @ design + len(x) * REGULARIZATION * np.eye(design.shape[1])
    return at_queries @ np.linalg.solve(matrix, design.T @ y)


def dense_ridge(x, y, regularization=REGULARIZATION):
    return KernelRidge(alpha=len(x) * regularization, kernel="rbf", gamma=GAMMA).fit(x, y)


def nystroem_ridge(x, y, rank):
    features = Nystroem(gamma=GAMMA, n_components=rank, random_state=0)
    ridge = Ridge(alpha=len(x) * REGULARIZATION, fit_intercept=False)
    return make_pipeline(features, ridge).fit(x, y)


def kooplearn_ridge(path, rank):
    """Regression of the next state on so many Nyström centres."""
    from kooplearn.kernel import NystroemKernelRidge

    settings = {"kernel": "rbf", "gamma": GAMMA, "alpha": REGULARIZATION, "random_state": 0}
    model = NystroemKernelRidge(reduced_rank=False, n_centers=rank, **settings)
    # Its plain predictions are far off on this chain. With the successors as observable they fit.
    model.fit(path, np.roll(path, -1, axis=0))
    return SimpleNamespace(predict=partial(model.predict, observable=True))


def expansion_values(centers, coefficients, queries, lengthscale=LENGTHSCALE):
    squared = ((queries[:, None] - centers[None]) ** 2).sum(axis=-1)
    return np.exp(-squared / (2 * lengthscale**2)) @ coefficients


def largest_gap(values, reference):
    return float(np.abs(np.asarray(values) - np.asarray(reference)).max())
