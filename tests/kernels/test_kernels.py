import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels as peer

from jaxmk import kernels

POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (7, 3))
SCALES = [0.5, 1.0, 2.0]

AGAINST_SKLEARN = [
    (kernels.Gaussian(0.7), peer.RBF(0.7)),
    (kernels.Gaussian(SCALES), peer.RBF(SCALES)),
    (kernels.Laplacian(SCALES), peer.Matern(SCALES, nu=0.5)),
    (kernels.Matern32(0.7), peer.Matern(0.7, nu=1.5)),
    (kernels.Matern52(SCALES), peer.Matern(SCALES, nu=2.5)),
    (kernels.Linear(4.0), peer.DotProduct(2.0)),
    (kernels.Polynomial(3), peer.DotProduct(1.0) ** 3),
    (
        np.float64(2) * kernels.Gaussian(0.7) * kernels.Linear(1.0) + kernels.Matern32() * 3,
        2 * peer.RBF(0.7) * peer.DotProduct(1.0) + 3 * peer.Matern(1.0, nu=1.5),
    ),
]
OTHERS = [kernels.Periodic(0.8), kernels.GeometricSeries(0.9), kernels.Delta()]


@pytest.mark.parametrize(("kernel", "reference"), AGAINST_SKLEARN)
def test_gram_equals_scikit_learn(kernel, reference):
    np.testing.assert_allclose(kernel.gram(POINTS, POINTS / 2), reference(POINTS, POINTS / 2))
    np.testing.assert_allclose(kernel.diagonal(POINTS), reference.diag(POINTS))


@pytest.mark.parametrize("dimension", [1, 40])
def test_scalar_and_long_points(dimension):
    points = np.random.default_rng(1).normal(size=(5, dimension))
    expected = peer.Matern(3.0, nu=1.5)(points)
    np.testing.assert_allclose(kernels.Matern32(3.0).gram(points.squeeze()), expected)


def test_closed_forms():
    line = POINTS[:, :1]
    periodic = peer.ExpSineSquared(0.6, 0.3)(line)
    np.testing.assert_allclose(kernels.Periodic(0.3, 0.6).gram(line), periodic)
    series = sum((0.81 * POINTS @ POINTS.T) ** power for power in range(80))
    np.testing.assert_allclose(kernels.GeometricSeries(0.9).gram(POINTS), series)
    np.testing.assert_array_equal(kernels.Delta().gram([[1, 2], [1, 3]]), np.eye(2))
    features = kernels.FromFeatures(jnp.sin).gram(POINTS)
    np.testing.assert_allclose(features, np.sin(POINTS) @ np.sin(POINTS).T)


@given(st.integers(0, 1000), st.sampled_from([k for k, _ in AGAINST_SKLEARN] + OTHERS))
def test_gram_is_positive_semidefinite(seed, kernel):
    gram = kernel.gram(np.random.default_rng(seed).uniform(-0.5, 0.5, (7, 3)))
    np.testing.assert_allclose(gram, gram.T)
    assert np.linalg.eigvalsh(gram).min() > -1e-12


def test_states_that_float32_would_merge_are_refused():
    states = np.array([[0], [2**24], [2**24 + 1]])
    kernels.require_resolved(kernels.Delta(), states[:2], states[:2].astype(np.float32))
    with pytest.raises(ValueError, match="float32"):
        kernels.require_resolved(kernels.Delta(), states, states.astype(np.float32))


def test_float32_far_from_zero():
    value = kernels.Gaussian()(np.float32(10000), np.float32(10000.5))
    assert value.dtype == np.float32
    assert float(value) == pytest.approx(0.882497, abs=1e-6)


@pytest.mark.parametrize("family", [kernels.Laplacian, kernels.Matern32, kernels.Matern52])
@pytest.mark.parametrize("point", [[1.0], [1.0, 2.0]])
def test_gradient_at_zero_distance(family, point):
    assert jax.jit(jax.grad(lambda kernel: kernel(point, point)))(family()).lengthscale == 0


def test_gradient_in_the_lengthscale():
    gradient = jax.grad(lambda scale: kernels.Gaussian(scale)(0.0, 1.0))(2.0)
    assert float(gradient) == pytest.approx(np.exp(-1 / 8) / 8)


def test_matern_uses_euclidean_distance():
    corners = 0.25 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    least = np.linalg.eigvalsh(kernels.Matern32().gram(corners)).min()
    assert least == pytest.approx(0.0152, abs=5e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.Gaussian(-1), "lengthscale must be finite and above 0, but is -1"),
        (lambda: kernels.Gaussian([1, np.nan]), "but is nan"),
        (lambda: kernels.Gaussian([1, 2]).gram(POINTS), "3 inputs"),
        (lambda: kernels.Gaussian().gram(POINTS, POINTS[:, :2]), r"\(7, 3\) and \(7, 2\)"),
        (lambda: kernels.Gaussian()(POINTS, POINTS), "kernel.gram"),
        (lambda: -1 * kernels.Gaussian(), "scale"),
        (lambda: kernels.Gaussian() + 1, "Expected a kernel"),
        (lambda: kernels.Polynomial(1.5), "integer"),
        (lambda: (2 * kernels.GeometricSeries(0.5)).gram([1.0, 2.0]), "row 1"),
        (lambda: kernels.FromFunction(jnp.minimum).gram(POINTS), "one number"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
