"""Ridge at many regularizations, from one eigendecomposition."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import linalg
from .._core.linalg import matmul
from .._core.parameters import parameter
from .._core.storable import with_fields
from ..kernels.base import Kernel, kernel_table, require_kernel
from ..learners import KernelRidge
from ..solvers import Expansion, LowRank
from ..solvers.batches import Batch
from ..solvers.dense import require_dense_memory
from .closed_forms import penalized_problem, profiled_likelihood
from .low_rank_scores import normal_equations, sum_over_samples
from .scoring import inf_if_failed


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
    _target_shape: tuple[int, ...] = eqx.field(static=True)

    def predict(self, x: ArrayLike) -> Float[Array, "k q *m"]:
        """Every fit's predictions at inputs of shape (q,) or (q, d)."""
        values = self._fits(x)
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
    require_kernel(learner.kernel)
    values = parameter(regularizations, "regularizations", above=0, max_ndim=1).reshape(-1)
    hardest = with_fields(learner, regularization=values.min())
    resolved, batch, shapes = penalized_problem("ridge_path", hardest, x, y)
    return _ridge_path(resolved.kernel, resolved.solver, batch, values, shapes.target_shape)


@eqx.filter_jit
def _ridge_path(
    kernel: Kernel, solver: Any, batch: Batch, values: Any, target_shape: tuple[int, ...]
) -> RidgePath:
    size, values = len(batch.x), values.astype(batch.x.dtype)
    if isinstance(solver, LowRank):
        spectrum, held_out, misfit, fits = _in_basis(kernel, solver, batch, values)
    else:
        spectrum, held_out, misfit, fits = _dense(kernel, batch, values)
    penalties = size * values
    ratios = spectrum[:, None] / penalties[None, :]
    log_determinant = size * jnp.log(penalties) + jnp.log1p(ratios).sum(axis=0)
    swamped = ratios[-1] * np.finfo(values.dtype).eps > 0.1
    return RidgePath(
        values,
        inf_if_failed(held_out, swamped),
        inf_if_failed(profiled_likelihood(misfit, log_determinant, batch.y), swamped),
        jnp.sum(ratios / (1 + ratios), axis=0),
        fits,
        target_shape,
    )


def _decompose(matrix: Array) -> tuple[Array, Array]:
    spectrum, vectors = linalg.eigh(matrix)
    return jnp.maximum(spectrum, 0), vectors


def _solutions(spectrum: Array, projected: Array, penalties: Array) -> tuple[Array, Array]:
    """1 / (eigenvalue + penalty), (r, k), and its product with the projected targets, (r, k·m)."""
    gains = 1 / (spectrum[:, None] + penalties[None, :])
    return gains, (gains[:, :, None] * projected[:, None, :]).reshape(len(spectrum), -1)


def _dense(kernel: Kernel, batch: Batch, values: Array) -> tuple[Array, Array, Array, Expansion]:
    size, x = len(batch.x), jnp.asarray(batch.x)
    require_dense_memory(size, batch.x.dtype, copies=5)
    spectrum, vectors = _decompose(kernel_table(kernel, x, x.T))
    projected = matmul(vectors.T, batch.y)
    gains, solutions = _solutions(spectrum, projected, (size - 1) * values)
    errors = matmul(vectors, solutions).reshape(size, len(values), -1)
    held_out = jnp.mean((errors / matmul(vectors**2, gains)[:, :, None]) ** 2, axis=(0, 2))
    gains, solutions = _solutions(spectrum, projected, size * values)
    misfit = matmul(jnp.sum(projected**2, axis=1), gains)
    return spectrum, held_out, misfit, Expansion(kernel, batch.x, matmul(vectors, solutions))


def _in_basis(
    kernel: Kernel, solver: LowRank, batch: Batch, values: Array
) -> tuple[Array, Array, Array, Expansion]:
    size, number = len(batch.x), len(values)
    system = normal_equations(kernel, solver, batch)
    basis, (spectrum, vectors) = system.basis, _decompose(system.gram)
    projected = matmul(vectors.T, system.right)
    # Fits without one sample, and then fits to all: their penalties differ by one λ.
    penalties = jnp.concatenate([(size - 1) * values, size * values])
    gains, solutions = _solutions(spectrum, projected, penalties)

    def squared_errors(x: Array, y: Array) -> Array:
        features = matmul(basis.features(kernel, x), vectors)
        fitted = matmul(features, solutions).reshape(len(x), 2 * number, -1)
        leverages = jnp.pad(matmul(features**2, gains[:, :number]), ((0, 0), (0, number)))
        return jnp.sum((y[:, None, :] - fitted) ** 2, axis=2) / (1 - leverages) ** 2

    sums = sum_over_samples(squared_errors, batch, max(solutions.shape), (2 * number,))
    whole = jnp.split(solutions, 2, axis=1)[1]
    squared_norms = jnp.sum(whole.reshape(len(whole), number, -1) ** 2, axis=(0, 2))
    misfit = sums[number:] / penalties[number:] + squared_norms
    fits = Expansion(kernel, basis.landmarks, basis.coefficients(matmul(vectors, whole)))
    return spectrum, sums[:number] / batch.y.size, misfit, fits
