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
    np.testing.assert_allclose(printed[["mean", "lower", "upper"]], expected)


def test_table_csv_and_chart(file, tmp_path, capsys):
    outputs = ["--csv", str(tmp_path / "out.csv"), "--chart", str(tmp_path / "fan.png")]
    assert run(file, "--inputs", "driver", "--lags", "1", "--holdout", "0.14", *outputs) == 0
    out, err = capsys.readouterr()
    assert NAME in out
    assert "last 14 are held out" in out
    assert "but for 1 at a break" in out
    assert err.count("1 absent time") == 1
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["step", "time", "mean", "lower", "upper"]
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
        (["--holdout", "25"], "holdout"),
        (["--holdout", "0.999"], "training rows"),
        (["--steps", "0"], "steps must be at least 1"),
        (["--chart", "fan.doc"], "must end in"),
        (["--csv", "no/folder.csv"], "folder that exists"),
    ],
)
def test_bad_input_gets_one_line(file, capsys, arguments, message):
    assert run(*(argument.format(file) for argument in arguments)) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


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
