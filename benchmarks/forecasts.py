"""The forecaster's accuracy, coverage and speed: python -m benchmarks.forecasts DATA_FOLDER [PART].

The folder holds the files of `TASKS` and M4's hourly series, whose sources are listed in
docs/forecasting.md. The parts are accuracy, hourly, coverage, speed and size.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxmk as mk

from .grid_search import grid_search_rmse
from .harness import print_table, print_target, time_once

# The file, the column and any further inputs, the lags, and how many rows to use.
TASKS = [
    ("sunspots.csv", ["SUNACTIVITY"], 9, None),
    ("monthly-sunspots.csv", ["Sunspots"], 12, None),
    ("lynx.csv", ["value"], 2, None),
    ("santafe.csv", ["1"], 8, 1000),
    ("geyser.csv", ["waiting"], 2, None),
    ("geyser.csv", ["waiting", "duration"], 1, None),
    ("daily-min-temperatures.csv", ["Temp"], 7, None),
    ("ice-river.csv", ["flow.jok"], 3, None),
    ("ice-river.csv", ["flow.jok", "prec", "temp"], 2, None),
    ("Irates.csv", ["r3"], 2, None),
    ("macrodata.csv", ["realgdp", "unemp", "tbilrate", "infl"], 2, None),
    ("macrodata.csv", ["unemp", "realgdp", "tbilrate", "infl"], 2, None),
]
LONG_TASKS = (1, 6)
SYSTEMS = ["Autoregression", "Bilinear", "NoisyLogistic", "DoubleWell", "Lorenz"]


def _values(folder, task):
    """Rows as they stand, so that the grid search and the model are scored on the same ones."""
    file, columns, _, length = TASKS[task]
    return mk.tables.read_series(folder / file, columns[0], columns[1:]).to_numpy()[:length]


@cache
def _grid_search(folder, task):
    values = _values(folder, task)
    return time_once(lambda: grid_search_rmse(values, TASKS[task][2]))


def accuracy(folder):
    rows = []
    for task, (file, columns, lags, _) in enumerate(TASKS):
        values = _values(folder, task)
        inputs = values[:, 1:] if len(columns) > 1 else None
        result = mk.Forecaster(lags).backtest(values[:, 0], inputs)
        grid, rmse = _grid_search(folder, task)[1], result.rmse
        rows.append(
            {"file": file, "columns": ", ".join(columns), "lags": lags}
            | {name: f"{value:.4g}" for name, value in (rmse | {"grid": grid}).items()}
            | {"÷ grid": rmse["model"] / grid, "÷ linear": rmse["model"] / rmse["linear"]}
            | {"coverage": result.coverage}
        )
    print_table("One-step RMSE on the last quarter of each series", rows)
    table = pd.DataFrame(rows)
    mean, worst = np.exp(np.log(table["÷ grid"]).mean()), table["÷ linear"].max()
    print_target("geometric mean of RMSE ÷ grid search at most 0.97", f"{mean:.3f}", mean <= 0.97)
    print_target("no task above 1.15 × the linear model", f"{worst:.3f}", worst <= 1.15)
    _print_coverage("at one step on these series", table["coverage"].median())


def hourly(folder):
    """The last 48 values of each series are the test, and MASE has a period of 24."""
    table = pd.read_csv(folder / "m4-hourly.csv.gz")
    is_test = table.groupby("id").cumcount(ascending=False) < 48
    past, actual = table[~is_test], table["y"][is_test].to_numpy()
    series = past.groupby("id", sort=False)["y"]
    scales = series.apply(lambda y: y.diff(24).abs().mean()).to_numpy().repeat(48)
    naive = np.concatenate([np.tile(y[-24:], 2) for _, y in series])
    seconds, found = time_once(lambda: mk.Forecaster().forecast_many(past, 48, by="id", level=0.95))
    mase, rival = (np.mean(np.abs(actual - each) / scales) for each in (found["median"], naive))
    covered = np.mean((found["lower"] <= actual) & (actual <= found["upper"]))
    row = {"MASE": mase, "seasonal naive": rival, "95% intervals cover": covered, "s": seconds}
    print_table(f"M4 hourly: {len(series)} series, 48 steps ahead", [row])
    print_target("MASE at most 0.83", f"{mase:.3f}", mase <= 0.83)
    print_target("coverage 0.91 to 0.98", f"{covered:.3f}", 0.91 <= covered <= 0.98)


def _print_coverage(where, median):
    claim = f"median coverage of 90% intervals {where} within 0.87 to 0.93"
    print_target(claim, f"{median:.3f}", 0.87 <= median <= 0.93)


def coverage(_):
    rows = []
    for name in SYSTEMS:
        chain = getattr(mk.catalog, name)()
        path = np.asarray(mk.simulate(jax.random.key(0), chain, chain.default_start, 4000))
        for horizon in (1, 10):
            result = mk.Forecaster(lags=1).backtest(path, holdout=0.5, horizon=horizon)
            inside = (result.lower <= result.actual) & (result.actual <= result.upper)
            order = np.argsort(result.mean, axis=0)
            thirds = np.array_split(np.take_along_axis(inside, order, axis=0), 3)
            shares = zip(("low", "middle", "high"), map(np.mean, thirds), strict=True)
            rows.append({"system": name, "steps": horizon, "all": result.coverage, **dict(shares)})
    print_table("Coverage of 90% intervals, in all and by third of the predicted values", rows)
    medians = pd.DataFrame(rows).drop(columns="system").groupby("steps").median()
    for (steps, part), median in medians.stack().items():
        _print_coverage(f"on catalog systems ({steps} ahead, {part})", median)


def _run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return time_once(lambda: subprocess.run(command, check=True, capture_output=True).stdout)


def speed(folder):
    forecast = ("-m", "jaxmk", "forecast")
    rows = []
    for task in LONG_TASKS:
        file, (column,), lags, _ = TASKS[task]
        own, _ = _run(*forecast, folder / file, "--column", column, "--lags", lags)
        grid, _ = _grid_search(folder, task)
        rows.append({"series": file, "command, s": own, "grid search, s": grid})
    print_table("The whole command, against the peer's computation alone", rows)
    for row in rows:
        ratio = row["command, s"] / row["grid search, s"]
        print_target(
            f"{row['series']} no slower than the grid search", f"{ratio:.2f} ×", ratio <= 1
        )


def size(_):
    chain = mk.catalog.NoisyLogistic()
    path = np.asarray(mk.simulate(jax.random.key(0), chain, chain.default_start, 10**6 - 1))
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "long.csv"
        pd.DataFrame({"x": path}).to_csv(file, index=False)
        seconds, output = _run("-m", "jaxmk", "forecast", file, "--json")
    result = json.loads(output)
    noise = float(np.sqrt(chain.conditional_variance(path[:1])[0]))
    row = {"seconds": seconds, "lags": result["lags"], **result["rmse"], "best possible": noise}
    print_table("A file of 10^6 rows", [row | {"coverage": result["coverage"]}])
    ratio = result["rmse"]["model"] / noise
    print_target("RMSE within 1% of the best possible", f"{ratio:.4f} ×", ratio <= 1.01)


def main(data_folder, parts=("accuracy", "hourly", "coverage", "speed", "size")):
    known = {part.__name__: part for part in (accuracy, hourly, coverage, speed, size)}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for name in parts:
            known[name](Path(data_folder))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    jax.config.update("jax_enable_x64", True)
    main(sys.argv[1], *filter(None, [sys.argv[2:]]))
