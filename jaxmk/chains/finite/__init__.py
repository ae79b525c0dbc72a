"""Chains on finitely many states: their states, classes, laws and mixing coefficients."""
