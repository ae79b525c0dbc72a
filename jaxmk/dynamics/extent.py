"""Where the frames lie, and features along the directions in which a set or a reward varies."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core import Data, compiled, is_traced, namespace, without_gradient
from ..solvers import map_pieces, map_rows
from .algebra import product, whitening_of_rows

_NUM_SITES = 16
_OVERHANG = 0.1  # of a coordinate's range
_NUM_DIRECTIONS, _NUM_BUMPS = 3, 24
_LARGEST_MISS = 0.02  # of the bumps' variance


class Extent(NamedTuple):
    """A box around the frames, and balls around a few of them that together hold all.

    Attributes:
        sites: The balls' centres, in the whitened coordinates (x − center) @ matrix.
        reach: Their squared radius.
    """

    lower: Float[Data, " e"]
    upper: Float[Data, " e"]
    center: Float[Data, " e"]
    matrix: Float[Data, "e e"]
    sites: Float[Data, "s e"]
    reach: Float[Data, ""]

    def whitened(self, points: Float[Data, "q e"]) -> Float[Data, "q e"]:
        """Coordinates in which the frames have mean 0 and covariance I."""
        return product(points - self.center[None], self.matrix)

    def excludes(self, points: Float[Data, "q e"]) -> Bool[Data, " q"]:
        """Which points lie outside the box or outside all the balls."""
        return map_pieces(_to_sites, self, points, _NUM_SITES) > self.reach


@compiled
def _to_sites(extent: Extent, points: Array) -> Array:
    """The squared distance from each point to the nearest site, or inf outside the box."""

    def least(tile: Array) -> Array:
        is_inside = ((extent.lower[None] <= tile) & (tile <= extent.upper[None])).all(axis=1)
        distances = _squared_distances(extent.sites, extent.whitened(tile))
        return jnp.where(is_inside, distances.min(axis=0), jnp.inf)

    return map_rows(least, points, _NUM_SITES)


def _squared_distances(points: Data, sites: Data) -> Data:
    squares = (points**2).sum(axis=1)[:, None] + (sites**2).sum(axis=1)[None]
    return squares - 2 * product(points, sites.T)


def extent_of(points: Float[Data, "n e"], sample: Float[Data, "m e"]) -> Extent:
    """The extent of all the frames' points, given an evenly spread sample of them."""
    points, sample = without_gradient((points, sample))
    xp = namespace(points, sample)
    columns = points.T.copy()  # NumPy reduces contiguous rows ten times as fast
    lower, upper, center = columns.min(axis=1), columns.max(axis=1), sample.mean(axis=0)
    scales = 1 / xp.where(upper > lower, upper - lower, np.inf)
    whitening = whitening_of_rows((sample - center[None]) * scales[None])
    matrix, overhang = (
        (scales[:, None] * whitening.T).astype(points.dtype),
        _OVERHANG * (upper - lower),
    )
    sites = product(sample[:_NUM_SITES] - center[None], matrix)
    extent = Extent(lower - overhang, upper + overhang, center, matrix, sites, center[0])
    farthest = map_pieces(_to_sites, extent, points, _NUM_SITES).max()
    return extent._replace(reach=(1.5 * farthest).clip(min=0.25).astype(points.dtype))


class Bumps(NamedTuple):
    """Gaussian bumps in a few directions of the whitened coordinates."""

    directions: Float[Data, "e p"]
    centers: Float[Data, "b p"]
    height: Float[Data, ""]

    def __call__(self, whitened: Float[Data, "q e"]) -> Float[Data, "q b"]:
        distances = _squared_distances(product(whitened, self.directions), self.centers)
        return self.height * namespace(distances).exp(-distances / 2)


def bumps_for(
    marks: Float[Data, "m j"], whitened: Float[Data, "m e"], features: Float[Data, "few r"]
) -> Bumps | None:
    """Bumps along the directions in which the marks vary, or None if the features span them.

    The marks are the sets' indicators or a reward, at a sample of the frames. The directions are
    those of their regression on the coordinates, and their principal Hessian directions (Li, 1992).

    Args:
        features: The model's, at the first few of the sample.
    """
    marks, whitened, features = without_gradient((marks, whitened, features))
    xp, tiny = namespace(marks, whitened, features), np.finfo(whitened.dtype).tiny
    total = 0
    for mark in marks.T:
        weighted = whitened * (mark - mark.mean())[:, None] / (mark.std() * len(mark) + tiny)
        slope, curvature = weighted.sum(axis=0)[:, None], product(weighted.T, whitened)
        explained = product(slope, slope.T) + product(curvature, curvature) / 2
        total += explained / (xp.trace(explained) + tiny)
    strengths, vectors = (part[..., -_NUM_DIRECTIONS:] for part in xp.linalg.eigh(total))
    directions = vectors * xp.sqrt(xp.maximum(strengths, 0) / (strengths[-1] + tiny))[None]
    centers = 1.3 * product(whitened[:_NUM_BUMPS], directions)
    bumps = Bumps(directions, centers, np.ones((), whitened.dtype))
    wanted, known = (
        part - part.mean(axis=0)[None] for part in (bumps(whitened[: len(features)]), features)
    )
    spanned = product(whitening_of_rows(known), product(known.T, wanted)) / len(known)
    is_needed = (spanned**2).sum() < (1 - _LARGEST_MISS) * wanted.var(axis=0).sum()
    if is_traced(is_needed):
        return bumps._replace(height=is_needed.astype(whitened.dtype))
    return bumps if is_needed else None
