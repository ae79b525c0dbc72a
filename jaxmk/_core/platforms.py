"""Which device computes, the choices that depend on its kind, and NumPy's use of the cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from .tracing import compiled, results_are_traced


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
        batch_bytes: The memory for fits that run side by side. On a CPU one fit at a time is
            3 times faster: it stays in the cache, and skips branches.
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
    batch_bytes: int = 0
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
    batch_bytes=2**32,
    unroll=32,
    block_length=256,
    kernel_rate=5e10,
    flop_rate=5e12,
    reference="a large GPU",
)
BY_BACKEND = {"cpu": CPU}


Item = TypeVar("Item")
Result = TypeVar("Result")


def default_devices() -> list[Any]:
    """The one that `jax.default_device` names, or else this host's devices of the default kind."""
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def platform() -> Platform:
    """The settings for `jax.default_device`, or if none is set, for JAX's default backend."""
    chosen = jax.default_device.value or jax.default_backend()
    return BY_BACKEND.get(getattr(chosen, "platform", chosen), ACCELERATOR)


@contextmanager
def on_cpu() -> Iterator[None]:
    """A scope in which JAX computes on the CPU, for work that would leave an accelerator idle.

    It has no effect under `jax.set_mesh`, where JAX keeps to the mesh's devices.
    """
    with ExitStack() as scope:
        if platform() is not CPU and jax.sharding.get_abstract_mesh().empty:
            with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
                scope.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """The scope for a user's raw data, whose many small steps go back and forth with NumPy."""
    with jax.enable_x64(True), on_cpu():
        yield


def compiled_path(function: Callable[..., Result]) -> Callable[..., Result]:
    """`compiled` for one long recursion, which outside a trace runs on the CPU.

    It has nothing to do in parallel, and a GPU would launch a kernel or more for each step.
    """
    run = compiled(function)

    @wraps(function)
    def call(*arguments: object) -> Result:
        stays = platform() is CPU or results_are_traced(arguments)
        return (run if stays else on_cpu()(run))(*arguments)

    return call


def map_in_batches(member: Callable[[Item], Result], batch: Item, most: int) -> Result:
    """`lax.map` with up to `most` rows at once, in batches of one size, compiled once."""
    if most <= 1:
        return jax.lax.map(member, batch)
    size = len(jax.tree.leaves(batch)[0])
    number = -(-size // most)
    rows = (np.arange(size + -size % number) % size).reshape(number, -1)
    results = jax.lax.map(jax.vmap(member), jax.tree.map(lambda array: array[rows], batch))
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2)[:size], results)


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
    has_x64, device = jax.enable_x64.value, jax.default_device.value

    def call(item: Item) -> Result:
        with jax.enable_x64(has_x64), jax.default_device(device):  # scopes hold in one thread
            return function(item)

    num_threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with one_blas_thread(), ThreadPoolExecutor(num_threads) as pool:
        return list(pool.map(call, items))
