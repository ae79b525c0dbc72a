"""The memory that Linux control groups leave to this process, as containers and SLURM set them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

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
