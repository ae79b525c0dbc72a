"""A finite chain that approximates a chain on an interval."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    Data,
    as_float,
    compiled,
    default_float,
    is_traced,
    limited_count,
    namespace,
    require_memory,
    warn,
)
from .base import AbstractChain
from .finite import FiniteChain
from .simulation import Walker
from .states import locate

_DRAWS_PER_CELL = 2**14
_MOST_CELLS = 10_000
_LARGEST_ESCAPE = 1e-3


class DiscretizedChain(FiniteChain):
    """A finite chain on the centres of cells, in which any value stands for its cell."""

    def __init__(self, transition_matrix: Any, centers: Any) -> None:
        super().__init__(transition_matrix, centers, is_estimate=True)

    def _locate(self, x: ArrayLike) -> Data:
        return locate(self.states, x, exact=False)


def discretize(
    chain: AbstractChain, num_cells: int = 128, interval: tuple[float, float] | None = None
) -> FiniteChain:
    """The chain of the cell that a scalar state is in, marked as an estimate (Ulam's method).

    Each row is the share of 16,384 evenly spread steps from one cell that end in each other cell.
    Rarer moves are missed, and the result has no derivative. Cells blur the state, so a chain that
    never converges in total variation, such as `catalog.Halving`, seems to once it is discretised.

    Args:
        chain: A chain with a scalar state.
        num_cells: The number of cells, of equal width.
        interval: The least and the greatest state; catalog systems know theirs. A step that leaves
            it counts for the nearest cell, with a warning if that is common.

    Examples:
        >>> estimate = mk.chains.discretize(mk.catalog.Bilinear(), 32)
        >>> estimate.is_estimate, round(float(estimate.spectral_gap()), 2)
        (True, 0.7)
    """
    if isinstance(chain, FiniteChain):
        raise ValueError("The chain is finite already, so use it as it is.")
    low, high = _checked_interval(chain._typical_interval() if interval is None else interval)
    size = limited_count(num_cells, "num_cells", _MOST_CELLS, at_least=2)
    require_memory(32 * size**2, f"A chain on {size:,} cells", "Use fewer cells.")
    edges = low + (high - low) * np.linspace(0, 1, size + 1, dtype=default_float())
    matrix, escapes = _cell_transitions(chain, edges, even_points(chain.noise_shape))
    if not is_traced(matrix) and np.isnan(escapes).any():
        raise ValueError("The step gives NaN in the interval. Choose one on which it is defined.")
    estimate = DiscretizedChain(matrix, (edges[:-1] + edges[1:]) / 2)
    if not is_traced(matrix):
        escape = float(np.dot(estimate.stationary_distribution(throw=False), escapes))
        if escape > _LARGEST_ESCAPE:
            warn(f"{escape:.1%} of the steps leave the interval [{low:g}, {high:g}]. Widen it.")
    return estimate


def _checked_interval(interval: Any) -> Float[Data, "2"]:
    if interval is None:
        raise ValueError(
            "discretize needs a scalar state and its range: pass interval=(low, high)."
        )
    ends = as_float(namespace(interval).asarray(interval), "interval", default_float())
    if ends.shape != (2,) or not (is_traced(ends) or -np.inf < ends[0] < ends[1] < np.inf):
        raise ValueError(f"interval must be two finite numbers, low < high, but is {interval}.")
    return ends


def even_points(noise_shape: tuple[int, ...]) -> np.ndarray:
    """Sobol points inside the unit cube: a place in the cell, followed by the noise."""
    from scipy.stats import qmc  # takes most of a second to import

    points = qmc.Sobol(1 + int(np.prod(noise_shape)), scramble=False).random(_DRAWS_PER_CELL)
    return (points + 0.5 / _DRAWS_PER_CELL).astype(default_float())


@compiled
def _cell_transitions(chain: AbstractChain, edges: Array, points: Array) -> tuple[Array, Array]:
    size, width = len(edges) - 1, edges[1] - edges[0]
    noise = points[:, 1:].reshape(len(points), *chain.noise_shape)

    def from_cell(left: Array) -> tuple[Array, Array]:
        ends = jax.vmap(Walker(chain).advance)(left + width * points[:, 0], noise)
        cells = jnp.clip(jnp.floor((ends - edges[0]) / width), 0, size - 1).astype(jnp.int32)
        outside = ((ends < edges[0]) | (ends > edges[-1])).astype(edges.dtype)
        row = jnp.bincount(cells, length=size).astype(edges.dtype) / len(points)
        return row, jnp.where(jnp.isnan(ends), jnp.nan, outside).mean()

    return jax.lax.map(from_cell, edges[:-1])
