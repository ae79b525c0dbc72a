import io

import numpy as np
import pytest

import jaxmk as mk
from tests.dynamics import systems

PATH = np.column_stack([systems.autoregression(a, 5000, k) for k, a in enumerate([0, 0.7, 0.9])])


@pytest.fixture(scope="module")
def model():
    return mk.TransferOperator(mk.kernels.Linear(), num_modes=2, rank=4).fit(PATH)


def test_it_draws_each_lag_and_the_modes_over_the_columns_that_matter(model):
    figure = mk.plot.dynamics_chart(model, [4, 1], names=["fast", "$\\x$\x1b", "slow"])
    figure.savefig(io.BytesIO(), format="png")
    timescales, mode = figure.axes[:2]
    expected = [model.at_lag(lag).timescales().value[0] for lag in (1, 4)]
    np.testing.assert_allclose(timescales.lines[0].get_xydata().T, [[1, 4], expected])
    assert (mode.get_xlabel(), mode.get_ylabel()) == ("slow", "$\\x$\\x1b")
    dots = mode.collections[0]
    assert abs(np.corrcoef(dots.get_offsets()[:, 0], dots.get_array())[0, 1]) > 0.99


@pytest.mark.parametrize(
    ("settings", "message"), [({"names": ["x"]}, "3 column"), ({"lags": []}, "empty")]
)
def test_bad_arguments_are_named(model, settings, message):
    with pytest.raises(ValueError, match=message):
        mk.plot.dynamics_chart(model, **settings)
