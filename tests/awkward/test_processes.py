"""The quick, seeded form of `python -m benchmarks.awkward`."""

import numpy as np
import pytest

from benchmarks.awkward import PROCESSES, Method, families, pooled, tallies

METHODS = [method for methods in families().values() for method in methods if method.quick_runs]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_a_method_covers_or_declines_and_takes_the_plain_processes(method):
    found = tallies(method, method.quick_runs)
    shown = {process.name: tuple(tally) for process, tally in found.items()}
    for tally in pooled(found.values()), *found.values():
        assert not tally.misses_too_often(method.miss_rate), shown
    plain = pooled(tally for process, tally in found.items() if process.is_plain)
    assert not plain.declines_too_often(), shown


@pytest.mark.parametrize("process", PROCESSES, ids=lambda process: process.name)
def test_the_stated_means_leave_noise_that_the_past_cannot_predict(process):
    x, y, means = process.draw(np.random.default_rng(0), 20_000).samples()
    noise = y - means
    for known in 1, x - x.mean(axis=0), np.roll(noise, 1, axis=0):
        terms = noise * known
        assert np.all(np.abs(terms.sum(axis=0)) < 4 * np.linalg.norm(terms, axis=0))


def test_a_method_that_misses_or_refuses_is_noticed():
    wrong = pooled(tallies(Method("wrong", lambda *_: False, size=8), 1).values())
    refusing = pooled(tallies(Method("refusing", lambda *_: float("no"), size=8), 1).values())
    assert wrong.misses_too_often(0.05)
    assert refusing.declines_too_often()
