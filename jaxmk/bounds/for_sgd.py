"""The results on the online learner, with their constants taken from a problem."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from ..learners import KernelSGD
from ..theory import KernelConstants, Problem, holder_exponent, kernel_constants, mean_square
from . import constants as names
from . import facts
from .constants import Number, formula
from .dependence import at_lags, mixing_profile
from .independent import independent_online_error
from .online import FIXED_STEPS, SECOND_MOMENT, online_error
from .printed import printed_online_error
from .result import Bound, check, settle, with_terms
from .schedules import has_power_laws, power_laws
from .scheme import Scheme, best_of, solver_caveats

_ORDERS = (0.6, 0.75, 1.0, 1.25, 1.5)


@formula
def sgd_bounds(
    learner: KernelSGD,
    problem: Problem,
    num_samples: int,
    scheme: Scheme,
    start: ArrayLike | None,
    failure_probability: Number,
    target_norm: Number = None,
    source_order: Number = None,
    source_norm: Number = None,
) -> dict[str, Bound]:
    """The entries of `applicable` for `mk.KernelSGD`."""
    kernel, dtype = learner.kernel, failure_probability.dtype
    length = jnp.asarray(float(num_samples), dtype)
    peak, moment = facts.kernel_bound(kernel, problem), facts.moment_bound(problem)
    norm = facts.target_norm(kernel, problem, target_norm)
    holder = _holder_condition(learner, problem, start)
    profile = mixing_profile(problem.chain, start)
    lags = scheme.stride * jnp.arange(num_samples, dtype=dtype)
    distances = at_lags(profile.distance, lags)
    drift = peak.value**2 * distances
    if holder is not None:
        constants, scale, rate = holder
        decay = scale * rate**lags
        drift = jnp.minimum(drift, constants.holder_norm * constants.embedding * decay)

    def at_order(order: Array) -> Bound:
        source = facts.source_norm(kernel, problem, order, source_norm)
        implied = peak.value ** (2 * order - 1) * source.value
        bound = online_error(
            learner,
            num_samples,
            kernel_bound=peak.value,
            output_bound=moment.value,
            source_order=order,
            source_norm=source.value,
            target_norm=jnp.where(jnp.isfinite(norm.value), norm.value, implied),
            operator_drift=drift,
        )
        return with_terms(bound, {"source_order": order, "source_norm": source.value})

    orders = jnp.asarray(_ORDERS, dtype) if source_order is None else source_order[None]
    finite_sum = best_of(jax.vmap(at_order)(orders))
    slack = scheme.distance_to_independence(profile, length)
    outputs = facts.output_bound(problem)
    source = facts.Known(jnp.zeros(()), derived=source_norm is None)
    norm = facts.Known(finite_sum.trivial, derived=norm.derived and source.derived)
    fixed = (learner.step_size is not None) | facts.diagonal_is_constant(kernel, problem)
    known = {
        names.INDEPENDENT: check(names.INDEPENDENT, slack == 0),
        names.IDENTICAL: check(names.IDENTICAL, distances == 0),
        names.CONVERGENCE: check(names.CONVERGENCE, True),
        names.HOLDER_KERNEL: check(names.HOLDER_KERNEL, True),
        names.SOURCE: source.hypothesis(names.SOURCE),
        names.IN_RKHS: norm.hypothesis(names.IN_RKHS),
        names.BOUNDED_KERNEL: peak.hypothesis(names.BOUNDED_KERNEL),
        names.BOUNDED_OUTPUT: outputs.hypothesis(names.BOUNDED_OUTPUT),
        SECOND_MOMENT: moment.hypothesis(SECOND_MOMENT),
        FIXED_STEPS: check(FIXED_STEPS, fixed),
    }
    extra = [*facts.caveats(problem), *solver_caveats(learner)]

    def settled(bound: Bound) -> Bound:
        return settle(bound, known, norm.value, extra)

    bounds = OrderedDict(finite_sum=settled(finite_sum))
    bounds["finite_sum_risk"] = _mean_risk(bounds["finite_sum"], learner, problem)
    bounds["finite_sum_tail"] = _tail(bounds["finite_sum"], slack, failure_probability)
    if not has_power_laws(learner):
        return bounds
    # The delayed schedule is for one order, which its step power θ = 2r/(2r + 1) gives away.
    power = jnp.clip(power_laws(learner)[0][1], 0.51, 0.75)
    order = power / (2 - 2 * power) if source_order is None else source_order
    independent = independent_online_error(
        learner,
        length,
        kernel_bound=peak.value,
        output_bound=outputs.value,
        source_order=order,
        source_norm=facts.source_norm(kernel, problem, order, source_norm).value,
        failure_probability=failure_probability,
    )
    bounds["independent"] = settled(independent)
    if holder is not None:
        printed = printed_online_error(
            learner,
            length,
            constants=constants,
            output_bound=outputs.value,
            source_order=finite_sum.terms["source_order"],
            source_norm=finite_sum.terms["source_norm"],
            convergence_scale=scale,
            convergence_rate=rate,
        )
        bounds["printed"] = settled(printed)
    return bounds


def _holder_condition(
    learner: KernelSGD, problem: Problem, start: ArrayLike | None
) -> tuple[KernelConstants, Array, Array] | None:
    """The kernel's constants, and C and α, on an interval; C is inf if that is unbounded."""
    if (span := facts.interval(problem)) is None or holder_exponent(learner.kernel) is None:
        return None
    (low, high), bounded = span
    constants = kernel_constants(learner.kernel, (low, high))
    scale, rate = (
        jnp.asarray(each, low.dtype)
        for each in problem.chain.holder_rate(start, constants.exponent)
    )
    scale = jnp.zeros_like(scale) if start is None else jnp.where(bounded, scale, jnp.inf)
    return constants, scale, jnp.where(bounded, rate, 1)


def _mean_risk(error: Bound, learner: KernelSGD, problem: Problem) -> Bound:
    """‖f‖²_π ≤ σ₁ ‖f‖²_K for the operator's largest eigenvalue σ₁."""
    largest = problem.operator(learner.kernel).eigenpairs()[0][0]
    return Bound(
        "the mean excess risk E‖f − f_ρ‖²_π",
        error.source,
        largest * error.formula_value**2,
        {"largest_eigenvalue": largest, "history": largest * error.terms["history"] ** 2},
        error.hypotheses,
        mean_square(problem.mean, problem.weights),
    )


def _tail(error: Bound, slack: Array, failure_probability: Array) -> Bound:
    """Markov's inequality, with the distance to independence taken out of the confidence."""
    left = failure_probability - slack
    near = check("the distance to independence is below failure_probability", left > 0)
    return Bound(
        "the RKHS error ‖f − f_ρ‖_K",
        error.source,
        error.formula_value / jnp.sqrt(jnp.where(left > 0, left, failure_probability)),
        {"root_mean_square": error.formula_value, "distance_to_independence": slack},
        [near if each.statement == names.INDEPENDENT else each for each in error.hypotheses],
        error.trivial,
    )
