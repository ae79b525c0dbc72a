"""Modules to and from JSON. Every node but a plain value is an object that names its kind."""

import dataclasses
import importlib
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.arrays import default_float
from .._core.storable import STORABLE_TYPES, Storable, from_fields, stored_name
from ..learners import Learner, Model

# Importing a package registers its types. A file can make `load` import no others.
_PACKAGES = ("kernels", "chains", "solvers", "learners", "forecasting")


def _field_names(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def encode(value: Any, arrays: dict[str, Any]) -> Any:
    """The JSON form of a value, whose arrays are added to `arrays`."""
    if eqx.is_array(value):
        key = str(len(arrays))
        arrays[key] = np.asarray(value)
        if arrays[key].dtype.hasobject:
            raise ValueError("An array of Python objects cannot be saved without pickle.")
        kind = "device" if isinstance(value, jax.Array) else "host"
        return {"kind": "scalar" if isinstance(value, np.generic) else kind, "array": key}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (tuple, list):
        return {"kind": type(value).__name__, "items": [encode(item, arrays) for item in value]}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"kind": "dict", "fields": {key: encode(v, arrays) for key, v in value.items()}}
    if isinstance(value, Storable) and (name := stored_name(type(value))):
        fields = {key: encode(getattr(value, key), arrays) for key in _field_names(type(value))}
        return {"kind": "module", "type": name, "fields": fields}
    if callable(value) or isinstance(value, eqx.Module):
        leaves = jax.tree.leaves(eqx.filter(value, eqx.is_array))
        return {"kind": "function", "items": [encode(leaf, arrays) for leaf in leaves]}
    raise ValueError(f"A value of type {type(value).__name__} cannot be saved.")


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Rebuilds values. `like` follows each one down, to supply the user's functions."""

    arrays: dict[str, np.ndarray]
    file: str
    on_host: bool = False

    def decode_root(self, node: Any, like: Any) -> Any:
        """The saved object."""
        on_host = getattr(self._type(node), "_host_arrays", False)
        return dataclasses.replace(self, on_host=on_host)._decode(node, like, "model")

    def _decode(self, node: Any, like: Any, path: str) -> Any:
        if not isinstance(node, dict):
            return node
        match node["kind"]:
            case "host":
                return self.arrays[node["array"]]
            case "scalar":
                return self.arrays[node["array"]][()]
            case "device":
                return self._on_device(self.arrays[node["array"]])
            case "tuple" | "list":
                guides = dict(enumerate(like)) if isinstance(like, tuple | list) else {}
                items = [
                    self._decode(item, guides.get(index), f"{path}[{index}]")
                    for index, item in enumerate(node["items"])
                ]
                return tuple(items) if node["kind"] == "tuple" else items
            case "dict":
                return self._fields(node, like if isinstance(like, dict) else {}, path)
            case "module":
                return self._module(node, like, path)
            case "function":
                return self._function(node, like, path)
        raise KeyError(node["kind"])

    def _fields(self, node: Any, guides: dict[str, Any], path: str) -> dict[str, Any]:
        return {
            name: self._decode(field, guides.get(name), f"{path}.{name}")
            for name, field in node["fields"].items()
        }

    def _on_device(self, array: np.ndarray) -> Any:
        if self.on_host:
            return array
        if array.dtype == np.float64 and default_float() != np.float64:
            raise ValueError(
                f"{self.file} holds a float64 model, but JAX's x64 mode is off. Call "
                "jax.config.update('jax_enable_x64', True) before loading it."
            )
        return jax.device_put(array)

    def _type(self, node: Any) -> type[Storable]:
        package = node["type"].partition(".")[0]
        if package in _PACKAGES:
            importlib.import_module(f"jaxmk.{package}")
        if node["type"] not in STORABLE_TYPES:
            raise ValueError(
                f"{self.file} holds a {node['type']!r}, which this jaxmk does not know. Upgrade it."
            )
        return STORABLE_TYPES[node["type"]]

    def _module(self, node: Any, like: Any, path: str) -> Storable:
        cls = self._type(node)
        if mismatched := set(node["fields"]) ^ set(_field_names(cls)):
            raise KeyError(f"{path}.{min(mismatched)}")
        if issubclass(cls, Model) and isinstance(like, Learner):
            guides = {"learner": like}
        else:
            guides = vars(like) if isinstance(like, Storable) else {}
        # Hyperparameters are float64 whatever the data are, and may have passed through jit.
        decoder = dataclasses.replace(self, on_host=True) if issubclass(cls, Learner) else self
        return from_fields(cls, decoder._fields(node, guides, path))

    def _function(self, node: Any, like: Any, path: str) -> Any:
        is_builtin = isinstance(like, Storable) and stored_name(type(like))
        if is_builtin or not (callable(like) or isinstance(like, eqx.Module)):
            raise ValueError(
                f"{self.file} does not hold the user's function at {path}. Load it with "
                "mk.load(file, like=learner), where the learner has that function in that place."
            )
        saved = [self._decode(item, None, path) for item in node["items"]]
        dynamic, static = eqx.partition(like, eqx.is_array)
        leaves, structure = jax.tree.flatten(dynamic)
        if list(map(np.shape, leaves)) != list(map(np.shape, saved)):
            raise ValueError(
                f"The function that like= has at {path} holds arrays of other shapes than the one "
                f"that was saved in {self.file}."
            )
        return eqx.combine(jax.tree.unflatten(structure, saved), static)
