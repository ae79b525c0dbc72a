"""The outcomes of a study: its tables, and the files and the page that show them."""

import base64
import io
import json
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from .._core import Status, printable, warn
from ..tables import write_csv
from ..theory import Problem, zero_risk
from . import folder as names
from .description import describe, numbers_in
from .design import Study
from .folder import Arrays, Folder
from .guarantees import (
    BOUND_COLUMNS,
    Observed,
    bound_rows,
    method_for,
    theoretical_rate,
    with_probability,
)
from .members import Outcome
from .planning import Cell

SETTING = ["chain", "sampling", "learner"]
_POINT = [*SETTING, "num_samples"]
_LEAST_FITTED_SIZES = 3


@dataclass(frozen=True, eq=False)
class Results:
    """What a study found. Each table starts with the columns chain, sampling and learner.

    Attributes:
        runs: A row for each setting, sample size and seed: the true `excess_risk` (NaN if the run
            failed), its `status`, its `kernel_error`, the `band` that the model itself certifies
            (inf if none), and the numbers that vary among the chains and the learners. The first
            64 seeds also have a `data_bound` from `mk.inference` on their `path_error`.
        summary: A row for each setting and sample size: the `mean`, `median`, `lower` (10%) and
            `upper` (90%) excess risk of the seeds that did not fail, how many `failed`, the least
            valid `bound` (inf if none) with its `bound_name`, the `trivial` error of f = 0, and the
            median `data_bound`.
        bounds: Every bound on the excess risk at each size, with the hypotheses that are
            `violated` or `assumed`. The band's value is its median over the seeds.
        rates: The `fitted` log-log slope of the mean over the larger half of the sizes, beside
            the `theoretical` one and its `basis`.
        record: The configuration, the versions and the devices, as plain data.
        from_data: For each size, the `bound` from the samples alone and its `kind`. Over the
            `seeds` where it is valid: its median `value`, the median `path_error`, and the share
            of them that it `covered`.
    """

    runs: pd.DataFrame
    summary: pd.DataFrame
    bounds: pd.DataFrame
    rates: pd.DataFrame
    record: dict[str, Any]
    from_data: pd.DataFrame = field(default_factory=pd.DataFrame)


def gather(
    study: Study, cells: list[Cell], chunks: list[Arrays], record: dict[str, Any]
) -> Results:
    runs = pd.concat(
        [_runs(study, cell, [c for c in chunks if c["cell"] == i]) for i, cell in enumerate(cells)],
        ignore_index=True,
    )
    _warn_of_failures(runs)
    observed = runs[list(Observed._fields)]
    runs = _with_parameters(runs.drop(columns=observed.columns), study).join(observed)
    problems = {cell.chain: cell.dataset.problem for cell in cells}
    trivial = {name: float(zero_risk(problem)) for name, problem in problems.items()}
    bounds = _bounds(study, cells, runs, trivial)
    summary = _summary(runs, bounds)
    summary["trivial"] = summary["chain"].map(trivial)
    from_data = _from_data(study, problems, runs)
    medians = from_data[[*_POINT, "value"]].rename(columns={"value": "data_bound"})
    summary = summary.merge(medians, how="left", on=_POINT).fillna({"data_bound": np.inf})
    simulated = sorted(name for name, problem in problems.items() if problem.chain.is_estimate)
    record = record | {"estimated": simulated}
    return Results(runs, summary, bounds, _rates(study, summary), record, from_data)


def _runs(study: Study, cell: Cell, chunks: list[Arrays]) -> pd.DataFrame:
    _, order = np.unique(np.concatenate([chunk["seeds"] for chunk in chunks]), return_index=True)
    # A chunk of format 1 has no guarantees from the data.
    chunks = [dict.fromkeys(Observed._fields, np.nan * each["band"]) | each for each in chunks]
    columns = {
        name: np.concatenate([chunk[name] for chunk in chunks], axis=1)[:, order].swapaxes(1, 2)
        for name in Outcome._fields + Observed._fields
    }
    columns["status"] = np.array([status.name for status in Status])[columns["status"]]
    axes = [[cell.chain], [str(cell.dataset.scheme)], list(cell.learners), study.sample_sizes]
    index = pd.MultiIndex.from_product([*axes, range(study.seeds)], names=[*_POINT, "seed"])
    return pd.DataFrame(
        {name: values.ravel() for name, values in columns.items()}, index
    ).reset_index()


def _with_parameters(runs: pd.DataFrame, study: Study) -> pd.DataFrame:
    chains = {
        name: numbers_in(describe(source) | describe(source.chain) | {"chain": None}, "chain")
        for name, source in study.chains.items()
    }
    learners = {
        name: numbers_in(describe(each), "learner") for name, each in study.learners.items()
    }
    for kind, numbers in (("chain", chains), ("learner", learners)):
        table = pd.DataFrame(list(numbers.values()), index=list(numbers))
        runs = runs.join(table.loc[:, table.nunique() > 1], on=kind)
    return runs


def _warn_of_failures(runs: pd.DataFrame) -> None:
    unusual = runs[runs["status"] != Status.OK.name].drop_duplicates([*SETTING, "seed", "status"])
    for (learner, status), rows in unusual.groupby(["learner", "status"], sort=False):
        consequence = "they are left out of the summary from there on"
        if status == Status.RANK_EXHAUSTED.name:
            error = rows["kernel_error"].max()
            consequence = f"they are approximate (kernel error {error:.1e}), so raise max_rank"
        warn(f"{len(rows)} runs of {learner!r} have the status {status}: {consequence}.")


def _bounds(
    study: Study, cells: list[Cell], runs: pd.DataFrame, trivial: dict[str, float]
) -> pd.DataFrame:
    rows = []
    for cell in cells:
        if cell.dataset.problem.chain.is_estimate:
            continue
        for name, learner in cell.learners.items():
            try:
                found = list(bound_rows(study, learner, cell.dataset))
            except ValueError as error:  # the errors are still worth having
                warn(f"No bounds for {name!r} on {cell.chain!r}: {error}")
            else:
                rows += [(cell.chain, str(cell.dataset.scheme), name, *row) for row in found]
    holds = f"{with_probability(study.failure_probability)}, for each seed"
    for (*setting, size), band in runs.groupby(_POINT, sort=False)["band"].median().items():
        if np.isfinite(band):
            rows.append((*setting, "band", size, band, trivial[setting[0]], holds, "", ""))
    table = pd.DataFrame(rows, columns=SETTING + BOUND_COLUMNS)
    return table.astype({"num_samples": int, "value": float, "trivial": float})


def _from_data(study: Study, problems: dict[str, Problem], runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    valid = runs[np.isfinite(runs["data_bound"] + runs["path_error"] + runs["excess_risk"])]
    for (chain, scheme, learner), curve in valid.groupby(SETTING, sort=False):
        method = method_for(study.learners[learner], problems[chain])
        assert method is not None
        for size, seeds in curve.groupby("num_samples"):
            bound, truth = seeds["data_bound"], seeds["path_error"]
            figures = bound.median(), truth.median(), (truth <= bound).mean(), len(seeds)
            rows.append((chain, scheme, learner, size, method.name, method.kind, *figures))
    columns = [*_POINT, "bound", "kind", "value", "path_error", "covered", "seeds"]
    return pd.DataFrame(rows, columns=columns).astype({"num_samples": int, "value": float})


def _summary(runs: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    risks = runs.groupby(_POINT, sort=False)["excess_risk"]
    columns = {
        "mean": risks.mean(),
        "median": risks.median(),
        "lower": risks.quantile(0.1),
        "upper": risks.quantile(0.9),
        "failed": risks.size() - risks.count(),
    }
    valid = bounds[np.isfinite(bounds["value"])].sort_values("value").drop_duplicates(_POINT)
    least = valid.rename(columns={"bound": "bound_name", "value": "bound"})
    summary = pd.DataFrame(columns).reset_index()
    summary = summary.merge(least[[*_POINT, "bound", "bound_name"]], how="left", on=_POINT)
    return summary.fillna({"bound": np.inf, "bound_name": ""})


def _rates(study: Study, summary: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (chain, scheme, learner), curve in summary.groupby(SETTING, sort=False):
        late = curve.tail(max(_LEAST_FITTED_SIZES, (len(curve) + 1) // 2))
        slope = np.nan
        # A mean over the survivors alone would flatter a learner that sometimes diverges.
        if len(late) > 1 and (late["mean"] > 0).all() and not late["failed"].any():
            slope = np.polyfit(np.log(late["num_samples"]), np.log(late["mean"]), 1)[0]
        rows.append((chain, scheme, learner, slope, *theoretical_rate(study.learners[learner])))
    return pd.DataFrame(rows, columns=[*SETTING, "fitted", "theoretical", "basis"])


def write_outputs(folder: Folder, results: Results) -> None:
    """Leave the tables, the figure and the page in the folder."""
    from ..plot import learning_curves  # a study that is refused need not wait for matplotlib

    write_csv(folder.path / names.RESULTS, results.runs)
    write_csv(folder.path / names.SUMMARY, results.summary)
    write_csv(folder.path / names.BOUNDS, results.bounds)
    write_csv(folder.path / names.FROM_DATA, results.from_data)
    image = io.BytesIO()
    learning_curves(results.summary).savefig(image, format="png", dpi=130)
    folder.write(names.FIGURE, image.getvalue())
    folder.write(names.REPORT, _page(results, image.getvalue()).encode())


def number(value: float, pattern: str = ".3g") -> str:
    """A number for a table, with a dash for one that does not exist."""
    return format(value, pattern) if np.isfinite(value) else "–"


def _shown(value: object) -> object:
    """Text with its control characters escaped. The template's own markup passes."""
    return value if hasattr(value, "__html__") else printable(value)


def _page(results: Results, image: bytes) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters["number"] = number
    template = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    configuration = json.dumps(results.record["configuration"], indent=2, ensure_ascii=False)
    largest = results.bounds["num_samples"] == results.summary["num_samples"].max()
    return environment.from_string(template).render(
        image=base64.b64encode(image).decode(),
        record=results.record,
        configuration=configuration.split("\n"),
        rates=results.rates.to_dict("records"),
        curves=_by_setting(results.summary),
        bounds=_by_setting(results.bounds[largest]),
        from_data=_by_setting(results.from_data),
        any_failed=bool(results.summary["failed"].any()),
        num_approximate=int((results.runs["status"] == "RANK_EXHAUSTED").sum()),
    )


def _by_setting(table: pd.DataFrame) -> dict[Any, list[dict[str, Any]]]:
    return {key: rows.to_dict("records") for key, rows in table.groupby(SETTING, sort=False)}
