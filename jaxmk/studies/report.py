"""The files that a finished study leaves: tables, a figure and a self-contained page."""

import base64
import io
import json
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from .._core import printable
from ..tables import write_csv
from . import folder as names
from .results import SETTING, Results


def write_outputs(folder: names.Folder, results: Results) -> None:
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
