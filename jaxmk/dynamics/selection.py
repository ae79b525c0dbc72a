"""Choosing coordinates, a lengthscale and a rank by the held-out score."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._core import Data
from ..kernels import Gaussian, Kernel
from .coordinates import (
    Periods,
    Projection,
    columns_by_input,
    on_circles,
    slow_directions,
    standardized,
)
from .features import Features, landmark_pool, random_basis
from .frames import Frames, runs_of, thinned
from .scores import held_out_scores
from .sums import moments_for_scores, sum_over_pairs

RANKS = (16, 32, 64, 96, 128)
MOST_PAIRS = 2**16
_NEGLIGIBLE = 0.002  # of a score, in which 0.01 is 1% of one timescale
_SHORTEST, _LONGEST = 1 / 32, 2.0  # lengthscales, as shares of the points' radius
_MOST_LINEAR, _LINEAR_PAIRS = 15, 2**18
_FEW_INPUTS = 2
_MOST_INPUTS = 8
_NUM_CANDIDATES = 10  # of the slow directions, and of the inputs
_SEARCH_PAIRS, _SEARCH_RANK = 2**14, 48


class Trial(NamedTuple):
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


class Judge(NamedTuple):
    """Scores features on the pairs at lag 1 of some thinned frames."""

    frames: Frames
    num_modes: int
    seed: int

    def trial(
        self,
        kernel: Kernel,
        points: Float[Data, "n z"],
        num_inputs: int,
        ranks: tuple[int, ...],
    ) -> Trial:
        """The lowest rank that is as good as any, for a kernel on the points' first columns."""
        pool = landmark_pool(points[:, :num_inputs], self.frames, ranks[-1])
        features = Features(kernel, random_basis(kernel, pool, ranks[-1], self.seed))
        sums = sum_over_pairs(moments_for_scores, features, points, runs_of(self.frames, 1))
        ranks = ranks[: 1 + sum(rank < int(features.basis.rank) for rank in ranks)]
        sizes = [1 + points.shape[1] - num_inputs + rank for rank in ranks]
        scores = np.asarray(held_out_scores(sums, sizes, self.num_modes, points.dtype))
        means = scores.mean(axis=0)
        best = int((means >= means.max() - _NEGLIGIBLE).argmax())
        return Trial(features, ranks[best], scores[:, best])


def ranks_for(num_modes: int) -> tuple[int, ...]:
    """The ranks to choose among."""
    return tuple(rank for rank in RANKS if rank >= 2 * num_modes) or (2 * num_modes,)


def best_gaussian(
    judge: Judge, points: Float[Data, "n z"], widths: list[int], ranks: tuple[int, ...]
) -> Trial:
    """Halve or double the lengthscale while the score rises. Then try to stretch each input.

    A barrier across one input needs fine features along it alone. Stretching the others reaches
    them with fewer landmarks, and so with less bias at any rank.
    """
    size = sum(widths)
    radius = _radius(points[:, :size], judge.frames)

    def trial(shares: Float[np.ndarray, " inputs"]) -> Trial:
        return judge.trial(Gaussian(np.repeat(shares, widths) * radius), points, size, ranks)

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
    judge: Judge, frames: Frames, lag: int, periods: Periods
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
        inputs = _slow_inputs(judge._replace(frames=scaled(_SEARCH_PAIRS)), inputs, linear)
    matrix = scaling.matrix @ np.hstack([*inputs, linear])
    return scaling._replace(matrix=matrix), [each.shape[1] for each in inputs]


def _slow_inputs(judge: Judge, inputs: list[np.ndarray], linear: np.ndarray) -> list[np.ndarray]:
    """Add the slow direction or the input that raises the score most, while one clearly does.

    Each further one spreads the landmarks more thinly. What relaxes linearly needs none.
    """
    points = np.asarray(judge.frames.states)
    straight = points @ linear
    if len(inputs) > _NUM_CANDIDATES:
        covariances = np.abs(points.T @ straight[:, : judge.num_modes]).max(axis=1)
        inputs = sorted(inputs, key=lambda axes: -(covariances @ axes).max())[:_NUM_CANDIDATES]
    candidates = [*inputs, *(column[:, None] for column in linear.T[:_NUM_CANDIDATES])]

    def trial(directions: np.ndarray) -> Trial:
        # Columns of zeros let nearby widths share their compiled code.
        width = 4 if directions.shape[1] <= 4 else 2 * _MOST_INPUTS
        curved = points @ np.pad(directions, ((0, 0), (0, width - directions.shape[1])))
        kernel = Gaussian(np.float64(0.5 * _radius(curved, judge.frames)))
        rank = max(_SEARCH_RANK, 2 * judge.num_modes)
        return judge.trial(kernel, np.hstack([curved, straight]), width, (rank,))

    chosen: list[np.ndarray] = []
    best = None
    while candidates and sum(each.shape[1] for each in chosen) < _MOST_INPUTS:
        trials = [trial(np.hstack([*chosen, candidate])) for candidate in candidates]
        index = int(np.argmax([each.score for each in trials]))
        if best is not None and not _is_clearly_better(trials[index], best):
            break
        chosen, best = [*chosen, candidates.pop(index)], trials[index]
    return chosen


def _is_clearly_better(new: Trial, old: Trial) -> bool:
    gains = new.scores - old.scores
    return bool(gains.mean() > max(2 * gains.std(ddof=1) / np.sqrt(len(gains)), 0.01))
