"""Charts of what a learner achieves: a fit with its confidence band, and learning curves."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .._core import as_float, printable, spread_rows
from ..inference import Band
from ..learners import Predictor

_BAND, _MODEL, _DATA = "#1f5fa8", "#c8641b", "#777777"
_MOST_SAMPLES = 2000
_MOST_PANELS = 12

_MARKERS = "osD^vP"
_GUIDE = "#555555"
_BOUNDS = {
    "bound": ("--", "least valid bound"),
    "data_bound": ("-.", "bound on the path error, from the data alone"),
}


def band_chart(
    band: Band,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    model: Predictor | None = None,
) -> Figure:
    """A band and its centre, with one panel for each output. Hatching marks infinite limits.

    Args:
        band: From `mk.inference.band`. Its points may vary in one input only.
        x: The samples' inputs. Up to 2,000 evenly spread samples are drawn behind the band.
        y: Their targets.
        model: Its predictions are drawn too. Where they leave the band, it is too smooth.
    """
    if not isinstance(band, Band) or band.valid.ndim:
        raise ValueError("band must be one result of mk.inference.band.")
    points, centers = np.asarray(band.at), _columns(band.center)
    varying = np.flatnonzero(np.ptp(points, axis=0))
    if len(varying) > 1:
        raise ValueError(
            f"A chart has one axis for the inputs, but the band's points vary in {len(varying)}. "
            "Ask for a band along a line on which the others are fixed."
        )
    if (num_outputs := centers.shape[1]) > _MOST_PANELS:
        raise ValueError(f"A chart takes {_MOST_PANELS} outputs, but the band has {num_outputs}.")
    column = varying[0] if len(varying) else 0
    order = np.argsort(points[:, column])
    places, samples = points[order, column], _samples(x, y, points.shape[1], num_outputs)
    figure = Figure(figsize=(8, 1.4 + 3.2 * num_outputs), layout="constrained")
    panels = figure.subplots(num_outputs, sharex=True, squeeze=False)[:, 0]
    fitted = None if model is None else _columns(model.predict(band.at))[order]
    for k, axes in enumerate(panels):
        if samples is not None:
            dots = samples[0][:, column], samples[1][:, k]
            axes.plot(*dots, ".", color=_DATA, ms=2.5, alpha=0.35, mew=0, label="samples", zorder=0)
        curves = [_columns(each)[order, k] for each in (band.lower, band.center, band.upper)]
        _draw_band(axes, places, curves, _label(band))
        if fitted is not None:
            axes.plot(places, fitted[:, k], "--", color=_MODEL, lw=1.3, label="model")
        axes.set_ylabel(_name(y, k, num_outputs, "y"), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(_name(x, column, points.shape[1], "x"), parse_math=False)
    labelled = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
    entries = {label: handle for pairs in labelled for handle, label in pairs}
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw_band(axes: Axes, places: np.ndarray, curves: list[np.ndarray], label: str) -> None:
    lower, center, upper = curves
    is_finite = np.isfinite(lower) & np.isfinite(upper)
    axes.fill_between(places, lower, upper, is_finite, color=_BAND, alpha=0.3, lw=0, label=label)
    # An area over one point has no width.
    is_alone = is_finite & ~np.r_[False, is_finite[:-1]] & ~np.r_[is_finite[1:], False]
    axes.vlines(places[is_alone], lower[is_alone], upper[is_alone], color=_BAND, alpha=0.3, lw=6)
    # Away from the data the centre is wild, and would set the scale.
    shown = np.where(is_finite, center, np.nan)
    style = {"marker": "_", "markevery": is_alone.tolist()} if is_alone.any() else {}
    axes.plot(places, shown, color=_BAND, lw=1.2, label="its centre", **style)
    edges = np.r_[places[0], (places[1:] + places[:-1]) / 2, places[-1]]
    for start, stop in np.flatnonzero(np.diff(np.r_[True, is_finite, True])).reshape(-1, 2):
        axes.axvspan(
            edges[start], edges[stop], fill=False, hatch="//", ec="#cccccc", lw=0, label="no limits"
        )


def _label(band: Band) -> str:
    kind = "simultaneous" if band.simultaneous else "pointwise"
    return f"{100 * (1 - float(band.failure_probability)):g}% {kind} band (asymptotic)"


def _samples(
    x: ArrayLike | None, y: ArrayLike | None, dimension: int, num_outputs: int
) -> tuple[np.ndarray, np.ndarray] | None:
    if x is None and y is None:
        return None
    if x is None or y is None:
        raise ValueError("x and y go together: give both, or neither.")
    inputs, targets = _columns(as_float(x, "x")), _columns(as_float(y, "y"))
    if (inputs.shape[1], targets.shape) != (dimension, (len(inputs), num_outputs)):
        raise ValueError(
            f"x and y must have one row for each sample, with {dimension} and {num_outputs} "
            f"columns, but have shapes {np.shape(x)} and {np.shape(y)}."
        )
    rows = spread_rows(len(inputs), min(len(inputs), _MOST_SAMPLES))
    return inputs[rows], targets[rows]


def _columns(values: ArrayLike) -> np.ndarray:
    array = np.atleast_1d(values)
    return array.reshape(len(array), -1)


def _name(values: object, column: int, num_columns: int, default: str) -> str:
    """The name of a pandas column, or else one that says which it is."""
    names = getattr(values, "columns", [getattr(values, "name", None)] * num_columns)
    fallback = default if num_columns == 1 else f"{default}[{column}]"
    return printable(fallback if names[column] is None else str(names[column]))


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
