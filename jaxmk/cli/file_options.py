"""The options that say how a file is written, shared by the commands that read one."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer


def _option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Reading the file")


Encoding = Annotated[str, _option("The encoding of a text file, such as cp1252 or utf-16.")]
Separator = Annotated[str | None, _option("One character, tab or space.")]
Decimal = Annotated[str | None, _option("The decimal mark: a point or a comma.")]
HeaderLine = Annotated[int | None, _option("The line of the column names, or 0 for none.")]
Time = Annotated[str | None, _option("The column of times, or none to take rows as they stand.")]
DateFormat = Annotated[str | None, _option("How dates are written, such as %d/%m/%Y.")]
Missing = Annotated[
    list[str] | None, _option("A further mark for no value, such as -99.99. May be repeated.")
]
Where = Annotated[list[str] | None, _option("COLUMN=VALUE: read only these rows. May be repeated.")]
OneSeries = Annotated[
    bool,
    _option(
        "The rows are one series, even if a column seems to tell several apart.", "--one-series"
    ),
]


def conditions(where: Sequence[str] | None) -> dict[str, str]:
    """The values of --where, by column."""
    pairs = [condition.partition("=") for condition in where or ()]
    for name, sign, _ in pairs:
        if not sign:
            raise ValueError(f"--where must be COLUMN=VALUE, such as id=north, but is {name!r}.")
    values = {name.strip(): value for name, _, value in pairs}
    if len(values) < len(pairs):
        raise ValueError("--where names a column twice. Give one value for each column.")
    return values
