"""The search for a Nyström rank on concrete data, and the ridge fits that it makes on the way.

A pilot on a subsample forms the normal equations, which rule out small ranks. The others are solved
on all rows, until one suffices.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import Data, Scalar, compiled, namespace, platform, require_memory, spread_fractions
from ..kernels import Kernel
from .factor import PenalizedSolution
from .landmarks import exact_basis, outermost, survey
from .normal_equations import NormalEquations
from .nystrom_errors import (
    Pilot,
    assessed,
    effective_size,
    pilot_of,
    residuals_of,
)
from .nystrom_passes import solve_in_passes
from .pivoting import exponential_clocks, pivot
from .posterior import Posterior
from .samples import Samples, inputs_only, padded
from .sizes import padded_size
from .spaces import Basis, Coordinates
from .task import Task

_LEAST_RANK = 32
_FIRST_WIDTH = 256
_POOL_PER_LANDMARK = 8
_LARGE_POOL = 16_384
_WIDEST_DIRECT = 64
_MANY = 2**17


class NystromSolution(PenalizedSolution):
    """A fit that has kept its inputs, for what costs n · r²: the posterior and the kernel error."""

    space: Basis
    x: Float[Array, "n d"]
    weights: Float[Array, " n"] | None

    @property
    def samples(self) -> Samples:
        """The inputs and their weights."""
        return inputs_only(self.x)._replace(given_weights=self.weights)

    def kernel_error(self, kernel: Kernel) -> Scalar:
        return survey(kernel, self.space, self.samples, 1.0).basis.error

    @compiled
    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior:
        system = NormalEquations.empty(self.space, 0).with_samples(kernel, self.samples)
        return system.posterior(kernel, penalty)


def subsample(samples: Samples, size: int, seed: int) -> Samples:
    """Evenly spread rows, drawn in proportion to their weights, and so without any."""
    x, y, weights, _ = samples
    xp = namespace(samples)
    fractions = (spread_fractions(size) + np.random.default_rng(seed).random()) % 1
    if weights is None:
        rows = (fractions * len(x)).astype(int)
    else:
        totals = xp.cumsum(weights, dtype=float if xp is np else weights.dtype)
        rows = xp.searchsorted(
            totals[:-1], fractions.astype(totals.dtype) * totals[-1], side="right"
        )
    return Samples(xp.asarray(x)[rows], xp.asarray(y)[rows], None, size)


def random_landmarks(
    kernel: Kernel, samples: Samples, width: int, seed: int, tolerance: float
) -> Basis:
    """By randomly pivoted Cholesky on a pool. Every leading part of them is a basis too."""
    # The features of the pool are the most memory that a wide fit holds.
    size = max(min(_POOL_PER_LANDMARK * width, _LARGE_POOL), 4 * width, 1024)
    dtype = samples.x.dtype
    require_memory(
        3 * width * (size + width) * dtype.itemsize,
        f"Choosing {width:,} landmarks",
        "Lower Nystrom's rank or max_rank.",
    )
    xp, num_rows = namespace(samples), len(samples.x)
    if num_rows <= size:
        size = num_rows if xp is jnp else padded_size(num_rows, 1024, 2)
        rows = np.minimum(np.arange(size), num_rows - 1)
        pool, clocks = xp.asarray(samples.x)[rows], exponential_clocks(size, seed, dtype)
        eligible = (np.arange(size) < num_rows) & (xp.asarray(samples.weights)[rows] > 0)
    else:
        # A subsample misses the tails. Their points join it, each as likely as one row should be.
        drawn = samples if samples.given_weights is None else subsample(samples, 16 * size, seed)
        inputs = inputs_only(drawn.x)
        tails = outermost(inputs if xp is jnp else padded(inputs, padded_size(len(drawn.x), 1024)))
        spread = subsample(samples, size - len(tails), seed).x
        pool, eligible = namespace(tails).concatenate([tails, spread]), np.ones(size, bool)
        clocks = exponential_clocks(size, seed, dtype)
        clocks[: len(tails)] *= len(drawn.x) / size
    return pivot(kernel, pool, eligible, width, tolerance / 4, width, clocks)


@compiled
def assess_directly(
    task: Task, system: NormalEquations, tolerance: float
) -> tuple[Basis, Coordinates]:
    """The assessed basis and the ridge fit, from the normal equations of all samples."""
    return _assess_pilot(task, pilot_of(task, system, effective_size(task)), tolerance)


@compiled
def _assess_pilot(task: Task, pilot: Pilot, tolerance: float) -> tuple[Basis, Coordinates]:
    fits = pilot.fits()
    residuals = residuals_of(task, pilot, fits, effective_size(task._replace(forgetting=None)))
    basis = assessed(pilot, fits, residuals, jnp.zeros_like(residuals.variances), tolerance)
    return basis, jnp.split(fits, 2, axis=1)[0]


@compiled
def _pilot(task: Task, basis: Basis, memory: Scalar) -> Pilot:
    system = NormalEquations.empty(basis, task.samples.y.shape[1])
    return pilot_of(task, system.with_samples(task.kernel, task.samples), memory)


def _on(task: Task, samples: Samples) -> Task:
    """The task on other samples, in shapes and with numbers that nearby sizes share."""
    rows = padded(samples, padded_size(len(samples.x), 1024, 4))
    return task._replace(samples=jax.device_put(rows), num_samples=np.int32(task.num_samples))  # type: ignore[arg-type]


def _pilots(
    task: Task, least: int, most: int, seed: int, tolerance: float
) -> Iterator[tuple[Pilot, Task]]:
    """Pilots of doubling rank that are fine enough or the last, each with its own samples."""
    size, rank = len(task.x), min(max(least, _LEAST_RANK), most)
    memory = effective_size(task)
    while True:
        width = min(max(rank, _FIRST_WIDTH), most)
        # Many samples ask for more digits, and a better preconditioner costs less than a pass.
        rows = max(min(32 * width, max(32_768, 16 * width)), 2 * size // width)
        part = _on(
            task, task.samples if size <= 2 * rows else subsample(task.samples, rows, seed + 1)
        )
        basis = random_landmarks(task.kernel, task.samples, width, seed, tolerance)
        pilot = jax.device_get(_pilot(part, basis, memory))
        is_fine = pilot.is_fine_enough()
        while rank <= width:
            # A pool that is reproduced has no more to offer, but may have missed rare samples.
            if rank > pilot.basis.rank and (
                whole := exact_basis(task.kernel, task.x, most, tolerance)
            ):
                yield jax.device_get(_pilot(part, whole, memory)), part
                return
            if rank >= most or is_fine[rank - 1]:
                yield pilot.leading(rank), part
            if rank >= most:
                return
            rank = min(2 * rank, most)


def _with_own_peaks(part: Task, pilot: Pilot) -> Pilot:
    """A leading part of the first pilot has that one's kernel errors, which are too small."""
    if pilot.basis.width >= _FIRST_WIDTH or pilot.basis.rank < pilot.basis.width:
        return pilot
    return pilot._replace(
        basis=jax.device_get(survey(part.kernel, pilot.basis, part.samples, 1.0).basis)
    )


def search(
    task: Task, least: int, most: int, seed: int, tolerance: float
) -> tuple[Basis, Coordinates]:
    """The first basis that suffices, or else the largest, and the ridge fit on it."""
    most, everything = min(most, padded_size(len(task.x), _LEAST_RANK, 4)), None
    found: tuple[Basis, Float[Data, "r m"]]
    for pilot, part in _pilots(task, min(least, most), most, seed, tolerance):
        if int(part.samples.size) == len(task.x):
            found = _assess_pilot(part, _with_own_peaks(part, pilot), tolerance)
        elif pilot.basis.width <= _WIDEST_DIRECT or not platform().iterates:
            everything = everything or _on(task, task.samples)
            whole = _pilot(everything, pilot.basis, pilot.memory)
            # Of many samples, the pilot's tell the noise as well as all would.
            found = _assess_pilot(part if len(task.x) > _MANY else everything, whole, tolerance)
        else:
            is_last = pilot.basis.width >= most
            found = solve_in_passes(task, part, _with_own_peaks(part, pilot), tolerance, is_last)
        basis, coordinates = jax.device_get(found)
        if not basis.misses(tolerance) or not np.isfinite(coordinates).all():
            break
    return basis, coordinates
