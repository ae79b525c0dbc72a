"""The operator's slow modes, and their timescales with intervals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy.special import stdtrit

from .._core import Data, namespace, parameter
from .algebra import as_complex, leading_eigenpairs, product, whitening_of
from .features import Features
from .frames import NUM_BLOCKS, Frames, runs_of
from .sums import moments, sum_over_pairs


class Timescales(NamedTuple):
    """Implied timescales in frames, slowest first, with the ends of an interval for each.

    Attributes:
        value: −lag / ln|λ| for each eigenvalue λ, and inf if |λ| ≥ 1.
        lower: The lower ends.
        upper: The upper ends. One is inf if its timescale is longer than all paths together.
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
        return ratio(joined(self.decays).sum(axis=-2), joined(self.masses).sum(axis=-2))


def joined(parts: Float[Data, "*shape 2"]) -> Complex[Data, "*shape"]:
    """Complex numbers from their real and imaginary parts."""
    xp = namespace(parts)
    return as_complex(xp.asarray(parts[..., 0])) + 1j * as_complex(xp.asarray(parts[..., 1]))


def ratio(decay: Data, mass: Data) -> Data:
    """decay / mass. Where there is no mass, that is 1: an eigenvalue of 0."""
    xp = namespace(decay, mass)
    return xp.where(mass == 0, 1, decay / xp.where(mass == 0, 1, mass))


def left_out(shares: Data) -> Data:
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


def checked_level(level: float) -> float:
    """A level strictly between 0 and 1."""
    return float(parameter(level, "level", above=0, below=1))


def slow_modes(
    features: Features, points: Float[Data, "n z"], frames: Frames, lag: int, num_modes: int
) -> Modes:
    """The leading eigenpairs of Gram⁻¹ · Σ ψ(x)ψ(y)ᵀ after the constant's.

    There is no ridge, which would shorten the timescales, and no symmetrising, which is right
    only for a reversible chain in equilibrium. A mode that the features have no room for is 0.
    """
    sums, dtype = sum_over_pairs(moments, features, points, runs_of(frames, lag)), points.dtype
    xp, count = namespace(sums), sums.gram[:, 0, 0].sum()
    gram, drift = sums.gram / count, sums.drift / count
    whitening = whitening_of(gram.sum(axis=0), dtype)
    operator = product(whitening, (gram + drift).sum(axis=0), whitening.T)
    values, left, right = leading_eigenpairs(operator[1:, 1:], num_modes)
    centring = as_complex(whitening[1:].T)
    # Out of equilibrium, an eigenfunction's mean over the frames is not 0.
    shift = product(as_complex(operator[0, 1:]), right)
    is_one = xp.abs(values - 1) < 1e-9
    shift = xp.where(is_one, 0, shift / xp.where(is_one, 1, values - 1))
    left, right = product(centring, left), product(centring, right)

    def shares(blocks: Data) -> Data:
        parts = as_complex(product(blocks, right.real)) + 1j * as_complex(
            product(blocks, right.imag)
        )
        return (left[None] * parts).sum(axis=1)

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


def timescales_of(modes: Modes, lag: int, num_frames: int, level: float) -> Timescales:
    """Intervals that are symmetric in the logarithm, from a jackknife over the blocks.

    With g and f held fixed, E g(x)f(y) / E g(x)f(x) is the eigenvalue without a block up to
    second order. So no eigenproblem is solved again, and no two modes can change places.
    """
    xp, gaps = namespace(modes), modes.gaps
    rates = rates_of(gaps)
    others = rates_of(ratio(left_out(joined(modes.decays)), left_out(joined(modes.masses))))
    margins = two_sided_quantile(checked_level(level)) * jackknife_error(others)
    decays = rates > 0
    rates = xp.where(decays, rates, 1)
    value, factors = xp.where(gaps == 1, 0, lag / rates), xp.exp(xp.minimum(margins / rates, 50))
    # Where no decay is seen, all that can be said is that the rate is within its margin.
    least = xp.minimum(lag / margins, num_frames)
    lower = xp.where(margins > rates, xp.minimum(lag / (rates + margins), value), value / factors)
    lower = xp.where(decays, xp.where(value > num_frames, xp.minimum(lower, least), lower), least)
    upper = xp.where(decays & (value <= num_frames), value * factors, np.inf)
    return Timescales(xp.where(decays, value, np.inf), lower, upper)
