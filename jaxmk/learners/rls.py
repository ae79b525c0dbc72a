"""Kernel recursive least squares: its hyperparameters and its model."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.parameters import Parameter, parameter
from .._core.status import Status, flag
from .._core.storable import with_fields
from .._core.tracing import is_traced
from ..kernels.base import Kernel, require_kernel
from ..solvers import dense, rank
from ..solvers.basis import Basis
from ..solvers.batches import Batch
from ..solvers.choices import Auto, Exact, LowRank, Solver
from ..solvers.normal_equations import empty_equations
from . import rls_exact, rls_low_rank
from .base import require_solver
from .online import OnlineLearner, OnlineModel
from .penalized import PenalizedModel, explain_ill_conditioned


class KernelRLS(OnlineLearner):
    """Kernel recursive least squares: after every sample, the ridge fit of all samples so far.

    With n samples, f minimises Σ_i γ^(n−1−i) (f(x_i) − y_i)² + penalty · ‖f‖²_K. Without
    forgetting that is (G + penalty · I) c = y, or `KernelRidge` with λ = penalty / n.

    Args:
        kernel: K.
        penalty: Positive. It stays the same as samples arrive, and is never forgotten.
        forgetting: γ, above 0 and at most 1. The memory is about 1 / (1 − γ) samples. A concrete 1
            is kept as None, and takes a faster route.
        solver: `Auto()` by default, or `Exact()` or `LowRank(...)`.

    Examples:
        >>> model = mk.KernelRLS(mk.kernels.Gaussian(), penalty=1.0).fit([0.0], [1.0])
        >>> model.update([0.0, 0.0], [1.0, 1.0]).predict([0.0]).round(6).tolist()
        [0.75]
    """

    penalty: Parameter
    forgetting: Parameter | None

    _default_capacity: ClassVar[int] = 1024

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
        self.solver = require_solver(solver, (Auto, Exact, LowRank))

    def _automatic_basis(self, x: Float[np.ndarray, "n d"]) -> Basis | None:
        # Exact forgetting factorises at every step, so landmarks pay much sooner.
        budget = rank.rank_budget_against_solves(len(x) if self.forgetting is None else 4 * len(x))
        basis = rank.exact_basis(self.kernel, x, budget, self._tolerance(x.dtype))
        return basis if basis is not None and self._is_safe_in(basis, len(x)) else None

    def _is_safe_in(self, basis: Basis, num_samples: int) -> bool:
        fading = 0 if self.forgetting is None else 1 - float(self.forgetting)
        per_sample = float(self.penalty) * max(1 / num_samples, fading)
        return rank.is_safe_for_ridge(basis, per_sample, num_samples)

    def _first_capacity(self, num_samples: int) -> int:
        return dense.dense_size(num_samples)

    def _blank_model(self, room: Any, num_outputs: int, **common: Any) -> "RLSModel":
        blank = empty_equations if isinstance(room, Basis) else rls_exact.empty_factorization
        return RLSModel(self, blank(room, num_outputs), **common)

    def _explain(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.ILL_CONDITIONED:
            return explain_ill_conditioned("penalty", self.penalty, dtype)
        return super()._explain(status, dtype)


class RLSModel(OnlineModel, PenalizedModel):
    """The result of `KernelRLS.fit`."""

    @property
    def penalty(self) -> Float[Array, ""]:
        """The learner's penalty."""
        return jnp.asarray(self.learner.penalty, self._centers.dtype)

    def _sample_weights(self) -> Float[Array, " n"]:
        return self._state.sample_weights(self.learner.forgetting)

    def _outgrown(self, x: Float[np.ndarray, "n d"]) -> Self | None:
        return self._widened(x, rank.LARGEST_AUTOMATIC_RANK)

    def _pieces(self, batch: Batch, is_first: bool) -> Any:
        if self._basis is not None:
            return super()._pieces(batch, is_first)
        if is_first or (self.learner.forgetting is not None and len(batch.x) > 8):
            # One factorisation of everything beats many extensions of it.
            return [(batch.padded(len(self._centers)), is_first)]
        return super()._pieces(batch, is_first)

    def _absorb(self, batch: Batch, with_errors: bool, is_first: bool) -> tuple[Self, Any]:
        kernel, penalty, forgetting = self.kernel, self.penalty, self.learner.forgetting
        settings = kernel, penalty, forgetting, self._state, batch, with_errors
        state: Any
        errors: Any
        if self._basis is None:
            state, errors = rls_exact.absorb(*settings, is_first)
            failed = dense.is_swamped(kernel, state.centers, state.targets, state.coefficients)
        else:
            state, errors = rls_low_rank.absorb(*settings)
            failed = ~jnp.isfinite(state.weights).all()
        if with_errors:
            is_real = jnp.arange(len(errors), dtype=jnp.int32) < batch.size
            failed |= (is_real[:, None] & ~jnp.isfinite(errors)).any()
        status = flag(self.status, failed, Status.ILL_CONDITIONED)
        is_allowed = (penalty > 0) & (forgetting is None or (forgetting > 0) & (forgetting <= 1))
        status = flag(status, ~is_allowed, Status.INVALID_INPUT)
        return with_fields(self, _state=state, status=status), errors
