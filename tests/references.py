"""Plain NumPy versions of what the learners compute, and data to try them on."""

import numpy as np
from scipy.spatial.distance import cdist


def rows(values):
    values = np.asarray(values, float)
    return values[:, None] if values.ndim == 1 else values


def gaussian_gram(x, z, lengthscale=1.0):
    return np.exp(-cdist(rows(x), rows(z), "sqeuclidean") / (2 * lengthscale**2))


def noisy_path(num_samples, dimension=1, outputs=None, seed=0):
    """Inputs that wander over the unit cube, and noisy smooth targets."""
    random = np.random.default_rng(seed)
    walk = random.random(dimension) + np.cumsum(random.normal(0, 0.2, (num_samples, dimension)), 0)
    x = np.abs(walk % 2 - 1)
    phases = np.arange(outputs or 1)[None]
    y = np.sin(3 * x.sum(axis=1, keepdims=True) + phases)
    y = y + random.normal(0, 0.1, y.shape)
    return x[:, 0] if dimension == 1 else x, y if outputs else y[:, 0]


def sgd_loop(x, y, steps, penalties, queries, lengthscale=1.0, start=None, average=False):
    """The recursion, one sample at a time: its prequential errors and its final predictions."""
    targets, n = rows(y), len(x)
    coefficients, mean = np.zeros_like(targets), np.zeros_like(targets)
    share, mean_share, errors = 1.0, 1.0, np.zeros_like(targets)
    at_x, at_queries = (0 * targets, 0) if start is None else (rows(start(x)), rows(start(queries)))
    for t in range(n):
        similarities = gaussian_gram(x[t : t + 1], x[:t], lengthscale)[0]
        error = targets[t] - similarities @ coefficients[:t] - share * at_x[t]
        mean_error = targets[t] - similarities @ mean[:t] - mean_share * at_x[t]
        errors[t] = mean_error if average else error
        coefficients[:t] *= 1 - steps[t] * penalties[t]
        share *= 1 - steps[t] * penalties[t]
        coefficients[t] = steps[t] * error
        mean += (coefficients - mean) / (t + 1)
        mean_share += (share - mean_share) / (t + 1)
    final, final_share = (mean, mean_share) if average else (coefficients, share)
    predictions = gaussian_gram(queries, x, lengthscale) @ final + final_share * at_queries
    return errors.reshape(np.shape(y)), predictions.reshape(len(queries), *np.shape(y)[1:])


def ridge_solve(x, y, penalty, queries, lengthscale=1.0, weights=None):
    """The minimiser of the weighted squared errors plus penalty times the squared norm."""
    weights = np.ones(len(x)) if weights is None else weights
    matrix = weights[:, None] * gaussian_gram(x, x, lengthscale) + penalty * np.eye(len(x))
    coefficients = np.linalg.solve(matrix, weights[:, None] * rows(y))
    predictions = gaussian_gram(queries, x, lengthscale) @ coefficients
    return predictions.reshape(len(queries), *np.shape(y)[1:])
