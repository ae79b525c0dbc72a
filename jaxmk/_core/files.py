"""Writing files so that a crash leaves the old contents or the new, never a mixture."""

import io
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    It keeps the permissions of the file that it replaces. A pipe or a device is written into.
    """
    old = os.stat(path) if os.path.exists(path) else None
    if old is not None and (not stat.S_ISREG(old.st_mode) or _is_own_output(old)):
        buffer = io.BytesIO()
        yield buffer
        with open(path, "ab") as stream:
            stream.write(buffer.getbuffer())
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    # The draft of a private file must not be readable either.
    mode = 0o666 if old is None else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            _inherit(draft, old)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_own_output(status: os.stat_result) -> bool:
    """Whether standard output goes to this file, which /dev/stdout then names."""
    with suppress(OSError):
        return os.path.samestat(status, os.fstat(1))
    return False


def _inherit(draft: Path, old: os.stat_result) -> None:
    # Only root may give a file away, but anyone may choose among their own groups.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(draft, owner, group)
    draft.chmod(stat.S_IMODE(old.st_mode))
