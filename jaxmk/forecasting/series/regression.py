"""The regressions that the forecaster's models share: least squares, and Gaussian kernel ridge.

The calls to the solvers are in float64, on arrays padded to a few shapes: sizes change with every
series, and each new shape would be compiled. Further inputs of 0 change no Gaussian kernel, and
further centres with coefficients of 0 change no function.
"""

from collections.abc import Sequence
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..._core import (
    Scalar,
    add_to_diagonal,
    cholesky,
    compiled,
    float64_on_cpu,
    matmul,
    only_if,
    solve_lower,
    spread_rows,
)
from ...kernels import Gaussian, Kernel, kernel_table
from ...solvers import (
    Basis,
    NormalEquations,
    Samples,
    apply_kernel,
    empty_basis,
    map_pieces,
    moments_of,
    padded,
    padded_size,
    rows_between,
    select_landmarks,
    zero_padded,
)

Matrix = Float[np.ndarray, "n m"]

MOST_LANDMARKS = 1024
_LANDMARK_POOL = 1536
_PIECE = 1024  # rows in each call

_with_samples = compiled(NormalEquations.with_samples)


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """All the rows, or up to `most` of them by `spread_rows`, in order and each at most once."""
    return rows[np.unique(spread_rows(len(rows), min(len(rows), most)))]


class Scaling(eqx.Module):
    """The shift and scale that standardise each column."""

    center: Float[np.ndarray, " d"]
    scale: Float[np.ndarray, " d"]

    def apply(self, values: Matrix) -> Matrix:
        """Rows in standard units."""
        return (values - self.center) / self.scale

    def undo(self, values: Matrix) -> Matrix:
        """Rows in their own units."""
        return values * self.scale + self.center


def fit_scaling(values: Matrix) -> Scaling:
    """Mean 0 and variance 1, missing values apart. A constant column becomes exactly 0."""
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    span = np.where(high > low, high - low, 1.0)
    unit = (values - low) / span
    scale = np.where(high > low, np.nanstd(unit, axis=0) * span, 1.0)
    return Scaling(low + np.nanmean(unit, axis=0) * span, scale)


def least_squares(x: Matrix, y: Matrix) -> Matrix:
    """The coefficients of a linear model, with the intercepts in the last row."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    slopes = np.linalg.lstsq(x - x_mean, y - y_mean, rcond=1e-10)[0]
    return np.vstack([slopes, y_mean - x_mean @ slopes])


def apply_linear(coefficients: Matrix, x: Matrix) -> Matrix:
    """The predictions at x of a linear model whose intercepts are its last row."""
    return x @ coefficients[:-1] + coefficients[-1]


@float64_on_cpu()
def ridge_on_features(
    features: Matrix, y: Matrix, weights: np.ndarray, penalty: float, starts: Int[np.ndarray, " m"]
) -> Matrix:
    """The coefficients of weighted ridge, with column j of y fitted to the rows from starts[j] on.

    The rows join one set of normal equations, last first, however many columns they serve.
    """
    system = _empty_system(empty_basis(np.zeros(1), features.shape[1]), y.shape[1])
    length = _PIECE // 8 if len(y) <= _PIECE // 2 else _PIECE // 2
    for first in reversed(range(0, len(y), length)):
        piece = (
            zero_padded(each[first : first + length], length) for each in (features, y, weights)
        )
        system = _with_earlier_rows(system, *piece, np.float64(penalty), starts - first)
    return np.asarray(system.coordinates)


@compiled
def _with_earlier_rows(
    system: NormalEquations,
    features: Array,
    y: Array,
    weights: Array,
    penalty: Array,
    starts: Array,
) -> NormalEquations:
    """The system with further rows, and solved for each column whose start is among those."""

    def fitted(column: Array) -> Array:
        start = starts[column]
        own = jnp.where(jnp.arange(len(y), dtype=start.dtype) >= start, weights, 0)

        def solved() -> Array:
            return system.changed_by(moments_of(features, y, own)).solved(penalty).coordinates

        return only_if((start >= 0) & (start < len(y)), solved, system.coordinates)[:, column]

    coordinates = jax.lax.map(fitted, jnp.arange(len(starts))).T
    return replace(system.changed_by(moments_of(features, y, weights)), coordinates=coordinates)


def _empty_system(basis: Basis, num_outputs: int) -> NormalEquations:
    """Normal equations without samples, made on the host so that nothing compiles."""
    zeros = np.zeros((basis.width, basis.width + num_outputs))
    return NormalEquations(basis, *jax.device_put([zeros[:, basis.width :], zeros, zeros]))


class Correction(eqx.Module):
    """A weighted sum of Gaussian kernels around landmarks."""

    lengthscale: Float[np.ndarray, " inputs"]
    centers: Float[np.ndarray, "r inputs"]
    coefficients: Float[np.ndarray, "r d"]

    @float64_on_cpu()
    def __call__(self, x: Float[np.ndarray, "q inputs"]) -> Float[np.ndarray, "q d"]:
        kernel, x, centers = _widened(self.lengthscale, x, self.centers)
        width = padded_size(len(centers), least=128)
        terms = kernel, zero_padded(centers, width), zero_padded(self.coefficients, width)
        return np.asarray(map_pieces(_evaluate, terms, x, MOST_LANDMARKS))


@compiled
def _evaluate(terms: tuple[Gaussian, Array, Array], points: Array) -> Array:
    kernel, centers, coefficients = terms
    return apply_kernel(kernel, points, centers, coefficients)


def _widened(lengthscale: np.ndarray, x: Matrix, z: Matrix) -> tuple[Gaussian, Matrix, Matrix]:
    """The kernel and two sets of points, with inputs of 0 up to one of a few dimensions."""
    extra = (0, padded_size(len(lengthscale), 8, 1 + (len(lengthscale) > 16)) - len(lengthscale))
    kernel = Gaussian(np.pad(lengthscale, extra, constant_values=1))
    return kernel, np.pad(x, ((0, 0), extra)), np.pad(z, ((0, 0), extra))


@float64_on_cpu()
def fits_to_prefixes(
    lengthscale: np.ndarray, x: Matrix, y: Matrix, sizes: Int[np.ndarray, " m"], penalties: Matrix
) -> Float[np.ndarray, "penalties n m"]:
    """For each penalty, the Gaussian ridge of column j on its first sizes[j] rows, at every x."""
    known = int(sizes.max())
    known = padded_size(known, least=64, steps_per_doubling=1 if known <= 256 else 4)
    kernel, points, _ = _widened(lengthscale, x, x[:0])
    points = zero_padded(points, max(len(x), known + known // 4))
    found = _prefix_predictions(kernel, points, zero_padded(y[:known], known), sizes, penalties)
    return np.asarray(found)[:, : len(x)]


@compiled
def _prefix_predictions(
    kernel: Kernel,
    x: Float[Array, "n d"],
    y: Float[Array, "p m"],
    sizes: Int[Array, " m"],
    penalties: Float[Array, " k"],
) -> Float[Array, "k n m"]:
    """For each penalty, the exact fit of column j to its first sizes[j] rows, at every x.

    One Cholesky factor serves all columns, as its leading block is that of the earlier samples.
    """
    gram = kernel_table(kernel, x, x[: len(y)].T)
    counts = jnp.arange(len(y), dtype=sizes.dtype)[:, None] < sizes[None]

    def predictions(penalty: Scalar) -> Array:
        factor = cholesky(add_to_diagonal(gram[: len(y)], penalty))
        white = jnp.where(counts, solve_lower(factor, y), 0)
        return matmul(gram, jax.scipy.linalg.solve_triangular(factor, white, "T", lower=True))

    return jax.lax.map(predictions, penalties)


@float64_on_cpu()
def fit_correction(
    lengthscale: np.ndarray,
    x: Matrix,
    y: Matrix,
    shares: Sequence[tuple[float, np.ndarray | float]],
    tolerance: float,
    max_rank: int,
) -> Correction:
    """Σ share · (ridge with that penalty) over the pairs (penalty, share), on shared landmarks."""
    kernel, x, pool = _widened(lengthscale, x, thinned(x, _LANDMARK_POOL))
    pool = np.resize(pool, (min(padded_size(len(pool), 256), _LANDMARK_POOL), pool.shape[1]))
    most = min(max_rank, MOST_LANDMARKS)
    basis = select_landmarks(kernel, pool, MOST_LANDMARKS, tolerance, max_rank=most, on_host=True)
    rank = int(basis.rank)
    basis = basis.resized(padded_size(rank, least=256 if len(x) <= 4 * _PIECE else 64))
    system = _empty_system(basis, y.shape[1])
    for start in range(0, len(x), _PIECE):
        piece = rows_between(Samples(x, y, None, len(x)), start, start + _PIECE)
        system = _with_samples(system, kernel, padded(piece, _PIECE))
    coefficients = sum(
        np.asarray(_coefficients(system, np.float64(penalty))) * share for penalty, share in shares
    )
    centers = np.asarray(basis.centers)[:rank, : len(lengthscale)]
    return Correction(lengthscale, centers, np.asarray(coefficients)[:rank])


@compiled
def _coefficients(system: NormalEquations, penalty: Array) -> Array:
    return system.space.coefficients(system.solved(penalty).coordinates)


def leading_components(lengthscale: np.ndarray, pool: Matrix, number: int) -> Correction:
    """The Nyström features of a Gaussian kernel that have the most variance on a small pool."""
    values, vectors = np.linalg.eigh(Correction(lengthscale, pool, np.eye(len(pool)))(pool))
    values, vectors = values[-number:], vectors[:, -number:]
    return Correction(lengthscale, pool, vectors / np.sqrt(np.maximum(values, 1e-6)))
