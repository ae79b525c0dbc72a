import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import jaxmk as mk
from jaxmk.cli import main

NAME = "=[bold]$x^$"


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["identify", *map(str, arguments)])
    return stop.value.code


def record(seed, size):
    u, noise = np.random.default_rng(seed).normal(size=(2, size))
    y = 5 + lfilter([0, 1], [1, -0.5], u) + 0.01 * noise
    return pd.DataFrame({"time": np.arange(size) / 10, "u": u, NAME: y})


def test_a_test_file_is_run_across_a_gap_and_the_saved_chain_is_the_one_scored(tmp_path, capsys):
    record(0, 80).to_csv(tmp_path / "log.csv", index=False)
    test = record(1, 60)
    test.assign(u=test.u.where(test.index != 40)).to_csv(tmp_path / "test.csv", index=False)
    files = {flag: tmp_path / name for flag, name in [("--csv", "run.csv"), ("--chart", "a.svg")]}
    flags = ["--inputs", "u", "--lags", 1, "--save", tmp_path / "chain", "--json"]
    assert (
        run(tmp_path / "log.csv", "--test", tmp_path / "test.csv", *flags, *sum(files.items(), ()))
        == 0
    )
    score, rows = json.loads(capsys.readouterr().out)["test"][NAME], pd.read_csv(files["--csv"])
    assert score["error"] == pytest.approx(np.sqrt(np.mean((rows.run - rows.actual) ** 2)))
    assert score["error"] < 0.02 < 1 < score["mean"]
    assert rows.row.tolist() == [*range(16, 41), *range(44, 61)]
    assert set(rows.output) == {f"'{NAME}"}
    again = mk.load(tmp_path / "chain").free_run(test[NAME][:15], test.u[:40])
    np.testing.assert_allclose(rows.run[:25], again)
    assert ElementTree.parse(files["--chart"]).getroot().tag.endswith("svg")


def test_the_last_part_of_each_record_is_held_out(tmp_path, capsys):
    table = pd.concat([record(k, 50).assign(batch=f"b{k}") for k in range(2)])
    table.to_csv(tmp_path / "log.csv", index=False)
    flags = "--outputs", NAME, "--inputs", "u", "--by", "batch", "--lags", 1
    assert run(tmp_path / "log.csv", *flags, "--csv", tmp_path / "run.csv") == 0
    assert capsys.readouterr().out.count(NAME) == 3
    rows = pd.read_csv(tmp_path / "run.csv")
    assert rows.groupby("record").row.agg(["min", "max"]).to_numpy().tolist() == [[41, 50]] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--inputs", "v"], "'v'"),
        (["--inputs", "u", "--outputs", "u"], "twice"),
        (["--save", "log.csv"], "overwrite"),
        (["--lags", 0], "lags"),
    ],
)
def test_mistakes_name_their_cause(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record(0, 80).to_csv("log.csv", index=False)
    assert run("log.csv", *flags) == 1
    assert message in capsys.readouterr().err
