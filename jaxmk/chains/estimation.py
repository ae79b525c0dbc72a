"""Finite chains estimated by counting transitions: between labels, or between cells."""

import numbers
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse
from scipy.special import betaincinv

from .._core import (
    Data,
    as_float,
    compiled,
    confidence_level,
    default_float,
    is_traced,
    limited_count,
    namespace,
    require_memory,
    warn,
    warn_of_spellings,
)
from .base import AbstractChain
from .finite.chain import FiniteChain
from .finite.states import Labels, as_labels, as_list, as_members, is_missing, is_sequence, listed
from .simulation import Walker

_MOST_LABELS = 5000
_DRAWS_PER_CELL = 2**14
_MOST_CELLS = 10_000
_LARGEST_ESCAPE = 1e-3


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
    absorbing: tuple[Hashable, ...]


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
    level = confidence_level(level)
    return dense_estimate(count_transitions(*encode_labels(sequences, labels), absorbing), level)


def encode_labels(
    sequences: Iterable[Any], known: Iterable[Hashable] | None = None
) -> tuple[Labels, Int[np.ndarray, " n"]]:
    """The labels, sorted unless `known`, and each item's index among them, with -1 at breaks."""
    runs = _runs(sequences)
    try:
        distinct = set().union(*runs)
    except TypeError:
        raise ValueError("A label must be a number or text, but some are sequences.") from None
    present = [label for label in distinct if not is_missing(label)]
    labels = () if known is None else as_labels(known)
    if (size := max(len(present), len(labels))) > _MOST_LABELS:
        raise ValueError(
            f"There are {size} distinct labels, more than the limit of {_MOST_LABELS}. If they are "
            "measurements, group them into classes first."
        )
    others = tuple(sorted(set(present).difference(labels), key=_sort_key))
    if others and known is not None:
        raise ValueError(
            f"The sequences hold {listed(others)}, which labels does not list. Add each one there, "
            "or replace it with None to leave it out."
        )
    labels += others
    warn_of_spellings(labels)
    index = {label: row for row, label in enumerate(labels)}
    codes = np.array([index.get(item, -1) for run in runs for item in (*run, None)], np.int64)
    if num_missing := np.count_nonzero(codes < 0) - len(runs):
        warn(f"{num_missing} labels are missing; transitions to and from them are not counted.")
    return labels, codes


def _runs(sequences: Iterable[Any]) -> list[list[Any]]:
    """One sequence of labels, or a list or dictionary of them, as a list of lists."""
    if isinstance(sequences, Mapping):
        if not all(map(is_sequence, sequences.values())):
            raise ValueError(
                "A dictionary must hold one sequence of labels under each name. If its values are "
                "the labels of one sequence, pass list(labels.values())."
            )
        return [as_list(run) for run in sequences.values()]
    items = as_list(sequences)
    several = bool(items) and all(map(is_sequence, items))
    return [as_list(item) for item in items] if several else [items]


def _sort_key(label: Any) -> tuple[Any, ...]:
    """Numbers first and by value, then text, within which numbers go by value too."""
    if isinstance(label, numbers.Real):
        return (0, label)
    parts = re.split(r"(\d+)", str(label))
    return (1, [int(part) if place % 2 else part for place, part in enumerate(parts)], str(label))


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


class DiscretizedChain(FiniteChain):
    """A finite chain on the centres of cells, in which any value stands for its cell."""

    _matches_exactly: ClassVar[bool] = False

    def __init__(self, transition_matrix: Data, centers: Data) -> None:
        super().__init__(transition_matrix, centers, is_estimate=True)


def discretize(
    chain: AbstractChain, num_cells: int = 128, interval: tuple[float, float] | None = None
) -> FiniteChain:
    """The chain of the cell that a scalar state is in, marked as an estimate (Ulam's method).

    Each row is the share of 16,384 evenly spread steps from one cell that end in each other cell.
    Rarer moves are missed, and the result has no derivative. Cells blur the state, so a chain that
    never converges in total variation, such as `catalog.Halving`, seems to once it is discretised.

    Args:
        chain: A chain with a scalar state.
        num_cells: The number of cells, of equal width.
        interval: The least and the greatest state; catalog systems know theirs. A step that leaves
            it counts for the nearest cell, with a warning if that is common.

    Examples:
        >>> estimate = mk.chains.discretize(mk.catalog.Bilinear(), 32)
        >>> estimate.is_estimate, round(float(estimate.spectral_gap()), 2)
        (True, 0.7)
    """
    if isinstance(chain, FiniteChain):
        raise ValueError("The chain is finite already, so use it as it is.")
    low, high = _checked_interval(chain._typical_interval() if interval is None else interval)
    size = limited_count(num_cells, "num_cells", _MOST_CELLS, at_least=2)
    require_memory(32 * size**2, f"A chain on {size:,} cells", "Use fewer cells.")
    edges = low + (high - low) * np.linspace(0, 1, size + 1, dtype=default_float())
    matrix, escapes = _cell_transitions(chain, edges, even_points(chain.noise_shape))
    if not is_traced(matrix) and np.isnan(escapes).any():
        raise ValueError("The step gives NaN in the interval. Choose one on which it is defined.")
    estimate = DiscretizedChain(matrix, (edges[:-1] + edges[1:]) / 2)
    if not is_traced(matrix):
        escape = float(np.dot(estimate.stationary_distribution(throw=False), escapes))
        if escape > _LARGEST_ESCAPE:
            warn(f"{escape:.1%} of the steps leave the interval [{low:g}, {high:g}]. Widen it.")
    return estimate


def _checked_interval(interval: Any) -> Float[Data, "2"]:
    if interval is None:
        raise ValueError(
            "discretize needs a scalar state and its range: pass interval=(low, high)."
        )
    ends = as_float(namespace(interval).asarray(interval), "interval", default_float())
    if ends.shape != (2,) or not (is_traced(ends) or -np.inf < ends[0] < ends[1] < np.inf):
        raise ValueError(f"interval must be two finite numbers, low < high, but is {interval}.")
    return ends


def even_points(noise_shape: tuple[int, ...]) -> np.ndarray:
    """Sobol points inside the unit cube: a place in the cell, followed by the noise."""
    from scipy.stats import qmc  # takes most of a second to import

    points = qmc.Sobol(1 + int(np.prod(noise_shape)), scramble=False).random(_DRAWS_PER_CELL)
    return (points + 0.5 / _DRAWS_PER_CELL).astype(default_float())


@compiled
def _cell_transitions(chain: AbstractChain, edges: Array, points: Array) -> tuple[Array, Array]:
    """From each cell, the shares of steps that end in each cell, and outside the interval."""
    size, width = len(edges) - 1, edges[1] - edges[0]
    noise = points[:, 1:].reshape(len(points), *chain.noise_shape)

    def from_cell(left: Array) -> tuple[Array, Array]:
        ends = jax.vmap(Walker(chain).advance)(left + width * points[:, 0], noise)
        cells = jnp.clip(jnp.floor((ends - edges[0]) / width), 0, size - 1).astype(jnp.int32)
        outside = ((ends < edges[0]) | (ends > edges[-1])).astype(edges.dtype)
        row = jnp.bincount(cells, length=size).astype(edges.dtype) / len(points)
        return row, jnp.where(jnp.isnan(ends), jnp.nan, outside).mean()

    return jax.lax.map(from_cell, edges[:-1])
