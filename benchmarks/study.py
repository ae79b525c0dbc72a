"""A study of 1,000 seeds and 10,000 steps, beside a Numba loop over seeds on the same cores."""

import os
from pathlib import Path

import jax
import numba
import numpy as np

import jaxmk as mk

from .harness import apart, peak_gigabytes, print_table, print_target, time_once

NUM_SEEDS, NUM_STEPS, LENGTHSCALE = 1000, 10_000, 0.5
NUM_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@numba.njit(parallel=True, fastmath=True)
def numba_risks(xs, ys, nodes, weights):
    risks = np.zeros(len(xs))
    for seed in numba.prange(len(xs)):
        x, y, coefficients = xs[seed], ys[seed], np.zeros(NUM_STEPS)
        for t in range(NUM_STEPS):
            step, prediction = 0.9 / np.sqrt(t + 1), 0.0
            shrink = 1 - step * 0.01 / np.sqrt(t + 1)
            for i in range(t):
                prediction += coefficients[i] * np.exp(-0.5 * ((x[i] - x[t]) / LENGTHSCALE) ** 2)
                coefficients[i] *= shrink
            coefficients[t] = step * (y[t] - prediction)
        for j in range(len(nodes)):
            value = (coefficients * np.exp(-0.5 * ((x - nodes[j]) / LENGTHSCALE) ** 2)).sum()
            risks[seed] += weights[j] * (value - 0.3 * nodes[j]) ** 2
    return risks


def time_study(num_seeds, repeats):
    """In a process of its own, so that the peak memory is this study's."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", NUM_CORES)
    schedules = mk.PowerDecay(0.9, 0.5), mk.PowerDecay(0.01, 0.5)
    study = mk.studies.Study(
        {"bilinear": mk.studies.Source(mk.catalog.Bilinear(), start=1.0)},
        {"sgd": mk.KernelSGD(mk.kernels.Gaussian(LENGTHSCALE), *schedules)},
        sample_sizes=[NUM_STEPS],
        seeds=num_seeds,
        bounds=False,
    )
    first, results = time_once(lambda: mk.studies.run(study))
    peak = 1e3 * peak_gigabytes()
    warm = min((time_once(lambda: mk.studies.run(study))[0] for _ in range(repeats)), default=None)
    return first, warm, peak, results.runs["excess_risk"].tolist()


def in_fresh_process(*arguments):
    return apart(
        "benchmarks.study", time_study, *arguments, library=str(Path(mk.__file__).parents[1])
    )


def time_numba(num_seeds):
    """On the very samples of the study's first seeds. Drawing them is not counted against it."""
    jax.config.update("jax_enable_x64", True)
    chain = mk.catalog.Bilinear()
    keys = [jax.random.split(jax.random.fold_in(jax.random.key(0), i))[0] for i in range(num_seeds)]
    xs, ys = np.stack([mk.sampling.trajectory(key, chain, 1.0, NUM_STEPS) for key in keys], axis=1)
    quadrature = [np.array(part) for part in chain.stationary_quadrature()]
    numba_risks(xs[:0], ys[:0], *quadrature)
    return min(
        (time_once(lambda: numba_risks(xs, ys, *quadrature)) for _ in range(2)), key=lambda r: r[0]
    )


def main():
    first, warm, peak, risks = in_fresh_process(NUM_SEEDS, 2)
    *_, larger_peak, _ = in_fresh_process(10 * NUM_SEEDS, 0)
    timed_seeds = 2 * NUM_CORES
    seconds, exact = time_numba(timed_seeds)
    extrapolated = seconds * NUM_SEEDS / timed_seeds
    print_table(
        f"{NUM_SEEDS:,} seeds of {NUM_STEPS:,} online steps, on {NUM_CORES} cores",
        [
            {
                "jaxmk, first run (s)": first,
                "jaxmk, compiled (s)": warm,
                f"Numba, scaled up from {timed_seeds} seeds (s)": extrapolated,
                "largest relative difference in risk": float(
                    abs(risks[:timed_seeds] / exact - 1).max()
                ),
                "peak memory (MB)": round(peak),
                "with 10 times the seeds (MB)": round(larger_peak),
            }
        ],
    )
    speed_up, growth = extrapolated / warm, larger_peak / peak
    print_target("at least 100x a Numba loop over seeds", f"{speed_up:.0f}x", speed_up >= 100)
    print_target("flat memory at 10 times the seeds (within 15%)", f"{growth:.2f}x", growth < 1.15)


if __name__ == "__main__":
    main()
