"""The exact mean squared error of the online learner on a finite chain.

The iterate's coefficients z follow z ← L z + u_i (y − h_iᵀz) when the input is state i. That is
linear in z, so the first two moments of z obey a closed recursion.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import count, matmul
from ..chains import AbstractChain, power, raise_where
from ..kernels import kernel_diagonal
from ..learners import KernelSGD
from .errors import require_plain, values_at_points
from .operators import IntegralOperator, apply_power, gram_matrix, negligible
from .problem import Problem, as_problem, finite_chain, law_at

_BLOCK = 128  # steps between the checkpoints of the backward pass
_RANDOM_STEPS = (
    "The default step size depends on the path when K(x, x) varies over the states, so there is "
    "no exact recursion. Give the learner a step_size."
)


class ExpectedError(NamedTuple):
    """Mean squared errors over all runs. Entry t is for the model after t samples.

    Attributes:
        excess_risk: E‖f_t − f_ρ‖²_π.
        squared_rkhs_error: E‖f_t − f_ρ‖²_K; inf if no function of the RKHS matches f_ρ.
    """

    excess_risk: Float[Array, " times"]
    squared_rkhs_error: Float[Array, " times"]


class _Moments(NamedTuple):
    """The input's law, E z and E zzᵀ. Along one path the last two are split by the input."""

    law: Array
    first: Array
    second: Array


def expected_error(
    learner: KernelSGD,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    sampling: Literal["trajectory", "diagonal", "skeleton"] = "trajectory",
    spacing: int = 1,
    start: ArrayLike | None = None,
) -> ExpectedError:
    """The online learner's mean squared errors on a finite chain, with no Monte Carlo.

    It is differentiable in the learner. With N states a step costs O(N³) under diagonal sampling
    and O(N⁴) along one path. An `initial_function` counts through its values at the states.

    Args:
        learner: A `mk.KernelSGD`, taken with the exact solver.
        problem: A `Problem` on a finite chain, or a finite chain whose next state is predicted.
        num_samples: The static length of the run.
        sampling: The scheme of `mk.sampling` that draws the inputs.
        spacing: The skeleton's stride.
        start: The first state. None stands for the stationary law.

    Examples:
        >>> sgd = mk.KernelSGD(mk.kernels.Gaussian(1.0), 0.5, 0.01)
        >>> errors = mk.theory.expected_error(sgd, mk.catalog.FiveState(), 100, start=1)
        >>> errors.excess_risk.shape
        (101,)
    """
    problem = as_problem(problem)
    finite_chain(problem, "The exact expected error")
    spacing = require_scheme(sampling, spacing, ("trajectory", "diagonal", "skeleton"))
    law = law_at(problem, 0, start)
    if require_sgd(learner).step_size is None:
        diagonal = learner.kernel.diagonal(problem.points)
        law = raise_where(law, ~negligible(diagonal - diagonal[0], diagonal), _RANDOM_STEPS)
    length = count(num_samples, "num_samples")
    return _expected_error(learner, problem, law, length, sampling == "diagonal", spacing)


def require_sgd(learner: Any) -> KernelSGD:
    """The argument itself, if it is the online learner with a scalar kernel and one schedule."""
    if not isinstance(learner, KernelSGD):
        raise ValueError(f"Expected a mk.KernelSGD, but got a {type(learner).__name__}.")
    require_plain(learner)
    return learner


def require_scheme(sampling: str, spacing: int, choices: tuple[str, ...]) -> int:
    """The checked spacing of a sampling scheme that is one of the choices."""
    if sampling not in choices:
        raise ValueError(f"sampling must be one of {', '.join(choices)}, but is {sampling!r}.")
    spacing = count(spacing, "spacing")
    if spacing != 1 and sampling not in ("skeleton", "capped"):
        raise ValueError(f"spacing is a stride or a cap, and {sampling} sampling has neither.")
    return spacing


@eqx.filter_jit
def _expected_error(
    learner: KernelSGD, problem: Problem, law: Array, num_samples: int, diagonal: bool, stride: int
) -> ExpectedError:
    size = len(problem.points)
    peaks = kernel_diagonal(learner.kernel, problem.points.reshape(size, -1))
    times = jnp.arange(num_samples)
    steps, regularizations = learner.schedule(times, jnp.max(peaks))
    inputs = (steps, 1 - steps * regularizations, 1 / (1 + times.astype(law.dtype)))
    initial = None
    if learner.initial_function is not None:
        initial = values_at_points(learner.initial_function, problem).reshape(size, -1).T

    def one_output(column: tuple) -> Array:
        return _run(learner, problem, law, inputs, diagonal, stride, *column)

    columns = (each.reshape(size, -1).T for each in (problem.mean, problem.variance))
    states = problem.points.reshape(size, -1).T if problem.target is None else None
    errors = jnp.sum(jax.lax.map(one_output, (*columns, states, initial)), axis=0)
    # Rounding can leave a vanishing error below 0, and divergence leaves inf − inf.
    errors = jnp.where(jnp.isnan(errors), jnp.inf, jnp.maximum(errors, 0))
    return ExpectedError(errors[:, 0], errors[:, 1])


def _run(
    learner: KernelSGD,
    problem: Problem,
    law: Array,
    inputs: tuple[Array, Array, Array],
    diagonal: bool,
    stride: int,
    mean: Array,
    variance: Array,
    states: Array | None,
    initial: Array | None,
) -> Float[Array, "times 2"]:
    """Both mean squared errors of one output, before the first sample and after each."""
    size, dtype = len(law), law.dtype
    basis, quadratic, linear, constant = _error_forms(learner, problem, mean, initial)
    width = basis.shape[1]
    # With averaging z holds the iterate and then the average, and errors are read from the last.
    copies = 2 if learner.average else 1
    readout = jnp.pad(basis, ((0, 0), (0, (copies - 1) * width)))
    transition = jnp.asarray(finite_chain(problem, "This")._matrix, dtype)
    if diagonal:
        advance = _independent_step(transition, mean, mean**2 + variance, readout)
    else:
        advance = _path_step(_links(transition, stride, mean, variance, states), readout)

    def errors(moments: _Moments) -> Array:
        first, second = (each if diagonal else each.sum(0) for each in moments[1:])
        squares = jnp.sum(quadratic * second[None, -width:, -width:], axis=(1, 2))
        return squares - 2 * matmul(linear, first[-width:])

    def step(moments: _Moments, now: tuple[Array, Array, Array]) -> tuple[_Moments, Array]:
        step_size, shrink, share = now
        decay = shrink * jnp.eye(width, dtype=dtype)
        push = step_size * jnp.eye(size, width, dtype=dtype)
        if learner.average:
            keep = (1 - share) * jnp.eye(width, dtype=dtype)
            decay = jnp.block([[decay, jnp.zeros_like(decay)], [share * decay, keep]])
            push = jnp.hstack([push, share * push])
        moments = advance(moments, decay, push)
        return moments, errors(moments)

    first = jnp.tile((jnp.arange(width) >= size).astype(dtype), copies)
    begin = _Moments(law, first, jnp.outer(first, first))
    if not diagonal:
        begin = _Moments(law, jnp.outer(law, first), law[:, None, None] * begin.second[None])
    history = jnp.vstack([errors(begin), _checkpointed_scan(step, begin, inputs)])
    return history + constant[None, :]


def _error_forms(
    learner: KernelSGD, problem: Problem, mean: Array, initial: Array | None
) -> tuple[Array, Array, Array, Array]:
    """The basis at the states, and A, b, c of both squared errors zᵀAz − 2bᵀz + c."""
    gram = gram_matrix(learner.kernel, problem.points)
    operator = IntegralOperator(learner.kernel, problem.points)
    basis, inner, with_target = gram, gram, mean
    target_norm = operator.source_norm(mean, 0.5)
    if initial is not None:
        # f₀ is one more basis function, whose coefficient starts at 1.
        solved = apply_power(gram, -jnp.ones((), gram.dtype), initial[:, None])[:, 0]
        basis = jnp.column_stack([gram, initial])
        inner = jnp.vstack([basis, jnp.append(initial, matmul(solved, initial))])
        with_target = jnp.append(mean, matmul(solved, mean))
        outside = jnp.isinf(operator.source_norm(initial, 0.5))
        target_norm = jnp.where(outside, jnp.inf, target_norm)
    weighted = problem.weights[:, None] * basis
    # Squaring inf would put 0 · inf into the gradient of the excess risk.
    outside = jnp.isinf(target_norm)
    squared_norm = jnp.where(outside, jnp.inf, jnp.where(outside, 0, target_norm) ** 2)
    return (
        basis,
        jnp.stack([matmul(basis.T, weighted), inner]),
        jnp.stack([matmul(mean, weighted), with_target]),
        jnp.stack([matmul(problem.weights, mean**2), squared_norm]),
    )


def _links(
    transition: Array, stride: int, mean: Array, variance: Array, states: Array | None
) -> list[Array]:
    """E[yᵖ; the next input is j | this input is i] at [j, i], for p = 0, 1, 2."""
    onward = power(transition, stride - 1) if stride > 1 else jnp.eye(len(mean), dtype=mean.dtype)
    if states is not None:
        return [matmul(transition * states[None, :] ** order, onward).T for order in range(3)]
    whole = matmul(transition, onward).T
    return [whole, whole * mean[None, :], whole * (mean**2 + variance)[None, :]]


Step = Callable[[_Moments, Array, Array], _Moments]


def _independent_step(transition: Array, mean: Array, square: Array, readout: Array) -> Step:
    """The recursion of the moments when each input is independent of those before it."""

    def advance(moments: _Moments, decay: Array, push: Array) -> _Moments:
        law, first, second = moments
        predicted, spread = matmul(readout, first), matmul(readout, second)
        residual_square = square - 2 * mean * predicted + jnp.sum(spread * readout, axis=1)
        weighted = (law[:, None] * push).T
        cross = matmul(matmul(weighted, jnp.outer(mean, first) - spread), decay.T)
        noise = matmul(weighted, residual_square[:, None] * push)
        following = matmul(law, transition)
        return _Moments(
            following / jnp.sum(following),
            matmul(decay, first) + matmul(weighted, mean - predicted),
            _symmetric(matmul(matmul(decay, second), decay.T) + 2 * cross + noise),
        )

    return advance


def _path_step(links: list[Array], readout: Array) -> Step:
    """The recursion of the moments along one path, split by the next input."""

    def mix(order: int, by_input: Array) -> Array:
        return matmul(links[order], by_input.reshape(len(by_input), -1)).reshape(by_input.shape)

    def advance(moments: _Moments, decay: Array, push: Array) -> _Moments:
        law, first, second = moments
        maps = decay[None] - push[:, :, None] * readout[:, None, :]
        carried = jnp.sum(maps * first[:, None, :], axis=2)
        weighted = law[:, None] * push
        second = (
            mix(0, matmul(matmul(maps, second), maps.mT))
            + mix(1, 2 * carried[:, :, None] * push[:, None, :])
            + mix(2, weighted[:, :, None] * push[:, None, :])
        )
        # Rows of P sum to 1 only to rounding, which would compound over a long run.
        law = mix(0, law)
        moments = _Moments(law, mix(0, carried) + mix(1, weighted), _symmetric(second))
        return jax.tree.map(lambda each: each / jnp.sum(law), moments)

    return advance


def _symmetric(matrices: Array) -> Array:
    return (matrices + matrices.mT) / 2


def _checkpointed_scan(step: Callable[..., Any], begin: _Moments, inputs: tuple) -> Array:
    """The outputs of a scan whose gradient keeps the moments of one block at a time."""
    length = len(inputs[0])
    block = min(_BLOCK, length)
    blocks = tuple(jnp.pad(each, (0, -length % block)).reshape(-1, block) for each in inputs)
    outputs = jax.lax.scan(
        jax.checkpoint(lambda moments, now: jax.lax.scan(step, moments, now)), begin, blocks
    )[1]
    return outputs.reshape(-1, 2)[:length]
