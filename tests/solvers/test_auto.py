import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk._core import memory
from jaxmk.solvers import ConjugateGradient, Exact, LowRank
from tests.references import noisy_path, ridge_solve

KERNEL = mk.kernels.Gaussian(0.5)


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRidge, mk.KernelRLS])
def test_resolving_follows_the_kernel_and_the_data(kind):
    x, _ = noisy_path(5000)
    assert kind(KERNEL).resolve_solver(x).solver == LowRank(16)
    assert kind(KERNEL).resolve_solver(x[:100]).solver == Exact()
    assert kind(mk.kernels.Laplacian(0.5)).resolve_solver(x).solver == Exact()
    assert kind(KERNEL, solver=LowRank(3)).resolve_solver(x).solver == LowRank(3)


def test_under_a_trace_auto_is_exact():
    x, y = noisy_path(5000)
    assert jax.eval_shape(mk.KernelSGD(KERNEL).fit, x, y).solver == Exact()


def test_a_regularization_that_would_magnify_the_kernel_error_goes_exact():
    x, y = noisy_path(1000)
    assert mk.KernelRidge(KERNEL, 1e-10).fit(x, y).solver == Exact()
    assert mk.KernelRidge(KERNEL, 1e-7).fit(x, y).solver == LowRank(12)


def test_where_exact_is_out_of_reach_the_approximation_is_not_silent():
    with pytest.warns(UserWarning, match="approximate below a regularization of 1e-08"):
        mk.KernelRidge(KERNEL, 1e-10).fit(*noisy_path(30_000))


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


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 100e6)


@pytest.mark.usefixtures("little_memory")
def test_a_dense_problem_beyond_memory_goes_to_conjugate_gradients():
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
        jax.jit(kind(KERNEL).fit)(x, x)


def test_auto_says_when_sgd_will_be_slow():
    with pytest.warns(UserWarning, match="runs exactly, which is slow"):
        assert mk.KernelSGD(KERNEL).resolve_solver(np.arange(300_001.0)).solver == Exact()


def test_auto_does_not_start_hours_of_work():
    x = np.arange(300_000.0)
    with pytest.raises(ValueError, match="could take hours"):
        mk.KernelRidge(KERNEL).fit(x, x)
