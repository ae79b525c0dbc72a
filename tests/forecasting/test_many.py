"""Long tables of series."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import jaxmk as mk

QUARTERS = pd.date_range("2001-01-01", periods=44, freq="QS")


def make_table(count, size=40):
    """Seasonal series of many sizes, whose changes persist."""
    random = np.random.default_rng(0)
    changes = random.normal(size=(count, size))
    for step in range(1, size):
        changes[:, step] += 0.7 * changes[:, step - 1]
    values = 100 + changes.cumsum(axis=1) + np.tile(5 * random.normal(size=(count, 4)), size // 4)
    values *= 10 ** random.uniform(-3, 6, (count, 1))
    index = pd.MultiIndex.from_product([range(count), QUARTERS[:size]], names=["id", "date"])
    return pd.Series(values.ravel(), index, name="y").reset_index()


TABLE = make_table(3)


def forecast(table, steps=2, **options):
    return mk.Forecaster().forecast_many(table, steps, by="id", **options)


def test_pooling_beats_one_series_at_a_time_and_covers():
    table, stages = make_table(60, 44), []
    past, future = (part for _, part in table.groupby(table["date"] >= QUARTERS[40]))
    result = forecast(past, 4, time="date", column="y", progress=lambda *at: stages.append(at))
    assert list(result) == ["id", "step", "date", "mean", "lower", "upper", "median"]
    np.testing.assert_array_equal(result[["id", "date"]], future[["id", "date"]])
    series = (part.set_index("date")["y"] for _, part in past.groupby("id"))
    alone = np.concatenate([mk.Forecaster().fit(s).forecast(4, num_paths=2).mean for s in series])
    actual = future["y"].to_numpy()
    assert np.abs(result["mean"] / actual - 1).mean() < np.abs(alone / actual - 1).mean()
    assert 0.83 < ((result["lower"] < actual) & (actual < result["upper"])).mean() < 0.97
    assert ("Checking the series", 59, 60) in stages


def test_a_table_of_one_series_is_that_series():
    one = TABLE[TABLE["id"] == 0]
    expected = mk.Forecaster().fit(one.set_index("date")["y"]).forecast(2).to_frame()
    np.testing.assert_allclose(forecast(one)[list(expected)], expected)


@given(st.integers(0, 100), st.integers(-20, 20))
def test_the_order_of_rows_and_the_unit_of_a_series_do_not_matter(seed, power):
    units = np.array([1, 10.0**power, 1])
    changed = TABLE.assign(y=TABLE["y"] * units[TABLE["id"]]).sample(frac=1, random_state=seed)
    result = forecast(changed).sort_values(["id", "step"])
    np.testing.assert_allclose(result["mean"] / units[result["id"]], forecast(TABLE)["mean"], 1e-6)


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (TABLE["date"].astype(str), pd.Timestamp("2011-01-01")),
        (TABLE["date"].dt.to_period("Q"), pd.Period("2011Q1")),
        (TABLE["date"].dt.tz_localize("Europe/Rome"), pd.Timestamp("2011", tz="Europe/Rome")),
        (2001 + TABLE.groupby("id").cumcount() / 4, 2011),
    ],
)
def test_times_are_found_and_continued(times, first):
    result = forecast(TABLE.assign(date=times)[::-1]).sort_values(["id", "step"])
    assert result["date"].iloc[0] == first
    np.testing.assert_allclose(result["mean"], forecast(TABLE)["mean"])


def test_without_times_rows_are_in_order():
    result = forecast(TABLE.sort_values(["date", "id"])[["id", "y"]])
    assert result["time"].tolist() == [41, 42] * 3
    np.testing.assert_allclose(result["mean"], forecast(TABLE)["mean"])


@pytest.mark.parametrize("name", ["t", "wave", "Fiscal Year"])
def test_numbers_count_time_under_the_names_that_files_give_them(name):
    table = TABLE.assign(date=1971 + TABLE.groupby("id").cumcount()).rename(columns={"date": name})
    result = forecast(table.sample(frac=1, random_state=0), column="y")
    assert result[name].tolist() == [2011, 2012] * 3


def test_in_a_daily_table_a_sparse_series_keeps_the_day_and_a_monthly_one_the_month():
    days = pd.date_range("2024-01-01", periods=200)
    times = {"daily": days, "sparse": days[[0, 3, 7, 12, 17]], "monthly": days[days.day == 1]}
    table = pd.concat(pd.DataFrame({"id": k, "date": v, "y": 1.0}) for k, v in times.items())
    with pytest.warns(UserWarning, match="fewer than 12"), pytest.warns(match="0: 'sparse'.$"):
        result = forecast(table, 1)
    assert result["date"].astype(str).tolist() == ["2024-07-19", "2024-01-19", "2024-08-01"]


def test_series_that_cannot_be_forecast_are_named_and_stop_no_other():
    good, start = TABLE.astype({"id": str}), TABLE[:5]
    faults = {
        "empty": start.assign(y=np.nan),
        "endless": start.assign(y=np.inf),
        "timeless": start.assign(date=start["date"].shift()),
        "twice": start.assign(date=QUARTERS[0]),
    }
    table = pd.concat([*(rows.assign(id=name) for name, rows in faults.items()), good])
    with pytest.warns(UserWarning, match="4 series cannot be forecast.*'twice': two rows"):
        result = forecast(table)
    assert list(result.attrs["skipped"]) == list(faults)
    np.testing.assert_allclose(result["mean"], forecast(good)["mean"])


def test_short_flat_broken_and_daily_series_share_a_table():
    days = pd.date_range("2024-01-01", periods=40)
    odd = [
        TABLE[:1].assign(id="one", y=7.0),
        TABLE[:40].assign(id="flat", y=0.0),
        TABLE[:40].assign(id="gap", y=[3.0] * 39 + [np.nan]),
    ]
    with pytest.warns(UserWarning, match="fewer than 12.*'one'"), pytest.warns(match="'gap'"):
        result = forecast(pd.concat([TABLE, *odd]), 1).set_index("id")
    assert result["mean"][["one", "flat", "gap"]].tolist() == pytest.approx([7, 0, 3])
    assert result["date"][["one", "gap"]].tolist() == QUARTERS[[1, 40]].tolist()
    mixed = forecast(pd.concat([TABLE, TABLE[:40].assign(id="daily", date=days)]))
    assert mixed["date"].iloc[-1] == pd.Timestamp("2024-02-11")
    np.testing.assert_allclose(mixed["mean"][:6], forecast(TABLE)["mean"])


def test_a_series_without_its_known_future_is_named():
    table = TABLE.assign(x=np.arange(120) % 3, y=TABLE["y"].where(TABLE["date"] < QUARTERS[38]))
    with pytest.warns(UserWarning, match="2: no known inputs"):
        result = forecast(table[:-1], known=["x"])
    assert result["date"].tolist() == QUARTERS[38:40].tolist() * 2


@pytest.mark.parametrize("as_years", [False, True])
def test_a_backtest_cuts_all_series_at_one_date(as_years):
    # The first series ends early, and the others must not show it its future.
    table = TABLE[(TABLE["id"] > 0) | (TABLE["date"] < QUARTERS[34])]
    cut = QUARTERS[30]
    later = table.assign(y=table["y"].mask((table["id"] > 0) & (table["date"] >= cut), 1.0))
    if as_years:
        years, cut = table["date"].dt.year + table["date"].dt.quarter / 4, 2008.75
        table, later = table.assign(date=years), later.assign(date=years)
    own, other = (mk.Forecaster().backtest_many(t, by="id", holdout=0.21) for t in (table, later))
    assert own.index.get_level_values("date").min() == cut
    assert own.n_train == 90
    np.testing.assert_allclose(own.to_frame().loc[0], other.to_frame().loc[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: forecast(TABLE[:0]), "one row for each"),
        (lambda: forecast(TABLE, time="day"), "'day' must"),
        (lambda: forecast(TABLE.assign(z=1.0)), "column="),
        (lambda: forecast(TABLE.assign(end=TABLE["date"])), "time="),
        (lambda: forecast(TABLE.assign(date="May"), time="date"), "pd.to_datetime"),
        (lambda: forecast(TABLE.assign(id=TABLE["id"].shift())), "Row 0 has no value"),
        (lambda: forecast(TABLE.assign(y=np.nan)), "No series can be forecast"),
        (lambda: forecast(TABLE, known=TABLE), "name columns"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_intervals_keep_their_level_after_three_cycles():
    noise = np.random.default_rng(0).normal(size=(30, 48))
    values = 100 + 30 * np.sin(np.pi * np.arange(48) / 6) + 5 * noise
    table = pd.DataFrame({"id": np.repeat(np.arange(30), 48), "y": values.ravel()})
    result = mk.Forecaster(season=12).backtest_many(table, by="id", horizon=3)
    assert 0.83 < result.coverage < 0.96


def wide(values, step="MS"):
    return pd.DataFrame(values.T, pd.date_range("2001-01-01", periods=values.shape[1], freq=step))


def test_a_wide_table_is_the_long_one_and_a_series_starts_at_its_first_value():
    long = TABLE[5:]
    columns = long.pivot(index="date", columns="id", values="y")
    expected = forecast(long).rename(columns={"id": "series"})
    for table in columns, columns[::-1].reset_index():
        result = mk.Forecaster().forecast_many(table, 2)
        pd.testing.assert_frame_equal(result, expected, check_dtype=False)
    with pytest.raises(ValueError, match="Without by="):
        mk.Forecaster().forecast_many(TABLE, column="y")


@pytest.mark.parametrize(("law", "median"), [("gamma", 0.6), ("poisson", 1.1)])
def test_means_of_skewed_series_add_up_to_the_total(law, median):
    values = getattr(np.random.default_rng(0), law)(0.5, size=(150, 60))
    result = mk.Forecaster().forecast_many(wide(values), 6)
    assert result["mean"].mean() == pytest.approx(0.5, rel=0.06)
    assert result["median"].mean() < 0.5 * median


def test_counts_stop_at_zero_and_other_series_do_not():
    falling = np.random.default_rng(0).poisson(90 - 3 * np.arange(28), (20, 28)).astype(float)
    falling[0] += 0.5
    least = mk.Forecaster().forecast_many(wide(falling), 12).groupby("series")["lower"].min()
    assert least[0] < 0
    assert (least[1:] == 0).all()


@pytest.mark.parametrize(
    "law", [lambda t: 7 * t - 900, lambda t: 50 * 1.01**t, lambda t: 8 - 8.0 * (t % 4 == 0)]
)
def test_a_series_without_noise_goes_on_exactly_and_leaves_the_others_alone(law):
    noisy = 50 + np.random.default_rng(0).normal(size=(8, 48)).cumsum(axis=1)
    alone, beside = (
        mk.Forecaster().forecast_many(wide(values, "QS"), 12)
        for values in (noisy, np.vstack([noisy, law(np.arange(48))]))
    )
    np.testing.assert_allclose(beside.iloc[:-12, 3:], alone.iloc[:, 3:], rtol=0.03)
    assert np.abs(beside.iloc[-12:, 3:].T - law(np.arange(48, 60))).max(axis=None) < 1e-3


def test_long_series_each_get_their_own_seasonal_autoregression():
    shocks = np.random.default_rng(0).normal(size=(6, 508))
    filters = [np.convolve([1, -near], [1, 0, 0, 0, -0.9]) for near in np.linspace(-0.9, 0.9, 6)]
    values = np.array([lfilter([1], a, row) for a, row in zip(filters, shocks, strict=True)])
    shocks[:, 500:] = 0
    means = np.array([lfilter([1], a, row) for a, row in zip(filters, shocks, strict=True)])
    result = mk.Forecaster(season=4).forecast_many(pd.DataFrame(values[:, :500].T), 8)
    errors = result["median"].to_numpy().reshape(6, 8) - means[:, 500:]
    assert np.abs(errors).mean() < 0.15 * np.abs(means[:, 500:]).mean()
