"""Times as people write them."""

import numpy as np
import pandas as pd
import pytest

from jaxmk.tables import read_series
from jaxmk.tables.timeline import absent_before, continued

VALUES = np.random.default_rng(0).normal(size=200).round(2)
YEARS = range(1985, 2025)
MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS")
WEEKS = pd.date_range("2024-10-07", periods=40, freq="W-MON")
DAYS = pd.date_range("2024-01-01", periods=40)
HOURS = pd.date_range("2024-01-01", periods=60, freq="h")
QUARTERS = pd.period_range("2015Q1", periods=40, freq="Q")


@pytest.fixture
def read(saved):
    def write_and_read(name, times, step=1, **options):
        rows = [f"{time},{value}" for time, value in zip(times, VALUES, strict=False)]
        frame = read_series(saved([f"{name},sales", *rows[::step]]), **options)
        assert frame["sales"].tolist() == VALUES[: len(rows)].tolist()
        return frame.index

    return write_and_read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("name", "times", "following"),
    [
        ("Fiscal Year", YEARS, "2025"),
        ("Jahr", YEARS, "2025"),
        ("年", YEARS, "2025"),
        ("when", [f"FY{year}" for year in YEARS], "2025"),
        ("when", [f"{year}/{(year + 1) % 100:02}" for year in YEARS], "2025"),
        ("when", 2000 + np.arange(40) / 4, "2010.0"),
        ("unix_time", DAYS.as_unit("s").asi8, "2024-02-10"),
        ("created", DAYS.as_unit("ms").asi8, "2024-02-10"),
        ("when", DAYS.strftime("%Y%m%d"), "2024-02-10"),
        ("when", QUARTERS.strftime("Q%q %Y"), "2025Q1"),
        ("when", QUARTERS.strftime("%Y-T%q"), "2025Q1"),
        ("when", QUARTERS.strftime("%qQ%Y"), "2025Q1"),
        ("when", [f"{year}H{half}" for year in range(2000, 2020) for half in (1, 2)], "2020-01-01"),
        ("when", WEEKS.strftime("%G-W%V"), "2025-07-14"),
        ("when", WEEKS.strftime("%G%V"), "2025-07-14"),
        ("epiweek", [*range(201430, 201454), *range(201501, 201511)], "2015-03-15"),
        ("year,week", WEEKS.strftime("%G,%V"), "2025-07-14"),
        ("week_no", range(1, 41), "41"),
        ("Frame", range(0, 400, 10), "400"),
        ("date,Hour Ending", [f"{t:%F},{t.hour + 1}" for t in HOURS], "2024-01-03 13:00:00"),
        ("date,hr", HOURS.strftime("%F,%H"), "2024-01-03 12:00:00"),
        ("when", MONTHS.strftime("%YM%m"), "2023-05"),
        ("when", MONTHS.strftime("%Y%m"), "2023-05"),
        ("when", MONTHS.strftime("%Y %b"), "2023-05-01"),
        ("when", MONTHS[4:].strftime("%d %B %Y"), "2023-05-01"),
        ("Jahr,Monat", MONTHS.strftime("%Y,%m"), "2023-05"),
        ("year,month", MONTHS.strftime("%Y,%b"), "2023-05"),
        ("when", MONTHS.strftime("%m.%Y"), "2023-05-01"),
        ("when", MONTHS.strftime("%Y.%m"), "2023-05"),
        ("quarter,date", [f"Q{d.quarter} {d.year},{d:%F}" for d in MONTHS], "2023-05-01"),
        ("name,date", DAYS.strftime("%b,%F"), "2024-02-10"),
    ],
)
def test_times_are_known_by_their_values_in_either_order(read, name, times, following, step):
    index = read(name, times, step)
    assert not absent_before(index).any()
    assert continued(index, 1).astype(str)[0] == following


@pytest.mark.parametrize(
    "times",
    [
        [f"Frühjahr {year}" for year in YEARS],
        [f"{day.year}年{day.month}月{day.day}日" for day in DAYS],
        np.cumsum(np.arange(1, 41)),
        np.arange(30, 70) % 52 + 1,
    ],
)
def test_a_falling_column_that_is_not_used_is_an_error(saved, times):
    file = saved(
        ["k,sales", *(f"{time},{x}" for time, x in zip(times[::-1], VALUES, strict=False))]
    )
    with pytest.raises(ValueError, match=r"'k' falls steadily.*--time none"):
        read_series(file, "sales")
    assert read_series(file, "sales", time="none")["sales"].tolist() == VALUES[:40].tolist()


def test_a_countdown_is_not_turned_round(saved):
    file = saved(["time to failure,x", *(f"{40 - k},{x}" for k, x in enumerate(VALUES[:40]))])
    assert read_series(file, "x")["x"].tolist() == VALUES[:40].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Pacific/Auckland"])
def test_local_midnights_keep_their_dates_when_the_offset_changes(read, zone):
    index = read("date", pd.bdate_range("2024-02-01", "2024-05-03", tz=zone))
    assert not absent_before(index).any()
    assert continued(index, 2).astype(str).tolist() == ["2024-05-06", "2024-05-07"]


@pytest.mark.parametrize("start", ["2024-03-30 12:00", "2024-10-26 12:00", "2024-06-01"])
def test_hours_with_offsets_are_instants(read, start):
    hours = pd.date_range(start, periods=24, freq="h", tz="Europe/Berlin")
    assert read("date", hours).tolist() == hours.tolist()


@pytest.mark.parametrize("years", [(1965, 1972), (1950, 1960), (1995, 2004), (1900, 2020)])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.filterwarnings("ignore:.*century")
def test_two_digit_years_stay_in_one_run(read, years, step):
    frequency = "YE" if years[0] == 1900 else "ME"
    dates = pd.date_range(f"{years[0]}-01-01", f"{years[1]}-12-31", freq=frequency)
    assert read("date", dates.strftime("%m/%d/%y"), step).tolist() == dates.tolist()


def test_a_century_other_than_the_usual_one_is_reported(read):
    with pytest.warns(UserWarning, match="century.*1965 to 1972"):
        read("date", pd.date_range("1965", "1973", freq="ME").strftime("%m/%d/%y"))


def test_a_two_digit_year_that_may_come_first_is_not_guessed(read):
    with pytest.raises(ValueError, match="--date-format '%y-%m-%d'"):
        read("date", DAYS[:20].strftime("%y-%m-%d"))
    assert read("date", DAYS.strftime("%y-%m-%d"), date_format="%y-%m-%d").tolist() == DAYS.tolist()


@pytest.mark.parametrize(
    ("day", "clock", "date_format"),
    [
        ("%d/%m/%Y", " %H:%M", None),
        ("%m/%d/%Y", " %I:%M:%S %p", None),
        ("%d.%m.%y", " %H:%M", None),
        ("%d/%m/%Y", " %H:%M", "%d/%m/%Y"),
        ("%d/%m/%Y", " %H:%M", "%d/%m/%Y %H:%M"),
    ],
)
def test_midnight_may_be_written_without_its_time(read, day, clock, date_format):
    times = pd.date_range("2020-02-01", "2020-02-14", freq="6h")
    text = [time.strftime(day + clock if time.hour else day) for time in times]
    assert read("date", text, date_format=date_format).tolist() == times.tolist()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("zone", "start"), [("Europe/Lisbon", "2023-10-28"), ("America/Denver", "2023-11-04")]
)
def test_the_repeated_hour_of_an_autumn_night_keeps_both_rows(read, zone, start, step):
    times = pd.date_range(start, periods=100, freq="30min", tz=zone).tz_localize(None)
    with pytest.warns(UserWarning, match="clocks go back"):
        index = read("time", times, step)
    assert index.tz_localize(None).tolist() == times.tolist()
    assert not absent_before(index).any()


def test_a_time_repeated_on_another_night_is_an_error(read):
    with pytest.raises(ValueError, match="repeats the time 2024-01-02 02:00"):
        read("time", HOURS.insert(26, HOURS[26]))


def test_a_week_that_the_year_lacks_is_an_error(read):
    with pytest.raises(ValueError, match="'202153' is not a week"):
        read("week", [*range(202140, 202154), 202201])
