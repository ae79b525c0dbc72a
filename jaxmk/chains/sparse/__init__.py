"""Numerical methods for a concrete transition matrix, held as a sparse graph in SciPy."""
