"""Inputs whose future is known."""

import numpy as np
import pandas as pd
import pytest

import jaxmk as mk

DAYS = pd.date_range("2024-01-01", periods=84)
RANDOM = np.random.default_rng(0)
KNOWN = pd.DataFrame({"sale": RANDOM.random(84) < 0.3, "heat": RANDOM.normal(size=84)}, DAYS)
EXPECTED = 50 + np.resize([0, 1, 2, 3, 5, 9, 4], 84) + 20 * KNOWN["sale"] - 3 * KNOWN["heat"]
SALES = EXPECTED + RANDOM.normal(0, 0.5, 84)


@pytest.fixture(scope="module")
def fitted():
    return mk.Forecaster().fit(SALES[:70], known=KNOWN[:70])


def test_effects_are_learned_from_a_short_series(fitted):
    result = fitted.forecast(14, known=KNOWN[70:])
    np.testing.assert_allclose(result.mean, EXPECTED[70:], atol=1)
    assert ((result.lower < SALES[70:]) & (SALES[70:] < result.upper)).mean() > 0.8
    assert (result.upper - result.lower).max() < 4


def test_inputs_are_matched_by_time_and_name_or_else_by_position(fitted):
    expected = fitted.forecast(5, known=KNOWN[70:75]).mean
    rows = KNOWN[70:75].astype(float)
    for known in KNOWN, KNOWN.iloc[::-1, ::-1], rows.to_numpy(), rows.reset_index(drop=True):
        pd.testing.assert_series_equal(fitted.forecast(5, known=known).mean, expected)
    arrays = mk.Forecaster().fit(SALES[:70].to_numpy(), known=KNOWN[:70].to_numpy(float))
    np.testing.assert_allclose(arrays.forecast(5, known=rows.to_numpy()).mean, expected)


def test_update_series_and_backtest_agree(fitted):
    moved = fitted.update(SALES[70:77], known=KNOWN, refit=False).forecast(7, known=KNOWN)
    np.testing.assert_allclose(fitted.forecast(7, series=SALES[:77], known=KNOWN).mean, moved.mean)
    backtest = mk.Forecaster().backtest(SALES, holdout=14 / 84, horizon=7, known=KNOWN)
    assert backtest.mean.iloc[0] == pytest.approx(fitted.forecast(7, known=KNOWN).mean.iloc[-1])


def test_a_long_series_learns_a_bent_effect_that_varies_with_the_hour(tmp_path):
    random, hours = np.random.default_rng(0), np.arange(1600)
    heat = np.convolve(random.normal(size=1603), np.ones(4) / 2, "valid")
    day = 1 + np.sin(np.pi * hours / 3)
    load = 20 + 5 * day + 4 * np.abs(heat) * day + random.normal(0, 0.3, 1600)
    fitted = mk.Forecaster(season=6).fit(load[:1560], known=heat[:1560])
    mk.save(tmp_path / "model", fitted)
    # Forty steps lie past the reach, where forecasts stand in for the lags.
    result, again = (
        f.forecast(40, known=heat[1560:]) for f in (fitted, mk.load(tmp_path / "model"))
    )
    assert np.abs(result.mean - load[1560:]).mean() < 0.2 * np.abs(load[6:] - load[:-6]).mean()
    assert fitted.kernel_weight > 0.9
    np.testing.assert_array_equal(again.paths, result.paths)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.forecast(3), "known= is needed"),
        (lambda f: f.update(SALES[70:]), "known= is needed"),
        (lambda f: f.forecast(15, known=KNOWN), "no row for 2024-03-25"),
        (lambda f: f.forecast(3, known=KNOWN[:3]), "no row for 2024-03-11"),
        (lambda f: f.forecast(3, known=np.ones((2, 2))), "has 2 rows"),
        (lambda f: f.forecast(3, known=KNOWN[["sale"]]), "Expected the known inputs"),
        (lambda f: f.forecast(3, known=KNOWN.assign(heat=np.nan)), "'heat' of known has no value"),
        (lambda _: mk.Forecaster().fit(SALES[:20]).forecast(known=KNOWN), "not given to fit"),
        (lambda _: mk.Forecaster().fit(KNOWN["heat"], known=KNOWN), "also in the series"),
    ],
)
def test_mistakes_name_their_cause(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)
