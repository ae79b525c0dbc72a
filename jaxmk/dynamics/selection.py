"""Choosing coordinates, a lengthscale and a rank by how well they predict held-out pairs.

Each input gets a lengthscale of its own. With a single one, a triple well's slowest timescale was
1.5% short at any length of path.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import (
    Data,
    add_to_diagonal,
    inverse_cholesky,
    is_traced,
    log_determinant_of,
    map_over_cores,
    namespace,
)
from ..kernels import Gaussian, Kernel
from .algebra import Matrix, leading_subspace, product, whitening_of
from .features import (
    Features,
    Moments,
    Periods,
    Projection,
    columns_by_input,
    landmark_pool,
    moments_for_scores,
    on_circles,
    random_basis,
    ridge_matrix,
    slow_directions,
    standardized,
    sum_over_pairs,
)
from .frames import Frames, runs_of, thinned

_RANKS = (16, 32, 64, 96, 128)
MOST_PAIRS = 2**16
_NEGLIGIBLE = 0.002  # of a score, in which 0.01 is 1% of one timescale
_SHORTEST, _LONGEST = 1 / 32, 2.0  # lengthscales, as shares of the points' radius
_MOST_LINEAR, _LINEAR_PAIRS = 15, 2**18
_FEW_INPUTS = 2
_MOST_INPUTS = 8
_NUM_CANDIDATES = 10  # of the slow directions, and of the inputs
_SEARCH_PAIRS, _SEARCH_RANK = 2**14, 48

_NUM_FOLDS = 4


class ScoredFeatures(NamedTuple):
    """Features, the best number of their landmarks, and its score in each fold."""

    features: Features
    rank: int
    scores: Float[np.ndarray, " folds"]

    @property
    def score(self) -> float:
        """The mean over the folds."""
        return float(self.scores.mean())

    def chosen(self) -> Features:
        """The features of the best rank."""
        basis = self.features.basis.resized(self.rank)
        return self.features._replace(basis=basis._replace(rank=basis.rank.clip(max=self.rank)))


class CrossValidation(NamedTuple):
    """Scores features on the pairs at lag 1 of some thinned frames."""

    frames: Frames
    num_modes: int
    seed: int
    ridge: Data | int

    def scored(
        self,
        kernel: Kernel,
        points: Float[Data, "n z"],
        num_inputs: int,
        ranks: tuple[int, ...],
    ) -> ScoredFeatures:
        """The lowest rank that is as good as any, for a kernel on the points' first columns."""
        pool = landmark_pool(points[:, :num_inputs], self.frames, ranks[-1])
        features = Features(kernel, random_basis(kernel, pool, ranks[-1], self.seed))
        sums = sum_over_pairs(moments_for_scores, features, points, runs_of(self.frames, 1))
        ranks = ranks[: 1 + sum(rank < int(features.basis.rank) for rank in ranks)]
        sizes = [1 + points.shape[1] - num_inputs + rank for rank in ranks]
        ridge = ridge_matrix(self.ridge, features, sums.gram)
        scores = np.asarray(held_out_scores(sums, sizes, self.num_modes, points.dtype, ridge))
        means = scores.mean(axis=0)
        best = int((means >= means.max() - _NEGLIGIBLE).argmax())
        return ScoredFeatures(features, ranks[best], scores[:, best])


def ranks_for(num_modes: int) -> tuple[int, ...]:
    """The ranks to choose among."""
    return tuple(rank for rank in _RANKS if rank >= 2 * num_modes) or (2 * num_modes,)


def best_gaussian(
    validation: CrossValidation,
    points: Float[Data, "n z"],
    widths: list[int],
    ranks: tuple[int, ...],
) -> ScoredFeatures:
    """Halve or double the lengthscale while the score rises. Then try to stretch each input.

    A barrier across one input needs fine features along it alone. Stretching the others reaches
    them with fewer landmarks, and so with less bias at any rank. With a single lengthscale, a
    triple well's slowest timescale is 1.5% short at any length of path.
    """
    size = sum(widths)
    radius = _radius(points[:, :size], validation.frames)

    def trial(shares: Float[np.ndarray, " inputs"]) -> ScoredFeatures:
        return validation.scored(Gaussian(np.repeat(shares, widths) * radius), points, size, ranks)

    shares = np.full(len(widths), 0.5)
    best = trial(shares)
    for factor in (0.5, 2.0):
        while _SHORTEST <= shares[0] * factor <= _LONGEST:
            if (other := trial(shares * factor)).score <= best.score:
                break
            shares, best = shares * factor, other
        if shares[0] != 0.5:
            break
    if len(widths) > 1:
        # Later inputs tend to be faster.
        for stretch in np.where(np.eye(len(widths))[::-1], 2, 0.5 ** (0.5 / (len(widths) - 1))):
            if (other := trial(shares * stretch)).score > best.score:
                shares, best = shares * stretch, other
                if len(widths) == 2:  # the other stretch would undo this one
                    break
    return best


def _radius(points: Float[Data, "n p"], frames: Frames) -> float:
    return float(np.sqrt(frames.rows_of(points, 4096).var(axis=0).sum())) or 1.0


def best_projection(
    validation: CrossValidation, frames: Frames, lag: int, periods: Periods
) -> tuple[Projection, list[int]]:
    """The kernel's inputs and then the linear features, and each input's number of columns."""
    scaling = standardized(frames, periods)
    varies = np.count_nonzero(scaling.matrix, axis=0) > 0
    axes = np.eye(len(varies), dtype=scaling.matrix.dtype)
    groups = columns_by_input(frames.states.shape[1], periods)
    inputs = [axes[:, columns] for columns in groups if varies[columns].any()]
    if len(inputs) <= _FEW_INPUTS:
        linear = np.hstack(inputs)
    else:

        def scaled(most_pairs: int) -> Frames:
            few = thinned(frames, lag, most_pairs)
            return few._replace(states=scaling(on_circles(few.states, periods)))

        linear = slow_directions(scaled(_LINEAR_PAIRS))[:, :_MOST_LINEAR].astype(axes.dtype)
        inputs = _slow_inputs(validation._replace(frames=scaled(_SEARCH_PAIRS)), inputs, linear)
    matrix = scaling.matrix @ np.hstack([*inputs, linear])
    return scaling._replace(matrix=matrix), [each.shape[1] for each in inputs]


def _slow_inputs(
    validation: CrossValidation, inputs: list[np.ndarray], linear: np.ndarray
) -> list[np.ndarray]:
    """Add the slow direction or the input that raises the score most, while one clearly does.

    Each further one spreads the landmarks more thinly. What relaxes linearly needs none.
    """
    points = np.asarray(validation.frames.states)
    straight = points @ linear
    if len(inputs) > _NUM_CANDIDATES:
        covariances = np.abs(points.T @ straight[:, : validation.num_modes]).max(axis=1)
        inputs = sorted(inputs, key=lambda axes: -(covariances @ axes).max())[:_NUM_CANDIDATES]
    candidates = [*inputs, *(column[:, None] for column in linear.T[:_NUM_CANDIDATES])]

    def trial(directions: np.ndarray) -> ScoredFeatures:
        # Columns of zeros let nearby widths share their compiled code.
        width = 4 if directions.shape[1] <= 4 else 2 * _MOST_INPUTS
        curved = points @ np.pad(directions, ((0, 0), (0, width - directions.shape[1])))
        kernel = Gaussian(np.float64(0.5 * _radius(curved, validation.frames)))
        rank = max(_SEARCH_RANK, 2 * validation.num_modes)
        return validation.scored(kernel, np.hstack([curved, straight]), width, (rank,))

    chosen: list[np.ndarray] = []
    best = None
    while candidates and sum(each.shape[1] for each in chosen) < _MOST_INPUTS:
        trials = [trial(np.hstack([*chosen, candidate])) for candidate in candidates]
        index = int(np.argmax([each.score for each in trials]))
        if best is not None and not _is_clearly_better(trials[index], best):
            break
        chosen, best = [*chosen, candidates.pop(index)], trials[index]
    return chosen


def _is_clearly_better(new: ScoredFeatures, old: ScoredFeatures) -> bool:
    """Whether the mean gain over the folds exceeds 0.01 and two standard errors."""
    gains = new.scores - old.scores
    return bool(gains.mean() > max(2 * gains.std(ddof=1) / np.sqrt(len(gains)), 0.01))


def held_out_scores(
    sums: Moments, sizes: Sequence[int], num_modes: int, dtype: np.dtype, ridge: Matrix | int = 0
) -> Float[Data, "folds sizes"]:
    """−Σ ln(1 − s²) in each fold, for the leading features of each size. Higher is better.

    The other folds give the leading eigenfunctions f, and s are the canonical correlations of f(x)
    and f(y) in the fold. A fold is every fourth block. Singular functions would not do: rich
    features can single out the two frames of an outlying pair, which then correlate perfectly.
    """
    xp = namespace(sums)
    gram, drift, spread = (
        part.reshape(-1, _NUM_FOLDS, *part.shape[1:]).sum(axis=0)  # type: ignore[union-attr]
        for part in sums
    )
    tests = xp.stack([gram, gram + drift, gram + drift + drift.mT + spread], axis=1)
    trains = xp.stack([tests[np.arange(_NUM_FOLDS) != k].sum(axis=0) for k in range(_NUM_FOLDS)])

    def scores(fold: tuple[Data, Data]) -> Data:
        train, test = (_per_pair(part) for part in fold)
        whitening = whitening_of(train[0] + ridge / xp.maximum(fold[0][0, 0, 0], 1), dtype)
        operator = product(whitening, train[1], whitening.T)
        found = []
        for size in sizes:
            slow = leading_subspace(operator[1:size, 1:size], min(num_modes, size - 1))
            found.append(_mutual_information(test, product(whitening[1:size].T, slow), dtype))
        return xp.stack(found)

    if is_traced(sums):
        return jax.lax.map(scores, (trains, tests))
    return np.stack(map_over_cores(scores, list(zip(trains, tests, strict=True))))


def _per_pair(sums: Float[Data, "3 r r"]) -> Float[Data, "3 r r"]:
    xp, count = namespace(sums), sums[0, 0, 0]
    # A fold may be empty. It then holds the constant alone, and scores 0.
    corner = np.arange(sums[0].size).reshape(1, *sums.shape[1:]) == 0
    return xp.where(corner, 1, sums / xp.maximum(count, 1))


def _mutual_information(test: Data, functions: Data, dtype: np.dtype) -> Data:
    """ln det Cov f(y) − ln det Cov(f(y) given f(x)), which is −Σ ln(1 − s²)."""
    xp, size = namespace(test), functions.shape[1]
    means = xp.concatenate([product(test[0, 0], functions), product(test[2, 0], functions)])
    now, cross, later = (product(functions.T, part, functions) for part in test)
    joint = xp.block([[now, cross], [cross.T, later]])
    joint = joint - means[:, None] * means[None]
    # On the training folds the variances are at most 1. The floor keeps s = 1 finite.
    floor = (1e-8 if dtype == np.float64 else 1e-4) * (1 + xp.trace(joint) / size)
    parts = joint[:size, :size], joint[size:, size:], joint
    first, second, both = (_log_determinant(part, floor) for part in parts)
    return first + second - both


def _log_determinant(matrix: Matrix, floor: Data) -> Data:
    if is_traced(matrix):
        shifted = add_to_diagonal(jnp.asarray(matrix), jnp.asarray(floor))
        return log_determinant_of(inverse_cholesky(shifted))
    return np.log(np.maximum(np.linalg.eigvalsh(matrix), 0) + floor).sum()
