import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import sunspots as source

from jaxmk.tables import sunspots, write_csv
from jaxmk.tables.timeline import absent_before, continued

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
    with pytest.warns(UserWarning, match="unevenly spaced at 2 of 7"):
        absent_before(pd.Index([0, 1, 2, 2.4, 3, 4, 5]))


def test_text_stays_text_in_csv(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@a", "-1.5", 'a,"b"'], "x": [-1.0, 2.0, 3.0, 4.0]})
    write_csv(tmp_path / "out.csv", table)
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {
        "'=name": ["'=1+1", "'@a", "-1.5", 'a,"b"'],
        "x": [-1, 2, 3, 4],
    }


def test_sunspots_are_those_of_statsmodels():
    np.testing.assert_array_equal(sunspots().reset_index(), source.load_pandas().data)
