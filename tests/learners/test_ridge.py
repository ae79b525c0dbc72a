import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact, LowRank
from tests.references import gaussian_gram, noisy_path, ridge_solve

UNIT, KERNEL = mk.kernels.Gaussian(1.0), mk.kernels.Gaussian(0.5)
QUERIES = np.linspace(0, 1, 7)


@given(
    length=st.integers(1, 256),
    exponent=st.floats(-6, 1),
    lengthscale=st.floats(0.1, 3),
    weighted=st.booleans(),
)
def test_equals_scikit_learn(length, exponent, lengthscale, weighted):
    x, y = noisy_path(length, dimension=3, outputs=2, seed=length)
    queries = noisy_path(8, dimension=3, seed=1)[0]
    weights = np.random.default_rng(length).uniform(0.1, 3, length) if weighted else np.ones(length)
    peer = KernelRidge(alpha=weights.sum() * 10**exponent, kernel="rbf", gamma=0.5 / lengthscale**2)
    ridge = mk.KernelRidge(mk.kernels.Gaussian(lengthscale), 10**exponent)
    model = ridge.fit(x, y, weights=weights if weighted else None)
    assert_allclose(model.predict(queries), peer.fit(x, y, weights).predict(queries), atol=1e-8)


@pytest.mark.parametrize("regularization", [1e-2, 1e-6, 1e-8])
def test_large_dense_fits_have_float64_accuracy(regularization):
    x, y = noisy_path(2100, dimension=3, outputs=2)
    model = mk.KernelRidge(KERNEL, regularization, solver=Exact()).fit(x, y)
    expected = ridge_solve(x, y, 2100 * regularization, x[:8] + 0.01, 0.5)
    assert_allclose(model.predict(x[:8] + 0.01), expected, atol=1e-8)


@pytest.mark.parametrize("solver", [Exact(), LowRank(16), ConjugateGradient(4)], ids=repr)
def test_a_weight_equals_repeating_the_row(solver):
    x, y = noisy_path(40)
    counts = np.arange(40) % 4
    model = mk.KernelRidge(KERNEL, 1e-3, solver=solver).fit(x, y, weights=counts)
    repeated = np.repeat(x, counts), np.repeat(y, counts)
    expected = ridge_solve(*repeated, counts.sum() * 1e-3, QUERIES, 0.5)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-7)


def test_regularization_is_per_sample():
    assert_allclose(mk.KernelRidge(UNIT, 1.0).fit([0, 0], [1, 1]).predict([0]), 0.5)


@pytest.mark.parametrize("regularization", [1e-12, 0.0])
@pytest.mark.parametrize("solver", [None, LowRank(4)])
def test_repeated_states_get_their_means(regularization, solver):
    model = mk.KernelRidge(UNIT, regularization, solver=solver).fit([0, 0, 0, 1], [1, 2, 6, 5])
    assert_allclose(model.predict([0, 1]), [3, 5], atol=1e-9)


def test_no_regularization_gives_the_least_norm_also_under_jit():
    random = np.random.default_rng(0)
    for x in random.normal(size=(3, 5)), random.normal(size=(30, 5)):
        y = random.normal(size=len(x))
        ridge = mk.KernelRidge(mk.kernels.Linear(), 0.0)
        slopes = np.linalg.pinv(x) @ y
        for model in ridge.fit(x, y), jax.jit(mk.KernelRidge.fit)(ridge, x, y):
            assert_allclose(model.predict(np.eye(5)), slopes, atol=1e-10)
            assert_allclose(model.rkhs_norm(), np.linalg.norm(slopes))


def test_float32_is_right_or_says_why_not():
    ridge = mk.KernelRidge(UNIT, 1e-9)
    assert_allclose(ridge.fit(np.zeros(4, "f4"), np.ones(4, "f4")).predict([0.0]), 1, atol=1e-6)
    x, y = (values.astype(np.float32) for values in noisy_path(200))
    with pytest.raises(mk.FitError, match="regularization 1e-09 in float32"):
        ridge.fit(x, y)
    assert ridge.fit(x, y, throw=False).status == mk.Status.ILL_CONDITIONED


def test_an_indefinite_kernel_is_an_error():
    kernel = mk.kernels.FromFunction(lambda x, z: -((x - z) ** 2).sum())
    with pytest.raises(mk.FitError, match="positive semi-definite"):
        mk.KernelRidge(kernel).fit([0, 1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    "learner",
    [
        mk.KernelRidge(KERNEL, 0.01),
        mk.KernelRidge(KERNEL, 0.01, solver=LowRank(16)),
        mk.KernelRLS(KERNEL, 0.4),
        mk.KernelRLS(KERNEL, 0.4, solver=LowRank(16)),
    ],
)
def test_the_posterior_is_that_of_a_gaussian_process(learner):
    x, y = noisy_path(40)
    x[20:] = x[:20]
    peer = GaussianProcessRegressor(RBF(0.5), alpha=0.4, optimizer=None).fit(x[:, None], y)
    _, covariance = peer.predict(QUERIES[:, None], return_cov=True)
    model = learner.fit(x, y)
    assert_allclose(model.posterior_covariance(QUERIES), covariance, atol=1e-9)
    assert_allclose(model.posterior_variance(QUERIES), np.diag(covariance), atol=1e-9)
    _, expected = np.linalg.slogdet(np.eye(40) + gaussian_gram(x, x, 0.5) / 0.4)
    assert_allclose(model.log_determinant(), expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "row 1"), ([0, 0], "all zero"), ([1], r"shape \(2,\)"), ([1, np.nan], "row 1")],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        mk.KernelRidge(UNIT).fit([0, 1], [0, 1], weights=weights)


def test_least_squares_that_rounding_truncates_is_refused():
    years, ridge = np.arange(2000.0, 2021), mk.KernelRidge(mk.kernels.Polynomial(2), 0.0)
    with pytest.raises(mk.FitError, match="centre and scale"):
        ridge.fit(years, (years - 2010) ** 2)
    centred = ridge.fit(years - 2010, (years - 2010) ** 2)
    assert_allclose(centred.predict([-10, 0, 10]), [100, 0, 100], atol=1e-8)


def test_collinear_inputs_are_no_truncation():
    x = np.arange(10.0)[:, None] * [[1.0, 2.0]]
    y = np.cos(np.arange(10.0))
    model = mk.KernelRidge(mk.kernels.Linear(), 0.0).fit(x, y)
    assert_allclose(model.predict(x), x @ np.linalg.pinv(x) @ y, atol=1e-12)


@pytest.mark.parametrize("solver", [Exact(), LowRank(16)], ids=repr)
def test_the_sampling_error_of_an_exact_fit(solver):
    x, y = noisy_path(40)
    x[20:] = x[:20]
    gram = gaussian_gram(x, x, 0.5)
    hat = np.linalg.solve(gram + 0.4 * np.eye(40), gram)
    variance = np.sum((y - hat @ y) ** 2) / (40 - np.trace(hat))
    model = mk.KernelRidge(KERNEL, 0.01, solver=solver).fit(x, y)
    assert model.solver_error == 0
    assert_allclose(model.sampling_error, np.sqrt(variance * np.trace(hat) / 40))
