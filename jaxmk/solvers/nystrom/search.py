"""The search for a Nyström rank on concrete data, and the ridge fits that it makes on the way.

A *pilot* on a subsample forms the normal equations, which rule out small ranks. The others are
solved on all rows, until one suffices. Wide ones are solved by conjugate gradients that the pilot
preconditions, much as in FALKON (Rudi, Carratino and Rosasco, 2017). A pass then costs n · r kernel
values, and not the n · r² products of the normal equations.
"""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..._core import (
    Data,
    Scalar,
    Status,
    compiled,
    in_parts,
    is_traced,
    matmul,
    namespace,
    platform,
    require_memory,
    results_are_traced,
    spread_fractions,
    without_gradient,
)
from ...kernels import Kernel, kernel_table
from ..landmarks.pivoting import select_landmarks
from ..landmarks.spanning import exact_basis, measure_kernel_error, outermost
from ..ridge.factor import Fit, PenalizedSolution, Posterior
from ..ridge.iterative import Iteration, conjugate_gradients
from ..ridge.normal_equations import NormalEquations
from ..samples import (
    Samples,
    Tile,
    fold_tiles,
    inputs_only,
    padded,
    padded_size,
    pieces,
    rows_between,
    rows_per_tile,
)
from ..spaces import Basis, Coordinates, exact_tolerance
from ..task import Task
from .errors import (
    Pilot,
    assess_pilot,
    assessed_basis,
    effective_size,
    noise_per_variance,
    pilot_of,
    residuals_of,
)

LEAST_RANK = 32
_FIRST_WIDTH = 256
_POOL_PER_LANDMARK = 8
_LARGE_POOL = 16_384
_WIDEST_DIRECT = 64
_LEAST_ROUGH, _ROUGH_ROWS, _ROUGH_SHARE = 1024, 8192, 0.01
_MANY = 2**17
_MAX_PASSES = 40
# As multiples of the squared sampling error: the error that the passes may leave, and the squared
# distance between the fits on all and on half of the landmarks at which the rank is given up.
_UNCONVERGED, _HOPELESS = 0.05, 3
_SINGLE_PRECISION_ERROR = 2e-3  # of a step or of the sampling error, in squared norms
_TRIAL_ROWS = 65_536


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
        return measure_kernel_error(kernel, self.space, self.samples, 1.0).basis.error

    @compiled
    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior:
        return NormalEquations.of(kernel, self.space, self.samples).posterior(kernel, penalty)


def nystrom_fit(basis: Basis, coordinates: Coordinates, samples: Samples) -> Fit:
    """What a ridge model keeps of the result of `search_rank`, and its status."""
    status = Status.RANK_EXHAUSTED if basis.misses(1.0) else Status.OK
    if not np.isfinite(coordinates).all():
        status = Status.ILL_CONDITIONED
    # A copy, since JAX may share the memory of the user's array.
    kept = jax.tree.map(np.array, (samples.x, samples.given_weights))
    return jax.device_put((NystromSolution(basis, coordinates, *kept), np.int32(status)))


def search_rank(task: Task, least: int, most: int, seed: int) -> tuple[Basis, Coordinates]:
    """The first basis that suffices, or else the largest, and the ridge fit on it.

    The rank doubles from `least`, or from 32, up to `most`.
    """
    most, everything = min(most, padded_size(len(task.x), LEAST_RANK, 4)), None
    found: tuple[Basis, Float[Data, "r m"]]
    for pilot, part in _pilots(task, min(least, most), most, seed):
        if int(part.samples.size) == len(task.x):
            found = assess_pilot(part, _with_own_peaks(part, pilot))
        elif pilot.basis.width <= _WIDEST_DIRECT or not platform().iterates:
            everything = everything or _on_samples(task, task.samples)
            whole = _pilot(everything, pilot.basis, pilot.memory)
            # Of many samples, the pilot's tell the noise as well as all would.
            found = assess_pilot(part if len(task.x) > _MANY else everything, whole)
        else:
            is_last = pilot.basis.width >= most
            found = _solve_in_passes(task, part, _with_own_peaks(part, pilot), is_last)
        basis, coordinates = jax.device_get(found)
        if not basis.misses(1.0) or not np.isfinite(coordinates).all():
            break
    return basis, coordinates


def _subsample(samples: Samples, size: int, seed: int) -> Samples:
    """Evenly spread rows, drawn in proportion to their weights, and so without any."""
    x, y, weights, _ = samples
    fractions = (spread_fractions(size) + np.random.default_rng(seed).random()) % 1
    rows: Data
    if weights is None:
        rows = (fractions * len(x)).astype(int)
    elif is_traced(samples):
        rows = _weighted_quantiles(jnp.asarray(weights), fractions.astype(x.dtype), x)
    else:
        totals = np.cumsum(weights, dtype=float)
        rows = np.searchsorted(totals[:-1], fractions * totals[-1], side="right")
    xp = namespace(samples)
    return Samples(xp.asarray(x)[rows], xp.asarray(y)[rows], None, size)


def _weighted_quantiles(weights: Array, fractions: Data, like: Data) -> Int[Array, " k"]:
    """The rows at which the running sum of the weights passes these fractions of their total.

    Each device counts the rows before that point in its own part.
    """
    totals = in_parts(weights, like, "constant").cumsum(axis=1)
    ends = totals[:, -1].cumsum()
    totals += (ends - totals[:, -1])[:, None]
    counts = jax.vmap(lambda part: jnp.searchsorted(part, fractions * ends[-1], "right"))(totals)
    return jnp.minimum(counts.sum(axis=0), len(weights) - 1)


def random_basis(kernel: Kernel, samples: Samples, width: int, seed: int) -> Basis:
    """Landmarks by randomly pivoted Cholesky on a pool. Every leading part is a basis too."""
    # The features of the pool are the most memory that a wide fit holds.
    size = max(min(_POOL_PER_LANDMARK * width, _LARGE_POOL), 4 * width, 1024)
    samples, dtype = without_gradient(samples), samples.x.dtype
    require_memory(
        3 * width * (size + width) * dtype.itemsize,
        f"Choosing {width:,} landmarks",
        "Lower Nystrom's rank or max_rank.",
    )
    xp, num_rows = namespace(samples), len(samples.x)
    if num_rows <= size:
        size = num_rows if xp is jnp else padded_size(num_rows, 1024, 2)
        rows = np.minimum(np.arange(size), num_rows - 1)
        pool = xp.asarray(samples.x)[rows]
        chances = (np.arange(size) < num_rows) & (xp.asarray(samples.weights)[rows] > 0)
    else:
        # A subsample misses the tails. Their points join it, each as likely as one row should be.
        inputs = samples._replace(y=samples.y[:, :0])
        tails = outermost(inputs if xp is jnp else padded(inputs, padded_size(num_rows, 1024)))
        others, xp = _subsample(samples, size - len(tails.x), seed).x, namespace(tails)
        pool = xp.concatenate([tails.x, others])
        shares = xp.asarray(tails.weights) / samples.weights.sum()
        chances = xp.concatenate([size * shares, xp.ones(len(others), dtype)])
    aim = exact_tolerance(dtype) / 4
    on_host = platform().iterates and not results_are_traced(kernel, pool)
    return select_landmarks(kernel, pool, width, aim, chances=chances, seed=seed, on_host=on_host)


@compiled
def _pilot(task: Task, basis: Basis, memory: Scalar) -> Pilot:
    """The pilot of the task's samples on a basis, from one pass over them."""
    return pilot_of(task, NormalEquations.of(task.kernel, basis, task.samples), memory)


def _rough_pilot(part: Task, basis: Basis, memory: Scalar) -> Pilot | None:
    """A wide pilot of an unweighted subsample in a third of the time, if rounding allows.

    It sums the products of the kernel values, and whitens once, in place of each sample. That
    squares the condition number, and so suits a preconditioner but not a final fit.
    """
    whitening, scale = np.asarray(basis.whitening), float(basis.max_diagonal)
    rounding = np.finfo(part.dtype).eps * scale**2 * np.sum(whitening**2)
    allowed = _ROUGH_SHARE * min(part.regularization or 0, float(basis.error))
    if basis.width < _LEAST_ROUGH or not platform().iterates or not rounding <= allowed:
        return None
    x, y, size = part.x, np.asarray(part.samples.y), int(part.samples.size)
    gram, right = np.zeros_like(whitening), np.zeros((basis.width, y.shape[1]), y.dtype)
    for start in range(0, size, _ROUGH_ROWS):
        rows = slice(start, min(start + _ROUGH_ROWS, size))
        table = np.asarray(part.kernel.gram(x[rows], basis.centers))
        gram += table.T @ table
        right += table.T @ y[rows]
    moments = whitening @ np.hstack([gram @ whitening.T, right])
    few = inputs_only(x[: _ROUGH_ROWS // 2])
    basis = measure_kernel_error(part.kernel, basis, few, 1.0).basis
    system = NormalEquations(basis, *jax.device_put((0 * right, moments, moments[:0])))
    return pilot_of(part, system, memory)


def _on_samples(task: Task, samples: Samples) -> Task:
    """The task on other samples, in shapes and with numbers that nearby sizes share."""
    rows = padded(samples, padded_size(len(samples.x), 1024, 4))
    return task._replace(samples=jax.device_put(rows), num_samples=np.int32(task.num_samples))  # type: ignore[arg-type]


def _pilots(task: Task, least: int, most: int, seed: int) -> Iterator[tuple[Pilot, Task]]:
    """Pilots of doubling rank that are fine enough or the last, each with its own samples."""
    size, rank = len(task.x), min(max(least, LEAST_RANK), most)
    memory = effective_size(task)
    while True:
        width = min(max(rank, _FIRST_WIDTH), most)
        # Many samples ask for more digits, and a better preconditioner costs less than a pass.
        rows = max(min(32 * width, max(32_768, 8 * width)), 2 * size // width)
        is_whole = size <= 2 * rows
        part = _on_samples(
            task, task.samples if is_whole else _subsample(task.samples, rows, seed + 1)
        )
        basis = random_basis(task.kernel, task.samples, width, seed)
        rough = None if is_whole else _rough_pilot(part, basis, memory)
        pilot = jax.device_get(rough or _pilot(part, basis, memory))
        is_fine = pilot.is_fine_enough()
        while rank <= width:
            # A pool that is reproduced has no more to offer, but may have missed rare samples.
            if rank > pilot.basis.rank and (
                whole := exact_basis(task.kernel, task.x, most, exact_tolerance(task.dtype))
            ):
                yield jax.device_get(_pilot(part, whole, memory)), part
                return
            if rank >= most or is_fine[rank - 1]:
                yield pilot.leading(rank), part
            if rank >= most:
                return
            rank = min(2 * rank, most)


def _with_own_peaks(part: Task, pilot: Pilot) -> Pilot:
    """The pilot with the kernel errors of its own landmarks.

    A leading part of the first pilot has inherited that one's, which are too small.
    """
    if pilot.basis.width >= _FIRST_WIDTH or pilot.basis.rank < pilot.basis.width:
        return pilot
    return pilot._replace(
        basis=jax.device_get(
            measure_kernel_error(part.kernel, pilot.basis, part.samples, 1.0).basis
        )
    )


def _solve_in_passes(
    task: Task, part: Task, pilot: Pilot, must_finish: bool
) -> tuple[Basis, Float[Data, "r m"]]:
    """The basis with its estimates and the ridge fit on it, by passes of conjugate gradients.

    `part` is the task on the pilot's own samples. Plain Newton steps would stall, as those miss the
    tails. The same passes solve for the basis's first half. Unless `must_finish`, they stop as soon
    as the rank is clearly too small.
    """
    fits, noise = jax.device_get(_pilot_fits(part, pilot))
    masks = pilot.masks(fits.shape[1])

    def residual(samples: Samples, dtype: DTypeLike, share: float, coordinates: Data) -> np.ndarray:
        """The residual of the normal equations, with the targets multiplied by `share`."""
        basis = pilot.basis
        operands = (
            np.asarray(each, dtype)
            for each in (basis.centers, basis.whitening.T @ coordinates, share)
        )
        on_piece = partial(_residual_moments, task.kernel, *operands)
        moments = np.sum(jax.device_get(list(map(on_piece, pieces(samples)))), axis=0, dtype=float)
        weights = samples.given_weights
        total = samples.size if weights is None else weights.sum(dtype=float)
        gradient = basis.whitening @ moments / total - pilot.regularization * coordinates
        return np.asarray(masks * gradient)

    def precondition(columns: Data) -> np.ndarray:
        return np.asarray(pilot.whitening.T @ (masks * (pilot.whitening @ columns)))

    def energy(columns: Data) -> np.ndarray:
        return np.sum(columns * precondition(columns), axis=0)

    def unfinished(now: Iteration[np.ndarray]) -> bool:
        difference = np.subtract(*np.split(now.solution + precondition(now.residual), 2, axis=1))
        halving = np.sum(difference * (pilot.covariance @ difference), axis=0)
        unconverged = np.add(*np.split(now.energy[0], 2))
        if (
            not must_finish
            and now.num_steps
            and np.any(halving > _HOPELESS * (noise + unconverged))
        ):
            return False
        is_far = np.any(now.energy > _UNCONVERGED * np.tile(noise, 2))
        return bool(is_far and now.num_steps < _MAX_PASSES)

    def quickest(share: float, coordinates: Data, allowed: Data) -> Callable[[Data], np.ndarray]:
        """A pass in float32, which takes a third of the time, if on a trial it errs no more."""
        trial = rows_between(part.samples, 0, min(int(part.samples.size), _TRIAL_ROWS))
        precise, single = (
            residual(trial, dtype, share, coordinates) for dtype in (task.dtype, np.float32)
        )
        agrees = np.all(energy(single - precise) <= allowed)
        return partial(residual, task.samples, np.float32 if agrees else task.dtype, share)

    first = quickest(1, fits, _SINGLE_PRECISION_ERROR * np.tile(noise, 2))(fits)
    product = quickest(0, precondition(first), _SINGLE_PRECISION_ERROR * energy(first))
    end = conjugate_gradients(lambda step: -product(step), precondition, fits, first, unfinished)

    fits, unconverged = (
        each.astype(task.dtype) for each in (end.solution, end.energy[0, : len(noise)])
    )
    residuals = residuals_of(part, pilot, fits, task.dtype.type(len(task.x)))
    return assessed_basis(pilot, fits, residuals, unconverged), np.split(fits, 2, axis=1)[0]


@compiled
def _pilot_fits(part: Task, pilot: Pilot) -> tuple[Float[Array, "r 2*m"], Float[Array, " m"]]:
    """The pilot's fits, and each output's squared sampling error as far as those tell."""
    fits, size = pilot.fits(), jnp.asarray(part.samples.size, part.dtype)
    return fits, residuals_of(part, pilot, fits, size).variances * noise_per_variance(pilot)


@compiled
def _residual_moments(
    kernel: Kernel, landmarks: Array, coefficients: Array, share: Scalar, samples: Samples
) -> Float[Array, "r 2*m"]:
    """Σ w K(landmarks, x) (share · y − f(x)) for each column of f, in the landmarks' precision."""

    def add(total: Array, tile: Tile) -> Array:
        x, y, weights = (each.astype(landmarks.dtype) for each in tile[:3])
        # A user's kernel may hold float64 arrays.
        with jax.numpy_dtype_promotion("standard"):
            table = kernel_table(kernel, x, landmarks.T).astype(x.dtype)
        residuals = share * jnp.tile(y, 2) - matmul(table, coefficients)
        return total + matmul((weights[:, None] * residuals).T, table).astype(total.dtype)

    start = jnp.zeros(coefficients.T.shape, samples.x.dtype)
    return fold_tiles(add, start, samples, rows_per_tile(len(samples.x), len(landmarks))).T
