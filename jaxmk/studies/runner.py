"""Running a study: planning it, computing the chunks that are missing, and gathering them."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from .._core import Status, with_fields
from ..learners import KernelLearner, Learner
from ..solvers import LowRank, is_exact, landmark_room, padded_rank
from .description import describe_study, first_difference, versions
from .design import Study
from .folder import Arrays, Folder, pack, unpack
from .guarantees import Observed, observe_chunk
from .hosts import Hosts
from .members import Devices, Outcome, draw_chunk, learn_chunk, local_devices
from .planning import Cell, Chunk, blaming, plan_cells, plan_chunks
from .results import Results, gather, write_outputs

Progress = Callable[[int, int], None]


def run(
    study: Study, folder: str | os.PathLike[str] | None = None, *, progress: Progress | None = None
) -> Results | None:
    """Run a study on all local devices, and after `join_hosts` on all hosts. Eager.

    Under `jax.set_mesh` it takes the mesh's devices. A run that fails, as by diverging, is recorded
    with its status, and the rest go on.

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
    hosts, devices = Hosts(), local_devices(study)
    with jax.set_mesh(None):  # the study lays its own over the devices
        if hosts.index > 0:
            _assist(study, hosts, devices)
            return None
        with _announcing(hosts, "end"):
            results = _lead(study, folder, progress or (lambda done, total: None), hosts, devices)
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
    study: Study,
    path: str | os.PathLike[str] | None,
    progress: Progress,
    hosts: Hosts,
    devices: Devices,
) -> Results:
    with _announcing(hosts, "plan"):
        cells = plan_cells(study)
        record = _record(study, cells, hosts, devices)
        folder = None if path is None else Folder(path, record)
        finished = [] if folder is None else folder.chunks()
        done = [
            np.array([seed for part in finished if part["cell"] == cell for seed in part["seeds"]])
            for cell in range(len(cells))
        ]
        chunks = plan_chunks(study, cells, done, devices)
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
            arrays = _compute(study, cells[chunk.cell], chunk, devices)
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


def _assist(study: Study, hosts: Hosts, devices: Devices) -> None:
    configuration, chunks = json.loads(hosts.receive("plan"))
    # Host 0 waits for this host's first chunk, so a failure to prepare is reported in its place.
    with _announcing(hosts, f"chunk {hosts.index}"):
        cells = plan_cells(study)
        own = _record(study, cells, hosts, devices)["configuration"]
        if difference := first_difference(configuration, own):
            raise ValueError(f"Host {hosts.index} has another study than host 0: {difference}.")
    for number in range(hosts.index, len(chunks), hosts.count):
        chunk, topic = Chunk(*chunks[number]), f"chunk {number}"
        with _announcing(hosts, topic):
            arrays = _compute(study, cells[chunk.cell], chunk, devices)
        hosts.send(topic, pack(arrays))
    hosts.receive("end")


def _record(study: Study, cells: list[Cell], hosts: Hosts, devices: Devices) -> dict[str, Any]:
    local = devices.mesh.devices
    machines = {"hosts": hosts.count, "per_host": local.size, "kind": local[0].device_kind}
    record = {"configuration": describe_study(study, cells), "versions": versions()}
    return json.loads(json.dumps(record | {"devices": machines}))


def _compute(study: Study, cell: Cell, chunk: Chunk, devices: Devices) -> Arrays:
    """Each field of an outcome, of shape (learners, seeds, sizes)."""
    seeds, problem = np.array(chunk.seeds, np.uint32), cell.dataset.problem
    with blaming(f"Chain {cell.chain!r}"):
        samples = draw_chunk(devices, cell.dataset, devices.shard(seeds, chunk.size))
    learn, outcomes = partial(learn_chunk, devices, study, problem), []
    for name, learner in cell.learners.items():
        with blaming(f"Learner {name!r} on chain {cell.chain!r}"):
            outcome = Outcome(*(field[: len(seeds)] for field in learn(learner, samples)))
            if isinstance(given := study.learners[name], KernelLearner) and is_exact(given.solver):
                assert isinstance(learner, KernelLearner)
                _redo_inexact(learn, devices, learner, samples, outcome)
            outcomes.append(
                outcome + observe_chunk(devices, study, problem, learner, samples, seeds)
            )
    fields = zip(Outcome._fields + Observed._fields, zip(*outcomes, strict=True), strict=True)
    arrays = {name: np.stack(values) for name, values in fields}
    return arrays | {"cell": np.array(chunk.cell), "seeds": seeds}


def _redo_inexact(
    learn: Callable[[Learner, tuple[Array, Array]], Outcome],
    devices: Devices,
    learner: KernelLearner,
    samples: tuple[Array, Array],
    outcome: Outcome,
) -> None:
    """Seeds that went where the pilot did not run again, with more landmarks, and their own."""
    missed = np.flatnonzero((outcome.status == Status.RANK_EXHAUSTED).any(axis=1))
    if not len(missed):
        return
    roomier = LowRank(padded_rank(2 * landmark_room(learner.solver) + 4))
    (x, y), num_devices = map(np.asarray, samples), devices.mesh.size
    size = num_devices * (max(1, len(x) // num_devices // 4) if devices.budget else 1)
    for rows in np.split(missed, range(size, len(missed), size)):
        again = devices.shard(x[rows], size), devices.shard(y[rows], size)
        for old, new in zip(
            outcome, learn(with_fields(learner, solver=roomier), again), strict=True
        ):
            old[rows] = new[: len(rows)]
