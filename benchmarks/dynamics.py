"""The transfer operator at its defaults, beside deeptime and kooplearn on the same paths.

The peers are given what a user would not have: deeptime's lag and kooplearn's settings are those
that come closest to the truth, and both get the right number of slow coordinates.
Name sections to run only those: `python -m benchmarks.dynamics speed`.
"""

import sys
import warnings
from functools import cache
from itertools import product
from typing import NamedTuple

import jax
import numpy as np
from scipy import signal

import jaxmk as mk

from .harness import apart, peak_gigabytes, print_table, print_target, race
from .metastable import FOUR_WELLS, TRIPLE_WELL, TWO_ANGLES, Diffusion, among_fast_coordinates

NUM_SEEDS, COVERAGE_SEEDS = 20, 100
LAGS = (1, 2, 3, 5, 10, 20)


class Case(NamedTuple):
    system: Diffusion
    length: int = 10**5
    has_fast_coordinates: bool = False

    def path(self, seed):
        path = self.system.path(self.length, seed)
        return among_fast_coordinates(path, seed) if self.has_fast_coordinates else path

    def for_peers(self, seed):
        """The path with angles on circles, and without the fast coordinates that TICA finds."""
        from deeptime.decomposition import TICA

        path = self.path(seed)
        if self.has_fast_coordinates:
            return TICA(lagtime=1, dim=2).fit_fetch(path).transform(path)
        return np.hstack([np.cos(path), np.sin(path)]) if self.system.periodic else path

    def errors(self, timescales):
        """Root mean squares over the first axis, in per cent."""
        return 100 * np.sqrt(np.mean((np.array(timescales) / self.system.timescales() - 1) ** 2, 0))


CASES = {
    "triple well": Case(TRIPLE_WELL),
    "four wells": Case(FOUR_WELLS),
    "two angles": Case(TWO_ANGLES),
    "triple well among 8 fast coordinates": Case(TRIPLE_WELL, has_fast_coordinates=True),
    "triple well, 10^6 frames": Case(TRIPLE_WELL, 10**6),
}


@cache
def our_timescales(case, seed):
    """The values, lower ends and upper ends of the two slowest."""
    model = mk.TransferOperator(periods=case.system.periods).fit(case.path(seed))
    return np.array(model.timescales())[:, :2]


def clustered(path, seed, stride=10):
    """The cluster of each frame, from k-means with 200 centres on every `stride`-th."""
    from deeptime.clustering import KMeans

    return KMeans(200, max_iter=50, fixed_seed=seed).fit_fetch(path[::stride]).transform(path)


def markov_model(clusters, lag):
    from deeptime.markov.msm import MaximumLikelihoodMSM

    return MaximumLikelihoodMSM(lagtime=lag).fit_fetch(clusters)


def deeptime_errors(case):
    """A row for each of the lags."""
    paths = (clustered(case.for_peers(seed), seed) for seed in range(NUM_SEEDS))
    return case.errors([[markov_model(path, lag).timescales(2) for lag in LAGS] for path in paths])


def kooplearn_errors(case):
    """Its principal-components estimator: the default one ignores `alpha` in version 2.0.3."""
    from kooplearn.kernel import NystroemKernelRidge

    def timescales(path, share, components):
        gamma = 0.5 / (share**2 * path.var(axis=0).sum())
        settings = {"kernel": "rbf", "gamma": gamma, "alpha": 1e-10, "n_centers": 200}
        estimator = NystroemKernelRidge(components, reduced_rank=False, random_state=0, **settings)
        return -1 / np.log(np.sort(np.abs(estimator.fit(path).eig()))[::-1][1:3])

    pilots = [case.for_peers(seed) for seed in range(2)]
    best = min(
        product((0.25, 0.5, 1.0), (40, 100)),
        key=lambda settings: np.hypot(*case.errors([timescales(p, *settings) for p in pilots])),
    )
    return case.errors([timescales(case.for_peers(seed), *best) for seed in range(NUM_SEEDS)])


def ideal_errors(case):
    paths = (case.system.path(case.length, seed) for seed in range(NUM_SEEDS))
    return case.errors([case.system.ideal_timescales(path) for path in paths])


def pair(numbers, digits=1):
    return ", ".join(f"{number:.{digits}f}" for number in numbers)


def accuracy():
    rows = []
    for name, case in CASES.items():
        ours = case.errors([our_timescales(case, seed)[0] for seed in range(NUM_SEEDS)])
        theirs, is_long = deeptime_errors(case), case.length > 10**5
        best = np.hypot(*theirs.T).argmin()
        ratios, most = ours / theirs[best], 0.8 if is_long else 1.2
        claim = f"{name}: errors at most {most}× deeptime's at its best lag"
        print_target(claim, pair(ratios, 2), ratios.max() <= most)
        rows.append(
            {
                "system": name,
                "exact eigenfunctions": pair(ideal_errors(case)),
                "jaxmk": pair(ours),
                "deeptime, lag 1": pair(theirs[0]),
                "at its best lag": f"{pair(theirs[best])} (lag {LAGS[best]})",
                # It holds the kernel between all frames and all centres: 1.6 GB, several times.
                "kooplearn": "" if is_long else pair(kooplearn_errors(case)),
            }
        )
    print_table(f"Errors of the two slowest timescales in per cent, {NUM_SEEDS} seeds", rows)


def coverage():
    rows = []
    for name, case in list(CASES.items())[:4]:
        found = np.array([our_timescales(case, seed) for seed in range(COVERAGE_SEEDS)])
        (_, lower, upper), truth = found.swapaxes(0, 1), case.system.timescales()
        covered = np.mean((lower <= truth) & (truth <= upper), axis=0)
        print_target(f"{name}: coverage of at least 0.88", pair(covered, 2), covered.min() >= 0.88)
        widths = 50 * np.median((upper - lower) / truth, axis=0)
        rows.append({"system": name, "covered": pair(covered, 2), "half-width, %": pair(widths)})
    print_table(f"95% intervals of the two slowest timescales, {COVERAGE_SEEDS} seeds", rows)


SETS = {
    "discs of radius 0.4 in the deep wells": (
        lambda x: np.hypot(x[:, 0] + 1, x[:, 1]) < 0.4,
        lambda x: np.hypot(x[:, 0] - 1, x[:, 1]) < 0.4,
    ),
    "half-planes beyond their centres": (lambda x: x[:, 0] < -1, lambda x: x[:, 0] > 1),
}


def committor_errors(path, model, clusters, sets):
    """Mean squares over the frames outside the sets: ours, then deeptime's at each lag."""
    source, target = (inside(path) for inside in sets)
    # A cluster belongs to a set if most of its frames do.
    shares = (np.bincount(clusters, each) / np.bincount(clusters) for each in (source, target))
    members = [np.flatnonzero(share > 0.5) for share in shares]
    found = [model.committor(*sets)(path)]
    found += [markov_model(clusters, lag).committor_forward(*members)[clusters] for lag in LAGS]
    return np.mean((found - TRIPLE_WELL.committor(*sets)(path))[:, ~(source | target)] ** 2, axis=1)


def committor():
    errors, rows = [], []
    for seed in range(NUM_SEEDS):
        path = TRIPLE_WELL.path(10**5, seed)
        fits = mk.TransferOperator().fit(path), clustered(path, seed)
        errors.append([committor_errors(path, *fits, sets) for sets in SETS.values()])
    for name, (ours, *theirs) in zip(SETS, np.sqrt(np.mean(errors, axis=0)), strict=True):
        ratio = ours / min(theirs)
        print_target(f"{name}: at most half of deeptime's error", f"{ratio:.2f}", ratio <= 0.5)
        peer = {"deeptime, lag 1": theirs[0], "at its best lag": min(theirs)}
        rows.append({"sets": name, "jaxmk": ours} | peer)
    print_table("The triple well's committor: root mean square error outside the sets", rows)


def value():
    """x' = ax + √(1 − a²)ξ with the reward x² has the value 1/(1 − γ) + (x² − 1)/(1 − γa²)."""
    factor, discount, x, rows = 0.8, 0.9, np.linspace(-2, 2, 41), []
    exact = 1 / (1 - discount) + (x**2 - 1) / (1 - discount * factor**2)
    for length in (10**5, 10**6):
        errors = []
        for seed in range(NUM_SEEDS):
            noise = np.random.default_rng(seed).normal(size=length)
            path = signal.lfilter([np.sqrt(1 - factor**2)], [1, -factor], noise)
            found = mk.TransferOperator().fit(path).value(lambda s: s[:, 0] ** 2, discount)(x)
            # Least squares on the exact form, 1 and x², shows what the path's noise alone costs.
            slope, level = np.polyfit(path[:-1] ** 2, path[1:] ** 2, 1)
            ideal = (x**2 + discount * level / (1 - discount)) / (1 - discount * slope)
            errors.append(np.array([found, ideal]) / exact - 1)
        ours, ideal = 100 * np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
        rows.append({"frames": length, "jaxmk": ours, "the exact form, fitted": ideal})
        print_target(f"a value within 1% from {length:,} frames", f"{ours:.2f}%", ours < 1)
    print_table("The value of x² on an autoregression: root mean square error in per cent", rows)


def peak_of_a_fit():
    jax.config.update("jax_enable_x64", True)
    mk.TransferOperator().fit(TRIPLE_WELL.path(10**6, 0)).timescales()
    return peak_gigabytes()


def speed():
    # First, since a new process starts with its parent's peak.
    peak, path = apart("benchmarks.dynamics", peak_of_a_fit), TRIPLE_WELL.path(10**6, 0)

    def with_deeptime(stride):
        return lambda: markov_model(clustered(path, 0, stride), 5).timescales(2)

    contenders = {
        "jaxmk, with its selection": lambda: mk.TransferOperator().fit(path).timescales().value[:2],
        "deeptime, centres from every 10th frame": with_deeptime(10),
        "deeptime, centres from every 100th frame": with_deeptime(100),
    }
    timings = race(contenders)
    rows = [
        {"": name, "first, s": each.first, "warm, s": each.warm, "timescales": pair(each.result)}
        for name, each in timings.items()
    ]
    print_table(f"10^6 frames of the triple well, of {pair(TRIPLE_WELL.timescales())}", rows)
    ours, theirs, _ = (each.warm for each in timings.values())
    print_target("a warm fit is no slower than deeptime's", f"{ours / theirs:.2f}×", ours <= theirs)
    print_target("it takes under 1.5 GB", f"{peak:.2f} GB", peak < 1.5)


def main():
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", module="deeptime|kooplearn")
    sections = {each.__name__: each for each in (speed, accuracy, coverage, committor, value)}
    for name in sys.argv[1:] or sections:
        sections[name]()


if __name__ == "__main__":
    main()
