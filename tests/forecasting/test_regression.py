import numpy as np
import pytest
from sklearn.linear_model import Ridge

from jaxmk.forecasting.series.regression import ridge_on_features


@pytest.mark.parametrize("size", [20, 300, 700])
def test_each_column_is_ridge_on_its_own_last_rows(size):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, size, 4))
    weights, starts = random.random(size), np.array([0, 3, 3, size - 2])
    found = ridge_on_features(x, y, weights, 0.7, starts)
    for column, start in enumerate(starts):
        ridge = Ridge(0.7, fit_intercept=False).fit(x[start:], y[start:, column], weights[start:])
        np.testing.assert_allclose(found[:, column], ridge.coef_, atol=1e-12)
