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
from scipy.special import betaincinv, chdtrc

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
_NUM_CLASSES = 33  # in a test of memory: the commonest labels, and the rest together
_NUM_BLOCKS = 20
_FALSE_ALARM = 1e-3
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
        has_memory: Whether the next label also depends on the one before the last, or on the
            time. `chain` then gives how often one label follows another, with intervals that
            allow for the dependence, but not the law of more than one step.
    """

    labels: tuple[Hashable, ...]
    counts: Int[np.ndarray, "N N"]
    chain: FiniteChain
    lower: Float[np.ndarray, "N N"]
    upper: Float[np.ndarray, "N N"]
    level: float
    unobserved: tuple[Hashable, ...]
    absorbing: tuple[Hashable, ...]
    has_memory: bool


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
            usually end. Any moves out of them are not counted, with a warning. A label at
            which several records end, and which nothing follows, is an error unless it is here.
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
    """The transitions that occur, each with its count, and how often each label does.

    Attributes:
        dispersion: How many times the binomial variance the counts have.
    """

    labels: Labels
    counts: sparse.csr_array
    frequencies: Float[np.ndarray, " N"]
    is_absorbing: Bool[np.ndarray, " N"]
    has_memory: bool
    dispersion: float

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

    def intervals(
        self, counts: Int[np.ndarray, " k"], rows: Int[np.ndarray, " k"], level: float
    ) -> Float[np.ndarray, "2 k"]:
        """The ends of Clopper and Pearson's interval for transitions with these counts."""
        hits, others = counts / self.dispersion, (self.visits[rows] - counts) / self.dispersion
        lower = np.where(hits > 0, betaincinv(hits, others + 1, (1 - level) / 2), 0)
        upper = np.where(others > 0, betaincinv(hits + 1, others, (1 + level) / 2), 1)
        return np.stack([lower, upper])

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
    memory = _memory(codes, occurrences, is_absorbing)
    tally = Tally(labels, counts, occurrences / occurrences.sum(), is_absorbing, *memory)
    # A rare label may come only at the ends of sequences by chance.
    num_as_rare = np.searchsorted(np.sort(occurrences[occurrences > 0]), occurrences, "right")
    by_chance = num_as_rare * (1 - len(origins) / occurrences.sum()) ** occurrences
    if final := tally.named(tally.is_unobserved & (occurrences > 1) & (by_chance < 0.1)):
        raise ValueError(
            f"Records end at {listed(final)}, and nothing ever follows. If such a state is never "
            "left, name it in absorbing= or --absorbing. If it only marks the end of the "
            "observations, make it a missing label."
        )
    if unobserved := tally.named(tally.is_unobserved):
        warn(
            f"Nothing ever follows {listed(unobserved)}, so {len(unobserved)} of {size} rows are "
            "unobserved. They are filled with the labels' overall frequencies. If a state is never "
            "left, name it in absorbing= or --absorbing."
        )
    if tally.has_memory:
        warn(
            "The labels are not a Markov chain: the next one also depends on earlier ones, or on "
            "the time. The estimate gives how often one follows another, and does not extend to "
            "more steps. Let each label hold more of the past, such as the last two states."
        )
    return tally


def _memory(
    codes: Int[np.ndarray, " n"], occurrences: np.ndarray, is_absorbing: np.ndarray
) -> tuple[bool, float]:
    """Whether labels fail a test of the Markov property, and their counts' dispersion.

    The tests are Anderson and Goodman's (1957): of first against second order, and of the same
    probabilities in each block of time.
    """
    ranks = np.argsort(np.argsort(-occurrences, kind="stable")).clip(max=_NUM_CLASSES - 1)
    classes = np.append(ranks, -1)[codes]
    # Merged labels need not be Markov, so they are no origin.
    is_origin = np.append((ranks < _NUM_CLASSES - 1) & ~is_absorbing, False)[codes]
    times = np.flatnonzero(is_origin[:-1] & (codes[1:] >= 0))
    later = times[classes[times - 1] >= 0]
    blocks = np.arange(len(times)) * _NUM_BLOCKS // max(len(times), 1)
    by_past = _chi_square(classes[later], classes[later - 1], classes[later + 1])
    by_block = _chi_square(classes[times], blocks, classes[times + 1])
    if min(chdtrc(*by_past), chdtrc(*by_block)) > _FALSE_ALARM:
        return False, 1.0
    # A mild change over time, such as a season, only widens the intervals. The dispersion is
    # itself an estimate, for which a fifth more allows.
    dispersion = by_block[1] / by_block[0]
    return bool(chdtrc(*by_past) <= _FALSE_ALARM or dispersion > 2), max(1.2 * dispersion, 1)


def _chi_square(origins: np.ndarray, contexts: np.ndarray, ends: np.ndarray) -> tuple[float, float]:
    """The degrees of freedom and Pearson's χ², for ends that depend on their origins alone.

    Cells that expect under 5 counts weigh less, so that sparse tables raise no false alarm.
    """
    cells = (origins * _NUM_CLASSES + contexts) * _NUM_CLASSES + ends
    table = np.bincount(cells, minlength=_NUM_CLASSES**3).reshape((_NUM_CLASSES,) * 3)
    visits = table.sum(axis=(1, 2), keepdims=True).clip(2)
    rows, columns = (table.sum(axis=axis, keepdims=True) / visits for axis in (2, 1))
    expected = visits * rows * columns
    variances = expected * (1 - rows) * (1 - columns) * visits / (visits - 1)
    weights = 1 / expected.clip(5)
    return max(np.sum(weights * variances), 1), np.sum(weights * (table - expected) ** 2)


def _absorbing_rows(labels: Labels, absorbing: Iterable[Hashable] | Hashable) -> np.ndarray:
    chosen = () if absorbing is None else tuple(as_members(absorbing))
    if unknown := tuple(label for label in chosen if label not in labels):
        raise ValueError(
            f"The absorbing state {listed(unknown)} is not among the labels, {listed(labels)}."
        )
    return np.array([label in chosen for label in labels])


def dense_estimate(tally: Tally, level: float) -> ChainEstimate:
    """The estimate with an entry for every pair of labels."""
    seen, size = tally.counts.tocoo(), len(tally.labels)
    # The transitions that never occur share one interval in each row.
    ends = np.repeat(
        tally.intervals(np.zeros(size, int), np.arange(size), level)[..., None], size, 2
    )
    ends[:, seen.row, seen.col] = tally.intervals(seen.data, seen.row, level)
    matrix, known = tally.matrix().toarray(), tally.is_absorbing
    ends[:, known] = matrix[known]
    chain = FiniteChain(matrix, is_estimate=True, labels=tally.labels)
    special = tally.named(tally.is_unobserved), tally.named(known), tally.has_memory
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
