import io
import json
import sys

import numpy as np
import pytest

import jaxmk as mk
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
        ("0.9,0.1\n0.3,0.7\n", ["--absorbing", "1"], "only with --column"),
        ("sky\ndry\nwet\n", ["--column", "sky", "--absorbing", "hail"], "'hail' is not among"),
        ("id,s\n1,a\n1,b\n", ["--column", "s", "--by", "s"], "named twice"),
        ("id,s\n1,a\n2,b\n", ["--column", "s", "--by", "id"], "Every row has its own 'id'"),
        ("id,s\n1,a\n,b\n1,a\n", ["--column", "s", "--by", "id"], "Line 3 has no 'id'"),
        ("id,s\n1,a\n1,b\n", ["--column", "s", "--by", "id", "--one-series"], "only one flag"),
        ("id,t,s\nx,1,a\nx,2,b\nx,2,a\n", ["--column", "s", "--by", "id"], "Line 4 repeats"),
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
    assert {"mixing", "limits"} <= set(report["skipped"])
    assert "--full" in captured.err
    assert (report["period"], report["irreducible"]) == (2, True)
    assert (report["counts"] is not None) == has_matrices
    assert sum(report["transitions"]["count"]) == len(path) - 1
    np.testing.assert_allclose(report["stationary"], [np.bincount(path[1:]) / (len(path) - 1)])
    assert "mixing constants are left out" in command(text, "--column", "sky").out


def test_full_leaves_nothing_out(command, monkeypatch):
    monkeypatch.setattr("jaxmk.chains.diagnostics.MOST_STATES_FOR_MIXING", 1)
    text = "0.9,0.1\n0.3,0.7\n"
    assert json.loads(command(text, "--json").out)["mixing"] is None
    assert json.loads(command(text, "--json", "--full").out)["mixing"]["mixing_time"] == 3


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


WEAR = ["new", "worn", "scrap"]
MACHINES = table("machine,visit,state", [(m, k + 1, WEAR[k]) for m in "ABCD" for k in range(3)])


def test_no_transition_joins_two_machines(command):
    assert "--by machine" in command(MACHINES, "--column", "state", code=1).err
    flags = "--column", "state", "--by", "machine"
    assert "name it in absorbing= or --absorbing" in command(MACHINES, *flags, code=1).err
    captured = command(MACHINES, *flags, "--absorbing", "scrap", "--json")
    report = json.loads(captured.out)
    assert (report["states"], report["warnings"]) == (["new", "scrap", "worn"], [])
    assert report["counts"] == [[0, 0, 4], [0, 0, 0], [0, 4, 0]]
    assert report["transition_matrix"][1] == [0, 1, 0]
    assert report["absorption"]["mean_steps"] == [2, 0, 1]
    assert [end[1] for end in report["limits"]["transitions"].values()] == [[0, 1, 0]] * 2
    assert "12 rows in 4 sequences, one for each 'machine', by 'visit'" in report["read"]


SPELLINGS = {
    "year": lambda firm, k: 2000 + k,
    "Fiscal Year": lambda firm, k: 2000 + k,
    "wave": lambda firm, k: 5 * k,
    "quarter": lambda firm, k: f"{2000 + k // 4}Q{k % 4 + 1}",
    "as of": lambda firm, k: f"{2000 + k}-12-31",
    "seen": lambda firm, k: f"2020-{k + 1:02}-{firm + 1:02}",  # each on its own day of the month
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("order", ["by firm", "by time", "newest first", "shuffled"])
def test_a_panel_with_gaps_gives_its_counts_in_any_order(command, name, order):
    random = np.random.default_rng(0)
    ratings, is_seen = random.integers(3, size=(20, 9)), random.random((20, 9)) < 0.75
    expected, pairs = np.zeros((3, 3), int), is_seen[:, :-1] & is_seen[:, 1:]
    np.add.at(expected, (ratings[:, :-1][pairs], ratings[:, 1:][pairs]), 1)
    cells = np.argwhere(is_seen)
    keys = {"by firm": cells[:, 0], "by time": cells[:, 1], "newest first": -cells[:, 1]}
    cells = cells[np.argsort(keys.get(order, random.random(len(cells))), kind="stable")]
    rows = [(f"F{i}", SPELLINGS[name](i, k), "ABC"[ratings[i, k]]) for i, k in cells]
    counts, description = read_panel(command, table(f"firm,{name},rating", rows))
    assert counts == expected.tolist()
    assert ("newest first" in description) == (order == "newest first")


def test_a_panel_that_skips_most_years_still_steps_by_a_year(command):
    rows = [(firm, *row) for firm in "xy" for row in zip([0, 1, 3, 4, 6, 8], "ababab", strict=True)]
    counts, description = read_panel(command, table("firm,wave,rating", rows))
    assert counts == [[0, 4], [0, 0]]
    assert "in steps of 1;" in description


def read_panel(command, text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxmk.chains.diagnostics.MOST_STATES_FOR_MIXING", 1)
        report = json.loads(command(text, "--column", "rating", "--by", "firm", "--json").out)
    return report["counts"], " ".join([report["read"], *report["warnings"]])


@pytest.mark.parametrize(
    ("name", "times"), [("days to failure", [9, 5, 1]), ("month", [11, 12, 1])]
)
def test_a_countdown_or_a_month_does_not_reorder_a_panel(command, name, times):
    rows = [(firm, *row) for firm in "xyz" for row in zip(times, "abb", strict=True)]
    counts, notes = read_panel(command, table(f"firm,{name},rating", rows))
    assert counts == [[0, 3], [0, 3]]
    assert ("does not put the rows in order" in notes) == (name == "month")


def test_two_spellings_of_one_firm_are_reported(command):
    _, notes = read_panel(command, "firm,rating\nAcme,a\nAcme,b\nACME,a\nACME,b\n")
    assert "'ACME' and 'Acme' count as different series" in notes


def test_each_absorbing_state_has_its_own_probabilities(command):
    text = ",A,D,W\nA,0.7,0.1,0.2\nD,0,1,0\nW,0,0,1\n"
    absorption = json.loads(command(text, "--json").out)["absorption"]
    gone = 1 - 0.7 ** np.array(absorption["steps"])
    np.testing.assert_allclose(absorption["probability"][0], gone)
    by_state = np.array(absorption["probability_by_state"])[:, 0]
    np.testing.assert_allclose(by_state, [gone / 3, 2 * gone / 3])
    assert absorption["mean_steps"] == pytest.approx([1 / 0.3, 0, 0])
    assert f"{(1 - 0.7**10) / 3:.4f}" in command(text).out


def test_a_sequence_gets_limits_that_are_rounded_outward(command):
    # Runs of geometric lengths, with 1,000 of one label and 400 of the other.
    random = np.random.default_rng(0)
    cuts = [np.sort(random.permutation(total - 1)[:99] + 1) for total in (1000, 400)]
    runs = zip(np.diff(np.r_[0, cuts[0], 1000]), np.diff(np.r_[0, cuts[1], 400]), strict=True)
    text = "\n".join(["sky", *"".join(dry * "a" + wet * "b" for dry, wet in runs), "a"])
    report = json.loads(command(text, "--column", "sky", "--json").out)
    limits = report["limits"]
    assert report["counts"] == [[900, 100], [100, 300]]
    assert limits["transitions"]["lower"][0][1] == pytest.approx(0.0662109, rel=1e-5)
    assert limits["stationary"]["upper"][0] == pytest.approx(0.837011, rel=1e-5)
    assert (limits["mixing_time"], limits["cut_short"]) == (6, False)
    printed = command(text, "--column", "sky").out
    for part in "0.0662 to 0.1424", "0.5479 to 0.8371", "Upper limit of the mixing time: 6":
        assert part in printed
    loose = json.loads(command(text, "--column", "sky", "--level", "0.5", "--json").out)["limits"]
    expected = mk.inference.chain_limits(report["counts"], failure_probability=0.5)
    np.testing.assert_allclose(loose["stationary"]["lower"], expected.stationary.lower)


def test_limits_say_when_they_stop_early(command, monkeypatch):
    monkeypatch.setattr("jaxmk.inference.finite_chains._QUICK_WORK", 8)
    text = "\n".join(["sky", *"aaababbb" * 8])
    assert "stop early" in command(text, "--column", "sky").out
    assert "stop early" not in command(text, "--column", "sky", "--full").out


def test_labels_with_memory_get_no_limits(command):
    random = np.random.default_rng(1)
    seen = (np.cumsum(random.random(3000) < 0.003) + (random.random(3000) < 0.1)) % 2
    text = table("sky", [[["dry", "wet"][each]] for each in seen])
    report = json.loads(command(text, "--column", "sky", "--json").out)
    assert (report["has_memory"], report["limits"], report["skipped"]) == (True, None, [])
    assert "not a Markov chain" in report["warnings"][0]
