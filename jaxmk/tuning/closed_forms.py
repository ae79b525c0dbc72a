"""Scores of ridge and RLS that cost one factorisation, however many fits they stand for.

The solver's `Factor` has the formulas. `ridge_path` gets them for many λ from one
eigendecomposition, in which each λ only rescales the spectrum (Rifkin and Lippert, 2007).
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import (
    Data,
    Scalar,
    Tree,
    compiled,
    count,
    eigh,
    first_success,
    is_traced,
    matmul,
    parameter,
    results_are_traced,
    with_fields,
)
from ..kernels import Kernel, kernel_table
from ..learners import KernelRidge, KernelRLS, Shapes, centered, couples_outputs, intercept_of
from ..solvers import (
    BasisFactor,
    Buffer,
    DenseFactor,
    Expansion,
    Factor,
    Plan,
    Samples,
    Space,
    factor,
    plans,
    require_dense_memory,
    sum_over_samples,
)
from .scoring import checked_samples, in_scales, inf_if_failed

Penalized: TypeAlias = KernelRidge | KernelRLS


def leave_one_out(
    learner: Penalized, x: ArrayLike, y: ArrayLike, *, scales: ArrayLike | None = None
) -> Scalar:
    """The mean squared error at each sample of the learner's fit to the other n − 1.

    Where neighbouring samples share their noise it is too optimistic: use `leave_block_out`.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        scales: A unit for each output, by which its errors are divided.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Gaussian(), regularization=1.0)
        >>> round(float(mk.objectives.leave_one_out(ridge, [0.0, 0.0], [1.0, 1.0])), 6)
        0.25
    """
    samples, _ = _penalized_samples("leave_one_out", learner, x, y, scales)
    return _from_factor(_leave_one_out, learner, samples, len(samples.x) - 1)


def leave_block_out(
    learner: Penalized,
    x: ArrayLike,
    y: ArrayLike,
    *,
    block_length: int | None = None,
    gap: int = 0,
    scales: ArrayLike | None = None,
) -> Scalar:
    """The mean squared error on each block of samples, of a fit without it and its neighbours.

    Every fit leaves out block_length + 2 · gap consecutive samples. That window is centred on the
    block, and slides inwards at either end of the data. This is the hv-block cross-validation of
    Racine (2000), on blocks that do not overlap.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs in time order, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        block_length: How many samples are scored together. By default a tenth of them.
        gap: How many samples on each side of a block are left out too.
            `mk.chains.decorrelation_lag` suggests one.
        scales: A unit for each output, by which its errors are divided.
    """
    samples, _ = _penalized_samples("leave_block_out", learner, x, y, scales)
    size = len(samples.x)
    length = math.ceil(size / 10) if block_length is None else count(block_length, "block_length")
    margin = count(gap, "gap", at_least=0)
    if length + 2 * margin >= size:
        raise ValueError(
            f"block_length={length} with gap={gap} leaves none of the {size} samples to fit. "
            "Lower either."
        )
    question = Partial(_leave_block_out, length, margin)
    return _from_factor(question, learner, samples, size - length - 2 * margin)


def negative_log_likelihood(learner: Penalized, x: ArrayLike, y: ArrayLike) -> Scalar:
    """Minus the log marginal likelihood of the matching Gaussian process, for each target value.

    Each output is N(0, s²(G + aI)), where a is the model's penalty. The scale s² takes its most
    likely value, so the best hyperparameters do not depend on the units of y.

    Args:
        learner: A `mk.KernelRidge`, or a `mk.KernelRLS` without forgetting.
        x: Inputs, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m).
    """
    samples, _ = _penalized_samples("negative_log_likelihood", learner, x, y)
    return _from_factor(_negative_log_likelihood, learner, samples, len(samples.x))


def _penalized_samples(
    name: str, learner: Penalized, x: ArrayLike, y: ArrayLike, scales: ArrayLike | None = None
) -> tuple[Samples, Shapes]:
    """The checked samples in their scales, if the learner has a closed form on them."""
    samples, shapes = checked_samples(learner, x, y)
    if not isinstance(learner, Penalized) or getattr(learner, "forgetting", None) is not None:
        raise ValueError(
            f"{name} needs a mk.KernelRidge, or a mk.KernelRLS without forgetting. This learner "
            "depends on the samples' order: use prequential or forward_chaining."
        )
    if couples_outputs(learner):
        raise ValueError(
            f"{name} needs a scalar kernel and one regularization for all outputs. Use "
            "forward_chaining."
        )
    if len(samples.x) < 2:
        raise ValueError(f"{name} needs at least two samples, but got one.")
    regularization = getattr(learner, "regularization", 1)
    if not is_traced(regularization) and regularization == 0:
        raise ValueError(f"{name} needs a positive regularization, but this one is 0.")
    # Each output's fit is linear in its own targets, so scaling those scales its errors.
    return samples._replace(y=in_scales(samples.y, scales)), shapes


def _profiled_likelihood(misfit: Array, log_determinant: Array, y: Float[Data, "n m"]) -> Array:
    """`negative_log_likelihood` from Σ yᵀ(G + aI)⁻¹y and ln det(G + aI)."""
    scale = jnp.maximum(misfit / y.size, jnp.finfo(y.dtype).tiny)
    return (jnp.log(2 * math.pi * math.e * scale) + log_determinant / len(y)) / 2


def _from_factor(
    question: Callable[[Factor], Tree], learner: Penalized, samples: Samples, num_fitted: int
) -> Tree:
    """The answer for the first plan that does not miss, at the penalty of so many samples.

    With `center=True`, every fit that the answer stands for has the intercept of all the samples.
    """
    samples = centered(samples, intercept_of(learner, samples))
    penalty = (
        learner.penalty if isinstance(learner, KernelRLS) else num_fitted * learner.regularization
    )

    def attempt(plan: Plan) -> tuple[Tree, ArrayLike]:
        if plan.route == "iterative":
            raise ValueError(
                "This score has no closed form with conjugate gradients, the solver for these "
                f"{len(samples.x):,} samples. Use forward_chaining, or "
                "solver=mk.solvers.LowRank(...)."
            )
        return _ask(question, plan, learner.kernel, samples, penalty)

    task = learner._task(samples, len(samples.x))._replace(is_scored=True)
    return first_success(plans(learner.solver, task), attempt)


@compiled
def _ask(
    question: Callable[[Factor], Tree],
    plan: Plan,
    kernel: Kernel,
    samples: Samples,
    penalty: Scalar,
) -> tuple[Tree, ArrayLike]:
    """The answer for the plan's factor, and whether its landmarks missed."""
    found = factor(plan, kernel, samples, jnp.asarray(penalty, samples.x.dtype))
    answer, misses = question(found), found._misses()
    if plan.route == "through_basis":  # it skips the samples if its landmarks miss
        answer = jax.tree.map(lambda score: inf_if_failed(score, misses), answer)
    return answer, misses


def _leave_one_out(system: Factor) -> Scalar:
    """The mean squared leave-one-out error of a system, or inf if it has failed."""
    return inf_if_failed(system._leave_one_out(), system.penalty <= 0)


def _leave_block_out(block_length: int, gap: int, system: Factor) -> Scalar:
    """The mean squared error on each block of the fit without its window, or inf on failure."""
    y, window = system.samples.y, block_length + 2 * gap
    blocks = jnp.arange(0, len(y), block_length, dtype=jnp.int32)
    starts = jnp.clip(blocks - gap, 0, len(y) - window)
    places = (starts - blocks)[:, None] + jnp.arange(window, dtype=jnp.int32)[None, :]
    in_block = (places >= 0) & (places < block_length)
    errors = jnp.where(in_block[:, :, None], system._window_errors(starts, window), 0)
    return inf_if_failed(jnp.sum(errors**2) / y.size, system.penalty <= 0)


def _negative_log_likelihood(system: Factor) -> Scalar:
    """Minus the profiled log likelihood of a system, or inf if it has failed."""
    score = _profiled_likelihood(*system._likelihood_terms(), system.samples.y)
    return inf_if_failed(score, system.penalty <= 0)


class RidgePath(eqx.Module):
    """The fits and the scores of a ridge at k regularizations.

    Attributes:
        regularizations: The values of λ.
        leave_one_out: `mk.objectives.leave_one_out` at each.
        negative_log_likelihood: `mk.objectives.negative_log_likelihood` at each.
        effective_dimension: The trace of G(G + nλI)⁻¹ at each.
    """

    regularizations: Float[Array, " k"]
    leave_one_out: Float[Array, " k"]
    negative_log_likelihood: Float[Array, " k"]
    effective_dimension: Float[Array, " k"]
    _fits: Expansion
    _intercept: Float[Data, " m"] | None
    _target_shape: tuple[int, ...] = eqx.field(static=True)

    def predict(self, x: ArrayLike) -> Float[Array, "k q *m"]:
        """Every fit's predictions at inputs of shape (q,) or (q, d)."""
        values = self._fits(x)
        if self._intercept is not None:
            values += jnp.tile(self._intercept, len(self.regularizations))[None]
        shaped = values.reshape(len(values), len(self.regularizations), *self._target_shape)
        return shaped.swapaxes(0, 1)


def ridge_path(
    learner: KernelRidge, x: ArrayLike, y: ArrayLike, regularizations: ArrayLike
) -> RidgePath:
    """Fit and score a ridge at many regularizations, for the cost of one eigendecomposition.

    It works under `jit` and `vmap`, but has no gradient in the kernel. Where λ is so small that
    rounding in the eigenvalues would decide the fit, the scores are inf.

    Args:
        learner: Gives the kernel and the solver. Its own regularization is not used.
        x: Inputs, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m).
        regularizations: Positive values of λ, of shape (k,).

    Examples:
        >>> x = np.linspace(0, 1, 50)
        >>> ridge = mk.KernelRidge(mk.kernels.Gaussian(0.3))
        >>> path = mk.ridge_path(ridge, x, np.sin(6 * x), [1e-6, 1e-3, 1.0])
        >>> int(path.leave_one_out.argmin()), path.predict([0.25, 0.5]).shape
        (0, (3, 2))
    """
    if not isinstance(learner, KernelRidge):
        raise ValueError(f"ridge_path needs a mk.KernelRidge, but got a {type(learner).__name__}.")
    values = parameter(regularizations, "regularizations", above=0, max_ndim=1).reshape(-1)
    hardest = with_fields(learner, regularization=values.min())
    samples, shapes = _penalized_samples("ridge_path", hardest, x, y)
    if results_are_traced(hardest, samples):
        # The fits of different plans have different shapes.
        hardest = hardest.resolve_solver(samples.x)
    question = Partial(_ridge_path, values, intercept_of(learner, samples), shapes.target_shape)
    return _from_factor(question, hardest, samples, len(samples.x))


def _ridge_path(
    values: Float[Array, " k"],
    intercept: Array | None,
    target_shape: tuple[int, ...],
    system: Factor,
) -> RidgePath:
    """The path from the eigenvectors of the Gram matrix, or of the normal equations in a basis."""
    kernel, x, y = system.kernel, jnp.asarray(system.samples.x), jnp.asarray(system.samples.y)
    space: Space
    if isinstance(system, BasisFactor):
        space, matrix, right = system.system.space, system.system.gram, system.system.right
    elif isinstance(system, DenseFactor):
        require_dense_memory(x, copies=5)
        space, matrix, right = Buffer(x, jnp.int32(len(x))), kernel_table(kernel, x, x.T), y
    else:
        raise ValueError("ridge_path needs the solver Auto(), Exact() or LowRank(...).")
    spectrum, vectors = eigh(matrix)
    spectrum, projected = jnp.maximum(spectrum, 0), matmul(vectors.T, right)
    size, number, values = len(y), len(values), values.astype(y.dtype)
    # The penalties of the fits without one sample, and then of the fits to all.
    penalties = jnp.concatenate([(size - 1) * values, size * values])
    gains = 1 / (spectrum[:, None] + penalties[None])
    solutions = (gains[:, :, None] * projected[:, None, :]).reshape(len(gains), -1)
    but_one, whole = jnp.split(matmul(vectors, solutions), 2, axis=1)

    if isinstance(space, Buffer):
        # Coefficients over the inverse's diagonal are the errors, with no 1 − leverage to cancel.
        diagonals = matmul(vectors**2, gains[:, :number])[:, :, None]
        held_out = jnp.mean((but_one.reshape(size, number, -1) / diagonals) ** 2, axis=(0, 2))
        misfit = matmul(jnp.sum(projected**2, axis=1), gains[:, number:])
    else:

        def squared_errors(x: Array, y: Array) -> Array:
            features = matmul(space.features(kernel, x), vectors)
            fitted = matmul(features, solutions).reshape(len(x), 2 * number, -1)
            leverages = jnp.pad(matmul(features**2, gains[:, :number]), ((0, 0), (0, number)))
            return jnp.sum((y[:, None, :] - fitted) ** 2, axis=2) / (1 - leverages) ** 2

        sums = sum_over_samples(squared_errors, system.samples, max(solutions.shape), (2 * number,))
        squared_norms = jnp.sum(whole.reshape(len(whole), number, -1) ** 2, axis=(0, 2))
        held_out, misfit = sums[:number] / y.size, sums[number:] / (size * values) + squared_norms
    ratios = spectrum[:, None] / penalties[None, number:]
    log_determinant = size * jnp.log(size * values) + jnp.log1p(ratios).sum(axis=0)
    is_ill_conditioned = ratios[-1] * np.finfo(values.dtype).eps > 0.1
    return RidgePath(
        values,
        inf_if_failed(held_out, is_ill_conditioned),
        inf_if_failed(_profiled_likelihood(misfit, log_determinant, y), is_ill_conditioned),
        jnp.sum(ratios / (1 + ratios), axis=0),
        Expansion(kernel, space.centers, space.coefficients(whole)),
        intercept,
        target_shape,
    )
