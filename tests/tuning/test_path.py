import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxmk as mk
from jaxmk.kernels import Gaussian
from jaxmk.solvers import Exact, LowRank
from jaxmk.tuning import ridge_path
from tests.references import gaussian_gram, noisy_path, ridge_solve

X, Y = noisy_path(45, outputs=2)
QUERIES = np.linspace(0.1, 0.9, 7)
VALUES = [1e-5, 1e-3, 0.1]


@pytest.mark.parametrize("solver", [Exact(), LowRank(20)], ids=["exact", "low_rank"])
def test_the_path_matches_separate_fits(solver):
    path = ridge_path(mk.KernelRidge(Gaussian(0.4), solver=solver), X, Y, VALUES)
    gram, size = gaussian_gram(X, X, 0.4), len(X)
    for index, value in enumerate(VALUES):
        expected = ridge_solve(X, Y, size * value, QUERIES, 0.4)
        np.testing.assert_allclose(path.predict(QUERIES)[index], expected, atol=1e-7)
        held_out = [
            ridge_solve(X[rest], Y[rest], (size - 1) * value, X[~rest], 0.4) - Y[~rest]
            for rest in ~np.eye(size, dtype=bool)
        ]
        matrix = gram + size * value * np.eye(size)
        scale = np.sum(Y * np.linalg.solve(matrix, Y)) / Y.size
        scores = path.leave_one_out, path.negative_log_likelihood, path.effective_dimension
        expected = (
            np.mean(np.square(held_out)),
            -multivariate_normal(cov=scale * matrix).logpdf(Y.T).sum() / Y.size,
            np.trace(np.linalg.solve(matrix, gram)),
        )
        np.testing.assert_allclose(np.array(scores)[:, index], expected, rtol=1e-7)


def test_a_regularization_lost_in_rounding_scores_inf():
    path = ridge_path(mk.KernelRidge(Gaussian(0.4)), X, Y, [1e-20, 1e-3, 0.1])
    assert np.isinf(path.leave_one_out).tolist() == [True, False, False]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="above 0"):
        ridge_path(mk.KernelRidge(Gaussian()), X, Y, [0.0, 1.0])
    with pytest.raises(ValueError, match="KernelRidge"):
        ridge_path(mk.KernelRLS(Gaussian()), X, Y, VALUES)
