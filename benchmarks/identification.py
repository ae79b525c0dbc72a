"""`mk.identify` with default settings, beside a linear model, SysIdentPy and a Gaussian process.

The folder holds the records of nonlinearbenchmark.org, as tables with the columns u and y. Every
contender chooses its lags on the last quarter of the training record.
"""

import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

import jaxmk as mk

from . import plants
from .harness import apart, peak_gigabytes, print_table, print_target, time_once

# The training file, the rows that set the start, the unit, and each test file with its target.
RECORDS = [
    ("tanks-train", 50, 1, {"tanks-test": 0.45}),
    ("drives-train-1", 10, 1, {"drives-test-1": 0.11}),
    ("drives-train-2", 10, 1, {"drives-test-2": 0.09}),
    ("emps-train", 20, 1e3, {"emps-test": 5}),
    ("silverbox-train", 50, 1e3, {"silverbox-test-multisine": 0.25, "silverbox-test-arrow": 0.75}),
    ("wiener-hammerstein-train", 50, 1e3, {"wiener-hammerstein-test": 1.1}),
]


def rms(errors):
    return float(np.nan_to_num(np.sqrt(np.mean(np.square(errors))), nan=np.inf, posinf=np.inf))


def processor_time(call):
    start, result = time.process_time(), call()
    return time.process_time() - start, result


def windows(y, u, rows, lags):
    back = rows[:, None] - np.arange(lags)
    return np.hstack([y[back - 1].reshape(len(rows), -1), u[back].reshape(len(rows), -1)])


def narx(regress):
    """A contender from a regression on windows. It maps (past, inputs) to a free run."""

    def fit(y, u, lags):
        rows = np.arange(lags, len(y))
        predict = regress(windows(y, u, rows, lags), y[rows])

        def run(past, inputs):
            made = np.concatenate([past, np.zeros((len(inputs) - len(past), past.shape[1]))])
            for row in range(len(past), len(made)):
                made[row] = predict(windows(made, inputs, np.array([row]), lags))
            return made[len(past) :]

        return run

    return fit


def least_squares(x, y):
    weights = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]
    return lambda rows: rows @ weights[:-1] + weights[-1]


def gaussian_process(x, y):
    """Its lengthscales are tuned on 300 rows from two starts, and it is fitted to at most 2,000."""
    center, scale, level = x.mean(axis=0), x.std(axis=0), y.mean(axis=0)
    x, y, size = (x - center) / scale, (y - level) / y.std(axis=0), y.std(axis=0)
    rows = np.random.default_rng(0).permutation(len(x))[:2000]
    starts = [
        1.0 * kernels.RBF(np.full(x.shape[1], length)) + kernels.WhiteKernel(noise, (1e-8, 10))
        for length, noise in ((3.0, 0.01), (1.0, 0.3))
    ]
    fits = [GaussianProcessRegressor(each).fit(x[rows[:300]], y[rows[:300]]) for each in starts]
    kernel = max(fits, key=lambda fit: fit.log_marginal_likelihood_value_).kernel_
    weights = GaussianProcessRegressor(kernel, optimizer=None).fit(x[rows], y[rows]).alpha_
    lengths, weights = kernel.k1.k2.length_scale, kernel.k1.k1.constant_value * np.c_[weights]
    centers = x[rows] / lengths

    def predict(points):  # scikit-learn's own takes a millisecond for each step of a run
        offsets = ((points - center) / scale / lengths)[:, None] - centers
        return level + size * (np.exp(-0.5 * (offsets**2).sum(axis=2)) @ weights)

    return predict


def polynomial(y, u, lags):
    """SysIdentPy's cubic NARX. Its inputs start at lag 1, so they are moved up by a row."""
    model = FROLS(
        xlag=lags,
        ylag=lags,
        basis_function=Polynomial(3),
        estimator=LeastSquares(),
        n_info_values=20,
    )
    model.fit(X=np.roll(u, -1, axis=0)[-10_000:-1], y=y[-10_000:-1])

    def run(past, inputs):
        first = len(past) - model.max_lag
        made = model.predict(X=np.roll(inputs, -1, axis=0)[first:], y=past[first:])
        return made[model.max_lag :]

    return run


def chosen(fit, candidates, y, u):
    """The fit to all rows, with the lags whose run over the last quarter was best."""
    cut = 3 * len(y) // 4
    held = slice(cut, cut + 3000)

    def error(lags):
        run = fit(y[:cut], u[:cut], lags)(y[cut - lags : cut], u[cut - lags : held.stop])
        return rms((run - y[held]) / y.std(axis=0))

    return fit(y, u, min(candidates, key=error))


def linear(y, u, most):
    return chosen(narx(least_squares), [n for n in (1, 2, 3, 4, 6, 10, 20, 40) if n <= most], y, u)


def real_records(folder):
    def read(name):
        table = pd.read_csv(next(Path(folder).rglob(f"{name}.csv*")))
        return table[["y"]].to_numpy(), table[["u"]].to_numpy()

    rows = []
    for name, start, unit, tests in RECORDS:
        y, u = read(name)
        contenders = {
            "linear": lambda y=y, u=u, start=start: linear(y, u, start),
            "SysIdentPy": lambda y=y, u=u: chosen(polynomial, (2, 4), y, u),
            "Gaussian process": lambda y=y, u=u: chosen(narx(gaussian_process), (3, 6), y, u),
            "jaxmk": lambda y=y, u=u: mk.identify(y, u, delay=0).free_run,
        }
        fits = {who: processor_time(fit) for who, fit in contenders.items()}
        for test, target in tests.items():
            y, u = read(test)
            errors = {who: unit * rms(f[1](y[:start], u) - y[start:]) for who, f in fits.items()}
            cells = {who: f"{errors[who]:.3g} ({fits[who][0]:.1f} s)" for who in fits}
            rows.append({"record": test} | cells)
            print_target(f"{test} at most {target}", cells["jaxmk"], errors["jaxmk"] <= target)
    print_table("Free-run error, and the processor time to fit", rows)


def simulated_plants():
    rows = []
    for plant, size, noise in plants.PLANTS:
        random = np.random.default_rng(2)
        (y, u), (truth, pushes) = (map(np.c_.__getitem__, plant(random, n)) for n in (size, 1500))
        seen, later = (c + noise * y.std(axis=0) * random.normal(size=c.shape) for c in (y, truth))
        seconds, chain = processor_time(lambda seen=seen, u=u: mk.identify(seen, u))
        runs = linear(seen, u, size // 10)(later[:50], pushes), chain.free_run(later[:50], pushes)
        peer, own = (rms((run - later[50:]) / y.std(axis=0)) for run in runs)
        errors = {"linear": peer, "jaxmk": own, "noise": noise, "ratio": own / peer}
        rows.append({"plant": plant.__name__, "rows": size, **errors, "CPU seconds": seconds})
    print_table("Simulated plants: free-run error over the outputs' spread", rows)
    ratios = np.array([row["ratio"] for row in rows])
    mean = np.exp(np.log(ratios).mean())
    measured, is_met = (
        f"{mean:.2f}, at most {ratios.max():.2f}",
        mean <= 0.45 and ratios.max() <= 1.35,
    )
    print_target("0.45 of the linear error, and never 1.35", measured, is_met)


def crps(draws, targets):
    size = draws.shape[1]
    weights = (2 * np.arange(size) + 1 - size) / (size * (size - 1))
    spreads = np.einsum("p,npm->nm", weights, np.sort(draws, axis=1))
    return (np.abs(draws - targets[:, None]).mean(axis=1) - spreads).mean()


def stochastic_systems():
    """Each is learned in other units, as 290 + x / 100."""
    rows, key = [], jax.random.key(0)
    for step, dimension, size in plants.CHAINS:
        random, states = np.random.default_rng(4), [np.full((1, dimension), 0.5)]
        for _ in range(size + 1600):
            states.append(step(states[-1], random))
        path, at = np.concatenate(states[100:]), np.arange(size + 50, size + 1500)
        chain = mk.identify(290 + path[:size] / 100)
        pasts = 290 + np.stack([path[row - 45 : row] for row in at]) / 100
        sample = jax.vmap(lambda k, past, c=chain: c.sample_runs(k, past, steps=1, num_paths=300))
        draws = 100 * (np.asarray(sample(jax.random.split(key, len(at)), pasts))[:, :, 0] - 290)
        true = step(np.repeat(path[at - 1], 300, axis=0), random).reshape(draws.shape)
        peer = [
            gaussian_process(path[: size - 1], y[:, None])(path[at - 1]) for y in path[1:size].T
        ]
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=1)
        long = 100 * (chain.output(mk.simulate(key, chain, chain.default_start, 50_000)) - 290)
        figures = {
            "error over the GP's": rms(draws.mean(axis=1) - path[at])
            / rms(np.hstack(peer) - path[at]),
            "90% coverage": float(np.mean((lower <= path[at]) & (path[at] <= upper))),
            "CRPS over the true law's": float(crps(draws, path[at]) / crps(true, path[at])),
            "long run's shift": float(
                np.abs((long.mean(0) - path[:size].mean(0)) / path.std(0)).max()
            ),
            "its spread": float(np.mean(long.std(axis=0) / path[:size].std(axis=0))),
        }
        rows.append({"system": step.__name__, "rows": size} | figures)
    print_table("Stochastic systems, one step ahead", rows)


def cost(size):
    y, u = plants.hysteresis(random := np.random.default_rng(0), size)
    seconds, _ = time_once(lambda: mk.identify(y + 0.02 * random.normal(size=size), u).lags)
    return {"rows": size, "seconds": seconds, "GB": peak_gigabytes()}


def sizes():
    small, large = (apart("benchmarks.identification", cost, size) for size in (2000, 100_000))
    print_table("A first call in a new process", [small, large])
    print_target("2,000 rows in 30 s", f"{small['seconds']:.0f} s", small["seconds"] <= 30)
    is_met = large["seconds"] <= 180 and large["GB"] <= 2
    print_target("100,000 rows in 3 minutes and 2 GB", f"{large['seconds']:.0f} s", is_met)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    real_records(sys.argv[1])
    simulated_plants()
    stochastic_systems()
    sizes()
