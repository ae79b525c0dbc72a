"""`identify`: fit a window and a hidden state, each linear and not, and choose on held-out rows."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from .._core import Data, count, limited_count, one_blas_thread, require_concrete, warn
from ..chains import Residuals, fit_noise
from ..sampling import Paths, split_paths
from .chain import IdentifiedChain, IdentifiedPlant, Labels, Law, Report, shortcomings
from .expansion import least_squares, with_ones
from .free_run import FreeRunFit, Search, Settings
from .one_step import (
    WindowFit,
    fit_window,
    kernel_lags,
    linear_lags,
    regression,
    unexplained,
    usable_rows,
)
from .records import (
    MOST_LAGS,
    Dynamics,
    Mask,
    Record,
    Region,
    Trials,
    read_record,
    require_rows,
    rows_needed,
)

_MOST_GIVEN_LAGS = 200
_NUM_BLOCKS = 8
_MANY_VALUES = 8000  # rows times outputs, from which one fold tells enough
_NUM_PATHS = 8
_MOST_LEVELS = 30


def _most_lags(record: Record) -> int:
    """A tenth of the records' usual length, or less if gaps leave too few windows that long."""
    depths, columns = record.depths(), record.outputs.shape[1] + record.actions.shape[1]
    lengths = np.diff(np.append(np.flatnonzero(record.ages == 0), len(depths)))
    most = min(MOST_LAGS, int(np.median(np.repeat(lengths, lengths))) // 10)
    enough = 0.3 * (depths >= 1).sum()
    fits = [
        n
        for n in range(2, most + 1)
        if (depths >= n).sum() >= max(enough, 2 * rows_needed(columns, n))
    ]
    return max(fits, default=1)


def _folds(record: Record, lags: int) -> list[Mask]:
    """Sets of rows to hold out, each of stretches from different parts of the record."""
    is_usable = record.depths() >= lags
    is_long = is_usable.sum() * record.outputs.shape[1] >= _MANY_VALUES
    blocks = (np.cumsum(is_usable) - 1).clip(0) * _NUM_BLOCKS * (1 + 2 * is_long) // is_usable.sum()
    return [blocks % 6 == 4] if is_long else [blocks % 4 == fold for fold in (3, 1, 2, 0)]


def _horizon(record: Record) -> int:
    """The length of the runs to fit: a few times that for which the outputs resemble themselves."""
    if not record.actions.shape[1]:
        return 32
    values = np.nan_to_num(record.units.standard_outputs(record.outputs))
    for lag in (32, 64, 128, 256):
        if lag > len(values) // 16 or (values[lag:] * values[:-lag]).mean(axis=0).max() < 0.5:
            return 4 * lag
    return 2048


Fit: TypeAlias = WindowFit | FreeRunFit


class _Scores(NamedTuple):
    """How a fit does on rows that it has not seen, in the user's units.

    Attributes:
        crps: The continuous ranked probability score of the first step, and then of whole runs.
        errors: The root mean squared error of each output, in the same two rows.
        runs: The predictions, for each length of trial and each fold.
    """

    crps: Float[np.ndarray, "2 m"]
    errors: Float[np.ndarray, "2 m"]
    runs: list[list[np.ndarray]]


def _noisy_runs(dynamics: Dynamics, trials: Trials, noise: Data) -> np.ndarray:
    """Runs of shape (steps, paths, n, m) in which the noise, of that shape, is fed back."""
    states = np.tile(dynamics.start(trials.past, trials.past_actions), (noise.shape[1], 1))
    width, runs = noise.shape[3], []
    for actions, shocks in zip(trials.actions, noise, strict=True):
        states = np.asarray(dynamics.advance(states, np.tile(actions, (noise.shape[1], 1))))
        states[:, :width] += shocks.reshape(-1, width)
        runs.append(states[:, :width])
    return np.reshape(runs, noise.shape)


def _crps(misses: Float[Data, "steps paths n m"]) -> Float[np.ndarray, "steps n m"]:
    """The unbiased score of draws that miss their targets by so much (Ferro 2014)."""
    size = misses.shape[1]
    weights = (2 * np.arange(size) + 1 - size) / (size * (size - 1))
    return np.abs(misses).mean(axis=1) - np.einsum("p,spnm->snm", weights, np.sort(misses, axis=1))


def _scores(fit: Fit, record: Record, trials: list[list[Trials]]) -> _Scores:
    """Of the folds' models, on trials of one step and of many, for each fold."""
    units, width = record.units, record.outputs.shape[1]

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part.reshape(-1, width) for part in parts])

    models: Sequence[Dynamics] = fit.by_fold
    pairs = [list(zip(models, kind, strict=True)) for kind in trials]
    runs = [[each.predicted(model) for model, each in kind] for kind in pairs]
    targets = [joined([each.targets for each in kind]) for kind in trials]
    errors = [units.difference(t, joined(r)) for t, r in zip(targets, runs, strict=True)]
    is_complete = [~np.isnan(each).any(axis=1) for each in targets]
    is_driven = isinstance(fit, WindowFit)
    pool = errors[0][is_complete[0]] if is_driven else errors[1][is_complete[1]]
    crps, rng = [], np.random.default_rng(0)
    for kind, centers in zip(pairs, runs, strict=True):
        parts = []
        for (model, each), center in zip(kind, centers, strict=True):
            noise = pool[rng.integers(len(pool), size=(len(center), _NUM_PATHS, center.shape[1]))]
            draws = _noisy_runs(model, each, noise) if is_driven else center[:, None] + noise
            parts.append(_crps(units.difference(draws, each.targets[:, None])))
        crps.append(np.nanmean(joined(parts), axis=0))
    sizes = [np.sqrt(np.nanmean((each / units.output_scale) ** 2, axis=0)) for each in errors]
    return _Scores(np.array(crps), np.array(sizes) * np.asarray(units.output_scale), runs)


def _sensor_noise(record: Record, trials: list[list[Trials]], scores: _Scores) -> Residuals:
    """The law of held-out runs' errors, given the logarithm of the step and the prediction."""
    ages, means, places = [], [], []
    for kind, runs in zip(trials, scores.runs, strict=True):
        steps = [np.indices(each.places.shape)[0].ravel() for each in kind]
        rows = np.concatenate([each.places.ravel() for each in kind])
        known = np.flatnonzero((rows >= 0) & np.isfinite(record.outputs[rows]).all(axis=1))
        # Runs overlap. Each row counts once, and in the record's order, which shows what repeats.
        known = np.random.default_rng(0).permutation(known)
        kept = known[np.unique(rows[known], return_index=True)[1]]
        ages.append(np.log(1 + np.concatenate(steps)[kept, None]))
        means.append(np.concatenate([run.reshape(-1, run.shape[2]) for run in runs])[kept])
        places.append(rows[kept])
    predicted, seen = np.concatenate(means), record.outputs[np.concatenate(places)]
    targets = predicted + record.units.difference(seen, predicted)
    return fit_noise(np.concatenate(ages), predicted, targets, record.units.support)


def _driving_noise(record: Record, fit: WindowFit) -> Residuals:
    """The law of the errors of one step, each row left out in turn."""
    window, outputs = fit.dynamics, record.outputs[fit.rows]
    states = window.start(*record.before(fit.rows, window.lags))
    actions = record.actions[fit.rows]
    cues, means = window.cues(states, actions), window.advance(states, actions)[:, : len(outputs.T)]
    return fit_noise(np.asarray(cues), np.asarray(means), outputs, record.units.support, fit.errors)


def _needs_float64(dynamics: Dynamics, trials: Trials) -> bool:
    """Whether float32 clearly adds to the errors of the runs."""
    pair = dynamics, trials
    rounded, rough = jax.tree.map(lambda a: a.astype("f4") if eqx.is_inexact_array(a) else a, pair)
    units, runs = dynamics.units, (trials.predicted(dynamics), rough.predicted(rounded))
    errors = (units.difference(trials.targets, run) / units.output_scale for run in runs)
    exact, inexact = (np.sqrt(np.nanmean(each**2, axis=(0, 1))) for each in errors)
    return not (inexact <= 1.05 * exact + 1e-3).all()


def _inputs_vary_freely(record: Record, most: int, rng: np.random.Generator) -> bool:
    """Whether each input did more than follow the outputs before it, and its own past."""
    lags, size = min(most, 3), record.actions.shape[1]
    rows = usable_rows(record, lags, 1500)
    outputs, actions = (part.swapaxes(0, 1) for part in record.before(rows, lags))
    seen = record.units.embedded(outputs.reshape(-1, outputs.shape[2])).reshape(len(rows), -1)
    own = record.units.standard_actions(actions[:, 1:].reshape(-1, size)).reshape(len(rows), -1)
    targets = record.units.standard_actions(record.actions[rows])
    alone, helped, reacting = (unexplained(x, targets, rng) for x in (own, np.c_[own, seen], seen))
    for column, wanted in enumerate(targets.T):
        # No smooth fit follows a relay, but it can tell which of a few levels comes next.
        if len(levels := np.unique(wanted)) <= _MOST_LEVELS:
            for errors in alone[:, column], helped[:, column]:
                errors[:] = wanted - levels[np.abs((wanted - errors)[:, None] - levels).argmin(1)]
    is_reaction = np.abs(helped).mean(axis=0) < 0.12 * np.abs(alone).mean(axis=0)
    return not (is_reaction | (reacting.std(axis=0) < 0.01)).any()


def _halves_errors(x: Data, further: Data, y: Data) -> bool:
    """Whether further regressors halve the linear model's error in some output."""
    designs = with_ones(x), with_ones(np.c_[x, further])
    if len(y) <= 3 * designs[1].shape[1]:
        return False
    before, after = ((y - each @ least_squares(each, y)).std(axis=0) for each in designs)
    return bool(((after < before / 2) & (before > 1e-6)).any())


def _warn_of_feedthrough(record: Record, lags: int) -> None:
    """Say so if the inputs of a row itself, which act on the next, tell far more of its outputs."""
    rows = usable_rows(record, lags, 20_000)
    own = np.roll(record.actions, -1, axis=0)
    rows = rows[np.isfinite(own[rows]).all(axis=1)]
    features, targets = regression(record, rows, lags)
    if _halves_errors(features, record.units.standard_actions(own[rows]), targets):
        warn(
            "The inputs of a row predict its own outputs far better than earlier rows do. If they "
            "act at once, pass delay=0. If a controller computed them from those outputs, keep "
            "the delay."
        )


def _warn_of_few_lags(record: Record, most: int) -> None:
    """Say so if short records allow fewer lags than the system clearly has."""
    if most < 4 and len(rows := usable_rows(record, most + 2, 20_000)) >= 20:
        features, targets = regression(record, rows, most)
        if _halves_errors(features, regression(record, rows, most + 2)[0], targets):
            warn(
                f"Records this short allow {most} chosen lag(s), but more predict far better. "
                f"Pass lags={most + 2}."
            )


def _ranked(fits: list[Fit], scores: list[_Scores], record: Record) -> Float[np.ndarray, " fits"]:
    """The fits' log scores over a run and at its first step, with a handicap for the flexible."""
    logs = np.log([each.crps / record.units.output_scale + 1e-7 for each in scores]).mean(axis=2)
    has_inputs, luck = record.actions.shape[1] > 0, 0.5 / np.sqrt((record.depths() >= 1).sum())
    # With inputs the run is what counts. Without them all runs soon forget, and the step decides.
    totals = logs[:, 1] + (logs[:, 0] - np.nanmin(logs[:, 0])).clip(max=0.1 if has_inputs else 1)
    if has_inputs and isinstance(fits[0], WindowFit) and fits[0].is_unstable:
        totals = logs[:, 0]  # only feedback kept this plant near the record, so true runs leave it
    has_kernels = np.array([fit.dynamics.num_landmarks > 0 for fit in fits])
    is_hidden = np.array([isinstance(fit, FreeRunFit) for fit in fits])
    return np.nan_to_num(
        totals + luck * has_kernels + 0.03 * is_hidden * (not has_inputs), nan=np.inf
    )


def _laws(record: Record, labels: Labels, lags: int | None, seed: int) -> list[Law]:
    """The best model, and the best linear one."""
    rng, has_inputs = np.random.default_rng(seed), record.actions.shape[1] > 0
    most = lags or _most_lags(record)
    require_rows((record.depths() >= most).sum(), sum(part.shape[1] for part in record[:2]), most)
    folds, horizon = _folds(record, most), _horizon(record)
    short = lags or linear_lags(record, most)
    window_rng = rng.spawn(1)[0]

    @np.errstate(all="ignore")
    def fit_with_kernels() -> WindowFit:
        chosen = lags or kernel_lags(record, most, short, window_rng)
        return fit_window(record, chosen, folds, window_rng)

    # The window's fit is mostly BLAS, which needs no lock, so it can take a second core.
    with ThreadPoolExecutor(1) as pool:
        window = pool.submit(fit_with_kernels)
        hidden: list[Fit] = []
        if (record.depths() >= 5).sum() >= 30:  # a hidden state shows only in runs of some length
            search = Search(record, folds, Settings(horizon, most, has_inputs and not labels.delay))
            hidden = [search.linear(), search.nonlinear(rng)]
    fits = [fit_window(record, short, folds, None), window.result(), *hidden]
    lead = max(model.lags for fit in fits for model in fit.by_fold)
    trials = [
        [record.trials(fold, lead, steps, number // len(folds)) for fold in folds]
        for steps, number in ((1, 1000), (2 * horizon, max(12_000 // horizon, 32)))
    ]
    scores = [_scores(fit, record, trials) for fit in fits]
    totals, last = _ranked(fits, scores, record), np.flatnonzero(record.depths() >= lead)[-1:]
    best, linear = int(totals.argmin()), 2 * int(totals[::2].argmin())
    labels = labels._replace(
        inputs_vary_freely=has_inputs and _inputs_vary_freely(record, most, rng)
    )
    region, steps = Region.of(record), max(len(each.targets) for each in trials[1])

    def law(index: int) -> Law:
        fit, score = fits[index], scores[index]
        noise = (
            _driving_noise(record, fit)
            if isinstance(fit, WindowFit)
            else _sensor_noise(record, trials, score)
        )
        start = fit.dynamics.start(*record.before(last, max(lead, MOST_LAGS), 1))[0]
        report = Report(score.errors, scores[linear].errors, record.units.output_scale, steps)
        is_delicate = _needs_float64(fit.dynamics, trials[int(has_inputs)][0])
        return Law(fit.dynamics, noise, region, start, report, labels, is_delicate)

    return [law(best), law(linear)]


def identify_with_linear(
    outputs: Paths,
    inputs: Paths | None,
    lags: int | None,
    delay: int,
    periods: Mapping[int, float] | Mapping[str, float] | None,
    seed: int,
) -> list[IdentifiedChain | IdentifiedPlant]:
    """The chain that `identify` returns, and then the best linear one."""
    require_concrete("identify", outputs, inputs)
    lags = None if lags is None else limited_count(lags, "lags", _MOST_GIVEN_LAGS)
    delay, seed = count(delay, "delay", at_least=0), count(seed, "seed", at_least=0)
    pairs = split_paths(outputs, inputs=inputs)
    record, output_names, input_names = read_record(pairs, delay, periods)
    is_flat = np.ndim(pairs[0][0]) == 1
    labels = Labels(output_names, input_names, is_flat, 1 if inputs is None else delay, False)
    # Trial steps may overflow, and are then rejected.
    with one_blas_thread(), np.errstate(all="ignore"):
        laws = _laws(record, labels, lags, seed)
        if lags is None:
            _warn_of_few_lags(record, _most_lags(record))
        if inputs is not None and delay == 1:
            _warn_of_feedthrough(record, lags or linear_lags(record, _most_lags(record)))
    for sentence in shortcomings(laws[0]):
        warn(sentence)
    return [IdentifiedChain(law) if inputs is None else IdentifiedPlant(law) for law in laws]


def identify(
    outputs: Paths,
    inputs: Paths | None = None,
    *,
    lags: int | None = None,
    delay: int = 1,
    periods: Mapping[int, float] | Mapping[str, float] | None = None,
    seed: int = 0,
) -> IdentifiedChain | IdentifiedPlant:
    """Learn a chain from a record of a system's outputs, and of its inputs if it has any. Eager.

    The model is linear plus Gaussian kernels. It is fitted to one step, for noise that drives the
    system, and to its own free run, for noise in the sensor. Held-out rows choose between those,
    and whether the kernels are kept. `print` the result for its errors on those rows.

    Args:
        outputs: Shape (T,) or (T, m), a DataFrame, or a list of such records. NaN is a gap.
        inputs: The same rows, in any of those forms.
        lags: How many earlier rows the next may depend on. By default they are chosen, up to 40.
        delay: Row t of the outputs depends on the inputs up to row t − `delay`. 0 is right where an
            input acts at once, and a leak where a controller computed it from that row's output.
        periods: The period of each output that is an angle, by its column's number or name.
        seed: For the fits' random starts.

    Returns:
        A `Chain`, or with inputs a `ControlledChain`, that also has `free_run`, `sample_runs`,
        `state` and `output`.

    Examples:
        >>> u = np.random.default_rng(0).normal(size=60)
        >>> y = np.asarray(mk.simulate(jax.random.key(0), mk.ControlledChain(
        ...     lambda x, a, _: 0.5 * x + a), 0.0, actions=u[:-1]))
        >>> mk.identify(y, u, lags=1).free_run([8.0], np.zeros(4)).round(3).tolist()
        [4.0, 2.0, 1.0]
    """
    return identify_with_linear(outputs, inputs, lags, delay, periods, seed)[0]
