"""Objects to JSON. Every node but a plain value is an object that names its `kind`."""

import dataclasses
from typing import Any, TypeAlias

import equinox as eqx
import jax
import numpy as np

from .schema import KINDS, is_jaxmks, kind_of

Node: TypeAlias = Any  # JSON
Arrays: TypeAlias = dict[str, np.ndarray]


def own_fields(value: object) -> list[str] | None:
    """The fields of a user's dataclass, Equinox module or named tuple. Anything else has None."""
    if isinstance(value, type) or is_jaxmks(type(value)):
        return None
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "_fields", None) if isinstance(value, tuple) else None


def full_name(thing: object) -> str:
    """The module and the qualified name of a class or a function."""
    return f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"


def parts_of(value: object) -> tuple[list[object], jax.tree_util.PyTreeDef]:
    """The children of a pytree, one level down."""
    return jax.tree.flatten(value, is_leaf=lambda part: part is not value)


def array_node(value: object, arrays: Arrays, kind: str) -> Node:
    """The node of an array, which is added to `arrays`."""
    key = f"{len(arrays)}"
    arrays[key] = np.asarray(value)
    if arrays[key].dtype.hasobject:
        raise ValueError("An array of Python objects cannot be saved without pickle.")
    return {"kind": kind, "array": key}


def encode(value: Any, arrays: Arrays) -> Node:
    """The JSON form of a value, whose arrays are added to `arrays`."""

    def each(named: dict[str, object]) -> dict[str, Node]:
        return {name: encode(part, arrays) for name, part in named.items()}

    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        generator = str(jax.random.key_impl(value))
        return array_node(jax.random.key_data(value), arrays, "key") | {"generator": generator}
    if eqx.is_array(value):
        kind = "device" if isinstance(value, jax.Array) else "host"
        return array_node(value, arrays, "scalar" if isinstance(value, np.generic) else kind)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (tuple, list):
        return {"kind": type(value).__name__, "items": [encode(item, arrays) for item in value]}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"kind": "dict", "entries": each(value)}
    if name := kind_of(value):
        entries = {
            key: getattr(value, entry.attribute) for key, entry in KINDS[name].entries.items()
        }
        return {"kind": "record", "type": name, "entries": each(entries)}
    if (fields := own_fields(value)) is not None:
        entries = {field: getattr(value, field) for field in fields}
        return {"kind": "own", "class": full_name(type(value)), "entries": each(entries)}
    if isinstance(value, jax.tree_util.Partial):
        entries = {"func": value.func, "args": value.args, "keywords": value.keywords}
        return {"kind": "partial", "entries": each(entries)}
    if not jax.tree_util.all_leaves([value]):
        return {"kind": "pytree", "items": [encode(part, arrays) for part in parts_of(value)[0]]}
    if callable(value):
        return {"kind": "function", "name": full_name(value)}
    return {"kind": "opaque", "repr": repr(value)}
