"""Small calls: a first fit, and a stream of single samples beside river's."""

import time

import jax

import jaxmk as mk

from . import peers
from .harness import apart, baseline, print_table, print_target, time_once

NUM_STEPS = 1000


def first_fit():
    jax.config.update("jax_enable_x64", True)
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event)
    )
    x, y = peers.sine_transitions(2000, 1)
    ridge = mk.KernelRidge(mk.kernels.Gaussian(0.5), 1e-5)
    jax.devices()
    seconds, _ = time_once(lambda: ridge.fit(x, y).predict(x[:100]))
    return seconds, compilations.count("/jax/core/compile/backend_compile_duration")


def per_step(step, state, x, y):
    """The seconds for one prediction and one update, in the fastest of five stretches."""
    times = []
    for start in range(0, 5 * NUM_STEPS, NUM_STEPS):
        began = time.perf_counter()
        for t in range(start, start + NUM_STEPS):
            state = step(state, x[t : t + 1], y[t : t + 1])
        times.append((time.perf_counter() - began) / NUM_STEPS)
    return min(times)


def stream():
    jax.config.update("jax_enable_x64", True)
    x, y = peers.sine_transitions(20_000, 1)

    def step(model, x, y):
        prediction, model = model.predict_then_update(x, y)
        prediction.block_until_ready()
        return model

    model = mk.KernelSGD(mk.kernels.Gaussian(0.5)).fit(x, y)
    return per_step(step, model, x, y), int(model.rank)


def river_stream(rank):
    from river import feature_extraction, linear_model

    def step(model, x, y):
        features = {"x": float(x[0, 0])}
        model.predict_one(features)
        model.learn_one(features, float(y[0]))
        return model

    model = (
        feature_extraction.RBFSampler(peers.GAMMA, rank, seed=0) | linear_model.LinearRegression()
    )
    return per_step(step, model, *peers.sine_transitions(20_000, 1))


def measure(label, library):
    seconds, programs = min(apart("benchmarks.small", first_fit, library=library) for _ in range(3))
    step, rank = apart("benchmarks.small", stream, library=library)
    return {
        "": label,
        "first fit (s)": seconds,
        "programs": programs,
        "one sample (µs)": 1e6 * step,
        "rank": rank,
    }


def main():
    rows = [measure("jaxmk", None)] + ([measure("the baseline", baseline())] if baseline() else [])
    print_table(
        "A first ridge fit and prediction on 2,000 samples; SGD's predict_then_update", rows
    )
    print(f"river, with as many features: {1e6 * river_stream(rows[0]['rank']):.0f} µs")
    if baseline():
        for key, most in ("first fit (s)", 1), ("one sample (µs)", 0.4):
            share = rows[0][key] / rows[1][key]
            print_target(f"{key}: {most} of the baseline's", f"{share:.2f}", share <= most)


if __name__ == "__main__":
    main()
