"""The steps of De Scalzi's (2025) error analysis, each a bound in its own right. h = r − ½."""

import jax.numpy as jnp
from jaxtyping import Array

from ..theory import KernelConstants
from .constants import CONVERGENCE, HOLDER_KERNEL, SOURCE, Number, formula
from .result import Bound, Hypothesis, assume, check


def source_hypotheses(source_order: Array, source_norm: Array) -> list[Hypothesis]:
    """The source condition, with an order in the range that ridge regression can use."""
    return [
        assume(SOURCE, unless=jnp.isinf(source_norm)),
        check("½ < source_order ≤ 3/2", (source_order > 0.5) & (source_order <= 1.5)),
    ]


@formula
def approximation_error(
    regularization: Number, *, source_order: Number, source_norm: Number
) -> Bound:
    """‖f_{λ,π} − f_ρ‖_K ≤ ‖g‖ λʰ, where f_ρ = Tʳg and h = r − ½ (Proposition 4.3.2)."""
    return Bound(
        "‖f_{λ,π} − f_ρ‖_K",
        "De Scalzi 2025, Proposition 4.3.2",
        source_norm * regularization ** (source_order - 0.5),
        {},
        source_hypotheses(source_order, source_norm),
    )


@formula
def drift_error(
    regularization: Number,
    *,
    constants: KernelConstants,
    holder_distance: Number,
    residual_norm: Number,
) -> Bound:
    """‖f_{λ,μ} − f_{λ,ν}‖_K ≤ (C_K/λ) ‖μ − ν‖ ‖f_{λ,ν} − f_ρ‖_Cˢ (Proposition 4.3.3).

    Corollary 4.3.4 is the case ν = π, with Cαᵗ for the distance, and `constants.embedding` times
    `approximation_error` for the norm.

    Args:
        regularization: λ.
        constants: From `mk.theory.kernel_constants`.
        holder_distance: ‖μ − ν‖ in the dual of the Hölder space; at most 2 tv(μ, ν).
        residual_norm: ‖f_{λ,ν} − f_ρ‖_∞ plus its Hölder seminorm.
    """
    return Bound(
        "‖f_{λ,μ} − f_{λ,ν}‖_K",
        "De Scalzi 2025, Proposition 4.3.3",
        constants.holder_norm * holder_distance * residual_norm / regularization,
        {},
        [assume(HOLDER_KERNEL), assume("the two laws and the residual have at most these norms")],
    )


@formula
def regularization_shift(
    regularization: Number,
    other_regularization: Number,
    *,
    source_order: Number,
    source_norm: Number,
) -> Bound:
    """‖f_{λ,π} − f_{λ',π}‖_K ≤ ‖g‖ |λʰ − λ'ʰ| / h, where h = r − ½ (Proposition 4.3.6)."""
    power = source_order - 0.5
    return Bound(
        "‖f_{λ,π} − f_{λ',π}‖_K",
        "De Scalzi 2025, Proposition 4.3.6",
        source_norm * jnp.abs(regularization**power - other_regularization**power) / power,
        {},
        source_hypotheses(source_order, source_norm),
    )


@formula
def target_increment(
    time: Number,
    regularization: Number,
    *,
    regularization_power: Number,
    constants: KernelConstants,
    convergence_scale: Number,
    convergence_rate: Number,
    source_order: Number,
    source_norm: Number,
) -> Bound:
    """How far f_{λ_t,μ_t} moves between the steps t − 1 and t (Corollary 4.3.7).

    With λ_t = λ₀ (t + 1)^−β and the drift r = ‖g‖ C_K J C α^(t−1) λ_t^(h−1), it is at most
    4 (r + ‖g‖ λ_tʰ/(t + 1)), or 2r if β = 0.

    Args:
        time: t, at least 1.
        regularization: λ₀.
        regularization_power: β.
        constants: From `mk.theory.kernel_constants`.
        convergence_scale: C in ‖μ_t − π‖ ≤ Cαᵗ, from the chain's `holder_rate`.
        convergence_rate: α.
        source_order: r = h + ½.
        source_norm: ‖g‖.
    """
    current = regularization * (time + 1) ** -regularization_power
    bias = source_norm * current ** (source_order - 0.5)
    distance = convergence_scale * convergence_rate ** (time - 1)
    drift = constants.holder_norm * constants.embedding * distance * bias / current
    decays = regularization_power > 0
    terms = {
        "drift": jnp.where(decays, 4.0, 2.0) * drift,
        "shift": jnp.where(decays, 4 * bias / (time + 1), 0),
    }
    return Bound(
        "‖f_{λ,μ} at step t − f_{λ,μ} at step t − 1‖_K",
        "De Scalzi 2025, Corollary 4.3.7",
        sum(terms.values()),
        terms,
        [
            check("the time is at least 1", time >= 1),
            check("regularization_power is at most 1", regularization_power <= 1),
            assume(CONVERGENCE),
            assume(HOLDER_KERNEL),
            *source_hypotheses(source_order, source_norm),
        ],
    )
