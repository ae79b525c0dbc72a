"""Asymptotic limits for a ridge fit's distance from E[y | x]: at given inputs, and on average.

Both rest on an undersmoothed reference fit and its sandwich covariance.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core import Data, Scalar, compiled, matmul, safe_sqrt
from ..bounds import Guarantee, all_hold, check
from ..learners import PenalizedModel
from ..solvers import (
    Samples,
    Tile,
    fold_tiles,
    inputs_only,
    kernel_errors,
    rows_per_tile,
    sum_over_samples,
)
from .arguments import checked_key, fitted_samples, per_output, probability
from .reference import Findings, with_reference
from .sandwich import (
    NUM_DRAWS,
    PerOutput,
    Sandwich,
    chi_square_quantile,
    normal_draws,
    normal_quantile,
    simulated_quantile,
)

# A point's leverage is about 1 over the number of samples that inform it.
_LARGEST_LEVERAGE = 0.25
# The same samples choose the penalty. Without this factor, a 95% band covers about 92%.
_SELECTION = 1.04
# Past this, a bias that no residual shows spoils a band. `error_estimate` has room for it.
_MOST_STRAIN = 1e4


class Band(Guarantee):
    """Limits for E[y | x] at some inputs. The centre and its limits are shaped like predictions.

    Attributes:
        at: The inputs, one in each row.
        center: The reference fit, which is less smoothed than the model.
        lower: It is −inf beyond the data, and everywhere if the result is not valid.
        upper: It is inf wherever `lower` is −inf.
        standard_error: The estimated standard deviation of `center`.
        multiplier: The normal quantile for each output. The limits lie a little more than so many
            standard errors out, and more so where samples are few or the noise is skewed.
        failure_probability: δ.
        simultaneous: Whether the limits hold at all the inputs at once, or at each by itself.
    """

    at: Float[Array, "q d"]
    center: Float[Array, "q *m"]
    lower: Float[Array, "q *m"]
    upper: Float[Array, "q *m"]
    standard_error: Float[Array, "q *m"]
    multiplier: Float[Array, "*m"]
    failure_probability: Scalar
    simultaneous: bool = eqx.field(static=True)
    _printed = "center", "lower", "upper", "standard_error", "multiplier"

    def _title(self) -> str:
        return f"{'Simultaneous' if self.simultaneous else 'Pointwise'} band for E[y | x]"


def band(
    model: PenalizedModel,
    x: ArrayLike,
    y: ArrayLike,
    at: ArrayLike,
    *,
    key: PRNGKeyArray,
    simultaneous: bool = True,
    failure_probability: ArrayLike = 0.05,
) -> Band:
    """An asymptotic band that covers E[y | x] with probability 1 − δ, from the data alone.

    A band around the model itself would miss by the model's bias. So the centre is a reference fit
    with the model's kernel, and a thirtieth of the penalty that generalised cross-validation
    chooses. With its features φ, A = Σφφᵀ + aI and leave-one-out residuals ẽ,

        standard_error(x)² = φ(x)ᵀ A⁻¹ (Σ ẽ² φφᵀ) A⁻¹ φ(x).

    The limits are infinite outside the range of x, and where fewer than about four samples inform
    the fit. If the kernel cannot follow the target, an eager call takes a Gaussian kernel that can,
    and a traced one is not valid. Nor is a band whose residuals are correlated, drift, or are
    dominated by a few. Several outputs share δ.

    Args:
        model: The fit of `mk.KernelRidge` or `mk.KernelRLS` to x and y.
        x: Its inputs, of shape (n,) or (n, d).
        y: Its targets, of shape (n,) or (n, m).
        at: Where to give limits, of shape (q,) or (q, d).
        key: For the 4,000 draws that set the width of a simultaneous band.
        simultaneous: Whether to cover all of `at` at once, or each point by itself.
        failure_probability: δ.

    Examples:
        >>> x, y = mk.sampling.trajectory(jax.random.key(0), mk.catalog.Bilinear(), 1.0, 5000)
        >>> model = mk.KernelRidge(mk.kernels.Linear(1.0)).fit(x, y)
        >>> limits = mk.inference.band(model, x, y, [0.5, 9.0], key=jax.random.key(1))
        >>> bool(limits.lower[0] < 0.15 < limits.upper[0]), float(limits.upper[1])
        (True, inf)
    """
    samples, key = fitted_samples(model, x, y), checked_key(key)
    points = model._checked(at)
    if not len(points):
        raise ValueError("at is empty: a band needs at least one point.")
    failure = probability(failure_probability, "failure_probability", samples.x.dtype)
    summarize = partial(_pointwise, points, key, bool(simultaneous), failure)
    _, parts, findings = with_reference(summarize, model, samples)
    return _band(model, points, bool(simultaneous), failure, parts, findings)


class _BandParts(NamedTuple):
    """A reference fit at some points. Its leverage is NaN at those that get no limits."""

    center: Float[Array, "q m"]
    standard_error: Float[Array, "q m"]
    leverage: Float[Array, "q m"]
    multiplier: PerOutput


@compiled
def _pointwise(
    points: Float[Array, "q d"],
    key: PRNGKeyArray,
    simultaneous: bool,
    failure: Scalar,
    fit: Sandwich,
    samples: Samples,
    level: PerOutput | None,
) -> _BandParts:
    features, num_outputs = fit.spectrum.features(points), samples.y.shape[1]
    is_inside, tail = _is_inside(fit, samples, points, features), failure / num_outputs

    def for_output(output: Array) -> tuple[Float[Array, " q"], Scalar]:
        rows = matmul(features, fit.root(output))
        errors = safe_sqrt(jnp.sum(rows**2, axis=1))
        if not simultaneous:
            return errors, normal_quantile(tail / 2)
        counts = is_inside[:, output] & (errors > 0)
        directions = jnp.where(counts[:, None], rows / jnp.where(counts, errors, 1)[:, None], 0)
        return errors, _largest_deviation(key, directions, counts.sum().astype(tail.dtype), tail)

    errors, multipliers = jax.lax.map(for_output, jnp.arange(num_outputs))
    center = matmul(features, fit.coordinates) + (0 if level is None else level[None])
    leverage = jnp.where(is_inside, matmul(features**2, fit.gains), jnp.nan)
    return _BandParts(center, errors.T, leverage, multipliers)


@compiled
def _band(
    model: PenalizedModel,
    points: Float[Array, "q d"],
    simultaneous: bool,
    failure: Scalar,
    parts: _BandParts,
    findings: Findings,
) -> Band:
    center, errors, leverage, multipliers = parts
    is_easy = check("the lengthscale is short enough for a band", findings.strain <= _MOST_STRAIN)
    hypotheses = is_easy, *findings.hypotheses
    is_finite = ~jnp.isnan(leverage) & all_hold(hypotheses)
    # With z the multiplier, Student's quantile for ν samples is about √(ν (exp(z²/ν) − 1)).
    shares = jnp.clip(leverage, jnp.finfo(errors.dtype).eps, 0.5)
    squares = multipliers[None] ** 2 * shares
    radius = _SELECTION * errors * jnp.sqrt(jnp.expm1(squares) / shares) + findings.slack[None]
    # Skewed noise shows a small variance just where its mean came out low. So on the side of the
    # long tail the limit is that of Wilson (1927).
    below, above = findings.skews
    shift = squares * jnp.where(center > findings.middle[None], above[None], below[None]) / 2
    longer = jnp.abs(shift) + jnp.hypot(radius, shift)
    center += 0 if model.intercept is None else model.intercept[None]
    lower = jnp.where(is_finite, center - jnp.where(shift < 0, longer, radius), -jnp.inf)
    upper = jnp.where(is_finite, center + jnp.where(shift > 0, longer, radius), jnp.inf)
    columns = jax.tree.map(partial(per_output, model), (center, lower, upper, errors, multipliers))
    fields: Any = points, *columns, failure, simultaneous
    return Band(*fields, hypotheses=hypotheses, asymptotic=True)


def _is_inside(
    reference: Sandwich,
    samples: Samples,
    points: Float[Array, "q d"],
    features: Float[Array, "q r"],
) -> Bool[Array, "q m"]:
    """Whether each point lies within the inputs' range, with enough samples near it."""
    spectrum, pilot = reference.spectrum, reference.pilot
    low, high = samples.x.min(axis=0, keepdims=True), samples.x.max(axis=0, keepdims=True)
    unspanned = kernel_errors(spectrum.kernel, points, features)[0] - spectrum.basis.error
    leverages = matmul(features**2, spectrum.gains(pilot))
    leverages += jnp.maximum(unspanned, 0)[:, None] / pilot[None]
    in_range = ((points >= low) & (points <= high)).all(axis=1, keepdims=True)
    return in_range & (leverages <= _LARGEST_LEVERAGE)


def _largest_deviation(
    key: PRNGKeyArray, directions: Float[Array, "q r"], count: Scalar, tail: Scalar
) -> Scalar:
    """The 1 − tail quantile of max |⟨direction, z⟩| for a standard normal z."""
    draws = normal_draws(key, directions.shape[1], directions.dtype)

    def raise_peaks(peaks: Array, tile: Tile) -> Array:
        return jnp.maximum(peaks, jnp.abs(matmul(tile.x, draws)).max(axis=0))

    length = rows_per_tile(len(directions), NUM_DRAWS)
    peaks = fold_tiles(raise_peaks, jnp.zeros_like(draws[0]), inputs_only(directions), length)
    # The quantile lies between that of one point and Bonferroni's.
    single, union = normal_quantile(tail / 2), normal_quantile(tail / 2 / jnp.maximum(count, 1))
    return jnp.clip(simulated_quantile(peaks, tail, union), single, union)


class ErrorEstimate(Guarantee):
    """The path error (1/n) Σ (f(x_t) − E[y | x_t])² of a model f, for each output.

    Attributes:
        estimate: `variance` plus `squared_bias`. It is inf if the result is not valid.
        upper: An upper confidence limit. It is inf if the result is not valid.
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
    own, chosen, findings = with_reference(
        partial(_error_parts, model, key, failure), model, samples
    )
    return _estimate(model, own.variance, chosen, findings)


class _ErrorParts(NamedTuple):
    """A model beside one reference fit. Each part is a mean over the samples.

    Attributes:
        variance: The model's if the reference fit has its kernel, and otherwise that fit's own.
        distance: D.
        noise: The part of D that is due to noise, or None if the kernels differ.
        quantile: q.
    """

    variance: PerOutput
    distance: PerOutput
    noise: PerOutput | None
    quantile: PerOutput


@compiled
def _error_parts(
    model: PenalizedModel,
    key: PRNGKeyArray,
    failure: Scalar,
    fit: Sandwich,
    samples: Samples,
    level: PerOutput | None,
) -> _ErrorParts:
    spectrum, size = fit.spectrum, jnp.asarray(samples.size, failure.dtype)

    def on_path(squares: Float[Array, "r m"]) -> PerOutput:
        return matmul(spectrum.values, squares) / size

    def squared_distances(x: Array, _: Array) -> Array:
        values = matmul(spectrum.features(x), fit.coordinates) - model._state.values(
            model.kernel, x
        )
        return (values + jnp.asarray(level)[None]) ** 2

    if level is None:
        # The model is the reference fit, shrunk by H = A⁻¹ A_r.
        shrinkage = spectrum.gains(model.penalty) / fit.gains
        variance = on_path(shrinkage**2 * fit.variances)
        distance = on_path(((shrinkage - 1) * fit.coordinates) ** 2)
        noise = on_path((shrinkage - 1) ** 2 * fit.variances)
    else:
        distance = sum_over_samples(squared_distances, samples, len(fit.gains), level.shape) / size
        variance, noise = on_path(fit.variances), None
    weights = fit.weights_of_form(spectrum.values[:, None])
    quantile = chi_square_quantile(key, weights, failure / samples.y.shape[1]) / size
    return _ErrorParts(variance, distance, noise, quantile)


@compiled
def _estimate(
    model: PenalizedModel, variance: PerOutput, parts: _ErrorParts, findings: Findings
) -> ErrorEstimate:
    """The estimate for a model of this variance, from its parts beside the chosen reference fit."""
    noise = parts.noise
    if noise is None:
        # Of two kernels the richer fits the other's noise too, so they differ by the rest of it.
        variance = jnp.minimum(variance, parts.distance + parts.variance)
        noise = jnp.abs(parts.variance - variance)
    bias, valid = jnp.maximum(parts.distance - noise, 0), all_hold(findings.hypotheses)
    upper = (jnp.sqrt(parts.distance) + jnp.sqrt(parts.quantile) + findings.slack) ** 2
    means = (variance + bias, upper, variance, bias)
    fields = (per_output(model, jnp.where(valid, mean, jnp.inf)) for mean in means)
    return ErrorEstimate(*fields, hypotheses=findings.hypotheses, asymptotic=True)
