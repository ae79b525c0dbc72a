"""How strongly a chain's states depend on each other: measured on a path, or reported in full.

The reports of finite chains are plain numbers and lists, which the command line prints.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from scipy.fft import next_fast_len

from .._core import Data, as_rows, parameter, require_finite
from .estimation import Tally, count_transitions, dense_estimate, encode_labels
from .finite.analysis import OnHost
from .finite.chain import FiniteChain
from .sparse import graphs

_SHORTEST_PATH = 4
# A random walk, whose time is infinite, seems to be under 15 times as long as its own.
_FEWEST_TIMES = 15
_HIGHEST_ORDER = 1024
MOST_STATES_FOR_MIXING = 500  # its constants take hundreds of matrix products
MOST_STATES_FOR_MATRICES = 1000
_STEPS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
_MOST_STATES_FOR_ALPHA = 14
_MOST_ABSORBING = 12
_MOST_INDICATORS = 16
_MOST_INDICATOR_VALUES = 5 * 10**5


def autocorrelation_time(path: ArrayLike) -> Array:
    """An estimate of 1 + 2 Σ_k corr(X_0, X_k): how many steps are worth one independent sample.

    It is the spectrum at frequency 0 of a fitted autoregression, which follows oscillations and
    seasons. Where no correlation is clearly negative, Geyer's (1992) initial monotone sequence
    estimate is taken if it is larger, as it sees a weak and slow component better. A path that is
    too short to show its time, under about 15 times as long, gives inf. A constant path gives 1.

    Args:
        path: Shape (T,), or (T, d) for one result for each coordinate.

    Examples:
        >>> path = mk.simulate(jax.random.key(0), mk.catalog.Autoregression(0.5), 0.0, 50_000)
        >>> round(float(mk.chains.autocorrelation_time(path)))
        3
    """
    return _autocorrelation_time(_checked(path)).reshape(np.shape(path)[1:])


def effective_sample_size(path: ArrayLike) -> Array:
    """The number of independent samples whose mean is as precise as that of the path."""
    time = autocorrelation_time(path)
    return np.shape(path)[0] / time


def decorrelation_lag(path: ArrayLike, correlation: float = 0.05) -> int:
    """The number of steps after which states are about as weakly correlated as asked. Eager.

    This is the lag at which a geometric decay with the path's autocorrelation time falls to
    `correlation`, or the later one at which the envelope of the correlations does, as when they
    oscillate. The slowest of the coordinates and their squared deviations decides, so that
    dependence in the spread counts too. It is an estimate, and no guarantee of independence.

    Raises:
        ValueError: If the correlations last too long for the path to show their end.
    """
    level = float(parameter(correlation, "correlation", above=0, below=1))
    rows = np.asarray(_checked(path))
    if (lag := _decorrelation_lag(rows, level)) >= len(rows):
        raise ValueError(
            f"The path of {len(rows):,} states is too short to show when its correlations end: it "
            "trends, is periodic, or mixes too slowly. Use a longer one, or give the spacing."
        )
    return lag


def _decorrelation_lag(rows: Float[np.ndarray, "T d"], level: float) -> int:
    """`decorrelation_lag`, or at least the path's length if it is too short."""
    length, width = rows.shape
    deviations = rows - rows.mean(axis=0)
    scaled = deviations / np.maximum(np.abs(deviations).max(axis=0), np.finfo(rows.dtype).tiny)
    # Two outliers would pose as a correlation at the lag between them.
    tamed = np.clip(scaled, *np.quantile(scaled[:: 1 + length // 4096], [0.02, 0.98], axis=0))
    correlations = _correlations(np.hstack([scaled, scaled**2, tamed]).astype(rows.dtype))
    times = np.asarray(_initial_sequence_time(correlations))[: 2 * width]
    if np.isinf(times[:width]).any():
        return length
    times = times.clip(1 / max(1, math.log10(length)), length)
    decay = float(np.abs((times - 1) / (times + 1)).max())
    geometric = 1 if decay <= level else math.ceil(math.log(level) / math.log(decay))
    # The envelope is followed while it is clear of the noise, and is geometric from there.
    sizes = np.abs(np.asarray(correlations)[:, 2 * width :])
    noise = np.sqrt((sizes**2).sum(axis=0) / length)
    floors = np.maximum(np.minimum(6 * noise, max(0.5, 6 / length**0.5)), level).clip(max=0.999)
    lasts = ((sizes > floors[None]) * np.arange(len(sizes))[:, None]).max(axis=0)
    envelope = math.floor((lasts * math.log(level) / np.log(floors)).max()) + 1
    return envelope if envelope > 1.5 * geometric else geometric


def _checked(path: ArrayLike) -> Float[Data, "T d"]:
    rows = as_rows(path, "path")
    require_finite(rows, "path")
    if len(rows) < _SHORTEST_PATH:
        raise ValueError(
            f"An autocorrelation needs at least {_SHORTEST_PATH} states, but path has {len(rows)}."
        )
    return rows


@jax.jit
def _correlations(rows: Float[Array, "T d"]) -> Float[Array, "lags d"]:
    """Each column's autocorrelations, at an even number of lags from 0. A constant has none."""
    length = len(rows)
    shifted = rows - rows[:1]  # makes a constant column exactly 0
    size = jnp.abs(shifted).max(axis=0, keepdims=True)
    scaled = shifted / jnp.where(size > 0, size, 1)
    padded_length = next_fast_len(2 * length - 1, real=True)
    spectrum = jnp.fft.rfft(scaled - scaled.mean(axis=0, keepdims=True), padded_length, axis=0)
    covariances = jnp.fft.irfft(spectrum.real**2 + spectrum.imag**2, padded_length, axis=0)
    return (covariances[: length // 2 * 2] / jnp.where(size > 0, covariances[:1], 1)).at[0].set(1)


@partial(jax.jit, static_argnames="width")
def _initial_sequence_time(correlations: Float[Array, "lags d"], width: int = 2) -> Array:
    """Geyer's estimate from sums of `width` correlations, or inf if the path is too short."""
    length = len(correlations)
    groups = correlations[: length - length % width].reshape(length // width, width, -1)
    sums = jnp.maximum(jax.lax.cummin(groups.sum(axis=1), axis=0), 0)
    time, lags = 2 * sums.sum(axis=0) - 1, width * jnp.arange(len(sums), dtype=sums.dtype)
    # Under much noise the time is small, while the correlations that remain last long.
    span = jnp.where(time > 1, 4 * (lags[:, None] * sums).sum(axis=0) / (time + 1) - 1, 0)
    return jnp.where(_FEWEST_TIMES * (jnp.maximum(time, span) - 1) > length, jnp.inf, time)


def _autoregressive_time(correlations: Float[Array, " order+1"], length: int) -> Array:
    """The spectrum at 0 of the Yule-Walker fit whose order is best by Akaike's criterion.

    The fits come from the recursion of Levinson and Durbin. In terms of their partial correlations
    κ, the spectrum is Π (1 + κ)/(1 − κ), and the share of the variance that is left is Π (1 − κ²).
    """
    # A little white noise keeps the recursion stable on a smooth path.
    correlations = correlations.at[0].add(30 * jnp.finfo(correlations.dtype).eps)

    def next_order(errors: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        # The covariances of the forward and backward prediction errors with the path (Schur).
        forward, backward = errors
        ratio = jnp.clip(forward[0] / backward[0], -1 + 1e-7, 1 - 1e-7)
        return (jnp.roll(forward - ratio * backward, -1), backward - ratio * forward), ratio

    start = correlations[1:], correlations[:-1]
    partials = jnp.pad(jax.lax.scan(next_order, start, length=len(start[0]))[1], (1, 0))
    order = jnp.nanargmin(jnp.cumsum(length * jnp.log1p(-(partials**2)) + 2))
    return jnp.exp(2 * jnp.cumsum(jnp.arctanh(partials))[order])


@jax.jit
def _autocorrelation_time(rows: Float[Array, "T d"]) -> Float[Array, " d"]:
    length, correlations = len(rows), _correlations(rows)
    near = correlations[: 1 + min(length // 10 + 1, 2 * math.isqrt(length), _HIGHEST_ORDER)]
    fitted = jax.vmap(lambda column: _autoregressive_time(column, length), 1)(near)
    # Noise ends a sequence of pairs early where correlations are weak. Longer sums outlast it.
    width = 2 * round(length ** (1 / 3) / 2)
    by_pairs, by_runs = (_initial_sequence_time(correlations, each) for each in (2, width))
    initial = jnp.where(by_runs > by_pairs * (1 + 12 * (width / length) ** 0.5), by_runs, by_pairs)
    noise = jnp.sqrt((correlations**2).sum(axis=0) / length)
    oscillates = (near < -jnp.minimum(4 * noise, 0.3)[None]).any(axis=0) & jnp.isfinite(initial)
    time = jnp.where(oscillates, fitted, jnp.maximum(fitted, initial))
    return jnp.where(_FEWEST_TIMES * (time - 1) > length, jnp.inf, time)


def summarize_chain(chain: FiniteChain, full: bool = False) -> dict[str, Any]:
    """The structure and the mixing constants of a chain, with its states called by their labels.

    Unless `full`, what is too slow or too large for so many states is None, and is listed under
    the key "skipped".
    """
    states, analysis = list(chain.labels or chain.states.tolist()), OnHost(chain.transition_matrix)
    numbers, is_closed = analysis.classes
    laws = [analysis.law_on(rows).tolist() for rows in graphs.members(numbers, is_closed)]
    limits = {"transition_matrix": MOST_STATES_FOR_MATRICES, "mixing": MOST_STATES_FOR_MIXING}
    skipped = [key for key, most in limits.items() if not full and len(states) > most]
    matrix = None if "transition_matrix" in skipped else analysis.graph.toarray().tolist()
    return {
        "states": states,
        "is_estimate": chain.is_estimate,
        "transition_matrix": matrix,
        "classes": [
            {"states": [states[row] for row in rows], "closed": bool(closed)}
            for rows, closed in zip(graphs.members(numbers), is_closed, strict=True)
        ],
        "irreducible": analysis.is_irreducible(),
        "period": analysis.period(),
        "reversible": analysis.is_reversible(),
        "stationary": laws,
        # Distances from "the" stationary law mean nothing when there are several.
        "mixing": _mixing(chain) if len(laws) == 1 and "mixing" not in skipped else None,
        "absorption": _absorption(chain, analysis.graph, states),
        "skipped": skipped,
    }


def _absorption(
    chain: FiniteChain, graph: graphs.Graph, states: list[Any]
) -> dict[str, Any] | None:
    """The states that are never left, and how soon each state reaches one of them."""
    is_final = (np.diff(graph.indptr) == 1) & (graph.diagonal() > 0)
    if is_final.all() or not is_final.any():
        return None
    finals = np.flatnonzero(is_final)
    times = np.asarray(chain.passage_time(is_final)).tolist()
    is_few = len(finals) <= _MOST_ABSORBING
    return {
        "states": [states[row] for row in finals],
        "mean_steps": [time if math.isfinite(time) else None for time in times],
        "steps": _STEPS.tolist(),
        "probability": _reached(graph, is_final),
        "probability_by_state": (
            [_reached(graph, np.arange(len(states)) == row) for row in finals] if is_few else None
        ),
    }


def _reached(graph: graphs.Graph, is_final: np.ndarray) -> list[list[float]]:
    """From each state, the probability of being in a set after each of `_STEPS`."""
    within = [is_final.astype(np.float64)]
    for _ in range(_STEPS[-1]):
        within.append(np.minimum(graph @ within[-1], 1))
    return np.array(within)[_STEPS].T.tolist()


def _mixing(chain: FiniteChain) -> dict[str, Any]:
    """The mixing time, rate and gaps, and each coefficient after each of `_STEPS`."""
    coefficients: dict[str, Any] = {
        "tv_distance": chain.tv_distance,
        "dobrushin": chain.dobrushin,
        "doeblin_mass": chain.doeblin_mass,
        "beta_mixing": chain.beta_mixing,
    }
    if chain.num_states <= _MOST_STATES_FOR_ALPHA:
        coefficients["alpha_mixing"] = chain.alpha_mixing
    time, (scale, rate) = float(chain.mixing_time(0.25)), chain.tv_rate()
    return {
        "mixing_time": time if np.isfinite(time) else None,
        "tv_scale": float(scale),
        "tv_rate": float(rate),
        "spectral_gap": float(chain.spectral_gap()),
        "absolute_spectral_gap": float(chain.absolute_spectral_gap()),
        "pseudo_spectral_gap": float(chain.pseudo_spectral_gap()),
        "by_steps": {"steps": _STEPS.tolist()}
        | {name: coefficient(_STEPS).tolist() for name, coefficient in coefficients.items()},
    }


def summarize_labels(
    sequences: list[list[str | None]], level: float, full: bool, absorbing: Sequence[str]
) -> dict[str, Any]:
    """The summary of the chain estimated from labels, with the counts and one path's dependence."""
    labels, codes = encode_labels(sequences)
    tally, names = count_transitions(labels, codes, absorbing), ("counts", "lower", "upper")
    if full or len(labels) <= MOST_STATES_FOR_MATRICES:
        estimate = dense_estimate(tally, level)
        summary = summarize_chain(estimate.chain, full)
        summary |= {name: getattr(estimate, name).tolist() for name in names}
    else:
        summary = summarize_chain(FiniteChain(tally.matrix(), is_estimate=True, labels=labels))
        summary |= dict.fromkeys(names) | {"skipped": [*summary["skipped"], *names]}
    return summary | {
        "transitions": _transitions(tally, level),
        "level": level,
        "unobserved": list(tally.named(tally.is_unobserved)),
        "absorbing": list(tally.named(tally.is_absorbing)),
        "has_memory": tally.has_memory,
        "path": _dependence(codes[codes >= 0]) if len(sequences) == 1 else None,
    }


def _transitions(tally: Tally, level: float) -> dict[str, list[Any]]:
    """The transitions that occur, as columns. States are given by their positions."""
    seen = tally.counts.tocoo()
    ends = np.where(tally.is_absorbing[seen.row], 1, tally.intervals(seen.data, seen.row, level))
    columns = (seen.row, seen.col, seen.data, seen.data / tally.visits[seen.row], *ends)
    names = ("from", "to", "count", "probability", "lower", "upper")
    return {name: column.tolist() for name, column in zip(names, columns, strict=True)}


def _dependence(codes: np.ndarray) -> dict[str, Any] | None:
    """The dependence along one path of labels, by the slowest indicator of a common label."""
    if len(codes) < _SHORTEST_PATH:
        return None
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_INDICATORS]
    indicators = codes[:, None] == commonest[None, :]
    # A long path is taken a few labels at a time, as its spectra need many copies of it.
    width = max(1, _MOST_INDICATOR_VALUES // len(codes))
    parts = np.split(indicators, range(width, len(commonest), width), axis=1)
    time = max(float(autocorrelation_time(part).max()) for part in parts)
    lag = max(_decorrelation_lag(np.asarray(_checked(part)), 0.05) for part in parts)
    return {
        "length": len(codes),
        "autocorrelation_time": time if math.isfinite(time) else None,
        "effective_sample_size": len(codes) / time,
        "decorrelation_lag": lag if lag < len(codes) else None,
    }
