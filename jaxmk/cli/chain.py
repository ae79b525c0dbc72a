"""`jaxmk chain`: the structure of a finite chain, and how fast it mixes."""

import itertools
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from . import file_options as flags
from .notes import each_warning_once
from .progress import stages
from .terminal import plain_console, plain_table, shown

_MOST_ROWS = 40
_MOST_NAMES = 12


def chain(
    file: Annotated[Path, typer.Argument(help="A transition matrix, or a table with --column.")],
    column: Annotated[
        str | None, typer.Option(help="A column of labels to estimate the chain from.")
    ] = None,
    level: Annotated[float, typer.Option(help="The confidence of an estimate's intervals.")] = 0.95,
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
    from ..tables import Options, load_labels, load_matrix

    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.95, but is {level:g}.")
    if column is None and (header_line is not None or time or date_format):
        raise ValueError("--header-line, --time and --date-format apply only with --column.")
    if column is None and (missing or where or one_series):
        raise ValueError("--missing, --where and --one-series apply only with --column.")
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
            labels, description = load_labels(file, column, options)
            progress.show(f"Estimating and analysing the chain of {len(labels):,} labels")
            summary = summarize_labels([labels], level, full, ())
        _warn_of_skipped(summary)
    if as_json:
        print(json.dumps(summary | {"read": description, "warnings": notes}, allow_nan=False))
        return
    console = plain_console()
    console.print(shown(description))
    if summary["is_estimate"]:
        _print_estimate(console, summary)
    _print_structure(console, summary)
    if "mixing" in summary["skipped"]:
        console.print("The mixing constants are left out for so many states: --full gives them.")
    else:
        _print_mixing(console, summary["mixing"])


def _warn_of_skipped(summary: dict[str, Any]) -> None:
    if summary["skipped"]:
        warnings.warn(
            f"With {len(summary['states']):,} states, what is slow or large is left out: "
            f"{', '.join(summary['skipped'])}. --full gives it, in a time that grows as the cube "
            "of the states.",
            stacklevel=1,
        )


def _estimated_rows(summary: dict[str, Any]) -> Iterator[tuple[int, int, int, float, float, float]]:
    """The transitions that occur, and on a few states also those that do not."""
    size = len(summary["states"])
    if size**2 > _MOST_ROWS:
        yield from zip(*summary["transitions"].values(), strict=True)
        return
    for i, j in itertools.product(range(size), repeat=2):
        if any(summary["counts"][i]):
            count, share, lower, upper = (
                summary[key][i][j] for key in ("counts", "transition_matrix", "lower", "upper")
            )
            yield i, j, count, share, lower, upper


def _print_estimate(console: Console, summary: dict[str, Any]) -> None:
    states, total = summary["states"], sum(summary["transitions"]["count"])
    console.print(f"Estimated from {total:,} transitions, as is all that follows.")
    rows = (
        (states[i], states[j], count, f"{share:.4f}", f"{lower:.4f} to {upper:.4f}")
        for i, j, count, share, lower, upper in _estimated_rows(summary)
    )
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
    ]
    if summary["reversible"] is not None:
        traits.append("reversible" if summary["reversible"] else "not reversible")
    console.print(f"{len(states)} {'states' if len(states) > 1 else 'state'}: {', '.join(traits)}")
    if not summary["irreducible"]:
        kinds = {True: "closed", False: "transient"}
        classes = [(kinds[part["closed"]], _names(part["states"])) for part in summary["classes"]]
        _print_rows(console, ["class", "states"], classes)
    if laws is None:
        return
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
    rest = iter(rows)
    console.print(plain_table(header, itertools.islice(rest, _MOST_ROWS)))
    if hidden := sum(1 for _ in rest):
        console.print(f"... and {hidden} more rows, which --json prints.\n")


def _names(states: Sequence[Any]) -> str:
    more = len(states) - _MOST_NAMES
    return ", ".join(map(shown, states[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")
