"""The choices that are made once, on pilot data, before any seed runs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core import default_float, require_memory, with_fields
from ..chains import decorrelation_lag, simulate
from ..learners import KernelLearner, Learner
from ..solvers import (
    ConjugateGradient,
    Exact,
    Nystrom,
    SharedLandmarks,
    Solver,
    freeze,
    inputs_only,
    landmark_room,
)
from ..theory import Problem, problem_of
from .design import SCHEME_OPTIONS, Scheme, Study
from .members import SAMPLES_SHARE, Dataset, Devices, root_key

_PILOT_STEPS = 2**17
_SEEDS_PER_CPU = 32  # few enough to lose little to a kill, and enough to hide the time to save


class Cell(NamedTuple):
    """One chain under one scheme, with the learners' solvers chosen for it."""

    chain: str
    dataset: Dataset
    learners: dict[str, Learner]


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
    size, pilot_key = study.sample_sizes[-1], jax.random.split(root_key(1))[1]
    for name, source in study.chains.items():
        with blaming(f"Chain {name!r}"):
            # As NumPy arrays, parameters fit any mesh.
            chain, start, target, scale = jax.device_get(
                (source.chain, source.start, source.target, source.noise_scale)
            )
            problem = problem_of(chain, start, target=target, noise_scale=scale, noise=source.noise)
            start = None if start is None else problem.chain._as_state(start)
            pilot = _pilot(pilot_key, problem, start)
            schemes = [_with_spacing(scheme, pilot) for scheme in study.sampling]
        learners = _planned(study.learners, pilot, size, name)
        distinct = {str(scheme): scheme for scheme in schemes}.values()
        cells += [Cell(name, Dataset(problem, start, each, size), learners) for each in distinct]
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


def _planned(
    learners: dict[str, Learner], pilot: np.ndarray, size: int, chain: str
) -> dict[str, Learner]:
    """The learners with their solvers chosen, and where they pay with landmarks for all seeds."""
    planned = {name: jax.device_get(learner) for name, learner in learners.items()}
    inputs = pilot.reshape(len(pilot), -1)
    alike: dict[object, dict[str, Solver]] = {}
    for name, learner in planned.items():
        if isinstance(learner, KernelLearner):
            with blaming(f"Learner {name!r} on chain {chain!r}"):
                learner.kernel.check_domain(inputs)
                task = learner._task(inputs_only(inputs), size)
                solver = freeze(learner.solver, task, pilot="path")
            alike.setdefault(jax.tree.structure(learner), {})[name] = solver
    # Learners that differ only in their numbers get one width, and so one compilation.
    for solvers in alike.values():
        width = max(map(landmark_room, solvers.values()))
        for name, solver in solvers.items():
            if isinstance(solver, SharedLandmarks):
                solver = SharedLandmarks(solver.basis.resized(width))
            planned[name] = with_fields(planned[name], solver=solver)
    return planned


def plan_chunks(
    study: Study, cells: list[Cell], done: list[np.ndarray], devices: Devices
) -> list[Chunk]:
    """Chunks of the seeds that are not done, each within the memory budget."""
    chunks = []
    for index, cell in enumerate(cells):
        pending = np.setdiff1d(np.arange(study.seeds), done[index]).tolist()
        if not pending:
            continue
        largest = _seeds_per_device(cell, study.memory_mb * 1e6, devices) * devices.mesh.size
        size = math.ceil(study.seeds / math.ceil(study.seeds / largest))
        chunks += [Chunk(index, pending[i : i + size], size) for i in range(0, len(pending), size)]
    return chunks


def _seeds_per_device(cell: Cell, budget: float, devices: Devices) -> int:
    problem, size = cell.dataset.problem, cell.dataset.size
    item = default_float().itemsize
    columns = problem.points[0].size + problem.mean[0].size + math.prod(problem.chain.noise_shape)
    samples = 3 * item * size * columns
    fitting = item * max(_working_numbers(each, problem, size) for each in cell.learners.values())
    require_memory(
        (samples + fitting) * (1 if devices.budget else devices.mesh.size),
        f"Learning from {size:,} samples of chain {cell.chain!r}",
        "Use fewer samples or devices, or a LowRank solver.",
    )
    if devices.budget:
        return max(1, int(SAMPLES_SHARE * budget // samples))
    return max(1, min(_SEEDS_PER_CPU, int((budget - fitting) // samples)))


def _working_numbers(learner: Learner, problem: Problem, size: int) -> int:
    """About how many numbers one fit holds at once. A user's learner may well compare all pairs."""
    if not isinstance(learner, KernelLearner):
        return size * min(size, 1024)
    inputs = inputs_only(np.asarray(problem.points).reshape(len(problem.points), -1))
    solver, task = learner.solver, learner._task(inputs, size)
    if isinstance(solver, Exact) and task.method != "SGD":
        return 3 * task.num_samples**2
    tiles_and_rows = 2**19 + 8 * task.num_samples
    if isinstance(solver, ConjugateGradient):
        return tiles_and_rows + solver.max_rank * (8 * solver.max_rank + task.num_samples)
    return tiles_and_rows + (28 if isinstance(solver, Nystrom) else 8) * landmark_room(solver) ** 2
