"""The default solver under `jit` and `vmap`, beside the same fit called eagerly."""

import jax
import numpy as np

import jaxmk as mk

from . import peers
from .harness import apart, baseline, print_table, print_target, race

KERNEL = mk.kernels.Gaussian(0.5)
LEARNERS = {"ridge": mk.KernelRidge(KERNEL, 1e-5), "SGD": mk.KernelSGD(KERNEL)}


def against_eager(name, num_seeds):
    learner, queries = LEARNERS[name], peers.sine_transitions(200, 1, seed=99)[0]
    seeds = [peers.sine_transitions(200_000, 1, seed) for seed in range(num_seeds)]
    batched = (lambda function: function) if num_seeds == 1 else jax.vmap
    data = jax.device_put(
        seeds[0] if num_seeds == 1 else list(map(np.stack, zip(*seeds, strict=True)))
    )
    traced = jax.jit(batched(learner.fit))
    times = race(
        {"eager": lambda: [learner.fit(*seed) for seed in seeds], "jit": lambda: traced(*data)}, 5
    )
    found = batched(lambda model: model.predict(queries))(times["jit"].result)
    return {
        "": name,
        "seeds": num_seeds,
        "eager (s)": times["eager"].warm,
        "jit, first (s)": times["jit"].first,
        "jit, warm (s)": times["jit"].warm,
        "ratio": times["jit"].warm / times["eager"].warm,
        "gap": peers.largest_gap(
            found, [model.predict(queries) for model in times["eager"].result]
        ),
    }


def without_landmarks():
    jax.config.update("jax_enable_x64", True)
    x, y = peers.sine_transitions(5000, 8)
    fits = {name: jax.jit(learner.fit) for name, learner in LEARNERS.items()}
    times = race({name: lambda fit=fit: fit(x, y) for name, fit in fits.items()}, 7)
    return {name: [t.first, t.warm, t.result.predict(x[:50]).tolist()] for name, t in times.items()}


def main():
    jax.config.update("jax_enable_x64", True)
    rows = [against_eager(name, num_seeds) for name in LEARNERS for num_seeds in (1, 8)]
    print_table("200,000 samples, d = 1", rows)
    ratio, gap = (max(row[key] for row in rows) for key in ("ratio", "gap"))
    print_target(
        "3× the eager time, equal to 1e-6", f"{ratio:.1f}×, {gap:.0e}", ratio <= 3 and gap <= 1e-6
    )
    if baseline():
        ours, theirs = (
            apart("benchmarks.traced", without_landmarks, library=each)
            for each in (None, baseline())
        )
        for name, (first, warm, values) in ours.items():
            old_first, old_warm, expected = theirs[name]
            figures = (
                f"{warm:.3f} s against {old_warm:.3f} s (first {first:.1f} against {old_first:.1f})"
            )
            gap = peers.largest_gap(values, expected)
            print_target(
                f"{name}, 5,000 samples in d = 8: at most 15% slower",
                f"{figures}, gap {gap:.0e}",
                warm <= 1.15 * old_warm and gap < 1e-9,
            )


if __name__ == "__main__":
    main()
