"""RLS in a basis, in information form: sums of squares only ever grow or fade, so stay definite."""

from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import Parameter, Scalar, Status, flag, matmul
from ..solvers import (
    Basis,
    NormalEquations,
    Samples,
    Space,
    Tile,
    moments_of,
    rows_per_tile,
    scan_tiles,
)
from .online_state import Errors, OnlineState

if TYPE_CHECKING:
    from .rls import RLSModel

# The moments, their rounding and the basis's peaks. A loop carries only these, which change, since
# a gradient stores the carry of every tile.
_Sums = tuple[Array, Array, Array]


def age_weights(
    forgetting: Parameter | None, length: int, size: ArrayLike, dtype: np.dtype
) -> Float[Array, " length"]:
    """forgetting^age for the first `size` of `length` rows, the last of age 0, and then zeros."""
    ages = size - 1 - jnp.arange(length, dtype=jnp.int32)
    if forgetting is None:
        return (ages >= 0).astype(dtype)
    rate = jnp.log(forgetting).astype(dtype)
    return jnp.where(ages >= 0, jnp.exp(rate * jnp.maximum(ages, 0).astype(dtype)), 0)


def rls_status(model: "RLSModel", failed: Array, errors: Errors | None, size: ArrayLike) -> Array:
    """The status of a step, given whether its solution failed."""
    if errors is not None:
        is_real = jnp.arange(len(errors), dtype=jnp.int32) < size
        failed |= (is_real[:, None] & ~jnp.isfinite(errors)).any()
    forgetting = model.learner.forgetting
    is_allowed = (model.penalty > 0) & (forgetting is None or (forgetting > 0) & (forgetting <= 1))
    return flag(flag(Status.OK, failed, Status.ILL_CONDITIONED), ~is_allowed, Status.INVALID_INPUT)


class InformationState(NormalEquations, OnlineState["RLSModel"]):
    """The normal equations of the samples so far, each weighted by its age."""

    def absorb(
        self, model: "RLSModel", samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        penalty, forgetting = model.penalty, model.learner.forgetting

        def learn(carry: _Sums, tile: Tile) -> tuple[_Sums, Array]:
            now, errors = self._with_sums(*carry), tile.y
            basis, features = now.space.observe(model.kernel, tile.x)
            if with_errors and forgetting is None:
                errors = now.one_step(penalty, features * tile.weights[:, None], tile.y)[0]
            elif with_errors:
                errors = now._stepwise_errors(penalty, forgetting, features, tile.y)
            now = now._added(forgetting, features, tile.y, tile.valid.sum(dtype=jnp.int32))
            return (now.moments, now.rounding, basis.peaks), errors

        width, num_rows = self.space.width, len(samples.x)
        length = min(num_rows, max(64, width)) if with_errors else rows_per_tile(num_rows, width)
        carry, errors = scan_tiles(
            learn, (self.moments, self.rounding, self.space.peaks), samples, length
        )
        state = self._with_sums(*carry).solved(penalty)
        failed = ~jnp.isfinite(state.coordinates).all()
        return state, rls_status(model, failed, errors, samples.size), errors

    def _with_sums(self, moments: Array, rounding: Array, peaks: Array) -> Self:
        return type(self)(self.space._replace(peaks=peaks), self.coordinates, moments, rounding)

    def moved_to(self, model: "RLSModel", space: Space) -> Self:
        assert isinstance(space, Basis)  # the samples are gone, so no buffer can hold them

        def project(coordinates: Array) -> Array:
            return self.space.project(model.kernel, coordinates, space)

        gram = project(project(self.gram).T)
        moments = jnp.concatenate([(gram + gram.T) / 2, project(self.right)], axis=1)
        return type(self)(space, project(self.coordinates), moments, jnp.zeros_like(moments))

    def _added(self, forgetting: Parameter | None, features: Array, y: Array, size: Array) -> Self:
        """The system after the first `size` of some samples."""
        change = moments_of(features, y, age_weights(forgetting, len(y), size, y.dtype))
        if forgetting is not None:
            fading = jnp.expm1(jnp.log(forgetting).astype(y.dtype) * size.astype(y.dtype))
            change = change + fading * self.moments
        return self.changed_by(change)

    def _stepwise_errors(
        self, penalty: Scalar, forgetting: Parameter | None, features: Array, y: Array
    ) -> Array:
        """The penalty does not fade with the data, so each step has a system of its own."""

        def step(now: Self, row: tuple[Array, Array]) -> tuple[Self, Array]:
            feature, target = row
            error = target - matmul(feature, now.solved(penalty).coordinates)
            return now._added(forgetting, feature[None], target[None], jnp.int32(1)), error

        return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), self, (features, y))[1]
