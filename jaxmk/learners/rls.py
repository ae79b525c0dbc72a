"""Kernel recursive least squares (Engel, Mannor and Meir, 2004): ridge, kept up to date.

In a basis the state is the normal equations, which is the *information form*: sums of squares only
ever grow or fade, so they stay definite where the covariance form would not. In a buffer it is the
inverse Cholesky factor of G + penalty · I, extended a block at a time. That whitens the targets,
and its diagonal turns them into the prequential errors.
"""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from .._core import (
    Parameter,
    Scalar,
    Square,
    Status,
    add_to_diagonal,
    compiled,
    flag,
    inverse_cholesky,
    is_traced,
    matmul,
    namespace,
    parameter,
    platform,
    results_are_traced,
)
from ..kernels import Kernel, kernel_table, require_kernel
from ..solvers import (
    Basis,
    Buffer,
    DenseFactor,
    DenseSolution,
    NormalEquations,
    Samples,
    Solution,
    Solver,
    Space,
    Sums,
    Task,
    Tile,
    apply_kernel,
    exact_coefficients,
    is_exact,
    is_ill_conditioned,
    moments_of,
    padded,
    pieces,
    require_dense_memory,
    ridge_matrix,
    scan_tiles,
    take,
    warn_of_small_regularization,
    zero_padded,
)
from .base import require_center, require_solver
from .model import PenalizedModel, explain_ill_conditioned
from .online import Errors, OnlineLearner, OnlineModel

_BLOCK = 256
_FEW = 8


class Criterion(NamedTuple):
    """What RLS minimises: Σ forgetting^age (f(x) − y)² + penalty · ‖f‖²_K."""

    kernel: Kernel
    penalty: Scalar
    forgetting: Parameter | None


class RLSModel(OnlineModel, PenalizedModel):
    """The result of `KernelRLS.fit`."""

    learner: "KernelRLS"
    _state: "CholeskyState | InformationState"

    @property
    def penalty(self) -> Scalar:
        """The learner's penalty."""
        return jnp.asarray(self.learner.penalty, self._dtype)

    @property
    def _criterion(self) -> Criterion:
        return Criterion(self.kernel, self.penalty, self.learner.forgetting)

    def _absorb(
        self, samples: Samples, with_errors: bool, through: Basis | None
    ) -> tuple[Solution, Int[Array, ""], Errors]:
        old, criterion = self._state, self._criterion
        if through is None or isinstance(old, InformationState):
            state, errors, failed = old.absorb(criterion, samples, with_errors)
        else:
            state, errors, failed = old.absorb_through(through, criterion, samples, with_errors)
        if with_errors:
            is_real = jnp.arange(len(errors), dtype=jnp.int32) < samples.size
            failed |= (is_real[:, None] & ~jnp.isfinite(errors)).any()
        _, penalty, forgetting = criterion
        is_allowed = (penalty > 0) & (forgetting is None or (forgetting > 0) & (forgetting <= 1))
        status = flag(Status.OK, failed, Status.ILL_CONDITIONED)
        return state, flag(status, ~is_allowed, Status.INVALID_INPUT), errors

    def _moved_to(self, space: Space) -> Solution:
        return self._state.moved_to(self._criterion, space)

    def _pieces(self, samples: Samples) -> Iterable[Samples]:
        state, size, capacity = self._state, len(samples.x), self._state.space.width
        # One factorisation of everything beats many extensions of it.
        is_bulk = isinstance(state, CholeskyState) and (
            state.whitening is None or 8 * size > capacity
        )
        return [padded(samples, capacity)] if is_bulk and size > _FEW else pieces(samples)

    def _warn_of_growth(self, num_further: int) -> None:
        # The penalty stays, so the λ that it amounts to falls as the stream grows.
        learner, basis, seen = self.learner, self._state.space, np.asarray(self.num_samples).item()
        if is_exact(learner.solver) and isinstance(basis, Basis) and basis.estimates is None:
            basis = basis._replace(peaks=np.asarray(basis.peaks))  # type: ignore[arg-type]
            after = learner._per_sample(seen + num_further)
            if learner._per_sample(seen) >= basis.least_regularization > after:
                warn_of_small_regularization(basis, seen + num_further, after)


class KernelRLS(OnlineLearner):
    """Kernel recursive least squares: after every sample, the ridge fit of all samples so far.

    With n samples, f minimises Σ_i γ^(n−1−i) (f(x_i) − y_i)² + penalty · ‖f‖²_K. Without
    forgetting that is (G + penalty · I) c = y, or `KernelRidge` with λ = penalty / n.

    Args:
        kernel: K.
        penalty: Positive. It stays the same as samples arrive, and is never forgotten.
        forgetting: γ, above 0 and at most 1. The memory is about 1 / (1 − γ) samples. A concrete 1
            is kept as None, and takes a faster route.
        solver: `Auto()` by default, or `Exact()`, `LowRank(...)` or `Nystrom(...)`.
        center: As for `KernelRidge`. The mean is that of the samples of `fit`, and updates keep it.

    Examples:
        >>> model = mk.KernelRLS(mk.kernels.Gaussian(), penalty=1.0).fit([0.0], [1.0])
        >>> model.update([0.0, 0.0], [1.0, 1.0]).predict([0.0]).round(6).tolist()
        [0.75]
    """

    penalty: Parameter
    forgetting: Parameter | None

    _default_capacity: ClassVar[int] = 1024
    _model_type: ClassVar[type[OnlineModel]] = RLSModel
    _sums_its_samples: ClassVar[bool] = True

    def __init__(
        self,
        kernel: Kernel,
        penalty: ArrayLike = 0.1,
        *,
        forgetting: ArrayLike | None = None,
        solver: Solver | None = None,
        center: bool | None = None,
    ) -> None:
        self.kernel, self.center = require_kernel(kernel), require_center(center)
        self.penalty = parameter(penalty, "penalty", above=0)
        factor = parameter(
            1 if forgetting is None else forgetting, "forgetting", above=0, at_most=1
        )
        self.forgetting = factor if is_traced(factor) or factor < 1 else None
        self.solver = require_solver(solver, "RLS")

    def _task(self, samples: Samples, num_samples: int) -> Task:
        traced, per_sample = results_are_traced(self, samples), self._per_sample(num_samples)
        return Task("RLS", self.kernel, samples, num_samples, traced, per_sample, self.forgetting)

    def _per_sample(self, num_samples: int) -> Parameter:
        """The λ of the ridge fit that the model is after so many samples."""
        fading = 0.0 if self.forgetting is None else 1 - self.forgetting
        return self.penalty * namespace(fading).maximum(1 / max(num_samples, 1), fading)

    def _empty_state(self, space: Space, num_outputs: int, is_conditional: bool) -> Solution:
        if isinstance(space, Basis):
            return InformationState.empty(space, num_outputs)
        with_factor = self.forgetting is None and not is_conditional
        return CholeskyState.empty(space, num_outputs, with_factor)

    def _failure_message(self, status: Status, dtype: np.dtype) -> str:
        if status == Status.ILL_CONDITIONED:
            return explain_ill_conditioned("penalty", self.penalty, dtype)
        return super()._failure_message(status, dtype)


def _age_weights(
    forgetting: Parameter | None, length: int, size: ArrayLike, dtype: np.dtype
) -> Float[Array, " length"]:
    """forgetting^age for the first `size` of `length` rows, the last of age 0, and then zeros."""
    ages = size - 1 - jnp.arange(length, dtype=jnp.int32)
    if forgetting is None:
        return (ages >= 0).astype(dtype)
    rate = jnp.log(forgetting).astype(dtype)
    return jnp.where(ages >= 0, jnp.exp(rate * jnp.maximum(ages, 0).astype(dtype)), 0)


def _fading(forgetting: Parameter, num_steps: ArrayLike, sums: Array) -> Array:
    """The change in some sums over so many steps: (forgetting^num_steps − 1) · sums."""
    rate = jnp.log(forgetting).astype(sums.dtype)
    return jnp.expm1(rate * jnp.asarray(num_steps).astype(sums.dtype)) * sums


def _systems_at_once(number: int, order: int) -> int:
    """How many systems of this order to solve together: a tile's worth on a GPU, and else one."""
    tile = platform()
    room = tile.tile_rows * tile.tile_columns // order**2
    return max(min(number, tile.block_length, room), 1)


class InformationState(NormalEquations):
    """The normal equations of the samples so far, each weighted by its age."""

    def absorb(
        self, criterion: Criterion, samples: Samples, with_errors: bool
    ) -> tuple[Self, Errors, Bool[Array, ""]]:
        """The state after further samples, their prequential errors, and whether it failed."""
        kernel, penalty, forgetting = criterion

        def learn(carry: Sums, tile: Tile) -> tuple[Sums, Array]:
            now, size = self.with_sums(*carry), tile.valid.sum(dtype=jnp.int32)
            basis, features = now.space.observe(kernel, tile.x)
            if forgetting is None:
                errors = now.one_step(penalty, features * tile.weights[:, None], tile.y)[0]
            else:
                errors = now._fading_errors(penalty, forgetting, features, tile.y)
            now = now._added(forgetting, features, tile.y, size)
            return (now.moments, now.rounding, basis.peaks), errors

        if with_errors:
            length = min(len(samples.x), max(64, self.space.width, platform().block_length))
            start = self.moments, self.rounding, self.space.peaks
            carry, errors = scan_tiles(learn, start, samples, length)
            state = self.with_sums(*carry)
        else:
            # Without the errors, order matters only through the weights.
            state, errors = self, jnp.asarray(samples.y)
            if forgetting is not None:
                weights = _age_weights(forgetting, len(samples.x), samples.size, samples.x.dtype)
                state = self.changed_by(_fading(forgetting, samples.size, self.moments))
                samples = samples._replace(given_weights=weights)
            state = state.with_samples(kernel, samples)
        state = state.solved(penalty)
        return state, errors, ~jnp.isfinite(state.coordinates).all()

    def moved_to(self, criterion: Criterion, space: Space) -> Self:
        """The system in another basis, which spans this one's landmarks."""
        assert isinstance(space, Basis)  # the samples are gone, so no buffer can hold them

        def project(coordinates: Array) -> Array:
            return self.space.project(criterion.kernel, coordinates, space)

        gram = project(project(self.gram).T)
        moments = jnp.concatenate([(gram + gram.T) / 2, project(self.right)], axis=1)
        return type(self)(space, project(self.coordinates), moments, jnp.zeros_like(moments))

    def _added(self, forgetting: Parameter | None, features: Array, y: Array, size: Array) -> Self:
        """The system after the first `size` of some samples."""
        change = moments_of(features, y, _age_weights(forgetting, len(y), size, y.dtype))
        if forgetting is not None:
            change = change + _fading(forgetting, size, self.moments)
        return self.changed_by(change)

    def _fading_errors(
        self, penalty: Scalar, forgetting: Parameter, features: Array, y: Array
    ) -> Array:
        """Each sample's error under forgetting, from a system of its own.

        The penalty does not fade with the data, so no factor can be updated. But one product gives
        the systems of a whole block of samples, and a GPU solves them together.
        """

        def step(now: Self, block: Tile) -> tuple[Self, Array]:
            def error(row: Array) -> Array:
                weights = _age_weights(forgetting, len(block.y), row, y.dtype)
                added = matmul(block.x.T * weights[None], jnp.hstack([block.x, block.y]))
                own = now.changed_by(added + _fading(forgetting, row, now.moments))
                return block.y[row] - matmul(block.x[row], own.solved(penalty).coordinates)

            errors = jax.vmap(error)(jnp.arange(len(block.y), dtype=jnp.int32))
            return now._added(forgetting, block.x, block.y, jnp.int32(len(block.y))), errors

        rows = Samples(features, y, None, len(y))
        return scan_tiles(step, self, rows, _systems_at_once(len(y), self.space.width))[1]


class CholeskyState(DenseSolution):
    """The samples so far, with the inverse Cholesky factor of their G + penalty · I.

    Attributes:
        targets: The samples' y. The buffer's other rows are 0, here and in the factor.
        whitening: The inverse factor. With forgetting every weight changes at every step, so there
            is none. The state of a conditional plan has none either, until its buffer grows.
    """

    space: Buffer
    targets: Float[Array, "n m"]
    whitening: Square | None

    @classmethod
    def empty(cls, space: Buffer, num_outputs: int, with_factor: bool) -> Self:
        """The state before any sample."""
        require_dense_memory(space.centers, copies=5)
        zeros = jnp.zeros((space.width, num_outputs), space.centers.dtype)
        whitening = jnp.zeros((space.width,) * 2, zeros.dtype) if with_factor else None
        return cls(space, zeros, zeros[:, 0], zeros, whitening)

    def absorb(
        self, criterion: Criterion, samples: Samples, with_errors: bool
    ) -> tuple[Self, Errors, Bool[Array, ""]]:
        """The state after further samples, their prequential errors, and whether it failed."""
        kernel, penalty, forgetting = criterion
        (centers, size), targets, weights = self._appended(criterion, samples)
        old_size, whitening, errors = self.space.rank, None, samples.y
        capacity, dtype = len(centers), centers.dtype

        def coefficients_after(size: Int[Array, ""]) -> Float[Array, "n m"]:
            seen = Samples(centers, targets, _age_weights(forgetting, capacity, size, dtype), size)
            return DenseFactor(kernel, seen, penalty).coefficients()

        def error_of(row: Tile) -> Array:
            coefficients = coefficients_after(old_size + row.rows)
            return row.y - apply_kernel(kernel, row.x[None], centers, coefficients)[0]

        if forgetting is not None:
            coefficients = coefficients_after(size)
            if with_errors:
                block, errors_of = _systems_at_once(len(samples.x), capacity), jax.vmap(error_of)
                _, errors = scan_tiles(lambda _, rows: (_, errors_of(rows)), None, samples, block)
        else:
            if self.whitening is None or len(samples.x) > max(_FEW, capacity - _BLOCK):
                whitening = _whitening(kernel, centers, weights, penalty)
            else:
                whitening = _extend(kernel, penalty, self.whitening, centers, samples, old_size)
            whitened = matmul(whitening, targets)
            rows = jnp.minimum(old_size + jnp.arange(len(samples.x), dtype=jnp.int32), size - 1)
            errors = whitened[rows] / whitening[rows, rows][:, None]
            coefficients = matmul(whitened.T, whitening).T
        kept = None if self.whitening is None else whitening
        state = type(self)(Buffer(centers, size), coefficients, weights, targets, kept)
        return state, errors, is_ill_conditioned(kernel, centers, targets, coefficients)

    def absorb_through(
        self, basis: Basis, criterion: Criterion, samples: Samples, with_errors: bool
    ) -> tuple[Self, Errors, Bool[Array, ""]]:
        """`absorb` by way of a basis that spans all samples, old and new. It keeps no whitening."""
        system = self._in_basis(criterion.kernel, basis)
        system, errors, failed = system.absorb(criterion, samples, with_errors)
        space, targets, weights = self._appended(criterion, samples)
        seen = Samples(space.centers, targets, weights, space.rank)
        coefficients = exact_coefficients(system, criterion.kernel, seen, criterion.penalty)
        return type(self)(space, coefficients, weights, targets, None), errors, failed

    def _appended(
        self, criterion: Criterion, samples: Samples
    ) -> tuple[Buffer, Float[Array, "n m"], Float[Array, " n"]]:
        """The buffer and the targets with further samples, and the weight of each one's age."""
        centers, old_size = self.space.holding(samples)
        new = take(samples, jnp.arange(len(centers), dtype=jnp.int32) - old_size)
        targets = jnp.where(new.rows[:, None] < 0, self.targets, new.y * new.weights[:, None])
        size = old_size + samples.size
        weights = _age_weights(criterion.forgetting, len(centers), size, centers.dtype)
        return Buffer(centers, size), targets, weights

    def _in_basis(self, kernel: Kernel, basis: Basis) -> InformationState:
        """The normal equations of the samples so far."""
        seen = Samples(self.space.centers, self.targets, self.weights, self.space.rank)
        return InformationState.of(kernel, basis, seen)

    def moved_to(self, criterion: Criterion, space: Space) -> "CholeskyState | InformationState":
        """The state in a basis that spans its samples, or concretely in a larger buffer."""
        if isinstance(space, Basis):
            return self._in_basis(criterion.kernel, space)
        require_dense_memory(space.centers, copies=5)
        (kernel, penalty, forgetting), whitening = criterion, self.whitening
        if whitening is None and forgetting is None:
            whitening = _whitening(kernel, self.space.centers, self.weights, penalty)
        rows = [zero_padded(a, space.width) for a in (self.coordinates, self.weights, self.targets)]
        extra = (0, space.width - self.space.width)
        larger = None if whitening is None else np.pad(np.asarray(whitening), extra)
        return CholeskyState(space, *jax.device_put([*rows, larger]))


@compiled
def _whitening(kernel: Kernel, centers: Array, in_use: Array, penalty: Scalar) -> Square:
    """The inverse Cholesky factor of G + penalty · I, with 0 in the rows that are not in use."""
    return inverse_cholesky(ridge_matrix(kernel, centers, in_use, penalty)) * in_use[:, None]


def _extend(
    kernel: Kernel,
    penalty: Scalar,
    whitening: Square,
    centers: Array,
    samples: Samples,
    old_size: Array,
) -> Square:
    """The whitening with a row for each of the samples, which follow the first `old_size`.

    Each block's corner is the inverse factor of its Schur complement.
    """

    def add_block(whitening: Square, tile: Tile) -> tuple[Square, Array]:
        mask, rows = tile.weights, old_size + tile.rows
        explained = matmul(mask[:, None] * kernel_table(kernel, tile.x, centers.T), whitening.T)
        prior = ridge_matrix(kernel, tile.x, mask, jnp.zeros_like(penalty))
        corner = inverse_cholesky(add_to_diagonal(prior - matmul(explained, explained.T), penalty))
        corner = corner * mask[:, None]
        block = (-matmul(matmul(corner, explained), whitening)).at[:, rows].set(corner, mode="drop")
        return whitening.at[rows].set(block, mode="drop"), tile.y

    return scan_tiles(add_block, whitening, samples, min(len(samples.x), _BLOCK))[0]
