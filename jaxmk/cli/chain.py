"""`jaxmk chain`: the structure of a finite chain, and how fast it mixes."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._core import warn
from .files import with_file_flags
from .terminal import MOST_ROWS, each_warning_once, print_table, say, stages

if TYPE_CHECKING:
    from ..tables import Options

_LABEL_FLAGS = ("header_line", "time", "date_format", "missing", "where", "one_series")
_MOST_NAMES = 12
_SHOWN_STEPS = (1, 2, 5, 10, 20, 100)


@with_file_flags
def chain(
    options: "Options",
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
) -> None:
    """Report a chain's classes, period, stationary laws and speed of mixing."""
    from .._core import confidence_level
    from ..chains import FiniteChain, summarize_chain, summarize_labels
    from ..tables import as_it_looks, load_labels, load_matrix

    level = confidence_level(level, "--level")
    of_labels = {"by": by, "absorbing": absorbing} | {k: getattr(options, k) for k in _LABEL_FLAGS}
    for name, value in of_labels.items() if column is None else ():
        if value or (name == "header_line" and value == 0):
            raise ValueError(f"--{name.replace('_', '-')} applies only with --column.")
    if column is not None and options.decimal is not None:
        raise ValueError("--decimal applies only to a matrix: labels are read as text.")
    with each_warning_once() as notes, stages("Reading the file") as progress:
        if column is None:
            matrix, names, description = load_matrix(file, options)
            progress.show(f"Analysing {len(matrix):,} states")
            summary = summarize_chain(FiniteChain(matrix, labels=names), full)
        else:
            sequences, description = load_labels(file, column, by, options)
            progress.show(f"Estimating the chain of {sum(map(len, sequences)):,} labels")
            final = [as_it_looks(label.strip()) for label in absorbing or ()]
            summary = _with_limits(summarize_labels(sequences, level, full, final), full)
        _warn_of_skipped(summary)
    if as_json:
        print(json.dumps(summary | {"read": description, "warnings": notes}, allow_nan=False))
    else:
        _print_report(description, summary)


def _with_limits(summary: dict[str, Any], full: bool) -> dict[str, Any]:
    from ..inference import summarize_limits

    if summary["has_memory"]:
        return summary | {"limits": None}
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


def _print_report(description: str, summary: dict[str, Any]) -> None:
    """Print what was read, the estimate if there is one, and what the chain implies."""
    say(description)
    if summary["is_estimate"]:
        _print_estimate(summary)
    _print_structure(summary)
    if summary["absorption"]:
        _print_absorption(summary["states"], summary["absorption"])
    if "mixing" in summary["skipped"]:
        say("The mixing constants are left out for so many states: --full gives them.")
    else:
        _print_mixing(summary["mixing"])
    if summary.get("limits"):
        _print_limits(summary)
    if summary.get("has_memory"):
        say(
            "The labels are not a Markov chain, so there are no limits, and how fast the estimate "
            "mixes is not how fast they do."
        )


def _estimated_rows(summary: dict[str, Any]) -> Iterator[tuple[int, int, int, float, float, float]]:
    """The transitions that occur, and on a few states also those that do not."""
    size = len(summary["states"])
    if size**2 > MOST_ROWS:
        yield from zip(*summary["transitions"].values(), strict=True)
        return
    for i, j in itertools.product(range(size), repeat=2):
        if any(summary["counts"][i]):
            count, share, lower, upper = (
                summary[key][i][j] for key in ("counts", "transition_matrix", "lower", "upper")
            )
            yield i, j, count, share, lower, upper


def _print_estimate(summary: dict[str, Any]) -> None:
    states, total = summary["states"], sum(summary["transitions"]["count"])
    say(f"Estimated from {total:,} transitions, as is all that follows.")
    rows = (
        (states[i], states[j], count, f"{share:.4f}", f"{lower:.4f} to {upper:.4f}")
        for i, j, count, share, lower, upper in _estimated_rows(summary)
    )
    interval = f"{100 * summary['level']:g}% interval"
    _print_rows(["from", "to", "count", "probability", interval], rows)
    if summary["unobserved"]:
        say(f"Unobserved rows: {_names(summary['unobserved'])}")
    if path := summary["path"]:
        say(f"Autocorrelation time: {_finite(path['autocorrelation_time'], '.3g')}")
        size = f"{path['effective_sample_size']:,.0f} of {path['length']:,}"
        say(f"Effective sample size: {size}")
        say(f"Steps until nearly uncorrelated: {_finite(path['decorrelation_lag'], '.0f')}", "")


def _print_structure(summary: dict[str, Any]) -> None:
    states, laws, period = summary["states"], summary["stationary"], summary["period"]
    traits = [
        "irreducible" if summary["irreducible"] else "reducible",
        "aperiodic" if period == 1 else f"period {period}",
        "reversible" if summary["reversible"] else "not reversible",
    ]
    say(f"{len(states)} {'states' if len(states) > 1 else 'state'}: {', '.join(traits)}")
    if not summary["irreducible"]:
        kinds = {True: "closed", False: "transient"}
        classes = [(kinds[part["closed"]], _names(part["states"])) for part in summary["classes"]]
        _print_rows(["class", "states"], classes)
    if len(laws) == 1:
        shares = [(state, f"{share:.6g}") for state, share in zip(states, laws[0], strict=True)]
        _print_rows(["state", "stationary probability"], shares)
        return
    by_law = [
        (number, state, f"{share:.6g}")
        for number, law in enumerate(laws, start=1)
        for state, share in zip(states, law, strict=True)
        if share > 0
    ]
    _print_rows(["stationary law", "state", "probability"], by_law)


def _print_absorption(states: list[Any], absorption: dict[str, Any]) -> None:
    finals, steps = absorption["states"], absorption["steps"]
    others = sorted(set(range(len(states))) - set(map(states.index, finals)))
    say(f"Never left (absorbing): {_names(finals)}")
    times = [(states[row], _finite(absorption["mean_steps"][row], ".6g")) for row in others]
    _print_rows(["from", "mean steps until absorbed"], times)
    tables = absorption["probability_by_state"] or [absorption["probability"]]
    targets = finals if absorption["probability_by_state"] else ["any"]
    rows = (
        (states[row], target, *(f"{table[row][steps.index(n)]:.4f}" for n in _SHOWN_STEPS))
        for row in others
        for target, table in zip(targets, tables, strict=True)
    )
    say("The probability of being absorbed within n steps:")
    _print_rows(["from", "in", *(f"n = {n}" for n in _SHOWN_STEPS)], rows)


def _print_mixing(mixing: dict[str, Any] | None) -> None:
    if mixing is None:
        say("The chain never mixes: its long-run law depends on where it starts.")
        return
    time = _finite(mixing["mixing_time"], ".12g")
    say(f"Mixing time (to total variation 0.25): {time}")
    if mixing["tv_rate"] < 1:
        bound = f"{mixing['tv_scale']:.6g} * {mixing['tv_rate']:.6g}^n"
        say(f"Total variation after n steps: at most {bound}")
    say(
        f"Spectral gap: {mixing['spectral_gap']:.4g} (absolute "
        f"{mixing['absolute_spectral_gap']:.4g}, pseudo {mixing['pseudo_spectral_gap']:.4g})"
    )
    steps, *columns = mixing["by_steps"].values()
    rows = zip(steps, *([f"{value:.4g}" for value in column] for column in columns), strict=True)
    _print_rows([name.replace("_", " ") for name in mixing["by_steps"]], rows)


def _print_limits(summary: dict[str, Any]) -> None:
    states, limits = summary["states"], summary["limits"]
    say(
        f"Limits that all hold together with probability {100 * summary['level']:g}%, if the data "
        "are a Markov chain on these states:"
    )
    lower, upper = limits["transitions"].values()
    rows = (
        (states[i], states[j], _between(lower[i][j], upper[i][j]))
        for i, j, *_ in _estimated_rows(summary)
    )
    _print_rows(["from", "to", "limits of the probability"], rows)
    shares = zip(states, map(_between, *limits["stationary"].values()), strict=True)
    _print_rows(["state", "limits of the stationary probability"], shares)
    say(f"Limits of the spectral gap: {_between(*limits['spectral_gap'].values())}")
    time = limits["mixing_time"]
    limit = "none could be shown" if time is None else f"{time:.12g}"
    say(f"Upper limit of the mixing time: {limit}")
    if limits["cut_short"]:
        say("With so many states these stop early: --full is slower, and may be tighter.")


def _between(lower: float, upper: float) -> str:
    """Limits rounded outward, so that they still hold."""
    return f"{math.floor(lower * 1e4) / 1e4:.4f} to {math.ceil(upper * 1e4) / 1e4:.4f}"


def _finite(steps: float | None, spelling: str) -> str:
    return "infinite" if steps is None else format(steps, spelling)


def _print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print_table(header, rows, "--json")


def _names(states: Sequence[Any]) -> str:
    more = len(states) - _MOST_NAMES
    return ", ".join(map(str, states[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")
