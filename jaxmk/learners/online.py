"""Learning one sample after another: what SGD and RLS share.

A model's state is exact, with a buffer of centres, or lives in a basis of landmarks. Compiled code
keeps that state's shape. Between compiled calls an eager update may change it: a full buffer
doubles, and `Auto` moves from one kind of state to the other.
"""

import abc
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.arrays import as_float_beside, namespace
from .._core.parameters import count
from .._core.status import Status, flag
from .._core.storable import with_fields
from .._core.tracing import compiled, is_traced, results_are_traced
from ..solvers import rank
from ..solvers.basis import Basis, empty_basis
from ..solvers.batches import Batch
from ..solvers.choices import Auto, LowRank
from ..solvers.cover import cover, follow, move_to
from ..solvers.sizes import padded_size, round_up
from .base import Learner, Model
from .samples import Shapes, check_values, is_invalid, read_samples, training_samples

_LEAST_CAPACITY = 256


class OnlineLearner(Learner):
    """A learner that takes its samples in order, and whose models can go on learning."""

    _default_capacity: ClassVar[int]

    def fit(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> "OnlineModel":
        """Learn from the samples, in order.

        Args:
            x: Inputs, of shape (n,) or (n, d).
            y: Targets, of shape (n,) or (n, m).
            throw: Whether a failure is an error. Otherwise read `model.status`.
        """
        batch, shapes = training_samples(self.kernel, x, y)
        model, _ = self._prepared(batch, shapes)._learn_prepared(batch, with_errors=False)
        return model._reported(throw, True, None)[0]

    def prequential_errors(
        self, x: ArrayLike, y: ArrayLike, *, throw: bool = True
    ) -> Float[Array, "n *m"]:
        """y[t] minus the prediction at x[t] from the samples before t, in the shape of y.

        With `throw=False` a failed run gives NaN throughout.
        """
        batch, shapes = training_samples(self.kernel, x, y)
        model, errors = self._prepared(batch, shapes)._learn_prepared(batch, with_errors=True)
        _, errors = model._reported(throw, True, errors)
        failed = model.status > int(Status.RANK_EXHAUSTED)
        errors = namespace(errors, failed).where(failed, np.nan, errors)
        return jax.device_put(errors.reshape(batch.size, *shapes.target_shape))

    def snapshots(
        self, x: ArrayLike, y: ArrayLike, times: Sequence[int], *, throw: bool = True
    ) -> list["OnlineModel"]:
        """The models after each of the increasing numbers of samples `times`, from one run."""
        batch, shapes = training_samples(self.kernel, x, y)
        stops = [count(time, "Each of times", at_least=0) for time in times]
        if not stops or stops != sorted(stops) or stops[-1] > batch.size:
            raise ValueError(
                f"times must increase, up to the {batch.size} samples at most, but is {stops}."
            )
        model, models = self._prepared(batch.part(0, max(stops[-1], 1)), shapes), []
        for start, stop in itertools.pairwise([0, *stops]):
            if stop > start:
                model, _ = model._learn_prepared(batch.part(start, stop), False, is_first=not start)
            models.append(model._reported(throw, stop == stops[-1], None)[0])
        return models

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
        batch, shapes = read_samples(x_like, y_like)
        xp = namespace(batch)
        point = xp.nan_to_num(batch.x[0]) if batch.size else np.zeros(batch.x.shape[1:])
        point = xp.asarray(point, batch.x.dtype)
        room = self._default_capacity if capacity is None else count(capacity, "capacity")
        if isinstance(self.solver, LowRank):
            return self._blank(empty_basis(point, self.solver.max_rank), point, shapes)
        return self._blank(room, point, shapes)

    def _prepared(self, batch: Batch, shapes: Shapes) -> "OnlineModel":
        """A model that has seen nothing, with room or landmarks for all of the batch."""
        solver, point, tolerance = self.solver, batch.x[0], self._tolerance(batch.x.dtype)
        if results_are_traced(self, batch):
            if not isinstance(solver, LowRank):
                return self._blank(round_up(len(batch.x), _LEAST_CAPACITY), point, shapes)
            basis = _cover(self.kernel, empty_basis(point, solver.max_rank), batch, tolerance)
            return self._blank(basis, point, shapes)
        x = np.asarray(batch.x)
        if isinstance(solver, LowRank):
            basis = rank.probe(self.kernel, x, solver.max_rank, tolerance)
            basis = rank.complete(self.kernel, x, basis, solver.max_rank, tolerance)
            return self._blank(basis.resized(solver.max_rank), point, shapes)
        if isinstance(solver, Auto) and (found := self._automatic_basis(x)) is not None:
            return self._blank(rank.with_headroom(found), point, shapes)
        return self._blank(self._first_capacity(len(x)), point, shapes)

    def _first_capacity(self, num_samples: int) -> int:
        return padded_size(num_samples, _LEAST_CAPACITY)

    def _blank(self, room: int | Basis, point: Any, shapes: Shapes) -> "OnlineModel":
        xp, num_outputs = namespace(room, point), math.prod(shapes.target_shape)
        if not isinstance(room, Basis):
            room = xp.broadcast_to(point, (room, len(point)))
        common = {"status": np.int32(Status.OK), "num_samples": np.asarray(0), **shapes._asdict()}
        model = self._blank_model(room, num_outputs, _dtype=point.dtype.name, **common)
        # Leaf by leaf: under vmap, one device_put fails on arrays with different batch axes.
        on_device = jax.tree.map(jax.device_put, with_fields(model, learner=None))
        return with_fields(on_device, learner=self)

    @abc.abstractmethod
    def _blank_model(self, room: Any, num_outputs: int, **common: Any) -> "OnlineModel":
        """A model with nothing learnt, on a `Basis` or on a buffer of centres."""


class OnlineModel(Model):
    """A model that can go on learning.

    Its state offers `grown`, `in_basis` if it is exact, and `rebased` if it has a basis.
    """

    def update(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> Self:
        """The model after further samples, of shapes (n,) or (n, d) and (n,) or (n, m).

        An eager update makes room as needed. A traced one keeps the model's shape, and reports
        a lack of room in the status.
        """
        model, _ = self._learn(self._checked_samples(x, y), with_errors=False)
        return model._reported(throw, self._was_ok(), None)[0]

    def predict_then_update(
        self, x: ArrayLike, y: ArrayLike, *, throw: bool = True
    ) -> tuple[Float[Array, "n *m"], Self]:
        """The prediction at each x[t] from everything before it, and the updated model."""
        batch = self._checked_samples(x, y)
        model, errors = self._learn(batch, with_errors=True)
        model, errors = model._reported(throw, self._was_ok(), errors)
        return jax.device_put((batch.y - errors).reshape(batch.size, *self.target_shape)), model

    @abc.abstractmethod
    def _absorb(self, batch: Batch, with_errors: bool, is_first: bool) -> tuple[Self, Any]:
        """The state and status after the batch, in the same shapes, and the prequential errors."""

    @abc.abstractmethod
    def _outgrown(self, x: Float[np.ndarray, "n d"]) -> Self | None:
        """The model ready for inputs that `Auto`'s landmarks have no room for, if it can be."""

    def _was_ok(self) -> bool:
        return not is_traced(self.status) and int(self.status) == Status.OK

    def _checked_samples(self, x: ArrayLike, y: ArrayLike) -> Batch:
        self._require_usable()
        dtype = self._centers.dtype
        inputs = as_float_beside(x, "x", self._centers, self.rank)
        targets = as_float_beside(y, "y", np.zeros((1, math.prod(self.target_shape)), dtype))
        batch, shapes = read_samples(inputs, targets, dtype)
        expected = Shapes(self.input_shape, self.target_shape)
        for name, got, wanted in zip("xy", shapes, expected, strict=True):
            if math.prod(got) != math.prod(wanted):
                layout = f"(n, {wanted[0]})" if wanted else "(n,)"
                raise ValueError(
                    f"{name} has shape {(batch.size, *got)}, but the model learns from shape "
                    f"{layout}. A single sample needs a leading axis too."
                )
        check_values(self.kernel, batch)
        return batch

    def _learn(self, batch: Batch, with_errors: bool) -> tuple[Self, Any]:
        if not batch.size:
            return self, batch.y
        if results_are_traced(self, batch):
            return self._run(batch, with_errors, is_covered=False, is_first=False)
        x = np.asarray(batch.x)
        if self._basis is None:
            return self._with_room(x)._learn_prepared(batch, with_errors, is_first=False)
        model, errors = self._run(batch, with_errors, is_covered=False, is_first=False)
        is_automatic = isinstance(self.learner.solver, Auto)
        if is_automatic and self._was_ok() and int(model.status) == Status.RANK_EXHAUSTED:
            roomier = self._outgrown(x)
            if roomier is not None:
                return roomier._learn_prepared(batch, with_errors, is_first=False)
        return model, errors

    def _learn_prepared(
        self, batch: Batch, with_errors: bool, is_first: bool = True
    ) -> tuple[Self, Any]:
        return self._run(batch, with_errors, is_covered=True, is_first=is_first)

    def _run(
        self, batch: Batch, with_errors: bool, is_covered: bool, is_first: bool
    ) -> tuple[Self, Any]:
        if results_are_traced(self, batch):
            model, errors = _advance(self, batch, with_errors, is_covered, is_first)
            return with_fields(model, learner=self.learner), errors
        model, parts = self, []
        for piece, is_whole in self._pieces(batch, is_first):
            model, errors = _advance(model, piece, with_errors, is_covered, is_whole)
            model = with_fields(model, learner=self.learner)
            if with_errors:
                parts.append(np.asarray(errors)[: int(piece.size)])
        return model, np.concatenate(parts) if with_errors else None

    def _pieces(self, batch: Batch, is_first: bool) -> Any:
        """Padded parts of a concrete batch, each with whether it is all that the model has seen."""
        return ((piece, False) for piece in batch.pieces())

    def _inputs_with(self, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "k d"]:
        return np.concatenate([np.asarray(self._centers)[: int(self.rank)], x])

    def _with_room(self, x: Float[np.ndarray, "n d"]) -> Self:
        """An exact model ready for further inputs."""
        needed, capacity = int(self.rank) + len(x), len(self._centers)
        if needed <= capacity:
            return self
        if isinstance(self.learner.solver, Auto):
            basis = self.learner._automatic_basis(self._inputs_with(x))
            if basis is not None:
                state = self._state.in_basis(self.learner, rank.with_headroom(basis))
                return with_fields(self, _state=state)
        capacity = padded_size(max(needed, 3 * capacity // 2), _LEAST_CAPACITY)
        return with_fields(self, _state=self._state.grown(capacity))

    def _widened(self, x: Float[np.ndarray, "n d"], max_rank: int) -> Self | None:
        """A low-rank model in a basis that also covers further inputs, if there is one."""
        tolerance = self.learner._tolerance(x.dtype)
        basis = rank.exact_basis(self.kernel, self._inputs_with(x), max_rank, tolerance)
        if basis is None:
            return None
        return with_fields(
            self, _state=_move_to(self.kernel, self._state, rank.with_headroom(basis))
        )


_cover = compiled(cover)
_move_to = compiled(move_to)


@compiled
def _advance(
    model: OnlineModel, batch: Batch, with_errors: bool, is_covered: bool, is_first: bool
) -> tuple[Any, Any]:
    kernel, tolerance = model.kernel, model.learner._tolerance(batch.x.dtype)
    seen, offered = model.num_samples, jnp.asarray(batch.size, model.num_samples.dtype)
    room = jnp.iinfo(seen.dtype).max - seen
    if model._basis is None:
        room = jnp.minimum(room, (len(model._centers) - model.rank).astype(seen.dtype))
    elif not is_covered:
        model = with_fields(model, _state=follow(kernel, model._state, batch, tolerance))
    taken = jnp.minimum(offered, room)
    # The size of a low-rank batch stays static if it was, which spares its loop a branch.
    fitting = (
        batch if model._basis is not None else with_fields(batch, size=taken.astype(jnp.int32))
    )
    model, errors = model._absorb(fitting, with_errors, is_first)

    status = flag(model.status, taken < offered, Status.CAPACITY_EXCEEDED)
    status = flag(status, is_invalid(kernel, batch), Status.INVALID_INPUT)
    if model._basis is not None:
        status = flag(status, model._basis.misses(tolerance), Status.RANK_EXHAUSTED)
    model = with_fields(model, learner=None, status=status, num_samples=seen + taken)
    return model, errors if with_errors else None
