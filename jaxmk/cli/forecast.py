"""`jaxmk forecast`: score a series' predictor on held-out rows, and forecast the next steps."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from . import file_options as flags
from .forecast_report import Request, print_report, summarize
from .notes import each_warning_once
from .outputs import check_outputs, save_chart
from .progress import Stages, stages

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from ..forecasting import Backtest, Forecaster

_USUAL_STEPS = 10


class _Outcome(NamedTuple):
    """`rows` has the columns of the CSV, and `skipped` the cause for each series left out."""

    backtest: "Backtest"
    rows: "pd.DataFrame"
    skipped: dict[str, str]
    draw: Callable[[], "Figure"]


def forecast(
    file: Annotated[
        Path | None, typer.Argument(help="A text table or .xlsx. Without it: the yearly sunspots.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The column to forecast.")] = None,
    by: Annotated[
        str | None, typer.Option(help="A column that tells series apart. All are forecast.")
    ] = None,
    season: Annotated[
        str | None,
        typer.Option(help="Periods in steps, such as 12 or 24,168; none; or auto to find them."),
    ] = None,
    inputs: Annotated[
        str | None, typer.Option(help="Further columns whose past values are inputs: A,B.")
    ] = None,
    known: Annotated[
        str | None,
        typer.Option(help="Columns whose future is known: A,B. The last rows hold them alone."),
    ] = None,
    lags: Annotated[
        int | None, typer.Option(help="Past rows in each prediction. Chosen if not given.")
    ] = None,
    holdout: Annotated[float, typer.Option(help="The share of rows to hold out.")] = 0.25,
    horizon: Annotated[
        int, typer.Option(help="How many steps ahead the held-out rows are predicted.")
    ] = 1,
    steps: Annotated[
        int | None,
        typer.Option(help="How many steps to forecast: 10, or as many as --known gives."),
    ] = None,
    level: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.9,
    log: Annotated[bool, typer.Option("--log", help="Model the column's logarithm.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Write the forecast to this file.")] = None,
    chart: Annotated[
        Path | None, typer.Option(help="Draw a fan chart to this .png, .svg or .pdf.")
    ] = None,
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
    """Forecast a series or a table of them, and show how the model did on the last rows."""
    import pandas as pd

    from .. import tables
    from .._core import confidence_level
    from ..forecasting import Forecaster, checked_steps
    from ..tables import Options, load_long_table, load_series

    forecaster = Forecaster(lags, log=log, season=... if season is None else _periods(season))
    steps = None if steps is None else checked_steps(steps)
    horizon, level = checked_steps(horizon, "horizon"), confidence_level(level, "--level")
    if by is not None and one_series:
        raise ValueError("--by reads several series and --one-series one. Give only one flag.")
    check_outputs([] if file is None else [file], chart, csv)
    past_only, names = _names(inputs), _names(inputs) + _names(known)
    marks, rows = missing or (), flags.conditions(where)
    options = Options(
        time, date_format, encoding, separator, decimal, header_line, marks, rows, one_series
    )
    with each_warning_once() as notes, stages("Reading the file") as progress:
        source = tables.examples.SUNSPOTS if file is None else file
        if by is None:
            frame, description = load_series(source, column, names, options)
        else:
            frame, description = load_long_table(source, column, names, by, options)
            by = frame.columns[0]
        column, *names = frame.columns[by is not None :]
        further = names[: len(past_only)], names[len(past_only) :]
        request = Request(column, by, *further, log, holdout, horizon, level)
        if request.known:
            steps = _known_steps(frame, request, steps)
        run = _one_series if by is None else _many_series
        outcome = run(forecaster, frame, request, steps or _USUAL_STEPS, progress)
    summary = summarize(request, *outcome[:3]) | {"read": description, "warnings": notes}
    if csv is not None:
        tables.write_csv(csv, pd.DataFrame(summary["forecast"]))
    if chart is not None:
        save_chart(chart, outcome.draw())
    if as_json:
        print(json.dumps(summary, allow_nan=False))
    else:
        print_report(summary, lags is None, [path for path in (csv, chart) if path is not None])


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def _periods(text: str) -> str | list[float] | None:
    if (word := text.strip().lower()) in ("auto", "none"):
        return None if word == "none" else word
    try:
        return [float(period) for period in text.split(",")]
    except ValueError:
        raise ValueError(
            f"--season must be periods in steps, such as 12 or 24,168, or auto or none, but is "
            f"{text!r}."
        ) from None


def _known_steps(frame: "pd.DataFrame", request: Request, steps: int | None) -> int:
    """`steps`, or else how many rows follow the last value in most series."""
    newest_first = frame.sort_index(ascending=False, kind="stable")
    keys = newest_first[request.by].to_numpy() if request.by else [0] * len(frame)
    counts = newest_first[request.column].isna().groupby(keys).cummin().groupby(keys).sum()
    if counts.max() < (steps or 1):
        raise ValueError(
            f"With --known, each step to forecast needs a last row that holds the known inputs, "
            f"with {request.column!r} empty. The file has {counts.max():,} such row(s)"
            + (f", and --steps is {steps:,}." if steps else ".")
        )
    return steps or int(counts[counts > 0].mode().max())


def _one_series(
    forecaster: "Forecaster", frame: "pd.DataFrame", request: Request, steps: int, progress: Stages
) -> _Outcome:
    from .. import plot
    from ..forecasting import Forecaster

    known = frame[request.known] if request.known else None
    if request.known:
        frame = frame.loc[: frame[request.column].last_valid_index()]
    series, inputs = frame[request.column], frame[request.inputs] if request.inputs else None
    progress.show(f"Tuning and testing on {len(frame):,} rows")
    holdout, horizon, level = request.holdout, request.horizon, request.level
    backtest = forecaster.backtest(
        series, inputs, holdout=holdout, horizon=horizon, level=level, known=known
    )
    progress.show("Fitting on all rows")
    if backtest.fitted.method == "autoregression":
        forecaster = Forecaster(backtest.fitted.lags, log=request.log)
    fitted = forecaster.fit(series, inputs, known=known)
    progress.show(f"Forecasting {steps:,} steps")
    result = fitted.forecast(steps, level=level, known=known)
    rows = result.to_frame().reset_index(names="time")
    rows.insert(0, "step", range(1, steps + 1))
    return _Outcome(backtest, rows, {}, lambda: plot.fan_chart(result, series, backtest))


def _many_series(
    forecaster: "Forecaster", frame: "pd.DataFrame", request: Request, steps: int, progress: Stages
) -> _Outcome:
    from .. import plot

    # A number, as a name, cannot clash with the names in a file.
    table, time = frame.reset_index(drop=True), len(frame.columns)
    table[time] = frame.index
    progress.show(f"Tuning and testing on {len(frame):,} rows")
    holdout, horizon, level = request.holdout, request.horizon, request.level
    names = ("by", "column", "inputs", "known")
    columns = {name: getattr(request, name) for name in names}
    backtest = forecaster.backtest_many(
        table, time=time, holdout=holdout, horizon=horizon, level=level, **columns
    )
    progress.show("Fitting on all rows")
    rows = forecaster.forecast_many(table, steps, time=time, level=level, **columns)
    named, skipped = rows.rename(columns={time: "time"}), rows.attrs["skipped"]
    return _Outcome(backtest, named, skipped, lambda: plot.fan_chart(rows, table))
