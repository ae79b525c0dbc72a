"""Ridge on a million samples and more, where few landmarks do not reproduce the kernel."""

import warnings

import jax
import numpy as np
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxmk as mk

from . import peers
from .harness import apart, baseline, peak_gigabytes, print_table, print_target, time_once

SIZE, REGULARIZATION = 10**6, 1e-5
# A kernel's name and lengthscale, the dimension, and the most gigabytes.
EXACT = [("Gaussian", 0.5, 2, 1.5), ("Gaussian", 0.02, 1, 1.5)]
APPROXIMATE = [("Matern32", 0.5, 1, 1.5), ("Gaussian", 0.5, 3, 1.5), ("Gaussian", 1.0, 8, 3)]
MOST_PEER_FEATURES = 2**28


def true_error(predict, dimension):
    fresh = peers.sine_transitions(20_000, dimension, seed=1)[0]
    return float(np.sqrt(np.mean((predict(fresh) - peers.sine_mean(fresh)[:, 0]) ** 2)))


def fit(name, lengthscale, dimension, size, solver, repeats):
    """`solver` is None for the default, or the arguments of `Nystrom`."""
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    x, y = peers.sine_transitions(size, dimension)
    solver = None if solver is None else mk.solvers.Nystrom(**solver)
    ridge = mk.KernelRidge(getattr(mk.kernels, name)(lengthscale), REGULARIZATION, solver=solver)
    first, model = time_once(lambda: ridge.fit(x, y))
    warm = min((time_once(lambda: ridge.fit(x, y))[0] for _ in range(repeats)), default=first)
    return {
        "solver": type(model.solver).__name__,
        "rank": int(model.rank),
        "first (s)": first,
        "warm (s)": warm,
        "GB": peak_gigabytes(),
        "error": true_error(model.predict, dimension),
    }


def fit_peer(name, lengthscale, dimension, rank):
    """On as many rows as its features allow, with the time scaled up to all of them."""
    size = min(SIZE, MOST_PEER_FEATURES // rank)
    x, y = peers.sine_transitions(size, dimension)
    ridge = Ridge(alpha=size * REGULARIZATION, fit_intercept=False, copy_X=False)
    if name == "Gaussian":
        steps = [Nystroem(gamma=0.5 / lengthscale**2, n_components=rank, random_state=0)]
    else:
        # Nystroem has no Matérn kernel, and calls a given one pair by pair. These are its steps.
        landmarks, matern = (
            np.random.default_rng(0).permutation(x)[:rank],
            Matern(lengthscale, nu=1.5),
        )
        values, vectors = np.linalg.eigh(matern(landmarks))
        whitening = vectors / np.sqrt(np.maximum(values, 1e-12))
        steps = [FunctionTransformer(lambda rows: matern(rows, landmarks) @ whitening)]
    seconds, model = time_once(lambda: make_pipeline(*steps, ridge).fit(x, y))
    return {
        "rows": size,
        "seconds": seconds * SIZE / size,
        "error": true_error(model.predict, dimension),
    }


def measure(function, *arguments, **options):
    return apart("benchmarks.large", function, *arguments, **options)


def exact():
    rows = []
    for *problem, most in EXACT:
        label, ours = "{} {}, d = {}".format(*problem), measure(fit, *problem, SIZE, None, 1)
        rows.append({"": label} | ours)
        print_target(
            f"{label}: exact in {most} GB",
            f"{ours['GB']:.2f} GB",
            ours["GB"] < most and ours["solver"] == "LowRank",
        )
        if baseline():
            theirs = measure(fit, *problem, SIZE, None, 0, library=baseline())
            rows.append({"": "the baseline"} | theirs | {"warm (s)": ""})
            share = ours["first (s)"] / theirs["first (s)"]
            print_target("within 10% of the baseline's first call", f"{share:.2f}", share <= 1.1)
    print_table("Ridge, 10⁶ samples, exact", rows)


def approximate():
    rows = []
    for *problem, most in APPROXIMATE:
        label, is_wide = "{} {}, d = {}".format(*problem), problem[2] >= 8
        default = measure(fit, *problem, SIZE, None, 0 if is_wide else 1)
        asked = default if is_wide else measure(fit, *problem, SIZE, {}, 1)
        peer = measure(fit_peer, *problem, default["rank"])
        speed_up, ratio = peer["seconds"] / asked["warm (s)"], default["error"] / peer["error"]
        rows.append(
            {"": label}
            | default
            | {"Nystrom(), warm (s)": asked["warm (s)"]}
            | {f"peer's {key}": value for key, value in peer.items()}
        )
        print_target(f"{label}: under {most} GB", f"{default['GB']:.2f} GB", default["GB"] < most)
        print_target(
            "2× the peer, with at most 1.05× its error",
            f"{speed_up:.1f}×, {ratio:.2f}×",
            speed_up >= 2 and ratio <= 1.05,
        )
        if baseline() and is_wide:
            theirs = measure(fit, *problem, SIZE, None, 0, library=baseline())
            share, ratio = (default[key] / theirs[key] for key in ("first (s)", "error"))
            print_target(
                "half the baseline's time, at its error",
                f"{share:.2f} of {theirs['first (s)']:.0f} s, {ratio:.2f}×",
                share <= 0.5 and ratio <= 1.05,
            )
    print_table(
        "Ridge, 10⁶ samples, default solver, beside Nystroem + Ridge at the same rank", rows
    )


def ten_million():
    small, large = (
        measure(fit, "Gaussian", 0.5, 3, size, {"rank": 128}, 1) for size in (SIZE, 10 * SIZE)
    )
    print_table("Ridge, d = 3, rank 128", [{"samples": "10⁶"} | small, {"samples": "10⁷"} | large])
    growth = large["warm (s)"] / small["warm (s)"]
    print_target("ten times the samples in 12× the time", f"{growth:.1f}×", growth <= 12)
    print_target("10⁷ samples in 3 GB", f"{large['GB']:.2f} GB", large["GB"] < 3)


if __name__ == "__main__":
    exact()
    approximate()
    ten_million()
