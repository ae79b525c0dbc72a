"""Learning one sample after another: what SGD and RLS share.

`OnlineModel.update` checks the samples, finds room for them in `_advance_with_room`, and calls
`_advance`, the one compiled step. That hands them to the model's `_absorb`, which is the algorithm
itself: see `sgd/learner.py` and `rls.py`. `OnlineLearner.fit` is `_advance` from an empty model.

Compiled code keeps the shape of a model's state. Between compiled calls an eager update may change
it: a full buffer grows, and `Auto` moves from a buffer to landmarks or back.
"""

import abc
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    MAX_SAMPLES,
    Data,
    Status,
    as_float_beside,
    compiled,
    count,
    first_success,
    flag,
    gathered,
    has_failed,
    has_missed,
    is_traced,
    limited_count,
    namespace,
    only_if,
    read_status,
    require_memory,
    results_are_traced,
    with_fields,
    without_gradient,
)
from ..kernels import require_domain
from ..solvers import (
    Basis,
    Buffer,
    LowRank,
    Nystrom,
    Plan,
    Samples,
    Solution,
    Space,
    basis_of,
    count_outside,
    empty_basis,
    empty_buffer,
    grow,
    guarded_inputs,
    is_exact,
    is_invalid,
    kernel_tolerance,
    pieces,
    pivoting_aim,
    plans,
    require_room,
    rows_between,
    select_spanning,
    skipped_if,
    space,
    take,
)
from .base import (
    KernelLearner,
    Shapes,
    centered,
    check_values,
    intercept_of,
    read_samples,
    training_samples,
)
from .model import Model, fit_and_report

Errors = Float[Data, "n m"]  # prequential errors, which have no rows unless they are wanted


class Run(NamedTuple):
    """The fields of a model that learning changes.

    Attributes:
        status: The worst failure so far that later samples cannot mend.
        final_status: The model's status if it were to stop here.
    """

    state: Solution
    status: Int[Array, ""]
    num_samples: Int[Array, ""]
    final_status: Int[Array, ""]


# A compiled step: a model, samples, and whether prequential errors are wanted.
Step = Callable[["OnlineModel", Samples, bool], tuple[Run, Errors]]


class OnlineLearner(KernelLearner):
    """A learner that takes its samples in order, and whose models can go on learning."""

    _default_capacity: ClassVar[int]
    _model_type: ClassVar[type["OnlineModel"]]
    # Whether a fit on landmarks is a sum over the samples, which devices can share.
    _sums_its_samples: ClassVar[bool] = False

    def fit(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> "OnlineModel":
        """Learn from the samples, in order.

        Args:
            x: Inputs, of shape (n,) or (n, d).
            y: Targets, of shape (n,) or (n, m).
            throw: Whether a failure is an error. Otherwise read `model.status`.
        """
        in_place = self._sums_its_samples and isinstance(self.solver, LowRank | Nystrom)
        samples, shapes = training_samples(self.kernel, x, y, in_place=in_place)
        return fit_and_report(type(self)._fitted, self, samples, shapes, throw)

    def _fitted(self, samples: Samples, shapes: Shapes) -> "OnlineModel":
        """The model of checked samples, whose status nobody has read yet."""
        (model,), _ = self._models_at(samples, shapes, [len(samples.x)], with_errors=False)
        return model

    def prequential_errors(
        self, x: ArrayLike, y: ArrayLike, *, throw: bool = True
    ) -> Float[Array, "n *m"]:
        """y[t] minus the prediction at x[t] from the samples before t, in the shape of y.

        With `center=True` the intercept is the first target, whose own error is then 0. With
        `throw=False` a failed run gives NaN throughout.
        """
        samples, shapes = training_samples(self.kernel, x, y)
        (model,), errors = self._models_at(samples, shapes, [len(samples.x)], with_errors=True)
        status = model._raise_or_warn(throw).status
        errors = namespace(errors, status).where(has_failed(status), np.nan, errors)
        return jax.device_put(errors.reshape(samples.size, *shapes.target_shape))

    def snapshots(
        self, x: ArrayLike, y: ArrayLike, times: Sequence[int], *, throw: bool = True
    ) -> list["OnlineModel"]:
        """The models after each of the increasing numbers of samples `times`, from one run.

        With `center=True` all have the intercept of the first that has seen a sample.
        """
        samples, shapes = training_samples(self.kernel, x, y)
        stops = [count(time, "Each of times", at_least=0) for time in times]
        if not stops or stops != sorted(stops) or stops[-1] > samples.size:
            raise ValueError(
                f"times must increase, up to the {samples.size} samples at most, but is {stops}."
            )
        used = rows_between(samples, 0, max(stops[-1], 1))
        models, _ = self._models_at(used, shapes, stops, with_errors=False)
        # Only the last model warns.
        return [
            model._raise_or_warn(throw, None if model is models[-1] else model) for model in models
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
        xp, dtype, num_outputs = namespace(samples), samples.x.dtype, samples.y.shape[1]
        # Unused centres stand at a sample if there is one, as that is in the kernel's domain.
        point = xp.nan_to_num(samples.x[0]) if samples.size else np.zeros(samples.x.shape[1], dtype)
        room = self._default_capacity if capacity is None else capacity
        room = limited_count(room, "capacity", MAX_SAMPLES)
        if isinstance(self.solver, Nystrom):
            raise ValueError(
                "Nystrom takes its landmarks from the samples, so it cannot start empty. Start "
                "from learner.fit on the first of them."
            )
        if isinstance(self.solver, LowRank):
            start: Space = empty_basis(point, require_room(self.solver.max_rank, dtype))
        else:
            row_bytes = dtype.itemsize * (len(point) + 2 * num_outputs)
            require_memory(2 * room * row_bytes, f"A capacity of {room:,}", "Lower it.")
            start = empty_buffer(point, room)
        run = _empty_run(self, start, num_outputs, False)
        return self._model(run, shapes, np.zeros(num_outputs, dtype) if self.center else None)

    @abc.abstractmethod
    def _empty_state(self, space: Space, num_outputs: int, is_conditional: bool) -> Solution:
        """The state before any sample. That of a conditional plan holds only what all can give."""

    def _model(self, run: Run, shapes: Shapes, intercept: Data | None) -> "OnlineModel":
        """The model of a run that has ended."""
        common = self, run.state, run.final_status, run.num_samples, *shapes
        dtype = run.state.coordinates.dtype.name
        return self._model_type(*common, dtype, intercept=jax.device_put(intercept))

    def _models_at(
        self, samples: Samples, shapes: Shapes, stops: list[int], with_errors: bool
    ) -> tuple[list["OnlineModel"], Errors]:
        """The model after each number of samples, and the errors since the last but one.

        They come from the solver's first plan whose landmarks do not miss.
        """
        # An intercept from later targets would leak them into the earlier models and errors.
        known = 1 if with_errors else next(filter(None, stops), 1)
        intercept = intercept_of(self, samples._replace(size=known))
        samples = centered(samples, intercept)
        task = self._task(samples, len(samples.x))

        def attempt(plan: Plan) -> tuple[tuple[list[Run], Errors], ArrayLike]:
            run = _empty_run(self, space(plan, task), samples.y.shape[1], plan.is_conditional)
            through = basis_of(plan, task) if plan.route == "through_basis" else None
            step: Step = partial(_advance, through)
            learn = step if task.is_traced else partial(_in_pieces, step)
            empty, runs, errors = self._model(run, shapes, intercept), [], samples.y[:0]
            for start, stop in itertools.pairwise([0, *stops]):
                if stop > start:
                    stretch = rows_between(samples, start, stop)
                    run, errors = learn(empty._resumed(run), stretch, with_errors)
                runs.append(run)
            return (runs, errors), has_missed(run.status)

        runs, errors = first_success(plans(self.solver, task), attempt)
        return [self._model(run, shapes, intercept) for run in runs], errors


class OnlineModel(Model):
    """A model that can go on learning."""

    learner: OnlineLearner

    def update(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> Self:
        """The model after further samples, of shapes (n,) or (n, d) and (n,) or (n, m).

        An eager update makes room as needed. A traced one keeps the model's shape, and reports
        a lack of room in the status.
        """
        quick = self._after_one_sample(x, y, with_errors=False)
        return quick[1] if quick else self._updated(self._checked_samples(x, y), throw, False)[0]

    def predict_then_update(
        self, x: ArrayLike, y: ArrayLike, *, throw: bool = True
    ) -> tuple[Float[Array, "n *m"], Self]:
        """The prediction at each x[t] from everything before it, and the updated model."""
        if quick := self._after_one_sample(x, y, with_errors=True):
            return quick
        samples = self._checked_samples(x, y)
        model, errors = self._updated(samples, throw, with_errors=True)
        if throw and is_traced(model.status):
            # Compiled code drops a check on whose result nothing depends.
            errors = jnp.where(has_failed(model.status), jnp.nan, errors)
        return jax.device_put((samples.y - errors).reshape(samples.size, *self.target_shape)), model

    @abc.abstractmethod
    def _absorb(
        self, samples: Samples, with_errors: bool, through: Basis | None
    ) -> tuple[Solution, Int[Array, ""], Errors]:
        """The algorithm: the state after samples that fit, a status, and their errors.

        With `through`, a state in a buffer is computed in that basis, which spans all samples.
        """

    @abc.abstractmethod
    def _moved_to(self, space: Space) -> Solution:
        """The model's state in a larger buffer, or in a basis that spans its centres."""

    def _final_status(self, last_input: Float[Array, "1 d"]) -> ArrayLike:
        """A failure that counts if the run ends here, but that later samples may mend."""
        return Status.OK

    def _pieces(self, samples: Samples) -> Iterable[Samples]:
        """Concrete samples in the parts that `_absorb` takes best."""
        return pieces(samples)

    def _warn_of_growth(self, num_further: int) -> None:
        """Warn if so many further samples take a concrete model past what its solver promises."""

    def _after_one_sample(
        self, x: ArrayLike, y: ArrayLike, with_errors: bool
    ) -> tuple[Array, Self] | None:
        """A stream's usual step in one compiled call: its prediction, and the updated model.

        Checks in Python would take twice as long as the step. So it is None unless this is one
        NumPy sample in the model's dtype, and all went well. The general route finds out why not.
        """
        if not (type(x) is np.ndarray and type(y) is np.ndarray and x.shape[:1] == (1,)):
            return None
        # Landmarks that approximate need a look at each sample, which may lie outside them.
        if self._state.space.estimates or not x.dtype == y.dtype == self._state.coordinates.dtype:
            return None
        prediction, state, status, size = _step_in_place(self, x, y, with_errors)
        if is_traced(status) or read_status(status) != Status.OK:
            return None
        require_domain(self.kernel, x.reshape(1, -1))
        self._warn_of_growth(1)
        return prediction, with_fields(self, _state=state, num_samples=size)

    def _updated(self, samples: Samples, throw: bool, with_errors: bool) -> tuple[Self, Errors]:
        """The model after checked samples, with its status reported, and their errors."""
        model = self
        if self.intercept is not None and samples.size:
            # An empty model takes its intercept from the first targets that it may know.
            first = intercept_of(self.learner, samples._replace(size=1) if with_errors else samples)
            level = namespace(first, self).where(self.num_samples == 0, first, self.intercept)
            model = with_fields(self, intercept=jax.device_put(level))
        run, errors = model._advance_with_room(centered(samples, model.intercept), with_errors)
        model = model._resumed(run._replace(status=run.final_status))
        return model._raise_or_warn(throw, before=self), errors

    def _resumed(self, run: Run) -> Self:
        """The model from which a run goes on."""
        return with_fields(self, _state=run.state, status=run.status, num_samples=run.num_samples)

    def _checked_samples(self, x: ArrayLike, y: ArrayLike) -> Samples:
        """Further samples in the model's dtype, if their shapes and values suit it."""
        self._require_usable()
        dtype = self._centers.dtype
        inputs = as_float_beside(x, "x", self._centers, self.rank)
        targets = as_float_beside(y, "y", np.zeros((1, math.prod(self.target_shape)), dtype))
        samples, shapes = read_samples(*gathered((inputs, targets)), dtype)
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

    def _advance_with_room(self, samples: Samples, with_errors: bool) -> tuple[Run, Errors]:
        """The run after further samples, and their errors if those are wanted.

        Concrete samples get the first of these that serves: the space as it is, new landmarks
        within its width, or a larger space.
        """
        if not samples.size:
            return Run(self._state, self.status, self.num_samples, self.status), samples.y
        if results_are_traced(self, samples):
            return _update_with_new_landmarks(self, samples, with_errors)
        old, size, found = self._state.space, len(samples.x), None
        if isinstance(old, Basis) or int(old.rank) + size <= old.width:  # the samples fit
            was_ok = read_status(self.status) == Status.OK
            # New territory is rare, and looking for it first would cost as much as a small update.
            first = [_advance_in_place] if was_ok and old.estimates is None else []
            for step in [*first, _update_with_new_landmarks]:
                found = run, _ = _in_pieces(step, self, samples, with_errors)
                # A model that was approximate already has nothing to gain from a larger space.
                if not was_ok or read_status(run.final_status) != Status.RANK_EXHAUSTED:
                    self._warn_of_growth(size)
                    return found
        task = self.learner._task(samples, int(self.num_samples) + size)
        if (larger := grow(self.learner.solver, old, task)) is None:
            assert found is not None  # only a basis cannot grow, and a basis always has room
            return found
        state = _in_basis(self, larger) if isinstance(larger, Basis) else self._moved_to(larger)
        return _in_pieces(_advance_in_place, with_fields(self, _state=state), samples, with_errors)


def _in_pieces(
    step: Step, model: OnlineModel, samples: Samples, with_errors: bool
) -> tuple[Run, Errors]:
    """A compiled step on each piece of concrete samples, so that few shapes are compiled."""
    run, parts = None, []
    for piece in model._pieces(samples):
        run, errors = step(model if run is None else model._resumed(run), piece, with_errors)
        parts.append(errors)
    assert run is not None
    return run, np.concatenate(parts)[: samples.size] if with_errors else errors


@compiled
def _empty_run(learner: OnlineLearner, space: Space, num_outputs: int, is_conditional: bool) -> Run:
    """A run that has seen no sample."""
    state, status = learner._empty_state(space, num_outputs, is_conditional), jnp.int32(Status.OK)
    return Run(state, status, jnp.zeros((), int), status)


@compiled
def _advance(
    through: Basis | None, model: OnlineModel, samples: Samples, with_errors: bool
) -> tuple[Run, Errors]:
    """The run after as many of the samples as fit in the model's space, with all checks made.

    `through` is the basis of a traced fit on the route `through_basis`, and is None in an update.
    The work is then done in that basis, or skipped if it misses the tolerance.
    """
    space, seen = model._state.space, model.num_samples
    tolerance = kernel_tolerance(model.learner.solver, samples.x.dtype)
    offered = jnp.asarray(samples.size, seen.dtype)
    taken = jnp.minimum(offered, jnp.iinfo(seen.dtype).max - seen)
    # In a basis the size stays static if it was, which spares the loop a branch.
    if isinstance(space, Buffer):
        taken = jnp.minimum(taken, (space.width - space.rank).astype(seen.dtype))
        fitting = samples._replace(size=taken.astype(jnp.int32))
    else:
        fitting = samples._replace(x=guarded_inputs(samples.x, model.kernel, space, samples.size))
    if through is not None:
        fitting = skipped_if(through.misses(tolerance), fitting)

    state, status, errors = model._absorb(fitting, with_errors, through)

    if through is not None:
        status = jnp.where(through.misses(tolerance), jnp.int32(Status.RANK_EXHAUSTED), status)
    status = jnp.maximum(model.status, status)
    status = flag(status, state.space.misses(tolerance), Status.RANK_EXHAUSTED)
    status = flag(status, taken < offered, Status.CAPACITY_EXCEEDED)
    status = flag(status, is_invalid(model.kernel, samples), Status.INVALID_INPUT)
    last_input = take(samples, jnp.int32(samples.size)[None] - 1).x
    ending = with_fields(model, _state=state)._final_status(last_input)
    final_status = jnp.maximum(status, jnp.int32(ending))
    return Run(state, status, seen + taken, final_status), errors if with_errors else errors[:0]


_advance_in_place: Step = partial(_advance, None)


@compiled
def _step_in_place(
    model: OnlineModel, x: Array, y: Array, with_errors: bool
) -> tuple[Array, Solution, Int[Array, ""], Int[Array, ""]]:
    """`_advance` on one unchecked sample: its prediction, the state, a status and the new count."""
    samples = model._checked_samples(x, y)
    run, errors = _advance(None, model, centered(samples, model.intercept), with_errors)
    lacks_intercept = model.intercept is not None and model.num_samples == 0
    status = flag(run.final_status, lacks_intercept, Status.INVALID_INPUT)
    prediction = jnp.subtract(samples.y[: len(errors)], errors).reshape(-1, *model.target_shape)
    return prediction, run.state, status, run.num_samples


@compiled
def _update_with_new_landmarks(
    model: OnlineModel, samples: Samples, with_errors: bool
) -> tuple[Run, Errors]:
    """`_advance`, on new landmarks if the samples enter new territory and there is room.

    Appending landmarks is unstable on a trend, so all are chosen again and the state is mapped.
    """
    state, old, status = model._state, model._state.space, model.status
    if isinstance(old, Basis):
        kernel, solver = model.kernel, model.learner.solver
        tolerance = kernel_tolerance(solver, samples.x.dtype)
        limit = tolerance if old.estimates is None else old.estimates.coverage_limit
        num_outside = count_outside(*without_gradient((kernel, old, samples, limit)))
        if old.estimates is None:
            aim = pivoting_aim(model.learner._task(samples, 1).method) if is_exact(solver) else None
            choose = partial(select_spanning, kernel, old, samples, tolerance, aim)
            is_needed = (num_outside > 0) & (old.rank < old.width)
            state = only_if(is_needed, lambda: _in_basis(model, choose()), state)
        else:
            # Landmarks that approximate stay as they are. A few samples in the tails are no news.
            status = flag(status, num_outside > samples.size // 100, Status.RANK_EXHAUSTED)
    return _advance(None, with_fields(model, _state=state, status=status), samples, with_errors)


@compiled
def _in_basis(model: OnlineModel, basis: Basis) -> Solution:
    """The model's state in a basis, which inherits the kernel errors that were seen so far."""
    if isinstance(old := model._state.space, Basis):
        basis = basis._replace(peaks=jnp.maximum(old.peaks, basis.peaks))
    return model._moved_to(basis)
