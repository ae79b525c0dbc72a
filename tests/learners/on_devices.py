"""Checks that need several devices, which a process must ask for before JAX starts.

With no arguments it takes four CPU devices. With an address and an index it is one of two hosts.
"""

import math
import re
import sys
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import LowRank, Nystrom
from tests.references import noisy_path, ridge_solve

KERNEL, QUERIES, SIZE = mk.kernels.Gaussian(0.5), np.linspace(0.1, 0.9, 5), 4400
LOW_RANK = mk.KernelRidge(KERNEL, solver=LowRank(16))


def mesh_of(kind):
    return jax.make_mesh((jax.device_count(),), ("devices",), (kind,))


def sharded(mesh, *arrays):
    sharding = NamedSharding(mesh, PartitionSpec("devices"))
    return [jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in arrays]


def run_and_count(function, *arguments):
    """The result, and the most numbers in an array that passes between devices."""
    program = jax.jit(function).lower(*arguments).compile()
    results = re.findall(r"= (.*?) (?:all-|collective-)[a-z-]+\(", program.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", "".join(results))
    return program(*arguments), max((math.prod(map(int, s.split(","))) for s in shapes), default=1)


def predictions(learner, x, y, **options):
    return learner.fit(x, y, throw=False, **options).predict(QUERIES)


def check_seeds():
    xs, ys = (array.reshape(8, 50) for array in noisy_path(400))

    def total(lengthscale, x, y):
        return predictions(mk.KernelRidge(mk.kernels.Gaussian(lengthscale)), x, y).sum()

    def expected(scale):
        runs = zip(xs, ys, strict=True)
        return np.array([ridge_solve(x, y, 0.05, QUERIES, scale).sum() for x, y in runs])

    for mesh in map(mesh_of, (AxisType.Explicit, AxisType.Auto)):
        with jax.set_mesh(mesh):
            batch = jax.vmap(partial(jax.value_and_grad(total), 0.5))
            (values, slopes), moved = run_and_count(batch, *sharded(mesh, xs, ys))
        assert_allclose(values, expected(0.5))
        assert_allclose(slopes, (expected(0.50001) - expected(0.49999)) / 2e-5, atol=1e-6)
        assert moved < 50


def check_traced_rows():
    x, y = noisy_path(SIZE)
    weights = np.random.default_rng(0).random(SIZE)
    rough = mk.KernelRidge(mk.kernels.Matern32(0.5), solver=Nystrom(rank=8))

    def fit(x, y, weights):
        return predictions(rough, x, y, weights=weights)

    expected = jax.jit(fit)(x, y, weights)
    for mesh in map(mesh_of, (AxisType.Explicit, AxisType.Auto)):
        with jax.set_mesh(mesh):
            found, moved = run_and_count(fit, *sharded(mesh, x, y, weights))
        assert_allclose(found, expected, atol=1e-10)
        assert moved <= 1024


def check_eager_rows(mesh):
    x, y = noisy_path(2400)
    rows, broken = sharded(mesh, x, y), sharded(mesh, x, np.where(x == x[-3], np.nan, y))
    model = LOW_RANK.fit(*rows)
    assert_allclose(model.predict(QUERIES), ridge_solve(x, y, 2.4, QUERIES, 0.5), atol=1e-8)
    with pytest.raises(ValueError, match="NaN"):
        LOW_RANK.fit(*broken)
    with pytest.raises(ValueError, match="center=True"):
        mk.KernelRidge(KERNEL, 0.5, solver=LowRank(16)).fit(*sharded(mesh, x, y + 1000))
    return x, y, rows


def on_four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    check_seeds()
    check_traced_rows()
    x, y, rows = check_eager_rows(mesh_of(AxisType.Explicit))
    model = mk.KernelRLS(KERNEL, 0.1, forgetting=0.999, solver=Nystrom()).fit(*rows)
    expected = ridge_solve(x, y, 0.1, QUERIES, 0.5, 0.999 ** np.arange(len(x))[::-1])
    assert_allclose(model.predict(QUERIES), expected, atol=1e-7)


def on_two_hosts(address, index):
    jax.config.update("jax_num_cpu_devices", 2)
    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    jax.distributed.initialize(address, 2, int(index), **options)
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        *_, rows = check_eager_rows(mesh)
        with pytest.raises(ValueError, match=r"several hosts.*LowRank"):
            mk.KernelSGD(KERNEL).fit(*rows)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    on_two_hosts(*sys.argv[1:]) if sys.argv[1:] else on_four_devices()
