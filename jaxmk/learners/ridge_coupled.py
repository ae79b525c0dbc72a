"""Ridge with a matrix-valued kernel, or with a λ for each output, as one scalar problem.

Each output of each sample becomes a sample of its own, at the input (x, index of the output). So
every solver applies, at the cost of a problem that is m times as large.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import Data, namespace
from .._core.storable import with_fields
from ..kernels.matrix_valued import EntryKernel, MatrixKernel, Separable
from ..solvers.basis import Basis
from ..solvers.batches import Batch
from ..solvers.choices import Solver
from ..solvers.expansion import Expansion
from .base import Model
from .samples import Shapes


def by_entry(x: Float[Data, "n d"], num_outputs: int) -> Float[Data, "n*m d+1"]:
    """Each input once for each output, with the output's index appended."""
    xp = namespace(x)
    indices = np.tile(np.arange(num_outputs, dtype=x.dtype), len(x))[:, None]
    return xp.concatenate([xp.repeat(x, num_outputs, axis=0), indices], axis=1)


def scalar_ridge(ridge: Any, num_outputs: int) -> tuple[Any, Float[Data, " m"]]:
    """The equivalent scalar learner, and the weight that it gives to each output."""
    kernel, regularization = ridge.kernel, ridge.regularization
    if not isinstance(kernel, MatrixKernel):
        kernel = Separable(kernel, np.eye(num_outputs))
    if jnp.ndim(regularization):
        pooled = 1 / (1 / regularization).sum()
        shares = pooled / regularization
    else:
        pooled, shares = regularization / num_outputs, np.ones(num_outputs)
    return with_fields(ridge, kernel=EntryKernel(kernel), regularization=pooled), shares


def fit_coupled(ridge: Any, batch: Batch, shapes: Shapes, throw: bool) -> "CoupledRidgeModel":
    """Solve (G + n Λ) c = y, where G has an m × m block for each pair of samples."""
    num_rows, num_outputs = batch.y.shape
    learner, shares = scalar_ridge(ridge, num_outputs)
    xp, dtype = namespace(batch, shares), batch.x.dtype
    weights = xp.tile(xp.asarray(shares, dtype), num_rows)
    if batch.weights is not None:
        weights = weights * xp.repeat(batch.weights, num_outputs)
    inner = learner.fit(
        by_entry(batch.x, num_outputs), batch.y.ravel(), weights=weights, throw=throw
    )
    # The kernel is kept once, on the outer learner, where `load` looks for a user's function.
    state = with_fields(inner, learner=None)
    return CoupledRidgeModel(
        ridge, state, inner.status, jax.device_put(np.asarray(num_rows)), *shapes, dtype.name
    )


class CoupledRidgeModel(Model):
    """The result of `KernelRidge.fit` with a matrix-valued kernel or a λ for each output."""

    @property
    def expansion(self) -> Expansion:
        """The function as Σ K(·, x_i) c_i."""
        inner = self._inner.expansion
        outputs = inner.centers[:, -1].astype(jnp.int32)
        masks = jax.nn.one_hot(outputs, self._num_outputs, dtype=inner.centers.dtype)
        coefficients = (masks * inner.coefficients[:, None]).reshape(-1, *self.target_shape)
        return Expansion(self.kernel, inner.centers[:, :-1], coefficients, inner.size)

    def rkhs_norm(self) -> Float[Array, ""]:
        """‖f‖_K."""
        return self._inner.rkhs_norm()

    @property
    def solver(self) -> Solver:
        """The solver in use, which is never `Auto`."""
        return self._inner.solver

    @property
    def rank(self) -> Array:
        """The number of landmarks or centres, each of which serves one output."""
        return self._state.rank

    @property
    def _basis(self) -> Basis | None:
        return self._state._basis

    @property
    def _centers(self) -> Float[Array, "n d"]:
        return self._state._centers[..., :-1]

    @property
    def _num_outputs(self) -> int:
        return int(np.prod(self.target_shape))

    @property
    def _inner(self) -> Model:
        return with_fields(self._state, learner=scalar_ridge(self.learner, self._num_outputs)[0])

    def _predict_checked(self, points: Float[Data, "q d"]) -> Float[Array, "q *m"]:
        values = self._inner._predict_checked(by_entry(points, self._num_outputs))
        flat = namespace(values).asarray(values)
        return jax.device_put(flat.reshape(len(points), *self.target_shape))
