"""Refusing a problem that would not fit, before the system kills the process for trying."""

from pathlib import Path

import jax
import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_FITS = 2**26


def free_bytes() -> int:
    """The memory left on the default device, within the limit of a container if there is one."""
    device = jax.local_devices()[0].memory_stats()
    if device and "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    used = psutil.Process().memory_info().rss
    room = [int(limit) - used for limit in limits if limit.isdigit()]
    return min([psutil.virtual_memory().available, *room])


def fits_in_memory(num_bytes: float) -> bool:
    """Whether so many bytes can be allocated with a margin to spare."""
    return num_bytes <= _ALWAYS_FITS or num_bytes <= 0.8 * free_bytes()


def require_memory(num_bytes: float, task: str, remedy: str) -> None:
    """Raise `ValueError` unless so many bytes fit."""
    if not fits_in_memory(num_bytes):
        raise ValueError(
            f"{task} needs about {num_bytes / 1e9:,.1f} GB, too much for the "
            f"{free_bytes() / 1e9:,.1f} GB that are free. {remedy}"
        )
