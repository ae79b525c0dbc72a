"""The `jaxmk` command: argument parsing and printing, no mathematics."""

import os

# Before JAX is imported: XLA logs a false alarm about the processor at every hit of its cache.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from .app import main

__all__ = ["main"]
