"""The chart of a learned transfer operator: timescales against lag, and the slow modes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .._core import count, printable, spread_rows
from ..dynamics import TransferModel

_MOST_MODES = 3
_MOST_POINTS = 20_000
_COLORS = ("#1f5fa8", "#c8641b", "#2e8b57", "#8e4a9e", "#7a6a4f", "#b03050")
_NUM_BINS = 20


def dynamics_chart(
    model: TransferModel,
    lags: Sequence[int] | None = None,
    *,
    names: Sequence[str] | None = None,
    level: float = 0.95,
) -> Figure:
    """The timescales against the lag, with their intervals, and the three slowest modes.

    Timescales that do not change with the lag are those of a Markov chain. Each mode is drawn over
    the frames: among more than two columns, over the two that tell most about the modes.

    Args:
        model: From `TransferOperator.fit`.
        lags: In frames. By default they double, through the model's own and up to about the
            slowest timescale. Each takes a pass over the frames.
        names: One for each column of the paths.
        level: Of the intervals.
    """
    if not isinstance(model, TransferModel):
        raise ValueError(f"Expected what TransferOperator.fit gives, not a {type(model).__name__}.")
    frames = np.asarray(model.states)
    names = [f"column {k}" for k in range(frames.shape[1])] if names is None else list(names)
    if len(names) != frames.shape[1]:
        raise ValueError(f"The paths have {frames.shape[1]} column(s), but {len(names)} names.")
    states = frames[spread_rows(len(frames), min(len(frames), _MOST_POINTS))]
    eigenvalues = np.asarray(model.eigenvalues)[:_MOST_MODES]
    values = np.asarray(model.eigenfunctions(states))[:, :_MOST_MODES]
    values = np.where(eigenvalues.imag[None] < 0, values.imag, values.real)
    figure = Figure(figsize=(10, 7.5 if len(eigenvalues) > 1 else 4), layout="constrained")
    panels = list(figure.subplots(1 + len(eigenvalues) // 2, 2).flat)
    _draw_timescales(panels[0], _at_lags(model, lags), model.lag, level)
    columns = _telling_columns(states, values)
    for k, (axes, eigenvalue) in enumerate(zip(panels[1:], eigenvalues, strict=False)):
        _draw_mode(axes, states[:, columns], values[:, k], _COLORS[k])
        part = {0: "", 1: ", real part", -1: ", imaginary part"}[int(np.sign(eigenvalue.imag))]
        shown = eigenvalue if eigenvalue.imag else eigenvalue.real
        axes.set_title(f"Mode {k + 1}{part}: eigenvalue {shown:.4g}", fontsize=11)
        for set_label, column in zip((axes.set_xlabel, axes.set_ylabel), columns, strict=False):
            set_label(printable(names[column])[:60], parse_math=False)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[1 + len(eigenvalues) :]:
        axes.remove()
    return figure


def _at_lags(model: TransferModel, lags: Sequence[int] | None) -> list[TransferModel]:
    if lags is None:
        longest = min(max(model.timescales().value[0], 8 * model.lag), model.longest_lag)
        first = model.lag // (model.lag & -model.lag)  # halved as often as it can be
        doublings = int(np.log2(max(longest / first, 1)))
        powers = np.unique(np.linspace(0, doublings, min(doublings + 1, 8)).round())
        lags = [model.lag, *(first * 2 ** int(power) for power in powers)]
    given = sorted({count(lag, "Each lag") for lag in np.ravel(lags).tolist()})
    if not given:
        raise ValueError("lags is empty. Give some, such as [1, 2, 4, 8].")
    return [model.at_lag(lag) for lag in given]


def _draw_timescales(axes: Axes, models: list[TransferModel], own_lag: int, level: float) -> None:
    lags = np.array([model.lag for model in models])
    value, lower, upper = np.transpose([model.timescales(level) for model in models], (1, 2, 0))
    ends = np.concatenate([value.ravel(), lags])
    top = 3 * ends[np.isfinite(ends)].max()
    bottom = max(ends[ends > 0].min(), lags[0] / 5) / 2
    for k, color in enumerate(_COLORS[: len(value)]):
        bars = np.clip([lower[k], upper[k]], bottom, top)
        axes.fill_between(lags, *bars, color=color, alpha=0.16, lw=0)
        axes.vlines(lags, *bars, color=color, lw=1)
        axes.plot(lags, value[k], ".-", color=color, label=f"mode {k + 1}")
    span = np.array([lags[0] / 1.2, 1.2 * lags[-1]])
    axes.fill_between(span, bottom, span, color="0.9", zorder=0, label="below the lag")
    axes.axvline(own_lag, color="0.4", lw=0.8, ls=":")
    axes.set(xscale="log", yscale="log", xlim=span, ylim=(bottom, top))
    axes.set(xlabel="lag (frames)", ylabel="timescale (frames)")
    axes.set_xticks(lags, [f"{lag:,}" for lag in lags])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_title(f"Timescales, with {100 * level:g}% intervals", fontsize=11)
    axes.legend(edgecolor="none", framealpha=0.9, fontsize=8, ncols=2, loc="lower right")


def _telling_columns(states: np.ndarray, values: np.ndarray) -> list[int]:
    """The column whose bins explain most of the slowest mode, and the best one for the rest."""
    if states.shape[1] <= 2:
        return list(range(states.shape[1]))

    def residuals(column: int, targets: np.ndarray) -> np.ndarray:
        edges = np.quantile(states[:, column], np.arange(1, _NUM_BINS) / _NUM_BINS)
        bins = np.searchsorted(edges, states[:, column])
        means = [np.bincount(bins, each) / np.maximum(np.bincount(bins), 1) for each in targets.T]
        return targets - np.transpose(means)[bins]

    columns = range(states.shape[1])
    first = min(columns, key=lambda column: residuals(column, values[:, :1]).var())
    rest = residuals(first, values)
    return [first, min(set(columns) - {first}, key=lambda column: residuals(column, rest).var())]


def _draw_mode(axes: Axes, states: np.ndarray, values: np.ndarray, color: str) -> None:
    if states.shape[1] == 1:
        density = axes.twinx()
        density.hist(states[:, 0], bins=80, color="0.5", alpha=0.2, lw=0)
        density.axis("off")
        axes.plot(states[:, 0], values, ".", color=color, ms=2, rasterized=True)
        axes.set_ylabel("eigenfunction, over the frames' histogram")
        return
    limit = np.quantile(np.abs(values), 0.99) or 1.0
    x, y = states.T
    points = axes.scatter(
        x, y, c=values, s=4, lw=0, cmap="coolwarm", vmin=-limit, vmax=limit, rasterized=True
    )
    axes.figure.colorbar(points, ax=axes)
