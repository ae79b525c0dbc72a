"""A study as plain data: for the record, and to tell one configuration from another."""

import dataclasses
import hashlib
import operator
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .. import __version__
from .._core import default_float
from ..chains import FiniteChain
from ..learners import KernelLearner, KernelSGD, Learner, evaluate_schedule
from ..solvers import Samples, Solver
from .design import Study
from .planning import Cell

# A part of a study, a function that uses it, and that function's other arguments.
Call = tuple[Any, ...]

_LONGEST_LISTED = 400
_LIBRARIES = ("jaxmk", "builtins", "numpy", "jax", "jaxlib")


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
        if isinstance(value, FiniteChain):
            del fields["labels"]  # no number depends on them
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


def _is_users(value: object) -> bool:
    return _library(value) != "jaxmk" if callable(value) else _library(value) not in _LIBRARIES


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _holds_users_code(tree: object) -> bool:
    return any(map(_is_users, jax.tree.leaves(tree, is_leaf=_is_users)))


def _function_digests(study: Study, cells: list[Cell]) -> dict[str, str]:
    """A user's function is known by the program that it traces to, with all that it closes over.

    jaxmk's own code around it is left out, so that a later release can resume the study.
    """
    calls: dict[str, list[Call]] = {}
    for cell in cells:
        source, problem = study.chains[cell.chain], cell.dataset.problem
        noise = np.zeros(source.chain.noise_shape, default_float())
        calls[f"chain {cell.chain}"] = [
            (source.chain, type(source.chain).step, problem.points[0], noise),
            (source.target, operator.call, problem.points[:2]),
        ]
    x, y = (part[np.arange(8) % len(part)] for part in (problem.points, problem.mean))
    calls |= {f"learner {name}": _calls(learner, x, y) for name, learner in study.learners.items()}
    digests = {
        name: "".join(_traced_digest(*call) for call in group if _holds_users_code(call[0]))
        for name, group in calls.items()
    }
    return {name: digest for name, digest in digests.items() if digest}


def _calls(learner: Learner, x: Array, y: Array) -> list[Call]:
    if not isinstance(learner, KernelLearner) or _library(learner) != "jaxmk":
        return [(learner, lambda own, x, y: own.fit(x, y, throw=False).predict(x), x, y)]
    rows, kernel = x.reshape(len(x), -1), learner.kernel
    samples = Samples(rows, y.reshape(len(y), -1), None, len(x))

    def solve(solver: Solver, x: Array) -> Array:
        return solver.factorize(kernel, samples, jnp.ones((), x.dtype)).solve()(x)

    calls: list[Call] = [
        (kernel, type(kernel).evaluate, rows[0], rows[1]),
        (learner.solver, solve, rows),
    ]
    if isinstance(learner, KernelSGD):
        schedules = learner.step_size, learner.regularization
        calls += [(each, evaluate_schedule, np.arange(2), x.dtype) for each in schedules]
        calls.append((learner.initial_function, operator.call, x))
    return calls


def _traced_digest(part: object, function: Callable[..., object], *arguments: object) -> str:
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    traced = jax.jit(lambda arrays: function(part, *eqx.combine(arrays, rest))).trace(arrays)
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
