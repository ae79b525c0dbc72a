"""Models with a hidden state, for noise in the sensor, and the filter that finds that state."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from .._core import Data
from .expansion import Extended, library_of, product
from .records import Units, delayed, scan

Belief = tuple[Float[Data, "n order"], Float[Data, "n order order"]]


class Member(NamedTuple):
    """One fitted system in standardised units: z′ = transition(z, a), with y read from z′.

    With direct feedthrough, y = readout(z, a) instead.

    Attributes:
        mean: Of the hidden state in the record. With `covariance`, it is the filter's prior.
        drift: The variance that the filter adds at each step for the model's own error, as a share
            of that covariance.
        sensor: The variance of the white noise in each output.
    """

    transition: Extended
    readout: Extended
    mean: Float[Data, " order"]
    covariance: Float[Data, "order order"]
    drift: Float[Data, ""]
    sensor: Float[Data, " m"]

    @property
    def _has_feedthrough(self) -> bool:
        return len(self.readout.lower) > len(self.mean)

    def advance(self, hidden: Data, actions: Data) -> tuple[Data, Data]:
        """The next hidden states, and the outputs."""
        points = library_of(hidden).concatenate([hidden, actions], axis=1)
        following = self.transition(points)
        return following, self.readout(points if self._has_feedthrough else following)

    def _moved(self, belief: Belief, actions: Data) -> Belief:
        """The belief after a step. An unknown action makes it the prior again."""
        (hidden, spread), xp = belief, library_of(actions)
        is_known = ~xp.isnan(actions).any(axis=1, keepdims=True)
        points = xp.concatenate([hidden, xp.where(is_known, actions, 0)], axis=1)
        slopes = self.transition.jacobian(points, len(self.mean))
        spread = product(product(slopes, spread), slopes.mT) + self.drift * self.covariance[None]
        # Never to know less than the prior keeps the numbers finite where the slopes are steep.
        total = xp.trace(spread, axis1=1, axis2=2)[:, None, None]
        spread = spread / xp.maximum(total / (10 * xp.trace(self.covariance)), 1)
        return (
            xp.where(is_known, self.transition(points), self.mean[None]),
            xp.where(is_known[:, :, None], spread, self.covariance[None]),
        )

    def _corrected(self, belief: Belief, outputs: Data, actions: Data) -> tuple[Belief, Data]:
        """The belief given a row of outputs, one at a time in Joseph's form, and their estimate."""
        (hidden, spread), xp = belief, library_of(outputs)
        direct = xp.nan_to_num(actions) if self._has_feedthrough else actions[:, :0]
        points, order = xp.concatenate([hidden, direct], axis=1), len(self.mean)
        errors, slopes = outputs - self.readout(points), self.readout.jacobian(points, order)
        is_seen = ~xp.isnan(errors)
        errors, slopes = xp.where(is_seen, errors, 0), xp.where(is_seen[:, :, None], slopes, 0)
        shift = xp.zeros_like(hidden)[:, :, None]
        for column, noise in enumerate(xp.maximum(self.sensor, 100 * xp.finfo(hidden.dtype).eps)):
            row = slopes[:, column, None]
            cross = product(spread, row.mT)
            gain = cross / (xp.abs(product(row, cross)) + noise)
            shift = shift + gain * (errors[:, column, None, None] - product(row, shift))
            kept = xp.eye(order, dtype=hidden.dtype)[None] - gain * row
            spread = product(product(kept, spread), kept.mT) + noise * gain * gain.mT
        hidden = hidden + shift[:, :, 0]
        return (hidden, spread), self.readout(xp.concatenate([hidden, direct], axis=1))

    def filtered(self, past: Float[Data, "t n m"], actions: Float[Data, "t n k"]) -> Data:
        """The outputs and the hidden state after the last row, by the extended Kalman filter."""
        xp, count = library_of(past), past.shape[1]

        def step(belief: Belief, row: tuple[Data, Data]) -> tuple[Belief, Data]:
            if self._has_feedthrough:
                belief, outputs = self._corrected(belief, *row)
                belief = self._moved(belief, row[1])
            else:
                belief, outputs = self._corrected(self._moved(belief, row[1]), *row)
            return belief, xp.concatenate([outputs, belief[0]], axis=1)

        prior = xp.tile(self.mean, (count, 1)), xp.tile(self.covariance, (count, 1, 1))
        return scan(step, prior, (past, actions))[-1]


def _keeping_gaps(function: Callable[[Data], Data], values: Data) -> Data:
    """`function(values)` entry by entry, with no NaN from a gap in the derivatives."""
    xp = library_of(values)
    return xp.where(xp.isnan(values), np.nan, function(xp.nan_to_num(values)))


class StateSpace(eqx.Module):
    """Members that run side by side. Their outputs are the mean of the middle half.

    A state holds the latest outputs, each member's hidden state, and the actions that have yet to
    take effect, newest first.

    Attributes:
        dead_times: For each input, the steps beyond the delay before it has any effect.
        lags: The fewest rows from which the state may be estimated.
    """

    units: Units
    members: tuple[Member, ...]
    dead_times: tuple[int, ...] = eqx.field(static=True)
    lags: int = eqx.field(static=True)

    @property
    def num_landmarks(self) -> int:
        parts = [part for member in self.members for part in (member.transition, member.readout)]
        return sum(len(part.expansion.weights) for part in parts)

    @property
    def orders(self) -> list[int]:
        """The size of each member's hidden state."""
        return [len(member.mean) for member in self.members]

    def drift(self) -> Float[Array, "s s"]:
        """The covariance that a filter adds to the outputs and hidden states at each step."""
        outputs = self.members[0].drift * jnp.diag(self.units.output_scale**2)
        return block_diag(outputs, *(member.drift * member.covariance for member in self.members))

    def _joined(self, outputs: list[Data], hidden: list[Data], pending: Data) -> Data:
        xp, units = library_of(pending), self.units
        each, dropped = xp.stack(outputs), (len(outputs) + 1) // 4
        middle = xp.sort(each, axis=0)[dropped:-dropped] if dropped else each
        latest = units.output_center[None] + units.output_scale[None] * middle.mean(axis=0)
        return xp.concatenate([units.possible(latest), *hidden, pending], axis=1)

    def start(self, past: Float[Data, "t n m"], actions: Float[Data, "t n k"]) -> Data:
        xp, units, (length, count, width) = library_of(past), self.units, past.shape
        outputs = _keeping_gaps(units.standard_outputs, past.reshape(-1, width)).reshape(past.shape)
        columns = [delayed(actions[:, :, j, None], dead) for j, dead in enumerate(self.dead_times)]
        acting = xp.concatenate([actions[:, :, :0], *columns], axis=2)
        acting = _keeping_gaps(units.standard_actions, acting.reshape(length * count, len(columns)))
        found = [member.filtered(outputs, acting.reshape(actions.shape)) for member in self.members]
        pending = actions[::-1][: max(self.dead_times, default=0)].swapaxes(0, 1)
        pending = pending.reshape(count, pending.shape[1] * len(columns))
        return self._joined([f[:, :width] for f in found], [f[:, width:] for f in found], pending)

    def advance(self, states: Float[Data, "n s"], actions: Float[Data, "n k"]) -> Data:
        size, ends = actions.shape[1], np.cumsum([len(self.units.output_scale), *self.orders])
        queue = library_of(states).concatenate([actions, states[:, ends[-1] :]], axis=1)
        places = np.array(self.dead_times, int) * size + np.arange(size)
        acting = self.units.standard_actions(queue[:, places])
        moved = [
            member.advance(states[:, first:last], acting)
            for member, first, last in zip(self.members, ends, ends[1:], strict=False)
        ]
        hidden, outputs = map(list, zip(*moved, strict=True))
        return self._joined(outputs, hidden, queue[:, : queue.shape[1] - size])
