"""Simulated processes with known truth: a few plain ones, and many that break an assumption."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.stats import norm

DECAY = 0.8
TIMESCALE = -1 / math.log(DECAY)
_SHOCK = math.sqrt(1 - DECAY**2)  # gives a variance of 1


class Record(NamedTuple):
    """One draw of a process.

    Attributes:
        paths: Shape (paths, rows), or (paths, rows, columns).
        means: For each row but the first, its target's mean given all earlier rows.
        targets: What is to be predicted at those rows, if that is not the row itself.
    """

    paths: np.ndarray
    means: np.ndarray
    targets: np.ndarray | None = None

    def samples(self):
        """The inputs, the targets and their conditional means, pooled over the paths."""
        targets = self.paths[:, 1:] if self.targets is None else self.targets
        parts = self.paths[:, :-1], targets, self.means
        return tuple(part.reshape(-1, *part.shape[2:]) for part in parts)


class Process(NamedTuple):
    """A way to draw records, and what is known of it. None stands for a truth that is not.

    Attributes:
        draw: From a NumPy generator and a number of steps to a `Record`.
        is_plain: Whether it meets the usual assumptions, so that no method may decline it.
        timescale: The slowest relaxation time, in rows.
        mean: The stationary mean of a row.
        y_range: What holds every target.
    """

    name: str
    draw: Callable[[np.random.Generator, int], Record]
    is_plain: bool = False
    timescale: float | None = None
    mean: float | None = None
    y_range: tuple[float, float] | None = None


def _linear(shocks, decay=DECAY):
    """x' = decay · x + shock, along each row of centred shocks, of which the first is the start."""
    paths = lfilter([1], [1, -decay], shocks, axis=1)
    return Record(paths, decay * paths[:, :-1])


def _gaussian(random, size, decay=DECAY, num_paths=1):
    """A stationary autoregression of variance 1."""
    shocks = random.normal(size=(num_paths, size + 1))
    shocks[:, 1:] *= math.sqrt(1 - decay**2)
    return _linear(shocks, decay)


def _iterated(mean, following, shocks, start=0.0):
    """x' = following(mean(x), x, shock)."""
    path, means = [start], []
    for shock in shocks.tolist():
        means.append(mean(path[-1]))
        path.append(following(means[-1], path[-1], shock))
    return Record(np.array([path], float), np.array([means], float))


def _added(mean, _, shock):
    return mean + shock


def _moved(record, level):
    """The record plus a level for each row, which is known beforehand."""
    level = np.broadcast_to(level, record.paths.shape)
    return Record(record.paths + level, record.means + level[:, 1:])


def _wave(random, size):
    return _iterated(lambda x: math.sin(1.5 * x), _added, 0.7 * random.normal(size=size))


def _two_wells(random, size):
    return _iterated(lambda x: 0.6 * math.tanh(4 * x), _added, random.uniform(-0.4, 0.4, size))


def _far_from_zero(random, size):
    return _moved(_gaussian(random, size), 290.0)


def _mixed_units(random, size):
    columns = zip(_gaussian(random, size)[:2], _gaussian(random, size, 0.5)[:2], strict=True)
    return Record(*(np.stack(pair, axis=-1) * [[[1e-3, 1e3]]] for pair in columns))


def _heavy_tails(random, size):
    return _linear(_SHOCK / math.sqrt(3) * random.standard_t(3, (1, size + 1)))


def _skewed(random, size):
    return _linear(0.3 * (random.lognormal(size=(1, size + 1)) - math.exp(0.5)))


def _rare_jumps(random, size):
    jumps = (random.random((1, size + 1)) < 0.004) - 0.004
    return _linear(0.1 * random.normal(size=jumps.shape) + 5 * jumps)


def _rare_events(random, size):
    paths, means, _ = _gaussian(random, size)
    return Record(paths, norm.sf(2, means, _SHOCK), 1.0 * (paths[:, 1:] > 2))


def _changing_spread(random, size):
    def following(mean, x, shock):
        return mean + math.sqrt(0.1 + 0.3 * x * x) * shock

    return _iterated(lambda x: 0.5 * x, following, random.normal(size=size))


def _bounded(random, size):
    def following(mean, *_):
        return random.beta(2 * mean, 2 * (1 - mean))

    return _iterated(lambda x: 0.1 + DECAY * x, following, np.zeros(size), 0.5)


def _counts(random, size):
    return _iterated(lambda x: 0.4 + DECAY * x, lambda m, *_: random.poisson(m), np.zeros(size), 2)


def _little_noise(random, size):
    return _iterated(lambda x: 1 - 1.8 * x * x, _added, random.uniform(-1e-3, 1e-3, size), 0.3)


def _seen_through_noise(decay, variance):
    """An autoregression plus white noise. The means are those of the steady Kalman filter."""
    linear = (1 - decay**2) * (variance - 1)
    prior = (math.sqrt(linear**2 + 4 * (1 - decay**2) * variance) - linear) / 2
    gain = prior / (prior + variance)

    def draw(random, size):
        hidden = _gaussian(random, size, decay).paths
        paths = hidden + math.sqrt(variance) * random.normal(size=hidden.shape)
        return Record(paths, lfilter([decay * gain], [1, -decay * (1 - gain)], paths)[:, :-1])

    return draw


def _drift(random, size):
    return _moved(_gaussian(random, size), np.linspace(-2, 2, size + 1))


def _changing_law(random, size):
    slopes = iter(np.linspace(0.6, -0.6, size))
    return _iterated(lambda x: next(slopes) * x, _added, random.normal(size=size))


def _level_shift(random, size):
    return _moved(_gaussian(random, size), 3.0 * (np.arange(size + 1) > 0.6 * size))


def _unit_root(random, size):
    return _linear(0.1 * random.normal(size=(1, size + 1)), 1.0)


def _oscillating(random, size):
    """An autoregression on two lags, with a period of 12 rows and a modulus of 0.95."""
    first, second = 2 * 0.95 * math.cos(math.pi / 6), -(0.95**2)
    path = lfilter([0.2], [1, -first, -second], random.normal(size=(1, size + 200)))
    return Record(path[:, -size - 1 :], lfilter([first, second], [1], path)[:, -size - 1 : -1])


def _too_short(random, _):
    return _gaussian(random, 60, 0.99)


def _many_short_paths(random, size):
    return _gaussian(random, 4, num_paths=size // 4)


def _relaxation(decay):
    return -1 / math.log(decay)


PROCESSES = (
    Process("autoregression", _gaussian, True, TIMESCALE, 0.0),
    Process("wave", _wave, True, mean=0.0),
    Process("two wells", _two_wells, True, mean=0.0, y_range=(-1, 1)),
    Process("far from 0", _far_from_zero, False, TIMESCALE, 290.0),
    Process("mixed units", _mixed_units, False, TIMESCALE, 0.0),
    Process("heavy tails", _heavy_tails, False, TIMESCALE, 0.0),
    Process("skewed", _skewed, False, TIMESCALE, 0.0),
    Process("rare jumps", _rare_jumps, False, TIMESCALE, 0.0),
    Process("rare events", _rare_events, False, TIMESCALE, 0.0, (0, 1)),
    Process("changing spread", _changing_spread, mean=0.0),
    Process("bounded", _bounded, False, TIMESCALE, 0.5, (0, 1)),
    Process("counts", _counts, False, TIMESCALE, 2.0),
    Process("little noise", _little_noise, y_range=(-1, 1.01)),
    Process("sensor noise", _seen_through_noise(0.95, 0.25), False, _relaxation(0.95), 0.0),
    Process("weak slow part", _seen_through_noise(0.99, 6.0), False, _relaxation(0.99), 0.0),
    Process("drift", _drift),
    Process("changing law", _changing_law),
    Process("level shift", _level_shift),
    Process("unit root", _unit_root, timescale=math.inf),
    Process("oscillating", _oscillating, False, _relaxation(0.95), 0.0),
    Process("too short", _too_short, False, _relaxation(0.99), 0.0),
    Process("many short paths", _many_short_paths, False, TIMESCALE, 0.0),
)
