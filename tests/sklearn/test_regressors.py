import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxmk as mk
from jaxmk.sklearn import KernelRidgeRegressor, KernelRLSRegressor, KernelSGDRegressor
from tests.references import noisy_path


@pytest.fixture(autouse=True)
def _as_most_users_run():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize("kind", [KernelRidgeRegressor, KernelRLSRegressor, KernelSGDRegressor])
def test_passes_the_estimator_checks(kind):
    results = check_estimator(kind(), on_fail=None, on_skip=None)
    assert [result for result in results if result["status"] == "failed"] == []
    assert len(results) > 40


def test_a_grid_search_over_a_pipeline_agrees_with_scikit_learn():
    x, y = noisy_path(120, dimension=2)
    frame, penalties = pd.DataFrame(x, columns=["a", "b"]), [1e-4, 1e-2, 1.0]

    def search(estimator, name):
        pipeline = make_pipeline(StandardScaler(), estimator)
        grid = {f"{pipeline.steps[1][0]}__{name}": penalties}
        return GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(3)).fit(frame, pd.Series(y))

    ours, peer = search(KernelRLSRegressor(), "penalty"), search(KernelRidge(kernel="rbf"), "alpha")
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"], 1e-6)
    assert_allclose(ours.predict(frame), peer.predict(frame), atol=1e-8)


@pytest.mark.parametrize("kind", [KernelRLSRegressor, KernelSGDRegressor])
def test_partial_fits_with_pickling_between_equal_one_fit(kind):
    x, y = noisy_path(120, dimension=2)
    kernel = mk.kernels.Gaussian(0.5)
    parts = pickle.loads(pickle.dumps(kind(kernel).partial_fit(x[:50], y[:50])))
    predictions = parts.partial_fit(x[50:], y[50:]).predict(x)
    assert (type(predictions), predictions.dtype) == (np.ndarray, np.float64)
    assert_allclose(predictions, kind(kernel).fit(x, y).predict(x), atol=1e-11)


def test_a_low_rank_model_predicts_off_the_data_in_float64():
    x, y = noisy_path(1500)
    queries = np.linspace(-2, 3, 9)[:, None]
    ours = KernelRidgeRegressor(regularization=1e-6).fit(x[:, None], y)
    peer = KernelRidge(alpha=1.5e-3, kernel="rbf").fit(x[:, None], y)
    assert isinstance(ours.model_.solver, mk.solvers.LowRank)
    assert_allclose(ours.predict(queries), peer.predict(queries), atol=1e-6)


def test_an_unknown_kernel_lists_the_known_ones():
    with pytest.raises(ValueError, match="matern32"):
        KernelRidgeRegressor("rbff").fit([[0.0]], [0.0])
