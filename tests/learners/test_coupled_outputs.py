import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import Exact, LowRank
from tests.references import gaussian_gram, noisy_path

COUPLING, OTHER = np.array([[1.0, 0.6], [0.6, 0.8]]), np.array([[0.2, -0.1], [-0.1, 0.3]])
QUERIES = np.linspace(0, 1, 7)
SCALAR = mk.kernels.Gaussian(0.5)


def mixture(x, z):
    squared = jnp.sum((x - z) ** 2)
    return jnp.exp(-2 * squared) * COUPLING + jnp.exp(-squared / 2) * OTHER


CASES = {
    "scalar": (SCALAR, np.eye(2), 0 * OTHER),
    "separable": (mk.kernels.Separable(SCALAR, COUPLING), COUPLING, 0 * OTHER),
    "general": (mk.kernels.FromMatrixFunction(mixture, 2), COUPLING, OTHER),
}


def block_gram(case, x, z):
    _, narrow, wide = CASES[case]
    return np.kron(gaussian_gram(x, z, 0.5), narrow) + np.kron(gaussian_gram(x, z, 1.0), wide)


@pytest.mark.parametrize(
    ("case", "regularization", "solver"),
    [
        ("scalar", [0.3, 0.01], LowRank(32)),
        ("separable", 0.05, Exact()),
        ("general", [0.3, 0.01], Exact()),
    ],
)
def test_ridge_solves_the_block_system(case, regularization, solver):
    x, y = noisy_path(60, outputs=2)
    gram = block_gram(case, x, x)
    penalties = np.broadcast_to(regularization, y.shape).ravel()
    coefficients = np.linalg.solve(gram + 60 * np.diag(penalties), y.ravel())
    expected = (block_gram(case, QUERIES, x) @ coefficients).reshape(7, 2)

    model = mk.KernelRidge(CASES[case][0], regularization, solver=solver).fit(x, y)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-9)
    assert_allclose(model.expansion(QUERIES), expected, atol=1e-9)
    assert_allclose(model.rkhs_norm() ** 2, coefficients @ gram @ coefficients)


@pytest.mark.parametrize(
    ("case", "regularization", "solver", "average"),
    [
        ("scalar", [0.3, 0.01], LowRank(32), True),
        ("scalar", [0.3, 0.01], Exact(), True),
        ("separable", 0.05, Exact(), False),
        ("general", [0.3, 0.01], Exact(), True),
    ],
)
def test_sgd_follows_the_plain_recursion(case, regularization, solver, average):
    x, y = noisy_path(300, outputs=2)
    gram, coefficients, mean = block_gram(case, x, x), np.zeros((300, 2)), np.zeros((300, 2))
    for t in range(300):
        error = y[t] - gram[2 * t : 2 * t + 2] @ coefficients.ravel()
        coefficients *= 1 - 0.4 * np.asarray(regularization)
        coefficients[t] = 0.4 * error
        mean += (coefficients - mean) / (t + 1)
    final = (mean if average else coefficients).ravel()

    model = mk.KernelSGD(CASES[case][0], 0.4, regularization, average=average, solver=solver).fit(
        x, y
    )
    expected = (block_gram(case, QUERIES, x) @ final).reshape(7, 2)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-9)
    assert_allclose(model.rkhs_norm() ** 2, final @ gram @ final)


@pytest.mark.parametrize("kind", [mk.KernelRidge, mk.KernelSGD])
def test_gradients_reach_the_coupling_and_each_regularization(kind):
    x, y = noisy_path(20, outputs=2)

    def total(settings):
        coupling = jnp.eye(2) + settings[0] * (1 - jnp.eye(2))
        learner = kind(mk.kernels.Separable(SCALAR, coupling), regularization=settings[1:])
        return learner.fit(x, y, throw=False).predict(QUERIES).sum()

    evaluate, point = jax.jit(jax.value_and_grad(total)), np.array([0.5, 0.1, 0.02])
    differences = [evaluate(point + s)[0] - evaluate(point - s)[0] for s in 1e-6 * np.eye(3)]
    assert_allclose(evaluate(point)[1], np.array(differences) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.kernels.Separable(SCALAR, [[1, 2], [2, 1]]), "semi-definite"),
        (lambda: mk.kernels.Separable(SCALAR, [1, 2]), "square"),
        (lambda: mk.KernelRLS(CASES["separable"][0]), "scalar kernel"),
        (lambda: mk.KernelSGD(CASES["separable"][0], solver=LowRank()), "solver must be"),
        (lambda: mk.KernelSGD(CASES["separable"][0]).fit([0], [0]), "2 outputs"),
        (lambda: mk.KernelRidge(CASES["separable"][0]).fit([0], [[0, 1, 2]]), "2 outputs"),
        (lambda: mk.KernelRidge(SCALAR, [1, 2]).fit([0], [0]), "one for each output"),
        (lambda: mk.KernelSGD(SCALAR, None, [1, 2]).fit([0], [0]), "one for each output"),
        (lambda: mk.kernels.FromMatrixFunction(mixture, 3)(0, 1), r"\(3, 3\)"),
    ],
)
def test_mismatches_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
