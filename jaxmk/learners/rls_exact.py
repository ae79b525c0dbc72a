"""Exact RLS: the inverse Cholesky factor of G + penalty · I, extended a block at a time.

The factor whitens the targets, and its diagonal turns them into the prequential errors.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.arrays import Data
from .._core.linalg import add_to_diagonal, inverse_cholesky, matmul, safe_sqrt
from .._core.parameters import Parameter
from .._core.storable import Storable, with_fields
from ..kernels.base import Kernel, kernel_table
from ..solvers import dense
from ..solvers.basis import Basis
from ..solvers.batches import Batch, Tile, pad_rows, scan_tiles
from ..solvers.normal_equations import NormalEquations, accumulate
from ..solvers.products import apply_kernel

_BLOCK = 256


def age_weights(
    forgetting: Parameter | None, length: int, size: Any, dtype: np.dtype
) -> Float[Array, " length"]:
    """forgetting^age for the first `size` of `length` rows, the last of age 0, and then zeros."""
    ages = size - 1 - jnp.arange(length, dtype=jnp.int32)
    if forgetting is None:
        return (ages >= 0).astype(dtype)
    rate = jnp.log(forgetting).astype(dtype)
    return jnp.where(ages >= 0, jnp.exp(rate * jnp.maximum(ages, 0).astype(dtype)), 0)


class Factorization(Storable):
    """The first `size` samples of a buffer, with their whitening, which is 0 for the other rows.

    With forgetting every weight changes at every step, so the whitening is not kept up.
    """

    centers: Float[Array, "n d"]
    targets: Float[Array, "n m"]
    coefficients: Float[Array, "n m"]
    whitening: Float[Array, "n n"]
    size: Int[Array, ""]

    def sample_weights(self, forgetting: Parameter | None) -> Float[Array, " n"]:
        """The weight of each row."""
        return age_weights(forgetting, len(self.centers), self.size, self.centers.dtype)

    def grown(self, capacity: int) -> "Factorization":
        """The same concrete state in a larger buffer."""
        dense.require_dense_memory(capacity, self.centers.dtype, copies=5)
        extra = (0, capacity - len(self.centers))
        arrays = (
            pad_rows(self.centers, capacity),
            np.pad(np.asarray(self.targets), (extra, (0, 0))),
            np.pad(np.asarray(self.coefficients), (extra, (0, 0))),
            np.pad(np.asarray(self.whitening), extra),
            self.size,
        )
        return Factorization(*jax.device_put(arrays))

    @eqx.filter_jit
    def in_basis(self, learner: Any, basis: Basis) -> NormalEquations:
        """The same problem, not yet solved, in a basis that covers the samples."""
        weights = self.sample_weights(learner.forgetting)
        return accumulate(
            learner.kernel, basis, Batch(self.centers, self.targets, weights, self.size)
        )


def empty_factorization(centers: Float[Data, "n d"], num_outputs: int) -> Factorization:
    """The state before any sample."""
    capacity, dtype = len(centers), centers.dtype
    dense.require_dense_memory(capacity, dtype, copies=5)
    zeros = jnp.zeros((capacity, num_outputs), dtype)
    whitening = jnp.zeros((capacity, capacity), dtype)
    return Factorization(jnp.asarray(centers), zeros, zeros, whitening, jnp.int32(0))


def absorb(
    kernel: Kernel,
    penalty: Float[Array, ""],
    forgetting: Parameter | None,
    state: Factorization,
    batch: Batch,
    with_errors: bool,
    is_first: bool,
) -> tuple[Factorization, Float[Array, "b m"] | None]:
    """The state after a batch that fits, and the prequential errors."""
    old_size = state.size
    new = batch.take(jnp.arange(len(state.centers), dtype=jnp.int32) - old_size)
    is_old = new.rows[:, None] < 0
    centers = jnp.where(is_old, state.centers, new.x)
    targets = jnp.where(is_old, state.targets, new.y * new.weights[:, None])
    state = with_fields(state, centers=centers, targets=targets, size=old_size + batch.size)

    def coefficients_after(size: Int[Array, ""]) -> Float[Array, "n m"]:
        weights = age_weights(forgetting, len(centers), size, centers.dtype)
        return dense.solve_dense(kernel, centers, targets, weights, penalty, False)

    if forgetting is not None:

        def error_of(_: None, row: Tile) -> tuple[None, Array]:
            coefficients = coefficients_after(old_size + row.rows[0])
            return None, row.y - apply_kernel(kernel, row.x, centers, coefficients)

        errors = scan_tiles(error_of, None, batch, 1)[1] if with_errors else None
        return with_fields(state, coefficients=coefficients_after(state.size)), errors

    if is_first:
        whitening = _factorize(kernel, penalty, centers, state.sample_weights(None))
    else:
        whitening = _extend(kernel, penalty, state, batch, old_size)
    whitened = matmul(whitening, targets)
    rows = jnp.minimum(old_size + jnp.arange(len(batch.x), dtype=jnp.int32), state.size - 1)
    errors = whitened[rows] / whitening[rows, rows][:, None]
    coefficients = matmul(whitened.T, whitening).T
    return with_fields(state, coefficients=coefficients, whitening=whitening), errors


def _factorize(kernel: Kernel, penalty: Array, centers: Array, in_use: Array) -> Array:
    matrix = dense.ridge_matrix(kernel, centers, safe_sqrt(in_use), penalty)
    return inverse_cholesky(matrix) * in_use[:, None]


def _extend(
    kernel: Kernel, penalty: Array, state: Factorization, batch: Batch, old_size: Array
) -> Float[Array, "n n"]:
    def add_block(whitening: Array, tile: Tile) -> tuple[Array, Array]:
        mask, rows = tile.weights, old_size + tile.rows
        cross = mask[:, None] * kernel_table(kernel, tile.x, state.centers.T)
        explained = matmul(cross, whitening.T)
        prior = dense.ridge_matrix(kernel, tile.x, mask, jnp.zeros_like(penalty))
        corner = inverse_cholesky(add_to_diagonal(prior - matmul(explained, explained.T), penalty))
        corner = corner * mask[:, None]
        block = (-matmul(matmul(corner, explained), whitening)).at[:, rows].set(corner, mode="drop")
        return whitening.at[rows].set(block, mode="drop"), tile.y

    return scan_tiles(add_block, state.whitening, batch, min(len(batch.x), _BLOCK))[0]
