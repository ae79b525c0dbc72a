"""Studies whose half-finished folders are stored. What is on record must not be changed.

`python -m tests.studies.cases FOLDER NAME...` interrupts each named study in a folder of that name,
and writes the tables of an uninterrupted run to `expected.npz`.
"""

import contextlib
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxmk as mk
from jaxmk.studies import Source, Study, run
from tests.storage.records import write_records


def step(x, u):
    return 0.6 * jnp.sin(2 * x) + u - 0.5


def quadratic(x, z):
    return (1 + jnp.sum(x * z)) ** 2


def own_functions(**options):
    chains = {"own": Source(mk.Chain(step), start=0.25)}
    learners = {"ridge": mk.KernelRidge(mk.kernels.FromFunction(quadratic), 0.01)}
    return Study(chains, learners, sample_sizes=(20, 60), seeds=4, bounds=False, **options)


def default_learners(**options):
    kernel = mk.kernels.Gaussian(0.7)
    chain = mk.FiniteChain([[0.5, 0.4, 0.1], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]], [-1.0, 0.0, 1.0])
    learners = {
        "ridge": mk.KernelRidge(kernel),
        "rls": mk.KernelRLS(kernel),
        "sgd": mk.KernelSGD(kernel),
    }
    chains = {"three states": Source(chain, start=1.0)}
    return Study(chains, learners, sample_sizes=(20, 60), seeds=4, **options)


def every_solver(**options):
    line, bump, solvers = mk.kernels.Linear(1.0), mk.kernels.Gaussian(0.7), mk.solvers
    learners = {
        "auto": mk.KernelRidge(mk.kernels.FromFunction(quadratic), 0.01),
        "exact": mk.KernelSGD(line, 0.1, 0.01, solver=solvers.Exact()),
        "low rank": mk.KernelRLS(line, 0.5, solver=solvers.LowRank(4)),
        "iterative": mk.KernelRidge(bump, 0.01, solver=solvers.ConjugateGradient(4, 1e-12)),
        "nystrom": mk.KernelRidge(bump, 0.01, solver=solvers.Nystrom(rank=8, seed=1)),
    }
    chains = {"bilinear": Source(mk.catalog.Bilinear(), start=1.0)}
    return Study(chains, learners, sample_sizes=(20, 60), seeds=4, bounds=False, **options)


STUDIES = {study.__name__: study for study in (own_functions, default_learners, every_solver)}


def observe(results):
    """Each column of each table."""
    tables = {name: getattr(results, name) for name in ("runs", "summary", "bounds", "rates")}
    return {
        f"{name}: {column}": values.to_numpy()
        for name, table in tables.items()
        for column, values in table.items()
        if len(table)
    }


def stop_half_way(done, total):
    if 2 * done >= total:
        raise InterruptedError


def write(folder, names):
    if any((folder / name).exists() for name in (*names, "expected.npz")):
        raise SystemExit(f"{folder} has fixtures already.")
    for name in names:
        # So small a budget gives each seed a chunk of its own.
        with contextlib.suppress(InterruptedError):
            run(STUDIES[name](memory_mb=1), folder / name, progress=stop_half_way)
    records = {name: observe(run(STUDIES[name]())) for name in names}
    write_records(folder / "expected.npz", records)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    write(Path(sys.argv[1]), sys.argv[2:])
