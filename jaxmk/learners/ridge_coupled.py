"""Ridge with a matrix-valued kernel, or with a λ for each output, as one scalar problem.

Each output of each sample becomes a sample of its own, at the input (x, index of the output). So
every solver applies, at the cost of a problem that is m times as large.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import Data, Parameter, namespace
from ..kernels import EntryKernel, Kernel, MatrixKernel, Separable
from ..solvers import Expansion, Samples
from .model import Model


def by_entry(x: Float[Data, "n d"], num_outputs: int) -> Float[Data, "n*m d+1"]:
    """Each input once for each output, with the output's index appended."""
    xp = namespace(x)
    indices = np.tile(np.arange(num_outputs, dtype=x.dtype), len(x))[:, None]
    return xp.concatenate([xp.repeat(x, num_outputs, axis=0), indices], axis=1)


def entry_kernel(kernel: Kernel | MatrixKernel, num_outputs: int) -> Kernel:
    """The scalar kernel on those inputs."""
    if isinstance(kernel, MatrixKernel):
        return EntryKernel(kernel)
    return EntryKernel(Separable(kernel, np.eye(num_outputs)))


def pooled(regularization: Parameter, num_outputs: int) -> Parameter:
    """The λ of the scalar problem."""
    return (
        1 / (1 / regularization).sum() if jnp.ndim(regularization) else regularization / num_outputs
    )


def entry_samples(samples: Samples, regularization: Parameter, num_outputs: int) -> Samples:
    """The samples of the scalar problem, whose weights stand for the outputs' own λ."""
    xp, inputs = namespace(samples, regularization), by_entry(samples.x, num_outputs)
    weights = xp.repeat(samples.weights, num_outputs)
    if jnp.ndim(regularization):
        shares = pooled(regularization, num_outputs) / regularization
        weights = weights * xp.tile(xp.asarray(shares, weights.dtype), len(samples.x))
    return Samples(
        inputs, samples.y.reshape(len(inputs), min(samples.y.shape[1], 1)), weights, len(inputs)
    )


class CoupledRidgeModel(Model):
    """The result of `KernelRidge.fit` with a matrix-valued kernel or a λ for each output.

    Each of its landmarks or centres serves one output.
    """

    def _shaped(self, inner: Expansion) -> Expansion:
        outputs = inner.centers[:, -1].astype(jnp.int32)
        masks = jax.nn.one_hot(outputs, math.prod(self.target_shape), dtype=self._dtype)
        coefficients = (masks * inner.coefficients).reshape(-1, *self.target_shape)
        return Expansion(self.kernel, inner.centers[:, :-1], coefficients, inner.size)

    @property
    def _solved_kernel(self) -> Kernel:
        return entry_kernel(self.kernel, math.prod(self.target_shape))

    @property
    def _centers(self) -> Float[Array, "n d"]:
        centers = self._state.space.centers
        return namespace(centers).asarray(centers)[:, :-1]

    def _predict(self, points: Float[Data, "q d"]) -> Float[Data, "q m"]:
        return self._state.predict(
            self._solved_kernel, by_entry(points, math.prod(self.target_shape))
        )
