"""Telling concrete values from the tracers of `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any

Tree = TypeVar("Tree")


def compiled(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`eqx.filter_jit`, typed to show that callers may pass NumPy arrays for JAX ones."""
    return eqx.filter_jit(function)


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


def only_if(condition: Any, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` where the condition holds, and `otherwise` elsewhere.

    Under `vmap`, `lax.cond` always runs both branches. This skips the work if no member needs it.
    """
    if isinstance(condition, bool):
        return compute() if condition else otherwise

    def chosen() -> Tree:
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), compute(), otherwise)

    return jax.lax.cond(unvmap_any(condition), chosen, lambda: otherwise)


def without_gradient(tree: Tree) -> Tree:
    """`stop_gradient` for a pytree that may hold other things than arrays."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)
