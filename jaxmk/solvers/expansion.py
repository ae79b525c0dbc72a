"""A function of the form Σ c_i K(x_i, ·), which is what every learner learns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    as_float,
    as_float_beside,
    as_rows,
    compiled,
    require_finite,
    require_precision,
    safe_sqrt,
)
from ..kernels import (
    Kernel,
    MatrixKernel,
    require_any_kernel,
    require_domain,
    require_outputs,
    require_resolved,
)
from .products import apply_kernel, map_pieces


def checked_points(
    kernel: Kernel, x: ArrayLike, like: Float[Data, "n d"], size: Int[Data, ""] | None
) -> Float[Data, "q d"]:
    """Inputs as finite rows in the kernel's domain, to go with the first `size` rows of `like`."""
    require_precision(like.dtype)
    if like.ndim != 2:
        raise ValueError("This is a batch of functions from jax.vmap: call it under jax.vmap too.")
    points = as_rows(as_float_beside(x, "x", like, size), "x", like.dtype)
    if points.shape[1] != like.shape[1]:
        expected = "(n,) or (n, 1)" if like.shape[1] == 1 else f"(n, {like.shape[1]})"
        raise ValueError(
            f"x has shape {np.shape(x)}, but the model takes inputs of shape {expected}, one "
            "sample in each row."
        )
    require_finite(points, "x")
    require_resolved(kernel, x, points)
    require_domain(kernel, points)
    return points


class Expansion(eqx.Module):
    """The function f(x) = Σ_i coefficients[i] · K(centers[i], x).

    Args:
        kernel: K, scalar or matrix-valued.
        centers: Shape (n,) or (n, d). They are kept as (n, d).
        coefficients: Shape (n,), or (n, m) for m outputs.
        size: If given, the coefficients from this row on are 0, so those centres are skipped.

    Examples:
        >>> f = mk.solvers.Expansion(mk.kernels.Linear(), [1.0, 2.0], [3.0, -1.0])
        >>> f([0.5, 4.0]).tolist(), float(f.rkhs_norm())
        ([0.5, 4.0], 1.0)
    """

    kernel: Kernel
    centers: Float[Array, "n d"]
    coefficients: Float[Array, "n *m"]
    size: Int[Array, ""] | None

    def __init__(
        self,
        kernel: Kernel | MatrixKernel,
        centers: ArrayLike,
        coefficients: ArrayLike,
        size: Int[Array, ""] | None = None,
    ) -> None:
        rows = as_rows(centers, "centers")
        weights = as_float(coefficients, "coefficients", rows.dtype)
        if weights.ndim not in (1, 2) or len(weights) != len(rows) or not len(rows):
            raise ValueError(
                "An expansion needs at least one centre and a row of coefficients for each, but "
                f"got shapes {rows.shape} and {weights.shape}."
            )
        self.kernel = require_any_kernel(kernel)
        require_outputs(kernel, weights.size // len(rows))
        self.centers, self.coefficients, self.size = jnp.asarray(rows), jnp.asarray(weights), size

    def __call__(self, x: ArrayLike) -> Float[Array, "q *m"]:
        """f at points of shape (q,) or (q, d), in memory of the order of the output."""
        points = checked_points(self.kernel, x, self.centers, self.size)
        return jax.device_put(map_pieces(_evaluate, self, points, len(self.centers)))

    def rkhs_norm(self) -> Float[Array, ""]:
        """‖f‖_K = √(cᵀGc), with the squares summed over the outputs."""
        return _norm(self)


@compiled
def _evaluate(function: Expansion, points: Float[Array, "q d"]) -> Float[Array, "q *m"]:
    """The expansion at checked points."""
    columns = function.coefficients.reshape(len(function.centers), -1)
    values = apply_kernel(function.kernel, points, function.centers, columns, function.size)
    return values.reshape(len(points), *function.coefficients.shape[1:])


@compiled
def _norm(function: Expansion) -> Float[Array, ""]:
    """√(cᵀGc), summed over the outputs under the root."""
    return safe_sqrt(jnp.sum(function.coefficients * _evaluate(function, function.centers)))
