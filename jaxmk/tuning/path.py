"""Ridge at many regularizations, from one eigendecomposition."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import parameter, results_are_traced, with_fields
from ..kernels import require_kernel
from ..learners import KernelRidge
from ..solvers import Expansion, Factor
from .closed_forms import from_factor, penalized_samples, profiled_likelihood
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
    samples, shapes = penalized_samples("ridge_path", hardest, x, y)
    if results_are_traced(hardest, samples):
        # The fits of different plans have different shapes.
        hardest = hardest.resolve_solver(samples.x)
    return from_factor(_ridge_path, hardest, samples, len(samples.x), values, shapes.target_shape)


def _ridge_path(
    factor: Factor, values: Float[Array, " k"], target_shape: tuple[int, ...]
) -> RidgePath:
    y = factor.samples.y
    size, values = len(y), values.astype(y.dtype)
    spectrum, held_out, misfit, fits = factor._path(values)
    penalties = size * values
    ratios = spectrum[:, None] / penalties[None, :]
    log_determinant = size * jnp.log(penalties) + jnp.log1p(ratios).sum(axis=0)
    is_ill_conditioned = ratios[-1] * np.finfo(values.dtype).eps > 0.1
    return RidgePath(
        values,
        inf_if_failed(held_out, is_ill_conditioned),
        inf_if_failed(profiled_likelihood(misfit, log_determinant, y), is_ill_conditioned),
        jnp.sum(ratios / (1 + ratios), axis=0),
        fits,
        target_shape,
    )
