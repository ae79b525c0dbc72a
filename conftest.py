"""Settings for the tests and for the examples in docstrings.

The tests are small, so nearly all their time goes into tracing and compiling. The settings that
shorten it are environment variables, which pytest's workers and the tests' child processes inherit.
"""

import atexit
import gc
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

# Skipping XLA's optimisation cuts compilation to a quarter. Set XLA_FLAGS, even to nothing, to test
# fully optimised code instead.
QUICK_COMPILATION = "--xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):
    QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false"

ENVIRONMENT = {
    "XLA_FLAGS": QUICK_COMPILATION,
    "JAX_DISABLE_MOST_OPTIMIZATIONS": str("XLA_FLAGS" not in os.environ),
    # Each worker has a core of its own, and idle BLAS threads would spin on the others.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    # XLA raises a false alarm about the processor for each program that it takes from the cache.
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    ENVIRONMENT["JAX_COMPILATION_CACHE_DIR"] = cache = tempfile.mkdtemp(prefix="jaxmk-tests-")
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
os.environ.update(ENVIRONMENT | dict(os.environ))

# JAX's caches keep millions of objects alive, and every full collection would walk them all.
gc.set_threshold(100_000, 20, 1000)


def pytest_configure():
    # NumPy and JAX read the environment when they are imported, so that must come after the above.
    import jax
    from hypothesis import HealthCheck, settings

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_numpy_rank_promotion", "raise")
    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=20,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("seeded")


@pytest.fixture
def optimized():
    """XLA's optimisation, for the few tests that compute for longer than they compile."""
    import jax

    flag = "jax_disable_most_optimizations"
    before = jax.config.read(flag)
    jax.config.update(flag, False)
    yield
    jax.config.update(flag, before)


@pytest.fixture(autouse=True, scope="session")
def _names_in_examples(doctest_namespace):
    import jax
    import numpy as np

    import jaxmk

    doctest_namespace.update(jax=jax, jnp=jax.numpy, np=np, mk=jaxmk)


@pytest.fixture(autouse=True, scope="module")
def _room_for_compiled_code():
    """Linux allows a process 65,530 memory mappings, and each compiled program keeps several."""
    import jax

    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()
