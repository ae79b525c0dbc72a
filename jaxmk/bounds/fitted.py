"""What guarantees for a fitted ridge or RLS model need of it, and its certificate."""

from collections.abc import Iterable, Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import Scalar, has_failed
from ..learners import KernelRidge, KernelRLS, PenalizedModel, RidgeModel
from ..theory import require_uncoupled
from .result import Bound, Hypothesis, assume, check

# n times the kernel error bounds the change in the Gram matrix, to be set against the penalty.
_NEGLIGIBLE = 0.01


def require_ridge_model(model: object) -> None:
    """Refuse any other model, and one whose outputs inform each other."""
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
    return [
        assume("the kernel and the penalty were chosen before seeing the data"),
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
    size = jnp.asarray(model.num_samples, model._dtype)
    return jnp.stack([size, model.penalty, jnp.abs(model._state.coordinates).sum()])
