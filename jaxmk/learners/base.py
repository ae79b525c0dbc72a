"""What all learners and all fitted models have in common."""

import abc
import warnings
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core.arrays import Data, as_rows, require_finite
from .._core.linalg import safe_sqrt
from .._core.status import FitError, Status
from .._core.storable import Storable, with_fields
from .._core.tracing import Tree, compiled, is_traced, results_are_traced
from ..kernels.base import Kernel
from ..solvers.basis import Basis
from ..solvers.choices import Auto, Exact, LowRank, Solver, kernel_tolerance
from ..solvers.expansion import Expansion, checked_points, evaluate, require_precision
from ..solvers.products import map_pieces
from ..solvers.rank import with_headroom


class Learner(Storable):
    """Hyperparameters, and how to fit a model with them. A learner never changes."""

    kernel: Kernel
    solver: Solver

    # Equinox's methods are pytrees: slow to hand out, and `jax.jit(learner.fit)` cannot hash them.
    __getattribute__ = object.__getattribute__

    @abc.abstractmethod
    def fit(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> "Model":
        """A model of E[y | x]."""

    def resolve_solver(self, x: ArrayLike) -> Self:
        """This learner with `Auto` replaced by what it would choose for the concrete inputs x.

        Do this before `jit`, `vmap` or `grad`, under which `Auto` can only mean `Exact`.
        """
        if not isinstance(self.solver, Auto):
            return self
        if results_are_traced(self, x):
            return with_fields(self, solver=Exact())
        points = np.asarray(as_rows(x, "x"))
        require_finite(points, "x")
        self.kernel.check_domain(points)
        basis = self._automatic_basis(points)
        if basis is None:
            return with_fields(self, solver=self._full_rank_solver(points))
        return with_fields(self, solver=LowRank(with_headroom(basis).width))

    @abc.abstractmethod
    def _automatic_basis(self, x: Float[np.ndarray, "n d"]) -> Basis | None:
        """The basis in which `Auto` would learn from these inputs, if any."""

    def _is_safe_in(self, basis: Basis, num_samples: int) -> bool:
        """Whether `Auto` may use a basis that is within its tolerance on so many samples."""
        return True

    def _full_rank_solver(self, x: Float[np.ndarray, "n d"]) -> Solver:
        return Exact()

    def _tolerance(self, dtype: np.dtype) -> float:
        return kernel_tolerance(self.solver, dtype)

    def _explain(self, status: Status, dtype: np.dtype) -> str:
        """The cause of a failure, and a remedy."""
        return {
            Status.RANK_EXHAUSTED: "The samples need more landmarks than this model has room for, "
            "and it cannot go on exactly. Use solver=mk.solvers.Exact() from the start, or accept "
            "an approximation with LowRank(max_rank=...).",
            Status.CAPACITY_EXCEEDED: "The model is full, and under jit, vmap or grad it cannot "
            "grow. Start from learner.init(x, y, capacity=...) with room for all samples, or use "
            "solver=mk.solvers.LowRank(max_rank=...).",
            Status.INVALID_INPUT: "A sample, a weight, a hyperparameter or K(x, x) is NaN, "
            "infinite or out of its range. Check those, and the kernel's domain.",
        }.get(status, f"The fit failed with status {status.name}.")


def require_solver(solver: Solver | None, allowed: tuple[type[Solver], ...]) -> Solver:
    """The solver, with `Auto()` for None, if it is one of the allowed kinds."""
    if solver is None:
        return Auto()
    if not isinstance(solver, allowed):
        names = ", ".join(f"{kind.__name__}()" for kind in allowed)
        raise ValueError(f"solver must be one of mk.solvers.{names}, but is {solver!r}.")
    return solver


def quoted(value: Any) -> str:
    """A hyperparameter for a message. A traced one has no value to show."""
    return "given" if is_traced(value) else f"{float(value):g}"


class Model(Storable):
    """A fitted function. It is a pytree, and never changes.

    Attributes:
        learner: The hyperparameters that it was fitted with.
        status: A `Status`, as an int32 array.
        num_samples: How many samples it has learnt from.
        input_shape: () or (d,), the shape of one input in `fit`.
        target_shape: () or (m,), the shape of one target and one prediction.
    """

    learner: Any
    _state: Any
    status: Int[Array, ""]
    num_samples: Int[Array, ""]
    input_shape: tuple[int, ...] = eqx.field(static=True)
    target_shape: tuple[int, ...] = eqx.field(static=True)
    _dtype: str = eqx.field(static=True)

    __getattribute__ = object.__getattribute__

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.status):
            return f"{type(self).__name__}(solver={self.solver})"
        return (
            f"{type(self).__name__}(num_samples={int(self.num_samples)}, rank={int(self.rank)}, "
            f"solver={self.solver}, status={Status(int(self.status)).name})"
        )

    def predict(self, x: ArrayLike) -> Float[Array, "q *m"]:
        """The estimate of E[y | x] at inputs of shape (q,) or (q, d), computed in tiles."""
        return self._predict_checked(self._checked(x))

    @property
    def expansion(self) -> Expansion:
        """The function as Σ c_i K(x_i, ·), over the samples or the landmarks."""
        self._require_usable()
        return self._as_expansion(self._coefficients())

    def rkhs_norm(self) -> Float[Array, ""]:
        """‖f‖_K, with the squares summed over the outputs."""
        self._require_usable()
        if self._basis is None:
            return self.expansion.rkhs_norm()
        return safe_sqrt(jnp.sum(self._output_columns(self._state.weights) ** 2))

    @property
    def kernel(self) -> Kernel:
        """The learner's kernel."""
        return self.learner.kernel

    @property
    def solver(self) -> Solver:
        """The solver in use, which is never `Auto`."""
        if not isinstance(self.learner.solver, Auto):
            return self.learner.solver
        return Exact() if self._basis is None else LowRank(self._basis.width)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of landmarks in use, or for an exact model the number of centres."""
        return self._state.size if self._basis is None else self._basis.rank

    @property
    def kernel_error(self) -> Float[Array, ""]:
        """The largest error of the landmarks' K(x, x) over all samples. It is 0 when exact."""
        if self._basis is None:
            return jnp.zeros(jnp.shape(self.status), self._centers.dtype)
        return self._basis.error

    @property
    def _basis(self) -> Basis | None:
        return getattr(self._state, "basis", None)

    @property
    def _centers(self) -> Float[Array, "n d"]:
        return self._state.centers if self._basis is None else self._basis.landmarks

    def _output_columns(self, columns: Float[Array, "n k"]) -> Float[Array, "n m"]:
        return columns

    def _coefficients(self) -> Float[Array, "n m"]:
        if self._basis is None:
            return self._output_columns(self._state.coefficients)
        return self._basis.coefficients(self._output_columns(self._state.weights))

    def _as_expansion(self, coefficients: Float[Array, "n m"]) -> Expansion:
        shaped = coefficients.reshape(len(coefficients), *self.target_shape)
        return Expansion(self.kernel, self._centers, shaped, self.rank)

    def _require_usable(self) -> None:
        if np.ndim(self.status):
            raise ValueError("This is a batch of models from jax.vmap: use it under jax.vmap too.")
        # Unpickling, or passing through jit, rounds arrays without a word when x64 is off.
        require_precision(np.dtype(self._dtype))
        if self._centers.dtype != self._dtype:
            raise ValueError(
                f"This {self._dtype} model was turned into {self._centers.dtype}. Call "
                "jax.config.update('jax_enable_x64', True) before loading it."
            )

    def _checked(self, x: ArrayLike) -> Float[Data, "q d"]:
        self._require_usable()
        return checked_points(self.kernel, x, self._centers, self.rank)

    def _predict_checked(self, points: Float[Data, "q d"]) -> Float[Array, "q *m"]:
        return map_pieces(_compiled_values, self, points, len(self._centers))

    def _values(self, points: Float[Array, "q d"]) -> Float[Array, "q *m"]:
        return evaluate(self._as_expansion(self._coefficients()), points)

    def _reported(self, throw: bool, warn: bool, extra: Tree) -> tuple[Self, Tree]:
        """Raise if the status is a failure. Under a trace, `extra` also waits for that check."""
        if not throw:
            return self, extra
        dtype = self._centers.dtype
        accepts_approximation = isinstance(self.learner.solver, LowRank)
        least = Status.CAPACITY_EXCEEDED if accepts_approximation else Status.RANK_EXHAUSTED
        if results_are_traced(self.status):
            messages = [self.learner._explain(status, dtype) for status in Status]
            guarded = self._state, self.status, extra
            state, status, extra = eqx.branched_error_if(
                guarded, self.status >= int(least), self.status, messages
            )
            return with_fields(self, _state=state, status=status), extra
        found = Status(int(self.status))
        if found >= least:
            raise FitError(self.learner._explain(found, dtype))
        if found == Status.RANK_EXHAUSTED and warn:
            error = "" if is_traced(self) else f" of {float(self.kernel_error):.1e}"
            warnings.warn(
                f"With max_rank={self.learner.solver.max_rank} the landmarks leave a kernel error"
                f"{error}, so the model is approximate. Raise max_rank, or the tolerance.",
                stacklevel=3,
            )
        return self, extra


@compiled
def _compiled_values(model: Model, points: Float[Array, "q d"]) -> Float[Array, "q *m"]:
    return model._values(points)
