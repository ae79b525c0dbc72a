import queue
import sys
from types import SimpleNamespace

from jaxmk.cli import progress


def test_long_work_writes_its_stage_to_a_log(monkeypatch):
    written = queue.Queue()
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=written.put, flush=lambda: None))
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0)
    with progress.stages("Reading the file"):
        assert written.get().startswith("Reading the file (")
