"""Guarantees from the data alone: how often they cover, how tight they are, and what they cost.

`python -m benchmarks.inference [SECTION ...] [--runs 200] [--chains wells ...] [--largest 10000]`
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import jaxmk as mk
from jaxmk.inference import (
    adaptive_intervals,
    band,
    certificate,
    chain_limits,
    compare,
    error_estimate,
    online_risk,
)
from jaxmk.solvers import LowRank

from .harness import print_table, print_target, race

SIZES, PENALTY, NORM = (1000, 10_000, 100_000), 0.1, 10.0
FINITE = ("compare", "certificate", "online_risk", "trajectory_sgd_risk")


SLOW = [[0.6, 0.39, 0.01, 0], [0.3, 0.7, 0, 0], [0, 0, 0.5, 0.5], [0.02, 0, 0.48, 0.5]]


def uniform(random, shape):
    return random.uniform(-1, 1, shape)


def student(random, shape):
    """Three degrees of freedom, cut off far out so that finite-sample results apply too."""
    return np.clip(random.standard_t(3, shape), -20, 20)


def wells(x):
    return 0.6 * np.tanh(4 * x)


def wave(x):
    return 0.5 * np.sin(3 * x + 1)


class System(NamedTuple):
    """x' = mean(x) + scale(x) · noise, whose first coordinate is predicted."""

    mean: Callable
    scale: Callable
    noise_bound: float
    lengthscale: float = 0.3
    max_rank: int = 24
    noise: Callable = uniform
    reach: float = 1.0
    dimension: int = 1

    def paths(self, size, num_runs):
        path = self.noise(np.random.default_rng(0), (size + 1, num_runs, self.dimension))
        path[0] = 0
        for t in range(size):
            path[t + 1] = self.mean(path[t]) + self.scale(path[t]) * path[t + 1]
        return path.swapaxes(0, 1)


SYSTEMS = {
    "wells": System(wells, lambda x: 0.4, 0.4),
    "hetero": System(wave, lambda x: 0.05 + 0.45 * np.cos(1.5 * x - 0.5) ** 2, 0.5),
    "heavy": System(wave, lambda x: 0.1, 2.0, 0.4, 40, student, reach=2.5),
    "plane": System(
        lambda x: 0.6 * np.sin(1.5 * x[..., ::-1] - x), lambda x: 0.4, 0.4, 1.0, 64, dimension=2
    ),
}


@partial(jax.jit, static_argnames="solver")
def batch_results(solver, kernel, ends, x, y, means, at, key):
    tuned, default = (
        mk.KernelRidge(kernel, each, solver=solver) for each in (PENALTY / len(x), 1e-3)
    )
    model, smooth = tuned.fit(x, y), default.fit(x, y)
    noise_cost = ((y - means) * tuned.fit(x, y - means).predict(x)).mean()
    error, found = ((smooth.predict(x) - means) ** 2).mean(), error_estimate(smooth, x, y, key=key)
    pairs = {
        "certificate": (certificate(model, x, y, y_range=ends).value, noise_cost),
        "certificate, asymptotic": (certificate(model, x, y).value, noise_cost),
        "error_estimate": (found.estimate, error),
        "error_estimate.upper": (found.upper, error),
    }
    return pairs, band(smooth, x, y, at, key=key)


@jax.jit
def one_step(learner, x, y):
    return y - learner.prequential_errors(x, y)


def one_run(system, path, sizes, at, norm, key):
    """For each result and size: whether it covered, its bound or half-width, and its error."""
    x, y, means = path[:-1], path[1:, 0], system.mean(path[:-1])[:, 0]
    kernel, ends = mk.kernels.Gaussian(system.lengthscale), (-system.reach, system.reach)
    solver = LowRank(system.max_rank, tolerance=2e-9)
    sgd, rls, linear = (
        np.asarray(one_step(learner, x, y))
        for learner in (
            mk.KernelSGD(kernel, solver=solver),
            mk.KernelRLS(kernel, PENALTY, solver=solver),
            mk.KernelRLS(mk.kernels.Linear(1.0), PENALTY, solver=LowRank(3)),
        )
    )
    advantage = np.cumsum((linear - means) ** 2 - (rls - means) ** 2) / np.arange(1, len(y) + 1)
    kinds = {"": ends, ", asymptotic": None}
    for kind, y_range in kinds.items():
        found = jax.device_get(compare(y, rls, linear, y_range=y_range))
        always = np.logical_and.accumulate((found.lower <= advantage) & (advantage <= found.upper))
        radius, error = (found.upper - found.lower) / 2, np.abs(found.estimate - advantage)
        for n in sizes:
            yield f"compare{kind}", n, always[n - 1], radius[n - 1], error[n - 1]
    for n in sizes:
        data, truth = (x[:n], y[:n]), means[:n]
        pairs, limits = jax.device_get(batch_results(solver, kernel, ends, *data, truth, at, key))
        for kind, y_range in kinds.items():
            bound = online_risk(*data, sgd[:n], kernel, norm=NORM, y_range=y_range)
            pairs[f"online_risk{kind}"] = bound.value, np.mean((sgd[:n] - truth) ** 2)
        before = mk.bounds.trajectory_sgd_risk(n, target_norm=norm, noise_bound=system.noise_bound)
        steady = mk.KernelSGD(kernel, before.terms["step_size"], 0.0, solver=solver)
        pairs["trajectory_sgd_risk"] = before.value, np.mean((one_step(steady, *data) - truth) ** 2)
        # A result that is not valid is infinite, and counts neither way.
        for name, (bound, error) in pairs.items():
            if bound < np.inf:
                yield name, n, error <= bound, bound, error
        radius, errors = limits.upper - limits.center, np.abs(limits.center - system.mean(at)[:, 0])
        largest = (errors / radius).max()  # 0 if the limits are infinite
        if limits.valid:
            yield "band", n, 0 < largest <= 1, 1.0, largest
        yield "band, share of finite limits", n, np.isfinite(limits.upper).mean(), np.nan, np.nan


def measure(system, sizes, num_runs):
    """The coverage of each result at each size, and its bound ÷ truth."""
    paths, outcomes = system.paths(sizes[-1], num_runs), defaultdict(list)
    states = paths[:, : sizes[0]].reshape(-1, system.dimension)
    central = np.quantile(states, [0.025, 0.975], axis=0)
    is_central = ((states >= central[0]) & (states <= central[1])).all(axis=1)
    at = np.random.default_rng(1).choice(states[is_central], 100)
    ridge = mk.KernelRidge(mk.kernels.Gaussian(system.lengthscale), 1e-8)
    norm = float(ridge.fit(states, system.mean(states)[:, 0]).rkhs_norm())
    for seed, path in enumerate(paths):
        for name, size, *outcome in one_run(system, path, sizes, at, norm, jax.random.key(seed)):
            outcomes[name, size].append(outcome)
    results = defaultdict(list)
    for (name, _), runs in outcomes.items():
        covered, bounds, errors = np.array(runs, float).T
        is_interval = name.startswith(("compare", "band"))
        ratio = np.median(bounds / (np.quantile(errors, 0.95) if is_interval else errors))
        results[name].append((np.nan if name == "error_estimate" else covered.mean(), ratio))
    return {name: np.transpose(values) for name, values in results.items()}


def listed(values, pattern):
    return "–" if np.isnan(values).all() else ", ".join(format(each, pattern) for each in values)


def coverage(names, sizes, num_runs):
    found = {}
    for chain in names:
        found[chain] = measure(SYSTEMS[chain], sizes, num_runs)
        rows = [
            {"result": name, "coverage": listed(shares, ".3f"), "÷ truth": listed(ratios, ".3g")}
            for name, (shares, ratios) in sorted(found[chain].items())
        ]
        print_table(f"{chain}: {num_runs} runs at n = {listed(sizes, 'd')}", rows)
    least = min(results[name][0].min() for results in found.values() for name in FINITE)
    print_target("finite-sample results cover at least 0.95", f"{least:.3f}", least >= 0.95)
    both = [found[chain] for chain in ("wells", "hetero") if chain in found]
    if not both or len(sizes) < 2:
        return
    late = {name: np.hstack([results[name][:, 1:] for results in both]) for name in both[0]}
    least, gap = late["band"][0].min(), np.abs(late["error_estimate"][1] - 1).max()
    print_target("from n = 10⁴ the band covers at least 0.92", f"{least:.3f}", least >= 0.92)
    print_target("the median error_estimate is within 15%", f"{gap:.1%}", gap <= 0.15)
    for name, most in ("compare", 2.5), ("online_risk", 4), ("certificate", 30):
        ratio = late[name][1].max()
        print_target(f"{name} is within {most}x of the truth", f"{ratio:.2f}x", ratio <= most)


def limits_row(chain, paths):
    size, matrix = chain.num_states, np.asarray(chain.transition_matrix)
    moves = [np.bincount(path[:-1] * size + path[1:], minlength=size**2) for path in paths]
    tables = np.reshape(moves, (-1, size, size))
    limits = jax.device_get(jax.jit(jax.vmap(chain_limits))(tables))
    time, gap = float(chain.mixing_time()), float(chain.spectral_gap())
    law = np.asarray(chain.stationary_distribution())
    covered = limits.mixing_time >= time
    for truth, name in (matrix, "transitions"), (law, "stationary"), (gap, "spectral_gap"):
        lower, upper = getattr(limits, name)
        covered &= ((lower <= truth) & (truth <= upper)).reshape(len(paths), -1).all(axis=1)
    shares = tables.sum(axis=2) / tables.sum(axis=(1, 2))[:, None]
    radii = (limits.stationary.upper - limits.stationary.lower).max(axis=1) / 2
    deviation = np.quantile(np.abs(shares - law).max(axis=1), 0.95)
    return {
        "n": paths.shape[1] - 1,
        "coverage": covered.mean(),
        "stationary law ÷ truth": np.median(radii) / deviation,
        "mixing time ÷ truth": np.median(limits.mixing_time) / time,
    }


def counts(num_runs):
    """Limits from a finite chain's counts, and adaptive intervals from the count of misses."""
    keys, rows = jax.random.split(jax.random.key(0), num_runs), []
    for name, matrix in ("FiveState", mk.catalog.FiveState().transition_matrix), ("slow", SLOW):
        chain = mk.FiniteChain(matrix)
        paths = np.asarray(jax.vmap(mk.simulate, (0, None, None, None))(keys, chain, 0, SIZES[-1]))
        rows += [{"chain": name} | limits_row(chain, paths[:, : n + 1].astype(int)) for n in SIZES]
    print_table(f"chain_limits: {num_runs} runs", rows)
    rows = []
    for name, system in SYSTEMS.items():
        paths = system.paths(SIZES[-1], num_runs)
        errors = np.abs(paths[:, 1:] - system.mean(paths[:, :-1]))[..., 0].T
        width = np.quantile(errors[:500], 0.9)
        errors[500:] *= 3
        missed = np.asarray(jax.jit(adaptive_intervals)(errors, width).missed)
        least = [1 - missed[:n].mean(axis=0).max() for n in SIZES]
        fixed = np.mean(errors <= width)
        rows.append({"chain": name, "least coverage": listed(least, ".4f"), "fixed width": fixed})
    print_table("adaptive_intervals at level 0.9, with errors that triple at step 500", rows)


def speed():
    """Each result beside the fit that it is about, with the default solver."""
    chain = mk.Chain(lambda x, u: 0.6 * jax.numpy.tanh(4 * x) + 0.4 * (2 * u - 1))
    key, kernel, at = jax.random.key(0), mk.kernels.Gaussian(0.3), np.linspace(-0.9, 0.9, 200)
    x, y = map(np.asarray, mk.sampling.trajectory(key, chain, 0.5, 10**6))
    ridge, made = (
        mk.KernelRidge(kernel),
        y - np.asarray(mk.KernelSGD(kernel).prequential_errors(x, y)),
    )
    model = ridge.fit(x, y)
    timings = race(
        {
            "KernelRidge.fit": lambda: ridge.fit(x, y),
            "band, 200 points": lambda: band(model, x, y, at, key=key),
            "error_estimate": lambda: error_estimate(model, x, y, key=key),
            "certificate": lambda: certificate(model, x, y, y_range=(-1, 1)),
            "online_risk": lambda: online_risk(x, y, made, kernel, norm=NORM, y_range=(-1, 1)),
            "compare": lambda: compare(y, made, x, y_range=(-1, 1)),
            "compare, asymptotic": lambda: compare(y, made, x),
        }
    )
    fit = timings["KernelRidge.fit"].warm
    rows = [
        {"call": name, "first (s)": each.first, "warm (s)": each.warm, "÷ fit": each.warm / fit}
        for name, each in timings.items()
    ]
    print_table("10⁶ samples of the wells chain", rows)
    ratio = rows[1]["÷ fit"]
    print_target("a band takes at most 10x the fit", f"{ratio:.1f}x", ratio <= 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="speed, coverage, counts; by default all")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--chains", nargs="+", choices=list(SYSTEMS), default=list(SYSTEMS))
    parser.add_argument(
        "--largest", type=int, choices=SIZES, default=SIZES[-1], help="n, for coverage"
    )
    options = parser.parse_args()
    sizes = SIZES[: SIZES.index(options.largest) + 1]
    sections = {"speed": speed, "coverage": partial(coverage, options.chains, sizes, options.runs)}
    sections["counts"] = partial(counts, options.runs)
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section is named {unknown.pop()}")
    jax.config.update("jax_enable_x64", True)
    for name in options.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
