import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient
from tests.references import noisy_path

ROUGH = mk.kernels.Matern32(0.7)


def fit(solver, x, y):
    return mk.KernelRidge(ROUGH, 1e-4, solver=solver).fit(x, y)


def test_each_output_is_accurate_on_its_own_scale():
    x, y = noisy_path(1100, dimension=4, outputs=3)
    scales = np.array([1e-6, 1e6, 0])
    gram = Matern(0.7, nu=1.5)(x)
    expected = gram @ np.linalg.solve(gram + 0.11 * np.eye(1100), y * scales)
    model = fit(ConjugateGradient(256), x, y * scales)
    assert (np.abs(np.asarray(model.predict(x)) - expected) <= 1e-6 * scales).all()
    steps, residual = model.iterations
    assert residual <= 1e-7
    assert 2 * steps < fit(ConjugateGradient(1), x, y * scales).iterations[0]


def test_stopping_early_is_an_error():
    with pytest.raises(mk.FitError, match="max_steps"):
        fit(ConjugateGradient(2, max_steps=2), *noisy_path(300, dimension=4))


def test_float32_converges_to_its_own_tolerance():
    x, y = noisy_path(300, dimension=4)
    model = fit(ConjugateGradient(64), x.astype(np.float32), y.astype(np.float32))
    gram = Matern(0.7, nu=1.5)(x)
    assert_allclose(
        model.predict(x), gram @ np.linalg.solve(gram + 0.03 * np.eye(300), y), atol=5e-3
    )
