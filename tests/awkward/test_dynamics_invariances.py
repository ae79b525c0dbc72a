"""Results on dynamics follow a shift, units, the order of columns, a dtype and a container."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmk as mk
from tests.dynamics import systems

PATH = np.column_stack([systems.autoregression(a, 8000, k) for k, a in enumerate([0.9, 0.6])])
AT = np.array([[0.0, -1.0], [1.0, 0.0]])

# Each gives the changed states, and from those the second column as it was.
CHANGES = {
    "shift": (lambda x: x + np.array([[290.0, -1e4]]), lambda x: x[:, 1] + 1e4),
    "units": (lambda x: x * np.array([[1e-6, 1e6]]), lambda x: x[:, 1] / 1e6),
    "order": (lambda x: x[:, ::-1], lambda x: x[:, 0]),
    "float32": (lambda x: x.astype(np.float32), lambda x: x[:, 1]),
    "table": (pd.DataFrame, lambda x: x[:, 1]),
}


def results(changed, second):
    path = changed(PATH)
    model = mk.TransferOperator(num_modes=1).fit(path)
    times = model.passage_time(lambda x: second(x) > 1).interval(changed(AT))
    dependence = np.sort(mk.chains.autocorrelation_time(path)), mk.chains.decorrelation_lag(path)
    return np.hstack([model.lag, *model.timescales(), *times, *dependence])


@pytest.fixture(scope="module")
def expected():
    return results(lambda x: x, lambda x: x[:, 1])


@pytest.mark.parametrize("name", CHANGES)
def test_timescales_passage_times_and_dependence(name, expected):
    # Another order or dtype gives other landmarks.
    tolerance = 0.04 if name in ("order", "float32") else 1e-4
    np.testing.assert_allclose(results(*CHANGES[name]), expected, tolerance)


def test_paths_may_be_a_list_or_an_array():
    paths, operator = PATH.reshape(40, -1, 2), mk.TransferOperator(num_modes=1)
    np.testing.assert_allclose(*(operator.fit(each).timescales() for each in (paths, list(paths))))


def test_gaps_follow_neither_the_order_of_the_states_nor_the_dtype():
    matrix = 1e-6 * np.random.default_rng(0).random((5, 5))
    matrix += np.diag(1 - matrix.sum(axis=1))

    def gaps(rows):
        chain = mk.FiniteChain(matrix[np.ix_(rows, rows)])
        return np.array([chain.spectral_gap(), chain.absolute_spectral_gap()])

    expected = gaps(np.arange(5))
    with jax.enable_x64(False):
        np.testing.assert_allclose(gaps([3, 0, 4, 2, 1]), expected, 1e-5)
