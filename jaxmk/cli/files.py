"""The files of a command: the flags that say how to read one, and the files that it writes.

Those are checked before the work, and replaced whole after it.
"""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..tables import Options

_CHART_SUFFIXES = (".png", ".svg", ".pdf")


def _option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Reading the file")


def _file_options(
    encoding: Annotated[str, _option("The encoding of a text file, such as cp1252.")] = "utf-8",
    separator: Annotated[str | None, _option("One character, tab or space.")] = None,
    decimal: Annotated[str | None, _option("The decimal mark: a point or a comma.")] = None,
    header_line: Annotated[int | None, _option("The header's line, or 0 for none.")] = None,
    time: Annotated[str | None, _option("The column of times, or none to keep the order.")] = None,
    date_format: Annotated[str | None, _option("How dates are written, such as %d/%m/%Y.")] = None,
    missing: Annotated[
        list[str] | None, _option("A further mark for no value, such as -99.99. May be repeated.")
    ] = None,
    where: Annotated[
        list[str] | None, _option("COLUMN=VALUE: read only these rows. May be repeated.")
    ] = None,
    one_series: Annotated[
        bool, _option("The rows are one series, whatever a column suggests.", "--one-series")
    ] = False,
) -> "Options":
    """The flags that say how a file is written, as the readers take them."""
    from ..tables import Options

    pairs = [condition.partition("=") for condition in where or ()]
    for name, sign, _ in pairs:
        if not sign:
            raise ValueError(f"--where must be COLUMN=VALUE, such as id=north, but is {name!r}.")
    if len(rows := {name.strip(): value for name, _, value in pairs}) < len(pairs):
        raise ValueError("--where names a column twice. Give one value for each column.")
    marks = missing or ()
    return Options(
        time, date_format, encoding, separator, decimal, header_line, marks, rows, one_series
    )


def with_file_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `_file_options`, whose result becomes its first argument."""
    own, shared = (inspect.signature(each).parameters for each in (command, _file_options))

    def run(**flags: Any) -> None:
        if flags["by"] is not None and flags["one_series"]:
            raise ValueError("--by reads several series and --one-series one. Give only one flag.")
        command(_file_options(**{name: flags.pop(name) for name in shared}), **flags)

    signature = inspect.Signature([*own.values(), *shared.values()][1:])
    run.__signature__ = signature  # type: ignore[attr-defined]
    return update_wrapper(run, command, assigned=("__name__", "__doc__"))


def comma_separated(text: str | None) -> list[str]:
    """The names in a flag such as --columns A,B."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def given_periods(text: str | None) -> list[tuple[str, float]]:
    """The columns and periods in a flag such as --periodic A=360,B=2pi."""
    from ..tables import angle_of

    periods = []
    for part in comma_separated(text):
        name, _, number = part.rpartition("=")
        if not name or (period := angle_of(number)) is None or not 0 < period < math.inf:
            raise ValueError(
                f"--periodic takes COLUMN=PERIOD, such as phi=360 or phi=2pi, but has {part!r}."
            )
        periods.append((name, period))
    return periods


def check_outputs(
    inputs: Iterable[Path], chart: Path | None, csv: Path | None = None, save: Path | None = None
) -> None:
    """Refuse a file to write that cannot be written, or would replace a file in use."""
    from .._core import require_writable

    if chart is not None and chart.suffix.lower() not in _CHART_SUFFIXES:
        raise ValueError(f"--chart must end in {', '.join(_CHART_SUFFIXES)}, but is {chart}.")
    taken = [file.resolve() for file in inputs]
    for flag, path in (("--csv", csv), ("--chart", chart), ("--save", save)):
        if path is None:
            continue
        if path.resolve() in taken:
            raise ValueError(f"{flag} {path} would overwrite a file in use. Choose another name.")
        require_writable(path)
        taken.append(path.resolve())


def save_chart(path: Path, figure: "Figure") -> None:
    """Write the figure in the format that the path's suffix names."""
    from .._core import atomic_write

    with atomic_write(path) as target:
        figure.savefig(target, format=path.suffix[1:].lower(), dpi=150)
