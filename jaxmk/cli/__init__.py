"""The `jaxmk` command: argument parsing and printing, no mathematics."""

from .app import main

__all__ = ["main"]
