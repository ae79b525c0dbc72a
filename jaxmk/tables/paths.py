"""Reading paths of a chain: from tables, from PLUMED's and GROMACS's files, and from .npy."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from .._core import warn
from .groups import check_order, group_codes, refuse_several_series
from .parsing.files import MAX_COLUMNS, File, Options, existing, refuse_past
from .parsing.numbers import is_number
from .parsing.table import (
    Table,
    counted,
    describe,
    has_bookkeeping_name,
    has_key_name,
    has_time_name,
    listed,
    mentions_time,
    name_key,
)
from .series import data_columns, numbers_table, values_of
from .timeline import absent_before, spacing
from .times import find_times, numbers_in, warn_of_order

# What PLUMED prints of a bias, and how it declares a periodic column.
_BIAS = re.compile(r"\.(bias|rbias|rct|work|force2|zed|neff|nker)$")
_BOUND = re.compile(r"#!\s*SET\s+(min|max)_(\S+)\s+(\S+)")
_MULTIPLE_OF_PI = re.compile(r"([-+]?[\d.]*)\s*\*?\s*(?:pi|π)", re.IGNORECASE)


_MAX_ARRAY_VALUES = 200 * 10**6


class Recording(NamedTuple):
    """Paths, and what their files say about them.

    Attributes:
        paths: NaN marks a missing value.
        periods: By the name of a column, where a file declares one.
        time_step: The time between frames, if the files have times.
        time_name: Of their column.
    """

    paths: list[Float[np.ndarray, "t d"]]
    names: list[str]
    periods: dict[str, float]
    time_step: str | None
    time_name: str | None
    left_out: list[str]

    def periods_by_column(self, given: Sequence[tuple[str, float]]) -> dict[int, float]:
        """The declared periods, or in their place those that a user gives by name."""
        header = Table(pd.DataFrame(columns=self.names))
        named = [*self.periods.items(), *given]
        return {self.names.index(header.column(name)): period for name, period in named}

    def description(self) -> str:
        """One sentence on what was read."""
        frames = counted(sum(map(len, self.paths)), "frame")
        times = "in the order given, without times"
        if self.time_step is not None:
            times = f"by {self.time_name!r} in steps of {self.time_step}"
        what = f"{listed(self.names)}: {frames} in {counted(len(self.paths), 'path')}, {times}"
        return describe(what, self.left_out)


def angle_of(text: str) -> float | None:
    """A number, or a multiple of π such as -pi or 2pi."""
    try:
        if match := _MULTIPLE_OF_PI.fullmatch(text.strip()):
            return np.pi * float(match[1] if match[1].strip("+-") else f"{match[1]}1")
        return float(text)
    except ValueError:
        return None


def load_paths(
    files: Sequence[File], columns: Sequence[str], by: str | None, options: Options
) -> Recording:
    """The paths of all the files. Without `columns`, every column of data is a coordinate."""
    if len({Path(file).resolve() for file in files}) < len(files):
        raise ValueError("A file is named twice, which would count its frames twice.")
    parts = []
    for file in files:
        try:
            parts.append(_load(Path(file), columns, by, options))
        except ValueError as error:
            raise error if len(files) == 1 else ValueError(f"{file}: {error}") from None
    first, paths = parts[0], []
    timed = next((part for part in parts if part.time_step is not None), first)
    for file, part in zip(files, parts, strict=True):
        keys, own_keys = ([name_key(name) for name in each.names] for each in (first, part))
        if sorted(keys) != sorted(own_keys):
            raise ValueError(
                f"{file} has the columns {listed(part.names)}, but {files[0]} has "
                f"{listed(first.names)}. Name those that they share with --columns."
            )
        _require_one_step(timed.time_step, part.time_step)
        order = slice(None) if keys == own_keys else list(map(own_keys.index, keys))
        paths += [path[:, order] for path in part.paths]
    periods = {name: period for part in parts for name, period in part.periods.items()}
    left_out = list(dict.fromkeys(words for part in parts for words in part.left_out))
    return Recording(paths, first.names, periods, timed.time_step, timed.time_name, left_out)


def _require_one_step(step: str | None, other: str | None) -> None:
    if step is None or other is None or step == other:
        return
    size, other_size = angle_of(step), angle_of(other)
    if size is None or other_size is None or abs(size - other_size) > 0.01 * size:
        raise ValueError(
            f"The frames of one path are {step} apart in time, and those of another {other}. A lag "
            "needs one step: thin the finer path, or give --time none if the steps are the same."
        )


def _load(file: Path, columns: Sequence[str], by: str | None, options: Options) -> Recording:
    """The paths in one file."""
    if file.suffix.lower() in (".npy", ".npz"):
        return _load_array(file, columns, by, options)
    table = numbers_table(file, [*columns, *([by] if by else [])], options)
    keys = [] if by is None else [table.column(by)]
    labels = table.columns([*keys, *columns])[len(keys) :] or _coordinates(table, keys, options)
    _warn_of_bias(table)
    frame = values_of(table, labels, options)
    times = _times(table, [*labels, *keys], options)
    if by is None:
        refuse_several_series(table, labels, times, options)
    if options.time is None and (by is None or times is None):
        warn_of_order(table, labels, times)
    codes = group_codes(table, keys[0]) if keys else np.zeros(len(frame), int)
    groups = frame.groupby(codes).indices.values()
    unused = [name for name in table.others(labels + keys) if times is None or name != times.name]
    left_out, periods = [*table.left_out, *_left_out(unused)], _declared_periods(table, labels)
    if times is None:
        paths = [path for rows in groups for path in _split_at_empty_rows(frame.iloc[rows], table)]
        return Recording(paths, labels, periods, None, None, left_out)
    runs = [run for rows in groups for run in _runs(frame.iloc[rows], times[rows])]
    longest = max(runs, key=len).index
    step = spacing(longest) if len(longest) > 1 else None
    for run in runs:
        _require_one_step(step, spacing(run.index) if len(run) > 2 else None)
    paths = [path for run in runs for path in _split_at_gaps(run)]
    return Recording(paths, labels, periods, step, str(times.name), left_out)


def _left_out(columns: list[str]) -> list[str]:
    return [f"the column(s) {listed(columns)}"] if columns else []


def _coordinates(table: Table, keys: list[str], options: Options) -> list[str]:
    """The columns of data, less a bias, a counter of time and the number of a path."""
    labels = [
        label
        for label in data_columns(table, keys, options)
        if not (_BIAS.search(label) or _is_clock(table, label) or _numbers_paths(table, label))
    ]
    if not labels:
        raise ValueError(
            f"Found no coordinates among the columns {listed(list(table.cells.columns))}. Name "
            "them with --columns, or set --separator."
        )
    return labels


def _numbers_paths(table: Table, label: str) -> bool:
    is_key = has_key_name(label) or name_key(label) in ("run", "path", "traj", "walker", "replica")
    return is_key and all(map(str.isdecimal, table.cells[label].head(1000)))


def _is_clock(table: Table, label: str) -> bool:
    """Whether a column mostly rises in equal steps. A restart may set it back now and then."""
    is_named = has_time_name(label) or mentions_time(label) or name_key(label) == "frame"
    if not (is_named or label == table.cells.columns[0]):
        return False
    if (values := numbers_in(table, label)) is None or len(values) < 3:
        return False
    steps = np.diff(values)
    usual = np.median(steps)
    return bool(usual > 0 and np.isclose(steps, usual, 0.15 if is_named else 0.01, 0).mean() > 0.7)


def _times(table: Table, data: list[str], options: Options) -> pd.Index | None:
    if options.time is None and options.date_format is None:
        for label in table.others(data):
            if (mentions_time(label) or label in ("1", "frame")) and _is_clock(table, label):
                found = find_times(table, data, None, None)
                return pd.Index(table.numbers(label), name=label) if found is None else found
    return find_times(table, data, options.time, options.date_format)


def _runs(frame: pd.DataFrame, times: pd.Index) -> list[pd.DataFrame]:
    """The rows by time. A restart, which repeats times that were written, starts a new run."""
    lines, frame = frame.index, frame.set_axis(times)
    restarts = np.flatnonzero(times[1:] <= times[:-1]) + 1
    if not times.has_duplicates or len(restarts) > len(times) / 10:
        check_order(times, lines)
        return [frame.sort_index()]
    warn(
        f"The time goes back or stands still at {counted(len(restarts), 'line')}, first at line "
        f"{lines[restarts[0]]}, as after a restart. A new path starts there."
    )
    return [frame.iloc[start:stop] for start, stop in pairwise([0, *restarts, len(frame)])]


def _split_at_gaps(run: pd.DataFrame) -> list[np.ndarray]:
    gaps = np.flatnonzero(absent_before(run.index)) if len(run) > 1 else np.zeros(0, int)
    if len(gaps):
        warn("Some times are absent. A new path starts after each gap.")
    return np.split(run.to_numpy(), gaps)


def _split_at_empty_rows(frame: pd.DataFrame, table: Table) -> list[np.ndarray]:
    """Without times, an empty row or a further header may stand between paths, so none spans it."""
    headers = [line for line, text in table.comments.items() if re.match(r"&|#!\s*FIELDS", text)]
    marks = np.union1d(np.asarray(table.empty_lines, int), headers)
    breaks = np.flatnonzero(np.diff(np.searchsorted(marks, frame.index))) + 1
    # Some programs leave a row empty after every one.
    if not 0 < len(breaks) < len(frame) - 1:
        return [frame.to_numpy()]
    warn(
        f"A new path starts after each empty row or further header, first at line "
        f"{frame.index[breaks[0]]}."
    )
    return np.split(frame.to_numpy(), breaks)


def _declared_periods(table: Table, labels: list[str]) -> dict[str, float]:
    bounds = {
        (match[2], match[1]): angle_of(match[3])
        for text in table.comments.values()
        if (match := _BOUND.match(text))
    }
    ends = {label: (bounds.get((label, "min")), bounds.get((label, "max"))) for label in labels}
    return {k: high - low for k, (low, high) in ends.items() if not (low is None or high is None)}


def _warn_of_bias(table: Table) -> None:
    for label in table.others([]):
        if label.endswith(".bias") and table.cells[label].nunique() > 1:
            warn(
                f"Column {label!r} shows a biased run. The timescales are those of the biased "
                "motion, and may be far shorter than the system's own."
            )
            return


def _load_array(file: Path, columns: Sequence[str], by: str | None, options: Options) -> Recording:
    """The paths in an .npy file.

    Columns are named by the array's fields, or else 1, 2, ..., as in a table without a header.
    """
    if by is not None or options.where or options.time not in (None, "none"):
        raise ValueError(f"--by, --where and --time apply to tables, not to {file.name}.")
    array = _opened(file)
    fields = array.dtype.names
    kinds = {array.dtype[name].kind for name in fields} if fields else {array.dtype.kind}
    if kinds - set("biuf") or not 1 <= array.ndim <= (1 if fields else 3) or not array.size:
        raise ValueError(
            f"{file.name} must hold real numbers of shape (T,), (T, d) or (paths, T, d), but has "
            f"shape {array.shape} and type {array.dtype}."
        )
    refuse_past(array.size * len(fields or [1]), _MAX_ARRAY_VALUES, "values")
    array = array[:, None] if array.ndim == 1 and not fields else array
    if not fields and array.shape[-1] > array.size // array.shape[-1]:
        raise ValueError(
            f"{file.name} has shape {array.shape}, but a frame is a row. Transpose it, or save "
            "several paths with shape (paths, T, d)."
        )
    names = list(fields or map(str, range(1, array.shape[-1] + 1)))
    refuse_past(len(names), MAX_COLUMNS, "columns")
    labels = Table(pd.DataFrame(columns=names)).columns(columns)
    parts = {name: array[name] if fields else array[..., k] for k, name in enumerate(names)}
    labels = labels or [name for name in names if not _counts_frames(name, parts[name])] or names
    values = np.stack([parts[label] for label in labels], axis=-1, dtype=np.float64)
    if codes := [float(mark) for mark in options.marks if is_number(mark)]:
        values[np.isin(values, np.array(codes).astype(parts[labels[0]].dtype))] = np.nan
    left_out = _left_out([name for name in names if name not in labels])
    paths = list(values.reshape(-1, *values.shape[-2:]))
    return Recording(paths, labels, {}, None, None, left_out)


def _counts_frames(name: str, values: np.ndarray) -> bool:
    """Whether a column is the time, which would pose as the slowest mode."""
    if name != "1" or values.shape[-1] < 3:
        return has_bookkeeping_name(name)
    steps = np.diff(values.astype(np.float64))
    return bool(steps.flat[0] > 0 and np.allclose(steps, steps.flat[0], rtol=0.1, atol=0))


def _opened(file: Path) -> np.ndarray:
    try:
        # Mapped, a file is measured before it is read. Pickles, which run code, are refused.
        return np.asarray(np.lib.format.open_memmap(existing(file), "r"))
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{file.name} is not one whole array of numbers, as np.save writes it ({error}). Save "
            "each path to an .npy file of its own."
        ) from None
