"""The fit to one step, for noise that drives the system: regression on a window of lags (NARX)."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
import scipy.linalg
from jaxtyping import Float

from .._core import Data, spread_rows
from .expansion import (
    Extended,
    Pursuit,
    least_squares,
    library_of,
    product,
    stabilizing_factor,
    with_ones,
)
from .records import Mask, Record, Rows, Units
from .shooting import Fit, Model, Segments, leave_one_out, minimize

_LAG_LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_MOST_PARAMETERS = 450  # of the kernel's part
_SEARCH_VALUES = 3000  # rows times outputs, in the choice of lags
_FIT_VALUES = 20_000
_MOST_CUES = 12
_MARGIN = 0.02  # noise would carry a run into a wider one, where nothing leads it back


class Window(eqx.Module):
    """The next outputs as a function of the latest `lags` rows of outputs and of actions.

    A state holds those outputs, newest first, and then the `lags` − 1 earlier actions.

    Attributes:
        whitening: Takes the features, and a 1, to the function's argument.
        function: Gives the standardised outputs, or for an angle its standardised change.
    """

    units: Units
    whitening: Float[Data, "d+1 d"]
    function: Extended
    lags: int = eqx.field(static=True)

    @property
    def num_landmarks(self) -> int:
        return len(self.function.expansion.weights)

    def start(self, past: Float[Data, "t n m"], actions: Float[Data, "t n k"]) -> Data:
        return _window(past, actions, self.lags)

    def points(self, states: Float[Data, "n s"], actions: Float[Data, "n k"]) -> Data:
        """The function's arguments: uncorrelated in the record, with variances of about 1."""
        return product(with_ones(_features(self.units, states, actions, self.lags)), self.whitening)

    def cues(self, states: Float[Data, "n s"], actions: Float[Data, "n k"]) -> Data:
        """What the noise may depend on: the newest features, as they are and whitened."""
        parts = _features(self.units, states, actions, self.lags), self.points(states, actions)
        return library_of(states).concatenate([part[:, :_MOST_CUES] for part in parts], axis=1)

    def advance(self, states: Float[Data, "n s"], actions: Float[Data, "n k"]) -> Data:
        xp, units, width = library_of(states), self.units, len(self.units.output_scale)
        change = self.function(self.points(states, actions)) * units.output_scale[None]
        outputs = units.possible(_origin(units, states) + change)
        split = self.lags * width
        earlier = xp.concatenate([actions, states[:, split:]], axis=1)[:, : states.shape[1] - split]
        return xp.concatenate([outputs, states[:, : split - width], earlier], axis=1)


def _window(past: Float[Data, "t n m"], actions: Float[Data, "t n k"], lags: int) -> Data:
    parts = past[::-1][:lags], actions[::-1][: lags - 1]
    rows = [part.swapaxes(0, 1).reshape(part.shape[1], len(part) * part.shape[2]) for part in parts]
    return library_of(past).concatenate(rows, axis=1)


def _origin(units: Units, states: Float[Data, "n s"]) -> Float[Data, "n m"]:
    """What the next outputs are measured from: the centre, or an angle's latest value."""
    width = len(units.output_scale)
    is_angle = np.isin(np.arange(width), [column for column, *_ in units.angles])
    return library_of(states).where(is_angle[None], states[:, :width], units.output_center[None])


def _features(units: Units, states: Data, actions: Data, lags: int) -> Float[Data, "n d"]:
    """The sine of each latest angle, and then for each lag the standardised outputs and actions.

    In an angle's place stand its cosine at the first lag, and its change at the others.
    """
    xp, count = library_of(states), len(states)
    width, size = len(units.output_scale), len(units.input_scale)
    outputs = states[:, : lags * width].reshape(count, lags, width)
    earlier = xp.concatenate([actions, states[:, lags * width :]], axis=1).reshape(
        count, lags, size
    )
    standard = (outputs - units.output_center[None, None]) / units.output_scale[None, None]
    sines = []
    for column, period, _ in units.angles:
        turn = (outputs[:, :1, column] - units.output_center[column]) * (2 * np.pi / period)
        changes = units.difference(outputs[:, :-1], outputs[:, 1:])[:, :, column]
        values = xp.concatenate([xp.cos(turn), changes / units.output_scale[column]], axis=1)
        standard = xp.where(np.arange(width)[None, None] == column, values[:, :, None], standard)
        sines.append(xp.sin(turn))
    pushes = (earlier - units.input_center[None, None]) / units.input_scale[None, None]
    by_lag = xp.concatenate([standard, pushes], axis=2).reshape(count, lags * (width + size))
    return xp.concatenate([*sines, by_lag], axis=1)


def regression(record: Record, rows: Rows, lags: int) -> tuple[Data, Data]:
    """The features of the windows before these rows, and the rows' standardised targets."""
    units, states = record.units, _window(*record.before(rows, lags), lags)
    targets = units.difference(record.outputs[rows], _origin(units, states)) / units.output_scale
    return _features(units, states, record.actions[rows], lags), targets


def usable_rows(record: Record, lags: int, most: int) -> Rows:
    """Up to `most` rows with complete windows, spread evenly."""
    rows = np.flatnonzero(record.depths() >= lags)
    return rows[np.sort(spread_rows(len(rows), min(most, len(rows))))]


def linear_lags(record: Record, most: int) -> int:
    """The lags of the best linear model, by the criterion of Hannan and Quinn (1979).

    Parameters are counted as by Takeuchi (1976): each row's leverage, weighted by its squared
    error. Otherwise a few rows with large errors, as where a plant saturates, would buy more lags.
    """
    features, targets = regression(record, usable_rows(record, most, _FIT_VALUES), most)
    count, per_lag = len(targets), record.outputs.shape[1] + record.actions.shape[1]
    x = np.hstack([np.ones((count, 1)), features])
    # Features come by lag, so one Cholesky factor gives the errors of all the shorter windows.
    factor = np.linalg.cholesky(x.T @ x + 1e-10 * count * np.eye(x.shape[1]))
    basis = scipy.linalg.solve_triangular(factor, x.T, lower=True)
    coordinates, leverages = basis @ targets, (basis**2).cumsum(axis=0)

    def criterion(size: int) -> float:
        squares = (targets - basis[:size].T @ coordinates[:size]) ** 2 + 1e-8
        effective = np.clip(
            np.mean(leverages[size - 1] @ squares / squares.mean(0)), size, count - 2
        )
        penalty = 2 * np.log(np.log(count)) * effective / (count - effective - 1)
        return np.log(squares.sum(axis=0)).mean() + penalty

    sizes = x.shape[1] - per_lag * np.arange(most)[::-1]
    return 1 + int(np.argmin([criterion(size) for size in sizes]))


class WindowFit(NamedTuple):
    """A model of all rows, and one for each fold that has not seen its rows.

    Attributes:
        errors: Of the first model at `rows`, each left out in turn, in the user's units.
        is_unstable: Whether the model's best linear map clearly grows.
    """

    dynamics: Window
    by_fold: list[Window]
    rows: Rows
    errors: Float[np.ndarray, "n m"]
    is_unstable: bool


class _Problem:
    """The regression at given lags, on whitened features."""

    def __init__(self, record: Record, rows: Rows, lags: int) -> None:
        self.units, self.rows, self.lags = record.units, rows, lags
        features, self.targets = regression(record, rows, lags)
        center, size = features.mean(axis=0), features.shape[1]
        covariance = (features - center).T @ (features - center) / len(rows)
        # Lags are nearly collinear. A triangular factor leaves the older ones apart, to be pruned.
        floor = 1e-3 * np.diag(np.diag(covariance)) + 1e-12 * np.eye(size)
        root = np.linalg.inv(np.linalg.cholesky(covariance + floor)).T
        self.whitening = np.vstack([root, -center @ root])
        self.points = with_ones(features) @ self.whitening

    def _segments(self, kept: Mask | slice) -> Segments:
        return Segments(self.points[None, kept], self.targets[None, kept])

    def first_fit(self, kept: Mask | slice, rng: np.random.Generator | None) -> Fit:
        """Least squares on some rows, and given a generator, landmarks with no weight yet."""
        readout = Pursuit.affine(least_squares(with_ones(self.points[kept]), self.targets[kept]))
        if rng is not None:
            wanted = np.clip(np.sqrt(self.targets.size) / 2, 6, 32)
            count = min(wanted, max(_MOST_PARAMETERS / sum(readout.linear.shape), 1))
            readout = readout.with_landmarks(int(count), rng)
        return Fit(Model(Pursuit.affine(readout.linear[:, :0]), readout))

    def improved(self, fit: Fit, kept: Mask | slice, steps: int) -> Fit:
        if not len(fit.model.readout.weights):
            return self.first_fit(kept, None)
        segments = self._segments(kept)
        return minimize(fit, segments, np.zeros((segments.inputs.shape[1], 0)), steps)[0]

    def errors(self, fit: Fit) -> Float[np.ndarray, "n m"]:
        """At each row, if it had been left out."""
        return leave_one_out(fit, self._segments(slice(None)))

    def window(self, expansion: Pursuit) -> tuple[Window, bool]:
        """The model with a stable continuation beyond the data, and whether it clearly grew."""
        function = Extended.around(expansion, self.points, _MARGIN)
        root, width = self.whitening[:-1], self.targets.shape[1]
        slope = root @ function.slope
        by_lag = slope[len(self.units.angles) :].reshape(self.lags, -1, width)
        # An angle's features are bounded, so only the other outputs can feed an explosion.
        plain = np.setdiff1d(np.arange(width), [column for column, *_ in self.units.angles])
        block = np.ix_(np.arange(self.lags), plain, plain)
        companion = np.eye(self.lags * len(plain), k=len(plain))
        companion[:, : len(plain)] = by_lag[block].reshape(len(companion), len(plain))
        factor = stabilizing_factor(companion)
        by_lag[block] *= factor ** (1 + block[0])
        function = function._replace(slope=scipy.linalg.solve_triangular(root, slope))
        return Window(self.units, self.whitening, function, self.lags), factor < 0.96


def unexplained(x: Data, y: Data, rng: np.random.Generator) -> Float[np.ndarray, "n m"]:
    """The leave-one-out errors of a short fit of standardised y to standardised x."""
    readout = Pursuit.affine(least_squares(with_ones(x), y)).with_landmarks(8 * bool(x.size), rng)
    first, segments = (
        Fit(Model(Pursuit.affine(readout.linear[:, :0]), readout)),
        Segments(x[None], y[None]),
    )
    return leave_one_out(minimize(first, segments, np.zeros((len(x), 0)), 40)[0], segments)


def _log_error(errors: Float[np.ndarray, "n m"]) -> float:
    """The logarithm of the root mean square, averaged over the outputs."""
    return float(np.log((errors**2).mean(axis=0) + 1e-16).mean() / 2)


def kernel_lags(record: Record, most: int, linear: int, rng: np.random.Generator) -> int:
    """The lags at which short fits of the kernel have the least leave-one-out error.

    They rise until two in a row do not help. The linear model's are tried too: across a dead time
    nothing helps for a while.
    """
    rows = usable_rows(record, most, _SEARCH_VALUES // record.outputs.shape[1])
    best, least, misses = 1, np.inf, 0
    for lags in sorted({n for n in _LAG_LADDER if n <= most} | {linear}):
        if misses < 2 or lags == linear:
            problem = _Problem(record, rows, lags)
            fit = problem.improved(problem.first_fit(slice(None), rng), slice(None), 24)
            # More parameters are also more ways to be lucky.
            error = _log_error(problem.errors(fit)) + 0.5 * fit.freedom / problem.targets.size
            best, least, misses = (
                (lags, error, 0) if error < least - 0.005 else (best, least, misses + 1)
            )
    return best


def fit_window(
    record: Record, lags: int, folds: list[Mask], rng: np.random.Generator | None
) -> WindowFit:
    """Fit without each fold, go on with all rows, and average. With no generator it is linear."""
    most = _FIT_VALUES // (1 if rng is None else record.outputs.shape[1])
    problem = _Problem(record, usable_rows(record, lags, most), lags)
    by_fold: list[Window] = []
    members: list[tuple[Pursuit, np.ndarray]] = []
    for fold in folds:
        kept = ~fold[problem.rows]
        fit = problem.improved(problem.first_fit(kept, rng), kept, 48)
        by_fold.append(problem.window(fit.model.readout)[0])
        if rng is not None or not members:
            fit = problem.improved(fit, slice(None), 24)
            members.append((fit.model.readout, problem.errors(fit)))
    least = min(_log_error(errors) for _, errors in members)
    expansions, errors = zip(*(m for m in members if _log_error(m[1]) < least + 0.3), strict=True)
    linear, weights, projections = zip(*expansions, strict=True)
    mean = Pursuit(
        np.mean(linear, axis=0), np.vstack(weights) / len(linear), np.hstack(projections)
    )
    left_out = np.mean(errors, axis=0) * record.units.output_scale
    window, is_unstable = problem.window(mean)
    return WindowFit(window, by_fold, problem.rows, left_out, is_unstable)
