import io
import json
import sys

import numpy as np
import pytest

from jaxmk.cli import main


@pytest.fixture
def command(tmp_path, capsys):
    def command(text, *arguments, code=0):
        (tmp_path / "chain.csv").write_text(text, "utf-8")
        with pytest.raises(SystemExit) as stop:
            main(["chain", str(tmp_path / "chain.csv"), *arguments])
        captured = capsys.readouterr()
        assert stop.value.code == code, captured.err
        return captured

    return command


def test_a_matrix_with_named_states(command):
    text = ",[b]dry,wet\n[b]dry,0.9,0.1\nwet,0.3,0.7\n"
    report = json.loads(command(text, "--json").out)
    assert (report["states"], report["period"]) == (["[b]dry", "wet"], 1)
    assert report["stationary"] == [pytest.approx([0.75, 0.25])]
    assert report["mixing"]["mixing_time"] == 3
    printed = command(text).out
    assert "[b]dry" in printed
    assert "at most 0.75 * 0.6^n" in printed


def test_a_periodic_chain_has_no_mixing_time(command):
    report = json.loads(command("0,1\n1,0\n", "--json").out)
    assert (report["period"], report["mixing"]["mixing_time"]) == (2, None)
    assert "infinite" in command("0,1\n1,0\n").out


def test_a_reducible_chain_lists_each_law(command):
    assert json.loads(command("1,0\n0,1\n", "--json").out)["stationary"] == [[1, 0], [0, 1]]
    assert "never mixes" in command("1,0\n0,1\n").out


def test_labels_give_an_estimate_with_intervals(command):
    text = "day,sky\n1,dry\n2,dry\n3,wet\n4,dry\n5,wet\n6,wet\n"
    report = json.loads(command(text, "--column", "sky", "--json").out)
    assert report["counts"] == [[1, 2], [1, 1]]
    assert report["stationary"] == [pytest.approx([3 / 7, 4 / 7])]
    assert report["lower"][1][0] == pytest.approx(1 - 0.975**0.5)
    assert "Estimated from 5 transitions" in command(text, "--column", "sky").out


def test_a_label_seen_only_last_is_reported(command):
    captured = command("sky\ndry\ndry\ndry\nwet\n", "--column", "sky")
    assert "Unobserved rows: wet" in captured.out
    assert "warning: Nothing ever follows 'wet'" in captured.err


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("0.5,0.4\n0.5,0.5\n", [], "Row 0 of transition_matrix sums to 0.9"),
        ("sky\ndry\nwet\n", ["--column", "rain"], "rain"),
        ("sky\ndry\nwet\n", [], "--column"),
        ("sky\ndry\nwet\n", ["--column", "sky", "--level", "95"], "--level"),
    ],
)
def test_bad_input_is_one_line(command, text, arguments, message):
    (line,) = command(text, *arguments, code=1).err.splitlines()
    assert message in line


def test_it_says_what_it_read(command):
    text = "# a note\nday,sky,id\n2020-01-05,a,n\n2020-01-03,?,n\n2020-01-01,a,n\n"
    text += "2019-12-30,a,n\n2019-12-30,b,s\n"
    printed = command(text, "--column", "sky", "--where", "id=n", "--missing", "?").out
    assert printed.splitlines()[0] == (
        "Read 'sky': 4 rows by 'day' from 2019-12-30 to 2020-01-05, in steps of 2 days, newest "
        "first in the file, with 1 missing value; left out 1 comment line, 1 row where 'id' is "
        "not 'n'."
    )
    assert (
        "2 states, without names, in per cent"
        in json.loads(command("70,30\n40,60\n", "--json").out)["read"]
    )


def test_control_characters_are_shown_escaped(command):
    captured = command("sky\na\na\nb\x1b[2J\n", "--column", "sky")
    assert "\x1b" not in captured.out + captured.err
    assert r"Unobserved rows: b\x1b[2J" in captured.out


def test_the_whole_report_reaches_a_narrow_encoding(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    command("α,β\n0.9,0.1\n0.3,0.7\n")
    printed = sys.stdout.buffer.getvalue().decode("cp1252")
    assert r"\u03b2" in printed
    assert "Mixing time" in printed


@pytest.mark.parametrize(("size", "has_matrices"), [(600, True), (1100, False)])
def test_many_labels_leave_out_what_is_cubic(command, size, has_matrices):
    # On a closed walk every state is entered as often as it is left, so π is the share of visits.
    laps = np.random.default_rng(0).integers(size // 2, size=(5 * size, 2)) + np.array(
        [0, size // 2]
    )
    path = np.concatenate([np.arange(size).reshape(2, -1).T.ravel(), laps.ravel(), [0]])
    text = "\n".join(["sky", *map(str, path)])
    captured = command(text, "--column", "sky", "--json")
    report = json.loads(captured.out)
    assert "mixing" in report["skipped"]
    assert "--full" in captured.err
    assert (report["period"], report["irreducible"]) == (2, True)
    assert (report["counts"] is not None) == has_matrices
    assert sum(report["transitions"]["count"]) == len(path) - 1
    np.testing.assert_allclose(report["stationary"], [np.bincount(path[1:]) / (len(path) - 1)])
    assert "mixing constants are left out" in command(text, "--column", "sky").out


def test_full_leaves_nothing_out(command, monkeypatch):
    monkeypatch.setattr("jaxmk.chains.summary.MOST_STATES_FOR_MIXING", 1)
    text = "0.9,0.1\n0.3,0.7\n"
    assert json.loads(command(text, "--json").out)["mixing"] is None
    assert json.loads(command(text, "--json", "--full").out)["mixing"]["mixing_time"] == 3
