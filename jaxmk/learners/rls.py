"""Kernel recursive least squares: its hyperparameters and its model."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._core import Parameter, Scalar, Status, is_traced, namespace, parameter
from ..kernels import Kernel, require_kernel
from ..solvers import (
    Basis,
    Samples,
    Solver,
    Space,
    Task,
    least_regularization,
    warn_of_small_regularization,
)
from .base import require_solver
from .online import OnlineLearner, OnlineModel
from .penalized import PenalizedModel, explain_ill_conditioned
from .rls_exact import CholeskyState
from .rls_low_rank import InformationState


class RLSModel(OnlineModel, PenalizedModel):
    """The result of `KernelRLS.fit`."""

    learner: "KernelRLS"
    _state: CholeskyState | InformationState

    @property
    def penalty(self) -> Scalar:
        """The learner's penalty."""
        return jnp.asarray(self.learner.penalty, self._dtype)


class KernelRLS(OnlineLearner):
    """Kernel recursive least squares: after every sample, the ridge fit of all samples so far.

    With n samples, f minimises Σ_i γ^(n−1−i) (f(x_i) − y_i)² + penalty · ‖f‖²_K. Without
    forgetting that is (G + penalty · I) c = y, or `KernelRidge` with λ = penalty / n.

    Args:
        kernel: K.
        penalty: Positive. It stays the same as samples arrive, and is never forgotten.
        forgetting: γ, above 0 and at most 1. The memory is about 1 / (1 − γ) samples. A concrete 1
            is kept as None, and takes a faster route.
        solver: `Auto()` by default, or `Exact()`, `LowRank(...)` or `Nystrom(...)`.

    Examples:
        >>> model = mk.KernelRLS(mk.kernels.Gaussian(), penalty=1.0).fit([0.0], [1.0])
        >>> model.update([0.0, 0.0], [1.0, 1.0]).predict([0.0]).round(6).tolist()
        [0.75]
    """

    penalty: Parameter
    forgetting: Parameter | None

    _default_capacity: ClassVar[int] = 1024
    _model_type: ClassVar[type[OnlineModel]] = RLSModel

    def __init__(
        self,
        kernel: Kernel,
        penalty: ArrayLike = 0.1,
        *,
        forgetting: ArrayLike | None = None,
        solver: Solver | None = None,
    ) -> None:
        self.kernel = require_kernel(kernel)
        self.penalty = parameter(penalty, "penalty", above=0)
        factor = parameter(
            1 if forgetting is None else forgetting, "forgetting", above=0, at_most=1
        )
        self.forgetting = factor if is_traced(factor) or factor < 1 else None
        self.solver = require_solver(solver, "RLS")

    def _task(self, samples: Samples, num_samples: int) -> Task:
        return Task(
            "RLS", self.kernel, samples, num_samples, self._per_sample(num_samples), self.forgetting
        )

    def _per_sample(self, num_samples: int) -> Parameter:
        """The λ of the ridge fit that the model is after so many samples."""
        fading = 0.0 if self.forgetting is None else 1 - self.forgetting
        return self.penalty * namespace(fading).maximum(1 / max(num_samples, 1), fading)

    def _check_stream(self, model: OnlineModel, num_further: int) -> None:
        basis, seen = model._state.space, int(model.num_samples)
        if self.solver._is_exact and isinstance(basis, Basis) and basis.estimates is None:
            basis = basis._replace(peaks=np.asarray(basis.peaks))  # type: ignore[arg-type]
            after = self._per_sample(seen + num_further)
            if self._per_sample(seen) >= least_regularization(basis) > after:
                warn_of_small_regularization(basis, seen + num_further, float(after))

    def _empty_state(self, space: Space, num_outputs: int) -> CholeskyState | InformationState:
        if isinstance(space, Basis):
            return InformationState.empty(space, num_outputs)
        return CholeskyState.empty(space, num_outputs, self.forgetting is None)

    def _explain(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.ILL_CONDITIONED:
            return explain_ill_conditioned("penalty", self.penalty, dtype)
        return super()._explain(status, dtype)
