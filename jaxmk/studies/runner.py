"""Running a study: planning it, computing the chunks that are missing, and gathering them."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from .._core import Status, default_float, with_fields
from ..learners import KernelLearner, Learner
from ..solvers import LowRank, is_exact, landmark_room, padded_rank
from . import guarantees, members
from .description import describe_study, first_difference, versions
from .design import Study
from .folder import Arrays, Folder, pack, unpack
from .guarantees import Observed
from .hosts import Hosts
from .members import Outcome
from .planning import Cell, Chunk, blaming, plan_cells, plan_chunks
from .report import write_outputs
from .results import Results, gather

Progress = Callable[[int, int], None]


def run(
    study: Study, folder: str | os.PathLike[str] | None = None, *, progress: Progress | None = None
) -> Results | None:
    """Run a study on all local devices, and after `join_hosts` on all hosts. Eager.

    A run that fails, as by diverging, is recorded with its status, and the rest go on.

    Args:
        study: What to compare.
        folder: Where to keep finished chunks, and to write the tables, the figure and the report.
            The same study resumes from it; a different one is refused.
        progress: Called with the numbers of finished runs and of all runs, after each chunk.

    Returns:
        The results; on every host but the first, None.
    """
    if not isinstance(study, Study):
        raise ValueError(f"run needs a Study, but got a {type(study).__name__}: see read_config.")
    hosts, mesh = Hosts(), members.local_mesh()
    if hosts.index > 0:
        _assist(study, hosts, mesh)
        return None
    with _announcing(hosts, "end"):
        results = _lead(study, folder, progress or (lambda done, total: None), hosts, mesh)
    hosts.send("end", b"")
    return results


@contextmanager
def _announcing(hosts: Hosts, topic: str) -> Iterator[None]:
    """Tell the hosts that wait for a topic if it will never come."""
    try:
        yield
    except Exception as error:
        hosts.send_failure(topic, error)
        raise


def _lead(
    study: Study, path: str | os.PathLike[str] | None, progress: Progress, hosts: Hosts, mesh: Mesh
) -> Results:
    with _announcing(hosts, "plan"):
        cells = plan_cells(study)
        record = _record(study, cells, hosts, mesh)
        folder = None if path is None else Folder(path, record)
        finished = [] if folder is None else folder.chunks()
        done = [
            np.array([seed for part in finished if part["cell"] == cell for seed in part["seeds"]])
            for cell in range(len(cells))
        ]
        chunks = plan_chunks(study, cells, done, mesh)
        plan = json.dumps([record["configuration"], chunks]).encode()
        if folder is not None:
            folder.note_versions(record, is_finished=not chunks)
            record = folder.record
    hosts.send("plan", plan)
    total = len(cells) * study.seeds * len(study.learners)
    left = sum(len(chunk.seeds) for chunk in chunks) * len(study.learners)
    progress(total - left, total)
    for number, chunk in enumerate(chunks):
        if number % hosts.count == 0:
            arrays = _compute(study, cells[chunk.cell], chunk, mesh)
        else:
            arrays = unpack(hosts.receive(f"chunk {number}"))
        if folder is not None:
            folder.save_chunk(arrays)
        finished.append(arrays)
        left -= len(chunk.seeds) * len(study.learners)
        progress(total - left, total)
    results = gather(study, cells, finished, record)
    if folder is not None:
        write_outputs(folder, results)
    return results


def _assist(study: Study, hosts: Hosts, mesh: Mesh) -> None:
    configuration, chunks = json.loads(hosts.receive("plan"))
    # Host 0 waits for this host's first chunk, so a failure to prepare is reported in its place.
    with _announcing(hosts, f"chunk {hosts.index}"):
        cells = plan_cells(study)
        own = _record(study, cells, hosts, mesh)["configuration"]
        if difference := first_difference(configuration, own):
            raise ValueError(f"Host {hosts.index} has another study than host 0: {difference}.")
    for number in range(hosts.index, len(chunks), hosts.count):
        chunk, topic = Chunk(*chunks[number]), f"chunk {number}"
        with _announcing(hosts, topic):
            arrays = _compute(study, cells[chunk.cell], chunk, mesh)
        hosts.send(topic, pack(arrays))
    hosts.receive("end")


def _record(study: Study, cells: list[Cell], hosts: Hosts, mesh: Mesh) -> dict[str, Any]:
    devices = {
        "hosts": hosts.count,
        "per_host": mesh.size,
        "kind": mesh.devices.flat[0].device_kind,
    }
    record = {"configuration": describe_study(study, cells), "versions": versions()}
    return json.loads(json.dumps(record | {"devices": devices}))


def _compute(study: Study, cell: Cell, chunk: Chunk, mesh: Mesh) -> Arrays:
    """Each field of an outcome, of shape (learners, seeds, sizes)."""
    seeds = np.array(chunk.seeds, np.uint32)
    with blaming(f"Chain {cell.chain!r}"):
        samples = members.draw_chunk(mesh, cell.dataset, members.shard(mesh, seeds, chunk.size))
    outcomes = []
    for name, learner in cell.learners.items():
        with blaming(f"Learner {name!r} on chain {cell.chain!r}"):
            outcome = _learn(study, cell, mesh, learner, samples)
            given = study.learners[name]
            if isinstance(given, KernelLearner) and is_exact(given.solver):
                _redo_inexact(study, cell, mesh, learner, samples, outcome, len(seeds))
            observed = _observe(study, cell, mesh, learner, samples, seeds)
        outcomes.append((*outcome, *observed))
    fields = zip(Outcome._fields + Observed._fields, zip(*outcomes, strict=True), strict=True)
    arrays = {name: np.stack(values)[:, : len(seeds)] for name, values in fields}
    return arrays | {"cell": np.array(chunk.cell), "seeds": seeds}


def _learn(
    study: Study, cell: Cell, mesh: Mesh, learner: Learner, samples: tuple[Array, Array]
) -> Outcome:
    problem = cell.dataset.problem
    with_band = study.bounds and members.has_band(learner, problem)
    outcome = members.learn_chunk(
        mesh,
        members.runs_seeds_together(mesh),
        learner,
        members.scoring_problem(problem, with_band),
        study.sample_sizes,
        np.asarray(study.failure_probability, default_float()) if with_band else None,
        samples,
    )
    return jax.tree.map(np.array, outcome)


def _observe(
    study: Study,
    cell: Cell,
    mesh: Mesh,
    learner: Learner,
    samples: tuple[Array, Array],
    seeds: np.ndarray,
) -> Observed:
    """The guarantees from the data, or NaN where they are not worked out."""
    problem, is_wanted = cell.dataset.problem, seeds < guarantees.NUM_SEEDS
    method = guarantees.method_for(learner, problem) if study.bounds and is_wanted.any() else None
    found = np.full((2, len(seeds), len(study.sample_sizes)), np.nan, default_float())
    if method is not None:
        observed = guarantees.observe_chunk(
            mesh,
            members.runs_seeds_together(mesh),
            learner,
            method,
            np.array(study.sample_sizes, np.int32),
            np.asarray(study.failure_probability, default_float()),
            (*samples, guarantees.true_means(problem, samples[0])),
        )
        found[:, is_wanted] = np.asarray(observed)[:, : len(seeds)][:, is_wanted]
    return Observed(*found)


def _redo_inexact(
    study: Study,
    cell: Cell,
    mesh: Mesh,
    learner: Learner,
    samples: tuple[Array, Array],
    outcome: Outcome,
    count: int,
) -> None:
    """Seeds that went where the pilot did not run again, with more landmarks, and their own."""
    missed = np.flatnonzero((outcome.status[:count] == Status.RANK_EXHAUSTED).any(axis=1))
    if not len(missed):
        return
    assert isinstance(learner, KernelLearner)
    roomier = with_fields(
        learner, solver=LowRank(padded_rank(2 * landmark_room(learner.solver) + 4))
    )
    x, y = map(np.asarray, samples)
    size = mesh.size * (
        max(1, len(x) // mesh.size // 4) if members.runs_seeds_together(mesh) else 1
    )
    for rows in np.split(missed, range(size, len(missed), size)):
        again = members.shard(mesh, x[rows], size), members.shard(mesh, y[rows], size)
        for old, new in zip(outcome, _learn(study, cell, mesh, roomier, again), strict=True):
            old[rows] = new[: len(rows)]
