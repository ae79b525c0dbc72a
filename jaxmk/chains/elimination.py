"""The elimination of Grassmann, Taksar and Heyman on a concrete dense matrix, in blocks.

Each pivot is the sum of its row's other entries. So nothing is ever subtracted, and transitions
far below the rounding error of the diagonal still count.
"""

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from .graphs import Vector

Square = Float[np.ndarray, "n n"]

_PANEL = 8
_LEAST_PIVOT = 1e-305


def _factorize(rows: Float[np.ndarray, "k n"]) -> None:
    """Overwrite minus the rates with LU, where U has a unit diagonal. The diagonal is not read."""
    if len(rows) <= _PANEL:
        for k, row in enumerate(rows):
            row[k] = max(-row[k + 1 :].sum(), _LEAST_PIVOT)
            row[k + 1 :] /= row[k]
            rows[k + 1 :, k + 1 :] -= rows[k + 1 :, k, None] * row[k + 1 :]
        return
    half = len(rows) // 2
    top, bottom = rows[:half], rows[half:]
    _factorize(top)
    bottom[:, :half] = solve_triangular(
        top[:, :half].T, bottom[:, :half].T, lower=True, unit_diagonal=True, check_finite=False
    ).T
    bottom[:, half:] -= bottom[:, :half] @ top[:, half:]
    _factorize(bottom[:, half:])


def dense_law(matrix: Square) -> Vector:
    """The stationary law of an irreducible matrix."""
    factors = -np.asarray(matrix, np.float64)
    _factorize(factors)
    entries, law = np.ascontiguousarray(factors.T), np.zeros(len(factors))
    law[-1] = 1
    for k in reversed(range(len(law) - 1)):
        inflow, outflow = abs(entries[k, k + 1 :] @ law[k + 1 :]), entries[k, k]
        # Normalising at each state keeps a long run of large ratios from overflowing.
        law[k + 1 :] *= outflow / (inflow + outflow)
        law[k] = inflow / (inflow + outflow)
    return law / law.sum()


def dense_totals(rates: Square, leaks: Vector, gains: Vector) -> Vector:
    """The u with leaks_i u_i + Σ_j rates_ij (u_i − u_j) = gains_i; not finite if it overflows."""
    factors = -np.column_stack([rates, leaks])
    _factorize(factors)
    square = factors[:, :-1]
    if square.diagonal().min() <= _LEAST_PIVOT:
        return np.full(len(leaks), np.inf)
    halfway = solve_triangular(square, gains, lower=True, check_finite=False)
    return solve_triangular(square, halfway, unit_diagonal=True, check_finite=False)
