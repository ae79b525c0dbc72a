"""The Chapman–Kolmogorov test: whether the modes decay over longer lags as one lag predicts."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact, Int

from .frames import Frames, block_edges, require_pairs
from .spectrum import (
    Modes,
    jackknife_error,
    joined,
    left_out,
    rates_of,
    ratio,
    two_sided_quantile,
)

# Features only approximate an eigenfunction, and enough data would reject any of them.
_TOLERATED_ERROR = 0.05  # of a timescale


class ChapmanKolmogorov(NamedTuple):
    """How much of each mode is left after longer lags. A row is a lag, and a column a mode.

    Attributes:
        lags: In frames.
        predicted: λ^m at m times the model's lag.
        observed: E g(X_t) f(X_{t+lag}) / E g(X_t) f(X_t), for the eigenfunction f and its dual g.
        margin: How far apart the two may be: a jackknife interval that holds for all entries at
            once, plus the effect of an error of 5% in the timescale.
        agrees: Whether all are within their margins.
    """

    lags: Int[np.ndarray, " m"]
    predicted: Inexact[np.ndarray, "m k"]
    observed: Inexact[np.ndarray, "m k"]
    margin: Float[np.ndarray, "m k"]
    agrees: bool


def compare_decays(
    modes: Modes,
    duals: Inexact[np.ndarray, "n k"],
    values: Inexact[np.ndarray, "n k"],
    frames: Frames,
    lag: int,
    multiples: list[int],
    level: float,
) -> ChapmanKolmogorov:
    """The test, from g and f at every frame."""
    decays, masses = [], []
    for multiple in multiples:
        require_pairs(frames.num_pairs(multiple * lag), multiple * lag)
        weights = duals * (np.asarray(frames.remaining) >= multiple * lag)[:, None]
        changes = values - np.roll(values, -multiple * lag, axis=0)
        starts = block_edges(len(values))[:-1]
        decays.append(np.add.reduceat(weights * changes, starts, dtype=complex))
        masses.append(np.add.reduceat(weights * values, starts, dtype=complex))
    powers, decay, mass = np.array(multiples)[:, None], np.array(decays), np.array(masses)
    predicted = np.asarray(1 - modes.gaps) ** powers
    observed = 1 - np.asarray(ratio(decay.sum(axis=1), mass.sum(axis=1)))
    others = 1 - ratio(left_out(joined(modes.decays)), left_out(joined(modes.masses)))
    errors = jackknife_error(1 - ratio(left_out(decay), left_out(mass)) - others ** powers[:, None])
    margin = two_sided_quantile(1 - (1 - level) / errors.size) * np.asarray(errors)
    margin += _TOLERATED_ERROR * np.abs(predicted * powers * rates_of(modes.gaps)) + 1e-6
    agrees = bool((np.abs(observed - predicted) <= margin).all())
    if not modes.gaps.imag.any():
        predicted, observed = predicted.real, observed.real
    return ChapmanKolmogorov(lag * powers[:, 0], predicted, observed, margin, agrees)
