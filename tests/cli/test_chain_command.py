import json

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
