"""The guarantees of `mk.inference`, for the default learners with the default Gaussian kernel."""

import jax
import numpy as np

import jaxmk as mk

from . import Method


def kernel(x):
    """The default Gaussian kernel, or for several inputs one in the units of each."""
    return mk.kernels.Gaussian(1.0 if x.ndim == 1 else 2 * x.std(axis=0))


def verdict(result, holds):
    """None if the result is not valid, and otherwise whether it holds everywhere."""
    return bool(np.all(holds)) if result.valid else None


def mean_square(errors):
    return np.mean(np.square(errors), axis=0)


def default_ridge(x, y):
    """The default fit, or as its error advises the one with an intercept."""
    try:
        return mk.KernelRidge(kernel(x)).fit(x, y)
    except mk.FitError:
        return mk.KernelRidge(kernel(x), center=True).fit(x, y)


def band(process, record):
    """At 50 of the inputs, spread from the least to the greatest. Mostly infinite is declined."""
    x, y, means = record.samples()
    rows = np.argsort(x.reshape(len(x), -1)[:, 0])[np.linspace(0, len(x) - 1, 50).astype(int)]
    model = default_ridge(x, y)
    result = jax.device_get(mk.inference.band(model, x, y, x[rows], key=jax.random.key(0)))
    if np.isfinite(result.upper).mean() < 0.5:
        return None
    return verdict(result, (result.lower <= means[rows]) & (means[rows] <= result.upper))


def error_estimate(process, record):
    x, y, means = record.samples()
    model = default_ridge(x, y)
    result = mk.inference.error_estimate(model, x, y, key=jax.random.key(0))
    return verdict(
        result, mean_square(np.asarray(model.predict(x)) - means) <= np.asarray(result.upper)
    )


@jax.jit
def _in_a_study(x, y, means):
    ridge = mk.KernelRidge(kernel(x), solver=mk.solvers.LowRank(64))
    model = ridge.fit(x, y, throw=False)
    result = mk.inference.error_estimate(model, x, y, key=jax.random.key(0))
    return result, ((model.predict(x) - means) ** 2).mean(axis=0) <= result.upper


def traced_error_estimate(process, record):
    """What a study gives as its `data_bound`."""
    return verdict(*_in_a_study(*record.samples()))


def confidence_band(process, record):
    """`mk.bounds.confidence_band`, told the range and the norm of a close fit to the true means."""
    x, y, means = record.samples()
    norm = mk.KernelRidge(kernel(x), 1e-8).fit(x, means).rkhs_norm()
    model = default_ridge(x, y)
    result = mk.bounds.confidence_band(model, x[:50], float(norm), np.ptp(process.y_range) / 2)
    return verdict(result, np.abs(model.predict(x[:50]) - means[:50]) <= result.value)


def certificate(process, record):
    """It bounds the noise's quadratic form in the hat matrix."""
    x, y, means = record.samples()
    ridge, noise = mk.KernelRidge(kernel(x), center=False), y - means
    result = mk.inference.certificate(ridge.fit(x, y), x, y)
    cost = np.mean(noise * np.asarray(ridge.fit(x, noise).predict(x)), axis=0)
    return verdict(result, cost <= np.asarray(result.value))


def online_risk(process, record):
    """A stream of RLS, against the ridge fit to the true means."""
    x, y, means = record.samples()
    made = y - np.asarray(mk.KernelRLS(kernel(x)).prequential_errors(x, y))
    rival = mk.KernelRidge(kernel(x), 1e-5, center=False).fit(x, means)
    result = mk.inference.online_risk(x, y, made, kernel(x), norm=float(rival.rkhs_norm()))
    excess = mean_square(made - means) - mean_square(np.asarray(rival.predict(x)) - means)
    return verdict(result, excess <= np.asarray(result.value))


def compare(process, record):
    """The true means against their average so far, at all times."""
    _, y, means = record.samples()
    counts = np.arange(1, len(y) + 1).reshape(-1, *[1] * (y.ndim - 1))
    rival = np.cumsum(means, axis=0) / counts
    result = jax.device_get(mk.inference.compare(y, means, rival))
    truth = np.cumsum((rival - means) ** 2, axis=0) / counts
    return verdict(result, (result.lower <= truth) & (truth <= result.upper))


def adaptive_intervals(process, record):
    """Half-widths from the first 20 errors, whose miss rate must stay within its bound."""
    _, y, means = record.samples()
    errors = y - means
    widths = np.broadcast_to(np.abs(errors[:20]).mean(axis=0), errors.shape)
    result = mk.inference.adaptive_intervals(errors, widths)
    rate = np.mean(np.abs(errors) > np.asarray(result.half_widths), axis=0)
    return verdict(result, rate <= np.asarray(result.miss_rate_bound))


METHODS = (
    Method("band", band),
    Method("error_estimate", error_estimate, quick_runs=0),
    Method("in a study", traced_error_estimate, quick_runs=0),
    Method("confidence_band", confidence_band, takes=lambda each: bool(each.y_range), quick_runs=0),
    Method("certificate", certificate, quick_runs=0),
    Method("online_risk", online_risk, quick_runs=0),
    Method("compare", compare, runs=200, quick_runs=10),
    Method("adaptive_intervals", adaptive_intervals, miss_rate=0),
)
