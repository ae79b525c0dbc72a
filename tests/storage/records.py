"""What an object was seen to do: as plain data, in a file, and beside what it does now."""

import json

import numpy as np
from numpy.testing import assert_allclose


def plain(value):
    """Text and None as they are, and numbers with their type and shape."""
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return json.dumps(array.tolist(), ensure_ascii=False)
    kind = array.dtype.name if array.dtype.kind == "f" else "whole"
    return {"type": kind, "shape": list(array.shape), "values": array.ravel().tolist()}


def write_records(file, records):
    """One compressed entry for each name, which holds its observations as JSON."""
    texts = {
        name: json.dumps({key: plain(value) for key, value in seen.items()})
        for name, seen in records.items()
    }
    entries = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
    np.savez_compressed(file, **entries)


def read_records(file):
    with np.load(file) as archive:
        return {name: json.loads(archive[name].tobytes()) for name in archive}


def assert_as_recorded(seen, record, tolerance):
    """Everything on record is seen again. Floats may be off by `tolerance` · (1 + their size)."""
    assert record
    for key, expected in record.items():
        assert key in seen, f"{key} is on record, but was not observed"
        found = plain(seen[key])
        if isinstance(expected, dict) and isinstance(found, dict) and expected["type"] != "whole":
            assert (found["type"], found["shape"]) == (expected["type"], expected["shape"]), key
            assert_allclose(found["values"], expected["values"], tolerance, tolerance, err_msg=key)
        else:
            assert found == expected, f"{key} was {expected}, and is now {found}"
