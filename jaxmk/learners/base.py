"""What learners have in common."""

import abc
from typing import Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int

from .._core import Module, Status, as_rows, is_traced, require_finite, with_fields
from ..kernels import Kernel
from ..solvers import Auto, Method, Samples, Solver, Task, inputs_only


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

    def resolve_solver(self, x: ArrayLike) -> Self:
        points = as_rows(x, "x")
        require_finite(points, "x")
        self.kernel.check_domain(points)
        solver = self.solver._resolved(self._task(inputs_only(points), len(points)))
        return self if solver is self.solver else with_fields(self, solver=solver)

    @abc.abstractmethod
    def _task(self, samples: Samples, num_samples: int) -> Task:
        """What a solver needs to know, to plan for so many samples like these."""

    def _explain(self, status: Status, dtype: np.dtype) -> str:
        """The cause of a failure, and a remedy."""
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
    if solver is None:
        return Auto()
    if method not in getattr(solver, "_methods", ()) or isinstance(solver, type):
        others = ", ConjugateGradient() or your own Solver" if method == "ridge" else ""
        raise ValueError(
            f"For {method}, solver must be mk.solvers.Auto(), Exact(), LowRank(), Nystrom()"
            f"{others}, but is {solver!r}."
        )
    return solver


def quoted(value: ArrayLike) -> str:
    """A hyperparameter for a message. A traced one has no value to show."""
    return "given" if is_traced(value) else ", ".join(f"{each:g}" for each in np.ravel(value))
