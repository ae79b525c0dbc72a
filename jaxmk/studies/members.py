"""The compiled part of a study: samples and true errors for a chunk of seeds, on all devices.

Parameters are arguments, never constants, so all settings of one shape share a compilation.
Drawing and learning are compiled apart, so that schemes and learners do not multiply either.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from .. import sampling
from .._core import Status, Tree, compiled, has_failed, with_fields
from ..bounds import band_risk, dimension
from ..kernels import MatrixKernel
from ..learners import (
    KernelRidge,
    KernelRLS,
    Learner,
    Model,
    OnlineLearner,
    PenalizedModel,
    Predictor,
    status_of,
)
from ..solvers import ConjugateGradient, landmark_room
from ..theory import Problem, excess_risk
from .design import Scheme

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


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), tuple(_BY_SEED))


def runs_seeds_together(mesh: Mesh) -> bool:
    """On a CPU one seed at a time is 3 times faster: it stays in the cache, and skips branches."""
    return mesh.devices.flat[0].platform != "cpu"


def shard(mesh: Mesh, rows: np.ndarray, size: int) -> Array:
    """The rows, repeated up to a size that the devices share evenly."""
    padded = rows[np.arange(size + -size % mesh.size) % len(rows)]
    return jax.device_put(padded, NamedSharding(mesh, _BY_SEED))


def _by_device(mesh: Mesh, function: Callable[[Any], Any], batch: Any) -> Any:
    options: Any = {"in_specs": _BY_SEED, "out_specs": _BY_SEED, "check_vma": False}
    return jax.shard_map(function, mesh=mesh, **options)(batch)


def for_each_seed(mesh: Mesh, together: bool, member: Callable[..., Tree], batch: object) -> Tree:
    on_device = jax.vmap(member) if together else lambda batch: jax.lax.map(member, batch)
    return _by_device(mesh, on_device, batch)


@compiled
def draw_chunk(mesh: Mesh, dataset: Dataset, seeds: Array) -> tuple[Array, Array]:
    return _by_device(mesh, jax.vmap(dataset.draw), seeds)


def scoring_problem(problem: Problem, with_band: bool) -> Problem:
    """Without a band only the points matter, so all chains of one shape can share a compilation."""
    return problem if with_band else with_fields(problem, chain=None, target=None)


@compiled
def learn_chunk(
    mesh: Mesh,
    together: bool,
    learner: Learner,
    problem: Problem,
    sizes: tuple[int, ...],
    failure_probability: Array | None,
    samples: tuple[Array, Array],
) -> Outcome:
    """Outcomes of shape (seeds, sizes)."""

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

    def member(pair: tuple[Array, Array]) -> Outcome:
        return _curve(learner, *pair, sizes, score)

    return for_each_seed(mesh, together, member, samples)


def has_band(learner: Learner, problem: Problem) -> bool:
    """Whether the confidence band can be valid: the target's norm must be computable."""
    if not isinstance(learner, KernelRidge | KernelRLS):
        return False
    is_iterative = isinstance(learner.solver, ConjugateGradient)
    if (
        is_iterative
        or isinstance(learner.kernel, MatrixKernel)
        or np.ndim(getattr(learner, "regularization", 0))
    ):
        return False
    return not problem.chain.is_estimate and dimension(learner.kernel, problem) is not None


def _curve(
    learner: Learner,
    x: Array,
    y: Array,
    sizes: tuple[int, ...],
    score: Callable[[Predictor], Outcome],
) -> Outcome:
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
