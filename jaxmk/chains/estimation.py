"""Estimating a finite chain from sequences of labels."""

import numbers
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import betaincinv

from .._core import parameter
from .finite import FiniteChain
from .labels import encode_labels
from .states import as_states


@dataclass(frozen=True, eq=False)
class ChainEstimate:
    """A transition matrix estimated from counts. Rows and columns follow `labels`.

    Attributes:
        labels: The distinct labels, sorted; numbers within text sort by value.
        counts: How often each label was followed by each other.
        chain: The maximum-likelihood chain, marked as an estimate. Its states are the labels if
            these are numbers that floats tell apart, and otherwise 0..N-1.
        lower: The lower end of each probability's interval.
        upper: The upper end.
        level: The confidence level of each interval, taken by itself.
        unobserved: The labels that nothing ever followed. The data say nothing about their rows:
            the intervals are [0, 1], and `chain` fills them with the labels' overall frequencies.
    """

    labels: tuple[Hashable, ...]
    counts: Int[np.ndarray, "N N"]
    chain: FiniteChain
    lower: Float[np.ndarray, "N N"]
    upper: Float[np.ndarray, "N N"]
    level: float
    unobserved: tuple[Hashable, ...]


def estimate_chain(sequences: Iterable[Any], level: float = 0.95) -> ChainEstimate:
    """Count the transitions in one sequence of labels, or a list or dictionary of them. Eager.

    Labels are numbers or text. No transition joins two sequences, or spans a missing label (None
    or NaN). The intervals are those of Clopper and Pearson for each row's number of visits; as
    that number is itself random, their level is approximate.

    Examples:
        >>> estimate = mk.chains.estimate_chain(["dry", "dry", "wet", "dry", "wet"])
        >>> estimate.labels, estimate.counts.tolist()
        (('dry', 'wet'), [[1, 2], [1, 0]])
    """
    level = float(parameter(level, "level", above=0, below=1))
    return dense_estimate(count_transitions(*encode_labels(sequences)), level)


class Tally(NamedTuple):
    """The transitions that occur, each with its count, and how often each label does."""

    labels: tuple[Hashable, ...]
    counts: sparse.csr_array
    frequencies: Float[np.ndarray, " N"]

    @property
    def visits(self) -> Int[np.ndarray, " N"]:
        """How often each label was followed by any."""
        return self.counts.sum(axis=1)

    @property
    def unobserved(self) -> tuple[Hashable, ...]:
        """The labels that nothing ever followed."""
        return tuple(self.labels[row] for row in np.flatnonzero(self.visits == 0))

    def matrix(self) -> sparse.csr_array:
        """The maximum-likelihood matrix, with the frequencies in the unobserved rows."""
        shares = self.counts.astype(np.float64)
        shares.data /= np.repeat(self.visits, np.diff(shares.indptr))
        is_empty = sparse.csr_array((self.visits == 0)[:, None].astype(np.float64))
        return shares + is_empty @ sparse.csr_array(self.frequencies[None])


def count_transitions(labels: tuple[Hashable, ...], codes: Int[np.ndarray, " n"]) -> Tally:
    """The tally of the codes of `encode_labels`, with a warning for unobserved rows."""
    size, is_move = len(labels), (codes[:-1] >= 0) & (codes[1:] >= 0)
    if not is_move.any():
        raise ValueError("Estimating a chain needs at least two labels in a row, but none are.")
    moves = (codes[:-1][is_move], codes[1:][is_move])
    counts = sparse.csr_array((np.ones(len(moves[0]), np.int64), moves), (size, size))
    occurrences = np.bincount(codes[codes >= 0])
    tally = Tally(labels, counts, occurrences / occurrences.sum())
    if unobserved := tally.unobserved:
        warnings.warn(
            f"Nothing ever follows {', '.join(map(repr, unobserved[:5]))}, so {len(unobserved)} of "
            f"{size} rows are unobserved. They are filled with the labels' overall frequencies.",
            stacklevel=3,
        )
    return tally


def clopper_pearson(
    counts: Int[np.ndarray, " k"], visits: Int[np.ndarray, " k"], level: float
) -> Float[np.ndarray, "2 k"]:
    """The lower and upper ends of the interval for each binomial probability."""
    tail, others = (1 - level) / 2, visits - counts
    lower = np.where(counts > 0, betaincinv(np.maximum(counts, 1), others + 1, tail), 0)
    upper = np.where(others > 0, betaincinv(counts + 1, np.maximum(others, 1), 1 - tail), 1)
    return np.stack([lower, upper])


def dense_estimate(tally: Tally, level: float) -> ChainEstimate:
    """The estimate with an entry for every pair of labels."""
    seen, visits, size = tally.counts.tocoo(), tally.visits, len(tally.labels)
    # The transitions that never occur share one interval in each row.
    ends = np.repeat(clopper_pearson(0 * visits, visits, level)[:, :, None], size, axis=2)
    ends[:, seen.row, seen.col] = clopper_pearson(seen.data, visits[seen.row], level)
    chain = FiniteChain(tally.matrix().toarray(), _as_states(tally.labels), is_estimate=True)
    return ChainEstimate(
        tally.labels, seen.toarray(), chain, ends[0], ends[1], level, tally.unobserved
    )


def _as_states(labels: tuple[Hashable, ...]) -> tuple[Hashable, ...] | None:
    """The labels, if they are numbers that stay apart as floats."""
    if not all(isinstance(label, numbers.Real) for label in labels):
        return None
    try:
        as_states(labels, len(labels))
    except (ValueError, OverflowError):
        return None
    return labels
