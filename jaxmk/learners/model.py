"""What fitted kernel models have in common, and how their status reaches the user."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    FitError,
    Module,
    Scalar,
    Status,
    compiled,
    is_traced,
    raise_if,
    read_status,
    warn,
    with_fields,
)
from ..kernels import Kernel
from ..solvers import Auto, Expansion, Solution, Solver, checked_points, require_precision
from .base import KernelLearner


class Model(Module):
    """A fitted function. It is a pytree, and never changes.

    Attributes:
        learner: The hyperparameters that it was fitted with.
        status: A `Status`, as an int32 array.
        num_samples: How many samples it has learnt from.
        input_shape: () or (d,), the shape of one input in `fit`.
        target_shape: () or (m,), the shape of one target and one prediction.
    """

    learner: KernelLearner
    _state: Solution
    status: Int[Array, ""]
    num_samples: Int[Array, ""]
    input_shape: tuple[int, ...] = eqx.field(static=True)
    target_shape: tuple[int, ...] = eqx.field(static=True)
    _dtype: str = eqx.field(static=True)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.status):
            return f"{type(self).__name__}(solver={self.solver})"
        return (
            f"{type(self).__name__}(num_samples={int(self.num_samples)}, rank={int(self.rank)}, "
            f"solver={self.solver}, status={read_status(self.status).name})"
        )

    def predict(self, x: ArrayLike) -> Float[Array, "q *m"]:
        """The estimate of E[y | x] at inputs of shape (q,) or (q, d), computed in tiles."""
        points = self._checked(x)
        if len(points) == 1:
            return _predict_one(self, points)
        return jax.device_put(self._predict(points).reshape(len(points), *self.target_shape))

    @property
    def expansion(self) -> Expansion:
        """The function as Σ c_i K(x_i, ·), over the samples or the landmarks."""
        self._require_usable()
        return self._shaped(self._state.whole_expansion(self._solved_kernel))

    @property
    def _short_expansion(self) -> Expansion:
        """The same, but on the landmarks alone even if that is less exact away from the samples."""
        self._require_usable()
        return self._shaped(self._state.expansion(self._solved_kernel))

    def _shaped(self, columns: Expansion) -> Expansion:
        coefficients = columns.coefficients.reshape(-1, *self.target_shape)
        return Expansion(self.kernel, columns.centers, coefficients, columns.size)

    def rkhs_norm(self) -> Scalar:
        """‖f‖_K, with the squares summed over the outputs."""
        self._require_usable()
        return self._state.norm(self._solved_kernel)

    @property
    def kernel(self) -> Kernel:
        """The learner's kernel."""
        return self.learner.kernel

    @property
    def solver(self) -> Solver:
        """The solver in use, which is never `Auto`."""
        return self.learner.solver._in_use(self._state)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of landmarks in use, or for an exact model the number of centres."""
        return self._state.space.rank

    @property
    def kernel_error(self) -> Scalar:
        """The largest error of the landmarks' K(x, x) over all samples. It is 0 when exact."""
        return self._state.kernel_error(self._solved_kernel)

    @property
    def solver_error(self) -> Scalar:
        """The estimated root mean square distance from the exact fit, over the inputs.

        It is 0 for an exact model, and inf if an approximate solver gives no estimate.
        """
        if (estimates := self._state.space.estimates) is not None:
            return estimates.solver_error
        error, scale = self.kernel_error, getattr(self._state.space, "scale", 0)
        return jnp.where(error <= Auto()._tolerance(error.dtype) * scale, 0, jnp.inf).astype(
            error.dtype
        )

    @property
    def sampling_error(self) -> Scalar:
        """About how far noise moves the exact fit, as a root mean square over the inputs."""
        if (estimates := self._state.space.estimates) is None:
            raise ValueError(
                "This model has no estimate of its sampling error. Fit it with "
                "solver=mk.solvers.Nystrom(), or fit a ridge with a scalar kernel and one λ."
            )
        return estimates.sampling_error

    @property
    def _solved_kernel(self) -> Kernel:
        return self.kernel

    @property
    def _centers(self) -> Float[Array, "n d"]:
        return self._state.space.centers

    def _predict(self, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        return self._state.predict(self.kernel, points)

    def _require_usable(self) -> None:
        if self.status.ndim:
            raise ValueError("This is a batch of models from jax.vmap: use it under jax.vmap too.")
        # Unpickling, or passing through jit, rounds arrays without a word when x64 is off.
        require_precision(np.dtype(self._dtype))
        if (dtype := self._state.coordinates.dtype) != self._dtype:
            raise ValueError(
                f"This {self._dtype} model was turned into {dtype}. Call "
                "jax.config.update('jax_enable_x64', True) before loading it."
            )

    def _checked(self, x: ArrayLike) -> Float[Data, "q d"]:
        self._require_usable()
        return checked_points(self.kernel, x, self._centers, self.rank)

    def _reported(
        self, throw: bool, before: "Model | None" = None, extra: Float[Data, "n m"] | None = None
    ) -> tuple[Self, Float[Data, "n m"] | None]:
        """Raise if the status is a failure, and warn of an approximation new since `before`.

        Under a trace, `extra` also waits for that check.
        """
        status = None if is_traced(self.status) else read_status(self.status)
        if status == Status.OK and before is not None:
            return self, extra
        dtype = np.dtype(self._dtype)
        is_approximate = self.learner.solver._width or self._state.space.estimates is not None
        least = Status.CAPACITY_EXCEEDED if is_approximate else Status.RANK_EXHAUSTED
        if status is not None:
            if throw and status >= least:
                raise FitError(self.learner._explain(status, dtype))
            if doubt := self._doubt(throw and status == Status.RANK_EXHAUSTED, before):
                warn(doubt)
        elif throw:
            messages = [
                self.learner._explain(each, dtype) if each >= least else None for each in Status
            ]
            state, checked, extra = raise_if(
                (self._state, self.status, extra), self.status, messages
            )
            return with_fields(self, _state=state, status=checked), extra
        return self, extra

    def _doubt(self, has_missed: bool, before: "Model | None") -> str | None:
        """What the user must be told of an approximation."""
        solver, estimates = self.learner.solver, self._state.space.estimates
        is_unasked = before is None and estimates is not None and solver._is_exact
        is_news = has_missed and (before is None or read_status(before.status) == Status.OK)
        if not (is_unasked or is_news):
            return None
        if estimates is None:
            error = "" if is_traced(self) else f" of {float(self.kernel_error):.1e}"
            return (
                f"With max_rank={solver._width} the landmarks leave a kernel error{error}, so the "
                "model is approximate. Raise max_rank, or the tolerance."
            )
        if before is not None:
            return (
                "The new samples lie outside the region that the model's Nyström landmarks cover, "
                "so it learns little from them. Fit it again on all the samples."
            )
        errors = (
            f"{int(self.rank):,} landmarks leave a solver error of "
            f"{float(estimates.solver_error):.2g}, beside a sampling error of "
            f"{float(estimates.sampling_error):.2g}"
        )
        advice = "" if estimates.suffices else " That is too few: raise Nystrom's rank or max_rank."
        if not is_unasked:
            return f"{errors}.{advice}"
        return (
            f"No exact solver is practical on {int(self.num_samples):,} samples, so this fit is "
            f"approximate: {errors}.{advice} To accept that, pass solver=mk.solvers.Nystrom()."
        )


@compiled
def _predict_one(model: Model, point: Float[Array, "1 d"]) -> Float[Array, "1 *m"]:
    """A stream's prediction in one call, with no padding to add or remove."""
    return jnp.reshape(model._predict(point), (1, *model.target_shape))
