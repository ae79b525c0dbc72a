"""Draw the README's picture from its examples, and the panels that the guides show.

Run it as `python docs/overview.py`.
"""

import re
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxmk as mk

DOCS = Path(__file__).parent
COLORS = ("#1f5fa8", "#c8641b", "#2e8b57")


def draw_run(axes, job):
    rows, runs = np.arange(300, 400), job["runs"]
    band = np.quantile(runs, [0.05, 0.95], axis=0)
    axes.plot(np.arange(250, 400), job["level"][250:], ".", color="0.3", ms=3, label="measured")
    axes.fill_between(rows, *band, color=COLORS[0], alpha=0.3, lw=0)
    axes.plot(rows, runs.mean(axis=0), color=COLORS[0], label="run, with 90% band")
    axes.legend(frameon=False, fontsize=8)
    axes.set(title="Identify", xlabel="row", ylabel="level")


def draw_control(axes, job):
    axes.axhline(6, color="0.6", ls="--", lw=1)
    axes.plot(np.arange(370, 400), job["levels"][370:400], color="0.3", label="random pump")
    axes.plot(np.arange(399, 460), job["levels"][399:], color=COLORS[2], label="planned")
    axes.legend(frameon=False, fontsize=8, loc="lower right")
    axes.set(title="Control", xlabel="row", ylabel="level")


def draw_fit(axes, job):
    x, y = job["x"], job["y"]
    at = np.linspace(*np.quantile(x, [0.001, 0.999]), 200)
    band = mk.inference.band(job["model"], x, y, at, key=jax.random.key(1))
    axes.plot(x[:1500], y[:1500], ".", color="0.6", ms=2, mew=0)
    middle = job["model"].predict(at)
    ends = (middle + 20 * (end - middle) for end in (band.lower, band.upper))
    axes.fill_between(at, *ends, color=COLORS[0], alpha=0.35, lw=0, label="95% band, 20× as wide")
    axes.plot(at, middle, color=COLORS[0], label="fit")
    axes.legend(frameon=False, fontsize=8, loc="lower left")
    axes.set(title="Learn and bound", xlabel="state", ylabel="next state")


def draw_search(axes, job):
    axes.plot(1000 * job["tuned"].history, "o-", color=COLORS[1], ms=4)
    axes.set(title="Tune", xlabel="gradient step", ylabel="true error × 1,000", ylim=0)


def draw_sets(axes, job):
    frames, sets = np.asarray(job["path"])[::5], np.asarray(job["sets"])[::5]
    axes.scatter(*frames.T, c=np.array(COLORS)[sets], s=1.5, lw=0, alpha=0.5)
    axes.set(title="Find slow dynamics", xlabel="first coordinate", ylabel="second coordinate")


def draw_forecasts(axes, job):
    for store, color in zip((0, 7, 18), COLORS, strict=True):
        past = job["table"].query(f"store == {store}").tail(24)
        future = job["forecasts"].query(f"store == {store}")
        axes.plot(range(-23, 1), past["sales"], color=color, lw=1)
        axes.plot(range(1, 13), future["mean"], color=color, lw=1, ls="--")
        axes.fill_between(range(1, 13), future.lower, future.upper, color=color, alpha=0.3, lw=0)
    axes.set(title="Forecast", xlabel="months from now", ylabel="sales", ylim=0)


def main():
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    jobs = [{} for _ in examples]
    for example, job in zip(examples, jobs, strict=True):
        exec(example, job)
    panels = (draw_run, draw_control, draw_fit, draw_search, draw_sets, draw_forecasts)
    pages = (None, None, "inference", "tuning", "dynamics", "forecasting")
    whole = Figure(figsize=(11, 5.6), layout="constrained")
    for part, draw, job, page in zip(
        whole.subplots(2, 3).flat, panels, [jobs[0], *jobs], pages, strict=True
    ):
        alone = Figure(figsize=(6, 3), layout="constrained")
        for axes in part, alone.subplots():
            draw(axes, job)
            axes.spines[["top", "right"]].set_visible(False)
        if page:
            alone.axes[0].set_title("")
            alone.savefig(DOCS / f"{page}.png", dpi=100)
    whole.savefig(DOCS / "overview.png", dpi=100)


if __name__ == "__main__":
    main()
