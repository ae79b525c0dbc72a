"""Settings for the tests and for the examples in docstrings."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import jaxmk

# The tests are small, so most of their time is compilation. These flags cut that to a third.
# Set XLA_FLAGS, even to nothing, to test fully optimised code instead.
QUICK_COMPILATION = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    QUICK_COMPILATION.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))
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


@pytest.fixture(autouse=True, scope="session")
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, mk=jaxmk)


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Linux allows a process 65,530 memory mappings, and each compiled program keeps several."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
