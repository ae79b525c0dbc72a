"""The error of kernel SGD under any schedule, from stated constants.

First come the steps of De Scalzi's (2025) analysis, each a bound in its own right, with
h = r − ½ for the source order r. `online_error` adds them up for independent samples whose laws
converge. `trajectory_sgd_risk` rests on regret instead, and holds along one trajectory.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import as_float, count, default_float, safe_sqrt
from ..learners import KernelSGD
from ..theory import KernelConstants, require_sgd
from .constants import (
    CONVERGENCE,
    HOLDER_KERNEL,
    INDEPENDENT,
    Number,
    assume_finite,
    formula,
)
from .result import Bound, Hypothesis, assume, check

FIXED_STEPS = "the steps do not depend on the data"
SECOND_MOMENT = "E[|y|² | x] is at most output_bound²"


def source_hypotheses(source_order: Array, source_norm: Array) -> list[Hypothesis]:
    """The source condition, with an order in the range that ridge regression can use."""
    return [
        *assume_finite(source_norm=source_norm),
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


def starts_from_zero(learner: KernelSGD) -> Hypothesis:
    """The hypothesis that f₀ = 0."""
    is_zero = learner.initial_function is None and not learner.center
    return check("the learner starts from the zero function", is_zero)


@formula
def online_error(
    learner: KernelSGD,
    num_samples: int,
    *,
    kernel_bound: Number,
    output_bound: Number,
    source_order: Number,
    source_norm: Number,
    target_norm: Number = None,
    operator_drift: ArrayLike = 0.0,
) -> Bound:
    """√E‖f_t − f_ρ‖²_K under diagonal sampling: a valid form of Theorem 4.2.4 of De Scalzi (2025).

    It follows the thesis's argument, but keeps the initial error and evaluates the sums, so it
    holds for any positive schedules. With h = r − ½, r_t = d_t ‖g‖ λ_t^(h−1) and
    a_t = max(|1 − p_tλ_t|, |1 − p_t (λ_t + k²)|), the error after t + 1 samples is at most

        U_t + √V_t + r_t + ‖g‖ λ_tʰ,
        U_0 = a_0 F,   U_t = a_t (U_{t−1} + r_{t−1} + r_t + ‖g‖ |λ_{t−1}ʰ − λ_tʰ| / h),
        V_t = a_t² V_{t−1} + (p_t k M)².

    An averaging learner gets the mean of these. The term `history` has the bound after each sample.

    Args:
        learner: A `mk.KernelSGD`.
        num_samples: The static length of the run.
        kernel_bound: k = sup √K(x, x).
        output_bound: M, with E[|y|² | x] ≤ M².
        source_order: r, in (½, 3/2].
        source_norm: ‖g‖, where f_ρ = Tʳg.
        target_norm: F ≥ ‖f_ρ‖_K. The default is k^(2r−1) ‖g‖.
        operator_drift: d_t ≥ ‖T_{μ_t} − T_π‖ for the law μ_t of each input, of shape () or
            (num_samples,). Both k² tv(μ_t, π) and C_K J C αᵗ serve. A stationary start has 0.

    Examples:
        >>> sgd = mk.bounds.rate_optimal_sgd(mk.kernels.Gaussian(1.0))
        >>> known = dict(kernel_bound=1, output_bound=1, source_order=1.5, source_norm=1)
        >>> bool(mk.bounds.online_error(sgd, 1000, **known).value < 1)
        True
    """
    length = count(num_samples, "num_samples")
    distances = jnp.asarray(as_float(operator_drift, "operator_drift", default_float()))
    if distances.shape not in ((), (length,)):
        raise ValueError(
            f"operator_drift must have shape () or ({length},), but has {distances.shape}."
        )
    power = source_order - 0.5
    norm = kernel_bound ** (2 * power) * source_norm if target_norm is None else target_norm
    steps, penalties = require_sgd(learner).schedule(jnp.arange(length), kernel_bound**2)
    bias = source_norm * penalties**power
    drift = distances * bias / penalties
    moves = jnp.append(norm, drift[:-1] + drift[1:] + jnp.abs(jnp.diff(bias)) / power)
    shrinks = 1 - steps * penalties
    factors = jnp.maximum(jnp.abs(shrinks), jnp.abs(shrinks - steps * kernel_bound**2))

    def accumulate(sums: Array, now: Array) -> tuple[Array, Array]:
        factor, move, noise = now
        sums = jnp.stack([factor * (sums[0] + move), factor**2 * sums[1] + noise**2])
        return sums, sums

    inputs = jnp.column_stack([factors, moves, steps * kernel_bound * output_bound])
    lag, variance = jax.lax.scan(accumulate, jnp.zeros(2, inputs.dtype), inputs)[1].T
    parts = {"lag": lag, "noise": safe_sqrt(variance), "drift": drift, "approximation": bias}
    if learner.average:
        seen = jnp.arange(1, length + 1, dtype=inputs.dtype)
        parts = {name: jnp.cumsum(part) / seen for name, part in parts.items()}
    history = jnp.sum(jnp.stack(list(parts.values())), axis=0)
    return Bound(
        "the root mean squared RKHS error √E‖f − f_ρ‖²_K",
        "De Scalzi 2025, Theorem 4.2.4 in finite sums",
        history[-1],
        {name: part[-1] for name, part in parts.items()} | {"history": history},
        [
            assume(INDEPENDENT),
            assume(CONVERGENCE, unless=~(distances >= 0)),
            *source_hypotheses(source_order, source_norm),
            *assume_finite(target_norm=norm, kernel_bound=kernel_bound),
            assume(SECOND_MOMENT, unless=jnp.isinf(output_bound)),
            assume(FIXED_STEPS) if learner.step_size is None else check(FIXED_STEPS, True),
            check("the steps and the regularization are positive", (steps > 0) & (penalties > 0)),
            starts_from_zero(learner),
        ],
        trivial=norm,
    )


@formula
def trajectory_sgd_risk(
    num_samples: Number,
    step_size: Number = None,
    *,
    target_norm: Number,
    noise_bound: Number,
    kernel_bound: Number = 1.0,
    failure_probability: Number = 0.05,
) -> Bound:
    """The mean excess risk of SGD's one-step predictions ŷ along any trajectory.

    For a constant step p ≤ 1/k², no regularization and a start at 0, with probability 1 − δ,

        (1/n) Σ (ŷ_t − f_ρ(x_t))² ≤ B²/(pn) + pk²M² + 2M² ln(1/δ)/n.

    Once the data are there, `mk.inference.online_risk` is tighter and covers any schedule.

    Args:
        num_samples: n.
        step_size: p. By default the best one, min(B/(kM√n), 1/k²), which is a term of the result.
        target_norm: B ≥ ‖f_ρ‖_K.
        noise_bound: M ≥ |y − f_ρ(x)|.
        kernel_bound: k ≥ √K(x, x).
        failure_probability: δ.

    Examples:
        >>> bound = mk.bounds.trajectory_sgd_risk(10_000, 0.01, target_norm=1, noise_bound=1)
        >>> round(float(bound.value), 5)
        0.0206
    """
    largest = 1 / kernel_bound**2
    if step_size is None:
        best = target_norm / (kernel_bound * noise_bound * jnp.sqrt(num_samples))
        step_size = jnp.fmin(best, largest)
    terms = {
        "start": jnp.where(target_norm > 0, target_norm**2 / (step_size * num_samples), 0),
        "noise": step_size * (kernel_bound * noise_bound) ** 2,
        "confidence": -2 * noise_bound**2 * jnp.log(failure_probability) / num_samples,
    }
    hypotheses = [
        assume("SGD starts at 0, with a constant step and no regularization or averaging"),
        check("the step is at most 1/kernel_bound²", step_size <= largest),
        *assume_finite(target_norm=target_norm, kernel_bound=kernel_bound),
        assume(
            "given the past, the noise is centred and within noise_bound", jnp.isinf(noise_bound)
        ),
    ]
    return Bound(
        "the mean excess risk of the one-step predictions",
        "regret of gradient descent",
        sum(terms.values()),
        terms | {"step_size": step_size},
        hypotheses,
        trivial=(kernel_bound * target_norm) ** 2,
    )
