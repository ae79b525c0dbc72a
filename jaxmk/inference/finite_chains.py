"""Limits for a finite chain's transitions, stationary law and mixing, from counts alone.

Each transition probability gets a confidence sequence, from the Jeffreys mixture of binomial
likelihoods. The other limits enclose the powers of every stochastic matrix within those.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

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
    while_loop,
)
from ..bounds import Guarantee, all_hold, assume, check
from .arguments import probability

MAX_STATES = 2000
MAX_STEPS = 10**6
MAX_WORK = 3 * 10**10  # N³ · steps
_BISECTIONS = 64
_LEAST_FOR_SERIES = 64
Matrix = Float[Data, "N N"]
_TILE_VALUES = 2**15
_MOST_SUMMARY_STATES = 500
_MOST_SUMMARY_STEPS = 1000
_QUICK_WORK = 5 * 10**7  # N³ · steps, about a second
_CERTAIN = 10**9  # moves, whose limits enclose a known row to 1e-7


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
        dependence_factor: An upper limit for Δ = Σ_j δ(Pʲ), inf if `mixing_time` is. It is the
            `dependence` of `mk.bounds` for states; next-state pairs have 1 + Δ.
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
    lower, upper = _binomial_limits(moves, moves.sum(axis=1, keepdims=True), failure)
    powers = _interval_powers(lower, upper, steps)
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


def summarize_limits(
    counts: Sequence[Sequence[int]] | None, absorbing: Sequence[int], level: float, full: bool
) -> dict[str, Any] | None:
    """What `chain_limits` gives in about a second, or with `full` all it can. None if too large.

    `absorbing` are the rows of the states that are known never to be left.
    """
    if counts is None or len(counts) > (MAX_STATES if full else _MOST_SUMMARY_STATES):
        return None
    moves, known = np.array(counts), np.array(absorbing, int)
    moves[known, known] = _CERTAIN
    quick, most = (
        min(_MOST_SUMMARY_STEPS, work // len(moves) ** 3) for work in (_QUICK_WORK, MAX_WORK)
    )
    steps = most if full else quick
    limits = chain_limits(moves, failure_probability=1 - level, steps=steps)
    transitions = np.array(limits.transitions)
    transitions[:, known] = np.eye(len(moves))[known]
    time = float(limits.mixing_time)
    return {
        "transitions": _ends(Interval(*transitions)),
        "stationary": _ends(limits.stationary),
        "spectral_gap": _ends(limits.spectral_gap),
        "mixing_time": time if math.isfinite(time) else None,
        "num_steps": int(limits.num_steps),
        "cut_short": int(limits.num_steps) == steps < most,
    }


def _ends(interval: Interval) -> dict[str, Any]:
    return {name: end.tolist() for name, end in interval._asdict().items()}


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


def _binomial_limits(
    hits: Matrix, trials: Float[Data, "N 1"], failure: Float[Data, ""]
) -> tuple[Matrix, Matrix]:
    """The ends of the set of p with pᵏ (1 − p)ⁿ⁻ᵏ > δ Beta(k + ½, n − k + ½) / Beta(½, ½)."""
    misses = trials - hits
    if namespace(hits, failure) is not np:
        return _lower_limit(hits, misses, failure), 1 - _lower_limit(misses, hits, failure)
    # Most pairs of counts repeat, and complex numbers sort faster than rows.
    pairs, index = np.unique(hits + 1j * misses, return_inverse=True)
    lower = _lower_limit(pairs.real, pairs.imag, failure)
    upper = 1 - _lower_limit(pairs.imag, pairs.real, failure)
    return lower[index].reshape(hits.shape), upper[index].reshape(hits.shape)


def _stirling_remainder(count: Data, shift: float) -> Data:
    """ln Γ(k + shift) − k ln k + k, for a shift of ½ or 1, without cancellation at large k."""
    xp = namespace(count)
    special = scipy.special if xp is np else jax.scipy.special
    small, large = xp.minimum(count, _LEAST_FOR_SERIES), xp.maximum(count, _LEAST_FOR_SERIES)
    direct = special.gammaln(small + shift) - special.xlogy(small, small) + small
    first, third = (1 / 12, -1 / 360) if shift == 1 else (-1 / 24, 7 / 2880)
    series = math.log(2 * math.pi) / 2 + (shift - 0.5) * xp.log(large)
    return xp.where(count < _LEAST_FOR_SERIES, direct, series + (first + third / large**2) / large)


def _lower_limit(hits: Data, misses: Data, failure: Float[Data, ""]) -> Data:
    """The least p whose log-likelihood is within the mixture's regret and ln(1/δ) of the best."""
    xp = namespace(hits, failure)
    regret = _stirling_remainder(hits + misses, 1) + math.log(math.pi)
    allowed = regret - _stirling_remainder(hits, 0.5) - _stirling_remainder(misses, 0.5)
    allowed -= xp.log(failure)
    some_hits, some_misses = xp.maximum(hits, 1), xp.maximum(misses, 1)

    # The unknown is u = ln(estimate/p), in which no digits cancel.
    def halve(state: tuple[int, Data, Data]) -> tuple[int, Data, Data]:
        steps, inside, outside = state
        middle = (inside + outside) / 2
        loss = hits * middle - misses * xp.log1p(-xp.expm1(-middle) * hits / some_misses)
        is_out = loss >= allowed
        return steps + 1, xp.where(is_out, inside, middle), xp.where(is_out, middle, outside)

    start = (0, xp.zeros_like(allowed), allowed / some_hits + 1)
    outside = while_loop(lambda state: state[0] < _BISECTIONS, halve, start)[2]
    return hits / xp.maximum(hits + misses, 1) * xp.exp(-outside)


class _Powers(NamedTuple):
    """Limits for Pᵏ, and what the first k powers imply.

    Attributes:
        steps: k.
        dobrushin_sum: An upper limit for Σ δ(Pʲ) over j ≤ k.
        dependence: An upper limit for that sum over all j.
        is_moving: Whether the last step changed the limits.
    """

    steps: int | Data
    lower: Matrix
    upper: Matrix
    dobrushin_sum: Float[Data, ""]
    mixing_time: Float[Data, ""]
    dependence: Float[Data, ""]
    is_moving: Bool[Data, ""]


def _interval_powers(lower: Matrix, upper: Matrix, steps: int) -> _Powers:
    """Limits for Pᵏ where lower ≤ P ≤ upper, at k = `steps` or once they have stopped moving."""
    xp, size, dtype = namespace(lower), len(lower), lower.dtype
    precision = 4 * size * float(np.finfo(dtype).eps)
    # By columns, so that a sort of the next states moves whole rows.
    room, spare = (upper - lower).T, xp.maximum(1 - lower.sum(axis=1), 0)[None, None]
    floor = lower.T[None]

    def least_means(values: Float[Data, "b N"]) -> Float[Data, "b N"]:
        """For each row of values and each state, their least mean under a law in its limits."""
        order = xp.argsort(values, axis=1)
        # The mass above the lower limits goes to the smallest values first.
        placed = xp.minimum(xp.cumsum(room[order], axis=1), spare)
        rises = xp.diff(xp.take_along_axis(values, order, axis=1), axis=1)
        fixed = (values[:, :, None] * floor).sum(axis=1)
        lowest = values.min(axis=1, keepdims=True) * spare[0]
        return fixed + lowest + (rises[:, :, None] * (spare - placed[:, :-1])).sum(axis=1)

    def advance(last: _Powers) -> _Powers:
        means = _map_rows(least_means, xp.hstack([last.lower, -last.upper]).T).T
        least, most = xp.maximum(means[:, :size], 0), xp.minimum(-means[:, size:], 1)
        overlap = _map_rows(lambda rows: xp.minimum(rows[:, None], least[None]).sum(2), least).min()
        # 1 − overlap bounds the Dobrushin coefficient. Rounding alone must not prove mixing.
        mixes = overlap > precision
        share = xp.clip(overlap, precision, 1 - precision)
        rounds = xp.ceil(math.log(0.25) / xp.log1p(-share))
        time = xp.asarray(last.steps + 1, dtype) * rounds
        change = xp.maximum(xp.abs(least - last.lower), xp.abs(most - last.upper)).max()
        return _Powers(
            last.steps + 1,
            least,
            most,
            last.dobrushin_sum + xp.maximum(1 - overlap, 0),
            xp.minimum(last.mixing_time, xp.where(mixes, time, np.inf)),
            xp.minimum(last.dependence, xp.where(mixes, last.dobrushin_sum / share, np.inf)),
            change > precision,
        )

    identity = xp.eye(size, dtype=dtype)
    one, never = xp.ones((), dtype), xp.full((), np.inf, dtype)
    start = _Powers(0, identity, identity, one, never, never, xp.asarray(True))
    return while_loop(lambda last: last.is_moving & (last.steps < steps), advance, start)


def _map_rows(function: Callable[[Data], Data], rows: Float[Data, "k N"]) -> Float[Data, "k N"]:
    """A function that takes N² values of scratch memory for each row, on a few rows at a time."""
    length = max(_TILE_VALUES // rows.shape[1] ** 2, 1)
    if length >= len(rows):
        return function(rows)
    if isinstance(rows, np.ndarray):
        return np.vstack([function(rows[at : at + length]) for at in range(0, len(rows), length)])
    return jax.lax.map(lambda row: function(row[None])[0], rows, batch_size=length)
