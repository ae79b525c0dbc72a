"""Exact RLS: the inverse Cholesky factor of G + penalty · I, extended a block at a time.

The factor whitens the targets, and its diagonal turns them into the prequential errors.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core import Scalar, Square, add_to_diagonal, compiled, inverse_cholesky, matmul
from ..kernels import Kernel, kernel_table
from ..solvers import (
    Basis,
    Buffer,
    DenseFactor,
    DenseSolution,
    Samples,
    Space,
    Tile,
    apply_kernel,
    exact_coefficients,
    is_ill_conditioned,
    padded,
    require_dense_memory,
    ridge_matrix,
    scan_tiles,
    take,
    zero_padded,
)
from .online_state import Errors, OnlineState
from .rls_low_rank import InformationState, age_weights, rls_status

if TYPE_CHECKING:
    from .rls import RLSModel

_BLOCK = 256
_FEW = 8


class CholeskyState(DenseSolution, OnlineState["RLSModel"]):
    """The samples so far, with their whitening, which is 0 for the buffer's other rows.

    With forgetting every weight changes at every step, so no whitening is kept. A lean state has
    none either, until its buffer grows.
    """

    space: Buffer
    targets: Float[Array, "n m"]
    whitening: Square | None

    @classmethod
    def empty(cls, space: Buffer, num_outputs: int, with_whitening: bool) -> Self:
        """The state before any sample."""
        require_dense_memory(space.centers, copies=5)
        zeros = jnp.zeros((space.width, num_outputs), space.centers.dtype)
        whitening = jnp.zeros((space.width,) * 2, zeros.dtype) if with_whitening else None
        return cls(space, zeros, zeros[:, 0], zeros, whitening)

    def pieces(self, samples: Samples) -> Iterable[Samples]:
        # One factorisation of everything beats many extensions of it.
        size, capacity = len(samples.x), self.space.width
        if size > _FEW and (self.whitening is None or 8 * size > capacity):
            return [padded(samples, capacity)]
        return super().pieces(samples)

    def absorb(
        self, model: "RLSModel", samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        kernel, penalty, forgetting = model.kernel, model.penalty, model.learner.forgetting
        (centers, size), targets, weights = self._appended(model, samples)
        old_size, whitening, errors = self.space.rank, None, samples.y
        capacity, dtype = len(centers), centers.dtype

        def coefficients_after(size: Int[Array, ""]) -> Float[Array, "n m"]:
            seen = Samples(centers, targets, age_weights(forgetting, capacity, size, dtype), size)
            return DenseFactor(kernel, seen, penalty).coefficients()

        def error_of(_: None, row: Tile) -> tuple[None, Array]:
            coefficients = coefficients_after(old_size + row.rows[0])
            return None, row.y - apply_kernel(kernel, row.x, centers, coefficients)

        if forgetting is not None:
            coefficients = coefficients_after(size)
            errors = scan_tiles(error_of, None, samples, 1)[1] if with_errors else errors
        else:
            if self.whitening is None or len(samples.x) > max(_FEW, capacity - _BLOCK):
                whitening = _whitening(kernel, centers, weights, penalty)
            else:
                whitening = _extend(kernel, penalty, self.whitening, centers, samples, old_size)
            whitened = matmul(whitening, targets)
            rows = jnp.minimum(old_size + jnp.arange(len(samples.x), dtype=jnp.int32), size - 1)
            errors = whitened[rows] / whitening[rows, rows][:, None]
            coefficients = matmul(whitened.T, whitening).T
        kept = None if self.whitening is None else whitening
        state = type(self)(Buffer(centers, size), coefficients, weights, targets, kept)
        failed = is_ill_conditioned(kernel, centers, targets, coefficients)
        status = rls_status(model, failed, errors if with_errors else None, samples.size)
        return state, status, errors

    def absorb_through(
        self, basis: Basis, model: "RLSModel", samples: Samples, with_errors: bool
    ) -> tuple[Self, Int[Array, ""], Errors]:
        system = self._in_basis(model.kernel, basis)
        system, status, errors = system.absorb(model, samples, with_errors)
        space, targets, weights = self._appended(model, samples)
        seen = Samples(space.centers, targets, weights, space.rank)
        coefficients = exact_coefficients(system, model.kernel, seen, model.penalty)
        return type(self)(space, coefficients, weights, targets, None), status, errors

    def lean(self) -> Self:
        return replace(self, whitening=None)

    def _appended(
        self, model: "RLSModel", samples: Samples
    ) -> tuple[Buffer, Float[Array, "n m"], Float[Array, " n"]]:
        """The buffer and the targets with further samples, and the weight of each one's age."""
        centers, old_size = self.space.holding(samples)
        new = take(samples, jnp.arange(len(centers), dtype=jnp.int32) - old_size)
        targets = jnp.where(new.rows[:, None] < 0, self.targets, new.y * new.weights[:, None])
        size = old_size + samples.size
        weights = age_weights(model.learner.forgetting, len(centers), size, centers.dtype)
        return Buffer(centers, size), targets, weights

    def _in_basis(self, kernel: Kernel, basis: Basis) -> InformationState:
        seen = Samples(self.space.centers, self.targets, self.weights, self.space.rank)
        return InformationState.empty(basis, seen.y.shape[1]).with_samples(kernel, seen)

    def moved_to(self, model: "RLSModel", space: Space) -> OnlineState["RLSModel"]:
        if isinstance(space, Basis):
            return self._in_basis(model.kernel, space)
        require_dense_memory(space.centers, copies=5)
        rows = [
            zero_padded(each, space.width)
            for each in (self.coordinates, self.weights, self.targets)
        ]
        extra = (0, space.width - self.space.width)
        whitening = self.whitening
        if whitening is None and model.learner.forgetting is None:
            whitening = _whitening(model.kernel, self.space.centers, self.weights, model.penalty)
        larger = None if whitening is None else np.pad(np.asarray(whitening), extra)
        return CholeskyState(space, *jax.device_put([*rows, larger]))


@compiled
def _whitening(kernel: Kernel, centers: Array, in_use: Array, penalty: Scalar) -> Square:
    return inverse_cholesky(ridge_matrix(kernel, centers, in_use, penalty)) * in_use[:, None]


def _extend(
    kernel: Kernel,
    penalty: Scalar,
    whitening: Square,
    centers: Array,
    samples: Samples,
    old_size: Array,
) -> Square:
    """The whitening with a row for each of the samples, which follow the first `old_size`."""

    def add_block(whitening: Square, tile: Tile) -> tuple[Square, Array]:
        mask, rows = tile.weights, old_size + tile.rows
        explained = matmul(mask[:, None] * kernel_table(kernel, tile.x, centers.T), whitening.T)
        prior = ridge_matrix(kernel, tile.x, mask, jnp.zeros_like(penalty))
        corner = inverse_cholesky(add_to_diagonal(prior - matmul(explained, explained.T), penalty))
        corner = corner * mask[:, None]
        block = (-matmul(matmul(corner, explained), whitening)).at[:, rows].set(corner, mode="drop")
        return whitening.at[rows].set(block, mode="drop"), tile.y

    return scan_tiles(add_block, whitening, samples, min(len(samples.x), _BLOCK))[0]
