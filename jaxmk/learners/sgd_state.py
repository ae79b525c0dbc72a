"""SGD's state, and its loop over tiles: schedules, the initial function and divergence."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from .._core import Scalar, Status, flag
from ..kernels import Kernel, kernel_peaks
from ..solvers import Basis, Buffer, Samples, Space, Tile, scan_tiles, zero_padded
from .online_state import Errors, OnlineState
from .sgd_exact import InBuffer, ThroughBasis
from .sgd_low_rank import InBasis
from .sgd_steps import Stack, Steps, start_shares

if TYPE_CHECKING:
    from .sgd import SGDModel

Carried = TypeVar("Carried")

# As multiples of the largest target: an error on the way, and the value at the last input.
_LARGEST_ERROR, _LARGEST_VALUE = 1e4, 5


class Progress(NamedTuple):
    """What a run remembers besides its function.

    Attributes:
        start_shares: The multiple of f_0 in the iterate and, if there is one, in the average.
        has_expanded: Whether a step was too large to contract. Until then nothing can diverge.
    """

    kernel_peak: Scalar
    target_peak: Scalar
    start_shares: Float[Array, " k"]
    has_expanded: Bool[Array, ""]

    def has_diverged(self, sizes: Array) -> Bool[Array, ""]:
        """Whether errors or terms of these sizes are far beyond the targets' scale."""
        limit = jnp.where(self.has_expanded, _LARGEST_ERROR * self.target_peak, jnp.inf)
        return ~((sizes <= limit) & jnp.isfinite(sizes)).all()


class Descent(Protocol[Carried]):
    """How the recursion runs in one kind of space, of which a loop carries only what changes."""

    def tile_size(self, num_rows: int) -> int: ...

    def carried(self) -> Carried: ...

    def space_at(self, carried: Carried, /) -> Space: ...

    def descend(
        self, kernel: Kernel, carried: Carried, stack: Stack, steps: Steps, /
    ) -> tuple[Carried, Stack, Float[Array, "b k m"]]: ...

    def largest_term(self, kernel: Kernel, stack: Stack) -> Scalar: ...


Carry = tuple[Carried, Stack, Progress, Int[Array, ""]]


class Iterate(OnlineState["SGDModel"]):
    """SGD's function, without its share of f_0.

    Attributes:
        latest: With Polyak averaging the coordinates are the average's, and these the iterate's.
    """

    latest: Float[Array, "n m"] | None
    progress: Progress

    @classmethod
    def empty(cls, space: Space, num_outputs: int, average: bool) -> Self:
        """The state before any sample."""
        zeros = jnp.zeros((space.width, num_outputs), space.centers.dtype)
        shares = jnp.ones(1 + average, zeros.dtype)
        progress = Progress(zeros[0, 0], zeros[0, 0], shares, jnp.bool(False))
        return cls(space, zeros, zeros if average else None, progress)

    def absorb(
        self, model: "SGDModel", samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        space = self.space
        descent = InBasis(space) if isinstance(space, Basis) else InBuffer(space.holding(samples))
        return self._descend(descent, model, samples)

    def absorb_through(
        self, basis: Basis, model: "SGDModel", samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        assert isinstance(self.space, Buffer)
        start = self.space.project(model.kernel, self._stack(), basis)
        descent = ThroughBasis(InBuffer(self.space.holding(samples)), InBasis(basis), start)
        return self._descend(descent, model, samples)

    def _stack(self) -> Stack:
        return (
            self.coordinates if self.latest is None else jnp.hstack([self.latest, self.coordinates])
        )

    def _descend(
        self, descent: Descent[Carried], model: "SGDModel", samples: Samples
    ) -> tuple[Self, Int[Array, ""], Errors]:
        kernel = model.kernel

        def learn(carry: Carry[Carried], tile: Tile) -> tuple[Carry[Carried], Array]:
            carried, stack, progress, status = carry
            progress, steps, offsets = _steps(model, progress, tile)
            carried, stack, errors = descent.descend(kernel, carried, stack, steps)
            errors = errors[:, -1]
            sizes = jnp.where(tile.valid[:, None], jnp.abs(errors), 0)
            status = flag(status, progress.has_diverged(sizes), Status.DIVERGED)
            is_allowed = (steps.size >= 0).all() & (steps.shrink >= 0).all()
            status = flag(status, ~is_allowed, Status.INVALID_INPUT)
            return (carried, stack, progress, status), errors - offsets

        start = descent.carried(), self._stack(), self.progress, jnp.int32(Status.OK)
        end, errors = scan_tiles(learn, start, samples, descent.tile_size(len(samples.x)))
        carried, stack, progress, status = end
        # Old terms can blow up where no later sample looks.
        status = flag(
            status, progress.has_diverged(descent.largest_term(kernel, stack)), Status.DIVERGED
        )
        latest, coordinates = (None, stack) if self.latest is None else jnp.split(stack, 2, axis=1)
        return type(self)(descent.space_at(carried), coordinates, latest, progress), status, errors

    def final_status(self, model: "SGDModel", last_input: Float[Array, "1 d"]) -> ArrayLike:
        if model.learner.step_size is None:
            return Status.OK
        progress = self.progress
        is_far = (
            jnp.abs(self.values(model.kernel, last_input)) > _LARGEST_VALUE * progress.target_peak
        )
        return flag(Status.OK, progress.has_expanded & is_far.any(), Status.DIVERGED)

    def moved_to(self, model: "SGDModel", space: Space) -> Self:
        def moved(coordinates: Array) -> Array:
            if isinstance(space, Basis):
                return self.space.project(model.kernel, coordinates, space)
            return jax.device_put(zero_padded(self.space.coefficients(coordinates), space.width))

        coordinates, latest = jax.tree.map(moved, (self.coordinates, self.latest))
        return type(self)(space, coordinates, latest, self.progress)


def _steps(model: "SGDModel", progress: Progress, tile: Tile) -> tuple[Progress, Steps, Array]:
    """The tile's steps, and what the initial function adds to its predictions."""
    learner, times = model.learner, model.num_samples + tile.rows.astype(model.num_samples.dtype)
    peaks, diagonal = progress.kernel_peak, kernel_peaks(model.kernel, tile.x)
    if learner.step_size is None:
        peaks = jnp.maximum(peaks, jax.lax.cummax(diagonal))
    size, regularization = learner.schedule(times, peaks)
    size = jnp.where(tile.valid, size, 0)
    shrink = jnp.where(
        tile.valid[:, None], size[:, None] * regularization.reshape(len(size), -1), 0
    )
    blend = tile.weights / (times + 1).astype(size.dtype) if learner.average else None
    steps = Steps(tile.x, tile.y, size, shrink, blend, tile.valid)

    shares, target_peak = progress.start_shares, jnp.abs(tile.y).max()
    offsets = jnp.zeros_like(tile.y)
    if learner.initial_function is not None:
        start = model._start_values(tile.x)
        shares, before = start_shares(shares, steps)
        steps = steps._replace(y=tile.y - before[:, :1] * start)
        offsets = (before[:, -1:] - before[:, :1]) * start
        target_peak = jnp.maximum(target_peak, jnp.abs(start).max())
    target_peak = jnp.maximum(progress.target_peak, jax.lax.stop_gradient(target_peak))
    has_expanded = progress.has_expanded | (shrink + (size * diagonal)[:, None] > 2).any()
    return Progress(peaks.max(), target_peak, shares, has_expanded), steps, offsets
