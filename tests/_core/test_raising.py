import os
import subprocess
import sys

import jax
import pytest

PROGRAM = """
import jax, numpy as np, jaxmk as mk
events = []
jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
ridge, x = mk.KernelRidge(mk.kernels.Gaussian(), 1.0), np.zeros(2, "f4")
slopes = jax.jit(jax.vmap(jax.grad(lambda y: ridge.fit(x, y).predict(x)[0])))
slopes.lower(np.ones((3, 2), "f4"))
events.clear()
assert np.allclose(slopes(np.ones((3, 2), "f4")), 0.25)
print("hit" if "/jax/compilation_cache/cache_hits" in events else "miss")
try:
    jax.jit(ridge.fit)(x, x + np.nan).status.block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error)
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="elsewhere errors use a callback")
def test_a_fit_that_throws_comes_from_the_persistent_cache_and_still_throws(tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for expected in "miss", "hit":
        command = [sys.executable, "-c", PROGRAM]
        output = subprocess.run(command, env=os.environ | cache, capture_output=True, text=True)
        assert output.stdout.startswith(expected), output.stderr
        assert "NaN, infinite or out of its range" in output.stdout
