"""Reading paths of a chain: from tables, from PLUMED's and GROMACS's files, and from .npy."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from .._core import warn
from .groups import Codes, check_order, group_codes, steps_within, tells_time, times_in_file
from .parsing.dates import REMEDY
from .parsing.files import MAX_COLUMNS, File, Options, existing, refuse_past
from .parsing.numbers import is_number
from .parsing.table import (
    Table,
    counted,
    describe,
    has_bookkeeping_name,
    has_key_name,
    listed,
    name_key,
)
from .series import data_columns, numbers_table, values_of
from .timeline import FEWEST_FOR_MEAN, MOST_UNEVEN, Timetable, is_even, usual_step
from .times import counts, numbers_in

# What PLUMED prints of a bias, and how it declares a periodic column.
_BIAS = re.compile(r"(.+\.)(r?bias|rct|work|force2|zed|neff|nker)")
_BOUND = re.compile(r"#!\s*SET\s+(min|max)_(\S+)\s+(\S+)")
_MULTIPLE_OF_PI = re.compile(r"([-+]?[\d.]*)\s*\*?\s*(?:pi|π)", re.IGNORECASE)

_SAME_STEP = 0.03  # the relative difference that two paths' steps may have
_MAX_ARRAY_VALUES = 200 * 10**6


class Recording(NamedTuple):
    """Paths, and what their files say about them.

    Attributes:
        paths: NaN marks a missing value.
        names: Of the paths' columns.
        periods: By the name of a column, where a file declares one.
        time_step: The time between frames, if the files have times.
        time_name: Of their column.
        left_out: Words for the parts of the files that are not in the paths.
        bias: The column that shows a varying bias, if a file has one.
    """

    paths: list[Float[np.ndarray, "t d"]]
    names: list[str]
    periods: dict[str, float]
    time_step: str | None
    time_name: str | None
    left_out: list[str]
    bias: str | None = None

    def refuse_bias(self) -> None:
        """Raise `ValueError` if the paths come from a biased run."""
        if self.bias is not None:
            raise ValueError(
                f"Column {self.bias!r} shows a biased run, whose timescales may be far shorter "
                "than the system's own. Give --biased for those of the biased motion."
            )

    def periods_by_column(self, given: Sequence[tuple[str, float]] = ()) -> dict[int, float]:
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


def read_paths(
    files: File | Sequence[File],
    columns: Sequence[str] = (),
    *,
    by: str | None = None,
    biased: bool = False,
    **options: Any,
) -> Recording:
    """The paths in tables, in the output of PLUMED, GROMACS, Colvars or OpenMM, or in .npy files.

    Args:
        files: One file or several, with the same columns and the same step in time.
        columns: The coordinates. By default they are all the columns of data.
        by: A column that tells paths apart.
        biased: Whether to read a run under a varying bias, which is otherwise an error.
        **options: As for `read_series`.
    """
    files = [files] if isinstance(files, str | os.PathLike) else files
    columns = [columns] if isinstance(columns, str) else columns
    recording = load_paths(files, columns, by, Options(**options))
    if not biased:
        recording.refuse_bias()
    return recording


def load_paths(
    files: Sequence[File], columns: Sequence[str], by: str | None, options: Options
) -> Recording:
    """The paths of all the files. Without `columns`, every column of data is a coordinate."""
    if not 0 < len(files) == len({Path(file).resolve() for file in files}):
        raise ValueError("There is no file, or one is named twice, which would count it twice.")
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
    bias = next((part.bias for part in parts if part.bias), None)
    return Recording(paths, first.names, periods, timed.time_step, timed.time_name, left_out, bias)


def _require_one_step(step: str | None, other: str | None) -> None:
    if step is None or other is None or step == other:
        return
    size, other_size = (
        angle_of(each) or pd.to_timedelta([each], errors="coerce").total_seconds()[0]
        for each in (step, other)
    )
    if not abs(size - other_size) <= _SAME_STEP * size:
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
    codes = group_codes(table, keys)
    labels = table.columns([*keys, *columns])[len(keys) :]
    labels = labels or _coordinates(table, keys, codes, options)
    frame = values_of(table, labels, options)
    if options.time is None and "1" in table.others(labels) and _is_counter(table, "1", codes):
        options = replace(options, time="1")
    times = times_in_file(table, labels + keys, codes, options)
    unused = [name for name in table.others(labels + keys) if times is None or name != times.name]
    left_out, periods = [*table.left_out, *_left_out(unused)], _declared_periods(table, labels)
    biases = (label for label in table.others([]) if _BIAS.fullmatch(label))
    bias = next((label for label in biases if table.cells[label].nunique() > 1), None)
    if times is None:
        groups = frame.groupby(codes).indices.values()
        paths = [path for rows in groups for path in _split_at_empty_rows(frame.iloc[rows], table)]
        return Recording(paths, labels, periods, None, None, left_out, bias)
    timetable = Timetable(times, _runs(times, codes, frame.index))
    paths = np.split(frame.to_numpy()[timetable.order], _path_starts(timetable))
    return Recording(paths, labels, periods, timetable.step, str(times.name), left_out, bias)


def _left_out(columns: list[str]) -> list[str]:
    return [f"the column(s) {listed(columns)}"] if columns else []


def _coordinates(table: Table, keys: list[str], codes: Codes, options: Options) -> list[str]:
    """The columns of data, less those of a biasing action, counters and the number of a path."""
    actions = tuple(match[1] for match in map(_BIAS.fullmatch, table.cells.columns) if match)
    labels = [k for k in data_columns(table, keys, options) if not k.startswith(actions)]
    labels = [k for k in labels if not (_is_counter(table, k, codes) or _numbers_paths(table, k))]
    if not labels:
        raise ValueError(
            f"Found no coordinates among the columns {listed(list(table.cells.columns))}. Name "
            "them with --columns, or set --separator."
        )
    return labels


def _numbers_paths(table: Table, label: str) -> bool:
    is_key = has_key_name(label) or name_key(label) in ("run", "path", "traj")
    return is_key and all(map(str.isdecimal, table.cells[label].head(1000)))


def _is_counter(table: Table, label: str, codes: Codes) -> bool:
    """Whether a column tells the time, moves in equal steps, or only rises as a clock does."""
    if (values := numbers_in(table, label)) is None:
        return False
    steps = steps_within(values, codes)
    never_falls = steps.any() and (steps >= 0).all()
    if never_falls and (label == "1" or not (values % 1).any() or is_even(np.unique(values))):
        return True
    return counts(steps) or counts(-steps) or tells_time(label, values, codes)


def _runs(times: pd.Index, codes: Codes, lines: pd.Index) -> Codes:
    """Each row's run. A restart, which goes back among the times written, starts a new one."""
    order, ticks = np.argsort(codes, kind="stable"), np.asarray(getattr(times, "asi8", times))
    steps, goes_on = np.diff(ticks[order]), np.diff(codes[order]) == 0
    usual, by_time = np.median(np.abs(steps)) if len(steps) else 0, np.argsort(ticks)
    # A restart's times may differ from the first run's by rounding.
    restarts = goes_on & (steps <= 0.01 * usual)
    overlaps = (steps_within(ticks[by_time], codes[by_time]) <= usual / 2).any()
    if not (overlaps and 0 < restarts.sum() <= len(times) / 10):
        check_order(times, lines, codes)
        return codes
    warn(
        f"The time goes back or stands still at {counted(restarts.sum(), 'line')}, first at line "
        f"{lines[order[1:][restarts][0]]}, as after a restart. A new path starts there."
    )
    return np.append(0, np.cumsum(restarts | ~goes_on))[np.argsort(order)]


def _path_starts(timetable: Timetable) -> Int[np.ndarray, " k"]:
    """The rows that do not follow the last after one step. Times without one step are an error."""
    distances, (breaks, uneven) = timetable.distances, timetable.breaks()
    if uneven > MOST_UNEVEN:
        raise ValueError(
            f"The times are unevenly spaced at {uneven:.0%} of the rows, but a lag needs one step. "
            f"Resample the paths, {REMEDY}"
        )
    for run in np.split(distances, np.flatnonzero(np.isnan(distances))):
        if len(run) > FEWEST_FOR_MEAN and abs((own := usual_step(run[1:])) - 1) > _SAME_STEP:
            _require_one_step(timetable.step, f"{own:.3g} times as far")
    if (breaks & (distances > 0)).any():
        warn("Some times are absent. A new path starts after each gap.")
    return np.flatnonzero(breaks) + 1


def _split_at_empty_rows(frame: pd.DataFrame, table: Table) -> list[np.ndarray]:
    """Without times, an empty row or a further header may stand between paths, so none spans it."""
    headers = [line for line, text in table.comments.items() if re.match(r"#!\s*FIELDS", text)]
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
    steps = np.diff(values.astype(np.float64))
    is_rising = steps.size > 1 and (steps > 0).all()
    return has_bookkeeping_name(name) or bool(is_rising and is_even(np.cumsum(steps)))


def _opened(file: Path) -> np.ndarray:
    try:
        # Mapped, a file is measured before it is read. Pickles, which run code, are refused.
        return np.asarray(np.lib.format.open_memmap(existing(file), "r"))
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{file.name} is not one whole array of numbers, as np.save writes it ({error}). Save "
            "each path to an .npy file of its own."
        ) from None
