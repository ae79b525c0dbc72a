"""Enclosing the powers of a stochastic matrix of which only limits for the entries are known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from .._core import Data, namespace, while_loop

Matrix = Float[Data, "N N"]

_TILE_VALUES = 2**15


class Powers(NamedTuple):
    """Limits for Pᵏ, and what the first k powers imply.

    Attributes:
        steps: k.
        dobrushin_sum: An upper limit for Σ δ(Pʲ) over j ≤ k.
        dependence: An upper limit for that sum over all j.
        is_moving: Whether the last step changed the limits.
    """

    steps: int | Data
    lower: Matrix
    upper: Matrix
    dobrushin_sum: Float[Data, ""]
    mixing_time: Float[Data, ""]
    dependence: Float[Data, ""]
    is_moving: Bool[Data, ""]


def interval_powers(lower: Matrix, upper: Matrix, steps: int) -> Powers:
    """The limits after so many steps, or after fewer if they have stopped moving."""
    xp, size, dtype = namespace(lower), len(lower), lower.dtype
    precision = 4 * size * float(np.finfo(dtype).eps)
    # By columns, so that a sort of the next states moves whole rows.
    room, spare = (upper - lower).T, xp.maximum(1 - lower.sum(axis=1), 0)[None, None]
    floor = lower.T[None]

    def least_means(values: Float[Data, "b N"]) -> Float[Data, "b N"]:
        """For each row of values and each state, their least mean under a law in its limits."""
        order = xp.argsort(values, axis=1)
        # The mass above the lower limits goes to the smallest values first.
        placed = xp.minimum(xp.cumsum(room[order], axis=1), spare)
        rises = xp.diff(xp.take_along_axis(values, order, axis=1), axis=1)
        fixed = (values[:, :, None] * floor).sum(axis=1)
        lowest = values.min(axis=1, keepdims=True) * spare[0]
        return fixed + lowest + (rises[:, :, None] * (spare - placed[:, :-1])).sum(axis=1)

    def advance(last: Powers) -> Powers:
        means = _map_rows(least_means, xp.hstack([last.lower, -last.upper]).T).T
        least, most = xp.maximum(means[:, :size], 0), xp.minimum(-means[:, size:], 1)
        overlap = _map_rows(lambda rows: xp.minimum(rows[:, None], least[None]).sum(2), least).min()
        # 1 − overlap bounds the Dobrushin coefficient. Rounding alone must not prove mixing.
        mixes = overlap > precision
        share = xp.clip(overlap, precision, 1 - precision)
        rounds = xp.ceil(math.log(0.25) / xp.log1p(-share))
        time = xp.asarray(last.steps + 1, dtype) * rounds
        change = xp.maximum(xp.abs(least - last.lower), xp.abs(most - last.upper)).max()
        return Powers(
            last.steps + 1,
            least,
            most,
            last.dobrushin_sum + xp.maximum(1 - overlap, 0),
            xp.minimum(last.mixing_time, xp.where(mixes, time, np.inf)),
            xp.minimum(last.dependence, xp.where(mixes, last.dobrushin_sum / share, np.inf)),
            change > precision,
        )

    identity = xp.eye(size, dtype=dtype)
    one, never = xp.ones((), dtype), xp.full((), np.inf, dtype)
    start = Powers(0, identity, identity, one, never, never, xp.asarray(True))
    return while_loop(lambda last: last.is_moving & (last.steps < steps), advance, start)


def _map_rows(function: Callable[[Data], Data], rows: Float[Data, "k N"]) -> Float[Data, "k N"]:
    """A function that takes N² values of scratch memory for each row, on a few rows at a time."""
    length = max(_TILE_VALUES // rows.shape[1] ** 2, 1)
    if length >= len(rows):
        return function(rows)
    if isinstance(rows, np.ndarray):
        return np.vstack([function(rows[at : at + length]) for at in range(0, len(rows), length)])
    return jax.lax.map(lambda row: function(row[None])[0], rows, batch_size=length)
