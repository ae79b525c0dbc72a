import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxmk as mk
from jaxmk.inference import band, error_estimate
from jaxmk.inference.features import in_spanning_basis
from jaxmk.inference.sandwich import Sandwich, Spectrum
from jaxmk.solvers import Exact, LowRank, Nystrom, Samples
from tests.inference.systems import (
    best_penalty,
    gaussian,
    hetero,
    left_out_errors,
    pairs,
    smoother,
    violated,
    wells,
)

KEY, KERNEL = jax.random.key(0), mk.kernels.Gaussian(0.3)
RIDGE, AT = mk.KernelRidge(KERNEL), np.linspace(-0.2, 0.5, 9)
(X,), (Y,), _ = pairs(hetero, 300)


def by_matrices(x, y, penalty, at):
    """The centre, its standard error, the estimate and its limit, from n × n matrices."""
    gram = gaussian(x, x)
    best = best_penalty(gram, y)
    errors = left_out_errors(gram, y, best)
    reference, fit = smoother(gram, gram, best / 30), smoother(gram, gram, penalty)
    at_points = smoother(gram, gaussian(at, x), best / 30)
    distance = np.sum(((fit - reference) @ y) ** 2)
    bias = max(distance - np.sum(((fit - reference) * errors) ** 2), 0)
    draws = (reference * errors) @ np.random.default_rng(0).normal(size=(len(x), 10_000))
    upper = (distance**0.5 + np.quantile(np.sum(draws**2, axis=0), 0.95) ** 0.5) ** 2
    estimate = np.sum((fit * errors) ** 2) + bias
    deviations = np.linalg.norm(at_points * errors, axis=1)
    return at_points @ y, deviations, estimate / len(x), upper / len(x)


def test_the_reference_values():
    kernel, penalty = mk.kernels.Gaussian(1.0), np.array([0.3])

    @jax.jit
    def compute(basis, samples):
        spectrum = Spectrum.of(kernel, basis, samples)
        fit, features = Sandwich.of(spectrum, samples, penalty, penalty), spectrum.features(half)
        center, rows = features @ fit.coordinates, features @ fit.root(0)
        return center[0, 0], (rows**2).sum() ** 0.5, (spectrum.values @ fit.variances)[0] / 3

    half, x, y = np.array([[0.5]]), np.array([[0.0], [1], [2]]), np.array([[1.0], [2], [0]])
    found = in_spanning_basis(compute, kernel, Samples(x, y, None, 3))
    np.testing.assert_allclose(found, [1.406028, 0.746899, 0.508266], atol=1e-6)


@settings(max_examples=3)
@given(st.integers(0, 2**32), st.floats(1e-5, 1e-1))
def test_the_results_are_those_of_dense_matrices(seed, regularization):
    (x,), (y,), _ = pairs(hetero, 300, seed=seed)
    model = mk.KernelRidge(KERNEL, regularization, solver=Exact()).fit(x, y)
    limits, error = band(model, x, y, AT, key=KEY), error_estimate(model, x, y, key=KEY)
    center, deviations, estimate, upper = by_matrices(x, y, 300 * regularization, AT)
    np.testing.assert_allclose(limits.center, center, atol=1e-6)
    np.testing.assert_allclose(limits.standard_error, deviations, rtol=1e-4)
    widening = (limits.upper - center) / (limits.multiplier * deviations)
    assert 1 < widening.min() < widening.max() < 1.5
    assert error.estimate == pytest.approx(estimate, rel=1e-4)
    assert error.upper == pytest.approx(upper, rel=0.06)
    assert "asymptotic" in repr(limits)
    assert "asymptotic" in repr(error)


@pytest.mark.parametrize(
    "learner",
    [mk.KernelRLS(KERNEL, 0.3), mk.KernelRidge(KERNEL, solver=Nystrom(rank=24))],
    ids=["rls", "nystrom"],
)
def test_other_models_of_the_same_fit_agree(learner):
    model, (center, deviations, estimate, _) = learner.fit(X, Y), by_matrices(X, Y, 0.3, AT)
    limits = band(model, X, Y, AT, key=KEY, simultaneous=False)
    np.testing.assert_allclose(
        [limits.center, limits.standard_error], [center, deviations], atol=1e-5
    )
    assert limits.multiplier == pytest.approx(1.959964)
    assert error_estimate(model, X, Y, key=KEY).estimate == pytest.approx(estimate, rel=1e-3)


@pytest.mark.filterwarnings("ignore:With max_rank")
def test_landmarks_that_miss_their_tolerance_serve_until_their_error_matters():
    (x,), (y,), _ = pairs(wells, 2000)
    close, coarse = (mk.KernelRidge(KERNEL, solver=LowRank(rank)).fit(x, y) for rank in (16, 6))
    assert int(close.status) == mk.Status.RANK_EXHAUSTED
    found, exact = (band(model, x, y, AT, key=KEY) for model in (close, RIDGE.fit(x, y)))
    np.testing.assert_allclose(found.upper, exact.upper, atol=3e-3)
    assert mk.inference.certificate(close, x, y, y_range=(-1, 1)).valid
    assert mk.bounds.confidence_band(close, AT, 2.0, 1.0).valid
    assert "enough landmarks" in violated(band(coarse, x, y, AT, key=KEY))


def test_they_cover_on_a_slow_chain_and_narrower_ones_would_not():
    at, (x, y, means) = np.linspace(-0.9, 0.9, 30), pairs(wells, 2000, 100)

    def run(x, y, means):
        model = mk.KernelRidge(KERNEL, solver=LowRank(24)).fit(x, y)
        error = ((model.predict(x) - means) ** 2).mean()
        return band(model, x, y, at, key=KEY), error_estimate(model, x, y, key=KEY), error

    limits, found, errors = jax.device_get(jax.jit(jax.vmap(run))(x, y, means))
    assert limits.valid.mean() >= 0.95
    limits, found, errors = jax.tree.map(
        lambda a: a[np.asarray(limits.valid)], (limits, found, errors)
    )
    assert np.isfinite(limits.upper).mean() > 0.99
    reach = (np.abs(limits.center - wells(at)[0]) / (limits.upper - limits.center)).max(axis=1)
    assert np.mean(reach <= 0.85) < 0.9 <= np.mean(reach <= 1)
    assert np.mean(reach <= 1.2) > 0.98
    assert np.median(found.estimate / errors) == pytest.approx(1, abs=0.15)
    assert np.mean(errors <= found.upper / 3) < 0.95 <= np.mean(errors <= found.upper)


def test_float32_outputs_of_pooled_paths_share_the_failure_probability():
    paths = np.stack([pairs(each, 150, 4)[0] for each in (hetero, wells)], axis=2)
    x, y = mk.sampling.pooled_transitions(paths)
    at, ridge = x[:50], mk.KernelRidge(mk.kernels.Gaussian(0.5), solver=Exact())
    alone = band(ridge.fit(x, y[:, 1]), x, y[:, 1], at, key=KEY, failure_probability=0.025)
    with jax.enable_x64(False):
        both = jax.device_get(band(ridge.fit(x, y), x, y, at, key=KEY))
    assert (both.upper.shape, both.upper.dtype) == ((50, 2), np.float32)
    np.testing.assert_allclose(both.standard_error[:, 1], alone.standard_error, rtol=0.15)
    assert both.multiplier[1] == pytest.approx(float(alone.multiplier), rel=0.04)


def test_limits_are_infinite_beyond_the_data_and_in_a_gap():
    x, at = np.where(X > 0, X + 3, X), [-9, -0.3, 1.5, 3.3, 3.4, 3.5, 3.6, X.max() + 3.01, 99]
    limits = band(RIDGE.fit(x, Y), x, Y, at, key=KEY)
    assert limits.valid
    assert np.isinf(limits.lower).tolist() == [1, 0, 1, 0, 0, 0, 0, 1, 1]
    assert np.isfinite(limits.center).all()


def test_a_tiny_failure_probability_falls_back_on_a_proved_quantile():
    limits = band(RIDGE.fit(X, Y), X, Y, AT, key=KEY, failure_probability=9e-9)
    assert limits.multiplier == pytest.approx(6.10941, abs=1e-4)  # P(|Z| > z) = 1e-9


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: RIDGE.fit(X, Y, weights=np.tile([0.5, 1.5], 150)), "weights"),
        (lambda: RIDGE.fit(X, -Y), "fitted to x and y"),
        (lambda: RIDGE.fit(X[1:], Y[1:]), "fitted to x and y"),
    ],
)
def test_a_model_outside_the_hypotheses_gets_no_limits(fit, cause):
    limits, error = band(fit(), X, Y, AT, key=KEY), error_estimate(fit(), X, Y, key=KEY)
    assert cause in violated(limits)
    assert np.isinf([*limits.lower, *limits.upper, error.estimate, error.upper]).all()


def test_targets_that_overlap_in_time_are_noticed_and_noiseless_ones_are_not():
    x, y = mk.sampling.transitions(np.sin(np.cumsum(Y - Y.mean()) / 2), horizon=10)
    assert "uncorrelated" in violated(band(RIDGE.fit(x, y), x, y, AT, key=KEY))
    x = np.linspace(-1, 1, 300)
    limits = band(RIDGE.fit(x, np.sin(x)), x, np.sin(x), AT, key=KEY)
    assert np.all((limits.lower <= np.sin(AT)) & (np.sin(AT) <= limits.upper))
    assert np.max(limits.upper - limits.lower) < 1e-3


def test_a_kernel_that_cannot_follow_the_target_is_replaced_or_under_a_trace_named():
    (x,), (y,), (means,) = pairs(hetero, 1000)
    model = mk.KernelRidge(mk.kernels.Linear(1.0)).fit(x, y)
    limits, error = band(model, x, y, AT, key=KEY), error_estimate(model, x, y, key=KEY)
    assert np.abs(limits.center - hetero(AT)[0]).max() < np.max(limits.upper - limits.center) < 0.15
    truth = float(np.mean((model.predict(x) - means) ** 2))
    assert error.estimate == pytest.approx(truth, rel=0.15)
    assert truth < error.upper < 2 * truth
    assert "follow the target" in violated(jax.jit(error_estimate)(model, x, y, key=KEY))


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (1.0 * (np.arange(300) % 97 == 5), "few samples dominate"),
        (np.zeros(300), "few samples dominate"),
        (Y + np.linspace(-0.5, 0.5, 300) * np.sign(X - np.median(X)), "drift"),
    ],
)
def test_rare_events_and_a_changing_target_are_named(y, cause):
    assert cause in violated(band(RIDGE.fit(X, y), X, y, AT, key=KEY))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": RIDGE}, "fitted by mk.KernelRidge"),
        ({"y": np.c_[Y, Y]}, "samples that the model was fitted to"),
        ({"y": Y[1:]}, "one row for each"),
        ({"x": X * np.nan}, "NaN"),
        ({"at": []}, "at is empty"),
        ({"at": [np.inf]}, "infinite|NaN"),
        ({"key": 0}, "one JAX key"),
        ({"failure_probability": 0}, "above 0|positive"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        band(**{"model": RIDGE.fit(X, Y), "x": X, "y": Y, "at": AT, "key": KEY} | arguments)
