"""Gradients in the weights and in the training inputs, against finite differences of NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact, LowRank, Nystrom
from tests.references import gaussian_gram, noisy_path, ridge_solve

KERNEL = mk.kernels.Gaussian(0.5)
X, Y = noisy_path(30)
QUERIES = np.linspace(0, 1, 7)


def differences(function, point, rows):
    shifts = 1e-6 * np.eye(len(point))[rows]
    return [(function(point + shift) - function(point - shift)) / 2e-6 for shift in shifts]


@pytest.mark.parametrize(
    "solver", [Exact(), LowRank(16), Nystrom(rank=16), ConjugateGradient(4, 1e-11)], ids=repr
)
def test_the_gradient_in_a_weight_of_zero(solver):
    def by_numpy(weights):
        penalty = 0.01 * weights.sum()
        system = np.eye(30) + weights[:, None] * gaussian_gram(X, X, 0.5) / penalty
        return (
            ridge_solve(X, Y, penalty, QUERIES, 0.5, weights).sum() + np.linalg.slogdet(system)[1]
        )

    def total(weights):
        model = mk.KernelRidge(KERNEL, 0.01, solver=solver).fit(X, Y, weights=weights)
        return model.predict(QUERIES).sum() + model.log_determinant()

    weights = np.arange(30.0) % 3
    found = jax.jit(jax.grad(total))(weights)[:6]
    assert_allclose(found, differences(by_numpy, weights, range(6)), rtol=1e-5)


def in_inputs(learner, y):
    return jax.jit(jax.grad(lambda x: learner.fit(x, y).predict(QUERIES).sum()))


@pytest.mark.parametrize("kind", [mk.KernelRidge, mk.KernelRLS, mk.KernelSGD])
def test_on_landmarks_the_gradient_in_the_inputs_is_right_or_refused(kind):
    gradient = in_inputs(kind(KERNEL, solver=LowRank(16)), Y)
    assert_allclose(gradient(X), in_inputs(kind(KERNEL, solver=Exact()), Y)(X), atol=1e-5)
    with pytest.raises(Exception, match="as on a finite chain"):
        jax.block_until_ready(gradient(np.arange(30.0) % 3 / 2))


def test_auto_gives_the_gradient_in_the_inputs_of_a_finite_chain(thresholds):
    thresholds(traced_widths={32: 200})
    x, y = np.arange(210.0) % 3 / 2, noisy_path(210)[1]
    expected = differences(lambda x: ridge_solve(x, y, 0.21, QUERIES, 0.5).sum(), x, [0])
    assert_allclose(in_inputs(mk.KernelRidge(KERNEL), y)(x)[:1], expected, rtol=1e-4)


def test_conjugate_gradients_in_float32_take_many_unknowns():
    x, y = noisy_path(300, dimension=4, outputs=150)
    ridge = mk.KernelRidge(KERNEL, solver=ConjugateGradient(16))
    model = ridge.fit(x.astype("f4"), y.astype("f4"))
    assert_allclose(model.predict(x), ridge_solve(x, y, 0.3, x, 0.5), atol=5e-3)
