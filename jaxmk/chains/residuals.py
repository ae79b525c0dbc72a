"""Residuals sorted into boxes of the input space, from which noise is drawn."""

from collections.abc import Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core import Data
from .graphs import Rows, Vector

_SMALLEST_CELL = 20


class Residuals(eqx.Module):
    """Cell c is the box lower[c] ≤ x < upper[c], and holds values[starts[c]:starts[c + 1]]."""

    lower: Float[Data, "cells d"]
    upper: Float[Data, "cells d"]
    starts: Int[Data, " cells+1"]
    values: Float[Data, "n m"]
    variances: Float[Data, "cells m"]

    def _cell(self, x: Float[Array, " d"]) -> Int[Array, ""]:
        lower, upper = jnp.asarray(self.lower), jnp.asarray(self.upper)
        point = x.astype(lower.dtype)[None]
        return jnp.argmax(jnp.all((lower <= point) & (point < upper), axis=1))

    def draw(self, x: Float[Array, " d"], u: Float[Array, ""]) -> Float[Array, "1 m"]:
        """The residual of x's cell that a uniform number selects."""
        cell, starts, u = self._cell(x), jnp.asarray(self.starts), jnp.asarray(u)
        size = starts[cell + 1] - starts[cell]
        place = jnp.minimum((u * size.astype(u.dtype)).astype(size.dtype), size - 1)
        return jnp.asarray(self.values)[starts[cell] + place][None]

    def variance(self, x: Float[Array, " d"]) -> Float[Array, " m"]:
        return jnp.asarray(self.variances)[self._cell(x)]


def residuals_by_cell(x: Float[np.ndarray, "n d"], errors: Float[np.ndarray, "n m"]) -> Residuals:
    """About 2·∛n cells, which balances their width against the noise in each one's variance."""
    scales = np.abs(errors).mean(axis=0)
    sizes = np.abs(errors) / np.where(scales > 0, scales, 1)
    depth = round(np.log2(len(x)) / 3) + 1
    widest = np.full(x.shape[1], np.finfo(x.dtype).max)
    lower, upper, members = zip(
        *_cells(x, sizes, np.arange(len(x)), -widest, widest, depth), strict=True
    )
    # In order, a larger uniform number gives a larger step, which quadrature rules gain from.
    groups = [errors[rows[np.argsort(errors[rows, 0])]] for rows in members]
    return Residuals(
        np.stack(lower),
        np.stack(upper),
        np.cumsum([0, *map(len, groups)], dtype=np.int32),
        np.concatenate([group - group.mean(axis=0) for group in groups]),
        np.stack([group.var(axis=0) for group in groups]),
    )


def _cells(
    x: np.ndarray, sizes: np.ndarray, rows: Rows, lower: Vector, upper: Vector, depth: int
) -> Iterator[tuple[Vector, Vector, Rows]]:
    """A box, halved `depth` times, with the rows in each part."""
    cuts = {axis: _middle(x[rows, axis]) for axis in range(x.shape[1] if depth else 0)}
    possible = {axis: cut for axis, cut in cuts.items() if cut is not None}
    if not possible:
        yield lower, upper, rows
        return
    axis = max(possible, key=lambda axis: _contrast(x[rows, axis], sizes[rows]))
    is_below, is_axis = x[rows, axis] < possible[axis], np.arange(len(lower)) == axis
    ends = np.where(is_axis, possible[axis], [upper, lower])
    yield from _cells(x, sizes, rows[is_below], lower, ends[0], depth - 1)
    yield from _cells(x, sizes, rows[~is_below], ends[1], upper, depth - 1)


def _middle(values: Vector) -> np.floating | None:
    """The cut nearest the median that keeps equal values together, if both sides are filled."""
    distinct, below = np.unique(np.sort(values), return_index=True)
    smaller = np.minimum(below, len(values) - below)
    if smaller[best := smaller.argmax()] < _SMALLEST_CELL:
        return None
    halfway = distinct[best - 1] / 2 + distinct[best] / 2
    return halfway if halfway > distinct[best - 1] else distinct[best]


def _contrast(values: Vector, sizes: Float[np.ndarray, "n m"]) -> float:
    """How much the sizes differ between quarters. Halves would miss a symmetric dependence."""
    quarters = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    counts, centered = np.bincount(quarters).clip(min=1), sizes - sizes.mean(axis=0)
    return float(sum((np.bincount(quarters, size) ** 2 / counts).sum() for size in centered.T))
