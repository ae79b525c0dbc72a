import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import jaxmk as mk
from jaxmk.forecasting.series.history import as_history, windows

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves the training range")


def simulated(step, size, seed=0, start=0.1):
    values = [start, start]
    for shock in np.random.default_rng(seed).normal(size=size):
        values.append(step(values[-1], values[-2], shock))
    return np.array(values[2:])


def autoregression(size, seed=0):
    return simulated(lambda x, _, shock: 0.8 * x + shock, size, seed)


def henon(size, noise=0.0):
    return simulated(lambda x, z, shock: 1 - 1.4 * x**2 + 0.3 * z + noise * shock, size)


SHORT = autoregression(80)
MONTHS = pd.Series(SHORT, pd.date_range("2001-01-01", periods=80, freq="MS"), name="x")


@pytest.fixture(scope="module")
def fitted():
    return mk.Forecaster(2).fit(MONTHS[:70])


def test_forecast_of_an_autoregression_matches_its_closed_form():
    path = autoregression(5000)
    result = mk.Forecaster(1).fit(path).forecast(12, series=[3.0])
    steps = np.arange(1, 13)
    spread = np.sqrt((1 - 0.64**steps) / 0.36)
    np.testing.assert_allclose(result.mean, 3 * 0.8**steps, atol=0.2)
    np.testing.assert_allclose(result.upper - result.lower, 2 * norm.ppf(0.95) * spread, rtol=0.1)
    assert result.paths.shape == (2000, 12)
    assert result.index.tolist() == list(range(1, 13))


def test_lags_and_kernels_are_found_for_a_chaotic_map_and_paths_stay_bounded():
    path = henon(420, noise=1e-4)
    model = mk.Forecaster().fit(path[:400])
    result = model.forecast(300, num_paths=200)
    assert 2 <= model.lags <= 4
    assert model.kernel_weight > 0.99
    np.testing.assert_allclose(result.mean[:5], path[400:405], atol=0.02)
    assert np.abs(result.paths).max() < 3
    assert result.upper[0] - result.lower[0] < 0.02 < 1.5 < result.upper[-1] - result.lower[-1]


def test_a_trend_goes_on_beyond_the_training_range_with_a_warning():
    path = 5.0 * np.arange(100) + np.cumsum(np.random.default_rng(0).normal(size=100))
    with pytest.warns(UserWarning, match="leaves the training range"):
        result = mk.Forecaster(2).fit(path).forecast(20)
    np.testing.assert_allclose(result.mean, path[-1] + 5 * np.arange(1, 21), rtol=0.02)


@pytest.mark.filterwarnings("ignore:.*far from nearly all")
def test_explosive_series_stay_finite():
    for log in (False, True):
        result = mk.Forecaster(1, log=log).fit(100.0 ** np.arange(50)).forecast(200, num_paths=2)
        assert np.isfinite(result.to_frame()).all(axis=None)


@pytest.mark.parametrize("lags", [None, 3])
def test_constant_series(lags):
    result = mk.Forecaster(lags).fit([5] * 60).forecast(3)
    assert result.to_frame().to_numpy().tolist() == [[5.0] * 4] * 3


def test_a_series_that_rests_on_zero_is_not_forecast_below_it():
    rain = np.maximum(autoregression(300), 0)
    assert mk.Forecaster(1).fit(rain).forecast(10).paths.min() == 0
    assert mk.Forecaster(1).fit(np.arange(40.5, 0, -1)).forecast(3).mean[-1] == pytest.approx(-2.5)
    assert mk.Forecaster(1).fit(np.arange(40, 0, -1)).forecast(3).mean[-1] == pytest.approx(0)


def test_a_code_for_no_value_is_reported():
    with pytest.warns(UserWarning, match="'x' is -999 at 2001-04-01"):
        mk.Forecaster(1).fit(MONTHS.mask(SHORT[3] == MONTHS, -999))


def test_one_jump_does_not_set_the_paths_drifting():
    result = mk.Forecaster(1).fit(np.repeat([0.0, 1.0], [150, 50])).forecast(30, num_paths=100)
    np.testing.assert_allclose(result.to_frame(), 1, atol=0.05)


def test_units_do_not_matter_and_x64_is_not_needed():
    plain = mk.Forecaster(2).fit(henon(100, 0.003)).forecast(3)
    with jax.enable_x64(False):
        shifted = mk.Forecaster(2).fit(1e9 + 1e3 * henon(100, 0.003)).forecast(3)
        assert not jax.config.jax_enable_x64
    np.testing.assert_allclose((shifted.to_frame() - 1e9) / 1e3, plain.to_frame(), atol=1e-4)


def test_log_transform_gives_the_mean_in_original_units():
    path = np.exp(np.random.default_rng(0).normal(2, 0.7, size=1100))
    result = mk.Forecaster(1, log=True).fit(path).forecast(4)
    np.testing.assert_allclose(result.mean, np.exp(2 + 0.7**2 / 2), rtol=0.1)
    np.testing.assert_allclose(result.median, np.exp(2), rtol=0.1)
    np.testing.assert_allclose(result.lower, np.exp(2 - 1.645 * 0.7), rtol=0.25)


def test_inputs_are_forecast_jointly():
    driver = simulated(lambda x, z, shock: 1.6 * x - 0.98 * z + 0.01 * shock, 206, start=1.0)
    series = 3 * driver[:-1]  # at each time, three times the driver's previous value
    result = mk.Forecaster(2).fit(series[:200], driver[1:201]).forecast(5)
    np.testing.assert_allclose(result.mean[0], series[200], atol=1e-6)
    np.testing.assert_allclose(result.mean, series[200:], atol=0.15)


def test_results_come_back_in_the_form_given(fitted):
    result = fitted.forecast(2)
    assert result.mean.name == "x"
    assert result.lower.index.equals(MONTHS.index[70:72])
    frame = pd.DataFrame({"a": SHORT, "b": 100 + autoregression(80, 1)}, MONTHS.index.to_period())
    model = mk.Forecaster(1).fit(frame)
    both = model.forecast(2)
    assert both.mean.index.astype(str).tolist() == ["2007-09", "2007-10"]
    assert list(both.to_frame())[:2] == ["a_mean", "b_mean"]
    swapped = model.forecast(1, series=frame[["b", "a"]])
    pd.testing.assert_frame_equal(swapped.mean, both.mean[:1])


def test_newest_first_equals_oldest_first(fitted):
    backwards = mk.Forecaster(2).fit(MONTHS[:70][::-1])
    pd.testing.assert_frame_equal(backwards.forecast(2).to_frame(), fitted.forecast(2).to_frame())


def test_paths_are_never_joined():
    # Each path halves, so a jump from the end of one to the start of the next would show.
    paths = [start * 0.5 ** np.arange(6) for start in (8.0, -3.0, 5.0, 7.0, -9.0, 2.0, 1.0, 64.0)]
    np.testing.assert_allclose(mk.Forecaster(1).fit(paths).forecast(2).mean, [1, 0.5], atol=1e-8)


def test_paths_by_name_are_matched_with_their_inputs_by_name():
    driver = np.random.default_rng(0).normal(size=(2, 41))
    series, inputs = ({"a": part[0], "b": part[1]} for part in (3 * driver[:, :-1], driver[:, 1:]))
    model = mk.Forecaster(1).fit(series, dict(reversed(inputs.items())))
    assert model.forecast().mean[0] == pytest.approx(3 * driver[1, -1])
    with pytest.raises(ValueError, match="2 paths, so inputs"):
        mk.Forecaster(1).fit(series, {"a": inputs["a"], "c": inputs["b"]})


@given(st.lists(st.booleans(), min_size=8, max_size=30), st.integers(1, 3))
@pytest.mark.filterwarnings("ignore")
def test_windows_are_the_transitions_of_the_sampling_package(holes, lags):
    path = np.random.default_rng(0).normal(size=(len(holes) + 4, 2))
    path[np.flatnonzero(holes), 1] = np.nan
    rows = as_history(path, None, None)[0].targets(lags)
    x, y = mk.sampling.transitions(path, lags)
    np.testing.assert_array_equal(windows(path, rows, lags), x)
    np.testing.assert_array_equal(path[rows], y)


@pytest.mark.parametrize("as_nan", [False, True])
def test_a_gap_near_the_end_is_simulated_and_reported(as_nan):
    wave = pd.Series(np.sin(0.7 * np.arange(63)), pd.date_range("2020-01-01", periods=63))
    known = wave[:60].drop(wave.index[[20, 57, 58]])
    counts = "3 missing value.* 0 absent" if as_nan else "0 missing value.* 3 absent"
    with pytest.warns(UserWarning, match=counts):
        model = mk.Forecaster(2).fit(known.asfreq("D") if as_nan else known)
    with pytest.warns(UserWarning, match="simulates the 2 unknown"):
        pd.testing.assert_series_equal(model.forecast(3).mean, wave[60:], check_freq=False)


def test_update_moves_the_origin_and_learns(fitted):
    whole = fitted.update(MONTHS[70:])
    pieces = fitted.update(MONTHS[70:73]).update(SHORT[73:])
    assert pieces.forecast().index[0] == pd.Timestamp("2007-09-01")
    np.testing.assert_allclose(pieces.forecast().mean, whole.forecast().mean, rtol=1e-9)
    frozen = fitted.update(MONTHS[70:], refit=False).forecast().mean
    np.testing.assert_allclose(frozen, fitted.forecast(series=MONTHS).mean, rtol=1e-9)
    assert abs(frozen - whole.forecast().mean).item() > 1e-4


def test_saved_and_pickled_forecasters_go_on_alike(tmp_path):
    series = pd.Series(henon(90), pd.date_range("2020-03-01", periods=90, tz="Europe/Rome"))
    with jax.enable_x64(False):
        model = mk.Forecaster(2).fit(series[:80])
        mk.save(tmp_path / "model", model)
        copies = model, mk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
        for then in (lambda m: m, lambda m: m.update(series[80:])):
            first, *others = (then(copy).forecast(3).to_frame() for copy in copies)
            for other in others:
                pd.testing.assert_frame_equal(other, first, check_exact=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: mk.Forecaster(0), "lags must be at least 1"),
        (lambda _: mk.Forecaster().fit([]), "empty"),
        (lambda _: mk.Forecaster(40).fit(SHORT), "at least 46 unbroken windows"),
        (lambda _: mk.Forecaster(10**9).fit(SHORT), "past the limits"),
        (lambda _: mk.Forecaster().fit([1.0, np.inf]), "Row 1 is infinite"),
        (lambda _: mk.Forecaster(log=True).fit(MONTHS), "'x' is -.* at 2001-0"),
        (lambda _: mk.Forecaster().fit(MONTHS.reset_index()), "'index'.*not numbers"),
        (lambda _: mk.Forecaster().fit(pd.concat([MONTHS, MONTHS])), "index must increase"),
        (lambda _: mk.Forecaster().fit(SHORT, SHORT[1:]), "same rows"),
        (lambda f: f.forecast(level=90), "0.9 for a 90%"),
        (lambda f: f.forecast(10**6), "at most 10,000"),
        (lambda f: f.forecast(series=[1.0]), "2 complete rows"),
        (lambda f: f.forecast(inputs=[1.0]), "past values"),
        (lambda f: f.update(MONTHS), "must come after"),
        (lambda f: f.update(pd.Series([1.0])), "same kind of index"),
        (lambda f: f.update([1.0], [2.0]), "0 input"),
    ],
)
def test_mistakes_name_their_cause(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)


def test_a_code_for_no_value_is_reported_however_often_it_occurs():
    values = 320 + np.random.default_rng(0).normal(size=72)
    values[[3, 30, 60]] = -99.99
    with pytest.warns(UserWarning, match="is -99.99 at 3"):
        mk.Forecaster(1).fit(values)
