"""Writing files so that a crash leaves the old contents or the new, never a mixture."""

import io
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise `OSError` unless `atomic_write` may write to `path`."""
    target = Path(path).resolve()
    if target.is_dir() or not (_is_stream(path) or target.parent.is_dir()):
        raise FileNotFoundError(f"Cannot write {path}: name a file in a folder that exists.")
    # A rename needs only the folder's permission, and so would replace a read-only file.
    for what, place in () if _is_stream(path) else (("its folder", target.parent), ("it", target)):
        if place.exists() and not _is_writable(place):
            raise PermissionError(f"Cannot write {path}: {what} is read-only. Choose another.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    It keeps the permissions of the file that it replaces, and refuses to replace one that is
    read-only. A pipe or a device is written into.
    """
    require_writable(path)
    if _is_stream(path):
        buffer = io.BytesIO()
        yield buffer
        with open(path, "ab") as stream:
            stream.write(buffer.getbuffer())
        return
    target = Path(path).resolve()
    old = target.stat() if target.exists() else None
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
    except OSError as error:  # such as a full disk. The user knows nothing of the draft.
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def _is_writable(place: Path) -> bool:
    """Whether this user may write there. Root may anywhere, but is held to the file's mode too."""
    may_write = os.access(place, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
    # Windows marks ordinary folders, such as Documents, as read-only.
    return may_write and bool(place.stat().st_mode & 0o222 or (os.name == "nt" and place.is_dir()))


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device, or the file that standard output goes to."""
    with suppress(OSError):
        status = os.stat(path)
        return not stat.S_ISREG(status.st_mode) or os.path.samestat(status, os.fstat(1))
    return False


def _inherit(draft: Path, old: os.stat_result) -> None:
    # Only root may give a file away, but anyone may choose among their own groups.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(draft, owner, group)
    draft.chmod(stat.S_IMODE(old.st_mode))
