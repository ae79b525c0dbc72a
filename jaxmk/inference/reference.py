"""The reference fit: one that follows the target so closely that its bias is below its noise.

It is the model's kernel with far less penalty. If that kernel cannot follow the target, an eager
call tries Gaussian kernels of ever shorter lengthscale, in the units of each input.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import Status, Tree, compiled, is_traced, matmul
from ..bounds import Hypothesis, check
from ..kernels import Gaussian, Kernel
from ..learners import PenalizedModel, centered
from ..solvers import Basis, Samples, candidate_bases, exact_tolerance
from ..theory import feature_dimension
from .arguments import data_hypotheses, dominance
from .features import in_spanning_basis, on_device
from .residuals import kurtosis, patterns, skew
from .sandwich import PerOutput, Sandwich, Spectrum, cross_validated

# The factors by which the best penalty is lowered. A Gaussian kernel gains few directions from
# that, and so can afford more than a rough one.
_UNDERSMOOTHING, _GAUSSIAN_UNDERSMOOTHING = 30, 300
_LEAST_NOISE = 1e-3  # as a share of the targets' range
# The strain is the fit's squared RKHS norm over the targets' variance. Where it is large, the
# target needs directions that the kernel hardly has, and less penalty adds too few of them.
_EASY_STRAIN, _DOUBTFUL_STRAIN = 30, 300
_NEEDED_SCORE = 2.5
_DOUBTFUL_MISFIT = -1.5  # A false alarm here only costs time and some width.
_HALVINGS, _TOLERANCE = 7, 1e-7
_WIDTHS = (32, 256)  # only two, as each is compiled
_FOLLOWS = "the kernel can follow the target (if not, tune its lengthscale)"
_UNCORRELATED = (
    "the residuals are uncorrelated and do not drift (if not, add lags or split the record)"
)


class Findings(NamedTuple):
    """What the residuals of a reference fit show.

    Attributes:
        misfit: Above 0, the fit certainly does not follow the target.
        slack: Without noise the residuals are a tiny bias, which this bounds. Otherwise it is 0.
        middle: The middle of the targets' range.
        skews: The noise's `skew` where the fit is below that, and where it is above.
    """

    misfit: Float[Array, ""]
    strain: Float[Array, ""]
    slack: PerOutput
    middle: PerOutput
    skews: list[PerOutput]
    hypotheses: tuple[Hypothesis, ...]


def with_reference(
    summarize: Callable[..., Tree], model: PenalizedModel, samples: Samples
) -> tuple[Tree, Tree, Findings]:
    """The summaries of the fit with the model's kernel and of the one chosen, and its findings.

    `summarize(fit, samples, level)` gets a fit to the samples less the level, which is None for the
    model's kernel.
    """

    def with_own_kernel(basis: Basis, samples: Samples) -> tuple[Tree, list[Hypothesis], tuple]:
        fit, strains = _fit(model.kernel, None, basis, samples)
        evidence = samples, fit.residuals, fit.freedom, strains
        return summarize(fit, samples, None), _model_hypotheses(model, fit, samples), evidence

    space = model._state.space
    own, of_model, evidence = in_spanning_basis(with_own_kernel, model.kernel, samples, space)
    chosen, findings = own, _findings(*evidence)
    is_doubtful = (findings.misfit > _DOUBTFUL_MISFIT) | (findings.strain > _DOUBTFUL_STRAIN)
    if not is_traced(is_doubtful) and is_doubtful:
        level, padded = np.mean(samples.y, axis=0), on_device(samples)
        for kernel, basis in _gaussians(np.asarray(samples.x)):
            fit, strains = _fit(kernel, level, basis, padded)
            found = _findings(padded, fit.residuals, fit.freedom, strains)
            if found.misfit <= 0 and found.strain <= _EASY_STRAIN:
                chosen, findings = summarize(fit, padded, level), found
                break
    return own, chosen, findings._replace(hypotheses=(*findings.hypotheses, *of_model))


def _gaussians(x: Float[np.ndarray, "n d"]) -> Iterator[tuple[Gaussian, Basis]]:
    """Gaussian kernels of halving lengthscale with their landmarks, until those are too few."""
    spread, tolerance = x.std(axis=0, dtype=float), max(_TOLERANCE, exact_tolerance(x.dtype))
    for halvings in range(_HALVINGS):
        kernel = Gaussian(np.where(spread > 0, spread, 1) * len(spread) ** 0.5 / 2**halvings)
        *_, basis = candidate_bases(kernel, x, _WIDTHS[-1], tolerance)
        yield kernel, basis.resized(next(width for width in _WIDTHS if width >= basis.rank))
        if basis.misses(tolerance):
            return


@compiled
def _fit(
    kernel: Kernel, level: PerOutput | None, basis: Basis, samples: Samples
) -> tuple[Sandwich, PerOutput]:
    """The reference fit to the samples less a level, and each output's strain."""
    samples, size = centered(samples, level), jnp.asarray(samples.size, samples.x.dtype)
    spectrum = Spectrum.of(kernel, basis, samples)
    best = cross_validated(spectrum, samples)
    lowering = _UNDERSMOOTHING if level is None else _GAUSSIAN_UNDERSMOOTHING
    fit = Sandwich.of(spectrum, samples, best, best / lowering)

    # Cross-validation chases outliers, so only the directions that are beyond chance count. A
    # kernel of finite rank lacks no direction. A level costs a norm of a few times its size.
    is_needed = fit.coordinates**2 > _NEEDED_SCORE**2 * fit.variances
    is_needed &= feature_dimension(kernel, samples.x.shape[1]) is None
    norms = jnp.sum(jnp.where(is_needed, spectrum.gains(best) * spectrum.projected, 0) ** 2, axis=0)
    mean = matmul(samples.weights, samples.y) / size
    scales = matmul(samples.weights, (samples.y - mean[None]) ** 2) / size + mean**2 / 10
    return fit, jnp.where(scales > 0, norms * spectrum.values.sum() / size / scales, 0)


@compiled
def _model_hypotheses(model: PenalizedModel, fit: Sandwich, samples: Samples) -> list[Hypothesis]:
    """That the model is the plain fit to the samples, in the basis of this reference fit."""
    spectrum = fit.spectrum
    is_coarse = (model.status == Status.RANK_EXHAUSTED) & fit.lacks_landmarks(samples)
    return [
        *data_hypotheses(model, samples, partial(spectrum.fit, model.penalty), spectrum.basis),
        check("the model has enough landmarks (if not, raise its rank)", ~is_coarse),
        check("the covariance is finite", jnp.isfinite(fit.whitened)),
    ]


@compiled
def _findings(
    samples: Samples, errors: Float[Array, "n m"], freedom: PerOutput, strains: PerOutput
) -> Findings:
    """The findings for a fit with these residuals, degrees of freedom and strains."""
    weights, size = jnp.asarray(samples.weights), jnp.asarray(samples.size, errors.dtype)
    low, high = samples.y.min(axis=0), samples.y.max(axis=0)
    noise = jnp.sqrt(jnp.sum(errors**2, axis=0) / size)
    units = errors / jnp.where(noise > 0, noise, 1)[None]  # whose powers cannot overflow
    seen, kurtoses = patterns(samples, units, freedom), kurtosis(units, weights)
    is_tiny = noise < _LEAST_NOISE * (high - low)
    is_bias = is_tiny & ((seen.in_inputs > 0) | seen.in_time | ~dominance(kurtoses, size).holds)
    strain = jnp.where(is_bias, 0, strains).max()
    misfit = jnp.where(is_bias, -np.inf, seen.in_inputs).max()
    hypotheses = (
        check(_FOLLOWS, misfit <= 0),
        check(_UNCORRELATED, is_bias | ~seen.in_time),
        dominance(jnp.where(is_bias, 1, kurtoses), size),
    )
    middle, slack = (low + high) / 2, jnp.where(is_bias, 2 * jnp.abs(errors).max(axis=0), 0)
    is_high = samples.y - errors > middle[None]
    skews = [noise * skew(jnp.where(side, units, 0)) for side in (~is_high, is_high)]
    return Findings(misfit, strain, slack, middle, skews, hypotheses)
