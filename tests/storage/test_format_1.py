"""Files that jaxmk 0.1.0 wrote, and what it did with their objects. Neither is written again."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import jaxmk as mk
from tests.storage.cases import CASES
from tests.storage.records import assert_as_recorded, read_records

STORED = Path(__file__).with_name("format_1")
EXPECTED = read_records(STORED / "expected.npz")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_file_opens_and_does_what_it_did(name, tmp_path):
    case = CASES[name]
    with zipfile.ZipFile(STORED / "cases.zip") as archive:
        file = archive.extract(f"{name}.jaxmk", tmp_path)
    loaded = mk.load(file, like=case.like())
    assert_as_recorded(case.observed(loaded), EXPECTED[name], case.tolerance)


def test_the_files_hold_every_type_of_the_format():
    types = set()
    with zipfile.ZipFile(STORED / "cases.zip") as archive:
        assert archive.namelist() == [f"{name}.jaxmk" for name in EXPECTED]
        for name in archive.namelist():
            text = np.load(io.BytesIO(archive.read(name)))["jaxmk_manifest"].tobytes()
            assert json.loads(text)["format"] == 1
            json.loads(text, object_hook=lambda node: types.add(node.get("type")))
    listed = {line.partition(":")[0] for line in (STORED / "fields.txt").read_text().splitlines()}
    # No public call gave an object that held one of these two.
    assert listed - types == {"kernels.EntryKernel", "learners.Model"}
