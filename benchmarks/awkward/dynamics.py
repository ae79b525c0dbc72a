"""The intervals of a default `TransferOperator`, and a mean's from `effective_sample_size`."""

from functools import cache

import numpy as np

import jaxmk as mk

from . import Method
from .processes import PROCESSES, TIMESCALE

SIZE, DISCOUNT = 4000, 0.9
TRENDING = "drift", "level shift"  # about an autoregression, whose timescale is the truth
_models = {}


def fitted(record):
    """One fit serves all the methods."""
    key = hash(record.paths.tobytes())
    if key not in _models:
        _models[key] = None  # which stays if the fit declines
        _models[key] = mk.TransferOperator().fit(list(record.paths))
    if _models[key] is None:
        raise ValueError("The fit has declined this record.")
    return _models[key]


def timescales(process, record):
    """An infinite upper end covers, and does not count as declining."""
    _, lower, upper = fitted(record).timescales()
    return bool(lower[0] <= (process.timescale or TIMESCALE) <= upper[0])


@cache
def long_run(process):
    """A middling state, two levels of its first column, and the answers there by simulation."""
    process = PROCESSES[0] if process.name == "many short paths" else process
    path = process.draw(np.random.default_rng(2**31), 400_000).paths[0]
    path = path.reshape(len(path), -1)
    first, times = path[:, 0], np.arange(len(path))
    low, middle, high = np.quantile(first, [0.15, 0.6, 0.85], method="nearest")
    distances = np.abs(first[:-20_000] - middle)
    starts = np.flatnonzero(distances <= np.quantile(distances, 0.04))
    to_low, to_high = (
        times[inside][times[inside].searchsorted(starts)] - starts
        for inside in (first <= low, first >= high)
    )
    steps = np.arange(100)
    truths = {
        "committor": np.mean(to_high < to_low),
        "passage_time": to_high.mean(),
        "value": np.mean((first[starts[:, None] + steps] >= high) @ DISCOUNT**steps),
    }
    return np.r_[middle, np.median(path[:, 1:], axis=0)], low, high, truths


def answer(name):
    """The method for one of the three equations."""

    def judge(process, record):
        state, low, high, truths = long_run(process)
        source, target = (lambda x: x[:, 0] <= low), (lambda x: x[:, 0] >= high)
        arguments = {"committor": (source, target), "value": (target, DISCOUNT)}.get(name, [target])
        value, lower, upper = getattr(fitted(record), name)(*arguments).interval(state[None])
        return None if np.isnan(value[0]) else bool(lower[0] <= truths[name] <= upper[0])

    def takes(process):
        return process.mean is not None and process.name != "too short"

    return Method(name, judge, size=SIZE, takes=takes, runs=30, quick_runs=1)


def effective_sample_size(process, record):
    """The usual 95% interval for the mean of the first column."""
    path = record.paths[0].reshape(record.paths.shape[1], -1)[:, 0]
    size = float(mk.chains.effective_sample_size(path))
    return bool(abs(path.mean() - process.mean) <= 1.96 * path.std() / size**0.5) if size else None


METHODS = (
    Method(
        "timescales",
        timescales,
        size=SIZE,
        takes=lambda process: process.timescale is not None or process.name in TRENDING,
        runs=30,
        quick_runs=1,
    ),
    *map(answer, ("committor", "passage_time", "value")),
    Method(
        "effective_sample_size",
        effective_sample_size,
        size=SIZE,
        takes=lambda process: process.mean is not None and process.name != "many short paths",
        runs=200,
    ),
)
