"""The excess risk of ridge regression, from stated constants.

On a uniformly ergodic chain the results use covering numbers, and follow Zou, Li and Xu (2012).
The last one is for independent samples, as De Scalzi (2025) quotes it.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import safe_sqrt
from .constants import (
    COVERING,
    IDENTICAL,
    INDEPENDENT,
    REGULARIZATION_ERROR,
    START,
    Number,
    assume_finite,
    formula,
)
from .means import tail_bound
from .result import Bound, Hypothesis, assume, check

EXCESS_RISK = "the excess risk ‖f − f_ρ‖²_π"


@formula
def finite_covering_constant(
    dimension: Number, *, kernel_bound: Number, covering_exponent: Number
) -> Float[Array, ""]:
    """C = n (2k)ˢ / s in ln N(ε) ≤ C ε⁻ˢ, for an RKHS of dimension n; inf unless s ≤ 1.

    N(ε) counts the sup-norm balls of radius ε that cover the unit ball, and k² = sup K(x, x).
    """
    value = dimension * (2 * kernel_bound) ** covering_exponent / covering_exponent
    return jnp.where(covering_exponent <= 1, value, jnp.inf)


@formula
def interval_covering_constant(
    length: Number, *, kernel_bound: Number, increment: Number, covering_exponent: Number
) -> Float[Array, ""]:
    """C = 4kˢ + W (4√κ)ˢ ln 3 in ln N(ε) ≤ C ε⁻ˢ, on an interval of length W; inf unless s ≥ 1.

    The kernel has ‖K_u − K_v‖² ≤ κ |u − v|^(2/s): take `increment` and the reciprocal of
    `exponent` from `mk.theory.kernel_constants`.
    """
    roughness = (4 * safe_sqrt(increment)) ** covering_exponent
    value = 4 * kernel_bound**covering_exponent + length * roughness * jnp.log(3.0)
    return jnp.where(covering_exponent >= 1, value, jnp.inf)


@formula
def power_root_bound(
    coefficient: Number, intercept: Number, *, high_power: Number, low_power: Number
) -> Bound:
    """max((2a)^(1/(p − q)), (2b)^(1/p)), above the positive root of xᵖ = a x^q + b (Lemma 4).

    Args:
        coefficient: a.
        intercept: b.
        high_power: p.
        low_power: q.
    """
    terms = {
        "from_coefficient": (2 * coefficient) ** (1 / (high_power - low_power)),
        "from_intercept": (2 * intercept) ** (1 / high_power),
    }
    return Bound(
        "the positive root of xᵖ = a x^q + b",
        "Zou, Li and Xu 2012, Lemma 4",
        jnp.maximum(*terms.values()),
        terms,
        [check("high_power exceeds low_power", high_power > low_power)],
    )


def _hypotheses(dependence: Array, kernel_bound: Array, output_bound: Array) -> list[Hypothesis]:
    """What every result by covering numbers needs."""
    return [
        *assume_finite(dependence=dependence),
        assume(START),
        *assume_finite(output_bound=output_bound, kernel_bound=kernel_bound),
        assume(COVERING),
    ]


def _loss_range(
    regularization: Array, regularization_error: Array, kernel_bound: Array, output_bound: Array
) -> Array:
    """(k √(D/λ) + M)², the largest squared loss of the regularized target f_λ."""
    return (kernel_bound * safe_sqrt(regularization_error / regularization) + output_bound) ** 2


@formula
def uniform_deviation_tail(
    num_samples: Number,
    deviation: Number,
    *,
    norm_bound: Number,
    kernel_bound: Number,
    output_bound: Number,
    dependence: Number,
    covering_constant: Number,
    covering_exponent: Number,
    as_printed: bool = False,
) -> Bound:
    """2 N(ε/(8RH)) exp(−mε²/(8C₁²A²)), H = kR + M: Theorem 2 of Zou, Li and Xu (2012).

    It bounds the chance that the mean squared residual of some function of norm at most R is ε
    or more from its risk, from a stationary start. The arguments are those of `ridge_risk`.
    C₁ is H²/2, or with `as_printed` the paper's larger H max(kR, M).
    """
    largest_value = kernel_bound * norm_bound
    residual = largest_value + output_bound
    # C₁ must be at least half the range of the squared loss.
    scale = residual * (jnp.maximum(largest_value, output_bound) if as_printed else residual / 2)
    cells = 8 * norm_bound * residual / deviation
    log_covering = covering_constant * cells**covering_exponent
    return tail_bound(
        "Zou, Li and Xu 2012, Theorem 2",
        log_covering - num_samples * (deviation / (scale * dependence)) ** 2 / 8,
        {"log_covering_number": log_covering},
        _hypotheses(dependence, kernel_bound, output_bound),
        quantity="P(sup |risk − empirical risk| ≥ deviation)",
    )


@formula
def ridge_risk(
    num_samples: Number,
    regularization: Number,
    *,
    regularization_error: Number,
    kernel_bound: Number,
    output_bound: Number,
    dependence: Number,
    covering_constant: Number,
    covering_exponent: Number,
    norm_bound: Number = None,
    start_bias: Number = 0.0,
    failure_probability: Number = 0.05,
    as_printed: bool = False,
) -> Bound:
    """The excess risk of ridge regression on a chain: Theorem 3 of Zou, Li and Xu (2012).

    With H = kR + M and L = ln(2/δ), it is at most

        A (k √(D/λ) + M)² √(2L/m) + 4 max(C₁A √(L/m), (C C₁²A² (2RH)ˢ/m)^(1/(2+s))) + D.

    Args:
        num_samples: m.
        regularization: λ, as in `mk.KernelRidge`.
        regularization_error: D(λ), or anything larger.
        kernel_bound: k = sup √K(x, x).
        output_bound: M ≥ |y|.
        dependence: A, from `dependence_factor` or `geometric_dependence`.
        covering_constant: C in ln N(ε) ≤ C ε⁻ˢ.
        covering_exponent: s.
        norm_bound: A fixed R that the fit's RKHS norm never exceeds. The default M/√λ is one.
        start_bias: Σ_j tv(μ_j, π) over the samples; 0 from a stationary start.
        failure_probability: δ.
        as_printed: Use the paper's larger middle term, which needs R ≥ M, and not C₁ = H²/2.
    """
    automatic = output_bound / jnp.sqrt(regularization)
    norm = automatic if norm_bound is None else norm_bound
    confidence = jnp.log(2 / failure_probability) / num_samples
    residual = kernel_bound * norm + output_bound
    fixed_range = _loss_range(regularization, regularization_error, kernel_bound, output_bound)
    if as_printed:
        factor, scale, reach = (kernel_bound + 1) * norm**2, jnp.maximum(kernel_bound, 1), 2.0
    else:
        factor, scale, reach = 1.0, residual**2 / 2, 2 * norm * residual
    power = 1 / (2 + covering_exponent)
    # Each factor gets its own root, since their product overflows float32.
    capacity = (
        (covering_constant / num_samples) ** power
        * (scale * dependence) ** (2 * power)
        * reach ** (covering_exponent * power)
    )
    terms = {
        "fixed_function": dependence * fixed_range * jnp.sqrt(2 * confidence),
        "uniform": 4 * factor * jnp.maximum(scale * dependence * jnp.sqrt(confidence), capacity),
        "regularization_error": regularization_error,
        "start": jnp.where(start_bias > 0, fixed_range + residual**2, 0) * start_bias / num_samples,
    }
    hypotheses = [
        *_hypotheses(dependence, kernel_bound, output_bound),
        assume(REGULARIZATION_ERROR),
    ]
    if norm_bound is not None:
        hypotheses.append(assume("the fit's RKHS norm never exceeds norm_bound"))
    if as_printed:
        hypotheses.append(check("the norm bound is at least output_bound", norm >= output_bound))
    source = "Zou, Li and Xu 2012, Theorem 3"
    return Bound(EXCESS_RISK, source, sum(terms.values()), terms, hypotheses, output_bound**2)


@formula
def large_sample_ridge_risk(
    num_samples: Number,
    regularization: Number,
    *,
    regularization_error: Number,
    kernel_bound: Number,
    output_bound: Number,
    dependence: Number,
    covering_constant: Number,
    covering_exponent: Number,
    failure_probability: Number = 0.05,
) -> Bound:
    """Corollary 1 of Zou, Li and Xu (2012), with the arguments of `ridge_risk`.

    With C₂ = max(k, 1), from a stationary start, the excess risk is at most

        A (k √(D/λ) + M)² √(2L/m) + 4 (k + 1) (M²/λ) (2ˢ C C₂²A²/m)^(1/(2+s)) + D

    once m ≥ (C₂²A²L/4) (L/C)^(2/s). That size is the term `least_samples`; the paper's own,
    which is too small, is `least_samples_as_printed`.
    """
    level = jnp.log(2 / failure_probability)
    spread = (jnp.maximum(kernel_bound, 1) * dependence) ** 2
    capacity = 2**covering_exponent * covering_constant * spread / num_samples
    fixed_range = _loss_range(regularization, regularization_error, kernel_bound, output_bound)
    scale = 4 * (kernel_bound + 1) * output_bound**2 / regularization
    terms = {
        "fixed_function": dependence * fixed_range * jnp.sqrt(2 * level / num_samples),
        "uniform": scale * capacity ** (1 / (2 + covering_exponent)),
        "regularization_error": regularization_error,
    }
    least = spread * level / 4 * (level / covering_constant) ** (2 / covering_exponent)
    printed = least / level ** (1 / covering_exponent)
    return Bound(
        EXCESS_RISK,
        "Zou, Li and Xu 2012, Corollary 1",
        sum(terms.values()),
        terms | {"least_samples": least, "least_samples_as_printed": printed},
        [
            *_hypotheses(dependence, kernel_bound, output_bound),
            assume(REGULARIZATION_ERROR),
            check("the regularization is at most 1", regularization <= 1),
            check("there are at least least_samples samples", num_samples >= least),
        ],
        output_bound**2,
    )


@formula
def ridge_rate(
    num_samples: Number,
    *,
    error_constant: Number,
    error_exponent: Number,
    kernel_bound: Number,
    output_bound: Number,
    dependence: Number,
    covering_constant: Number,
    covering_exponent: Number,
    failure_probability: Number = 0.05,
) -> Bound:
    """Proposition 1 of Zou, Li and Xu (2012): an excess risk of order m^(−b/((1+b)(2+s))).

    It needs D(λ) ≤ C₀ λᵇ, for C₀ = `error_constant` and b = `error_exponent` in (0, 1], and a fit
    with λ = m^(−1/((1+b)(2+s))), which is the term `regularization`. The other arguments are those
    of `ridge_risk`.
    """
    regularization = num_samples ** (-1 / ((1 + error_exponent) * (2 + covering_exponent)))
    # The constant of the rate is the corollary at m = λ = 1.
    unit = large_sample_ridge_risk(
        1.0,
        1.0,
        regularization_error=error_constant,
        kernel_bound=kernel_bound,
        output_bound=output_bound,
        dependence=dependence,
        covering_constant=covering_constant,
        covering_exponent=covering_exponent,
        failure_probability=failure_probability,
    )
    least = unit.terms["least_samples"]
    return Bound(
        EXCESS_RISK,
        "Zou, Li and Xu 2012, Proposition 1",
        unit.formula_value * regularization**error_exponent,
        {"constant": unit.formula_value, "regularization": regularization, "least_samples": least},
        [
            *_hypotheses(dependence, kernel_bound, output_bound),
            assume("D(λ) ≤ error_constant · λ^error_exponent"),
            assume("the fit uses this regularization"),
            check("0 < error_exponent ≤ 1", (error_exponent > 0) & (error_exponent <= 1)),
            check("there are at least least_samples samples", num_samples >= least),
        ],
        output_bound**2,
    )


@formula
def independent_ridge_risk(
    num_samples: Number,
    regularization: Number,
    *,
    squared_bias: Number,
    squared_rkhs_bias: Number,
    effective_dimension: Number,
    kernel_bound: Number,
    noise_bound: Number,
    failure_probability: Number = 0.05,
) -> Bound:
    """The excess risk of ridge regression: Theorem 2.4.2, after De Vito and Caponnetto (2005).

    With c = 128 ln²(8/δ) and n ≥ (ck²/(2λ)) max(𝒩, √(2/c)), it is at most

        c (𝒜 + k⁴ℬ/(n²λ) + k²𝒜/(nλ) + k²Σ²/(n²λ) + Σ²𝒩/n).

    Args:
        num_samples: n.
        regularization: λ.
        squared_bias: 𝒜 = ‖f_λ − f_ρ‖²_π.
        squared_rkhs_bias: ℬ = ‖f_λ − f_ρ‖²_K.
        effective_dimension: 𝒩(λ).
        kernel_bound: k = sup √K(x, x).
        noise_bound: Σ ≥ |y − f_ρ(x)|.
        failure_probability: δ.
    """
    factor = 128 * jnp.log(8 / failure_probability) ** 2
    leverage = kernel_bound**2 / (num_samples * regularization)
    terms = {
        "bias": factor * squared_bias * (1 + leverage),
        "rkhs_bias": factor * leverage * kernel_bound**2 * squared_rkhs_bias / num_samples,
        "variance": factor * noise_bound**2 * (leverage + effective_dimension) / num_samples,
    }
    dimension = jnp.maximum(effective_dimension, jnp.sqrt(2 / factor))
    least = factor * kernel_bound**2 * dimension / (2 * regularization)
    return Bound(
        EXCESS_RISK,
        "De Scalzi 2025, Theorem 2.4.2",
        sum(terms.values()),
        terms | {"least_samples": least},
        [
            assume(INDEPENDENT),
            assume(IDENTICAL),
            *assume_finite(squared_rkhs_bias=squared_rkhs_bias),
            *assume_finite(kernel_bound=kernel_bound, noise_bound=noise_bound),
            check("there are at least least_samples samples", num_samples >= least),
        ],
    )
