"""The types that a saved file may name."""

from typing import Any, TypeVar

import equinox as eqx

Module = TypeVar("Module", bound=eqx.Module)

STORABLE_TYPES: dict[str, type["Storable"]] = {}


def stored_name(cls: type) -> str | None:
    """The name of one of jaxmk's types in a file, such as `kernels.Gaussian`."""
    library, _, path = cls.__module__.partition(".")
    return f"{path.partition('.')[0]}.{cls.__name__}" if library == "jaxmk" else None


class Storable(eqx.Module):
    """A module that `save` can write. Its package, name and fields are part of the file format."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name := stored_name(cls):
            STORABLE_TYPES[name] = cls


def from_fields(cls: type[Module], fields: dict[str, Any]) -> Module:
    """A module with the given fields, made without its constructor and its checks."""
    module = object.__new__(cls)
    vars(module).update(fields)
    return module


def with_fields(module: Module, **changes: Any) -> Module:
    """A copy of a module with some fields changed."""
    return from_fields(type(module), vars(module) | changes)
