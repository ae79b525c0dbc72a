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
        fuses_sums: Whether a sum along rows is faster than a product with a vector.
        batches_factorizations: Whether `vmap` may factorise many matrices in one call.
        unroll: Steps of a tiny loop to compile as one. On a GPU each launch costs microseconds.
        block_length: Samples that SGD takes at once, by a triangular solve. 0 is one at a time.
        kernel_rate: Kernel values a second in one dimension, on the `reference` machine.
        flop_rate: Likewise, operations a second in a factorisation.
    """

    tile_rows: int
    tile_columns: int
    refines: bool
    iterates: bool
    fuses_sums: bool
    batches_factorizations: bool
    unroll: int
    block_length: int
    kernel_rate: float
    flop_rate: float
    reference: str


CPU = Platform(
    tile_rows=256,
    tile_columns=1024,
    refines=True,
    iterates=True,
    fuses_sums=False,
    batches_factorizations=False,
    unroll=1,
    block_length=0,
    kernel_rate=7e8,
    flop_rate=5e10,
    reference="two CPU cores",
)
ACCELERATOR = Platform(
    tile_rows=1024,
    tile_columns=16384,
    refines=False,
    iterates=False,
    fuses_sums=True,
    batches_factorizations=True,
    unroll=32,
    block_length=256,
    kernel_rate=5e10,
    flop_rate=5e12,
    reference="a large GPU",
)
BY_BACKEND = {"cpu": CPU}


def platform() -> Platform:
    """The settings for JAX's default backend."""
    return BY_BACKEND.get(jax.default_backend(), ACCELERATOR)
