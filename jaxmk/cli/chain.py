"""`jaxmk chain`: the structure of a finite chain, and how fast it mixes."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from .._core import warn
from . import file_options as flags
from .chain_report import print_report
from .notes import each_warning_once
from .progress import stages


def chain(
    file: Annotated[Path, typer.Argument(help="A transition matrix, or a table with --column.")],
    column: Annotated[
        str | None, typer.Option(help="A column of labels to estimate the chain from.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="A column that tells sequences apart, such as an id.")
    ] = None,
    absorbing: Annotated[
        list[str] | None, typer.Option(help="A label that is never left. May be repeated.")
    ] = None,
    level: Annotated[float, typer.Option(help="The confidence of intervals and limits.")] = 0.95,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    full: Annotated[
        bool, typer.Option("--full", help="Leave nothing out on a large chain, however slow.")
    ] = False,
    encoding: flags.Encoding = "utf-8",
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    header_line: flags.HeaderLine = None,
    time: flags.Time = None,
    date_format: flags.DateFormat = None,
    missing: flags.Missing = None,
    where: flags.Where = None,
    one_series: flags.OneSeries = False,
) -> None:
    """Report a chain's classes, period, stationary laws and speed of mixing."""
    from ..chains import FiniteChain, summarize_chain, summarize_labels
    from ..tables import Options, as_it_looks, load_labels, load_matrix, load_panel

    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.95, but is {level:g}.")
    if column is None and (header_line is not None or time or date_format):
        raise ValueError("--header-line, --time and --date-format apply only with --column.")
    if column is None and (missing or where or one_series):
        raise ValueError("--missing, --where and --one-series apply only with --column.")
    if column is None and (by is not None or absorbing):
        raise ValueError("--by and --absorbing apply only with --column.")
    if by is not None and one_series:
        raise ValueError("--by reads several sequences and --one-series one. Give only one flag.")
    if column is not None and decimal is not None:
        raise ValueError("--decimal applies only to a matrix: labels are read as text.")
    marks, rows = missing or (), flags.conditions(where)
    options = Options(
        time, date_format, encoding, separator, decimal, header_line, marks, rows, one_series
    )
    with each_warning_once() as notes, stages("Reading the file") as progress:
        if column is None:
            matrix, names, description = load_matrix(file, encoding, separator, decimal)
            progress.show(f"Analysing {len(matrix):,} states")
            summary = summarize_chain(FiniteChain(matrix, labels=names), full)
        else:
            if by is None:
                labels, description = load_labels(file, column, options)
                sequences = [labels]
            else:
                sequences, description = load_panel(file, column, by, options)
            progress.show(f"Estimating the chain of {sum(map(len, sequences)):,} labels")
            final = [as_it_looks(label.strip()) for label in absorbing or ()]
            summary = _with_limits(summarize_labels(sequences, level, full, final), full)
        _warn_of_skipped(summary)
    if as_json:
        print(json.dumps(summary | {"read": description, "warnings": notes}, allow_nan=False))
    else:
        print_report(description, summary)


def _with_limits(summary: dict[str, Any], full: bool) -> dict[str, Any]:
    from ..inference import summarize_limits

    known = [summary["states"].index(label) for label in summary["absorbing"]]
    limits = summarize_limits(summary["counts"], known, summary["level"], full)
    skipped = summary["skipped"] + ["limits"] * (limits is None)
    return summary | {"limits": limits, "skipped": skipped}


def _warn_of_skipped(summary: dict[str, Any]) -> None:
    if summary["skipped"]:
        warn(
            f"With {len(summary['states']):,} states, what is slow or large is left out: "
            f"{', '.join(summary['skipped'])}. --full gives it, in a time that grows as the cube "
            "of the states. Limits are for at most 2,000 states."
        )
