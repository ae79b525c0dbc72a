"""What `jaxmk chain` prints."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console

from .terminal import plain_console, plain_table, shown

_MOST_ROWS = 40
_MOST_NAMES = 12
_SHOWN_STEPS = (1, 2, 5, 10, 20, 100)


def print_report(description: str, summary: dict[str, Any]) -> None:
    """Print what was read, the estimate if there is one, and what the chain implies."""
    console = plain_console()
    console.print(shown(description))
    if summary["is_estimate"]:
        _print_estimate(console, summary)
    _print_structure(console, summary)
    if summary["absorption"]:
        _print_absorption(console, summary["states"], summary["absorption"])
    if "mixing" in summary["skipped"]:
        console.print("The mixing constants are left out for so many states: --full gives them.")
    else:
        _print_mixing(console, summary["mixing"])
    if summary.get("limits"):
        _print_limits(console, summary)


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


def _print_absorption(console: Console, states: list[Any], absorption: dict[str, Any]) -> None:
    finals, steps = absorption["states"], absorption["steps"]
    others = sorted(set(range(len(states))) - set(map(states.index, finals)))
    console.print(f"Never left (absorbing): {_names(finals)}")
    times = [(states[row], _finite(absorption["mean_steps"][row], ".6g")) for row in others]
    _print_rows(console, ["from", "mean steps until absorbed"], times)
    tables = absorption["probability_by_state"] or [absorption["probability"]]
    targets = finals if absorption["probability_by_state"] else ["any"]
    rows = (
        (states[row], target, *(f"{table[row][steps.index(n)]:.4f}" for n in _SHOWN_STEPS))
        for row in others
        for target, table in zip(targets, tables, strict=True)
    )
    console.print("The probability of being absorbed within n steps:")
    _print_rows(console, ["from", "in", *(f"n = {n}" for n in _SHOWN_STEPS)], rows)


def _print_mixing(console: Console, mixing: dict[str, Any] | None) -> None:
    if mixing is None:
        console.print("The chain never mixes: its long-run law depends on where it starts.")
        return
    time = _finite(mixing["mixing_time"], ".12g")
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


def _print_limits(console: Console, summary: dict[str, Any]) -> None:
    states, limits = summary["states"], summary["limits"]
    console.print(
        f"Limits that all hold together with probability {100 * summary['level']:g}%, if the data "
        "are a Markov chain on these states:"
    )
    lower, upper = limits["transitions"].values()
    rows = (
        (states[i], states[j], _between(lower[i][j], upper[i][j]))
        for i, j, *_ in _estimated_rows(summary)
    )
    _print_rows(console, ["from", "to", "limits of the probability"], rows)
    shares = zip(states, map(_between, *limits["stationary"].values()), strict=True)
    _print_rows(console, ["state", "limits of the stationary probability"], shares)
    console.print(f"Limits of the spectral gap: {_between(*limits['spectral_gap'].values())}")
    time = limits["mixing_time"]
    limit = "none could be shown" if time is None else f"{time:.12g}"
    console.print(f"Upper limit of the mixing time: {limit}")
    if limits["cut_short"]:
        console.print("With so many states these stop early: --full is slower, and may be tighter.")


def _between(lower: float, upper: float) -> str:
    """Limits rounded outward, so that they still hold."""
    return f"{math.floor(lower * 1e4) / 1e4:.4f} to {math.ceil(upper * 1e4) / 1e4:.4f}"


def _finite(steps: float | None, spelling: str) -> str:
    return "infinite" if steps is None else format(steps, spelling)


def _print_rows(console: Console, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rest = iter(rows)
    console.print(plain_table(header, itertools.islice(rest, _MOST_ROWS)))
    if hidden := sum(1 for _ in rest):
        console.print(f"... and {hidden} more rows, which --json prints.\n")


def _names(states: Sequence[Any]) -> str:
    more = len(states) - _MOST_NAMES
    return ", ".join(map(shown, states[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")
