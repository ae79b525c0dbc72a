"""`applicable`: every result for a learner, with its constants worked out from a problem.

Each formula assumes its hypotheses. Here they are settled, as met or violated, from the problem.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import count
from ..chains import AbstractChain
from ..kernels import Kernel
from ..learners import KernelLearner, KernelRidge, KernelRLS, KernelSGD, PenalizedModel
from ..solvers import is_exact, landmark_room
from ..theory import (
    KernelConstants,
    Problem,
    as_problem,
    excess_risk,
    holder_exponent,
    kernel_constants,
    require_plain,
    rkhs_error,
    zero_risk,
)
from . import constants as names
from . import facts
from .band import band_risk, never_forgets
from .constants import Number, checked_start, formula
from .dependence import Scheme, at_lags, mixing_profile
from .result import Bound, Hypothesis, assume, check, settle, with_terms
from .ridge import (
    finite_covering_constant,
    independent_ridge_risk,
    interval_covering_constant,
    large_sample_ridge_risk,
    ridge_risk,
)
from .schedules import has_power_laws, independent_online_error, power_laws, printed_online_error
from .sgd import FIXED_STEPS, SECOND_MOMENT, online_error

_FINITE_EXPONENTS = np.geomspace(0.02, 1, 32)
# These hypotheses only state constants, which are computed here.
_COMPUTED = names.REGULARIZATION_ERROR, names.BOUNDED_NOISE, names.CONVERGENCE, names.HOLDER_KERNEL
_ORDERS = (0.6, 0.75, 1.0, 1.25, 1.5)


def applicable(
    learner: KernelRidge | KernelRLS | KernelSGD,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    sampling: Literal["trajectory", "diagonal", "skeleton", "capped", "blocks"] = "trajectory",
    spacing: int = 1,
    start: ArrayLike | None = None,
    failure_probability: Number = 0.05,
    model: PenalizedModel | None = None,
    target_norm: Number = None,
    source_order: Number = None,
    source_norm: Number = None,
) -> dict[str, Bound]:
    """Every result for a learner on a problem, each marked as valid or not.

    For `mk.KernelRidge` and `mk.KernelRLS` all bound the excess risk with probability 1 − δ:
    `covering` (`ridge_risk`, at its best covering exponent), `large_sample`
    (`large_sample_ridge_risk`), `independent` (`independent_ridge_risk`), and with a `model`,
    `band` (`band_risk`).

    For `mk.KernelSGD`: `finite_sum` (`online_error`), `finite_sum_risk` (the mean excess risk that
    follows), `finite_sum_tail` (the RKHS error with probability 1 − δ, which also covers skeleton
    and capped sampling), and, where the learner and the kernel have the form that they need,
    `independent` (`independent_online_error`) and `printed` (`printed_online_error`).

    Args:
        learner: The learner, with hyperparameters that do not depend on the data.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted.
        num_samples: Static for `mk.KernelSGD`, and any real number otherwise.
        sampling: The scheme of `mk.sampling` that draws the inputs.
        spacing: The stride of `skeleton`, or the number of paths of `capped`.
        start: The first state. None stands for the stationary law.
        failure_probability: δ.
        model: The learner's fit to such data.
        target_norm: An upper value of ‖f_ρ‖_K. The norms of the target are worked out on a finite
            chain, or for a kernel of finite rank; otherwise results that need them want yours.
        source_order: r in f_ρ = Tʳg. By default the best of a few in (½, 3/2].
        source_norm: An upper value of ‖g‖ for that order.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Linear(1.0), 0.01)
        >>> bounds = mk.bounds.applicable(ridge, mk.catalog.Bilinear(), 10_000, start=1.0)
        >>> print(*(name for name, bound in bounds.items() if bound.valid))
        covering
    """
    problem = as_problem(problem)
    scheme = Scheme.named(sampling, spacing, pairs=problem.target is None)
    start = checked_start(problem.chain, start)
    if source_norm is not None and source_order is None:
        raise ValueError("source_norm is the norm for one order: give source_order too.")
    if not isinstance(learner, KernelRidge | KernelRLS | KernelSGD):
        raise ValueError(
            "Expected a mk.KernelRidge, mk.KernelRLS or mk.KernelSGD, but got a "
            f"{type(learner).__name__}. A fitted model goes in model=."
        )
    require_plain(learner)
    learner.kernel.check_domain(problem.points.reshape(len(problem.points), -1))
    setting = (scheme, start, failure_probability, target_norm)
    if isinstance(learner, KernelSGD):
        length = count(num_samples, "num_samples")
        return _sgd_bounds(learner, problem, length, *setting, source_order, source_norm)
    bounds = OrderedDict(_ridge_bounds(learner, problem, num_samples, *setting))
    if model is not None:
        bounds["band"] = band_risk(
            model, problem, target_norm=target_norm, failure_probability=failure_probability
        )
    return bounds


@formula
def _ridge_bounds(
    learner: KernelRidge | KernelRLS,
    problem: Problem,
    num_samples: Number,
    scheme: Scheme,
    start: ArrayLike | None,
    failure_probability: Number,
    target_norm: Number = None,
) -> dict[str, Bound]:
    """The entries of `applicable` for ridge and RLS that need no fitted model."""
    kernel, dtype = learner.kernel, num_samples.dtype
    if isinstance(learner, KernelRLS):
        regularization = jnp.asarray(learner.penalty, dtype) / num_samples
    else:
        regularization = jnp.asarray(learner.regularization, dtype)
    profile = mixing_profile(problem.chain, start)
    start_bias = profile.start_bias(num_samples, scheme.stride)
    operator = problem.operator(kernel)
    peak, outputs = facts.kernel_bound(kernel, problem), facts.output_bound(problem)
    exponents, capacities = _coverings(kernel, problem, peak.value)
    error = operator.regularization_error(problem.mean, regularization)

    def at_best_exponent(result: Callable[..., Bound], **options: Array) -> Bound:
        def at(exponent: Array, capacity: Array) -> Bound:
            bound = result(
                num_samples,
                regularization,
                regularization_error=error,
                kernel_bound=peak.value,
                output_bound=outputs.value,
                dependence=scheme.dependence(profile, num_samples),
                covering_constant=capacity,
                covering_exponent=exponent,
                failure_probability=failure_probability,
                **options,
            )
            covering = check(names.COVERING, jnp.isfinite(capacity))
            terms = {"covering_exponent": exponent, "covering_constant": capacity}
            return with_terms(settle(bound, [covering], jnp.inf), terms)

        return _best_of(jax.vmap(at)(exponents, capacities))

    limit = operator.regularized_target(problem.mean, regularization)
    norm = facts.target_norm(kernel, problem, target_norm)
    # Where the target's norm is the caller's word, so is this: ‖f_λ − f_ρ‖_K ≤ ‖f_ρ‖_K.
    computable = norm.derived and jnp.isfinite(norm.value)
    independent = independent_ridge_risk(
        num_samples,
        regularization,
        squared_bias=excess_risk(limit, problem),
        squared_rkhs_bias=jnp.where(computable, rkhs_error(limit, problem), norm.value) ** 2,
        effective_dimension=operator.effective_dimension(regularization),
        kernel_bound=peak.value,
        noise_bound=facts.noise_bound(problem),
        failure_probability=failure_probability,
    )
    slack = scheme.distance_to_independence(profile, num_samples)
    known = [
        *_known_to_all(peak, outputs, slack, start_bias),
        scheme.mixing(problem.chain),
        norm.hypothesis(names.BIASES),
    ]
    extra = [
        check("there is one output", problem.mean.size == len(problem.points)),
        *([never_forgets(learner)] if isinstance(learner, KernelRLS) else []),
        *facts.caveats(problem),
        *_solver_caveats(learner),
    ]
    trivial = zero_risk(problem)
    covering = at_best_exponent(ridge_risk, start_bias=start_bias)
    # Only the first result pays for a start that is not stationary.
    paid_for, stationary = check(names.START, True), check(names.START, start_bias == 0)
    large_sample = at_best_exponent(large_sample_ridge_risk)
    return OrderedDict(
        covering=settle(covering, [*known, paid_for], trivial, extra),
        large_sample=settle(large_sample, [*known, stationary], trivial, extra),
        independent=settle(independent, known, trivial, extra),
    )


def _coverings(kernel: Kernel, problem: Problem, peak: Array) -> tuple[Array, Array]:
    """Covering exponents to try, and their constants, which are inf where none is known."""
    exponents = jnp.asarray(_FINITE_EXPONENTS, peak.dtype)
    capacities = jnp.full_like(exponents, jnp.inf)
    if (dimension := facts.dimension(kernel, problem)) is not None:
        capacities = jax.vmap(
            lambda s: finite_covering_constant(dimension, kernel_bound=peak, covering_exponent=s)
        )(exponents)
    if (span := facts.interval(problem)) is None or (holder := holder_exponent(kernel)) is None:
        return exponents, capacities
    (low, high), bounded = span
    capacity = interval_covering_constant(
        high - low,
        kernel_bound=peak,
        increment=kernel_constants(kernel, (low, high)).increment,
        covering_exponent=1 / holder,
    )
    capacity = jnp.where(bounded, capacity, jnp.inf)
    return jnp.append(exponents, 1 / holder), jnp.append(capacities, capacity)


@formula
def _sgd_bounds(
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
    finite_sum = _best_of(jax.vmap(at_order)(orders))
    slack = scheme.distance_to_independence(profile, length)
    outputs = facts.output_bound(problem)
    source = facts.Known(jnp.zeros(()), derived=source_norm is None)
    norm = facts.Known(finite_sum.trivial, derived=norm.derived and source.derived)
    fixed = (learner.step_size is not None) | facts.diagonal_is_constant(kernel, problem)
    known = [
        *_known_to_all(peak, outputs, slack, distances),
        source.hypothesis(names.SOURCE),
        norm.hypothesis(names.IN_RKHS),
        moment.hypothesis(SECOND_MOMENT),
        check(FIXED_STEPS, fixed),
    ]
    extra = [*facts.caveats(problem), *_solver_caveats(learner)]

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
        zero_risk(problem),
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


def _known_to_all(
    peak: facts.Known, outputs: facts.Known, slack: Array, distances: Array
) -> list[Hypothesis]:
    """What a problem settles for any learner.

    `slack` is the samples' distance to independence, and `distances` those of their laws from π.
    """
    return [
        check(names.INDEPENDENT, slack == 0),
        check(names.IDENTICAL, distances == 0),
        peak.hypothesis(names.BOUNDED_KERNEL),
        outputs.hypothesis(names.BOUNDED_OUTPUT),
        *(check(statement, True) for statement in _COMPUTED),
    ]


def _solver_caveats(learner: KernelLearner) -> list[Hypothesis]:
    """What must be assumed of an approximate solver, as the results are about the exact fit."""
    kind = "low-rank solver" if landmark_room(learner.solver) else "solver"
    return [] if is_exact(learner.solver) else [assume(f"the {kind}'s error is negligible")]


def _best_of(batch: Bound) -> Bound:
    """The smallest valid member of a batch of bounds, or if none is valid, the smallest."""
    scores = jnp.where(batch.valid.any(), batch.value, batch.formula_value)
    best = jnp.argmin(scores)
    return jax.tree.map(lambda leaf: leaf[best], batch)
