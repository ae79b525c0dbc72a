"""The direct model of one series: its anchor, its seasons and its intervals."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import jaxmk as mk
from jaxmk.forecasting.series.direct import anchor, anchored

SHAPE = np.array([-9.0, -7, -2, 0, 3, 8, 12, 10, 2, -3, -6, -8])


def monthly(values):
    return pd.Series(values, pd.date_range("2001-01-01", periods=len(values), freq="MS"), float)


def seasonal_walk(size, seed=0):
    level, noise = np.random.default_rng(seed).normal(size=(2, size))
    return monthly(100 + np.resize(SHAPE, size) + level.cumsum() / 2 + noise)


@pytest.fixture(scope="module")
def fitted():
    return mk.Forecaster().fit(seasonal_walk(72)[:60])


def test_smoothing_equals_a_loop_from_the_best_first_level(monkeypatch):
    monkeypatch.setattr(anchor, "_WEIGHTS", np.array([0.2]))
    values = np.random.default_rng(0).normal(size=15).cumsum()

    def run(level):
        errors = []
        for value in values:
            errors.append(value - level)
            level += 0.2 * errors[-1]
        return level, np.array(errors)

    slope = run(1.0)[1] - run(0.0)[1]
    level, errors = run(-run(0.0)[1] @ slope / (slope @ slope))
    found = anchor._smooth(np.append([np.nan] * 3, values)[None], np.array([15]))
    np.testing.assert_allclose(np.ravel(found), [level, 0.2, np.sqrt(errors @ errors / 13)])


@given(st.sampled_from(anchored._SMOOTHING_WEIGHTS), st.integers(2, 200))
def test_smoothing_errors_by_doubling_equal_a_loop(weight, size):
    values = np.random.default_rng(size).normal(size=(size, 2))
    level, errors = values[: round(1 / weight)].mean(axis=0), []
    for row in values:
        errors.append(row - level)
        level = level + weight * errors[-1]
    np.testing.assert_allclose(anchored._smoothing_errors(values, weight), errors[1:], atol=1e-9)


@pytest.mark.parametrize(
    "law",
    [
        lambda t: 5 + 0 * t,
        lambda t: 3 * t - 40,
        lambda t: 1.03**t,
        lambda t: 50 + t / 2 + SHAPE[t % 12],
        lambda t: 1.01**t * (50 + SHAPE[t % 12]),
    ],
)
def test_series_without_noise_are_continued(law):
    values = law(np.arange(78))
    result = mk.Forecaster().fit(monthly(values[:60])).forecast(18)
    np.testing.assert_allclose(result.mean, values[60:], rtol=2e-3)


def test_short_seasonal_series_beat_the_seasonal_naive_forecast_and_are_covered():
    errors, naive, inside = [], [], []
    for seed in range(40):
        past, future = np.split(seasonal_walk(60, seed).to_numpy(), [48])
        result = mk.Forecaster(season=12).fit(past).forecast(12, num_paths=2)
        errors.append(result.mean - future), naive.append(past[-12:] - future)
        inside.append((result.lower <= future) & (future <= result.upper))
    assert np.abs(errors).mean() < 0.92 * np.abs(naive).mean()
    assert 0.85 <= np.mean(inside) <= 0.96


def test_paths_agree_with_the_intervals_and_remember(fitted):
    result = fitted.forecast(40, level=0.8, num_paths=4000)
    ends = np.quantile(result.paths, [0.1, 0.9], axis=0)
    np.testing.assert_allclose(ends, [result.lower, result.upper], atol=0.5)
    np.testing.assert_allclose(result.paths.mean(axis=0), result.mean, atol=0.3)
    assert np.corrcoef(result.paths[:, 37:39].T)[0, 1] > 0.1
    assert (fitted.method, fitted.seasons, fitted.kernel_weight) == ("direct", (12,), 0)


@given(st.integers(-100, 100), st.integers(1, 40))
@pytest.mark.filterwarnings("ignore:With only")
def test_units_do_not_matter_and_any_length_gets_an_interval(power, size):
    series = seasonal_walk(size)
    plain, scaled = (
        mk.Forecaster().fit(unit * series).forecast(3, num_paths=2).to_frame() / unit
        for unit in (1, 10.0**power)
    )
    np.testing.assert_allclose(scaled, plain, rtol=1e-6)
    assert ((plain["lower"] < plain["mean"]) & (plain["mean"] < plain["upper"])).all()


def test_a_very_short_series_gets_a_note():
    with pytest.warns(UserWarning, match="little to learn from"):
        assert 10 < mk.Forecaster().fit([10, 12, 11]).forecast().mean[0] < 13
    with pytest.warns(UserWarning, match="two whole cycles"):
        assert mk.Forecaster(season=12).fit(seasonal_walk(20)).seasons == ()


@pytest.mark.parametrize("zeros", [3, 24, 60])
def test_leading_zeros_do_not_set_the_level_or_the_scale(zeros):
    series = monthly(np.append(np.zeros(zeros), np.random.default_rng(0).normal(100, 5, 20)))
    np.testing.assert_allclose(mk.Forecaster().fit(series).forecast(18).to_frame(), 100, rtol=0.25)


@pytest.mark.parametrize("lags", [None, 1])
def test_intervals_of_a_mostly_zero_series_hold_zero(lags):
    random = np.random.default_rng(0)
    counts = np.where(random.random(400) < 0.02, random.integers(1, 9, 400), 0)
    assert (mk.Forecaster(lags).fit(counts).forecast(10).lower == 0).all()
    assert mk.Forecaster(lags).backtest(counts).coverage > 0.9


def test_gaps_are_bridged_also_at_the_end():
    series = seasonal_walk(72)
    with pytest.warns(UserWarning, match="1 missing value.* 2 absent"):
        broken = mk.Forecaster().fit(
            series.mask(series.index == "2006-12-01").drop(series.index[30:32])
        )
    whole = mk.Forecaster().fit(series).forecast(6)
    pd.testing.assert_series_equal(broken.forecast(6).mean, whole.mean, atol=1.5)


def test_lags_alone_or_a_nonlinear_series_keep_the_autoregression():
    assert mk.Forecaster(12).fit(seasonal_walk(72)).method == "autoregression"
    assert mk.Forecaster(12, season=12).fit(seasonal_walk(72)).method == "direct"
    assert mk.Forecaster().fit(mk.tables.sunspots()).method == "autoregression"


def test_inputs_that_lead_the_series_help():
    driver, noise = np.random.default_rng(0).normal(size=(2, 121))
    series, inputs = np.resize(SHAPE, 120) + 4 * driver[:-1] + noise[1:], driver[1:]
    alone, helped = (mk.Forecaster(season=12).backtest(series, x) for x in (None, inputs))
    assert helped.rmse["model"] < 0.6 * alone.rmse["model"]


def test_update_learns_and_saved_copies_go_on_alike(fitted, tmp_path):
    series = seasonal_walk(72)
    with jax.enable_x64(False):
        mk.save(tmp_path / "model", fitted)
        copies = fitted, mk.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))
        first, *others = (copy.update(series[60:]).forecast(3).to_frame() for copy in copies)
    for other in others:
        pd.testing.assert_frame_equal(other, first, check_exact=True)
    np.testing.assert_allclose(
        first["mean"], mk.Forecaster().fit(series).forecast(3).mean, atol=0.1
    )
    frozen = fitted.update(series[60:], refit=False).forecast(3).mean
    np.testing.assert_allclose(frozen, fitted.forecast(3, series=series).mean, rtol=1e-12)


@pytest.mark.parametrize("horizon", [1, 5, 14])
def test_a_backtests_scores_equal_their_definitions(horizon):
    series = seasonal_walk(100)
    result = mk.Forecaster().backtest(series, horizon=horizon)
    assert result.index.equals(series.index[74 + horizon :])
    naive = series.shift(12 if horizon <= 12 else 24)[result.index]
    scale = series[:75].diff(12).abs().mean()
    guesses = {"model": (result.mean, result.median), "seasonal_naive": (naive, naive)}
    for name, (mean, median) in guesses.items():
        assert result.mase[name] == pytest.approx((median - result.actual).abs().mean() / scale)
        assert result.rmse[name] == pytest.approx(((mean - result.actual) ** 2).mean() ** 0.5)
    ahead = result.fitted.forecast(horizon, series=series[: 100 - horizon]).mean
    assert result.mean.iloc[-1] == pytest.approx(ahead.iloc[-1])
    assert bool(result.verdict) == (horizon == 1)


def test_nothing_leaks_from_later_rows():
    series = seasonal_walk(100)
    changed = series.mask(series.index >= series.index[90], 3 * series)
    own, other = (mk.Forecaster().backtest(s).to_frame().iloc[:16, 1:] for s in (series, changed))
    np.testing.assert_allclose(own, other, rtol=1e-9)


@pytest.mark.parametrize("lift", [0, 0.5])
def test_deep_troughs_do_not_blow_up_the_fit_on_the_logarithm(lift):
    result = mk.Forecaster(season=11).backtest(mk.tables.sunspots()[-200:] + lift, horizon=5)
    assert result.rmse["model"] < 0.7 * result.rmse["persistence"]


def test_the_mean_after_a_logarithm_does_not_overshoot_on_short_series():
    series = np.random.default_rng(0).exponential(size=(30, 24))
    results = [mk.Forecaster(log=True).fit(each).forecast(4, num_paths=2) for each in series]
    assert np.mean([result.mean for result in results]) == pytest.approx(1, abs=0.25)
    assert all((result.median < result.mean).all() for result in results)


@pytest.mark.parametrize(("drift", "columns"), [(0, 1), (0.3, 1), (0, 2)])
def test_the_intervals_of_a_random_walk_keep_growing(drift, columns):
    chances = []
    for steps in np.random.default_rng(0).normal(drift, size=(4, 110, columns)):
        walk = steps.cumsum(axis=0)
        result = mk.Forecaster().fit(walk).forecast(50, num_paths=2)
        law = norm(walk[-1] + 50 * drift, 50**0.5)
        chances.append(law.cdf(result.upper[-1]) - law.cdf(result.lower[-1]))
    assert np.mean(chances) > 0.8


@pytest.mark.parametrize("step", ["D", "B"])
def test_days_at_either_end_of_the_month_are_foreseen(step):
    days = pd.date_range("2023-03-01", "2023-12-20", freq=step)
    truth = 80.0 + 9 * (days.day_of_week == 4) - 25 * (days.day == 15)
    truth += 40 * days.isin(pd.date_range("2023", "2024", freq="BME" if step == "B" else "ME"))
    series = pd.Series(truth + np.random.default_rng(0).normal(size=len(days)), days)
    alone = mk.Forecaster().fit(series[:-22]).forecast(22).mean
    table = mk.Forecaster().forecast_many(pd.DataFrame({"a": series, "b": series[5:]})[:-22], 22)
    np.testing.assert_allclose(
        [alone, *table["mean"].to_numpy().reshape(2, -1)], [truth[-22:]] * 3, atol=3
    )
