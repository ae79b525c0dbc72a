"""What `identify` returns: a model with its noise, as a chain that can also run from a record."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core import (
    MAX_SAMPLES,
    Data,
    as_float,
    compiled,
    default_float,
    float64_on_cpu,
    is_traced,
    limited_count,
    namespace,
    printable,
    require_finite,
    require_memory,
    results_are_traced,
)
from ..chains import Chain, ControlledChain, Residuals, in_dtype, open_uniform, raise_where
from ..sampling import checked_path
from .one_step import Window
from .records import Region, delayed, free_runs, in_order, require_even_times
from .state_space import StateSpace

_FILTERED_ROWS = 200  # of the past, from which a hidden state is estimated


class Report(NamedTuple):
    """Root mean squared errors on held-out rows, with a column for each output.

    Attributes:
        model: Of the first step, and then of runs of `steps`.
        linear: The same two rows for the best linear model.
        mean: Of the outputs' mean, which is their standard deviation.
    """

    model: Float[Data, "2 m"]
    linear: Float[Data, "2 m"]
    mean: Float[Data, " m"]
    steps: int


class Labels(NamedTuple):
    """What the record said about its columns. Names are empty for an array.

    Attributes:
        is_flat: Whether the outputs had the shape (T,).
        inputs_vary_freely: Whether the inputs were more than a function of the earlier outputs.
    """

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    is_flat: bool
    delay: int
    inputs_vary_freely: bool


class Law(eqx.Module):
    """A model and its noise, for many states at once. Without inputs, actions have no columns.

    The noise of a `Window` drives it. That of a `StateSpace` is added to a run's outputs, and
    depends on how long the run has been.
    """

    dynamics: Window | StateSpace
    noise: Residuals
    region: Region
    start: Float[Data, " s"]
    report: Report
    labels: Labels = eqx.field(static=True)
    needs_float64: bool = eqx.field(static=True)

    def cast(self, states: Array) -> "Law":
        """The law in the dtype of some states, if they are states and that dtype will do."""
        if states.shape[1:] != self.start.shape:
            raise ValueError(
                f"A state of this chain has shape {self.start.shape}, not {states.shape[1:]}. "
                "chain.state(past) makes one from a record."
            )
        if self.needs_float64 and states.dtype != np.float64:
            raise ValueError(
                "This chain is not accurate in float32, as its outputs lie far from 0 or change "
                "very little. Call jax.config.update('jax_enable_x64', True), and give it "
                "float64 states."
            )
        return in_dtype(self, states.dtype)

    def step(self, states: Array, actions: Array, u: Float[Array, " n"]) -> Array:
        """Draws of the next states."""
        dynamics, width = self.dynamics, len(self.report.mean)
        following = jnp.asarray(dynamics.advance(states, actions))
        if isinstance(dynamics, StateSpace):
            return following
        drawn = self.noise.draw(dynamics.cues(states, actions), following[:, :width], u)
        return following.at[:, :width].set(dynamics.units.possible(drawn))

    def moments(self, states: Array, actions: Array) -> tuple[Array, Float[Array, "n m m"]]:
        """The next states' means, and the covariances of the outputs in them."""
        dynamics, width = self.dynamics, len(self.report.mean)
        following = jnp.asarray(dynamics.advance(states, actions))
        if isinstance(dynamics, StateSpace):
            return following, jnp.zeros((len(states), width, width), states.dtype)
        cues = dynamics.cues(states, actions)
        return following, self.noise.covariance(cues, following[:, :width])

    def __call__(self, x: Array, *action_and_noise: Array) -> Array:
        *action, u = (jnp.asarray(each, x.dtype).reshape(1, -1) for each in action_and_noise)
        states = jnp.asarray(x)[None]
        return self.cast(states).step(states, jnp.hstack([states[:, :0], *action]), u[0])[0]


@compiled
def _state(law: Law, past: Float[Array, "t m"], actions: Float[Array, "t k"]) -> Array:
    law = law.cast(jnp.zeros((1, len(law.start)), past.dtype))
    state = jnp.asarray(law.dynamics.start(past[:, None], actions[:, None]))[0]
    return jnp.where(jnp.isnan(past).all(), jnp.nan, state)


@compiled
def _runs(
    law: Law, state: Array, actions: Float[Array, "steps k"], key: PRNGKeyArray | None, count: int
) -> Float[Array, "count steps m"]:
    """Draws of runs from one state, or with no key, the run without noise."""
    law, width = law.cast(state[None]), len(law.report.mean)
    if key is None:
        return jnp.asarray(free_runs(law.dynamics, state[None], actions[:, None])).swapaxes(0, 1)
    noise = open_uniform(key, (len(actions), count), state.dtype)
    if isinstance(law.dynamics, StateSpace):
        ages = jnp.log(jnp.arange(1, len(actions) + 1, dtype=state.dtype))[:, None, None]
        means = jnp.asarray(free_runs(law.dynamics, state[None], actions[:, None]))
        drawn = jax.vmap(law.noise.draw)(ages, means, noise)
        return jnp.asarray(law.dynamics.units.possible(drawn.swapaxes(0, 1)))

    def advance(states: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        states = law.step(states, jnp.tile(row[0], (count, 1)), row[1])
        return states, states[:, :width]

    return jax.lax.scan(advance, jnp.tile(state, (count, 1)), (actions, noise))[1].swapaxes(0, 1)


class Identified(eqx.Module):
    """What the chains from `mk.identify` share, with inputs or without.

    A state is a vector that begins with the latest row of outputs. On concrete records, `state`,
    `free_run` and `sample_runs` compute on the CPU in float64, and return NumPy arrays. They also
    work under `jit`, `vmap` and `grad`.
    """

    function: eqx.AbstractVar[Law]

    @property
    def lags(self) -> int:
        """The lags of the model's window, or the fewest rows that tell its hidden state."""
        return self.function.dynamics.lags

    @property
    def report(self) -> Report:
        """The errors on held-out rows: of the `model`, the best `linear` one, and the `mean`."""
        return self.function.report

    @property
    def is_estimate(self) -> bool:
        return True

    @property
    def default_start(self) -> Float[Data, " s"]:
        """The state at the end of the records."""
        return self.function.start

    @property
    def _num_outputs(self) -> int:
        return len(self.report.mean)

    def output(self, state: ArrayLike) -> Data:
        """The latest row of outputs in a state, or in each state of a path."""
        states = as_float(state, "state", None if is_traced(state) else np.float64)
        if states.shape[-1:] != self.default_start.shape:
            raise ValueError(f"A state has shape {self.default_start.shape}, not {states.shape}.")
        return states[..., 0] if self.function.labels.is_flat else states[..., : self._num_outputs]

    def state(self, past: ArrayLike, inputs: ArrayLike | None = None) -> Data:
        """The Markov state after the last row of `past`.

        Args:
            past: Outputs, of shape (T,) or (T, m), oldest first.
            inputs: For the same rows. Unless `delay` is 0, the last may be left out.
        """
        with self._precision(past, inputs):
            outputs, actions = self._record(past, inputs, 0)
            return self._checked(self._start(outputs, actions))

    def free_run(
        self, past: ArrayLike, inputs: ArrayLike | None = None, *, steps: int | None = None
    ) -> Data:
        """The outputs after `past` if there were no noise, of shape (steps,) or (steps, m) like it.

        Args:
            past: Outputs, oldest first: at least `lags` rows.
            inputs: For the rows of `past`, and then for the rows to run.
            steps: How many rows to run. With inputs, all of theirs by default.
        """
        return self._run(None, past, inputs, steps, 1)[0]

    def sample_runs(
        self,
        key: PRNGKeyArray,
        past: ArrayLike,
        inputs: ArrayLike | None = None,
        *,
        steps: int | None = None,
        num_paths: int = 1000,
    ) -> Data:
        """Draws from the law of the outputs after `past`, with the sensor's noise too.

        The arguments are those of `free_run`, and the result has a first axis of `num_paths`.
        """
        return self._run(
            key, past, inputs, steps, limited_count(num_paths, "num_paths", MAX_SAMPLES)
        )

    def _precision(self, *arguments: object) -> AbstractContextManager[None]:
        return nullcontext() if results_are_traced(self, arguments) else float64_on_cpu()

    def _run(
        self,
        key: PRNGKeyArray | None,
        past: ArrayLike,
        inputs: ArrayLike | None,
        steps: int | None,
        num_paths: int,
    ) -> Data:
        if steps is not None or inputs is None:
            steps = limited_count(steps, "steps", MAX_SAMPLES, at_least=0)
        with self._precision(key, past, inputs):
            outputs, actions = self._record(past, inputs, steps)
            ahead = actions[len(outputs) :]
            size = 24 * num_paths * len(ahead) * (self._num_outputs + 1)
            require_memory(size, f"{num_paths:,} runs of {len(ahead):,} steps", "Ask for fewer.")
            state = self._start(outputs, actions[: len(outputs)])
            runs = self._checked(_runs(self.function, state, ahead, key, num_paths))
        return runs[:, :, 0] if np.ndim(past) == 1 else runs

    def _record(
        self, past: ArrayLike, inputs: ArrayLike | None, steps: int | None
    ) -> tuple[Float[Data, "t m"], Float[Data, "t+steps k"]]:
        """The outputs, and the action that leads to each of their rows and to each further step."""
        labels, size = self.function.labels, len(self.function.dynamics.units.input_scale)
        if (inputs is None) == (size > 0):
            raise ValueError(f"This chain was learned {'with' if size else 'without'} inputs.")
        require_even_times(past, inputs)
        outputs = _columns(past, labels.outputs, self._num_outputs, "past")
        needed = self.lags + max(labels.delay - 1, 0)
        if len(outputs) < needed:
            raise ValueError(f"past is too short: it has {len(outputs)} rows, and needs {needed}.")
        if inputs is None:
            return outputs, np.zeros((len(outputs) + (steps or 0), 0), outputs.dtype)
        pushes = _columns(inputs, labels.inputs, size, "inputs")
        rows = max(len(pushes), len(outputs) + 1) if steps is None else len(outputs) + steps
        is_short = len(pushes) < rows - min(labels.delay, 1) * (steps is not None)
        if is_short or (steps == 0 and len(pushes) > rows):
            raise ValueError(
                f"inputs has {len(pushes):,} rows, but needs the {len(outputs):,} of past"
                + ("." if steps == 0 else ", and then one for each step to run.")
            )
        return outputs, delayed(pushes, labels.delay, rows)

    def _start(self, outputs: Float[Data, "t m"], actions: Float[Data, "t k"]) -> Array:
        """The state. Gaps pad a short past, so that one compiled program serves all lengths."""
        size = self.lags if isinstance(self.function.dynamics, Window) else _FILTERED_ROWS
        latest = (
            delayed(part[-size:], max(size - len(part), 0), size) for part in (outputs, actions)
        )
        return _state(self.function, *latest)

    def _checked(self, result: Array) -> Data:
        message = (
            f"The last {self.lags} row(s) of past, or the inputs from there on, have a NaN. "
            "Start after the gap."
        )
        values = result if is_traced(result) else np.asarray(result)
        return raise_where(values, ~namespace(values).isfinite(values).all(), message)

    def _moments(self, states: Array, *actions: Array) -> tuple[Array, Array]:
        """The next states' means, and for a filter, the covariance of their first coordinates."""
        law = self.function.cast(states)
        means, covariances = law.moments(states, jnp.hstack([states[:, :0], *actions]))
        if isinstance(law.dynamics, StateSpace):
            return means, jnp.tile(law.dynamics.drift(), (len(states), 1, 1))
        return means, covariances

    def _conditional(self, x: ArrayLike, *a: ArrayLike) -> tuple[Array, Array]:
        """The mean and the variance of each coordinate of the next states, in the shape of x."""
        states = jnp.reshape(as_float(x, "x"), (np.shape(x)[0], -1))
        actions = [jnp.reshape(as_float(each, "a", states.dtype), (len(states), -1)) for each in a]
        law = self.function.cast(states)
        means, covariances = law.moments(states, jnp.hstack([states[:, :0], *actions]))
        diagonals = jnp.diagonal(covariances, axis1=1, axis2=2)
        variances = jnp.zeros_like(means).at[:, : self._num_outputs].set(diagonals)
        return means.reshape(np.shape(x)), variances.reshape(np.shape(x))

    def _as_state(self, value: ArrayLike) -> Data:
        state = as_float(value, "x0").reshape(-1)
        require_finite(state, "x0")
        return state

    def __repr__(self) -> str:
        law, (model, linear, mean, steps) = self.function, self.report
        size, landmarks = len(law.dynamics.units.input_scale), law.dynamics.num_landmarks
        delay = f" and {size} input(s) at delay {law.labels.delay}" if size else ""
        kind = f"linear plus {landmarks} landmarks" if landmarks else "linear"
        form = f"A window of {self.lags} lag(s), {kind}, fitted to one step. Its noise is fed back."
        if isinstance(law.dynamics, StateSpace):
            form = (
                f"A hidden state of order {max(law.dynamics.orders)}, found from {self.lags} "
                f"lag(s) or more, {kind}, fitted to the free run. Its noise is not fed back."
            )
        lines = [f"A chain with {len(mean)} output(s){delay}.", form]
        if is_traced(law):
            return "\n".join(lines)
        names = [printable(name) for name in law.labels.outputs or range(len(mean))]
        header = "held-out error", "one step", "linear", f"{steps} steps", "linear", "mean"
        numbers = np.stack([model[0], linear[0], model[1], linear[1], mean], axis=1)
        rows = [
            (name, *(f"{value:.3g}" for value in row))
            for name, row in zip(names, numbers, strict=True)
        ]
        room = max(map(len, [header[0], *names]))
        lines += [
            first.ljust(room) + "".join(f"{cell:>12}" for cell in rest)
            for first, *rest in [header, *rows]
        ]
        return "\n".join(lines + shortcomings(law))


def shortcomings(law: Law) -> list[str]:
    """A sentence for each output that the model predicts no better than its mean does."""
    row = 1 if len(law.dynamics.units.input_scale) else 0  # without inputs, runs must forget
    names = [repr(name) for name in law.labels.outputs] or range(len(law.report.mean))
    return [
        f"On held-out rows, {'a run of the model' if row else 'the model'} predicts output "
        f"{printable(name)} no better than its mean does."
        for name, error, mean in zip(names, law.report.model[row], law.report.mean, strict=True)
        if error > 0.97 * mean
    ]


def _columns(table: ArrayLike, names: tuple[str, ...], size: int, what: str) -> Float[Data, "t c"]:
    """A record as a matrix with the columns that the chain was learned from."""
    values = checked_path(in_order(table, names, what), what, default_float())
    if (values.shape[1:] or (1,)) != (size,) and values.size:
        raise ValueError(f"{what} must have {size} column(s), but has shape {values.shape}.")
    return values.reshape(len(values), size)


class IdentifiedChain(Identified, Chain):
    """The `Chain` that `mk.identify` learns from records without inputs."""

    function: Law

    def __init__(self, law: Law) -> None:
        Chain.__init__(self, law)

    def conditional_mean(self, x: ArrayLike) -> Array:
        return self._conditional(x)[0]

    def conditional_variance(self, x: ArrayLike) -> Array:
        return self._conditional(x)[1]

    __repr__ = Identified.__repr__


class IdentifiedPlant(Identified, ControlledChain):
    """The `ControlledChain` that `mk.identify` learns from records with inputs.

    Its action is the newest input that the next row depends on: a number, or one for each input.
    """

    function: Law

    def __init__(self, law: Law) -> None:
        size = len(law.dynamics.units.input_scale)
        ControlledChain.__init__(self, law, (size,) * (size > 1))

    def conditional_mean(self, x: ArrayLike, a: ArrayLike) -> Array:
        return self._conditional(x, a)[0]

    def conditional_variance(self, x: ArrayLike, a: ArrayLike) -> Array:
        return self._conditional(x, a)[1]

    __repr__ = Identified.__repr__
