"""Reading a long table: many series of numbers, told apart by one column."""

from collections.abc import Sequence

import pandas as pd

from .._core import warn_of_spellings
from .cells import File
from .columns import Options, numbers_table, series_labels, values_of
from .groups import group_codes
from .panels import times_within
from .reading import describe
from .table import counted, listed

_MOST_CHECKED_KEYS = 10_000


def load_long_table(
    file: File, column: str | None, inputs: Sequence[str], by: str, options: Options
) -> tuple[pd.DataFrame, str]:
    """The columns `by`, `column` and `inputs` in the file's order, and a sentence on them.

    The index holds the times, or counts the rows of each series from 1.
    """
    table = numbers_table(file, [name for name in (by, column, *inputs) if name], options)
    key = table.column(by)
    labels, groups = series_labels(table, column, inputs, options, [key]), group_codes(table, key)
    if groups.max() + 1 == len(groups):
        raise ValueError(f"Every row has its own {key!r}, so --by leaves no series to forecast.")
    warn_of_spellings(set(table.cells[key].unique()[:_MOST_CHECKED_KEYS]), "series")
    frame = values_of(table, labels, options)
    if (times := times_within(table, [key, *labels], groups, options)) is None:
        times = pd.Index(frame.groupby(groups).cumcount() + 1, name="row")
        words = "in the file's order, without times"
    else:
        first, last = times[[times.argmin(), times.argmax()]].astype(str)
        words = f"by {times.name!r} from {first} to {last}"
    what = (
        f"{listed(labels)}: {counted(len(frame), 'row')} in {groups.max() + 1:,} series, one for "
        f"each {key!r}, {words}"
    )
    if missing := int(frame.isna().to_numpy().sum()):
        what += f", with {counted(missing, 'missing value')}"
    frame.insert(0, key, table.cells[key].to_numpy())
    return frame.set_axis(times), describe(what, table.left_out)
