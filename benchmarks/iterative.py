"""Conjugate gradients on a problem whose Gram matrix would take 20 GB."""

import jax

import jaxmk as mk

from . import peers
from .harness import peak_gigabytes, print_table, print_target, time_once


def main():
    x, y = peers.transitions(50_000, 8)
    ridge = mk.KernelRidge(mk.kernels.Gaussian(peers.LENGTHSCALE), peers.REGULARIZATION)
    seconds, model = time_once(lambda: ridge.fit(x, y))
    gigabytes = peak_gigabytes()

    # Check some rows of (G + nλI) c = y with NumPy.
    centers, coefficients = jax.device_get((model.expansion.centers, model.expansion.coefficients))
    rows = slice(0, None, 500)
    left = peers.expansion_values(centers, coefficients, x[rows])
    left += len(x) * peers.REGULARIZATION * coefficients[rows]
    steps, residual = model.iterations
    row = {
        "solver": type(model.solver).__name__,
        "seconds, with compilation": seconds,
        "iterations": int(steps),
        "residual": float(residual),
        "residual of 100 rows by NumPy": peers.largest_gap(left, y[rows]),
    }
    print_table("Ridge, 50,000 samples, d = 8", [row])
    print_target("under 4 GB", f"{gigabytes:.2f} GB for the whole process", gigabytes < 4)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
