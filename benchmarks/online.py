"""Kernel SGD, exact and in landmarks, against a Numba loop and river."""

import jax
import numpy as np
from river import feature_extraction, linear_model

import jaxmk as mk

from .harness import print_table, print_target, race, scratch_bytes, time_once
from .peers import (
    GAMMA,
    LENGTHSCALE,
    expansion_values,
    largest_gap,
    series_sgd,
    sgd_loop,
    transitions,
)


def learner(solver=None):
    schedules = mk.PowerDecay(0.9, 0.5), mk.PowerDecay(0.01, 0.5)
    return mk.KernelSGD(mk.kernels.Gaussian(LENGTHSCALE), *schedules, solver=solver)


def scratch(solver, x, y):
    return scratch_bytes(lambda x, y: learner(solver).fit(x, y, throw=False), x, y)


def against_numba(dimension, target):
    x, y = transitions(20_000, dimension)
    queries = transitions(100, dimension, seed=1)[0]
    times = race(
        {
            "Numba loop": lambda: sgd_loop(x, y, LENGTHSCALE),
            "Exact": lambda: learner(mk.solvers.Exact()).fit(x, y),
            "Auto": lambda: learner().fit(x, y),
        }
    )
    loop = times.pop("Numba loop")
    expected = expansion_values(x, loop.result, queries)
    rows = [("Numba loop", loop, 0.0)] + [
        (
            f"{name} → {type(t.result.solver).__name__}",
            t,
            largest_gap(t.result.predict(queries), expected),
        )
        for name, t in times.items()
    ]
    print_table(
        f"SGD, 20,000 samples, d = {dimension}",
        [
            {
                "": name,
                "first (s)": t.first,
                "warm (s)": t.warm,
                "speed-up": loop.warm / t.warm,
                "gap": gap,
            }
            for name, t, gap in rows
        ],
    )
    speed_up = loop.warm / times["Exact"].warm
    megabytes = scratch(mk.solvers.Exact(), x, y) / 1e6
    print_target(
        f"exact at {target}× Numba", f"{speed_up:.1f}× in {megabytes:.1f} MB", speed_up >= target
    )
    if times["Auto"].result.solver == mk.solvers.Exact():
        overhead = times["Auto"].warm / times["Exact"].warm - 1
        print_target("giving up costs at most 15%", f"{overhead:.0%}", overhead <= 0.15)
    return loop.warm


def river_learner(x, y, num_features):
    """river's route to a kernel: random Fourier features and linear SGD."""
    sampler = feature_extraction.RBFSampler(GAMMA, num_features, seed=0)
    model = sampler | linear_model.LinearRegression()
    for value, target in zip(x[:, 0].tolist(), y.tolist(), strict=True):
        model.learn_one({"x": value}, target)


def a_million(numba_seconds):
    x, y = transitions(10**7, 1)
    sizes = {f"{size:,}": size for size in (10**5, 10**6, 10**7)}
    times = race({name: lambda n=n: learner().fit(x[:n], y[:n]) for name, n in sizes.items()})
    queries = np.linspace(0, 1, 101)
    exact = {name: series_sgd(x[:n], y[:n], queries) for name, n in sizes.items()}
    rows = [
        {
            "samples": name,
            "first (s)": t.first,
            "warm (s)": t.warm,
            "rank": int(t.result.rank),
            "kernel error": float(t.result.kernel_error),
            "gap": largest_gap(t.result.predict(queries), exact[name]),
            "scratch (MB)": scratch(t.result.solver, x[: sizes[name]], y[: sizes[name]]) / 1e6,
        }
        for name, t in times.items()
    ]
    print_table("SGD with the default solver, d = 1", rows)
    seconds = rows[1]["warm (s)"]
    print_target(
        "10⁶ samples in less than Numba's 20,000",
        f"{seconds:.3f} s against {numba_seconds:.2f} s",
        seconds < numba_seconds,
    )
    rate = 20_000 / time_once(lambda: river_learner(x[:20_000], y[:20_000], rows[1]["rank"]))[0]
    ratio = 1e6 / seconds / rate
    print_target(
        "50× river at as many features", f"{ratio:.0f}× ({rate:,.0f} a second)", ratio >= 50
    )
    growth = {key: rows[2][key] / rows[1][key] for key in ("warm (s)", "scratch (MB)")}
    print_target(
        "ten times the samples in at most 12× the time and no more scratch",
        f"{growth['warm (s)']:.1f}× the time, {growth['scratch (MB)']:.2f}× the scratch",
        growth["warm (s)"] <= 12 and growth["scratch (MB)"] <= 1.001,
    )


def main():
    numba_seconds = against_numba(1, target=6)
    against_numba(8, target=5)
    a_million(numba_seconds)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
