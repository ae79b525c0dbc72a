"""Choosing the lag: the least of 1, 2, 4, ... at which the paths behave as a Markov chain.

The Chapman–Kolmogorov test decides, and two more see what it passes over: a trend, and a memory
that is weak but outlasts the slowest mode.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Inexact, Int

from .._core import Data, warn, with_fields
from .frames import NUM_BLOCKS, Frames, thinned
from .model import TransferModel
from .spectrum import compare_decays, decays_between, has_correlation, is_unresolved

# Markov paths must keep lag 1, so the tests that could take it from them seldom err.
SURE_LEVEL = 0.999
_TREND_ERRORS, _MEMORY_ERRORS = 4.2, 3.3  # standard errors
_TOLERATED_CHANGE = 0.02  # of a timescale
_LAGS_IN_PATHS = 100
_NUM_RUNS = 4096
_MOST_FRAMES = 2**18
_WAY_ON = "Give lag= or --lag to fit them as they are."

OnFrames = Inexact[np.ndarray, "k n"]
Rows = Int[np.ndarray, " runs"]


def with_markov_lag(model: TransferModel, fit: Callable[[int], TransferModel]) -> TransferModel:
    """The model at the least lag that passes, from the one at lag 1 and a fit at any other."""
    if (longest := model.longest_lag) < 2:
        return with_fields(model, _later=model._modes)
    last_lag, fitted_lag = max(min(longest // 2, len(model.states) // _LAGS_IN_PATHS), 1), 1
    while True:
        duals, values = model._on_frames()
        if (lag := _next_lag(model, duals, values, longest)) > last_lag:
            raise ValueError(
                "The paths pass the Chapman-Kolmogorov test at no lag that they are long enough "
                "for, so they are not Markov: they trend, a slow coordinate is hidden, or they are "
                f"too short. {_WAY_ON}"
            )
        if lag == fitted_lag:
            break
        # Features are slow to choose, so that waits for a lag at which the last ones pass.
        model, fitted_lag = (fit(lag), lag) if lag == model.lag else (model.at_lag(lag), fitted_lag)
    if lag > 1:
        warn(
            f"The lag is {lag:,}, as the paths are not Markov at shorter ones. A sensor's noise or "
            "a hidden coordinate does that. The eigenvalues are those of this lag."
        )
    parts = decays_between(duals, values, model._frames, lag, 2 * lag)
    decays, masses = (np.stack([p.real, p.imag], -1).astype(model.states.dtype) for p in parts)
    return with_fields(model, _later=model._modes._replace(masses=masses, decays=decays))


def _next_lag(model: TransferModel, duals: OnFrames, values: OnFrames, longest: int) -> int:
    """The model's own lag if it passes, and else the next to try. A trend is an error."""
    frames, lag, level = model._frames, model.lag, SURE_LEVEL if model.lag == 1 else 0.95
    multiples = [multiple for multiple in (2, 4, 8) if multiple * lag <= longest]
    if not compare_decays(model._modes, duals, values, frames, lag, multiples, level).agrees:
        return 2 * lag
    rows = np.arange(0, len(frames.states) - 2 * lag, 1 + len(frames.states) // _NUM_RUNS)
    if _trends(model, values, rows):
        raise ValueError(
            "The paths trend: where a state leads changes with the time, so they are not "
            f"stationary, or too short to show that they are. Remove the trend. {_WAY_ON}"
        )
    if is_unresolved(model._modes, lag, len(frames.states))[0]:
        return 1 if lag == 1 else 2 * lag
    slowest = float(model.timescales().value[0])
    sums = np.cumsum(values[0])
    windows = (lag + 1 + int(multiple * slowest) for multiple in (1, 4, 16))
    pasts = np.stack([sums[rows] - sums[(rows - window).clip(0)] for window in windows])
    has_memory = _predicts(pasts, rows, values[0], frames, lag, _MEMORY_ERRORS)
    # Noise can also hide a slow coordinate behind the modes of faster ones.
    after = 2 * lag + int(6 * slowest)
    if model._projection is not None and after <= min(longest, len(frames.states) // 40):
        pairs = thinned(frames, after, 4 * _NUM_RUNS)
        has_memory |= has_correlation(
            pairs._replace(states=model._points(pairs.states)), SURE_LEVEL
        )
    if model._projection is not None and lag == 1 and len(frames.stretches()) < NUM_BLOCKS:
        has_memory |= _has_slow_means(model._points(frames.states[:_MOST_FRAMES]), slowest)
    # What is slower shows alone only once the mode that was found has died out.
    return 2 ** int(np.ceil(np.log2(max(3 * slowest, 2 * lag)))) if has_memory else lag


def _has_slow_means(points: Float[Data, "n z"], slowest: float) -> bool:
    """Whether a column's means over blocks of time vary far more than the slowest mode allows."""
    size = len(points) // NUM_BLOCKS
    columns = np.array(points[: size * NUM_BLOCKS].T, order="C")
    means = columns.reshape(len(columns), NUM_BLOCKS, size).mean(axis=2)
    autocorrelation_time = 1 / np.tanh(0.5 / max(slowest, 0.01))
    allowed = 4 * autocorrelation_time * columns.var(axis=1) / size
    return bool((means.var(axis=1, ddof=1) > allowed).any())


def _trends(model: TransferModel, values: OnFrames, rows: Rows) -> bool:
    """Whether the time, along all paths or within each, tells where a state leads.

    A start out of equilibrium is no trend, as the state tells that already.
    """
    frames, lag = model._frames, model.lag
    clocks = np.stack([rows, frames.remaining[rows]], dtype=float)
    if is_unresolved(model._modes, lag, len(frames.states))[0]:
        # A steep trend is a clock itself, and leaves the time nothing to tell.
        columns = (column for column in frames.states[rows].T.astype(float) if np.ptp(column))
        return any(abs(np.corrcoef(column, clocks[0])[0, 1]) > 0.98 for column in columns)
    return any(_predicts(clocks, rows, mode, frames, lag, _TREND_ERRORS) for mode in values)


def _predicts(
    clues: Inexact[np.ndarray, "j runs"],
    rows: Rows,
    mode: Inexact[np.ndarray, " n"],
    frames: Frames,
    lag: int,
    errors: float,
) -> bool:
    """Whether a clue predicts a mode's change, clearly and by enough to move its timescale.

    This is Sargan's (1958) test. The change is that during the second lag, with the mode's first
    value as an instrument, so that a sensor's noise does not count. The clues are known at some
    rows, and hold for the run of frames up to the next.
    """
    is_pair = (frames.remaining[: -2 * lag] >= 2 * lag).astype(float)
    first, now, later = (mode[k * lag :][: len(is_pair)] * is_pair for k in range(3))
    first -= first.sum() / is_pair.sum() * is_pair
    if not (overlap := np.vdot(first, now)):
        return False
    factor = np.vdot(first, later) / overlap
    counts, first, now, later = (
        np.add.reduceat(part, rows) for part in (is_pair, first, now, later)
    )
    residuals = later - factor * now
    residuals -= residuals.sum() / counts.sum() * counts
    for clue in clues - (clues @ counts)[:, None] / counts.sum():
        shared = np.vdot(clue, now) / overlap
        own = clue - shared.conj() * first / counts.clip(1)
        score, variance = abs(np.vdot(clue, residuals)), np.sum(np.abs(own * residuals) ** 2)
        # Pairs overlap within a lag. As a regressor, the clue would change the factor by `change`.
        is_clear = score**2 > errors**2 * (1 + (lag - 1) / rows[1]) * variance
        change = abs(shared) * score / max(counts @ np.abs(own) ** 2, 1e-300)
        if is_clear and change > _TOLERATED_CHANGE * abs(1 - factor):
            return True
    return False
