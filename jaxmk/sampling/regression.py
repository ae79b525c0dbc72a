"""Targets that are a function of the state, plus noise."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .._core import as_float, as_pytree_function, as_rows, compiled, parameter, require_finite


def regression(
    key: PRNGKeyArray, x: Any, target: Callable[[Array], Array], noise_scale: ArrayLike = 0.0
) -> tuple[Array, Array]:
    """The samples (x, target(x) + noise), with independent Gaussian noise.

    Args:
        key: A JAX random key.
        x: The inputs, of shape (n,) or (n, d): a path, or the x of another scheme.
        target: Maps all the inputs at once to shape (n,) or (n, m), as `predict` does.
        noise_scale: The standard deviation of the noise.

    Examples:
        >>> chain, key = mk.catalog.FiveState(), jax.random.key(0)
        >>> x, y = mk.sampling.regression(key, [1, 1, 5, 3], chain.target)
        >>> y.tolist()
        [14.0, 14.0, 78.0, 42.0]
    """
    inputs = as_float(x, "x")
    require_finite(as_rows(inputs, "x"), "x")
    scale = parameter(noise_scale, "noise_scale", at_least=0)
    points = jnp.asarray(inputs)
    means = as_float(as_pytree_function(target, "target")(points), "target(x)", points.dtype)
    if means.ndim not in (1, 2) or len(means) != len(points):
        raise ValueError(
            f"target must give one value or row for each of the {len(points)} inputs, but gives "
            f"shape {means.shape}. Wrap a function of one point in jax.vmap."
        )
    require_finite(means, "target(x)")
    return points, _with_noise(key, means, scale)


@compiled
def _with_noise(key: PRNGKeyArray, means: Array, scale: Array) -> Array:
    return means + scale.astype(means.dtype) * jax.random.normal(key, means.shape, means.dtype)
