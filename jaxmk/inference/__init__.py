"""Guarantees from the data alone."""
