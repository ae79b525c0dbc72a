"""Refusing a problem that would not fit, before the system kills the process for trying."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from .platforms import default_devices

_ALWAYS_FITS = 2**26


def free_bytes(on_host: bool = False) -> int:
    """The memory left on the default device, within the limits of a container or a job.

    `on_host` asks for the host's instead, where NumPy and SciPy work.
    """
    if not on_host and "bytes_limit" in (usage := default_devices()[0].memory_stats() or {}):
        return usage["bytes_limit"] - usage["bytes_in_use"]
    return min([psutil.virtual_memory().available, *room_in_groups()])


def fits_in_memory(num_bytes: float, on_host: bool = False) -> bool:
    """Whether so many bytes can be allocated with a margin to spare."""
    return num_bytes <= _ALWAYS_FITS or num_bytes <= 0.8 * free_bytes(on_host)


def fits_on_host(num_bytes: float) -> bool:
    """Whether NumPy or SciPy can allocate so many bytes with a margin to spare."""
    return fits_in_memory(num_bytes, on_host=True)


def require_memory(num_bytes: float, task: str, remedy: str, on_host: bool = False) -> None:
    """Raise `ValueError` unless so many bytes fit."""
    if not fits_in_memory(num_bytes, on_host):
        raise ValueError(
            f"{task} needs about {num_bytes / 1e9:,.1f} GB, too much for the "
            f"{free_bytes(on_host) / 1e9:,.1f} GB that are free. {remedy}"
        )


# By file system: the files of the limit and the use, and the prefix of totals in memory.stat.
_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def room_in_groups(process: Path = Path("/proc/self")) -> list[int]:
    """The bytes left under the limit of the process's group, and of each group above it."""
    room = []
    for folder, kind in _groups(process):
        limit, use, prefix = _FILES[kind]
        with suppress(OSError, ValueError):  # no such file, or "max"
            left = int((folder / limit).read_text()) - int((folder / use).read_text())
            room.append(max(0, left + _file_cache(folder, prefix)))
    return room


def _lines(file: Path) -> list[str]:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape").splitlines()
    return []


def _file_cache(folder: Path, prefix: str) -> int:
    """It counts as use, but the kernel gives it up before it kills anything."""
    counters = dict(line.split() for line in _lines(folder / "memory.stat"))
    return sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _groups(process: Path) -> Iterator[tuple[Path, str]]:
    own = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, (root, point) = system.split()[0], mount.split()[3:5]
        if kind in own:
            # A container's mount may start at its own group, or hide where that lies.
            is_inside = own[kind].is_relative_to(root)
            below = own[kind].relative_to(root) if is_inside else PurePosixPath()
            yield from ((Path(point, part), kind) for part in (below, *below.parents))
