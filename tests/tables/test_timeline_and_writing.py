import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import sunspots as source

from jaxmk.tables import sunspots, write_csv
from jaxmk.tables.timeline import absent_before, continued

OPEN = pd.date_range("2024-03-04", periods=35 * 24, freq="h")
OPEN = OPEN[(OPEN.hour >= 9) & (OPEN.hour < 17)]
INDEXES = {
    **{
        step: pd.date_range("2020-01-01", periods=30, freq=step)
        for step in ["D", "B", "W", "MS", "ME", "QS", "YE", "h", "15min", "28D"]
    },
    **{
        step: pd.date_range("2020-01-01", periods=60, freq=step)
        for step in ["29D", "30D", "35D", "45D", "BME", "BMS", "BQE", "WOM-3FRI", "SME", "SMS"]
    },
    **{
        days: pd.bdate_range("2024-01-07", periods=60, freq="C", weekmask=days)
        for days in ["Sun Mon Tue Wed Thu", "Mon Tue Wed Thu Fri Sat", "Mon Wed Fri"]
    },
    "the 30th, known until February": pd.DatetimeIndex(
        [
            month.replace(day=min(30, month.day))
            for month in pd.date_range(end="2023-05-31", periods=30, freq="ME")
        ]
    ),
    "local weekdays in UTC": pd.bdate_range(
        "2024-02-01", "2024-05-07", tz="Europe/Berlin"
    ).tz_convert("UTC"),
    "days across a clock change": pd.date_range("2020-03-10", periods=30, tz="Europe/Rome"),
    "hours across it": pd.date_range("2020-03-28 12:00", periods=30, freq="h", tz="Europe/Rome"),
    "opening hours": OPEN[:-5],
    "opening hours, with a short Saturday": OPEN[OPEN.day_of_week + (OPEN.hour > 12) < 6][:-1],
    "opening hours across a clock change": OPEN.tz_localize("Europe/Rome"),
    "six hours by the clock, across it": pd.date_range(
        end="2024-03-31 12:00", periods=40, freq="6h"
    ).tz_localize("Europe/Rome"),
    "six hours of UTC, across it": pd.date_range(
        end="2024-03-31 12:00", periods=40, freq="6h", tz="UTC"
    ).tz_convert("Europe/Rome"),
    "quarters": pd.period_range("2000Q1", periods=30, freq="Q"),
    "every fifth year": pd.Index(np.arange(1900, 2050, 5)),
    "fractions": pd.Index(np.arange(30) / 4),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_gaps_are_counted_and_the_index_goes_on(kind):
    whole = INDEXES[kind]
    known = whole[:-3].delete([4, 5, 11])
    expected = np.zeros(len(known), int)
    expected[[4, 9]] = 2, 1
    np.testing.assert_array_equal(absent_before(known), expected)
    assert continued(known, 3).tolist() == whole[-3:].tolist()


def test_uneven_times_are_reported():
    with pytest.warns(UserWarning, match="unevenly spaced at 1 of 7"):
        absent_before(pd.Index([0, 1, 2, 2.4, 3, 4, 5]))


def test_times_without_a_grid_have_no_gaps_but_the_long_ones():
    distances = np.append(np.random.default_rng(0).uniform(1, 40, 60), 500)
    with pytest.warns(UserWarning, match="unevenly"):
        assert np.flatnonzero(absent_before(pd.Index(distances.cumsum()))).tolist() == [60]


@pytest.mark.parametrize("share", [0.1, 0.4, 0.5])
def test_many_gaps_are_not_taken_for_rounding(share):
    distances = 1 + (np.random.default_rng(0).random(300) < share)
    assert absent_before(pd.Index(distances.cumsum())).tolist() == [0, *distances[1:] - 1]


def test_closed_hours_that_were_counted_as_absent_go_on_to_count():
    hours = OPEN[OPEN.hour < 12]
    assert continued(hours, 1)[0].hour == 9
    assert continued(hours, 1, num_absent=21 * 34)[0].hour == 12


def test_text_stays_text_in_csv(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@a", "-1.5", 'a,"b"'], "x": [-1.0, 2.0, 3.0, 4.0]})
    write_csv(tmp_path / "out.csv", table)
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {
        "'=name": ["'=1+1", "'@a", "-1.5", 'a,"b"'],
        "x": [-1, 2, 3, 4],
    }


def test_sunspots_are_those_of_statsmodels():
    np.testing.assert_array_equal(sunspots().reset_index(), source.load_pandas().data)
