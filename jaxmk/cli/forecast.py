"""`jaxmk forecast`: score a series' predictor on held-out rows, and forecast the next steps."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import file_options as flags
from .notes import each_warning_once
from .outputs import check_outputs, save_chart
from .progress import stages
from .terminal import plain_console, plain_table, shown

if TYPE_CHECKING:
    from ..forecasting import Backtest, Forecast

_MOST_ROWS = 40


def forecast(
    file: Annotated[
        Path | None, typer.Argument(help="A text table or .xlsx. Without it: the yearly sunspots.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The column to forecast.")] = None,
    inputs: Annotated[
        str | None, typer.Option(help="Further columns whose past values are inputs: A,B.")
    ] = None,
    lags: Annotated[
        int | None, typer.Option(help="Past rows in each prediction. Chosen if not given.")
    ] = None,
    holdout: Annotated[float, typer.Option(help="The share of rows to hold out.")] = 0.25,
    steps: Annotated[int, typer.Option(help="How many steps to forecast.")] = 10,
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
    """Forecast a series, and show how the model did on its last rows."""
    import pandas as pd

    from .. import tables
    from ..forecasting import Forecaster, checked_level, checked_steps
    from ..tables import Options, load_series

    forecaster, steps = Forecaster(lags, log=log), checked_steps(steps)
    level = checked_level(level)
    check_outputs([] if file is None else [file], chart, csv)
    names = [name.strip() for name in (inputs or "").split(",") if name.strip()]
    marks, rows = missing or (), flags.conditions(where)
    options = Options(
        time, date_format, encoding, separator, decimal, header_line, marks, rows, one_series
    )
    with each_warning_once() as notes, stages("Reading the file") as progress:
        source = tables.examples.SUNSPOTS if file is None else file
        frame, description = load_series(source, column, names, options)
        series, further = frame.iloc[:, 0], frame.iloc[:, 1:] if names else None
        progress.show(f"Tuning and testing on {len(frame):,} rows")
        backtest = forecaster.backtest(series, further, holdout=holdout, level=level)
        progress.show("Fitting on all rows")
        fitted = Forecaster(backtest.fitted.lags, log=log).fit(series, further)
        progress.show(f"Simulating {steps:,} steps")
        result = fitted.forecast(steps, level=level)
    summary = {"column": series.name, "inputs": list(frame.columns[1:]), "log": log}
    summary |= _summarize(backtest, result) | {"read": description, "warnings": notes}
    if csv is not None:
        tables.write_csv(csv, pd.DataFrame(summary["forecast"]))
    if chart is not None:
        from ..plot import fan_chart

        save_chart(chart, fan_chart(result, series, backtest))
    if as_json:
        print(json.dumps(summary, allow_nan=False))
    else:
        _print(summary, lags is None, [path for path in (csv, chart) if path is not None])


def _summarize(backtest: "Backtest", result: "Forecast") -> dict[str, Any]:
    index = result.index
    times = index.astype(str) if index.dtype.kind not in "if" else index.to_numpy().round(10)
    rows = zip(times.tolist(), result.to_frame().to_dict("records"), strict=True)
    return {
        "lags": backtest.fitted.lags,
        "n_train": backtest.n_train,
        "n_test": backtest.n_test,
        "n_scored": len(backtest.index),
        "rmse": backtest.rmse,
        "level": backtest.level,
        "coverage": backtest.coverage,
        "forecast": [{"step": k + 1, "time": time, **row} for k, (time, row) in enumerate(rows)],
    }


def _print(summary: dict[str, Any], lags_chosen: bool, written: Sequence[Path]) -> None:
    console, rmse, level = plain_console(), summary["rmse"], f"{100 * summary['level']:g}%"
    console.print(shown(summary["read"]))
    helpers = f" and {', '.join(map(repr, summary['inputs']))}" if summary["inputs"] else ""
    console.print(
        f"{summary['column']!r} from {summary['lags']} lag(s) of itself{helpers}"
        + (", chosen on the training rows" if lags_chosen else "")
    )
    unscored = summary["n_test"] - summary["n_scored"]
    console.print(
        f"Fitted on {summary['n_train']:,} rows; the last {summary['n_test']:,} are held out and "
        "predicted one step ahead"
        + (f", but for {unscored:,} at a break in the series." if unscored else ".")
    )
    console.print(plain_table(["predictor", "RMSE"], [(k, f"{v:.5g}") for k, v in rmse.items()]))
    console.print(f"The {level} intervals cover {summary['coverage']:.1%} of the held-out values.")
    rival = min(("linear", "persistence"), key=rmse.__getitem__)
    if rmse["model"] > 1.02 * rmse[rival] + 1e-9 * max(rmse.values()):
        console.print(f"On these rows the {rival} predictor does better than the model.")
    console.print("\nForecast from all rows:")
    listed = summary["forecast"][:_MOST_ROWS]
    digits = _digits(listed[0])
    rows = [
        (row["step"], row["time"], *(f"{row[k]:.{digits}g}" for k in ("mean", "lower", "upper")))
        for row in listed
    ]
    console.print(plain_table(["step", "time", "mean", f"lower {level}", f"upper {level}"], rows))
    if hidden := len(summary["forecast"]) - len(listed):
        console.print(f"... and {hidden:,} more steps, which --csv and --json give.")
    for path in written:
        console.print(f"Wrote {shown(path)}")


def _digits(row: dict[str, float]) -> int:
    """Enough significant digits to tell the ends of an interval apart, and to need no exponent."""
    size, width = abs(row["mean"]), row["upper"] - row["lower"]
    whole_digits = len(f"{size:.0f}")
    resolving = len(f"{size / width:.0f}") + 2 if width > 1e-11 * size else 8
    return min(max(4, whole_digits + 1, resolving), 14)
