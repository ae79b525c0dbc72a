"""At λ = 0, telling directions that the kernel lacks from those that rounding has hidden."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from .._core import compiled, eigh, spread_rows
from ..kernels import Kernel, kernel_diagonal, kernel_table
from ..solvers import Samples, Solution

_MOST_ROWS = 256


@compiled
def has_lost_directions(kernel: Kernel, samples: Samples, solution: Solution) -> Bool[Array, ""]:
    """Whether the fit leaves residuals, and standardised inputs give the Gram matrix more rank.

    Shifting and scaling the inputs adds no function to a polynomial kernel's space, but far from 0
    its higher terms sink below the rounding error.
    """
    rows = spread_rows(len(samples.x), min(len(samples.x), _MOST_ROWS))
    x, y = jnp.asarray(samples.x)[rows], jnp.asarray(samples.y)[rows]

    def rank(points: Array) -> Array:
        values = eigh(kernel_table(kernel, points, points.T))[0]
        return jnp.sum(values > max(len(points), 8) * jnp.finfo(x.dtype).eps * values[-1])

    largest_residual = jnp.abs(y - solution.values(kernel, x)).max()
    misfits = largest_residual > jnp.finfo(x.dtype).eps ** 0.25 * jnp.abs(y).max()
    centred = x - x.mean(axis=0, keepdims=True)
    spread = jnp.abs(centred).max(axis=0, keepdims=True)
    standardised = centred / jnp.where(spread > 0, spread, 1)
    # A kernel with a lengthscale has the same K(x, x) everywhere, and no polynomial terms.
    is_polynomial = jnp.ptp(kernel_diagonal(kernel, x)) > 0
    return misfits & is_polynomial & (rank(standardised) > rank(x))
