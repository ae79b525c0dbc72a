"""Confidence bands around a ridge fit, which need no mixing."""

from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import Status, safe_sqrt
from ..chains import AbstractChain
from ..learners import KernelRidge, KernelRLS
from ..theory import Problem, as_problem, eigenpairs, mean_square, require_uncoupled
from . import facts
from .constants import IN_RKHS, NOISE, Number, constant, formula
from .covering import EXCESS_RISK
from .result import Bound, Hypothesis, assume, check, settle

SOURCE = "Abbasi-Yadkori 2012; Whitehouse, Wu and Ramdas 2023"
# n times the kernel error bounds the change in the Gram matrix, to be set against the penalty.
_NEGLIGIBLE = 0.01


def _require_ridge_model(model: Any) -> None:
    if not isinstance(getattr(model, "learner", None), KernelRidge | KernelRLS):
        raise ValueError(
            "A confidence band needs a model fitted by mk.KernelRidge or mk.KernelRLS, but got a "
            f"{type(model).__name__}."
        )
    require_uncoupled(model.learner)


def never_forgets(learner: KernelRLS) -> Hypothesis:
    """The hypothesis that every sample counts once."""
    forgetting = 1.0 if learner.forgetting is None else learner.forgetting
    return check("the learner forgets nothing", forgetting == 1)


def _radius(
    model: Any, target_norm: Array, noise_scale: Array, failure_probability: Array
) -> tuple[dict[str, Array], list[Hypothesis]]:
    """The terms of w, with the confidence shared among the outputs, and its hypotheses."""
    penalty, information, samples, kernel_error = (
        jnp.asarray(each, target_norm.dtype)
        for each in (model.penalty, model.log_determinant(), model.num_samples, model.kernel_error)
    )
    (num_outputs,) = model.target_shape or (1,)
    level = 2 * jnp.log(num_outputs / failure_probability)
    noise = noise_scale * jnp.sqrt((information + level) / penalty)
    terms = {"radius": target_norm + noise, "noise": noise, "log_determinant": information}
    if isinstance(model.learner, KernelRLS):
        counts_once = never_forgets(model.learner)
    else:
        unweighted = samples * jnp.asarray(model.learner.regularization, samples.dtype)
        weighted = ~jnp.isclose(penalty, unweighted, atol=0)
        if model._effective_size is not None:
            # Unequal weights are worth fewer samples, whatever their sum.
            weighted |= jnp.asarray(model._effective_size, samples.dtype) < (1 - 1e-5) * samples
        counts_once = assume("the fit has no sample weights", unless=weighted)
    return terms, [
        assume(IN_RKHS, unless=jnp.isinf(target_norm)),
        assume(NOISE),
        assume("the kernel and the penalty were chosen before seeing the data"),
        counts_once,
        check("the fit succeeded", model.status == Status.OK),
        check("the kernel error is negligible", samples * kernel_error <= _NEGLIGIBLE * penalty),
    ]


def confidence_band(
    model: Any,
    x_query: ArrayLike,
    target_norm: Number,
    noise_scale: Number,
    failure_probability: Number = 0.05,
) -> Bound:
    """Half-widths around a ridge fit that hold at all inputs at once, under any dependence.

    With the penalty a and the posterior variance s², |f(x) − f_ρ(x)| ≤ w s(x), where

        w = B + σ √((ln det(I + G/a) + 2 ln(1/δ)) / a).

    The band is for the conditional mean, not for the next observation. Several outputs share δ.
    A low-rank model's band is valid while n times its kernel error is at most a hundredth of a.

    Args:
        model: A model fitted by `mk.KernelRidge`, without weights, or by `mk.KernelRLS`.
        x_query: Shape (q,) or (q, d).
        target_norm: B ≥ ‖f_ρ‖_K for each output. The fit's own norm is not such a value.
        noise_scale: σ: half the range of y, or the standard deviation of Gaussian noise.
        failure_probability: δ.

    Returns:
        A bound whose value is shaped like the predictions.

    Examples:
        >>> model = mk.KernelRidge(mk.kernels.Gaussian(1.0), 0.1).fit([0, 1, 2], [1, 2, 0])
        >>> mk.bounds.confidence_band(model, [0.5], 3.0, 1.0).value.round(4).tolist()
        [3.7347]
    """
    _require_ridge_model(model)
    numbers = (
        constant(target_norm, "target_norm"),
        constant(noise_scale, "noise_scale"),
        constant(failure_probability, "failure_probability"),
    )
    variance = model.posterior_variance(x_query)
    return _band(model, variance, model.kernel.diagonal(x_query), *numbers)


@formula
def _band(model: Any, variance: Array, prior: Array, norm: Array, *numbers: Array) -> Bound:
    terms, hypotheses = _radius(model, norm, *numbers)
    outputs = model.target_shape

    def scaled(radius: Array, squares: Array) -> Array:
        widths = radius.astype(variance.dtype) * safe_sqrt(squares.astype(variance.dtype))
        return jnp.broadcast_to(widths[:, None], (len(widths), *outputs)) if outputs else widths

    return Bound(
        "|f(x) − f_ρ(x)| at all inputs at once",
        SOURCE,
        scaled(terms["radius"], variance),
        terms | {"standard_deviation": safe_sqrt(variance)},
        hypotheses,
        trivial=scaled(norm, prior),
    )


def band_risk(
    model: Any,
    problem: Problem | AbstractChain,
    *,
    target_norm: Number = None,
    failure_probability: Number = 0.05,
) -> Bound:
    """The excess risk that `confidence_band` allows: w² λ_max(Π^½ Ω Π^½), for each output.

    Ω is the posterior covariance at the problem's points and Π holds their weights. The term
    `mean_variance`, ∫ s² dπ, is the larger factor that the pointwise band would give.

    Args:
        model: A model fitted by `mk.KernelRidge` or `mk.KernelRLS` on data of this problem.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted.
        target_norm: B ≥ ‖f_ρ‖_K. It is worked out on a finite chain, or for a kernel of finite
            rank; otherwise the bound is not valid without it.
        failure_probability: δ.
    """
    _require_ridge_model(model)
    return _band_risk(model, as_problem(problem), failure_probability, target_norm)


@formula
def _band_risk(
    model: Any, problem: Problem, failure_probability: Number, target_norm: Number = None
) -> Bound:
    (num_outputs,) = model.target_shape or (1,)
    if problem.mean.size != num_outputs * len(problem.points):
        raise ValueError(
            f"The model has {num_outputs} outputs, but the target has shape {problem.mean.shape}."
        )
    norm = facts.target_norm(model.kernel, problem, target_norm)
    terms, hypotheses = _radius(model, norm.value, facts.noise_scale(problem), failure_probability)
    roots = safe_sqrt(problem.weights)[:, None]
    weighted = roots * model.posterior_covariance(problem.points).astype(roots.dtype) * roots.T
    terms |= {"largest_variance": eigenpairs(weighted)[0][0], "mean_variance": jnp.trace(weighted)}
    value = num_outputs * terms["radius"] ** 2 * terms["largest_variance"]
    known = {IN_RKHS: norm.hypothesis(IN_RKHS), NOISE: check(NOISE, True)}
    bound = Bound(EXCESS_RISK, SOURCE, value, terms, hypotheses)
    return settle(bound, known, mean_square(problem.mean, problem.weights), facts.caveats(problem))
