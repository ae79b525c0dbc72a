"""Time against the number of samples for every solver and peer. Writes docs/scaling.png."""

from pathlib import Path

import jax
from matplotlib.figure import Figure

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact

from . import peers
from .harness import race
from .online import river_learner

FIGURE = Path(__file__).parents[1] / "docs" / "scaling.png"
SIZES = (1000, 4000, 16_000, 64_000, 250_000, 1_000_000)
RANK = 11
KERNEL = mk.kernels.Gaussian(peers.LENGTHSCALE)


def ours(kind, solver=None):
    return lambda path: kind(KERNEL, solver=solver).fit(path[:-1], path[1:, 0])


def peer(function, *settings):
    return lambda path: function(path[:-1], path[1:, 0].copy(), *settings)


# Each contender has the largest size that it is run at.
PANELS = {
    "Batch: kernel ridge": {
        "jaxmk, default (low rank)": (ours(mk.KernelRidge), 10**6),
        "jaxmk, Exact": (ours(mk.KernelRidge, Exact()), 4000),
        "jaxmk, ConjugateGradient": (ours(mk.KernelRidge, ConjugateGradient(64)), 16_000),
        "scikit-learn KernelRidge": (peer(peers.dense_ridge), 4000),
        f"scikit-learn Nystroem + Ridge, rank {RANK}": (peer(peers.nystroem_ridge, RANK), 10**6),
        f"kooplearn Nyström, rank {RANK}": (lambda path: peers.kooplearn_ridge(path, RANK), 10**6),
    },
    "Online: kernel SGD and RLS": {
        "jaxmk SGD, default (low rank from 4,096)": (ours(mk.KernelSGD), 10**6),
        "jaxmk SGD, Exact": (ours(mk.KernelSGD, Exact()), 64_000),
        "jaxmk RLS, default (low rank)": (ours(mk.KernelRLS), 10**6),
        "Numba loop": (peer(peers.sgd_loop, peers.LENGTHSCALE), 16_000),
        f"river, {RANK} random features": (peer(river_learner, RANK), 64_000),
    },
}


def main():
    path = peers.noisy_map_path(SIZES[-1], 1)
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, (title, contenders) in zip(
        figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True
    ):
        for name, (fit, largest) in contenders.items():
            calls = {n: lambda n=n, f=fit: f(path[: n + 1]) for n in SIZES if n <= largest}
            seconds = [timing.warm for timing in race(calls, repeats=2).values()]
            print(name, {n: round(s, 4) for n, s in zip(calls, seconds, strict=True)})
            axes.loglog(
                list(calls), seconds, "o-" if "jaxmk" in name else "s--", label=name, markersize=4
            )
        axes.set(title=title, xlabel="samples")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), fontsize=9, frameon=False)
    figure.axes[0].set_ylabel("seconds for one fit, once compiled")
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
