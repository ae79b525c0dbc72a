"""The base class of jaxmk's pytrees, and changed copies of them."""

from typing import TypeVar

import equinox as eqx
import jax

AnyModule = TypeVar("AnyModule", bound=eqx.Module)


class Module(eqx.Module):
    """An Equinox module with Python's own bound methods.

    Equinox's are pytrees: slow to hand out, and `jax.jit(learner.fit)` cannot hash them.
    """

    __getattribute__ = object.__getattribute__


def with_fields(module: AnyModule, **changes: object) -> AnyModule:
    """A copy with some fields changed, by the pytree's own rule and so at little cost."""
    fields, structure = jax.tree.flatten_with_path(module, is_leaf=lambda node: node is not module)
    values = [changes.pop(path[0].name, value) for path, value in fields]
    if changes:
        raise TypeError(f"{type(module).__name__} has no dynamic field {', '.join(changes)}.")
    return jax.tree.unflatten(structure, values)
