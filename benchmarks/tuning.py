"""Tuning by gradient against a grid, random draws and the rate-optimal schedule.

Name parts to run only those: `python -m benchmarks.tuning grid random schedule`.
"""

import sys
import warnings
from functools import partial

import equinox as eqx
import jax
import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

import jaxmk as mk

from .harness import print_table, print_target, time_once

SCHEDULES = ["step_size", "regularization"]


def chain_samples(num_samples, lags, seed):
    """Next-state pairs of a noisy map, in units of their standard deviation."""
    chain = mk.catalog.NoisyLogistic()
    path = np.asarray(mk.simulate(jax.random.key(seed), chain, 0.3, num_samples + lags - 1))
    x, y = mk.sampling.transitions((path - path.mean()) / path.std(), lags)
    return np.reshape(x, (num_samples, lags)), np.asarray(y)


def ridge_row(lags):
    x, y = chain_samples(12_000, lags, seed=0)
    (x, x_test), (y, y_test) = np.split(x, [2000]), np.split(y, [2000])
    lengthscales, regularizations = np.geomspace(0.1, 10, 12), np.geomspace(1e-8, 1e-1, 12)
    grid = {"gamma": 0.5 / lengthscales**2, "alpha": len(x) * regularizations}
    search = GridSearchCV(
        KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error", n_jobs=-1
    )

    def tune_and_fit():
        result = mk.tune(mk.KernelRidge(mk.kernels.Gaussian()), x, y)
        return result, result.learner.fit(x, y)

    jax.clear_caches()
    cold, (result, model) = time_once(tune_and_fit)
    warm, _ = time_once(tune_and_fit)
    peer, _ = time_once(lambda: search.fit(x, y))
    ours, theirs = (mse(each, x_test, y_test) for each in (model, search))
    return {
        "d": lags,
        "solver": type(result.solver).__name__,
        "evaluations": result.num_evaluations,
        "tune, compiling (s)": cold,
        "tune, compiled (s)": warm,
        "GridSearchCV (s)": peer,
        "sooner": peer / cold,
        "test error over the grid's": f"{ours / theirs:.4f}",
    }


def mse(model, x, y):
    return float(np.mean((np.asarray(model.predict(x)) - y) ** 2))


def against_a_grid():
    rows = [ridge_row(lags) for lags in (1, 4)]
    print_table("Ridge, n = 2,000: tuning and refitting, against a 12 × 12 grid of 5 folds", rows)
    for row in rows:
        error = float(row["test error over the grid's"])
        print_target(
            f"d = {row['d']}: within 1% of the grid's test error, 10× sooner with compilation",
            f"{error:.4f} of its error, {row['sooner']:.1f}× sooner",
            error <= 1.01 and row["sooner"] >= 10,
        )


def random_schedules(sgd, num_draws):
    """Stable schedules: log-uniform initial values and uniform powers."""
    random = np.random.default_rng(0)
    for _ in range(num_draws):
        regularization = mk.PowerDecay(10 ** random.uniform(-6, 0), random.uniform())
        step = 10 ** random.uniform(-2, 0) / (1 + regularization.initial)
        step_size = mk.PowerDecay(step, random.uniform())
        yield mk.KernelSGD(sgd.kernel, step_size, regularization, solver=sgd.solver)


def sgd_rows(num_samples, lags):
    x, y = chain_samples(num_samples, lags, seed=1)
    sgd = mk.KernelSGD(mk.kernels.Gaussian(), mk.PowerDecay(0.9, 0.5))
    score = eqx.filter_jit(mk.objectives.prequential)

    def draw():
        data = jax.device_put((x, y))
        return min(float(score(s, *data)) for s in random_schedules(sgd.resolve_solver(x), 200))

    rows = []
    calls = {"tune": lambda: mk.tune(sgd, x, y, trainable=SCHEDULES).loss, "200 draws": draw}
    for name, call in calls.items():
        jax.clear_caches()
        (cold, loss), (warm, _) = time_once(call), time_once(call)
        solver = type(sgd.resolve_solver(x).solver).__name__
        setting = {"steps": num_samples, "d": lags, "solver": solver, "search": name}
        rows.append(setting | {"loss": f"{loss:.6f}", "compiling (s)": cold, "compiled (s)": warm})
    return rows


def against_random_draws():
    pairs = [sgd_rows(100_000, lags=1), sgd_rows(5000, lags=4)]
    print_table("SGD's four schedule parameters", [row for pair in pairs for row in pair])
    for ours, draws in pairs:
        for timing in ("compiling (s)", "compiled (s)"):
            print_target(
                f"d = {ours['d']}, {timing[:-4]}: a lower loss than 200 draws in less time",
                f"{ours['loss']} in {ours[timing]:.2f} s, {draws['loss']} in {draws[timing]:.2f} s",
                float(ours["loss"]) < float(draws["loss"]) and ours[timing] < draws[timing],
            )


def against_the_rate_optimal_schedule():
    chain, start = mk.catalog.FiveState(), mk.bounds.rate_optimal_sgd(mk.kernels.Gaussian(1.0))
    risk = partial(mk.objectives.expected_risk, problem=chain, num_samples=10_000, start=1)
    learners = {"rate-optimal": (0.0, start)}
    for name, inside in (("tuned", False), ("tuned in the theorem's region", True)):
        options = {"objective": risk, "trainable": SCHEDULES, "theorem_region": inside}
        learners[name] = time_once(lambda options=options: mk.tune(start, **options).learner)
    rows = [
        {
            "schedule": name,
            "first step": sgd.step_size.initial,
            "its power": sgd.step_size.power,
            "first regularization": sgd.regularization.initial,
            "its power ": sgd.regularization.power,
            "root mean squared error": float(risk(sgd)) ** 0.5,
            "tuning (s)": seconds,
        }
        for name, (seconds, sgd) in learners.items()
    ]
    print_table("The five-state chain after 10,000 samples, by the exact expected error", rows)
    ratio = rows[1]["root mean squared error"] / rows[0]["root mean squared error"]
    print_target("at most a fifth of the rate-optimal error", f"{ratio:.3f}", ratio <= 0.2)


PARTS = {
    "grid": against_a_grid,
    "random": against_random_draws,
    "schedule": against_the_rate_optimal_schedule,
}


def main(parts=()):
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "Tuning ran to a limit")
    for part in parts or PARTS:
        PARTS[part]()


if __name__ == "__main__":
    main(sys.argv[1:])
