"""Limits for a finite chain's transitions, stationary law and mixing, from counts alone."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    as_float,
    default_float,
    eigh,
    is_traced,
    limited_count,
    namespace,
    require_finite,
    results_are_traced,
)
from ..bounds import Guarantee, all_hold, assume, check
from .arguments import probability
from .binomial import binomial_limits
from .interval_powers import Matrix, interval_powers

MAX_STATES = 2000
MAX_STEPS = 10**6
MAX_WORK = 3 * 10**10  # N³ · steps


class Interval(NamedTuple):
    """A lower and an upper limit, of one shape."""

    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]


class ChainLimits(Guarantee):
    """Limits that hold all together. If the result is not valid, they exclude nothing.

    Attributes:
        transitions: For each entry of the transition matrix.
        stationary: For each state's probability, under any stationary law.
        spectral_gap: For 1 less the second eigenvalue of (P + P*)/2, with P* the time reversal.
        mixing_time: An upper limit for the steps until every start is within ¼ of the stationary
            law, in total variation. It is inf if the counts cannot show that the chain mixes.
        dependence_factor: An upper limit for Δ = Σ_j δ(Pʲ), or inf likewise. It is the `dependence`
            of `mk.bounds` for states; next-state pairs have 1 + Δ.
        num_steps: How many powers of the matrix were enclosed.
    """

    transitions: Interval
    stationary: Interval
    spectral_gap: Interval
    mixing_time: Float[Array, ""]
    dependence_factor: Float[Array, ""]
    num_steps: Int[Array, ""]

    def _title(self) -> str:
        return f"Limits for a chain on {self.stationary.lower.shape[-1]} states"

    def _figures(self) -> Iterable[tuple[str, ArrayLike]]:
        for name in "transitions", "stationary":
            lower, upper = map(np.asarray, getattr(self, name))
            yield f"{name}: widths", upper - lower
        yield "spectral_gap: lower", self.spectral_gap.lower
        yield "spectral_gap: upper", self.spectral_gap.upper
        yield "mixing_time: upper", self.mixing_time
        yield "dependence_factor: upper", self.dependence_factor


def chain_limits(
    counts: ArrayLike, *, failure_probability: ArrayLike = 0.05, steps: int = 1000
) -> ChainLimits:
    """Finite-sample limits for a chain, from its transition counts. It need not be reversible.

    With k moves i → j among n departures from i, the limits for P_ij enclose the p with

        pᵏ (1 − p)ⁿ⁻ᵏ > (δ/N²) Beta(k + ½, n − k + ½) / Beta(½, ½).

    The others hold for every matrix within those. With probability 1 − δ all of them hold at once,
    from any start and at every length of the sequence.

    Args:
        counts: Shape (N, N): how often each state was followed by each, in one or several paths.
            Include the states that never occurred. N is at most 2,000.
        failure_probability: δ.
        steps: The most powers of the matrix to enclose, at O(N³) each, with N³ · steps at most
            3 · 10¹⁰. Any number is valid; a chain that mixes slowly gains from more. With 0, only
            the transitions get limits.

    Examples:
        >>> limits = mk.inference.chain_limits([[900, 100], [100, 300]])
        >>> [round(float(end[0]), 4) for end in limits.stationary], float(limits.mixing_time)
        ([0.5479, 0.837], 6.0)
    """
    traced = results_are_traced(counts, failure_probability)
    xp, dtype = (jnp, default_float()) if traced else (np, np.dtype(np.float64))
    moves, steps = _checked(counts, steps, dtype)
    failure = probability(failure_probability, "failure_probability", dtype) / moves.size
    hypotheses = (
        assume("the data are a Markov chain whose transition matrix does not change"),
        assume("the states were listed beforehand"),
        check("the counts are whole numbers, and not negative", _is_count(moves)),
    )
    # Without counts the limits exclude nothing.
    moves = xp.where(all_hold(hypotheses), moves, 0)
    lower, upper = binomial_limits(moves, moves.sum(axis=1, keepdims=True), failure)
    powers = interval_powers(lower, upper, steps)
    least, most = powers.lower.min(axis=0), powers.upper.max(axis=0)
    gap = xp.asarray(0, dtype), xp.asarray(2, dtype)
    if steps and len(moves) > 1:
        gap = (
            xp.maximum(_laplacian_gap(least[:, None] * lower, most, -1), 0),
            xp.minimum(_laplacian_gap(most[:, None] * upper, least, 1), 2),
        )

    def result(values: Data) -> Array:
        return jax.device_put(xp.asarray(values, default_float()))

    return ChainLimits(
        Interval(result(lower), result(upper)),
        Interval(result(least), result(most)),
        Interval(*map(result, gap)),
        result(powers.mixing_time),
        result(powers.dependence),
        jax.device_put(xp.asarray(powers.steps, np.int32)),
        hypotheses=hypotheses,
        asymptotic=False,
    )


def _is_count(values: Matrix) -> Data:
    xp = namespace(values)
    return xp.isfinite(values) & (values >= 0) & (values == xp.round(values))


def _checked(counts: ArrayLike, steps: int, dtype: np.dtype) -> tuple[Matrix, int]:
    moves = as_float(counts, "counts", dtype)
    if moves.ndim != 2 or len(moves) != moves.shape[1] or not moves.size:
        raise ValueError(f"counts must be a square matrix, but has shape {moves.shape}.")
    size = limited_count(len(moves), "The number of states", MAX_STATES)
    steps = limited_count(steps, "steps", MAX_STEPS, at_least=0)
    if size**3 * steps > MAX_WORK:
        raise ValueError(
            f"A step costs N³, so on {size:,} states the limit is steps={MAX_WORK // size**3}, but "
            f"steps is {steps:,}. Fewer steps give limits that are valid too."
        )
    require_finite(moves, "counts")
    if not is_traced(moves) and not _is_count(moves).all():
        row, column = np.argwhere(~_is_count(moves))[0]
        raise ValueError(
            f"counts must be whole numbers of moves, not negative, but counts[{row}, {column}] is "
            f"{moves[row, column]:g}."
        )
    return moves, steps


def _laplacian_gap(flows: Matrix, masses: Float[Data, " N"], outward: int) -> Float[Data, ""]:
    """The second eigenvalue of the Laplacian of (F + Fᵀ)/2 relative to the masses.

    It is moved by its rounding error in the direction `outward`, and is infinite in that direction
    if a mass vanishes.
    """
    xp, size = namespace(flows, masses), len(masses)
    precision = float(np.finfo(flows.dtype).eps)
    is_regular = masses.min() > precision**2
    edges = xp.where(np.eye(size, dtype=bool), 0, flows + flows.T) / 2
    scales = xp.where(is_regular, masses, 1) ** -0.5
    matrix = scales[:, None] * (xp.diag(edges.sum(axis=1)) - edges) * scales[None]
    values = np.linalg.eigvalsh(matrix) if xp is np else eigh(matrix)[0]
    margin = xp.where(is_regular, size * precision * values[-1], math.inf)
    return values[1] + outward * margin
