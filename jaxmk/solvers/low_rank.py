"""The low-rank solver: Nyström landmarks that reproduce the kernel to a tolerance."""

from collections.abc import Iterator
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from .._core import Data, Scalar, Status, count, results_are_traced
from ..kernels import Kernel
from .base import Fit, Method, Points, Solver, Task, checked_tolerance
from .basis_factor import BasisFactor
from .factor import Factor
from .landmarks import candidate_bases, cover, exact_basis
from .off_data import keeping_samples
from .samples import Samples, padded
from .sizes import padded_size
from .spaces import Basis, Space, empty_basis


class LowRank(Solver):
    """Nyström landmarks by pivoted Cholesky: O(n · max_rank²) time, in memory that is flat in n.

    It works under `jit`, `vmap` and `grad`. If `max_rank` landmarks do not reach the tolerance,
    the model is an approximation, and its status is `RANK_EXHAUSTED`.

    Args:
        max_rank: The room for landmarks. Cost follows it, used or not, so leave little to spare.
        tolerance: The kernel error to reach at every sample, as a share of its K(x, x).
            The default is 1e-12 in float64 and 1e-5 in float32.
    """

    max_rank: int = eqx.field(static=True)
    tolerance: float | None = eqx.field(static=True)

    _methods: ClassVar[tuple[Method, ...]] = ("ridge", "RLS", "SGD")
    _allows_zero_penalty: ClassVar[bool] = True

    def __init__(self, max_rank: int = 256, tolerance: float | None = None) -> None:
        self.max_rank = count(max_rank, "max_rank")
        self.tolerance = checked_tolerance(tolerance)

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        basis = self._basis(kernel, samples, min(self.max_rank, len(samples.x)))
        return BasisFactor(kernel, samples, penalty, basis, self._tolerance(samples.x.dtype))

    def _basis(self, kernel: Kernel, samples: Samples, width: int) -> Basis:
        blank = empty_basis(samples.x[0], width)
        return cover(kernel, blank, samples, self._tolerance(samples.x.dtype))

    def _plans(self, kernel: Kernel, x: Float[Data, "n d"], task: Task) -> Iterator[Solver]:
        if results_are_traced(kernel, x, task):
            yield self
            return
        for basis in candidate_bases(
            kernel, np.asarray(x), self.max_rank, self._tolerance(x.dtype)
        ):
            # A stream keeps all its room.
            width = basis.width if task.method == "ridge" else self.max_rank
            yield OnLandmarks(basis.resized(width), self.tolerance)

    def _falls_short(self, kernel: Kernel, x: Points, task: Task) -> bool:
        return exact_basis(kernel, x, self.max_rank, self._tolerance(x.dtype)) is None

    @property
    def _width(self) -> int:
        return self.max_rank

    def _tolerance(self, dtype: np.dtype) -> float:
        return self.tolerance or super()._tolerance(dtype)

    def _working_numbers(self, task: Task) -> int:
        return super()._working_numbers(task) + 8 * self.max_rank**2

    def _empty_space(self, point: Float[Data, " d"], capacity: int) -> Space:
        return empty_basis(point, self.max_rank)

    def _space_for(self, kernel: Kernel, samples: Samples, task: Task) -> Space:
        return self._basis(kernel, samples, self.max_rank)

    def _larger_space(self, kernel: Kernel, space: Space, x: Points, task: Task) -> None:
        return None


class OnLandmarks(LowRank):
    """The plan of a low-rank fit whose landmarks were chosen beforehand, from concrete inputs."""

    basis: Basis

    def __init__(self, basis: Basis, tolerance: float | None = None) -> None:
        super().__init__(basis.width, tolerance)
        self.basis = basis

    def _basis(self, kernel: Kernel, samples: Samples, width: int) -> Basis:
        return self.basis

    def _plans(self, kernel: Kernel, x: Float[Data, "n d"], task: Task) -> Iterator[Solver]:
        yield self

    def _padded_to(self, width: int) -> Solver:
        return OnLandmarks(self.basis.resized(width), self.tolerance)

    def _fit(
        self, kernel: Kernel, samples: Samples, penalty: Float[Data, ""], may_vanish: bool
    ) -> Fit:
        if results_are_traced(kernel, samples, penalty):
            return super()._fit(kernel, samples, penalty, may_vanish)
        total = samples.size if samples.given_weights is None else samples.given_weights.sum()
        samples = jax.device_put(padded(samples, padded_size(len(samples.x), least=1024)))
        system, status = super()._fit(kernel, samples, penalty, may_vanish)
        if int(status) == Status.OK:
            tolerance = self._tolerance(samples.x.dtype)
            system = keeping_samples(system, samples, penalty, float(penalty / total), tolerance)  # type: ignore[arg-type]
        return system, status
