"""The state of an online learner, and the compiled steps that advance it without changing shape."""

import abc
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import Data, Status, compiled, flag, only_if, without_gradient
from ..solvers import (
    Basis,
    Buffer,
    Samples,
    Solution,
    Space,
    count_outside,
    cover,
    guarded_inputs,
    is_invalid,
    pieces,
    skipped_if,
    take,
)

if TYPE_CHECKING:
    from .online import OnlineModel

Errors = Float[Data, "n m"]
Owner = TypeVar("Owner", bound="OnlineModel", contravariant=True)


class OnlineState(Solution, Generic[Owner]):
    """A function that can go on learning, in a buffer of samples or a basis of landmarks."""

    @abc.abstractmethod
    def absorb(
        self, model: Owner, samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        """The state after samples that fit, a status, and if wanted the prequential errors."""

    @abc.abstractmethod
    def moved_to(self, model: Owner, space: Space) -> "OnlineState[Owner]":
        """The same state in a larger buffer, or in a basis that covers its centres."""

    def absorb_through(
        self, basis: Basis, model: Owner, samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        """`absorb` for a state in a buffer, computed in a basis that covers all samples."""
        return self.absorb(model, samples, with_errors)

    def final_status(self, model: Owner, last_input: Float[Array, "1 d"]) -> ArrayLike:
        """A failure that counts if the run ends here, but from which later samples may recover."""
        return Status.OK

    def lean(self) -> Self:
        """The state without the parts that only speed up updates, which `absorb_through` lacks."""
        return self

    def pieces(self, samples: Samples) -> Iterable[Samples]:
        """Concrete samples in the parts that `absorb` takes best."""
        return pieces(samples)


class Run(NamedTuple):
    """The fields of a model that learning changes, and its status if it were to stop now."""

    state: OnlineState
    status: Int[Array, ""]
    num_samples: Int[Array, ""]
    final_status: Int[Array, ""]


@compiled
def advance(
    shortcut: Basis | None, model: "OnlineModel", samples: Samples, with_errors: bool
) -> tuple[Run, Errors | None]:
    """The run after as many of the samples as fit, in the space that it has."""
    space, seen = model._state.space, model.num_samples
    offered = jnp.asarray(samples.size, seen.dtype)
    taken, fitting = jnp.minimum(offered, jnp.iinfo(seen.dtype).max - seen), samples
    # In a basis the size stays static if it was, which spares the loop a branch.
    if isinstance(space, Buffer):
        taken = jnp.minimum(taken, (space.width - space.rank).astype(seen.dtype))
        fitting = samples._replace(size=taken.astype(jnp.int32))
    else:
        fitting = samples._replace(x=guarded_inputs(samples.x, model.kernel, space, samples.size))
    tolerance = model.learner.solver._tolerance(samples.x.dtype)
    if shortcut is None:
        state, status, errors = model._state.absorb(model, fitting, with_errors)
    else:
        misses = shortcut.misses(tolerance)
        fitting = skipped_if(misses, fitting)
        state, status, errors = model._state.absorb_through(shortcut, model, fitting, with_errors)
        status = jnp.where(misses, jnp.int32(Status.RANK_EXHAUSTED), status)
    status = flag(
        jnp.maximum(model.status, status), state.space.misses(tolerance), Status.RANK_EXHAUSTED
    )
    status = flag(status, taken < offered, Status.CAPACITY_EXCEEDED)
    status = flag(status, is_invalid(model.kernel, samples), Status.INVALID_INPUT)
    last_input = take(samples, jnp.int32(samples.size)[None] - 1).x
    final_status = jnp.maximum(status, jnp.int32(state.final_status(model, last_input)))
    return Run(state, status, seen + taken, final_status), errors if with_errors else None


@compiled
def follow(model: "OnlineModel", samples: Samples, with_errors: bool) -> tuple[Run, Errors | None]:
    """`advance`, on new landmarks if the samples enter new territory and there is room.

    Appending landmarks would be unstable, so all are chosen again and the state is mapped.
    """
    state, old, status = model._state, model._state.space, model.status
    if isinstance(old, Basis):
        kernel, tolerance = model.kernel, model.learner.solver._tolerance(samples.x.dtype)
        reach = tolerance if old.estimates is None else old.estimates.reach
        num_outside = count_outside(*without_gradient((kernel, old, samples, reach)))
        if old.estimates is None:
            aim = model.learner.solver._aim(model.learner._task(samples, 1).method)
            needed = (num_outside > 0) & (old.rank < old.width)
            state = only_if(
                needed, lambda: rebase(model, cover(kernel, old, samples, tolerance, aim)), state
            )
        else:
            # Landmarks that approximate stay as they are. A few samples in the tails are no news.
            status = flag(status, num_outside > samples.size // 100, Status.RANK_EXHAUSTED)
    return advance(None, replace(model, _state=state, status=status), samples, with_errors)


@compiled
def rebase(model: "OnlineModel", basis: Basis) -> OnlineState:
    """The model's state in a basis, which inherits the kernel errors that were seen so far."""
    if isinstance(old := model._state.space, Basis):
        basis = basis._replace(peaks=jnp.maximum(old.peaks, basis.peaks))
    return model._state.moved_to(model, basis)
