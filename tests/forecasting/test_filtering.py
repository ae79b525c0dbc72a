from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import jaxmk as mk
from jaxmk.forecasting import LinearTransition, fit_moments, kalman_filter

UNIT = {"observation_covariance": 1.0, "initial_mean": 0.0, "initial_covariance": 1.0}


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.3, 0.9]))
def test_linear_filter_equals_statsmodels(seed, missing):
    random = np.random.default_rng(seed)
    matrix, design = 0.4 * random.normal(size=(3, 3)), random.normal(size=(2, 3))
    noise, start, error = (np.cov(random.normal(size=(size, 9))) for size in (3, 3, 2))
    offset, mean = random.normal(size=(2, 3))
    values = np.where(random.random((30, 2)) < missing, np.nan, random.normal(size=(30, 2)))
    peer = KalmanFilter(2, 3, tolerance=0, design=design, obs_cov=error, transition=matrix)
    peer["selection"], peer["state_cov"], peer["state_intercept"] = np.eye(3), noise, offset
    peer.bind(values)
    peer.initialize_known(mean, start)
    expected = peer.filter()
    with jax.enable_x64(False):
        result = kalman_filter(
            LinearTransition(matrix, noise, offset),
            values,
            observation_matrix=design,
            observation_covariance=error,
            initial_mean=mean,
            initial_covariance=start,
        )
    theirs = (
        expected.filtered_state.T,
        expected.filtered_state_cov.T,
        expected.predicted_state.T[:-1],
        expected.predicted_state_cov.T[:-1],
        expected.llf,
    )
    for own, other in zip(result, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-8, atol=1e-8)


def test_likelihood_has_a_gradient_despite_missing_values():
    def likelihood(coefficient):
        transition = LinearTransition(coefficient, 0.5)
        return kalman_filter(transition, [1.0, np.nan, 2.0, 0.5], **UNIT).log_likelihood

    slope = (likelihood(0.7 + 1e-6) - likelihood(0.7 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(likelihood)(0.7), slope, rtol=1e-6)


@pytest.mark.parametrize("size", [2, 4])
def test_learned_linear_moments_give_the_linear_filter(size):
    random = np.random.default_rng(0)
    matrix = 0.3 * random.normal(size=(size, size))
    # Each input meets every shock ±√size·e_k, so the sample moments are exact.
    shocks = np.sqrt(size) * np.vstack([np.eye(size), -np.eye(size)])
    x = np.repeat(random.normal(size=(500, size)), len(shocks), axis=0)
    ridge = mk.KernelRidge(mk.kernels.Linear(1.0), 1e-9, solver=mk.solvers.Exact())
    moments = fit_moments(ridge, x, x @ matrix.T + np.tile(shocks, (500, 1)))
    values = random.normal(size=(20, size))
    learned = kalman_filter(moments, values, **UNIT)
    exact = kalman_filter(LinearTransition(matrix, 1.0), values, **UNIT)
    for own, other in zip(learned, exact, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4)


def test_learned_filter_beats_the_best_linear_one_on_a_nonlinear_chain():
    random = np.random.default_rng(0)
    path = np.asarray(mk.simulate(jax.random.key(0), mk.catalog.NoisyLogistic(), 0.3, 4999))
    training, states = path[:3000], path[3000:]
    values = np.where(random.random(2000) < 0.2, np.nan, states + 0.1 * random.normal(size=2000))
    given = {"observation_covariance": 0.01, "initial_mean": 0.6, "initial_covariance": 0.05}

    def error(transition):
        estimate = kalman_filter(transition, values, **given).mean[:, 0]
        return ((estimate - states) ** 2).mean() ** 0.5

    # The linear filter is tuned on the very states that it is scored on.
    best = minimize(
        jax.jit(lambda p: error(LinearTransition(p[0], p[1] ** 2, p[2]))),
        [-0.5, 0.15, 1.0],
        method="Nelder-Mead",
    )
    ridge = mk.KernelRidge(mk.kernels.Gaussian(0.5), 1e-6)
    assert error(fit_moments(ridge, training[:-1], training[1:])) < 0.9 * best.fun


@pytest.mark.parametrize(
    ("values", "changes", "message"),
    [
        ([1.0, np.inf], {}, "infinite"),
        ([[1.0, 2.0]], {}, r"observation_matrix of shape \(2, 1\)"),
        ([1.0], {"initial_mean": [0.0, 0.0]}, r"initial_mean must have shape \(1,\)"),
        ([1.0], {"observation_covariance": -1.0}, "negative eigenvalue"),
        ([1.0], {"initial_covariance": 1e100}, "initial_covariance is more than"),
        ([1.0, 2.0], {"observation_covariance": 0.0}, "row 1.*observation_covariance"),
    ],
)
def test_mistakes_name_their_cause(values, changes, message):
    with pytest.raises(ValueError, match=message):
        kalman_filter(LinearTransition(1.0, 0.0), values, **(UNIT | changes))


def exact_means(values, matrix, design, noise, prior):
    """The textbook filter in rational arithmetic, for a scalar observation with variance 1."""
    rational = np.frompyfunc(Fraction, 1, 1)
    matrix, design, noise, spread = map(rational, (matrix, design, noise, prior))
    mean, means = rational(np.zeros(len(matrix))), []
    for value in values:
        gain = spread @ design / (design @ spread @ design + 1)
        mean = mean + gain * (Fraction(value) - design @ mean)
        spread = spread - np.outer(gain, design @ spread)
        means.append(mean)
        mean, spread = matrix @ mean, matrix @ spread @ matrix.T + noise
    return np.array(means, float)


@pytest.mark.parametrize("prior", [1e12, 1e16, 1e20])
@pytest.mark.parametrize(
    ("matrix", "design"),
    [
        ([[1.0, 1.0], [0.0, 1.0]], [1.0, 0.0]),
        ([[0.9, 0.3, 0.1], [-0.3, 0.8, 0.2], [0.1, 0.0, 1.0]], [0.7, -0.2, 0.4]),
    ],
)
def test_a_wide_prior_costs_no_accuracy(matrix, design, prior):
    values, identity = np.random.default_rng(0).normal(size=10).cumsum(), np.eye(len(matrix))
    given = UNIT | {"initial_covariance": prior, "observation_matrix": [design]}
    result = kalman_filter(LinearTransition(matrix, 0.01), values, **given)
    expected = exact_means(values, matrix, design, 0.01 * identity, prior * identity)
    np.testing.assert_allclose(result.mean, expected, atol=1e-9)


def test_likelihood_has_a_gradient_where_a_variance_is_zero():
    def likelihood(variance):
        transition = LinearTransition([[1.0, 1.0], [0.0, 1.0]], variance)
        given = UNIT | {"initial_covariance": 0.0, "observation_matrix": [[1.0, 0.0]]}
        return kalman_filter(transition, [1.0, 3.0, 2.0, 0.5], **given).log_likelihood

    slope = (likelihood(1e-8) - likelihood(0.0)) / 1e-8
    np.testing.assert_allclose(jax.grad(likelihood)(0.0), slope, rtol=1e-5)
