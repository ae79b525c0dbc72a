"""Format 2 holds all that format 1 did, stays as it is, and is documented.

`format_2/cases.zip` has the objects of format 1's cases saved again, and newer models with
their answers. `added_cases.py` names the other folders. None is written again.
"""

import io
import json
import re
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmk as mk
from jaxmk.storage.schema import KINDS
from tests.storage import added_cases
from tests.storage.cases import CASES, queries
from tests.storage.records import assert_as_recorded, read_records

HERE = Path(__file__).parent
NEWER = ["nystrom_ridge", "nystrom_rls", "nystrom_sgd"]
# These are built by fitting, which is slow, and hold no kind of record that the others lack.
QUICK = [
    name
    for name in CASES
    if not re.search("without_expansion|like_a_model|moments_own|^expect", name)
]


def extracted(number, name, folder):
    with zipfile.ZipFile(HERE / f"format_{number}" / "cases.zip") as archive:
        return archive.extract(name, folder / str(number))


def assert_same(first, second):
    (leaves, structure), (others, other_structure) = map(jax.tree.flatten, (first, second))
    assert structure == other_structure
    for leaf, other in zip(leaves, others, strict=True):
        assert type(leaf) is type(other)
        np.testing.assert_array_equal(leaf, other, strict=True)


@pytest.mark.parametrize("name", QUICK)
def test_an_object_of_format_1_is_the_same_from_a_stored_and_a_new_file(name, tmp_path):
    like = CASES[name].like()
    old, stored = (mk.load(extracted(n, f"{name}.jaxmk", tmp_path), like=like) for n in (1, 2))
    mk.save(tmp_path / "new", old)
    assert_same(stored, old)
    assert_same(mk.load(tmp_path / "new", like=like), old)


@pytest.mark.parametrize("name", NEWER)
def test_a_stored_model_predicts_as_it_did(name, tmp_path):
    model = mk.load(extracted(2, f"{name}.jaxmk", tmp_path))
    expected = np.load(extracted(2, f"{name}.npy", tmp_path))
    np.testing.assert_allclose([*model.predict(queries()), model.sampling_error], expected, 1e-9)


@pytest.mark.parametrize(
    ("place", "name"), [(at, name) for at, named in added_cases.FIXTURES.items() for name in named]
)
def test_an_added_kind_opens_and_does_what_it_did(place, name, tmp_path):
    case, folder = added_cases.FIXTURES[place][name], HERE / place
    with zipfile.ZipFile(folder / "cases.zip") as archive:
        loaded = mk.load(archive.extract(f"{name}.jaxmk", tmp_path), like=case.like())
    expected = read_records(folder / "expected.npz")[name]
    assert_as_recorded(case.observed(loaded), expected, case.tolerance)


def transfer_answers(model):
    x = np.c_[np.linspace(-170, 170, 5), np.linspace(-1, 1, 5)]
    times = model.passage_time(lambda states: states[:, 1] > 1)(x)
    return np.concatenate([*model.timescales(), model.eigenfunctions(x).ravel(), times])


@pytest.mark.parametrize("name", ["transfer_chosen", "transfer_given"])
def test_a_stored_transfer_model_answers_as_it_did(name, tmp_path):
    model = mk.load(extracted(2, f"{name}.jaxmk", tmp_path))
    expected = np.load(extracted(2, f"{name}.npy", tmp_path))
    np.testing.assert_allclose(transfer_answers(model), expected, 1e-6)


def test_a_stored_transfer_operator_keeps_its_settings(tmp_path):
    settings = {"num_modes": 2, "rank": 8, "periods": {0: 360.0}, "seed": 3}
    expected = mk.TransferOperator(mk.kernels.Gaussian(1.0), 2, **settings)
    assert mk.load(extracted(2, "transfer_operator.jaxmk", tmp_path)) == expected


def test_a_stored_direct_forecaster_forecasts_as_it_did(tmp_path):
    fitted = mk.load(extracted(2, "direct_forecaster.jaxmk", tmp_path))
    expected = np.load(extracted(2, "direct_forecaster.npy", tmp_path))
    forecast = fitted.forecast(10, known=np.arange(10) % 2)
    np.testing.assert_allclose(forecast.to_frame(), expected[:, [0, 1, 2, 0]])


def test_every_kind_is_in_a_stored_file():
    types = set()
    for file in HERE.glob("format_[2-9]/**/*.zip"):
        with zipfile.ZipFile(file) as archive:
            for name in filter(lambda name: name.endswith(".jaxmk"), archive.namelist()):
                text = np.load(io.BytesIO(archive.read(name)))["jaxmk_manifest"].tobytes()
                json.loads(text, object_hook=lambda node: types.add(node.get("type")))
    assert set(KINDS) - types == set()


def test_the_manual_lists_every_kind_and_entry():
    manual = set(
        re.findall("`([^`]+)`", (HERE.parents[1] / "docs" / "format.md").read_text("utf-8"))
    )
    assert {word for name, kind in KINDS.items() for word in (name, *kind.entries)} <= manual
