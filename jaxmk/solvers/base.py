"""What a solver is. A learner asks it for plans, and then has a plan compute."""

from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Array, Float, Int

from .._core import Data, Module, Parameter, Scalar, compiled, parameter, results_are_traced
from ..kernels import Kernel
from .factor import Factor, PenalizedSolution
from .samples import Samples
from .sizes import dense_size, padded_size, round_up
from .solution import Solution
from .spaces import Buffer, Space, empty_buffer

Method: TypeAlias = Literal["ridge", "RLS", "SGD"]
Fit: TypeAlias = tuple[PenalizedSolution, Int[Array, ""]]
Points: TypeAlias = Float[np.ndarray, "n d"]

_LEAST_CAPACITY = 256


class Task(NamedTuple):
    """What a plan depends on, besides the kernel and the inputs.

    Attributes:
        regularization: The λ of the ridge fit that the learner amounts to. SGD has None.
        forgets: Whether old samples fade.
    """

    method: Method
    num_samples: int
    regularization: Parameter | None = None
    forgets: bool = False


class Solver(Module):
    """How a kernel system is represented and solved. A subclass defines `factorize`.

    That is all that `KernelRidge`, its objectives, its confidence band and studies of it need.
    """

    _methods: ClassVar[tuple[Method, ...]] = ("ridge",)
    _is_exact: ClassVar[bool] = False
    _has_closed_forms: ClassVar[bool] = True
    _allows_zero_penalty: ClassVar[bool] = False

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        """The ridge system of the samples. It is pure JAX, and is called under `jit`."""
        raise ValueError(f"{type(self).__name__} does not define factorize.")

    # Planning

    def _plans(self, kernel: Kernel, x: Float[Data, "n d"], task: Task) -> Iterator["Solver"]:
        """Solvers with every size fixed. Each is tried only if the landmarks before it miss."""
        yield self

    def _resolved(self, kernel: Kernel, x: Float[Data, "n d"], task: Task) -> "Solver":
        """A solver that needs no look at the data to do as this one would on these inputs."""
        return self

    def _shared(self, kernel: Kernel, pilot: Points, task: Task) -> "Solver":
        """The same for many data sets that resemble stretches of a long pilot path."""
        return self

    def _padded_to(self, width: int) -> "Solver":
        """With more room for the landmarks that were chosen beforehand, if any were."""
        return self

    def _on_states(self, kernel: Kernel, states: Float[Data, "s d"], task: Task) -> "Solver":
        """The same for traced inputs that take only these values."""
        return self

    def _for_search(
        self, kernel: Kernel, x: Points, task: Task, used: "Solver | None", kernel_moves: bool
    ) -> "Solver":
        """The same for a search that starts here, or `used` if a search with that can end here."""
        return used or self

    def _falls_short(self, kernel: Kernel, x: Points, task: Task) -> bool:
        """Whether the solver would miss its own tolerance at these inputs."""
        return False

    @property
    def _width(self) -> int:
        """The room for landmarks that models live on, or 0."""
        return 0

    def _tolerance(self, dtype: np.dtype) -> float:
        """The kernel error that is allowed, as a share of each sample's K(x, x)."""
        return 1e-12 if dtype == np.float64 else 1e-5

    def _working_numbers(self, task: Task) -> int:
        """About how many numbers one fit holds at once."""
        return 2**19 + 8 * task.num_samples

    # Computing

    def _fit(
        self, kernel: Kernel, samples: Samples, penalty: Float[Data, ""], may_vanish: bool
    ) -> Fit:
        """Ridge's solution and its status. The penalty may be 0 only if `may_vanish`."""
        return _solve(self, kernel, samples, penalty, may_vanish)

    def _empty_space(self, point: Float[Data, " d"], capacity: int) -> Space:
        """Where an online learner starts if it knows no sample yet."""
        return empty_buffer(point, capacity)

    def _space_for(self, kernel: Kernel, samples: Samples, task: Task) -> Space:
        """Where an online learner starts if it is to learn these samples."""
        if results_are_traced(kernel, samples):
            return empty_buffer(samples.x[0], round_up(len(samples.x), _LEAST_CAPACITY))
        size = len(samples.x)
        capacity = dense_size(size) if task.method == "RLS" else padded_size(size, _LEAST_CAPACITY)
        return empty_buffer(samples.x[0], capacity)

    def _larger_space(self, kernel: Kernel, space: Space, x: Points, task: Task) -> Space | None:
        """Where an online model goes on when it has no room for further inputs, if anywhere."""
        needed = max(int(space.rank) + len(x), 3 * space.width // 2)
        return Buffer(space.centers, space.rank).resized(padded_size(needed, _LEAST_CAPACITY))

    # Reporting

    def _in_use(self, solution: Solution) -> "Solver":
        """What `model.solver` shows."""
        return self


@compiled
def _solve(
    solver: Solver, kernel: Kernel, samples: Samples, penalty: Scalar, may_vanish: bool
) -> Fit:
    factor = solver.factorize(kernel, samples, penalty)
    if not isinstance(factor, Factor):
        raise ValueError(
            f"{type(solver).__name__}.factorize must return a mk.solvers.Factor, but returned a "
            f"{type(factor).__name__}."
        )
    return factor._solution(may_vanish)


def checked_tolerance(tolerance: float | None) -> float | None:
    """A solver's `tolerance` argument."""
    return None if tolerance is None else float(parameter(tolerance, "tolerance", above=0, below=1))
