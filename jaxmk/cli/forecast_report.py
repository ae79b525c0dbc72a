"""What `jaxmk forecast` prints: one JSON object, or the same in words and tables."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .terminal import plain_console, plain_table, shown

if TYPE_CHECKING:
    import pandas as pd

    from ..forecasting import Backtest

Summary = dict[str, Any]

_MOST_ROWS = 40
_RESULTS = ("mean", "lower", "upper")


class Request(NamedTuple):
    """The columns as the file spells them, and the flags that the report repeats."""

    column: str
    by: str | None
    inputs: list[str]
    known: list[str]
    log: bool
    holdout: float
    horizon: int
    level: float


def summarize(
    request: Request, backtest: "Backtest", rows: "pd.DataFrame", skipped: dict[str, str]
) -> Summary:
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
        "skipped": skipped,
    }


def print_report(summary: Summary, lags_chosen: bool, written: Sequence[Path]) -> None:
    """What was read, the model, its scores, the first rows of the forecast and the files."""
    console, level = plain_console(), f"{100 * summary['level']:g}%"
    for line in summary["read"], _model_words(summary, lags_chosen), _split_words(summary):
        console.print(shown(line))
    console.print(plain_table(*_scores(summary)))
    console.print(f"The {level} intervals cover {summary['coverage']:.1%} of the held-out values.")
    rmse = summary["rmse"]
    rival = min((name for name in rmse if name != "model"), key=rmse.__getitem__)
    if rmse["model"] > 1.02 * rmse[rival] + 1e-9 * max(rmse.values()):
        words = rival.replace("_", " ")
        console.print(f"On these rows the {words} predictor has a smaller RMSE than the model.")
    console.print("\nForecast from all rows:")
    listed, rows = summary["forecast"][:_MOST_ROWS], []
    keys = [key for key in listed[0] if key not in _RESULTS]
    for row in listed:
        if row["step"] == 1:
            digits = _digits(row)
        rows.append([*(row[key] for key in keys), *(f"{row[k]:.{digits}g}" for k in _RESULTS)])
    header = [*map(shown, keys), "mean", f"lower {level}", f"upper {level}"]
    console.print(plain_table(header, rows))
    if hidden := len(summary["forecast"]) - len(listed):
        console.print(f"... and {hidden:,} more rows, which --csv and --json give.")
    for path in written:
        console.print(f"Wrote {shown(path)}")


def _model_words(summary: Summary, lags_chosen: bool) -> str:
    inputs, known = (", ".join(map(repr, summary[key])) for key in ("inputs", "known"))
    words = f"{summary['column']!r} from {summary['lags']} lag(s) of itself"
    words += f" and {inputs}" if inputs else ""
    if summary["method"] == "autoregression":
        return words + (", chosen on the training rows" if lags_chosen else "")
    seasons = " and ".join(f"{period:g}" for period in summary["seasons"])
    words += f", with season(s) of {seasons} steps" if seasons else ", with no season"
    words += f", given {known}" if known else ""
    return words + (", by one model for all series" if summary["by"] else "")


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
