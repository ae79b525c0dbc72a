"""The choices that depend on the kind of device."""

from typing import NamedTuple

import jax


class Platform(NamedTuple):
    """How to compute on one kind of device. Every setting gives the same numbers, up to rounding.

    Attributes:
        tile_rows: With `tile_columns`, a tile of kernel values that stays in a CPU's cache, or
            fills a GPU.
        refines: Whether a large float64 system is factorised in float32, on the host.
        iterates: Whether a few passes of kernel values cost less than one with matrix products.
        kernel_rate: Kernel values a second in one dimension, on the `reference` machine.
        flop_rate: Likewise, operations a second in a factorisation.
    """

    tile_rows: int
    tile_columns: int
    refines: bool
    iterates: bool
    kernel_rate: float
    flop_rate: float
    reference: str


CPU = Platform(
    tile_rows=256,
    tile_columns=1024,
    refines=True,
    iterates=True,
    kernel_rate=7e8,
    flop_rate=5e10,
    reference="two CPU cores",
)
ACCELERATOR = Platform(
    tile_rows=1024,
    tile_columns=16384,
    refines=False,
    iterates=False,
    kernel_rate=5e10,
    flop_rate=5e12,
    reference="a large GPU",
)
BY_BACKEND = {"cpu": CPU}


def platform() -> Platform:
    """The settings for JAX's default backend."""
    return BY_BACKEND.get(jax.default_backend(), ACCELERATOR)
