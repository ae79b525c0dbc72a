import subprocess
import sys
from pathlib import Path

from tests.public_interface import public_interface


def test_the_public_interface_is_the_pinned_one():
    pinned = Path(__file__).with_name("public_interface.txt").read_text("utf-8").splitlines()
    assert list(public_interface()) == pinned


def test_every_public_name_has_a_docstring():
    named = {line: value for line, value in public_interface().items() if value is not None}
    assert [line for line, value in named.items() if not value.__doc__] == []


def test_the_command_line_is_built_without_jax():
    program = "import sys, jaxmk.cli; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_using_the_core_changes_no_setting_and_loads_no_heavy_library():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxmk as mk
mk.KernelSGD, mk.simulate, mk.sampling, mk.bounds, mk.tune, mk.save
assert before.items() <= jax.config.values.items()
assert not {"pandas", "matplotlib", "sklearn"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
