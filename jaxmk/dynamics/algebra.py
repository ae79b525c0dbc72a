"""Algebra on the small matrices that the sums give.

Concrete matrices stay in NumPy, in float64, where nothing has to compile. Traced ones take the
same formulas in JAX, with derivatives that involve the leading eigenvectors alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Complex, Float

from .._core import Data, inverse_cholesky, is_traced, matmul, namespace

Matrix = Float[Data, "r r"]


class Eigenpairs(NamedTuple):
    """A @ right = right · values and Aᵀ @ left = left · values, where leftᵀ @ right = I."""

    values: Complex[Data, " k"]
    left: Complex[Data, "r k"]
    right: Complex[Data, "r k"]


def product(first: Data, *others: Data) -> Data:
    """The product of the matrices, from the left."""
    for other in others:
        first = matmul(first, other) if is_traced(first, other) else first @ other
    return first


def as_complex(array: Data) -> Data:
    """The array in the complex dtype of its own precision."""
    return array.astype(np.result_type(array.dtype, np.complex64))


def whitening_of(gram: Matrix, dtype: np.dtype) -> Matrix:
    """A lower triangular W with W · gram · Wᵀ = I, but for what sums in `dtype` cannot resolve.

    Those directions fade to 0, so this is a cutoff that is smooth and keeps the features nested.
    Feature 0 is the constant: it stays as it is, and the others come out centred.
    """
    xp = namespace(gram)
    squares = xp.diagonal(gram)
    own, shared = (1e-10, 1e-13) if dtype == np.float64 else (1e-5, 1e-9)
    # The features' scale, unlike the constant's, depends on the kernel's units.
    shift = own * squares + shared * xp.where(squares > 0, squares[1:].sum(), squares[0] / shared)
    shift = xp.where(np.arange(len(gram)) == 0, 0, shift)
    shifted = (gram + gram.T) / 2 + xp.diag(shift)
    if xp is jnp:
        return inverse_cholesky(shifted)
    return scipy.linalg.lapack.dtrtri(np.linalg.cholesky(shifted), lower=True)[0]


def whitening_of_rows(centred: Float[Data, "m r"]) -> Matrix:
    """A W that gives the rows the covariance I, but for directions of hardly any variance."""
    xp = namespace(centred)
    rows = centred if xp is jnp else centred.astype(np.float64)
    gram = xp.pad(product(rows.T, rows) / len(rows), (1, 0))
    corner = np.arange(gram.size).reshape(gram.shape) == 0
    return whitening_of(xp.where(corner, 1, gram), np.dtype(np.float32))[1:, 1:]


def leading_subspace(matrix: Matrix, size: int) -> Float[Data, "r k"]:
    """A real basis of the leading right eigenvectors. A complex pair gives its two parts."""
    if is_traced(matrix):
        values, _, right = leading_eigenpairs(matrix, size)
    else:
        values, right = (part[..., :size] for part in _sorted_eigenpairs(matrix))
    return namespace(matrix).where(values.imag[None] < 0, right.imag, right.real)


def _sorted_eigenpairs(matrix: Matrix) -> tuple[Complex[Data, " r"], Complex[Data, "r r"]]:
    """All eigenvalues by falling modulus, and right eigenvectors whose peak is positive."""
    xp = namespace(matrix)
    values, right = map(as_complex, xp.linalg.eig(matrix))
    order = xp.lexsort((-values.imag, -xp.abs(values)))
    values, right = values[order], right[:, order]
    peaks = right[xp.abs(right).argmax(axis=0), np.arange(len(right))]
    return values, right * (as_complex(xp.abs(peaks)) / peaks)[None]


def _over_gaps(couplings: Data, gaps: Data) -> Data:
    """The coefficients of first-order perturbation theory, and 0 between equal eigenvalues."""
    is_open = jnp.abs(gaps) > 100 * jnp.finfo(gaps.dtype).eps
    return jnp.where(is_open, couplings / jnp.where(is_open, gaps, 1), 0)


def leading_eigenpairs(matrix: Matrix, size: int) -> Eigenpairs:
    """The eigenvalues of largest modulus. Of a complex pair, the one above the real axis leads.

    Each right eigenvector has length 1, and its largest entry is positive.
    """
    xp = namespace(matrix)
    fixed = jax.lax.stop_gradient(matrix) if xp is jnp else matrix
    values, right = _sorted_eigenpairs(fixed)
    # Directions that the whitening cut can make the eigenvectors of the eigenvalue 0 dependent.
    left = xp.linalg.pinv(right, rtol=10 * np.finfo(matrix.dtype).eps).T
    left = xp.where(values.imag[None] == 0, as_complex(left.real), left)
    pairs = Eigenpairs(values[:size], left[:, :size], right[:, :size])
    if xp is np:
        return pairs
    change, gaps = as_complex(matrix - fixed), values[None, :size] - values[:, None]
    couplings = product(left.T, product(change, pairs.right))
    left_couplings = product(right.T, product(change.T, pairs.left))
    tangent = matmul(right, _over_gaps(couplings, gaps))
    # This keeps the length at 1, and the largest entry real.
    along = as_complex((pairs.right.conj() * tangent).real.sum(axis=0))
    at_peak = jnp.abs(pairs.right).argmax(axis=0), np.arange(size)
    along = along + 1j * as_complex((tangent[at_peak] / pairs.right[at_peak]).imag)
    return Eigenpairs(
        pairs.values + jnp.diagonal(couplings),
        pairs.left * (1 + along[None]) + matmul(left, _over_gaps(left_couplings, gaps)),
        pairs.right * (1 - along[None]) + tangent,
    )
