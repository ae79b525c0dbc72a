"""What a solver is. A learner asks it for plans, and then has a plan compute."""

from collections.abc import Iterator
from typing import ClassVar, TypeAlias

import numpy as np
from jaxtyping import Array, Float, Int

from .._core import Data, Module, Scalar, compiled, parameter
from ..kernels import Kernel
from .factor import Factor, PenalizedSolution
from .samples import Samples
from .sizes import dense_size, padded_size, round_up
from .solution import Solution
from .spaces import Basis, Buffer, Space, empty_buffer
from .task import Method, Task

Fit: TypeAlias = tuple[PenalizedSolution, Int[Array, ""]]

MAX_RANK = 10**5
_LEAST_CAPACITY = 256


class Solver(Module):
    """How a kernel system is represented and solved. A subclass defines `factorize`.

    That is all that `KernelRidge`, its objectives, its confidence band and studies of it need.
    """

    _methods: ClassVar[tuple[Method, ...]] = ("ridge",)
    _is_exact: ClassVar[bool] = False
    _has_closed_forms: ClassVar[bool] = True
    _allows_zero_penalty: ClassVar[bool] = False
    _is_chosen_at_run_time: ClassVar[bool] = False

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        """The ridge system of the samples. It is pure JAX, and is called under `jit`."""
        raise ValueError(f"{type(self).__name__} does not define factorize.")

    # Planning

    def _plans(self, task: Task) -> Iterator["Solver"]:
        """Solvers with every size fixed. Each is tried only if the landmarks before it miss."""
        yield self

    def _resolved(self, task: Task) -> "Solver":
        """A solver that needs no look at the data to do as this one would on them."""
        return self

    def _shared(self, task: Task) -> "Solver":
        """The same for many data sets, which resemble stretches of the task's long pilot path."""
        return self

    def _padded_to(self, width: int) -> "Solver":
        """With more room for the landmarks that were chosen beforehand, if any were."""
        return self

    def _on_states(self, task: Task) -> "Solver":
        """The same for traced inputs that take only the values of the task's."""
        return self

    def _for_search(self, task: Task, used: "Solver | None", kernel_moves: bool) -> "Solver":
        """The same for a search that starts here, or `used` if a search with that can end here."""
        return used or self

    def _sketch(self, task: Task) -> "Solver | None":
        """A much cheaper solver on which a search can get close, if there is one."""
        return None

    def _falls_short(self, task: Task) -> bool:
        """Whether the solver would miss its own tolerance."""
        return False

    @property
    def _width(self) -> int:
        """The room for landmarks that models live on, or 0."""
        return 0

    def _tolerance(self, dtype: np.dtype) -> float:
        """The kernel error that is allowed, as a share of each sample's K(x, x)."""
        return 1e-12 if dtype == np.float64 else 1e-5

    def _aim(self, method: Method) -> float | None:
        """The kernel error that pivoting should reach if it has room, where that is unusual."""
        return None

    def _working_numbers(self, task: Task) -> int:
        """About how many numbers one fit holds at once."""
        return 2**19 + 8 * task.num_samples + 8 * self._width**2

    # Computing

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        """Ridge's solution and its status. The penalty may be 0 only if `may_vanish`."""
        return _solve(self, task.kernel, task.samples, penalty, may_vanish)

    def _empty_space(self, point: Float[Data, " d"], capacity: int) -> Space:
        """Where an online learner starts if it knows no sample yet."""
        return empty_buffer(point, capacity)

    def _space_for(self, task: Task) -> Space:
        """Where an online learner starts if it is to learn the task's samples."""
        size = task.num_samples
        if task.is_traced:
            capacity = round_up(size, _LEAST_CAPACITY)
        else:
            capacity = (
                dense_size(size) if task.method == "RLS" else padded_size(size, _LEAST_CAPACITY)
            )
        return empty_buffer(task.samples.x[0], capacity)

    def _shortcut(self, task: Task) -> Basis | None:
        """Landmarks through which an online learner can fill its buffer, unless they miss."""
        return None

    def _larger_space(self, task: Task, space: Space) -> Space | None:
        """Where an online model goes on when it has no room for the task's samples, if anywhere."""
        needed = max(int(space.rank) + len(task.x), 3 * space.width // 2)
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
