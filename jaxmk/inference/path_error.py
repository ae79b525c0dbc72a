"""How far a ridge fit is from the conditional mean, at the inputs that it has seen."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core import Data, Scalar, compiled
from ..bounds import Guarantee, all_hold
from ..learners import PenalizedModel
from ..solvers import Basis, Samples, in_spanning_basis
from .arguments import checked_key, probability
from .bands import reference_hypotheses
from .fits import fitted_samples, per_output
from .quantiles import chi_square_quantile, normal_draws
from .sandwich import PerOutput, Sandwich, Spectrum, for_all_outputs, reference_fit


class ErrorEstimate(Guarantee):
    """The path error (1/n) Σ (f(x_t) − E[y | x_t])² of a model f, for each output.

    Attributes:
        estimate: `variance` plus `squared_bias`. It is inf if the result is not valid.
        upper: An upper confidence limit, or inf likewise.
        variance: The part that is due to noise. A larger regularization lowers it.
        squared_bias: The part that is due to the regularization.
    """

    estimate: Float[Array, "*m"]
    upper: Float[Array, "*m"]
    variance: Float[Array, "*m"]
    squared_bias: Float[Array, "*m"]
    _printed = "estimate", "upper", "variance", "squared_bias"

    def _title(self) -> str:
        return "Mean squared distance from E[y | x], over the samples"


def error_estimate(
    model: PenalizedModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    key: PRNGKeyArray,
    failure_probability: ArrayLike = 0.05,
) -> ErrorEstimate:
    """The model's mean squared distance from E[y | x] over its inputs, and an asymptotic limit.

    The model f is compared with the reference fit of `band`. With D their mean squared distance,
    the estimate is f's variance plus what noise does not explain of D. With q the 1 − δ quantile
    of the reference fit's own error, upper = (√D + √q)². Several outputs share δ.

    Neither says anything of inputs that the path has not visited.

    Args:
        model: The fit of `mk.KernelRidge` or `mk.KernelRLS` to x and y.
        x: Its inputs, of shape (n,) or (n, d).
        y: Its targets, of shape (n,) or (n, m).
        key: For the 4,000 draws that give q.
        failure_probability: δ.

    Examples:
        >>> x, y = mk.sampling.trajectory(jax.random.key(0), mk.catalog.Bilinear(), 1.0, 5000)
        >>> model = mk.KernelRidge(mk.kernels.Linear(1.0)).fit(x, y)
        >>> error = mk.inference.error_estimate(model, x, y, key=jax.random.key(1))
        >>> bool(np.mean((model.predict(x) - 0.3 * x) ** 2) < error.upper < 1e-3)
        True
    """
    samples, key = fitted_samples(model, x, y), checked_key(key)
    failure = probability(failure_probability, "failure_probability", samples.x.dtype)
    return estimate_error(model, samples, key, failure)


def estimate_error(
    model: PenalizedModel, samples: Samples, key: PRNGKeyArray, failure: Float[Data, ""]
) -> ErrorEstimate:
    """`error_estimate` for checked samples."""

    def compute(basis: Basis, samples: Samples) -> ErrorEstimate:
        return _estimate(model, basis, samples, key, failure)

    return in_spanning_basis(compute, model.kernel, samples, model._state.space.landmarks)


def error_parts(reference: Sandwich, penalty: Scalar) -> tuple[PerOutput, PerOutput, PerOutput]:
    """n times the variance of the fit with this penalty, its squared bias, and D."""
    spectrum = reference.spectrum
    # That fit is the reference fit, shrunk by H = A⁻¹ A_r.
    shrinkage = spectrum.gains(for_all_outputs(penalty, spectrum)) / reference.gains

    def on_path(squares: Float[Array, "r m"]) -> PerOutput:
        return jnp.sum(spectrum.values[:, None] * squares, axis=0)

    distance = on_path(((shrinkage - 1) * reference.coordinates) ** 2)
    bias = jnp.maximum(distance - on_path((shrinkage - 1) ** 2 * reference.variances), 0)
    return on_path(shrinkage**2 * reference.variances), bias, distance


@compiled
def _estimate(
    model: PenalizedModel, basis: Basis, samples: Samples, key: PRNGKeyArray, failure: Scalar
) -> ErrorEstimate:
    reference = reference_fit(Spectrum.of(model.kernel, basis, samples), samples)
    variance, bias, distance = error_parts(reference, model.penalty)
    weights = reference.weights_of_form(reference.spectrum.values[:, None])
    draws = normal_draws(key, basis.width, weights.dtype)
    quantile = chi_square_quantile(draws, weights, failure / samples.y.shape[1])
    upper = (jnp.sqrt(distance) + jnp.sqrt(quantile)) ** 2
    hypotheses = reference_hypotheses(model, reference, samples)
    size, valid = jnp.asarray(samples.size, weights.dtype), all_hold(hypotheses)
    means = (
        per_output(model, jnp.where(valid, total / size, jnp.inf))
        for total in (variance + bias, upper, variance, bias)
    )
    return ErrorEstimate(*means, hypotheses=hypotheses, asymptotic=True)
