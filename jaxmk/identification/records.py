"""Users' records as one checked table, their units, and the runs on which a model is tried."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core import Data, limited_count, safe_sqrt, spread_rows, warn
from ..chains import Support
from ..dynamics import checked_periods
from ..sampling import Paths, read_paths
from .expansion import library_of

Rows: TypeAlias = Int[np.ndarray, " n"]
Mask: TypeAlias = Bool[np.ndarray, " rows"]
Carry = TypeVar("Carry")

MOST_LAGS = 40
_MOST_COLUMNS = 16
_MOST_ROWS = 2_000_000
_LEAST_ROWS = 40
_ROWS_PER_COLUMN = 10
_NUM_CENTERS = 48


class Units(eqx.Module):
    """The centre and scale of each column. An angle's are taken along the circle.

    Attributes:
        angles: For each output that is one: its column, its period, and where the record's range
            begins, or None if the record counts whole turns.
    """

    output_center: Float[Data, " m"]
    output_scale: Float[Data, " m"]
    input_center: Float[Data, " k"]
    input_scale: Float[Data, " k"]
    support: Support
    angles: tuple[tuple[int, float, float | None], ...] = eqx.field(static=True)

    def difference(self, later: Data, earlier: Data) -> Data:
        """The change in rows of outputs, for an angle the short way round."""
        halves = {column: (period, -period / 2) for column, period, _ in self.angles}
        return _reduced(later - earlier, halves)

    def possible(self, outputs: Data) -> Data:
        """Rows of outputs within their bounds, with each angle in the record's range."""
        ranges = {column: (period, low) for column, period, low in self.angles if low is not None}
        rows = self.support.clip(outputs.reshape(-1, outputs.shape[-1]))
        return _reduced(rows.reshape(outputs.shape), ranges)

    def embedded(self, outputs: Float[Data, "n m"]) -> Float[Data, "n m+angles"]:
        """Standardised outputs, with each angle's sine in its place and the cosines last."""
        xp, columns = library_of(outputs), list(self.standard_outputs(outputs).T)
        for column, period, _ in self.angles:
            turn = outputs[:, column] * (2 * np.pi / period)
            columns[column] = xp.sin(turn)
            columns.append(xp.cos(turn))
        return xp.stack(columns, axis=1)

    def standard_outputs(self, outputs: Float[Data, "n m"]) -> Float[Data, "n m"]:
        return self.difference(outputs, self.output_center[None]) / self.output_scale[None]

    def standard_actions(self, actions: Float[Data, "n k"]) -> Float[Data, "n k"]:
        return (actions - self.input_center[None]) / self.input_scale[None]


def _reduced(values: Data, ranges: dict[int, tuple[float, float]]) -> Data:
    """The values with some columns taken modulo a period, into the range from a lowest value."""
    if not ranges:
        return values
    columns = [values[..., column] for column in range(values.shape[-1])]
    for column, (period, lowest) in ranges.items():
        columns[column] = (columns[column] - lowest) % period + lowest
    return library_of(values).stack(columns, axis=-1)


def delayed(values: Float[Data, "t ..."], steps: int, size: int | None = None) -> Data:
    """The rows so many steps later, cut or padded to a size, with NaN where there are none."""
    widths = [(steps, size or 0)] + [(0, 0)] * (values.ndim - 1)
    padded = library_of(values).pad(values, widths, constant_values=np.nan)
    return padded[: len(values) if size is None else size]


def scan(step: Callable[[Carry, Any], tuple[Carry, Data]], carry: Carry, rows: Any) -> Data:
    """What the steps of `lax.scan` give. Concrete rows take a loop, which needs no compilation."""
    if library_of(rows[0]) is not np:
        return jax.lax.scan(step, carry, rows)[1]
    results = []
    for row in zip(*rows, strict=True):
        carry, result = step(carry, row)
        results.append(result)
    return np.array(results)


class Dynamics(Protocol):
    """A model without its noise, for many states at once. A state begins with the latest outputs.

    The arrays are all NumPy's or all JAX's. Time is their first axis.
    """

    @property
    def units(self) -> Units:
        """Those of the record."""

    def start(self, past: Float[Data, "t n m"], actions: Float[Data, "t n k"]) -> Data:
        """The states after the last row of `past`. `actions[t]` led to `past[t]`."""

    def advance(self, states: Float[Data, "n s"], actions: Float[Data, "n k"]) -> Data:
        """The next states."""


def free_runs(dynamics: Dynamics, states: Data, actions: Float[Data, "t n k"]) -> Data:
    """The outputs after each action, of shape (t, n, m)."""

    def step(states: Data, row: tuple[Data]) -> tuple[Data, Data]:
        states = dynamics.advance(states, row[0])
        return states, states[:, : len(dynamics.units.output_scale)]

    return scan(step, states, (actions,))


class Trials(NamedTuple):
    """Stretches of a record to predict, side by side, each with the rows before it.

    Attributes:
        places: The row of each target in the record, or −1 past the end of its stretch.
    """

    past: Float[np.ndarray, "t n m"]
    past_actions: Float[np.ndarray, "t n k"]
    actions: Float[np.ndarray, "steps n k"]
    targets: Float[np.ndarray, "steps n m"]
    places: Int[np.ndarray, "steps n"]

    def predicted(self, dynamics: Dynamics) -> Float[np.ndarray, "steps n m"]:
        """The free runs of a model."""
        starts = dynamics.start(self.past, self.past_actions)
        return np.asarray(free_runs(dynamics, starts, self.actions))


class Record(NamedTuple):
    """All records end to end, in the user's units, with NaN for what is missing.

    Attributes:
        actions: In each row, the newest inputs that its outputs depend on.
        ages: How many rows of the same record come before each.
    """

    outputs: Float[np.ndarray, "rows m"]
    actions: Float[np.ndarray, "rows k"]
    ages: Int[np.ndarray, " rows"]
    units: Units

    def without(self, hidden: Mask) -> "Record":
        """The record with a gap in the outputs at these rows."""
        return self._replace(outputs=np.where(hidden[:, None], np.nan, self.outputs))

    def streaks(self, holds: Mask) -> Rows:
        """For how many rows a condition has held within the record, up to and including each."""
        rows = np.arange(len(holds))
        return np.minimum(rows - np.maximum.accumulate(np.where(holds, -1, rows)), self.ages + 1)

    def depths(self) -> Rows:
        """For each row, the most lags at which it and its window are complete."""
        outputs, actions = (self.streaks(np.isfinite(part).all(axis=1)) for part in self[:2])
        return np.minimum(outputs - 1, actions)

    def before(self, rows: Rows, length: int, shift: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and actions of so many rows before each of `rows + shift`, oldest first."""
        back = np.arange(length, 0, -1)[:, None] - shift
        is_inside, places = (back <= self.ages[rows])[:, :, None], (rows - back).clip(0)
        outputs, actions = (np.where(is_inside, part[places], np.nan) for part in self[:2])
        return outputs, actions

    def trials(self, scored: Mask, lags: int, steps: int, count: int) -> Trials:
        """Up to `count` runs over the scored rows, spread evenly, from complete windows."""
        streaks = self.streaks(scored & np.isfinite(self.actions).all(axis=1))
        rows = np.flatnonzero(scored & (self.depths() >= lags))
        lasts = np.flatnonzero(np.append(streaks[1:] <= streaks[:-1], True))
        room = lasts[np.searchsorted(lasts, rows)] + 1 - rows
        # Runs that begin late in a stretch would give the first few steps too much weight.
        is_long = room >= min(steps, np.quantile(room, 0.6) if len(rows) else 0)
        chosen = spread_rows(is_long.sum(), min(count, is_long.sum()))
        rows, room = rows[is_long][chosen], room[is_long][chosen]
        ahead = np.arange(min(steps, room.max(initial=1)))[:, None]
        places = rows + np.minimum(ahead, room - 1)
        targets = np.where((ahead < room)[:, :, None], self.outputs[places], np.nan)
        past = self.before(rows, max(lags, MOST_LAGS))
        return Trials(*past, self.actions[places], targets, np.where(ahead < room, places, -1))


class Region(NamedTuple):
    """Where the record went, in standardised outputs and actions: a box, and balls within it."""

    lower: Float[Data, " d"]
    upper: Float[Data, " d"]
    centers: Float[Data, "c d"]
    radius: Float[Data, ""]

    @staticmethod
    def points(units: Units, outputs: Float[Data, "n m"], actions: Float[Data, "n k"]) -> Data:
        """Each row of outputs beside the action that follows it."""
        parts = [units.embedded(outputs), units.standard_actions(actions)]
        return library_of(outputs).concatenate(parts, axis=1)

    @classmethod
    def of(cls, record: Record) -> "Region":
        """Each centre is the point farthest from those before it (Gonzalez 1985)."""
        rows = np.flatnonzero(record.depths() >= 1)
        points = np.asarray(
            cls.points(record.units, record.outputs[rows - 1], record.actions[rows])
        )
        lower, upper = points.min(axis=0), points.max(axis=0)
        points, centers = points[spread_rows(len(points), min(len(points), 10_000))], []
        distances = np.full(len(points), np.inf)
        for _ in range(_NUM_CENTERS):
            centers.append(points[distances.argmax()])
            distances = np.minimum(distances, np.linalg.norm(points - centers[-1], axis=1))
        room, radius = 0.05 * (upper - lower), np.array(max(1.5 * distances.max(), 1.0))
        return cls(lower - room, upper + room, np.array(centers), radius)

    def excess(self, points: Float[Array, "n d"]) -> Float[Array, " n"]:
        """How far outside each point is, in standard deviations."""
        squares = ((points[:, None] - self.centers[None]) ** 2).sum(axis=2).min(axis=1)
        beyond = jnp.maximum(self.lower[None] - points, points - self.upper[None]).max(axis=1)
        return jnp.maximum(safe_sqrt(squares) - self.radius, beyond).clip(0)


def column_names(table: object) -> tuple[str, ...]:
    """The labels of a DataFrame's columns, or a Series' name. An array has none."""
    name = getattr(table, "name", None)
    return tuple(map(str, getattr(table, "columns", () if name is None else [name])))


def in_order(table: Any, names: tuple[str, ...], what: str) -> Any:
    """A DataFrame's columns of these names. Anything else is taken by position."""
    if not names or not hasattr(table, "columns") or (given := column_names(table)) == names:
        return table
    if not set(names) <= set(given):
        raise ValueError(f"{what} must have the columns {list(names)}, but has {list(given)}.")
    return table.iloc[:, [given.index(name) for name in names]]


def require_even_times(outputs: Any, inputs: Any) -> None:
    """Refuse a pandas index of times or numbers whose steps differ, and two that disagree."""
    indexes = [table.index for table in (outputs, inputs) if hasattr(table, "iloc")]
    for index in indexes:
        is_period = hasattr(index, "to_timestamp")
        if len(index) < 3 or not (is_period or index.dtype.kind in "iufmM"):
            continue
        steps = np.diff(getattr(index, "asi8", index.to_numpy())).astype(float)
        usual = np.median(steps)
        is_odd = ~(np.abs(steps - usual) <= 0.1 * usual) | (steps <= 0)
        if is_odd.any() and not (usual > 0 and getattr(index, "inferred_freq", None)):
            row = is_odd.argmax()
            raise ValueError(
                f"The times must rise in even steps, but the index goes from {index[row]} to "
                f"{index[row + 1]}. Sort and resample the table, with NaN in the rows that are "
                "missing, and pass separate experiments as a list."
            )
    if len(indexes) == 2 and len({index.dtype.kind for index in indexes}) == 1:
        shared = min(map(len, indexes))
        if not indexes[0][:shared].equals(indexes[1][:shared]):
            raise ValueError("The outputs and the inputs have different times in their indexes.")


def _require_movement(values: np.ndarray, names: tuple[str, ...], kind: str) -> None:
    """Refuse columns that are empty or constant, and more of them than the limit."""
    limited_count(values.shape[1], f"The number of {kind}s", _MOST_COLUMNS, at_least=0)
    for number, column in enumerate(values.T):
        seen = column[~np.isnan(column)]
        label = f"{kind.capitalize()} {repr(names[number]) if names else number}"
        if not len(seen):
            raise ValueError(f"{label} has no values: all its rows are NaN. Leave it out.")
        if np.ptp(seen) <= 1e-14 * np.abs(seen).max():
            lesson = "its effect cannot be learned" if kind == "input" else "it has no dynamics"
            raise ValueError(
                f"{label} is constant: it never moves from {seen[0]:g}, so {lesson}. Leave it out."
            )


def _without_glitches(outputs: Float[np.ndarray, "rows m"]) -> Float[np.ndarray, "rows m"]:
    """With a gap for each lone value that is far outside the range of all others.

    A system that truly went so far would not be back one row later, nor come from nowhere.
    """
    share = max(0.01, 3 / np.isfinite(outputs).sum(axis=0).min())
    low, high = np.nanquantile(outputs, [min(share, 0.5), max(1 - share, 0.5)], axis=0)
    beyond = np.maximum(outputs - high, low - outputs) / np.where(high > low, high - low, np.inf)
    is_calm = np.pad(~(beyond > 0.25), ((1, 1), (0, 0)), constant_values=True)
    is_glitch = (beyond > 3) & is_calm[:-2] & is_calm[2:]
    if len(rows := np.flatnonzero(is_glitch.any(axis=1))):
        warn(
            f"{len(rows)} row(s) have a lone output far outside all others, and are taken as gaps: "
            f"row(s) {', '.join(map(str, rows[:10]))}, counted from 0 through all the records."
        )
    return np.where(is_glitch, np.nan, outputs)


def _spread(deviations: Float[Data, "rows c"]) -> Float[np.ndarray, " c"]:
    """The root mean square of each column, with no overflow or underflow in any units."""
    largest = np.nanmax(np.abs(deviations), axis=0)
    return largest * np.sqrt(np.nanmean((deviations / largest) ** 2, axis=0))


def _units(outputs: np.ndarray, actions: np.ndarray, periods: Mapping[int, float] | None) -> Units:
    center, angles = np.nanmean(outputs, axis=0), []
    # Inputs may hold an output near one level that is no bound, so there only an atom counts.
    found = [Support.of(y[~np.isnan(y), None], 0 if actions.size else 0.05) for y in outputs.T]
    support = jax.tree.map(lambda *parts: np.concatenate(parts), *found)
    for column, period in checked_periods(periods):
        if column >= len(center):
            raise ValueError(f"periods names column {column}, but there are {len(center)} outputs.")
        values = outputs[~np.isnan(outputs[:, column]), column]
        center[column] = np.angle(np.exp(2j * np.pi * values / period).mean()) * period / 2 / np.pi
        # A record that wraps may stray past its range, by noise or by rounding.
        turns = values / period
        middles = [mid for mid in (0, 0.5) if (np.abs(turns - mid) < 0.500001).all()]
        if (np.abs(np.diff(turns)) > 0.5).any() and np.ptp(turns) < 1.5:
            middles.append(round(turns.min() + turns.max()) / 2)
        support.lower[column], support.upper[column] = -np.inf, np.inf
        angles.append((column, period, (middles[0] - 0.5) * period if middles else None))
    level = np.nanmean(actions, axis=0)
    unscaled = Units(
        center, np.ones_like(center), level, _spread(actions - level), support, tuple(angles)
    )
    scale = _spread(unscaled.standard_outputs(outputs))
    return eqx.tree_at(lambda units: units.output_scale, unscaled, scale)


def read_record(
    pairs: list[tuple[Paths, ...]], delay: int, periods: Mapping[Any, float] | None
) -> tuple[Record, tuple[str, ...], tuple[str, ...]]:
    """Pairs of outputs and inputs, checked, and then the names of the outputs and the inputs."""
    has_inputs = pairs[0][1] is not None
    output_names, input_names = map(column_names, pairs[0])
    ys = read_paths([in_order(y, output_names, "outputs") for y, _ in pairs], "outputs", np.float64)
    us: list[Data] = [np.zeros((len(y), 0)) for y in ys]
    if has_inputs:
        us = read_paths(
            [in_order(u, input_names, "inputs") for _, u in pairs], "inputs", np.float64
        )
    for number, (y, u) in enumerate(zip(ys, us, strict=True)):
        if len(y) != len(u):
            which = f" of record {number}" if len(ys) > 1 else ""
            raise ValueError(
                f"The inputs{which} have another length than the outputs: {len(u):,} rows against "
                f"{len(y):,}. They need the same rows, and `delay` lines them up."
            )
        require_even_times(*pairs[number])
    values, actions = np.concatenate(ys), np.concatenate([delayed(u, delay) for u in us])
    limited_count(len(values), "The number of rows", _MOST_ROWS, at_least=0)
    require_rows(len(values), values.shape[1] + actions.shape[1], 1)
    _require_movement(values, output_names, "output")
    values = _without_glitches(values)
    if has_inputs and delay >= max(map(len, ys)):
        raise ValueError(
            f"delay is {delay:,}, but the longest record has {max(map(len, ys)):,} rows."
        )
    _require_movement(actions, input_names, "input")
    if isinstance(periods, Mapping):
        for name in {c for c in periods if isinstance(c, str)} - set(output_names):
            raise ValueError(f"periods names {name!r}, but the outputs are {list(output_names)}.")
        periods = {output_names.index(c) if c in output_names else c: p for c, p in periods.items()}
    ages = np.concatenate([np.arange(len(y)) for y in ys])
    return (
        Record(values, actions, ages, _units(values, actions, periods)),
        output_names,
        input_names,
    )


def rows_needed(columns: int, lags: int) -> int:
    """How many complete windows it takes to fit and check a model."""
    return max(_LEAST_ROWS, _ROWS_PER_COLUMN * columns, 2 * columns * lags)


def require_rows(count: int, columns: int, lags: int) -> None:
    """Refuse too few complete windows."""
    if count < (needed := rows_needed(columns, lags)):
        raise ValueError(
            f"There are too few rows: {columns} column(s) with {lags} lag(s) need at least "
            f"{needed} complete rows that follow {lags} other(s), but there are {count}. Give "
            "longer records, or fewer gaps or lags. Time runs down the rows."
        )
