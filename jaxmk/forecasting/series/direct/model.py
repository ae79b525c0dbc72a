"""The direct model of a history: a blend for each of the series' columns."""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ..history import History
from ..host import Matrix
from ..support import before_launch, exponential, floor_of, holding_zero, is_often_zero, logged
from .blend import Blend
from .calibration import ErrorLaw, fit_error_law
from .panel import Panel, Rows, as_panel
from .structure import Steps, Structure


class Outlook(NamedTuple):
    """The law of one column, h steps after each of k origins."""

    center: Float[np.ndarray, "k h"]
    scale: Float[np.ndarray, "k h"]
    law: ErrorLaw
    is_logged: bool
    floor: Float[np.ndarray, "k 1"]
    is_often_zero: Bool[np.ndarray, "k h"]

    def value(self, shocks: np.ndarray) -> np.ndarray:
        """In the original units."""
        values = self.center + self.scale * shocks
        return exponential(values) if self.is_logged else np.maximum(values, self.floor)

    def mean(self) -> Matrix:
        """After a logarithm it lies above the centre, as for a lognormal law."""
        return self.value(self.is_logged * self.scale * self.law.variance() / 2)

    def ends(self, level: float) -> Float[np.ndarray, "2 k h"]:
        """Of the intervals."""
        return holding_zero(self.value(self.law.ends(level)[:, None, None]), self.is_often_zero)


def model_panel(
    history: History, is_logged: bool, num_known: int, ahead: int = 0
) -> tuple[Panel, Rows]:
    """`as_panel` in the model's units, without the zeros before a series was launched."""
    values = logged(history, history.layout.num_series * is_logged)
    for column in range(0 if is_logged else history.layout.num_series):
        values[before_launch(values[:, column], history.path_starts()), column] = np.nan
    return as_panel(replace(history, values=values), num_known, ahead)


class DirectModel(eqx.Module):
    """Forecasts each step from the origin at once, and draws paths from the law of the errors."""

    structure: Structure
    is_logged: bool = eqx.field(static=True)
    blends: tuple[Blend, ...]

    @property
    def lags(self) -> int:
        """The latest values in a state."""
        return self.structure.lags

    def panel(self, history: History, ahead: int = 0) -> tuple[Panel, Rows]:
        """`model_panel` for this model."""
        return model_panel(history, self.is_logged, self.structure.num_known, ahead)

    def outlook(self, column: int, panel: Panel, origins: Rows, steps: Steps) -> Outlook:
        """From observed rows of a panel that the column leads."""
        blend, filled = self.blends[column], panel.filled(self.structure.period)
        center, spread = blend.predict(self.structure, filled, origins, steps)
        law, floors = fit_error_law(blend.errors), np.full(len(panel.edges), -np.inf)
        for path, _, past in panel.pasts(origins):
            if panel.is_seen[past].any():
                floors[path] = floor_of(panel.values[past, :1])[0]
        paths = panel.path[origins, None]
        place = panel.edges[paths], origins[:, None], steps, self.structure.period
        zeros = is_often_zero(panel.values[:, 0], *place) & (not self.is_logged)
        scale = law.scales(spread, steps)
        return Outlook(center, scale, law, self.is_logged, floors[paths], zeros)

    def updated(self, history: History, start: int, refit: bool) -> "DirectModel":
        """The model after the rows from `start` on, with the same structure and weights."""
        panel, rows = self.panel(history)
        blends = (
            blend.updated(self.structure, panel.led_by(column), rows[start], refit)
            for column, blend in enumerate(self.blends)
        )
        return replace(self, blends=tuple(blends))
