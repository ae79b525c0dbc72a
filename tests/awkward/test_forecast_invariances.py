"""A forecast follows a change of units, a shift, an order of series, and the form of the data."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmk as mk

pytestmark = pytest.mark.filterwarnings("ignore:.*outliers|.*far from nearly all")

# Series about 0, which have no logarithm and no floor. One has an outlier, and one a shift.
VALUES = np.random.default_rng(0).normal(size=(3, 34)) + np.resize([3, -1, 0, -2], 34)
VALUES[1, 20] = 500
VALUES[2, 25:] -= 40


def alone(series):
    return mk.Forecaster(season=4).fit(series).forecast(5).to_frame().to_numpy()


def in_a_table(values):
    result = mk.Forecaster(season=4).forecast_many(pd.DataFrame(values.T), 5)
    return result.iloc[:, 3:].to_numpy().reshape(len(values), 5, 4)


@pytest.mark.parametrize("series", VALUES)
def test_one_series(series):
    expected = alone(series)
    np.testing.assert_allclose((alone(1e-7 * series - 1e-3) + 1e-3) / 1e-7, expected, atol=0.1)
    np.testing.assert_allclose(alone(1e40 * series) / 1e40, expected, atol=1e-6)
    np.testing.assert_array_equal(alone(series.tolist()), expected)
    with jax.enable_x64(False):
        np.testing.assert_allclose(alone(series.astype(np.float32)), expected, atol=1e-4)


def test_the_order_and_the_units_of_a_tables_series():
    units = np.array([[1e30], [1], [1e-30]])
    changed = in_a_table((units * VALUES)[::-1])[::-1] / units[..., None]
    np.testing.assert_allclose(changed, in_a_table(VALUES), atol=1e-6)
