"""What commands show on the terminal: text, tables, warnings and progress.

Users' text stays text. Long work shows as a bar on a terminal, and as a line now and then in a log.
"""

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from .._core import printable, reporting_to, warn

MOST_ROWS = 40  # of a table that a flag gives in full

_FIRST_LINE_SECONDS = 10.0
_LATER_LINE_SECONDS = 30.0


def _plain_console(stderr: bool = False) -> Console:
    """A console that reads no markup and no emoji codes in what it prints."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=stderr)


def say(*lines: object) -> None:
    """Print each of the lines as plain text."""
    _plain_console().print(*map(_shown, lines), sep="\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], flags: str = "") -> None:
    """Print a table whose cells wrap on a narrow terminal, and are never cut short.

    If some `flags` give all the rows, only the first are printed.
    """
    table = Table(*(Column(_shown(name), overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    rest = iter(rows)
    for row in islice(rest, MOST_ROWS if flags else None):
        table.add_row(*map(_shown, row))
    _plain_console().print(table)
    if hidden := sum(1 for _ in rest):
        say(f"... and {hidden:,} more rows: {flags} gives them all.", "")


def _shown(value: object) -> str:
    """Text with escapes for control characters, and for those that the terminal cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(value).encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def each_warning_once() -> Iterator[list[str]]:
    """Collect the warnings, which the stages of a command repeat, and pass them on at the end."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield notes
    notes.extend(dict.fromkeys(str(warning.message) for warning in caught))
    for note in notes:
        warn(note)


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
    console, finished = _plain_console(stderr=True), threading.Event()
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
