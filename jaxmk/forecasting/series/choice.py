"""Which model a history gets, by errors in time order.

There are two because the direct model wins on short seasonal series, and the autoregression on long
nonlinear ones.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from ..._core import warn
from .autoregression import (
    AutoregressiveModel,
    can_fit,
    fit_autoregression,
    fit_predictor,
    require_size,
)
from .direct.model import DirectModel, TestedBlend, model_panel, try_blend
from .direct.panel import Panel, Rows, Structure, plan_structure, present_mean
from .history import History, windows
from .regression import Matrix, thinned
from .seasons import Periods, Season, find_seasons

Model: TypeAlias = AutoregressiveModel | DirectModel

FEWEST_TO_LEARN = 12  # values
_FEWEST_FOR_AUTOREGRESSION = 36
_LONG = 100  # rows from which the autoregression is favoured, if there is no season
_MARGIN = 0.15  # in the logarithm of the error, by which the favourite must lose
_MOST_WINDOWS = 5000


class Settings(NamedTuple):
    """What the user asked for. `is_table` says that the paths are different series."""

    lags: int | None
    log: bool
    season: Season
    num_known: int
    is_table: bool


def choose_model(history: History, settings: Settings, seasons: Periods | None = None) -> Model:
    """Fit the models that suit the history, and keep the better."""
    lags, log, season, num_known, is_table = settings
    layout, is_free = history.layout, not (num_known or is_table)
    if lags and season is None and is_free:
        return fit_autoregression(history, lags, log)
    require_size(history, lags or 1)
    for column in np.flatnonzero(np.isnan(history.values).all(axis=0)).tolist():
        raise ValueError(
            f"{layout.describe(column)} has no values in the {len(history)} training rows."
        )
    seasons = find_seasons(history, season, num_known) if seasons is None else seasons
    cycles = 12 if len(layout.names) == layout.num_series else 4  # it makes more of inputs
    fewest = int(np.clip(cycles * min(seasons, default=0), _FEWEST_FOR_AUTOREGRESSION, 1000))
    has_rival = is_free and len(history) >= fewest and can_fit(history, lags or 1, 2)
    if has_rival and not seasons and layout.num_series > 1:
        return fit_autoregression(history, lags, log)
    panel, rows = model_panel(history, log, num_known)
    structure = plan_structure(seasons, lags, num_known, int(np.diff(panel.edges).max()))
    panels = [panel.led_by(column) for column in range(layout.num_series)]
    trials = [try_blend(structure, each, not log, has_rival) for each in panels]
    if has_rival:
        rival = fit_autoregression(history, lags, log)
        is_favoured = not seasons and len(history) >= _LONG
        margin = _MARGIN if is_favoured else -_MARGIN * min(2 * _LONG / len(history), 1) ** 0.5
        if _log_error_ratio(rival, history, structure, panel, rows, trials[0]) < margin:
            return rival
    if not is_table and (most := panel.counts().max()) < FEWEST_TO_LEARN:
        warn(
            f"With only {most} value(s) there is little to learn from. The forecast is mostly "
            "exponential smoothing with half the drift, and its intervals are a rough guess."
        )
    blends = (trial.finished(structure, each) for trial, each in zip(trials, panels, strict=True))
    return DirectModel(structure, log, tuple(blends))


def _log_error_ratio(
    model: AutoregressiveModel,
    history: History,
    structure: Structure,
    panel: Panel,
    rows: Rows,
    trial: TestedBlend,
) -> float:
    """The autoregression's RMSE on the late rows over the blend's, averaged by step."""
    values, early = model.encode(history), history.targets(model.lags)
    early = thinned(early[~trial.is_late[rows[early]]], _MOST_WINDOWS)
    latest = np.searchsorted(rows, trial.origins)
    is_whole = history.run_lengths()[latest] >= model.lags
    if not is_whole.any() or len(early) <= model.lags * values.shape[1]:
        return np.inf
    predictor = fit_predictor(windows(values, early, model.lags), values[early], model.recipe)
    x, steps = windows(values, latest[is_whole] + 1, model.lags), []
    for _ in structure.steps:
        x = np.hstack([np.clip(predictor(x), -1e6, 1e6), x[:, : -values.shape[1]]])
        steps.append(model.scaling.undo(x[:, : values.shape[1]])[:, 0])
    errors = panel.at(trial.origins[is_whole], structure.steps) - np.column_stack(steps)
    unit = model.scaling.scale[0]
    ratios = np.log(_sizes(errors, unit) / _sizes(trial.errors[is_whole], unit))
    return float(np.average(ratios, weights=1 / structure.steps))


def _sizes(errors: Matrix, unit: float) -> np.ndarray:
    return np.sqrt(present_mean((errors / unit) ** 2, axis=0)) + 1e-9
