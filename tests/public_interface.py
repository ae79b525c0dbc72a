"""Every public name with its signature. Run as a module, it prints the list."""

import dataclasses
import importlib
import inspect
import types

import jaxmk


def _signature(function):
    def bare(parameter):
        default = parameter.default
        if not isinstance(default, bool | int | float | str | tuple | type(None) | type):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [
        bare(p) for p in inspect.signature(function).parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _is_ours(cls):
    return cls.__module__.startswith("jaxmk.")


def _members(path, cls):
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    defined = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    for name in sorted(name for name in {*fields, *defined} if not name.startswith("_")):
        member = getattr(cls, name, None)
        is_method = name not in fields and inspect.isfunction(member)
        yield f"{path}.{name}{_signature(member) if is_method else ''}", None


def _entries(path, value, seen):
    if isinstance(value, types.ModuleType):
        yield path, value
        if value not in seen:
            seen.add(value)
            for name in sorted(value.__all__):
                yield from _entries(f"{path}.{name}", getattr(value, name), seen)
    elif isinstance(value, type):
        has_constructor = not issubclass(value, Exception | int | jaxmk.learners.Model)
        yield path + (_signature(value.__init__) if has_constructor else ""), value
        if value not in seen:
            seen.add(value)
            yield from _members(path, value)
    else:
        yield path + _signature(value), value


def public_interface():
    """Each line of the list, with the object that it names, or None for a class's member."""
    seen = set()
    estimators = importlib.import_module("jaxmk.sklearn")
    return dict([*_entries("mk", jaxmk, seen), *_entries("jaxmk.sklearn", estimators, seen)])


if __name__ == "__main__":
    print("\n".join(public_interface()))
