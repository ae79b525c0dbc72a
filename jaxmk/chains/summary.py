"""Everything that is known about a finite chain, as plain numbers and lists."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .diagnostics import SHORTEST_PATH, autocorrelation_time, decorrelation_lag
from .estimation import encode_labels, estimate_from_codes
from .finite import FiniteChain

_STEPS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
_MOST_STATES_FOR_ALPHA = 14
_MOST_INDICATORS = 16


def summarize_chain(chain: FiniteChain, names: Sequence[Any] | None = None) -> dict[str, Any]:
    """The structure and the mixing constants of a chain, with its states called by their names."""
    states = list(chain.states.tolist() if names is None else names)
    laws = np.asarray(chain.stationary_distributions())
    matrix = np.asarray(chain.transition_matrix)
    return {
        "states": states,
        "is_estimate": chain.is_estimate,
        "transition_matrix": matrix.tolist(),
        "classes": [
            {
                "states": [states[row] for row in rows],
                "closed": not np.delete(matrix[rows], rows, axis=1).any(),
            }
            for rows in chain.communicating_classes()
        ],
        "irreducible": bool(chain.is_irreducible()),
        "period": int(chain.period()),
        "reversible": bool(chain.is_reversible()),
        "stationary": laws.tolist(),
        # Distances from "the" stationary law mean nothing when there are several.
        "mixing": _mixing(chain) if len(laws) == 1 else None,
    }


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


def summarize_labels(sequence: Iterable[Any], level: float) -> dict[str, Any]:
    """The summary of the chain estimated from labels, with the counts and the path's dependence."""
    labels, codes = encode_labels(sequence)
    estimate = estimate_from_codes(labels, codes, level)
    return summarize_chain(estimate.chain, labels) | {
        "counts": estimate.counts.tolist(),
        "level": estimate.level,
        "lower": estimate.lower.tolist(),
        "upper": estimate.upper.tolist(),
        "unobserved": list(estimate.unobserved),
        "path": _dependence(codes[codes >= 0]),
    }


def _dependence(codes: np.ndarray) -> dict[str, Any] | None:
    """Labels have no mean, so the slowest of the commonest labels' indicators stands for them."""
    if len(codes) < SHORTEST_PATH:
        return None
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_INDICATORS]
    indicators = codes[:, None] == commonest[None, :]
    time = float(autocorrelation_time(indicators).max())
    return {
        "length": len(codes),
        "autocorrelation_time": time,
        "effective_sample_size": len(codes) / time,
        "decorrelation_lag": decorrelation_lag(indicators),
    }
