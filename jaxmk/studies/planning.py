"""The choices that are made once, on pilot data, before any seed runs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from .._core.arrays import default_float
from .._core.memory import require_memory
from .._core.storable import with_fields
from ..chains import decorrelation_lag, simulate
from ..learners import KernelRidge, KernelSGD
from ..solvers import Auto, Exact, LowRank
from ..solvers.rank import snug_width
from ..theory import Problem
from .design import SCHEME_OPTIONS, AnyLearner, Scheme, Study
from .members import Dataset, Fitter, root_key, runs_seeds_together
from .truth import problem_of

_PILOT_STEPS = 2**17
_SAMPLES_PER_LANDMARK = 4
_SEEDS_PER_CPU = 32  # few enough to lose little to a kill, and enough to hide the time to save


class Cell(NamedTuple):
    """One chain under one scheme, with the learners' solvers chosen for it."""

    chain: str
    dataset: Dataset
    fitters: dict[str, Fitter]


class Chunk(NamedTuple):
    """The unit of work and of saving: some seeds of one cell, for all its learners."""

    cell: int
    seeds: list[int]
    size: int


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put the part of the study that an error is about in front of its message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


def plan_cells(study: Study) -> list[Cell]:
    cells: list[Cell] = []
    size, (truth_key, pilot_key) = study.sample_sizes[-1], jax.random.split(root_key(1))
    for name, source in study.chains.items():
        with blaming(f"Chain {name!r}"):
            problem = problem_of(source, truth_key)
            start = None if source.start is None else problem.chain._as_state(source.start)
            pilot = _pilot(pilot_key, problem, start)
            schemes = [_with_spacing(scheme, pilot) for scheme in study.sampling]
        fitters = _fitters(study.learners, pilot, size, name)
        distinct = {str(scheme): scheme for scheme in schemes}.values()
        cells += [Cell(name, Dataset(problem, start, each, size), fitters) for each in distinct]
    return cells


def _pilot(key: jax.Array, problem: Problem, start: Any) -> np.ndarray:
    """A long path, which meets the tails that some seed will."""
    law = "stationary" if start is None else None
    path = simulate(key, problem.chain, start, _PILOT_STEPS - 1, start_distribution=law)
    return np.asarray(path, default_float())


def _with_spacing(scheme: Scheme, pilot: np.ndarray) -> Scheme:
    given = dict(scheme.options)
    missing = [key for key in SCHEME_OPTIONS[scheme.name] if key not in (*given, "offset")]
    if not missing:
        return scheme
    lag = decorrelation_lag(pilot)
    # A pair takes two times, so strides and caps are one more than the lag.
    chosen = {key: lag + (key in ("stride", "num_paths")) for key in missing}
    return Scheme(scheme.name, **given, **chosen)


def _fitters(
    learners: dict[str, AnyLearner], pilot: np.ndarray, size: int, chain: str
) -> dict[str, Fitter]:
    fitters, widest = {}, dict[Any, int]()
    for name, learner in learners.items():
        with blaming(f"Learner {name!r} on chain {chain!r}"):
            _, basis = fitters[name] = _fitter(learner, pilot.reshape(len(pilot), -1), size)
        if basis is not None:
            shape = jax.tree.structure(learner)
            widest[shape] = max(widest.get(shape, 1), int(basis.rank))
    # Learners that differ only in their numbers get one width, and so one compilation.
    for name, (learner, basis) in fitters.items():
        if basis is None:
            continue
        width = widest[jax.tree.structure(learner)]
        if isinstance(learner, KernelRidge):
            fitters[name] = Fitter(with_fields(learner, solver=LowRank(snug_width(width + 2))))
        else:
            fitters[name] = Fitter(
                with_fields(learner, solver=LowRank(width)), basis.resized(width)
            )
    return fitters


def _fitter(learner: AnyLearner, pilot: np.ndarray, size: int) -> Fitter:
    """The learner with its solver chosen; or as it is, with the landmarks that it should use."""
    learner.kernel.check_domain(pilot)
    if not isinstance(learner.solver, Auto):
        return Fitter(learner)
    # Landmarks depend on the kernel alone. Whether they are accurate enough is up to the learner.
    basis = KernelSGD(learner.kernel)._automatic_basis(pilot)
    if basis is not None and int(basis.rank) * _SAMPLES_PER_LANDMARK <= size:
        enough = pilot[: max(size, 4096, 128 * int(basis.rank))]
        if isinstance(learner.resolve_solver(enough).solver, LowRank):
            return Fitter(learner, basis)
    return Fitter(learner.resolve_solver(pilot[np.arange(size) % len(pilot)]))


def plan_chunks(study: Study, cells: list[Cell], done: list[np.ndarray], mesh: Mesh) -> list[Chunk]:
    """Chunks of the seeds that are not done, each within the memory budget."""
    chunks = []
    for index, cell in enumerate(cells):
        pending = np.setdiff1d(np.arange(study.seeds), done[index]).tolist()
        if not pending:
            continue
        largest = _seeds_per_device(cell, study.memory_mb * 1e6, mesh) * mesh.size
        size = math.ceil(study.seeds / math.ceil(study.seeds / largest))
        chunks += [Chunk(index, pending[i : i + size], size) for i in range(0, len(pending), size)]
    return chunks


def _seeds_per_device(cell: Cell, budget: float, mesh: Mesh) -> int:
    problem, size = cell.dataset.problem, cell.dataset.size
    item = default_float().itemsize
    columns = problem.points[0].size + problem.mean[0].size + math.prod(problem.chain.noise_shape)
    samples = 3 * item * size * columns
    fitting = item * max(_working_numbers(each.learner, size) for each in cell.fitters.values())
    together = runs_seeds_together(mesh)
    require_memory(
        (samples + fitting) * (1 if together else mesh.size),
        f"Learning from {size:,} samples of chain {cell.chain!r}",
        "Use fewer samples or devices, or a LowRank solver.",
    )
    if together:
        return max(1, int(budget // (samples + fitting)))
    return max(1, min(_SEEDS_PER_CPU, int((budget - fitting) // samples)))


def _working_numbers(learner: AnyLearner, size: int) -> int:
    """About how many numbers one fit holds at once."""
    if isinstance(learner.solver, Exact) and not isinstance(learner, KernelSGD):
        return 3 * size**2
    rank = getattr(learner.solver, "max_rank", 0)
    return 2**19 + 8 * rank**2 + (8 if isinstance(learner.solver, LowRank) else 8 + rank) * size
