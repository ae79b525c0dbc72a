"""A large float64 ridge system from a float32 factor: half the time, in a quarter of the memory.

This is mixed-precision iterative refinement (Moler, 1967; Langou et al., 2006). The factor only
proposes corrections. Residuals are computed in float64, so the result has float64 accuracy. It is
for concrete samples on a CPU, where SciPy can factorise in place.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._core import compiled, platform
from ...kernels import Kernel, kernel_table
from ..products import apply_kernel
from ..samples import Samples, pad_rows, round_up

_LEAST_SIZE = 2048
_TILE = 512
_MAX_PASSES = 12
_LARGEST_CONDITION = 2e6
_RESIDUAL = 1e-12


@compiled
def _float32_tile(kernel: Kernel, x: Array, z: Array, x_roots: Array, z_roots: Array) -> Array:
    """One tile of S G S, computed in float64 and then rounded."""
    tile = x_roots[:, None] * z_roots[None, :] * kernel_table(kernel, x, z.T)
    # The offset keeps products of far-apart samples clear of slow subnormal numbers.
    return (tile + 1e-12).astype(jnp.float32)


def _float32_triangle(kernel: Kernel, x: np.ndarray, roots: np.ndarray) -> Float[np.ndarray, "n n"]:
    """I + S G S in float32, on and above the diagonal."""
    size = len(x)
    x, roots = (pad_rows(array, round_up(size, _TILE)) for array in (x, roots))
    matrix = np.zeros((size, size), np.float32)
    for top in range(0, size, _TILE):
        for left in range(top, size, _TILE):
            rows, columns = slice(top, top + _TILE), slice(left, left + _TILE)
            tile = _float32_tile(kernel, x[rows], x[columns], roots[rows], roots[columns])
            matrix[rows, columns] = np.asarray(tile)[: size - top, : size - left]
    matrix[np.diag_indices(size)] += 1
    return matrix


_apply_kernel = compiled(apply_kernel)


def solve_by_refinement(
    kernel: Kernel, samples: Samples, penalty: np.ndarray
) -> Float[np.ndarray, "n m"] | None:
    """The coefficients, or None if the system is too small or too ill-conditioned for this."""
    x, y, weights = (np.asarray(array) for array in (samples.x, samples.y, samples.weights))
    if len(x) < _LEAST_SIZE or x.dtype != np.float64 or not platform().refines:
        return None
    from scipy import linalg

    if not np.dot(weights, np.asarray(kernel.diagonal(x))) < _LARGEST_CONDITION * penalty:
        return None
    roots = np.sqrt(weights / penalty)[:, None]
    triangle = _float32_triangle(kernel, x, roots[:, 0]).T
    try:
        factor = linalg.cho_factor(triangle, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        return None

    def sizes(columns: np.ndarray) -> np.ndarray:
        return np.abs(columns).max(axis=0) + np.finfo(x.dtype).tiny

    residual = roots * y
    coefficients, start, relative, rate = np.zeros_like(y), sizes(residual), 1.0, 0.0
    for _ in range(_MAX_PASSES):
        scale = sizes(residual)
        step = scale * linalg.cho_solve(factor, (residual / scale).astype("f4"), check_finite=False)
        coefficients += roots * step
        # At the rate seen so far, this step has reached the goal: save a pass of kernel values.
        if rate and relative * rate <= _RESIDUAL:
            return coefficients
        residual = residual - step - roots * np.asarray(_apply_kernel(kernel, x, x, roots * step))
        previous, relative = relative, np.max(np.abs(residual).max(axis=0) / start)
        rate = max(rate, relative / previous, 1e-7)
        if not relative / previous < 0.25:
            break
    return None
