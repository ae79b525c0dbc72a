"""Estimating a finite chain from sequences of labels."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.special import betaincinv

from .._core import parameter, warn
from .finite import FiniteChain
from .labels import Labels, as_members, encode_labels, listed


@dataclass(frozen=True, eq=False)
class ChainEstimate:
    """A transition matrix estimated from counts. Rows and columns follow `labels`.

    Attributes:
        labels: As given, or else the distinct labels sorted; numbers within text sort by value.
        counts: How often each label was followed by each other.
        chain: The maximum-likelihood chain, with these labels, marked as an estimate. Its states
            are the labels if these are numbers that floats tell apart, and otherwise 0..N-1.
        lower: The lower end of each probability's interval.
        upper: The upper end.
        level: The confidence level of each interval, taken by itself.
        unobserved: The labels that nothing ever followed. The data say nothing about their rows:
            the intervals are [0, 1], and `chain` fills them with the labels' overall frequencies.
        absorbing: The labels that were declared never to be left. Their rows are known exactly.
    """

    labels: tuple[Hashable, ...]
    counts: Int[np.ndarray, "N N"]
    chain: FiniteChain
    lower: Float[np.ndarray, "N N"]
    upper: Float[np.ndarray, "N N"]
    level: float
    unobserved: tuple[Hashable, ...]
    absorbing: tuple[Hashable, ...] = ()


def estimate_chain(
    sequences: Iterable[Any],
    level: float = 0.95,
    *,
    absorbing: Iterable[Hashable] | Hashable = (),
    labels: Iterable[Hashable] | None = None,
) -> ChainEstimate:
    """Count the transitions in one sequence of labels, or a list or dictionary of them. Eager.

    Labels are numbers or text. No transition joins two sequences, or spans a missing label (None
    or NaN). The intervals are those of Clopper and Pearson for each row's number of visits; as
    that number is itself random, their level is approximate.

    Args:
        sequences: The labels, oldest first.
        level: The confidence level of each interval.
        absorbing: The labels that are never left, such as a default or a death, at which records
            usually end. Any moves out of them are not counted, with a warning.
        labels: All the states, in the order that rows are to have. Some may never occur.

    Examples:
        >>> estimate = mk.chains.estimate_chain(["dry", "dry", "wet", "dry", "wet"])
        >>> estimate.labels, estimate.counts.tolist()
        (('dry', 'wet'), [[1, 2], [1, 0]])
    """
    level = float(parameter(level, "level", above=0, below=1))
    return dense_estimate(count_transitions(*encode_labels(sequences, labels), absorbing), level)


class Tally(NamedTuple):
    """The transitions that occur, each with its count, and how often each label does."""

    labels: Labels
    counts: sparse.csr_array
    frequencies: Float[np.ndarray, " N"]
    is_absorbing: Bool[np.ndarray, " N"]

    @property
    def visits(self) -> Int[np.ndarray, " N"]:
        """How often each label was followed by any."""
        return self.counts.sum(axis=1)

    @property
    def is_unobserved(self) -> Bool[np.ndarray, " N"]:
        """Which rows nothing is known about."""
        return (self.visits == 0) & ~self.is_absorbing

    def named(self, chosen: Bool[np.ndarray, " N"]) -> Labels:
        """The labels of some rows."""
        return tuple(self.labels[row] for row in np.flatnonzero(chosen))

    def matrix(self) -> sparse.csr_array:
        """The maximum-likelihood matrix, with the frequencies in the unobserved rows."""
        shares = self.counts.astype(np.float64)
        shares.data /= np.repeat(self.visits, np.diff(shares.indptr))
        is_empty = sparse.csr_array(self.is_unobserved[:, None].astype(np.float64))
        stays = sparse.diags_array(1.0 * (self.is_absorbing & (self.visits == 0)))
        return shares + stays + is_empty @ sparse.csr_array(self.frequencies[None])


def count_transitions(
    labels: Labels, codes: Int[np.ndarray, " n"], absorbing: Iterable[Hashable] | Hashable = ()
) -> Tally:
    """The tally of the codes of `encode_labels`, with a warning for unobserved rows."""
    size, is_move = len(labels), (codes[:-1] >= 0) & (codes[1:] >= 0)
    if not is_move.any():
        raise ValueError("Estimating a chain needs at least two labels in a row, but none are.")
    is_absorbing = _absorbing_rows(labels, absorbing)
    origins, ends = codes[:-1][is_move], codes[1:][is_move]
    leaves = is_absorbing[origins] & (origins != ends)
    if leaves.any():
        warn(
            f"{leaves.sum():,} transition(s) leave an absorbing state, such as "
            f"{labels[origins[leaves][0]]!r} to {labels[ends[leaves][0]]!r}, and are not counted."
        )
    moves = (origins[~leaves], ends[~leaves])
    counts = sparse.csr_array((np.ones(len(moves[0]), np.int64), moves), (size, size))
    occurrences = np.bincount(codes[codes >= 0], minlength=size)
    tally = Tally(labels, counts, occurrences / occurrences.sum(), is_absorbing)
    if unobserved := tally.named(tally.is_unobserved):
        warn(
            f"Nothing ever follows {listed(unobserved)}, so {len(unobserved)} of {size} rows are "
            "unobserved. They are filled with the labels' overall frequencies. If a state is never "
            "left, name it in absorbing= or --absorbing."
        )
    return tally


def _absorbing_rows(labels: Labels, absorbing: Iterable[Hashable] | Hashable) -> np.ndarray:
    chosen = () if absorbing is None else tuple(as_members(absorbing))
    if unknown := tuple(label for label in chosen if label not in labels):
        raise ValueError(
            f"The absorbing state {listed(unknown)} is not among the labels, {listed(labels)}."
        )
    return np.array([label in chosen for label in labels])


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
    matrix, known = tally.matrix().toarray(), tally.is_absorbing
    ends[:, known] = matrix[known]
    chain = FiniteChain(matrix, is_estimate=True, labels=tally.labels)
    special = tally.named(tally.is_unobserved), tally.named(known)
    return ChainEstimate(tally.labels, seen.toarray(), chain, ends[0], ends[1], level, *special)
