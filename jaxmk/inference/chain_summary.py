"""The limits of an estimated chain, as plain numbers and lists."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .finite_chains import MAX_STATES, MAX_WORK, Interval, chain_limits

_MOST_STATES = 500
_MOST_STEPS = 1000
_QUICK_WORK = 5 * 10**7  # N³ · steps, about a second
_CERTAIN = 10**9  # moves, whose limits enclose a known row to 1e-7


def summarize_limits(
    counts: Sequence[Sequence[int]] | None, absorbing: Sequence[int], level: float, full: bool
) -> dict[str, Any] | None:
    """What `chain_limits` gives in about a second, or with `full` all it can. None if too large.

    `absorbing` are the rows of the states that are known never to be left.
    """
    if counts is None or len(counts) > (MAX_STATES if full else _MOST_STATES):
        return None
    moves, known = np.array(counts), np.array(absorbing, int)
    moves[known, known] = _CERTAIN
    quick, most = (min(_MOST_STEPS, work // len(moves) ** 3) for work in (_QUICK_WORK, MAX_WORK))
    steps = most if full else quick
    limits = chain_limits(moves, failure_probability=1 - level, steps=steps)
    transitions = np.array(limits.transitions)
    transitions[:, known] = np.eye(len(moves))[known]
    time = float(limits.mixing_time)
    return {
        "transitions": _ends(Interval(*transitions)),
        "stationary": _ends(limits.stationary),
        "spectral_gap": _ends(limits.spectral_gap),
        "mixing_time": time if math.isfinite(time) else None,
        "num_steps": int(limits.num_steps),
        "cut_short": int(limits.num_steps) == steps < most,
    }


def _ends(interval: Interval) -> dict[str, Any]:
    return {name: end.tolist() for name, end in interval._asdict().items()}
