"""Kernel ridge with default settings, against scikit-learn and kooplearn."""

import jax
import numpy as np

import jaxmk as mk

from . import peers
from .harness import peak_gigabytes, print_table, print_target, race

KERNEL = mk.kernels.Gaussian(peers.LENGTHSCALE)


def fit(x, y, regularization=peers.REGULARIZATION, solver=None):
    return mk.KernelRidge(KERNEL, regularization, solver=solver).fit(x, y)


def report(title, times, queries, expected):
    """Print each contender against the first, and return the speed-ups and the gaps."""
    baseline, results = next(iter(times.values())).warm, {}
    for name, timing in times.items():
        predictions = np.asarray(timing.result.predict(queries)).reshape(len(queries), -1)[:, 0]
        results[name] = {
            "": name,
            "first (s)": timing.first,
            "warm (s)": timing.warm,
            "speed-up": baseline / timing.warm,
            "gap": peers.largest_gap(predictions, expected),
        }
    print_table(title, list(results.values()))
    return results["jaxmk"]["speed-up"], results["jaxmk"]["gap"]


def a_million():
    x, y = peers.transitions(10**6, 1)
    rank, gigabytes = int(fit(x, y).rank), peak_gigabytes()
    jax.clear_caches()
    contenders = {
        "Nystroem + Ridge": lambda: peers.nystroem_ridge(x, y, rank),
        "jaxmk": lambda: fit(x, y),
    }
    times, queries = race(contenders, repeats=7), np.linspace(0, 1, 101)[:, None]
    speed_up, _ = report(
        f"Ridge, 10⁶ samples, d = 1, rank {rank}", times, queries, peers.series_ridge(x, y, queries)
    )
    print_target("2.5× Nystroem + Ridge", f"{speed_up:.1f}×", speed_up >= 2.5)
    print_target("under 1 GB", f"{gigabytes:.2f} GB for the whole process", gigabytes < 1)


def low_rank(dimension, target):
    path = peers.noisy_map_path(8000, dimension)
    x, y, queries = path[:-1], path[1:, 0], peers.transitions(200, dimension, seed=1)[0]
    rank = int(fit(x, y).rank)
    jax.clear_caches()
    contenders = {
        "scikit-learn": lambda: peers.dense_ridge(x, y),
        "kooplearn, same rank": lambda: peers.kooplearn_ridge(path, rank),
        "jaxmk": lambda: fit(x, y),
    }
    times = race(contenders, repeats=2)
    expected = times["scikit-learn"].result.predict(queries)
    speed_up, gap = report(
        f"Ridge, 8,000 samples, d = {dimension}, rank {rank}", times, queries, expected
    )
    met = speed_up >= target and gap <= 1e-6
    print_target(f"{target}× scikit-learn, equal to 1e-6", f"{speed_up:.0f}×, gap {gap:.0e}", met)


def dense(regularization):
    (x, y), queries = peers.transitions(8000, 8), peers.transitions(200, 8, seed=1)[0]
    contenders = {
        "scikit-learn": lambda: peers.dense_ridge(x, y, regularization),
        "jaxmk": lambda: fit(x, y, regularization),
        "jaxmk, Exact": lambda: fit(x, y, regularization, mk.solvers.Exact()),
    }
    times = race(contenders, repeats=2)
    expected = times["scikit-learn"].result.predict(queries)
    speed_up, gap = report(
        f"Ridge, 8,000 samples, d = 8, λ = {regularization}", times, queries, expected
    )
    print_target("1.5× scikit-learn", f"{speed_up:.2f}×, gap {gap:.0e}", speed_up >= 1.5)
    overhead = times["jaxmk"].warm / times["jaxmk, Exact"].warm - 1
    print_target("giving up costs at most 15%", f"{overhead:.0%}", overhead <= 0.15)


def main():
    a_million()
    low_rank(1, target=100)
    low_rank(2, target=20)
    dense(1e-3)
    dense(1e-8)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
