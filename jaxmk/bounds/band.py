"""Confidence bands around a ridge fit, which need no mixing."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import safe_sqrt
from ..chains import AbstractChain
from ..learners import PenalizedModel
from ..theory import Problem, as_problem, eigenpairs, mean_square
from . import facts
from .constants import IN_RKHS, NOISE, Number, constant, formula
from .covering import EXCESS_RISK
from .fitted import Certificate, exactness_hypotheses, fit_hypotheses, require_ridge_model
from .result import Bound, Hypothesis, assume, check, settle

SOURCE = "Abbasi-Yadkori 2012; Whitehouse, Wu and Ramdas 2023"


def _radius(
    model: PenalizedModel, target_norm: Array, noise_scale: Array, failure_probability: Array
) -> tuple[dict[str, Array], list[Hypothesis]]:
    """The terms of w, with the confidence shared among the outputs, and its hypotheses."""
    penalty, information = (
        jnp.asarray(each, target_norm.dtype) for each in (model.penalty, model.log_determinant())
    )
    (num_outputs,) = model.target_shape or (1,)
    level = 2 * jnp.log(num_outputs / failure_probability)
    noise = noise_scale * jnp.sqrt((information + level) / penalty)
    terms = {"radius": target_norm + noise, "noise": noise, "log_determinant": information}
    chosen_before, is_exact = exactness_hypotheses(model, model.kernel_error)
    in_rkhs = assume(IN_RKHS, unless=jnp.isinf(target_norm))
    return terms, [in_rkhs, assume(NOISE), chosen_before, *fit_hypotheses(model), is_exact]


def confidence_band(
    model: PenalizedModel,
    x_query: ArrayLike,
    target_norm: Number,
    noise_scale: Number = None,
    failure_probability: Number = 0.05,
    *,
    certificate: Bound | None = None,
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
        certificate: The model's `mk.inference.certificate`. It gives the narrower w = B + √(β/a),
            and takes the place of `noise_scale` and `failure_probability`.

    Returns:
        A bound whose value is shaped like the predictions.

    Examples:
        >>> model = mk.KernelRidge(mk.kernels.Gaussian(1.0), 0.1).fit([0, 1, 2], [1, 2, 0])
        >>> mk.bounds.confidence_band(model, [0.5], 3.0, 1.0).value.round(4).tolist()
        [3.7347]
    """
    require_ridge_model(model)
    norm = constant(target_norm, "target_norm")
    failure = constant(failure_probability, "failure_probability")
    noise: Certificate | Array
    if certificate is None and noise_scale is None:
        raise ValueError("A confidence band needs a noise_scale, or a certificate.")
    if certificate is None:
        noise = constant(noise_scale, "noise_scale")
    elif isinstance(certificate, Certificate) and certificate.value.shape == model.target_shape:
        noise = certificate
    else:
        raise ValueError("certificate must be what mk.inference.certificate gave for this model.")
    variance = model.posterior_variance(x_query)
    return _band(model, variance, model.kernel.diagonal(x_query), norm, noise, failure)


def _certified_radius(
    model: PenalizedModel, target_norm: Array, certificate: Certificate
) -> tuple[dict[str, Array], list[Hypothesis]]:
    noise = jnp.sqrt(certificate.terms["beta"] / model.penalty).astype(target_norm.dtype)
    in_rkhs = assume(IN_RKHS, unless=jnp.isinf(target_norm))
    hypotheses = [in_rkhs, certificate.is_for(model), *certificate.hypotheses]
    return {"radius": target_norm + noise, "noise": noise}, hypotheses


@formula
def _band(
    model: PenalizedModel,
    variance: Array,
    prior: Array,
    norm: Array,
    noise: Certificate | Array,
    failure: Array,
) -> Bound:
    if isinstance(noise, Certificate):
        terms, hypotheses = _certified_radius(model, norm, noise)
    else:
        terms, hypotheses = _radius(model, norm, noise, failure)

    def scaled(radius: Array, squares: Array) -> Array:
        radii = jnp.broadcast_to(radius, model.target_shape).astype(variance.dtype)
        widths = safe_sqrt(squares.astype(variance.dtype))[:, None] * radii.reshape(1, -1)
        return widths.reshape(len(widths), *model.target_shape)

    return Bound(
        "|f(x) − f_ρ(x)| at all inputs at once",
        noise.source if isinstance(noise, Certificate) else SOURCE,
        scaled(terms["radius"], variance),
        terms | {"standard_deviation": safe_sqrt(variance)},
        hypotheses,
        trivial=scaled(norm, prior),
        asymptotic=isinstance(noise, Certificate) and noise.asymptotic,
    )


def band_risk(
    model: PenalizedModel,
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
    require_ridge_model(model)
    return _band_risk(model, as_problem(problem), failure_probability, target_norm)


@formula
def _band_risk(
    model: PenalizedModel, problem: Problem, failure_probability: Number, target_norm: Number = None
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
