"""The rules by which `Auto` chooses: when landmarks are worth a try, and what to do without them.

`settings.py` applies them. The manual's page on solvers gives the same thresholds as tables.
"""

import math
from collections.abc import Iterator
from typing import Literal

from .._core import Parameter, fits_in_memory, is_traced, warn
from ..kernels import MatrixKernel
from .landmarks.spanning import FIRST_WIDTH, exact_basis, padded_rank
from .plan import Plan
from .ridge.iterative import default_residual
from .samples import count_distinct
from .spaces import Basis, exact_tolerance
from .task import Method, Task

LARGEST_RANK = 1024

_SAMPLES_PER_SHARED_LANDMARK = 4
_MOST_DENSE = 20_000
_MOST_DENSE_TRACED = 8192
_MOST_ITERATIVE = 200_000
# Under a trace: the widths to try, each with the samples from which it pays for its compilation.
_TRACED_WIDTHS = {32: 2048, 128: 4096, 384: 20_000, 1024: 2**17}


def rank_budget(task: Task) -> int:
    """The most landmarks worth trying, so that a failed try costs a tenth of the exact fit."""
    size = task.num_samples
    if task.method == "SGD":
        rank = min(size / 64, 2 * math.sqrt(size))
    else:
        # Exact forgetting factorises at every step, so landmarks pay much sooner.
        rank = (1 if task.forgetting is None else 4) * size / 14
    if rank < FIRST_WIDTH or isinstance(task.kernel, MatrixKernel):
        return 0
    return min(2 ** int(math.log2(rank)), LARGEST_RANK)


def pivoting_aim(method: Method) -> float | None:
    """The kernel error that pivoting should reach if it has room, or None for the usual one.

    RLS cannot look at its samples again, and what their features left out shows in new territory,
    at the square root of the kernel error. So it goes down to rounding.
    """
    return 2e-15 if method == "RLS" else None


def with_spare_room(basis: Basis) -> Basis:
    """The basis with room for a stream to add a few landmarks."""
    rank = int(basis.rank)
    return basis.resized(padded_rank(max(16, rank + 2, rank + rank // 16)))


def streaming_basis(task: Task, max_rank: int) -> Basis | None:
    """At most `max_rank` landmarks that reproduce the kernel, with spare room, if there are any."""
    tolerance, aim = exact_tolerance(task.dtype), pivoting_aim(task.method)
    basis = exact_basis(task.kernel, task.x, max_rank, tolerance, aim)
    return None if basis is None else with_spare_room(basis)


def safe_basis(task: Task) -> Basis | None:
    """Landmarks within the budget that reproduce the kernel and serve the task's λ, if any do."""
    basis = streaming_basis(task, rank_budget(task))
    return basis if basis is not None and is_safe(basis, task) else None


def shared_basis(task: Task) -> Basis | None:
    """Landmarks from a long pilot path for many data sets of the task's size, if they pay."""
    budget = rank_budget(task._replace(method="SGD", num_samples=len(task.x)))
    basis = exact_basis(task.kernel, task.x, budget, exact_tolerance(task.dtype))
    if basis is None or not sharing_pays(int(basis.rank), task) or not is_safe(basis, task):
        return None
    return basis.resized(max(int(basis.rank), 1))


def sharing_pays(rank: int, task: Task) -> bool:
    """Whether so many landmarks beat an exact fit, given that no data set has to look for them."""
    is_scalar = not isinstance(task.kernel, MatrixKernel)
    return is_scalar and _SAMPLES_PER_SHARED_LANDMARK * rank <= task.num_samples


def is_safe(basis: Basis, task: Task) -> bool:
    """Whether to use the basis at the task's λ. With no dense alternative it is, with a warning."""
    if task.regularization is None or task.regularization >= basis.least_regularization:
        return True
    if _dense_is_practical(task):
        return False
    warn_of_small_regularization(basis, task.num_samples, task.regularization)
    return True


def warn_of_small_regularization(basis: Basis, num_samples: int, regularization: Parameter) -> None:
    """Warn that `Auto`'s landmarks are used at a λ at which their errors show."""
    warn(
        f"With {num_samples:,} samples the model lives on landmarks, and in {basis.centers.dtype} "
        f"those are approximate below a regularization of {float(basis.least_regularization):.1g} "
        f"per sample (this one is {regularization:.1g}). Raise it, or accept that with "
        "solver=mk.solvers.LowRank(...)."
    )


def fallback(task: Task) -> Literal["dense", "iterative", "approximate"]:
    """How to fit concrete samples whose kernel no affordable landmarks reproduce."""
    if task.method == "RLS":
        return "dense" if _fits_dense(task, copies=5) else "approximate"
    if task.method == "SGD" or task.regularization == 0 or _dense_is_practical(task):
        return "dense"
    # A study plans from a pilot that may be shorter than its samples.
    unseen = task.num_samples - len(task.x)
    distinct = task._replace(num_samples=unseen + count_distinct(task.x, _MOST_ITERATIVE + 1))
    if distinct.num_samples > _MOST_ITERATIVE:
        return "approximate"
    return "dense" if _dense_is_practical(distinct) else "iterative"


def traced_plans(task: Task) -> Iterator[Plan]:
    """Landmarks of growing width and then an exact solver, to be chosen among at run time."""
    size, regularization = task.num_samples, task.regularization
    tolerance = exact_tolerance(task.dtype)
    is_zero = regularization is not None and not is_traced(regularization) and regularization == 0
    widths = [width for width, least in _TRACED_WIDTHS.items() if size >= least]
    if task.method == "SGD":
        widths = [width for width in widths if width <= rank_budget(task)]
    if not widths or is_zero or isinstance(task.kernel, MatrixKernel):
        yield Plan("dense")
    elif task.method == "RLS" and not _fits_dense(task, copies=5):
        # Nothing exact could hold so many samples, so the model lives on its landmarks.
        yield Plan("basis", 128, tolerance)
    else:
        yield from (Plan("through_basis", each, tolerance, is_conditional=True) for each in widths)
        if task.method == "ridge" and not task.is_scored and size > _MOST_DENSE_TRACED:
            # XLA reserves a plan's memory whether it runs or not, so the preconditioner is small.
            width, residual = max(min(1024, 2**25 // size), 8), default_residual(task.dtype)
            yield Plan("iterative", width, residual, max_steps=2000, is_conditional=True)
        elif not task.is_scored or _fits_dense(task, copies=8):
            yield Plan("dense", is_conditional=True)


def _fits_dense(task: Task, copies: int) -> bool:
    """Whether so many copies of the Gram matrix fit in memory."""
    return fits_in_memory(copies * task.num_samples**2 * task.dtype.itemsize)


def _dense_is_practical(task: Task) -> bool:
    """Whether a dense solve fits in memory, and is likely to beat conjugate gradients."""
    return task.num_samples < _MOST_DENSE and _fits_dense(task, copies=2)
