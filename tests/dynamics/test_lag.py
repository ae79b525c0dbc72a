"""The lag that `fit` chooses, on paths whose hidden parts are known."""

import numpy as np
import pytest

import jaxmk as mk
from tests.dynamics import systems

LENGTH = 30_000
OPERATOR = mk.TransferOperator(num_modes=1)
SLOW, FAST, NOISE = (systems.autoregression(a, LENGTH, k) for k, a in enumerate([0.98, 0.6, 0]))
TIME = np.linspace(0, 1, LENGTH)


def covers(model, factor):
    _, lower, upper = model.timescales()
    return lower[0] < systems.timescale(factor) < upper[0]


@pytest.fixture(scope="module")
def noisy():
    with pytest.warns(UserWarning, match="not Markov at shorter ones"):
        return OPERATOR.fit(SLOW + 0.4 * NOISE)


def test_a_noisy_sensor_gets_the_least_lag_that_passes(noisy):
    assert noisy.chapman_kolmogorov().agrees
    assert not noisy.at_lag(noisy.lag // 2).chapman_kolmogorov().agrees
    assert covers(noisy, 0.98)
    assert noisy.timescales().upper[0] < 2 * systems.timescale(0.98)


def test_noise_too_weak_for_the_test_is_within_the_interval():
    model = OPERATOR.fit(SLOW + 0.05 * NOISE)
    assert model.lag == 1
    assert covers(model, 0.98)
    assert model.timescales().upper[0] > 1.1 * model.at_lag(1).timescales().upper[0]


def test_a_discount_is_for_each_frame_unless_the_lag_is_given(noisy):
    # E[SLOW | x] is x / 1.16.
    for model, factor in (noisy, 0.98), (noisy.at_lag(noisy.lag), 0.98**noisy.lag):
        value = model.value(lambda x: x[:, 0], 0.8)([1.0, -1.0])
        exact = 1 + 0.8 * factor / (1 - 0.8 * factor) / 1.16
        assert (value[0] - value[1]) / 2 == pytest.approx(exact, rel=0.08)


def test_a_chosen_lag_survives_saving(noisy, tmp_path):
    mk.save(tmp_path / "model", noisy)
    mk.save(tmp_path / "operator", OPERATOR)
    np.testing.assert_array_equal(mk.load(tmp_path / "model").timescales(), noisy.timescales())
    assert mk.load(tmp_path / "operator").lag is None


@pytest.mark.filterwarnings("ignore:The lag is")
@pytest.mark.parametrize(
    "path",
    [FAST + 0.25 * SLOW, np.c_[FAST, SLOW + 1.2 * NOISE]],
    ids=["weak", "behind a faster column"],
)
def test_a_slow_part_is_found(path):
    model = OPERATOR.fit(path)
    assert model.lag > 1
    assert covers(model, 0.98)


@pytest.mark.parametrize(
    "trend", [0.7 * TIME, 5 * TIME, 1000 * TIME, 2 * (TIME > 0.4)], ids=["0.7", "5", "1000", "step"]
)
def test_a_trend_is_refused_unless_the_lag_is_given(trend):
    with pytest.raises(ValueError, match=r"trend.*lag="):
        OPERATOR.fit(FAST + trend)
    assert mk.TransferOperator(lag=3, num_modes=1).fit(FAST + trend / 1000).lag == 3


def test_paths_that_relax_from_afar_are_no_trend():
    model = OPERATOR.fit(systems.linear_paths([[0.9]], np.full((300, 1), 15.0), 100))
    assert model.lag == 1
    assert covers(model, 0.9)
