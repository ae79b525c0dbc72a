"""What the direct models of a series have in common, fixed before any is fitted."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from ..host import Matrix

Steps = Int[np.ndarray, " h"]

_LONGEST_INDEXED = 340  # steps: a week of half hours, but not a year of days


class Prediction(NamedTuple):
    """Forecasts from k origins, and the likely size of an error at each step of the reach."""

    center: Float[np.ndarray, "k h"]
    spread: Float[np.ndarray, "k reach"]


class Structure(eqx.Module):
    """The seasons, and the sizes that follow from them.

    Attributes:
        period: The season that has an index for each of its steps, or 1.
        reach: How many steps ahead have a model of their own.
        num_known: How many of the last columns are known inputs.
    """

    seasons: tuple[float, ...] = eqx.field(static=True)
    period: int = eqx.field(static=True)
    lags: int = eqx.field(static=True)
    reach: int = eqx.field(static=True)
    num_known: int = eqx.field(static=True)

    @property
    def smooth_seasons(self) -> list[float]:
        """Those that the indices do not cover, and that sines and cosines stand for."""
        return [season for season in self.seasons if self.period % season]

    @property
    def steps(self) -> Steps:
        """From 1 to the reach."""
        return np.arange(1, self.reach + 1)


def plan_structure(
    seasons: tuple[float, ...], lags: int | None, num_known: int, longest: int
) -> Structure:
    """The structure for series of up to `longest` steps."""
    whole = [int(season) for season in seasons if season % 1 == 0 and season <= _LONGEST_INDEXED]
    period = max((p for p in whole if p == whole[0] or longest >= 3 * p), default=1)
    shortest = round(min(seasons, default=1))
    reach = int(np.clip(2 * shortest, 8, 48 if shortest <= 48 or shortest > 96 else shortest))
    usual_lags = int(np.clip(2 * shortest + 2, 12, 26)) if seasons else 8
    return Structure(seasons, period, lags or usual_lags, reach, num_known)


def harmonics(times: Float[np.ndarray, " n"], season: float, number: int) -> Matrix:
    """The sines and cosines of a season's first harmonics."""
    multiples = np.arange(1, max(min(number, int((season - 1) / 2)), 1) + 1)
    angles = 2 * np.pi / season * times[:, None] * multiples
    return np.hstack([np.sin(angles), np.cos(angles)])
