"""How strongly a chain's states depend on each other: measured on a path, or reported in full.

The reports of finite chains are plain numbers and lists, which the command line prints.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, as_rows, parameter, require_finite
from .estimation import Tally, clopper_pearson, count_transitions, dense_estimate, encode_labels
from .finite.analysis import OnHost
from .finite.chain import FiniteChain
from .sparse import graphs

_SHORTEST_PATH = 4
MOST_STATES_FOR_MIXING = 500  # its constants take hundreds of matrix products
MOST_STATES_FOR_MATRICES = 1000
_STEPS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
_MOST_STATES_FOR_ALPHA = 14
_MOST_ABSORBING = 12
_MOST_INDICATORS = 16
_MOST_INDICATOR_VALUES = 5 * 10**5


def autocorrelation_time(path: ArrayLike) -> Array:
    """An estimate of 1 + 2 Σ_k corr(X_0, X_k): how many steps are worth one independent sample.

    The sum is cut off by Geyer's (1992) initial monotone sequence rule. It is too small unless the
    path is some 50 times longer than the result. A constant path gives 1.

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
    `correlation`. The slowest of the coordinates and their squared deviations decides, so that
    dependence in the spread counts too. It is an estimate, and no guarantee of independence.
    """
    level = float(parameter(correlation, "correlation", above=0, below=1))
    rows = np.asarray(_checked(path))
    deviations = rows - rows.mean(axis=0)
    scaled = deviations / np.maximum(np.abs(deviations).max(axis=0), np.finfo(rows.dtype).tiny)
    times = np.asarray(_autocorrelation_time(np.hstack([scaled, scaled**2])))
    decay = float(np.abs((times - 1) / (times + 1)).max())
    return 1 if decay <= level else math.ceil(math.log(level) / math.log(decay))


def _checked(path: ArrayLike) -> Float[Data, "T d"]:
    rows = as_rows(path, "path")
    require_finite(rows, "path")
    if len(rows) < _SHORTEST_PATH:
        raise ValueError(
            f"An autocorrelation needs at least {_SHORTEST_PATH} states, but path has {len(rows)}."
        )
    return rows


@jax.jit
def _autocorrelation_time(rows: Float[Array, "T d"]) -> Float[Array, " d"]:
    length = len(rows)
    shifted = rows - rows[:1]  # makes a constant column exactly 0
    size = jnp.abs(shifted).max(axis=0, keepdims=True)
    scaled = shifted / jnp.where(size > 0, size, 1)
    padded_length = 1 << (2 * length - 1).bit_length()
    spectrum = jnp.fft.rfft(scaled - scaled.mean(axis=0, keepdims=True), padded_length, axis=0)
    covariances = jnp.fft.irfft(spectrum.real**2 + spectrum.imag**2, axis=0)[: length // 2 * 2]
    pair_sums = jax.lax.cummin(covariances[0::2] + covariances[1::2], axis=0)
    varies = size[0] > 0
    time = 2 * jnp.maximum(pair_sums, 0).sum(axis=0) / jnp.where(varies, covariances[0], 1) - 1
    # An alternating path can give an estimate of 0 or less.
    return jnp.where(varies, jnp.maximum(time, 1 / max(1, math.log10(length))), 1)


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
        "path": _dependence(codes[codes >= 0]) if len(sequences) == 1 else None,
    }


def _transitions(tally: Tally, level: float) -> dict[str, list[Any]]:
    """The transitions that occur, as columns. States are given by their positions."""
    seen = tally.counts.tocoo()
    visits = tally.visits[seen.row]
    columns = (seen.row, seen.col, seen.data, seen.data / visits)
    columns += tuple(
        np.where(tally.is_absorbing[seen.row], 1, clopper_pearson(seen.data, visits, level))
    )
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
    return {
        "length": len(codes),
        "autocorrelation_time": time,
        "effective_sample_size": len(codes) / time,
        "decorrelation_lag": max(map(decorrelation_lag, parts)),
    }
