"""The options that say how a file is written, shared by the commands that read one."""

from typing import Annotated, Any

import typer


def _option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading the file")


Encoding = Annotated[str, _option("The encoding of a text file, such as cp1252 or utf-16.")]
Separator = Annotated[str | None, _option("One character, tab or space.")]
Decimal = Annotated[str | None, _option("The decimal mark: a point or a comma.")]
HeaderLine = Annotated[int | None, _option("The line of the column names, or 0 for none.")]
Time = Annotated[str | None, _option("The column of times, or none to take rows as they stand.")]
DateFormat = Annotated[str | None, _option("How dates are written, such as %d/%m/%Y.")]
