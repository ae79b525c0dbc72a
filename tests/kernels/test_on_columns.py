import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as peer

import jaxmk as mk
from jaxmk import kernels

POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (30, 3))
MIXED = kernels.Periodic(0.8).on(1) * kernels.Gaussian([0.5, 2.0]).on([2, 0])


def mixed_gram(x, z):
    angle = peer.ExpSineSquared(1.0, 0.8)(x[:, [1]], z[:, [1]])
    return angle * peer.RBF([2.0, 0.5])(x[:, [0, 2]], z[:, [0, 2]])


def test_a_product_on_columns_equals_scikit_learn():
    np.testing.assert_allclose(MIXED.gram(POINTS, POINTS[:4]), mixed_gram(POINTS, POINTS[:4]))
    nested = kernels.Linear().on(1).on(np.array([0, 2]))
    np.testing.assert_allclose(nested.diagonal(POINTS), POINTS[:, 2] ** 2)


def test_a_model_on_columns_is_fitted_saved_and_opened(tmp_path):
    y = np.sin(POINTS.sum(axis=1))
    mk.save(tmp_path / "model", mk.KernelRidge(MIXED, 1e-2).fit(POINTS, y))
    model, gram = mk.load(tmp_path / "model"), mixed_gram(POINTS, POINTS)
    expected = gram @ np.linalg.solve(gram + 0.3 * np.eye(30), y)
    np.testing.assert_allclose(model.predict(POINTS), expected, atol=1e-9)


def test_gradients_reach_the_inner_kernel():
    slope = eqx.filter_grad(lambda kernel: kernel([9.0, 0.0], [0.0, 1.0]))(kernels.Gaussian().on(1))
    assert slope.kernel.lengthscale == pytest.approx(np.exp(-0.5))


@pytest.mark.parametrize("columns", [[], [0.5], [True, False], "a", [-1], [[0]], [1, 1], None])
def test_bad_columns_are_refused(columns):
    with pytest.raises(ValueError, match="columns must"):
        kernels.Gaussian().on(columns)


def test_a_column_that_the_points_lack_is_refused_under_jit_too():
    with pytest.raises(ValueError, match="on column 3, but the points' last column is 2"):
        jax.jit(lambda x: kernels.Gaussian().on(3).gram(x))(POINTS)


def test_checks_look_at_the_chosen_columns_alone():
    x = np.column_stack([POINTS[:, 0], 1e7 + 0.7 * np.arange(30)])
    kernels.GeometricSeries().on(0).gram(x)
    with pytest.raises(ValueError, match="shorter than"):
        kernels.GeometricSeries().on(1).gram(x)
    kernels.require_resolved(kernels.Gaussian().on(0), x, x.astype(np.float32))
    with pytest.raises(ValueError, match="float32"):
        kernels.require_resolved(kernels.Gaussian().on(1), x, x.astype(np.float32))


def test_theory_sees_through_the_columns():
    plain, on = kernels.Matern32(0.5), kernels.Matern32(0.5).on(0)
    constants = [mk.theory.kernel_constants(kernel, (0, 1)).holder_norm for kernel in (plain, on)]
    assert constants[0] == pytest.approx(constants[1])
    assert mk.theory.feature_dimension(kernels.Polynomial(2).on([0, 1]), 10) == 6
