"""Working on an array where it lies, when JAX has sharded its leading axis over a mesh.

A loop along a sharded axis would make every device gather the whole array. So that axis is cut
into one *part* for each device, `vmap` runs over the parts, and the loop runs inside each. XLA then
keeps each part on its device. Unlike `shard_map`, this needs no knowledge of which axis is sharded,
which traced code does not have on an automatic mesh. `compiled` turns an explicit one into that.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Shaped

from .arrays import Data
from .tracing import Tree, is_traced


def is_sharded(array: object) -> bool:
    """Whether it is a concrete array of which each device holds only some rows."""
    if not isinstance(array, jax.Array) or is_traced(array):
        return False
    return array.sharding.shard_shape(array.shape)[:1] != array.shape[:1]


def has_explicit_mesh(array: object) -> bool:
    """Whether it is a traced array on a mesh with explicit axes, as `jax.make_mesh` gives."""
    return is_traced(array) and bool(jax.typeof(array).sharding.mesh.explicit_axes)


def _leading_sharding(array: object) -> NamedSharding:
    """The mesh axes over which the leading axis is sharded, or on an automatic mesh may be."""
    sharding = jax.typeof(array).sharding
    axes = sharding.spec[0] or sharding.mesh.auto_axes or ()
    return NamedSharding(sharding.mesh, PartitionSpec((axes,) if isinstance(axes, str) else axes))


def num_parts(array: object, least_rows: int = 1) -> int:
    """How many devices may share the rows of a traced array, or 1 if each would have too few."""
    if not isinstance(array, jax.core.Tracer):
        return 1
    sharding = _leading_sharding(array)
    parts = math.prod(sharding.mesh.shape[axis] for axis in jax.tree.leaves(tuple(sharding.spec)))
    return parts if array.shape[0] >= parts * least_rows else 1


def in_parts(
    array: Shaped[Array, "n *s"], like: Data, padding: str = "edge"
) -> Shaped[Array, "parts length *s"]:
    """The rows in one part for each device that shares `like`, padded by this mode of `jnp.pad`."""
    parts = num_parts(like)
    if missing := -len(array) % parts:
        array = jnp.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1), mode=padding)
    return jnp.reshape(array, (parts, len(array) // parts, *array.shape[1:]))


def from_parts(parts: Tree, num_rows: int) -> Tree:
    """The inverse of `in_parts`, for each leaf."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:num_rows], parts)


def gathered(tree: Tree) -> Tree:
    """With a whole copy on each device of the traced arrays that an explicit mesh has sharded."""

    if not is_traced(tree):
        return tree

    def whole(leaf: Any) -> Any:
        if not is_traced(leaf) or not any((sharding := jax.typeof(leaf).sharding).spec):
            return leaf
        return jax.sharding.reshard(leaf, NamedSharding(sharding.mesh, PartitionSpec()))

    return jax.tree.map(whole, tree)


def sequential_vmap(
    function: Callable[..., Tree], unbatched: Callable[..., Tree] | None = None
) -> Callable[..., Tree]:
    """A function of arrays, which under `vmap` takes one member at a time on each device.

    JAX's own `sequential_vmap` would gather a sharded batch. Neither has a reverse mode. Of nested
    `vmap`s only the outermost is spread over the devices: `unbatched` is what runs if no further
    one comes.
    """
    call = custom_vmap(unbatched or function)

    @call.def_vmap
    def rule(size: int, is_batched: list[Any], *operands: Any) -> tuple[Tree, Any]:
        def loop(*operands: Any, spread: bool = False) -> Tree:
            members, shared = eqx.partition(operands, tuple(is_batched))
            mapping = _map_on_devices if spread else jax.lax.map
            return mapping(lambda member: function(*eqx.combine(member, shared)), members)

        result = sequential_vmap(loop, lambda *operands: loop(*operands, spread=True))(*operands)
        return result, jax.tree.map(lambda _: True, result)

    return call


def _map_on_devices(function: Callable[[Any], Tree], members: Any) -> Tree:
    """`lax.map`, in which each device loops over its own members."""
    like = max(jax.tree.leaves(members), key=num_parts)
    if num_parts(like) == 1:
        return jax.lax.map(function, members)

    def one_on_each(members: Any) -> Tree:
        if not jax.typeof(like).sharding.spec[0]:
            members = jax.lax.with_sharding_constraint(members, _leading_sharding(like))
        return jax.vmap(function)(members)

    steps = jax.tree.map(lambda leaf: in_parts(leaf, like).swapaxes(0, 1), members)
    results = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), jax.lax.map(one_on_each, steps))
    return from_parts(results, len(like))


def one_member_at_a_time(compute: Callable[[], Tree]) -> Tree:
    """`compute()`, which under `vmap` loops over the batch and so needs one member's memory.

    That suits a costly branch: XLA reserves a branch's memory even if it never runs.
    """
    closed = eqx.filter_closure_convert(lambda: jax.tree.map(jnp.asarray, compute()))
    arrays, program = eqx.partition(closed, eqx.is_array)
    return sequential_vmap(lambda arrays: eqx.combine(arrays, program)())(arrays)
