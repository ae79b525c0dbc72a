"""What learners have in common: their interface, and the checks of what users pass to them."""

import abc
from typing import NamedTuple, Protocol, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import (
    Data,
    Module,
    Status,
    as_float,
    as_rows,
    common_float,
    compiled,
    gathered,
    is_sharded,
    is_traced,
    namespace,
    require_finite,
    with_fields,
)
from ..kernels import (
    Kernel,
    PairFunction,
    require_distinguished,
    require_domain,
    require_outputs,
    require_resolved,
)
from ..solvers import (
    Auto,
    Exact,
    LowRank,
    Method,
    Nystrom,
    Samples,
    Solver,
    Task,
    freeze,
    inputs_only,
)


class Predictor(Protocol):
    """What a fit returns: a pytree that predicts. If it has a `status`, that is read too."""

    def predict(self, x: ArrayLike) -> Array: ...


def status_of(model: Predictor) -> Int[Array, ""]:
    """A model's status. One that has none has not failed."""
    return jnp.asarray(getattr(model, "status", Status.OK), jnp.int32)


class Learner(Module):
    """Hyperparameters, and how to fit a model with them. A learner never changes.

    A subclass declares its hyperparameters as fields, and defines `fit`. It then works in
    `mk.tune`, in studies and in `mk.save`.
    """

    @abc.abstractmethod
    def fit(self, x: ArrayLike, y: ArrayLike, *, throw: bool = True) -> Predictor:
        """A model of E[y | x]: any pytree with `predict(x)`. It must work under a trace."""

    def resolve_solver(self, x: ArrayLike) -> Self:
        """This learner with `Auto` replaced by what it would choose for the concrete inputs x.

        Before `jit`, `vmap` or `grad`, this spares `Auto` its choice at run time: there is less to
        compile, and a low-rank model predicts in O(rank).
        """
        return self


class KernelLearner(Learner):
    """A learner whose models lie in a kernel's RKHS, and whose solver does its linear algebra."""

    kernel: Kernel
    solver: Solver
    center: bool | None = eqx.field(static=True, default=None, kw_only=True)

    def resolve_solver(self, x: ArrayLike) -> Self:
        inputs = checked_inputs(self.kernel, x)
        solver = freeze(self.solver, self._task(inputs, len(inputs.x)))
        return self if solver is self.solver else with_fields(self, solver=solver)

    @abc.abstractmethod
    def _task(self, samples: Samples, num_samples: int) -> Task:
        """What a solver needs to know, to plan for so many samples like these."""

    def _failure_message(self, status: Status, dtype: np.dtype) -> str:
        """The cause of a failure with this status, and a remedy."""
        return {
            Status.RANK_EXHAUSTED: "The samples need more landmarks than this model has room for, "
            "and it cannot go on exactly. Use solver=mk.solvers.Exact() or a larger "
            "LowRank(max_rank=...) from the start, or accept an approximation with Nystrom().",
            Status.CAPACITY_EXCEEDED: "The model is full, and under jit, vmap or grad it cannot "
            "grow. Start from learner.init(x, y, capacity=...) with room for all samples, or use "
            "solver=mk.solvers.LowRank(max_rank=...).",
            Status.INVALID_INPUT: "A sample, a weight, a hyperparameter or K(x, x) is NaN, "
            "infinite or out of its range. Check those, and the kernel's domain.",
        }.get(status, f"The fit failed with status {status.name}.")


def require_solver(solver: Solver | None, method: Method) -> Solver:
    """The solver, with `Auto()` for None, if it serves the method."""
    serving = Solver if method == "ridge" else Auto | Exact | LowRank | Nystrom
    if solver is not None and not isinstance(solver, serving):
        others = ", ConjugateGradient() or your own Solver" if method == "ridge" else ""
        raise ValueError(
            f"For {method}, solver must be mk.solvers.Auto(), Exact(), LowRank(), Nystrom()"
            f"{others}, but is {solver!r}."
        )
    return Auto() if solver is None else solver


def require_center(center: bool | None) -> bool | None:
    """A learner's `center` argument."""
    if not isinstance(center, bool | np.bool_ | None):
        raise ValueError(f"center must be True, False or None, but is {center!r}.")
    return None if center is None else bool(center)


def intercept_of(learner: KernelLearner, samples: Samples) -> Float[Data, " m"] | None:
    """The weighted mean of each output if the learner centres its targets, and otherwise None."""
    if not learner.center:
        return None
    # Summed as differences from one target, a level far from 0 costs no digits.
    xp, first, weights = namespace(samples), samples.y[0], samples.weights
    return first + xp.sum(weights[:, None] * (samples.y - first[None]), axis=0) / weights.sum()


def centered(samples: Samples, intercept: Float[Data, " m"] | None) -> Samples:
    """The samples with the intercept, if there is one, taken off their targets."""
    if intercept is None:
        return samples
    level = namespace(samples, intercept).asarray(intercept)
    return samples._replace(y=samples.y - level[None])


def quoted(value: ArrayLike) -> str:
    """A hyperparameter for a message. A traced one has no value to show."""
    return "given" if is_traced(value) else ", ".join(f"{each:g}" for each in np.ravel(value))


class Shapes(NamedTuple):
    """The shapes of one input and one target, each () or (length,)."""

    input_shape: tuple[int, ...]
    target_shape: tuple[int, ...]


def read_samples(
    x: ArrayLike, y: ArrayLike, dtype: np.dtype | None = None
) -> tuple[Samples, Shapes]:
    """The samples as rows of one dtype, with their values unchecked."""
    dtype = dtype or common_float(x, y)
    inputs, targets = as_float(x, "x", dtype), as_float(y, "y", dtype)
    rows = as_rows(inputs, "x", dtype), as_rows(targets, "y", dtype)
    if len(inputs) != len(targets):
        raise ValueError(
            f"x and y need one row for each sample, but have shapes {inputs.shape} and "
            f"{targets.shape}."
        )
    return Samples(*rows, None, len(inputs)), Shapes(inputs.shape[1:], targets.shape[1:])


def check_values(kernel: PairFunction | None, samples: Samples, given_x: ArrayLike) -> None:
    """Refuse concrete samples that are not finite, or are outside the kernel's domain."""
    require_finite(samples.x, "x")
    require_finite(samples.y, "y")
    if kernel is not None:
        require_resolved(kernel, given_x, samples.x)
        require_domain(kernel, samples.x)
        require_outputs(kernel, samples.y.shape[1])


def checked_inputs(kernel: PairFunction | None, x: ArrayLike) -> Samples:
    """Inputs without targets, as finite rows in the kernel's domain."""
    points = as_rows(x, "x")
    require_finite(points, "x")
    if kernel is not None:
        kernel.check_domain(points)
    return inputs_only(points)


def training_samples(
    kernel: PairFunction | None,
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    in_place: bool = False,
) -> tuple[Samples, Shapes]:
    """At least one sample, checked as far as it is concrete.

    Rows that are sharded over devices are gathered, unless they are to stay `in_place`. They are
    then checked like traced ones, by the fit.
    """
    if not in_place:
        x, y, weights = gathered((x, y, weights))
    elif kernel is not None and is_sharded(x):
        y = y if is_sharded(y) else as_float(y, "y")
        weights = (
            weights if weights is None or is_sharded(weights) else as_float(weights, "weights")
        )
        samples, shapes = _sharded_samples(kernel, x, y, weights, True)
        for shard in [] if is_traced(samples) else jnp.asarray(samples.x).addressable_shards:
            require_domain(kernel, np.asarray(shard.data))
            require_distinguished(kernel, np.asarray(shard.data))
        return samples, shapes
    samples, shapes = read_samples(x, y)
    if not samples.size:
        raise ValueError("x and y are empty: fitting needs at least one sample.")
    check_values(kernel, samples, x)
    if kernel is not None and getattr(x, "dtype", None) == np.float32:
        require_distinguished(kernel, samples.x)
    if weights is not None:
        samples = samples._replace(given_weights=_checked_weights(weights, samples))
    return samples, shapes


_sharded_samples = compiled(training_samples)


def _checked_weights(values: ArrayLike, samples: Samples) -> Data:
    """The weights in the samples' dtype: one for each, none negative, and not all 0."""
    weights = as_float(values, "weights", samples.x.dtype)
    if weights.shape != (samples.size,):
        raise ValueError(
            f"weights needs shape ({samples.size},), one for each sample, but has {weights.shape}."
        )
    require_finite(weights, "weights")
    if not is_traced(weights):
        if weights.min() < 0:
            row = weights.argmin()
            raise ValueError(f"weights cannot be negative, but row {row} has {weights[row]:g}.")
        if not weights.any():
            raise ValueError("The weights are all zero: at least one must be positive.")
    return weights


def require_one_for_each_output(shape: tuple[int, ...], num_outputs: int) -> None:
    """Refuse a shape of λ that does not match the targets."""
    if shape not in ((), (num_outputs,)):
        raise ValueError(
            f"regularization has shape {shape}, but y has {num_outputs} "
            "outputs. Give one number, or one for each output."
        )
