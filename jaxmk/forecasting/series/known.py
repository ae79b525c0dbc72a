"""Inputs whose future is known: lining them up with a series, and with the steps after it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .history import History, Table, as_columns, is_many_paths
from .host import Matrix
from .layout import Layout, index_ticks


def with_known(history: History, series: Table, known: Table | None) -> tuple[History, int]:
    """The history with the known inputs as its last columns, and their number."""
    if known is None:
        return history, 0
    starts = history.path_starts()
    frames = known if is_many_paths(series) and isinstance(known, list | tuple) else [known]
    if len(frames) != len(starts):
        raise ValueError(f"Got {len(starts)} paths, so known must be a list of as many.")
    parts = [
        _rows_at(frame, history.layout, history.layout.index(ticks), "rows of the series")
        for frame, ticks in zip(frames, np.split(history.ticks, starts[1:]), strict=True)
    ]
    names = parts[-1][1]
    if taken := [name for name in names if name is not None and name in history.layout.names]:
        raise ValueError(f"Column {taken[0]!r} is in known, and also in the series or its inputs.")
    values = np.hstack([history.values, np.vstack([_ordered(*part, names) for part in parts])])
    layout = replace(history.layout, names=(*history.layout.names, *names))
    return History(values, history.absent, history.ticks, layout), len(names)


def with_future(history: History, num_known: int, known: Table, steps: int) -> History:
    """The history and `steps` more rows, which hold the known inputs alone."""
    layout, index = history.layout, history.future(steps)
    values = np.full((steps, len(layout.names)), np.nan)
    given = _rows_at(known, layout, index, "steps to forecast")
    values[:, -num_known:] = _ordered(*given, list(layout.names[-num_known:]))
    if (is_missing := np.isnan(values[:, -num_known:])).any():
        row, column = np.argwhere(is_missing)[0]
        raise ValueError(
            f"{layout.describe(column - num_known)} of known has no value at {index[row]}. Every "
            "step to forecast needs one."
        )
    return History(
        np.vstack([history.values, values]),
        np.append(history.absent, np.zeros(steps, np.int64)),
        np.append(history.ticks, index_ticks(index)[0]),
        layout,
    )


def split_known(history: History, known: Table, steps: int) -> tuple[Table, Table]:
    """Known inputs for the rows of the last path and for the steps after it, apart."""
    count = len(history.last_path())
    if history.layout.is_pandas and isinstance(known, pd.Series | pd.DataFrame):
        return known, known
    values, _ = as_columns(known, "known")
    if len(values) != count + steps:
        raise ValueError(
            f"With series=, known needs its {count:,} rows and the {steps:,} steps, but has "
            f"{len(values):,} rows."
        )
    return values[:count], values[count:]


def require_known(num_known: int, known: Table | None) -> None:
    """Refuse known inputs that the fit did not have, and the lack of those that it had."""
    if num_known and known is None:
        raise ValueError(f"This forecaster has {num_known} known input(s), so known= is needed.")
    if known is not None and not num_known:
        raise ValueError("known= was not given to fit, so this forecaster cannot use it.")


def _rows_at(
    known: Table, layout: Layout, index: pd.Index, what: str
) -> tuple[Matrix, list[str | int | None]]:
    """By time if both have times, and else by position."""
    values, names = as_columns(known, "known")
    if layout.is_pandas and isinstance(known, pd.Series | pd.DataFrame):
        own = known.index
        own = pd.DatetimeIndex(own) if own.inferred_type in ("date", "datetime") else own
        if own.has_duplicates:
            raise ValueError(f"known has two rows for {own[own.duplicated()][0]}.")
        rows = own.get_indexer(index)
        if (rows >= 0).all():
            return values[rows], names
        is_numbered = own.dtype.kind in "iuO" and not isinstance(own, pd.PeriodIndex)
        if not is_numbered or len(own) != len(index):
            raise ValueError(
                f"known has no row for {index[rows < 0][0]}, one of the {len(index):,} {what}."
            )
    if len(values) != len(index):
        raise ValueError(f"known has {len(values):,} rows, but there are {len(index):,} {what}.")
    return values, names


def _ordered(
    values: Matrix, names: list[str | int | None], wanted: list[str | int | None]
) -> Matrix:
    if len(names) == len(wanted) and (names == wanted or None in names + wanted):
        return values
    if not set(wanted) <= set(names) or None in wanted:
        raise ValueError(f"Expected the known inputs {wanted}, but got {names}.")
    return values[:, [names.index(name) for name in wanted]]
