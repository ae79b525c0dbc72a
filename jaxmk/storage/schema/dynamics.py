"""The records of transfer operators."""

from .records import Kind

KINDS: dict[str, Kind] = {}
