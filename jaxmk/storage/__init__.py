"""Saving models to one file, without pickle."""

from .archive import load, save

__all__ = ["load", "save"]
