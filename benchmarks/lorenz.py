"""RLS on KAFBOX's Lorenz series: `python -m benchmarks.lorenz FOLDER`, which holds lorenz.dat.

The protocol is that of KAFBOX's demonstration, whose own RLS reports −40.17 dB: six zero-padded
lags, a Gaussian kernel of lengthscale 32, and predict-then-update errors from sample 1,001 on.
"""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import jaxmk as mk

from .harness import print_table, print_target, race

WARM_UP = 1000


def run(x, y, max_rank):
    solver = mk.solvers.LowRank(max_rank)
    rls = mk.KernelRLS(mk.kernels.Gaussian(32.0), penalty=1e-8, solver=solver)
    with warnings.catch_warnings(action="ignore"):  # the rank budget is meant to bind
        start = rls.fit(x[:WARM_UP], y[:WARM_UP])
    return start, *start.predict_then_update(x[WARM_UP:], y[WARM_UP:])


def main(data_folder):
    series = np.loadtxt(Path(data_folder) / "lorenz.dat")
    x, y = mk.sampling.transitions(np.concatenate([np.zeros(5), series]), lags=6)
    rows = []
    for rank, timing in race({r: lambda r=r: run(x, y, r) for r in (48, 64)}).items():
        start, predictions, model = timing.result
        rows.append(
            {
                "landmarks": rank,
                "all from the warm-up": np.array_equal(
                    start.expansion.centers, model.expansion.centers
                ),
                "error (dB)": float(10 * np.log10(np.mean((predictions - y[WARM_UP:]) ** 2))),
                "first (s)": timing.first,
                "warm (s)": timing.warm,
            }
        )
    print_table(f"RLS on {len(x):,} samples of the Lorenz series", rows)
    decibels, is_causal = rows[-1]["error (dB)"], rows[-1]["all from the warm-up"]
    print_target("−60 dB with 64 landmarks", f"{decibels:.1f} dB", decibels <= -60 and is_causal)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(sys.argv[1])
