"""Where work runs, and how much of it at once. A GPU is feigned, and a mesh is of CPU devices."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk._core import memory, platforms, scratch_bytes
from jaxmk.cli import app
from jaxmk.studies import Study, members, run

CHAIN = mk.Chain(lambda x, u: 0.7 * jnp.sin(3 * x) + 0.3 * u)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


def risk(lengthscale, chain=CHAIN):
    ridge = mk.KernelRidge(mk.kernels.Gaussian(lengthscale), 0.01)
    key = jax.random.key(0)
    return mk.objectives.simulated_risk(ridge, chain, 20, key=key, num_seeds=7, start=0.5)


def test_the_settings_follow_the_default_device_into_threads(gpu):
    assert platforms.platform() is platforms.ACCELERATOR
    for device in "cpu", jax.devices("cpu")[0]:
        with jax.default_device(device):
            assert platforms.map_over_cores(lambda _: platforms.platform(), [0]) == [platforms.CPU]


def test_only_an_eager_path_leaves_the_gpu(gpu):
    chain = mk.Chain(lambda x, u: x + (platforms.platform() is platforms.CPU))
    key = jax.random.key(0)
    with jax.numpy_dtype_promotion("standard"):
        assert mk.simulate(key, chain, 0.0, 3)[-1] == 3
        assert mk.sampling.trajectory(key, chain, 0.0, 3)[1][-1] == 3
        assert jax.vmap(lambda key: mk.simulate(key, chain, 0.0, 3))(key[None])[0, -1] == 0


def test_the_forecaster_and_an_identified_chains_runs_stay_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(platforms, "ACCELERATOR", None)  # reading any of its settings fails
    y = np.asarray(mk.simulate(jax.random.key(0), CHAIN, 0.5, 300))
    assert np.isfinite(mk.Forecaster(lags=1).fit(y).forecast(3).paths).all()
    with mk.identify(y, lags=1)._precision(y):
        assert platforms.platform() is platforms.CPU


def test_work_on_the_host_is_checked_against_the_hosts_memory(monkeypatch):
    full = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 10**9, "bytes_in_use": 10**9})
    monkeypatch.setattr(memory, "default_devices", lambda: [full])
    assert memory.fits_on_host(1e8)
    assert not memory.fits_in_memory(1e8)


def test_the_command_reports_a_device_that_is_out_of_memory(monkeypatch, capsys):
    def fail(message):
        def command(*_, **__):
            raise jax.errors.JaxRuntimeError(message)

        monkeypatch.setattr(app, "app", command)
        app.main([])

    with pytest.raises(SystemExit, match="1"):
        fail("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8000000000 bytes.")
    assert capsys.readouterr().err.startswith("error: There is not enough memory")
    with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL"):
        fail("INTERNAL: something else")


def test_seeds_in_uneven_batches_give_the_risk_and_gradient_of_single_ones(gpu, monkeypatch):
    with jax.default_device("cpu"):
        expected = jax.jit(jax.value_and_grad(risk))(0.3)
    monkeypatch.setattr(platforms, "ACCELERATOR", platforms.Platform(batch_bytes=600_000))
    assert_allclose(jax.jit(jax.value_and_grad(risk))(0.3), expected, rtol=1e-9)


def test_a_compiled_risk_holds_the_long_path_only_if_the_chain_is_traced():
    def own(height):
        return mk.Chain(lambda x, u: height * jnp.sin(3 * x) + 0.3 * u)

    assert "_blocks" not in str(jax.make_jaxpr(risk)(0.3))
    assert "_blocks" in str(jax.make_jaxpr(lambda height: risk(0.3, own(height)))(0.7))


def test_a_study_on_a_gpu_stays_within_its_memory(gpu, monkeypatch):
    ridge = {"ridge": mk.KernelRidge(mk.kernels.Linear(1.0), solver=mk.solvers.Exact())}
    chains, taken = {"bilinear": mk.catalog.Bilinear()}, {}
    study = Study(chains, ridge, sample_sizes=[200], seeds=30, bounds=False, memory_mb=6)
    with jax.default_device("cpu"):
        expected = run(study).runs

    def measured(devices, program, *arguments):
        sized = devices.sized_for(program, *arguments)
        taken[program] = sized.together, scratch_bytes(program, sized, *arguments)
        return program(sized, *arguments)

    monkeypatch.setattr(members.Devices, "run", measured)
    pd.testing.assert_frame_equal(run(study).runs, expected, rtol=1e-9, atol=1e-13)
    assert 1 < taken[members._learn][0] < 30
    assert max(used for _, used in taken.values()) + 30 * 200 * 16 <= 6e6


def on_meshes():
    """The results on four devices are those of one."""

    def results(keys):
        ridge = mk.KernelRidge(mk.kernels.Linear(jnp.ones(())), solver=mk.solvers.LowRank(2))
        chains = {"coin": mk.FiniteChain(jnp.array([[0.3, 0.7], [0.6, 0.4]]))}
        study = run(Study(chains, {"ridge": ridge}, sample_sizes=[20], seeds=5, bounds=False))
        paths = jax.jit(jax.vmap(lambda key: mk.simulate(key, CHAIN, 0.5, 5)))(keys)
        values = jax.jit(jax.value_and_grad(risk))(0.3), paths, study.runs["excess_risk"]
        return study.record["devices"]["per_host"], np.hstack([np.ravel(each) for each in values])

    keys = jax.random.split(jax.random.key(0), 4)
    with jax.default_device(jax.devices()[0]):
        used, expected = results(keys)
    assert used == 1
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"))):
        used, found = results(jax.device_put(keys, jax.P("a")))
    assert used == 4
    assert_allclose(found, expected, rtol=1e-9)


def test_a_study_and_a_simulated_risk_under_a_mesh():
    setup = "import jax; jax.config.update('jax_num_cpu_devices', 4); "
    setup += "jax.config.update('jax_enable_x64', True)"
    code = f"{setup}; import runpy; runpy.run_path({__file__!r})['on_meshes']()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
