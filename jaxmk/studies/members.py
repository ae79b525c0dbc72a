"""The compiled part of a study: samples and true errors for a chunk of seeds, on all devices.

Parameters are arguments, never constants, so all settings of one shape share a compilation.
Drawing and learning are compiled apart, so that schemes and learners do not multiply either.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from .. import sampling
from .._core import (
    Status,
    Tree,
    compiled,
    default_devices,
    default_float,
    has_failed,
    map_in_batches,
    platform,
    scratch_bytes,
    with_fields,
)
from ..bounds import band_risk, dimension
from ..learners import (
    KernelRidge,
    KernelRLS,
    Learner,
    Model,
    OnlineLearner,
    PenalizedModel,
    Predictor,
    couples_outputs,
    status_of,
)
from ..solvers import ConjugateGradient, landmark_room
from ..theory import Problem, excess_risk
from .design import Scheme, Study

# On an accelerator, a chunk's samples get this much of the memory, and the programs the rest.
SAMPLES_SHARE = 0.25
_BY_SEED = PartitionSpec("seeds")


class Dataset(eqx.Module):
    """How one seed's samples are drawn."""

    problem: Problem
    start: Any
    scheme: Scheme
    size: int = eqx.field(static=True)

    def draw(self, seed: Int[Array, ""]) -> tuple[Array, Array]:
        path_key, noise_key = jax.random.split(jax.random.fold_in(root_key(0), seed))
        chain, scheme = self.problem.chain, getattr(sampling, self.scheme.name)
        options: dict[str, Any] = dict(self.scheme.options)
        if self.scheme.name != "independent":
            law = "stationary" if self.start is None else None
            options |= {"x0": self.start, "start_distribution": law}
        x, y = scheme(path_key, chain, num_samples=self.size, **options)
        return x, y if self.problem.target is None else self.problem.observe(noise_key, x)


class Outcome(NamedTuple):
    """What is recorded of a model. `band` is inf where it is not valid or not asked for."""

    excess_risk: Any
    status: Any
    kernel_error: Any
    band: Any


def root_key(stream: int) -> Array:
    """0 is for seeds, 1 for pilots, 2 for quantiles. Results rest on the generator named."""
    return jax.random.key(stream, impl="threefry2x32")


class Devices(NamedTuple):
    """This host's devices, among which seeds are shared.

    Attributes:
        budget: The bytes that seeds may take side by side on each. It is 0 on a CPU, where one
            seed at a time is faster.
        together: How many seeds each runs at once.
    """

    mesh: Mesh
    budget: float
    together: int = 1

    def shard(self, rows: np.ndarray, size: int) -> Array:
        """The rows, repeated up to a size that the devices share evenly."""
        padded = rows[np.arange(size + -size % self.mesh.size) % len(rows)]
        return jax.device_put(padded, NamedSharding(self.mesh, _BY_SEED))

    def for_each_seed(self, member: Callable[..., Tree], batch: object) -> Tree:
        """`member` of each row of a sharded batch."""
        on_device = partial(map_in_batches, member, most=self.together)
        options: Any = {"in_specs": _BY_SEED, "out_specs": _BY_SEED, "check_vma": False}
        return jax.shard_map(on_device, mesh=self.mesh, **options)(batch)

    def run(self, program: Callable[..., Tree], *arguments: object) -> Tree:
        """`program(devices, ..., batch)`, with as many seeds at once as the budget allows."""
        return program(self.sized_for(program, *arguments), *arguments)

    def sized_for(self, program: Callable[..., object], *arguments: object) -> "Devices":
        """The devices with `together` set by the program's compiled memory, if there is a budget.

        Only the compiler knows what a seed takes, as it decides which tables are ever stored.
        """

        def needed(together: int) -> int:
            return scratch_bytes(program, self._replace(together=together), *arguments)

        if not self.budget:
            return self
        num_seeds = len(jax.tree.leaves(arguments[-1])[0]) // self.mesh.size
        together = min(num_seeds, int(self.budget // max(needed(1), 1)))
        while together > 1 and (used := needed(together)) > self.budget:
            together = int(0.9 * together * self.budget / used)
        return self._replace(together=max(together, 1))


def local_devices(study: Study) -> Devices:
    """Those of `jax.set_mesh` on this host, or else the default ones."""
    mesh = jax.sharding.get_mesh()
    found = default_devices() if mesh.empty else mesh.local_devices
    budget = (1 - SAMPLES_SHARE) * study.memory_mb * 1e6 if platform().batch_bytes else 0
    return Devices(Mesh(np.array(found), tuple(_BY_SEED)), budget)


def draw_chunk(devices: Devices, dataset: Dataset, seeds: Array) -> tuple[Array, Array]:
    """The samples of each seed. Drawing is quicker side by side even on a CPU."""
    return devices._replace(together=len(seeds)).run(_draw, dataset, seeds)


@compiled
def _draw(devices: Devices, dataset: Dataset, seeds: Array) -> tuple[Array, Array]:
    return devices.for_each_seed(dataset.draw, seeds)


def learn_chunk(
    devices: Devices, study: Study, problem: Problem, learner: Learner, samples: tuple[Array, Array]
) -> Outcome:
    """Outcomes of shape (seeds, sizes), as NumPy arrays."""
    failure = np.asarray(study.failure_probability, default_float())
    if not (with_band := study.bounds and _has_band(learner, problem)):
        # Only the points matter then, so all chains of one shape can share a compilation.
        problem = with_fields(problem, chain=None, target=None)
    setting = learner, problem, study.sample_sizes, failure if with_band else None
    return jax.tree.map(np.array, devices.run(_learn, *setting, samples))


@compiled
def _learn(
    devices: Devices,
    learner: Learner,
    problem: Problem,
    sizes: tuple[int, ...],
    failure_probability: Array | None,
    samples: tuple[Array, Array],
) -> Outcome:
    def score(model: Predictor) -> Outcome:
        risk = excess_risk(model, problem)
        band = jnp.full_like(risk, jnp.inf)
        if failure_probability is not None:
            assert isinstance(model, PenalizedModel)
            band = band_risk(model, problem, failure_probability=failure_probability).value
        status = status_of(model)
        status = jnp.where(jnp.isfinite(risk) | has_failed(status), status, int(Status.DIVERGED))
        kernel_error = jnp.asarray(getattr(model, "kernel_error", 0), risk.dtype)
        return Outcome(jnp.where(has_failed(status), jnp.nan, risk), status, kernel_error, band)

    return devices.for_each_seed(lambda pair: _curve(learner, pair, sizes, score), samples)


def _has_band(learner: Learner, problem: Problem) -> bool:
    """Whether the confidence band can be valid: the target's norm must be computable."""
    if not isinstance(learner, KernelRidge | KernelRLS) or couples_outputs(learner):
        return False
    is_computable = not problem.chain.is_estimate and dimension(learner.kernel, problem) is not None
    return is_computable and not isinstance(learner.solver, ConjugateGradient)


def _curve(
    learner: Learner,
    samples: tuple[Array, Array],
    sizes: tuple[int, ...],
    score: Callable[[Predictor], Outcome],
) -> Outcome:
    """The score of the learner's fit to the first samples, for each of the sizes."""
    x, y = samples
    if isinstance(learner, OnlineLearner):
        # Snapshots have one shape, so they are scored by one piece of compiled code.
        arrays, rest = eqx.partition(learner.snapshots(x, y, sizes, throw=False), eqx.is_array)
        return jax.lax.map(lambda model: score(eqx.combine(model, rest[0])), _stack(arrays))
    if not (isinstance(learner, KernelRidge) and landmark_room(learner.solver)):
        return _stack([score(learner.fit(x[:size], y[:size], throw=False)) for size in sizes])
    return jax.lax.map(lambda size: score(fit_to_first(learner, x, y, size)), jnp.asarray(sizes))


def fit_to_first(ridge: KernelRidge, x: Array, y: Array, size: Array) -> Model:
    """A low-rank fit is so cheap that masking the later samples beats compiling each size."""
    used = jnp.arange(len(x), dtype=size.dtype) < size
    x_used, y_used = (jnp.where(used.reshape(-1, *[1] * (a.ndim - 1)), a, a[:1]) for a in (x, y))
    model = ridge.fit(x_used, y_used, weights=used.astype(x.dtype), throw=False)
    return dataclasses.replace(model, num_samples=size)


def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
