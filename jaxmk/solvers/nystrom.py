"""The Nyström solver: randomly pivoted landmarks, as many as the noise can see."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from .._core import Data, Scalar, Status, count, limited_count, without_gradient
from ..kernels import Kernel
from .base import MAX_RANK, Fit, Solver
from .basis_factor import BasisFactor
from .factor import Factor
from .normal_equations import NormalEquations
from .nystrom_search import NystromSolution, assess_directly, random_landmarks, search
from .samples import Samples, rows_between
from .sketch import Sketch
from .solution import Solution
from .spaces import Basis, Coordinates, Space
from .task import Method, Task


class Nystrom(Solver):
    """An approximation whose error is below the noise's: O(n · rank) kernel values for ridge.

    Landmarks come from randomly pivoted Cholesky. Their number doubles until the fits on all and
    on half of them differ by less than noise moves the exact fit. `model.solver_error` and
    `model.sampling_error` give the two. If the rank does not suffice, the status is
    `RANK_EXHAUSTED`.

    Args:
        max_rank: The most landmarks.
        rank: A fixed number of landmarks. It is needed under `jit`, `vmap` and `grad`.
        seed: Fixes the choice of the landmarks.

    Examples:
        >>> x = np.random.default_rng(0).random(5000)
        >>> y = np.sin(3 * x) + np.random.default_rng(1).normal(0, 0.1, 5000)
        >>> rough = mk.kernels.Matern32(0.5)
        >>> model = mk.KernelRidge(rough, 1e-4, solver=mk.solvers.Nystrom()).fit(x, y)
        >>> int(model.rank), bool(model.solver_error < model.sampling_error)
        (32, True)
    """

    max_rank: int = eqx.field(static=True)
    rank: int | None = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    _methods: ClassVar[tuple[Method, ...]] = ("ridge", "RLS", "SGD")

    def __init__(self, max_rank: int = 4096, rank: int | None = None, seed: int = 0) -> None:
        self.max_rank = limited_count(max_rank, "max_rank", MAX_RANK)
        self.rank = None if rank is None else limited_count(rank, "rank", MAX_RANK)
        self.seed = count(seed, "seed", at_least=0)

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        task = Task("ridge", kernel, samples, len(samples.x), penalty / samples.weights.sum())
        factor = BasisFactor.on(self._landmarks(task), kernel, samples, penalty, 1.0)
        estimates = self._assessed(task, factor.system).estimates
        basis = factor.system.space._replace(estimates=estimates)
        return replace(factor, system=replace(factor.system, space=basis))

    def _landmarks(self, task: Task) -> Basis:
        if self.rank is None:
            raise ValueError(
                "Under jit, vmap or grad, Nystrom needs a fixed rank: pass Nystrom(rank=...). An "
                "eager fit's model.rank shows what such data need."
            )
        fixed = without_gradient((task.kernel, task.samples))
        width = min(self.rank, len(task.samples.x))
        basis = random_landmarks(*fixed, width, self.seed, self._tolerance(task.dtype))
        return basis.differentiable(task.kernel)

    def _assessed(self, task: Task, system: NormalEquations) -> Basis:
        return assess_directly(*without_gradient((task, system)), self._tolerance(task.dtype))[0]

    def _plans(self, task: Task) -> Iterator[Solver]:
        yield self if task.is_traced else self._searched(task)

    def _searched(self, task: Task) -> "Searched":
        least = 1 if self.rank is None else self.rank
        return Searched(*search(task, least, self._width, self.seed, self._tolerance(task.dtype)))

    def _resolved(self, task: Task) -> Solver:
        if self.rank is not None or task.is_traced:
            return self
        # Without targets only the kernel error can be judged, which asks for too little.
        rank = self._searched(task)._width * (1 if task.samples.y.shape[1] else 2)
        return Nystrom(self.max_rank, min(rank, self.max_rank), self.seed)

    def _shared(self, task: Task) -> Solver:
        return self._resolved(
            task._replace(samples=rows_between(task.samples, 0, task.num_samples))
        )

    def _on_states(self, task: Task) -> Solver:
        rank = self.rank or min(len(task.samples.x), self.max_rank)
        return Nystrom(self.max_rank, rank, self.seed)

    def _for_search(self, task: Task, used: Solver | None, kernel_moves: bool) -> Solver:
        if used is not None and self.rank is not None:
            return used
        basis = self._searched(task).basis
        if used is not None and basis.rank <= used._width:
            return used
        rank = max(int(basis.rank), 1)
        return Sketch(basis.centers[:rank], Nystrom(self.max_rank, rank, self.seed))

    @property
    def _width(self) -> int:
        return self.rank or self.max_rank

    def _working_numbers(self, task: Task) -> int:
        return super()._working_numbers(task) + 20 * self._width**2

    def _empty_space(self, point: Float[Data, " d"], capacity: int) -> Space:
        raise ValueError(
            "Nystrom takes its landmarks from the samples, so it cannot start empty. Start from "
            "learner.fit on the first of them."
        )

    def _space_for(self, task: Task) -> Space:
        basis = self._landmarks(task)
        kernel, samples = without_gradient((task.kernel, task.samples))
        empty = NormalEquations.empty(without_gradient(basis), samples.y.shape[1])
        return basis._replace(
            estimates=self._assessed(task, empty.with_samples(kernel, samples)).estimates
        )

    def _larger_space(self, task: Task, space: Space) -> None:
        return None

    def _in_use(self, solution: Solution) -> Solver:
        return Nystrom(self.max_rank, self.rank or solution.space.width, self.seed)


class Searched(Solver):
    """The plan of a concrete Nyström fit. The search for the rank has solved ridge on the way."""

    basis: Basis
    coordinates: Coordinates

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        return BasisFactor.on(self.basis, kernel, samples, penalty, 1.0)

    @property
    def _width(self) -> int:
        return self.basis.width

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        status = Status.RANK_EXHAUSTED if self.basis.misses(1.0) else Status.OK
        if not np.isfinite(self.coordinates).all():
            status = Status.ILL_CONDITIONED
        # A copy, since JAX may share the memory of the user's array.
        kept = jax.tree.map(np.array, (task.x, task.samples.given_weights))
        return jax.device_put(
            (NystromSolution(self.basis, self.coordinates, *kept), np.int32(status))
        )

    def _space_for(self, task: Task) -> Space:
        return self.basis
