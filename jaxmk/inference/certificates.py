"""How far noise has moved a ridge fit, from its own one-step errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Scalar, compiled, inverse_cholesky, matmul
from ..bounds import Bound, Certificate, Hypothesis, exactness_hypotheses, negligible_kernel_error
from ..learners import PenalizedModel
from ..solvers import (
    Basis,
    NormalEquations,
    Samples,
    Tile,
    apply_kernel,
    fold_tiles,
    innovations,
    moments_of,
    ridge_matrix,
)
from .arguments import (
    OutputRange,
    Range,
    data_hypotheses,
    dominance,
    fitted_samples,
    output_range,
    per_output,
    probability,
    range_hypotheses,
)
from .features import in_spanning_basis
from .residuals import kurtosis
from .sandwich import (
    PerOutput,
    Sandwich,
    Spectrum,
    chi_square_quantile,
)

_LEAST_BLOCK = 32


def certificate(
    model: PenalizedModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    y_range: Range | None = None,
    failure_probability: ArrayLike = 0.05,
) -> Bound:
    """A bound β/n on what noise has cost a ridge fit f, even if the model is wrong.

    Put m_t = E[y_t | past] and ‖g − m‖²_n = (1/n) Σ (g(x_t) − m_t)². With probability 1 − δ, for
    every g in the RKHS,

        ‖f − m‖²_n ≤ ‖g − m‖²_n + λ (‖g‖²_K − ‖f‖²_K) + β/n.

    With a range of width W, β = Σ h_t r_t² + W² ln(1/δ)/2, where r_t is the one-step error of RLS
    and h_t its leverage. That holds at every n. Without one, β is an asymptotic quantile. Several
    outputs share δ, and each has its own value. `mk.bounds.confidence_band` takes the result.

    Args:
        model: The fit of `mk.KernelRidge` or `mk.KernelRLS` to x and y. Its kernel and penalty must
            not depend on them: to choose among J settings, divide δ by J.
        x: Its inputs in time order, of shape (n,) or (n, d).
        y: Its targets, of shape (n,) or (n, m).
        y_range: (low, high), known beforehand to hold every target.
        failure_probability: δ.

    Examples:
        >>> x, y = [0, 1, 2], [1, 2, 0]
        >>> model = mk.KernelRidge(mk.kernels.Gaussian(1.0), 0.1).fit(x, y)
        >>> round(float(mk.inference.certificate(model, x, y, y_range=(0, 2)).value), 4)
        3.0048
    """
    samples = fitted_samples(model, x, y)
    failure = probability(failure_probability, "failure_probability", samples.x.dtype)
    ends, space = output_range(y_range, samples.y), model._state.space
    tail = failure / samples.y.shape[1]
    if ends is None:
        return in_spanning_basis(partial(_asymptotic, model, tail), model.kernel, samples, space)
    in_basis, dense = (partial(each, model, ends, tail) for each in (_in_basis, _dense))
    allowed_error = negligible_kernel_error(model)
    return in_spanning_basis(in_basis, model.kernel, samples, space, dense, allowed_error)


@compiled
def _in_basis(
    model: PenalizedModel, ends: OutputRange, tail: Scalar, basis: Basis, samples: Samples
) -> Certificate:
    """The finite-sample certificate, from RLS on the features of a basis, a block at a time."""
    kernel, penalty, num_outputs = model.kernel, model.penalty, samples.y.shape[1]

    def learn(
        carry: tuple[NormalEquations, PerOutput], tile: Tile
    ) -> tuple[NormalEquations, Array]:
        system, total = carry
        seen, features = system.space.observe(kernel, tile.x)
        errors, leverages = system.one_step(penalty, features * tile.weights[:, None], tile.y)
        system = replace(system, space=seen).changed_by(moments_of(features, tile.y, tile.weights))
        return system, total + _weighted_errors(tile.y, errors, leverages * tile.weights, ends)

    start = NormalEquations.empty(basis, num_outputs), jnp.zeros(num_outputs, samples.y.dtype)
    length = min(len(samples.x), max(_LEAST_BLOCK, basis.width))
    system, total = fold_tiles(learn, start, samples, length)
    refit = partial(system.solved(penalty).values, kernel)
    noise = range_hypotheses(samples.y, ends)
    return _certified(model, samples, noise, _finite_terms(total, ends, tail), refit, system.space)


@compiled
def _dense(model: PenalizedModel, ends: OutputRange, tail: Scalar, samples: Samples) -> Certificate:
    """The finite-sample certificate, from the Cholesky factor of the whole Gram matrix."""
    x, y, weights = map(jnp.asarray, (samples.x, samples.y, samples.weights))
    scaled = ridge_matrix(model.kernel, x, weights / jnp.sqrt(model.penalty), jnp.ones((), x.dtype))
    whitening = inverse_cholesky(scaled)
    errors, leverages = innovations(whitening, y)
    total = _weighted_errors(y, errors, leverages * weights, ends)
    coefficients = weights[:, None] * matmul(whitening.T, matmul(whitening, y)) / model.penalty

    def refit(points: Array) -> Array:
        return apply_kernel(model.kernel, points, x, coefficients)

    noise = range_hypotheses(samples.y, ends)
    return _certified(model, samples, noise, _finite_terms(total, ends, tail), refit, None)


def _weighted_errors(
    y: Float[Array, "b m"], errors: Float[Array, "b m"], leverages: Array, ends: OutputRange
) -> PerOutput:
    """Σ h r², where r is the error of the prediction once that is clipped to the range."""
    return matmul(leverages, jnp.clip(errors, y - ends.high, y - ends.low) ** 2)


def _finite_terms(total: PerOutput, ends: OutputRange, tail: Scalar) -> dict[str, PerOutput]:
    """β = Σ h r² + W² ln(1/δ)/2 and its two parts, where that sum is `total`."""
    confidence = -(ends.width[0] ** 2) * jnp.log(tail) / 2
    return {"beta": total + confidence, "weighted_errors": total, "confidence": confidence}


@compiled
def _asymptotic(model: PenalizedModel, tail: Scalar, basis: Basis, samples: Samples) -> Certificate:
    """The certificate whose β is a quantile of the noise's quadratic form in the Gaussian limit."""
    spectrum = Spectrum.of(model.kernel, basis, samples)
    fit = Sandwich.of(spectrum, samples, model.penalty, model.penalty)
    # The draws only integrate, so fixed ones serve.
    key = jax.random.key(0, impl="threefry2x32")
    beta = chi_square_quantile(key, fit.weights_of_form(1 / fit.gains), tail)
    refit = partial(spectrum.fit, model.penalty)
    noise = dominance(kurtosis(fit.residuals, samples.weights), samples.size)
    return _certified(model, samples, [noise], {"beta": beta}, refit, spectrum.basis)


def _certified(
    model: PenalizedModel,
    samples: Samples,
    noise: list[Hypothesis],
    terms: dict[str, PerOutput],
    refit: Callable[[Array], Array],
    basis: Basis | None,
) -> Certificate:
    """The certificate with these terms, if the model is the fit `refit` that gave them."""
    kernel_error = jnp.maximum(model.kernel_error, 0 if basis is None else basis.error)
    hypotheses = noise + data_hypotheses(model, samples, refit, basis)
    hypotheses += exactness_hypotheses(model, kernel_error)
    terms = {name: per_output(model, term) for name, term in terms.items()}
    return Certificate(model, terms, hypotheses, asymptotic="confidence" not in terms)
