"""A study as plain data: for the record, and to tell one configuration from another."""

import dataclasses
import hashlib
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .. import __version__
from .._core.arrays import default_float
from .._core.storable import with_fields
from ..solvers import Exact
from .design import AnyLearner, Study
from .planning import Cell

_LONGEST_LISTED = 400


def describe_study(study: Study, cells: list[Cell]) -> dict[str, Any]:
    """Everything that the numbers depend on, but not the memory budget or the devices."""
    return {
        "seeds": study.seeds,
        "sample_sizes": list(study.sample_sizes),
        "chains": {name: describe(source) for name, source in study.chains.items()},
        "sampling": [str(scheme) for scheme in study.sampling],
        "learners": {name: describe(learner) for name, learner in study.learners.items()},
        "bounds": study.bounds,
        "failure_probability": study.failure_probability,
        "precision": default_float().name,
        "functions": _function_digests(study, cells),
    }


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("jax", "jaxlib", "equinox", "numpy")}
    return {"jaxmk": __version__, **libraries, "python": platform.python_version()}


def describe(value: Any) -> Any:
    """A tree of modules as dictionaries, lists, numbers and text."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__} | {
            name.lstrip("_"): describe(field) for name, field in fields.items() if field is not None
        }
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if eqx.is_array(value):
        array = np.asarray(value)
        if array.size <= _LONGEST_LISTED:
            return array.tolist()
        return {"shape": list(array.shape), "digest": _digest(array.tobytes())}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    function = getattr(value, "func", value)
    return {"python": getattr(function, "__name__", type(function).__name__)}


def numbers_in(description: Any, prefix: str) -> dict[str, float]:
    """The single numbers of a description, by dotted name."""
    if isinstance(description, dict):
        parts = (numbers_in(value, f"{prefix}.{key}") for key, value in description.items())
        return {name: number for part in parts for name, number in part.items()}
    return {prefix: description} if type(description) in (int, float) else {}


def _holds_function(description: Any) -> bool:
    if isinstance(description, dict):
        return "python" in description or _holds_function(list(description.values()))
    return isinstance(description, list) and any(map(_holds_function, description))


def _function_digests(study: Study, cells: list[Cell]) -> dict[str, str]:
    """A user's function is known by the program that it traces to, with all that it closes over."""
    digests = {}
    small = {cell.chain: dataclasses.replace(cell.dataset, size=4) for cell in cells}
    for name, dataset in small.items():
        if _holds_function(describe(study.chains[name])):
            digests[f"chain {name}"] = _traced_digest(dataset.draw, np.uint32(0))
    problem = cells[0].dataset.problem
    for name, learner in study.learners.items():
        if _holds_function(describe(learner)):
            digests[f"learner {name}"] = _traced_digest(
                _predictor(learner), problem.points[:2], problem.mean[:2]
            )
    return digests


def _predictor(learner: AnyLearner) -> Callable[..., Any]:
    return lambda x, y: with_fields(learner, solver=Exact()).fit(x, y, throw=False).predict(x)


def _traced_digest(function: Callable[..., Any], *arguments: Any) -> str:
    traced = jax.jit(lambda *inputs: function(*inputs)).trace(*arguments)
    return _digest(traced.lower(lowering_platforms=("cpu",)).as_text().encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def first_difference(old: Any, new: Any, place: str = "") -> str | None:
    """Where two descriptions differ, in words."""
    if isinstance(old, dict) and isinstance(new, dict):
        if list(old) != list(new):
            return f"{place or 'the study'} had {list(old)} and now has {list(new)}"
        found = (first_difference(old[key], new[key], f"{place}.{key}".lstrip(".")) for key in old)
        return next(filter(None, found), None)
    return None if old == new else f"{place} was {old!s:.60} and is now {new!s:.60}"
