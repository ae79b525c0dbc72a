import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import jaxmk as mk
from jaxmk.cli import main

NAME = "[bold]$x^$ :smile:"


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["forecast", *arguments])
    return stop.value.code


@pytest.fixture
def file(tmp_path):
    driver = np.random.default_rng(0).normal(size=101)
    dates = pd.date_range("2020-01-01", periods=101).delete(90)
    table = pd.DataFrame({"Date": dates, NAME: 10 + driver[:-1], "Driver": driver[1:]})
    table[::-1].to_csv(tmp_path / "data.csv", sep=";", decimal=",", index=False)
    return str(tmp_path / "data.csv")


def test_without_a_file_it_forecasts_the_sunspots(capsys):
    assert run("--lags", "9", "--steps", "3", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["n_train"], result["n_test"]) == (231, 78)
    assert result["rmse"]["linear"] == pytest.approx(18.29, abs=0.005)
    assert result["rmse"]["persistence"] == pytest.approx(31.78, abs=0.005)
    expected = mk.Forecaster(9).fit(mk.tables.sunspots()).forecast(3).to_frame()
    printed = pd.DataFrame(result["forecast"])
    assert printed[["step", "time"]].to_numpy().tolist() == [[1, 2009], [2, 2010], [3, 2011]]
    np.testing.assert_allclose(printed[list(expected)], expected)


def test_table_csv_and_chart(file, tmp_path, capsys):
    outputs = ["--csv", str(tmp_path / "out.csv"), "--chart", str(tmp_path / "fan.png")]
    assert run(file, "--inputs", "driver", "--lags", "1", "--holdout", "0.14", *outputs) == 0
    out, err = capsys.readouterr()
    assert NAME in out
    assert "last 14 are held out" in out
    assert "but for 1 at a break" in out
    assert err.count("1 absent time") == 1
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["step", "time", "mean", "lower", "upper", "median"]
    assert written["time"][0] == "2020-04-11"
    assert written["mean"][0] == pytest.approx(10 + np.random.default_rng(0).normal(size=101)[-1])
    assert (tmp_path / "fan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "no file 'absent.csv'"),
        (["{}"], "Choose one with --column"),
        (["{}", "--column", "y"], "no column 'y'"),
        (["{}", "--column", "driver", "--inputs", "DRIVER"], "named twice"),
        (["{}", "--column", "driver", "--log"], "positive"),
        (["{}", "--csv", "{}"], "would overwrite"),
        (["{}", "--wide", "--by", "date"], "without --by"),
        (["--holdout", "25"], "holdout"),
        (["--holdout", "0.999"], "training rows"),
        (["--steps", "0"], "steps must be at least 1"),
        (["--horizon", "0"], "horizon must be at least 1"),
        (["--season", "weekly"], "--season must be periods"),
        (["{}", "--by", "date"], "Choose one with --column"),
        (["{}", "--by", "date", "--column", "driver"], "its own 'Date'"),
        (["{}", "--known", "driver"], "has 0 such row(s)"),
        (["--chart", "fan.doc"], "must end in"),
        (["--csv", "no/folder.csv"], "folder that exists"),
    ],
)
def test_bad_input_gets_one_line(file, capsys, arguments, message):
    assert run(*(argument.format(file) for argument in arguments)) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_a_read_only_output_is_refused_before_the_file_is_read(tmp_path, capsys):
    (tmp_path / "out.csv").touch(0o444)
    assert run("absent.csv", "--csv", str(tmp_path / "out.csv")) == 1
    assert "out.csv: it is read-only" in capsys.readouterr().err


def test_it_says_what_it_read(file, capsys):
    assert run(file, "--column", "driver", "--lags", "1") == 0
    assert capsys.readouterr().out.startswith(
        "Read 'Driver': 100 rows by 'Date' from 2020-01-01 to 2020-04-10, in steps of 1 day, "
        "newest first in the file; left out nothing.\n"
    )


def test_the_flags_that_errors_name_settle_the_file(tmp_path, capsys):
    values = 320 + np.random.default_rng(0).normal(size=80)
    values[[5, 20, 50]] = -99.99
    pd.DataFrame({"id": np.repeat(["a", "b"], 40), "x": values}).to_csv(
        tmp_path / "d.csv", index=False
    )
    common = [str(tmp_path / "d.csv"), "--lags", "1", "--json"]
    assert run(*common) == 1
    assert "--missing=-99.99" in capsys.readouterr().err
    assert run(*common, "--missing", "-99.99") == 1
    assert "--where id=a" in capsys.readouterr().err
    for flags, size in ((["--where", "id=a"], 40), (["--one-series"], 80)):
        assert run(*common, "--missing=-99.99", *flags) == 0
        result = json.loads(capsys.readouterr().out)
        assert result["n_train"] + result["n_test"] == size
        assert result["forecast"][0]["mean"] == pytest.approx(320, abs=2)


def test_a_control_character_in_a_name_leaves_the_chart_well_formed(tmp_path, capsys):
    table = pd.DataFrame({"a\x1b[2J": np.random.default_rng(0).normal(size=40)})
    table.to_csv(tmp_path / "d.csv", index=False)
    assert run(str(tmp_path / "d.csv"), "--lags", "1", "--chart", str(tmp_path / "fan.svg")) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert ElementTree.parse(tmp_path / "fan.svg").getroot().tag.endswith("svg")


@pytest.fixture
def shops():
    """Three shops' weekly patterns, with a lift on the days of a promotion."""
    random, parts = np.random.default_rng(0), []
    for name, size in ("007", 10), ("=1+1", 100), (NAME, 1000):
        promotion = (random.random(77) < 0.2) | (np.arange(77) == 73)
        sales = np.resize([5, 6, 7, 8, 9, 14, 3], 77) + 4 * promotion + random.normal(0, 0.05, 77)
        days = pd.date_range("2024-01-01", periods=77)
        parts.append(pd.DataFrame({"shop": name, "day": days, "sales": size * sales}))
        parts[-1]["promotion"] = promotion
    return pd.concat(parts, ignore_index=True)


def saved(table, folder):
    table.to_csv(folder / "table.csv", index=False)
    return str(folder / "table.csv")


def without_last_week(shops):
    return shops.assign(sales=shops["sales"].where(shops["day"] < "2024-03-11"))


@pytest.mark.parametrize("is_dated", [True, False])
def test_by_forecasts_every_series_as_python_does(shops, tmp_path, capsys, is_dated):
    table = shops[["shop", "day", "sales"] if is_dated else ["shop", "sales"]]
    empty = table[:2].assign(shop="closed", sales=np.nan)
    outputs = ["--csv", str(tmp_path / "out.csv"), "--chart", str(tmp_path / "fan.svg")]
    file = saved(pd.concat([table, empty])[:: -1 if is_dated else 1], tmp_path)
    assert run(file, "--by", "SHOP", "--steps", "3", "--json", *outputs) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert (result["seasons"], result["skipped"]) == ([7], {"closed": "no values"})
    assert "'closed': no values" in err
    written = pd.read_csv(tmp_path / "out.csv", dtype={"shop": str})
    assert list(written) == ["shop", "step", "time", "mean", "lower", "upper", "median"]
    assert set(written["shop"]) == {"007", "'=1+1", NAME}
    assert written["time"][0] == ("2024-03-18" if is_dated else 78)
    expected = mk.Forecaster().forecast_many(table, 3, by="shop")
    np.testing.assert_allclose(sorted(written["mean"]), sorted(expected["mean"]), rtol=1e-6)
    assert ElementTree.parse(tmp_path / "fan.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("flags", [["--by", "shop"], ["--where", "shop=007"]])
def test_known_inputs_come_from_the_last_rows(shops, tmp_path, capsys, flags):
    file = saved(without_last_week(shops), tmp_path)
    assert run(file, "--known", "promotion", "--horizon", "7", "--json", *flags) == 0
    result = json.loads(capsys.readouterr().out)
    actual = shops[shops["day"] >= "2024-03-11"][: 21 if "--by" in flags else 7]
    printed = pd.DataFrame(result["forecast"])
    assert printed["time"].tolist() == actual["day"].astype(str).tolist()
    np.testing.assert_allclose(printed["mean"], actual["sales"], rtol=0.1)
    assert result["mase"]["model"] < 0.3 * result["mase"]["seasonal_naive"]
    assert run(file, "--known", "promotion", "--steps", "8", *flags) == 1
    assert "has 7 such row(s)" in capsys.readouterr().err


def test_wide_forecasts_every_column_with_the_inputs_that_they_share(shops, tmp_path, capsys):
    one = without_last_week(shops)[:77].drop(columns="shop")
    file, chart = saved(one.assign(**{NAME: 3 * one["sales"]}), tmp_path), tmp_path / "fan.svg"
    assert run(file, "--known", "promotion") == 1
    assert "--wide" in capsys.readouterr().err
    assert run(file, "--wide", "--known", "promotion", "--json", "--chart", str(chart)) == 0
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["forecast"])
    assert printed["series"].tolist() == ["sales"] * 7 + [NAME] * 7
    np.testing.assert_allclose(printed["mean"], np.kron([1, 3], shops["sales"][70:77]), rtol=0.1)
    assert ElementTree.parse(chart).getroot().tag.endswith("svg")


def test_the_report_names_the_season_and_the_horizon(shops, tmp_path, capsys):
    file = saved(shops[["shop", "day", "sales"]], tmp_path)
    assert run(file, "--by", "shop", "--season", "7,14", "--horizon", "3") == 0
    out = capsys.readouterr().out
    for words in (
        "231 rows in 3 series",
        "of 7 and 14 steps",
        "3 steps ahead",
        "seasonal naive",
        NAME,
    ):
        assert words in out


def test_a_very_short_series_gets_a_forecast_and_a_note(tmp_path, capsys):
    assert run(saved(pd.DataFrame({"x": [10.5, 12.5, 11.5]}), tmp_path), "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert "little to learn from" in result["warnings"][0]
    assert all(row["lower"] < 11.5 < row["upper"] for row in result["forecast"])


def test_two_spellings_of_one_series_give_a_warning(shops, tmp_path, capsys):
    table = shops[["day", "sales"]].assign(shop=["North"] * 77 + ["NORTH"] * 77 + ["South"] * 77)
    assert run(saved(table, tmp_path), "--by", "shop") == 0
    assert "'NORTH'" in capsys.readouterr().err
