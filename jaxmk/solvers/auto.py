"""The planner: the one place that chooses among the solvers."""

import math
import warnings
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from .._core import Data, Scalar, fits_in_memory, results_are_traced
from ..kernels import Kernel, MatrixKernel
from .base import Method, Points, Solver, Task
from .conjugate_gradient import ConjugateGradient
from .exact import Exact
from .factor import Factor
from .landmarks import FIRST_WIDTH, candidate_bases, exact_basis, padded_rank
from .low_rank import LowRank, OnLandmarks
from .samples import Samples
from .solution import Solution
from .spaces import Basis, Buffer, Space

_LARGEST_RANK = 1024
_MOST_DENSE = 20_000
_MOST_ITERATIVE = 200_000
_MOST_QUICK_SGD = 300_000
_SAMPLES_PER_SHARED_LANDMARK = 4


class Auto(Solver):
    """Low rank where that reproduces the exact predictions, and otherwise exact.

    The choice needs concrete data: under `jit`, `vmap` or `grad` it is `Exact`. Ridge problems
    that are too large for a dense solve go to `ConjugateGradient`. `model.solver` is the choice.

    Examples:
        >>> x = np.linspace(0, 1, 5000)
        >>> model = mk.KernelRidge(mk.kernels.Gaussian(0.5)).fit(x, np.sin(x))
        >>> type(model.solver).__name__
        'LowRank'
    """

    _methods: ClassVar[tuple[Method, ...]] = ("ridge", "RLS", "SGD")
    _is_exact: ClassVar[bool] = True
    _allows_zero_penalty: ClassVar[bool] = True

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        return Exact().factorize(kernel, samples, penalty)

    def _plans(self, kernel: Kernel, x: Float[Data, "n d"], task: Task) -> Iterator[Solver]:
        if results_are_traced(kernel, x, task):
            yield Exact()
            return
        x, tolerance = np.asarray(x), self._tolerance(x.dtype)
        budget = _rank_budget(kernel, task)
        for basis in candidate_bases(kernel, x, budget, tolerance) if budget else ():
            if basis.misses(tolerance) or not _is_safe(basis, task):
                break
            yield OnLandmarks(basis if task.method == "ridge" else _with_headroom(basis))
        yield _without_landmarks(x, task)

    def _resolved(self, kernel: Kernel, x: Float[Data, "n d"], task: Task) -> Solver:
        if results_are_traced(kernel, x, task):
            return Exact()
        basis = self._safe_basis(kernel, np.asarray(x), task)
        return _without_landmarks(np.asarray(x), task) if basis is None else LowRank(basis.width)

    def _shared(self, kernel: Kernel, pilot: Points, task: Task) -> Solver:
        # Shared landmarks spare each data set its own search, so they pay much sooner.
        budget = _rank_budget(kernel, Task("SGD", len(pilot)))
        basis = exact_basis(kernel, pilot, budget, self._tolerance(pilot.dtype))
        pays = basis is not None and _SAMPLES_PER_SHARED_LANDMARK * basis.rank <= task.num_samples
        if basis is not None and pays and _is_safe(basis, task):
            return OnLandmarks(basis.resized(max(int(basis.rank), 1)))
        return self._resolved(kernel, pilot[np.arange(task.num_samples) % len(pilot)], task)

    def _on_states(self, kernel: Kernel, states: Float[Data, "s d"], task: Task) -> Solver:
        pays = _SAMPLES_PER_SHARED_LANDMARK * len(states) <= task.num_samples
        return LowRank(len(states)) if pays and isinstance(kernel, Kernel) else self

    def _for_search(
        self, kernel: Kernel, x: Points, task: Task, used: Solver | None, kernel_moves: bool
    ) -> Solver:
        if used is not None and not used._width:
            return used
        needed = self._resolved(kernel, x, task)
        if used is not None and 0 < needed._width <= used._width:
            return used
        # A shorter lengthscale needs more landmarks.
        return LowRank(2 * needed._width) if needed._width and kernel_moves else needed

    def _larger_space(self, kernel: Kernel, space: Space, x: Points, task: Task) -> Space | None:
        inputs = np.concatenate([np.asarray(space.centers)[: int(space.rank)], x])
        if isinstance(space, Basis) and task.method == "RLS":
            # The samples are gone, so there is no exact model to go back to.
            basis = exact_basis(kernel, inputs, _LARGEST_RANK, self._tolerance(x.dtype))
            return None if basis is None else _with_headroom(basis)
        if isinstance(space, Buffer):
            task = task._replace(num_samples=len(inputs))
        return self._safe_basis(kernel, inputs, task) or super()._larger_space(
            kernel, space, x, task
        )

    def _in_use(self, solution: Solution) -> Solver:
        if isinstance(solution.space, Basis):
            return LowRank(solution.space.width)
        return Exact() if solution.iterations is None else ConjugateGradient()

    def _safe_basis(self, kernel: Kernel, x: Points, task: Task) -> Basis | None:
        basis = exact_basis(kernel, x, _rank_budget(kernel, task), self._tolerance(x.dtype))
        return _with_headroom(basis) if basis is not None and _is_safe(basis, task) else None


def _rank_budget(kernel: Kernel, task: Task) -> int:
    """The most landmarks worth trying, so that a failed try costs a tenth of the exact fit."""
    size = task.num_samples
    if task.method == "SGD":
        rank = min(size / 64, 2 * math.sqrt(size))
    else:
        # Exact forgetting factorises at every step, so landmarks pay much sooner.
        rank = (4 if task.forgets else 1) * size / 14
    if rank < FIRST_WIDTH or isinstance(kernel, MatrixKernel):
        return 0
    return min(2 ** int(math.log2(rank)), _LARGEST_RANK)


def _with_headroom(basis: Basis) -> Basis:
    """The basis with room for a stream to add a few landmarks."""
    rank = int(basis.rank)
    return basis.resized(padded_rank(max(16, rank + 2, rank + rank // 16)))


def _dense_is_practical(num_samples: int, dtype: np.dtype) -> bool:
    """Whether a dense solve fits in memory, and is likely to beat conjugate gradients."""
    return num_samples < _MOST_DENSE and fits_in_memory(2 * num_samples**2 * dtype.itemsize)


def _is_safe(basis: Basis, task: Task) -> bool:
    """Whether to use the basis, given that kernel errors grow by 1 / regularization.

    Where there is no dense alternative the answer is yes, with a warning.
    """
    dtype = basis.centers.dtype
    least = (1e-8 if dtype == np.float64 else 1e-6) * float(basis.scale)
    if task.regularization is None or task.regularization >= 0.99 * least:
        return True
    if _dense_is_practical(task.num_samples, dtype):
        return False
    warnings.warn(
        f"{task.num_samples:,} samples are too many for a dense solve, and in {dtype} the low-rank "
        f"solver is approximate below a regularization of {least:.1g} per sample (this one is "
        f"{task.regularization:.1g}). Raise it, or accept that with "
        "solver=mk.solvers.LowRank(...).",
        stacklevel=2,
    )
    return True


def _without_landmarks(x: Points, task: Task) -> Solver:
    size = len(x)
    if task.method == "SGD" and size > _MOST_QUICK_SGD:
        warnings.warn(
            f"Landmarks do not reproduce this kernel on {size:,} samples, so SGD runs "
            "exactly, which is slow at this size. solver=mk.solvers.LowRank(max_rank=...) is a "
            "fast approximation.",
            stacklevel=2,
        )
    if task.method != "ridge" or task.regularization == 0 or _dense_is_practical(size, x.dtype):
        return Exact()
    size = len(np.unique(x, axis=0))
    if size > _MOST_ITERATIVE:
        raise ValueError(
            f"{_LARGEST_RANK:,} landmarks do not reproduce this kernel on "
            f"{size:,} samples, and an exact solve could take hours. Accept an approximation "
            "with solver=mk.solvers.LowRank(max_rank=...), or ask for ConjugateGradient()."
        )
    return Exact() if _dense_is_practical(size, x.dtype) else ConjugateGradient()
