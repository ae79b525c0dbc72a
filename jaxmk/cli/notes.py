"""Warnings as a command reports them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from .._core import warn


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
