"""The online learner's error on independent samples whose laws converge: the finite-sum form."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import as_float, count, default_float, safe_sqrt
from ..learners import KernelSGD
from ..theory import require_sgd
from .constants import (
    BOUNDED_KERNEL,
    CONVERGENCE,
    IN_RKHS,
    INDEPENDENT,
    Number,
    formula,
)
from .pieces import source_hypotheses
from .result import Bound, Hypothesis, assume, check

FIXED_STEPS = "the steps do not depend on the data"
SECOND_MOMENT = "E[|y|² | x] is at most output_bound²"


def plain_start(learner: KernelSGD) -> Hypothesis:
    """The hypothesis that f₀ = 0."""
    return check("the learner starts from the zero function", learner.initial_function is None)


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
            assume(IN_RKHS, unless=jnp.isinf(norm)),
            assume(BOUNDED_KERNEL, unless=jnp.isinf(kernel_bound)),
            assume(SECOND_MOMENT, unless=jnp.isinf(output_bound)),
            assume(FIXED_STEPS) if learner.step_size is None else check(FIXED_STEPS, True),
            check("the steps and the regularization are positive", (steps > 0) & (penalties > 0)),
            plain_start(learner),
        ],
        trivial=norm,
    )
