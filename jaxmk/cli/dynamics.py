"""`jaxmk dynamics`: how slowly recorded paths relax, and whether they are Markov."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._core import warn
from .files import check_outputs, comma_separated, given_periods, save_chart, with_file_flags
from .terminal import each_warning_once, print_table, say, stages

if TYPE_CHECKING:
    from ..dynamics import TransferModel
    from ..tables import Options, Recording

_MULTIPLES = (2, 4, 8)
_ENDS = ("value", "lower", "upper")


@with_file_flags
def dynamics(
    options: "Options",
    files: Annotated[
        list[Path],
        typer.Argument(help="Tables, PLUMED or GROMACS output, or .npy. Each is a path."),
    ],
    columns: Annotated[
        str | None, typer.Option(help="The coordinates: A,B. By default all columns of data.")
    ] = None,
    periodic: Annotated[
        str | None, typer.Option(help="The periods of angles: A=360,B=2pi.")
    ] = None,
    lag: Annotated[
        int | None, typer.Option(help="The frames within a pair. By default the least Markov one.")
    ] = None,
    modes: Annotated[int, typer.Option(help="How many timescales to find.")] = 3,
    by: Annotated[str | None, typer.Option(help="A column that tells paths apart.")] = None,
    biased: Annotated[
        bool,
        typer.Option("--biased", help="Give the timescales of a biased run."),
    ] = False,
    level: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.95,
    seed: Annotated[int, typer.Option(help="For the draw of the landmarks.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    chart: Annotated[
        Path | None, typer.Option(help="Draw timescales and modes to this .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Find the slowest timescales of recorded paths, with intervals."""
    from .._core import confidence_level, count
    from ..dynamics import TransferOperator
    from ..tables import load_paths

    lag = None if lag is None else count(lag, "--lag")
    modes, seed = count(modes, "--modes"), count(seed, "--seed", at_least=0)
    level = confidence_level(level, "--level")
    check_outputs(files, chart)
    names, given = comma_separated(columns), given_periods(periodic)
    with each_warning_once() as notes, stages("Reading the files") as progress:
        recording = load_paths(files, names, by, options)
        if not biased:
            recording.refuse_bias()
        periods = recording.periods_by_column(given)
        progress.show(f"Learning from {sum(map(len, recording.paths)):,} frames")
        operator = TransferOperator(lag=lag, num_modes=modes, periods=periods, seed=seed)
        model = operator.fit(recording.paths)
        summary = _summarize(model, recording, level, lag is None)
        if chart is not None:
            from ..plot import dynamics_chart

            progress.show("Fitting longer lags for the chart")
            save_chart(chart, dynamics_chart(model, names=recording.names, level=level))
    if as_json:
        print(json.dumps(summary | {"warnings": notes}, allow_nan=False))
    else:
        _print(summary, chart)


def _summarize(
    model: "TransferModel", recording: "Recording", level: float, is_chosen: bool
) -> dict[str, Any]:
    from ..dynamics import SURE_LEVEL
    from ..tables import angle_of

    rows = zip(*(part.tolist() for part in model.timescales(level)), strict=True)
    step = recording.time_step
    return {
        "columns": recording.names,
        "periods": {recording.names[column]: period for column, period in model.periods},
        "num_paths": len(recording.paths),
        "num_frames": len(model.states),
        "time_column": recording.time_name,
        "time_step": step and (angle_of(step) or step),
        "lag": model.lag,
        "lag_is_chosen": is_chosen,
        "rank": int(model.rank),
        "level": level,
        "eigenvalues": [{"real": z.real, "imag": z.imag} for z in model.eigenvalues.tolist()],
        "timescales": [
            {key: end if math.isfinite(end) else None for key, end in zip(_ENDS, row, strict=True)}
            for row in rows
        ],
        "chapman_kolmogorov": _markov_test(model, SURE_LEVEL if is_chosen else level),
        "read": recording.description(),
    }


def _markov_test(model: "TransferModel", level: float) -> dict[str, Any] | None:
    multiples = [each for each in _MULTIPLES if each * model.lag <= model.longest_lag]
    if not multiples:
        return None
    test = model.chapman_kolmogorov(multiples, level)
    if not test.agrees:
        warn(
            f"The modes do not decay over longer lags as lag {model.lag:,} predicts, so the paths "
            "are not Markov at this lag and the timescales are in doubt. Add a coordinate that is "
            "missing, or leave out --lag to have one chosen."
        )
    parts = {"lags": test.lags, "predicted": test.predicted.real, "observed": test.observed.real}
    parts["margin"] = test.margin
    return {"agrees": test.agrees} | {name: part.tolist() for name, part in parts.items()}


def _print(summary: dict[str, Any], chart: Path | None) -> None:
    step = summary["time_step"]
    say(summary["read"])
    if periods := ", ".join(f"{name!r} {size:g}" for name, size in summary["periods"].items()):
        say(f"Periods: {periods}.")
    say(
        f"The slowest modes at lag {summary['lag']:,}, from {summary['rank']} landmarks, with "
        f"{100 * summary['level']:g}% intervals:"
    )
    units = {"frames": 1.0}
    if isinstance(step, float) and step != 1:
        units[repr(summary["time_column"])] = step
    elif isinstance(step, str) and (duration := _duration(step)):
        units[duration[0]] = duration[1]
    header = ["mode", "eigenvalue", *(f"timescale in {unit}" for unit in units)]
    pairs = zip(summary["eigenvalues"], summary["timescales"], strict=True)
    rows = [
        (number, _eigenvalue(**eigenvalue), *_in_units(timescale, list(units.values())))
        for number, (eigenvalue, timescale) in enumerate(pairs, start=1)
    ]
    print_table(header, rows)
    if test := summary["chapman_kolmogorov"]:
        lags = ", ".join(map(str, test["lags"]))
        verdict = "passed" if test["agrees"] else "FAILED"
        say(f"Chapman-Kolmogorov test at lags {lags}: {verdict}.")
        if summary["lag_is_chosen"]:
            say(f"Lag {summary['lag']:,} is the least of 1, 2, 4, ... that is Markov.")
    else:
        say("The paths are too short for a Chapman-Kolmogorov test.")
    if chart is not None:
        say(f"Wrote {chart}")


def _eigenvalue(real: float, imag: float) -> str:
    return f"{real:.6f}" + (f" {'+' if imag > 0 else '-'} {abs(imag):.6f}i" if imag else "")


def _duration(step: str) -> tuple[str, float] | None:
    """The largest unit that a step of the clock fills, and the step in it. Months have none."""
    import pandas as pd

    if pd.isna(span := pd.to_timedelta(step, errors="coerce")):
        return None
    sizes = {unit: span / pd.Timedelta(**{unit: 1}) for unit in ("days", "hours", "minutes")}
    return next((each for each in sizes.items() if each[1] >= 1), ("seconds", span.total_seconds()))


def _in_units(timescale: dict[str, float | None], units: Sequence[float]) -> list[str]:
    def text(end: float | None, unit: float) -> str:
        return "infinite" if end is None else f"{float(f'{end * unit:.4g}'):,g}"

    ends = [[text(timescale[key], unit) for key in _ENDS] for unit in units]
    return [f"{value} ({lower} to {upper})" for value, lower, upper in ends]
