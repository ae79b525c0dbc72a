"""`TransferOperator`: from paths to a model, and the checks of how well the paths support it."""

from collections.abc import Callable, Mapping
from functools import partial

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from .._core import (
    Data,
    Scalar,
    count,
    is_traced,
    limited_count,
    parameter,
    require_memory,
    results_are_traced,
    warn,
    without_gradient,
)
from ..kernels import Kernel, Laplacian, require_domain, require_kernel
from ..sampling import Paths
from ..solvers import basis_on
from ..tuning import FitsPaths
from .features import (
    Features,
    Periods,
    Projection,
    landmark_pool,
    moments_for_scores,
    on_circles,
    random_basis,
    ridge_for,
    sum_over_pairs,
)
from .frames import NUM_BLOCKS, Frames, block_edges, checked_frames, runs_of, thinned
from .lag import with_markov_lag
from .model import TransferModel
from .selection import (
    MOST_PAIRS,
    CrossValidation,
    best_gaussian,
    best_projection,
    held_out_scores,
    ranks_for,
)
from .spectrum import is_unresolved, rates_of, slow_modes

_MAX_RANK = 4096
_MAX_MODES = 100
_MAX_COLUMNS = 4096
_TUNING_RANK = 64
_MOST_REFITS = 4

_FEWEST_VISITS = 3
_LARGEST_SHARE = 0.35  # of a mode in two blocks, where an even spread gives 0.1


class TransferOperator(FitsPaths):
    """Learns (Pf)(x) = E[f(X_{t+lag}) | X_t = x] from paths, for all f in a span of features.

    The features ψ are a constant and kernel functions at random landmarks, and the operator is
    the matrix (Σ ψ(x)ψ(x)ᵀ)⁻¹ Σ ψ(x)ψ(y)ᵀ over the pairs of frames (x, y) that are `lag` apart.

    Args:
        kernel: By default a Gaussian, whose coordinates and lengthscales are chosen from the data.
            The coordinates themselves are then features too.
        lag: The frames between the two states of a pair. By default it is the least of 1, 2, 4,
            ... at which the paths pass the Chapman–Kolmogorov test, and 1 in a traced fit.
        num_modes: How many eigenvalues to find after the constant's 1.
        rank: The most landmarks. By default it is chosen from the data.
        periods: The period of each column that is an angle, such as {0: 360.0}. The kernel sees
            its cosine in its place, and its sine after the last column.
        seed: For the draw of the landmarks.

    Examples:
        >>> chain = mk.catalog.Autoregression(0.9)
        >>> path = mk.simulate(jax.random.key(0), chain, 0.0, 50_000)
        >>> model = mk.TransferOperator(num_modes=2).fit(path)
        >>> model.eigenvalues.round(1)  # 0.9 and 0.9²
        array([0.9, 0.8])
    """

    kernel: Kernel | None
    lag: int | None = eqx.field(static=True)
    num_modes: int = eqx.field(static=True)
    rank: int | None = eqx.field(static=True)
    periods: Periods = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    def __init__(
        self,
        kernel: Kernel | None = None,
        lag: int | None = None,
        *,
        num_modes: int = 3,
        rank: int | None = None,
        periods: Mapping[int, float] | None = None,
        seed: int = 0,
    ) -> None:
        self.kernel = None if kernel is None else require_kernel(kernel)
        self.lag = None if lag is None else limited_count(lag, "lag", 10**9)
        self.num_modes = limited_count(num_modes, "num_modes", _MAX_MODES)
        self.rank = None if rank is None else limited_count(rank, "rank", _MAX_RANK)
        self.periods = checked_periods(periods)
        self.seed = count(seed, "seed", at_least=0)
        if self.rank is not None and self.rank < self.num_modes:
            raise ValueError(f"rank must be at least num_modes, {num_modes}, but is {rank}.")

    def fit(self, paths: Paths) -> TransferModel:
        """The model. With a kernel and a rank given, this works under `jit`, `vmap` and `grad`.

        Args:
            paths: An array of shape (T,) or (T, d) is one path. A list or a dictionary holds
                several, of any lengths, and so does an array of shape (paths, T, d). A frame with
                a NaN is a gap. No pair spans a gap or two paths.

        Raises:
            ValueError: If no lag is given, and the paths trend or are Markov at none.

        Warns:
            UserWarning: If the paths have gaps, never connect two regions, or are too short for
                the slowest timescale, and if frames are left out as a glitch. A traced fit
                makes none of these checks.
        """
        frames, lag = self._frames(paths), self.lag or 1
        if results_are_traced(self, frames):
            if self.kernel is None or self.rank is None:
                raise ValueError(
                    "Under jit, vmap or grad, TransferOperator cannot choose from the data. Give "
                    "it a kernel and a rank."
                )
            return self._fitted(frames, lag)
        dropped = []
        for attempt in range(_MOST_REFITS + 1):
            model = self._fitted(frames, lag)
            rare = _rarely_visited(model)
            rest = frames.keeping(~rare, lag) if rare.any() else None
            if rest is None or attempt == _MOST_REFITS or rest.num_pairs(lag) < NUM_BLOCKS:
                break
            dropped.append(frames.states[rare])
            frames = rest
        if dropped:
            _warn_of_dropped(np.concatenate(dropped))
        if self.lag is None:
            model = with_markov_lag(model, partial(self._fitted, frames))
        _warn_of_sampling(model, bool(rare.any()))
        return model

    def _frames(self, paths: Paths) -> Frames:
        frames = checked_frames(paths, self.lag or 1)
        if self.periods and self.periods[-1][0] >= (dimension := frames.states.shape[1]):
            raise ValueError(
                f"periods names column {self.periods[-1][0]}, but the paths have {dimension} "
                "column(s), counted from 0."
            )
        return frames

    def _fitted(self, frames: Frames, lag: int) -> TransferModel:
        size = self.rank or ranks_for(self.num_modes)[-1]
        require_memory(64 * NUM_BLOCKS * size**2, f"A rank of {size:,}", "Lower it.")
        points = on_circles(frames.states, self.periods)
        if (width := points.shape[1]) > _MAX_COLUMNS and self.kernel is None:
            raise ValueError(
                f"The paths have {width:,} coordinates, but a kernel is chosen for at most "
                f"{_MAX_COLUMNS:,}. Reduce them first, as by principal components."
            )
        if self.kernel is None:
            projection, features = self._chosen_gaussian(frames, lag)
            points = projection(points)
        else:
            projection, features = None, self._features_of(self.kernel, frames, lag, points)
        ridge = 0 if projection is None else ridge_for(frames)
        modes = slow_modes(features, points, frames, lag, self.num_modes, ridge)
        return TransferModel(lag, self.periods, projection, features, modes, frames)

    def _validation(self, frames: Frames, lag: int) -> CrossValidation:
        ridge = ridge_for(frames) if self.kernel is None else 0
        return CrossValidation(thinned(frames, lag, MOST_PAIRS), self.num_modes, self.seed, ridge)

    def _chosen_gaussian(self, frames: Frames, lag: int) -> tuple[Projection, Features]:
        validation = self._validation(frames, lag)
        ranks = ranks_for(self.num_modes) if self.rank is None else (self.rank,)
        projection, widths = best_projection(validation, frames, lag, self.periods)
        points = projection(on_circles(validation.frames.states, self.periods))
        return projection, best_gaussian(validation, points, widths, ranks).chosen()

    def _features_of(
        self, kernel: Kernel, frames: Frames, lag: int, points: Float[Data, "n e"]
    ) -> Features:
        require_domain(kernel, points)
        if self.rank is None:
            validation = self._validation(frames, lag)
            points = on_circles(validation.frames.states, self.periods)
            return validation.scored(
                kernel, points, points.shape[1], ranks_for(self.num_modes)
            ).chosen()
        pool = landmark_pool(points, frames, self.rank)
        return Features(kernel, random_basis(kernel, pool, self.rank, self.seed))

    def _tuning_problem(self, paths: Paths) -> tuple[Callable[..., Scalar], Float[Data, "n d"]]:
        _require_own_kernel(self)
        frames = self._frames(paths)
        return held_out_loss, np.insert(frames.states, frames.stretches()[1:], np.nan, axis=0)


def held_out_loss(operator: TransferOperator, paths: Paths) -> Scalar:
    """Σ ln(1 − s²) over the operator's modes on held-out pairs: `mk.tune`'s objective for it.

    Three quarters of the time give the leading eigenfunctions f, and s are the canonical
    correlations of f(x) and f(y) in the fourth. The loss is the mean over four such
    splits, on about 65,536 pairs. Lower is better, and it works under `jit`, `vmap` and `grad`.

    The landmarks, 64 if no rank is given, do not depend on the kernel, so the loss is smooth in it.

    Examples:
        >>> path = mk.simulate(jax.random.key(0), mk.catalog.DoubleWell(), 1.0, 50_000)
        >>> losses = [
        ...     mk.dynamics.held_out_loss(mk.TransferOperator(kernel, num_modes=1), path)
        ...     for kernel in (mk.kernels.Gaussian(0.5), mk.kernels.Linear())
        ... ]
        >>> bool(losses[0] < losses[1])
        True
    """
    kernel, frames = _require_own_kernel(operator), operator._frames(paths)
    points = on_circles(frames.states, operator.periods)
    require_domain(kernel, points)
    rank = operator.rank or max(_TUNING_RANK, 2 * operator.num_modes)
    pool = without_gradient(landmark_pool(points, frames, rank))
    # A rough kernel is never reproduced, so it goes on placing landmarks up to any rank.
    spreads = pool.std(axis=0)
    rough = Laplacian(spreads + (spreads == 0).astype(spreads.dtype))
    landmarks = random_basis(rough, pool, rank, operator.seed).centers
    features = Features(kernel, basis_on(kernel, landmarks))
    runs = runs_of(frames, operator.lag or 1, MOST_PAIRS)
    sums = sum_over_pairs(moments_for_scores, features, points, runs)
    return -held_out_scores(sums, [1 + rank], operator.num_modes, points.dtype).mean()


def _require_own_kernel(operator: TransferOperator) -> Kernel:
    if not isinstance(operator, TransferOperator):
        raise ValueError(f"Expected a mk.TransferOperator, but got a {type(operator).__name__}.")
    if operator.kernel is None:
        raise ValueError(
            "There is no kernel to score. Give TransferOperator one to start from, such as "
            "mk.kernels.Gaussian(path.std(axis=0))."
        )
    return operator.kernel


def checked_periods(periods: Mapping[int, float] | None) -> Periods:
    """A user's periods of angles as sorted pairs of a column and a positive Python number."""
    try:
        given = dict(() if periods is None else periods)
    except (TypeError, ValueError):
        raise ValueError(
            f"periods must map columns to their periods, such as {{0: 360.0}}, but is {periods!r}."
        ) from None
    if is_traced(list(given.values())):
        raise ValueError("A period cannot be traced: pass a Python number.")
    return tuple(
        sorted(
            (
                count(column, "A column of periods", at_least=0),
                float(parameter(period, "A period", above=0)),
            )
            for column, period in given.items()
        )
    )


def _rarely_visited(model: TransferModel) -> Bool[np.ndarray, " n"]:
    """The frames of regions that pose as slow modes on fewer than three visits.

    Dropping their landmarks is not enough: the constant less the other features marks them too.
    """
    modes, frames, lag = model._modes, model._frames, model.lag
    rare = np.zeros(len(frames.states), bool)
    shares = np.sort(modes.masses[..., 0], axis=0)[1 - _FEWEST_VISITS :].sum(axis=0)
    # A region that a path ends in absorbs the chain, and that mode's mass lies everywhere else.
    barely_decays = rates_of(modes.gaps) * len(rare) < _FEWEST_VISITS * lag
    is_suspect = ((shares > _LARGEST_SHARE) & (np.abs(1 - modes.gaps) > 0.5)) | barely_decays
    suspects = np.flatnonzero(is_suspect)
    if not suspects.size:
        return rare
    cuts = np.union1d(block_edges(len(rare))[:-1], frames.stretches())
    for mode in model.eigenfunctions(frames.states).T[suspects]:
        heights = np.abs(mode - np.median(mode.real))
        region = heights > heights.max() / 5
        is_entered = ((region[:-1] != region[1:]) & (np.asarray(frames.remaining)[:-1] > 0)).any()
        if is_entered and np.logical_or.reduceat(region, cuts).sum() < _FEWEST_VISITS:
            rare |= region
    return rare


def _warn_of_dropped(states: Float[np.ndarray, "m d"]) -> None:
    """Say which frames were left out as glitches."""
    typical = np.array2string(states[len(states) // 2], precision=4, separator=", ", threshold=8)
    warn(
        f"{len(states):,} frames, such as {' '.join(typical.split())}, are left out: they lie in a "
        "region that the paths visit only once or twice, which would pose as a slow mode. If it is "
        "a real state and no glitch, it needs more visits."
    )


def _warn_of_sampling(model: TransferModel, has_rare_regions: bool) -> None:
    """Warn if regions are not connected, if the paths are too short, or if modes are missing."""
    modes, frames, lag = model._modes, model._frames, model.lag
    size, rates = len(frames.states), rates_of(np.asarray(modes.gaps)) / lag
    stretches, doubts = frames.stretches(), []
    is_slow = np.asarray(modes.gaps).real < max(0.05, 1000 * lag / size)
    if (
        len(stretches) > 1
        and is_slow.any()
        and _fall_apart(model.eigenfunctions(frames.states).real[:, is_slow], stretches)
    ):
        doubts.append(
            "The paths never connect two regions: each stays in one of them. The slowest "
            "timescale is therefore unknown, and may be far longer than the one reported. Add "
            "paths that cross between them, or fit each region alone."
        )
    elif is_unresolved(modes, lag, size)[0]:
        slowest = f"{1 / rates[0]:.3g}" if rates[0] > 0 else "an infinite number of"
        doubts.append(
            f"The paths are too short for the slowest timescale, of {slowest} frames: they have "
            f"{size:,} frames, and an upper limit needs {NUM_BLOCKS} times its length."
        )
    elif has_rare_regions:
        doubts.append(
            "A slow mode rests on a region that the paths visit only once or twice, and there are "
            "too many such regions to leave out. The paths are too short, or have many glitches."
        )
        if model._later is not None:
            raise ValueError(f"{doubts[0]} Mark glitches with NaN, or give lag= to fit them too.")
    if (found := int(modes.masses.any(axis=(0, 2)).sum())) < len(rates):
        doubts.append(
            f"The features tell apart only {found} mode(s) on these paths, so the other "
            "eigenvalues and eigenfunctions are 0. Lower num_modes, or use a richer kernel."
        )
    for doubt in doubts:
        warn(doubt)


def _fall_apart(values: Float[Data, "n k"], stretches: np.ndarray) -> bool:
    """Whether some mode has a level near its middle that no stretch crosses."""
    for mode in values.T:
        lows, highs = np.minimum.reduceat(mode, stretches), np.maximum.reduceat(mode, stretches)
        order = np.argsort(lows)
        voids = lows[order][1:] - np.maximum.accumulate(highs[order])[:-1]
        # Among many short paths, a few in a tail are apart by chance.
        tail = len(order) // 100
        if voids[tail : len(voids) - tail].max() > 0.1 * mode.std():
            return True
    return False
