"""How well the slow functions that some blocks of time suggest predict in the others."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import (
    Data,
    add_to_diagonal,
    inverse_cholesky,
    is_traced,
    log_determinant_of,
    map_over_cores,
    namespace,
)
from .algebra import Matrix, leading_subspace, product, whitening_of
from .sums import Moments

_NUM_FOLDS = 4


def held_out_scores(
    sums: Moments, sizes: Sequence[int], num_modes: int, dtype: np.dtype
) -> Float[Data, "folds sizes"]:
    """−Σ ln(1 − s²) in each fold, for the leading features of each size. Higher is better.

    The other folds give the leading eigenfunctions f, and s are the canonical correlations of f(x)
    and f(y) in the fold. A fold is every fourth block. Singular functions would not do: rich
    features can single out the two frames of an outlying pair, which then correlate perfectly.
    """
    xp = namespace(sums)
    gram, drift, spread = (
        part.reshape(-1, _NUM_FOLDS, *part.shape[1:]).sum(axis=0)  # type: ignore[union-attr]
        for part in sums
    )
    tests = xp.stack([gram, gram + drift, gram + drift + drift.mT + spread], axis=1)
    trains = xp.stack([tests[np.arange(_NUM_FOLDS) != k].sum(axis=0) for k in range(_NUM_FOLDS)])

    def scores(fold: tuple[Data, Data]) -> Data:
        train, test = (_per_pair(part) for part in fold)
        whitening = whitening_of(train[0], dtype)
        operator = product(whitening, train[1], whitening.T)
        found = []
        for size in sizes:
            slow = leading_subspace(operator[1:size, 1:size], min(num_modes, size - 1))
            found.append(_information(test, product(whitening[1:size].T, slow), dtype))
        return xp.stack(found)

    if is_traced(sums):
        return jax.lax.map(scores, (trains, tests))
    return np.stack(map_over_cores(scores, list(zip(trains, tests, strict=True))))


def _per_pair(sums: Float[Data, "3 r r"]) -> Float[Data, "3 r r"]:
    xp, count = namespace(sums), sums[0, 0, 0]
    # A fold may be empty. It then holds the constant alone, and scores 0.
    corner = np.arange(sums[0].size).reshape(1, *sums.shape[1:]) == 0
    return xp.where(corner, 1, sums / xp.maximum(count, 1))


def _information(test: Data, functions: Data, dtype: np.dtype) -> Data:
    """ln det Cov f(y) − ln det Cov(f(y) given f(x)), which is −Σ ln(1 − s²)."""
    xp, size = namespace(test), functions.shape[1]
    means = xp.concatenate([product(test[0, 0], functions), product(test[2, 0], functions)])
    now, cross, later = (product(functions.T, part, functions) for part in test)
    joint = xp.block([[now, cross], [cross.T, later]])
    joint = joint - means[:, None] * means[None]
    # On the training folds the variances are at most 1. The floor keeps s = 1 finite.
    floor = (1e-8 if dtype == np.float64 else 1e-4) * (1 + xp.trace(joint) / size)
    parts = joint[:size, :size], joint[size:, size:], joint
    first, second, both = (_log_determinant(part, floor) for part in parts)
    return first + second - both


def _log_determinant(matrix: Matrix, floor: Data) -> Data:
    if is_traced(matrix):
        shifted = add_to_diagonal(jnp.asarray(matrix), jnp.asarray(floor))
        return log_determinant_of(inverse_cholesky(shifted))
    return np.log(np.maximum(np.linalg.eigvalsh(matrix), 0) + floor).sum()
