"""Every public name with its signature. Run as a module, it prints the list."""

import importlib
import inspect
import re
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


def _constructor(cls):
    """The signature, unless only jaxmk makes instances."""
    if issubclass(cls, Exception | int | tuple | jaxmk.learners.Model) or inspect.isabstract(cls):
        return ""
    signature = _signature(cls.__init__)
    return "" if re.search(r"[( ]_", signature) else signature


def _members(path, cls):
    """What a class defines itself, or inherits from a class that is not exported."""
    for base in cls.__mro__:
        library, *packages = base.__module__.split(".")
        if library != "jaxmk":
            continue
        package = importlib.import_module(f"jaxmk.{packages[0]}")
        if base is not cls and base.__name__ in getattr(package, "__all__", ()):
            continue
        for name in sorted({*vars(base), *inspect.get_annotations(base)}):
            # scikit-learn adds the set_…_request methods.
            if not name.startswith("_") and not name.endswith("_request"):
                member = getattr(cls, name, None)
                yield (
                    f"{path}.{name}{_signature(member) if inspect.isfunction(member) else ''}",
                    None,
                )


def _entries(path, value, seen):
    if isinstance(value, types.ModuleType):
        yield path, value
        if value not in seen:
            seen.add(value)
            for name in sorted(value.__all__):
                yield from _entries(f"{path}.{name}", getattr(value, name), seen)
    elif isinstance(value, type):
        yield path + _constructor(value), value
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
