"""The choices that depend on the kind of device, and the use of a CPU's cores by NumPy."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple, TypeVar

import jax
from threadpoolctl import ThreadpoolController


class Platform(NamedTuple):
    """How to compute on one kind of device. Every setting gives the same numbers, up to rounding.

    The defaults are a CPU's.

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
        flop_rate: Operations a second in a factorisation, on that machine.
    """

    tile_rows: int = 256
    tile_columns: int = 1024
    refines: bool = True
    iterates: bool = True
    fuses_sums: bool = False
    batches_factorizations: bool = False
    unroll: int = 1
    block_length: int = 0
    kernel_rate: float = 7e8
    flop_rate: float = 5e10
    reference: str = "two CPU cores"


CPU = Platform()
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


Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8

_blas_pools = cache(ThreadpoolController)  # finding them takes milliseconds
_blas_limit, _blas_lock, _blas_scopes = ExitStack(), threading.Lock(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A scope without BLAS threads, which share small products badly.

    NumPy and SciPy each have a pool too, and the two fight for the cores. The limit holds for the
    whole process, so among the scopes of all threads the first sets it and the last lifts it.
    """
    global _blas_scopes
    with _blas_lock:
        if not _blas_scopes:
            _blas_limit.enter_context(_blas_pools().limit(limits=1, user_api="blas"))
        _blas_scopes += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_scopes -= 1
            if not _blas_scopes:
                _blas_limit.close()


def map_over_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` in threads, each with a single thread of BLAS."""
    has_x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def call(item: Item) -> Result:
        with jax.enable_x64(has_x64):  # a scope holds in its own thread only
            return function(item)

    num_threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with one_blas_thread(), ThreadPoolExecutor(num_threads) as pool:
        return list(pool.map(call, items))
