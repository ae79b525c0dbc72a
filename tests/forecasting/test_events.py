"""Outliers, shifts of the level and series that end: what is taken out, and what is not."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import jaxmk as mk
from jaxmk.forecasting.series.history import as_history
from jaxmk.forecasting.series.repair import repaired

DAYS = pd.date_range("2024-01-01", periods=147)
WEEK = 100 * np.array([1.0, 1.1, 1.2, 1.1, 1.3, 0.7, 0.3])[DAYS.day_of_week]
NOISE = np.random.default_rng(0).normal(size=147)
ROWS = np.arange(147)


def assert_foresees(values, truth, noise):
    """The last week is held out. The interval of a normal law is 3.3 times its noise wide."""
    with pytest.warns(UserWarning, match="outliers or come before a shift"):
        result = mk.Forecaster().fit(pd.Series(values, DAYS)[:-7]).forecast(7)
    np.testing.assert_allclose(result.mean, truth[-7:], atol=2 * noise)
    assert 2 * noise <= np.mean(result.upper - result.lower) <= 6 * noise


@pytest.mark.parametrize("start", [100, 136])
@pytest.mark.parametrize(("factor", "offset"), [(0.3, 0), (4, 0), (1, 150), (1, -300)])
def test_after_a_shift_the_new_level_has_its_own_swings(start, factor, offset):
    factors, offsets = np.where(start > ROWS, [[1], [0]], [[factor], [offset]])
    assert_foresees(factors * (WEEK + 2 * NOISE) + offsets, factor * WEEK + offset, 2 * factor)


@pytest.mark.filterwarnings("ignore:.*far from nearly all")
@pytest.mark.parametrize(
    ("rows", "value"), [([130], 0), ([120, 121], 900), ([3, 90, 138], -1e9), ([139], 1e4)]
)
def test_outliers_leave_no_trace(rows, value):
    assert_foresees(np.where(np.isin(ROWS, rows), value, WEEK + 2 * NOISE), WEEK, 2)


@pytest.mark.filterwarnings("ignore:.*outliers")
def test_counts_that_have_fallen_keep_the_noise_of_their_new_level():
    means = np.where(ROWS < 125, 4, 0.8) * WEEK
    counts = np.random.default_rng(0).poisson(means, (12, 147)).T
    result = mk.Forecaster().forecast_many(pd.DataFrame(counts, DAYS)[:-7], 7)
    law = poisson(np.tile(means[-7:], 12))
    assert 0.85 < np.mean(law.cdf(result["upper"]) - law.cdf(result["lower"])) < 0.96


def test_a_series_that_has_ceased_stays_at_zero():
    assert_foresees(np.random.default_rng(0).poisson(WEEK) * (ROWS < 130), 0 * WEEK, 0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.normal(size=(200, 100)),
        lambda random: random.normal(size=(200, 100)).cumsum(axis=1),
        lambda random: random.lognormal(0, 1.5, (200, 100)),
        lambda random: random.poisson(0.1, (200, 100)),
        lambda random: random.poisson(50 * (np.arange(100) % 12 > 3), (200, 100)),
        lambda random: random.normal(50 * (np.arange(100) % 48 == 45), size=(200, 100)),
    ],
)
def test_what_belongs_to_a_series_law_is_left_alone(draw):
    history = as_history(list(draw(np.random.default_rng(0))), None, None)[0]
    is_changed = repaired(history, (12, 48)).values != history.values
    assert is_changed.reshape(200, 100).any(axis=1).mean() < 0.03


def test_a_peak_that_an_input_explains_is_learned():
    offer = np.isin(ROWS, [60, 110, 143])
    fitted = mk.Forecaster().fit((WEEK + 900 * offer + NOISE)[:-7], known=offer[:-7])
    truth = (WEEK + 900 * offer)[-7:]
    np.testing.assert_allclose(fitted.forecast(7, known=offer[-7:]).mean, truth, rtol=0.1)


@pytest.mark.filterwarnings("ignore:.*outliers|.*far from nearly all")
def test_updates_and_backtests_repair_the_past_and_score_the_truth():
    series = pd.Series(WEEK + NOISE, DAYS).mask(ROWS == 90, 5000)
    updated = mk.Forecaster().fit(series[:85]).update(series[85:140])
    np.testing.assert_allclose(updated.forecast(7).to_frame().T, [WEEK[-7:]] * 4, atol=4)
    result = mk.Forecaster().backtest(series)
    assert result.rmse["model"] < 1.5
    assert result.actual.equals(series[110:])
