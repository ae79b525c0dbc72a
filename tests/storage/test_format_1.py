"""Files that jaxmk 0.1.0 wrote, and what it did with their objects. Neither is written again."""

import io
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmk as mk
from tests.storage.cases import CASES, observe_forecast, queries
from tests.storage.records import assert_as_recorded, read_records

STORED = Path(__file__).with_name("format_1")
EXPECTED = read_records(STORED / "expected.npz")


# Every fitted object predicts again. One of each stored kind also does all else that is on record.
FITTED = ("ridge_", "coupled_", "rls_", "sgd_", "own_", "batch_", "forecaster_", "moments_")
IN_FULL = {
    "ridge_exact",
    "ridge_low_rank",
    "ridge_low_rank_coarse",
    "ridge_iterative",
    "ridge_auto_iterative",
    "coupled_separable",
    "rls_exact_forgetting",
    "rls_low_rank_forgetting",
    "sgd_averaged",
    "sgd_low_rank",
    "forecaster_default",
    "forecaster_settings",
    "forecaster_gaps",
    "moments_ridge",
}


def predictions(name, fitted):
    if name.startswith("forecaster"):
        return observe_forecast(fitted)
    if name.startswith("moments"):
        return {"mean": fitted.mean(queries())}
    if name.startswith("batch"):
        return {"predict": jax.jit(jax.vmap(lambda model: model.predict(queries())))(fitted)}
    return {"predict": fitted.predict(queries(fitted.input_shape))}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_file_opens_and_does_what_it_did(name, tmp_path):
    case, record = CASES[name], EXPECTED[name]
    with zipfile.ZipFile(STORED / "cases.zip") as archive:
        file = archive.extract(f"{name}.jaxmk", tmp_path)
    loaded = mk.load(file, like=case.like())
    if name.startswith(FITTED) and name not in IN_FULL:
        seen = predictions(name, loaded)
        record = {key: record[key] for key in seen}
    else:
        seen = case.observed(loaded)
    assert_as_recorded(seen, record, case.tolerance)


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
