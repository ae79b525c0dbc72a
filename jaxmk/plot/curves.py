"""Learning curves: the true error against the number of samples."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .._core import printable

_MARKERS = "osD^vP"
_GUIDE = "#555555"
_BOUNDS = {
    "bound": ("--", "least valid bound"),
    "data_bound": ("-.", "bound on the path error, from the data alone"),
}


def learning_curves(summary: pd.DataFrame) -> Figure:
    """The mean excess risk, its spread over seeds and its bounds, on log-log axes.

    Each panel compares the learners on one chain and scheme; with one learner, the schemes.

    Args:
        summary: The `summary` of a study's results, or some of its rows.
    """
    if summary.empty:
        raise ValueError("The summary has no rows, so there is nothing to draw.")
    by_scheme = summary["learner"].nunique() == 1
    line, other = ("sampling", "learner") if by_scheme else ("learner", "sampling")
    styles = {name: _style(index) for index, name in enumerate(summary[line].unique())}
    panels = list(summary.groupby(["chain", other], sort=False))
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows, width = math.ceil(len(panels) / columns), max(7.0, 4.5 * columns)
    handles, labels = _legend(styles, summary)
    longest = max(len(part) for label in labels for part in label.splitlines() or [""])
    legend_columns = max(1, min(len(labels), int(width / (0.085 * longest + 0.7))))
    legend_lines = sum(label.count("\n") + 1 for label in labels) / legend_columns
    figure = Figure(figsize=(width, 3.9 * rows + 0.25 * legend_lines + 0.4), layout="constrained")
    first_of_chain: dict[str, Axes] = {}
    for place, ((chain, name), panel) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place, sharey=first_of_chain.get(chain))
        first_of_chain.setdefault(chain, axes)
        axes.axhline(panel["trivial"].iloc[0] or np.nan, color=_GUIDE, ls=":", lw=1)
        for label, curve in panel.groupby(line, sort=False):
            _draw(axes, curve, styles[label], shade=min(0.18, 0.5 / len(styles)))
        axes.set(xlabel="samples", ylabel="excess risk", xscale="log")
        if (panel[["mean", "trivial"]] > 0).any(axis=None):
            axes.set_yscale("log")
        axes.set_title(_wrapped(f"{chain}, {name}", 48), parse_math=False, fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    legend = figure.legend(
        handles, [""] * len(labels), loc="outside lower center", ncols=legend_columns, frameon=False
    )
    # Set afterwards, as matplotlib would hide a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return figure


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width)


def _style(index: int) -> dict[str, Any]:
    return {
        "color": colormaps["tab10"](index % 10),
        "marker": _MARKERS[index // 10 % len(_MARKERS)],
    }


def _draw(axes: Axes, curve: pd.DataFrame, style: dict[str, Any], shade: float) -> None:
    sizes, color = curve["num_samples"], style["color"]
    axes.fill_between(sizes, curve["lower"], curve["upper"], color=color, alpha=shade, lw=0)
    axes.plot(sizes, curve["mean"], ms=4, **style)
    for column, (dashes, _) in _BOUNDS.items():
        if column in curve:
            values = curve[column].replace(np.inf, np.nan)
            axes.plot(sizes, values, dashes, color=color, lw=1.2, marker="_")


def _legend(
    styles: dict[str, dict[str, Any]], summary: pd.DataFrame
) -> tuple[list[Artist], list[str]]:
    entries: list[tuple[Artist, str]] = [
        (Line2D([], [], ms=4, **style), _wrapped(name, 70)) for name, style in styles.items()
    ]
    entries.append((Patch(color=_GUIDE, alpha=0.18, lw=0), "10% to 90% of seeds"))
    for column, (dashes, label) in _BOUNDS.items():
        if column in summary and np.isfinite(summary[column]).any():
            entries.append((Line2D([], [], color=_GUIDE, ls=dashes, lw=1.2), label))
    entries.append((Line2D([], [], color=_GUIDE, ls=":", lw=1), "predicting 0"))
    return [handle for handle, _ in entries], [label for _, label in entries]
