"""Compile the main programs for an NVIDIA H100, without one, and hold their counts to budgets.

These are counts of what XLA would run, and not timings. It needs JAX's CUDA plugin, which the
manual's page on devices says how to install. Names on the command line select programs.
"""

import importlib.util
import os
import re
import sys
from collections import Counter
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.topologies import get_topology_desc

import jaxmk as mk
from jaxmk.control.planner import _plan as plan
from jaxmk.identification.chain import _runs as identified_runs
from jaxmk.studies import guarantees, members, planning

from .harness import print_table

CARD_BYTES = 80 * 10**9
# What XLA must know of the card, as the fields of its GpuDeviceInfoProto.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": CARD_BYTES,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}
KERNELS = {"fusion", "custom-call", "copy", "copy-start", "sort"}
GAUSSIAN = mk.kernels.Gaussian


class Cost(NamedTuple):
    """`waits` are conditionals and loops of unknown length: the host must read their predicate."""

    launches: int
    waits: int
    gigabytes: float


@cache
def card():
    """A mesh of one H100 that can be compiled for, and cannot run anything."""
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        f'gpu_device_info {{{fields}}} platform_name: "CUDA" device_description_str: "H100" '
        "dnn_version_info {major: 9 minor: 10} runtime_version {major: 12 minor: 9}"
    )
    devices = get_topology_desc("H100", "cuda", target_config=target, topology="1x1x1").devices
    return jax.sharding.Mesh(np.array(devices), ("seeds",))


def array(*shape, dtype=np.float64, spec=()):
    """An argument that lies on the card."""
    placement = jax.sharding.NamedSharding(card(), jax.P(*spec))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=placement)


def count(hlo):
    """The launches and the waits in one run of an optimised module, given as text.

    A loop of unknown length counts as one pass, and a conditional as its longest branch.
    """
    totals = {}
    for line in hlo.splitlines():  # a computation is printed before those that call it
        if header := re.match(r"(?:ENTRY )?(%\S+) \(.*\{$", line):
            total = totals[header[1]] = Counter()
        elif instruction := re.match(r"\s+(?:ROOT )?%\S+ = .*?\s([a-z-]+)\((.*)", line):
            opcode, rest = instruction.groups()
            callees = [totals[name] for name in re.findall(r"%[\w.-]+", rest) if name in totals]
            if opcode in KERNELS:
                total["launches"] += 1
            elif opcode == "call":
                total += callees[0]
            elif opcode == "conditional":
                total += max(callees, key=lambda branch: branch["launches"]) + Counter(waits=1)
            elif opcode == "while":
                body = totals[re.search(r"body=(%[\w.-]+)", rest)[1]]
                known = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
                passes = int(known[1]) if known else 1
                total += Counter({name: passes * number for name, number in body.items()})
                total["waits"] += not known
    return total["launches"], total["waits"]


def cost(lowered, held_bytes=0):
    """The memory is that of the arguments, the results and the scratch space together."""
    program = lowered.compile()
    usage = program.memory_analysis()
    used = usage.argument_size_in_bytes + usage.output_size_in_bytes + usage.temp_size_in_bytes
    return Cost(*count(program.as_text()), (used + held_bytes) / 1e9)


def jitted(function, *arguments):
    return cost(jax.jit(function).lower(*arguments))


def risk_gradient(chain, **options):
    """In the lengthscale and the regularization, as a step of `mk.tune` takes it."""

    def risk(values):
        ridge = mk.KernelRidge(GAUSSIAN(values[0]), values[1])
        return mk.objectives.simulated_risk(ridge, chain, 50, key=jax.random.key(0), **options)

    return jitted(jax.value_and_grad(risk), array(2))


def known_chain():
    return risk_gradient(mk.catalog.Bilinear(), num_seeds=1000)


def own_chain():
    chain = mk.Chain(lambda x, u: 0.7 * jnp.sin(3 * x) + 0.3 * u)
    return risk_gradient(chain, num_seeds=2000, start=0.5)


def leave_one_out():
    def loss(values, x, y):
        return mk.objectives.leave_one_out(mk.KernelRidge(GAUSSIAN(values[0]), values[1]), x, y)

    return jitted(jax.value_and_grad(loss), array(2), array(2000, 4), array(2000))


def many_ridges():
    def predictions(x, y):
        return mk.KernelRidge(GAUSSIAN(0.5)).fit(x, y, throw=False).predict(x[:100])

    return jitted(jax.vmap(predictions), array(500, 6000), array(500, 6000))


def forgetting():
    rls = mk.KernelRLS(GAUSSIAN(0.5), forgetting=0.99, solver=mk.solvers.LowRank(32))
    return jitted(partial(rls.prequential_errors, throw=False), array(10_000), array(10_000))


def paths():
    def path(seed):
        return mk.simulate(jax.random.key(seed), mk.catalog.Bilinear(), 0.5, 10_000)

    return jitted(jax.vmap(path), array(10_000, dtype=np.uint32))


@cache
def planned_study():
    """A study of 10⁵ samples on some 180 landmarks, its cell, and the size of its chunks."""
    ridge = {"ridge": mk.KernelRidge(GAUSSIAN(0.014), 1e-3)}
    chains = {"bilinear": mk.catalog.Bilinear()}
    study = mk.studies.Study(chains, ridge, sample_sizes=[10**5], seeds=1000, memory_mb=40_000)
    devices, cells = members.local_devices(study)._replace(mesh=card()), planning.plan_cells(study)
    return study, devices, cells[0], planning.plan_chunks(study, cells, [[]], devices)[0].size


def study_program(program, *arguments):
    """As the study would size it, with a chunk's samples in memory beside it."""
    _, devices, cell, size = planned_study()
    lowered = program.lower(devices.sized_for(program, *arguments), *arguments)
    return cost(lowered, held_bytes=16 * size * cell.dataset.size)


def study_draws():
    *_, cell, size = planned_study()
    return study_program(members._draw, cell.dataset, array(size, dtype=np.uint32, spec=["seeds"]))


def study_fits():
    study, _, cell, size = planned_study()
    setting = cell.learners["ridge"], cell.dataset.problem, study.sample_sizes, None
    return study_program(members._learn, *setting, (array(size, 10**5, spec=["seeds"]),) * 2)


def study_bounds():
    study, _, cell, _ = planned_study()
    ridge, sizes = cell.learners["ridge"], np.array(study.sample_sizes, np.int32)
    setting = ridge, guarantees.method_for(ridge, cell.dataset.problem), sizes, np.asarray(0.05)
    data = (array(guarantees.NUM_SEEDS, 10**5, spec=["seeds"]),) * 3
    return study_program(guarantees._observe, *setting, data)


@cache
def identified():
    """`mk.identify` fits with NumPy on the host, so only its chain's runs can be compiled."""
    rng, y = np.random.default_rng(0), np.zeros(300)
    inputs = rng.uniform(-1, 1, len(y))
    for t in range(1, len(y)):
        y[t] = np.sin(2 * y[t - 1]) / 2 + inputs[t - 1] + 0.05 * rng.normal()
    return mk.identify(y, inputs, lags=2)


# The public calls add a check of the result that reports to the host, and needs a real device.
def runs():
    law, key = identified().function, jax.random.key(0)
    return cost(identified_runs.lower(law, array(len(law.start)), array(200, 1), key, 1000))


def planner():
    plant = identified()
    policy = mk.control.Planner(plant, lambda y, a: jnp.sum((y - 0.5) ** 2), (-1, 1))
    return jitted(jax.vmap(partial(plan, policy)), array(16, *plant.default_start.shape))


# What each program may take: a margin over today's counts, or the memory that a study was given.
BUDGETS = {
    known_chain: ("gradient of simulated_risk, 1,000 seeds of 50", Cost(150, 10, 0.2)),
    own_chain: ("the same on a user's chain, 2,000 seeds", Cost(150, 10, 0.4)),
    leave_one_out: ("gradient of leave_one_out, 2,000 samples", Cost(100, 2, 0.3)),
    many_ridges: ("vmap of the default ridge, 500 seeds of 6,000", Cost(8000, 10, 16)),
    forgetting: ("prequential RLS with forgetting, 10,000 samples", Cost(2000, 5, 0.1)),
    paths: ("10,000 paths of 10,000 steps", Cost(2000, 0, 4)),
    study_draws: ("a study in 40 GB, 1,000 seeds of 10⁵: draws", Cost(20_000, 0, 40)),
    study_fits: ("its fits", Cost(2500, 15, 40)),
    study_bounds: ("its bounds from the data", Cost(1000, 15, 40)),
    runs: ("1,000 runs of 200 steps of an identified chain", Cost(5000, 0, 0.1)),
    planner: ("Planner on that chain, 16 states, horizon 40", Cost(40_000, 0, 0.2)),
}


def aim_at_the_card():
    """Make XLA compile with no card, and jaxmk choose as it would on one. Call it first."""
    if not importlib.util.find_spec("jax_cuda12_plugin"):
        sys.exit("This needs JAX's CUDA plugin: see docs/devices.md.")
    (toolkit,) = importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations
    # Autotuning would run kernels. Optimising inside them takes long, and changes no count.
    os.environ["XLA_FLAGS"] = (
        f"--xla_gpu_cuda_data_dir={toolkit} --xla_gpu_autotune_level=0 "
        "--xla_backend_optimization_level=0 --xla_gpu_disable_gpuasm_optimizations=true"
    )
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    mock.patch("jax.default_backend", return_value="gpu").start()
    mock.patch("jaxmk._core.memory.free_bytes", return_value=CARD_BYTES).start()


def main(names):
    programs = {program.__name__: program for program in BUDGETS}
    if unknown := set(names) - set(programs):
        sys.exit(f"No program is named {unknown.pop()}. Choose from {', '.join(programs)}.")
    aim_at_the_card()
    rows = []
    for name in names or programs:
        (title, budget), found = BUDGETS[programs[name]], programs[name]()
        row, pairs = {"": title}, list(zip(found, budget, strict=True))
        for field, (used, most) in zip(Cost._fields, pairs, strict=True):
            row[field] = f"{round(used, 2):,} of {most:,}"
        rows.append(row | {"budget": "met" if all(a <= b for a, b in pairs) else "MISSED"})
    print_table(f"Counts for an H100, not timings, JAX {jax.__version__}", rows)
    sys.exit(any(row["budget"] != "met" for row in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
