"""Objectives that need no data, because the chain that would give them is known."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .. import bounds, theory
from .. import sampling as schemes
from .._core import (
    Scalar,
    compiled,
    count,
    has_failed,
    has_missed,
    is_traced,
    limited_count,
    require_memory,
    warn,
    with_fields,
)
from ..chains import AbstractChain, FiniteChain
from ..learners import KernelLearner, KernelRidge, KernelRLS, KernelSGD, Learner, status_of
from ..solvers import inputs_only
from ..theory import Problem, problem_of, require_scheme
from .scoring import inf_if_failed, require_learner

_MOST_SEEDS = 10**6


def simulated_risk(
    learner: Learner,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    key: PRNGKeyArray,
    num_seeds: int = 16,
    sampling: Literal["trajectory", "diagonal", "skeleton", "capped"] = "trajectory",
    spacing: int = 1,
    start: ArrayLike | None = None,
) -> Scalar:
    """The true excess risk ‖f − f_ρ‖²_π of the fitted model, averaged over simulated data sets.

    The same key gives every learner the same data, so the score is smooth in the learner. The
    fits are traced. On a finite chain, `Auto` and `Nystrom` take the states as landmarks.

    Args:
        learner: Any learner.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted. Where the chain
            does not know π or its conditional mean, they are simulated, as in a study.
        num_samples: The size of each data set.
        key: The data sets' source of randomness.
        num_seeds: How many data sets to draw. They are fitted one at a time.
        sampling: The scheme of `mk.sampling` that draws them.
        spacing: The stride of `skeleton`, or the number of paths of `capped`.
        start: The first state. None stands for the stationary law. Your own `Chain` needs one.
    """
    size = count(num_samples, "num_samples")
    spacing = require_scheme(sampling, spacing, ("trajectory", "diagonal", "skeleton", "capped"))
    learner = require_learner(learner)
    if not isinstance(problem, Problem):
        problem = problem_of(problem, start, jax.random.fold_in(key, _MOST_SEEDS))
    if isinstance(learner, KernelLearner):
        learner = _planned(learner, problem, size)
    options = {"skeleton": {"stride": spacing}, "capped": {"num_paths": spacing}}.get(sampling, {})
    law = "stationary" if start is None else None
    draw = partial(getattr(schemes, sampling), start_distribution=law, **options)

    def data_set(index: Array) -> tuple[Array, Array]:
        path_key, noise_key = jax.random.split(jax.random.fold_in(key, index))
        x, y = draw(path_key, problem.chain, start, size)
        return x, y if problem.target is None else problem.observe(noise_key, x)

    num_seeds = limited_count(num_seeds, "num_seeds", _MOST_SEEDS)
    require_memory(16 * num_seeds * size, f"Drawing {num_seeds:,} data sets", "Draw fewer.")
    data = jax.vmap(data_set)(jnp.arange(num_seeds))
    risk, is_approximate = _mean_risk(learner, problem, *data)
    if not is_traced(is_approximate) and is_approximate:
        warn(
            "The landmarks do not reproduce this kernel, so the risk is that of approximate "
            "models. Raise the solver's max_rank."
        )
    return risk


def _planned(learner: KernelLearner, problem: Problem, num_samples: int) -> KernelLearner:
    states = problem.points.reshape(len(problem.points), -1)
    learner.kernel.check_domain(states)
    if not isinstance(problem.chain, FiniteChain):
        return learner
    solver = learner.solver._on_states(learner._task(inputs_only(states), num_samples))
    return with_fields(learner, solver=solver)


@compiled
def _mean_risk(learner: Learner, problem: Problem, x: Array, y: Array) -> tuple[Scalar, Array]:
    @jax.checkpoint
    def risk(samples: tuple[Array, Array]) -> tuple[Scalar, Array]:
        model = learner.fit(*samples, throw=False)
        status = status_of(model)
        return inf_if_failed(theory.excess_risk(model, problem), has_failed(status)), status

    risks, statuses = jax.lax.map(risk, (x, y))
    return risks.mean(), jnp.any(has_missed(statuses))


def expected_risk(
    learner: KernelSGD, problem: Problem | AbstractChain, num_samples: int, **options: Any
) -> Scalar:
    """What `simulated_risk` tends to with many seeds, exactly, for SGD on a finite chain.

    It is the last excess risk of `mk.theory.expected_error`, whose arguments it takes, with the
    options `sampling`, `spacing` and `start`.

    Examples:
        >>> sgd = mk.bounds.rate_optimal_sgd(mk.kernels.Gaussian(1.0))
        >>> round(float(mk.objectives.expected_risk(sgd, mk.catalog.FiveState(), 3, start=1)), 6)
        5.345121
    """
    return theory.expected_error(learner, problem, num_samples, **options).excess_risk[-1]


def bound(
    learner: KernelRidge | KernelRLS | KernelSGD,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    name: str,
    **options: Any,
) -> Scalar:
    """The value of a guarantee, which is inf where one of its hypotheses is violated.

    Args:
        learner: A `mk.KernelRidge`, a `mk.KernelRLS` or a `mk.KernelSGD`.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted.
        num_samples: The size of the data set.
        name: An entry of `mk.bounds.applicable`, such as `"covering"` for ridge or
            `"finite_sum_risk"` for SGD.
        **options: The keyword arguments of `mk.bounds.applicable`.
    """
    found = bounds.applicable(learner, problem, num_samples, **options)
    if name not in found:
        raise ValueError(
            f"There is no bound {name!r} for this learner. Choose from {', '.join(found)}."
        )
    return found[name].value
