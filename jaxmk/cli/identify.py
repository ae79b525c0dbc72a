"""`jaxmk identify`: learn a chain from a record, and run it on rows that it has not seen."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .files import check_outputs, comma_separated, given_periods, save_chart, with_file_flags
from .terminal import each_warning_once, print_table, say, stages

if TYPE_CHECKING:
    import pandas as pd

    from ..identification import Identified
    from ..tables import Options, Recording

_HELD_OUT = 0.2  # of each record
_START_ROWS = 50  # of a test record, which set the start and are not scored
_NUM_PATHS = 200


@with_file_flags
def identify(
    options: "Options",
    file: Annotated[
        Path | None, typer.Argument(help="A table of even times. By default a simulated tank.")
    ] = None,
    outputs: Annotated[
        str | None, typer.Option(help="A,B. By default all columns of data but the inputs.")
    ] = None,
    inputs: Annotated[str | None, typer.Option(help="The columns that drive the system.")] = None,
    test: Annotated[
        Path | None, typer.Option(help="A record to score on. By default the last fifth.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="A column that tells records apart.")] = None,
    lags: Annotated[int | None, typer.Option(help="By default they are chosen.")] = None,
    delay: Annotated[int, typer.Option(help="Rows before an input acts: 0 for at once.")] = 1,
    periodic: Annotated[
        str | None, typer.Option(help="The periods of angles: A=360,B=2pi.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the fits' random starts.")] = 0,
    chart: Annotated[
        Path | None, typer.Option(help="Draw the held-out run to this .png, .svg or .pdf.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the held-out run to this file.")] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the chain of all the file's rows, for mk.load.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Learn a chain from a record of outputs and inputs, and score its free run."""
    import pandas as pd

    from .. import plot, storage, tables
    from ..identification import identify_with_linear

    files = [each for each in (file, test) if each is not None]
    check_outputs(files, chart, csv, save)
    if file is None and (outputs or inputs or test or by):
        raise ValueError("--outputs, --inputs, --test and --by need a file.")
    with each_warning_once() as notes, stages("Reading the file") as progress:
        driving = comma_separated(inputs) if file else ["inflow"]
        recording = _simulated(seed) if file is None else _read(file, outputs, driving, by, options)
        width = len(recording.names) - len(driving)
        records = [pd.DataFrame(path, columns=recording.names) for path in recording.paths]
        periods = recording.periods_by_column(given_periods(periodic))

        def fit(parts: list[pd.DataFrame]) -> list[Any]:
            ys, us = (
                [part.iloc[:, k] for part in parts] for k in (slice(width), slice(width, None))
            )
            return identify_with_linear(ys, us if driving else None, lags, delay, periods, seed)

        training, tests = records, records
        if test is None:
            firsts = [round((1 - _HELD_OUT) * len(record)) for record in records]
            training = [record[:first] for record, first in zip(records, firsts, strict=True)]
        else:
            tables.load_paths(files, recording.names, by, options)  # their steps must agree
            paths = tables.load_paths([test], recording.names, by, options).paths
            tests = [pd.DataFrame(path, columns=recording.names) for path in paths]
            firsts = [min(_START_ROWS, len(record) // 4) for record in tests]
        progress.show(f"Learning from {sum(map(len, training)):,} rows")
        chain, linear = fit(training)
        progress.show("Running on the held-out rows")
        runs = _held_out_runs(chain, linear, tests, firsts)
        if save is not None:
            progress.show("Learning from all rows, to save")
            storage.save(save, chain if test else fit(records)[0])
    if csv is not None:
        tables.write_csv(csv, runs)
    if chart is not None:
        save_chart(chart, plot.run_chart(runs))
    summary: dict[str, Any] = _summarize(chain, runs)
    summary |= {"read": recording.description(), "warnings": notes}
    if as_json:
        print(json.dumps(summary, allow_nan=False))
        return
    say(summary["read"], *repr(chain).splitlines(), "")
    restarts = "" if driving else f", started again every {chain.report.steps} rows"
    say(f"Free-run error on {test or 'the last fifth'}, which the fit has not seen{restarts}:")
    keys = "error", "linear", "mean", "coverage"
    rows = [(name, *(f"{row[key]:.3g}" for key in keys)) for name, row in summary["test"].items()]
    print_table(["output", "model", "linear model", "mean", "within the 90% band"], rows)
    for path in filter(None, (csv, chart, save)):
        say(f"Wrote {path}")


def _read(
    file: Path, outputs: str | None, inputs: list[str], by: str | None, options: "Options"
) -> "Recording":
    """The outputs and then the inputs."""
    from ..tables import load_paths

    names = comma_separated(outputs)
    if not names:
        taken = load_paths([file], inputs, by, options).names if inputs else []
        names = [name for name in load_paths([file], [], by, options).names if name not in taken]
    if not names:
        raise ValueError("No column is left to be an output. Name them with --outputs.")
    return load_paths([file], names + inputs, by, options)


def _simulated(seed: int) -> "Recording":
    """A tank whose pump changes its setting every 20 steps."""
    import jax
    import numpy as np

    from ..chains import catalog, simulate
    from ..tables import Recording

    inflow = np.repeat(np.random.default_rng(seed).uniform(0, 1, 50), 20)
    level = simulate(jax.random.key(seed), catalog.Tank(), 4.0, actions=inflow[:-1])
    return Recording([np.c_[level, inflow]], ["level", "inflow"], {}, None, None, [])


def _stretches(
    chain: "Identified", record: "pd.DataFrame", first: int, lead: int
) -> Iterator[tuple[int, int]]:
    """The ends of runs: each starts after `lead` complete rows, and lasts until an input's gap."""
    import numpy as np

    is_known, width = record.notna().to_numpy(), len(chain.report.mean)
    starts = (
        np.flatnonzero(np.convolve(is_known.all(axis=1), np.ones(lead))[: len(record) - 1] == lead)
        + 1
    )
    stops = np.append(np.flatnonzero(~is_known[:, width:].all(axis=1)), len(record))
    longest = len(record) if record.shape[1] > width else chain.report.steps
    while (later := starts[starts >= first]).size:
        stop = min(stops[stops >= later[0]][0], later[0] + longest)
        if stop > later[0]:
            yield int(later[0]), int(stop)
        first = max(stop, later[0] + 1)


def _held_out_runs(
    chain: "Identified", linear: "Identified", records: list["pd.DataFrame"], firsts: list[int]
) -> "pd.DataFrame":
    """A row for each output at each step of the runs over the records, from their first rows on."""
    import jax
    import numpy as np
    import pandas as pd

    labels, units, parts = chain.function.labels, chain.function.dynamics.units, []
    lead, width = max(chain.lags, linear.lags) + labels.delay, len(labels.outputs)
    for number, (record, first) in enumerate(zip(records, firsts, strict=True), start=1):
        values = record.to_numpy()
        for start, stop in _stretches(chain, record, first, lead):
            given = values[:start, :width], values[:stop, width:] if labels.inputs else None
            actual, steps = values[start:stop, :width], stop - start
            run, straight = (each.free_run(*given, steps=steps) for each in (chain, linear))
            draws = chain.sample_runs(
                jax.random.key(start), *given, steps=steps, num_paths=_NUM_PATHS
            )
            lower, upper = np.quantile(units.difference(draws, run[None]), [0.05, 0.95], axis=0)
            # An angle is given in the turn that is nearest to its measured value.
            run, straight = (
                np.where(np.isnan(actual), each, actual + units.difference(each, actual))
                for each in (run, straight)
            )
            columns = {
                "actual": actual,
                "run": run,
                "lower": run + lower,
                "upper": run + upper,
                "linear": straight,
            }
            index = pd.MultiIndex.from_product(
                [[number], range(start + 1, stop + 1), labels.outputs]
            )
            parts.append(
                pd.DataFrame({name: part.ravel() for name, part in columns.items()}, index)
            )
    runs = pd.concat(parts).rename_axis(["record", "row", "output"]) if parts else pd.DataFrame()
    if runs.empty or not runs["actual"].groupby("output").count().all():
        raise ValueError(f"No held-out row follows {lead} complete rows, so none can be scored.")
    return runs.reset_index()


def _summarize(chain: "Identified", runs: "pd.DataFrame") -> dict[str, Any]:
    law, scores = chain.function, {}
    for name, center in zip(law.labels.outputs, law.dynamics.units.output_center, strict=True):
        rows = runs[runs["output"] == name].dropna().assign(mean=center)
        sizes = rows[["run", "linear", "mean"]].sub(rows["actual"], axis=0).pow(2).mean() ** 0.5
        slack = 1e-9 * sizes["mean"]  # an output on its bound is inside
        is_inside = rows["actual"].between(rows["lower"] - slack, rows["upper"] + slack)
        scores[name] = sizes.rename({"run": "error"}).to_dict() | {
            "coverage": is_inside.mean(),
            "rows": len(rows),
        }
    *errors, steps = chain.report
    report = {name: part.tolist() for name, part in zip(chain.report._fields, errors, strict=False)}
    return {
        "outputs": law.labels.outputs,
        "inputs": law.labels.inputs,
        "delay": law.labels.delay,
        "lags": chain.lags,
        "landmarks": law.dynamics.num_landmarks,
        "held_out": report | {"steps": steps},
        "test": scores,
    }
