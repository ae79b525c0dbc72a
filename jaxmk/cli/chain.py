"""`jaxmk chain`: the structure of a finite chain, and how fast it mixes."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from .file_options import DateFormat, Decimal, Encoding, HeaderLine, Separator, Time
from .terminal import plain_console, plain_table

_MOST_ROWS = 40
_MOST_NAMES = 12


def chain(
    file: Annotated[Path, typer.Argument(help="A transition matrix, or a table with --column.")],
    column: Annotated[
        str | None, typer.Option(help="A column of labels to estimate the chain from.")
    ] = None,
    level: Annotated[float, typer.Option(help="The confidence of an estimate's intervals.")] = 0.95,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header_line: HeaderLine = None,
    time: Time = None,
    date_format: DateFormat = None,
) -> None:
    """Report a chain's classes, period, stationary laws and speed of mixing."""
    from .. import tables
    from ..chains import FiniteChain
    from ..chains.summary import summarize_chain, summarize_labels

    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.95, but is {level:g}.")
    if column is None:
        if (header_line, time, date_format) != (None, None, None):
            raise ValueError("--header-line, --time and --date-format apply only with --column.")
        matrix, names = tables.read_matrix(
            file, encoding=encoding, separator=separator, decimal=decimal
        )
        summary = summarize_chain(FiniteChain(matrix), names)
    else:
        if decimal is not None:
            raise ValueError("--decimal applies only to a matrix: labels are read as text.")
        labels = tables.read_labels(
            file,
            column,
            time=time,
            date_format=date_format,
            encoding=encoding,
            separator=separator,
            header_line=header_line,
        )
        summary = summarize_labels(labels, level)
    if as_json:
        print(json.dumps(summary, allow_nan=False))
        return
    console = plain_console()
    if summary["is_estimate"]:
        _print_estimate(console, summary)
    _print_structure(console, summary)
    _print_mixing(console, summary["mixing"])


def _print_estimate(console: Console, summary: dict[str, Any]) -> None:
    states, counts = summary["states"], summary["counts"]
    console.print(f"Estimated from {sum(map(sum, counts)):,} transitions, as is all that follows.")
    rows = [
        (
            source,
            target,
            counts[i][j],
            f"{summary['transition_matrix'][i][j]:.4f}",
            f"{summary['lower'][i][j]:.4f} to {summary['upper'][i][j]:.4f}",
        )
        for i, source in enumerate(states)
        for j, target in enumerate(states)
        if source not in summary["unobserved"] and (counts[i][j] or len(states) ** 2 <= _MOST_ROWS)
    ]
    interval = f"{100 * summary['level']:g}% interval"
    _print_rows(console, ["from", "to", "count", "probability", interval], rows)
    if summary["unobserved"]:
        console.print(f"Unobserved rows: {_names(summary['unobserved'])}")
    if path := summary["path"]:
        console.print(f"Autocorrelation time: {path['autocorrelation_time']:.3g}")
        size = f"{path['effective_sample_size']:,.0f} of {path['length']:,}"
        console.print(f"Effective sample size: {size}")
        console.print(f"Steps until nearly uncorrelated: {path['decorrelation_lag']}\n")


def _print_structure(console: Console, summary: dict[str, Any]) -> None:
    states, laws, period = summary["states"], summary["stationary"], summary["period"]
    traits = [
        "irreducible" if summary["irreducible"] else "reducible",
        "aperiodic" if period == 1 else f"period {period}",
        "reversible" if summary["reversible"] else "not reversible",
    ]
    console.print(f"{len(states)} {'states' if len(states) > 1 else 'state'}: {', '.join(traits)}")
    if not summary["irreducible"]:
        kinds = {True: "closed", False: "transient"}
        classes = [(kinds[part["closed"]], _names(part["states"])) for part in summary["classes"]]
        _print_rows(console, ["class", "states"], classes)
    if len(laws) == 1:
        shares = [(state, f"{share:.6g}") for state, share in zip(states, laws[0], strict=True)]
        _print_rows(console, ["state", "stationary probability"], shares)
        return
    by_law = [
        (number, state, f"{share:.6g}")
        for number, law in enumerate(laws, start=1)
        for state, share in zip(states, law, strict=True)
        if share > 0
    ]
    _print_rows(console, ["stationary law", "state", "probability"], by_law)


def _print_mixing(console: Console, mixing: dict[str, Any] | None) -> None:
    if mixing is None:
        console.print("The chain never mixes: its long-run law depends on where it starts.")
        return
    time = "infinite" if mixing["mixing_time"] is None else f"{mixing['mixing_time']:.12g}"
    console.print(f"Mixing time (to total variation 0.25): {time}")
    if mixing["tv_rate"] < 1:
        bound = f"{mixing['tv_scale']:.6g} * {mixing['tv_rate']:.6g}^n"
        console.print(f"Total variation after n steps: at most {bound}")
    console.print(
        f"Spectral gap: {mixing['spectral_gap']:.4g} (absolute "
        f"{mixing['absolute_spectral_gap']:.4g}, pseudo {mixing['pseudo_spectral_gap']:.4g})"
    )
    steps, *columns = mixing["by_steps"].values()
    rows = zip(steps, *([f"{value:.4g}" for value in column] for column in columns), strict=True)
    _print_rows(console, [name.replace("_", " ") for name in mixing["by_steps"]], rows)


def _print_rows(console: Console, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    listed = list(rows)
    console.print(plain_table(header, listed[:_MOST_ROWS]))
    if len(listed) > _MOST_ROWS:
        console.print(f"... and {len(listed) - _MOST_ROWS} more rows, which --json prints.\n")


def _names(states: Sequence[Any]) -> str:
    more = len(states) - _MOST_NAMES
    return ", ".join(map(str, states[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")
