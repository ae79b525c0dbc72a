"""The output folder: what it belongs to, and the chunks that are finished."""

import hashlib
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .._core import atomic_write, warn
from .description import first_difference

FORMAT_VERSION = 2
RECORD, CHUNKS = "study.json", "chunks"
RESULTS, SUMMARY, BOUNDS = "results.csv", "summary.csv", "bounds.csv"
FROM_DATA, FIGURE, REPORT = "from-data.csv", "learning-curves.png", "report.html"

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
        is_on_record = (self.path / RECORD).exists()
        if not is_on_record:
            self._require_unused()
        stored = self._stored_record(record) if is_on_record else None
        self.record: dict[str, Any] = stored or {"format": FORMAT_VERSION} | record
        self._identity = _identity(self.record)
        (self.path / CHUNKS).mkdir(parents=True, exist_ok=True)
        if stored is None:
            self._write_record(self.record)

    def _require_unused(self) -> None:
        for name in (CHUNKS, RESULTS, SUMMARY, BOUNDS, FROM_DATA, FIGURE, REPORT):
            if (self.path / name).exists():
                raise self._refusal(f"already has {name}, of no study that is on record there")

    def _stored_record(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """The folder's own record if it is of the same study, or None if that did not get going."""
        try:
            stored = json.loads((self.path / RECORD).read_bytes())
            is_newer = stored["format"] > FORMAT_VERSION
            if not is_newer:
                ignored = {} if _has_comparable_digests(stored, record) else {"functions": None}
                before, now = stored["configuration"] | ignored, record["configuration"] | ignored
        except (ValueError, KeyError, TypeError):
            raise self._refusal(f"has a {RECORD} that is not the record of a study") from None
        if is_newer:
            raise self._refusal(f"has format {stored['format']}, which needs a newer jaxmk")
        if difference := first_difference(before, now):
            if not self._chunk_files() and not (self.path / RESULTS).exists():
                return None
            raise self._refusal(f"holds a different study ({difference})")
        return stored

    def note_versions(self, record: dict[str, Any], is_finished: bool) -> None:
        """Say so if other libraries began this study, and record those that go on with it."""
        if _libraries(self.record) == _libraries(record):
            return
        notice = f"{self.path} was begun with {_libraries(self.record)}"
        has_functions = record["configuration"]["functions"]
        if has_functions and not _has_comparable_digests(self.record, record):
            notice += ", so it cannot be checked that your own functions are still the same"
        warn(f"{notice}. Its finished runs are kept as they are.")
        later = self.record.get("resumed_with", [])
        if not is_finished and record["versions"] not in later:
            self._write_record(self.record | {"resumed_with": [*later, record["versions"]]})

    def _write_record(self, record: dict[str, Any]) -> None:
        self.record = record
        with atomic_write(self.path / RECORD) as file:
            file.write(json.dumps(record, indent=2, ensure_ascii=False).encode())

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} {reason}. Choose another output folder, or remove this one."
        )

    def write(self, name: str, data: bytes) -> None:
        try:
            is_ours = _identity(json.loads((self.path / RECORD).read_bytes())) == self._identity
        except (OSError, ValueError, KeyError, TypeError):
            is_ours = False
        if not is_ours:
            raise ValueError(
                f"{self.path} was removed or given to another study while this one ran, so it has "
                "stopped. Run it again with an output folder of its own."
            )
        with atomic_write(self.path / name) as file:
            file.write(data)

    def save_chunk(self, arrays: Arrays) -> None:
        seeds = arrays["seeds"]
        self.write(
            f"{CHUNKS}/{arrays['cell']}-{seeds[0]}-{seeds[-1]}.npz",
            pack(arrays | {"study": np.array(self._identity)}),
        )

    def _chunk_files(self) -> list[Path]:
        return sorted((self.path / CHUNKS).glob("[0-9]*.npz"))

    def chunks(self) -> list[Arrays]:
        found = []
        for file in self._chunk_files():
            try:
                found.append(unpack(file.read_bytes()))
            except (ValueError, EOFError, zipfile.BadZipFile):
                raise ValueError(f"{file} is damaged. Remove it, and it is run again.") from None
        # A chunk of format 1 does not name its study.
        return [chunk for chunk in found if chunk.get("study", self._identity) == self._identity]


def _identity(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record["configuration"]).encode()).hexdigest()[:16]


def _has_comparable_digests(stored: dict[str, Any], record: dict[str, Any]) -> bool:
    """A function's digest changes with the JAX that traces it. In format 1 it covered jaxmk too."""
    return stored["format"] > 1 and stored["versions"]["jax"] == record["versions"]["jax"]


def _libraries(record: dict[str, Any]) -> str:
    return f"jaxmk {record['versions']['jaxmk']} and JAX {record['versions']['jax']}"
