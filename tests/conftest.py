import importlib

import pytest

# The sizes at which `Auto` changes its route, by the module and the constant that hold them.
THRESHOLDS = {
    "most_dense": ("jaxmk.solvers.auto", "_MOST_DENSE"),
    "most_dense_fallback": ("jaxmk.solvers.auto", "_MOST_DENSE_TRACED"),
    "most_iterative": ("jaxmk.solvers.auto", "_MOST_ITERATIVE"),
    "traced_widths": ("jaxmk.solvers.auto", "_TRACED_WIDTHS"),
}


@pytest.fixture
def thresholds(monkeypatch):
    """A function that lowers thresholds for one test, so that few samples take a route for many.

    `free_bytes` is the memory that seems to be free.
    """

    def lower(free_bytes=None, **values):
        if free_bytes is not None:
            monkeypatch.setattr("jaxmk._core.memory.free_bytes", lambda on_host: free_bytes)
        for name, value in values.items():
            module, constant = THRESHOLDS[name]
            monkeypatch.setattr(importlib.import_module(module), constant, value)

    return lower
