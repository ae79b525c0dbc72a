"""Nyström landmarks that stay where they are, so that a score is smooth in the kernel."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import Data, Scalar, add_to_diagonal, inverse_cholesky
from ..kernels import Kernel, kernel_table
from .base import Solver
from .basis_factor import BasisFactor
from .factor import Factor
from .samples import Samples
from .spaces import Basis, Space
from .task import Method, Task


class Sketch(Solver):
    """The solver of a search. Choosing landmarks afresh would make the score jump at each step."""

    landmarks: Float[Data, "r d"]
    stands_for: Solver

    _methods: ClassVar[tuple[Method, ...]] = ("ridge", "RLS", "SGD")

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        return BasisFactor.on(self._basis(kernel), kernel, samples, penalty, jnp.inf)

    def _basis(self, kernel: Kernel) -> Basis:
        landmarks = jnp.asarray(self.landmarks)
        gram = kernel_table(kernel, landmarks, landmarks.T)
        # A long lengthscale makes landmarks redundant. The jitter fades them out smoothly.
        jitter = 4 * jnp.finfo(gram.dtype).eps * jnp.trace(gram) * len(gram) ** 0.5
        whitening = inverse_cholesky(add_to_diagonal(gram, jitter))
        return Basis(landmarks, whitening, jnp.int32(len(gram)), jnp.zeros(3, gram.dtype))

    @property
    def _width(self) -> int:
        return len(self.landmarks)

    def _tolerance(self, dtype: np.dtype) -> float:
        return jnp.inf

    def _space_for(self, task: Task) -> Space:
        return self._basis(task.kernel)

    def _larger_space(self, task: Task, space: Space) -> None:
        return None
