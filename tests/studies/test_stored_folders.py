"""Folders that earlier releases left half finished. They are never written again.

`format_1` itself holds two of the three seeds of `STUDY`, and the folders in it and in
`format_2` are of `STUDIES`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxmk as mk
from jaxmk.studies import Source, Study, run
from tests.storage.records import assert_as_recorded, read_records
from tests.studies.cases import STUDIES, observe

STORED = Path(__file__).with_name("format_1")
RIDGE = mk.KernelRidge(mk.kernels.Linear(1.0), 0.01, solver=mk.solvers.LowRank(4))
CHAINS = {"bilinear": Source(mk.catalog.Bilinear(), start=1.0)}
STUDY = Study(CHAINS, {"ridge": RIDGE}, sample_sizes=(20, 60), seeds=3, bounds=False)


def copy_with(folder, **changes):
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    record = json.loads((folder / "study.json").read_text())
    (folder / "study.json").write_text(json.dumps(record | changes))


def test_a_folder_of_an_earlier_release_resumes_and_says_so(tmp_path):
    copy_with(tmp_path, versions={"jaxmk": "0.0.1", "jax": "0.10.2"})
    stored = np.load(STORED / "chunks" / "0-0-1.npz")["excess_risk"][0]
    with pytest.warns(UserWarning, match=r"begun with jaxmk 0\.0\.1"):
        results = run(STUDY, tmp_path)
    risks = results.runs.pivot(index="seed", columns="num_samples", values="excess_risk")
    np.testing.assert_array_equal(risks.loc[:1], stored)
    np.testing.assert_allclose(results.runs["excess_risk"], run(STUDY).runs["excess_risk"], 1e-9)
    assert results.record["resumed_with"][0]["jaxmk"] == mk.__version__
    assert "Resumed with" in (tmp_path / "report.html").read_text("utf-8")


def test_a_newer_format_is_refused(tmp_path):
    copy_with(tmp_path, format=3)
    with pytest.raises(ValueError, match="format 3, which needs a newer jaxmk"):
        run(STUDY, tmp_path)


@pytest.mark.filterwarnings("ignore:.*was begun with jaxmk")
@pytest.mark.parametrize(
    ("number", "name"), [(1, "own_functions"), (1, "default_learners"), (2, "every_solver")]
)
def test_a_half_finished_study_resumes_to_the_numbers_of_its_release(number, name, tmp_path):
    stored = STORED.with_name(f"format_{number}")
    shutil.copytree(stored / name, tmp_path, dirs_exist_ok=True)
    shares = []
    results = run(STUDIES[name](), tmp_path, progress=lambda done, of: shares.append(done / of))
    assert (shares[0], shares[-1]) == (0.5, 1)
    assert_as_recorded(observe(results), read_records(stored / "expected.npz")[name], 1e-8)
    for chunk in (stored / name / "chunks").iterdir():
        assert (tmp_path / "chunks" / chunk.name).read_bytes() == chunk.read_bytes()
