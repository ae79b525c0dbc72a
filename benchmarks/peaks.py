"""How near each hot loop comes to this machine's peaks.

The kernel peak is the best rate at which JAX sums Gaussian values, over two tiles and formulas.
The product peak is the better of JAX's and NumPy's rates on large square matrices. A loop's share
of a peak is the time that its work would take at that peak, over the time of the whole fit.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact

from . import peers
from .harness import print_table, race

KERNEL = mk.kernels.Gaussian(peers.LENGTHSCALE)


def warm(call):
    return race({"": call}, repeats=2)[""]


def by_differences(rows, columns):
    return -sum((a[:, None] - b[None]) ** 2 for a, b in zip(rows, columns, strict=True))


def by_products(rows, columns):
    return rows.T @ columns - (rows**2).sum(axis=0)[:, None] - (columns**2).sum(axis=0)[None]


@partial(jax.jit, static_argnums=0)
def sum_tiles(exponents, rows, tiles):
    def add(total, columns):
        return total + jnp.exp(exponents(rows, columns)).sum(axis=1), None

    return jax.lax.scan(add, jnp.zeros(rows.shape[1]), tiles)[0]


def kernel_peak(dimension):
    random, rates = np.random.default_rng(0), []
    for height, width in (256, 1024), (512, 2048):
        rows = jnp.asarray(random.random((dimension, height)))
        tiles = jnp.asarray(random.random((2**27 // (height * width), dimension, width)))
        for exponents in by_differences, by_products:
            rates.append(2**27 / warm(partial(sum_tiles, exponents, rows, tiles)).warm)
    return max(rates)


def product_peak(dtype):
    matrix = np.random.default_rng(0).random((2000, 2000)).astype(dtype)
    on_device, other = jnp.asarray(matrix), matrix.copy()
    seconds = min(warm(lambda: matrix @ other).warm, warm(lambda: on_device @ on_device).warm)
    return 2 * 2000**3 / seconds


def exact_sgd(model, n):
    return n * n / 2, 0


def low_rank_sgd(model, n):
    width = model.solver.max_rank  # one pass checks the landmarks, and one learns
    return 2 * n * width, 4 * n * width**2


def low_rank_ridge(model, n):
    width, passes = model.solver.max_rank, 1 if model.input_shape == (1,) else 2
    return passes * n * width, 2 * (passes + 1) * n * width**2


def dense_ridge(model, n):
    return 2.5 * n * n, n**3 / 3  # half the matrix and two residuals; the factor is float32


def conjugate_gradients(model, n):
    return (int(model.iterations[0]) + 2) * n * n, 4 * n * model.solver.max_rank**2


LOOPS = [
    ("exact SGD", mk.KernelSGD(KERNEL, solver=Exact()), 20_000, 1, exact_sgd),
    ("exact SGD", mk.KernelSGD(KERNEL, solver=Exact()), 20_000, 8, exact_sgd),
    ("low-rank SGD", mk.KernelSGD(KERNEL), 10**6, 1, low_rank_sgd),
    ("low-rank ridge", mk.KernelRidge(KERNEL), 10**6, 1, low_rank_ridge),
    ("low-rank ridge", mk.KernelRidge(KERNEL), 10**6, 2, low_rank_ridge),
    ("dense ridge", mk.KernelRidge(KERNEL, solver=Exact()), 8000, 8, dense_ridge),
    (
        "conjugate gradients",
        mk.KernelRidge(KERNEL, solver=ConjugateGradient(256)),
        8000,
        8,
        conjugate_gradients,
    ),
]


def main():
    evaluations = {dimension: kernel_peak(dimension) for dimension in (1, 2, 8)}
    double, single = product_peak(np.float64), product_peak(np.float32)
    print("Kernel values a second, by dimension:", {d: f"{r:.3g}" for d, r in evaluations.items()})
    print(f"Products: {double / 1e9:.0f} Gflop/s in float64, {single / 1e9:.0f} in float32")
    rows = []
    for name, learner, n, dimension, work in LOOPS:
        x, y = peers.transitions(n, dimension)
        timing = warm(lambda learner=learner, x=x, y=y: learner.fit(x, y))
        values, flops = work(timing.result, n)
        rate = single if work is dense_ridge else double
        rows.append(
            {
                "loop": f"{name}, n = {n:,}, d = {dimension}",
                "warm (s)": timing.warm,
                "share of the kernel peak": f"{values / evaluations[dimension] / timing.warm:.0%}",
                "share of the product peak": f"{flops / rate / timing.warm:.0%}",
            }
        )
    print_table("Shares of the peaks", rows)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
