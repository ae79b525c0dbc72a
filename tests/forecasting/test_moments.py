import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxmk as mk
from jaxmk.forecasting import fit_expectation, fit_moments, fit_probabilities
from jaxmk.forecasting.conditional import _nearest_laws

KERNEL = mk.kernels.Gaussian(1.5)
RIDGE = mk.KernelRidge(KERNEL, 1e-4)
LEARNERS = {"ridge": RIDGE, "rls": mk.KernelRLS(KERNEL), "sgd": mk.KernelSGD(KERNEL, average=True)}
GRID = np.linspace(-0.8, 0.8, 5)
ARGUMENTS = np.array([-1.0, 0.5])


def pairs(chain, size):
    path = np.asarray(mk.simulate(jax.random.key(0), chain, chain.default_start, size))
    return path[:-1], path[1:]


@pytest.fixture(scope="module")
def bilinear():
    return pairs(mk.catalog.Bilinear(), 60_000)


@pytest.mark.parametrize("name", LEARNERS)
def test_moments_of_the_bilinear_chain(bilinear, name):
    x, y = bilinear
    first = len(x) if name == "ridge" else 200
    moments = fit_moments(LEARNERS[name], x[:first], y[:first], order=4, arguments=ARGUMENTS)
    if first < len(x):
        moments = moments.update(x[first:], y[first:])
    # The density (1 + 0.9xy)/2 on [-1, 1], integrated by hand.
    raw = [0.3 * GRID, 1 / 3, 0.18 * GRID, 1 / 5]
    variance = 1 / 3 - raw[0] ** 2
    third = raw[2] - 3 * raw[0] * raw[1] + 2 * raw[0] ** 3
    fourth = raw[3] - 4 * raw[0] * raw[2] + 6 * raw[0] ** 2 * raw[1] - 3 * raw[0] ** 4
    cumulants = [raw[0], variance, third, fourth - 3 * variance**2]
    s = ARGUMENTS
    generating = np.sinh(s) / s + 0.9 * GRID[:, None] * (s * np.cosh(s) - np.sinh(s)) / s**2
    slack = 0.025 if name == "sgd" else 0.015  # one pass leaves more bias
    for order in (1, 2, 3, 4):
        np.testing.assert_allclose(moments.moment(GRID, order), raw[order - 1], atol=slack)
        np.testing.assert_allclose(moments.cumulant(GRID, order), cumulants[order - 1], atol=slack)
    np.testing.assert_allclose(moments.variance(GRID), variance, atol=0.012)
    np.testing.assert_allclose(moments.moment_generating(GRID), generating, rtol=0.015)
    np.testing.assert_allclose(moments.cumulant_generating(GRID), np.log(generating), atol=0.015)


def test_covariance_of_a_vector_autoregression_far_from_zero():
    random = np.random.default_rng(0)
    root = np.array([[1.0, 0.0], [-0.6, 0.5]])
    x = 10 * random.normal(size=(20_000, 2))
    y = 1e8 + x @ np.array([[0.5, 0.2], [-0.3, 0.9]]) + random.normal(size=x.shape) @ root.T
    moments = fit_moments(mk.KernelRidge(mk.kernels.Linear(1.0), 1e-4), x, y, order=3)
    np.testing.assert_allclose(moments.covariance(x[:5]) - root @ root.T, 0, atol=0.06)
    np.testing.assert_allclose(moments.cumulant(x[:5], 3), 0, atol=0.15)
    assert np.linalg.eigvalsh(moments.covariance(1e4 * x[:5])).min() > -1e-9


def test_variance_needs_no_subtraction_and_no_x64(tmp_path):
    with jax.enable_x64(False):
        x, y = np.zeros(2, np.float32), np.array([9999, 10001], np.float32)
        moments = fit_moments(RIDGE, x, y)
        mk.save(tmp_path / "moments", moments)
        for copy in (moments, mk.load(tmp_path / "moments"), pickle.loads(pickle.dumps(moments))):
            np.testing.assert_allclose(copy.variance(x), 1, rtol=1e-9)


def test_a_small_variance_beside_a_large_one_is_neither_0_nor_blurred():
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    spread = 0.01 + 0.4 / (1 + np.exp(5 * x))
    moments = fit_moments(RIDGE, x, 0.3 * x + spread * random.normal(size=4000), order=4)
    inner = np.abs(x) < 2
    np.testing.assert_allclose(np.sqrt(moments.variance(x[inner])), spread[inner], rtol=0.3)
    np.testing.assert_allclose(
        moments.central_moment(GRID, 4) / moments.variance(GRID) ** 2, 3, 0.2
    )


def test_a_mean_that_interpolates_leaves_the_noise_its_variance():
    x, y = np.random.default_rng(0).normal(size=(2, 300, 6))
    moments = fit_moments(mk.KernelRidge(mk.kernels.Gaussian(0.5), 1e-8), x, 2 * y[:, 0])
    assert np.abs(moments.mean(x) - 2 * y[:, 0]).max() < 0.01
    assert moments.variance(x).mean() == pytest.approx(4, rel=0.2)


def test_moments_that_forget_follow_a_change_in_the_noise():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    moments = fit_moments(mk.KernelRLS(KERNEL, forgetting=0.99), x[:200], noise[:200])
    later = moments.update(x[200:], 0.1 * noise[200:])
    np.testing.assert_allclose(later.variance(GRID), 0.01, rtol=0.3)


@pytest.mark.parametrize("kind", [bool, float])
def test_the_expectation_of_an_indicator_is_a_probability(kind):
    x = np.random.default_rng(0).normal(size=500)
    above = fit_expectation(RIDGE, x, x, lambda y: (y > 0).astype(kind)).predict(x)
    assert (above.min(), above.max()) == (0, 1)


def test_expectation_of_an_observable(bilinear):
    x, y = bilinear
    expectation = fit_expectation(LEARNERS["rls"], x[:200], y[:200], lambda state: state > 0)
    positive = expectation.update(x[200:], y[200:]).predict(GRID)
    np.testing.assert_allclose(positive, 0.5 + 0.225 * GRID, atol=0.012)


def test_probabilities_approach_the_transition_matrix():
    chain = mk.catalog.FiveState()
    x, y = pairs(chain, 60_000)
    law = fit_probabilities(mk.KernelRLS(mk.kernels.Delta()), x[:3], y[:3], chain.states)
    law = law.update(x[3:], y[3:])
    np.testing.assert_allclose(law.predict(chain.states), chain.transition_matrix, atol=0.015)
    with pytest.raises(ValueError, match=r"Row 1 of y, \[7.0\], is not"):
        law.update([1, 2], [1, 7])


@given(arrays(float, (3, 4), elements=st.floats(-5, 5)))
def test_projection_gives_laws_that_are_nearer_to_any_law(rows):
    laws = _nearest_laws(rows)
    assert laws.min() >= 0
    np.testing.assert_allclose(laws.sum(axis=1), 1)
    for corner in np.eye(4):
        assert (((rows - laws) * (corner - laws)).sum(axis=1) <= 1e-12).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.moment([0.0], 3), "order=3"),
        (lambda m: m.moment_generating([0.0]), "arguments="),
        (lambda m: m.update([0.0], [1.0]), "KernelRLS"),
        (lambda m: m.update([0.0], [[1.0, 2.0]]), r"shape \(1, 2\)"),
        (lambda m: jax.jit(lambda x: m.mean(x))(np.zeros(1)), "traced"),
        (lambda _: fit_moments(RIDGE, [0, 0], [0, np.nan]), "row 1"),
        (lambda _: fit_moments(RIDGE, [], []), "empty"),
        (lambda _: fit_moments(RIDGE, [0, 0], [0, 2], arguments=[1e3]), "too large"),
        (lambda _: fit_expectation(RIDGE, [0, 0], [0, 2], np.sum), "one value or row"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_moments(RIDGE, [0.0, 0.0], [1.0, 2.0]))


@pytest.mark.parametrize("low", [2**53, 2**63, -(2**62)])
def test_large_labels_are_different_states(low):
    ridge = mk.KernelRidge(mk.kernels.Delta(), 1e-9)
    law = mk.forecasting.fit_probabilities(ridge, [0, 1, 0, 1], [low, low + 1, low, low + 1])
    assert law.states.tolist() == [low, low + 1]
    np.testing.assert_allclose(law.predict([0, 1]), np.eye(2), atol=1e-6)
