"""Features for a computation that needs them, whichever solver made the fit."""

import math
from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from .._core import Tree, first_success, fits_in_memory, is_traced, results_are_traced
from ..kernels import Kernel
from .base import Solver
from .landmarks import FIRST_WIDTH, candidate_bases, cover, exact_basis, padded_rank
from .samples import Samples, padded, skipped_if
from .sizes import dense_size, padded_size
from .spaces import Basis, empty_basis

_MOST_LANDMARKS = 2048
_MOST_WORK = 2e11  # n · rank²
_MOST_DENSE = 20_000
_TRACED_WIDTHS = (48, 256)
_WIDEST_TRACED = 1024

InBasis: TypeAlias = Callable[[Basis, Samples], Tree]


def exact_tolerance(dtype: np.dtype) -> float:
    """The kernel error, as a share of K(x, x), up to which landmarks count as exact."""
    return Solver()._tolerance(dtype)


def in_spanning_basis(
    compute: InBasis[Tree],
    kernel: Kernel,
    samples: Samples,
    known: Basis | None = None,
    dense: Callable[[Samples], Tree] | None = None,
    allowed_error: ArrayLike = math.inf,
) -> Tree:
    """`compute(basis, samples)`, in the known basis or in one that reproduces the kernel.

    If that takes too many landmarks, or leaves a kernel error above `allowed_error`, the result is
    `dense(samples)` where that is given and practical. Otherwise `compute` must take the basis's
    error into account.
    """
    if known is not None and not is_traced(known):
        known = known.resized(min(padded_rank(int(known.rank)), known.width))
    if results_are_traced(kernel, samples, allowed_error):
        if known is not None:
            return compute(known, samples)
        return _cascade(compute, kernel, samples, dense, allowed_error)
    x, size = np.asarray(samples.x), len(samples.x)
    tolerance = exact_tolerance(x.dtype)
    if known is None and dense and size <= _MOST_DENSE and fits_in_memory(4 * size**2 * x.itemsize):
        budget = min(size // 8, _MOST_LANDMARKS)
        known = exact_basis(kernel, x, budget if budget >= FIRST_WIDTH else 0, tolerance)
        if known is None or known.error > allowed_error:
            return dense(padded(samples, dense_size(size)))
    if known is None:
        budget = min(size, _MOST_LANDMARKS, max(math.isqrt(int(_MOST_WORK / size)), 256))
        *_, known = candidate_bases(kernel, x, budget, tolerance)
    return compute(known, jax.device_put(padded(samples, padded_size(size, least=1024))))


def _cascade(
    compute: InBasis[Tree],
    kernel: Kernel,
    samples: Samples,
    dense: Callable[[Samples], Tree] | None,
    allowed_error: ArrayLike,
) -> Tree:
    """Under a trace only shapes are known, so growing widths are tried at run time."""
    size, tolerance = len(samples.x), exact_tolerance(samples.x.dtype)
    last = size if size <= _MOST_LANDMARKS else _WIDEST_TRACED

    def attempt(width: int) -> tuple[Tree, ArrayLike]:
        if dense and width == size:
            return dense(samples), False
        basis = cover(kernel, empty_basis(samples.x[0], width), samples, tolerance)
        if width == last:
            return compute(basis, samples), False
        missed = basis.misses(tolerance) | ((basis.error > allowed_error) & (last == size))
        return compute(basis, skipped_if(missed, samples)), missed

    def frugally(width: int) -> tuple[Tree, ArrayLike]:
        if width <= _TRACED_WIDTHS[0]:
            return attempt(width)
        # XLA reserves memory for a branch that never runs, so a batch takes wide ones in turns.
        wide = eqx.filter_closure_convert(lambda: jax.tree.map(jnp.asarray, attempt(width)))
        arrays, program = eqx.partition(wide, eqx.is_array)
        return sequential_vmap(lambda arrays: eqx.combine(arrays, program)())(arrays)

    return first_success([*(each for each in _TRACED_WIDTHS if 3 * each <= size), last], frugally)
