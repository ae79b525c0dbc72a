"""The true error of a fitted model, and the parts into which the papers split it."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import Scalar, as_rows, results_are_traced, safe_sqrt
from ..chains import AbstractChain
from ..kernels import require_kernel
from ..learners import KernelSGD
from ..solvers import Expansion
from .operators import IntegralOperator
from .problem import Problem, as_problem, law_at


def values_at_points(function: Any, problem: Problem) -> Array:
    """A model's or a batched function's values at the problem's points, shaped like its mean."""
    evaluate = getattr(function, "predict", function)
    if not callable(evaluate) or hasattr(function, "fit"):
        raise ValueError(
            f"Expected a fitted model or a function, but got a {type(function).__name__}."
        )
    values = jnp.asarray(evaluate(problem.points), problem.mean.dtype)
    if values.shape[:1] != problem.mean.shape[:1] or values.size != problem.mean.size:
        raise ValueError(
            f"The predictions have shape {values.shape}, but the target has {problem.mean.shape}."
        )
    return values.reshape(problem.mean.shape)


@eqx.filter_jit
def _mean_square(values: Array, weights: Array) -> Scalar:
    """Σ_i weights[i] |values[i]|²."""
    return jnp.sum(weights[:, None] * values.reshape(len(values), -1) ** 2)


def zero_risk(problem: Problem) -> Scalar:
    """‖f_ρ‖²_π, the excess risk of predicting 0, which a bound must beat to say anything."""
    return _mean_square(problem.mean, problem.weights)


def excess_risk(model: Any, problem: Problem | AbstractChain) -> Scalar:
    """‖f − f_ρ‖²_π: the true mean squared error beyond the noise, summed over the outputs.

    It is exact on a finite chain, and by quadrature on a continuous one.

    Args:
        model: A fitted model or a batched function.
        problem: A `Problem`, or a chain whose next state is predicted.

    Examples:
        >>> round(float(mk.theory.excess_risk(jnp.zeros_like, mk.catalog.Bilinear())), 6)
        0.03
    """
    problem = as_problem(problem)
    return _mean_square(values_at_points(model, problem) - problem.mean, problem.weights)


def stationary_distance(model: Any, other_model: Any, problem: Problem | AbstractChain) -> Scalar:
    """‖f − g‖_π between two models or batched functions."""
    problem = as_problem(problem)
    difference = values_at_points(model, problem) - values_at_points(other_model, problem)
    return safe_sqrt(_mean_square(difference, problem.weights))


def _expansion(model: Any) -> Expansion:
    """A model, or an expansion itself, as a sum of kernel functions."""
    expansion = getattr(model, "_landmark_expansion", model)
    if not isinstance(expansion, Expansion):
        raise ValueError(
            f"An RKHS norm needs a fitted model or an Expansion, but got a {type(model).__name__}."
        )
    return expansion


def rkhs_distance(model: Any, other_model: Any) -> Scalar:
    """‖f − g‖_K between two models or expansions with the same kernel."""
    first, second = _expansion(model), _expansion(other_model)
    if not results_are_traced(first, second) and not eqx.tree_equal(
        first.kernel, second.kernel, rtol=1e-6
    ):
        raise ValueError("An RKHS distance needs two functions with the same kernel.")
    coefficients = second.coefficients.reshape(len(second.centers), -1)
    values = jnp.asarray(first(second.centers), coefficients.dtype)
    values = values.reshape(len(values), -1)
    if values.shape != coefficients.shape:
        raise ValueError(
            f"The functions have {values.shape[1]} and {coefficients.shape[1]} outputs."
        )
    norms = [jnp.sum(jnp.asarray(each.rkhs_norm(), values.dtype) ** 2) for each in (first, second)]
    # ⟨f, g⟩ = Σ f(center) · coefficient over the terms of g, by the reproducing property.
    return safe_sqrt(norms[0] - 2 * jnp.sum(values * coefficients) + norms[1])


def rkhs_error(model: Any, problem: Problem | AbstractChain) -> Scalar:
    """‖f − f_ρ‖_K for a model or an expansion; inf if no function of the RKHS matches f_ρ.

    f_ρ stands for the function of least norm that equals E[y | x] at the problem's points. On a
    continuous chain that is f_ρ itself only if f_ρ lies in the RKHS.
    """
    problem, expansion = as_problem(problem), _expansion(model)
    operator = IntegralOperator(expansion.kernel, problem.points)
    target_norm = operator.source_norm(problem.mean, 0.5)
    target = operator.power(problem.mean, 0.0)
    # The target's coefficients can be huge, so its norm comes from the eigenvalues instead.
    cross = jnp.sum(target.coefficients * values_at_points(expansion, problem))
    own = jnp.sum(jnp.asarray(expansion.rkhs_norm(), cross.dtype) ** 2)
    return safe_sqrt(own - 2 * cross + target_norm**2)


def split_online_error(
    model: Any, problem: Problem | AbstractChain, *, start: ArrayLike | None = None
) -> dict[str, Scalar]:
    """The RKHS norms of the three parts of an online model's error (De Scalzi 2025, 4.3.1).

    With λ and μ the regularization and the input's law at the last step, the parts are `sample`,
    f − f_{λ,μ}; `drift`, f_{λ,μ} − f_{λ,π}; and `approximation`, f_{λ,π} − f_ρ. Their sum is at
    least `rkhs_error`.

    Args:
        model: A model fitted by `mk.KernelSGD`.
        problem: A `Problem`, or a chain whose next state is predicted.
        start: The first state of a finite chain. None stands for the stationary law.
    """
    problem = as_problem(problem)
    if not isinstance(getattr(model, "learner", None), KernelSGD):
        raise ValueError("split_online_error needs a model fitted by mk.KernelSGD.")
    require_plain(model.learner)
    time = jnp.maximum(model.num_samples - 1, 0)
    regularization = model.learner.schedule(time)[1]
    current, limit = (
        IntegralOperator(model.kernel, problem.points, law).regularized_target(
            problem.mean, regularization
        )
        for law in (law_at(problem, time, start), problem.weights)
    )
    shift = Expansion(model.kernel, limit.centers, current.coefficients - limit.coefficients)
    return {
        "sample": rkhs_distance(model, current),
        "drift": safe_sqrt(jnp.sum(shift.rkhs_norm() ** 2)),
        "approximation": rkhs_error(limit, problem),
    }


def split_ridge_risk(
    model: Any, problem: Problem | AbstractChain, x: ArrayLike, y: ArrayLike
) -> dict[str, Scalar]:
    """The three terms above a ridge model's excess risk in equation (3) of Zou, Li and Xu (2012).

    With E the risk and E_m the mean squared residual on the training data (x, y), they are
    `fixed_function`, T₁ = E_m(f_λ) − E(f_λ); `fitted_function`, T₂ = E(f) − E_m(f); and
    `regularization_error`, D(λ).
    """
    problem = as_problem(problem)
    dtype = problem.weights.dtype
    if not hasattr(model, "penalty") or hasattr(model, "fit"):
        raise ValueError("split_ridge_risk needs a model fitted by mk.KernelRidge or mk.KernelRLS.")
    require_plain(model.learner)
    outputs = as_rows(y, "y", dtype)
    regularization = jnp.asarray(model.penalty, dtype) / len(outputs)
    operator = problem.operator(model.kernel)
    noise = jnp.sum(problem.weights[:, None] * problem.variance.reshape(len(problem.points), -1))

    def optimism(function: Any) -> Scalar:
        fitted = as_rows(function(x), "The predictions", dtype)
        if fitted.shape != outputs.shape:
            raise ValueError(f"y has shape {outputs.shape}, but the predictions {fitted.shape}.")
        empirical = jnp.sum((fitted - outputs) ** 2) / len(outputs)
        return excess_risk(function, problem) + noise - empirical

    return {
        "fixed_function": -optimism(operator.regularized_target(problem.mean, regularization)),
        "fitted_function": optimism(model.predict),
        "regularization_error": operator.regularization_error(problem.mean, regularization),
    }


def require_uncoupled(learner: Any) -> None:
    """Refuse a learner that treats its outputs differently, or lets them inform each other."""
    require_kernel(learner.kernel)
    value = getattr(learner, "regularization", 0.0)
    if shape := np.shape(getattr(value, "initial", value)):
        raise ValueError(
            f"This result needs one regularization for all outputs, but the learner has "
            f"{shape[0]}. Use a learner for each output."
        )


def require_plain(learner: Any) -> None:
    """Refuse a learner that is not the papers' estimator: one with coupling or an intercept."""
    require_uncoupled(learner)
    if learner.center:
        raise ValueError("This result is for a fit with no intercept: leave center unset.")
