"""`jaxmk forecast`: score a series' predictor on held-out rows, and forecast the next steps."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from .files import check_outputs, comma_separated, save_chart, with_file_flags
from .terminal import Stages, each_warning_once, print_table, say, stages

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from ..forecasting import Backtest, Forecaster
    from ..tables import Options

_USUAL_STEPS = 10

Summary = dict[str, Any]

_BACKTEST = ("holdout", "horizon", "level")
_RESULTS = ("mean", "lower", "upper", "median")


class _Request(NamedTuple):
    """The columns as the file spells them, and the flags that the report repeats."""

    column: str | None
    by: str | None
    inputs: list[str]
    known: list[str]
    log: bool
    holdout: float
    horizon: int
    level: float

    def only(self, *names: str) -> dict[str, Any]:
        """Some of the fields, as keyword arguments."""
        return {name: getattr(self, name) for name in names}


# The backtest, the rows of the CSV, and a way to draw them.
_Outcome = tuple["Backtest", "pd.DataFrame", Callable[[], "Figure"]]


@with_file_flags
def forecast(
    options: "Options",
    file: Annotated[
        Path | None, typer.Argument(help="A text table or .xlsx. Without it: the yearly sunspots.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The column to forecast.")] = None,
    by: Annotated[
        str | None, typer.Option(help="A column that tells series apart. All are forecast.")
    ] = None,
    wide: Annotated[bool, typer.Option("--wide", help="Each column is a series.")] = False,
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
) -> None:
    """Forecast a series or a table of them, and show how the model did on the last rows."""
    import pandas as pd

    from .. import tables
    from .._core import confidence_level
    from ..forecasting import Forecaster, checked_steps

    forecaster = Forecaster(lags, log=log, season=... if season is None else _periods(season))
    steps = None if steps is None else checked_steps(steps)
    horizon, level = checked_steps(horizon, "horizon"), confidence_level(level, "--level")
    if wide and (by or column):
        raise ValueError("--wide forecasts every column, so it goes without --by and --column.")
    check_outputs([] if file is None else [file], chart, csv)
    past_only, known_too = comma_separated(inputs), comma_separated(known)
    with each_warning_once() as notes, stages("Reading the file") as progress:
        source, names = file or tables.SUNSPOTS, past_only + known_too
        frame, description = tables.load_series(source, column, names, by, options, wide)
        by = None if by is None else frame.columns[0]
        column, names = None if wide else frame.columns[1 if by else 0], list(frame.columns)
        names = names[len(names) - len(past_only + known_too) :]
        further = names[: len(past_only)], names[len(past_only) :]
        request = _Request(column, by, *further, log, holdout, horizon, level)
        if request.known:
            steps = _known_steps(frame, request, steps)
        run = _many_series if by or wide else _one_series
        backtest, rows, draw = run(forecaster, frame, request, steps or _USUAL_STEPS, progress)
    summary = _summarize(request, backtest, rows) | {"read": description, "warnings": notes}
    if csv is not None:
        tables.write_csv(csv, pd.DataFrame(summary["forecast"]))
    if chart is not None:
        save_chart(chart, draw())
    if as_json:
        print(json.dumps(summary, allow_nan=False))
    else:
        _print_report(summary, lags is None, [path for path in (csv, chart) if path is not None])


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


def _known_steps(frame: "pd.DataFrame", request: _Request, steps: int | None) -> int:
    """`steps`, or else how many rows follow the last value in most series."""
    newest_first = frame.sort_index(ascending=False, kind="stable")
    keys = newest_first[request.by].to_numpy() if request.by else [0] * len(frame)
    series = (
        [request.column] if request.column else frame.columns.drop(request.inputs + request.known)
    )
    counts = newest_first[series].isna().all(axis=1).groupby(keys).cummin().groupby(keys).sum()
    if counts.max() < (steps or 1):
        raise ValueError(
            f"With --known, each step to forecast needs a last row that holds the known inputs, "
            f"with the series empty. The file has {counts.max():,} such row(s)"
            + (f", and --steps is {steps:,}." if steps else ".")
        )
    return steps or int(counts[counts > 0].mode().max())


def _one_series(
    forecaster: "Forecaster", frame: "pd.DataFrame", request: _Request, steps: int, progress: Stages
) -> _Outcome:
    from .. import plot
    from ..forecasting import Forecaster

    known = frame[request.known] if request.known else None
    if request.known:
        frame = frame.loc[: frame[request.column].last_valid_index()]
    series, inputs = frame[request.column], frame[request.inputs] if request.inputs else None
    progress.show(f"Tuning and testing on {len(frame):,} rows")
    backtest = forecaster.backtest(series, inputs, known=known, **request.only(*_BACKTEST))
    progress.show("Fitting on all rows")
    if backtest.fitted.method == "autoregression":
        forecaster = Forecaster(backtest.fitted.lags, log=request.log)
    fitted = forecaster.fit(series, inputs, known=known)
    progress.show(f"Forecasting {steps:,} steps")
    result = fitted.forecast(steps, level=request.level, known=known)
    rows = result.to_frame().reset_index(names="time")
    rows.insert(0, "step", range(1, steps + 1))
    return backtest, rows, lambda: plot.fan_chart(result, series, backtest)


def _many_series(
    forecaster: "Forecaster", frame: "pd.DataFrame", request: _Request, steps: int, progress: Stages
) -> _Outcome:
    from .. import plot

    # A number, as a name, cannot clash with the names in a file.
    table, time = frame.reset_index(drop=True), len(frame.columns)
    table[time] = frame.index
    progress.show(f"Tuning and testing on {len(frame):,} rows")
    columns = request.only("by", "column", "inputs", "known")
    backtest = forecaster.backtest_many(table, time=time, **columns, **request.only(*_BACKTEST))
    progress.show("Fitting on all rows")
    rows = forecaster.forecast_many(table, steps, time=time, level=request.level, **columns)
    return backtest, rows.rename(columns={time: "time"}), lambda: plot.fan_chart(rows, table)


def _summarize(request: _Request, backtest: "Backtest", rows: "pd.DataFrame") -> Summary:
    """The request, the backtest's model and scores, and the rows of the forecast."""
    import pandas as pd

    times = pd.Index(rows["time"])
    times = times.astype(str) if times.dtype.kind not in "if" else times.to_numpy().round(10)
    return request._asdict() | {
        "method": backtest.fitted.method,
        "seasons": list(backtest.seasons),
        "lags": backtest.fitted.lags,
        "n_train": backtest.n_train,
        "n_test": backtest.n_test,
        "n_scored": len(backtest.index),
        "rmse": backtest.rmse,
        "mase": {name: None if math.isnan(v) else v for name, v in backtest.mase.items()},
        "verdict": backtest.verdict,
        "coverage": backtest.coverage,
        "forecast": rows.assign(time=times).to_dict("records"),
        "skipped": rows.attrs.get("skipped", {}),
    }


def _print_report(summary: Summary, lags_chosen: bool, written: Sequence[Path]) -> None:
    """What was read, the model, its scores, the first rows of the forecast and the files."""
    level = f"{100 * summary['level']:g}%"
    say(summary["read"], _model_words(summary, lags_chosen), _split_words(summary))
    print_table(*_scores(summary))
    say(f"The {level} intervals cover {summary['coverage']:.1%} of the held-out values.")
    rmse = summary["rmse"]
    rival = min((name for name in rmse if name != "model"), key=rmse.__getitem__)
    if rmse["model"] > 1.02 * rmse[rival] + 1e-9 * max(rmse.values()):
        words = rival.replace("_", " ")
        say(f"On these rows the {words} predictor has a smaller RMSE than the model.")
    say("", "Forecast from all rows:")
    found, rows = summary["forecast"], []
    keys = [key for key in found[0] if key not in _RESULTS]
    is_skewed = any(abs(r["mean"] - r["median"]) > (r["upper"] - r["lower"]) / 20 for r in found)
    shown = _RESULTS if is_skewed else _RESULTS[:-1]
    for row in found:
        if row["step"] == 1:
            digits = _digits(row)
        rows.append([*(row[key] for key in keys), *(f"{row[k]:.{digits}g}" for k in shown)])
    header = [f"{key} {level}" if key in ("lower", "upper") else key for key in shown]
    print_table([*keys, *header], rows, "--csv or --json")
    for path in written:
        say(f"Wrote {path}")


def _model_words(summary: Summary, lags_chosen: bool) -> str:
    inputs, known = (", ".join(map(repr, summary[key])) for key in ("inputs", "known"))
    column = "Each column" if summary["column"] is None else repr(summary["column"])
    words = f"{column} from {summary['lags']} lag(s) of itself"
    words += f" and {inputs}" if inputs else ""
    if summary["method"] == "autoregression":
        return words + (", chosen on the training rows" if lags_chosen else "")
    seasons = " and ".join(f"{period:g}" for period in summary["seasons"])
    words += f", with season(s) of {seasons} steps" if seasons else ", with no season"
    words += f", given {known}" if known else ""
    return words + (
        ", by one model for all series"
        if "series" in summary["forecast"][0] or summary["by"]
        else ""
    )


def _split_words(summary: Summary) -> str:
    horizon, unscored = summary["horizon"], summary["n_test"] - summary["n_scored"]
    ahead = "one step" if horizon == 1 else f"{horizon:,} steps"
    place = "at a break in the series" if horizon == 1 else "too soon after the split or a break"
    return (
        f"Fitted on {summary['n_train']:,} rows; the last {summary['n_test']:,} are held out and "
        f"predicted {ahead} ahead" + (f", but for {unscored:,} {place}." if unscored else ".")
    )


def _scores(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the table of errors."""
    rows, verdict = [], summary["verdict"]
    for name, rmse in summary["rmse"].items():
        mase = summary["mase"][name]
        row = [name.replace("_", " "), f"{rmse:.5g}", "" if mase is None else f"{mase:.3g}"]
        rows.append(row + [verdict.get(name, "")] * bool(verdict))
    return ["predictor", "RMSE", "MASE"] + ["the model is"] * bool(verdict), rows


def _digits(row: dict[str, float]) -> int:
    """Enough significant digits to tell the ends of an interval apart, and to need no exponent."""
    size, width = abs(row["mean"]), row["upper"] - row["lower"]
    whole_digits = len(f"{size:.0f}")
    resolving = len(f"{size / width:.0f}") + 2 if width > 1e-11 * size else 8
    return min(max(4, whole_digits + 1, resolving), 14)
