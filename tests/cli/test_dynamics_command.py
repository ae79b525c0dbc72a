import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from jaxmk.cli import main
from tests.dynamics import systems

STEPS = systems.finite_path(systems.ladder(barrier=0.1), 4000)
NAME = "[bold]$x^$"


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["dynamics", *map(str, arguments)])
    return stop.value.code


def counted(paths, lag=1):
    values = systems.slow_eigenvalues(systems.counted_matrix(paths, 6, lag), 3)
    return lag * systems.timescale(values)


@pytest.fixture
def summary(capsys):
    def summary(*arguments):
        assert run(*arguments, "--json") == 0
        result = json.loads(capsys.readouterr().out)
        return result | {"values": [each["value"] for each in result["timescales"]]}

    return summary


@pytest.fixture
def file(tmp_path):
    pd.DataFrame({"time": np.arange(4000) / 2, NAME: STEPS}).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def test_the_report_and_the_chart_show_names_as_text(file, tmp_path, capsys):
    assert run(file, "--chart", tmp_path / "chart.svg") == 0
    out, err = capsys.readouterr()
    assert "warning" not in err.lower()
    slowest = counted([STEPS])[0]
    for text in (NAME, f"{slowest:.4g}", f"{slowest / 2:.4g}", "timescale in 'time'", ": passed"):
        assert text in out
    assert ElementTree.parse(tmp_path / "chart.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(("step", "unit"), [("2h", "hours"), ("MS", None), ("B", None)])
def test_steps_of_the_clock_give_timescales_in_its_units(step, unit, tmp_path, capsys):
    dates = pd.date_range("1800-01-01", periods=len(STEPS), freq=step)
    pd.DataFrame({"date": dates, "x": STEPS}).to_csv(tmp_path / "a.csv", index=False)
    assert run(tmp_path / "a.csv") == 0
    out = capsys.readouterr().out
    assert out.count("timescale in") == (2 if unit else 1)
    assert not unit or (f"in {unit}" in out and f"{2 * counted([STEPS])[0]:.4g}" in out)


def test_json(file, summary):
    result = summary(file, "--lag", 2, "--level", 0.9)
    np.testing.assert_allclose(result["values"], counted([STEPS], 2), rtol=1e-4)
    assert (result["columns"], result["time_step"], result["level"]) == ([NAME], 0.5, 0.9)
    assert result["chapman_kolmogorov"]["lags"] == [4, 8, 16]
    assert all(each["lower"] < each["value"] < each["upper"] for each in result["timescales"])


def test_each_file_and_each_id_is_a_path(tmp_path, summary):
    paths = np.random.default_rng(0).permutation(STEPS.reshape(8, -1))
    np.save(tmp_path / "one.npy", paths[0])
    np.save(tmp_path / "others.npy", paths[1:, :, None])
    table = pd.DataFrame({"id": np.tile(list("abcdefgh"), 500), "x": paths.T.ravel()})
    table.to_csv(tmp_path / "all.csv", index=False)
    for arguments in (tmp_path.glob("*.npy"), [tmp_path / "all.csv", "--by", "id"]):
        result = summary(*arguments)
        assert (result["num_paths"], result["num_frames"]) == (8, 4000)
        np.testing.assert_allclose(result["values"], counted(paths), rtol=1e-4)


def test_a_period_joins_the_turns_of_an_angle(tmp_path, summary):
    turns = np.arange(4000) // 1000
    np.savetxt(tmp_path / "phi.txt", 60 * STEPS + 360 * turns, header="phi")
    result = summary(tmp_path / "phi.txt", "--periodic", "PHI=360")
    assert result["periods"] == {"phi": 360}
    np.testing.assert_allclose(result["values"], counted([STEPS]), rtol=1e-4)


def test_a_hidden_coordinate_needs_a_longer_lag(tmp_path, summary):
    np.save(tmp_path / "x.npy", np.array([0, 1, 2, 0, 1, 3])[STEPS.astype(int)])
    chosen, result = summary(tmp_path / "x.npy"), summary(tmp_path / "x.npy", "--lag", 1)
    assert chosen["lag"] > 1
    assert (chosen["lag_is_chosen"], chosen["chapman_kolmogorov"]["agrees"]) == (True, True)
    assert not result["chapman_kolmogorov"]["agrees"]
    assert "not Markov" in result["warnings"][-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lag", 0], "--lag must be at least 1"),
        (["--lag", 5000], "0 pairs"),
        (["--level", 95], "--level"),
        (["--columns", "nothing"], "nothing"),
        (["--periodic", "360"], "COLUMN=PERIOD"),
        (["--periodic", "phi=360"], "phi"),
        (["--chart", "chart.txt"], ".png"),
    ],
)
def test_bad_arguments_are_named(file, capsys, arguments, message):
    assert run(file, *arguments) != 0
    out, err = capsys.readouterr()
    assert not out
    assert message in " ".join(err.split())
