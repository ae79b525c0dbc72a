"""The fit to the free run, for noise in the sensor: a search among models with a hidden state.

The error of a run has many local minima, and the order is unknown. So candidates of several orders
and starts race on each fold, and the poorer ones drop out (successive halving; Jamieson and
Talwalkar 2016). The folds' winners then learn from all rows, and are averaged.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._core import Data, each_step, spread_rows
from .expansion import Extended, Pursuit, least_squares, stabilizing_factor, with_ones
from .records import Mask, Record, Trials, delayed
from .shooting import Fit, Model, Segments, fitted_starts, minimize
from .state_space import Member, StateSpace

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16)
_LONGEST_FILLED = 12  # missing outputs that the first guess draws a line across
_MARGIN = 0.5  # of the box around the record's states, in which the kernel is followed
_LINEAR_ROWS = 6000


class _Round(NamedTuple):
    """A stage of a fit: its most steps and rows, and its segments' length in horizons."""

    steps: int
    rows: int
    length: float = 1.0


# The stages of a race, each with its share of the time and the candidates that it leaves.
_HEATS = (_Round(20, 4000), 0.45, 3), (_Round(40, 10_000, 2), 0.4, 3)
_HEATS_OF_ONE_FOLD = (
    (_Round(20, 4000), 0.2, 3),
    (_Round(60, 10_000), 0.25, 1),
    (_Round(400, 30_000, 2), 0.55, 1),
)


class _Candidate(NamedTuple):
    """A fit, its hidden state before each row, and its runs' errors at the rows that it has met."""

    fit: Fit
    states: Float[np.ndarray, "rows order"]
    errors: Float[np.ndarray, "rows m"]

    @property
    def order(self) -> int:
        return self.states.shape[1]


def _windows(values: Data, rows: np.ndarray, offsets: np.ndarray) -> Data:
    return values[rows[:, None] + offsets].reshape(len(rows), len(offsets) * values.shape[1])


class _Problem:
    """A record in standardised units, with each input moved by its dead time."""

    def __init__(self, record: Record, dead_times: tuple[int, ...], settings: "Settings") -> None:
        self.record, self.dead_times, self.settings = record, dead_times, settings
        self.outputs = record.units.standard_outputs(record.outputs)
        self.actions = record.units.standard_actions(record.actions)
        for column, dead in zip(self.actions.T, dead_times, strict=True):
            column[:] = np.where(record.ages >= dead, delayed(column, dead), np.nan)
        missing = np.asarray(np.isnan(self.outputs).all(axis=1))
        is_driven = np.isfinite(self.actions).all(axis=1)
        # A run goes on across a gap, on its inputs. The first guess needs the outputs too.
        self.streaks, self.seen_streaks = (
            record.streaks((record.streaks(missing) <= longest) & is_driven)
            for longest in (settings.horizon if dead_times else _LONGEST_FILLED, _LONGEST_FILLED)
        )
        self.lasts = np.flatnonzero(self.streaks >= np.append(self.streaks[1:], 0).clip(1))
        self.lasts = self.lasts[self.streaks[self.lasts] > 0]

    def filled(self) -> Float[np.ndarray, "rows m"]:
        """The outputs with straight lines across their gaps, which will do for a first guess."""
        rows = np.arange(len(self.outputs))
        lines = [np.interp(rows, rows[~np.isnan(y)], y[~np.isnan(y)]) for y in self.outputs.T]
        return np.stack(lines, axis=1)

    def first_guess(self, order: int) -> _Candidate:
        """A linear model by subspace identification (N4SID; Van Overschee and De Moor 1994).

        The states are the principal components of what the past says about the future.
        """
        outputs, actions, width = self.filled(), self.actions, self.outputs.shape[1]
        affordable = (self.seen_streaks > 0).sum() // (20 * (width + actions.shape[1]))
        usual = int(np.median(self.seen_streaks[self.seen_streaks > 0]))
        depth = max(min(self.settings.horizon // 12, 30, affordable, usual // 3), 1)
        depth = max(depth, min(-(-order // width) + 1, usual // 2))
        rows = np.flatnonzero(self.seen_streaks >= 2 * depth) + 1 - depth
        rows = rows[: 4 * _LINEAR_ROWS]
        ahead, lead = np.arange(depth), int(not self.settings.has_feedthrough)
        past = np.hstack([_windows(part, rows, -1 - ahead) for part in (outputs, actions)])
        pushes = with_ones(_windows(actions, rows, ahead[: depth - lead]))
        x, future = np.hstack([past, pushes]), _windows(outputs, rows, ahead - lead)
        # A smooth input foretells itself. Without ridge, the states would be those of the input.
        noise = np.mean((future - x @ least_squares(x, future)) ** 2)
        told = past @ least_squares(x, future, 20 * depth * noise)[: past.shape[1]]
        unforced = told - pushes @ least_squares(pushes, told, 0.01 * len(rows))
        axes = np.linalg.svd(unforced, full_matrices=False)[2]
        components = np.linalg.qr((told - told.mean(axis=0)) @ axes[:order].T)[0]
        states = np.zeros((len(outputs) + 1, components.shape[1]))
        states[rows] = components * np.sqrt(len(rows))
        rows = rows[:-1][np.diff(rows) == 1]
        points = with_ones(np.hstack([states[rows], actions[rows]]))
        transition = least_squares(points, states[rows + 1], noise)
        transition[: states.shape[1]] *= stabilizing_factor(transition[: states.shape[1]])
        readout = least_squares(
            with_ones(states[rows + 1]) if lead else points, outputs[rows], noise
        )
        model = Model(Pursuit.affine(transition), Pursuit.affine(readout))
        return _Candidate(Fit(model), states[:-1], np.full_like(outputs, np.nan))

    def _rows(self, stage: _Round) -> tuple[np.ndarray, np.ndarray]:
        """The rows of evenly spread segments, a column each, and which of them are not padding."""
        longest, sizes = int(stage.length * self.settings.horizon), self.streaks[self.lasts]
        edges = [
            np.linspace(last + 1 - size, last + 1, 1 - -size // longest).astype(int)
            for last, size in zip(self.lasts, sizes, strict=True)
        ]
        firsts = np.concatenate([each[:-1] for each in edges])
        lengths = np.concatenate([np.diff(each) for each in edges])
        count = min(len(firsts), max(int(stage.rows / lengths.mean()), 4))
        chosen, ahead = spread_rows(len(firsts), count), np.arange(lengths.max())[:, None]
        return firsts[chosen] + np.minimum(ahead, lengths[chosen] - 1), ahead < lengths[chosen]

    def improved(self, candidate: _Candidate, stage: _Round) -> _Candidate:
        """The candidate after a stage of Levenberg–Marquardt."""
        rows, is_real = self._rows(stage)
        targets = np.where(is_real[:, :, None], self.outputs[rows], np.nan)
        segments = Segments(self.actions[rows], targets)
        starts = fitted_starts(candidate.fit.model, segments, candidate.states[rows[0]])
        fit, path = minimize(candidate.fit, segments, starts, stage.steps)
        if not (np.abs(path.points[is_real]) < 1e6).all():
            return candidate
        states, errors = candidate.states.copy(), np.full_like(self.outputs, np.nan)
        states[rows[is_real]] = path.points[is_real][:, : candidate.order]
        errors[rows[is_real]] = np.where(np.isnan(targets), np.nan, path.errors)[is_real]
        return _Candidate(fit, states, errors)

    def member(self, candidate: _Candidate) -> Member:
        """The candidate with a stable continuation beyond the data, and the filter's variances."""
        model, order = candidate.fit.model, candidate.order
        rows = np.flatnonzero((self.seen_streaks > 0) & candidate.states.any(axis=1))
        points = np.hstack([candidate.states[rows], self.actions[rows]])
        transition = Extended.around(model.transition, points, _MARGIN)
        transition.slope[:order] *= stabilizing_factor(transition.slope[:order])
        readings = points if model.has_feedthrough else points[:, :order]
        total = _mean_squares(candidate.errors)
        white = np.minimum(_mean_squares(np.diff(candidate.errors, axis=0)) / 2, total)
        return Member(
            transition,
            Extended.around(model.readout, readings, _MARGIN),
            points[:, :order].mean(axis=0),
            np.cov(points[:, :order].T).reshape(order, order) + 1e-6 * np.eye(order),
            np.array(np.mean(total - 0.99 * white) * 4 / self.settings.horizon),
            white,
        )

    def dynamics(self, candidates: list[_Candidate]) -> StateSpace:
        """The candidates as one model."""
        order, width = max(each.order for each in candidates), self.outputs.shape[1]
        lags = min(-(-order // width) + max(self.dead_times, default=0), self.settings.most_lags)
        members = tuple(map(self.member, candidates))
        return StateSpace(self.record.units, members, self.dead_times, lags)


def _mean_squares(errors: Float[Data, "... m"]) -> Float[np.ndarray, " m"]:
    """Of each output, where it is known. With nothing to go by, that of a standardised output."""
    rows = errors.reshape(-1, errors.shape[-1])
    counts = (~np.isnan(rows)).sum(axis=0)
    return np.where(counts, np.nansum(rows**2, axis=0) / counts.clip(1), 1.0) + 1e-14


class Settings(NamedTuple):
    """What the search is told.

    Attributes:
        horizon: The length of the runs by which it judges.
        most_lags: The most rows that a model may need in order to start.
    """

    horizon: int
    most_lags: int
    has_feedthrough: bool


def _dead_times(problem: _Problem) -> tuple[int, ...]:
    """For each input, how many of its first lags a long linear regression is best without."""
    outputs, most, size = problem.filled(), problem.settings.most_lags, problem.actions.shape[1]
    rows = np.flatnonzero(problem.seen_streaks > most)[: 4 * _LINEAR_ROWS]
    pushes = _windows(problem.actions, rows, -np.arange(most))
    x = with_ones(np.hstack([pushes, _windows(outputs, rows, -1 - np.arange(min(most, 6)))]))
    if len(rows) < 2 * x.shape[1]:
        return (0,) * size
    gram, cross = x.T @ x + 1e-9 * len(rows) * np.eye(x.shape[1]), x.T @ outputs[rows]

    def criterion(column: int, dead: int) -> float:
        kept = np.delete(np.arange(len(gram)), column + size * np.arange(dead))
        explained = (cross[kept] * np.linalg.solve(gram[np.ix_(kept, kept)], cross[kept])).sum(
            axis=0
        )
        squares = (outputs[rows] ** 2).sum(axis=0) - explained
        return np.log(squares.clip(1e-12)).mean() - 3 * dead / len(rows)

    best = [int(np.argmin([criterion(j, dead) for dead in range(most + 1)])) for j in range(size)]
    return tuple(dead if 1 < dead < most - 1 else 0 for dead in best)


def _judge(problem: _Problem, parts: list[Trials]) -> Callable[[_Candidate], float]:
    """A candidate's log error in runs that start from the past alone, averaged over the parts.

    The fitted starts of the training runs have seen the future, and can hide an unstable mode.
    """
    units, size = problem.record.units, np.isfinite(problem.outputs).sum()

    def loss(candidate: _Candidate) -> float:
        dynamics, logs = problem.dynamics([candidate]), []
        for trials in parts:
            predicted = np.nan_to_num(trials.predicted(dynamics), nan=np.inf)
            errors = units.difference(trials.targets, predicted) / units.output_scale
            logs.append(np.log(_mean_squares(errors)).mean() / 2)
        penalty = candidate.fit.freedom / size + 0.002 * candidate.order
        return float(np.mean(logs) + penalty)

    return loss


def _step_seconds(model: Model, stage: _Round, problem: _Problem) -> float:
    """About how long a step takes on one core. It is a formula, so that results repeat."""
    size, order = sum(part.size for f in model for part in f), model.order
    rows, width = min(stage.rows, (problem.streaks > 0).sum()), problem.outputs.shape[1]
    per_row = size * (2.5e-11 * width * size + 2e-9 * (order + 3 * width))
    steps = min(stage.length * problem.settings.horizon, problem.streaks.max())
    return rows * per_row + 4e-5 * steps + 5e-11 * size**3


class FreeRunFit(NamedTuple):
    """A model of all rows, and one for each fold that has not been fitted to its rows."""

    dynamics: StateSpace
    by_fold: list[StateSpace]


class Search:
    """The search on one record. It begins with the linear model, which settles the dead times."""

    def __init__(self, record: Record, folds: list[Mask], settings: Settings) -> None:
        self.record, self.folds, self.settings = record, folds, settings
        self.size = (record.depths() >= 1).sum()
        plain = _Problem(record, (0,) * record.actions.shape[1], settings)
        problems = [plain]
        if any(dead_times := _dead_times(plain)):
            problems.append(_Problem(record, dead_times, settings))
        self.start_lags = min(max(dead_times, default=0) + 20, settings.most_lags)
        self.trials = self._trials(np.ones(len(record.ages), bool))
        found = [self._best_linear(problem) for problem in problems]
        # A dead time that is not there would cost the kernel more than it does the linear model.
        index = int(np.argmin([loss + 0.01 * number for number, (loss, _) in enumerate(found)]))
        self.whole, self.linear_order = problems[index], found[index][1].order
        self.parts = [_Problem(record.without(f), self.whole.dead_times, settings) for f in folds]
        self._linear = found[index][1]

    def _trials(self, scored: Mask) -> Trials:
        steps = 2 * self.settings.horizon
        return self.record.trials(scored, self.start_lags, steps, max(8000 // steps, 16))

    def _orders(self) -> list[int]:
        most = self.settings.most_lags * self.record.outputs.shape[1]
        return [order for order in _ORDERS if order <= most]

    def _fitted_linear(self, problem: _Problem, order: int) -> _Candidate:
        candidate = problem.improved(problem.first_guess(order), _Round(6, _LINEAR_ROWS, 0.25))
        return problem.improved(candidate, _Round(16, _LINEAR_ROWS))

    def _best_linear(self, problem: _Problem) -> tuple[float, _Candidate]:
        """The best of rising orders, which end when two in a row do not help."""
        judge, found = _judge(problem, [self.trials]), []
        for order in each_step("fitting a linear model", self._orders()):
            candidate = self._fitted_linear(problem, order)
            found.append((judge(candidate), candidate))
            if order >= 4 and np.argmin([loss for loss, _ in found]) < len(found) - 2:
                break
        return min(found, key=lambda each: each[0])

    def linear(self) -> FreeRunFit:
        """The linear model of least free-run error (an output-error model)."""
        by_fold = [p.dynamics([self._fitted_linear(p, self.linear_order)]) for p in self.parts]
        stages = [self._linear, self.whole.improved(self._linear, _Round(16, 40_000, 2))]
        best = min(stages, key=_judge(self.whole, [self.trials]))
        return FreeRunFit(self.whole.dynamics([best]), by_fold)

    def _entrant(
        self, problem: _Problem, order: int, polished: bool, rng: np.random.Generator
    ) -> _Candidate:
        """A linear model with landmarks of no weight.

        One that is fitted to its runs suits a plant that is nearly linear. The first guess keeps
        the states that the outputs show, which a linear model of a far from linear plant loses.
        """
        candidate = self._fitted_linear(problem, order) if polished else problem.first_guess(order)
        count = int(np.clip(np.sqrt(self.size * self.record.outputs.shape[1]) / 3, 6, 24))
        transition, readout = candidate.fit.model
        model = Model(
            transition.with_landmarks(count, rng), readout.with_landmarks(2 + count // 3, rng)
        )
        return candidate._replace(fit=Fit(model))

    def _tried(
        self,
        problem: _Problem,
        judge: Callable[[_Candidate], float],
        loss: float,
        candidate: _Candidate,
        stage: _Round,
        seconds: float,
    ) -> tuple[float, _Candidate]:
        """A candidate and its loss after a stage of about so many seconds, unless that did harm."""
        steps = int(seconds / _step_seconds(candidate.fit.model, stage, problem))
        moved = problem.improved(candidate, stage._replace(steps=min(max(steps, 8), stage.steps)))
        return (loss, candidate) if loss < (after := judge(moved)) else (after, moved)

    def _entries(self) -> list[tuple[int, bool]]:
        """The orders to try, each from both starts. A kernel may need more states than a line."""
        width, order = self.record.outputs.shape[1], self.linear_order
        low = min(0.6 * order, max(3, width))
        high = max(np.clip(self.size / 500, 4, 8), 2 * width, 1.5 * order)
        orders = [each for each in self._orders() if low <= each <= min(high, 12)][-4:]
        return [(each, polished) for each in orders for polished in (False, True)]

    def nonlinear(self, rng: np.random.Generator) -> FreeRunFit:
        """The average of the folds' winners. The first fold narrows the field for the others."""
        seconds = np.clip(12 * np.sqrt(self.size / 2000), 12, 80)
        share = seconds / (len(self.folds) + 0.5) / (1 if self.record.actions.size else 4)
        entries, winners = self._entries(), []
        heats = _HEATS_OF_ONE_FOLD if len(self.folds) == 1 else _HEATS
        for number in each_step("fitting the free run", range(len(self.folds))):
            problem, fold = self.parts[number], self.folds[number]
            judge = _judge(problem, [self._trials(fold), self._trials(~fold)])
            field = [(np.inf, self._entrant(problem, *entry, rng)) for entry in entries]
            for stage, part, kept in heats:
                allowed = share * part * (1 if number else 1.5) / len(field)
                field = [self._tried(problem, judge, *each, stage, allowed) for each in field]
                ranks = np.argsort([loss for loss, _ in field])[:kept]
                if not number and stage == heats[0][0]:
                    entries = [entries[rank] for rank in [*ranks, ranks[0]]]
                field = [field[rank] for rank in ranks]
            winners.append(_leaders(field))
        by_fold = [p.dynamics(each) for p, each in zip(self.parts, winners, strict=True)]
        judge, members = _judge(self.whole, [self.trials]), [c for each in winners for c in each]
        refit, allowed = _Round(24, 100_000, 2), 0.1 * seconds / len(members)
        field = [
            self._tried(self.whole, judge, judge(each), each, refit, allowed)
            for each in each_step("refitting on all rows", members)
        ]
        return FreeRunFit(self.whole.dynamics(_leaders(field)), by_fold)


def _leaders(field: list[tuple[float, _Candidate]]) -> list[_Candidate]:
    """The candidates whose error is within three times the best one's."""
    least = min(loss for loss, _ in field)
    return [each for loss, each in field if loss <= least + np.log(3)]
