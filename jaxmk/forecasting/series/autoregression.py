"""The autoregression: a one-step model of a series, its tuning, and its simulated paths.

The mean is a linear model, plus kernel ridge regression on what that leaves. Fitted in this order,
the kernel part fades away from the data and leaves plain least squares. One joint fit would leave a
linear part that only works together with the kernel's.

Kernels, penalties and lags are weighed by their errors from rolling origins: each candidate
predicts the stretch after an origin from the windows before it. Leave-one-out errors reward
interpolation, and so pick kernels that fail as soon as a series drifts.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..._core import each_step
from .history import History, windows
from .regression import (
    Correction,
    Matrix,
    Scaling,
    apply_linear,
    fit_correction,
    fit_scaling,
    fits_to_prefixes,
    least_squares,
    thinned,
)
from .spread import MOST_ERRORS, Recent, Record, Spread, fit_spread, running_sizes
from .support import exponential, floor_of, logged

_SPARE_WINDOWS = 6  # beyond the number of linear coefficients
PENALTIES = 10.0 ** np.array([-8, -6, -4.5, -3, -2, -1, 0, 1])
# On few errors a light penalty can win by luck, so each tenfold step down must earn its place.
_HANDICAPS = 2 * np.log10(PENALTIES[-1] / PENALTIES)
_WIDTHS = (0.5, 1.0, 2.0, 4.0)
_OLDEST_LAG_WEIGHTS = (1.0, 0.3)
_ORIGINS = np.linspace(0.4, 1, 7)
_MOST_KERNELS = 4
_LEAST_WEIGHT = 0.01
_MOST_LAGS = 40
_DICKEY_FULLER = -3.43  # the 1% point of the t statistic, with a constant

_MOST_WORK = 6e10  # windows × landmarks², for each kernel

_MAX_INPUTS = 500  # lags × columns
_MAX_COLUMNS = 30
_MAX_WINDOW_VALUES = 10**8  # windows × lags × columns


class Recipe(eqx.Module):
    """Gaussian kernels, and each one's weight for each of the penalties and each column.

    What the weights of a column leave to 1 goes to the linear model alone.
    """

    lengthscales: Float[np.ndarray, "kernels inputs"]
    weights: Float[np.ndarray, "kernels penalties d"]
    penalties: Float[np.ndarray, " penalties"]


class CandidateErrors(NamedTuple):
    """The errors of candidates on the windows after the first origin."""

    linear: Float[np.ndarray, "k d"]
    kernels: Float[np.ndarray, "kernels penalties k d"]


def _lengthscales(
    lags: int, columns: int, widths: tuple[float, ...], oldest_weights: tuple[float, ...]
) -> Matrix:
    """One row for each width, in standard deviations, and each rate at which older lags fade."""
    rows = []
    for oldest, width in product(oldest_weights if lags > 1 else (1.0,), widths):
        weights = np.repeat(oldest ** np.linspace(0, 1, lags), columns)
        rows.append(width * np.linalg.norm(weights) / weights)
    return np.array(rows)


def _rolling_errors(
    x: Matrix, y: Matrix, lengthscales: Matrix, penalties: np.ndarray
) -> CandidateErrors:
    """The errors of the linear model, and of it plus each kernel ridge, from rolling origins."""
    count, columns = y.shape
    earliest = x.shape[1] + _SPARE_WINDOWS // 2
    origins = np.unique(np.clip(np.round(count * _ORIGINS).astype(int), earliest, count))
    folds = [
        (start, stop, slice(k * columns, (k + 1) * columns))
        for k, (start, stop) in enumerate(pairwise(origins))
    ]
    fits = (least_squares(x[:start], y[:start]) for start in origins[:-1])
    residuals = np.hstack([y - apply_linear(fit, x) for fit in fits])
    linear = np.vstack([residuals[start:stop, own] for start, stop, own in folds])
    sizes, errors = np.repeat(origins[:-1], columns), []
    for lengthscale in each_step(f"Trying kernels on {x.shape[1]} input(s)", lengthscales):
        fitted = fits_to_prefixes(lengthscale, x, residuals, sizes, penalties)
        errors.append(
            linear - np.hstack([fitted[:, start:stop, own] for start, stop, own in folds])
        )
    return CandidateErrors(linear, np.array(errors))


def _weigh(errors: Float[np.ndarray, "candidates k"]) -> Float[np.ndarray, " candidates"]:
    """The candidates' weights, from their errors.

    Half is a tempered likelihood, and half the share of Bayesian bootstrap resamples (Rubin, 1981)
    that each one wins.
    """
    squares, count = errors**2, errors.shape[1]
    scores = np.log(squares.mean(axis=1) + 1e-300)
    likelihood = np.exp((scores.min() - scores) * count / 8)
    winners = (squares @ np.random.default_rng(0).exponential(size=(count, 200))).argmin(axis=0)
    wins = np.bincount(winners, minlength=len(errors))
    return (likelihood / likelihood.sum() + wins / wins.sum()) / 2


def _choose_recipe(x: Matrix, y: Matrix) -> tuple[Recipe, Matrix]:
    """A blend of the best candidates for standardised windows, and its errors on the last ones."""
    columns = y.shape[1]
    lags = x.shape[1] // columns
    widths = _WIDTHS if lags > 1 else (_WIDTHS[0] / 2, *_WIDTHS)
    lengthscales = _lengthscales(lags, columns, widths, _OLDEST_LAG_WEIGHTS)
    trial = _rolling_errors(x, y, lengthscales, PENALTIES)
    weights = np.zeros((len(lengthscales), len(PENALTIES), columns))
    for column, linear in enumerate(trial.linear.T):
        if np.abs(linear).max() < 1e-10:
            continue
        handicapped = trial.kernels[..., column] * np.exp(_HANDICAPS / len(linear))[:, None]
        shares = _weigh(np.vstack([linear, handicapped.reshape(-1, len(linear))]))
        kept = np.where(shares[1:] >= _LEAST_WEIGHT, shares[1:], 0).reshape(weights.shape[:2])
        kept[np.argsort(kept.sum(axis=1))[:-_MOST_KERNELS]] = 0
        weights[..., column] = kept / max(kept.sum() + shares[0], 1e-300)
    errors = trial.linear + np.einsum("kpd,kpnd->nd", weights, trial.kernels - trial.linear)
    used = weights.any(axis=(1, 2))
    return Recipe(lengthscales[used], weights[used], PENALTIES), errors


def _choose_lags(history: History, values: Float[np.ndarray, "n d"]) -> int:
    """The number of lags with the least estimated error on the series' standardised columns.

    The estimate is the linear model's, penalised for its size, times the share of it that the
    best of a few kernels leaves.
    """
    columns, num_series = values.shape[1], history.layout.num_series
    runs = history.run_lengths()
    counts = [int((runs > lags).sum()) for lags in range(1, _MOST_LAGS + 1)]
    affordable = [n >= 0.7 * counts[0] and n >= 6 * (k + 1) * columns for k, n in enumerate(counts)]
    most = min(sum(affordable), 120 // columns, int(10 * np.log10(counts[0])) + 1)
    if most <= 1:
        return 1
    rows = thinned(history.targets(most), 20_000)
    x, y = windows(values, rows, most), values[rows, :num_series]
    linear = _linear_scores(x, y, columns)
    best = int(linear.argmin()) + 1
    few = thinned(np.arange(len(rows)), 600)
    scores = {}
    for lags in sorted({best} | {lags for lags in (1, 2, 3, 4, 6, 8, 12) if lags <= most}):
        lengthscales = _lengthscales(lags, columns, (0.5, 1.0, 2.0), _OLDEST_LAG_WEIGHTS[1:])
        trial = _rolling_errors(
            x[few, : lags * columns], y[few], lengthscales, PENALTIES[[1, 3, 5, 6]]
        )
        left = (trial.kernels**2).mean(axis=2).min(axis=(0, 1)) + 1e-20
        gain = np.log(left / ((trial.linear**2).mean(axis=0) + 1e-20))
        scores[lags] = linear[lags - 1] + np.minimum(gain, 0).mean()
    return min(scores, key=scores.__getitem__)


def _linear_scores(x: Matrix, y: Matrix, columns: int) -> Float[np.ndarray, " lags"]:
    """AICc (Hurvich and Tsai, 1989) for each number of lags, from one QR factorisation."""
    count, size = x.shape
    joined = np.hstack([x, y])
    triangle = np.asarray(np.linalg.qr(joined - joined.mean(axis=0), mode="r"))[:, size:]
    unexplained = np.cumsum(triangle[::-1] ** 2, axis=0)[::-1]
    sizes = np.arange(columns, size + 1, columns)
    fit = np.log(unexplained[sizes] / count + 1e-20).mean(axis=1)
    return fit + 2 * (sizes + 2) / (count - sizes - 3)


class Predictor(eqx.Module):
    """The next row from a window of lags, in standard units."""

    linear: Float[np.ndarray, "inputs+1 d"]
    corrections: tuple[Correction, ...]
    low: Float[np.ndarray, " d"]
    high: Float[np.ndarray, " d"]
    margin: float = 0.1  # how far the kernels may lead beyond the targets' range, as a share of it

    def __call__(self, x: Float[np.ndarray, "q inputs"]) -> Float[np.ndarray, "q d"]:
        linear = apply_linear(self.linear, x)
        if not self.corrections or not len(x):
            return linear
        correction = np.sum([part(x) for part in self.corrections], axis=0)
        # A lightly penalised kernel swings wildly just off the data, and simulated paths go there.
        margin = self.margin * (self.high - self.low)
        floor, ceiling = np.minimum(self.low, linear), np.maximum(self.high, linear)
        return np.clip(linear + correction, floor - margin, ceiling + margin)


def fit_predictor(x: Matrix, y: Matrix, recipe: Recipe) -> Predictor:
    """Fit the recipe's blend on all the windows."""
    linear = least_squares(x, y)
    residuals = y - apply_linear(linear, x)
    max_rank, fits = int(np.sqrt(_MOST_WORK / len(x))), []
    lengthscales = each_step(f"Fitting kernels to {len(x):,} rows", recipe.lengthscales)
    for lengthscale, weights in zip(lengthscales, recipe.weights, strict=True):
        used = weights.any(axis=1)
        # What is small against the penalty would be shrunk away, so it needs no landmark.
        tolerance = max(recipe.penalties[used].min() * min(1e-2, 10 / len(x)), 1e-11)
        # The floor is the rounding error in the sums over very many windows.
        penalties = np.maximum(recipe.penalties[used], 1e-14 * len(x))
        shares = list(zip(penalties, weights[used], strict=True))
        fits.append(fit_correction(lengthscale, x, residuals, shares, tolerance, max_rank))
    return Predictor(linear, tuple(fits), y.min(axis=0), y.max(axis=0))


class Step(NamedTuple):
    """One step of many paths, in standard units."""

    mean: Matrix
    scale: Matrix
    value: Matrix


class AutoregressiveModel(eqx.Module):
    """A series as a learned Markov chain on its last `lags` rows: a mean, and a law of errors.

    It works in standard units, after logarithms of the first `num_logged` columns.

    Attributes:
        floor: The least value of each column, in the original units: 0 or −∞.
        record: The predictions of unseen rows to which the spread was fitted.
    """

    lags: int = eqx.field(static=True)
    num_logged: int = eqx.field(static=True)
    scaling: Scaling
    recipe: Recipe
    floor: Float[np.ndarray, " d"]
    predictor: Predictor
    record: Record
    spread: Spread

    def encode(self, history: History) -> Matrix:
        """The history's rows in standard units."""
        return self.scaling.apply(logged(history, self.num_logged))

    def decode(self, values: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch d"]:
        """Rows in the original units."""
        values = self.scaling.undo(values)
        values[..., : self.num_logged] = exponential(values[..., : self.num_logged])
        return np.maximum(values, self.floor)

    def expected(self, mean: Matrix, scale: Matrix, shocks: Matrix) -> Matrix:
        """The mean in the original units, which after a logarithm depends on the spread."""
        if not self.num_logged:
            return self.decode(mean)
        strata = np.array_split(np.sort(shocks, axis=0), min(len(shocks), 32))
        parts = (len(part) * self.decode(mean + scale * part.mean(axis=0)) for part in strata)
        return sum(parts, np.zeros_like(mean)) / len(shocks)

    def track(self, values: Matrix, rows: np.ndarray) -> Record:
        """The one-step predictions of `rows`, from their true past."""
        return _track(self.predictor, windows(values, rows, self.lags), values[rows])

    def following(self, history: History) -> "AutoregressiveModel":
        """The model with the recent sizes of its errors taken from another history."""
        errors = self.track(self.encode(history), history.targets(self.lags)[-200:]).errors
        sizes = running_sizes(np.tile(self.spread.typical, (2, 1)), errors, self.spread.rates)
        return replace(self, spread=replace(self.spread, recent=sizes[-1]))

    def simulate(
        self, x: Matrix, recent: Recent, shocks: Matrix, random: np.random.Generator
    ) -> Iterator[Step]:
        """Endless paths from the windows `x`. Values written into a step are carried on."""
        columns = shocks.shape[1]
        low, high = self.predictor.low, self.predictor.high
        low, high = np.minimum(low, x[:, :columns]), np.maximum(high, x[:, :columns])
        span = high - low
        floor = self.scaling.apply(self.floor)
        # Large errors raise the scale of the next, which must not feed on itself for ever.
        largest = 3 * np.maximum(np.abs(self.record.errors).max(axis=0), recent.max(axis=1))
        while True:
            # An explosive linear part may add the whole range of the data at each step, no more.
            low, high = low - span, high + span
            mean = np.clip(self.predictor(x), np.maximum(low, floor), high)
            scale = self.spread(x[:, :columns], mean, recent)
            # Every shock is used equally often, which takes most of the noise out of quantiles.
            draws = np.resize(random.permutation(len(shocks)), len(x))
            errors = np.clip(scale * shocks[random.permutation(draws)], -largest, largest)
            step = Step(mean, scale, np.maximum(mean + errors, floor))
            yield step
            recent = self.spread.remember(recent, step.value - mean)
            x = np.hstack([step.value, x[:, :-columns]])

    def updated(self, history: History, start: int, refit: bool) -> "AutoregressiveModel":
        """The model after the rows from `start` on, with the same lags and recipe."""
        values = self.encode(history)
        new = self.track(values, history.targets(self.lags, start)[-MOST_ERRORS:])
        record, predictor = self.record.followed_by(new), self.predictor
        if refit:
            rows = _training_rows(history, self.lags)
            predictor = fit_predictor(windows(values, rows, self.lags), values[rows], self.recipe)
        floor, spread = _floor(history, self.num_logged), fit_spread(record)
        return replace(self, floor=floor, predictor=predictor, record=record, spread=spread)


def fit_autoregression(history: History, lags: int | None, log: bool) -> AutoregressiveModel:
    """Scale the columns, choose the lags if need be, then tune, fit and calibrate."""
    _training_rows(history, lags or 1)
    num_logged = history.layout.num_series if log else 0
    values = logged(history, num_logged)
    scaling = fit_scaling(values)
    values = scaling.apply(values)
    lags = lags or _choose_lags(history, values)
    rows = _training_rows(history, lags)
    x, y = windows(values, rows, lags), values[rows]
    tried = thinned(np.arange(len(x)), int(np.clip(len(x) // 8, 1200, 2500)))
    recipe, errors = _choose_recipe(x[tried], y[tried])
    if len(tried) == len(x):
        unseen = slice(-len(errors), None)
        record = Record(x[unseen, : y.shape[1]], y[unseen] - errors, errors)
    else:
        # The spread needs consecutive errors, and tuning saw only a sample of the windows.
        split = max(len(x) - MOST_ERRORS, int(0.6 * len(x)))
        earlier = thinned(np.arange(split), 10 * MOST_ERRORS)
        record = _track(fit_predictor(x[earlier], y[earlier], recipe), x[split:], y[split:])
    floor, predictor = _floor(history, num_logged), fit_predictor(x, y, recipe)
    spread = fit_spread(record)
    return AutoregressiveModel(lags, num_logged, scaling, recipe, floor, predictor, record, spread)


def may_have_unit_root(model: AutoregressiveModel, history: History) -> bool:
    """Whether the augmented Dickey–Fuller test (Said and Dickey, 1984) fails to reject one.

    Fitted to a random walk, an autoregression returns to a mean that is not there, and its
    intervals stop growing.
    """
    rows, values = thinned(history.targets(model.lags), 20_000), model.encode(history)
    for series in values.T[: history.layout.num_series, :, None]:
        x = windows(series, rows, model.lags)
        pair, changes = np.hstack([x[:, :1], series[rows] - x[:, :1]]), np.diff(x)
        level, step = (pair - apply_linear(least_squares(changes, pair), changes)).T
        slope = level @ step / (level @ level + 1e-300)
        noise = np.sqrt(np.sum((step - slope * level) ** 2) / (len(rows) - model.lags - 1))
        if noise > 1e-8 and slope * np.linalg.norm(level) > _DICKEY_FULLER * noise:
            return True
    return False


def _floor(history: History, num_logged: int) -> Float[np.ndarray, " d"]:
    return np.append([-np.inf] * num_logged, floor_of(history.values)[num_logged:])


def _track(predictor: Predictor, x: Matrix, y: Matrix) -> Record:
    predictions = predictor(x)
    return Record(x[:, : y.shape[1]].copy(), predictions, y - predictions)


def require_size(history: History, lags: int) -> None:
    """Refuse a history that is past the limits."""
    columns = history.values.shape[1]
    inputs = lags * columns
    too_wide = columns > _MAX_COLUMNS or inputs > _MAX_INPUTS
    if too_wide or len(history.targets(lags)) * inputs > _MAX_WINDOW_VALUES:
        raise ValueError(
            f"{len(history):,} rows of {columns} column(s) with {lags} lag(s) are past the limits: "
            f"{_MAX_COLUMNS} columns, {_MAX_INPUTS} lags × columns and {_MAX_WINDOW_VALUES:,} "
            "rows × lags × columns. Use fewer."
        )


def can_fit(history: History, lags: int, times_over: int = 1) -> bool:
    """Whether there are enough unbroken windows, so many times over."""
    fewest = lags * history.values.shape[1] + _SPARE_WINDOWS
    return len(history.targets(lags)) >= times_over * fewest


def _training_rows(history: History, lags: int) -> np.ndarray:
    require_size(history, lags)
    columns, rows = history.values.shape[1], history.targets(lags)
    if not can_fit(history, lags):
        raise ValueError(
            f"{lags} lag(s) of {columns} column(s) need at least {lags * columns + _SPARE_WINDOWS} "
            f"unbroken windows to train on, but the {len(history)} training rows give {len(rows)}. "
            "Use more rows or fewer lags."
        )
    return rows
