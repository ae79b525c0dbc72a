"""The low-rank solver: Nyström landmarks that reproduce the kernel to a tolerance."""

from collections.abc import Iterator
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from .._core import Data, Scalar, Status, limited_count, require_memory
from ..kernels import Kernel
from .base import MAX_RANK, Fit, Solver, checked_tolerance
from .basis_factor import BasisFactor
from .factor import Factor
from .interpolation import interpolated_system
from .landmarks import candidate_bases, cover, exact_basis
from .normal_equations import NormalEquations
from .off_data import keeping_samples
from .samples import Samples, padded
from .sizes import padded_size
from .solution import Solution
from .spaces import Basis, Space, empty_basis
from .task import Method, Task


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
        self.max_rank = limited_count(max_rank, "max_rank", MAX_RANK)
        self.tolerance = checked_tolerance(tolerance)

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> Factor:
        basis = self._basis(kernel, samples, min(self.max_rank, len(samples.x)))
        return BasisFactor.on(basis, kernel, samples, penalty, self._tolerance(samples.x.dtype))

    def _basis(self, kernel: Kernel, samples: Samples, width: int) -> Basis:
        _require_room(width, samples.x.dtype)
        blank = empty_basis(samples.x[0], width)
        return cover(kernel, blank, samples, self._tolerance(samples.x.dtype))

    def _plans(self, task: Task) -> Iterator[Solver]:
        if task.is_traced:
            yield self
            return
        for basis in candidate_bases(
            task.kernel, task.x, self.max_rank, self._tolerance(task.dtype)
        ):
            # A stream keeps all its room.
            width = basis.width if task.method == "ridge" else self.max_rank
            _require_room(width, task.dtype)
            yield OnLandmarks(basis.resized(width), self.tolerance)

    def _falls_short(self, task: Task) -> bool:
        return exact_basis(task.kernel, task.x, self.max_rank, self._tolerance(task.dtype)) is None

    @property
    def _width(self) -> int:
        return self.max_rank

    def _tolerance(self, dtype: np.dtype) -> float:
        return self.tolerance or super()._tolerance(dtype)

    def _empty_space(self, point: Float[Data, " d"], capacity: int) -> Space:
        _require_room(self.max_rank, point.dtype)
        return empty_basis(point, self.max_rank)

    def _space_for(self, task: Task) -> Space:
        return self._basis(task.kernel, task.samples, self.max_rank)

    def _larger_space(self, task: Task, space: Space) -> None:
        return None


def _require_room(width: int, dtype: np.dtype) -> None:
    require_memory(
        6 * width**2 * dtype.itemsize, f"Room for {width:,} landmarks", "Lower max_rank."
    )


class OnLandmarks(LowRank):
    """The plan of a low-rank fit whose landmarks were chosen beforehand, from concrete inputs."""

    basis: Basis

    def __init__(self, basis: Basis, tolerance: float | None = None) -> None:
        super().__init__(basis.width, tolerance)
        self.basis = basis

    def _basis(self, kernel: Kernel, samples: Samples, width: int) -> Basis:
        return self.basis

    def _plans(self, task: Task) -> Iterator[Solver]:
        yield self

    def _padded_to(self, width: int) -> Solver:
        return OnLandmarks(self.basis.resized(width), self.tolerance)

    def _fit(self, task: Task, penalty: Float[Data, ""], may_vanish: bool) -> Fit:
        if task.is_traced:
            return super()._fit(task, penalty, may_vanish)
        samples = jax.device_put(padded(task.samples, padded_size(len(task.x), least=1024)))
        tolerance = self._tolerance(task.dtype)
        system: Solution | None = None
        if not may_vanish:
            system = interpolated_system(task.kernel, self.basis, task.samples, penalty)
        if isinstance(system, NormalEquations):
            status = system.status(tolerance)
        else:
            system, status = super()._fit(task._replace(samples=samples), penalty, may_vanish)
        if int(status) == Status.OK:
            assert isinstance(system, NormalEquations)
            assert task.regularization is not None
            system = keeping_samples(
                system, samples, penalty, float(task.regularization), tolerance
            )
        return system, status
