"""Spreading NumPy's work over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8

_blas_pools = cache(ThreadpoolController)  # finding them takes milliseconds


def map_over_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` in threads, each with a single thread of BLAS, which shares small products badly."""
    has_x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def call(item: Item) -> Result:
        with jax.enable_x64(has_x64):  # a scope holds in its own thread only
            return function(item)

    num_threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with _blas_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(num_threads) as pool:
        return list(pool.map(call, items))
