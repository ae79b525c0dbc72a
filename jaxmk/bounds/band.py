"""Confidence bands around a ridge or RLS fit, and what any guarantee needs of such a fit.

The bands rest on self-normalised martingales, so they need no mixing.
"""

import math
from collections.abc import Iterable, Mapping

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Scalar, has_failed, safe_sqrt
from ..chains import AbstractChain
from ..learners import KernelRidge, KernelRLS, PenalizedModel, RidgeModel
from ..theory import Problem, as_problem, eigenpairs, require_uncoupled, zero_risk
from . import facts
from .constants import IN_RKHS, NOISE, Number, assume_finite, constant, formula
from .result import Bound, Hypothesis, assume, check, settle
from .ridge import EXCESS_RISK

# n times the kernel error bounds the change in the Gram matrix, to be set against the penalty.
_NEGLIGIBLE = 0.01
_SOURCE = "Abbasi-Yadkori 2012; Whitehouse, Wu and Ramdas 2023"


def require_ridge_model(model: object) -> None:
    """Refuse all but a fitted ridge or RLS model whose outputs do not inform each other."""
    learner = getattr(model, "learner", None)
    if not isinstance(learner, KernelRidge | KernelRLS):
        raise ValueError(
            "This guarantee needs a model fitted by mk.KernelRidge or mk.KernelRLS, but got a "
            f"{type(model).__name__}. For other learners see mk.inference.online_risk and compare."
        )
    require_uncoupled(learner)


def never_forgets(learner: KernelRLS) -> Hypothesis:
    """The hypothesis that every sample counts once."""
    forgetting = 1.0 if learner.forgetting is None else learner.forgetting
    return check("the learner forgets nothing", forgetting == 1)


def fit_hypotheses(model: PenalizedModel) -> list[Hypothesis]:
    """That every sample counts once, and that the fit succeeded, if only approximately."""
    succeeded = check("the fit succeeded", jnp.logical_not(has_failed(model.status)))
    if isinstance(model.learner, KernelRLS):
        return [never_forgets(model.learner), succeeded]
    assert isinstance(model, RidgeModel)
    samples = jnp.asarray(model.num_samples, model._dtype)
    unweighted = samples * jnp.asarray(model.learner.regularization, samples.dtype)
    weighted = ~jnp.isclose(model.penalty, unweighted, atol=0)
    if model._effective_size is not None:
        # Unequal weights are worth fewer samples, whatever their sum.
        weighted |= jnp.asarray(model._effective_size, samples.dtype) < (1 - 1e-5) * samples
    return [assume("the fit has no sample weights", unless=weighted), succeeded]


def negligible_kernel_error(model: PenalizedModel) -> Scalar:
    """The largest kernel error with which landmarks still stand for the exact fit."""
    return _NEGLIGIBLE * model.penalty / jnp.asarray(model.num_samples, model._dtype)


def exactness_hypotheses(model: PenalizedModel, kernel_error: Scalar) -> list[Hypothesis]:
    """That the model solves a system which was fixed before the data came."""
    chosen_before = "the kernel, the penalty and any intercept were chosen before seeing the data"
    return [
        assume(chosen_before, unless=model.intercept is not None),
        check("the kernel error is negligible", kernel_error <= negligible_kernel_error(model)),
    ]


class Certificate(Bound):
    """The bound β/n of `mk.inference.certificate`, which can tell its own model from others."""

    _fingerprint: Float[Array, " 3"]

    def __init__(
        self,
        model: PenalizedModel,
        terms: Mapping[str, Array],
        hypotheses: Iterable[Hypothesis],
        *,
        asymptotic: bool,
    ) -> None:
        super().__init__(
            "the fit's path error, beyond that of any function of no greater norm",
            "ridge certificate",
            terms["beta"] / jnp.asarray(model.num_samples, model._dtype),
            terms,
            hypotheses,
            asymptotic=asymptotic,
        )
        self._fingerprint = _fingerprint(model)

    def is_for(self, model: PenalizedModel) -> Hypothesis:
        """The hypothesis that it was made for this model."""
        own = _fingerprint(model)
        close = jnp.isclose(self._fingerprint.astype(own.dtype), own, atol=0)
        return assume("the certificate is this model's", unless=~close)


def _fingerprint(model: PenalizedModel) -> Float[Array, " 3"]:
    """A few numbers in which two different fits almost surely differ."""
    size = jnp.asarray(model.num_samples, model._dtype)
    return jnp.stack([size, model.penalty, jnp.abs(model._state.coordinates).sum()])


def _radius(
    model: PenalizedModel, target_norm: Array, noise: Certificate | Array, failure: Array
) -> tuple[dict[str, Array], list[Hypothesis]]:
    """The terms of w in `confidence_band`, from a certificate or a noise scale, and hypotheses."""
    penalty, terms = jnp.asarray(model.penalty, target_norm.dtype), {}
    if isinstance(noise, Certificate):
        spread = jnp.sqrt(noise.terms["beta"].astype(penalty.dtype) / penalty)
        hypotheses = [noise.is_for(model), *noise.hypotheses]
    else:
        terms["log_determinant"] = jnp.asarray(model.log_determinant(), penalty.dtype)
        level = 2 * jnp.log(math.prod(model.target_shape) / failure)
        spread = noise * jnp.sqrt((terms["log_determinant"] + level) / penalty)
        chosen_before, is_exact = exactness_hypotheses(model, model.kernel_error)
        hypotheses = [assume(NOISE), chosen_before, *fit_hypotheses(model), is_exact]
    terms = {"radius": target_norm + spread, "noise": spread, **terms}
    return terms, assume_finite(target_norm=target_norm) + hypotheses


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


@formula
def _band(
    model: PenalizedModel,
    variance: Array,
    prior: Array,
    norm: Array,
    noise: Certificate | Array,
    failure: Array,
) -> Bound:
    terms, hypotheses = _radius(model, norm, noise, failure)

    def scaled(radius: Array, squares: Array) -> Array:
        radii = jnp.broadcast_to(radius, model.target_shape).astype(variance.dtype)
        widths = safe_sqrt(squares.astype(variance.dtype))[:, None] * radii.reshape(1, -1)
        return widths.reshape(len(widths), *model.target_shape)

    return Bound(
        "|f(x) − f_ρ(x)| at all inputs at once",
        noise.source if isinstance(noise, Certificate) else _SOURCE,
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
    num_outputs = math.prod(model.target_shape)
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
    known = [norm.hypothesis(IN_RKHS), check(NOISE, True)]
    bound = Bound(EXCESS_RISK, _SOURCE, value, terms, hypotheses)
    return settle(bound, known, zero_risk(problem), facts.caveats(problem))
