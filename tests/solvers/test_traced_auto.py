"""Under a trace `Auto` tries landmarks at run time, and is exact whether or not they serve."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import Exact
from tests.references import noisy_path, ridge_solve

QUERIES = np.linspace(-0.5, 1.5, 7)
LEARNERS = {
    "ridge": (250, lambda kernel, solver: mk.KernelRidge(kernel, 1e-5, solver=solver)),
    "rls": (250, lambda kernel, solver: mk.KernelRLS(kernel, 0.1, solver=solver)),
    "sgd": (4100, lambda kernel, solver: mk.KernelSGD(kernel, average=True, solver=solver)),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_values_and_gradients_are_exact_with_landmarks_and_without(name, thresholds):
    thresholds(traced_widths={32: 200})
    size, make = LEARNERS[name]
    x, y = noisy_path(size)

    def predictions(lengthscale, solver):
        return make(mk.kernels.Gaussian(lengthscale), solver).fit(x, y).predict(QUERIES)

    both = jax.jit(jax.value_and_grad(lambda lengthscale: predictions(lengthscale, None).sum()))
    for lengthscale in 0.5, 0.01:
        steps = lengthscale * np.array([1 - 1e-4, 1, 1 + 1e-4])
        down, at, up = (predictions(each, Exact()).sum() for each in steps)
        value, slope = both(lengthscale)
        assert_allclose(value, at, atol=1e-6)
        assert_allclose(slope, (up - down) / (steps[2] - steps[0]), rtol=1e-3)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_batch_of_large_fits_equals_the_eager_ones(name, thresholds):
    # Two widths are tried in turn, and no exact model of RLS would fit in memory.
    thresholds(traced_widths={8: 2048, 32: 4096}, most_dense_fallback=4096, free_bytes=500e6)
    learner = LEARNERS[name][1](mk.kernels.Gaussian(0.5), None)
    xs, ys = (array.reshape(2, -1) for array in noisy_path(2 * 4100))
    models = jax.jit(jax.vmap(learner.fit))(xs, ys)
    found = jax.vmap(lambda model: model.predict(QUERIES[2:5]))(models)
    assert_allclose(found[1], learner.fit(xs[1], ys[1]).predict(QUERIES[2:5]), atol=1e-6)
    assert (models.solver == Exact()) == (name != "rls")


@pytest.mark.parametrize("name", ["rls", "sgd"])
def test_a_traced_fit_goes_on_learning(name, thresholds):
    thresholds(traced_widths={32: 200})
    size, make = LEARNERS[name]
    x, y = noisy_path(size + 300)
    automatic, exact = (make(mk.kernels.Gaussian(0.5), solver) for solver in (None, Exact()))
    _, model = jax.jit(lambda x, y: automatic.snapshots(x, y, [size // 2, size]))(
        x[:size], y[:size]
    )
    later = model.update(x[size : size + 4], y[size : size + 4]).update(
        x[size + 4 :], y[size + 4 :]
    )
    assert_allclose(later.predict(x[:9]), exact.fit(x, y).predict(x[:9]), atol=1e-6)
    errors = jax.jit(automatic.prequential_errors)(x[:size], y[:size])
    assert_allclose(errors, exact.prequential_errors(x[:size], y[:size]), atol=1e-6)


def test_a_large_ridge_falls_back_on_conjugate_gradients(thresholds):
    thresholds(traced_widths={32: 500}, most_dense_fallback=500)
    # 300 states, each on its own.
    x, y = 10 * (np.arange(900.0) % 300), noisy_path(900)[1]
    model = jax.jit(mk.KernelRidge(mk.kernels.Gaussian(0.5), 1e-3).fit)(x, y)
    assert_allclose(model.predict(x[:300]), y.reshape(3, 300).sum(axis=0) / (3 + 0.9), atol=1e-6)


def test_float32_coefficients_are_refined():
    x, y = noisy_path(2100)
    ridge = mk.KernelRidge(mk.kernels.Gaussian(0.5), 1e-5)
    model = jax.jit(ridge.fit)(x.astype("f4"), y.astype("f4"))
    assert_allclose(model.predict(x[:50]), ridge_solve(x, y, 0.021, x[:50], 0.5), atol=1e-3)


def test_a_score_is_exact_with_landmarks_and_without(thresholds):
    thresholds(traced_widths={32: 200})
    x, y = noisy_path(250)

    def score(lengthscale, solver=None):
        ridge = mk.KernelRidge(mk.kernels.Gaussian(lengthscale), solver=solver)
        return mk.objectives.leave_one_out(ridge, x, y)

    scales = np.array([0.5, 0.01])
    assert_allclose(jax.jit(jax.vmap(score))(scales), [score(each, Exact()) for each in scales])


@pytest.mark.parametrize("size", [6000, 10_000], ids=["dense", "iterative"])
def test_a_batch_reserves_one_fallback(size, thresholds):
    thresholds(traced_widths={32: 2048})
    fit = jax.vmap(lambda x: mk.KernelRidge(mk.kernels.Gaussian()).fit(x, x, throw=False))
    program = jax.jit(fit).lower(jax.ShapeDtypeStruct((500, size), float)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4e9
