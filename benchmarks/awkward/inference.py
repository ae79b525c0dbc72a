"""The guarantees of `mk.inference`, for the default learners with the default Gaussian kernel."""

import numpy as np

import jaxmk as mk

from . import Method

KERNEL = mk.kernels.Gaussian()


def verdict(result, holds):
    """None if the result is not valid, and otherwise whether it holds everywhere."""
    return bool(np.all(holds)) if result.valid else None


def mean_square(errors):
    return np.mean(np.square(errors), axis=0)


def compare(process, record):
    """The true means against their average so far, at all times."""
    _, y, means = record.samples()
    counts = np.arange(1, len(y) + 1).reshape(-1, *[1] * (y.ndim - 1))
    rival = np.cumsum(means, axis=0) / counts
    result = mk.inference.compare(y, means, rival)
    truth = np.cumsum((rival - means) ** 2, axis=0) / counts
    return verdict(
        result, (np.asarray(result.lower) <= truth) & (truth <= np.asarray(result.upper))
    )


def adaptive_intervals(process, record):
    """Half-widths from the first 20 errors, whose miss rate must stay within its bound."""
    _, y, means = record.samples()
    errors = y - means
    widths = np.broadcast_to(np.abs(errors[:20]).mean(axis=0), errors.shape)
    result = mk.inference.adaptive_intervals(errors, widths)
    rate = np.mean(np.abs(errors) > np.asarray(result.half_widths), axis=0)
    return verdict(result, rate <= np.asarray(result.miss_rate_bound))


METHODS = (Method("adaptive_intervals", adaptive_intervals, miss_rate=0),)
