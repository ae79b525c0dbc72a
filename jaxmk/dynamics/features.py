"""The functions in whose span the operator is learned."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import (
    Data,
    compiled,
    is_traced,
    matmul,
    without_gradient,
)
from ..kernels import Kernel, kernel_table
from ..solvers import (
    Basis,
    exponential_clocks,
    map_pieces,
    map_rows,
    pivot,
)
from .frames import Frames

_POOL_PER_LANDMARK = 16


class Features(NamedTuple):
    """ψ(z) = (1, z[p:], φ(z[:p])), where φ are the Nyström features of landmarks in p dimensions.

    Every leading part of them is a basis too.
    """

    kernel: Kernel
    basis: Basis

    def columns(self, points: Float[Array, "n z"]) -> Float[Array, "r n"]:
        """ψ at each point."""
        size = self.basis.centers.shape[1]
        curved = self.basis.features(self.kernel, points[:, :size])
        return jnp.vstack([jnp.ones((1, len(points)), points.dtype), points[:, size:].T, curved.T])

    def combined(self, weights: Float[Data, "r k"], points: Float[Data, "n z"]) -> Data:
        """ψᵀ @ weights at each point."""
        return map_pieces(_combined, (self, weights), points, len(weights))


@compiled
def _combined(operands: tuple[Features, Array], points: Array) -> Array:
    features, weights = operands
    kernel, basis = features
    width, size = basis.centers.shape
    coefficients = basis.coefficients(weights[-width:])

    def at(tile: Array) -> Array:
        curved = matmul(kernel_table(kernel, tile[:, :size], basis.centers.T), coefficients)
        return weights[:1] + matmul(tile[:, size:], weights[1:-width]) + curved

    return map_rows(at, points, len(weights))


def landmark_pool(points: Float[Data, "n p"], frames: Frames, rank: int) -> Float[Data, "m p"]:
    """Evenly spread frames, from which to choose `rank` landmarks."""
    return frames.rows_of(points, max(_POOL_PER_LANDMARK * min(rank, 512), 2048, 4 * rank))


def random_basis(kernel: Kernel, pool: Float[Data, "m p"], rank: int, seed: int) -> Basis:
    """Up to `rank` landmarks, each drawn in proportion to what the earlier ones miss.

    Gradients reach the kernel's parameters, but not the choice or the place of the landmarks.
    """
    fixed, pool = without_gradient((kernel, pool))
    clocks = exponential_clocks(len(pool), seed, pool.dtype)
    aim = 1e-9 if pool.dtype == np.float64 else 1e-4
    basis = pivot(fixed, pool, np.ones(len(pool), bool), rank, aim, np.int32(rank), clocks)
    return basis.differentiable(kernel) if is_traced(kernel) else basis
