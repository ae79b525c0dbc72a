"""The planner: the one place that chooses among the solvers."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from .._core import Parameter, Scalar, fits_in_memory, is_traced, warn
from ..kernels import Kernel, MatrixKernel
from .base import Solver
from .cascade import DenseFallback, IterativeFallback, ThroughLandmarks, least_regularization
from .conjugate_gradient import ConjugateGradient
from .exact import Exact
from .factor import Factor
from .landmarks import FIRST_WIDTH, candidate_bases, exact_basis, padded_rank
from .low_rank import LowRank, OnLandmarks
from .nystrom import Nystrom
from .samples import Samples, count_distinct, inputs_only, rows_between
from .solution import Solution
from .spaces import Basis, Buffer, Space
from .task import Method, Task

_LARGEST_RANK = 1024
_MOST_DENSE = 20_000
_MOST_DENSE_FALLBACK = 8192
_MOST_ITERATIVE = 200_000
_SAMPLES_PER_SHARED_LANDMARK = 4
# Under a trace: the widths to try, each with the samples from which it pays for its compilation.
_TRACED_WIDTHS = {32: 2048, 128: 4096, 384: 20_000, 1024: 2**17}


class Auto(Solver):
    """Low rank where that reproduces the exact predictions, and otherwise exact.

    Ridge problems that are too large for a dense solve go to `ConjugateGradient`. Those that are
    too large for any exact solver go to `Nystrom`, with a warning. `model.solver` is the choice.

    Under `jit`, `vmap` or `grad` the choice is made at run time and is always exact. The model
    then has a coefficient for each sample, and its solver is `Exact()` whichever way it was found.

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

    def _plans(self, task: Task) -> Iterator[Solver]:
        if task.is_traced:
            yield from _traced_plans(task)
            return
        tolerance, aim = self._tolerance(task.dtype), self._aim(task.method)
        budget = _rank_budget(task)
        for basis in candidate_bases(task.kernel, task.x, budget, tolerance, aim) if budget else ():
            if basis.misses(tolerance) or not _is_safe(basis, task):
                break
            yield OnLandmarks(basis if task.method == "ridge" else _with_headroom(basis))
        solver = _without_exact_landmarks(task)
        # A model gives its own warning, with its errors. A score has no other.
        if task.is_scored and not solver._is_exact:
            _warn_of_approximation(task)
        yield from solver._plans(task)

    def _resolved(self, task: Task) -> Solver:
        if task.is_traced:
            return Exact()
        if (basis := self._safe_basis(task)) is not None:
            return LowRank(basis.width)
        solver = _without_exact_landmarks(task)
        if not solver._is_exact:
            _warn_of_approximation(task)
        elif task.method == "SGD":
            Exact()._warn_if_slow(task)
        return solver._resolved(task)

    def _shared(self, task: Task) -> Solver:
        # Shared landmarks spare each data set its own search, so they pay much sooner.
        budget = _rank_budget(task._replace(method="SGD", num_samples=len(task.x)))
        basis = exact_basis(task.kernel, task.x, budget, self._tolerance(task.dtype))
        pays = basis is not None and _SAMPLES_PER_SHARED_LANDMARK * basis.rank <= task.num_samples
        if basis is not None and pays and _is_safe(basis, task):
            return OnLandmarks(basis.resized(max(int(basis.rank), 1)))
        return self._resolved(
            task._replace(samples=rows_between(task.samples, 0, task.num_samples))
        )

    def _on_states(self, task: Task) -> Solver:
        num_states = len(task.samples.x)
        pays = _SAMPLES_PER_SHARED_LANDMARK * num_states <= task.num_samples
        return LowRank(num_states) if pays and isinstance(task.kernel, Kernel) else self

    def _for_search(self, task: Task, used: Solver | None, kernel_moves: bool) -> Solver:
        if used is not None and used._is_exact:
            return used
        needed = self._resolved(task)
        if isinstance(needed, Nystrom):
            return Nystrom()._for_search(task, used, kernel_moves)
        if isinstance(used, LowRank) and 0 < needed._width <= used._width:
            return used
        # A shorter lengthscale needs more landmarks.
        return LowRank(2 * needed._width) if needed._width and kernel_moves else needed

    def _larger_space(self, task: Task, space: Space) -> Space | None:
        if space.estimates is not None:
            return None
        inputs = np.concatenate([np.asarray(space.centers)[: int(space.rank)], task.x])
        if isinstance(space, Basis) and task.method == "RLS":
            # The samples are gone, so there is no exact model to go back to.
            basis = exact_basis(
                task.kernel, inputs, _LARGEST_RANK, self._tolerance(task.dtype), self._aim("RLS")
            )
            return None if basis is None else _with_headroom(basis)
        size = len(inputs) if isinstance(space, Buffer) else task.num_samples
        found = self._safe_basis(task._replace(samples=inputs_only(inputs), num_samples=size))
        return found or super()._larger_space(task, space)

    def _aim(self, method: Method) -> float | None:
        # RLS cannot look at its samples again, and what their features left out shows in new
        # territory, at the square root of the kernel error. So it goes down to rounding.
        return 2e-15 if method == "RLS" else None

    def _in_use(self, solution: Solution) -> Solver:
        if solution.space.estimates is not None:
            return Nystrom()._in_use(solution)
        if isinstance(solution.space, Basis):
            return LowRank(solution.space.width)
        return Exact() if solution.iterations is None else ConjugateGradient()

    def _safe_basis(self, task: Task) -> Basis | None:
        basis = exact_basis(
            task.kernel,
            task.x,
            _rank_budget(task),
            self._tolerance(task.dtype),
            self._aim(task.method),
        )
        return _with_headroom(basis) if basis is not None and _is_safe(basis, task) else None


def _traced_plans(task: Task) -> Iterator[Solver]:
    size, regularization = task.num_samples, task.regularization
    is_zero = regularization is not None and not is_traced(regularization) and regularization == 0
    widths = [width for width, least in _TRACED_WIDTHS.items() if size >= least]
    if task.method == "SGD":
        widths = [width for width in widths if width <= _rank_budget(task)]
    if not widths or is_zero or isinstance(task.kernel, MatrixKernel):
        yield Exact()
    elif task.method == "RLS" and not _fits_dense(task, copies=5):
        # Nothing exact could hold so many samples, so the model lives on its landmarks.
        yield LowRank(128)
    else:
        yield from (ThroughLandmarks(width, regularization) for width in widths)
        if task.method == "ridge" and not task.is_scored and size > _MOST_DENSE_FALLBACK:
            yield IterativeFallback(size)
        elif not task.is_scored or _fits_dense(task, copies=8):
            yield DenseFallback()


def _rank_budget(task: Task) -> int:
    """The most landmarks worth trying, so that a failed try costs a tenth of the exact fit."""
    size = task.num_samples
    if task.method == "SGD":
        rank = min(size / 64, 2 * math.sqrt(size))
    else:
        # Exact forgetting factorises at every step, so landmarks pay much sooner.
        rank = (1 if task.forgetting is None else 4) * size / 14
    if rank < FIRST_WIDTH or isinstance(task.kernel, MatrixKernel):
        return 0
    return min(2 ** int(math.log2(rank)), _LARGEST_RANK)


def _with_headroom(basis: Basis) -> Basis:
    """The basis with room for a stream to add a few landmarks."""
    rank = int(basis.rank)
    return basis.resized(padded_rank(max(16, rank + 2, rank + rank // 16)))


def _fits_dense(task: Task, copies: int) -> bool:
    return fits_in_memory(copies * task.num_samples**2 * task.dtype.itemsize)


def _dense_is_practical(task: Task) -> bool:
    """Whether a dense solve fits in memory, and is likely to beat conjugate gradients."""
    return task.num_samples < _MOST_DENSE and _fits_dense(task, copies=2)


def _is_safe(basis: Basis, task: Task) -> bool:
    """Whether to use the basis at the task's λ. With no dense alternative it is, with a warning."""
    if task.regularization is None or task.regularization >= least_regularization(basis):
        return True
    if _dense_is_practical(task):
        return False
    warn_of_small_regularization(basis, task.num_samples, task.regularization)
    return True


def warn_of_small_regularization(
    basis: Basis, num_samples: int, regularization: Parameter | float
) -> None:
    """Say that `Auto`'s landmarks are used where their errors show."""
    warn(
        f"With {num_samples:,} samples the model lives on landmarks, and in {basis.centers.dtype} "
        f"those are approximate below a regularization of {float(least_regularization(basis)):.1g} "
        f"per sample (this one is {regularization:.1g}). Raise it, or accept that with "
        "solver=mk.solvers.LowRank(...)."
    )


def _warn_of_approximation(task: Task) -> None:
    warn(
        f"No exact solver is practical on these {task.num_samples:,} samples, so Auto stands for "
        "mk.solvers.Nystrom(), an approximation."
    )


def _without_exact_landmarks(task: Task) -> Solver:
    if task.method == "RLS":
        return Exact() if _fits_dense(task, copies=5) else Nystrom()
    if task.method == "SGD" or task.regularization == 0 or _dense_is_practical(task):
        return Exact()
    # A study plans from a pilot that may be shorter than its samples.
    unseen = task.num_samples - len(task.x)
    distinct = task._replace(num_samples=unseen + count_distinct(task.x, _MOST_ITERATIVE + 1))
    if distinct.num_samples > _MOST_ITERATIVE:
        return Nystrom()
    return Exact() if _dense_is_practical(distinct) else ConjugateGradient()
