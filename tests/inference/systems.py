"""Chains with a known conditional mean, and ridge in plain NumPy."""

import numpy as np


def wells(x):
    return 0.6 * np.tanh(4 * x), 0.4


def hetero(x):
    return 0.5 * np.sin(3 * x + 1), 0.05 + 0.45 * np.cos(1.5 * x - 0.5) ** 2


def pairs(system, size, num_runs=1, seed=0):
    """Inputs, targets and conditional means, with one run in each row."""
    noise = np.random.default_rng(seed).uniform(-1, 1, (size, num_runs))
    path = np.zeros((size + 1, num_runs))
    for t, shock in enumerate(noise):
        mean, scale = system(path[t])
        path[t + 1] = mean + scale * shock
    return path[:-1].T, path[1:].T, system(path[:-1].T)[0]


def gaussian(x, z, lengthscale=0.3):
    return np.exp(-0.5 * (np.subtract.outer(x, z) / lengthscale) ** 2)


def smoother(gram, cross, penalty):
    """The matrix that takes targets to predictions."""
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), cross.T).T


def left_out_errors(gram, y, penalty):
    hat = smoother(gram, gram, penalty)
    return (y - hat @ y) / (1 - np.diag(hat))


def best_penalty(gram, y):
    def score(penalty):
        hat = smoother(gram, gram, penalty)
        return np.sum((y - hat @ y) ** 2) / (1 - np.trace(hat) / len(y)) ** 2

    return min(np.logspace(-3, 2, 11), key=score)


def violated(result):
    return " ".join(each.statement for each in result.hypotheses if each.status == "violated")
