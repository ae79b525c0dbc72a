"""Draw the README's picture from the README's own examples: `python docs/overview.py`."""

import re
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxmk as mk

DOCS = Path(__file__).parent
COLORS = ("#1f5fa8", "#c8641b", "#2e8b57")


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
    axes.set(title="1. Learn and bound", xlabel="state", ylabel="next state")


def draw_search(axes, job):
    axes.plot(1000 * job["tuned"].history, "o-", color=COLORS[1], ms=4)
    axes.set(title="2. Tune", xlabel="gradient step", ylabel="true error × 1,000", ylim=0)


def draw_sets(axes, job):
    frames, sets = np.asarray(job["path"])[::5], np.asarray(job["sets"])[::5]
    axes.scatter(*frames.T, c=np.array(COLORS)[sets], s=1.5, lw=0, alpha=0.5)
    axes.set(title="3. Find slow dynamics", xlabel="first coordinate", ylabel="second coordinate")


def draw_forecasts(axes, job):
    for store, color in zip((0, 7, 18), COLORS, strict=True):
        past = job["table"].query(f"store == {store}").tail(24)
        future = job["forecasts"].query(f"store == {store}")
        axes.plot(range(-23, 1), past["sales"], color=color, lw=1)
        axes.plot(range(1, 13), future["mean"], color=color, lw=1, ls="--")
        axes.fill_between(range(1, 13), future.lower, future.upper, color=color, alpha=0.3, lw=0)
    axes.set(title="4. Forecast", xlabel="months from now", ylabel="sales", ylim=0)


def main():
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    figure = Figure(figsize=(12, 3), layout="constrained")
    panels = (draw_fit, draw_search, draw_sets, draw_forecasts)
    for axes, draw, example in zip(figure.subplots(1, 4), panels, examples, strict=True):
        job = {}
        exec(example, job)
        draw(axes, job)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "overview.png", dpi=110)


if __name__ == "__main__":
    main()
