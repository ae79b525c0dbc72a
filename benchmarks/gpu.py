"""The main loops on whatever device JAX has, in both precisions, each checked against NumPy."""

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact, LowRank, Nystrom

from . import peers
from .harness import print_table, print_target, time_once

KERNEL = mk.kernels.Gaussian(peers.LENGTHSCALE)
LARGEST_GAP = {"float64": 1e-5, "float32": 5e-3}
GRID = np.linspace(0, 1, 101)[:, None]


class Case(NamedTuple):
    """`run` is timed. `answer` turns its result into numbers that should equal `expected()`."""

    run: Callable
    answer: Callable
    expected: Callable


transitions = cache(peers.transitions)


def samples(dtype, *size):
    return [array.astype(dtype) for array in transitions(*size)]


def queries(dimension):
    return transitions(100, dimension, 1)[0]


def sgd(solver=None, kernel=KERNEL):
    return mk.KernelSGD(kernel, mk.PowerDecay(0.9, 0.5), mk.PowerDecay(0.01, 0.5), solver=solver)


def ridge(solver=None):
    return mk.KernelRidge(KERNEL, peers.REGULARIZATION, solver=solver)


def fit(learner, size, dimension, reference, dtype):
    x, y = samples(dtype, size, dimension)
    return Case(
        lambda: learner.fit(x, y),
        lambda model: model.predict(queries(dimension)),
        lambda: reference(*transitions(size, dimension), queries(dimension)),
    )


def traced_fit(learner, size, dimension, reference, dtype):
    compiled, data = jax.jit(learner.fit), jax.device_put(samples(dtype, size, dimension))
    return fit(learner, size, dimension, reference, dtype)._replace(run=lambda: compiled(*data))


def approximate_fit(dtype, size=10**6):
    """The normal equations of the model's own landmarks, in NumPy, leave next to nothing."""
    x, y = samples(dtype, size, 8)
    learner = ridge(Nystrom(rank=1024))

    def imbalance(model):
        landmark = np.asarray(model.expansion.centers, float)[:1]
        residuals = y - np.asarray(model.predict(x), float)
        pull = peers.expansion_values(x, residuals, landmark) / size
        return pull - peers.REGULARIZATION * np.asarray(model.predict(landmark))

    return Case(lambda: learner.fit(x, y, throw=False), imbalance, lambda: 0)


def by_loop(x, y, at):
    return peers.expansion_values(x, peers.sgd_loop(x, y, peers.LENGTHSCALE), at)


def by_series(x, y, at):
    return peers.series_sgd(x, y, at[:, 0])


def by_dense_solve(x, y, at):
    return peers.dense_ridge(x, y).predict(at)


def by_many_features(x, y, at):
    return peers.nystroem_ridge(x, y, 200).predict(at)


def many_seeds(learner, num_seeds, size, reference, dtype):
    """Stretches of one long path stand for the seeds. The first and the last are checked."""
    x, y = (a.reshape(num_seeds, size, *a.shape[1:]) for a in transitions(num_seeds * size, 1))
    on_device = jax.device_put((x.astype(dtype), y.astype(dtype)))
    fits = jax.jit(jax.vmap(lambda x, y: learner.fit(x, y, throw=False).predict(GRID)))
    return Case(
        lambda: fits(*on_device),
        lambda values: np.asarray(values)[[0, -1]],
        lambda: [reference(x[seed], y[seed], GRID) for seed in (0, -1)],
    )


def gradient(dtype, size=2000, step=1e-5):
    """Of the leave-one-out error in the lengthscale, as a share of a finite difference."""
    x, y = transitions(size, 4)
    squares = ((x[:, None] - x[None]) ** 2).sum(axis=-1)

    def by_numpy(lengthscale):
        gram = np.exp(-squares / (2 * lengthscale**2))
        inverse = np.linalg.inv(gram + (size - 1) * peers.REGULARIZATION * np.eye(size))
        return np.mean((inverse @ y / np.diag(inverse)) ** 2)

    def loss(lengthscale, x, y):
        learner = mk.KernelRidge(mk.kernels.Gaussian(lengthscale), peers.REGULARIZATION)
        return mk.objectives.leave_one_out(learner, x, y)

    slope = (by_numpy(0.5 + step) - by_numpy(0.5 - step)) / (2 * step)
    differentiate, data = jax.jit(jax.grad(loss)), samples(dtype, size, 4)
    return Case(lambda: differentiate(dtype(0.5), *data), lambda found: found / slope, lambda: 1)


def simulation(num_paths, length, dtype):
    """The noise that the paths imply is uniform, so none of it lies outside [0, 1]."""
    chain = mk.Chain(lambda x, u: 0.7 * jax.numpy.sin(3 * x) + 0.3 * u)
    keys = jax.random.split(jax.random.key(0), num_paths)
    walk = jax.jit(jax.vmap(lambda key: mk.simulate(key, chain, dtype(0.5), length)))

    def range_of_noise(paths):
        paths = np.asarray(paths, float)
        noise = (paths[:, 1:] - 0.7 * np.sin(3 * paths[:, :-1])) / 0.3
        return [min(noise.min(), 0), max(noise.max(), 1)]

    return Case(lambda: walk(keys), range_of_noise, lambda: [0, 1])


CASES = {
    "ridge, 10⁶, d = 1": (fit, ridge(), 10**6, 1, peers.series_ridge),
    "ridge, 10⁶, d = 2": (fit, ridge(), 10**6, 2, by_many_features),
    "ridge under jit, 10⁶, d = 1": (traced_fit, ridge(), 10**6, 1, peers.series_ridge),
    "Nyström ridge, 10⁶, d = 8, rank 1,024": (approximate_fit,),
    "dense ridge, 8,000, d = 8": (fit, ridge(Exact()), 8000, 8, by_dense_solve),
    "conjugate gradients, 8,000, d = 8": (fit, ridge(ConjugateGradient()), 8000, 8, by_dense_solve),
    "exact SGD, 20,000, d = 8": (fit, sgd(Exact()), 20_000, 8, by_loop),
    "SGD, 10⁶, d = 1": (fit, sgd(), 10**6, 1, by_series),
    "1,000 seeds of SGD, 10,000 each": (many_seeds, sgd(LowRank(16)), 1000, 10_000, by_series),
    "1,000 seeds of dense ridge, 200 each": (many_seeds, ridge(Exact()), 1000, 200, by_dense_solve),
    "gradient of leave-one-out, 2,000": (gradient,),
    "one path of 10⁶ steps": (simulation, 1, 10**6),
    "10,000 paths of 10,000 steps": (simulation, 10_000, 10_000),
}


def measure(name, make, *settings):
    row, expected = {"": name}, None
    for dtype in np.float64, np.float32:
        with jax.enable_x64(dtype is np.float64):
            case = make(*settings, dtype)
            first, result = time_once(case.run)
            warm = min(time_once(case.run)[0] for _ in range(1 if first > 5 else 3))
            expected = case.expected() if expected is None else expected
            gap = peers.largest_gap(case.answer(result), expected)
        label = dtype.__name__
        row |= {f"{label} first (s)": first, f"{label} warm (s)": warm, f"{label} gap": gap}
    print(f"{name}: done", file=sys.stderr, flush=True)
    return row


def main():
    device = jax.devices()[0]
    rows = [measure(name, *case) for name, case in CASES.items()]
    print_table(f"{device.device_kind}, JAX {jax.__version__}", rows)
    wrong = False
    for dtype, most in LARGEST_GAP.items():
        gaps = np.array([row[f"{dtype} gap"] for row in rows])
        is_right = bool((gaps <= most).all())
        print_target(f"{dtype} gaps of at most {most:g}", f"{gaps.max():.1e}", is_right)
        wrong |= not is_right
    sys.exit(wrong)


if __name__ == "__main__":
    main()
