"""Printing in which users' text stays text."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table


def plain_console(stderr: bool = False) -> Console:
    """A console that reads no markup and no emoji codes in what it prints."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=stderr)


def plain_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """A table whose cells wrap on a narrow terminal, and are never cut short."""
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(shown, row))
    return table


def shown(value: object) -> str:
    """Text with escapes for control characters, and for those that the terminal cannot encode."""
    from .._core import printable

    encoding = sys.stdout.encoding or "utf-8"
    return printable(value).encode(encoding, "backslashreplace").decode(encoding)
