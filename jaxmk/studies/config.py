"""Reading a study from a TOML file."""

import difflib
import functools
import inspect
import itertools
import math
import os
import runpy
import tomllib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from .. import kernels, solvers, tables
from .._core import limited_count
from ..chains import AbstractChain, Chain, FiniteChain, catalog
from ..learners import KernelRidge, KernelRLS, KernelSGD, PowerDecay
from .design import MAX_CONFIG_BYTES, SCHEME_OPTIONS, Scheme, Source, Study, refuse_many_settings
from .planning import blaming

Table = dict[str, Any]
Types = dict[str, Callable[..., Any]]


def _by_name(*types: Any) -> Types:
    return {each.__name__: each for each in types}


_CATALOG = [getattr(catalog, name) for name in catalog.__all__]
_CHAINS = _by_name(
    Chain, FiniteChain, *(each for each in _CATALOG if issubclass(each, AbstractChain))
)
_LEARNERS = _by_name(KernelRidge, KernelRLS, KernelSGD)
_KERNELS: Types = {
    name: kind
    for name in kernels.__all__
    if inspect.isclass(kind := getattr(kernels, name)) and not inspect.isabstract(kind)
}
_SOLVERS = _by_name(
    solvers.Auto, solvers.ConjugateGradient, solvers.Exact, solvers.LowRank, solvers.Nystrom
)
_NESTED = {"kernel": _KERNELS, "left": _KERNELS, "right": _KERNELS, "solver": _SOLVERS}
_SCHEDULES = ("step_size", "regularization")
_FUNCTIONS = ("step", "target", "function", "feature_map", "initial_function")
_SOURCE_KEYS = ("start", "target", "noise_scale", "noise_law")
# Under any other key, a list is an axis of the grid.
_ARRAYS = ("matrix", "noise_shape", "start", "states", "transition_matrix")


def read_config(file: str | os.PathLike[str] | None = None, *, seeds: int | None = None) -> Study:
    """The study that a TOML file describes, or without a file the default one.

    A file may name Python functions as "file.py:name", and reading it then runs those files.

    Args:
        file: The configuration. Files that it names are relative to its folder.
        seeds: A number of seeds in place of the file's.
    """
    path = Path(__file__).with_name("default.toml") if file is None else Path(file)
    if not path.is_file():
        raise FileNotFoundError(f"There is no configuration file {path}.")
    with blaming(path.name):
        limited_count(path.stat().st_size, "The number of bytes", MAX_CONFIG_BYTES, at_least=0)
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except UnicodeDecodeError:
            raise ValueError("TOML must be saved as UTF-8, and this file is not.") from None
        except RecursionError:
            raise ValueError("Its lists or tables are nested too deeply.") from None
        _require_keys(table, Study)
        sections = (table.get(key, "") for key in ("chains", "learners", "sampling"))
        refuse_many_settings(math.prod(_grid_size(entries, "") or 1 for entries in sections))
        reader = _Reader(path.parent)
        parts = {
            "chains": _named(table["chains"], "chains", reader.source),
            "learners": _named(table["learners"], "learners", reader.learner),
            "sampling": list(_schemes(table.get("sampling", "trajectory"))),
        }
        study = _call(Study, table | parts)
    return study if seeds is None else Study(**vars(study) | {"seeds": seeds})


def _named(entries: Any, section: str, build: Callable[[Table], Any]) -> dict[str, Any]:
    built = {}
    for number, entry in enumerate(_as_list(entries), start=1):
        with blaming(f"[[{section}]] number {number}"):
            table = _as_table(entry)
            stem = str(table.pop("name", table.get("type")))
            for point, choices in _grid(table, ""):
                name = " ".join([stem, *choices])
                if name in built:
                    raise ValueError(f"{name!r} occurs twice. Tell them apart with the key name.")
                built[name] = build(point)
    return built


def _schemes(entries: Any) -> Iterator[Scheme]:
    with blaming("sampling"):
        for entry in _as_list(entries):
            for point, _ in _grid(_as_table(entry), ""):
                name = _type_of(point, SCHEME_OPTIONS)
                _require_known(point, ["type", *SCHEME_OPTIONS[name]], "key")
                yield Scheme(point.pop("type"), **point)


def _grid_size(value: object, key: str) -> int:
    """The length of `_grid`, without building it."""
    if isinstance(value, dict):
        return math.prod(
            _grid_size(v, f"{key}.{name}".lstrip(".")) or 1 for name, v in value.items()
        )
    if not isinstance(value, list) or key in _ARRAYS:
        return 1
    return sum(_grid_size(item, key) if isinstance(item, dict) else 1 for item in value)


def _grid(value: Any, key: str) -> list[tuple[Any, list[str]]]:
    """Each combination of the lists within a value, with words for what was chosen."""
    if isinstance(value, dict):
        axes = [_grid(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()]
        return [
            (
                {name: item for name, (item, _) in zip(value, point, strict=True)},
                [word for _, words in point for word in words],
            )
            for point in itertools.product(*axes)
        ]
    if not isinstance(value, list) or key in _ARRAYS:
        return [(value, [])]
    if not value:
        raise ValueError(f"{key} is an empty list, which leaves nothing to run.")
    return [
        (point, [f"{key}={_label(point)}"] if len(value) > 1 else words)
        for item in value
        for point, words in (_grid(item, key) if isinstance(item, dict) else [(item, [])])
    ]


def _label(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value)
    arguments = ", ".join(_label(item) for key, item in value.items() if key != "type")
    return f"{value.get('type', '')}({arguments})"


class _Reader:
    """Builds objects from tables, with files relative to one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._run_file = functools.cache(lambda path: runpy.run_path(str(path)))

    def learner(self, table: Table) -> Any:
        return self._build(table, _LEARNERS)

    def source(self, table: Table) -> Source:
        options = {key: table.pop(key) for key in _SOURCE_KEYS if key in table}
        chain = self._build(table, _CHAINS, ("name", *_SOURCE_KEYS))
        if "noise_law" in options:  # `noise` is an argument of several chains
            options["noise"] = options.pop("noise_law")
        if options.get("target") == "builtin" and hasattr(chain, "target"):
            options["target"] = chain.target
        elif "target" in options:
            options["target"] = self._function(options["target"], "target")
        return Source(chain, **options)

    def _build(self, entry: Any, types: Types, also: Collection[str] = ()) -> Any:
        table = _as_table(entry)
        kind = types[_type_of(table, types)]
        del table["type"]
        _require_keys(table, kind, also)
        return _call(kind, {key: self._argument(key, value) for key, value in table.items()})

    def _argument(self, key: str, value: Any) -> Any:
        if key in _FUNCTIONS or (key in _SCHEDULES and isinstance(value, str) and ":" in value):
            return self._function(value, key)
        with blaming(key):
            if key in _NESTED:
                return self._build(value, _NESTED[key])
            if key in _SCHEDULES and isinstance(value, dict):
                schedule = {"type": "PowerDecay"} | value
                return self._build(schedule, _by_name(PowerDecay))
            if key == "transition_matrix" and isinstance(value, str):
                return tables.read_matrix(self.folder / value)[0]
        return value

    def _function(self, reference: Any, key: str) -> Any:
        file, _, name = str(reference).rpartition(":")
        if not file.endswith(".py"):
            raise ValueError(f'{key} must name a function as "file.py:name", but is {reference!r}.')
        if not (self.folder / file).is_file():
            raise ValueError(f"{key} names {self.folder / file}, which does not exist.")
        defined = self._run_file(self.folder / file)
        if name not in defined:
            raise ValueError(f"{key} names {name!r}, which {file} does not define.")
        return defined[name]


def _as_list(entries: Any) -> list[Any]:
    return entries if isinstance(entries, list) else [entries]


def _as_table(entry: Any) -> Table:
    """A bare name stands for a table with only its type."""
    if not isinstance(entry, dict | str):
        raise ValueError(f"Expected the name of a type, or a table with one, but got {entry!r}.")
    return dict(entry) if isinstance(entry, dict) else {"type": entry}


def _type_of(table: Table, types: Collection[str]) -> str:
    if "type" not in table:
        raise ValueError(f"The key type is missing among {list(table)}. Types: {', '.join(types)}.")
    _require_known([str(table["type"])], types, "type")
    return table["type"]


def _require_known(names: Collection[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known) or 'none'}."
            )
            raise ValueError(f"Unknown {what} {name!r}. {hint}")


def _parameters(kind: Any) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(kind.__init__).parameters.items())[1:])


def _require_keys(table: Table, kind: Any, also: Collection[str] = ()) -> None:
    parameters = _parameters(kind)
    if misplaced := [key for key in table if key in _parameters(Study) and kind is not Study]:
        raise ValueError(f"The key {misplaced[0]!r} must come before the first [[section]].")
    _require_known(table, [*parameters, *also], "key")
    for name, declared in parameters.items():
        if declared.default is declared.empty and name not in table:
            raise ValueError(f"The key {name!r} is missing.")


def _call(kind: Any, arguments: Table) -> Any:
    """In Python any text counts as true, and true as 1, so a mistake would pass unnoticed."""
    for name, value in arguments.items():
        wants_flag = isinstance(_parameters(kind)[name].default, bool)
        if wants_flag != isinstance(value, bool):
            expected = "be" if wants_flag else "not be"
            raise ValueError(f"{name} must {expected} true or false, but is {value!r}.")
    return kind(**arguments)
