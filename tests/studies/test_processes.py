"""Several devices, several hosts and a kill, in real processes that talk only over loopback."""

import os
import signal
import socket
import subprocess
import sys

import jax
import pandas as pd
import pytest

from jaxmk import studies

CONFIG = """
seeds = 11
sample_sizes = [50]
bounds = false
memory_mb = 0.001
chains = "Halving"
[[learners]]
type = "KernelSGD"
kernel = "Gaussian"
step_size = [0.1, 0.5]
solver = "Exact"
"""

KILLED_MIDWAY = """
import os, signal, sys, jax
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 3)
from jaxmk import studies
def progress(done, total):
    if done >= 12:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
studies.run(studies.read_config(sys.argv[1]), sys.argv[2], progress=progress)
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    file = tmp_path_factory.mktemp("config") / "study.toml"
    file.write_text(CONFIG)
    return file


@pytest.fixture(scope="module")
def expected(config):
    study = studies.read_config(config)
    study.memory_mb = 512
    runs = studies.run(study).runs
    assert not jax.distributed.is_initialized()
    return runs


def run_together(*commands):
    """The exit codes and the standard error of Python processes that run at the same time."""
    environment = {key: value for key, value in os.environ.items() if "_proxy" not in key.lower()}
    options = {"env": environment | {"JAX_PLATFORMS": "cpu"}, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, *map(str, c)], **options) for c in commands]
    try:
        errors = [process.communicate(timeout=200)[1].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], errors


def free_address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


def on_two_hosts(config, folders):
    address = free_address()
    common = ["-m", "jaxmk", "study", config, "--coordinator", address, "--num-hosts", 2]
    return run_together(
        [*common, "--host-index", 0, "--cpu-devices", 2, "--out", folders[0]],
        [*common, "--host-index", 1, "--cpu-devices", 3, "--out", folders[1]],
    )


def assert_same(runs, expected):
    pd.testing.assert_frame_equal(runs, expected, rtol=1e-10, atol=0, check_dtype=False)


def test_a_run_on_three_devices_is_killed_and_resumes_on_one(config, expected, tmp_path):
    (code,), (error,) = run_together(["-c", KILLED_MIDWAY, config, tmp_path])
    assert code != 0
    assert sorted(file.name for file in (tmp_path / "chunks").iterdir()) == [
        "0-0-2.npz",
        "0-3-5.npz",
    ], error
    assert not (tmp_path / "results.csv").exists()
    study, counts = studies.read_config(config), []
    study.memory_mb = 512
    runs = studies.run(study, tmp_path, progress=lambda done, total: counts.append(done)).runs
    assert counts == [12, 22]
    assert_same(runs, expected)


def test_two_hosts_give_the_numbers_of_one_device(config, expected, tmp_path):
    codes, errors = on_two_hosts(config, [tmp_path / "first", tmp_path / "second"])
    assert codes == [0, 0], errors
    assert_same(pd.read_csv(tmp_path / "first" / "results.csv"), expected)
    assert '"hosts": 2' in (tmp_path / "first" / "study.json").read_text()
    assert not (tmp_path / "second").exists()


def test_a_refusal_on_the_first_host_stops_the_second(config, tmp_path):
    (tmp_path / "report.html").touch()
    codes, errors = on_two_hosts(config, [tmp_path, tmp_path])
    assert codes == [1, 1]
    assert all("already has report.html" in error for error in errors)
    assert not any("Traceback" in error for error in errors)


def test_a_missing_configuration_on_the_second_host_stops_the_first(config, tmp_path):
    common = ["--coordinator", free_address(), "--num-hosts", 2, "--out", tmp_path, "--host-index"]
    files = (config, tmp_path / "absent.toml")
    codes, errors = run_together(
        *(["-m", "jaxmk", "study", file, *common, index] for index, file in enumerate(files))
    )
    assert codes == [1, 1]
    assert all("no configuration file" in error for error in errors)


def test_sigterm_ends_the_coordinator():
    program = f"""
import os, signal
from jaxmk import studies
studies.join_hosts("{free_address()}", 1, 0)
os.kill(os.getpid(), signal.SIGTERM)
"""
    (code,), (error,) = run_together(["-c", program])
    assert code == -signal.SIGTERM, error


@pytest.mark.parametrize(
    ("address", "bound"),
    [
        ("127.0.0.1:4455", True),
        ("[::1]:4455", True),
        ("localhost:4455", True),
        ("node1:4455", False),
    ],
)
def test_a_name_is_not_bound_as_it_may_resolve_to_loopback(monkeypatch, address, bound):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    studies.join_hosts(address, 2, 0)
    assert given["coordinator_bind_address"] == (address if bound else None)
