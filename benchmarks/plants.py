"""Simulated systems with known truth, for the benchmark of `identify`."""

import numpy as np
from scipy.signal import butter, lfilter


def steps(random, size, hold, low=-1, high=1):
    return np.repeat(random.uniform(low, high, size // hold + 1), hold)[:size]


def smooth(random, size, band):
    values = lfilter(*butter(3, band), random.normal(size=size + 50))[50:]
    return values / values.std()


def path(step, state, inputs):
    states = [state]
    for each in inputs[:-1]:
        states.append(step(states[-1], each))
    return np.array(states)


def hammerstein(random, size):
    u = smooth(random, size, 0.3)
    return lfilter([0, 0.3, 0.2], [1, -1.3, 0.6], np.tanh(2 * u) + 0.3 * u**2), u


def wiener(random, size):
    u = smooth(random, size, 0.4)
    inner = lfilter([0, 0.2, 0.1], [1, -1.5, 0.7], u)
    return np.clip(inner, -0.8, 1.2) + 0.2 * inner**2, u


def reactor(random, size):
    def step(state, coolant):
        c, t = state
        for _ in range(20):
            rate, cooling = 7.2e10 * np.exp(-1e4 / t), 0.01 * coolant * (1 - np.exp(-700 / coolant))
            c, t = c + (1 - c - rate * c) / 200, t + rate * c + (1 + cooling) * (350 - t) / 200
        return c, t

    u = steps(random, size, 15, 92, 110)
    return path(step, (0.1, 438.5), u), u


def hysteresis(random, size):
    def step(state, force):
        x, v, z = state
        for _ in range(10):
            v += 0.04 * (force - 0.2 * v - x - z)
            z += 0.04 * (v - 0.8 * abs(v) * z - 0.3 * v * abs(z))
            x += 0.04 * v
        return x, v, z

    u = 2 * smooth(random, size, 0.15)
    return path(step, (0, 0, 0), u)[:, 0], u


def network(random, size):
    fixed = np.random.default_rng(5)
    turn, gain = 0.88 * np.linalg.qr(fixed.normal(size=(4, 4)))[0], fixed.normal(size=(4, 4)) / 2
    u = np.column_stack([smooth(random, size, 0.3) for _ in range(4)])
    return path(lambda x, a: turn @ np.tanh(x) + gain @ a, np.zeros(4), u), u


def dead_time(random, size):
    u = steps(random, size, 4)
    return lfilter([0] * 9 + [0.2], [1, -0.8], u), u


# A plant, the rows to learn from, and its sensor's noise as a share of the outputs' spread.
PLANTS = [
    (hammerstein, 150, 0.05),
    (reactor, 400, 0.02),
    (wiener, 500, 0.03),
    (dead_time, 600, 0.15),
    (network, 1000, 0.03),
    (hysteresis, 2000, 0.02),
]


def skewed(x, random):
    shocks = (random.gamma(2, size=x.shape) - 2) / 2**0.5
    return 0.6 * np.sin(2 * x) + (0.1 + 0.25 * np.abs(x)) * shocks


def four_dimensional(x, random):
    a, b, c, d = x.T
    means = [
        0.8 * np.sin(b) + 0.3 * a,
        0.6 * b - 0.5 * np.tanh(a * c),
        0.7 * np.cos(a + d),
        0.5 * d + 0.4 * a * np.exp(-(b**2)),
    ]
    return np.stack(means, axis=1) + 0.3 * random.normal(size=x.shape)


def ricker(x, random):
    return x * np.exp(2.3 * (1 - x) + 0.2 * random.normal(size=x.shape))


def two_modes(x, random):
    signs = np.where(random.random(x.shape) < 1 / (1 + np.exp(2 * x)), 1, -1)
    return 0.5 * x + signs + 0.2 * random.normal(size=x.shape)


# A step of many states at once, its dimension, and the rows to learn from.
CHAINS = [(skewed, 1, 1000), (four_dimensional, 4, 600), (ricker, 1, 500), (two_modes, 1, 1000)]
