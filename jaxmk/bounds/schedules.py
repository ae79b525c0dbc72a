"""The schedules that the theorems prescribe, and the rate that a schedule earns."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import default_float, parameter
from ..kernels import Kernel
from ..learners import KernelSGD, PowerDecay
from ..theory import require_sgd
from .constants import Number, formula

# Rounding must not decide whether β + θ is 1: the constants blow up just below it.
BOUNDARY_TOLERANCE = 1e-6


def power_laws(learner: KernelSGD) -> tuple[Array, Array]:
    """(initial, power, offset) of the step size and of the regularization."""
    schedules = require_sgd(learner).step_size, learner.regularization
    if not has_power_laws(learner):
        raise ValueError(
            "This result is for power-law schedules. Give the learner a number or a mk.PowerDecay "
            "as both its step_size and its regularization."
        )
    step, regularization = (_fields(each) for each in schedules)
    return step, regularization


def has_power_laws(learner: KernelSGD) -> bool:
    """Whether both schedules are explicit power laws."""
    return all(isinstance(each, PowerDecay) for each in (learner.step_size, learner.regularization))


def _fields(schedule: Number) -> Array:
    fields = schedule.initial, schedule.power, schedule.offset
    return jnp.stack([jnp.asarray(field, default_float()) for field in fields])


def _orders(source_order: Number) -> tuple[Number, Number]:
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
    step_power, regularization_power = _orders(source_order)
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
    step_power, regularization_power = _orders(source_order)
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
        surplus < -BOUNDARY_TOLERANCE,
        (step_power - power) / 2,
        jnp.minimum(step_power - 0.5, step * regularization),
    )
    converges = (surplus <= BOUNDARY_TOLERANCE) & (step * regularization > 0)
    return jnp.where(converges, jnp.maximum(jnp.minimum(bias, noise), 0), 0)
