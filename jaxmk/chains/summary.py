"""Everything that is known about a finite chain, as plain numbers and lists."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from . import graphs
from .diagnostics import SHORTEST_PATH, autocorrelation_time, decorrelation_lag
from .estimation import Tally, clopper_pearson, count_transitions, dense_estimate
from .finite import FiniteChain
from .labels import encode_labels

MOST_STATES_FOR_MIXING = 500  # its constants take hundreds of matrix products
MOST_STATES_FOR_MATRICES = 1000
_STEPS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
_MOST_STATES_FOR_ALPHA = 14
_MOST_INDICATORS = 16
_MOST_INDICATOR_VALUES = 5 * 10**5


def summarize_chain(
    chain: FiniteChain, names: Sequence[Any] | None = None, full: bool = False
) -> dict[str, Any]:
    """The structure and the mixing constants of a chain, with its states called by their names.

    Unless `full`, what is too slow or too large for so many states is None, and is listed under
    the key "skipped".
    """
    states = list(chain.states.tolist() if names is None else names)
    dense = np.asarray(chain.transition_matrix)
    summary = _structure(sparse.csr_array(dense), states, chain.is_estimate)
    if full or len(states) <= MOST_STATES_FOR_MATRICES:
        summary["transition_matrix"] = dense.tolist()
    if not full and len(states) > MOST_STATES_FOR_MIXING:
        return _completed_cheaply(summary, sparse.csr_array(dense))
    laws = np.asarray(chain.stationary_distributions())
    return summary | {
        "period": int(chain.period()),
        "reversible": bool(chain.is_reversible()),
        "stationary": laws.tolist(),
        # Distances from "the" stationary law mean nothing when there are several.
        "mixing": _mixing(chain) if len(laws) == 1 else None,
        "skipped": [],
    }


def _structure(matrix: sparse.csr_array, states: list[Any], is_estimate: bool) -> dict[str, Any]:
    classes = [
        {"states": [states[row] for row in rows], "closed": graphs.is_closed(matrix, rows)}
        for rows in graphs.communicating_classes(matrix)
    ]
    return {
        "states": states,
        "is_estimate": is_estimate,
        "transition_matrix": None,
        "classes": classes,
        "irreducible": len(classes) == 1,
    }


def _completed_cheaply(summary: dict[str, Any], matrix: sparse.csr_array) -> dict[str, Any]:
    classes = zip(graphs.communicating_classes(matrix), summary["classes"], strict=True)
    blocks = [(rows, matrix[rows][:, rows]) for rows, part in classes if part["closed"]]
    laws = np.zeros((len(blocks), matrix.shape[0]))
    for law, (rows, block) in zip(laws, blocks, strict=True):
        law[rows] = np.nan if (solved := graphs.solved_law(block)) is None else solved
    summary = summary | {
        "period": math.lcm(*(graphs.class_period(block) for _, block in blocks)),
        "reversible": None,
        "stationary": None if np.isnan(laws).any() else laws.tolist(),
        "mixing": None,
    }
    return summary | {"skipped": [key for key, value in summary.items() if value is None]}


def _mixing(chain: FiniteChain) -> dict[str, Any]:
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


def summarize_labels(sequence: Iterable[Any], level: float, full: bool = False) -> dict[str, Any]:
    """The summary of the chain estimated from labels, with the counts and the path's dependence."""
    labels, codes = encode_labels(sequence)
    tally, names = count_transitions(labels, codes), ("counts", "lower", "upper")
    if full or len(labels) <= MOST_STATES_FOR_MATRICES:
        estimate = dense_estimate(tally, level)
        summary = summarize_chain(estimate.chain, labels, full)
        summary |= {name: getattr(estimate, name).tolist() for name in names}
    else:
        matrix = tally.matrix()
        summary = _structure(matrix, list(labels), True) | dict.fromkeys(names)
        summary = _completed_cheaply(summary, matrix)
    return summary | {
        "transitions": _transitions(tally, level),
        "level": level,
        "unobserved": list(tally.unobserved),
        "path": _dependence(codes[codes >= 0]),
    }


def _transitions(tally: Tally, level: float) -> dict[str, list[Any]]:
    """The transitions that occur, as columns. States are given by their positions."""
    seen = tally.counts.tocoo()
    visits = tally.visits[seen.row]
    columns = (seen.row, seen.col, seen.data, seen.data / visits)
    columns += tuple(clopper_pearson(seen.data, visits, level))
    names = ("from", "to", "count", "probability", "lower", "upper")
    return {name: column.tolist() for name, column in zip(names, columns, strict=True)}


def _dependence(codes: np.ndarray) -> dict[str, Any] | None:
    """Labels have no mean, so the slowest of the commonest labels' indicators stands for them."""
    if len(codes) < SHORTEST_PATH:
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
