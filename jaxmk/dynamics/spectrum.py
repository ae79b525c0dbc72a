"""The operator's slow modes, and what they give: timescales, a test of Markovianity, and sets.

Intervals come from a jackknife over blocks of time (Künsch, 1989).
"""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact, Int
from scipy.special import stdtrit

from .._core import Data, compiled, confidence_level, matmul, namespace
from .algebra import as_complex, leading_eigenpairs, product, whitening_of
from .features import Features, moments, ridge_matrix, sum_over_pairs
from .frames import NUM_BLOCKS, Frames, block_edges, require_pairs, runs_of

# Features only approximate an eigenfunction, and enough data would reject any of them.
_TOLERATED_ERROR = 0.05  # of a timescale

_TOLERATED_CORRELATION = 0.05
# A random walk, whose timescale is infinite, seems to relax under this many times in a path.
_FEWEST_RELAXATIONS = 20

_NUM_ROUNDS = 20


class Timescales(NamedTuple):
    """Implied timescales in frames, slowest first, with the ends of an interval for each.

    Attributes:
        value: −lag / ln|λ| for each eigenvalue λ, and inf if |λ| ≥ 1.
        lower: The lower ends. One is 0 if its eigenvalue is lost in the noise.
        upper: The upper ends. One is inf if the paths are too short to show it.
    """

    value: Float[Data, " k"]
    lower: Float[Data, " k"]
    upper: Float[Data, " k"]


class Modes(NamedTuple):
    """Eigenfunctions f = ψᵀ @ right, and their duals g = ψᵀ @ left, for which E g(x)f(x) = 1.

    Each array holds real and imaginary parts along its last axis.

    Attributes:
        masses: Each block's share of E g(x)f(x).
        decays: Each block's share of E g(x)(f(x) − f(y)), which is 1 − λ.
    """

    right: Float[Data, "r k 2"]
    left: Float[Data, "r k 2"]
    masses: Float[Data, "blocks k 2"]
    decays: Float[Data, "blocks k 2"]

    @property
    def gaps(self) -> Complex[Data, " k"]:
        """1 − λ."""
        return _ratio(joined(self.decays).sum(axis=-2), joined(self.masses).sum(axis=-2))

    @property
    def jackknife_gaps(self) -> Complex[Data, "blocks k"]:
        """1 − λ without each block in turn, with the eigenfunctions held fixed."""
        return _ratio(_left_out(joined(self.decays)), _left_out(joined(self.masses)))


def joined(parts: Float[Data, "*shape 2"]) -> Complex[Data, "*shape"]:
    """Complex numbers from their real and imaginary parts."""
    xp = namespace(parts)
    return as_complex(xp.asarray(parts[..., 0])) + 1j * as_complex(xp.asarray(parts[..., 1]))


def _ratio(decay: Data, mass: Data) -> Data:
    """decay / mass. Where there is no mass, that is 1: an eigenvalue of 0."""
    xp = namespace(decay, mass)
    return xp.where(mass == 0, 1, decay / xp.where(mass == 0, 1, mass))


def _left_out(shares: Data) -> Data:
    """The total without each block in turn. Blocks lie along the last axis but one."""
    return shares.sum(axis=-2, keepdims=True) - shares


def jackknife_error(estimates: Data) -> Data:
    """The standard error from the estimates that each leave one block out."""
    deviations = estimates - estimates.mean(axis=-2, keepdims=True)
    squares = (deviations * deviations.conj()).real.mean(axis=-2)
    return namespace(estimates).sqrt((NUM_BLOCKS - 1) * squares + 1e-30)


def two_sided_quantile(level: float) -> float:
    """Student's quantile for an interval from the blocks' jackknife."""
    return float(stdtrit(NUM_BLOCKS - 1, (1 + level) / 2))


def slow_modes(
    features: Features,
    points: Float[Data, "n z"],
    frames: Frames,
    lag: int,
    num_modes: int,
    ridge: Data | int,
) -> Modes:
    """The leading eigenpairs of Gram⁻¹ · Σ ψ(x)ψ(y)ᵀ after the constant's.

    A ridge shapes the eigenfunctions alone: in the eigenvalues it would shorten the timescales.
    There is no symmetrising, which is right only for a reversible chain in equilibrium. A mode
    that the features have no room for is 0.
    """
    sums, dtype = sum_over_pairs(moments, features, points, runs_of(frames, lag)), points.dtype
    xp, count = namespace(sums), sums.gram[:, 0, 0].sum()
    gram, drift = sums.gram / count, sums.drift / count
    whitening = whitening_of(gram.sum(axis=0) + ridge_matrix(ridge, features, gram) / count, dtype)
    operator = product(whitening, (gram + drift).sum(axis=0), whitening.T)
    values, left, right = leading_eigenpairs(operator[1:, 1:], num_modes)
    centring = as_complex(whitening[1:].T)
    # Out of equilibrium, an eigenfunction's mean over the frames is not 0.
    shift = product(as_complex(operator[0, 1:]), right)
    is_one = xp.abs(values - 1) < 1e-9
    shift = xp.where(is_one, 0, shift / xp.where(is_one, 1, values - 1))
    left, right = product(centring, left), product(centring, right)

    def shares(blocks: Data) -> Data:
        real, imaginary = (as_complex(product(blocks, part)) for part in (right.real, right.imag))
        return (left[None] * (real + 1j * imaginary)).sum(axis=1)

    masses, decays = shares(gram), -shares(drift)
    # The whole of g has mean 0, but a block of it has not, so f's constant counts there.
    masses = masses + product(as_complex(gram[:, 0]), left) * shift[None]
    right = right + xp.where(np.arange(len(right))[:, None] == 0, shift[None], 0)
    exists = masses.sum(axis=0).real[None] > 0.5
    parts = (xp.where(exists, part, 0) for part in (right, left, masses, decays))
    return Modes(*(xp.stack([part.real, part.imag], axis=-1).astype(dtype) for part in parts))


def rates_of(gaps: Complex[Data, "*shape"]) -> Float[Data, "*shape"]:
    """−ln|λ| from 1 − λ, without losing a small one to rounding."""
    xp = namespace(gaps)
    change = gaps.real**2 + gaps.imag**2 - 2 * gaps.real
    return -xp.log1p(xp.maximum(change, np.finfo(change.dtype).eps - 1)) / 2


def is_unresolved(modes: Modes, lag: int, num_frames: int) -> Bool[Data, " k"]:
    """Which modes are too slow for the paths. A random walk's k-th decays k² times as fast."""
    relaxations = rates_of(modes.gaps) * (num_frames / lag)
    fewest = _FEWEST_RELAXATIONS * np.arange(1, len(relaxations) + 1, dtype=relaxations.dtype) ** 2
    return (relaxations < fewest) & (relaxations[0] < _FEWEST_RELAXATIONS)


def timescales_of(
    modes: Modes, later: Modes | None, lag: int, num_frames: int, level: float
) -> Timescales:
    """The timescales, with intervals that also hold the decay during the second lag, if given.

    A sensor's noise or a fast hidden coordinate takes its toll during the first lag alone, and a
    bias too small for the Chapman–Kolmogorov test can still be as large as the interval. At lag 1
    the second lag counts only if it clearly differs, as it is the noisier.
    """
    xp, quantile = namespace(modes), two_sided_quantile(confidence_level(level))
    value, lower, upper = _interval(modes, lag, num_frames, quantile)
    upper = xp.where(is_unresolved(modes, lag, num_frames), np.inf, upper)
    if later is not None:
        _, least, most = _interval(later, lag, num_frames, quantile)
        noise = jackknife_error(later.jackknife_gaps - modes.jackknife_gaps)
        differs = (xp.abs(later.gaps - modes.gaps) > two_sided_quantile(0.99) * noise) | (lag > 1)
        widest = xp.where(differs, xp.maximum(upper, most), upper)
        # No mode outlasts the slowest.
        upper = xp.maximum(upper, xp.minimum(widest, widest[0]))
        lower = xp.where(differs, xp.minimum(lower, least), lower)
    # On r features and n frames, noise alone gives eigenvalues of √(r/n) (the circular law),
    # or of some standard errors where it lies in a few slow features.
    size = (modes.right != 0).any(axis=-1).sum(axis=0).astype(value.dtype)
    errors = size.clip(max=25) ** 0.5 * jackknife_error(modes.jackknife_gaps)
    floor = xp.maximum(1.5 * (size / num_frames) ** 0.5, errors)
    is_noise = xp.abs(1 - modes.gaps) < floor
    if later is not None and lag > 1:  # then no decay is seen that could bound what is hidden
        upper = xp.where(is_noise[0], np.inf, upper)
    return Timescales(value, xp.where(is_noise, 0, lower), upper)


def _interval(modes: Modes, lag: int, num_frames: int, quantile: float) -> Timescales:
    """Intervals that are symmetric in the logarithm, from a jackknife over the blocks.

    With g and f held fixed, E g(x)f(y) / E g(x)f(x) is the eigenvalue without a block up to
    second order. So no eigenproblem is solved again, and no two modes can change places.
    """
    xp, gaps = namespace(modes), modes.gaps
    rates, margins = rates_of(gaps), quantile * jackknife_error(rates_of(modes.jackknife_gaps))
    decays = rates > 0
    rates = xp.where(decays, rates, 1)
    value, factors = xp.where(gaps == 1, 0, lag / rates), xp.exp(xp.minimum(margins / rates, 50))
    # Where no decay is seen, all that can be said is that the rate is within its margin.
    least = xp.minimum(lag / margins, num_frames)
    lower = xp.where(margins > rates, xp.minimum(lag / (rates + margins), value), value / factors)
    lower = xp.where(decays, xp.where(value > num_frames, xp.minimum(lower, least), lower), least)
    upper = xp.where(decays & (value <= num_frames), value * factors, np.inf)
    return Timescales(xp.where(decays, value, np.inf), lower, upper)


class ChapmanKolmogorov(NamedTuple):
    """How much of each mode is left after longer lags. A row is a lag, and a column a mode.

    Attributes:
        lags: In frames.
        predicted: λ^m at m times the model's lag.
        observed: E g(X_t) f(X_{t+lag}) / E g(X_t) f(X_t), for the eigenfunction f and its dual g.
        margin: How far apart the two may be: a jackknife interval that holds for all entries at
            once, plus the effect of an error of 5% in the timescale.
        agrees: Whether all are within their margins.
    """

    lags: Int[np.ndarray, " m"]
    predicted: Inexact[np.ndarray, "m k"]
    observed: Inexact[np.ndarray, "m k"]
    margin: Float[np.ndarray, "m k"]
    agrees: bool


def decays_between(
    duals: Inexact[np.ndarray, "k n"],
    values: Inexact[np.ndarray, "k n"],
    frames: Frames,
    start: int,
    end: int,
) -> Complex[np.ndarray, "2 blocks k"]:
    """Each block's Σ g(X_t)(f(X_{t+start}) − f(X_{t+end})), and its Σ g(X_t) f(X_{t+start})."""
    require_pairs(frames.num_pairs(end), end)
    edges, sums = block_edges(values.shape[1]).clip(max=values.shape[1] - end), []
    for first, last in pairwise(edges):
        weights = duals[:, first:last] * (frames.remaining[None, first:last] >= end)
        before, after = (values[:, first + shift : last + shift] for shift in (start, end))
        sums.append([np.einsum("kn,kn->k", weights, part) for part in (before - after, before)])
    return np.array(sums, complex).swapaxes(0, 1)


def has_correlation(pairs: Frames, level: float) -> bool:
    """Whether some column is clearly correlated with itself in the next frame."""
    columns = np.array(pairs.states.T, float, order="C")
    columns -= columns[:, pairs.remaining > 0].mean(axis=1, keepdims=True)
    decay, mass = decays_between(columns, columns, pairs, 0, 1)
    errors = jackknife_error(_ratio(_left_out(decay), _left_out(mass)))
    margins = two_sided_quantile(1 - (1 - level) / len(errors)) * errors + _TOLERATED_CORRELATION
    return bool((np.abs(1 - _ratio(decay.sum(axis=0), mass.sum(axis=0))) > margins).any())


def compare_decays(
    modes: Modes,
    duals: Inexact[np.ndarray, "k n"],
    values: Inexact[np.ndarray, "k n"],
    frames: Frames,
    lag: int,
    multiples: list[int],
    level: float,
) -> ChapmanKolmogorov:
    """The Chapman–Kolmogorov test (Prinz et al., 2011), from g and f at every frame."""
    parts = [decays_between(duals, values, frames, 0, multiple * lag) for multiple in multiples]
    powers, (decay, mass) = np.array(multiples)[:, None], np.stack(parts, axis=1)
    predicted = np.asarray(1 - modes.gaps) ** powers
    observed = 1 - np.asarray(_ratio(decay.sum(axis=1), mass.sum(axis=1)))
    others = 1 - modes.jackknife_gaps
    errors = jackknife_error(
        1 - _ratio(_left_out(decay), _left_out(mass)) - others ** powers[:, None]
    )
    margin = two_sided_quantile(1 - (1 - level) / errors.size) * np.asarray(errors)
    margin += _TOLERATED_ERROR * np.abs(predicted * powers * rates_of(modes.gaps)) + 1e-6
    agrees = bool((np.abs(observed - predicted) <= margin).all())
    if not modes.gaps.imag.any():
        predicted, observed = predicted.real, observed.real
    return ChapmanKolmogorov(lag * powers[:, 0], predicted, observed, margin, agrees)


@compiled
def membership_map(values: Float[Array, "m k"]) -> Float[Array, "k+1 k+1"]:
    """The matrix that takes (1, f) to weights on k + 1 corners, the most populous first.

    Metastable sets are the corners of the simplex that the slow eigenfunctions f fill. PCCA+
    (Deuflhard and Weber, 2005) starts from the outermost samples of f. Those are where a smooth
    basis overshoots, so each corner then moves to the mean of the samples that belong to it most.
    """
    points = jnp.column_stack([jnp.ones(len(values), values.dtype), values])
    size = points.shape[1]

    def assigned(corners: Array) -> Array:
        weights = matmul(points, jnp.linalg.pinv(corners))
        return jax.nn.one_hot(weights.argmax(axis=1), size, dtype=points.dtype)

    def recentred(_: int, corners: Array) -> Array:
        sums = matmul(assigned(corners).T, points)
        return jnp.where(sums[:, :1] > 0, sums / jnp.maximum(sums[:, :1], 1), corners)

    corners = jax.lax.fori_loop(0, _NUM_ROUNDS, recentred, points[_outermost(values)])
    return jnp.linalg.pinv(corners[jnp.argsort(-assigned(corners).sum(axis=0))])


def _outermost(values: Float[Array, "m k"]) -> Array:
    """The sample farthest from the mean, then each time the farthest from the span so far."""
    rows = [((values - values.mean(axis=0)[None]) ** 2).sum(axis=1).argmax()]
    rest = values - values[rows[0]][None]
    for _ in range(values.shape[1]):
        squares = (rest**2).sum(axis=1)
        rows.append(squares.argmax())
        edge = rest[rows[-1]]
        rest = rest - matmul(rest, edge)[:, None] * edge[None] / jnp.maximum(squares.max(), 1e-30)
    return jnp.stack(rows)
