"""The risk of any online learner, from its observed regret against a ball of an RKHS."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core import (
    Scalar,
    compiled,
    eigh,
    is_traced,
    matmul,
    namespace,
    only_if,
    parameter,
)
from ..bounds import Bound, assume, check
from ..kernels import Kernel, kernel_diagonal, require_kernel
from ..learners import training_samples
from ..solvers import Basis, NormalEquations, Samples, exact_tolerance, map_rows, sum_over_samples
from ..theory import feature_dimension
from .arguments import (
    ONE_STEP,
    OutputRange,
    Range,
    dominance,
    finiteness,
    output_range,
    probability,
    range_hypotheses,
    shaped_like,
)
from .features import in_spanning_basis
from .residuals import one_step_kurtosis
from .sandwich import normal_quantile

_QUANTITY = "the predictions' mean excess risk, beyond that of any fixed g with ‖g‖_K ≤ norm"

_RATES = np.array([3 / 4, 1 / 2, 1 / 4, 1 / 16, 1 / 64])
_BISECTIONS = 32
_LOG_RANGE = 64.0


def online_risk(
    x: ArrayLike,
    y: ArrayLike,
    predictions: ArrayLike,
    kernel: Kernel,
    *,
    norm: ArrayLike,
    y_range: Range | None = None,
    failure_probability: ArrayLike = 0.05,
) -> Bound:
    """A bound on how much worse one-step predictions ŷ were than a function of bounded norm.

    With m_t = E[y_t | past], it holds for each fixed g with ‖g‖_K ≤ `norm` and probability 1 − δ:

        (1/n) Σ (ŷ_t − m_t)² ≤ (1/n) Σ (g(x_t) − m_t)² + value.

    If the conditional mean is such a g, the value bounds the mean excess risk of the predictions
    that were made, which is not that of the last model. Any learner may have made them. Put
    r = y − ŷ, u = g(x) − ŷ and Q(c) = sup_g 2Σru − cΣu². With a range of width W, n times the value
    is the least Q(1 − κ) + W² ln(5/δ)/(2κ) over five κ, and holds at every n. Without one it is
    Q(1) + 2z√(Σr²u²), which is asymptotic. Several outputs share δ, and each has its own value.

    Args:
        x: The inputs in time order, of shape (n,) or (n, d).
        y: The targets, of shape (n,) or (n, m).
        predictions: Shaped like `y`, or one number. For a learner of jaxmk, they are
            `y - learner.prequential_errors(x, y)`.
        kernel: K, which need not be the learner's.
        norm: It can be generous, at little cost. It may be inf if K has finite rank on the inputs,
            as on a finite chain.
        y_range: (low, high), known beforehand to hold every target.
        failure_probability: δ.

    Examples:
        >>> x, y, kernel = [0] * 200, [1, 0, 1, 1] * 50, mk.kernels.Delta()
        >>> bound = mk.inference.online_risk(x, y, 0.25, kernel, norm=np.inf, y_range=(0, 1))
        >>> round(float(bound.value), 4)
        0.3794
    """
    samples, (_, outputs) = training_samples(require_kernel(kernel), x, y)
    dtype, shape = samples.x.dtype, (len(samples.x), *outputs)
    made = shaped_like(predictions, "predictions", dtype, "y", shape)
    is_unbounded = not is_traced(norm) and np.array_equal(norm, math.inf)
    radius = np.asarray(math.inf) if is_unbounded else parameter(norm, "norm", above=0)
    ends = output_range(y_range, samples.y)
    failure = probability(failure_probability, "failure_probability", dtype)
    xp = namespace(samples, made)
    both = xp.hstack([samples.y, xp.broadcast_to(made, shape).reshape(samples.y.shape)])
    compute = partial(risk_in_basis, kernel, radius.astype(dtype), ends, failure, outputs)
    return in_spanning_basis(compute, kernel, samples._replace(y=both))


class _Regret(NamedTuple):
    """Q(c) = min over α ≥ 0 of αB² + bᵀ(cV + αI)⁻¹b − 2Σrŷ − cΣŷ², with b = Φᵀ(r + cŷ).

    Attributes:
        values: The eigenvalues of V = ΦᵀΦ.
        errors: Φᵀr in their basis.
        predictions: Φᵀŷ in their basis.
        sums: Σr², Σrŷ and Σŷ².
        unspanned: The trace of the part of the Gram matrix that the features lack.
    """

    values: Float[Array, " r"]
    errors: Float[Array, "r m"]
    predictions: Float[Array, "r m"]
    sums: Float[Array, "3 m"]
    unspanned: Scalar
    norm: Scalar

    def at(self, share: Scalar) -> tuple[Float[Array, " m"], Float[Array, "r m"]]:
        """Q(share), and the coordinates of the g that attains it."""
        squares, products, predicted = self.sums
        # What the features lack counts at its worst: as a direction that costs g nothing.
        spare = jnp.sqrt(self.unspanned * (squares + 2 * share * products + share**2 * predicted))
        right = jnp.vstack([self.errors + share * self.predictions, jnp.nan_to_num(spare)])
        curvatures = share * jnp.pad(self.values, (0, 1))[:, None]
        largest = jnp.linalg.norm(right, axis=0) / self.norm

        def solve(log_share: Array) -> Array:
            multiplier = largest * jnp.exp(log_share)
            return jnp.where(right == 0, 0, right / (curvatures + multiplier[None]))

        def halve(_: int, state: tuple[Array, Scalar]) -> tuple[Array, Scalar]:
            feasible, step = state
            fits = jnp.linalg.norm(solve(feasible - step), axis=0) <= self.norm
            return jnp.where(fits, feasible - step, feasible), step / 2

        # Every α gives a valid value. The best puts g on the sphere, unless it lies inside.
        start = jnp.zeros_like(largest), jnp.asarray(_LOG_RANGE / 2, largest.dtype)
        found = jax.lax.fori_loop(0, _BISECTIONS, halve, start)[0]
        best = solve(found)
        price = jnp.where(largest > 0, largest * jnp.exp(found) * self.norm**2, 0)
        value = price + jnp.sum(right * best, axis=0) - 2 * products - share * predicted
        return value, best[:-1]


@compiled
def risk_in_basis(
    kernel: Kernel,
    norm: Scalar,
    ends: OutputRange | None,
    failure: Scalar,
    outputs: tuple[int, ...],
    basis: Basis,
    samples: Samples,
) -> Bound:
    """`online_risk` for checked samples, whose targets have the predictions beside them."""
    x, weights, dtype = jnp.asarray(samples.x), jnp.asarray(samples.weights), samples.x.dtype
    y, made = jnp.split(samples.y, 2, axis=1)
    errors, precision = y - made, jnp.finfo(dtype).eps
    size, tail = jnp.asarray(samples.size, dtype), failure / y.shape[1]
    system = NormalEquations.empty(basis, 2 * y.shape[1])
    system = system.with_samples(kernel, samples._replace(y=jnp.hstack([errors, made])))
    basis, trace = system.space, jnp.trace(system.gram)
    # Unused landmarks get a large eigenvalue, so that they do not mix with the small ones.
    is_unused = jnp.arange(basis.width, dtype=jnp.int32) >= basis.rank
    values, vectors = eigh(system.gram + jnp.diag(jnp.where(is_unused, trace, 0)))
    has_missed = basis.max_relative_error > exact_tolerance(dtype)
    lacking = matmul(weights, kernel_diagonal(kernel, x)) * (1 + 4 * precision) - trace
    projected = matmul(vectors.T, system.right)
    regret = _Regret(
        jnp.maximum(values - 4 * precision * trace, 0),  # so that rounding can only raise Q
        projected[:, : y.shape[1]],
        projected[:, y.shape[1] :],
        jnp.stack([matmul(weights, each) for each in (errors**2, errors * made, made**2)]),
        jnp.where(has_missed, jnp.maximum(lacking, 0), 0),
        norm,
    )
    rates = _RATES.astype(dtype)[: 0 if ends is None else None]
    regrets, maximisers = jax.vmap(regret.at)(1 - np.pad(rates, (1, 0)))
    hypotheses = [assume(ONE_STEP), assume("the kernel and the norm were chosen beforehand")]
    if ends is None:
        best = matmul(vectors, maximisers[0])
        fitted = map_rows(lambda rows: matmul(basis.features(kernel, rows), best), x, basis.width)
        variation = jnp.linalg.norm(weights[:, None] * errors * (fitted - made), axis=0)
        total = regrets[0] + 2 * normal_quantile(tail) * variation
        hypotheses.append(assume("the learner's error is far above that of a batch fit"))
        hypotheses.append(dominance(one_step_kurtosis(y, errors, weights), size))
    else:
        confidence = ends.width**2 * jnp.log(len(rates) / tail) / (2 * rates[:, None])
        total = jnp.min(regrets[1:] + confidence, axis=0)
        hypotheses += range_hypotheses(y, ends)
    # Landmarks within their tolerance can still miss this much of a g with a huge norm.
    omitted = jnp.where(jnp.isinf(norm) | has_missed, 0, norm**2 * basis.error)
    is_bounded = jnp.isfinite(norm)
    is_bounded = only_if(~is_bounded, lambda: _spans_everything(kernel, basis, samples), is_bounded)
    hypotheses += [
        check("the norm is finite, or the kernel's rank on the inputs is", is_bounded),
        finiteness(x, samples.y),
    ]
    terms = {"regret": (regrets[0] / size).reshape(outputs), "rank": basis.rank}
    value = (total / size + omitted).reshape(outputs)
    return Bound(_QUANTITY, "observed regret", value, terms, hypotheses, asymptotic=ends is None)


def _spans_everything(kernel: Kernel, basis: Basis, samples: Samples) -> Bool[Array, ""]:
    """Whether the features span the whole RKHS on the inputs, and not just to a tolerance."""
    in_use = jnp.arange(basis.width, dtype=jnp.int32)[None] < basis.rank

    def is_no_landmark(x: Array, _: Array) -> Array:
        matches = (x[:, None] == basis.centers[None]).all(axis=2) & in_use
        return (~matches.any(axis=1)).astype(x.dtype)

    dimension = feature_dimension(kernel, samples.x.shape[1]) or basis.width + 1
    return (
        (sum_over_samples(is_no_landmark, samples, basis.centers.size) == 0)
        | (basis.rank >= min(dimension, basis.width + 1))
        | (basis.max_relative_error <= 16 * jnp.finfo(samples.x.dtype).eps)
    )
