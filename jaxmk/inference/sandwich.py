"""The sandwich covariance of a ridge fit, and simulated quantiles of its Gaussian limit.

The terms φ_t ε_t are martingale differences. They are uncorrelated however slowly the chain mixes,
so the covariance needs neither blocks nor lags. It is held in the eigenbasis of the features' Gram
matrix, where a change of penalty is diagonal.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core import Scalar, Square, eigh, gram_of_rows, matmul, safe_sqrt
from ..kernels import Kernel, kernel_diagonal
from ..solvers import Basis, NormalEquations, Samples, Tile, rows_per_tile, scan_tiles

PerOutput = Float[Array, " m"]
Penalties = Float[Array, "*m"]  # one for each output, or one for all
Coordinates = Float[Array, "r m"]

_CANDIDATES = np.logspace(-9, 2, 23)  # in units of the mean K(x, x)
_LEAST_USUAL = 1e-3
NUM_DRAWS = 4000
_LEAST_TAIL_DRAWS = 10


class Spectrum(NamedTuple):
    """V = ΦᵀΦ = vectors · diag(values) · vectorsᵀ, for the features Φ of some samples.

    Attributes:
        basis: It has observed the samples' kernel errors.
        projected: vectorsᵀ Φᵀ y.
    """

    kernel: Kernel
    basis: Basis
    values: Float[Array, " r"]
    vectors: Square
    projected: Coordinates

    @classmethod
    def of(cls, kernel: Kernel, basis: Basis, samples: Samples) -> Self:
        """The spectrum of the samples' features in a basis, from one pass over them."""
        system = NormalEquations.of(kernel, basis, samples)
        values, vectors = eigh(system.gram)
        # Below this an eigenvalue is rounding error, which a small penalty would magnify.
        floor = jnp.finfo(values.dtype).eps * values[-1]
        projected = matmul(vectors.T, system.right)
        return cls(kernel, system.space, jnp.maximum(values, floor), vectors, projected)

    def features(self, points: Float[Array, "q d"]) -> Float[Array, "q r"]:
        """φ in the eigenbasis."""
        return matmul(self.vectors.T, self.basis.features(self.kernel, points).T).T

    def gains(self, penalties: Penalties) -> Coordinates:
        """The eigenvalues of (V + aI)⁻¹, for each output's penalty a."""
        shifts = jnp.full(self.projected.shape, penalties, self.values.dtype)
        return 1 / (self.values[:, None] + shifts)

    def fit(self, penalties: Penalties, points: Float[Array, "q d"]) -> Float[Array, "q m"]:
        """The ridge fit at some points."""
        return matmul(self.features(points), self.gains(penalties) * self.projected)


def cross_validated(spectrum: Spectrum, samples: Samples) -> PerOutput:
    """Each output's penalty of least generalised cross-validation error, RSS/(1 − tr H/n)².

    An unusually small one must be well above rounding, and must gain a degree of freedom's worth.
    """
    values, squares = spectrum.values[None], spectrum.projected**2
    size = jnp.asarray(samples.size, values.dtype)
    scale = values.sum() / size
    floor = jnp.minimum(1000 * jnp.finfo(values.dtype).eps * size, _LEAST_USUAL)
    candidates = jnp.maximum(_CANDIDATES.astype(values.dtype), floor) * jnp.where(
        scale > 0, scale, 1
    )
    penalties, least = candidates[:, None], candidates[0]
    gains = 1 / (values + penalties)
    total = matmul(jnp.asarray(samples.weights), samples.y**2)[None]
    closest = total - matmul((values + 2 * least) * gains[:1] ** 2, squares)
    # What a larger penalty adds to the least RSS is written so that no digits cancel.
    rises = (penalties - least) * gains * gains[:1] * (penalties * gains + least * gains[:1])
    residuals = jnp.maximum(closest, 0) + matmul(rises, squares)
    freedom = 1 - jnp.sum(values * gains, axis=1, keepdims=True) / size
    handicaps = jnp.where(_CANDIDATES[:, None] < _LEAST_USUAL / 2, 1 + 2 / size, 1)
    return candidates[jnp.argmin(handicaps * residuals / freedom**2, axis=0)]


class Sandwich(NamedTuple):
    """A ridge fit with A = V + aI, whose coordinates have covariance C = A⁻¹ (Σ ẽ² φφᵀ) A⁻¹.

    Attributes:
        pilot: The penalties of the fit whose leave-one-out residuals are ẽ.
        gains: The eigenvalues of A⁻¹.
        whitened: A^½ C A^½ for each output. Unlike C, it is well scaled.
        residuals: The pilot's, over √(1 − leverage), so that all have one variance. They are as
            large as the ẽ on average, even if the pilot interpolates.
        freedom: The pilot's degrees of freedom.
    """

    spectrum: Spectrum
    pilot: Penalties
    gains: Coordinates
    whitened: Float[Array, "m r r"]
    residuals: Float[Array, "n m"]
    freedom: PerOutput

    @classmethod
    def of(cls, spectrum: Spectrum, samples: Samples, pilot: Penalties, penalty: Penalties) -> Self:
        """The fit with `penalty`, and its covariance from a second pass over the samples."""
        pilot_gains, gains = spectrum.gains(pilot), spectrum.gains(penalty)
        least = jnp.finfo(gains.dtype).eps

        def add(total: Array, tile: Tile) -> tuple[Array, Array]:
            features = spectrum.features(tile.x).T
            fitted = matmul((pilot_gains * spectrum.projected).T, features)
            unused = jnp.maximum(1 - matmul(pilot_gains.T, features**2), least)
            errors = (tile.y.T - fitted) * tile.weights[None] / unused
            middle = jax.lax.map(lambda row: gram_of_rows(features * row[None]), errors)
            return total + middle, (errors * jnp.sqrt(unused)).T

        width, num_outputs = gains.shape
        zeros = jnp.zeros((num_outputs, width, width), gains.dtype)
        middle, residuals = scan_tiles(add, zeros, samples, rows_per_tile(len(samples.x), width))
        roots = jnp.sqrt(gains.T)
        freedom, size = matmul(spectrum.values, pilot_gains), jnp.asarray(samples.size, gains.dtype)
        residuals /= jnp.sqrt(jnp.maximum(1 - freedom / size, least))[None]
        whitened = roots[:, :, None] * middle * roots[:, None, :]
        return cls(spectrum, pilot, gains, whitened, residuals, freedom)

    def lacks_landmarks(self, samples: Samples) -> Bool[Array, " m"]:
        """Whether the kernel error could bias a target of the fit's norm by more than its noise."""
        spectrum = self.spectrum
        peaks = kernel_diagonal(spectrum.kernel, jnp.asarray(samples.x))
        unspanned = matmul(jnp.asarray(samples.weights), peaks) - spectrum.values.sum()
        norms = jnp.sum((spectrum.gains(self.pilot) * spectrum.projected) ** 2, axis=0)
        return unspanned * norms > matmul(spectrum.values, self.variances)

    @property
    def coordinates(self) -> Coordinates:
        """The fit's weights on the features."""
        return self.gains * self.spectrum.projected

    @property
    def variances(self) -> Coordinates:
        """The diagonal of C."""
        return self.gains * jnp.diagonal(self.whitened, axis1=1, axis2=2).T

    def root(self, output: Array) -> Square:
        """An R with R Rᵀ = C, for one output."""
        values, vectors = eigh(self.whitened[output])
        return jnp.sqrt(self.gains[:, output, None]) * vectors * safe_sqrt(values)[None]

    def weights_of_form(self, diagonal: Coordinates) -> Coordinates:
        """For e ~ N(0, C), Σ diagonal · e² is a sum of χ²₁ variables with these weights."""
        roots = safe_sqrt(diagonal * self.gains).T
        scaled = roots[:, :, None] * self.whitened * roots[:, None, :]
        return jnp.maximum(jax.lax.map(lambda matrix: eigh(matrix)[0], scaled), 0).T


def normal_draws(key: PRNGKeyArray, width: int, dtype: DTypeLike) -> Float[Array, "width draws"]:
    """Standard normal vectors, one in each column."""
    return jax.random.normal(key, (width, NUM_DRAWS), dtype)


def normal_quantile(tail: Scalar) -> Scalar:
    """The z with P(N(0, 1) > z) = tail."""
    return -jax.scipy.special.ndtri(tail)


def simulated_quantile(values: Float[Array, "*m draws"], tail: Scalar, bound: Array) -> Array:
    """The 1 − tail quantile, or a proved `bound` on it if the draws do not reach that far."""
    is_resolved = tail * NUM_DRAWS >= _LEAST_TAIL_DRAWS
    return jnp.where(is_resolved, jnp.quantile(values, 1 - tail, axis=-1), bound)


def chi_square_quantile(
    key: PRNGKeyArray, weights: Float[Array, "r m"], tail: Scalar
) -> Float[Array, " m"]:
    """The 1 − tail quantile of Σ weights · χ²₁, for each column of weights."""
    level, most = -jnp.log(tail), weights.max(axis=0)
    shares = weights / jnp.where(most > 0, most, 1)[None]
    # Laurent and Massart (2000), Lemma 1.
    bound = shares.sum(axis=0) + 2 * jnp.sqrt(level * jnp.sum(shares**2, axis=0)) + 2 * level
    draws = normal_draws(key, len(weights), weights.dtype)
    return most * simulated_quantile(matmul(shares.T, draws**2), tail, bound)
