"""A learned transfer operator, and the questions that it answers."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Complex, Float, Inexact

from .._core import (
    Data,
    Module,
    as_float_beside,
    as_rows,
    confidence_level,
    count,
    is_traced,
    namespace,
    parameter,
    require_concrete,
    require_finite,
    require_precision,
)
from ..kernels import Kernel, require_domain
from . import equations
from .algebra import product
from .equations import OfStates
from .features import Features, Periods, Projection, on_circles
from .frames import NUM_BLOCKS, Frames, require_pairs
from .spectrum import (
    ChapmanKolmogorov,
    Modes,
    Timescales,
    compare_decays,
    joined,
    membership_map,
    slow_modes,
    timescales_of,
)

AtStates = Callable[[ArrayLike], Float[Data, " q"]]

_SAMPLE_SIZE = 8192


class TransferModel(Module):
    """What `TransferOperator.fit` returns: (Pf)(x) = E[f(X_{t+lag}) | X_t = x] on some features.

    It keeps the frames, because a committor, a passage time or a value takes another pass over
    them. In those, a set is a function from states of shape (q, d) to q booleans, also for d = 1.

    Attributes:
        lag: The frames between the two states of a pair.
        periods: Pairs of a column and its period.
    """

    lag: int = eqx.field(static=True)
    periods: Periods = eqx.field(static=True)
    _projection: Projection | None
    _features: Features = eqx.field(repr=False)
    _modes: Modes = eqx.field(repr=False)
    _frames: Frames = eqx.field(repr=False)

    @property
    def kernel(self) -> Kernel:
        """The kernel. One that was chosen acts on standardised, and perhaps fewer, coordinates."""
        return self._features.kernel

    @property
    def rank(self) -> Data:
        """How many landmarks are in use."""
        return self._features.basis.rank

    @property
    def states(self) -> Float[Data, "n d"]:
        """The frames that it was fitted to, path after path."""
        return self._own_frames().states

    @property
    def longest_lag(self) -> int:
        """The longest lag that keeps a quarter of the pairs of frames. It is eager."""
        remaining = self._own_frames().remaining
        kept = max(int((remaining >= self.lag).sum()) // 4, NUM_BLOCKS)
        return int(np.partition(remaining, -kept)[-kept])

    @property
    def eigenvalues(self) -> Inexact[Data, " k"]:
        """The `num_modes` of largest modulus after the constant's 1.

        They are complex if any is, and always under a trace.
        """
        return self._real_if_possible(1 - self._modes.gaps)

    def eigenfunctions(self, x: ArrayLike) -> Inexact[Data, "q k"]:
        """The functions f with Pf = λf at the states x, each of variance 1 over the frames."""
        return self._real_if_possible(self._combined(self._modes.right, self._checked(x)))

    def timescales(self, level: float = 0.95) -> Timescales:
        """−lag / ln|λ| in frames, slowest first, with intervals of that level.

        The intervals come from a jackknife over 20 blocks of time. They cover the sampling
        error, and not that of a lag too short for a coordinate that is hidden.
        """
        return timescales_of(self._modes, self.lag, self._frames.states.shape[-2], level)

    def at_lag(self, lag: int) -> "TransferModel":
        """The model at another lag, from one pass over the same frames with the same features."""
        if count(lag, "lag") == self.lag:
            return self
        frames, size = self._own_frames(), self._modes.right.shape[1]
        require_pairs(frames.num_pairs(lag), lag)
        modes = slow_modes(self._features, self._points(frames.states), frames, lag, size)
        return TransferModel(
            int(lag), self.periods, self._projection, self._features, modes, frames
        )

    def metastable_sets(self, x: ArrayLike, num_sets: int) -> Float[Data, "q s"]:
        """How much each state belongs to each set, the most visited set first. Rows sum to 1.

        The memberships are linear in the `num_sets` − 1 slowest eigenfunctions, clipped at 0.
        """
        size = count(num_sets, "num_sets", at_least=2) - 1
        states, gaps = self._checked(x), self._modes.gaps
        num_modes = len(gaps) if is_traced(gaps) else int((gaps != 1).sum())
        if size > num_modes:
            raise ValueError(
                f"{size + 1} sets need {size} modes, but the model has {num_modes}. Fit it with a "
                "larger num_modes, or ask for fewer sets."
            )
        # A complex pair spans the real and the imaginary part of either.
        right = self._modes.right[:, :size]
        weights = namespace(gaps).where(gaps.imag[None, :size] > 0, right[..., 1], right[..., 0])
        matrix = membership_map(self._features.combined(weights, self._sampled_points()))
        matrix = namespace(matrix).asarray(matrix)
        values = self._features.combined(weights, self._points(states))
        shares = product(values, matrix[1:]) + matrix[:1]
        shares = namespace(shares).maximum(shares, 0)
        return shares / shares.sum(axis=1, keepdims=True)

    def committor(self, source: OfStates, target: OfStates) -> AtStates:
        """The function x ↦ P(the chain from x is in `target` before it is in `source`)."""
        frames, dtype = self._own_frames(), self._frames.states.dtype
        sets = (
            equations.visited(source, frames, "source"),
            equations.visited(target, frames, "target"),
        )
        equation = equations.first_hitting(*sets, self.lag, dtype)
        equations.require_reachable(~equation.is_free, frames, "source or target")
        weights = self._solved(equation, self._points(frames.states))

        def committor(x: ArrayLike) -> Data:
            states = self._checked(x)
            values = self._features.combined(weights, self._points(states))[:, 0]
            lost = equations.members(source, states, "source")
            won = equations.members(target, states, "target")
            xp = namespace(values, lost, won)
            return xp.where(won, 1, xp.where(lost, 0, xp.clip(values, 0, 1)))

        return committor

    def passage_time(self, target: OfStates) -> AtStates:
        """The function x ↦ the mean number of frames until the chain from x is in `target`."""
        frames, dtype = self._own_frames(), self._frames.states.dtype
        stops = equations.visited(target, frames, "target")
        equations.require_reachable(stops, frames, "target")
        points = self._points(frames.states)
        weights = self._solved(equations.until_hitting(stops, self.lag, dtype), points)
        if not is_traced(weights, stops) and not stops.all():
            free = points[~stops]
            sample = self._features.combined(weights, free[:: 1 + len(free) // _SAMPLE_SIZE])
            equations.warn_of_few_passages(sample, len(points))

        def passage_time(x: ArrayLike) -> Data:
            states = self._checked(x)
            values = self._features.combined(weights, self._points(states))[:, 0]
            has_arrived = equations.members(target, states, "target")
            xp = namespace(values, has_arrived)
            return xp.where(has_arrived, 0, xp.maximum(values, 1))

        return passage_time

    def value(self, reward: OfStates, discount: ArrayLike) -> AtStates:
        """The function x ↦ E Σ_{t≥0} discount^t reward(X_{t·lag}), for the chain from x.

        Args:
            reward: A function from states of shape (q, d) to q numbers.
            discount: At least 0, and below 1.
        """
        factor, frames = parameter(discount, "discount", at_least=0, below=1), self._own_frames()
        earned = equations.rewards(reward, frames.states)
        center, variance = earned.mean(), earned.var()
        spread = (variance + (variance == 0).astype(variance.dtype)) ** 0.5

        def with_reward(states: Data, earned: Data) -> Data:
            # The reward is a feature too, as the value resembles it.
            columns = [self._points(states), (earned - center) / spread]
            return namespace(columns).column_stack(columns)

        equation = equations.discounting(earned, factor, self.lag)
        weights = self._solved(equation, with_reward(frames.states, earned))

        def value(x: ArrayLike) -> Data:
            states = self._checked(x)
            now = equations.rewards(reward, states)
            later = self._features.combined(weights, with_reward(states, now))[:, 0]
            return now + namespace(factor).asarray(factor, later.dtype) * later

        return value

    def chapman_kolmogorov(
        self, multiples: Sequence[int] = (2, 4, 8), level: float = 0.95
    ) -> ChapmanKolmogorov:
        """The modes' predicted and observed decay at these multiples of the lag. It is eager.

        If they disagree, the states are not Markov at this lag, as when a slow coordinate is
        hidden, and every other result is in doubt. A Markov chain passes with about that level.
        """
        require_concrete("chapman_kolmogorov", self)
        given = [count(each, "Each multiple") for each in np.ravel(multiples).tolist()]
        if not given:
            raise ValueError("multiples is empty. Give some, such as [2, 4, 8].")
        frames, modes = self._own_frames(), jax.device_get(self._modes)
        both = self._combined(np.concatenate([modes.left, modes.right], axis=1), frames.states)
        duals, values = np.split(self._real_if_possible(both), 2, axis=1)
        return compare_decays(
            modes, duals, values, frames, self.lag, given, confidence_level(level)
        )

    def _real_if_possible(self, values: Complex[Data, "*shape"]) -> Data:
        is_real = not is_traced(self._modes) and not self._modes.gaps.imag.any()
        return values.real if is_real else values

    def _own_frames(self) -> Frames:
        require_precision(self._frames.states.dtype)
        if self._frames.states.ndim != 2:
            raise ValueError("This is a batch of models from jax.vmap: call it under jax.vmap too.")
        return Frames(*(namespace(part).asarray(part) for part in self._frames))

    def _checked(self, x: ArrayLike) -> Float[Data, "q d"]:
        known = self._own_frames().states
        states = as_rows(as_float_beside(x, "x", known[:_SAMPLE_SIZE]), "x", known.dtype)
        if states.shape[1] != known.shape[1]:
            raise ValueError(
                f"x has shape {np.shape(x)}, but the model takes states of shape "
                f"(q, {known.shape[1]}), one in each row."
            )
        require_finite(states, "x")
        require_domain(self.kernel, on_circles(states, self.periods))
        return states

    def _points(self, states: Float[Data, "q d"]) -> Float[Data, "q z"]:
        points = on_circles(states, self.periods)
        return points if self._projection is None else self._projection(points)

    def _sampled_points(self) -> Float[Data, "m z"]:
        frames = self._own_frames()
        return self._points(frames.rows_of(frames.states, _SAMPLE_SIZE))

    def _combined(self, weights: Float[Data, "r k 2"], states: Float[Data, "q d"]) -> Data:
        values = self._features.combined(weights.reshape(len(weights), -1), self._points(states))
        return joined(values.reshape(len(states), *weights.shape[1:]))

    def _solved(self, equation: equations.Equation, points: Float[Data, "n z"]) -> Data:
        return equations.solved(equation, self._features, points, self._own_frames(), self.lag)
