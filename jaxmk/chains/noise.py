"""The law of a model's errors: a smooth spread, times a standardised residual from nearby.

This is the location–scale form of the residual bootstrap (Franke, Kreiss and Mammen 2002). Where
the standardised residuals still differ from place to place, in skew, modes or correlation, the
space is cut into boxes that each have their own.
"""

from collections.abc import Iterator
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import chdtri

from .._core import Data, Tree, matmul, namespace, one_blas_thread, spread_rows

Matrix: TypeAlias = Float[np.ndarray, "n m"]
Vector: TypeAlias = Float[np.ndarray, " n"]

_MOST_ROWS = 20_000  # for an additive fit
_MOST_COORDINATES = 24
_KNOT_LEVELS = (0.02, 0.1, 0.25, 0.42, 0.58, 0.75, 0.9, 0.98)
_SMALLEST_CELL = 30
_FALSE_CUTS = 0.01  # the chance that a box of alike residuals is cut


def in_dtype(tree: Tree, dtype: np.dtype) -> Tree:
    """With its floating arrays as JAX's of one dtype: a model is fitted in float64 NumPy."""
    return jax.tree.map(lambda a: jnp.asarray(a, dtype) if eqx.is_inexact_array(a) else a, tree)


class Additive(eqx.Module):
    """A sum of smooth functions of single coordinates: each a line, plus sigmoids at its quantiles.

    Attributes:
        columns: The coordinates that it looks at.
        limits: The least and the greatest value of each output.
    """

    columns: Int[Data, " d"]
    center: Float[Data, " d"]
    scale: Float[Data, " d"]
    knots: Float[Data, "d k"]
    widths: Float[Data, "d k"]
    coefficients: Float[Data, "p m"]
    limits: Float[Data, "2 m"]

    def features(self, points: Float[Data, "n c"]) -> Float[Data, "n p"]:
        xp = namespace(points, self)
        z = (points[:, self.columns] - self.center[None]) / self.scale[None]
        sigmoids = xp.tanh((z[:, :, None] - self.knots[None]) / self.widths[None])
        flat = sigmoids.reshape(len(z), self.knots.size)
        return xp.concatenate([xp.ones_like(z[:, :1]), z, flat], axis=1)

    def __call__(self, points: Float[Data, "n c"]) -> Float[Array, "n m"]:
        values = matmul(self.features(points), self.coefficients)
        return jnp.clip(values, self.limits[:1], self.limits[1:])


def _repeats(values: Matrix) -> float:
    """How many successive rows are worth one, if they follow an autoregression of order 1."""
    centered = values - values.mean(axis=0)
    correlation = (centered[1:] * centered[:-1]).sum() / ((centered**2).sum() + 1e-300)
    return float(2 / (1 - np.clip(correlation, 0, 0.995)) - 1)


def _standardized(values: Matrix) -> Matrix:
    centered = values - values.mean(axis=0)
    return centered / np.sqrt((centered**2).mean(axis=0) + 1e-300)


def _contrast(values: Vector, marks: Matrix) -> float:
    """The χ² statistic by which standardised marks differ between the quarters of some values.

    Halves would miss a symmetric dependence.
    """
    quarters = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    members = (quarters == np.arange(4)[:, None]).astype(float)
    return float((((members @ marks) ** 2).sum(axis=1) / members.sum(axis=1).clip(1)).sum())


def _coefficients(
    features: Matrix, groups: Int[np.ndarray, " p"], target: Vector, is_size: bool
) -> Vector:
    """Ridge with a penalty for each group of features, by MacKay's (1992) updates of the evidence.

    If the target `is_size`, the fit is of its logarithmic mean, by Fisher scoring of the gamma
    quasi-likelihood, whose weights are constant.
    """
    gram, size = features.T @ features, len(target)
    coefficients, precisions = np.zeros(len(gram)), np.where(groups == 0, 1e-9, 4.0)
    for _ in range(20):
        fitted = features @ coefficients
        errors = np.minimum(target * np.exp(-fitted) - 1, 6) if is_size else target - fitted
        variance = (errors**2).mean() * _repeats(errors[:, None]) + 1e-10
        covariance = np.linalg.inv(gram / variance + np.diag(precisions))
        wanted = covariance @ (features.T @ (fitted + errors)) / variance
        longest = np.abs(features @ wanted - fitted).max() if is_size else 0.0
        coefficients += (wanted - coefficients) / max(longest / 2, 1)
        determined = np.bincount(groups, 1 - precisions * np.diag(covariance)).clip(1e-9)
        # Twice MacKay's precision drops the groups that only luck would keep.
        updated = 2 * determined / (np.bincount(groups, wanted**2) + 1e-300)
        precisions = np.where(groups == 0, precisions, updated.clip(1e-2, 1e4 * size)[groups])
    return coefficients


def fit_additive(points: Matrix, targets: Matrix, is_size: bool = False) -> Additive:
    """The regression of targets on points, or for sizes, the logarithm of their mean."""
    rows = np.sort(spread_rows(len(points), min(len(points), _MOST_ROWS)))
    points, unit = points[rows], np.abs(targets).mean(axis=0) + 1e-150
    targets, marks = targets[rows] / unit, _standardized(targets[rows] / unit)
    columns = np.argsort([-_contrast(column, marks) for column in points.T])[:_MOST_COORDINATES]
    chosen = points[:, columns]
    center, scale = chosen.mean(axis=0), np.where(np.ptp(chosen, axis=0), chosen.std(axis=0), 1)
    knots = np.quantile((chosen - center) / scale, _KNOT_LEVELS, axis=0).T
    widths, limits = np.gradient(knots, axis=1).clip(1e-3), np.outer([-np.inf, np.inf], unit)
    basis = Additive(columns.astype(np.int32), center, scale, knots, widths, limits[:0], limits)
    features, labels = np.asarray(basis.features(points)), 1 + np.arange(len(columns))
    groups = np.concatenate([[0], labels, np.repeat(labels + len(labels), len(_KNOT_LEVELS))])
    if len(rows) < _SMALLEST_CELL:
        features[:, 1:] = 0
    with one_blas_thread():
        found = np.stack([_coefficients(features, groups, y, is_size) for y in targets.T], axis=1)
    if is_size:
        found[0] += np.log(unit)
        limits = np.quantile(features @ found, [0, 1], axis=0)
    parts = found if is_size else found * unit, limits
    return eqx.tree_at(lambda each: (each.coefficients, each.limits), basis, parts)


class Support(eqx.Module):
    """The values that each output can take: from `lower` to `upper`, and perhaps only whole."""

    lower: Float[Data, " m"]
    upper: Float[Data, " m"]
    is_whole: Bool[Data, " m"]

    @classmethod
    def of(cls, values: Matrix, closeness: float) -> "Support":
        """Bounds where the values sit, and 0 for counts and for amounts that come close to it.

        They sit on their least value if a hundredth of them lie within `closeness` standard
        deviations of it, and keep coming back. Two values alone are both bounds. With a
        `closeness` of 0, only counts and exact ties make a bound.
        """
        is_whole = (values == np.round(values)).all(axis=0) & (np.abs(values).max(axis=0) < 2**23)
        least, most, size = values.min(axis=0), values.max(axis=0), values.std(axis=0)
        is_binary = ((values == least) | (values == most)).all(axis=0) & (len(values) >= 10)

        def sit_on(end: Vector) -> Bool[np.ndarray, " m"]:
            is_there = np.abs(values - end) <= closeness * size
            arrivals = (is_there[1:] & ~is_there[:-1]).sum(axis=0)
            return is_binary | (arrivals >= 3) & (is_there.sum(axis=0) >= max(len(values) / 100, 5))

        is_near_zero = least <= np.where(is_whole, 3, 10 * closeness) * size
        zero = np.where((least >= 0) & is_near_zero & (is_whole | (closeness > 0)), 0, -np.inf)
        lower = np.where(sit_on(least), least, zero)
        return cls(lower, np.where(sit_on(most), most, np.inf), is_whole)

    def clip(self, values: Float[Data, "n m"]) -> Float[Data, "n m"]:
        xp = np if isinstance(values, np.ndarray) else jnp
        return xp.minimum(xp.maximum(values, self.lower[None]), self.upper[None])


class Residuals(eqx.Module):
    """Cell c is the box lower[c] ≤ z < upper[c], and holds values[starts[c]:starts[c + 1]].

    The point z is what the errors depend on, followed by the prediction.

    Attributes:
        variances: Of each cell's values, whose mean is 0. `correlations` are between the outputs.
        spread: The logarithm of what the values are multiplied by.
    """

    lower: Float[Data, "cells d"]
    upper: Float[Data, "cells d"]
    starts: Int[Data, " cells+1"]
    values: Float[Data, "n m"]
    variances: Float[Data, "cells m"]
    correlations: Float[Data, "cells m m"] | None
    spread: Additive | None
    support: Support | None

    def locate(self, x: Data, means: Data) -> tuple[Int[Array, " n"], Float[Array, "n m"]]:
        """The cell and the spread at each of some points and predictions."""
        z = jnp.concatenate([x, means], axis=1)[:, None, : self.lower.shape[1]]
        lower, upper, spread = in_dtype((self.lower, self.upper, self.spread), z.dtype)
        cells = jnp.argmax(jnp.all((lower[None] <= z) & (z < upper[None]), axis=2), axis=1)
        return cells, jnp.ones_like(means) if spread is None else jnp.exp(spread(z[:, 0]))

    def draw(self, x: Data, means: Float[Array, "n m"], u: Float[Array, " n"]) -> Data:
        """The predictions plus the errors that uniform numbers select, as values that can occur."""
        (cells, spread), starts = self.locate(x, means), jnp.asarray(self.starts)
        sizes = starts[cells + 1] - starts[cells]
        places = jnp.minimum((u * sizes.astype(u.dtype)).astype(sizes.dtype), sizes - 1)
        drawn = means + spread * jnp.asarray(self.values, means.dtype)[starts[cells] + places]
        if (support := in_dtype(self.support, means.dtype)) is None:
            return drawn
        # Rounding has a derivative of 0, but on average it moves with what is rounded.
        whole = jnp.round(drawn) + (drawn - jax.lax.stop_gradient(drawn))
        return support.clip(jnp.where(support.is_whole[None], whole, drawn))

    def variance(self, x: Data, means: Float[Data, "n m"]) -> Float[Array, "n m"]:
        cells, spread = self.locate(x, means)
        return spread**2 * jnp.asarray(self.variances, spread.dtype)[cells]

    def covariance(self, x: Data, means: Float[Data, "n m"]) -> Float[Array, "n m m"]:
        sizes, (cells, _) = jnp.sqrt(self.variance(x, means)), self.locate(x, means)
        known = np.eye(sizes.shape[1])[None] if self.correlations is None else self.correlations
        chosen = jnp.take(jnp.asarray(known, sizes.dtype), cells, axis=0, mode="clip")
        return sizes[:, :, None] * chosen * sizes[:, None, :]


def fit_noise(
    x: Matrix, means: Matrix, targets: Matrix, support: Support | None, errors: Matrix | None = None
) -> Residuals:
    """The law of targets about predictions that were made without them. Rows are in time order.

    Leave-one-out `errors` go beside the full model's predictions: those made without one row tell
    that row's target.
    """
    z, errors = np.hstack([x, means]), targets - means if errors is None else errors
    spread = fit_additive(z, np.abs(errors), is_size=True)
    scales = np.exp((spread.features(z) @ spread.coefficients).clip(*spread.limits))
    shocks, sides = errors / scales, np.zeros_like(errors)
    if support is not None:
        sides = ((targets >= support.upper) * 1.0 - (targets <= support.lower)) * ~support.is_whole
    everywhere = np.full(z.shape[1], np.inf)
    cells = _cells(z, shocks, sides, np.arange(len(z)), -everywhere, everywhere, spread.columns)
    lower, upper, members = zip(*cells, strict=True)
    groups = [shocks[rows] - shocks[rows].mean(axis=0) for rows in members]
    variances = np.stack([group.var(axis=0) for group in groups])
    correlations = np.stack([each.T @ each / len(each) for each in map(_standardized, groups)])
    for group, rows in zip(groups, members, strict=True):
        for column, side in zip(group.T, sides[rows].T, strict=True):
            column[:] = -_uncensored(-_uncensored(column, side < 0), side > 0)
    # In order, a larger uniform number gives a larger step, which quadrature rules gain from.
    values = np.concatenate([group[np.argsort(group[:, 0])] for group in groups])
    starts = np.cumsum([0, *map(len, groups)], dtype=np.int32)
    boxes = np.stack(lower), np.stack(upper), starts
    return Residuals(*boxes, values, variances, correlations, spread, support)


def _uncensored(shocks: Vector, is_censored: Bool[np.ndarray, " n"]) -> Vector:
    """Shocks that a lower bound cut short, each replaced by a smaller one of the others.

    This draws from the Kaplan–Meier law, by Efron's (1967) redistribution. A shock that merely
    reached the bound from its own state would miss it from a neighbour's, and halve the atom.
    """
    order, shares = np.argsort(shocks), np.random.default_rng(0).random(len(shocks))
    result = shocks.copy()
    for rank in np.flatnonzero(is_censored[order]):
        result[order[rank]] = result[order[int(rank * shares[rank])]] - 0.5 * (rank == 0)
    return result


def _marks(shocks: Matrix, sides: Matrix) -> Matrix:
    """Uncorrelated indicators of the shocks' shape: quantiles, joint signs, and hits of a bound."""
    shocks = np.where(sides, 1e6 * sides, shocks)  # how far off the bound was is no part of it
    levels = np.quantile(shocks[:, :4], [0.08, 0.3, 0.5, 0.7, 0.92], axis=0)
    below = (shocks[:, None, :4] <= levels).reshape(len(shocks), -1)
    agree = shocks[:, 1:5] * shocks[:, :-1][:, :4] > 0
    marks = _standardized(np.hstack([below, agree, sides[:, :4]]))
    variances, axes = np.linalg.eigh(marks.T @ marks / len(marks))
    return marks @ axes[:, variances > 1e-6] / np.sqrt(variances[variances > 1e-6])


def _cells(
    z: Matrix,
    shocks: Matrix,
    sides: Matrix,
    rows: Int[np.ndarray, " n"],
    lower: Vector,
    upper: Vector,
    axes: Int[Data, " d"],
) -> Iterator[tuple[Vector, Vector, Int[np.ndarray, " n"]]]:
    """A box, halved for as long as a test finds that its shocks differ, with each part's rows."""
    marks = _marks(shocks[rows], sides[rows])
    cuts = {axis: _middle(z[rows, axis]) for axis in axes.tolist()}
    contrasts = {k: _contrast(z[rows, k], marks) for k, cut in cuts.items() if cut is not None}
    critical = _repeats(marks) * chdtri(3 * marks.shape[1] or 1, _FALSE_CUTS / len(axes))
    if max(contrasts.values(), default=0) <= critical:
        yield lower, upper, rows
        return
    axis = max(contrasts, key=contrasts.__getitem__)
    is_below = z[rows, axis] < cuts[axis]
    ends = np.where(np.arange(len(lower)) == axis, np.array(cuts[axis]), [upper, lower])
    yield from _cells(z, shocks, sides, rows[is_below], lower, ends[0], axes)
    yield from _cells(z, shocks, sides, rows[~is_below], ends[1], upper, axes)


def _middle(values: Vector) -> np.floating | None:
    """The cut nearest the median that keeps equal values together, if both sides are filled."""
    distinct, below = np.unique(np.sort(values), return_index=True)
    smaller = np.minimum(below, len(values) - below)
    if smaller[best := smaller.argmax()] < _SMALLEST_CELL:
        return None
    halfway = distinct[best - 1] / 2 + distinct[best] / 2
    return halfway if halfway > distinct[best - 1] else distinct[best]
