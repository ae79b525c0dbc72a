"""The constants of a kernel on a problem, and which hypotheses they settle."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from .._core import largest, safe_sqrt
from ..chains import FiniteChain
from ..kernels import Kernel
from ..theory import (
    IntegralOperator,
    Problem,
    feature_dimension,
    has_constant_diagonal,
    holder_exponent,
    negligible,
)
from .dependence import estimate_caveats
from .result import Hypothesis, assume, check


class Known(NamedTuple):
    """A constant, which is inf if there is none, and whether it is derived or taken on trust."""

    value: Array
    derived: bool

    def hypothesis(self, statement: str) -> Hypothesis:
        """The hypothesis that the constant is finite."""
        finite = jnp.isfinite(self.value)
        return check(statement, finite) if self.derived else assume(statement, unless=~finite)


def is_finite(problem: Problem) -> bool:
    """Whether the problem's points are all of its states."""
    return isinstance(problem.chain, FiniteChain)


def caveats(problem: Problem) -> list[Hypothesis]:
    """What every bound on this problem takes on trust."""
    quadrature = [] if is_finite(problem) else [assume("the quadrature integrates accurately")]
    return [*estimate_caveats(problem.chain), *quadrature]


def interval(problem: Problem) -> tuple[Array, Array] | None:
    """The ends of a scalar chain's support and whether it is bounded; if not, the nodes' ends."""
    if problem.points.ndim > 1 or problem.chain.support is None:
        return None
    ends = jnp.asarray(problem.chain.support, problem.points.dtype)
    bounded = jnp.isfinite(ends).all()
    nodes = jnp.stack([problem.points.min(), problem.points.max()])
    return jnp.where(bounded, ends, nodes), bounded


def _extreme_points(problem: Problem) -> tuple[Array, Array]:
    """Where to look for a supremum over the states, and whether the states are bounded."""
    if is_finite(problem):
        return problem.points, jnp.asarray(True)
    if (span := interval(problem)) is None:
        return problem.points, jnp.asarray(False)
    return jnp.append(problem.points, span[0]), span[1]


def _row_sums(values: Array) -> Array:
    return values.reshape(len(values), -1).sum(axis=1)


def kernel_bound(kernel: Kernel, problem: Problem) -> Known:
    """k = sup √K(x, x), which a built-in kernel attains at an end of the support."""
    points, bounded = _extreme_points(problem)
    constant = has_constant_diagonal(kernel)
    value = jnp.where(bounded | constant, jnp.sqrt(largest(kernel.diagonal(points))), jnp.inf)
    return Known(value, is_finite(problem) or constant or holder_exponent(kernel) is not None)


def diagonal_is_constant(kernel: Kernel, problem: Problem) -> Array:
    """Whether K(x, x) is the same at all states."""
    peaks = kernel.diagonal(problem.points)
    return has_constant_diagonal(kernel) | is_finite(problem) & negligible(peaks - peaks[0], peaks)


def noise_scale(problem: Problem) -> Array:
    """The sub-Gaussian scale of one output's noise. Uniform noise has its standard deviation."""
    scale = problem.chain.noise_scale() if problem.target is None else problem.noise_scale
    return jnp.max(jnp.asarray(scale, problem.mean.dtype))


def noise_bound(problem: Problem) -> Array:
    """sup |y − f_ρ(x)| for one output."""
    scale = noise_scale(problem)
    if problem.target is None:
        points, bounded = _extreme_points(problem)
        widths = jnp.max(points, axis=0) - jnp.min(points, axis=0)
        return jnp.where(bounded, jnp.max(widths), jnp.inf)
    return math.sqrt(3) * scale if problem.noise == "uniform" else jnp.where(scale > 0, jnp.inf, 0)


def _largest_output(problem: Problem, noise: Array) -> Known:
    points, bounded = _extreme_points(problem)
    if problem.target is None:
        squares = points**2
    else:
        squares = (jnp.abs(jnp.asarray(problem.target(points), points.dtype)) + noise) ** 2
    value = jnp.where(bounded, safe_sqrt(largest(_row_sums(squares))), jnp.inf)
    return Known(value, is_finite(problem) or problem.target is None)


def output_bound(problem: Problem) -> Known:
    """M = sup |y|."""
    return _largest_output(problem, noise_bound(problem))


def moment_bound(problem: Problem) -> Known:
    """An upper value of sup √E[|y|² | x], which is finite under Gaussian noise too."""
    if not is_finite(problem):
        return _largest_output(problem, noise_scale(problem))
    return Known(safe_sqrt(largest(_row_sums(problem.mean**2 + problem.variance))), True)


def dimension(kernel: Kernel, problem: Problem) -> int | None:
    """An upper value for the dimension of the RKHS on the states, or None."""
    size = len(problem.points)
    features = feature_dimension(kernel, problem.points.size // size)
    return min(size, features or size) if is_finite(problem) else features


def _is_decidable(kernel: Kernel, problem: Problem) -> bool:
    """Whether the points can show that the target is in the RKHS.

    A kernel of infinite rank fits any values at the nodes, whether or not it holds the function.
    """
    return is_finite(problem) or 2 * (dimension(kernel, problem) or math.inf) <= len(problem.points)


def target_norm(kernel: Kernel, problem: Problem, claimed: Array | None) -> Known:
    """‖f_ρ‖_K, or the caller's value unless the values at the points refute it."""
    least = IntegralOperator(kernel, problem.points).source_norm(problem.mean, 0.5)
    return _resolve(least, _is_decidable(kernel, problem), claimed)


def source_norm(kernel: Kernel, problem: Problem, order: Array, claimed: Array | None) -> Known:
    """‖g‖ in f_ρ = Tʳg, or the caller's value unless it is refuted. Transient states count too."""
    operator = problem.operator(kernel)
    extended = operator.power(problem.mean, 0.0)(problem.points)
    covered = negligible(extended - problem.mean, problem.mean) | jnp.all(problem.weights > 0)
    least = jnp.where(covered, operator.source_norm(problem.mean, order), jnp.inf)
    return _resolve(least, _is_decidable(kernel, problem), claimed)


def _resolve(least: Array, decidable: bool, claimed: Array | None) -> Known:
    """A norm, from the least that fits the target at the points and from the caller's claim."""
    if claimed is None:
        return Known(least if decidable else jnp.full_like(least, jnp.inf), True)
    # Where the points cannot decide, an infinite `least` may only be rounding.
    refuted = (least > claimed * 1.001) & (decidable | jnp.isfinite(least))
    return Known(jnp.where(refuted, jnp.inf, claimed), False)
