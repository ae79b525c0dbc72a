import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact, LowRank, Nystrom
from tests.references import noisy_path, ridge_solve

KERNEL = mk.kernels.Gaussian(0.5)


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRidge, mk.KernelRLS])
def test_resolving_follows_the_kernel_and_the_data(kind):
    x, _ = noisy_path(5000)
    assert kind(KERNEL).resolve_solver(x).solver == LowRank(16)
    assert kind(KERNEL).resolve_solver(x[:100]).solver == Exact()
    assert kind(mk.kernels.Laplacian(0.5)).resolve_solver(x).solver == Exact()
    assert kind(KERNEL, solver=LowRank(3)).resolve_solver(x).solver == LowRank(3)


def test_a_regularization_that_would_magnify_the_kernel_error_goes_exact():
    x, y = noisy_path(1000)
    assert mk.KernelRidge(KERNEL, 1e-10).fit(x, y).solver == Exact()
    assert mk.KernelRidge(KERNEL, 1e-7).fit(x, y).solver == LowRank(12)


def test_where_exact_is_out_of_reach_the_approximation_is_not_silent(thresholds):
    thresholds(most_dense=500)
    with pytest.warns(UserWarning, match="approximate below a regularization of 1e-08"):
        mk.KernelRidge(KERNEL, 1e-10).fit(*noisy_path(1000))


def test_an_sgd_stream_compresses_widens_and_then_goes_on_exactly():
    x = np.concatenate([noisy_path(5000)[0], np.linspace(1, 6, 200), np.linspace(6, 200, 800)])
    y, sgd = np.sin(x), mk.KernelSGD(KERNEL, 0.5, 1e-4)
    model, solvers = sgd.fit(x[:1000], y[:1000]), []
    for start, stop in [(1000, 5000), (5000, 5200), (5200, 6000)]:
        model = model.update(x[start:stop], y[start:stop])
        solvers.append(model.solver)
    assert solvers == [LowRank(16), LowRank(48), Exact()]
    assert (model.status, model.num_samples) == (mk.Status.OK, 6000)
    exact = mk.KernelSGD(KERNEL, 0.5, 1e-4, solver=Exact()).fit(x, y)
    assert_allclose(model.predict(x), exact.predict(x), atol=1e-6)


def test_an_rls_stream_compresses_widens_and_then_says_that_it_cannot():
    x = np.concatenate([noisy_path(1200)[0], np.linspace(1, 6, 200)])
    y = np.sin(x)
    model = mk.KernelRLS(KERNEL).fit(x[:200], y[:200]).update(x[200:1200], y[200:1200])
    assert model.solver == LowRank(16)
    model = model.update(x[1200:], y[1200:])
    assert_allclose(model.predict(x), ridge_solve(x, y, 0.1, x, 0.5), atol=1e-6)
    with pytest.raises(mk.FitError, match="cannot go on exactly"):
        model.update(10.0 * np.arange(1100), np.ones(1100))


def test_a_dense_problem_beyond_memory_goes_to_conjugate_gradients(thresholds):
    thresholds(free_bytes=100e6)
    x, y = noisy_path(2600, dimension=5)
    model = mk.KernelRidge(KERNEL).fit(x, y)
    assert model.solver == ConjugateGradient()
    assert_allclose(model.predict(x[:8]), ridge_solve(x, y, 2.6, x[:8], 0.5), atol=1e-6)


@pytest.mark.parametrize("kind", [mk.KernelRidge, mk.KernelRLS])
def test_an_exact_problem_beyond_memory_is_refused(kind):
    x = np.arange(10.0**6)
    with pytest.raises(ValueError, match=r"GB.*LowRank"):
        kind(KERNEL, solver=Exact()).fit(x, x)
    with pytest.raises(ValueError, match=r"GB.*LowRank"):
        jax.jit(kind(KERNEL, solver=Exact()).fit)(x, x)


def test_auto_says_when_sgd_will_be_slow():
    with pytest.warns(UserWarning, match="runs exactly, which is slow"):
        assert mk.KernelSGD(KERNEL).resolve_solver(np.arange(300_001.0)).solver == Exact()


@pytest.mark.parametrize(
    "learner",
    [mk.KernelSGD(KERNEL, solver=Exact()), mk.KernelRidge(KERNEL, solver=ConjugateGradient(8))],
)
def test_a_slow_exact_fit_says_so_before_it_starts(learner):
    x = np.arange(400_000.0)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"min.*Nystrom"):
        learner.fit(x, x)


@pytest.mark.parametrize("kind", [mk.KernelRidge, mk.KernelRLS])
def test_where_nothing_exact_is_practical_auto_approximates_with_one_warning(kind, thresholds):
    thresholds(most_dense=1000, most_iterative=2000, free_bytes=200e6)
    size = 3000
    x, y = noisy_path(size)
    with pytest.warns(UserWarning, match=r"solver error of \d.*sampling error of \d") as caught:
        model = kind(mk.kernels.Matern32(0.5)).fit(x, y)
    assert len(caught) == 1
    assert (model.status, model.solver) == (mk.Status.OK, Nystrom(rank=int(model.rank)))
    assert np.sqrt(np.mean((model.predict(x) - np.sin(3 * x)) ** 2)) < 0.02
    if kind is mk.KernelRLS:
        with warnings.catch_warnings(action="error"):
            assert model.update(x[:10], y[:10]).num_samples == size + 10


@pytest.mark.parametrize(("dimension", "lengthscale"), [(1, 0.04), (2, 0.8)])
def test_landmarks_from_a_grid_are_exact_on_many_samples_with_tails(dimension, lengthscale):
    random = np.random.default_rng(0)
    # Few distinct inputs, so that the exact answer is at hand.
    states = random.normal(0, 0.4, (1500, dimension))
    visits = np.append(np.arange(1500), random.integers(0, 700, 70_000))
    y = np.sin(3 * states[visits, 0]) + random.normal(0, 0.1, len(visits))
    counts = np.bincount(visits)
    expected = ridge_solve(
        states, np.bincount(visits, y) / counts, 0.715, states, lengthscale, counts
    )
    model = mk.KernelRidge(mk.kernels.Gaussian(lengthscale), 1e-5).fit(states[visits], y)
    assert isinstance(model.solver, LowRank)
    assert model.kernel_error <= 1e-12
    assert_allclose(model.predict(states), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_an_rls_stream_in_new_territory_keeps_its_promise(seed):
    random = np.random.default_rng(seed)
    x = np.append(random.random(1000) if seed else noisy_path(1000)[0], [1.3, 1.6, 2, 2.5])
    y = np.sin(3 * x) + random.normal(0, 0.5, 1004)
    model = mk.KernelRLS(KERNEL, 1e-3).fit(x[:1000], y[:1000]).update(x[1000:], y[1000:])
    assert_allclose(model.predict(x), ridge_solve(x, y, 1e-3, x, 0.5), atol=1e-6)


def test_an_rls_stream_warns_once_when_its_penalty_has_worn_too_thin():
    x, y = noisy_path(3000)
    model = mk.KernelRLS(KERNEL, 1.5e-5).fit(x[:1000], y[:1000])
    with pytest.warns(UserWarning, match="approximate below a regularization"):
        model = model.update(x[1000:2000], y[1000:2000])
    with warnings.catch_warnings(action="error"):
        model.update(x[2000:], y[2000:])


def test_the_expansion_of_a_ridge_is_its_prediction_away_from_the_samples_too():
    x, y = noisy_path(2000)
    model, far = mk.KernelRidge(KERNEL, 1e-6).fit(x, y), np.array([-1.0, 2.0])
    assert isinstance(model.solver, LowRank)
    assert_allclose(model.expansion(far), ridge_solve(x, y, 2e-3, far, 0.5), atol=2e-6)
    assert len(mk.KernelRidge(KERNEL, 1e-2).fit(x, y).expansion.centers) <= 16
