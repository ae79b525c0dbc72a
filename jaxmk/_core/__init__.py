"""Checks, status codes and numerically safe helpers that every other package shares.

They are listed in `__init__.pyi`, and imported on first use: reading a table needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
