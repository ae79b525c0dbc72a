"""The base class of jaxmk's pytrees, and changed copies of them."""

from typing import TypeVar

import equinox as eqx

AnyModule = TypeVar("AnyModule", bound=eqx.Module)


class Module(eqx.Module):
    """An Equinox module with Python's own bound methods.

    Equinox's are pytrees: slow to hand out, and `jax.jit(learner.fit)` cannot hash them.
    """

    __getattribute__ = object.__getattribute__


def with_fields(module: AnyModule, **changes: object) -> AnyModule:
    """`dataclasses.replace` for a module whose constructor does not take its fields as they are."""
    return eqx.tree_at(
        lambda old: [getattr(old, name) for name in changes],
        module,
        list(changes.values()),
        is_leaf=lambda node: node is None,
    )
