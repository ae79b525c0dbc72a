import ast
import importlib
import inspect
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import jaxmk
import jaxmk.sklearn

ROOT = Path(__file__).parents[1]


def public_objects(module):
    """Everything in the module's `__all__`, and in that of each module there, by its full name."""
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from public_objects(value)


def test_every_public_name_has_a_docstring():
    named = dict([*public_objects(jaxmk), *public_objects(jaxmk.sklearn)])
    assert "jaxmk.kernels.Gaussian" in named
    assert [name for name, value in named.items() if not value.__doc__] == []


def imported_names(file):
    """The full name of each thing that a source file imports, as a list of its parts."""
    package = ".".join(file.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def is_exported(package, name, *inner):
    """Whether the package offers the name itself, or lists the module of that name as public."""
    module = importlib.import_module(f"jaxmk.{package}")
    is_submodule = bool(inner) or inspect.ismodule(getattr(module, name))
    return not is_submodule or name in getattr(module, "__all__", ())


def test_a_package_imports_only_what_another_exports():
    crossings = [
        (file, parts[1:])
        for file in ROOT.glob("jaxmk/*/**/*.py")
        for parts in imported_names(file)
        if len(parts) > 2 and parts[0] == "jaxmk" and parts[1] != file.relative_to(ROOT).parts[1]
    ]
    assert crossings
    assert [(file, parts) for file, parts in crossings if not is_exported(*parts)] == []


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
