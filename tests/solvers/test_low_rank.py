import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import Exact, LowRank
from tests.references import gaussian_gram, noisy_path, ridge_solve

KERNEL = mk.kernels.Gaussian(0.5)


def awkward_inputs(name, length=3000):
    random = np.random.default_rng(0)
    if name == "rare states":
        x = random.integers(0, 3, length).astype(float)
        x[[1234, 2999]] = 7.0, -4.0
        return x
    return {
        "tails": random.standard_t(5, length),
        "trend": np.linspace(0, 12, length),
        "cycle": np.arange(length) % 16 / 2,
        "far from zero": 1e4 + random.random(length),
    }[name]


@pytest.mark.parametrize("name", ["tails", "trend", "rare states", "cycle", "far from zero"])
def test_auto_ridge_is_exact_on_the_data_and_three_lengthscales_beyond(name):
    x = awkward_inputs(name)
    y = np.sign(np.sin(3 * x)) + np.random.default_rng(1).normal(size=len(x))
    queries = np.concatenate([x[::10], np.linspace(x.min() - 1.5, x.max() + 1.5, 200)])
    expected = ridge_solve(x, y, len(x) * 1e-6, queries, 0.5)
    model = mk.KernelRidge(KERNEL, 1e-6).fit(x, y)
    assert isinstance(model.solver, LowRank)
    assert model.kernel_error <= 1e-12
    assert_allclose(model.predict(queries), expected, atol=1e-6)
    if name == "tails":
        assert_allclose(jax.jit(lambda m: m.predict(queries))(model), expected, atol=1e-6)


def test_auto_ridge_is_exact_on_and_around_a_square():
    x, y = noisy_path(3000, dimension=2)
    queries = np.random.default_rng(0).uniform(-1.5, 2.5, (300, 2))
    model = mk.KernelRidge(KERNEL, 1e-6).fit(x, y)
    assert model.rank < 128
    assert_allclose(model.predict(queries), ridge_solve(x, y, 3e-3, queries, 0.5), atol=1e-6)


@jax.jit
def traced_fit(x):
    return mk.KernelRidge(KERNEL, 1e-4, solver=LowRank(128)).fit(x, jax.numpy.sin(x), throw=False)


@pytest.mark.parametrize("name", ["tails", "trend", "rare states", "cycle"])
def test_traced_landmarks_cover_every_sample(name):
    x = awkward_inputs(name)
    model = traced_fit(x)
    assert model.status == mk.Status.OK
    assert_allclose(model.predict(x), ridge_solve(x, np.sin(x), 0.3, x, 0.5), atol=1e-7)


def test_the_rank_of_a_finite_chain_is_its_number_of_states():
    assert traced_fit(awkward_inputs("rare states")).rank == 5


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRidge, mk.KernelRLS])
def test_too_few_landmarks_give_a_warning_and_the_true_largest_error(kind):
    x = awkward_inputs("tails")
    with pytest.warns(UserWarning, match="max_rank=16"):
        model = kind(KERNEL, solver=LowRank(16)).fit(x, np.sin(x))
    landmarks = np.asarray(model.expansion.centers)
    cross = gaussian_gram(landmarks, x, 0.5)
    explained = (cross * np.linalg.solve(gaussian_gram(landmarks, landmarks, 0.5), cross)).sum(0)
    assert (model.status, model.rank) == (mk.Status.RANK_EXHAUSTED, 16)
    assert_allclose(model.kernel_error, (1 - explained).max())


def test_a_looser_tolerance_takes_fewer_landmarks_without_a_warning():
    x, y = noisy_path(1000)
    with warnings.catch_warnings(action="error"):
        loose, tight = (
            mk.KernelRidge(KERNEL, solver=LowRank(16, tolerance)).fit(x, y)
            for tolerance in (1e-3, None)
        )
    assert loose.rank < tight.rank
    assert 1e-12 < loose.kernel_error <= 1e-3


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRLS])
@pytest.mark.parametrize("piece", [1, 100])
def test_a_stream_gains_landmarks_in_new_territory(kind, piece):
    x = np.linspace(0, 8, 600)
    model = kind(KERNEL, solver=LowRank(64)).init(x, x)
    for start in range(0, 600, piece):
        model = model.update(x[start : start + piece], np.sin(x[start : start + piece]))
    assert model.status == mk.Status.OK
    exact = kind(KERNEL, solver=Exact()).fit(x, np.sin(x))
    assert_allclose(model.predict(x), exact.predict(x), atol=1e-6)


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRLS])
def test_one_far_sample_does_not_excuse_errors_at_the_others(kind):
    x, kernel = np.append(noisy_path(300)[0], 300.0), mk.kernels.Polynomial(3) + KERNEL
    y = np.sin(5 * x)
    model = kind(kernel, solver=LowRank(24)).fit(x[:300], y[:300]).update(x[300:], y[300:])
    exact = kind(kernel, solver=Exact()).fit(x, y)
    assert model.status == mk.Status.OK
    assert_allclose(model.predict(x[:300]), exact.predict(x[:300]), atol=1e-5)


def test_a_rough_basis_is_not_corrected_off_the_data():
    x, y = noisy_path(1000)
    model = mk.KernelRidge(KERNEL, 1e-6, solver=LowRank(16, 1e-2)).fit(x, y)
    assert_allclose(model.predict([2.0]), model.expansion([2.0]))


def test_a_stream_without_room_says_so_once_and_keeps_its_shape():
    model = mk.KernelSGD(KERNEL, solver=LowRank(16)).fit(*noisy_path(100))
    with pytest.warns(UserWarning, match="approximate"):
        later = model.update(np.linspace(0, 30, 100), np.ones(100))
    with warnings.catch_warnings(action="error"):
        later = later.update(np.linspace(0, 60, 100), np.ones(100))
    assert later.status == mk.Status.RANK_EXHAUSTED
    assert later.kernel_error > 0.99
    assert jax.tree.map(np.shape, jax.tree.leaves(later)) == jax.tree.map(
        np.shape, jax.tree.leaves(model)
    )


def test_a_kernel_that_vanishes_on_the_data_has_rank_zero():
    model = mk.KernelRidge(mk.kernels.Linear(), solver=LowRank(4)).fit(np.zeros(5), np.ones(5))
    assert model.rank == 0
    assert model.predict([1.0]) == 0
