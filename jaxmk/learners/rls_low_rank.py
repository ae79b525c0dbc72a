"""RLS in a basis, in information form: sums of squares only ever grow or fade, so stay definite."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.linalg import add_to_diagonal, inverse_cholesky, matmul
from .._core.parameters import Parameter
from .._core.storable import with_fields
from ..kernels.base import Kernel
from ..solvers.batches import Batch, Tile, scan_tiles
from ..solvers.normal_equations import NormalEquations, moments_of
from ..solvers.sizes import rows_per_tile
from .rls_exact import age_weights


def _added(
    system: NormalEquations, forgetting: Parameter | None, features: Array, y: Array, size: Array
) -> NormalEquations:
    """The system after the first `size` of some samples."""
    change = moments_of(features, y, age_weights(forgetting, len(y), size, y.dtype))
    if forgetting is not None:
        fading = jnp.expm1(jnp.log(forgetting).astype(y.dtype) * size.astype(y.dtype))
        change = change + fading * system.moments
    return system.changed_by(change)


def _block_errors(system: NormalEquations, penalty: Array, features: Array, y: Array) -> Array:
    """Prequential errors: a triangular whitening takes out what earlier rows of the block tell."""
    whitening = inverse_cholesky(add_to_diagonal(system.gram, penalty))
    whitened = matmul(features, whitening.T)
    residuals = y - matmul(whitened, matmul(whitening, system.right))
    within = inverse_cholesky(add_to_diagonal(matmul(whitened, whitened.T), 1))
    return matmul(within, residuals) / jnp.diag(within)[:, None]


def _stepwise_errors(
    system: NormalEquations, penalty: Array, forgetting: Parameter, features: Array, y: Array
) -> Array:
    """The penalty does not fade with the data, so each step has a system of its own."""

    def step(now: NormalEquations, row: tuple[Array, Array]) -> tuple[NormalEquations, Array]:
        feature, target = row
        error = target - matmul(feature, now.solved(penalty).weights)
        return _added(now, forgetting, feature[None], target[None], jnp.int32(1)), error

    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), system, (features, y))[1]


def absorb(
    kernel: Kernel,
    penalty: Float[Array, ""],
    forgetting: Parameter | None,
    system: NormalEquations,
    batch: Batch,
    with_errors: bool,
) -> tuple[NormalEquations, Float[Array, "n m"]]:
    """The solved system after a batch, and the prequential errors if they are wanted."""
    start = system

    def learn(carry: tuple, tile: Tile) -> tuple[tuple, Array]:
        now = restored(carry)
        basis, features = now.basis.observe(kernel, tile.x)
        errors = tile.y
        if with_errors and forgetting is None:
            errors = _block_errors(now, penalty, features * tile.weights[:, None], tile.y)
        elif with_errors and forgetting is not None:
            errors = _stepwise_errors(now, penalty, forgetting, features, tile.y)
        now = _added(now, forgetting, features, tile.y, tile.valid.sum(dtype=jnp.int32))
        return (now.moments, now.rounding, basis.peaks), errors

    def restored(carry: tuple) -> NormalEquations:
        # The loop carries only what changes, since a gradient stores the carry of every tile.
        moments, rounding, peaks = carry
        basis = with_fields(start.basis, peaks=peaks)
        return with_fields(start, basis=basis, moments=moments, rounding=rounding)

    width, num_rows = system.basis.width, len(batch.x)
    length = min(num_rows, max(64, width)) if with_errors else rows_per_tile(num_rows, width)
    carry = system.moments, system.rounding, system.basis.peaks
    carry, errors = scan_tiles(learn, carry, batch, length)
    return restored(carry).solved(penalty), errors
