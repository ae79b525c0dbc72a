"""What fitted kernel models have in common, and how their status reaches the user."""

import abc
import math
from collections.abc import Callable
from functools import partial
from typing import Self, TypeVar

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
    Parameter,
    Scalar,
    Status,
    compiled,
    first_success,
    has_explicit_mesh,
    has_missed,
    is_sharded,
    is_traced,
    namespace,
    raise_if,
    read_status,
    require_precision,
    spread_rows,
    warn,
    with_fields,
)
from ..kernels import Kernel
from ..solvers import (
    Expansion,
    Factor,
    PenalizedSolution,
    Posterior,
    Samples,
    Solution,
    Solver,
    checked_points,
    exact_tolerance,
    fixed_ranks,
    is_exact,
    landmark_room,
    map_pieces,
    map_rows,
    solver_in_use,
    take,
)
from .base import KernelLearner, Shapes, centered, quoted

# A fit is checked for harm from its targets' level if that is so many standard deviations from 0.
_FAR_FROM_ZERO = 3
_LEAST_CHECKED, _MOST_CHECKED = 32, 2048  # samples
_CLEARLY_WORSE = 1.1


class Model(Module):
    """A fitted function. It is a pytree, and never changes.

    Attributes:
        learner: The hyperparameters that it was fitted with.
        status: A `Status`, as an int32 array.
        num_samples: How many samples it has learnt from.
        input_shape: () or (d,), the shape of one input in `fit`.
        target_shape: () or (m,), the shape of one target and one prediction.
        intercept: With `center=True`, the level of each output, of shape (m,), and otherwise None.
            Predictions include it. `expansion` and `rkhs_norm` describe the rest of the function.
    """

    learner: KernelLearner
    _state: Solution
    status: Int[Array, ""]
    num_samples: Int[Array, ""]
    input_shape: tuple[int, ...] = eqx.field(static=True)
    target_shape: tuple[int, ...] = eqx.field(static=True)
    _dtype: str = eqx.field(static=True)
    intercept: Float[Array, " m"] | None = eqx.field(kw_only=True)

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
        return jax.device_put(self._predictions(points))

    @property
    def expansion(self) -> Expansion:
        """The function as Σ c_i K(x_i, ·), over the samples or the landmarks."""
        self._require_usable()
        return self._in_target_shape(self._state.whole_expansion(self._system_kernel))

    @property
    def _landmark_expansion(self) -> Expansion:
        """The function as an expansion on its space's centres, without any samples it has kept."""
        self._require_usable()
        if self.intercept is not None:
            raise ValueError("A model with center=True has an intercept, which is not in the RKHS.")
        return self._in_target_shape(self._state.expansion(self._system_kernel))

    def _in_target_shape(self, columns: Expansion) -> Expansion:
        """The solution's expansion, which has a column for each output, as the user sees it."""
        coefficients = columns.coefficients.reshape(-1, *self.target_shape)
        return Expansion(self.kernel, columns.centers, coefficients, columns.size)

    def rkhs_norm(self) -> Scalar:
        """‖f‖_K, with the squares summed over the outputs."""
        self._require_usable()
        return self._state.norm(self._system_kernel)

    @property
    def kernel(self) -> Kernel:
        """The learner's kernel."""
        return self.learner.kernel

    @property
    def solver(self) -> Solver:
        """The solver in use, which is never `Auto`."""
        return solver_in_use(self.learner.solver, self._state)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of landmarks in use, or for an exact model the number of centres."""
        return self._state.space.rank

    @property
    def kernel_error(self) -> Scalar:
        """The largest error of the landmarks' K(x, x) over all samples. It is 0 when exact."""
        return self._state.kernel_error(self._system_kernel)

    @property
    def solver_error(self) -> Scalar:
        """The estimated root mean square distance from the exact fit, over the inputs.

        It is 0 for an exact model, and inf if an approximate solver gives no estimate.
        """
        if (estimates := self._state.space.estimates) is not None:
            return estimates.solver_error
        error, scale = self.kernel_error, getattr(self._state.space, "max_diagonal", 0)
        is_small = error <= exact_tolerance(error.dtype) * scale
        return jnp.where(is_small, 0, jnp.inf).astype(error.dtype)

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
    def _system_kernel(self) -> Kernel:
        """The kernel of the system that was solved. Coupled outputs have one of their own."""
        return self.kernel

    @property
    def _centers(self) -> Float[Array, "n d"]:
        """The samples or landmarks that the function is built on, as inputs."""
        return self._state.space.centers

    def _predict(self, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        """The function without its intercept at checked points, with a column for each output."""
        return self._state.predict(self.kernel, points)

    def _predictions(self, points: Float[Data, "q d"]) -> Float[Data, "q *m"]:
        """The whole function at checked points, in the targets' shape."""
        values = self._predict(points).reshape(len(points), math.prod(self.target_shape))
        if self.intercept is not None:
            values = values + namespace(values, self.intercept).asarray(self.intercept)[None]
        return values.reshape(len(points), *self.target_shape)

    def _require_usable(self) -> None:
        """Refuse a batch of models, and a model whose precision JAX cannot keep."""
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
        """Inputs as finite rows of the model's dimension and dtype, in its kernel's domain."""
        self._require_usable()
        return checked_points(self.kernel, x, self._centers, self.rank)

    def _raise_or_warn(self, throw: bool, before: "Model | None" = None) -> Self:
        """The model, after its status has been raised as an error or given as a warning.

        A model that lives on landmarks by the user's choice may miss their tolerance: that is a
        warning, unless the model `before` an update had missed already. Under a trace nothing
        warns, and a failure is raised at run time.
        """
        status = None if is_traced(self.status) else read_status(self.status)
        if status == Status.OK and before is not None:
            return self
        may_miss = landmark_room(self.learner.solver) or self._state.space.estimates is not None
        least = Status.CAPACITY_EXCEEDED if may_miss else Status.RANK_EXHAUSTED
        explain = partial(self.learner._failure_message, dtype=np.dtype(self._dtype))
        if status is None and throw:
            messages = [explain(each) if each >= least else None for each in Status]
            state, checked = raise_if((self._state, self.status), self.status, messages)
            return with_fields(self, _state=state, status=checked)
        if status is not None:
            if throw and status >= least:
                raise FitError(explain(status))
            falls_short = throw and status == Status.RANK_EXHAUSTED
            if message := self._approximation_warning(falls_short, before):
                warn(message)
        return self

    def _require_harmless_level(
        self, samples: Samples, refit: Callable[[Samples], "Model"]
    ) -> None:
        """Refuse an eager fit that is worse than the targets' mean because that is far from 0.

        The learners shrink towards 0. That is the cause if `refit` does better on centred targets.
        """
        if self.learner.center is not None or samples.size < _LEAST_CHECKED or is_traced(self):
            return
        rows = spread_rows(len(samples.x), min(len(samples.x), _MOST_CHECKED))
        if is_sharded(samples.x):
            x, y, weights, *_ = jax.device_get(_take(samples, rows))
        else:
            x, y, weights = jax.tree.map(lambda each: np.asarray(each)[rows], samples[:3])
        weights = np.ones(len(rows)) if weights is None else weights
        shares = weights / (weights.sum() or 1)
        level = y[0] + shares @ (y - y[0])
        variance = shares @ (y - level) ** 2

        def error(model: Model, targets: np.ndarray) -> np.ndarray:
            return shares @ (targets - np.reshape(model._predictions(x), y.shape)) ** 2

        is_harmed = (variance > 0) & (level**2 > _FAR_FROM_ZERO**2 * variance)
        if is_harmed.any():
            own = error(self, y) / _CLEARLY_WORSE
            is_harmed &= own > variance
        if is_harmed.any():
            is_harmed &= own > error(refit(centered(samples, level.astype(y.dtype))), y - level)
        if is_harmed.any():
            output = is_harmed.argmax()
            raise FitError(
                f"The targets lie far from 0 ({level[output]:.4g} ± {variance[output] ** 0.5:.2g}) "
                "and the learner shrinks towards 0, so this fit is worse than their mean. Give the "
                "learner center=True to fit an intercept, or center=False to keep this fit."
            )

    def _approximation_warning(self, falls_short: bool, before: "Model | None") -> str | None:
        """The warning, if any, of an approximation that `Auto` chose or that has newly missed."""
        solver, estimates = self.learner.solver, self._state.space.estimates
        is_unasked = before is None and estimates is not None and is_exact(solver)
        is_news = falls_short and (before is None or read_status(before.status) == Status.OK)
        if not (is_unasked or is_news):
            return None
        if estimates is None:
            error = "" if is_traced(self) else f" of {float(self.kernel_error):.1e}"
            return (
                f"With max_rank={landmark_room(solver)} the landmarks leave a kernel error{error}, "
                "so the model is approximate. Raise max_rank, or the tolerance."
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


Fitted = TypeVar("Fitted", bound=Model)
# A learner's algorithm: from the learner, checked samples and their shapes to a model.
Algorithm = Callable[..., Fitted]

_take = compiled(take)


def fit_and_report(
    fit: Algorithm[Fitted], learner: KernelLearner, samples: Samples, shapes: Shapes, throw: bool
) -> Fitted:
    """The model of checked samples, with its status raised as an error or given as a warning."""
    if is_sharded(samples.x):
        fit = partial(_fit_on_devices, fit)
    elif has_explicit_mesh(samples.x):
        fit = partial(_traced_fit, fit)
    model = fit(learner, samples, shapes)._raise_or_warn(throw)
    if throw:
        model._require_harmless_level(samples, lambda others: fit(learner, others, shapes))
    return model


def _fit_on_devices(
    fit: Algorithm[Fitted], learner: KernelLearner, samples: Samples, shapes: Shapes
) -> Fitted:
    """An eager fit to sharded rows. It runs as a traced one, since the host cannot look at them."""

    def attempt(solver: Solver) -> tuple[Fitted, ArrayLike]:
        model = _traced_fit(fit, with_fields(learner, solver=solver), samples, shapes)
        return with_fields(model, learner=learner), has_missed(model.status)

    return first_success(fixed_ranks(learner.solver, len(samples.x)), attempt)


@compiled
def _traced_fit(fit: Algorithm[Fitted], *arguments: object) -> Fitted:
    """The fit as one compiled program."""
    return fit(*arguments)


@compiled
def _predict_one(model: Model, point: Float[Array, "1 d"]) -> Float[Array, "1 *m"]:
    """A stream's prediction in one call, with no padding to add or remove."""
    return jnp.asarray(model._predictions(point))


class PenalizedModel(Model):
    """A model that minimises Σ w_i (f(x_i) − y_i)² + penalty · ‖f‖²_K.

    On an exact model, each of the three methods factorises the Gram matrix again.
    """

    _state: PenalizedSolution

    @property
    @abc.abstractmethod
    def penalty(self) -> Scalar:
        """The a of (G + aI) c = y. For ridge it is the regularization times the total weight."""

    def posterior_variance(self, x: ArrayLike) -> Float[Array, " q"]:
        """K(x, x) − k_xᵀ(G + aI)⁻¹k_x at each input: small where the samples pin f down."""
        points, width = self._checked(x), self._state.space.width
        return jax.device_put(map_pieces(_variance, (self._posterior(), width), points, width))

    def posterior_covariance(self, x: ArrayLike) -> Float[Array, "q q"]:
        """K(x, z) − k_xᵀ(G + aI)⁻¹k_z for each pair of the inputs."""
        return _covariance(self._posterior(), self._checked(x))

    def log_determinant(self) -> Scalar:
        """ln det(I + G / a)."""
        return self._posterior().log_determinant()

    def _require_positive_penalty(self) -> None:
        """Refuse a concrete penalty of 0, at which there is no posterior."""
        self._require_usable()
        if not is_traced(self.penalty) and self.penalty == 0:
            raise ValueError("The posterior needs a positive regularization, but this one is 0.")

    def _posterior(self) -> Posterior | Factor:
        """The posterior of the model's ridge system."""
        self._require_positive_penalty()
        return self._state.posterior(self.kernel, self.penalty)


@compiled
def _variance(operands: tuple[Posterior | Factor, int], points: Array) -> Float[Array, " q"]:
    """The posterior variance at one piece of points, in tiles for a posterior of that width."""
    posterior, width = operands
    return map_rows(posterior.posterior_variance, points, width)


@compiled
def _covariance(posterior: Posterior | Factor, points: Array) -> Float[Array, "q q"]:
    """The posterior covariance of the points."""
    return posterior.posterior_covariance(points)


def explain_ill_conditioned(name: str, value: Parameter, dtype: np.dtype) -> str:
    """The message for a system that cannot be solved."""
    wider = ", or compute in float64" if dtype == np.float32 else ""
    return (
        f"The Gram matrix is too near singular for the {name} {quoted(value)} in {dtype}, or the "
        f"kernel is not positive semi-definite. Raise the {name}, centre and scale the "
        f"inputs{wider}."
    )
