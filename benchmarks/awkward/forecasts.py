"""The forecaster's 90% intervals, for the last rows of a record, which it has not seen."""

import numpy as np
import pandas as pd

import jaxmk as mk

from . import Method


def _holds(value, lower, upper):
    return bool(np.ravel((lower <= value) & (value <= upper))[0])


def ahead(steps):
    """The judge of the interval so many steps ahead, from all the paths, in the first column."""

    def judge(_, record):
        *others, last = record.paths
        result = mk.Forecaster().fit([*others, last[:-steps]]).forecast(steps, num_paths=500)
        return _holds(last[-1], result.lower[-1], result.upper[-1])

    return judge


def in_a_table(_, record):
    """The interval five steps ahead, in a table beside a straight line and some white noise."""
    path = record.paths[0].reshape(record.paths.shape[1], -1)[:, 0]
    others = np.random.default_rng(0).normal(size=(len(path), 2))
    table = pd.DataFrame(np.column_stack([others, 0.5 * np.arange(len(path)), path]))
    row = mk.Forecaster().forecast_many(table[:-5], 5).iloc[-1]
    return _holds(path[-1], row["lower"], row["upper"])


def _is_one_path(process):
    return process.name != "many short paths"


METHODS = (
    Method("forecast 1", ahead(1), 0.1, size=120, runs=20, quick_runs=0),
    Method("forecast 20", ahead(20), 0.1, size=120, takes=_is_one_path, runs=20, quick_runs=1),
    Method("forecast_many 5", in_a_table, 0.1, size=120, takes=_is_one_path, runs=20),
)
