"""Crowded cells hand their weights to Chebyshev nodes, and nothing else changes."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxmk as mk
from jaxmk.solvers import select_landmarks
from jaxmk.solvers.landmarks.spanning import exact_basis
from jaxmk.solvers.ridge import interpolation
from jaxmk.solvers.samples import Samples

SIZE = 40_000


def points(shape, rng):
    angles = rng.uniform(0, 2 * np.pi, SIZE)
    return {
        "line": rng.normal(0, 5, (SIZE, 1)),
        "far line": 1e7 + rng.normal(0, 5, (SIZE, 1)),
        "levels": rng.integers(0, 90, (SIZE, 1)) * 0.6,
        "square": rng.uniform(-1, 1, (SIZE, 2)) * [1.5, 3],
        "ring": np.c_[3 * np.cos(angles), 6 * np.sin(angles)],
    }[shape]


def features(basis, x, lengthscale):
    origin = np.asarray(basis.centers)[0]
    scaled = ((np.asarray(each) - origin) / lengthscale for each in (x, basis.centers))
    return 3 * np.exp(-cdist(*scaled, "sqeuclidean") / 2) @ np.asarray(basis.whitening).T


@pytest.mark.parametrize("shape", ["line", "far line", "levels", "square", "ring"])
@pytest.mark.parametrize("tolerance", [1e-12, 1e-6])
def test_sums_and_kernel_error_are_those_of_the_samples(shape, tolerance):
    rng = np.random.default_rng(0)
    x = points(shape, rng)
    y, weights = rng.normal(size=(SIZE, 2)), rng.exponential(size=SIZE) * (rng.random(SIZE) < 0.9)
    lengthscale = np.array([1.0, 2.0])[: x.shape[1]]
    kernel = 3 * mk.kernels.Gaussian(lengthscale)
    basis = select_landmarks(kernel, x[:384], 192, tolerance, on_host=True)
    basis = basis._replace(peaks=basis.peaks * [0, 0, 1])
    samples = Samples(x, y, weights, SIZE)
    system = interpolation.interpolated_system(kernel, basis, samples, np.float64(1))

    table = features(basis, x, lengthscale)
    expected = table.T @ (weights[:, None] * np.c_[table, y])
    np.testing.assert_allclose(system.moments / SIZE, expected / SIZE, rtol=0, atol=1e-9)
    error = np.abs(3 - np.sum(table**2, axis=1)).max()
    np.testing.assert_allclose(system.space.peaks, [error, error / 3, 3], rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("shape", ["line", "ring"])
def test_predictions_are_those_of_a_pass_over_the_samples(shape, monkeypatch):
    rng = np.random.default_rng(1)
    x = points(shape, rng)
    y = np.sin(x[:, 0]) + rng.normal(0, 0.3, SIZE)
    ridge = mk.KernelRidge(mk.kernels.Gaussian(np.array([1.0, 2.0])[: x.shape[1]]), 1e-7)
    queries = np.concatenate([x[:200], 2 * x[:200], x[:200] / 2])
    basis = exact_basis(ridge.kernel, x, 256, 1e-12)
    samples = Samples(x, y[:, None], None, SIZE)
    assert interpolation.interpolated_system(ridge.kernel, basis, samples, np.float64(1))

    model = ridge.fit(x, y)
    monkeypatch.setattr(interpolation, "_LEAST_SAMPLES", 10 * SIZE)
    assert model.status == mk.Status.OK
    np.testing.assert_allclose(model.predict(queries), ridge.fit(x, y).predict(queries), atol=1e-6)


@pytest.mark.parametrize("kernel", [mk.kernels.Matern52(0.3), mk.kernels.Polynomial(3)])
def test_wide_pivots_whiten_their_landmarks(kernel):
    x = np.random.default_rng(2).normal(size=(600, 3)) * np.geomspace(0.01, 3, 600)[:, None]
    basis = select_landmarks(kernel, x, 512, 1e-10, max_rank=400, on_host=True)
    rank, diagonal = int(basis.rank), np.diag(kernel.gram(x, x))
    table = np.asarray(kernel.gram(x, basis.centers)) @ basis.whitening.T
    errors = np.abs(1 - np.sum(table**2, axis=1) / diagonal)
    assert rank == (20 if isinstance(kernel, mk.kernels.Polynomial) else 400)
    assert np.sort(errors)[rank - 1] < 1e-10
    np.testing.assert_allclose(basis.peaks[1], errors.max(), atol=1e-10)
