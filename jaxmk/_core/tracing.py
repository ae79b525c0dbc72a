"""Pytrees, compiled functions of them, and control flow for concrete and traced values alike."""

from collections.abc import Callable, Iterable
from functools import cache, partial, wraps
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax.sharding import AxisType, PartitionSpec
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

Tree = TypeVar("Tree")
Option = TypeVar("Option")

_Arrays = list[np.generic | np.ndarray | jax.Array]

_Tracer = jax.core.Tracer


@jax.tree_util.register_static
class _Skeleton(tuple[PyTreeDef, tuple[tuple[int, type, object], ...]]):
    """A pytree's structure, and its leaves that are no arrays beside their types, since 1 == 1.0.

    As a tuple it is hashed and compared without a call into Python.
    """


_is_array: Callable[[type], bool] = cache(
    lambda kind: issubclass(
        kind, np.generic | np.ndarray | jax.Array | _Tracer | jax.ShapeDtypeStruct
    )
)


def _split(tree: object) -> tuple[_Skeleton, _Arrays]:
    leaves, structure = jax.tree.flatten(tree)
    arrays, others = [], []
    for index, leaf in enumerate(leaves):
        if _is_array(type(leaf)):
            arrays.append(leaf)
        else:
            others.append((index, type(leaf), leaf))
    return _Skeleton((structure, tuple(others))), arrays


def _join(skeleton: _Skeleton, arrays: _Arrays) -> Any:
    structure, others = skeleton
    leaves: list[object] = list(arrays)
    for index, _, leaf in others:
        leaves.insert(index, leaf)
    return structure.unflatten(leaves)


def _on_current_mesh(array: Any) -> Any:
    """The array on the mesh. JAX cannot batch the gradient of resharding one from outside."""
    is_outside = eqx.is_inexact_array(array) and jax.typeof(array).sharding.mesh.empty
    return jax.lax.mul(array, jnp.ones((), array.dtype)) if is_outside else array


def _on_automatic_mesh(
    function: Callable[[_Arrays], tuple[_Skeleton, _Arrays]], arrays: _Arrays
) -> tuple[_Skeleton, _Arrays]:
    """The function with XLA choosing the shardings, where JAX would ask for one at each gather.

    Unlike `jax.sharding.auto_axes` it needs no shapes beforehand: a result with as many rows as a
    sharded argument is sharded like it, and the others are whole on each device.
    """
    shardings = [jax.typeof(array).sharding for array in arrays]
    meshes = [*(each.mesh for each in shardings), jax.sharding.get_abstract_mesh()]
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function(arrays)
    by_rows = {
        a.shape[:1]: s.spec[:1] for a, s in zip(arrays, shardings, strict=True) if any(s.spec)
    }
    automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(mesh):
        arrays = [_on_current_mesh(array) for array in arrays]
    with jax.sharding.use_abstract_mesh(automatic):
        skeleton, results = function(jax.sharding.reshard(arrays, PartitionSpec()))
    with jax.sharding.use_abstract_mesh(mesh):
        specs = [PartitionSpec(*by_rows.get(result.shape[:1], ())) for result in results]
        return skeleton, jax.sharding.reshard(results, specs)


def compiled(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`jax.jit` in which every leaf but an array is static.

    `eqx.filter_jit` does the same, but walks the pytrees several times, which for a few samples
    takes longer than the computation. On an explicit mesh, the function runs on an automatic one.
    """

    def run(skeleton: _Skeleton, arrays: _Arrays) -> tuple[_Skeleton, _Arrays]:
        return _on_automatic_mesh(lambda arrays: _split(function(*_join(skeleton, arrays))), arrays)

    run.__name__ = run.__qualname__ = function.__name__
    jitted = jax.jit(run)

    @wraps(function)
    def call(*arguments: object) -> Tree:
        return _join(*jitted(*_split(arguments)))

    call.lower = lambda *arguments: jitted.lower(*_split(arguments))  # type: ignore[attr-defined]
    return call


def scratch_bytes(function: Any, *arguments: object) -> int:
    """The temporary memory that a call of a `compiled` function takes on each device.

    It compiles the call, which then need not be compiled again.
    """
    return function.lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def is_traced(*trees: object) -> bool:
    """Whether any leaf of the pytrees is a tracer."""
    # Most calls are about one array, and small fits make dozens of them.
    if len(trees) == 1 and _is_array(type(trees[0])):
        return isinstance(trees[0], _Tracer)
    return any(issubclass(kind, _Tracer) for kind in set(map(type, jax.tree.leaves(trees))))


def require_concrete(task: str, *values: object) -> None:
    """Refuse traced values in a task that NumPy or SciPy carries out."""
    if is_traced(values):
        raise ValueError(f"{task} needs concrete values: call it outside jit, vmap and grad.")


@jax.jit
def _probe() -> int:
    return 0


def results_are_traced(*trees: object) -> bool:
    """Whether a computation on the pytrees gives tracers.

    Inside `jit` that is so even if every input is a concrete value from an enclosing scope.
    """
    return is_traced(trees, _probe())


def only_if(condition: ArrayLike, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` where the condition holds, and `otherwise` elsewhere.

    Under `vmap`, `lax.cond` always runs both branches. This skips the work if no member needs it.
    """
    if not is_traced(condition):
        return compute() if condition else otherwise

    def chosen() -> Tree:
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), compute(), otherwise)

    return jax.lax.cond(unvmap_any(condition), chosen, lambda: otherwise)


def while_loop(
    unfinished: Callable[[Tree], ArrayLike], step: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """`lax.while_loop` on a traced state. On a concrete one, each step may change its shape."""
    if is_traced(state):
        return jax.lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def first_success(
    options: Iterable[Option], attempt: Callable[[Option], tuple[Tree, ArrayLike]]
) -> Tree:
    """The result of the first option whose attempt does not report a failure, or of the last."""
    remaining = iter(options)
    result, failed = attempt(next(remaining))
    while (is_traced(failed) or failed) and (option := next(remaining, None)) is not None:
        retry = partial(attempt, option)
        # Without a checkpoint, a gradient would fill the memory of the branch that did not run.
        result, failed = only_if(
            failed, jax.checkpoint(retry) if is_traced(failed) else retry, (result, failed)
        )
    return result


def without_gradient(tree: Tree) -> Tree:
    """`stop_gradient` for a pytree that may hold other things than arrays."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


class Module(eqx.Module):
    """An Equinox module with Python's own bound methods.

    Equinox's are pytrees: slow to hand out, and `jax.jit(learner.fit)` cannot hash them.
    """

    __getattribute__ = object.__getattribute__


def with_fields(module: Tree, **changes: object) -> Tree:
    """A module or a named tuple with some fields changed, by the pytree's own cheap rule."""
    fields, structure = jax.tree.flatten_with_path(module, is_leaf=lambda node: node is not module)
    values = [changes.pop(path[0].name, value) for path, value in fields]
    if changes:
        raise TypeError(f"{type(module).__name__} has no dynamic field {', '.join(changes)}.")
    return jax.tree.unflatten(structure, values)
