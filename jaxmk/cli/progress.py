"""Showing that long work goes on: a bar on a terminal, and a line now and then in a log."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress

from .terminal import plain_console

_FIRST_LINE_SECONDS = 10.0
_LATER_LINE_SECONDS = 30.0


class Stages:
    """What a command is doing, and how much of that is done."""

    def __init__(self, bar: progress.Progress, first: str) -> None:
        self._bar, self._task, self._stage = bar, bar.add_task(first, total=None), first

    def show(self, stage: str, done: int = 0, total: int | None = None) -> None:
        """Move on to a stage, or within it."""
        self._stage = stage
        self._update(stage, done, total)

    def show_part(self, part: str, done: int, total: int) -> None:
        """Move within a loop that the library reports during the stage."""
        self._update(f"{self._stage}. {part}:", done, total)

    def _update(self, words: str, done: int, total: int | None) -> None:
        share = "" if total is None else f" {done:,} of {total:,}"
        self._bar.update(self._task, description=words + share, completed=done, total=total)


@contextmanager
def stages(first: str, quiet: bool = False) -> Iterator[Stages]:
    """Report on standard error while the block runs. Quick work leaves no trace."""
    from .._core import reporting_to

    console, finished = plain_console(stderr=True), threading.Event()
    columns = ("{task.description}", progress.BarColumn(), progress.TimeElapsedColumn())
    is_drawn = console.is_interactive and not quiet
    bar = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    report = Stages(bar, first)

    def log() -> None:
        wait = _FIRST_LINE_SECONDS
        while not finished.wait(wait):
            task, wait = bar.tasks[0], _LATER_LINE_SECONDS
            print(f"{task.description} ({task.elapsed:.0f} s)", file=sys.stderr, flush=True)

    if is_drawn:
        bar.start()
    elif not quiet:
        threading.Thread(target=log, daemon=True).start()
    try:
        with reporting_to(report.show_part):
            yield report
    finally:
        finished.set()
        if is_drawn:
            bar.stop()
