import warnings

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern

import jaxmk as mk
from jaxmk.sklearn import KernelRidgeRegressor
from jaxmk.solvers import Exact, Nystrom
from tests.references import noisy_path, rows

ROUGH = mk.kernels.Matern32(0.5)
pytestmark = pytest.mark.filterwarnings("ignore:.*That is too few")


def gram(x, z, lengthscale=0.5):
    return Matern(lengthscale, nu=1.5)(rows(x), rows(z))


def on_landmarks(landmarks, x, y, penalty, weights=None, lengthscale=0.5):
    """Ridge within the span of the landmarks, at the samples."""
    factor = np.linalg.cholesky(gram(landmarks, landmarks, lengthscale))
    features = np.linalg.solve(factor, gram(landmarks, x, lengthscale)).T
    weighted = features.T if weights is None else features.T * weights
    matrix = weighted @ features + penalty * np.eye(len(landmarks))
    return features @ np.linalg.solve(matrix, weighted @ y), features


def landmarks_of(model):
    return np.asarray(model.expansion.centers)[: int(model.rank)]


def distance(first, second):
    return np.sqrt(np.sum((rows(first) - rows(second)) ** 2, axis=1).mean())


@settings(max_examples=8)
@given(seed=st.integers(0, 99), exponent=st.floats(-5, -2), noise=st.floats(0, 1))
def test_the_fit_is_well_inside_the_noise_and_says_how_far(seed, exponent, noise):
    x, y = noisy_path(1500, dimension=2, outputs=2, seed=seed)
    y = y + noise * np.random.default_rng(seed).normal(size=y.shape)
    hat = np.linalg.solve(gram(x, x) + 1500 * 10**exponent * np.eye(1500), gram(x, x))
    variance = np.sum((y - hat @ y) ** 2) / (1500 - np.trace(hat))
    model = mk.KernelRidge(ROUGH, 10**exponent, solver=Nystrom(seed=seed)).fit(x, y)
    gap = distance(model.predict(x), hat @ y)
    assert model.status == mk.Status.OK
    assert gap < model.sampling_error / 2
    assert gap < 3 * model.solver_error
    assert_allclose(model.sampling_error, np.sqrt(variance * np.trace(hat) / 1500), rtol=0.15)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_passes_over_many_rows_solve_the_system_of_the_landmarks(is_weighted):
    x, y = noisy_path(20_000, dimension=2, outputs=2)
    weights = np.arange(20_000.0) % 3 if is_weighted else np.ones(20_000)
    ridge = mk.KernelRidge(ROUGH, 1e-4, solver=Nystrom(rank=128))
    model = ridge.fit(x, y, weights=weights if is_weighted else None)
    penalty = 1e-4 * weights.sum()
    expected, features = on_landmarks(landmarks_of(model), x, y, penalty, weights)
    assert distance(model.predict(x), expected) < 0.2 * model.sampling_error
    assert_allclose(model.kernel_error, (1 - (features**2).sum(axis=1)).max())
    system = np.eye(128) + (features.T * weights) @ features / penalty
    assert_allclose(model.log_determinant(), np.linalg.slogdet(system)[1])


def test_rows_without_weight_give_no_landmark():
    x, y = noisy_path(3000)
    model = mk.KernelRidge(ROUGH, solver=Nystrom(rank=32)).fit(x, y, weights=x < 0.5)
    assert landmarks_of(model).max() < 0.5


def test_a_finite_chain_gets_its_states_and_the_exact_fit():
    x, y = np.arange(3000.0) % 7, noisy_path(3000)[1]
    model = mk.KernelRidge(ROUGH, 1e-9, solver=Nystrom()).fit(x, y)
    assert (model.rank, model.status) == (7, mk.Status.OK)
    assert_allclose(model.predict(np.arange(7)), [y[k::7].mean() for k in range(7)], atol=1e-7)


def test_without_noise_it_goes_on_to_max_rank_and_reports_what_is_left():
    x = noisy_path(1500, dimension=2)[0]
    ridge = mk.KernelRidge(ROUGH, 1e-9, solver=Nystrom(max_rank=64))
    with pytest.warns(UserWarning, match="64 landmarks leave a solver error .* too few"):
        model = ridge.fit(x, np.sin(3 * x[:, 0]))
    assert (model.rank, model.status) == (64, mk.Status.RANK_EXHAUSTED)
    assert distance(model.predict(x), np.sin(3 * x[:, 0])) < 3 * model.solver_error


def test_the_seed_fixes_the_landmarks():
    x, y = noisy_path(3000)
    first, again, other = (
        landmarks_of(mk.KernelRidge(ROUGH, solver=Nystrom(rank=32, seed=seed)).fit(x, y))
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda solver: mk.KernelRLS(ROUGH, 0.1, solver=solver),
        lambda solver: mk.KernelSGD(ROUGH, solver=solver),
        lambda solver: mk.KernelSGD(ROUGH, 0.5, 1e-4, average=True, solver=solver),
    ],
    ids=["rls", "sgd", "averaged"],
)
def test_an_online_learner_keeps_its_landmarks_and_warns_when_the_data_leave(make, tmp_path):
    x, y = noisy_path(2000, dimension=2)
    model = make(Nystrom()).fit(x[:1500], y[:1500])
    mk.save(tmp_path / "model", model)
    with warnings.catch_warnings(action="error"):
        later = mk.load(tmp_path / "model").update(x[1500:], y[1500:])
    assert_array_equal(landmarks_of(later), landmarks_of(model))
    assert distance(later.predict(x), make(Exact()).fit(x, y).predict(x)) < model.sampling_error / 2
    with pytest.warns(UserWarning, match="outside the region"):
        assert later.update(x[:500] + 3, y[:500]).status == mk.Status.RANK_EXHAUSTED


def test_under_jit_vmap_and_grad_it_is_ridge_on_its_landmarks():
    xs, ys = map(np.stack, zip(*(noisy_path(700, seed=seed) for seed in (0, 1)), strict=True))

    def total(lengthscale, x, y):
        kernel = mk.kernels.Matern32(lengthscale)
        model = mk.KernelRidge(kernel, 1e-3, solver=Nystrom(rank=24)).fit(x, y)
        return model.predict(x[:9]).sum(), model.expansion.centers

    both = jax.jit(jax.vmap(jax.value_and_grad(total, has_aux=True), (None, 0, 0)))
    (values, landmarks), slopes = both(0.5, xs, ys)
    for x, y, value, points, slope in zip(xs, ys, values, landmarks, slopes, strict=True):
        down, at, up = (
            on_landmarks(points, x, y, 0.7, lengthscale=0.5 + shift)[0][:9].sum()
            for shift in (-1e-4, 0, 1e-4)
        )
        assert_allclose(value, at)
        assert_allclose(slope, (up - down) / 2e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRLS])
def test_a_traced_online_fit_is_close_to_the_exact_one(kind):
    x, y = noisy_path(700)
    model = jax.jit(kind(ROUGH, solver=Nystrom(rank=48)).fit)(x, y)
    assert model.status == mk.Status.OK
    gap = distance(model.predict(x), kind(ROUGH, solver=Exact()).fit(x, y).predict(x))
    assert gap < model.sampling_error / 2


def test_it_is_tuned_to_the_exact_optimum():
    x, y = noisy_path(700)
    approximate, exact = (
        mk.tune(mk.KernelRidge(ROUGH, solver=s), x, y) for s in (Nystrom(), Exact())
    )
    assert approximate.learner.solver == Nystrom()
    assert isinstance(approximate.solver, Nystrom)
    score = mk.objectives.leave_one_out(
        mk.KernelRidge(approximate.learner.kernel, approximate.learner.regularization), x, y
    )
    assert_allclose([approximate.loss, score], exact.loss, rtol=2e-3)


def test_a_study_agrees_with_the_exact_solver():
    learners = {str(s): mk.KernelRidge(ROUGH, solver=s) for s in (Nystrom(), Exact())}
    study = mk.studies.Study(
        {"b": mk.catalog.Bilinear()}, learners, sample_sizes=[100, 400], seeds=2, bounds=False
    )
    risks = mk.studies.run(study).runs["excess_risk"].to_numpy()
    assert_allclose(risks[:4], risks[4:], rtol=0.05)


def test_saving_scikit_learn_float32_and_coupled_outputs(tmp_path):
    x, y = noisy_path(700, outputs=2)
    expected = gram(x, x) @ np.linalg.solve(gram(x, x) + 0.7 * np.eye(700), y)
    regressor = KernelRidgeRegressor(ROUGH, solver=Nystrom()).fit(x[:, None], y)
    mk.save(tmp_path / "model", regressor.model_)
    loaded = mk.load(tmp_path / "model")
    assert_array_equal(loaded.predict(x), regressor.predict(x[:, None]))
    single = mk.KernelRidge(ROUGH, solver=Nystrom()).fit(x.astype("f4"), y.astype("f4"))
    coupled = mk.KernelRidge(ROUGH, [1e-3, 1e-3], solver=Nystrom()).fit(x, y)
    for model in loaded, single, coupled:
        assert distance(model.predict(x), expected) < loaded.sampling_error / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Nystrom(rank=0), "rank"),
        (lambda: Nystrom(max_rank=10**6), "at most 100,000"),
        (lambda: mk.KernelRidge(ROUGH, 0.0, solver=Nystrom()), "above 0"),
        (lambda: mk.KernelSGD(ROUGH, solver=Nystrom()).init([0.0], [0.0]), "cannot start empty"),
        (lambda: jax.jit(mk.KernelRidge(ROUGH, solver=Nystrom()).fit)(*noisy_path(9)), "rank=..."),
        (lambda: mk.KernelSGD(ROUGH).fit([0.0], [0.0]).sampling_error, "no estimate"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_rare_samples_that_the_pool_misses_get_landmarks():
    x = np.append(np.arange(9000.0) % 5, [9.0, 14.0, 20.0])
    model = mk.KernelRidge(ROUGH, 1e-9, solver=Nystrom()).fit(x, np.cos(x))
    assert_allclose(model.predict(x[-4:]), np.cos(x[-4:]), atol=1e-4)


def test_a_narrow_rank_does_not_take_its_own_samples_for_new_territory():
    x, y = noisy_path(3300)
    model = mk.KernelRLS(ROUGH, solver=Nystrom()).fit(x[:3000], y[:3000])
    assert model.rank < 256
    assert model.update(x[3000:], y[3000:]).status == mk.Status.OK


@pytest.mark.parametrize("regularization", [1e-4, 1e-13])
def test_a_pilot_that_is_whitened_once_gives_the_same_fit(regularization, monkeypatch):
    """At the smaller λ its rounding would show, so it must not be used."""
    x, y = noisy_path(20_000, dimension=2, outputs=2)
    ridge = mk.KernelRidge(ROUGH, regularization, solver=Nystrom(rank=128))
    expected = ridge.fit(x, y)
    monkeypatch.setattr("jaxmk.solvers.nystrom.search._LEAST_ROUGH", 128)
    found = ridge.fit(x, y)
    assert_allclose(found.predict(x[:50]), expected.predict(x[:50]), atol=1e-5)
    assert_allclose(found.sampling_error, expected.sampling_error, rtol=1e-5)
    assert (found.solver_error == expected.solver_error) == (regularization < 1e-10)
