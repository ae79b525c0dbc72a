"""A Gaussian kernel's normal equations in one or two dimensions, from far fewer rows than samples.

On a cell half a lengthscale wide, a product of two features equals its interpolant on 16 Chebyshev
nodes an axis: it has norm at most 1 for the squared kernel, which bounds the error by 4e-17. So a
crowded cell's samples can hand their weights to its nodes, and the nodes' kernel errors give back
each sample's. A sample then costs 16ᵈ operations and not rank². The fast multipole method of Fong
and Darve (2009) moves sources to Chebyshev nodes in the same way.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.polynomial.chebyshev import chebpts1, chebvander

from ..._core import Data, Scalar, compiled, matmul, platform
from ...kernels import Gaussian, Kernel, Scaled
from ..samples import Samples, Tile, padded, padded_size, rows_per_tile, scan_tiles
from ..spaces import Basis, kernel_errors, peaks_of
from .normal_equations import NormalEquations

_NUM_NODES = 16
_CELL = 0.5  # in lengthscales, as are the next two
_NARROWEST, _FARTHEST = 0.1, 2**28  # so that rounding keeps the nodes apart
_MOST_IN_CELL = 2**14
_LEAST_WIDTH, _LEAST_SAMPLES = 64, 2**15


class _Cell(NamedTuple):
    """Some rows of the samples, and the nodes along each axis of the box around them."""

    rows: Int[np.ndarray, " b"]
    axes: Float[np.ndarray, "d p"]

    def nodes(self) -> Float[np.ndarray, "p**d d"]:
        """The tensor grid of the axes' nodes."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(-1, len(self.axes))

    def _lagrange(self, x: Float[np.ndarray, "n d"]) -> Iterator[Float[np.ndarray, "p b"]]:
        """Each axis's Lagrange polynomials at the rows, for the nodes as they were rounded."""
        for column, nodes in zip(x[self.rows].T, self.axes, strict=True):
            center, radius = nodes.mean(), np.ptp(nodes) / 2
            at_rows, at_nodes = (
                chebvander((each - center) / radius, _NUM_NODES - 1).T for each in (column, nodes)
            )
            yield np.linalg.inv(at_nodes) @ at_rows

    def spread(
        self, x: np.ndarray, values: Float[np.ndarray, "n k"]
    ) -> Float[np.ndarray, "p**d k"]:
        """Values at the nodes that give a polynomial the same sum as the rows' values do."""
        first, *others = self._lagrange(x)
        columns = values[self.rows].T
        if others:
            columns = (others[0][:, None] * columns).reshape(-1, len(self.rows))
        return (first @ columns.T).reshape(-1, values.shape[1])

    def gather(self, x: np.ndarray, values: Float[np.ndarray, " p**d"]) -> Float[np.ndarray, " b"]:
        """The interpolant of the nodes' values, at the rows."""
        first, *others = self._lagrange(x)
        partial = values.reshape(_NUM_NODES, -1).T @ first
        return np.einsum("pb,pb->b", partial, others[0]) if others else partial[0]


def _crowded_cells(x: Float[np.ndarray, "n d"], lengthscales: np.ndarray) -> Iterator[_Cell]:
    """The cells of a grid that hold more samples than nodes."""
    places = ((x - x[0]) / (_CELL * lengthscales) // 1).astype(np.int64)
    keys = places[:, 0] * 2**31 + places[:, -1]
    order = np.argsort(keys)
    edges = np.flatnonzero(np.diff(keys[order])) + 1
    edges = np.union1d(edges, [*range(0, len(x), _MOST_IN_CELL), len(x)])
    for start, stop in itertools.pairwise(edges):
        if stop - start > _NUM_NODES ** x.shape[1]:
            rows = order[start:stop]
            points = np.ascontiguousarray(x[rows].T)
            low, high = points.min(axis=1), points.max(axis=1)
            widths = np.maximum(high - low, _NARROWEST * lengthscales)
            yield _Cell(rows, ((low + high)[:, None] + np.outer(widths, chebpts1(_NUM_NODES))) / 2)


def _lengthscales(kernel: Kernel, basis: Basis, x: np.ndarray) -> Float[np.ndarray, " d"] | None:
    """The kernel's, if interpolation is exact for it and pays on these points."""
    while type(kernel) is Scaled:
        kernel = kernel.kernel
    pays = platform().iterates and basis.width >= _LEAST_WIDTH and len(x) >= _LEAST_SAMPLES
    if not pays or type(kernel) is not Gaussian or x.shape[1] > 2 or x.dtype != np.float64:
        return None
    lengthscales = np.broadcast_to(np.asarray(kernel.lengthscale, float), x.shape[1:])
    return lengthscales if max(x.max(), -x.min()) < _FARTHEST * lengthscales.min() else None


def interpolated_system(
    kernel: Kernel, basis: Basis, samples: Samples, penalty: Float[Data, ""]
) -> NormalEquations | None:
    """The solved normal equations of concrete samples, or None where this is no shortcut."""
    x, y, given_weights, _ = jax.device_get(samples)
    if (lengthscales := _lengthscales(kernel, basis, x)) is None:
        return None
    cells, is_alone = list(_crowded_cells(x, lengthscales)), np.ones(len(x), bool)
    values = np.column_stack([np.ones(len(x)), y])
    if given_weights is not None:
        values *= given_weights[:, None]
    for cell in cells:
        is_alone[cell.rows] = False
    points = np.concatenate([*(cell.nodes() for cell in cells), x[is_alone]])
    sums = np.concatenate([*(cell.spread(x, values) for cell in cells), values[is_alone]])
    if len(points) > len(x) / 2:
        return None

    rows = Samples(points, sums[:, 1:], sums[:, 0], len(points))
    system, errors = _solved(kernel, basis, padded(rows, padded_size(len(points), 1024)), penalty)
    ends = _NUM_NODES ** x.shape[1] * np.arange(1, len(cells) + 1)
    *at_nodes, alone = np.split(np.asarray(errors)[: len(points)], ends)
    at_samples = [cell.gather(x, each) for cell, each in zip(cells, at_nodes, strict=True)]
    error = np.abs(np.concatenate([alone, *at_samples])).max(keepdims=True)
    peaks = np.maximum(basis.peaks, peaks_of(error, np.asarray(basis.max_diagonal)[None]))
    return replace(system, space=system.space._replace(peaks=jax.device_put(peaks)))


@compiled
def _solved(
    kernel: Kernel, basis: Basis, rows: Samples, penalty: Scalar
) -> tuple[NormalEquations, Float[Array, " n"]]:
    """The system of rows with signed weights and weighted targets, and their kernel errors."""

    def add(system: NormalEquations, tile: Tile) -> tuple[NormalEquations, Array]:
        features = basis.features(kernel, tile.x)
        weighted = jnp.vstack(
            [features.T * tile.weights[None], jnp.where(tile.valid[None], tile.y.T, 0)]
        )
        errors = kernel_errors(kernel, tile.x, features)[0]
        change = matmul(features.T, weighted.T)
        return system.changed_by(change), jnp.broadcast_to(errors[:, None], tile.y.shape)

    empty = NormalEquations.empty(basis, rows.y.shape[1])
    system, errors = scan_tiles(add, empty, rows, rows_per_tile(len(rows.x), basis.width))
    return system.solved(penalty), errors[:, 0]
