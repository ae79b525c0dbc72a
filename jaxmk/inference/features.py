"""Features for a guarantee that needs them, whichever solver made the fit."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax.typing import ArrayLike

from .._core import (
    Tree,
    first_success,
    fits_in_memory,
    is_traced,
    one_member_at_a_time,
    results_are_traced,
)
from ..kernels import Kernel
from ..solvers import (
    FIRST_WIDTH,
    Basis,
    Plan,
    Samples,
    Space,
    Task,
    basis_of,
    candidate_bases,
    dense_size,
    exact_basis,
    exact_tolerance,
    padded,
    padded_rank,
    padded_size,
    skipped_if,
)

_MOST_LANDMARKS = 2048
_MOST_WORK = 2e11  # n · rank²
_MOST_DENSE = 20_000
_TRACED_WIDTHS = (48, 256)
_WIDEST_TRACED = 1024


def in_spanning_basis(
    compute: Callable[[Basis, Samples], Tree],
    kernel: Kernel,
    samples: Samples,
    space: Space | None = None,
    dense: Callable[[Samples], Tree] | None = None,
    allowed_error: ArrayLike = math.inf,
) -> Tree:
    """`compute(basis, samples)`, in a model's space if that is a basis, or else in a new one.

    A new basis reproduces the kernel. If that takes too many landmarks, or leaves a kernel error
    above `allowed_error`, the result is `dense(samples)` where that is given and practical.
    Otherwise `compute` must take the basis's error into account.
    """
    known = space if isinstance(space, Basis) else None
    if known is not None and not is_traced(known):
        known = known.resized(min(padded_rank(int(known.rank)), known.width))
    size, tolerance = len(samples.x), exact_tolerance(samples.x.dtype)

    def attempt(plan: Plan) -> tuple[Tree, ArrayLike]:
        if dense and plan.width == size:
            return dense(samples), False
        basis = basis_of(plan, Task("ridge", kernel, samples, size, is_traced=True))
        if plan.route == "basis":
            return compute(basis, samples), False
        missed = basis.misses(tolerance) | (
            (basis.error > allowed_error) & (size <= _MOST_LANDMARKS)
        )
        return compute(basis, skipped_if(missed, samples)), missed

    def frugally(plan: Plan) -> tuple[Tree, ArrayLike]:
        is_narrow = plan.width <= _TRACED_WIDTHS[0]
        return attempt(plan) if is_narrow else one_member_at_a_time(lambda: attempt(plan))

    if results_are_traced(kernel, samples, allowed_error):
        if known is not None:
            return compute(known, samples)
        tries = [
            Plan("through_basis", each, tolerance) for each in _TRACED_WIDTHS if 3 * each <= size
        ]
        last = Plan("basis", size if size <= _MOST_LANDMARKS else _WIDEST_TRACED, tolerance)
        return first_success([*tries, last], frugally)
    x = np.asarray(samples.x)
    if known is None and dense and size <= _MOST_DENSE and fits_in_memory(4 * size**2 * x.itemsize):
        budget = min(size // 8, _MOST_LANDMARKS)
        known = exact_basis(kernel, x, budget if budget >= FIRST_WIDTH else 0, tolerance)
        if known is None or known.error > allowed_error:
            return dense(padded(samples, dense_size(size)))
    if known is None:
        budget = min(size, _MOST_LANDMARKS, max(math.isqrt(int(_MOST_WORK / size)), 256))
        *_, known = candidate_bases(kernel, x, budget, tolerance)
    return compute(known, on_device(samples))


def on_device(samples: Samples) -> Samples:
    """Concrete samples in one of a few lengths, so that a new one seldom means a compilation."""
    return jax.device_put(padded(samples, padded_size(len(samples.x), least=1024)))
