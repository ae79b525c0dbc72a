import re

import numpy as np
import pandas as pd
import pytest

import jaxmk as mk
from jaxmk.cli import main


def test_the_default_study_agrees_with_theory(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["study", "--seeds", "48", "--out", str(tmp_path)])
    assert re.search(r"KernelRidge +10,000 +0.00\d+ .* band", capsys.readouterr().out)
    runs, summary = (pd.read_csv(tmp_path / name) for name in ("results.csv", "summary.csv"))
    assert len(runs) == 2 * 2 * 5 * 48
    assert (runs["status"] == "OK").all()
    assert (runs["excess_risk"] < runs["band"]).all()

    sgd = mk.studies.read_config().learners["KernelSGD"]
    exact = mk.theory.expected_error(sgd, mk.catalog.FiveState(), 10_000, sampling="diagonal")
    online = summary.query("learner == 'KernelSGD' and sampling == 'diagonal'")
    np.testing.assert_allclose(online["mean"], exact.excess_risk[online["num_samples"].values], 0.3)
    assert (online["mean"] < online["bound"]).all()
    assert np.isfinite(online["bound"]).all()
    assert np.isinf(
        summary.query("learner == 'KernelSGD' and sampling == 'trajectory'").bound
    ).all()

    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Violated: the samples are independent" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert (tmp_path / "learning-curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.toml"], "no configuration file absent.toml"),
        (["--seeds", "0"], "seeds must be at least 1"),
        (["--seeds", "10000000000"], "at most 1,000,000"),
        (["--cpu-devices", "1000000"], "at most 1,024"),
        (["--num-hosts", "2"], "give all three"),
        (["--coordinator", "127.0.0.1", "--num-hosts", "2", "--host-index", "0"], "HOST:PORT"),
    ],
)
def test_bad_input_is_one_line(arguments, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["study", *arguments, "--out", str(tmp_path / "out")])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


AXIS = list(range(1, 1001))
RIDGE = 'chains = "Halving"\n[[learners]]\ntype = "KernelRidge"\n'


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        (
            f"{RIDGE}regularization = {AXIS}\n"
            f'kernel = {{type = "Polynomial", degree = {AXIS}, offset = {AXIS}}}',
            "10,000",
        ),
        (f'sample_sizes = [10_000_000_000]\n{RIDGE}kernel = "Gaussian"', "100,000,000"),
        (f'seeds = 1_000_000\nsample_sizes = {AXIS}\n{RIDGE}kernel = "Gaussian"', "50,000,000"),
    ],
    ids=["grid", "samples", "results"],
)
def test_too_large_a_study_is_refused_with_the_limit(config, limit, tmp_path, capsys):
    (tmp_path / "study.toml").write_text(config)
    with pytest.raises(SystemExit, match="1"):
        main(["study", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")])
    assert re.search(f"(limit of|at most) {limit}[,.] ", capsys.readouterr().err)


def test_control_characters_in_names_are_shown_escaped(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(
        'seeds = 2\nsample_sizes = [20]\nbounds = false\n[[chains]]\ntype = "Halving"\n'
        'name = "a\\u001b[2J<b>"\n[[learners]]\ntype = "KernelSGD"\nkernel = "Gaussian"\n'
        'solver = "Exact"\nname = "b\\u009b"\n'
    )
    with pytest.raises(SystemExit, match="0"):
        main(["study", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")])
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    for text in (capsys.readouterr().out, page):
        assert not {"\x1b", "\x9b"} & set(text)
        assert r"a\x1b[2J" in text
    assert "<b>" not in page
