"""Kernel SGD with power-law schedules: those that the theorems prescribe, and what they earn.

The results are in closed form. `sgd.online_error` covers any schedule, by finite sums.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import default_float, parameter
from ..kernels import Kernel
from ..learners import KernelSGD, PowerDecay
from ..theory import KernelConstants, require_sgd
from .constants import (
    CONVERGENCE,
    HOLDER_KERNEL,
    IDENTICAL,
    INDEPENDENT,
    Number,
    assume_finite,
    formula,
)
from .result import Bound, assume, check
from .sgd import source_hypotheses, starts_from_zero

# Rounding must not decide whether β + θ is 1: the constants blow up just below it.
_BOUNDARY_TOLERANCE = 1e-6


def power_laws(learner: KernelSGD) -> Float[Array, "2 3"]:
    """(initial, power, offset) of the step size and of the regularization."""
    schedules = require_sgd(learner).step_size, learner.regularization
    if not has_power_laws(learner):
        raise ValueError(
            "This result is for power-law schedules. Give the learner a number or a mk.PowerDecay "
            "as both its step_size and its regularization."
        )
    numbers = [jnp.asarray(each, default_float()) for each in jax.tree.leaves(schedules)]
    return jnp.stack(numbers).reshape(2, 3)


def has_power_laws(learner: KernelSGD) -> bool:
    """Whether both schedules are explicit power laws."""
    return all(isinstance(each, PowerDecay) for each in (learner.step_size, learner.regularization))


def _optimal_powers(source_order: Number) -> tuple[Number, Number]:
    """θ = 2r/(2r + 1) for the step size, and β = 1 − θ for the regularization."""
    order = parameter(source_order, "source_order", above=0.5, at_most=1.5)
    return 2 * order / (2 * order + 1), 1 / (2 * order + 1)


def rate_optimal_sgd(
    kernel: Kernel, kernel_bound: Number = 1.0, source_order: Number = 1.5
) -> KernelSGD:
    """The learner with the best exponent, (2r − 1)/(4r + 2), in Theorem 4.2.4 of De Scalzi (2025).

    Its schedules are p_t = (t + 1)^(−2r/(2r+1)) / (2k²) and λ_t = k² (t + 1)^(−1/(2r+1)). They are
    best only in the limit, and heavily biased at practical sizes.

    Args:
        kernel: K.
        kernel_bound: k = sup √K(x, x).
        source_order: r, in (½, 3/2].
    """
    peak = parameter(kernel_bound, "kernel_bound", above=0) ** 2
    step_power, regularization_power = _optimal_powers(source_order)
    return KernelSGD(
        kernel, PowerDecay(0.5 / peak, step_power), PowerDecay(peak, regularization_power)
    )


def delayed_sgd(
    kernel: Kernel,
    kernel_bound: Number = 1.0,
    source_order: Number = 1.5,
    *,
    step_scale: Number = 1.0,
) -> KernelSGD:
    """The learner of `independent_online_error`, after Tarrès and Yao (2014).

    For t = 1, 2, … its step is a (t + t₀)^−θ and its regularization (t + t₀)^(θ−1) / a, where
    a = `step_scale` ≥ 1, θ = 2r/(2r + 1) and t₀^θ = ak² + 1.
    """
    peak = parameter(kernel_bound, "kernel_bound", above=0) ** 2
    scale = parameter(step_scale, "step_scale", at_least=1)
    step_power, regularization_power = _optimal_powers(source_order)
    offset = (scale * peak + 1) ** (1 / step_power) + 1
    return KernelSGD(
        kernel,
        PowerDecay(scale, step_power, offset),
        PowerDecay(1 / scale, regularization_power, offset),
    )


def fixed_regularization_sgd(
    kernel: Kernel, regularization: Number, kernel_bound: Number = 1.0, *, step_power: Number = 0.75
) -> KernelSGD:
    """The learner of Proposition 2.3.14 of De Scalzi (2025), which tends to f_λ and not to f_ρ.

    Its step is (t + 1)^−θ / (λ + k²), for θ = `step_power` in (½, 1).
    """
    peak = parameter(kernel_bound, "kernel_bound", above=0) ** 2
    fixed = parameter(regularization, "regularization", above=0)
    power = parameter(step_power, "step_power", above=0.5, below=1)
    return KernelSGD(kernel, PowerDecay(1 / (fixed + peak), power), fixed)


@formula
def rate_exponent(learner: KernelSGD, source_order: Number) -> Float[Array, ""]:
    """The e in E‖f_t − f_ρ‖_K = O(t⁻ᵉ) under diagonal sampling; 0 if no rate is promised.

    With h = min(r, 3/2) − ½, Theorem 4.2.4 of De Scalzi (2025) gives min(βh, (θ − β)/2) if
    β + θ < 1, and, up to a logarithm, min(βh, θ − ½, p₀λ₀) if β + θ = 1. Squared errors fall at
    twice this exponent.

    Examples:
        >>> sgd = mk.bounds.rate_optimal_sgd(mk.kernels.Gaussian(1.0), source_order=1.5)
        >>> float(mk.bounds.rate_exponent(sgd, source_order=1.5))
        0.25
    """
    if require_sgd(learner).step_size is None:
        # The default steps have θ = ½, where their scale does not affect the exponent.
        learner = KernelSGD(learner.kernel, PowerDecay(1.0, 0.5), learner.regularization)
    (step, step_power, _), (regularization, power, _) = power_laws(learner)
    bias = power * (jnp.minimum(source_order, 1.5) - 0.5)
    surplus = step_power + power - 1
    noise = jnp.where(
        surplus < -_BOUNDARY_TOLERANCE,
        (step_power - power) / 2,
        jnp.minimum(step_power - 0.5, step * regularization),
    )
    converges = (surplus <= _BOUNDARY_TOLERANCE) & (step * regularization > 0)
    return jnp.where(converges, jnp.maximum(jnp.minimum(bias, noise), 0), 0)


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
    waits = delay**power >= (scale * kernel_bound**2 + 1) * (1 - _BOUNDARY_TOLERANCE)
    follows = jnp.allclose(given, prescribed, rtol=_BOUNDARY_TOLERANCE, atol=0)
    return Bound(
        "the RKHS error ‖f − f_ρ‖_K",
        "De Scalzi 2025, Theorem 2.4.3",
        sum(terms.values()),
        terms,
        [
            assume(INDEPENDENT),
            assume(IDENTICAL),
            *source_hypotheses(source_order, source_norm),
            *assume_finite(kernel_bound=kernel_bound, output_bound=output_bound),
            check("the schedule is that of delayed_sgd", follows & waits & (scale >= 1)),
            check("the learner does not average", not learner.average),
            starts_from_zero(learner),
        ],
        trivial=kernel_bound ** (doubled - 1) * source_norm,
    )


def _log_sum(*logarithms: Array) -> Array:
    """ln Σ exp, of terms that may overflow."""
    return functools.reduce(jnp.logaddexp, logarithms)


def _log(value: Array) -> Array:
    """The logarithm, with a zero derivative at 0."""
    return jnp.where(value == 0, -jnp.inf, jnp.log(jnp.where(value == 0, 1, value)))


def _log_on_boundary(numerator: float, gap: Array) -> Array:
    """ln(numerator/gap + 1), and ln(numerator + 1) where the gap closes."""
    return jnp.log(numerator / jnp.where(gap == 0, 1, gap) + 1)


def _snapped(difference: Array) -> Array:
    """|difference|, or 0 if only rounding keeps it from that."""
    return jnp.where(jnp.abs(difference) <= _BOUNDARY_TOLERANCE, 0, jnp.abs(difference))


@formula
def printed_online_error(
    learner: KernelSGD,
    num_samples: Number,
    *,
    constants: KernelConstants,
    output_bound: Number,
    source_order: Number,
    source_norm: Number,
    convergence_scale: Number,
    convergence_rate: Number,
) -> Bound:
    """The closed form of Theorem 4.2.4, and for β = 0 of Remark 4.2.7, for comparison only.

    The theorem is false for small steps, so `value` is always inf: read `formula_value`, or the
    term `log_value` where that overflows. `online_error` is the valid form. The constants are
    reassembled from the proof, and their logarithms are the terms. β + θ within 10⁻⁶ of 1 counts
    as the case β = 1 − θ.

    Args:
        learner: A `mk.KernelSGD` with p_t = p₀ (t + 1)^−θ and λ_t = λ₀ (t + 1)^−β.
        num_samples: t.
        constants: From `mk.theory.kernel_constants`.
        output_bound: M ≥ |y|.
        source_order: r.
        source_norm: ‖g‖, where f_ρ = Tʳg.
        convergence_scale: C in ‖μ_t − π‖ ≤ Cαᵗ, from the chain's `holder_rate`.
        convergence_rate: α.
    """
    (step, step_power, step_offset), (penalty, penalty_power, offset) = power_laws(learner)
    product, log_time = step * penalty, jnp.log(num_samples)
    order, total_power = source_order - 0.5, step_power + penalty_power
    bias_power, decays, converges = penalty_power * order, penalty_power > 0, convergence_rate < 1
    boundary = total_power >= 1 - _BOUNDARY_TOLERANCE
    room = jnp.where(boundary, 1, 1 - total_power)
    first_step = product + step * constants.bound**2
    log_memory = -1 - jnp.log(-_log(jnp.where(converges, convergence_rate, 1 / jnp.e)))
    log_memory = jnp.where(converges, log_memory, 0)
    log_smoothness = jnp.log(constants.holder_norm * constants.embedding)

    def log_interior(head: Array, power: Array | float) -> Array:
        """ln(head + 1 + (power/z)^(power/(1 − β − θ)))."""
        scale = jnp.e * product * (1 - 2**-room)
        return jnp.logaddexp(jnp.log1p(head), power / room * jnp.log(power / scale))

    log_d0 = first_step ** (1 / step_power) * (jnp.log1p(first_step) + product)
    gap = _snapped(2 * product - 2 * step_power + 1)
    log_d1 = jnp.where(
        boundary,
        _log_on_boundary(2.0, jnp.sqrt(jnp.where(gap == 0, 1, gap))),
        log_interior(2 / jnp.sqrt(product), 2.0),
    )
    log_delay = jnp.log(16.0) + 2 * log_memory
    log_d3 = jnp.select(
        [boundary, decays, converges],
        [
            _log_on_boundary(4.0, _snapped(product - bias_power)),
            log_interior(8 / product, 2 + bias_power),
            log_delay + log_interior(8 / product, 3.0),
        ],
        log_interior(2 / product, 1.0),
    )
    log_c1 = _log(3 * constants.bound * output_bound) + log_d0 + log_d1
    log_growth = jnp.where(
        decays,
        jnp.log(4.0) + jnp.logaddexp(log_delay + log_smoothness, 0),
        jnp.log(2.0) + log_smoothness,
    )
    log_c2 = _log(source_norm) + _log_sum(log_smoothness + log_memory, log_growth + log_d3 + log_d0)

    exponent = jnp.select(
        [boundary, decays],
        [
            jnp.min(jnp.stack([bias_power, step_power - 0.5, product])),
            jnp.minimum(bias_power, (step_power - penalty_power) / 2),
        ],
        step_power / 2,
    )
    log_rate = jnp.where(boundary, jnp.log(jnp.log1p(num_samples)), 0) - exponent * log_time
    weight = convergence_scale * penalty ** (order - 1) + jnp.where(decays, penalty**order, 0)
    log_value = _log_sum(
        _log(source_norm * penalty**order) - bias_power * log_time,
        jnp.log(step) + log_c1 + log_rate,
        _log(weight) + log_c2 + jnp.where(decays | converges, log_rate, step_power * log_time),
    )
    terms = {"log_d0": log_d0, "log_d1": log_d1, "log_d3": log_d3, "log_c1": log_c1}
    in_range = (step_power > 0) & (step_power < 1) & (total_power <= 1 + _BOUNDARY_TOLERANCE)
    return Bound(
        "the mean RKHS error E‖f − f_ρ‖_K",
        "De Scalzi 2025, Theorem 4.2.4 as printed",
        jnp.exp(log_value),
        {"log_value": log_value, "exponent": exponent, **terms, "log_c2": log_c2},
        [
            check("the proof covers the initial error", False),
            assume(INDEPENDENT),
            assume(CONVERGENCE, unless=decays & ~converges),
            assume(HOLDER_KERNEL),
            *assume_finite(output_bound=output_bound),
            *source_hypotheses(source_order, source_norm),
            check("0 < θ < 1 and β ≤ 1 − θ", in_range & (product > 0)),
            check("both schedules have offset 1", (step_offset == 1) & (offset == 1)),
            check("the learner does not average", not learner.average),
            starts_from_zero(learner),
        ],
        trivial=constants.bound ** (2 * order) * source_norm,
    )
