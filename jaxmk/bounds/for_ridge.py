"""The results on ridge regression, with their constants taken from a problem."""

from collections import OrderedDict
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from ..kernels import Kernel
from ..learners import KernelRidge, KernelRLS
from ..theory import (
    Problem,
    excess_risk,
    holder_exponent,
    kernel_constants,
    mean_square,
    rkhs_error,
)
from . import constants as names
from . import facts
from .constants import Number, formula
from .covering import (
    finite_covering_constant,
    interval_covering_constant,
    large_sample_ridge_risk,
    ridge_risk,
)
from .dependence import mixing_profile
from .fitted import never_forgets
from .independent import BIASES, BOUNDED_NOISE, independent_ridge_risk
from .result import Bound, check, settle, with_terms
from .scheme import Scheme, best_of, solver_caveats

_FINITE_EXPONENTS = np.geomspace(0.02, 1, 32)


@formula
def ridge_bounds(
    learner: KernelRidge | KernelRLS,
    problem: Problem,
    num_samples: Number,
    scheme: Scheme,
    start: ArrayLike | None,
    failure_probability: Number,
    target_norm: Number = None,
) -> dict[str, Bound]:
    """The entries of `applicable` that need no fitted model."""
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
            return with_terms(settle(bound, {names.COVERING: covering}, jnp.inf), terms)

        return best_of(jax.vmap(at)(exponents, capacities))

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
    known = {
        names.ERGODIC: scheme.mixing(problem.chain),
        names.START: check(names.START, start_bias == 0),
        names.IDENTICAL: check(names.IDENTICAL, start_bias == 0),
        names.INDEPENDENT: check(names.INDEPENDENT, slack == 0),
        names.BOUNDED_OUTPUT: outputs.hypothesis(names.BOUNDED_OUTPUT),
        names.BOUNDED_KERNEL: peak.hypothesis(names.BOUNDED_KERNEL),
        names.REGULARIZATION_ERROR: check(names.REGULARIZATION_ERROR, True),
        BOUNDED_NOISE: check(BOUNDED_NOISE, True),
        BIASES: norm.hypothesis(BIASES),
    }
    extra = [
        check("there is one output", problem.mean.size == len(problem.points)),
        *([never_forgets(learner)] if isinstance(learner, KernelRLS) else []),
        *facts.caveats(problem),
        *solver_caveats(learner),
    ]
    trivial = mean_square(problem.mean, problem.weights)
    covering = at_best_exponent(ridge_risk, start_bias=start_bias)
    return OrderedDict(
        covering=settle(covering, known | {names.START: check(names.START, True)}, trivial, extra),
        large_sample=settle(at_best_exponent(large_sample_ridge_risk), known, trivial, extra),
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
