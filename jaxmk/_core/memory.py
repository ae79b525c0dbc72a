"""Refusing a problem that would not fit, before the system kills the process for trying."""

import jax
import psutil

from .cgroups import room_in_groups

_ALWAYS_FITS = 2**26


def free_bytes() -> int:
    """The memory left on the default device, within the limits of a container or a job."""
    device = jax.local_devices()[0].memory_stats()
    if device and "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    return min([psutil.virtual_memory().available, *room_in_groups()])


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
