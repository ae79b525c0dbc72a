"""The output folder: what it belongs to, and the chunks that are finished."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .._core.files import atomic_write
from .description import first_difference

RECORD, CHUNKS = "study.json", "chunks"
RESULTS, SUMMARY, BOUNDS = "results.csv", "summary.csv", "bounds.csv"
FIGURE, REPORT = "learning-curves.png", "report.html"

Arrays = dict[str, np.ndarray]


def pack(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(data: bytes) -> Arrays:
    with np.load(io.BytesIO(data)) as archive:
        return dict(archive)


class Folder:
    """A folder that is new, or holds this very study. Any other is refused and left as it is."""

    def __init__(self, path: str | os.PathLike[str], record: dict[str, Any]) -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{path} is a file, so it cannot be the output folder.")
        if (self.path / RECORD).exists():
            self._require_same(record)
        else:
            self._require_unused()
            self.path.mkdir(parents=True, exist_ok=True)
            self.write(RECORD, json.dumps(record, indent=2, ensure_ascii=False).encode())
        (self.path / CHUNKS).mkdir(exist_ok=True)

    def _require_unused(self) -> None:
        for name in (CHUNKS, RESULTS, SUMMARY, BOUNDS, FIGURE, REPORT):
            if (self.path / name).exists():
                raise self._refusal(f"already has {name}, of no study that is on record there")

    def _require_same(self, record: dict[str, Any]) -> None:
        try:
            old = json.loads((self.path / RECORD).read_bytes())
            before = _identity(old)
        except (ValueError, KeyError, TypeError):
            raise self._refusal(f"has a {RECORD} that is not the record of a study") from None
        if difference := first_difference(before, _identity(record)):
            raise self._refusal(f"holds a different study ({difference})")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} {reason}. Choose another output folder, or remove this one."
        )

    def write(self, name: str, data: bytes) -> None:
        with atomic_write(self.path / name) as file:
            file.write(data)

    def save_chunk(self, arrays: Arrays) -> None:
        seeds = arrays["seeds"]
        self.write(f"{CHUNKS}/{arrays['cell']}-{seeds[0]}-{seeds[-1]}.npz", pack(arrays))

    def chunks(self) -> list[Arrays]:
        found = []
        for file in sorted((self.path / CHUNKS).glob("[0-9]*.npz")):
            try:
                found.append(unpack(file.read_bytes()))
            except (ValueError, EOFError, zipfile.BadZipFile):
                raise ValueError(f"{file} is damaged. Remove it, and it is run again.") from None
        return found


def _identity(record: dict[str, Any]) -> dict[str, Any]:
    """Another version of either library may draw other numbers, which must not be mixed in."""
    return {f"the version of {name}": record["versions"][name] for name in ("jaxmk", "jax")} | {
        **record["configuration"]
    }
