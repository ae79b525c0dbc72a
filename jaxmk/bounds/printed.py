"""Theorem 4.2.4 and Remark 4.2.7 of De Scalzi (2025) in closed form, which is no guarantee."""

import functools

import jax.numpy as jnp
from jaxtyping import Array

from ..learners import KernelSGD
from ..theory import KernelConstants
from .constants import BOUNDED_OUTPUT, CONVERGENCE, HOLDER_KERNEL, INDEPENDENT, Number, formula
from .online import plain_start
from .pieces import source_hypotheses
from .result import Bound, assume, check
from .schedules import BOUNDARY_TOLERANCE, power_laws


def _log_sum(*logarithms: Array) -> Array:
    return functools.reduce(jnp.logaddexp, logarithms)


def _log(value: Array) -> Array:
    """The logarithm, with a zero derivative at 0."""
    return jnp.where(value == 0, -jnp.inf, jnp.log(jnp.where(value == 0, 1, value)))


def _log_on_boundary(numerator: float, gap: Array) -> Array:
    """ln(numerator/gap + 1), and ln(numerator + 1) where the gap closes."""
    return jnp.log(numerator / jnp.where(gap == 0, 1, gap) + 1)


def _snapped(difference: Array) -> Array:
    return jnp.where(jnp.abs(difference) <= BOUNDARY_TOLERANCE, 0, jnp.abs(difference))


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
    boundary = total_power >= 1 - BOUNDARY_TOLERANCE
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
    in_range = (step_power > 0) & (step_power < 1) & (total_power <= 1 + BOUNDARY_TOLERANCE)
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
            assume(BOUNDED_OUTPUT, unless=jnp.isinf(output_bound)),
            *source_hypotheses(source_order, source_norm),
            check("0 < θ < 1 and β ≤ 1 − θ", in_range & (product > 0)),
            check("both schedules have offset 1", (step_offset == 1) & (offset == 1)),
            check("the learner does not average", not learner.average),
            plain_start(learner),
        ],
        trivial=constants.bound ** (2 * order) * source_norm,
    )
