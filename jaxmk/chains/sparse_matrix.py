"""A sparse transition matrix as a pytree, so that a chain on it can enter compiled code."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from .._core import Data, default_float, is_traced
from . import graphs

MOST_STATES_MADE_DENSE = 1000


class SparseMatrix(eqx.Module):
    """Compressed sparse rows, in SciPy's terms, without stored zeros.

    Attributes:
        longest_row: The most transitions out of one state.
    """

    data: Float[Data, " k"]
    indices: Int[Data, " k"]
    indptr: Int[Data, " N+1"]
    longest_row: int = eqx.field(static=True)

    @classmethod
    def from_graph(cls, graph: graphs.Graph) -> "SparseMatrix":
        return cls(graph.data, graph.indices, graph.indptr, int(np.diff(graph.indptr).max()))

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.indptr) - 1,) * 2

    @property
    def dtype(self) -> np.dtype:
        """That of results. Concrete probabilities are kept in float64 in any case."""
        return default_float()

    def is_well_formed(self) -> bool:
        """Whether every index is in range, which SciPy takes on trust. Eager."""
        starts, lengths = np.asarray(self.indptr), np.diff(self.indptr)
        return bool(
            self.data.shape == self.indices.shape == (starts[-1] - starts[0],) == (starts[-1],)
            and 0 < lengths.min() <= lengths.max() == self.longest_row
            and self.indices.max() < self.shape[0]
        )

    def tocsr(self) -> sparse.csr_array:
        """The matrix as SciPy has it. Eager."""
        if is_traced(self):
            raise ValueError(
                "A large sparse chain is analysed with SciPy, which needs concrete values. Do "
                "this outside jit, vmap and grad, or close over the chain."
            )
        parts = tuple(map(np.asarray, (self.data, self.indices, self.indptr)))
        return sparse.csr_array(parts, self.shape)

    def rows(self) -> Int[Array, " k"]:
        """The row of each entry."""
        starts = jnp.zeros(len(self.data), jnp.int32).at[self.indptr[1:-1]].set(1)
        return jnp.cumsum(starts, dtype=jnp.int32)

    def dense(self) -> Float[Array, "N N"]:
        """The whole matrix, if it is small."""
        size = self.shape[0]
        if size > MOST_STATES_MADE_DENSE:
            raise ValueError(
                f"This needs a dense matrix, but the chain is sparse and has {size:,} states, past "
                f"the {MOST_STATES_MADE_DENSE:,} that are made dense unasked. eigenvalues() and "
                f"spectral_gap() say how fast it mixes. Or give FiniteChain matrix.toarray(), of "
                f"{8 * size**2 / 1e9:,.2g} GB."
            )
        return jnp.zeros(self.shape, self.dtype).at[self.rows(), self.indices].set(self.data)


@jax.jit
def row_moments(matrix: SparseMatrix, values: Float[Array, "N d"]) -> tuple[Array, Array, Array]:
    """The mean, the variance and the range of the next state's values, from each state."""
    rows, size, following = matrix.rows(), len(values), values[matrix.indices]
    shares = matrix.data.astype(values.dtype)[:, None]
    means = jax.ops.segment_sum(shares * following, rows, size)
    variances = jax.ops.segment_sum(shares * (following - means[rows]) ** 2, rows, size)
    highest, lowest = (f(following, rows, size) for f in (jax.ops.segment_max, jax.ops.segment_min))
    return means, variances, highest - lowest
