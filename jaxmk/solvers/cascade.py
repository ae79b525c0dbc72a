"""`Auto`'s plans under a trace: landmarks of growing width, and then an exact solver.

Only shapes are known there, so the choice is made at run time, and every plan must leave the same
kind of state: a coefficient for each sample. On landmarks those follow from the residuals.
"""

from typing import ClassVar, cast

import jax.numpy as jnp
from jaxtyping import Float

from .._core import Data, Parameter, Scalar, Status, compiled, flag, has_failed
from ..kernels import Kernel
from .base import Fit, Solver
from .basis_factor import BasisFactor
from .conjugate_gradient import ConjugateGradient
from .exact import DenseSolution, Exact, dense_fit
from .landmarks import cover
from .off_data import exact_coefficients
from .samples import Samples, skipped_if
from .slopes import lacks_slopes
from .spaces import Basis, empty_basis
from .task import Task


class ThroughLandmarks(Solver):
    """A try with room for `width` landmarks. They miss unless the result is as good as exact."""

    width: int
    regularization: Parameter | None

    _is_chosen_at_run_time: ClassVar[bool] = True

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> BasisFactor:
        basis, tolerance = self._basis(kernel, samples), self._tolerance(samples.x.dtype)
        samples = skipped_if(basis.misses(tolerance), samples)
        return BasisFactor.on(basis, kernel, samples, penalty, tolerance, is_guarded=False)

    def _basis(self, kernel: Kernel, samples: Samples) -> Basis:
        dtype = samples.x.dtype
        basis = cover(
            kernel, empty_basis(samples.x[0], self.width), samples, self._tolerance(dtype)
        )
        is_unsafe = lacks_slopes(samples.x, kernel, basis, samples.size) > 0
        if self.regularization is not None:
            is_unsafe |= jnp.asarray(self.regularization, dtype) < least_regularization(basis)
        return basis._replace(peaks=basis.peaks.at[1].max(jnp.where(is_unsafe, 1, 0).astype(dtype)))

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        return _fit_through(self, task.kernel, task.samples, penalty)

    def _shortcut(self, task: Task) -> Basis:
        return self._basis(task.kernel, task.samples)


def least_regularization(basis: Basis) -> Scalar:
    """Kernel errors grow by 1 / λ, and below this λ they would show."""
    return 0.99 * (1e-8 if basis.centers.dtype == jnp.float64 else 1e-6) * basis.scale


@compiled
def _fit_through(plan: ThroughLandmarks, kernel: Kernel, samples: Samples, penalty: Scalar) -> Fit:
    # A penalty of 0 makes the landmarks miss, and must not leave NaN in a gradient.
    penalty = jnp.where(penalty > 0, penalty, 1)
    factor = plan.factorize(kernel, samples, penalty)
    coefficients = exact_coefficients(
        factor.system.solved(penalty), kernel, factor.samples, penalty
    )
    solution, status = dense_fit(kernel, samples, coefficients)
    return solution, flag(Status.OK, factor._misses() | has_failed(status), Status.RANK_EXHAUSTED)


class DenseFallback(Exact):
    """The last plan, where a dense system is small. It may never run, so it gives no warning."""

    _is_chosen_at_run_time: ClassVar[bool] = True

    def _warn_if_slow(self, task: Task) -> None:
        pass


class IterativeFallback(ConjugateGradient):
    """The last plan elsewhere. XLA reserves its memory whether it runs or not, so that is small."""

    def __init__(self, num_samples: int) -> None:
        super().__init__(max(min(1024, 2**25 // num_samples), 8), max_steps=2000)

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        found, status = Solver._fit(self, task, penalty, False)
        weights = cast("DenseSolution", found).weights
        return DenseSolution(found.space, found.coordinates, weights), status
