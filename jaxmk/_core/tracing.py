"""Telling concrete values from the tracers of `jit`, `vmap` and `grad`."""

from typing import Any

import jax


def is_traced(*trees: Any) -> bool:
    """Whether any leaf of the pytrees is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


@jax.jit
def _probe() -> int:
    return 0


def results_are_traced(*trees: Any) -> bool:
    """Whether a computation on the pytrees gives tracers.

    Inside `jit` that is so even if every input is a concrete value from an enclosing scope.
    """
    return is_traced(trees, _probe())
