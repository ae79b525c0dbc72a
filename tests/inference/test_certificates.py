import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxmk as mk
from jaxmk.inference import certificate
from jaxmk.solvers import Exact, LowRank
from tests.inference.systems import gaussian, hetero, pairs, violated

X, Y = np.array([0.0, 1, 2]), np.array([1.0, 2, 0])
WIDE, KERNEL = mk.kernels.Gaussian(1.0), mk.kernels.Gaussian(0.3)
RIDGE = mk.KernelRidge(WIDE, 0.1)


def beta_by_loop(x, y, penalty, low, high, delta=0.05):
    total, gram = (high - low) ** 2 * np.log(1 / delta) / 2, gaussian(x, x)
    for t in range(len(x)):
        weights = np.linalg.solve(gram[:t, :t] + penalty * np.eye(t), gram[t, :t])
        variance = 1 - weights @ gram[t, :t]
        total += variance / (variance + penalty) * (y[t] - np.clip(weights @ y[:t], low, high)) ** 2
    return total


@pytest.mark.parametrize(
    "learner",
    [RIDGE, mk.KernelRidge(WIDE, 0.1, solver=LowRank(3)), mk.KernelRLS(WIDE, 0.3)],
    ids=["ridge", "low rank", "rls"],
)
def test_the_reference_values(learner):
    bound = certificate(learner.fit(X, Y), X, Y, y_range=(0, 2))
    leverages, predictions = [0.769231, 0.705019, 0.698668], [0, 0.466562, 0.923415]
    assert bound.value == pytest.approx(3.004751, abs=1e-6)
    assert bound.terms["weighted_errors"] == pytest.approx(leverages @ (Y - predictions) ** 2, 1e-5)
    assert not bound.asymptotic


@pytest.mark.parametrize("solver", [Exact(), LowRank(24)], ids=["dense", "landmarks"])
@settings(max_examples=5)
@given(st.integers(0, 2**32), st.floats(1e-3, 10))
def test_the_value_is_that_of_a_plain_loop(solver, seed, penalty):
    (x,), (y,), _ = pairs(hetero, 100, seed=seed)
    y = np.sign(y)  # so that predictions overshoot the range
    model = mk.KernelRidge(KERNEL, penalty / 100, solver=solver).fit(x, y)
    found = certificate(model, x, y, y_range=(-1, 1)).value
    assert 100 * found == pytest.approx(beta_by_loop(x, y, penalty, -1, 1), rel=1e-6)


def test_a_traced_batch_of_exact_fits_with_two_outputs():
    x, y, _ = pairs(hetero, 150, 2)
    x[1] *= 30  # too spread out for a few landmarks

    def run(x, y):
        model = mk.KernelRidge(KERNEL, 0.01, solver=Exact()).fit(x, y)
        return certificate(model, x, y, y_range=([-1, 0], 1)).terms["beta"]

    found = jax.jit(jax.vmap(run))(x, np.stack([y, y**2], axis=2))
    for member in 0, 1:
        expected = [
            beta_by_loop(x[member], targets, 1.5, low, 1, 0.025)
            for targets, low in ((y[member], -1), (y[member] ** 2, 0))
        ]
        np.testing.assert_allclose(found[member], expected, rtol=1e-6)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_an_exact_float32_fit_is_certified_where_landmarks_are_too_coarse(transform):
    (x,), (y,), _ = pairs(hetero, 300)
    ridge = mk.KernelRidge(KERNEL, 2e-5, solver=Exact())
    with jax.enable_x64(False):
        run = transform(lambda x, y: certificate(ridge.fit(x, y), x, y, y_range=(-1, 1)).value)
        found = float(run(x, y))
    assert 300 * found == pytest.approx(beta_by_loop(x, y, 6e-3, -1, 1), rel=1e-3)


@pytest.mark.parametrize(("y_range", "most", "planted"), [((-1, 1), 0.2, 0.2), (None, 0.24, 0.7)])
def test_noise_costs_no_more_than_certified_but_more_than_a_part_of_it(y_range, most, planted):
    # Coin flips have mean 0, so N is yᵀΦ(ΦᵀΦ + a)⁻¹Φᵀy.
    flips = np.random.default_rng(0).choice([-1.0, 1.0], (500, 400))
    x = np.cumsum(flips, axis=1) - flips > 0

    def run(x, y):
        model = mk.KernelRidge(mk.kernels.Delta(), 20 / 400, solver=LowRank(2)).fit(x, y)
        bound = certificate(model, x, y, y_range=y_range, failure_probability=0.2)
        return y @ model.predict(x) / 400 / bound.value

    shares = np.asarray(jax.jit(jax.vmap(run))(x.astype(float), flips))
    assert np.mean(shares > 1) <= most < np.mean(shares > planted)


def test_the_confidence_band_takes_it_and_narrows():
    (x,), (y,), _ = pairs(hetero, 100)
    model, at = mk.KernelRidge(KERNEL, 1e-3, solver=Exact()).fit(x, y), np.linspace(-1, 1, 5)
    proof = certificate(model, x, y, y_range=(-1, 1))
    plain = mk.bounds.confidence_band(model, at, 1.0, 1.0)
    narrow = mk.bounds.confidence_band(model, at, 1.0, certificate=proof)
    radius = 1 + (beta_by_loop(x, y, 0.1, -1, 1) / 0.1) ** 0.5
    np.testing.assert_allclose(narrow.value, radius * model.posterior_variance(at) ** 0.5)
    assert np.all(narrow.value < 0.6 * plain.value)
    other = mk.bounds.confidence_band(model.learner.fit(x, y / 2), at, 1.0, certificate=proof)
    assert "this model's" in violated(other)
    with pytest.raises(ValueError, match="noise_scale, or a certificate"):
        mk.bounds.confidence_band(model, at, 1.0)
    with pytest.raises(ValueError, match="certificate must be"):
        mk.bounds.confidence_band(model, at, 1.0, certificate=plain)


@pytest.mark.filterwarnings("ignore:With max_rank")
@pytest.mark.parametrize(
    ("learner", "high", "cause"),
    [
        (RIDGE, 1.9, "lie in y_range"),
        (mk.KernelRLS(WIDE, 0.3, forgetting=0.9), 2, "forgets"),
        (mk.KernelRidge(WIDE, 0.1, solver=LowRank(2)), 2, "kernel error"),
    ],
)
def test_a_broken_hypothesis_leaves_no_value(learner, high, cause):
    bound = certificate(learner.fit(X, Y), X, Y, y_range=(0, high))
    assert bound.value == np.inf
    assert cause in violated(bound)
