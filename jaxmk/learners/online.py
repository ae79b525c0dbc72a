"""Learning one sample after another: the public methods of SGD and RLS.

Compiled code keeps the shape of a model's state. Between compiled calls an eager update may change
it: a full buffer doubles, and `Auto` moves from one space to the other.
"""

import abc
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    MAX_SAMPLES,
    Status,
    as_float_beside,
    compiled,
    count,
    first_success,
    has_failed,
    has_missed,
    limited_count,
    namespace,
    read_status,
    require_memory,
    results_are_traced,
    with_fields,
)
from ..solvers import Basis, Samples, Solver, Space, rows_between
from .base import KernelLearner
from .checks import Shapes, check_values, read_samples, training_samples
from .model import Model
from .online_state import Errors, OnlineState, Run, advance, follow, rebase

Step = Callable[["OnlineModel", Samples, bool], tuple[Run, Errors | None]]

_advance = partial(advance, None)


class OnlineLearner(KernelLearner):
    """A learner that takes its samples in order, and whose models can go on learning."""

    _default_capacity: ClassVar[int]
    _model_type: ClassVar[type["OnlineModel"]]

    def fit(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> "OnlineModel":
        """Learn from the samples, in order.

        Args:
            x: Inputs, of shape (n,) or (n, d).
            y: Targets, of shape (n,) or (n, m).
            throw: Whether a failure is an error. Otherwise read `model.status`.
        """
        samples, shapes = training_samples(self.kernel, x, y)
        (model,), _ = self._learn(samples, shapes, [len(samples.x)], with_errors=False)
        return model._reported(throw)[0]

    def prequential_errors(
        self, x: ArrayLike, y: ArrayLike, *, throw: bool = True
    ) -> Float[Array, "n *m"]:
        """y[t] minus the prediction at x[t] from the samples before t, in the shape of y.

        With `throw=False` a failed run gives NaN throughout.
        """
        samples, shapes = training_samples(self.kernel, x, y)
        (model,), errors = self._learn(samples, shapes, [len(samples.x)], with_errors=True)
        _, errors = model._reported(throw, extra=errors)
        errors = namespace(errors, model.status).where(has_failed(model.status), np.nan, errors)
        return jax.device_put(errors.reshape(samples.size, *shapes.target_shape))

    def snapshots(
        self, x: ArrayLike, y: ArrayLike, times: Sequence[int], *, throw: bool = True
    ) -> list["OnlineModel"]:
        """The models after each of the increasing numbers of samples `times`, from one run."""
        samples, shapes = training_samples(self.kernel, x, y)
        stops = [count(time, "Each of times", at_least=0) for time in times]
        if not stops or stops != sorted(stops) or stops[-1] > samples.size:
            raise ValueError(
                f"times must increase, up to the {samples.size} samples at most, but is {stops}."
            )
        models, _ = self._learn(rows_between(samples, 0, max(stops[-1], 1)), shapes, stops, False)
        # Only the last model warns.
        return [
            model._reported(throw, None if model is models[-1] else model)[0] for model in models
        ]

    def init(
        self, x_like: ArrayLike, y_like: ArrayLike, capacity: int | None = None
    ) -> "OnlineModel":
        """A model that has seen nothing, whose shape traced updates keep: a carry for `lax.scan`.

        Args:
            x_like: Inputs of shape (n,) or (n, d), for their dimension and dtype. n may be 0.
            y_like: Targets, likewise.
            capacity: The samples that an exact model has room for: by default 4,096 for SGD and
                1,024 for RLS. A `LowRank` model has room for any number.
        """
        samples, shapes = read_samples(x_like, y_like)
        xp = namespace(samples)
        point = xp.nan_to_num(samples.x[0]) if samples.size else np.zeros(samples.x.shape[1:])
        room = (
            self._default_capacity
            if capacity is None
            else limited_count(capacity, "capacity", MAX_SAMPLES)
        )
        if not self.solver._width:
            row_bytes = samples.x.dtype.itemsize * (samples.x.shape[1] + 2 * samples.y.shape[1])
            require_memory(2 * room * row_bytes, f"A capacity of {room:,}", "Lower it.")
        space = self.solver._empty_space(xp.asarray(point, samples.x.dtype), room)
        return self._model(_empty_run(self, space, samples.y.shape[1]), shapes)

    @abc.abstractmethod
    def _empty_state(self, space: Space, num_outputs: int) -> OnlineState:
        """The state before any sample."""

    def _check_stream(self, model: "OnlineModel", num_further: int) -> None:
        """Warn if so many further samples take a concrete model past what its solver promises."""

    def _model(self, run: Run, shapes: Shapes, is_final: bool = True) -> "OnlineModel":
        status, dtype = run.final_status if is_final else run.status, run.state.coordinates.dtype
        return self._model_type(self, run.state, status, run.num_samples, *shapes, dtype.name)

    def _learn(
        self, samples: Samples, shapes: Shapes, stops: list[int], with_errors: bool
    ) -> tuple[list["OnlineModel"], Errors | None]:
        """The model after each number of samples, and the errors since the last but one."""
        task = self._task(samples, len(samples.x))

        def attempt(plan: Solver) -> tuple[tuple[list[Run], Errors | None], ArrayLike]:
            run = _empty_run(
                self, plan._space_for(task), samples.y.shape[1], plan._is_chosen_at_run_time
            )
            step, runs, errors = partial(advance, plan._shortcut(task)), [], None
            for start, stop in itertools.pairwise([0, *stops]):
                if stop > start:
                    stretch = rows_between(samples, start, stop)
                    model = self._model(run, shapes, is_final=False)
                    learn = (
                        partial(step, model) if task.is_traced else partial(model._in_pieces, step)
                    )
                    run, errors = learn(stretch, with_errors)
                runs.append(run)
            return (runs, errors), has_missed(run.status)

        runs, errors = first_success(self.solver._plans(task), attempt)
        return [self._model(run, shapes) for run in runs], errors


@compiled
def _empty_run(
    learner: OnlineLearner, space: Space, num_outputs: int, is_lean: bool = False
) -> Run:
    state = learner._empty_state(space, num_outputs)
    status = jnp.int32(Status.OK)
    return Run(state.lean() if is_lean else state, status, jnp.zeros((), int), status)


class OnlineModel(Model):
    """A model that can go on learning."""

    learner: OnlineLearner
    _state: OnlineState[Self]

    def update(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> Self:
        """The model after further samples, of shapes (n,) or (n, d) and (n,) or (n, m).

        An eager update makes room as needed. A traced one keeps the model's shape, and reports
        a lack of room in the status.
        """
        run, _ = self._learn(self._checked_samples(x, y), with_errors=False)
        return self._after(run)._reported(throw, self)[0]

    def predict_then_update(
        self, x: ArrayLike, y: ArrayLike, *, throw: bool = True
    ) -> tuple[Float[Array, "n *m"], Self]:
        """The prediction at each x[t] from everything before it, and the updated model."""
        samples = self._checked_samples(x, y)
        run, errors = self._learn(samples, with_errors=True)
        model, errors = self._after(run)._reported(throw, self, errors)
        assert errors is not None
        return jax.device_put((samples.y - errors).reshape(samples.size, *self.target_shape)), model

    def _after(self, run: Run, is_final: bool = True) -> Self:
        status = run.final_status if is_final else run.status
        return with_fields(self, _state=run.state, status=status, num_samples=run.num_samples)

    def _checked_samples(self, x: ArrayLike, y: ArrayLike) -> Samples:
        self._require_usable()
        dtype = self._centers.dtype
        inputs = as_float_beside(x, "x", self._centers, self.rank)
        targets = as_float_beside(y, "y", np.zeros((1, math.prod(self.target_shape)), dtype))
        samples, shapes = read_samples(inputs, targets, dtype)
        expected = Shapes(self.input_shape, self.target_shape)
        for name, got, wanted in zip("xy", shapes, expected, strict=True):
            if math.prod(got) != math.prod(wanted):
                layout = f"(n, {wanted[0]})" if wanted else "(n,)"
                raise ValueError(
                    f"{name} has shape {(samples.size, *got)}, but the model learns from shape "
                    f"{layout}. A single sample needs a leading axis too."
                )
        check_values(self.kernel, samples, x)
        return samples

    def _learn(self, samples: Samples, with_errors: bool) -> tuple[Run, Errors | None]:
        """The run after further samples. If they are concrete, it makes room for them."""
        if not samples.size:
            return Run(self._state, self.status, self.num_samples, self.status), samples.y
        if results_are_traced(self, samples):
            return follow(self, samples, with_errors)
        space, run = self._state.space, None
        if space.has_room(len(samples.x)):
            was_ok = read_status(self.status) == Status.OK
            # New territory is rare, and looking for it first would cost as much as a small update.
            for step in (_advance, follow) if was_ok and space.estimates is None else (follow,):
                run = self._in_pieces(step, samples, with_errors)
                if not was_ok or read_status(run[0].final_status) != Status.RANK_EXHAUSTED:
                    self.learner._check_stream(self, len(samples.x))
                    return run
        task = self.learner._task(samples, int(self.num_samples) + len(samples.x))
        if (larger := self.learner.solver._larger_space(task, space)) is None:
            assert run is not None  # only a basis cannot grow, and a basis always has room
            return run
        old: OnlineState = self._state
        state = rebase(self, larger) if isinstance(larger, Basis) else old.moved_to(self, larger)
        return with_fields(self, _state=state)._in_pieces(_advance, samples, with_errors)

    def _in_pieces(
        self, step: Step, samples: Samples, with_errors: bool
    ) -> tuple[Run, Errors | None]:
        """A compiled step on each piece of concrete samples."""
        run, parts = None, []
        for piece in self._state.pieces(samples):
            run, errors = step(
                self if run is None else self._after(run, is_final=False), piece, with_errors
            )
            if errors is not None:
                parts.append(errors)
        assert run is not None
        return run, np.concatenate(parts)[: samples.size] if with_errors else None
