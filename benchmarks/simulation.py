"""Simulating a finite chain, beside QuantEcon's Numba loop."""

import jax
import numpy as np
import quantecon

import jaxmk as mk

from .harness import print_table, print_target, race

NUM_STEPS = 10**6


def misfit(paths, matrix):
    """Pearson's statistic for the transitions, per degree of freedom: near 1 if they are right."""
    paths, size = np.atleast_2d(paths), len(matrix)
    moves = (paths[:, :-1] * size + paths[:, 1:]).ravel()
    counts = np.bincount(moves, minlength=size**2).reshape(size, size)
    expected = counts.sum(axis=1, keepdims=True) * matrix
    possible = expected > 0
    freedom = possible.sum() - possible.any(axis=1).sum()
    return float(((counts - expected)[possible] ** 2 / expected[possible]).sum() / freedom)


def compare(num_states, num_paths):
    weights = np.random.default_rng(0).uniform(0.1, 1, (num_states, num_states))
    matrix = weights / weights.sum(axis=1, keepdims=True)
    ours, theirs = mk.FiniteChain(matrix), quantecon.MarkovChain(matrix)
    length, keys = NUM_STEPS // num_paths, jax.random.split(jax.random.key(0), num_paths)
    key, many = keys[0], jax.jit(jax.vmap(lambda key: mk.simulate(key, ours, 0, length)))
    timings = race(
        {
            "jaxmk": lambda: many(keys) if num_paths > 1 else mk.simulate(key, ours, 0, length),
            "QuantEcon": lambda: theirs.simulate_indices(
                length + 1, init=0, num_reps=num_paths, random_state=np.random.default_rng(0)
            ),
        },
        repeats=7,
    )
    return [
        {
            "states": num_states,
            "paths": num_paths,
            "library": name,
            "first call (s)": timing.first,
            "warm (ms)": 1000 * timing.warm,
            "speed-up": timings["QuantEcon"].warm / timing.warm,
            "misfit": misfit(np.asarray(timing.result), matrix),
        }
        for name, timing in timings.items()
    ]


def main():
    jax.config.update("jax_enable_x64", True)
    rows = [row for case in [(200, 1), (200, 100), (5, 1), (2000, 1)] for row in compare(*case)]
    print_table(f"Simulating {NUM_STEPS:,} steps of a finite chain", rows)
    speed_up = rows[0]["speed-up"]
    print_target(
        "a 200-state chain at least as fast as QuantEcon", f"{speed_up:.2f}x", speed_up >= 1
    )


if __name__ == "__main__":
    main()
