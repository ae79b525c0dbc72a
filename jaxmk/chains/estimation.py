"""Estimating a finite chain from sequences of labels."""

import numbers
import re
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import betaincinv

from .._core.parameters import parameter
from .finite import FiniteChain

_MOST_LABELS = 5000


@dataclass(frozen=True, eq=False)
class ChainEstimate:
    """A transition matrix estimated from counts. Rows and columns follow `labels`.

    Attributes:
        labels: The distinct labels, sorted; numbers within text sort by value.
        counts: How often each label was followed by each other.
        chain: The maximum-likelihood chain, marked as an estimate. Its states are the labels if
            these are numbers, and otherwise 0..N-1.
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
    """Count the transitions in one sequence of labels, or in a list of sequences. Eager.

    Labels are numbers or text. No transition joins two sequences, or spans a missing label (None
    or NaN). The intervals are those of Clopper and Pearson for each row's number of visits; as
    that number is itself random, their level is approximate.

    Examples:
        >>> estimate = mk.chains.estimate_chain(["dry", "dry", "wet", "dry", "wet"])
        >>> estimate.labels, estimate.counts.tolist()
        (('dry', 'wet'), [[1, 2], [1, 0]])
    """
    return estimate_from_codes(*encode_labels(sequences), level)


def estimate_from_codes(
    labels: tuple[Hashable, ...], codes: np.ndarray, level: float
) -> ChainEstimate:
    level = float(parameter(level, "level", above=0, below=1))
    size = len(labels)
    moves = (codes[:-1] * size + codes[1:])[(codes[:-1] >= 0) & (codes[1:] >= 0)]
    if not len(moves):
        raise ValueError("Estimating a chain needs at least two labels in a row, but none are.")
    counts = np.bincount(moves, minlength=size**2).reshape(size, size)
    visits = counts.sum(axis=1, keepdims=True)
    unobserved = tuple(labels[row] for row in np.flatnonzero(visits == 0))
    if unobserved:
        warnings.warn(
            f"Nothing ever follows {', '.join(map(repr, unobserved[:5]))}, so {len(unobserved)} of "
            f"{size} rows are unobserved. They are filled with the labels' overall frequencies.",
            stacklevel=3,
        )
    weights = np.where(visits > 0, counts, np.bincount(codes[codes >= 0]))
    states = labels if all(isinstance(label, numbers.Real) for label in labels) else None
    chain = FiniteChain(weights / weights.sum(axis=1, keepdims=True), states, is_estimate=True)
    tail, others = (1 - level) / 2, visits - counts
    lower = np.where(counts > 0, betaincinv(np.maximum(counts, 1), others + 1, tail), 0)
    upper = np.where(others > 0, betaincinv(counts + 1, np.maximum(others, 1), 1 - tail), 1)
    return ChainEstimate(labels, counts, chain, lower, upper, level, unobserved)


def encode_labels(sequences: Iterable[Any]) -> tuple[tuple[Hashable, ...], np.ndarray]:
    """The sorted labels, and each item's index among them, with -1 at every break."""
    items = _as_list(sequences)
    several = bool(items) and all(_is_sequence(item) for item in items)
    runs = [_as_list(item) for item in items] if several else [items]
    try:
        distinct = set().union(*runs)
    except TypeError:
        raise ValueError("A label must be a number or text, but some are sequences.") from None
    labels = tuple(sorted((label for label in distinct if not _is_missing(label)), key=_sort_key))
    if len(labels) > _MOST_LABELS:
        raise ValueError(
            f"There are {len(labels)} distinct labels, more than the limit of {_MOST_LABELS}. If "
            "they are measurements, group them into classes first."
        )
    index = {label: row for row, label in enumerate(labels)}
    codes = np.array([index.get(item, -1) for run in runs for item in (*run, None)], np.int64)
    if num_missing := np.count_nonzero(codes < 0) - len(runs):
        warnings.warn(
            f"{num_missing} labels are missing; transitions to and from them are not counted.",
            stacklevel=3,
        )
    return labels, codes


def _as_list(items: Any) -> list[Any]:
    if not isinstance(items, Iterable):
        raise ValueError(f"Expected a sequence of labels, or a list of them, but got {items!r}.")
    return items.tolist() if hasattr(items, "tolist") else list(items)


def _is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA does not even compare to a truth value.
    same = label == label
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _sort_key(label: Any) -> tuple[Any, ...]:
    if isinstance(label, numbers.Real):
        return (0, label)
    parts = re.split(r"(\d+)", str(label))
    return (1, [int(part) if place % 2 else part for place, part in enumerate(parts)], str(label))
