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
    warn,
    with_fields,
)
from ..kernels import Kernel, require_domain
from . import equations
from .algebra import product
from .equations import OfStates, StateFunction
from .extent import bumps_for, extent_of
from .features import Features, Periods, Projection, on_circles, ridge_for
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

_SAMPLE_SIZE = 8192
_CHECKED_ROWS = 1024


class TransferModel(Module):
    """What `TransferOperator.fit` returns: (Pf)(x) = E[f(X_{t+lag}) | X_t = x] on some features.

    It keeps the frames, because a committor, a passage time or a value takes another pass over
    them. In those, a set is a function from states of shape (q, d) to q booleans, also for d = 1.

    Attributes:
        lag: The frames between the two states of a pair: as given, or the least of 1, 2, 4, ... at
            which the paths pass the Chapman–Kolmogorov test.
        periods: Pairs of a column and its period.
    """

    lag: int = eqx.field(static=True)
    periods: Periods = eqx.field(static=True)
    _projection: Projection | None
    _features: Features = eqx.field(repr=False)
    _modes: Modes = eqx.field(repr=False)
    _frames: Frames = eqx.field(repr=False)
    # The modes' decay during the second lag, if the lag was chosen.
    _later: Modes | None = eqx.field(repr=False, default=None)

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

        The intervals come from a jackknife over 20 blocks of time. At a lag that `fit` chose, they
        also allow for the bias that a sensor's noise or a fast hidden coordinate leaves.
        """
        size = self._frames.states.shape[-2]
        return timescales_of(self._modes, self._later, self.lag, size, level)

    def at_lag(self, lag: int) -> "TransferModel":
        """The model at another lag, from one pass over the same frames with the same features."""
        if count(lag, "lag") == self.lag:
            return with_fields(self, _later=None)
        frames, size = self._own_frames(), self._modes.right.shape[1]
        require_pairs(frames.num_pairs(lag), lag)
        ridge = 0 if self._projection is None else ridge_for(frames)
        modes = slow_modes(self._features, self._points(frames.states), frames, lag, size, ridge)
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

    def committor(self, source: OfStates, target: OfStates) -> StateFunction:
        """The function x ↦ P(the chain from x is in `target` before it is in `source`)."""
        frames, dtype = self._own_frames(), self._frames.states.dtype
        sets = (
            equations.visited(source, frames, "source"),
            equations.visited(target, frames, "target"),
        )
        equation = equations.first_hitting(*sets, self._span, dtype)
        equations.require_reachable(~equation.is_free, frames, "source or target")

        def bounded(states: Data, values: Data) -> Data:
            lost = equations.members(source, states, "source")[:, None]
            won = equations.members(target, states, "target")[:, None]
            xp = namespace(values, lost, won)
            return xp.where(won, 1, xp.where(lost, 0, xp.clip(values, 0, 1)))

        return self._solved(equation, sets, bounded)

    def passage_time(self, target: OfStates) -> StateFunction:
        """The function x ↦ the mean number of frames until the chain from x is in `target`."""
        frames, dtype = self._own_frames(), self._frames.states.dtype
        stops = equations.visited(target, frames, "target")
        equations.require_reachable(stops, frames, "target")

        def bounded(states: Data, values: Data) -> Data:
            has_arrived = equations.members(target, states, "target")[:, None]
            xp = namespace(values, has_arrived)
            return xp.where(has_arrived, 0, xp.maximum(values, 1))

        equation = equations.until_hitting(stops, self._span, dtype)
        return self._solved(equation, [stops], bounded, is_time=True)

    def value(self, reward: OfStates, discount: ArrayLike) -> StateFunction:
        """The function x ↦ E Σ_{t≥0} discount^t reward(X_t), for the chain from x.

        If the lag was given, a step t is that many frames. If `fit` chose it, a step is one frame.

        Args:
            reward: A function from states of shape (q, d) to q numbers.
            discount: At least 0, and below 1.
        """
        factor, frames = parameter(discount, "discount", at_least=0, below=1), self._own_frames()
        earned = equations.rewards(reward, frames.states)
        center, variance = earned.mean(), earned.var()
        spread = (variance + (variance == 0).astype(variance.dtype)) ** 0.5
        factor = namespace(factor).asarray(factor, earned.dtype)
        least, most = earned.min() / (1 - factor), earned.max() / (1 - factor)

        def as_feature(states: Data) -> Data:  # as the value resembles the reward
            return (equations.rewards(reward, states) - center) / spread

        def bounded(states: Data, later: Data) -> Data:
            later = namespace(later, least).clip(later, least, most)
            return equations.rewards(reward, states)[:, None] + factor * later

        stride = self.lag if self._later is None else 1
        equation = equations.discounting(earned, factor, self._span, stride)
        return self._solved(equation, [earned], bounded, further=[as_feature])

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
        level = confidence_level(level)
        return compare_decays(modes, *self._on_frames(), frames, self.lag, given, level)

    @property
    def _span(self) -> int:
        """The frames that a pair spans in an equation. What is hidden biases a longer one less."""
        return self.lag if self._later is None or self.lag == 1 else 2 * self.lag

    def _on_frames(self) -> tuple[Inexact[np.ndarray, "k n"], Inexact[np.ndarray, "k n"]]:
        """The duals and the eigenfunctions at every frame."""
        modes = jax.device_get(self._modes)
        weights = np.concatenate([modes.left, modes.right], axis=1)
        if modes.gaps.imag.any():
            both = self._combined(weights, self.states)
        else:
            both = self._features.combined(weights[..., 0], self._points(self.states))
        duals, values = np.split(np.array(both.T, np.result_type(both, float), order="C"), 2)
        return duals, values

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

    def _solved(
        self,
        equation: equations.Equation,
        marks: Sequence[Data],
        bounded: Callable[[Data, Data], Data],
        further: Sequence[Callable[[Data], Data]] = (),
        is_time: bool = False,
    ) -> StateFunction:
        """The solution of an equation, on features that also resolve its sets or its reward.

        Args:
            marks: The sets' indicators or the reward, at every frame.
            bounded: From states and smooth values, a row for each, to the function's values.
            further: More features, as functions of the states.
        """
        frames, features = self._own_frames(), self._features
        size = min(_SAMPLE_SIZE, len(frames.states) - 1)
        sample, dtype = frames.rows_of(frames.states, size), frames.states.dtype
        extent = extent_of(*(on_circles(each, self.periods) for each in (frames.states, sample)))

        def whitened(states: Data) -> Data:
            return extent.whitened(on_circles(states, self.periods))

        # Chosen features serve the slow modes alone. Few frames cannot afford more.
        if self._projection is not None and size >= _CHECKED_ROWS:
            marked = frames.rows_of(namespace(marks).stack(marks).T, size).astype(dtype)
            identity = np.eye(len(self._modes.right), dtype=dtype)
            known = features.combined(identity, self._points(sample[:_CHECKED_ROWS]))
            if bumps := bumps_for(marked, whitened(sample), known):
                further = [*further, lambda states: bumps(whitened(states))]

        def points_at(states: Data) -> Data:
            columns = [self._points(states), *(feature(states) for feature in further)]
            return namespace(columns).column_stack(columns) if further else columns[0]

        def at(x: ArrayLike, weights: Data, summarized: Callable[[Data], Data]) -> Data:
            states = self._checked(x)
            values = summarized(features.combined(weights, points_at(states)))
            is_outside = extent.excludes(on_circles(states, self.periods))[:, None]
            values = bounded(
                states, namespace(values, is_outside).where(is_outside, np.nan, values)
            )
            if not is_traced(values) and (number := np.isnan(values[:, 0]).sum()):
                warn(f"{number:,} state(s) lie outside the frames, where the answer is NaN.")
            return values

        points = points_at(frames.states)
        system = equations.system_of(equation, features, points, frames, self._span)
        weights = system.solved(dtype)
        if is_time and not is_traced(weights) and len(free := points[equation.is_free]):
            times = features.combined(weights, free[:: 1 + len(free) // _SAMPLE_SIZE])
            equations.require_passages(times, len(points))
        return StateFunction(at, system, weights, is_time)
