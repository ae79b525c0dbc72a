"""What a gradient through a whole online run costs, in time and in scratch memory."""

import jax
import numpy as np

import jaxmk as mk

from .harness import print_table, print_target, race

# The lengthscale, and the initial values and powers of both schedules.
POINT = np.array([0.5, 0.9, 0.5, 0.01, 0.5])


def samples(num_samples, dimension):
    random = np.random.default_rng(0)
    walk = np.cumsum(random.normal(0, 0.2, (num_samples, dimension)), axis=0)
    x = np.abs(walk % 2 - 1)
    return jax.device_put((x, np.sin(3 * x.mean(axis=1)) + random.normal(0, 0.1, num_samples)))


def measure(solver, num_samples, dimension):
    def loss(point, x, y):
        schedules = mk.PowerDecay(point[1], point[2]), mk.PowerDecay(point[3], point[4])
        sgd = mk.KernelSGD(mk.kernels.Gaussian(point[0]), *schedules, solver=solver)
        return mk.objectives.prequential(sgd, x, y)

    data = samples(num_samples, dimension)
    value, both = (
        jax.jit(function).lower(POINT, *data).compile()
        for function in (loss, jax.value_and_grad(loss))
    )
    calls = {"value": lambda: value(POINT, *data), "both": lambda: both(POINT, *data)}
    timings = race(calls, repeats=2)
    step = 1e-4 * POINT
    difference = (value(POINT + step, *data) - value(POINT - step, *data)) / 2
    return {
        "solver": type(solver).__name__,
        "steps": num_samples,
        "d": dimension,
        "value (s)": timings["value"].warm,
        "value and gradient (s)": timings["both"].warm,
        "ratio": timings["both"].warm / timings["value"].warm,
        "scratch (MB)": both.memory_analysis().temp_size_in_bytes / 1e6,
        "against a finite difference": float(
            abs(timings["both"].result[1] @ step / difference - 1)
        ),
    }


def main():
    jax.config.update("jax_enable_x64", True)
    exact = [measure(mk.solvers.Exact(), 20_000, dimension) for dimension in (1, 8)]
    low_rank = [
        measure(mk.solvers.LowRank(max_rank), 1_000_000, dimension)
        for dimension, max_rank in ((1, 16), (2, 128))
    ]
    print_table("Gradient of the prequential error in five hyperparameters", exact + low_rank)
    ratio = max(row["ratio"] for row in exact)
    print_target("20,000 exact steps: at most 4.5× the value's time", f"{ratio:.2f}×", ratio <= 4.5)
    ratio = low_rank[0]["ratio"]
    print_target("rank 16: at most 5× the value's time", f"{ratio:.2f}×", ratio <= 5)
    for name, rows, most in (("20,000 exact", exact, 100), ("10^6 low-rank", low_rank, 1000)):
        scratch = max(row["scratch (MB)"] for row in rows)
        print_target(f"{name} steps: under {most} MB", f"{scratch:.0f} MB", scratch < most)


if __name__ == "__main__":
    main()
