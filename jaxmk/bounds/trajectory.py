"""SGD along one trajectory, before any data are seen. It needs no mixing."""

import jax.numpy as jnp

from .constants import BOUNDED_KERNEL, IN_RKHS, Number, formula
from .result import Bound, assume, check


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
        assume(IN_RKHS, unless=jnp.isinf(target_norm)),
        assume(BOUNDED_KERNEL, unless=jnp.isinf(kernel_bound)),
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
