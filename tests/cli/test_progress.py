import queue
import sys
from types import SimpleNamespace

from jaxmk._core import each_step
from jaxmk.cli import terminal


def test_long_work_writes_its_stage_to_a_log(monkeypatch):
    written = queue.Queue()
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=written.put, flush=lambda: None))
    monkeypatch.setattr(terminal, "_FIRST_LINE_SECONDS", 0)
    with terminal.stages("Reading the file"):
        assert written.get().startswith("Reading the file (")


def test_the_librarys_loops_show_within_the_stage():
    with terminal.stages("Fitting", quiet=True) as stages:
        seen = [stages._bar.tasks[0].description for _ in each_step("Rows", "ab")]
    assert seen == ["Fitting. Rows: 0 of 2", "Fitting. Rows: 1 of 2"]
