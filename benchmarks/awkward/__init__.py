"""Every estimate with an interval or a flag, on every process that it can take.

With default settings a method must cover the truth or decline, and on the plain processes it must
not decline. Each module of this package that has a tuple `METHODS` is a family of methods.
"""

import importlib
import pkgutil
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.stats import binom

from .processes import PROCESSES, Process, Record

MOST_DECLINED = 0.1  # of the runs on a plain process
_CHANCE = 0.002  # that the simulation's noise alone breaks a limit


class Method(NamedTuple):
    """One row of the table.

    Attributes:
        judge: Whether the method's result on a record holds the truth, or None if it declines.
            A `ValueError` declines too.
        miss_rate: The share of misses that the method states.
        size: The steps in a record.
        takes: Whether the method applies to a process, and its truth is known there.
        runs: The records of each process in the full table.
        quick_runs: The records of each process in the tests. With 0 they leave the method out.
    """

    name: str
    judge: Callable[[Process, Record], bool | None]
    miss_rate: float = 0.05
    size: int = 2000
    takes: Callable[[Process], bool] = lambda _: True
    runs: int = 50
    quick_runs: int = 2


class Tally(NamedTuple):
    """How a method's runs ended."""

    covered: int = 0
    missed: int = 0
    declined: int = 0

    def misses_too_often(self, miss_rate):
        """Whether it missed at over twice the stated rate, beyond the simulation's noise."""
        return self.missed > binom.isf(_CHANCE, sum(self), min(2 * miss_rate, 1))

    def declines_too_often(self):
        """Whether it declined more than a plain process allows, beyond the simulation's noise."""
        return self.declined > binom.isf(_CHANCE, sum(self), MOST_DECLINED)


def families():
    """The methods of each module that has some, by the module's name."""
    names = (module.name for module in pkgutil.iter_modules(__path__) if module.name != "__main__")
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: module.METHODS for name, module in modules.items() if hasattr(module, "METHODS")}


def tallies(method, runs, processes=PROCESSES):
    """The method's tally on each process that it takes, in float64. Warnings count for nothing."""

    def outcome(process, seed):
        record = process.draw(np.random.default_rng(seed), method.size)
        try:
            verdict = method.judge(process, record)
        except ValueError:
            verdict = None
        return "declined" if verdict is None else "covered" if verdict else "missed"

    found = {}
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
        for process in filter(method.takes, processes):
            outcomes = [outcome(process, seed) for seed in range(runs)]
            found[process] = Tally(*map(outcomes.count, Tally._fields))
    return found


def pooled(parts):
    """The sum of some tallies."""
    return Tally(*map(sum, zip(*parts, strict=True)))
