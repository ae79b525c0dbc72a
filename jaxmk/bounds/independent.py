"""The results that De Scalzi (2025) quotes for independent, identically distributed samples."""

import jax.numpy as jnp

from ..learners import KernelSGD
from .constants import BOUNDED_KERNEL, BOUNDED_OUTPUT, IDENTICAL, INDEPENDENT, Number, formula
from .covering import EXCESS_RISK
from .online import plain_start
from .pieces import source_hypotheses
from .result import Bound, assume, check
from .schedules import BOUNDARY_TOLERANCE, power_laws

BOUNDED_NOISE = "|y − f_ρ(x)| is at most noise_bound"
BIASES = "the target is in the RKHS, with at most these biases"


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
            assume(BIASES, unless=jnp.isinf(squared_rkhs_bias)),
            assume(BOUNDED_KERNEL, unless=jnp.isinf(kernel_bound)),
            assume(BOUNDED_NOISE, unless=jnp.isinf(noise_bound)),
            check("there are at least least_samples samples", num_samples >= least),
        ],
    )


@formula
def independent_online_error(
    learner: KernelSGD,
    num_samples: Number,
    *,
    kernel_bound: Number,
    output_bound: Number,
    source_order: Number,
    source_norm: Number,
    failure_probability: Number = 0.05,
) -> Bound:
    """‖f_t − f_ρ‖_K for the schedule of `delayed_sgd`: Theorem 2.4.3, after Tarrès and Yao (2014).

    With that schedule's a and t₀ it is at most

        C₀/(t + t₀) + (C₁ a^(½−r) + C₂ a) max(1, ln(2/δ)) (t + t₀)^(−(2r−1)/(4r+2)),
        C₀ = 2M t₀^((4r+3)/(4r+2)),  C₁ = (20r − 2) ‖g‖/((2r − 1)(2r + 3)),  C₂ = 20 (k + 1)² M/k.

    The arguments are those of `online_error`, with M ≥ |y|.
    """
    (scale, step_power, offset), regularization = power_laws(learner)
    delay, doubled = offset - 1, 2 * source_order
    power = doubled / (doubled + 1)
    time = num_samples + delay
    level = jnp.maximum(1, jnp.log(2 / failure_probability))
    decay = level * time ** (-(doubled - 1) / (2 * doubled + 2))
    smoothness = (10 * doubled - 2) / ((doubled - 1) * (doubled + 3))
    terms = {
        "initial": 2 * output_bound * delay ** ((2 * doubled + 3) / (2 * doubled + 2)) / time,
        "approximation": smoothness * source_norm * scale ** (0.5 - source_order) * decay,
        "noise": 20 * (kernel_bound + 1) ** 2 * output_bound / kernel_bound * scale * decay,
    }
    prescribed = jnp.stack([1 / scale, 1 - power, offset, power])
    given = jnp.append(regularization, step_power)
    waits = delay**power >= (scale * kernel_bound**2 + 1) * (1 - BOUNDARY_TOLERANCE)
    follows = jnp.allclose(given, prescribed, rtol=BOUNDARY_TOLERANCE, atol=0)
    return Bound(
        "the RKHS error ‖f − f_ρ‖_K",
        "De Scalzi 2025, Theorem 2.4.3",
        sum(terms.values()),
        terms,
        [
            assume(INDEPENDENT),
            assume(IDENTICAL),
            *source_hypotheses(source_order, source_norm),
            assume(BOUNDED_KERNEL, unless=jnp.isinf(kernel_bound)),
            assume(BOUNDED_OUTPUT, unless=jnp.isinf(output_bound)),
            check("the schedule is that of delayed_sgd", follows & waits & (scale >= 1)),
            check("the learner does not average", not learner.average),
            plain_start(learner),
        ],
        trivial=kernel_bound ** (doubled - 1) * source_norm,
    )
