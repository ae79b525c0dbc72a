"""The manifest: an object as JSON that names arrays, and the object again from that, with checks.

Every node but a plain value names its `kind`. What a file cannot hold comes from the user's `like`.
"""

import dataclasses
import sys
from collections.abc import Iterator
from functools import reduce
from typing import Any, TypeAlias

import equinox as eqx
import jax
import numpy as np

from .._core import Status, default_float
from ..kernels import PairFunction
from ..learners import Learner, Model
from .schema import KINDS, Entry, is_jaxmks, kind_of

Node: TypeAlias = Any  # JSON
Arrays: TypeAlias = dict[str, np.ndarray]


def own_fields(value: object) -> list[str] | None:
    """The fields of a user's dataclass, Equinox module or named tuple. Anything else has None."""
    if isinstance(value, type) or is_jaxmks(type(value)):
        return None
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "_fields", None) if isinstance(value, tuple) else None


def _full_name(thing: object) -> str:
    """The module and the qualified name of a class or a function."""
    return f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"


def _parts_of(value: object) -> tuple[list[object], jax.tree_util.PyTreeDef]:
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
        return {"kind": "own", "class": _full_name(type(value)), "entries": each(entries)}
    if isinstance(value, jax.tree_util.Partial):
        entries = {"func": value.func, "args": value.args, "keywords": value.keywords}
        return {"kind": "partial", "entries": each(entries)}
    if not jax.tree_util.all_leaves([value]):
        return {"kind": "pytree", "items": [encode(part, arrays) for part in _parts_of(value)[0]]}
    if callable(value):
        return {"kind": "function", "name": _full_name(value)}
    return {"kind": "opaque", "repr": repr(value)}


class Damage(Exception):
    """A manifest or an array that `save` cannot have written."""


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Rebuilds values. A guide, the part of `like` in the same place, follows each one down.

    Attributes:
        lengths: Of the named axes in the model that is being read.
        is_sound: False inside a model that had failed, whose numbers may be anything.
    """

    arrays: Arrays
    file: str
    like: object
    on_host: bool = False
    lengths: dict[str, int] = dataclasses.field(default_factory=dict)
    is_sound: bool = True

    def decode(self, node: Node, guide: Any, path: str) -> Any:
        """The value of a node."""
        if not isinstance(node, dict):
            return node
        match node["kind"]:
            case "host":
                return self.arrays[node["array"]]
            case "scalar":
                return self.arrays[node["array"]][()]
            case "device":
                return self._on_device(self.arrays[node["array"]])
            case "key":
                data = jax.device_put(self.arrays[node["array"]])
                return jax.random.wrap_key_data(data, impl=node["generator"])
            case "tuple" | "list":
                items = self._items(node, guide if isinstance(guide, tuple | list) else (), path)
                return tuple(items) if node["kind"] == "tuple" else items
            case "dict":
                return self._entries(node, guide if isinstance(guide, dict) else {}, path)
            case "record":
                return self._record(node, guide, path)
            case "own":
                return self._own(node, guide, path)
            case "partial":
                guides = self._guides(guide, node["entries"])
                if not isinstance(guide, jax.tree_util.Partial):
                    guides["func"] = None
                parts = self._entries(node, guides, path)
                return jax.tree_util.Partial(parts["func"], *parts["args"], **parts["keywords"])
            case "pytree":
                children, structure = _parts_of(guide)
                if jax.tree_util.all_leaves([guide]) or len(children) != len(node["items"]):
                    raise self._needs_like(path)
                return jax.tree.unflatten(structure, self._items(node, children, path))
            case "function":
                found = (
                    guide if callable(guide) and not kind_of(guide) else self._named(node["name"])
                )
                if not callable(found):
                    raise self._needs_like(path)
                return found
            case "opaque":
                if repr(guide) != node["repr"]:
                    raise self._needs_like(path, f"the value {node['repr']:.60}")
                return guide
        raise Damage(f"{path} is of no known kind")

    def _items(self, node: Node, guides: Any, path: str) -> list[object]:
        by_index = dict(enumerate(guides))
        return [
            self.decode(item, by_index.get(i), f"{path}[{i}]")
            for i, item in enumerate(node["items"])
        ]

    def _entries(self, node: Node, guides: dict[str, object], path: str) -> dict[str, Any]:
        return {
            name: self.decode(entry, guides.get(name), f"{path}.{name}")
            for name, entry in node["entries"].items()
        }

    def _guides(self, guide: object, attributes: Any, may_borrow: bool = False) -> dict[str, Any]:
        """The guide's parts. Where it has none, a model borrows those of the learner in `like`."""
        learner = getattr(self.like, "learner", self.like)
        borrowed = (
            vars(learner) | {"learner": learner}
            if may_borrow and isinstance(learner, Learner)
            else {}
        )
        return {name: getattr(guide, name, borrowed.get(name)) for name in attributes}

    def _on_device(self, array: np.ndarray) -> object:
        if self.on_host or array.dtype.kind not in "biufcV":
            return array
        if array.dtype == np.float64 and default_float() != np.float64:
            raise ValueError(
                f"{self.file} holds a float64 model, but JAX's x64 mode is off. Call "
                "jax.config.update('jax_enable_x64', True) before loading it."
            )
        return jax.device_put(array)

    def _record(self, node: Node, guide: object, path: str) -> object:
        if node["type"] not in KINDS:
            raise ValueError(
                f"{self.file} holds a {node['type']!r}, which this jaxmk does not know. Upgrade it."
            )
        kind = KINDS[node["type"]]
        cls, inner = kind.cls(), dataclasses.replace(self, on_host=self.on_host or kind.on_host)
        absent = {name: None for name, entry in kind.entries.items() if entry.is_optional}
        node = node | {"entries": absent | node["entries"]}
        if mismatched := set(node["entries"]) ^ set(kind.entries):
            raise Damage(f"{path} has a fault at {min(mismatched)}")
        if issubclass(cls, Model):
            status = np.asarray(self.decode(node["entries"]["status"], None, path))
            if not np.isin(status, list(Status)).all():
                raise Damage(f"{path}.status is no status")
            is_sound = self.is_sound and bool(np.all(status <= Status.CAPACITY_EXCEEDED))
            inner = dataclasses.replace(inner, lengths={}, is_sound=is_sound)
        attributes = [entry.attribute for entry in kind.entries.values()]
        guides = self._guides(guide, attributes, not issubclass(cls, PairFunction | Learner))
        values = inner._entries(node, dict(zip(kind.entries, guides.values(), strict=True)), path)
        for name, entry in kind.entries.items():
            inner._check(values[name], entry, f"{path}.{name}")
        value = _assemble(cls, dict(zip(attributes, map(values.get, kind.entries), strict=True)))
        if kind.is_intact is not None and not kind.is_intact(value):
            raise Damage(f"the arrays of {path} do not fit together")
        return value

    def _check(self, value: object, entry: Entry, path: str) -> None:
        if not eqx.is_array_like(value):
            return
        array, axes = np.asarray(value), entry.axes.split()
        lengths = array.shape[array.ndim - len(axes) :]
        if array.dtype.kind not in "biuf" or len(lengths) != len(axes):
            raise Damage(f"{path} is not the array that belongs there")
        if any(
            self.lengths.setdefault(axis, n) != n for axis, n in zip(axes, lengths, strict=True)
        ):
            raise Damage(f"{path} has shape {array.shape}, which does not match the other arrays")
        if self.is_sound and entry.rule != "any":
            sign = {"positive": array > 0, "not negative": array >= 0}.get(entry.rule, True)
            if not np.all(np.isfinite(array) & sign):
                raise Damage(f"{path} must be {entry.rule}")

    def _own(self, node: Node, guide: object, path: str) -> object:
        name = node["class"].rpartition(":")[2].rpartition(".")[2]
        is_guided = own_fields(guide) is not None and type(guide).__name__ == name
        cls = type(guide) if is_guided else self._named(node["class"])
        if not isinstance(cls, type):
            raise self._needs_like(path, f"the user's class {name}")
        fields = (
            [f.name for f in dataclasses.fields(cls)]
            if dataclasses.is_dataclass(cls)
            else getattr(cls, "_fields", ())
        )
        # A subclass of a learner inherits the fields of later releases, whose default is None.
        absent = {name: None for name in fields if getattr(cls, name, False) is None}
        node = node | {"entries": absent | node["entries"]}
        if mismatched := set(fields) ^ set(node["entries"]):
            raise ValueError(
                f"The class {name} at {path} differs in its field {min(mismatched)!r} from the one "
                f"that was saved in {self.file}."
            )
        guides = self._guides(
            guide if is_guided else None, fields, not issubclass(cls, PairFunction)
        )
        inner = dataclasses.replace(self, on_host=True) if issubclass(cls, Learner) else self
        value = _assemble(cls, inner._entries(node, guides, path))
        if is_guided and callable(value):
            self._require_same_shapes(_arrays_in(value), _arrays_in(guide), path)
        return value

    def _named(self, name: str) -> object:
        """A class or a function that is defined beside one of the user's classes in `like`."""
        module, _, qualified = name.partition(":")
        if module not in {type(part).__module__ for part in _own_parts(self.like)}:
            return None
        if "<locals>" in qualified or module not in sys.modules:
            return next((cls for cls in _subclasses(object) if _full_name(cls) == name), None)
        found = reduce(
            lambda owner, part: getattr(owner, part, None),
            qualified.split("."),
            sys.modules.get(module),
        )
        return found if _full_name(found) == name else None

    def _require_same_shapes(self, saved: list[Any], given: list[Any], path: str) -> None:
        if list(map(np.shape, saved)) != list(map(np.shape, given)):
            raise self._other_shapes(path)

    def _other_shapes(self, path: str) -> ValueError:
        return ValueError(
            f"The function that like= has at {path} holds arrays of other shapes than the one "
            f"that was saved in {self.file}."
        )

    def _needs_like(self, path: str, what: str = "the user's function") -> ValueError:
        return ValueError(
            f"{self.file} does not hold {what} at {path}. Load it with mk.load(file, like=...), "
            "and pass the learner if that has it, or else an object that was built like the saved "
            "one, from any data."
        )


def _assemble(cls: Any, fields: dict[str, object]) -> object:
    """An object with the given fields. No constructor runs, as it may want other arguments."""
    if issubclass(cls, tuple):
        return cls._make(fields[name] for name in cls._fields)
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        object.__setattr__(value, field.name, fields[field.name])
    return value


def _arrays_in(tree: object) -> list[object]:
    return list(filter(eqx.is_array, jax.tree.leaves(tree)))


def _own_parts(tree: object) -> Iterator[object]:
    if own_fields(tree) is not None:
        yield tree
    for part in _parts_of(tree)[0]:
        if part is not tree:
            yield from _own_parts(part)


def _subclasses(cls: type) -> Iterator[type]:
    """The latest first, as a function that defines a class makes it again at each call."""
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in reversed(subclasses):
        yield subclass
        yield from _subclasses(subclass)
